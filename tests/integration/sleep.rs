//! Databases that fall asleep under their sessions.

use std::thread;
use std::time::Duration;

use postgres::fallible_iterator::FallibleIterator;

use crate::harness::{Tarn, ask, wait_until};

fn drowsy(suspend_after: &str) -> Tarn {
    Tarn::unstarted().with("TARN_SUSPEND_AFTER", suspend_after).started()
}

fn is_asleep(tarn: &Tarn) -> bool {
    tarn.get("/metrics").contains("\ntarn_compute_open_databases 0\n")
}

fn wait_for_sleep(tarn: &Tarn) {
    wait_until("the database to sleep", || is_asleep(tarn).then_some(()));
}

#[test]
fn a_session_keeps_all_it_has_through_a_sleep() {
    let tarn = drowsy("100ms");
    let mut client = tarn.connect();
    let setup = "CREATE TABLE kept (id serial PRIMARY KEY); INSERT INTO kept DEFAULT VALUES; LISTEN news;
        SELECT pg_advisory_lock(1); DECLARE held CURSOR WITH HOLD FOR SELECT id FROM kept";
    client.batch_execute(setup).unwrap();
    client.batch_execute("CREATE TEMP TABLE scratch AS SELECT 7 AS n").unwrap();
    let insert = client.prepare("INSERT INTO kept DEFAULT VALUES RETURNING id").unwrap();
    wait_for_sleep(&tarn);

    let mut other = tarn.connect();
    assert_eq!(ask(&mut other, "NOTIFY news, 'morning'"), "");
    assert_eq!(ask(&mut other, "CREATE TABLE later (n int); SELECT pg_try_advisory_lock(1)"), "f");
    assert_eq!(client.notifications().blocking_iter().next().unwrap().unwrap().payload(), "morning");
    wait_for_sleep(&tarn);

    assert_eq!(ask(&mut client, "FETCH held"), "1");
    assert_eq!(client.query_one(&insert, &[]).unwrap().get::<_, i32>(0), 2, "a sequence skips nothing");
    assert_eq!(ask(&mut client, "SELECT n, (SELECT count(*) FROM later) FROM scratch"), "7|0");
}

#[test]
fn an_open_transaction_keeps_its_database_awake() {
    let tarn = drowsy("50ms");
    let mut client = tarn.connect();
    client.batch_execute("BEGIN; CREATE TABLE pending AS SELECT 1 AS n").unwrap();
    thread::sleep(Duration::from_millis(500));
    assert!(!is_asleep(&tarn));
    client.batch_execute("COMMIT").unwrap();
    drop(client);
    wait_for_sleep(&tarn);
    assert_eq!(ask(&mut tarn.connect(), "TABLE pending"), "1");
}

#[test]
fn writers_that_race_with_sleep_lose_nothing() {
    let mut tarn = drowsy("1ms");
    tarn.connect().batch_execute("CREATE TABLE entry (id serial PRIMARY KEY, writer int)").unwrap();
    thread::scope(|scope| {
        for writer in 0..3_u64 {
            let tarn = &tarn;
            scope.spawn(move || {
                let mut client = tarn.connect();
                for round in 0..30 {
                    client.batch_execute(&format!("INSERT INTO entry (writer) VALUES ({writer})")).unwrap();
                    let own = ask(&mut client, &format!("SELECT count(*) FROM entry WHERE writer = {writer}"));
                    assert_eq!(own, (round + 1).to_string());
                    if round % 7 == writer {
                        client = tarn.connect();
                    }
                    thread::sleep(Duration::from_millis((round * 37 + writer * 11) % 250));
                }
            });
        }
    });
    tarn.restart();
    assert_eq!(ask(&mut tarn.connect(), "SELECT count(*), max(id) FROM entry"), "90|90");
}
