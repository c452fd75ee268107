//! Webhooks, jobs and topics.

use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use postgres::{Client, NoTls};
use serde_json::json;

use super::*;
use crate::harness::stdout_of;

#[test]
fn a_webhook_is_signed_retried_dead_lettered_and_replayed() {
    let (_tarn, mut client, web) = reach(Tarn::unstarted().with("TARN_ALLOW_OUTBOUND", "127.0.0.1").started());
    let receiver = Receiver::start();
    run(&mut client, "CREATE TABLE t (n int)");
    let hook =
        json!({ "name": "hook", "table": "t", "url": format!("{}307/127.0.0.1", receiver.url), "max_attempts": 2 });
    let secret = web.ok("POST /v1/webhooks", hook)["secret"].take();
    *receiver.status.lock() = 503;
    run(&mut client, "INSERT INTO t VALUES (1)");
    wait_for(&mut client, "SELECT error FROM tarn.dead_letter", "the receiver answered 503 Service Unavailable");
    web.ok("PATCH /v1/webhooks/hook", json!({ "max_attempts": 100 }));
    *receiver.status.lock() = 200;
    run(&mut client, "INSERT INTO t VALUES (2)");
    wait_for(&mut client, "SELECT delivered, error FROM tarn.webhook", "1|NULL");
    assert_eq!(web.ok("POST /v1/webhooks/hook/replay", json!({})), json!({ "replaying": 1 }));
    wait_for(&mut client, "SELECT count(*) FROM tarn.dead_letter", "0");
    let mut numbers: Vec<_> = receiver.events().iter().map(|event| event["new"]["n"].clone()).collect();
    numbers.dedup();
    assert_eq!(numbers, [2, 1]);
    let key = hmac::Key::new(hmac::HMAC_SHA256, &BASE64.decode(&secret.as_str().unwrap()[6..]).unwrap());
    for (headers, body) in receiver.accepted.lock().iter() {
        let [id, time, signature] =
            ["id", "timestamp", "signature"].map(|name| headers[format!("webhook-{name}")].to_str().unwrap());
        assert_eq!(
            signature,
            format!("v1,{}", BASE64.encode(hmac::sign(&key, format!("{id}.{time}.{body}").as_bytes())))
        );
    }
    web.ok("PATCH /v1/webhooks/hook", json!({ "url": format!("{}302/127.0.0.1", receiver.url) }));
    wait_for(
        &mut client,
        "INSERT INTO t VALUES (3); SELECT error FROM tarn.webhook",
        "the receiver answered 302 Found",
    );
}

#[test]
fn a_webhook_does_not_reach_loopback_or_act_as_another_role() {
    let (_tarn, mut client, web) = start();
    let (receiver, guest) = (Receiver::start(), new_role(&mut client, &web, "guest"));
    run(&mut client, "CREATE TABLE t (n int); ALTER ROLE guest BYPASSRLS");
    for (name, url) in [("plain", receiver.url.clone()), ("named", receiver.url.replace("127.0.0.1", "localhost"))] {
        web.ok("POST /v1/webhooks", json!({ "name": name, "table": "t", "url": url, "max_attempts": 1 }));
    }
    let forgery =
        "INSERT INTO tarn.webhook (name, source, url, owner) VALUES ('x', 't', 'http://localhost:65536/', 'postgres')";
    assert_eq!(guest.sql(forgery), "403 42501");
    assert_eq!(guest.sql(&forgery.replace("postgres", "guest")), json!([]));
    run(&mut client, "INSERT INTO t VALUES (1)");
    wait_for(&mut client, "SELECT count(*) FROM tarn.dead_letter WHERE error LIKE '%loopback%'", "2");
    wait_for(&mut client, "SELECT error FROM tarn.webhook WHERE paused", "permission denied for table t");
    assert!(receiver.accepted.lock().is_empty());
}

#[test]
fn jobs_wake_their_database_after_a_restart_and_a_branch_starts_paused() {
    let (mut tarn, mut client, web) = reach(Tarn::unstarted().with("TARN_SUSPEND_AFTER", "200ms").started());
    let worker = new_role(&mut client, &web, "worker");
    run(&mut client, "CREATE EXTENSION pg_cron; CREATE TABLE beat (who name); GRANT INSERT ON beat TO worker");
    run(
        &mut client,
        "GRANT USAGE ON SCHEMA cron TO worker; SELECT cron.schedule('failing', '3 seconds', 'SELECT 1 / 0')",
    );
    assert_eq!(worker.sql("SELECT cron.schedule('3 seconds', 'INSERT INTO beat VALUES (current_user)')"), json!([[2]]));
    for (sql, refusal) in [
        ("SELECT cron.schedule('every day', 'SELECT')", "400 22023"),
        ("SELECT cron.unschedule(1)", "400 42704"),
        ("SELECT cron.alter_job(2, username => 'postgres')", "403 42501"),
        ("SELECT cron.schedule_in_database('a', '@daily', 'SELECT', 'other')", "400 0A000"),
    ] {
        assert_eq!(worker.sql(sql), refusal, "{sql}");
    }
    run(&mut client, "CREATE BRANCH b FROM postgres");
    let mut branch = Client::connect(&tarn.url("b"), NoTls).unwrap();
    let inherited = ask(&mut branch, "SELECT count(*) FROM cron.job_run_details");
    tarn.restart();
    let state = || Web::operator(&tarn).get("/v1/tenants/default/databases/postgres")["state"].take();
    for wanted in ["active", "suspended", "active", "suspended"] {
        wait_until(wanted, || (state() == wanted).then_some(()));
    }
    let (mut client, mut branch) = (tarn.connect(), Client::connect(&tarn.url("b"), NoTls).unwrap());
    let runs = "SELECT DISTINCT jobid, return_message FROM cron.job_run_details WHERE return_message !~ 'interrupted' ORDER BY 1";
    wait_for(&mut client, runs, "1|ERROR:  division by zero 2|INSERT 0 1");
    assert_eq!(ask(&mut client, "SELECT DISTINCT who FROM beat"), "worker");
    assert_eq!(ask(&mut branch, "SELECT count(*) FROM cron.job_run_details"), inherited);
    run(&mut branch, "TRUNCATE beat; ALTER DATABASE b SET tarn.background = true");
    wait_for(&mut branch, "SELECT DISTINCT who FROM beat", "worker");
}

#[test]
fn each_group_gets_every_message_and_its_members_share_them() {
    let (_tarn, mut client, web) = start();
    let (stranger, group) =
        (new_role(&mut client, &web, "stranger"), |name: &str| format!("/v1/topics/t/groups/{name}"));
    let receive = |name: &str, body: Value| {
        let messages = web.ok(&format!("POST {}/receive", group(name)), body)["messages"].take();
        messages
            .as_array()
            .unwrap()
            .iter()
            .map(|it| format!("{}:{}", it["payload"], it["attempts"]))
            .collect::<Vec<_>>()
            .join(" ")
    };
    web.ok("PUT /v1/topics/t", json!({}));
    web.ok(&format!("PUT {}", group("early")), json!({}));
    run(&mut client, "BEGIN; SELECT tarn.publish('t', '0'); ROLLBACK");
    let ids = web.ok("POST /v1/topics/t/messages", json!({ "messages": [1, 2, 3] }));
    web.ok(&format!("PUT {}", group("all")), json!({ "from_start": true }));
    web.ok(&format!("PUT {}", group("late")), json!({}));
    assert_eq!(
        [receive("early", json!({ "limit": 2 })), receive("early", json!({ "hidden_seconds": 1 }))],
        ["1:1 2:1", "3:1"]
    );
    assert_eq!([receive("early", json!({ "wait_seconds": 60 })), receive("all", json!({}))], ["3:2", "1:1 2:1 3:1"]);
    for name in ["early", "all"] {
        assert_eq!(web.ok(&format!("POST {}/acknowledge", group(name)), ids.clone())["acknowledged"], 3);
    }
    web.ok("PUT /v1/topics/t", json!({ "retention_seconds": 0 }));
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| receive("late", json!({ "wait_seconds": 60, "limit": 1 })));
        run(&mut client, "SELECT tarn.publish('t', '4'); COMMIT; SELECT tarn.publish('t', '5')");
        assert_eq!(waiting.join().unwrap(), "4:1");
    });
    assert_eq!(ask(&mut client, "SELECT payload FROM tarn.message ORDER BY id"), "4 5");
    assert_eq!(outcome(&stranger, &format!("POST {}/receive", group("all"))), "404 42704");
}

#[test]
fn the_extensions_rows_survive_a_dump() {
    let (tarn, mut client, web) = start();
    for route in ["PUT /v1/topics/t", "PUT /v1/kv/b", "PUT /v1/kv/b/k", "PUT /v1/blobs/b"] {
        web.ok(route, json!({}));
    }
    run(&mut client, "CREATE EXTENSION pg_cron; SELECT cron.schedule('@yearly', 'SELECT'), tarn.publish('t', '1')");
    run(&mut client, "CREATE MATERIALIZED VIEW keys WITH (incremental) AS SELECT count(*) FROM kv.b");
    run(&mut client, "CREATE DATABASE copy");
    let dump = tarn.scratch().join("dump.sql");
    stdout_of(tarn.program("pg_dump").arg("-f").arg(&dump));
    stdout_of(tarn.program("psql").args(["-Xq", "-v", "ON_ERROR_STOP=1", "-d", "copy", "-f"]).arg(dump));
    assert_eq!(web.ok("PUT /v1/kv/b/other?database=copy", json!({}))["version"], 2);
    let mut copy = Client::connect(&tarn.url("copy"), NoTls).unwrap();
    assert_eq!(ask(&mut copy, "SELECT schedule, tarn.publish('t', '2'), (TABLE keys) FROM cron.job"), "@yearly|2|2");
    assert_eq!(ask(&mut copy, "DROP TABLE cron.job"), "2BP01");
    assert_eq!(
        ask(&mut copy, "DROP EXTENSION pg_cron; DROP EXTENSION tarn CASCADE; SELECT to_regnamespace('cron')"),
        "NULL"
    );
}
