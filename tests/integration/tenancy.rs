//! Nothing answers without credentials, and no tenant can see or touch another.
//!
//! The routes come from the server's own description, so a new route is covered as soon as it exists.

use postgres::{Client, NoTls};
use serde_json::{Value, json};

use crate::harness::{PASSWORD, Tarn, ask};
use crate::web::{Reply, Web};

/// Every route, aimed at tenant `victim` and at things that exist in it.
fn routes(web: &Web, key_id: &str) -> Vec<String> {
    let (description, mut routes) = (web.get("/openapi.json"), Vec::new());
    for (path, methods) in description["paths"].as_object().unwrap() {
        let names = [
            ("{tenant}", "victim"),
            ("{database}", "secrets"),
            ("{role}", "keeper"),
            ("{key}", key_id),
            ("{id}", "0"),
            ("{pool}", "shared"),
            ("{user}", "1"),
            ("{invitation}", "1"),
        ];
        let path = names.iter().fold(path.clone(), |path, (name, value)| path.replace(name, value));
        // The tenant of the others is always that of their credentials.
        assert!(!(path.contains('{') && is_management(&format!("GET {path}"))), "{path} needs a value");
        let path = path.replace(['{', '*', '}'], "");
        routes.extend(methods.as_object().unwrap().keys().map(|method| format!("{} {path}", method.to_uppercase())));
    }
    assert!(routes.len() > 20);
    routes
}

fn is_management(route: &str) -> bool {
    let others = ["/v1/query", "/v1/import", "/v1/transactions", "/v1/session", "/v1/link", "/sql", "/v2"];
    let apps = ["/v1/streams", "/v1/live", "/v1/webhooks", "/v1/topics", "/v1/collections", "/v1/kv", "/v1/blobs"];
    !others.iter().chain(&apps).any(|path| route.contains(&format!(" {path}")))
}

/// Tenants `victim` and `rival`, and the id of a key of the first.
fn start() -> (Tarn, Web, String) {
    let tarn = Tarn::start();
    let operator = Web::operator(&tarn);
    operator.ok("POST /v1/tenants", json!({ "name": "victim", "password": "victims-own" }));
    operator.new_tenant("rival");
    operator.ok("POST /v1/tenants/victim/databases", json!({ "name": "secrets" }));
    operator.ok("POST /v1/tenants/victim/roles", json!({ "name": "keeper" }));
    let key = operator.ok("POST /v1/tenants/victim/keys", json!({ "name": "own", "scope": "admin" }));
    (tarn, operator, key["id"].as_str().unwrap().to_owned())
}

#[test]
fn only_health_the_console_and_the_description_answer_without_credentials() {
    let (tarn, operator, key_id) = start();
    let anonymous = Web::anonymous(&tarn);
    let rivals = operator.new_key("rival", json!({ "scope": "admin" }));
    let strangers = [
        anonymous.clone(),
        anonymous.with_token(""),
        anonymous.with_token(&format!("tarn_victim_{key_id}_{}", "0".repeat(64))),
        anonymous.with_token(&rivals.replace("rival", "victim")),
    ];
    for route in routes(&anonymous, &key_id) {
        for stranger in &strangers {
            // The WebSocket's login comes after its handshake.
            let status = if route == "GET /v2" { 400 } else { 401 };
            assert_eq!(stranger.call(&route, json!({ "sql": "SELECT 1" })).status, status, "{route}");
        }
    }
    for path in ["/", "/healthz", "/readyz", "/openapi.json"] {
        assert_eq!(anonymous.call(&format!("GET {path}"), Value::Null).status, 200);
    }
    let refusal =
        |user| anonymous.with_password(user, PASSWORD).call("POST /v1/query", Value::Null).text().replace(user, "");
    assert!(refusal("postgres.victim").contains("28P01"));
    assert_eq!([refusal("absent.victim"), refusal("postgres.absent")], [(); 2].map(|()| refusal("postgres.victim")));
    assert_eq!(operator.sql("SELECT 1"), "401 28000");
}

#[test]
fn no_route_lets_a_key_beyond_its_tenant_or_its_scope() {
    let (_tarn, operator, key_id) = start();
    let key = |tenant, options| operator.with_token(&operator.new_key(tenant, options));
    let (rival, first) = (key("rival", json!({ "scope": "admin" })), key("default", json!({ "scope": "admin" })));
    let reader = key("victim", json!({ "scope": "read" }));
    let runner = key("victim", json!({ "scope": "sql", "role": "keeper", "database": "secrets" }));
    let (superuser, before) = (operator.with_password("postgres.rival", PASSWORD), operator.get("/v1/audit"));
    for route in routes(&operator, &key_id).iter().filter(|route| is_management(route)) {
        let outcome = |web: &Web, route: &str| web.call(route, Value::Null).outcome();
        assert_eq!([&rival, &first, &runner].map(|web| outcome(web, route)), ["403 forbidden"; 3], "{route}");
        assert_eq!(outcome(&rival, &route.replace("victim", "absent")), "403 forbidden", "{route}");
        assert_eq!(outcome(&superuser, route), "401 unauthorized", "{route}");
        let is_readable = route.starts_with("GET /v1/tenants/victim");
        let answer = if route.ends_with("/pool") { "400 invalid_request" } else { "200" };
        assert_eq!(outcome(&reader, route), if is_readable { answer } else { "403 forbidden" }, "{route}");
    }
    assert_eq!(operator.get("/v1/audit"), before);

    assert_eq!(rival.call("DELETE /v1/tenants/rival", Value::Null).outcome(), "403 forbidden");
    assert_eq!(rival.call(&format!("GET /v1/tenants/rival/keys/{key_id}"), Value::Null).outcome(), "404 not_found");
    rival.ok(&format!("DELETE /v1/tenants/rival/keys/{key_id}"), Value::Null);
    assert_eq!(operator.get(&format!("/v1/tenants/victim/keys/{key_id}"))["name"], "own");
    assert!(!rival.get("/v1/tenants/rival/audit").to_string().contains("victim"));

    assert_eq!(reader.sql("SELECT 1"), "403 42501");
    assert_eq!(runner.sql("SELECT current_user, current_database()"), json!([["keeper", "secrets"]]));
    assert_eq!(runner.query(json!({ "sql": "SELECT 1", "database": "postgres" })), "403 42501");
    assert_eq!(rival.query(json!({ "sql": "SELECT 1", "database": "secrets" })), "404 3D000");
    operator.ok("DELETE /v1/tenants/victim/roles/keeper", Value::Null);
    operator.ok("POST /v1/tenants/victim/roles", json!({ "name": "keeper" }));
    assert_eq!(runner.sql("SELECT 1"), "401 28000");
}

#[test]
fn no_route_lets_a_user_beyond_their_tenant_or_their_role() {
    let (_tarn, operator, key_id) = start();
    let rival = operator.invite("rival", "owner", "rival@example.com");
    let [viewer, developer] = ["viewer", "developer"].map(|role| operator.invite("victim", role, &format!("{role}@x")));
    let before = operator.get("/v1/audit");
    for route in routes(&operator, &key_id).iter().filter(|route| is_management(route)) {
        let outcome = |web: &Web, route: &str| web.call(route, Value::Null).outcome();
        assert_eq!(outcome(&rival, route), "403 forbidden", "{route}");
        assert_eq!(outcome(&rival, &route.replace("victim", "absent")), "403 forbidden", "{route}");
        let is_readable = route.starts_with("GET /v1/tenants/victim") || route.ends_with("/query");
        assert_eq!(outcome(&viewer, route) != "403 forbidden", is_readable, "{route}");
        if !is_readable && ["/keys", "/members", "/invitations", "victim/quota"].iter().any(|it| route.contains(it)) {
            assert_eq!(outcome(&developer, route), "403 forbidden", "{route}");
        }
    }
    assert_eq!(operator.get("/v1/audit"), before);
}

#[test]
fn no_route_in_a_keys_own_tenant_reaches_what_another_has_named() {
    let (_tarn, operator, key_id) = start();
    let rival = operator.with_token(&operator.new_key("rival", json!({ "scope": "admin" })));
    let gets = routes(&operator, &key_id).into_iter().filter(|route| route.starts_with("GET /v1/tenants/victim"));
    // Usage and metrics change with time, a backup is not text, and only a cluster has pools.
    let gets: Vec<_> = gets
        .filter(|route| !["/usage", "/metrics", "/backup", "/pool"].iter().any(|end| route.ends_with(end)))
        .collect();
    let state = || gets.iter().map(|route| operator.ok(route, Value::Null)).collect::<Vec<_>>();
    let before = state();
    for route in routes(&operator, &key_id).iter().filter(|route| route.contains("/victim")) {
        let is_named = ["secrets", "keeper", &key_id].iter().any(|name| route.contains(name));
        for body in [Value::Null, json!({ "name": "copy", "parent": "secrets" }), json!({ "login": false })] {
            let reply = rival.call(&route.replace("victim", "rival"), body);
            assert!(reply.status >= 400 || reply.status == 204 || !is_named, "{route}: {}", reply.status);
            assert!(
                reply.status >= 400 || !["victim", "secrets", "keeper"].iter().any(|word| reply.text().contains(word))
            );
        }
    }
    assert_eq!(state(), before);
}

#[test]
fn a_transaction_answers_only_to_the_credentials_that_began_it() {
    let (_tarn, operator, _) = start();
    let [owner, twin, rival] = ["victim", "victim", "rival"]
        .map(|tenant| operator.with_token(&operator.new_key(tenant, json!({ "scope": "admin" }))));
    let id = owner.ok("POST /v1/transactions", Value::Null)["id"].take();
    let (query, path) =
        (json!({ "transaction": id, "sql": "SELECT 1" }), format!("/v1/transactions/{}", id.as_str().unwrap()));
    for other in [twin, rival, operator.with_password("postgres.victim", "victims-own")] {
        assert_eq!(other.query(query.clone()), "404 25P01");
        assert_eq!(other.call(&format!("POST {path}/commit"), Value::Null).outcome(), "404 25P01");
        other.ok(&format!("DELETE {path}"), Value::Null);
    }
    assert_eq!(owner.query(query), json!([[1]]));
}

#[test]
fn a_superuser_stays_within_its_tenant() {
    let (tarn, operator, _) = start();
    let url = |login: &str, database: &str| format!("postgresql://{login}@{}/{database}", tarn.pg_address());
    let connect = |login: &str, database: &str| Client::connect(&url(login, database), NoTls);
    let (victims, rivals) = ("postgres.victim:victims-own", format!("postgres.rival:{PASSWORD}"));
    let (mut victim, mut rival) = (connect(victims, "postgres").unwrap(), connect(&rivals, "postgres").unwrap());
    for client in [&mut victim, &mut rival] {
        assert_eq!(ask(client, "CREATE EXTENSION pg_stat_statements"), "");
    }
    ask(&mut victim, "CREATE TABLE secrets AS SELECT 1; LISTEN news; PREPARE secrets AS SELECT 1");
    let pid = ask(&mut victim, "BEGIN; LOCK secrets; SELECT pg_backend_pid() FROM pg_advisory_lock(1) secrets");

    let relations =
        "SELECT oid::regclass FROM pg_class WHERE relkind IN ('r', 'v') AND (oid < 16384 OR relname ~ '^pg_')";
    let relations = ask(&mut rival, relations);
    for view in ["pg_stat_activity", "pg_locks", "pg_database", "pg_authid", "pg_stat_statements"] {
        assert!(relations.split(' ').any(|relation| relation == view), "{relations}");
    }
    for relation in relations.split(' ') {
        let rows = ask(&mut rival, &format!("TABLE {relation}"));
        assert!(!["secrets", "keeper", "victim"].iter().any(|word| rows.contains(word)), "{relation}: {rows}");
    }
    for (sql, answer) in [
        (format!("SELECT pg_cancel_backend({pid}), pg_terminate_backend({pid})"), "f|f"),
        (format!("SELECT count(*) FROM pg_locks WHERE pid = {pid}"), "0"),
        ("SELECT pg_try_advisory_lock(1)".to_owned(), "t"),
        ("SELECT pg_stat_statements_reset() IS NOT NULL".to_owned(), "t"),
        ("ALTER TENANT victim SET QUOTA (max_qps = 1)".to_owned(), "42501"),
        ("ALTER DATABASE secrets SET QUOTA (max_qps = 1)".to_owned(), "3D000"),
        ("CREATE BRANCH copied FROM secrets".to_owned(), "3D000"),
        ("PURGE DATABASE secrets".to_owned(), "3D000"),
        ("NOTIFY news".to_owned(), ""),
        ("TABLE secrets".to_owned(), "42P01"),
        ("DROP DATABASE secrets".to_owned(), "3D000"),
        ("CREATE DATABASE copied TEMPLATE secrets".to_owned(), "3D000"),
        ("ALTER ROLE keeper PASSWORD 'mine'".to_owned(), "42704"),
        ("SET SESSION AUTHORIZATION \"postgres.victim\"".to_owned(), "22023"),
        ("CREATE ROLE \"postgres.victim\" LOGIN SUPERUSER PASSWORD 'mine'".to_owned(), ""),
    ] {
        assert_eq!(ask(&mut rival, &sql), answer, "{sql}");
    }
    // The machine's files hold every tenant's data.
    let token = tarn.data().join("admin-token").display().to_string();
    ask(&mut rival, "CREATE TABLE loot (line text)");
    for sql in [
        format!("COPY loot FROM '{token}'"),
        format!("COPY loot TO '{token}'"),
        "COPY loot FROM PROGRAM 'true'".to_owned(),
        format!("SELECT pg_read_file('{token}')"),
        format!("SELECT lo_import('{token}')"),
        "CREATE FUNCTION native() RETURNS int LANGUAGE c AS 'absent'".to_owned(),
        "ALTER SYSTEM SET work_mem = '1MB'".to_owned(),
    ] {
        let answer = ask(&mut rival, &sql);
        assert!(["0A000", "42883", "42501"].contains(&answer.as_str()), "{sql}: {answer}");
    }

    assert!(connect(&rivals, "secrets").is_err() && connect("postgres.victim:mine", "postgres").is_err());
    for (login, code) in [(&*rivals, "3D000"), ("postgres.victim:mine", "28P01")] {
        let request =
            Web::anonymous(&tarn).request("POST /sql").header("Neon-Connection-String", url(login, "secrets"));
        assert_eq!(Reply::to(request.body(r#"{"query": "SELECT 1"}"#)).json()["code"], code);
    }
    assert_eq!(ask(&mut victim, "COMMIT; TABLE secrets"), "1");
    assert_eq!(ask(&mut victim, "SELECT calls FROM pg_stat_statements WHERE query = 'LOCK secrets'"), "1");
    assert!(victim.notifications().is_empty());
    assert_eq!(operator.get("/v1/tenants/victim")["role_count"], 2);
}
