//! What one session keeps: savepoints, settings, cursors and its identity.

use postgres::{Client, NoTls};

use crate::harness::{Tarn, ask};

/// Runs each statement, and compares its rows or its SQLSTATE.
#[track_caller]
fn expect(client: &mut Client, script: &[(&str, &str)]) {
    for (sql, expected) in script {
        assert_eq!(ask(client, sql), *expected, "{sql}");
    }
}

#[test]
fn a_savepoint_restores_rows_schema_settings_and_cursors() {
    let script = [
        ("BEGIN; CREATE TABLE t (n int); INSERT INTO t VALUES (1); SET LOCAL work_mem = '1MB'; SAVEPOINT a", ""),
        ("ALTER TABLE t ADD m int; DELETE FROM t; SET work_mem = '2MB'; DECLARE c CURSOR FOR SELECT 1", ""),
        ("SET TRANSACTION READ ONLY; SAVEPOINT b; INSERT INTO t VALUES (2)", "25006"),
        ("RELEASE b", "25P02"),
        ("ROLLBACK TO a; TABLE t; SHOW work_mem; SHOW transaction_read_only", "1 1MB off"),
        ("FETCH c", "34000"),
        ("ROLLBACK TO b", "3B001"),
        ("ROLLBACK TO a; COMMIT; TABLE t; SELECT current_setting('work_mem') = '1MB'", "1 f"),
        ("BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT 1; SET TRANSACTION ISOLATION LEVEL READ COMMITTED", "25001"),
        ("ROLLBACK", ""),
        (
            "BEGIN ISOLATION LEVEL REPEATABLE READ; COMMIT AND CHAIN; SHOW transaction_isolation; COMMIT",
            "repeatable read",
        ),
    ];
    expect(&mut Tarn::start().connect(), &script);
}

#[test]
fn cursors_scroll_and_are_held() {
    let script = [
        ("BEGIN; DECLARE s SCROLL CURSOR WITH HOLD FOR SELECT generate_series(1, 5); FETCH 2 s", "1 2"),
        (
            "FETCH PRIOR s; FETCH LAST s; FETCH RELATIVE -2 s; FETCH 0 s; FETCH ALL s; FETCH BACKWARD 2 s",
            "1 5 3 3 4 5 5 4",
        ),
        ("DECLARE n NO SCROLL CURSOR WITH HOLD FOR SELECT generate_series(1, 5); FETCH ABSOLUTE 2 n; COMMIT", "2"),
        ("FETCH FIRST s; FETCH ABSOLUTE 9 s; FETCH BACKWARD ALL s; FETCH 2 n", "1 5 4 3 2 1 3 4"),
        ("FETCH PRIOR n", "55000"),
        ("BEGIN; DECLARE gone CURSOR WITH HOLD FOR SELECT 1; ROLLBACK; CLOSE n; SELECT name FROM pg_cursors", "s"),
        ("DECLARE late CURSOR WITH HOLD FOR SELECT 1 / (3 - n) FROM generate_series(1, 5) n", "22012"),
        ("DECLARE plain CURSOR FOR SELECT 1", "25P01"),
        ("DISCARD ALL", ""),
        ("FETCH s", "34000"),
    ];
    expect(&mut Tarn::start().connect(), &script);
}

#[test]
fn a_login_takes_its_roles_limits_and_settings() {
    let tarn = Tarn::start();
    let mut admin = tarn.connect();
    let setup = "CREATE ROLE staff; CREATE ROLE ann LOGIN PASSWORD 'secret' CONNECTION LIMIT 1 IN ROLE staff;
        CREATE ROLE bob PASSWORD 'secret'; ALTER ROLE ann SET work_mem = '3MB'; ALTER DATABASE postgres SET lock_timeout = '5s'";
    admin.batch_execute(setup).unwrap();
    let connect = |login: &str, rest: &str| {
        let outcome = Client::connect(&format!("postgresql://{login}@{}/{rest}", tarn.pg_address()), NoTls);
        outcome.map_err(|error| error.code().unwrap().code().to_owned())
    };
    for (login, database, state) in [
        ("ann:wrong", "postgres", "28P01"),
        ("nobody:secret", "postgres", "28P01"),
        ("bob:secret", "postgres", "28000"),
        ("ann:secret", "absent", "3D000"),
    ] {
        assert_eq!(connect(login, database).err().as_deref(), Some(state), "{login}");
    }
    let mut ann = connect("ann:secret", "postgres?options=-c%20lock_timeout%3D7s").unwrap();
    assert_eq!(connect("ann:secret", "postgres").err().as_deref(), Some("53300"));
    let script = [
        ("SET work_mem = '9MB'; RESET ALL; SHOW work_mem; SHOW lock_timeout", "3MB 7s"),
        ("SET ROLE staff; SELECT current_user, session_user", "staff|ann"),
        ("SET ROLE postgres", "42501"),
        ("SET SESSION AUTHORIZATION postgres", "42501"),
        ("SET session_replication_role = replica", "42501"),
        ("RESET ROLE; SELECT query FROM pg_stat_activity WHERE usename = 'postgres'", "<insufficient privilege>"),
        ("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'postgres'", "42501"),
        ("CHECKPOINT", "42501"),
    ];
    expect(&mut ann, &script);
    assert_eq!(
        ask(&mut admin, "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE usename = 'ann'"),
        "t"
    );
    assert!(ann.batch_execute("SELECT 1").is_err());
}

#[test]
fn copy_never_reaches_the_servers_files() {
    let script =
        [("CREATE TABLE t (line text)", ""), ("COPY t FROM 'file'", "0A000"), ("COPY t TO PROGRAM 'true'", "0A000")];
    expect(&mut Tarn::start().connect(), &script);
}

#[test]
fn a_query_string_is_limited_by_its_tokens_and_not_its_bytes() {
    let tarn = Tarn::start();
    let (mut client, commas) = (tarn.connect(), ",".repeat(5_000_000));
    assert_eq!(ask(&mut client, &format!("SELECT length('{commas}')")), "5000000");
    assert_eq!(ask(&mut client, &format!("SELECT {commas}")), "54000");
    assert_eq!(ask(&mut client, &format!("DO 'BEGIN {commas} END'")), "54000");
}

#[test]
fn nested_subqueries_that_repeat_their_columns_do_not_multiply_the_plan() {
    let tarn = Tarn::start();
    let nest = |inner: String, _| format!("SELECT a + b - b AS a, b * a AS b FROM ({inner}) x WHERE a > 0");
    let query = (0..40).fold("SELECT a, 1 AS b FROM generate_series(1, 1) a".to_owned(), nest);
    assert_eq!(ask(&mut tarn.connect(), &query), "1|1");
}
