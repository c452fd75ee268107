//! Clients that move money without pause, at every compute node, and remember what they were told.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::Mutex;
use postgres::{Client, Config, NoTls};

use super::nodes::Cluster;
use crate::harness::{ask, wait_until};

const ACCOUNTS: i64 = 20;

pub struct Bank {
    books: Arc<Books>,
    tellers: Vec<JoinHandle<()>>,
}

#[derive(Default)]
struct Books {
    next_transfer: AtomicI64,
    acknowledged: Mutex<BTreeSet<i64>>,
    /// Those that failed before their commit was sent.
    abandoned: Mutex<BTreeSet<i64>>,
    /// Errors that a failover may not give.
    surprises: Mutex<Vec<String>>,
    is_closing: AtomicBool,
}

impl Bank {
    pub fn open(cluster: &Cluster) -> Self {
        let computes: Vec<_> = cluster.all("compute").into_iter().map(|at| &cluster.nodes[at]).collect();
        let tables = format!(
            "CREATE TABLE accounts (id bigint PRIMARY KEY, balance bigint);
             CREATE TABLE transfers (id bigint PRIMARY KEY, payer bigint, payee bigint);
             INSERT INTO accounts SELECT id, 0 FROM generate_series(0, {ACCOUNTS}) id"
        );
        computes[0].connect().batch_execute(&tables).unwrap();
        let books = Arc::<Books>::default();
        let teller = |node: &&super::nodes::Node| {
            let (books, login) = (books.clone(), node.login("postgres", "postgres"));
            thread::spawn(move || books.work(&login))
        };
        Self { tellers: computes.iter().map(teller).collect(), books }
    }

    /// Returns once transfers that begin after this call have been acknowledged.
    pub fn wait_for_commits(&self) {
        let first = self.books.next_transfer.load(Ordering::SeqCst);
        wait_until("more commits", || (self.books.acknowledged.lock().range(first..).count() >= 5).then_some(()));
    }

    /// Stops the tellers, which must all be able to reach their nodes.
    pub fn close(&mut self) {
        self.books.is_closing.store(true, Ordering::SeqCst);
        self.tellers.drain(..).for_each(|teller| teller.join().unwrap());
    }

    /// Every acknowledged transfer is there, whole, and none that was abandoned.
    #[track_caller]
    pub fn audit(&self, client: &mut Client) {
        let acknowledged = self.books.acknowledged.lock().clone();
        let found: BTreeSet<i64> =
            client.query("SELECT id FROM transfers", &[]).unwrap().iter().map(|row| row.get(0)).collect();
        assert_eq!(acknowledged.difference(&found).next(), None, "a commit is lost");
        assert_eq!(self.books.abandoned.lock().intersection(&found).next(), None, "a failure was committed");
        assert_eq!(*self.books.surprises.lock(), [""; 0]);
        let unbalanced =
            "SELECT id FROM accounts a WHERE balance <> (SELECT count(*) FROM transfers WHERE payee = a.id)
            - (SELECT count(*) FROM transfers WHERE payer = a.id)";
        assert_eq!(ask(client, unbalanced), "");
    }
}

impl Drop for Bank {
    fn drop(&mut self) {
        self.books.is_closing.store(true, Ordering::SeqCst);
    }
}

impl Books {
    fn work(&self, login: &Config) {
        let mut session = None;
        while !self.is_closing.load(Ordering::SeqCst) {
            let client = session.take().map_or_else(|| login.connect(NoTls), Ok);
            match client.and_then(|mut client| self.transfer(&mut client).map(|()| client)) {
                Ok(client) => session = Some(client),
                Err(error) => {
                    let is_of_a_failover = |code: &str| code.starts_with("08") || code.starts_with("57P");
                    if !error.code().is_none_or(|state| is_of_a_failover(state.code())) {
                        self.surprises.lock().push(format!("{error:?}"));
                    }
                }
            }
            thread::sleep(Duration::from_millis(20));
        }
    }

    fn transfer(&self, client: &mut Client) -> Result<(), postgres::Error> {
        let id = self.next_transfer.fetch_add(1, Ordering::SeqCst);
        // The lower account is locked first, so there is no deadlock.
        let (payer, payee) = (id % ACCOUNTS, id % ACCOUNTS + 1);
        let statements = format!(
            "BEGIN; UPDATE accounts SET balance = balance - 1 WHERE id = {payer};
             UPDATE accounts SET balance = balance + 1 WHERE id = {payee};
             INSERT INTO transfers VALUES ({id}, {payer}, {payee})"
        );
        client.batch_execute(&statements).inspect_err(|_| _ = self.abandoned.lock().insert(id))?;
        client.batch_execute("COMMIT").inspect(|()| _ = self.acknowledged.lock().insert(id))
    }
}
