//! SQL over HTTP: `POST /v1/query`, and the protocol of `@neondatabase/serverless`.

use std::io::Write;
use std::net::TcpStream;

use arrow::ipc::reader::StreamReader;
use arrow::util::display::array_value_to_string;
use serde_json::{Value, json};

use crate::harness::{PASSWORD, Tarn, ask, stdout_of, wait_until};
use crate::web::{Reply, Web};

const QUERY: &str = "POST /v1/query";

fn start() -> (Tarn, Web) {
    let tarn = Tarn::start();
    let web = Web::anonymous(&tarn).with_password("postgres", PASSWORD);
    (tarn, web)
}

fn begin(web: &Web, options: Value) -> String {
    web.ok("POST /v1/transactions", options)["id"].as_str().unwrap().to_owned()
}

fn commit(web: &Web, id: &str) -> String {
    web.call(&format!("POST /v1/transactions/{id}/commit"), Value::Null).outcome()
}

#[test]
fn values_keep_every_digit_in_both_directions() {
    let (_tarn, web) = start();
    let body = r#"{"sql": "SELECT $1::bigint AS big, $2::numeric, $3::jsonb, $4::text[], $5::numeric[], $6::int, $7::json",
        "params": [9007199254740993, 0.12345678901234567890123456789, [123456789012345678901234567890],
            [["a\"\\", null], ["{}", "NULL"]], [1.10], null, {"a":
            1}]}"#;
    let reply = Reply::to(web.request(QUERY).body(body));
    let rows = r#""rows":[["9007199254740993","0.12345678901234567890123456789",[123456789012345678901234567890],[["a\"\\",null],["{}","NULL"]],["1.10"],null,{"a":             1}]]"#;
    assert!(reply.text().contains(rows), "{}", reply.text());
    assert_eq!(reply.json()["columns"][0], json!({ "name": "big", "type": "bigint" }));
    assert_eq!(
        web.sql("SELECT 9007199254740991, true, 0.1::real, 'NaN'::float8, '\\x00ff'::bytea, 'pg_class'::regclass, '{}'::int[]"),
        json!([[9_007_199_254_740_991_i64, true, 0.1, "NaN", "\\x00ff", "pg_class", []]])
    );
}

#[test]
fn errors_have_their_sqlstate_and_leave_nothing_behind() {
    let (_tarn, web) = start();
    web.sql("CREATE TABLE t (n int PRIMARY KEY DEFERRABLE INITIALLY DEFERRED)");
    assert_eq!(web.call(QUERY, json!({ "sql": "SELECT absent" })).json()["error"]["position"], 8);
    for (query, outcome) in [
        (json!({ "sql": "INSERT INTO t VALUES (1), (1) RETURNING n" }), "400 23505"),
        (json!({ "sql": "INSERT INTO t VALUES (1); SELECT 1" }), "400 42601"),
        (json!({ "sql": "SELECT $1::int", "params": [] }), "400 08P01"),
        (json!({ "sql": "SELECT $1::int", "params": ["x"] }), "400 22P02"),
        (json!({ "sql": "SELECT '\0'" }), "400 22021"),
        (json!({ "sql": "COPY t FROM STDIN" }), "400 0A000"),
        (json!({ "sql": "COPY t TO STDOUT" }), "400 0A000"),
        (json!({ "sql": "BEGIN" }), "400 25000"),
        (json!({ "sql": "SELECT 1", "database": "absent" }), "404 3D000"),
        (json!({ "sql": "SELECT 1", "statements": [] }), "400 invalid_request"),
        (json!({ "sql": "SELECT repeat('x', 1 << 20) FROM generate_series(1, 65)" }), "400 54000"),
    ] {
        assert_eq!(web.query(query.clone()), outcome, "{query}");
    }
    assert_eq!(web.sql(""), json!([]));
    assert_eq!(web.sql("CREATE DATABASE shop"), json!([]));
    assert_eq!(web.sql("SELECT count(*), (SELECT count(*) FROM pg_stat_activity) FROM t"), json!([[0, 1]]));
}

#[test]
fn a_batch_is_one_transaction() {
    let (_tarn, web) = start();
    let insert = |n: i32| json!({ "sql": "INSERT INTO t VALUES ($1)", "params": [n] });
    let statements =
        json!([{ "sql": "CREATE TABLE t (n int UNIQUE)" }, insert(1), { "sql": "SHOW transaction_isolation" }]);
    let results = web.ok(QUERY, json!({ "statements": statements, "isolation": "serializable" }))["results"].take();
    assert_eq!(results[1], json!({ "columns": [], "rows": [], "row_count": 1, "command": "INSERT" }));
    assert_eq!(results[2]["rows"], json!([["serializable"]]));
    let error = web.call(QUERY, json!({ "statements": [insert(2), insert(1)] })).json()["error"].take();
    assert_eq!((&error["code"], &error["statement"]), (&json!("23505"), &json!(1)));
    assert_eq!(web.query(json!({ "statements": [insert(3)], "read_only": true })), "400 25006");
    assert_eq!(web.sql("TABLE t"), json!([[1]]));
}

#[test]
fn a_transaction_spans_requests_until_it_ends_or_times_out() {
    let (_tarn, web) = start();
    web.sql("CREATE TABLE t (n int PRIMARY KEY)");
    let within = |id: &str, sql: &str| web.query(json!({ "transaction": id, "sql": sql }));
    let id = begin(&web, Value::Null);
    assert_eq!(within(&id, "INSERT INTO t VALUES (1) RETURNING n"), json!([[1]]));
    assert_eq!((within(&id, "TABLE t"), web.sql("TABLE t")), (json!([[1]]), json!([])));
    within(&id, "SAVEPOINT s");
    assert_eq!((within(&id, "SELECT 1 / 0"), within(&id, "SELECT 1")), (json!("400 22012"), json!("400 25P02")));
    within(&id, "ROLLBACK TO s");
    assert_eq!([commit(&web, &id), commit(&web, &id)], ["204", "404 25P01"]);

    let failed = begin(&web, Value::Null);
    within(&failed, "INSERT INTO t VALUES (2)");
    within(&failed, "SELECT 1 / 0");
    assert_eq!(commit(&web, &failed), "400 25P02");
    let undone = begin(&web, Value::Null);
    within(&undone, "INSERT INTO t VALUES (3)");
    for _ in 0..2 {
        assert_eq!(web.call(&format!("DELETE /v1/transactions/{undone}"), Value::Null).outcome(), "204");
    }
    let forgotten = begin(&web, json!({ "timeout_seconds": 1 }));
    within(&forgotten, "INSERT INTO t VALUES (4)");
    // This waits for the forgotten one's lock.
    assert_eq!(web.sql("INSERT INTO t VALUES (4) RETURNING n"), json!([[4]]));
    assert_eq!(commit(&web, &forgotten), "404 25P01");
    assert_eq!(web.sql("SELECT n FROM t ORDER BY n"), json!([[1], [4]]));
}

#[test]
fn results_stream_as_ndjson_csv_and_arrow() {
    let (_tarn, web) = start();
    let fetch = |format: &str, sql: &str| web.call(QUERY, json!({ "sql": sql, "format": format }));
    let small = "VALUES (1, 'a,\"b\"'), (NULL, '')";
    assert_eq!(fetch("csv", small).text(), "column1,column2\n1,\"a,\"\"b\"\"\"\n,\"\"\n");
    let lines: Vec<Value> = fetch("ndjson", small).text().lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(lines[1..], [json!([1, "a,\"b\""]), json!([null, ""]), json!({ "row_count": 2, "command": "SELECT" })]);

    let typed =
        "SELECT n, 9007199254740993, -1.5::numeric(38, 2), 1e-40, date '2030-01-31', timestamp '1969-12-31 23:59:59',
        NULL::bool, '\\x01'::bytea FROM generate_series(1, 20000) n";
    let stream = fetch("arrow", typed).bytes.unwrap();
    let batches: Vec<_> = StreamReader::try_new(&stream[..], None).unwrap().map(Result::unwrap).collect();
    assert!(batches.len() > 1 && batches.iter().map(|batch| batch.num_rows()).sum::<usize>() == 20_000);
    let cells: Vec<_> = batches[0].columns().iter().map(|column| array_value_to_string(column, 0).unwrap()).collect();
    let tiny = format!("0.{}1", "0".repeat(39));
    assert_eq!(cells, ["1", "9007199254740993", "-1.50", &tiny, "2030-01-31", "1969-12-31T23:59:59", "", "01"]);
    assert_eq!(fetch("arrow", "SELECT 'infinity'::date").outcome(), "400 22000");

    let late_failure = "SELECT repeat('x', 1000), 1 / (20000 - n) FROM generate_series(1, 20000) n";
    let last_line: Value = fetch("ndjson", late_failure).text().lines().last().unwrap().parse().unwrap();
    assert_eq!(last_line["error"]["code"], "22012");
    assert!(fetch("csv", late_failure).bytes.is_none() && fetch("arrow", late_failure).bytes.is_none());
}

#[test]
fn a_request_is_a_session_that_ends_with_its_client() {
    let (tarn, web) = start();
    let (operator, mut client) = (Web::operator(&tarn), tarn.connect());
    ask(&mut client, "CREATE ROLE app LOGIN CONNECTION LIMIT 1");
    let token = operator.new_key("default", json!({ "scope": "sql", "role": "app" }));
    let app = web.with_token(&token);
    (0..20).for_each(|_| assert_eq!(app.sql("SELECT current_user"), json!([["app"]])));
    let mut await_activity = |expected: &str| {
        let shown = "SELECT state, client_addr FROM pg_stat_activity WHERE usename = 'app'";
        wait_until(expected, || (ask(&mut client, shown) == expected).then_some(()));
    };
    for query in [
        json!({ "sql": "SELECT pg_sleep(600)" }),
        json!({ "sql": "SELECT generate_series(1, 1e15::bigint)", "format": "csv" }),
    ] {
        let (mut stream, body) = (TcpStream::connect(&web.address).unwrap(), query.to_string());
        let length = body.len();
        write!(stream, "{QUERY} HTTP/1.1\r\nAuthorization: Bearer {token}\r\nContent-Length: {length}\r\n\r\n{body}")
            .unwrap();
        await_activity("active|127.0.0.1");
        assert_eq!(app.sql("SELECT 1"), "429 53300");
        drop(stream);
        await_activity("");
    }
}

#[test]
fn a_remembered_password_stops_working_when_the_role_changes() {
    let (_tarn, web) = start();
    web.sql("CREATE ROLE app LOGIN PASSWORD 'first: é'");
    let attempt = |password| web.with_password("app", password).sql("SELECT 1");
    assert_eq!(
        [attempt("first: é"), attempt("first: é"), attempt("")],
        [json!([[1]]), json!([[1]]), json!("401 28P01")]
    );
    web.sql("ALTER ROLE app PASSWORD 'second'");
    assert_eq!([attempt("first: é"), attempt("second")], [json!("401 28P01"), json!([[1]])]);
    web.sql("ALTER ROLE app NOLOGIN");
    assert_eq!(attempt("second"), "401 28000");
    web.sql("ALTER ROLE app LOGIN VALID UNTIL '2001-01-01'");
    assert_eq!(attempt("second"), "401 28P01");
    let key = format!("{}=", "A".repeat(43));
    web.sql(&format!("ALTER ROLE app VALID UNTIL 'infinity' PASSWORD 'SCRAM-SHA-256$4000000000:c2FsdA==${key}:{key}'"));
    assert_eq!(attempt("second"), "401 28P01");
}

#[test]
fn a_stop_does_not_wait_for_a_forgotten_transaction() {
    let (mut tarn, web) = start();
    let id = begin(&web, json!({ "timeout_seconds": 3600 }));
    web.query(json!({ "transaction": id, "sql": "CREATE TABLE t ()" }));
    tarn.stop();
    tarn.restart();
    assert_eq!(ask(&mut tarn.connect(), "TABLE t"), "42P01");
}

#[test]
fn the_serverless_driver_and_drizzle_run_over_http_and_websocket() {
    let tarn = Tarn::unstarted().with("TARN_LOG", "trace,openraft=off,slatedb=off,tokio_tungstenite=off").started();
    let (operator, password) = (Web::operator(&tarn), "p@ss/w:rd é-5f3a");
    operator.ok("POST /v1/tenants", json!({ "name": "acme", "password": password }));
    let key = operator.new_key("acme", json!({ "scope": "admin" }));
    let mut node = tarn.node(&[("driver.mjs", include_str!("../serverless/driver.js"))]);
    stdout_of(node.args([&operator.address, password, &key]));
    let log = tarn.output();
    assert!(!log.contains("-5f3a@") && !log.contains("tungstenite"), "a password may have been logged");
}
