//! The management API.

use std::io::{Read, Write};
use std::net::TcpStream;

use postgres::{Client, NoTls};
use serde_json::{Value, json};

use crate::harness::{PASSWORD, Tarn, ask, wait_until};
use crate::web::{Reply, Web};

const DATABASES: &str = "/v1/tenants/default/databases";

fn column(page: &Value, field: &str) -> Value {
    page["items"].as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

fn log_in(tarn: &Tarn, user: &str, password: &str) -> Result<Client, postgres::Error> {
    Client::connect(&format!("postgresql://{user}:{password}@{}/postgres", tarn.pg_address()), NoTls)
}

#[test]
fn a_deleted_tenant_loses_its_sessions_and_keys_and_leaves_nothing_to_its_successor() {
    let mut tarn = Tarn::start();
    let operator = Web::operator(&tarn);
    operator.new_tenant("acme");
    let again = operator.call("POST /v1/tenants", json!({ "name": "acme", "password": "x" }));
    assert_eq!(again.outcome(), "409 already_exists");
    let key = operator.new_key("acme", json!({ "scope": "admin" }));
    operator.ok("POST /v1/tenants/acme/databases", json!({ "name": "earlier" }));
    operator.ok("DELETE /v1/tenants/acme/databases/earlier", Value::Null);
    let mut client = log_in(&tarn, "postgres.acme", PASSWORD).unwrap();
    assert_eq!(ask(&mut client, "CREATE TABLE t AS SELECT 1"), "");

    for _ in 0..2 {
        assert_eq!(operator.call("DELETE /v1/tenants/acme", Value::Null).outcome(), "204");
    }
    assert!(client.simple_query("TABLE t").is_err());
    assert_eq!(operator.call("DELETE /v1/tenants/default", Value::Null).outcome(), "409 conflict");
    tarn.restart();
    let operator = Web::operator(&tarn);
    assert_eq!(column(&operator.get("/v1/tenants"), "name"), json!(["default"]));
    operator.new_tenant("acme");
    assert_eq!(ask(&mut log_in(&tarn, "postgres.acme", PASSWORD).unwrap(), "TABLE t"), "42P01");
    assert_eq!(operator.with_token(&key).call("GET /v1/tenants/acme", Value::Null).outcome(), "401 unauthorized");
    assert_eq!(column(&operator.get("/v1/tenants/acme/audit"), "action"), json!(["tenant.create"]));
}

#[test]
fn databases_are_created_paged_suspended_and_dropped() {
    let tarn = Tarn::start();
    let (operator, create) = (Web::operator(&tarn), format!("POST {DATABASES}"));
    for name in ["c", "a/ü b", "b"] {
        assert_eq!(operator.call(&create, json!({ "name": name })).outcome(), "201");
    }
    assert_eq!(operator.call(&create, json!({ "name": "b" })).outcome(), "409 already_exists");
    assert_eq!(operator.call(&create, json!({ "name": "d", "owner": "absent" })).outcome(), "404 not_found");
    assert_eq!(operator.get(&format!("{DATABASES}/a%2F%C3%BC%20b"))["owner"], "postgres");
    let first = operator.get(&format!("{DATABASES}?limit=2"));
    assert_eq!((column(&first, "name"), &first["next"]), (json!(["a/ü b", "b"]), &json!("b")));
    let last = operator.get(&format!("{DATABASES}?limit=2&after=b"));
    assert_eq!((column(&last, "name"), &last["next"]), (json!(["c", "postgres"]), &Value::Null));

    let mut client = Client::connect(&tarn.url("b"), NoTls).unwrap();
    assert_eq!(ask(&mut client, "CREATE TABLE t AS SELECT 7"), "");
    let shown = operator.get(&format!("{DATABASES}/b"));
    assert_eq!((&shown["state"], &shown["node"]), (&json!("active"), &operator.get("/v1/nodes")[0]["listen"]));
    assert_eq!(operator.ok(&format!("POST {DATABASES}/b/suspend"), Value::Null)["state"], "suspended");
    assert_eq!(ask(&mut client, "TABLE t"), "7");
    for _ in 0..2 {
        assert_eq!(operator.call(&format!("DELETE {DATABASES}/b"), Value::Null).outcome(), "204");
    }
    assert!(client.simple_query("TABLE t").is_err());
    assert_eq!(operator.call(&format!("GET {DATABASES}/b"), Value::Null).outcome(), "404 not_found");
}

#[test]
fn branches_restores_and_purges_reach_the_right_data() {
    let tarn = Tarn::start();
    let operator = Web::operator(&tarn);
    let post = |path: &str, body| operator.call(&format!("POST {DATABASES}{path}"), body).outcome();
    let sql = |database: &str, sql: &str| ask(&mut Client::connect(&tarn.url(database), NoTls).unwrap(), sql);
    post("", json!({ "name": "shop" }));
    sql("shop", "CREATE TABLE t AS SELECT 1 AS n");
    let moment = sql("shop", "SELECT clock_timestamp()");
    sql("shop", "UPDATE t SET n = 2");
    assert_eq!(post("", json!({ "name": "now", "parent": "shop" })), "201");
    assert_eq!(post("", json!({ "name": "then", "parent": "shop", "as_of": moment })), "201");
    assert_eq!([sql("now", "TABLE t"), sql("then", "TABLE t")], ["2", "1"]);
    assert_eq!(operator.get(&format!("{DATABASES}/then"))["parent"], "shop");
    assert_eq!(post("", json!({ "name": "x", "parent": "absent" })), "404 not_found");
    for as_of in ["2001-01-01T00:00:00Z", "yesterday"] {
        assert_eq!(post("", json!({ "name": "x", "parent": "shop", "as_of": as_of })), "400 invalid_request");
    }

    assert_eq!([post("/then/reset", Value::Null), post("/shop/reset", Value::Null)], ["200", "409 conflict"]);
    assert_eq!(post("/shop/restore", Value::Null), "400 invalid_request");
    assert_eq!(post("/shop/restore", json!({ "to": moment })), "200");
    assert_eq!([sql("then", "TABLE t"), sql("shop", "TABLE t")], ["2", "1"]);
    operator.ok(&format!("DELETE {DATABASES}/now"), Value::Null);
    assert_eq!(column(&operator.get("/v1/tenants/default/dropped"), "name"), json!(["now"]));
    assert_eq!([post("/now/restore", Value::Null), sql("now", "TABLE t")], ["200", "2"]);
    operator.ok(&format!("DELETE {DATABASES}/now"), Value::Null);
    operator.ok("DELETE /v1/tenants/default/dropped/now", Value::Null);
    assert_eq!(post("/now/restore", Value::Null), "404 not_found");
    operator.ok(&format!("PATCH {DATABASES}/shop"), json!({ "restore_window_seconds": 0 }));
    assert_eq!(post("/shop/restore", json!({ "to": moment })), "400 invalid_request");
}

#[test]
fn roles_are_the_same_as_in_sql() {
    let tarn = Tarn::start();
    let operator = Web::operator(&tarn);
    let call =
        |method: &str, path: &str, body| operator.call(&format!("{method} /v1/tenants/default/roles{path}"), body);
    assert_eq!(call("POST", "", json!({ "name": "app", "password": "first" })).outcome(), "201");
    assert_eq!(ask(&mut log_in(&tarn, "app", "first").unwrap(), "CREATE DATABASE mine"), "42501");
    assert_eq!(call("PATCH", "/app", json!({ "password": "second", "create_database": true })).outcome(), "200");
    assert!(log_in(&tarn, "app", "first").is_err());
    assert_eq!(ask(&mut log_in(&tarn, "app", "second").unwrap(), "CREATE DATABASE mine"), "");
    assert!(!call("GET", "", Value::Null).text().contains("SCRAM"));

    assert_eq!(call("POST", "", json!({ "name": "pg_mine" })).outcome(), "400 invalid_request");
    assert_eq!(call("PATCH", "/postgres", json!({ "superuser": false })).outcome(), "409 conflict");
    assert_eq!(call("DELETE", "/postgres", Value::Null).outcome(), "409 conflict");
    assert_eq!(call("DELETE", "/app", Value::Null).outcome(), "409 conflict");
    assert_eq!(ask(&mut tarn.connect(), "DROP DATABASE mine"), "");
    assert_eq!(call("DELETE", "/app", Value::Null).outcome(), "204");
    assert_eq!(column(&call("GET", "", Value::Null).json(), "name"), json!(["postgres"]));
}

#[test]
fn keys_and_the_audit_log_survive_a_crash_and_hold_no_secret() {
    let mut tarn = Tarn::start();
    let operator = Web::operator(&tarn);
    let token = operator.new_key("default", json!({ "scope": "admin" }));
    operator.with_token(&token).ok(&format!("POST {DATABASES}"), json!({ "name": "shop" }));
    operator.with_token(&token).call(&format!("POST {DATABASES}"), json!({ "name": "shop" }));
    tarn.restart();
    let operator = Web::operator(&tarn);
    let (admin, secret) = (operator.with_token(&token), token.rsplit('_').next().unwrap());
    let keys = admin.get("/v1/tenants/default/keys");
    let id = keys["items"][0]["id"].as_str().unwrap();
    let newest = admin.get("/v1/tenants/default/audit?limit=1");
    assert_eq!(column(&newest, "actor"), json!([format!("key:{id}")]));
    assert_eq!([column(&newest, "action"), column(&newest, "object")], [json!(["database.create"]), json!(["shop"])]);
    let older = operator.get(&format!("/v1/audit?after={}", newest["next"].as_str().unwrap()));
    assert_eq!((column(&older, "actor"), &older["next"]), (json!(["operator"]), &Value::Null));
    assert!(!format!("{keys}{older}{}", tarn.output()).contains(secret));
    let mut search = std::process::Command::new("grep");
    assert_eq!(search.args(["-rqF", secret]).arg(tarn.data()).status().unwrap().code(), Some(1));

    let soon = ask(&mut tarn.connect(), "SELECT now() + '2 s'");
    let expiring = operator.with_token(&operator.new_key("default", json!({ "scope": "read", "expires_at": soon })));
    wait_until("the key to expire", || {
        (expiring.call("GET /v1/tenants/default", Value::Null).status == 401).then_some(())
    });
    for _ in 0..2 {
        assert_eq!(operator.call(&format!("DELETE /v1/tenants/default/keys/{id}"), Value::Null).outcome(), "204");
    }
    assert_eq!(admin.call("GET /v1/tenants/default", Value::Null).outcome(), "401 unauthorized");
}

#[test]
fn what_is_too_large_or_malformed_is_refused_in_the_apis_own_shape() {
    let tarn = Tarn::start();
    let (operator, long) = (Web::operator(&tarn), "x".repeat(64));
    for name in ["", "a.b", "a b", &long] {
        let reply = operator.call("POST /v1/tenants", json!({ "name": name, "password": "x" }));
        assert_eq!(reply.outcome(), "400 invalid_request", "{name}");
    }
    let send = |body: String| Reply::to(operator.request(&format!("POST {DATABASES}")).body(body));
    for body in ["{", "[]", "{}", r#"{"name": 1}"#, r#"{"name": "a\u0000"}"#, r#"{"name": "a", "nmae": "b"}"#] {
        assert_eq!(send(body.to_owned()).outcome(), "400 invalid_request", "{body}");
    }
    assert!(send("[".repeat(50_000)).text().contains("nested more than 64 levels"));
    for (route, outcome) in [
        (format!("GET {DATABASES}?limit=0"), "400 invalid_request"),
        (format!("GET {DATABASES}?limit=many"), "400 invalid_request"),
        (format!("GET {DATABASES}/{long}"), "400 invalid_request"),
        (format!("GET {DATABASES}/%FF"), "400 invalid_request"),
        (format!("PUT {DATABASES}"), "405 wrong_method"),
        ("GET /v1/absent".to_owned(), "404 not_found"),
    ] {
        assert_eq!(operator.call(&route, Value::Null).outcome(), outcome, "{route}");
    }

    // The refusal does not wait for the body.
    let (mut stream, mut status) = (TcpStream::connect(&operator.address).unwrap(), [0; 12]);
    let token = operator.new_key("default", json!({ "scope": "admin" }));
    write!(stream, "POST {DATABASES} HTTP/1.1\r\nAuthorization: Bearer {token}\r\nContent-Length: 65537\r\n\r\n")
        .unwrap();
    stream.read_exact(&mut status).unwrap();
    assert_eq!(&status, b"HTTP/1.1 413");
    // It also reaches a client that sends everything before it reads.
    let (mut stream, body) = (TcpStream::connect(&operator.address).unwrap(), " ".repeat(20 << 20));
    write!(stream, "POST {DATABASES} HTTP/1.1\r\nContent-Length: {}\r\n\r\n{body}", body.len()).unwrap();
    stream.read_exact(&mut status).unwrap();
    assert_eq!(&status, b"HTTP/1.1 401");
}

#[test]
fn the_description_defines_every_schema_that_it_names() {
    let tarn = Tarn::start();
    let description = Web::anonymous(&tarn).get("/openapi.json");
    let create = &description["paths"]["/v1/tenants"]["post"];
    assert_eq!(
        create["requestBody"]["content"]["application/json"]["schema"]["$ref"],
        "#/components/schemas/NewTenant"
    );
    assert_eq!(description["components"]["schemas"]["NewTenant"]["required"], json!(["name", "password"]));
    for reference in description.to_string().split("\"$ref\":\"#").skip(1) {
        let pointer = reference.split('"').next().unwrap();
        assert!(description.pointer(pointer).is_some(), "{pointer}");
    }
}
