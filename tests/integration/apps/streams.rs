//! Change streams: their order, their privileges, and that they never have a gap.

use std::collections::BTreeSet;
use std::time::Duration;

use postgres::{Client, NoTls};
use serde_json::{Value, json};

use super::*;

#[test]
fn only_committed_changes_come_and_in_commit_order() {
    let (tarn, mut client, web) = start();
    run(&mut client, "CREATE TABLE t (a int) PARTITION BY LIST (a); CREATE TABLE other (a int)");
    run(&mut client, "CREATE TABLE one PARTITION OF t FOR VALUES IN (1); CREATE TABLE rest PARTITION OF t DEFAULT");
    assert_eq!([outcome(&web, "GET /v1/streams/t"), outcome(&web, "PUT /v1/streams/none")], ["409 55000", "404 42704"]);
    let begun = web.ok("PUT /v1/streams/public.t", Value::Null)["position"].take();
    let (mut lines, mut early) = (Lines::follow(&web, "t"), tarn.connect());
    run(&mut early, "BEGIN; INSERT INTO t VALUES (2); SAVEPOINT s; INSERT INTO t VALUES (-1); ROLLBACK TO s");
    run(&mut client, "INSERT INTO t VALUES (1); INSERT INTO other VALUES (-1)");
    run(&mut client, "BEGIN; INSERT INTO t VALUES (-1); ROLLBACK");
    run(&mut early, "UPDATE t SET a = 3 WHERE a = 2; COMMIT");
    for sql in ["TRUNCATE one", "TRUNCATE t", "ALTER TABLE t REPLICA IDENTITY DEFAULT"] {
        run(&mut client, sql);
    }
    let all = [
        "insert null {a:1}",
        "insert null {a:2}",
        "update {a:2} {a:3}",
        "delete {a:1} null",
        "truncate null null",
        "72000",
    ];
    assert_eq!(lines.take(6), all);
    assert_eq!(lines.line(), None);

    web.ok("PUT /v1/streams/t", Value::Null);
    let request = web.request("GET /v1/streams/t").header("accept", "text/event-stream");
    let mut events = Lines::of(request.header("last-event-id", begun.as_str().unwrap()));
    let text = std::iter::from_fn(|| events.line()).collect::<Vec<_>>().join("\n");
    assert!(text.matches("event: message\nid: ").count() == 5 && text.contains("event: failure\ndata: "), "{text}");
}

#[test]
fn a_reader_gets_what_its_privileges_and_policies_allow() {
    let (_tarn, mut client, web) = start();
    let reader = new_role(&mut client, &web, "reader");
    run(
        &mut client,
        "CREATE TABLE t (who text, n int); ALTER TABLE t REPLICA IDENTITY FULL, ENABLE ROW LEVEL SECURITY",
    );
    run(
        &mut client,
        "CREATE POLICY own ON t USING (t.who = current_user); CREATE POLICY small ON t AS RESTRICTIVE USING (n < 9)",
    );
    assert_eq!(outcome(&reader, "GET /v1/streams/t"), "403 42501");
    run(&mut client, "GRANT SELECT ON t TO reader");
    let mut lines = Lines::follow(&reader, "t");
    run(
        &mut client,
        "INSERT INTO t VALUES ('other', 1), ('reader', 9); UPDATE t SET who = 'reader'; UPDATE t SET n = n + 8",
    );
    assert_eq!(lines.take(2), ["insert null {n:1,who:reader}", "delete {n:1,who:reader} null"]);
    run(&mut client, "REVOKE SELECT ON t FROM reader; INSERT INTO t VALUES ('reader', 2)");
    assert_eq!(lines.take(1), ["42501"]);
}

#[test]
fn a_large_transaction_is_resumed_in_its_middle_also_in_a_branch() {
    let (_tarn, mut client, web) = start();
    run(&mut client, "CREATE TABLE t (n int, pad text)");
    web.ok("PUT /v1/streams/t/consumers/c", Value::Null);
    run(&mut client, "INSERT INTO t SELECT n, repeat('x', 20000) FROM generate_series(1, 2000) n");
    let mut lines = Lines::follow(&web, "t?consumer=c");
    let middle = (1..=700).map(|n| lines.event().filter(|event| event["new"]["n"] == n).unwrap()).last().unwrap();
    web.ok("PUT /v1/streams/t/consumers/c", json!({ "position": middle["position"] }));
    run(&mut client, "CHECKPOINT");
    run(&mut client, "CREATE BRANCH b FROM postgres");
    let mut lines = Lines::follow(&web, "t?consumer=c&database=b");
    (701..=2000).for_each(|n| assert_eq!(lines.event().unwrap()["new"]["n"], n));
    run(&mut client, "INSERT INTO t VALUES (0)");
    let later = web.ok("PUT /v1/streams/t", Value::Null)["position"].take();
    assert_eq!(outcome(&web, &format!("GET /v1/streams/t?database=b&after={}", later.as_str().unwrap())), "410 72000");
}

#[test]
fn a_listener_lets_the_database_sleep_and_a_trimmed_log_is_an_error_only_if_it_had_changes() {
    let (tarn, mut client, web) = reach(Tarn::unstarted().with("TARN_SUSPEND_AFTER", "200ms").started());
    run(&mut client, "CREATE TABLE t (n int); CREATE TABLE other (n int)");
    web.ok("PUT /v1/streams/t/consumers/behind", Value::Null);
    let mut lines = Lines::follow(&web, "t");
    wait_for_sleep(&tarn);
    run(&mut client, "INSERT INTO t VALUES (1)");
    assert_eq!(lines.take(1), ["insert null {n:1}"]);
    web.ok("PUT /v1/streams/t/consumers/idle", Value::Null);
    Web::operator(&tarn).ok("PATCH /v1/tenants/default/databases/postgres", json!({ "restore_window_seconds": 0 }));
    run(&mut client, "INSERT INTO other VALUES (1)");
    run(&mut client, "CHECKPOINT");
    let logs = std::fs::read_dir(tarn.data().join("store/databases")).unwrap().map(|folder| folder.unwrap().path());
    let log = logs.filter(|folder| !folder.ends_with("0")).max().unwrap().join("log");
    wait_until("the log to be trimmed", || {
        std::fs::read_dir(&log).map_or(true, |mut all| all.next().is_none()).then_some(())
    });
    run(&mut client, "INSERT INTO t VALUES (2)");
    assert_eq!(Lines::follow(&web, "t?consumer=idle").take(1), ["insert null {n:2}"]);
    assert_eq!(Lines::follow(&web, "t?consumer=behind").take(1), ["72000"]);
}

#[test]
fn through_kills_a_consumer_and_a_webhook_see_every_commit_in_order() {
    let (mut tarn, mut client, web) = reach(Tarn::unstarted().with("TARN_ALLOW_OUTBOUND", "127.0.0.1").started());
    let (receiver, mut consumed) = (Receiver::start(), Vec::new());
    run(&mut client, "CREATE TABLE t (n int); CREATE TABLE counter AS SELECT 0 AS n");
    web.ok("PUT /v1/streams/t/consumers/c", Value::Null);
    web.ok("POST /v1/webhooks", json!({ "name": "hook", "table": "t", "url": receiver.url }));
    // The counter's lock makes commits number their rows in order.
    let next = "WITH next AS (UPDATE counter SET n = n + 1 RETURNING n) INSERT INTO t TABLE next";
    for round in 0..4 {
        let (url, web) = (tarn.url("postgres"), Web::anonymous(&tarn).with_password("postgres", PASSWORD));
        let mut lines = Lines::follow(&web, "t?consumer=c");
        std::thread::scope(|scope| {
            for mut writer in [(); 3].map(|()| Client::connect(&url, NoTls).unwrap()) {
                let script = format!("{next}; COMMIT; BEGIN; INSERT INTO t VALUES (-1); ROLLBACK");
                scope.spawn(move || while writer.batch_execute(&script).is_ok() {});
            }
            for count in 0..60 {
                consumed.push(lines.event().unwrap());
                if count % 25 == 0 {
                    web.ok(
                        "PUT /v1/streams/t/consumers/c",
                        json!({ "position": consumed.last().unwrap()["position"] }),
                    );
                }
            }
            std::thread::sleep(Duration::from_millis(37 * round));
            tarn.kill();
        });
        consumed.extend(std::iter::from_fn(|| lines.event()));
        tarn.restart();
    }
    let (_tarn, mut client, web) = reach(tarn);
    run(&mut client, next);
    let (total, mut lines) =
        (ask(&mut client, "TABLE counter").parse::<i64>().unwrap(), Lines::follow(&web, "t?consumer=c"));
    let has_last = |events: &[Value]| events.last().is_some_and(|event| event["new"]["n"] == total);
    while !has_last(&consumed) {
        consumed.push(lines.event().unwrap());
    }
    for events in [consumed, wait_until("the webhook", || Some(receiver.events()).filter(|events| has_last(events)))] {
        let mut seen = BTreeSet::new();
        let fresh = events.iter().filter(|event| seen.insert(event["position"].to_string()));
        assert!(fresh.map(|event| event["new"]["n"].as_i64().unwrap()).eq(1..=total));
    }
}
