//! How many requests to the bucket a cold wake makes one after the other.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;
use std::time::Duration;

use postgres::{Client, NoTls};

use crate::harness::{Minio, Tarn, ask};

/// Once no more reads have come for this long, the server is taken to be waiting for those that are held.
const QUIET: Duration = Duration::from_millis(500);

/// Stands before the bucket, and lets reads through in waves. A read that needs another's answer is in a later wave.
#[derive(Default)]
struct Lock {
    state: Mutex<State>,
    opened: Condvar,
}

#[derive(Default)]
struct State {
    is_counting: bool,
    held: Vec<String>,
    waves: Vec<Vec<String>>,
}

impl Lock {
    /// Also returns its URL.
    fn before(minio: &Minio) -> (Arc<Self>, String) {
        let (lock, listener) = (Arc::<Self>::default(), TcpListener::bind("127.0.0.1:0").unwrap());
        let (url, bucket) = (format!("http://{}", listener.local_addr().unwrap()), minio.address.clone());
        let serving = lock.clone();
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let Ok(far) = TcpStream::connect(&bucket) else { return };
                let (lock, request, reply) = (serving.clone(), far.try_clone().unwrap(), near.try_clone().unwrap());
                thread::spawn(move || relay(near, request, |bytes| lock.pass(bytes)));
                thread::spawn(move || relay(far, reply, |_| ()));
            }
        });
        (lock, url)
    }

    fn pass(&self, bytes: &[u8]) {
        let line = String::from_utf8_lossy(bytes.split(|byte| *byte == b'\r').next().unwrap());
        let mut state = self.state.lock().unwrap();
        if !state.is_counting || !(line.starts_with("GET /") || line.starts_with("HEAD /")) {
            return;
        }
        state.held.push(line.into_owned());
        let (wave, held) = (state.waves.len(), state.held.len());
        state = self.opened.wait_timeout_while(state, QUIET, |state| state.waves.len() == wave).unwrap().0;
        if (state.waves.len(), state.held.len()) == (wave, held) {
            let held = std::mem::take(&mut state.held);
            state.waves.push(held);
            self.opened.notify_all();
        }
        drop(self.opened.wait_while(state, |state| state.waves.len() == wave));
    }

    /// Starts the server afresh, connects and asks.
    #[track_caller]
    fn assert_wake(&self, tarn: &mut Tarn, database: &str, sql: &str, answer: &str, most_waves: usize) {
        tarn.stop();
        tarn.restart();
        *self.state.lock().unwrap() = State { is_counting: true, ..State::default() };
        assert_eq!(ask(&mut Client::connect(&tarn.url(database), NoTls).unwrap(), sql), answer);
        let waves = {
            let mut state = self.state.lock().unwrap();
            state.is_counting = false;
            state.waves.clone()
        };
        assert!((1..=most_waves).contains(&waves.len()), "{sql} in {database}: {waves:#?}");
    }
}

fn relay(mut from: TcpStream, mut to: TcpStream, before: impl Fn(&[u8])) {
    let mut buffer = vec![0; 1 << 16];
    to.set_nodelay(true).ok();
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        before(&buffer[..length]);
        if to.write_all(&buffer[..length]).is_err() {
            break;
        }
    }
    to.shutdown(Shutdown::Both).ok();
}

#[test]
fn a_wake_takes_one_round_trip_and_one_more_for_each_step_into_a_large_table() {
    let minio = Minio::start();
    let (lock, url) = Lock::before(&minio);
    let mut tarn = Tarn::unstarted().on(&minio).with("AWS_ENDPOINT_URL", url).started();
    let run = |tarn: &Tarn, statements: &[&str]| {
        let mut client = tarn.connect();
        statements.iter().for_each(|statement| client.batch_execute(statement).unwrap());
    };
    let fill =
        |ids: &str| format!("INSERT INTO item SELECT n, n, repeat(md5(n::text), 8) FROM generate_series({ids}) n");
    let by_key = |id: u32| format!("SELECT price FROM item WHERE id = {id}");
    run(&tarn, &["CREATE TABLE item (id int PRIMARY KEY, price int, note text)", &fill("1, 500"), "CHECKPOINT"]);
    lock.assert_wake(&mut tarn, "postgres", &by_key(77), "77", 1);

    // Files that overlap, and are too large for the wake object.
    run(&tarn, &[&fill("502, 40000, 2"), "CHECKPOINT", &fill("501, 40000, 2"), "CHECKPOINT"]);
    lock.assert_wake(&mut tarn, "postgres", &by_key(31_234), "31234", 3);
    lock.assert_wake(&mut tarn, "postgres", &by_key(50_000), "", 2);
    // Its two ends, the planner's sample, and then the query.
    lock.assert_wake(&mut tarn, "postgres", "SELECT sum(price) FROM item WHERE id IN (9000, 9002)", "18002", 6);

    run(&tarn, &["UPDATE item SET price = 0 WHERE id = 1"]);
    let mut client = tarn.connect();
    (0..300).for_each(|number| client.batch_execute(&format!("CREATE BRANCH b{number} FROM postgres")).unwrap());
    drop(client);
    lock.assert_wake(&mut tarn, "b150", &by_key(20_001), "20001", 3);
    lock.assert_wake(&mut tarn, "postgres", &by_key(20_002), "20002", 3);
    // The records that a branch inherits have now left the archive, and must be listed before they are read.
    run(&tarn, &["CHECKPOINT"]);
    lock.assert_wake(&mut tarn, "b151", &by_key(20_003), "20003", 5);
}

#[test]
fn a_cold_search_asks_for_its_blocks_and_its_rows_several_at_a_time() {
    let minio = Minio::start();
    let (lock, url) = Lock::before(&minio);
    let mut tarn = Tarn::unstarted().on(&minio).with("AWS_ENDPOINT_URL", url).started();
    let load = "CREATE EXTENSION vector; CREATE EXTENSION pgcrypto;
        CREATE TABLE item AS SELECT n, ARRAY[n % 97, n % 89, n % 83]::vector(3) AS e, array_to_tsvector(ARRAY['a' || n % 97, 'b' || n % 5]) AS words,
            ARRAY(SELECT gen_random_bytes(1000) FROM generate_series(n, n + 4)) AS padding FROM generate_series(1, 12000) n;
        CREATE INDEX ON item USING hnsw (e vector_l2_ops);
        CREATE INDEX ON item USING gin (words)";
    [load, "CHECKPOINT"].iter().for_each(|statement| tarn.connect().batch_execute(statement).unwrap());
    // Four round trips open the database and sample the table. The rows lie far apart.
    let nearest = "SELECT count(*) FROM (SELECT n FROM item ORDER BY e <-> '[40,40,40]' LIMIT 30) found";
    lock.assert_wake(&mut tarn, "postgres", nearest, "30", 8);
    lock.assert_wake(&mut tarn, "postgres", "SELECT count(*) FROM item WHERE words @@ 'a7 & (b1 | b2)'", "50", 8);
}
