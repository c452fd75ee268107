//! What tenants are charged for.

use std::time::Duration;
use std::{fs, thread};

use postgres::{Client, NoTls};
use serde_json::{Value, json};

use crate::commands::{assert_refused, command, json_of};
use crate::harness::{PASSWORD, Tarn, ask, stdout_of, wait_until};
use crate::web::Web;

/// By month, so that a test which passes midnight sees the same.
fn total(tarn: &Tarn, path: &str) -> Value {
    Web::operator(tarn).get(&format!("/v1/tenants/{path}/usage?period=month"))["total"].take()
}

fn counts(total: &Value) -> [u64; 4] {
    ["statements", "rows_written", "rows_read", "rows_returned"].map(|name| total[name].as_u64().unwrap())
}

fn connect(tarn: &Tarn, database: &str) -> Client {
    Client::connect(&format!("postgresql://postgres.acme:{PASSWORD}@{}/{database}", tarn.pg_address()), NoTls).unwrap()
}

fn log_records(tarn: &Tarn) -> String {
    tarn.get("/metrics").lines().find(|line| line.starts_with("tarn_log_records_total")).unwrap().to_owned()
}

#[test]
fn a_clean_stop_loses_nothing_and_no_start_counts_anything_again() {
    let mut tarn = Tarn::unstarted().with("TARN_USAGE_INTERVAL", "10m").started();
    let operator = Web::operator(&tarn);
    let acme = operator.new_tenant("acme");
    operator.ok("POST /v1/tenants/acme/databases", json!({ "name": "shop" }));
    operator.ok("POST /v1/tenants/acme/databases", json!({ "name": "brief" }));
    let mut shop = connect(&tarn, "shop");
    ask(&mut shop, "CREATE TABLE t (n int); INSERT INTO t SELECT generate_series(1, 1000)");
    ask(&mut shop, "DELETE FROM t WHERE n > 900");
    ask(&mut shop, "SELECT pg_sleep(2)");
    ask(&mut shop, "CHECKPOINT");
    acme.query(json!({ "database": "brief", "sql": "SELECT generate_series(1, 7)" }));
    operator.ok("DELETE /v1/tenants/acme/databases/brief", Value::Null);
    operator.ok("DELETE /v1/tenants/acme/dropped/brief", Value::Null);

    for _ in 0..2 {
        tarn.stop();
        tarn.restart();
        let (tenant, shop) = (total(&tarn, "acme"), total(&tarn, "acme/databases/shop"));
        assert_eq!([counts(&tenant), counts(&shop)], [[6, 1100, 1000, 8], [5, 1100, 1000, 1]]);
        assert!((0.0001..2.0).contains(&shop["compute_seconds"].as_f64().unwrap()), "{shop}");
        assert!(shop["bucket_requests"].as_u64() > Some(0) && shop["stored_bytes"].as_u64() > Some(1000), "{shop}");
        assert_eq!(tenant["stored_bytes"], shop["stored_bytes"]);
        assert_eq!(counts(&total(&tarn, "default")), [0; 4]);
    }

    let all = json_of(&mut command(&tarn, "tenant usage --all", &[]));
    assert_eq!([&all[0]["tenant"], &all[1]["tenant"]], ["acme", "default"]);
    let hours = json_of(&mut command(&tarn, "tenant usage acme -d shop --period hour", &[]));
    assert_eq!((hours["items"].as_array().unwrap().len(), counts(&hours["total"])[0]), (24, 5));
    assert!(stdout_of(&mut command(&tarn, "tenant usage acme", &[])).contains("\ntotal "));
    assert_refused(&mut command(&tarn, "tenant usage acme --from 2001-01-01T00:00:00Z", &[]), "kept only from");
    assert_refused(&mut command(&tarn, "tenant usage --all --month 9000-01", &[]), "has not begun");

    // The bucket alone has it, and a tenant's successor does not.
    tarn.stop();
    fs::remove_dir_all(tarn.data().join("log")).unwrap();
    tarn.restart();
    assert_eq!(counts(&total(&tarn, "acme"))[0], 6);
    Web::operator(&tarn).ok("DELETE /v1/tenants/acme", Value::Null);
    Web::operator(&tarn).new_tenant("acme");
    assert_eq!(counts(&total(&tarn, "acme")), [0; 4]);
}

#[test]
fn stored_bytes_follow_branches_drops_and_crashes() {
    let mut tarn = Tarn::unstarted().with("TARN_USAGE_INTERVAL", "10m").started();
    Web::operator(&tarn).new_tenant("acme");
    let stored = |tarn: &Tarn| total(tarn, "acme")["stored_bytes"].as_u64().unwrap();
    ask(&mut connect(&tarn, "postgres"), "CREATE TABLE t AS SELECT md5(n::text) FROM generate_series(1, 5000) n");
    ask(&mut connect(&tarn, "postgres"), "CHECKPOINT");
    tarn.restart();
    let size = stored(&tarn);
    assert!(size > 100_000, "{size}");
    ask(&mut connect(&tarn, "postgres"), "CREATE BRANCH copy FROM postgres");
    assert_eq!(stored(&tarn), 2 * size);
    ask(&mut connect(&tarn, "postgres"), "DROP DATABASE copy");
    assert_eq!(stored(&tarn), size);
    let byte_hours = || total(&tarn, "acme")["stored_byte_hours"].as_f64().unwrap();
    let before = byte_hours();
    wait_until("a sleeping database to be charged for its bytes", || (byte_hours() > before).then_some(()));
}

#[test]
fn the_columnar_engine_is_charged_for_and_idleness_writes_nothing() {
    let mut tarn = Tarn::unstarted().with("TARN_USAGE_INTERVAL", "100ms").with("TARN_PARQUET_MIN_ROWS", 0).started();
    Web::operator(&tarn).new_tenant("acme");
    let mut client = connect(&tarn, "postgres");
    ask(&mut client, "CREATE TABLE t AS SELECT n FROM generate_series(1, 3000) n");
    ask(&mut client, "CHECKPOINT");
    let after = |statements: u64| {
        wait_until("a report", || Some(total(&tarn, "acme")).filter(|total| counts(total)[0] == statements))
    };
    ask(&mut client, "SET tarn.executor = columnar");
    let (before, began) = (after(3), tarn.cpu_seconds());
    assert_eq!(ask(&mut client, "SELECT count(*) FROM t a, t b WHERE (a.n + b.n) % 2 = 0"), "4500000");
    let (spent, reported) = (tarn.cpu_seconds() - began, after(4));
    let charged = reported["compute_seconds"].as_f64().unwrap() - before["compute_seconds"].as_f64().unwrap();
    assert!((spent / 3.0..spent + 0.1).contains(&charged), "{charged} s were charged for {spent} s");
    assert!(counts(&reported)[2] >= counts(&before)[2] + 6000);

    Web::operator(&tarn).ok("POST /v1/tenants/acme/databases/postgres/suspend", Value::Null);
    wait_until("twenty intervals without a write", || {
        let records = log_records(&tarn);
        thread::sleep(Duration::from_secs(2));
        (log_records(&tarn) == records).then_some(())
    });
    tarn.restart();
    assert_eq!(counts(&total(&tarn, "acme")), counts(&reported));
}
