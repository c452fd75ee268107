//! Metrics, the log, and `pg_stat_statements` where `tests/sql` cannot reach.

use std::fs;
use std::process::Command;

use postgres::{Client, NoTls};
use serde_json::{Value, json};

use crate::harness::{PASSWORD, Tarn, ask, stdout_of, tool};
use crate::web::Web;

/// As `prometheus_client` reads them.
fn samples(tarn: &Tarn) -> Vec<Value> {
    let file = tarn.scratch().join("metrics");
    fs::write(&file, Web::anonymous(tarn).call("GET /metrics", Value::Null).text()).unwrap();
    let mut python = Command::new(tool("../python/bin/python"));
    python.env_clear().arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/metrics/parse.py")).arg(file);
    serde_json::from_str(&stdout_of(&mut python)).unwrap()
}

fn connect(tarn: &Tarn, user: &str, database: &str) -> Client {
    let mut config: postgres::Config = format!("postgresql://{}", tarn.pg_address()).parse().unwrap();
    config.user(user).password(PASSWORD).dbname(database).connect(NoTls).unwrap()
}

#[test]
fn each_awake_database_has_series_that_hold_only_its_name() {
    let (tarn, name) = (Tarn::start(), "a\"b\\n\n}ü");
    let operator = Web::operator(&tarn);
    operator.new_tenant("acme");
    ask(
        &mut connect(&tarn, "postgres.acme", "postgres"),
        &format!("CREATE DATABASE \"{}\"", name.replace('"', "\"\"")),
    );
    let mut client = connect(&tarn, "postgres.acme", name);
    ask(&mut client, "CREATE TABLE hidden (id int PRIMARY KEY, memo text)");
    ask(&mut client, "INSERT INTO hidden SELECT n, 'hidden' FROM generate_series(1, 50) n");
    (1..=10).for_each(|id| _ = client.query_one("SELECT memo FROM hidden WHERE id = $1", &[&id]).unwrap());
    ask(&mut client, "SELECT pg_sleep(0.6)");
    ask(&mut client, "SELECT 'hidden'::int");

    let labels = json!({ "tenant": "acme", "database": name });
    let value = |all: &[Value], metric: &str, labels: &Value| {
        let found = all.iter().find(|it| it["name"] == format!("tarn_{metric}") && it["labels"] == *labels);
        found.map(|sample| sample["value"].as_f64().unwrap())
    };
    let of_database = |all: &[Value], metric: &str| value(all, &format!("database_{metric}"), &labels).unwrap();
    let all = samples(&tarn);
    assert!(!json!(all).to_string().contains("hidden"));
    for (metric, expected) in [
        ("statements_total", 13.0),
        ("statement_seconds_count", 13.0),
        ("errors_total", 1.0),
        ("commit_seconds_count", 2.0),
        ("rows_written_total", 50.0),
        ("rows_read_total", 10.0),
        ("rows_returned_total", 11.0),
        ("connections", 1.0),
    ] {
        assert_eq!(of_database(&all, metric), expected, "{metric}");
    }
    for metric in ["cache_hits_total", "delta_bytes", "stored_bytes", "unfolded_bytes", "fold_lag_seconds"] {
        assert!(of_database(&all, metric) > 0.0, "{metric}");
    }
    assert!(of_database(&all, "statement_seconds_sum") - of_database(&all, "compute_seconds_total") > 0.5);
    let within = |bound: &str| {
        value(&all, "database_statement_seconds_bucket", &json!({ "tenant": "acme", "database": name, "le": bound }))
    };
    assert!(within("0.5") <= Some(12.0) && within("+Inf") == Some(13.0));

    ask(&mut client, "CHECKPOINT");
    let all = samples(&tarn);
    assert_eq!(of_database(&all, "fold_lag_seconds"), 0.0);
    assert!(of_database(&all, "bucket_requests_total") > 0.0);

    operator.ok("DELETE /v1/tenants/acme/databases/postgres", Value::Null);
    operator.ok("POST /v1/tenants/acme/databases/a%22b%5Cn%0A%7D%C3%BC/suspend", Value::Null);
    let all = samples(&tarn);
    assert!(all.iter().all(|sample| sample["labels"]["database"].is_null()));
    assert_eq!(value(&all, "tenant_connections", &json!({ "tenant": "acme" })), Some(1.0));
    assert_eq!(ask(&mut client, "SELECT memo FROM hidden WHERE id = 1"), "hidden");
    assert!(of_database(&samples(&tarn), "cache_misses_total") > 0.0);
    operator.ok("DELETE /v1/tenants/acme", Value::Null);
    assert!(samples(&tarn).iter().all(|sample| sample["labels"]["tenant"].is_null()));
}

#[test]
fn the_json_log_names_tenants_and_holds_no_secret_at_any_level() {
    let mut tarn = Tarn::unstarted().with("TARN_LOG_FORMAT", "json").with("TARN_LOG", "trace");
    tarn = tarn.with("TARN_ADMIN_TOKEN", "the-operators-own-token").started();
    let operator = Web::anonymous(&tarn).with_token("the-operators-own-token");
    let acme = operator.new_tenant("acme");
    let key = operator.new_key("acme", json!({ "scope": "admin" }));
    operator.with_token(&key).sql("CREATE ROLE app LOGIN PASSWORD 'first-secret'");
    ask(&mut connect(&tarn, "postgres.acme", "postgres"), "ALTER ROLE app PASSWORD 'second-secret' 'third-secret'");
    assert_eq!(acme.with_password("app.acme", "fourth-secret").sql("SELECT 1"), "401 28P01");
    tarn.stop();

    let output = tarn.output();
    for secret in [PASSWORD, "-secret", "own-token", key.rsplit('_').next().unwrap(), "SCRAM-SHA-256$"] {
        assert!(!output.contains(secret), "{secret}");
    }
    // These are on standard output.
    let is_logged = |line: &&str| !["Console: ", "HTTP API: ", "Tarn is ready: "].iter().any(|it| line.starts_with(it));
    let lines = output.lines().filter(is_logged);
    let lines: Vec<Value> = lines.map(|line| line.parse().unwrap()).collect();
    assert!(lines.iter().all(|line| line["timestamp"].is_string() && line["level"].is_string()));
    let created = lines.iter().find(|line| line["action"] == "role.create").unwrap();
    assert_eq!([&created["tenant"], &created["actor"], &created["object"]], ["acme", "role:postgres", "app"]);

    let refusal = tarn.with("TARN_STORE", "ftp://nowhere").refusal();
    assert!(refusal.lines().any(|line| line.starts_with('{') && line.contains("cannot use --store")), "{refusal}");
}

#[test]
fn statements_are_counted_across_protocols_sessions_and_sleep() {
    let tarn = Tarn::start();
    let (mut first, mut second) = (tarn.connect(), tarn.connect());
    ask(&mut first, "CREATE TABLE t AS SELECT n FROM generate_series(1, 10) n; CREATE EXTENSION pg_stat_statements");
    let counted = |client: &mut Client| {
        ask(client, "SELECT calls, rows FROM pg_stat_statements WHERE query = 'SELECT n FROM t WHERE n <= $1'")
    };
    let prepared = second.prepare("SELECT n FROM t WHERE n <= $1").unwrap();
    for _ in 0..5 {
        ask(&mut first, "SELECT n FROM t WHERE n <= 1");
        second.query(&prepared, &[&2]).unwrap();
    }
    Web::anonymous(&tarn).with_password("postgres", PASSWORD).sql("select n from t where n <= 3");
    let mut transaction = second.transaction().unwrap();
    let portal = transaction.bind(&prepared, &[&10]).unwrap();
    (0..2).for_each(|_| _ = transaction.query_portal(&portal, 2).unwrap());
    drop(portal);
    transaction.commit().unwrap();
    assert_eq!(counted(&mut first), "12|22");

    ask(&mut first, "SELECT pg_stat_statements_reset()");
    second.query(&prepared, &[&2]).unwrap();
    drop((first, second));
    Web::operator(&tarn).ok("POST /v1/tenants/default/databases/postgres/suspend", Value::Null);
    let mut client = tarn.connect();
    assert_eq!(counted(&mut client), "1|2");

    for sql in ["CREATE ROLE app PASSWORD 'secret'", "DO $$BEGIN ALTER ROLE app PASSWORD E'secret'; END$$"] {
        assert_eq!(ask(&mut client, sql), "");
    }
    ask(&mut client, "SELECT pg_sleep(0.05); ALTER USER app ENCRYPTED PASSWORD $a$secret$a$ VALID UNTIL 'infinity'");
    let texts = ask(&mut client, "SELECT query FROM pg_stat_statements");
    assert!(texts.contains("CREATE ROLE app PASSWORD $1") && !texts.contains("secret"), "{texts}");
    assert_eq!(ask(&mut client, "SELECT min_exec_time >= 50 FROM pg_stat_statements WHERE query ~ 'pg_sleep'"), "t");
    let dump = stdout_of(&mut tarn.program("pg_dump"));
    assert!(dump.contains("CREATE EXTENSION IF NOT EXISTS pg_stat_statements") && !dump.contains("CREATE VIEW"));
}

#[test]
fn the_http_port_speaks_tls_when_asked() {
    let (tarn, certified) = (Tarn::unstarted(), rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap());
    let (certificate, key) = (tarn.scratch().join("server.crt"), tarn.scratch().join("server.key"));
    fs::write(&certificate, certified.cert.pem()).unwrap();
    fs::write(&key, certified.signing_key.serialize_pem()).unwrap();
    let mut tarn = tarn.with("TARN_HTTP_TLS", true);
    assert!(tarn.refusal().contains("--tls-cert"));
    let tarn = tarn.with("TARN_TLS_CERT", certificate.display()).with("TARN_TLS_KEY", key.display()).started();
    let url = tarn.printed("HTTP API: ").unwrap();
    let list = |url: &str| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tarn"));
        command.env_clear().env("TARN_DATA", tarn.data()).env("SSL_CERT_FILE", &certificate);
        command.args(["tenant", "list", "--url", url]);
        command
    };
    assert!(stdout_of(&mut list(&url)).contains("default"));
    assert!(!list(&url.replace("https", "http")).output().unwrap().status.success());
}
