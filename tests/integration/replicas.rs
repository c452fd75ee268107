//! Read replicas. One process runs them as a cluster does.

use std::sync::atomic::{AtomicBool, Ordering};

use postgres::{Client, NoTls};
use serde_json::Value;

use crate::harness::{Tarn, ask, stdout_of, wait_until};
use crate::web::Web;

fn replica(tarn: &Tarn, database: &str) -> Client {
    Client::connect(&format!("{}?options=-c%20tarn.replica%3Don", tarn.url(database)), NoTls).unwrap()
}

/// Runs statements on the primary, and waits until the replica has them.
#[track_caller]
pub fn pass_on(primary: &mut Client, replica: &mut Client, sql: &str) {
    assert_eq!(ask(primary, sql), "", "{sql}");
    let position = ask(primary, "SELECT pg_current_wal_lsn()");
    assert_eq!(ask(replica, &format!("SELECT tarn_wait_for_lsn('{position}')")), "");
}

#[test]
fn a_replica_follows_rows_definitions_sequences_and_large_transactions() {
    let tarn = Tarn::unstarted().with("TARN_PARQUET_MIN_ROWS", 0).started();
    let (mut primary, mut replica) = (tarn.connect(), replica(&tarn, "postgres"));
    let large = "INSERT INTO t (v) SELECT repeat('x', 1000000) || n FROM generate_series(1, 40) n";
    for (change, question, answer) in [
        ("CREATE TABLE t (id serial PRIMARY KEY, v text)", "SELECT count(*) FROM t", "0"),
        ("INSERT INTO t (v) VALUES ('a'), ('b')", "TABLE t", "1|a 2|b"),
        ("CHECKPOINT", "SELECT v FROM t WHERE id = 2", "b"),
        ("UPDATE t SET v = 'c' WHERE id = 2", "SELECT v FROM t WHERE id = 2", "c"),
        ("CHECKPOINT", "SET tarn.executor = 'columnar'; SELECT max(v) FROM t; RESET ALL", "c"),
        ("ALTER TABLE t ADD n int DEFAULT 7", "SELECT sum(n) FROM t", "14"),
        ("ALTER SEQUENCE t_id_seq RESTART 500", "SELECT last_value FROM t_id_seq", "500"),
        (large, "SELECT count(*), max(id) FROM t", "42|539"),
        ("TRUNCATE t", "SELECT count(*) FROM t", "0"),
        ("DROP TABLE t", "TABLE t", "42P01"),
    ] {
        pass_on(&mut primary, &mut replica, change);
        assert_eq!(ask(&mut replica, question), answer, "after {change}");
    }
    let standing = "SELECT pg_is_in_recovery(), pg_last_wal_replay_lsn() = pg_current_wal_lsn(),
        pg_last_xact_replay_timestamp() <= now(), tarn_replica_lag() = '0'";
    wait_until("the lag to be gone", || (ask(&mut replica, standing) == "t|t|t|t").then_some(()));
    assert_eq!(ask(&mut primary, standing), "f|NULL|NULL|NULL");
    assert_eq!(ask(&mut primary, "SELECT tarn_wait_for_lsn('1/0')"), "22023");
    assert_eq!(ask(&mut replica, "SET statement_timeout = 50; SELECT tarn_wait_for_lsn('1/0')"), "57014");
}

#[test]
fn a_replica_refuses_every_write_and_drivers_can_tell_it() {
    let tarn = Tarn::start();
    let (mut primary, mut replica) = (tarn.connect(), replica(&tarn, "postgres"));
    pass_on(&mut primary, &mut replica, "CREATE TABLE t (id serial)");
    for statement in [
        "INSERT INTO t VALUES (1)",
        "SELECT * FROM t FOR UPDATE",
        "SELECT nextval('t_id_seq')",
        "CREATE TEMP TABLE u ()",
        "CREATE ROLE r",
        "CREATE DATABASE d",
        "CREATE BRANCH b FROM postgres",
        "VACUUM t",
        "NOTIFY c",
        "LISTEN c",
    ] {
        assert_eq!(ask(&mut replica, "SET default_transaction_read_only = off"), "");
        assert_eq!(ask(&mut replica, statement), "25006", "{statement}");
    }
    assert_eq!(
        [ask(&mut replica, "SET tarn.replica = off"), ask(&mut replica, "BEGIN READ WRITE")],
        ["55P02", "0A000"]
    );

    let psql = |wish: &str| {
        let mut command = tarn.program("psql");
        command.env("PGOPTIONS", format!("-c tarn.replica={wish}")).env("PGTARGETSESSIONATTRS", "standby");
        command.args(["-XAtc", "SHOW tarn.replica"]);
        command
    };
    assert_eq!(stdout_of(&mut psql("true")), "on\n");
    for (wish, refusal) in [("off", "not in hot standby"), ("maybe", "requires a Boolean")] {
        assert!(String::from_utf8(psql(wish).output().unwrap().stderr).unwrap().contains(refusal), "{wish}");
    }
}

#[test]
fn a_replicas_snapshots_are_whole_commits_whatever_the_primary_does() {
    let (tarn, is_done) = (Tarn::start(), AtomicBool::new(false));
    let (mut primary, mut reader, mut holder) =
        (tarn.connect(), replica(&tarn, "postgres"), replica(&tarn, "postgres"));
    let fill = "INSERT INTO t SELECT n, 10 FROM generate_series(1, 100) n";
    pass_on(&mut primary, &mut holder, &format!("CREATE TABLE t (id int PRIMARY KEY, n int); {fill}"));
    pass_on(&mut primary, &mut holder, "CREATE TABLE kept AS TABLE t");
    assert_eq!(ask(&mut holder, "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT sum(n) FROM kept"), "1000");
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for round in 0..150 {
                let change = match round % 30 {
                    0 => "CHECKPOINT".to_owned(),
                    1 => "UPDATE kept SET n = n + 1".to_owned(),
                    _ if round % 2 == 0 => format!("TRUNCATE t; {fill}"),
                    _ => "UPDATE t SET n = n + 1 WHERE id <= 50; UPDATE t SET n = n - 1 WHERE id > 50".to_owned(),
                };
                is_done.fetch_or(primary.batch_execute(&change).is_err() || round == 149, Ordering::Relaxed);
            }
        });
        while !is_done.load(Ordering::Relaxed) {
            let answer = ask(&mut reader, "SELECT count(*), sum(n) FROM t");
            assert!(["100|1000", "40001"].contains(&&*answer), "{answer}");
        }
    });
    pass_on(&mut primary, &mut reader, "CHECKPOINT");
    assert_eq!([&mut reader, &mut holder].map(|client| ask(client, "SELECT sum(n) FROM kept")), ["1500", "1000"]);
}

#[test]
fn a_replica_sleeps_wakes_up_to_date_and_ends_with_its_database() {
    let tarn = Tarn::unstarted().with("TARN_SUSPEND_AFTER", "200ms").started();
    assert_eq!(ask(&mut tarn.connect(), "CREATE DATABASE shop"), "");
    let (mut primary, mut replica) = (Client::connect(&tarn.url("shop"), NoTls).unwrap(), replica(&tarn, "shop"));
    pass_on(&mut primary, &mut replica, "CREATE TABLE early ()");
    wait_until("all to sleep", || tarn.get("/metrics").contains("tarn_compute_open_databases 0").then_some(()));
    assert_eq!(ask(&mut primary, "CREATE TABLE late AS SELECT 1"), "");
    assert_eq!(ask(&mut replica, "TABLE late"), "1");

    drop(primary);
    Web::operator(&tarn).ok("DELETE /v1/tenants/default/databases/shop", Value::Null);
    wait_until("the session to end", || replica.simple_query("TABLE late").err());
}
