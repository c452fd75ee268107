//! Sessions that meet: isolation levels, locks, deadlocks and notifications.

use std::thread;

use postgres::Client;
use postgres::fallible_iterator::FallibleIterator;

use crate::harness::{Tarn, ask, wait_until};

/// Two accounts of 100, and two sessions.
fn bank() -> (Tarn, Client, Client) {
    let tarn = Tarn::start();
    let (mut first, second) = (tarn.connect(), tarn.connect());
    first
        .batch_execute(
            "CREATE TABLE account (id int PRIMARY KEY, balance int); INSERT INTO account VALUES (1, 100), (2, 100)",
        )
        .unwrap();
    (tarn, first, second)
}

/// Runs `sql` until it waits for a lock, then `meanwhile`, and returns what `sql` gave in the end.
fn blocked(tarn: &Tarn, client: &mut Client, sql: &str, meanwhile: impl FnOnce()) -> String {
    thread::scope(|scope| {
        let (waiter, mut watcher) = (scope.spawn(|| ask(client, sql)), tarn.connect());
        let waiting =
            "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND pg_blocking_pids(pid) <> '{}'";
        wait_until("a wait for a lock", || (ask(&mut watcher, waiting) == "1" || waiter.is_finished()).then_some(()));
        assert!(!waiter.is_finished(), "{sql} did not wait");
        meanwhile();
        waiter.join().unwrap()
    })
}

#[test]
fn a_second_writer_waits_and_then_rereads_or_fails_by_its_level() {
    let (tarn, mut first, mut second) = bank();
    let withdraw = "UPDATE account SET balance = balance - 10 WHERE id = 1 RETURNING balance";
    for (level, expected) in [("READ COMMITTED", "80"), ("REPEATABLE READ", "40001"), ("SERIALIZABLE", "40001")] {
        ask(&mut first, &format!("BEGIN; {withdraw}"));
        ask(&mut second, &format!("BEGIN ISOLATION LEVEL {level}"));
        assert_eq!(blocked(&tarn, &mut second, withdraw, || drop(ask(&mut first, "CHECKPOINT; COMMIT"))), expected);
        ask(&mut second, "COMMIT");
    }
    assert_eq!(ask(&mut first, "SELECT balance FROM account WHERE id = 1"), "60");
}

#[test]
fn only_serializable_refuses_write_skew() {
    let (_tarn, mut first, mut second) = bank();
    for (level, expected) in [("REPEATABLE READ", ""), ("SERIALIZABLE", "40001")] {
        for (id, client) in [(1, &mut first), (2, &mut second)] {
            ask(
                client,
                &format!(
                    "BEGIN ISOLATION LEVEL {level}; UPDATE account SET balance = (SELECT sum(balance) FROM account) WHERE id = {id}"
                ),
            );
        }
        assert_eq!((ask(&mut first, "COMMIT"), ask(&mut second, "COMMIT")), (String::new(), expected.to_owned()));
    }
}

#[test]
fn a_deadlock_fails_one_side_and_frees_the_other_at_once() {
    let (tarn, mut first, mut second) = bank();
    let lock = |id| format!("SELECT id FROM account WHERE id = {id} FOR UPDATE");
    ask(&mut first, &format!("BEGIN; {}", lock(1)));
    ask(&mut second, &format!("BEGIN; {}", lock(2)));
    assert_eq!(blocked(&tarn, &mut first, &lock(2), || assert_eq!(ask(&mut second, &lock(1)), "40P01")), "2");
}

#[test]
fn a_held_lock_can_be_skipped_refused_or_timed_out() {
    let (_tarn, mut first, mut second) = bank();
    ask(&mut first, "BEGIN; SELECT pg_advisory_lock(7) FROM account WHERE id = 1 FOR NO KEY UPDATE");
    assert_eq!(ask(&mut second, "SELECT id FROM account FOR SHARE SKIP LOCKED"), "2");
    assert_eq!(ask(&mut second, "SELECT id FROM account ORDER BY id FOR KEY SHARE"), "1 2");
    assert_eq!(ask(&mut second, "SELECT id FROM account FOR UPDATE NOWAIT"), "55P03");
    assert_eq!(ask(&mut second, "SET LOCAL lock_timeout = 10; DROP TABLE account"), "55P03");
    ask(&mut first, "ROLLBACK");
    assert_eq!(
        ask(&mut second, "SELECT pg_try_advisory_lock(7), objid FROM pg_locks WHERE locktype = 'advisory'"),
        "f|7"
    );
    drop(first);
    assert_eq!(ask(&mut second, "SELECT pg_advisory_lock(7), pg_advisory_unlock(7)"), "|t");
}

#[test]
fn a_unique_key_goes_to_whoever_commits_it() {
    let (tarn, mut first, mut second) = bank();
    for (ending, expected) in [("ROLLBACK", "3"), ("COMMIT", "23505")] {
        let insert = "INSERT INTO account VALUES (3, 0) RETURNING id";
        ask(&mut second, "DELETE FROM account WHERE id = 3");
        ask(&mut first, &format!("BEGIN; {insert}"));
        assert_eq!(blocked(&tarn, &mut second, insert, || drop(ask(&mut first, ending))), expected);
    }
}

#[test]
fn an_idle_listener_hears_committed_notifications_in_order() {
    let (_tarn, mut sender, mut listener) = bank();
    ask(&mut listener, "LISTEN jobs");
    ask(
        &mut sender,
        "BEGIN; NOTIFY jobs, 'lost'; ROLLBACK; NOTIFY other; NOTIFY jobs, 'one'; SELECT pg_notify('jobs', 'two')",
    );
    let heard: Vec<_> =
        listener.notifications().blocking_iter().take(2).map(|heard| Ok(heard.payload().to_owned())).collect().unwrap();
    assert_eq!(heard, ["one", "two"]);
}

#[test]
fn a_database_is_dropped_only_by_force_while_it_is_in_use() {
    let (tarn, mut admin, _) = bank();
    ask(&mut admin, "CREATE DATABASE shop");
    let mut shopper = Client::connect(&tarn.url("shop"), postgres::NoTls).unwrap();
    ask(&mut shopper, "CREATE TABLE item (id int)");
    assert_eq!(ask(&mut admin, "DROP DATABASE shop"), "55006");
    assert_eq!(ask(&mut admin, "DROP DATABASE shop WITH (FORCE)"), "");
    assert!(shopper.batch_execute("TABLE item").is_err());
    ask(&mut admin, "CREATE DATABASE shop");
    assert_eq!(ask(&mut Client::connect(&tarn.url("shop"), postgres::NoTls).unwrap(), "TABLE item"), "42P01");
}
