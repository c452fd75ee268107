//! A client whose every transaction must succeed, on one connection.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use postgres::Client;

use crate::harness::wait_until;

pub struct Steady {
    shared: Arc<Shared>,
    thread: JoinHandle<()>,
}

#[derive(Default)]
struct Shared {
    commits: AtomicI64,
    is_heavy: AtomicBool,
    is_ending: AtomicBool,
}

impl Steady {
    /// It counts in a table of that name, which only its own search path finds.
    pub fn start(mut client: Client, name: &str, pause: Duration) -> Self {
        let setup =
            format!("CREATE SCHEMA {name}; SET search_path = {name}; CREATE TABLE count AS SELECT 0::int8 AS n");
        client.batch_execute(&setup).unwrap();
        let add = client.prepare("UPDATE count SET n = n + 1 RETURNING n").unwrap();
        let burn = client.prepare("SELECT count(md5(n::text)) FROM generate_series(1, 10000) n").unwrap();
        let shared = Arc::<Shared>::default();
        let ours = shared.clone();
        let thread = thread::spawn(move || {
            while !ours.is_ending.load(Ordering::SeqCst) {
                let (mut transaction, is_heavy) = (client.transaction().unwrap(), ours.is_heavy.load(Ordering::SeqCst));
                let count: i64 = transaction.query_one(&add, &[]).unwrap().get(0);
                if is_heavy {
                    transaction.query_one(&burn, &[]).unwrap();
                }
                transaction.commit().unwrap();
                assert_eq!(count, ours.commits.fetch_add(1, Ordering::SeqCst) + 1);
                thread::sleep(if is_heavy { Duration::ZERO } else { pause });
            }
        });
        Self { shared, thread }
    }

    /// A heavy client keeps a core busy.
    pub fn set_heavy(&self, is_heavy: bool) {
        self.shared.is_heavy.store(is_heavy, Ordering::SeqCst);
    }

    #[track_caller]
    pub fn wait_for_commits(&self) {
        let enough = self.shared.commits.load(Ordering::SeqCst) + 2;
        wait_until("more commits", || {
            assert!(!self.thread.is_finished(), "a transaction has failed");
            (self.shared.commits.load(Ordering::SeqCst) >= enough).then_some(())
        });
    }

    #[track_caller]
    pub fn finish(self) {
        self.wait_for_commits();
        self.shared.is_ending.store(true, Ordering::SeqCst);
        self.thread.join().unwrap();
    }
}
