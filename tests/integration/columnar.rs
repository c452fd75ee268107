//! Columnar tables: their definitions, and the expiry of their rows.

use std::fs;

use postgres::{Client, NoTls};

use crate::harness::{Tarn, ask, stdout_of, wait_until};

const METHODS: &str = "SELECT relname, amname, reloptions FROM pg_class LEFT JOIN pg_am ON pg_am.oid = relam
    WHERE relnamespace = 'public'::regnamespace AND relkind IN ('r', 'p', 'm') ORDER BY 1";

#[track_caller]
fn run(client: &mut Client, sql: &str) {
    client.batch_execute(sql).unwrap();
}

/// Whether the statement moved the table's rows to new storage.
#[track_caller]
fn rewrites(client: &mut Client, sql: &str) -> bool {
    let storage = |client: &mut Client| ask(client, "SELECT relfilenode FROM pg_class WHERE relname = 't'");
    let before = storage(client);
    run(client, sql);
    storage(client) != before
}

#[test]
fn every_way_of_making_a_table_takes_a_method_and_survives_a_dump() {
    let tarn = Tarn::start();
    let client = &mut tarn.connect();
    run(
        client,
        r#"CREATE TABLE a (id int PRIMARY KEY, "At" timestamptz) USING columnar WITH (time_key = 'At', retention = '1 year');
        INSERT INTO a VALUES (1, now()), (2, NULL);
        CREATE TABLE b USING columnar AS TABLE a;
        CREATE MATERIALIZED VIEW c USING columnar WITH (time_key = time) AS SELECT "At" AS time FROM a;
        CREATE TABLE d (LIKE a INCLUDING ALL);
        CREATE TABLE e (day date) PARTITION BY LIST (day) USING columnar;
        CREATE TABLE e1 PARTITION OF e DEFAULT WITH (time_key = day);
        CREATE TABLE e2 PARTITION OF e FOR VALUES IN (NULL) USING heap;
        SET default_table_access_method = columnar;
        SELECT 1 AS one INTO f;
        CREATE TABLE g (n int) PARTITION BY LIST (n);
        CREATE TEMPORARY TABLE h (n int)"#,
    );
    let expected =
        r#"a|columnar|{time_key=At,"retention=1 year"} b|columnar|NULL c|columnar|{time_key=time} d|heap|NULL \
        e|columnar|NULL e1|columnar|{time_key=day} e2|heap|NULL f|columnar|NULL g|NULL|NULL"#
            .replace("\\\n        ", "");
    assert_eq!(ask(client, METHODS), expected);
    assert_eq!(ask(client, "SELECT amname FROM pg_class JOIN pg_am ON pg_am.oid = relam WHERE relname = 'h'"), "heap");
    let described = stdout_of(tarn.program("psql").args(["-c", r"\d+ a"]));
    assert!(described.contains("Access method: columnar\nOptions: time_key=At, retention=1 year"), "{described}");

    let dump = tarn.scratch().join("dump.sql");
    fs::write(&dump, stdout_of(&mut tarn.program("pg_dump"))).unwrap();
    run(client, "CREATE DATABASE copy");
    stdout_of(tarn.program("psql").args(["-v", "ON_ERROR_STOP=1", "-d", "copy", "-f"]).arg(dump));
    let copy = &mut Client::connect(&tarn.url("copy"), NoTls).unwrap();
    assert_eq!(ask(copy, METHODS), expected);
    assert_eq!(ask(copy, "SELECT count(*) FROM a, b, c"), "8");
}

#[test]
fn a_table_is_rewritten_exactly_when_its_method_or_time_key_changes() {
    let mut tarn = Tarn::start();
    let client = &mut tarn.connect();
    run(client, "CREATE TABLE t (id int PRIMARY KEY, at timestamp, other date)");
    run(client, "INSERT INTO t SELECT n, now() - n * interval '1 minute', current_date FROM generate_series(1, 500) n");
    run(client, "ALTER TABLE t ADD note text DEFAULT 'old'");
    let contents = "SELECT count(*), min(note), (SELECT note FROM t WHERE id = 77) FROM t";
    for (change, is_rewrite) in [
        ("SET ACCESS METHOD columnar", true),
        ("SET ACCESS METHOD columnar", false),
        ("SET (time_key = 'at')", true),
        ("SET (retention = '30 days')", false),
        ("SET (retention = '3 days', time_key = 'at')", false),
        ("RENAME at TO moment", false),
        ("RESET (retention)", false),
        ("ALTER moment TYPE timestamptz", true),
        ("SET (time_key = other)", true),
        ("DROP moment", false),
        ("SET ACCESS METHOD heap, RESET (time_key)", true),
        ("SET (time_key = other), SET ACCESS METHOD columnar", true),
        ("RESET (time_key)", true),
    ] {
        assert_eq!(rewrites(client, &format!("ALTER TABLE t {change}")), is_rewrite, "{change}");
        run(client, "CHECKPOINT");
        assert_eq!(ask(client, contents), "500|old|old", "{change}");
    }
    assert!(!rewrites(client, "BEGIN; ALTER TABLE t SET ACCESS METHOD heap; ROLLBACK"));
    tarn.restart();
    assert_eq!(ask(&mut tarn.connect(), &format!("{contents}; {METHODS}")), "500|old|old t|columnar|NULL");
}

#[test]
fn options_that_cannot_work_are_refused() {
    let tarn = Tarn::start();
    let client = &mut tarn.connect();
    run(
        client,
        "CREATE DOMAIN moment AS timestamptz;
        CREATE TABLE t (id int PRIMARY KEY, at moment) USING columnar WITH (time_key = at, retention = '1 day');
        CREATE TABLE parent (id int PRIMARY KEY, at moment) PARTITION BY HASH (id) USING columnar;
        CREATE TABLE part PARTITION OF parent FOR VALUES WITH (MODULUS 2, REMAINDER 0) WITH (time_key = at);
        CREATE TABLE child (id int REFERENCES parent)",
    );
    let create = |options: &str| format!("CREATE TABLE wrong (n int, at date) USING columnar WITH ({options})");
    for retention in ["30", "'0 days'", "'-1 day'", "'1 month -1 day'", "infinity", "'soon'"] {
        assert_eq!(ask(client, &create(&format!("time_key = at, retention = {retention}"))), "22023", "{retention}");
    }
    for (sql, state) in [
        (&*create("retention = '1 day'"), "22023"),
        (&create("time_key = absent"), "42703"),
        (&create("time_key = n"), "42804"),
        ("CREATE TEMPORARY TABLE wrong (n int) USING columnar", "0A000"),
        ("CREATE MATERIALIZED VIEW wrong USING columnar WITH (time_key = at, retention = '1 day') AS TABLE t", "0A000"),
        ("ALTER TABLE parent SET (time_key = at)", "42809"),
        ("ALTER TABLE t SET ACCESS METHOD heap", "22023"),
        ("ALTER TABLE t RESET (time_key)", "22023"),
        ("ALTER TABLE t ALTER at TYPE text", "42804"),
        ("ALTER TABLE t DROP at CASCADE", "2BP01"),
        ("ALTER TABLE parent DROP at", "2BP01"),
        ("DROP DOMAIN moment CASCADE", "2BP01"),
        ("CREATE TABLE wrong (id int REFERENCES t)", "0A000"),
        ("ALTER TABLE part SET (retention = '1 day')", "0A000"),
        ("ALTER TABLE parent ATTACH PARTITION t FOR VALUES WITH (MODULUS 2, REMAINDER 1)", "0A000"),
        (
            "DROP TABLE child; ALTER TABLE part SET (retention = '1 day'); CREATE TABLE c (id int REFERENCES parent)",
            "0A000",
        ),
    ] {
        assert_eq!(ask(client, sql), state, "{sql}");
    }
    run(client, "ALTER TABLE parent RENAME at TO seen");
    assert_eq!(ask(client, "SELECT reloptions FROM pg_class WHERE relname = 'part'"), "{time_key=seen}");
}

#[test]
fn changes_to_a_schema_an_enum_and_a_table_overlap_without_losing_values() {
    let mut tarn = Tarn::start();
    let (first, second) = (&mut tarn.connect(), &mut tarn.connect());
    run(first, "CREATE SCHEMA s; CREATE TYPE mood AS ENUM ('sad'); CREATE DOMAIN feeling AS mood");
    run(first, "CREATE TABLE s.t (id int, felt feeling) USING columnar");
    run(first, "BEGIN ISOLATION LEVEL SERIALIZABLE; ALTER SCHEMA s RENAME TO r; ALTER TYPE mood ADD VALUE 'glad'");
    run(second, "SET lock_timeout = '10s'; ALTER TABLE s.t ADD note text");
    run(first, "COMMIT");
    run(first, "INSERT INTO r.t VALUES (1, 'glad', 'kept'); CHECKPOINT");
    tarn.restart();
    assert_eq!(ask(&mut tarn.connect(), "TABLE r.t"), "1|glad|kept");
}

#[test]
fn whole_periods_expire_with_their_index_entries_and_no_trigger_fires() {
    let tarn = Tarn::start();
    let (client, reader) = (&mut tarn.connect(), &mut tarn.connect());
    run(
        client,
        "CREATE TABLE t (id int PRIMARY KEY, at timestamptz) USING columnar WITH (time_key = at, retention = '50 days');
        CREATE INDEX ON t ((id % 7));
        CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN RAISE 'fired'; END$$;
        CREATE TRIGGER refuse BEFORE DELETE ON t EXECUTE FUNCTION refuse();
        CREATE TABLE twin AS SELECT n AS id, now() - n * interval '2 minutes' AS at FROM generate_series(1, 33000) n;
        INSERT INTO twin VALUES (-1, NULL), (-2, 'infinity'), (-3, '-infinity');
        INSERT INTO t TABLE twin",
    );
    run(client, "CHECKPOINT");
    run(reader, "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1 FROM twin LIMIT 1");
    run(client, "ALTER TABLE t SET (retention = '15 days')");
    // Midnight may pass while the rows expire.
    let kept =
        "SELECT count(*), sum(id) FROM twin WHERE at IS NULL OR at >= date_trunc('day', now() - '15 days'::interval)";
    let before = ask(client, kept);
    run(client, "VACUUM t");
    let left = ask(client, "SELECT count(*), sum(id) FROM t");
    assert!([before, ask(client, kept)].contains(&left), "{left}");
    assert_eq!(ask(reader, "SELECT count(*) FROM t; COMMIT"), "33002");
    assert_eq!(ask(client, "SET enable_seqscan = off; SELECT count(*), sum(id) FROM t WHERE id % 7 > -7"), left);
    run(client, "INSERT INTO t VALUES (33000, now())");
}

#[test]
fn expiry_passes_over_what_others_hold_and_comes_back_for_it() {
    let tarn = Tarn::start();
    let (client, holder) = (&mut tarn.connect(), &mut tarn.connect());
    run(
        client,
        "CREATE TABLE t (id int PRIMARY KEY, day date) USING columnar WITH (time_key = day, retention = '9 days')",
    );
    run(client, "INSERT INTO t SELECT n, current_date FROM generate_series(1, 3) n");
    run(holder, "BEGIN; LOCK t");
    run(client, "CHECKPOINT");
    run(holder, "ROLLBACK; BEGIN; SELECT FROM t WHERE id = 2 FOR KEY SHARE");
    run(client, "UPDATE t SET day = day - 11");
    run(client, "BEGIN; CHECKPOINT; ROLLBACK");
    assert_eq!(ask(client, "SELECT id FROM t"), "2");
    run(holder, "COMMIT");
    run(client, "CHECKPOINT");
    assert_eq!(ask(client, "SELECT id FROM t"), "");
}

#[test]
fn rows_expire_as_their_owner_whatever_the_owner_may_see() {
    let tarn = Tarn::start();
    let client = &mut tarn.connect();
    run(
        client,
        "CREATE ROLE keeper; GRANT CREATE ON SCHEMA public TO keeper; SET ROLE keeper;
        CREATE FUNCTION as_keeper(date) RETURNS int IMMUTABLE LANGUAGE sql AS $$SELECT 1 / (user = 'keeper')::int$$;
        CREATE TABLE hidden (day date) USING columnar WITH (time_key = day);
        CREATE INDEX ON hidden (as_keeper(day));
        INSERT INTO hidden VALUES ('2001-01-01'), (current_date);
        CREATE TABLE revoked USING columnar WITH (time_key = day, retention = '1 year') AS TABLE hidden;
        ALTER TABLE hidden ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY, SET (retention = '1 year');
        REVOKE ALL ON revoked FROM keeper; RESET ROLE",
    );
    run(client, "VACUUM");
    assert_eq!(ask(client, "SELECT count(*) FROM hidden; SELECT count(*) FROM revoked"), "1 1");
}

#[test]
fn rows_expire_in_the_background_after_a_definition_and_after_a_restart() {
    let mut tarn = Tarn::start();
    let expires = |client: &mut Client| {
        wait_until("rows to expire", || (ask(client, "SELECT count(*) FROM t") == "1").then_some(()));
    };
    let client = &mut tarn.connect();
    run(
        client,
        "CREATE TABLE t (at timestamp) USING columnar WITH (time_key = at, retention = '5 hours');
        INSERT INTO t VALUES (now()), (now() - interval '7 hours')",
    );
    expires(client);
    run(client, "INSERT INTO t VALUES ('2001-01-01')");
    tarn.restart();
    expires(&mut tarn.connect());
    tarn.stop();
}

#[test]
fn expired_files_are_dropped_whole_though_folds_come_between_the_deletes() {
    let tarn = Tarn::start();
    let client = &mut tarn.connect();
    run(
        client,
        "CREATE TABLE t (id int, at timestamptz) USING columnar WITH (time_key = at, retention = '50 days');
        INSERT INTO t SELECT n, date_trunc('day', now()) - interval '30 days' + n * interval '3 seconds'
            FROM generate_series(0, 57599) n;
        INSERT INTO t VALUES (-1, now())",
    );
    run(client, "CHECKPOINT");
    let written = || {
        let metrics = tarn.get("/metrics");
        ["tarn_parquet_files_written_total ", "tarn_parquet_merged_rows_total "]
            .map(|name| metrics.lines().find_map(|line| line.strip_prefix(name)).unwrap().to_owned())
    };
    let before = written();
    assert_eq!(before, ["3", "0"]);
    // The first is what an expiry leaves that has come two thirds of the way through a file.
    for (step, left) in
        [("DELETE FROM t WHERE id BETWEEN 0 AND 19999", "37601"), ("ALTER TABLE t SET (retention = '15 days')", "1")]
    {
        run(client, step);
        run(client, "CHECKPOINT");
        assert_eq!((ask(client, "SELECT count(*) FROM t").as_str(), &written()), (left, &before));
    }
}
