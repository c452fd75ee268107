//! pyiceberg reads the bucket while Tarn is down, and finds exactly the rows of the last checkpoint.

use std::fs;
use std::process::Command;

use postgres::Client;

use crate::harness::{Minio, PASSWORD, Tarn, ask, stdout_of, tool};

struct Reader {
    store: String,
    properties: serde_json::Value,
}

impl Reader {
    fn of_folder(tarn: &Tarn) -> Self {
        Self { store: tarn.data().join("store").display().to_string(), properties: serde_json::json!({}) }
    }

    /// For each table, its columns' names and then its rows, as `ask` shows them.
    fn read(&self, database: &str, tables: &[&str]) -> Vec<String> {
        let mut python = Command::new(tool("../python/bin/python"));
        python.env_clear().env("AWS_EC2_METADATA_DISABLED", "true").env("PROPERTIES", self.properties.to_string());
        python.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/iceberg/read.py")).args([&self.store, database]);
        stdout_of(python.args(tables)).lines().map(Into::into).collect()
    }
}

/// Runs each statement as a transaction.
fn run(client: &mut Client, script: &str) {
    script.split(';').for_each(|sql| client.batch_execute(sql).unwrap_or_else(|error| panic!("{sql}: {error:?}")));
}

fn follows_changes(tarn: Tarn, reader: &Reader, rows: u32) {
    let mut tarn = tarn.with("TARN_PARQUET_MIN_ROWS", 1000);
    let stages = [
        (
            "CREATE TYPE mood AS ENUM ('sad', 'fine'); CREATE TABLE few (id int); INSERT INTO few VALUES (1);
            CREATE TABLE orders (id int PRIMARY KEY, total numeric(9, 2), mood mood, note text);
            INSERT INTO orders SELECT n, n / 7.0, 'sad', 'order ' || n FROM generate_series(1, :rows) n; CHECKPOINT;
            UPDATE orders SET total = NULL WHERE id % 100 = 0; DELETE FROM orders WHERE id % 77 = 0; CHECKPOINT;
            DELETE FROM orders WHERE id % 300 = 0; INSERT INTO orders VALUES (0, 1, 'fine', NULL);
            ALTER TYPE mood ADD VALUE 'glad'; ALTER TABLE orders DROP note, ADD empty date",
            "id,total,mood,empty",
        ),
        (
            "ALTER TABLE orders ADD kind text DEFAULT 'old', ALTER total TYPE numeric(20, 2);
            ALTER TABLE orders RENAME mood TO feeling; ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'",
            "id,total,feeling,empty,kind",
        ),
        ("TRUNCATE orders; INSERT INTO orders VALUES (3, 4, 'glad', '2024-02-29')", "id,total,feeling,empty,kind"),
        ("DELETE FROM orders", "id,total,feeling,empty,kind"),
    ];
    for (script, columns) in stages {
        tarn.restart();
        let mut client = tarn.connect();
        run(&mut client, &script.replace(":rows", &rows.to_string()));
        let expected = ["true", "id < 200 AND total >= 3.00"].map(|condition| {
            let rows = ask(&mut client, &format!("SELECT * FROM orders WHERE {condition} ORDER BY id"));
            format!("{columns} {rows}").trim_end().to_owned()
        });
        run(&mut client, "CHECKPOINT; BEGIN; DELETE FROM orders");
        tarn.kill();
        let tables = ["public.orders", "public.orders WHERE id < 200 AND total >= 3.00", "public.few"];
        let found = reader.read("postgres", &tables);
        assert!(found[0] == expected[0], "after {script}: {:.300}", found[0]);
        assert_eq!(found[1..], [&expected[1], "absent"]);
    }
}

#[test]
fn follows_updates_deletes_and_definitions_on_a_folder() {
    let tarn = Tarn::unstarted();
    let reader = Reader::of_folder(&tarn);
    // More than a row group, as positions count from the start of the file.
    follows_changes(tarn, &reader, 67_000);
}

#[test]
fn follows_updates_deletes_and_definitions_on_s3() {
    let minio = Minio::start();
    let properties = serde_json::json!({
        "s3.endpoint": format!("http://{}", minio.address),
        "s3.region": "us-east-1",
        "s3.access-key-id": "tarn",
        "s3.secret-access-key": PASSWORD,
    });
    follows_changes(Tarn::unstarted().on(&minio), &Reader { store: "s3://tarn/some/prefix".into(), properties }, 2000);
}

#[test]
fn reads_every_kind_of_column() {
    let mut tarn = Tarn::unstarted().with("TARN_PARQUET_MIN_ROWS", 0).started();
    run(
        &mut tarn.connect(),
        r#"CREATE TABLE kinds (a smallint, b bigint, c bool, d real, e float8, f numeric(1), g numeric(30, 3),
            h numeric, i date, j time, k timestamp, l timestamptz, m uuid, n bytea, o jsonb, p int[], "q.r s" text,
            _tarn_row_id int);
        INSERT INTO kinds VALUES (1, -2, true, 0.5, 'NaN', 7, -1.25, 1.50, '1969-12-31', '01:02:03.5',
            '2024-02-29 12:00', '2000-01-01 00:00+02', 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', '\x00ff', '{"x": 1}',
            '{1,NULL}', 'text', 9);
        INSERT INTO kinds (a, g) VALUES (2, 'NaN'); CREATE TABLE empty (id int); CHECKPOINT"#,
    );
    tarn.kill();
    let columns = "a,b,c,d,e,f,g,h,i,j,k,l,m,n,o,p,q.r s,_tarn_row_id";
    let first = "1|-2|True|0.5|nan|7|-1.250|1.50|1969-12-31|01:02:03.500000|2024-02-29 12:00:00|\
        1999-12-31 22:00:00+00:00|a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11|00ff|{\"x\": 1}|{1,NULL}|text|9";
    let bounded = "public.kinds WHERE b = -2 AND g = -1.250 AND i = '1969-12-31' AND k = '2024-02-29T12:00:00'";
    assert_eq!(
        Reader::of_folder(&tarn).read("postgres", &["public.kinds", bounded, "public.empty"]),
        [format!("{columns} {first} 2{}", "|NULL".repeat(17)), format!("{columns} {first}"), "id".into()]
    );
}

#[test]
fn names_follow_renames_and_drops_and_a_moved_bucket() {
    let mut tarn = Tarn::unstarted().with("TARN_PARQUET_MIN_ROWS", 0).started();
    let connect = |tarn: &Tarn, database| Client::connect(&tarn.url(database), postgres::NoTls).unwrap();
    run(&mut tarn.connect(), "CREATE DATABASE shop");
    run(
        &mut connect(&tarn, "shop"),
        "CREATE SCHEMA old; CREATE TABLE old.items AS SELECT generate_series(1, 5) id; CREATE TABLE gone (id int);
        CHECKPOINT; DELETE FROM old.items WHERE id = 2; CHECKPOINT",
    );
    tarn.stop();
    let moved = tarn.scratch().join("moved store");
    fs::rename(tarn.data().join("store"), &moved).unwrap();
    let mut tarn = tarn.with("TARN_STORE", moved.display()).started();
    run(&mut tarn.connect(), "ALTER DATABASE shop RENAME TO market");
    run(&mut connect(&tarn, "market"), "ALTER SCHEMA old RENAME TO new; DROP TABLE gone; CHECKPOINT");
    tarn.kill();
    let reader = Reader { store: moved.display().to_string(), ..Reader::of_folder(&tarn) };
    assert_eq!(reader.read("market", &["new.items", "old.items", "public.gone"]), ["id 1 3 4 5", "absent", "absent"]);
}
