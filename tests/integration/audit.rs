//! The audit log.

use postgres::{Client, NoTls};
use serde_json::{Value, json};

use crate::commands::{command, json_of};
use crate::harness::{Tarn, ask};
use crate::web::Web;

/// Oldest first.
fn events(tarn: &Tarn) -> Vec<String> {
    let page = Web::operator(tarn).get("/v1/tenants/default/audit?limit=1000");
    let line = |event: &Value| {
        let words = [&event["actor"], &event["action"], &event["object"]].into_iter();
        let words = words.chain(event["fields"].as_array().unwrap()).map(|word| word.as_str().unwrap());
        words.collect::<Vec<_>>().join(" ")
    };
    page["items"].as_array().unwrap().iter().rev().map(line).collect()
}

#[test]
fn changes_made_in_sql_are_recorded_under_the_role_that_logged_in() {
    let mut tarn = Tarn::start();
    let mut client = tarn.connect();
    ask(&mut client, "CREATE ROLE boss SUPERUSER LOGIN PASSWORD 'secret'");
    let mut boss = Client::connect(&format!("postgresql://boss:secret@{}/postgres", tarn.pg_address()), NoTls).unwrap();
    for sql in [
        "SET ROLE postgres",
        "BEGIN; CREATE ROLE never; ROLLBACK",
        "CREATE ROLE staff; ALTER ROLE boss PASSWORD 'other' CREATEDB",
        "GRANT staff TO boss",
        "CREATE DATABASE shop",
        "CREATE BRANCH test FROM shop",
        "RESET BRANCH test",
        "ALTER DATABASE shop SET QUOTA (max_connections = 5)",
        "ALTER TENANT \"default\" SET QUOTA (max_qps = 1000)",
        "DROP DATABASE test",
        "UNDROP DATABASE test",
        "DROP DATABASE test",
        "PURGE DATABASE test",
    ] {
        assert_eq!(ask(&mut boss, sql), "", "{sql}");
    }
    assert_eq!(ask(&mut boss, "CREATE ROLE staff"), "42710");
    tarn.restart();
    let mut expected = vec!["role:postgres role.create boss".to_owned()];
    expected.extend(
        [
            "role.alter boss create_database password",
            "role.create staff",
            "role.alter boss member_of",
            "database.create shop",
            "database.branch test",
            "database.restore test",
            "database.alter shop quota",
            "tenant.alter default quota",
            "database.drop test",
            "database.undrop test",
            "database.drop test",
            "database.purge test",
        ]
        .map(|deed| format!("role:boss {deed}")),
    );
    assert_eq!(events(&tarn), expected);
}

#[test]
fn a_crash_keeps_a_change_and_its_event_or_neither() {
    let mut tarn = Tarn::start();
    for round in 0..3 {
        let (mut client, (progress, steps)) = (tarn.connect(), std::sync::mpsc::channel());
        let creating = std::thread::spawn(move || {
            (0..300).take_while(|n| ask(&mut client, &format!("CREATE ROLE r{round}_{n}")).is_empty()).for_each(|_| {
                progress.send(()).ok();
            });
        });
        steps.iter().nth(20);
        tarn.restart();
        creating.join().unwrap();
        let roles = "SELECT 'role:postgres role.create ' || rolname FROM pg_roles WHERE rolname ~ '^r' ORDER BY oid";
        assert_eq!(events(&tarn).join(" "), ask(&mut tarn.connect(), roles));
    }
}

#[test]
fn a_databases_quota_is_the_same_in_the_api_the_command_and_sql() {
    let tarn = Tarn::start();
    let (operator, path) = (Web::operator(&tarn), "/v1/tenants/default/databases/postgres/quota");
    let admin = operator.with_token(&operator.new_key("default", json!({ "scope": "admin" })));
    let mut client = tarn.connect();
    ask(&mut client, "ALTER DATABASE postgres SET QUOTA (max_qps = 500)");
    let limits = admin.ok(&format!("PUT {path}"), json!({ "max_connections": 1 }));
    assert_eq!([&limits["max_qps"], &limits["max_connections"]], [500, 1]);
    assert_eq!(admin.sql("SELECT 1"), "429 53300");
    for body in [json!({ "max_qps": 0 }), json!({ "priority": "bulk" })] {
        assert_eq!(admin.call(&format!("PUT {path}"), body).outcome(), "400 invalid_request");
    }
    json_of(&mut command(&tarn, "quota set -d postgres max_connections=none", &[]));
    assert_eq!(
        [&admin.get(path)["max_connections"], &admin.get("/v1/tenants/default/quota")["max_qps"]],
        [&Value::Null; 2]
    );
    assert_eq!(admin.sql("SELECT 1"), json!([[1]]));
    assert_eq!(events(&tarn).last().unwrap(), "operator database.alter postgres quota");
}
