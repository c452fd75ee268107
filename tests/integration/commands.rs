//! The commands that use the HTTP API.

use std::process::Command;

use serde_json::{Value, json};

use crate::harness::{PASSWORD, Tarn, stdout_of};
use crate::web::Web;

/// `tarn` with these words, and then `last`, set up to reach this server and nothing else.
pub fn command(tarn: &Tarn, words: &str, last: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tarn"));
    command.env_clear().env("TARN_URL", format!("http://{}", tarn.http_address())).env("TARN_DATA", tarn.data());
    command.args(words.split(' ')).args(last);
    command
}

pub fn json_of(command: &mut Command) -> Value {
    stdout_of(command.arg("--json")).parse().unwrap()
}

#[track_caller]
pub fn assert_refused(command: &mut Command, reason: &str) {
    let output = command.output().unwrap();
    let complaint = String::from_utf8(output.stderr).unwrap();
    assert!(!output.status.success() && output.stdout.is_empty() && complaint.contains(reason), "{complaint}");
}

#[test]
fn a_tenant_is_set_up_used_and_erased() {
    let tarn = Tarn::start();
    let operator = |words: &str| command(&tarn, words, &[]);
    let password = json_of(&mut operator("tenant create big_co"))["password"].take();
    let mut whoami = command(&tarn, "sql -t big_co", &["SELECT current_user AS me"]);
    assert_refused(&mut whoami, "set PGPASSWORD");
    assert_eq!(stdout_of(whoami.env("PGPASSWORD", password.as_str().unwrap())), "me\npostgres\n");

    let key = json_of(&mut operator("key create deploy --scope admin -t big_co"));
    let keyed = |words: &str, last: &[&str]| {
        let mut command = command(&tarn, words, last);
        command.env("TARN_TOKEN", key["token"].as_str().unwrap());
        command
    };
    let run = |words: &str, last: &[&str]| stdout_of(&mut keyed(words, last));
    assert_eq!(run("db create shop", &[]), "NAME  STATE      OWNER\nshop  suspended  postgres\n");
    assert_eq!(run("sql -d shop", &["CREATE TABLE t (n int)", "INSERT INTO t VALUES (1)"]), "CREATE TABLE\nINSERT 1\n");
    run("branch create test --from shop", &[]);
    assert_eq!(run("sql -d test", &["DELETE FROM t"]), "DELETE 1\n");
    run("branch reset test", &[]);
    assert_eq!(json_of(&mut keyed("branch list shop", &[]))[0]["name"], "test");
    assert_refused(&mut keyed("branch delete shop", &[]), "has no parent");
    run("branch delete test", &[]);
    assert!(run("db list --dropped", &[]).contains("\ntest "));
    run("db restore test", &[]);
    assert_eq!(run("sql -d test --csv", &["TABLE t"]), "n\n1\n");
    assert_refused(&mut keyed("db purge test --yes", &[]), "no dropped database");
    assert_refused(&mut keyed("db delete test", &[]), "--yes");
    run("db delete test --yes", &[]);
    run("db purge test --yes", &[]);
    assert_refused(&mut keyed("db delete tset --yes", &[]), "\"tset\" does not exist");
    assert_refused(&mut keyed("sql -t default", &["SELECT 1"]), "not for tenant");
    assert!(run("tenant audit", &[]).contains("database.purge"));
    run("key revoke", &[key["id"].as_str().unwrap()]);
    assert_refused(&mut keyed("db list", &[]), "unauthorized");

    assert_refused(&mut operator("tenant delete big_co"), "--yes");
    stdout_of(&mut operator("tenant delete big_co --yes"));
    assert_eq!(
        json_of(&mut operator("tenant list")),
        json!([{ "name": "default", "database_count": 1, "role_count": 1, "pool": null, "address": null }])
    );
}

#[test]
fn only_the_operator_sets_a_quota_and_it_holds_over_http() {
    let tarn = Tarn::start();
    let (operator, set) =
        (Web::operator(&tarn), |settings: &str| command(&tarn, &format!("quota set -t acme {settings}"), &[]));
    let acme = operator.new_tenant("acme");
    let quota = json_of(&mut set("max_connections=1 max_storage_bytes=1GiB"));
    assert_eq!((&quota["max_connections"], &quota["max_storage_bytes"]), (&json!(1), &json!(1 << 30)));
    acme.ok("POST /v1/transactions", json!({ "timeout_seconds": 3600 }));
    assert_eq!(acme.sql("SELECT 1"), "429 53300");
    let key = operator.new_key("acme", json!({ "scope": "admin" }));
    assert_refused(set("max_connections=none").env("TARN_TOKEN", key), "forbidden");
    assert_refused(&mut set("max_conections=2"), "unknown field");
    assert_refused(&mut set("max_qps=many"), "whole number");
    let printed = stdout_of(&mut set("max_connections=none"));
    assert!(printed.lines().any(|line| line.split_whitespace().eq(["max_connections", "none"])), "{printed}");
    assert_eq!(acme.sql("SELECT 1"), json!([[1]]));
}

#[test]
fn lists_are_whole_values_are_exact_and_failures_are_explained() {
    let mut tarn = Tarn::start();
    let operator = Web::operator(&tarn);
    (0..105).for_each(|n| _ = operator.ok("POST /v1/tenants/default/databases", json!({ "name": format!("a&b {n}") })));
    assert_eq!(stdout_of(&mut command(&tarn, "db list", &[])).lines().count(), 107);

    let sql = |words: &str, sql: &str| {
        let mut command = command(&tarn, words, &[sql]);
        command.env("PGPASSWORD", PASSWORD);
        command
    };
    let (query, digits) = ("SELECT to_jsonb($1::numeric) AS a, chr(27) AS b, NULL AS c", "-0.12345678901234567890123");
    assert!(stdout_of(&mut sql(&format!("sql -p {digits}"), query)).ends_with(&format!("\n{digits}  \\u{{1b}}\n")));
    assert!(stdout_of(&mut sql(&format!("sql --json -p {digits}"), query)).contains(&format!("[[{digits},")));
    assert_refused(&mut sql("sql", "SELECT absent"), "column \"absent\" does not exist (42703)");
    let mut list = command(&tarn, "db list", &[]);
    tarn.kill();
    assert_refused(&mut list, "no answer from http://127.0.0.1");
}
