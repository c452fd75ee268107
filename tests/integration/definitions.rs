//! What `pg_dump` and `psql` make of the catalog, and that it outlives the process.

use std::path::Path;

use crate::harness::{Tarn, ask, stdout_of, wait_until};

/// Scripts that leave behind objects of every kind. Some of their statements fail on purpose.
const SCRIPTS: [&str; 6] = [
    "catalog/expressions",
    "catalog/relations",
    "catalog/view_definitions",
    "ddl/alter_table",
    "ddl/types",
    "ddl/views",
];

const PARTITIONS: &str = "
    CREATE EXTENSION citext;
    CREATE ROLE reader;
    CREATE TABLE log (
        id int GENERATED ALWAYS AS IDENTITY, day date, who citext CHECK (who <> ''), PRIMARY KEY (id, day)
    ) PARTITION BY RANGE (day);
    CREATE TABLE log_old PARTITION OF log FOR VALUES FROM (MINVALUE) TO ('2020-01-01');
    CREATE TABLE log_rest PARTITION OF log DEFAULT;
    CREATE INDEX ON log (who);
    GRANT SELECT (day), INSERT ON log TO reader;
    ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO reader;
    INSERT INTO log (day, who) VALUES ('2019-01-01', 'Ann'), ('2021-01-01', 'Bo')";

fn load(tarn: &Tarn, database: &str, script: &str) {
    ask(&mut tarn.connect(), &format!("CREATE DATABASE {database}"));
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/sql/{script}.sql"));
    stdout_of(tarn.program("psql").args(["--dbname", database, "--file"]).arg(path));
}

/// Without the positions of sequences, which a kill moves forward.
fn dump(tarn: &Tarn, database: &str) -> String {
    let dumped = stdout_of(tarn.program("pg_dump").args(["--restrict-key=fixed", database]));
    dumped.split_inclusive('\n').filter(|line| !line.starts_with("SELECT pg_catalog.setval")).collect()
}

/// Restores a dump into a new database, and dumps that.
fn dump_of_copy(tarn: &Tarn, dumped: &str, copy: &str) -> String {
    let path = tarn.scratch().join("dump.sql");
    std::fs::write(&path, dumped).unwrap();
    ask(&mut tarn.connect(), &format!("CREATE DATABASE {copy}"));
    stdout_of(tarn.program("psql").args(["--set=ON_ERROR_STOP=1", "--dbname", copy, "--file"]).arg(path));
    dump(tarn, copy)
}

#[test]
fn every_definition_survives_a_kill_and_a_dump() {
    let mut tarn = Tarn::start();
    ask(&mut tarn.connect(), PARTITIONS);
    let mut databases = vec!["postgres".to_owned()];
    for (number, script) in SCRIPTS.iter().enumerate() {
        databases.push(format!("original_{number}"));
        load(&tarn, &databases[number + 1], script);
    }
    let before: Vec<String> = databases.iter().map(|database| dump(&tarn, database)).collect();
    tarn.kill();
    tarn.restart();
    for (database, before) in databases.iter().zip(before) {
        assert!(before.contains("CREATE TABLE public."), "{before}");
        assert_eq!(dump(&tarn, database), before);
        // Binding a printed expression again may add casts, as it does in PostgreSQL. After that nothing changes.
        let first = dump_of_copy(&tarn, &before, &format!("{database}_first"));
        assert_eq!(first.lines().count(), before.lines().count());
        assert_eq!(dump_of_copy(&tarn, &first, &format!("{database}_second")), first);
    }
}

#[test]
fn psql_lists_and_describes_objects() {
    let tarn = Tarn::start();
    ask(&mut tarn.connect(), PARTITIONS);
    let run = |command: &str| stdout_of(tarn.program("psql").args(["--no-align", "--command", command]));
    for (command, expected) in [
        (r"\dt+", "public|log|partitioned table|postgres|permanent"),
        (r"\d log", "\"log_pkey\" PRIMARY KEY, btree (id, day)"),
        (r"\d+ log", "log_old FOR VALUES FROM (MINVALUE) TO ('2020-01-01')"),
        (r"\d+ log_old", "Partition constraint: ((day IS NOT NULL) AND (day < '2020-01-01'::date))"),
        (r"\d log_who_idx", "btree, for table \"public.log\""),
        (r"\d log_id_seq", "Sequence for identity column: public.log.id"),
        (r"\dP+", "public|log|postgres|partitioned table"),
        (r"\dp log", "reader=a/postgres"),
        (r"\ddp", "reader=r/postgres"),
        (r"\du+", "reader|Cannot login"),
        (r"\dn+", "public|pg_database_owner"),
        (r"\dx", "citext|1.8"),
        (r"\dT+", "public|citext"),
        (r"\df+ length", "pg_catalog|length|integer|text"),
        (r"\l+", "postgres|postgres|UTF8"),
    ] {
        let output = run(command);
        assert!(output.contains(expected), "{command} does not show {expected}:\n{output}");
    }
}

#[test]
fn an_index_built_concurrently_has_the_rows_written_meanwhile() {
    let tarn = Tarn::start();
    let (mut builder, mut slow, mut quick) = (tarn.connect(), tarn.connect(), tarn.connect());
    ask(&mut quick, "CREATE TABLE t AS SELECT n AS id, n AS code FROM generate_series(1, 1000) n");
    ask(&mut slow, "BEGIN; UPDATE t SET code = 3 - code WHERE id <= 2");
    let building = std::thread::spawn(move || ask(&mut builder, "CREATE UNIQUE INDEX CONCURRENTLY ON t (code)"));
    let has_begun = "SELECT count(*) FROM pg_locks WHERE mode = 'ShareUpdateExclusiveLock'";
    wait_until("the build to begin", || (ask(&mut quick, has_begun) == "1").then_some(()));
    // The build waits for the open transaction, and these wait for neither.
    ask(
        &mut quick,
        "INSERT INTO t VALUES (1001, 1001); DELETE FROM t WHERE id = 5; UPDATE t SET code = 5 WHERE id = 6",
    );
    ask(&mut slow, "COMMIT");
    building.join().unwrap();
    let by_code =
        "SELECT array_agg((SELECT id FROM t WHERE code = wanted)) FROM unnest('{1,2,5,6,1001}'::int[]) wanted";
    assert!(ask(&mut quick, &format!("EXPLAIN {by_code}")).contains("t_code_idx"));
    assert_eq!(ask(&mut quick, by_code), "{2,1,6,NULL,1001}");
    assert!(quick.batch_execute("INSERT INTO t VALUES (0, 1001)").is_err());
    ask(&mut quick, "INSERT INTO t VALUES (0, 6)");
}

#[test]
fn an_exclusion_constraint_holds_between_transactions() {
    let tarn = Tarn::start();
    let (mut first, mut second, mut watcher) = (tarn.connect(), tarn.connect(), tarn.connect());
    ask(&mut first, "CREATE TABLE t (span int4range, EXCLUDE USING gist (span WITH &&))");
    ask(&mut first, "BEGIN; INSERT INTO t VALUES ('[1,5)')");
    let racing = std::thread::spawn(move || second.batch_execute("INSERT INTO t VALUES ('[4,9)')").unwrap_err());
    let is_waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted";
    wait_until("the second insert to wait", || (ask(&mut watcher, is_waiting) == "1").then_some(()));
    ask(&mut first, "COMMIT");
    assert_eq!(racing.join().unwrap().code().map(|state| state.code()), Some("23P01"));
}

#[test]
fn the_collation_of_a_computed_column_is_refused_and_not_guessed() {
    let tarn = Tarn::start();
    let client = &mut tarn.connect();
    client.batch_execute("CREATE TABLE words (word text)").unwrap();
    for value in ["max(word COLLATE \"C\")", "percentile_disc(1) WITHIN GROUP (ORDER BY word COLLATE \"POSIX\")"] {
        assert_eq!(ask(client, &format!("SELECT pg_collation_for({value}) FROM words")), "0A000");
    }
    assert_eq!(ask(client, "SELECT pg_collation_for(max(word) COLLATE \"C\") FROM words"), "\"C\"");
}

#[test]
fn a_function_of_a_missing_feature_is_told_from_a_typo() {
    let tarn = Tarn::start();
    let client = &mut tarn.connect();
    let calls = ["pg_export_snapshot()", "pg_switch_wal()", "pg_create_logical_replication_slot('s', 'pgoutput')"];
    for call in calls.into_iter().chain(["to_ascii('a')", "pg_restore_relation_stats('relname', 't')"]) {
        assert_eq!(ask(client, &format!("SELECT {call}")), "0A000", "{call}");
    }
    assert_eq!(ask(client, "SELECT pg_sleeep(0)"), "42883");
}
