//! Quotas: each refuses with its own code and name, holds for a whole tenant, and leaves the neighbours alone.

use std::time::Instant;

use postgres::{Client, NoTls};
use serde_json::{Value, json};

use crate::harness::{PASSWORD, Tarn, ask, wait_until};
use crate::web::Web;

const MIB: u64 = 1 << 20;

/// A server with tenant `acme`, which has the databases `postgres` and `shop`.
fn start(quota: Value) -> Tarn {
    let tarn = Tarn::unstarted().with("TARN_PARQUET_MIN_ROWS", 1000).started();
    let operator = Web::operator(&tarn);
    operator.new_tenant("acme");
    operator.ok("POST /v1/tenants/acme/databases", json!({ "name": "shop" }));
    operator.ok("PUT /v1/tenants/acme/quota", quota);
    tarn
}

fn try_connect(tarn: &Tarn, database: &str) -> Result<Client, postgres::Error> {
    Client::connect(&format!("postgresql://postgres.acme:{PASSWORD}@{}/{database}", tarn.pg_address()), NoTls)
}

fn connect(tarn: &Tarn, database: &str) -> Client {
    try_connect(tarn, database).unwrap()
}

#[track_caller]
fn assert_refused<T>(outcome: Result<T, postgres::Error>, state: &str, ending: &str) {
    let error = outcome.err().expect("it was not refused");
    let error = error.as_db_error().unwrap();
    assert!(error.code().code() == state && error.message().ends_with(ending), "{error:?}");
}

/// The tenant's quota of this name, and how much of it is used.
fn shown(client: &mut Client, name: &str) -> (Option<i64>, Option<i64>) {
    let rows = client.query("SHOW QUOTA", &[]).unwrap();
    let row = rows.iter().find(|row| (row.get(0), row.get(1)) == ("tenant", name)).unwrap();
    (row.get(2), row.get(3))
}

#[test]
fn connections_are_limited_for_the_tenant_and_the_database_across_restarts() {
    let mut tarn = start(json!({ "max_connections": 2 }));
    assert_eq!(ask(&mut connect(&tarn, "postgres"), "ALTER DATABASE shop SET QUOTA (max_connections = 1)"), "");
    tarn.kill();
    tarn.restart();
    let first = connect(&tarn, "shop");
    assert_refused(try_connect(&tarn, "shop"), "53300", "database \"shop\" has the quota max_connections = 1");
    let mut second = connect(&tarn, "postgres");
    assert_refused(try_connect(&tarn, "postgres"), "53300", "tenant \"acme\" has the quota max_connections = 2");
    assert_eq!(Web::anonymous(&tarn).with_password("postgres.acme", PASSWORD).sql("SELECT 1"), "429 53300");
    assert_eq!(shown(&mut second, "max_connections"), (Some(2), Some(2)));
    assert_eq!(ask(&mut tarn.connect(), "SELECT 1"), "1");
    drop(first);
    wait_until("a free connection", || try_connect(&tarn, "shop").ok());
}

#[test]
fn a_tenant_can_tighten_what_the_operator_set_and_never_raise_it() {
    let tarn = start(json!({ "max_memory_bytes": 64 * MIB }));
    let (operator, mut client) = (Web::operator(&tarn), connect(&tarn, "postgres"));
    for (statement, answer, mebibytes) in [
        ("ALTER TENANT acme SET QUOTA (max_memory_bytes = '65MB')", "42501", 64),
        ("ALTER DATABASE shop SET QUOTA (max_memory_bytes = '1GB')", "42501", 64),
        ("ALTER TENANT \"default\" SET QUOTA (max_qps = 1)", "42501", 64),
        ("ALTER TENANT acme SET QUOTA (max_memory_bytes = '32MB', priority = 'standard')", "", 32),
        ("BEGIN; ALTER TENANT acme RESET QUOTA (max_memory_bytes); ROLLBACK", "", 32),
        ("CREATE ROLE clerk; SET ROLE clerk; ALTER TENANT acme RESET QUOTA (max_memory_bytes)", "42501", 32),
        ("ALTER TENANT acme RESET QUOTA (max_memory_bytes)", "", 64),
        ("ALTER TENANT acme SET QUOTA (priority = 'urgent')", "22023", 64),
        ("ALTER TENANT acme SET QUOTA (max_qps = 0)", "22023", 64),
        ("ALTER TENANT acme SET QUOTA (max_joy = 1)", "22023", 64),
        ("ALTER TENANT acme SET QUOTA ()", "42601", 64),
    ] {
        assert_eq!(ask(&mut client, statement), answer, "{statement}");
        assert_eq!(shown(&mut client, "max_memory_bytes").0, Some(mebibytes << 20), "{statement}");
    }
    let route = "PUT /v1/tenants/acme/quota";
    let own = operator.with_token(&operator.new_key("acme", json!({ "scope": "admin" })));
    assert_eq!(own.call(route, json!({ "max_memory_bytes": null })).status, 403);
    for body in [json!({ "priority": "urgent" }), json!({ "max_qps": 0 }), json!({ "max_joy": 1 })] {
        assert_eq!(operator.call(route, body).status, 400);
    }
    operator.ok(route, json!({ "max_qps": 500 }));
    assert_eq!(own.get("/v1/tenants/acme/quota")["max_memory_bytes"], 64 * MIB);
    operator.ok(route, json!({ "max_memory_bytes": null }));
    assert_eq!([shown(&mut client, "max_memory_bytes").0, shown(&mut client, "max_qps").0], [None, Some(500)]);
}

#[test]
fn the_rate_holds_across_sessions_and_never_refuses_a_rollback() {
    let tarn = start(json!({ "max_qps": 5 }));
    let (mut first, mut second, began) = (connect(&tarn, "postgres"), connect(&tarn, "shop"), Instant::now());
    let mut passed = (0..50).filter(|_| first.batch_execute("SELECT 1").is_ok()).count();
    passed += (0..50).filter(|_| second.query("SELECT 1", &[]).is_ok()).count();
    assert!(passed >= 5 && passed as f64 <= 5.0 + 5.0 * began.elapsed().as_secs_f64(), "{passed}");
    let many = format!("BEGIN; {}", "SELECT 1;".repeat(100));
    assert_refused(first.batch_execute(&many), "53400", "tenant \"acme\" has the quota max_qps = 5");
    first.batch_execute("ROLLBACK").unwrap();
    wait_until("a turn", || first.batch_execute("SELECT 1").ok());
}

#[test]
fn no_setting_or_handler_gets_a_statement_more_time() {
    let tarn = start(json!({ "max_statement_ms": 300 }));
    let mut client = connect(&tarn, "postgres");
    let stubborn =
        "DO $$ BEGIN LOOP BEGIN PERFORM pg_sleep(60); EXCEPTION WHEN query_canceled THEN END; END LOOP; END $$";
    for statement in ["SET statement_timeout = '1h'; SELECT pg_sleep(60)", stubborn] {
        assert_refused(client.batch_execute(statement), "57014", "max_statement_ms = 300");
    }
    assert_eq!(ask(&mut client, "SELECT 1"), "1");
}

#[test]
fn what_cannot_spill_is_refused_and_gives_its_memory_back() {
    let tarn = start(json!({ "max_memory_bytes": 8 * MIB }));
    let mut client = connect(&tarn, "postgres");
    let wide = "SELECT repeat('x', 1000) || n AS t FROM generate_series(1, 20000) n";
    for hog in [
        format!("SELECT length(string_agg(t, '')) FROM ({wide}) w"),
        format!("SELECT cardinality(array_agg(t)) FROM ({wide}) w"),
        format!("SELECT cardinality(ARRAY({wide}))"),
        format!("SELECT length(mode() WITHIN GROUP (ORDER BY t)) FROM ({wide}) w"),
        format!("WITH RECURSIVE r AS ({wide} UNION SELECT t FROM r) SELECT count(*) FROM r"),
        "SELECT length(repeat('x', 500000000))".to_owned(),
        "SELECT cardinality(array_fill(0, ARRAY[10000000]))".to_owned(),
        "DO $$ DECLARE a text[]; BEGIN FOR n IN 1..20 LOOP a[n] := repeat('x', 1000000 + n); END LOOP; END $$"
            .to_owned(),
    ] {
        assert_refused(client.batch_execute(&hog), "53200", "tenant \"acme\" has the quota max_memory_bytes = 8388608");
        assert_eq!(shown(&mut client, "max_memory_bytes").1, Some(0), "{hog}");
    }
    assert_eq!(
        ask(&mut client, "SELECT sum(length(repeat('x', 5000000 + n))) FROM generate_series(1, 4) n"),
        "20000010"
    );

    let hold =
        "BEGIN; DECLARE held CURSOR FOR SELECT cardinality(array_agg(repeat('x', 1000))) FROM generate_series(1, 3000)";
    client.batch_execute(&format!("{hold}; FETCH held")).unwrap();
    let (mut other, large) = (connect(&tarn, "shop"), "SELECT length(repeat('x', 6000000))");
    assert_eq!([ask(&mut other, large), ask(&mut tarn.connect(), large)], ["53200", "6000000"]);
    client.batch_execute("COMMIT").unwrap();
    assert_eq!(ask(&mut other, large), "6000000");
}

#[test]
fn what_can_spill_does_so_on_either_executor() {
    let tarn = start(json!({}));
    let mut client = connect(&tarn, "postgres");
    let load = "CREATE TABLE wide AS SELECT n, repeat(md5(n::text), 32) AS t FROM generate_series(1, 30000) n";
    client.batch_execute(&format!("{load}; SET work_mem = '1GB'")).unwrap();
    client.batch_execute("CHECKPOINT").unwrap();
    for (executor, quota) in [("row", "8MB"), ("columnar", "24MB")] {
        let limit =
            format!("SET tarn.executor = {executor}; ALTER TENANT acme SET QUOTA (max_memory_bytes = '{quota}')");
        client.batch_execute(&limit).unwrap();
        for query in [
            "SELECT count(t) FROM (SELECT t FROM wide ORDER BY t OFFSET 0) s",
            "SELECT count(*) FROM (SELECT t FROM wide GROUP BY t) s",
            "SELECT count(DISTINCT t) FROM wide",
            "SELECT count(*) FROM wide a JOIN wide b USING (t)",
            "WITH kept AS MATERIALIZED (SELECT t FROM wide) SELECT count(t) FROM kept",
        ] {
            assert_eq!(ask(&mut client, query), "30000", "{executor}: {query}");
            assert_eq!(shown(&mut client, "max_memory_bytes").1, Some(0));
        }
    }
}

#[test]
fn storage_counts_parquet_and_sleeping_databases_and_leaves_a_way_out() {
    let mut tarn = start(json!({ "max_storage_bytes": 4 * MIB }));
    let fill = |table: &str, rows: u32| {
        let noise = "(SELECT string_agg(md5(n || ' ' || m), '') FROM generate_series(1, 8) m)";
        format!("INSERT INTO {table} SELECT n, {noise} FROM generate_series(1, {rows}) n")
    };
    let mut shop = connect(&tarn, "shop");
    shop.batch_execute("CREATE TABLE events (n int, body text) USING columnar").unwrap();
    shop.batch_execute(&fill("events", 8000)).unwrap();
    shop.batch_execute("CHECKPOINT").unwrap();
    drop(shop);
    tarn.stop();
    tarn.restart();

    let mut client = connect(&tarn, "postgres");
    let stored_bytes = shown(&mut client, "max_storage_bytes").1.unwrap();
    assert!(stored_bytes > 1_000_000, "{stored_bytes}");
    client.batch_execute("CREATE TABLE notes (n int, body text)").unwrap();
    assert_refused(client.batch_execute(&fill("notes", 13_000)), "53100", "max_storage_bytes = 4194304");
    client.batch_execute(&fill("notes", 900)).unwrap();

    Web::operator(&tarn).ok("PUT /v1/tenants/acme/quota", json!({ "max_storage_bytes": MIB }));
    for (statement, answer) in [
        ("INSERT INTO notes VALUES (0)", "53100"),
        ("UPDATE notes SET n = 0", "53100"),
        ("CREATE INDEX ON notes (n)", "53100"),
        ("DELETE FROM notes WHERE n > 10", ""),
        ("SELECT count(*) FROM notes", "10"),
    ] {
        assert_eq!(ask(&mut client, statement), answer, "{statement}");
    }
    let mut shop = connect(&tarn, "shop");
    shop.batch_execute("DELETE FROM events").unwrap();
    shop.batch_execute("CHECKPOINT").unwrap();
    client.batch_execute(&fill("notes", 890)).unwrap();
    client.batch_execute("CHECKPOINT").unwrap();
    client.batch_execute("TRUNCATE notes").unwrap();
    client.batch_execute(&fill("notes", 3000)).unwrap();
}

#[test]
fn a_tenant_can_lower_its_priority_and_only_the_operator_can_raise_it() {
    let mut tarn = start(json!({}));
    let priority = |client: &mut Client| {
        client
            .query("SHOW QUOTA", &[])
            .unwrap()
            .iter()
            .find_map(|row| row.get::<_, Option<String>>("priority"))
            .unwrap()
    };
    let mut client = connect(&tarn, "postgres");
    for (granted, statement, answer, in_force) in [
        (json!(null), "ALTER TENANT acme SET QUOTA (priority = 'critical')", "42501", "standard"),
        (json!(null), "ALTER DATABASE shop SET QUOTA (priority = 'bulk')", "0A000", "standard"),
        (json!("critical"), "ALTER TENANT acme SET QUOTA (priority = 'bulk')", "", "bulk"),
        (json!("critical"), "ALTER TENANT acme SET QUOTA (priority = 'critical')", "", "critical"),
        (json!(null), "SELECT 1", "1", "standard"),
        (json!("bulk"), "ALTER TENANT acme RESET QUOTA (priority)", "", "bulk"),
    ] {
        Web::operator(&tarn).ok("PUT /v1/tenants/acme/quota", json!({ "priority": granted }));
        assert_eq!([ask(&mut client, statement), priority(&mut client)], [answer, in_force], "{statement}");
    }
    tarn.restart();
    assert_eq!(Web::operator(&tarn).get("/v1/tenants/acme/quota")["priority"], "bulk");
}

#[test]
fn a_nodes_limits_hold_for_all_tenants_together() {
    let mut tarn = start(json!({ "max_memory_bytes": 1024 * MIB }));
    let default = tarn.connect().query("SHOW QUOTA", &[]).unwrap();
    let is_memory = |row: &&postgres::Row| (row.get(0), row.get(1)) == ("node", "max_memory_bytes");
    assert!(default.iter().find(is_memory).unwrap().get::<_, i64>("quota") >= 128 << 20);
    tarn = tarn.with("TARN_MAX_CONNECTIONS", 2).with("TARN_MAX_MEMORY", "8MiB").with("TARN_MAX_QPS", 50);
    tarn = tarn.with("TARN_MAX_STATEMENT_TIME", "5s").started();
    let (mut first, mut second) = (tarn.connect(), connect(&tarn, "shop"));
    assert_refused(try_connect(&tarn, "shop"), "53300", "this node has the quota max_connections = 2");
    assert!(ask(&mut second, "SHOW QUOTA").starts_with("node|max_connections|2|NULL|NULL node|max_qps|50|"));

    first.batch_execute("CREATE TEMP TABLE held AS SELECT repeat('x', 1000) FROM generate_series(1, 5000)").unwrap();
    let large = "SELECT length(repeat('x', 5000000))";
    assert_refused(second.batch_execute(large), "53200", "this node has the quota max_memory_bytes = 8388608");
    first.batch_execute("DROP TABLE held").unwrap();
    assert_eq!(ask(&mut second, large), "5000000");
    assert_refused(first.batch_execute("SELECT pg_sleep(60)"), "57014", "node has the quota max_statement_ms = 5000");
    assert_refused(second.batch_execute(&"SELECT 1;".repeat(1000)), "53400", "this node has the quota max_qps = 50");
}

#[test]
fn temporary_tables_pending_writes_and_buffered_results_are_counted() {
    let tarn = start(json!({ "max_memory_bytes": 4 * MIB }));
    let mut client = connect(&tarn, "postgres");
    let rows = |count: u32| format!("SELECT repeat('x', 1000) AS t FROM generate_series(1, {count})");
    let used_mebibytes = |client: &mut Client| shown(client, "max_memory_bytes").1.unwrap() >> 20;
    for (statement, answer, mebibytes) in [
        (format!("CREATE TEMP TABLE scratch AS {}", rows(1200)), "", 1),
        (format!("INSERT INTO scratch {}", rows(3000)), "53200", 1),
        ("DROP TABLE scratch".to_owned(), "", 0),
        (format!("BEGIN; CREATE TABLE kept AS {}", rows(1200)), "", 1),
        // Pending writes can spill.
        (format!("INSERT INTO kept {}; COMMIT; SELECT count(*) FROM kept", rows(10_000)), "11200", 0),
    ] {
        assert_eq!((&*ask(&mut client, &statement), used_mebibytes(&mut client)), (answer, mebibytes), "{statement}");
    }
    let refused = Web::anonymous(&tarn).with_password("postgres.acme", PASSWORD).sql(&rows(5000));
    assert!(refused.as_str().unwrap().ends_with("53200"), "{refused}");
    assert_eq!(used_mebibytes(&mut client), 0);
}

#[test]
fn deleting_rows_makes_room_at_once_also_in_another_database_and_after_a_restart() {
    let mut tarn = start(json!({ "max_storage_bytes": 4 * MIB }));
    let noise = "(SELECT string_agg(md5(n || ' ' || m), '') FROM generate_series(1, 100) m)";
    let fill = format!("INSERT INTO notes SELECT n, {noise} FROM generate_series(1, 800) n");
    let run = |tarn: &Tarn, database, sql: &str| ask(&mut connect(tarn, database), sql);
    for database in ["shop", "postgres"] {
        assert_eq!(run(&tarn, database, "CREATE TABLE notes (n int PRIMARY KEY, body text)"), "");
    }
    let delete = "DELETE FROM notes";
    for (database, statement, answer) in [
        ("shop", &*fill, ""),
        ("postgres", &fill, "53100"),
        ("shop", delete, ""),
        ("postgres", &fill, ""),
        ("postgres", "CHECKPOINT", ""),
        ("postgres", delete, ""),
        ("postgres", &fill, ""),
        ("postgres", "CHECKPOINT", ""),
        ("postgres", delete, ""),
        ("postgres", "CHECKPOINT", ""),
    ] {
        assert_eq!(run(&tarn, database, statement), answer, "{database}: {statement}");
    }
    tarn.restart();
    assert_eq!([run(&tarn, "shop", &fill), run(&tarn, "postgres", &fill)], ["", "53100"]);
}
