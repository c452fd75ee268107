//! The console's users: links, sessions, and what each role may do in SQL.

use serde_json::{Value, json};

use crate::harness::{PASSWORD, Tarn, ask, stdout_of, tarn_command};
use crate::web::{Reply, Web};

const SESSION: &str = "GET /v1/session";
const QUERY: &str = "POST /v1/tenants/default/query";

fn sign_in(web: &Web, email: &str, password: &str) -> Reply {
    web.with_password(email, password).call("POST /v1/session", Value::Null)
}

fn status(web: &Web, route: &str) -> u16 {
    web.call(route, Value::Null).status
}

fn id_of(user: &Web) -> String {
    user.get("/v1/session")["user"]["id"].as_str().unwrap().to_owned()
}

fn first_link(tarn: &Tarn) -> Option<Value> {
    let line = tarn.printed("Console: ").unwrap();
    Some(json!({ "token": line.split_once('#')?.1.split(' ').next().unwrap() }))
}

fn lines(reply: &Reply) -> Vec<Value> {
    reply.text().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn the_first_link_makes_one_operator_who_is_kept_in_the_bucket() {
    let tarn = Tarn::unstarted();
    let store = tarn.scratch().join("store");
    let mut tarn = tarn.with("TARN_STORE", store.display()).started();
    let (web, link) = (Web::anonymous(&tarn), first_link(&tarn).unwrap());
    assert_eq!(web.accept(&link, "first@example.com", "too short").outcome(), "400 invalid_request");
    assert_eq!(web.accept(&link, "no address", PASSWORD).outcome(), "400 invalid_request");
    let accepted = web.accept(&link, " First@Example.com ", PASSWORD);
    assert_eq!(web.accept(&link, "second@example.com", PASSWORD).outcome(), "401 unauthorized");
    let cookie = accepted.header("set-cookie");
    assert!(cookie.contains("HttpOnly") && cookie.contains("SameSite=Strict"), "{cookie}");
    assert_eq!(web.signed_in_by(&accepted).get("/v1/users")["items"][0]["email"], "first@example.com");

    tarn.stop();
    std::fs::remove_dir_all(tarn.data()).unwrap();
    tarn.restart();
    let web = Web::anonymous(&tarn);
    assert_eq!(first_link(&tarn), None);
    assert_eq!(web.signed_in_by(&accepted).get("/v1/session")["user"]["operator"], true);
    assert_eq!(sign_in(&web, "FIRST@example.com", PASSWORD).status, 200);
    let [wrong, absent] = ["first@example.com", "absent@example.com"].map(|email| sign_in(&web, email, "not this"));
    assert_eq!((wrong.status, wrong.text()), (401, absent.text()));
}

#[test]
fn a_change_needs_the_sessions_own_token_against_forgery() {
    let tarn = Tarn::start();
    let web = Web::anonymous(&tarn);
    Web::operator(&tarn).invite("default", "owner", "owner@example.com");
    let [own, other] = [(); 2].map(|()| sign_in(&web, "owner@example.com", PASSWORD));
    let create = || web.request("POST /v1/tenants/default/databases").header("Cookie", own.cookie());
    let send = |request: reqwest::RequestBuilder| Reply::to(request.body(r#"{"name": "new"}"#)).status;
    let token = |reply: &Reply| reply.json()["csrf_token"].as_str().unwrap().to_owned();
    assert_eq!(send(create()), 403);
    assert_eq!(send(create().header("X-Tarn-CSRF", token(&other))), 403);
    assert_eq!(send(create().header("X-Tarn-CSRF", token(&own))), 201);
    assert_eq!(Web::operator(&tarn).get("/v1/audit")["items"][0]["actor"], "user:owner@example.com");

    let behind_tls = web.with_password("owner@example.com", PASSWORD).request("POST /v1/session");
    assert!(Reply::to(behind_tls.header("Origin", "https://db.example.com")).header("set-cookie").contains("Secure"));
}

#[test]
fn sessions_end_on_signing_out_and_with_the_password() {
    let tarn = Tarn::start();
    let (operator, email) = (Web::operator(&tarn), "user@example.com");
    let first = operator.invite("default", "developer", email);
    let [second, third] = [(); 2].map(|()| operator.signed_in_by(&sign_in(&operator, email, PASSWORD)));
    first.ok("DELETE /v1/session", Value::Null);
    assert_eq!([&first, &second].map(|web| status(web, SESSION)), [401, 200]);

    let change = |current| {
        second.call("PUT /v1/session/password", json!({ "current_password": current, "password": "another one" }))
    };
    assert_eq!(change("wrong").outcome(), "403 forbidden");
    let renewed = operator.signed_in_by(&change(PASSWORD));
    assert_eq!([&second, &third, &renewed].map(|web| status(web, SESSION)), [401, 401, 200]);

    let id = id_of(&renewed);
    let link = operator.ok(&format!("POST /v1/users/{id}/reset"), Value::Null);
    let reset = operator.signed_in_by(&operator.accept(&link, "", "a third password"));
    assert_eq!([&renewed, &reset].map(|web| status(web, SESSION)), [401, 200]);
    assert_eq!(["another one", "a third password"].map(|it| sign_in(&operator, email, it).status), [401, 200]);
    operator.ok(&format!("DELETE /v1/users/{id}"), Value::Null);
    assert_eq!(status(&reset, SESSION), 401);
}

#[test]
fn a_link_gives_no_more_than_its_maker_still_could() {
    let tarn = Tarn::start();
    let operator = Web::operator(&tarn);
    operator.new_tenant("acme");
    let owner = operator.invite("acme", "owner", "owner@example.com");
    let invite = || owner.ok("POST /v1/tenants/acme/invitations", json!({ "role": "owner" }));
    let step_down = format!("PATCH /v1/tenants/acme/members/{}", id_of(&owner));
    assert_eq!(owner.call(&step_down, json!({ "role": "viewer" })).outcome(), "409 conflict");

    let withdrawn = invite();
    owner.ok(&format!("DELETE /v1/tenants/acme/invitations/{}", withdrawn["id"].as_str().unwrap()), Value::Null);
    assert_eq!(operator.accept(&withdrawn, "late@example.com", PASSWORD).status, 401);

    // A link does not open an account that exists.
    let (known, link) = (operator.invite("default", "viewer", "known@example.com"), invite());
    assert_eq!(operator.accept(&link, "known@example.com", "a new password").status, 401);
    assert_eq!(operator.accept(&link, "known@example.com", PASSWORD).status, 200);
    let tenants = json!([{ "name": "acme", "role": "owner" }, { "name": "default", "role": "viewer" }]);
    assert_eq!(known.get("/v1/session")["user"]["tenants"], tenants);

    let outlived = invite();
    assert!(!known.get("/v1/tenants/acme/invitations").to_string().contains(outlived["token"].as_str().unwrap()));
    known.ok(&step_down, json!({ "role": "viewer" }));
    assert_eq!(operator.accept(&outlived, "late@example.com", PASSWORD).status, 401);

    operator.ok("DELETE /v1/tenants/acme", Value::Null);
    operator.new_tenant("acme");
    assert_eq!([&owner, &known].map(|web| status(web, "GET /v1/tenants/acme")), [401, 403]);
}

#[test]
fn a_viewer_reads_every_table_and_changes_nothing() {
    let tarn = Tarn::start();
    let (viewer, mut client) = (Web::operator(&tarn).invite("default", "viewer", "v@example.com"), tarn.connect());
    let setup = "CREATE TABLE t AS SELECT 1 n; CREATE SEQUENCE s; GRANT ALL ON t, s TO PUBLIC;
        CREATE FUNCTION wipe() RETURNS void SECURITY DEFINER LANGUAGE sql AS 'DELETE FROM t'";
    assert_eq!(ask(&mut client, setup), "");
    assert_eq!(viewer.ok(QUERY, json!({ "sql": "TABLE t" }))["rows"], json!([[1]]));
    let pid = ask(&mut client, "SELECT pg_backend_pid()");
    for script in [
        "DELETE FROM t",
        "SELECT wipe()",
        "SELECT nextval('s')",
        "BEGIN READ WRITE; DELETE FROM t; COMMIT",
        "SET transaction_read_only = off; DELETE FROM t",
        "SET default_transaction_read_only = off; COMMIT; DELETE FROM t",
        "RESET ALL; COMMIT; DELETE FROM t",
        "RESET SESSION AUTHORIZATION; RESET ROLE; COMMIT; DELETE FROM t",
        "DO 'BEGIN COMMIT; SET TRANSACTION READ WRITE; DELETE FROM t; END'",
        "SET ROLE postgres",
        "SET SESSION AUTHORIZATION postgres",
        "CREATE ROLE r",
        "ALTER ROLE CURRENT_USER PASSWORD 'mine'",
        "CREATE DATABASE d",
        "CREATE BRANCH b FROM postgres",
        "ALTER DATABASE postgres SET QUOTA (max_qps = 1)",
        "SELECT rolpassword FROM pg_authid",
        "SELECT passwd FROM pg_shadow",
        &format!("SELECT pg_terminate_backend({pid})"),
    ] {
        let reply = viewer.call(QUERY, json!({ "script": script }));
        let code = lines(&reply).pop().unwrap()["error"]["code"].take();
        assert!(["25006", "42501", "25001", "0A000"].iter().any(|it| code == *it), "{script}: {}", reply.text());
    }
    assert_eq!(ask(&mut client, "TABLE t"), "1");
}

#[test]
fn a_script_gives_each_result_and_notice_and_is_one_transaction() {
    let tarn = Tarn::start();
    let developer = Web::operator(&tarn).invite("default", "developer", "d@example.com");
    let script = "CREATE TABLE t (n int); DO $$BEGIN RAISE NOTICE 'a;b'; END$$; SELECT 1 a, true b, NULL c; SELECT 1/0";
    let answer = lines(&developer.call(QUERY, json!({ "script": script, "as_text": true })));
    let commands: Vec<_> = answer.iter().filter_map(|line| line["command"].as_str()).collect();
    assert_eq!(commands, ["CREATE TABLE", "DO", "SELECT"], "{answer:?}");
    assert!(answer.contains(&json!(["1", "t", null])) && answer.iter().any(|line| line["notice"] == "a;b"));
    assert_eq!(answer.last().unwrap()["error"]["code"], "22012");
    assert_eq!(ask(&mut tarn.connect(), "TABLE t"), "42P01");
}

#[test]
fn a_file_is_imported_over_http_whole_or_not_at_all() {
    let tarn = Tarn::start();
    let (web, mut client) = (Web::anonymous(&tarn).with_password("postgres", PASSWORD), tarn.connect());
    let import = |web: &Web, options: &str, file: &'static str| {
        Reply::to(web.request(&format!("POST /v1/import?format=csv&{options}")).body(file))
    };
    let loaded = import(&web, "table=lakes", "\u{feff}Name;Depth\r\nRed Tarn;25\r\n\r\nBlea Water;63\r\n");
    assert!(loaded.status == 200 && !loaded.text().contains("error"), "{}", loaded.text());
    let failed = import(&web, "table=lakes", "name,depth\nSmall Water,16\nAngle Tarn,deep\n");
    assert!(
        lines(&failed).pop().unwrap()["error"]["message"].as_str().unwrap().contains("line 3"),
        "{}",
        failed.text()
    );
    assert_eq!(import(&web, "table=lakes&url=postgresql://127.0.0.1:1", "").outcome(), "400 invalid_request");

    assert_eq!(ask(&mut client, &format!("CREATE ROLE plain LOGIN PASSWORD '{PASSWORD}'")), "");
    let refused = import(&web.with_password("plain", PASSWORD), "table=lakes", "name,depth\nSmall Water,16\n");
    assert!(refused.text().contains("permission denied"), "{}", refused.text());
    assert_eq!(ask(&mut client, "SELECT name, depth FROM lakes ORDER BY 2"), "Red Tarn|25 Blea Water|63");
}

#[test]
fn the_command_lets_an_operator_back_in() {
    let tarn = Tarn::start();
    let run = |words: &[&str]| {
        let mut command = tarn_command(&[], "user");
        stdout_of(
            command
                .env("TARN_DATA", tarn.data())
                .env("TARN_URL", format!("http://{}", tarn.http_address()))
                .args(words),
        )
    };
    let link = |printed: String| json!({ "token": printed.split_once('#').unwrap().1.split_whitespace().next() });
    let web = Web::anonymous(&tarn);
    assert_eq!(web.accept(&link(run(&["invite", "--operator"])), "op@example.com", PASSWORD).status, 200);
    assert_eq!(web.accept(&link(run(&["reset", "op@example.com"])), "", "a new password").status, 200);
    assert!(run(&["list"]).contains("op@example.com"));
    run(&["delete", "op@example.com", "--yes"]);
    assert_eq!(sign_in(&web, "op@example.com", "a new password").status, 401);
}
