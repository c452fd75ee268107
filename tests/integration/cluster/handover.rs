//! A tenant moves to another compute node between transactions.

use std::thread;
use std::time::Duration;

use postgres::NoTls;
use serde_json::{Value, json};

use super::nodes::Cluster;
use super::steady::Steady;
use crate::harness::{PASSWORD, ask, wait_until};
use crate::wire::{Wire, bind, execute, parse, query, sync};

const SERVICES: &[&str] = &["control", "wal", "storage", "compute", "compute", "compute"];

fn try_move(cluster: &Cluster, to: usize, wait_seconds: u32) -> String {
    let body = json!({ "node": cluster.nodes[to].listen(), "wait_seconds": wait_seconds });
    cluster.operator().call("POST /v1/tenants/default/move", body).outcome()
}

#[track_caller]
fn move_to(cluster: &Cluster, to: usize) {
    assert_eq!(try_move(cluster, to, 10), "204");
    assert_eq!(cluster.busiest("compute"), to);
}

#[test]
fn a_session_keeps_what_its_client_could_notice() {
    let cluster = Cluster::start(SERVICES);
    let [first, second, third] = cluster.all("compute").try_into().unwrap();
    let mut client =
        cluster.nodes[first].login("postgres", "postgres").options("-c work_mem=7MB").connect(NoTls).unwrap();
    let setup = "CREATE ROLE ann; CREATE SEQUENCE numbers; CREATE TABLE doomed (n int); CREATE TABLE altered (n int);
        PREPARE twice(int) AS SELECT 2 * $1; PREPARE orphan AS TABLE doomed; PREPARE changed AS TABLE altered;
        DROP TABLE doomed; ALTER TABLE altered ALTER n TYPE text; CREATE TEMP TABLE gone (); DROP TABLE gone;
        SET work_mem = '9MB'; SET app.colour = 'red'; SET DateStyle = 'German'; SELECT nextval('numbers')";
    assert_eq!(ask(&mut client, setup), "1");
    let mut wire = Wire::connect(&cluster.nodes[second].pg_address(), 0);
    assert_eq!(wire.exchange(&[parse("", "SELECT $1::int + 1"), parse("begin", "BEGIN"), sync()]), "1 1 Z(I)");
    let facts =
        "SELECT pg_backend_pid(), current_setting('work_mem'), current_setting('app.colour'), date '2030-01-31',
        currval('numbers'), (SELECT count(*) FROM pg_prepared_statements); EXECUTE twice(21)";
    let before = ask(&mut client, facts);
    assert!(before.ends_with("|9MB|red|31.01.2030|1|3 42"), "{before}");

    // Each session goes from local to relayed, from one owner to another, and from relayed to local.
    for to in [second, third, first, third] {
        move_to(&cluster, to);
        assert_eq!(ask(&mut client, facts), before);
        assert_eq!(wire.exchange(&[bind("", "", &[b"6"]), execute("", 0), sync()]), "2 D(7) C(SELECT 1) Z(I)");
    }
    assert_eq!(wire.exchange(&[bind("", "begin", &[]), execute("", 0), sync()]), "2 C(BEGIN) Z(T)");
    assert_eq!(wire.ask("END"), "C(COMMIT) Z(I)");
    assert_eq!([ask(&mut client, "EXECUTE orphan"), ask(&mut client, "EXECUTE changed")], ["42P01", "0A000"]);
    assert_eq!(ask(&mut client, "SELECT nextval('numbers'); RESET work_mem; SHOW work_mem; SET ROLE ann"), "2 7MB");
    move_to(&cluster, second);
    assert_eq!(ask(&mut client, "SELECT current_user, session_user"), "ann|postgres");

    wire.send(&[query("SELECT pg_sleep(600)")]);
    let sleeping = "RESET ROLE; SELECT count(*) FROM pg_stat_activity WHERE query = 'SELECT pg_sleep(600)'";
    wait_until("the statement", || (ask(&mut client, sleeping) == "1").then_some(()));
    wire.cancel(true);
    assert!(wire.replies_until(b'Z').ends_with("E(57014) Z(I)"));

    let anchors = [
        "CREATE TEMP TABLE t ()",
        "SELECT pg_advisory_lock(1)",
        "DECLARE c CURSOR WITH HOLD FOR SELECT 1",
        "LISTEN news",
        "SELECT setseed(0.5)",
    ];
    let anchored = anchors.iter().zip([first, second].into_iter().cycle()).map(|(sql, at)| {
        let mut wire = Wire::connect(&cluster.nodes[at].pg_address(), 0);
        assert!(!wire.ask(sql).contains("E("), "{sql}");
        wire
    });
    let anchored: Vec<_> = anchored.collect();
    move_to(&cluster, third);
    anchored.into_iter().for_each(|mut wire| assert_eq!(wire.replies_until(b'Z'), "E(57P01) EOF"));
}

#[test]
fn a_move_waits_for_running_transactions_and_only_a_stop_ends_them() {
    let mut cluster = Cluster::start(SERVICES);
    let [first, second, third] = cluster.all("compute").try_into().unwrap();
    let (mut client, mut anchored) = (cluster.nodes[first].connect(), cluster.nodes[third].connect());
    assert_eq!(ask(&mut anchored, "CREATE TABLE t (n int); CREATE TEMP TABLE mine AS SELECT 7"), "");
    assert_eq!(ask(&mut client, "BEGIN; INSERT INTO t VALUES (1)"), "");
    assert_eq!(try_move(&cluster, second, 1), "409 conflict");
    assert_eq!((cluster.busiest("compute"), ask(&mut anchored, "TABLE mine")), (first, "7".to_owned()));
    assert_eq!(ask(&mut client, "COMMIT; BEGIN; INSERT INTO t VALUES (2)"), "");

    let web = cluster.nodes[third].web().with_password("postgres", PASSWORD);
    let id = web.ok("POST /v1/transactions", json!({}))["id"].take();
    thread::scope(|scope| {
        scope.spawn(|| move_to(&cluster, second));
        assert_eq!(ask(&mut client, "SELECT 1 FROM pg_sleep(0.5); COMMIT"), "1");
        let latecomer = scope.spawn(|| web.sql("INSERT INTO t VALUES (4)"));
        assert_eq!(web.query(json!({ "sql": "INSERT INTO t VALUES (3)", "transaction": id })), json!([]));
        web.ok(&format!("POST /v1/transactions/{}/commit", id.as_str().unwrap()), Value::Null);
        assert_eq!(latecomer.join().unwrap(), json!([]));
    });
    assert_eq!(ask(&mut client, "TABLE t ORDER BY n"), "1 2 3 4");

    let operator = cluster.operator();
    assert_eq!(operator.get("/v1/audit?limit=1")["items"][0]["action"], "tenant.move");
    assert_eq!([try_move(&cluster, 0, 1), try_move(&cluster, first, 0)], ["400 invalid_request"; 2]);

    let mut stubborn = Wire::connect(&cluster.nodes[third].pg_address(), 0);
    assert_eq!(stubborn.ask("BEGIN; DELETE FROM t"), "C(BEGIN) C(DELETE 4) Z(T)");
    cluster.nodes[second].stop();
    assert_eq!(stubborn.replies_until(b'Z'), "E(57P01) EOF");
    assert_eq!(ask(&mut client, "SELECT count(*) FROM t"), "4");
}

#[test]
fn no_transaction_fails_and_no_request_is_lost_as_a_tenant_moves_and_its_nodes_stop() {
    let mut cluster = Cluster::start(SERVICES);
    let [first, second, last] = cluster.all("compute").try_into().unwrap();
    let steady = |at: usize, name| Steady::start(cluster.nodes[at].connect(), name, Duration::ZERO);
    let (leaving, staying) = ([steady(first, "a"), steady(second, "b")], [steady(last, "c"), steady(last, "d")]);

    // Its requests are always on their way, some of them large, so every move finds some that must be sent back.
    let mut wire = Wire::connect(&cluster.nodes[last].pg_address(), 0);
    let padded =
        |number: usize| query(&format!("SELECT {number} FROM pg_sleep(0.002) -- {}", "x".repeat(number % 7 * 5000)));
    thread::scope(|scope| {
        let mover = scope.spawn(|| {
            for to in [second, last, first, last, second, first] {
                move_to(&cluster, to);
                leaving.iter().chain(&staying).for_each(Steady::wait_for_commits);
            }
        });
        while !mover.is_finished() {
            wire.send(&(0..50).map(padded).collect::<Vec<_>>());
            (0..50).for_each(|number| {
                assert!(wire.replies_until(b'Z').ends_with(&format!("D({number}) C(SELECT 1) Z(I)")))
            });
        }
    });
    leaving.into_iter().for_each(Steady::finish);

    let mut stranded = Wire::connect(&cluster.nodes[first].pg_address(), 0);
    let web = cluster.nodes[last].web().with_password("postgres", PASSWORD);
    for at in [first, second] {
        move_to(&cluster, at);
        thread::scope(|scope| {
            let stopper = scope.spawn(|| cluster.nodes[at].stop());
            while !stopper.is_finished() {
                assert_eq!(web.sql("SELECT 1"), json!([[1]]));
            }
        });
        staying.iter().for_each(Steady::wait_for_commits);
    }
    assert_eq!(stranded.replies_until(b'Z'), "E(57P01) EOF");
    staying.into_iter().for_each(Steady::finish);
}
