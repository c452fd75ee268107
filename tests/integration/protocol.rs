//! The protocol, message by message. The expected replies are PostgreSQL's: see [`Wire::alone`].

use crate::harness::{Tarn, ask, wait_until};
use crate::wire::{Wire, bind, bind_as, describe, execute, message, parse, query, run, sync};

fn with_table() -> Wire {
    let mut wire = Wire::alone();
    assert_eq!(wire.ask("CREATE TEMP TABLE t (id int PRIMARY KEY, note text)"), "C(CREATE TABLE) Z(I)");
    wire
}

#[test]
fn a_query_string_is_one_transaction_unless_it_says_otherwise() {
    let mut wire = with_table();
    assert_eq!(wire.ask(" ; -- nothing"), "I Z(I)");
    assert_eq!(wire.ask("INSERT INTO t VALUES (1); INSERT INTO t VALUES (1); SELECT 1"), "C(INSERT 0 1) E(23505) Z(I)");
    assert_eq!(
        wire.ask("INSERT INTO t VALUES (2); COMMIT; SELECT absent"),
        "C(INSERT 0 1) N(25P01) C(COMMIT) E(42703,42) Z(I)"
    );
    assert_eq!(wire.ask("INSERT INTO t VALUES (3); BEGIN; SAVEPOINT a"), "C(INSERT 0 1) C(BEGIN) C(SAVEPOINT) Z(T)");
    assert_eq!(wire.ask("SELECT 'é', nowhere"), "E(42703,13) Z(E)");
    assert_eq!(wire.ask("SELECT 1"), "E(25P02) Z(E)");
    assert_eq!(wire.ask("COMMIT"), "C(ROLLBACK) Z(I)");
    assert_eq!(wire.ask("SELECT id, note FROM t"), "T(id:23,note:25) D(2,NULL) C(SELECT 1) Z(I)");
}

#[test]
fn parameters_are_typed_by_their_use_and_come_as_text_or_binary() {
    let mut wire = with_table();
    let prepare =
        [parse("add", "INSERT INTO t VALUES ($1, $2) RETURNING id + 1 AS next"), describe(b'S', "add"), sync()];
    assert_eq!(wire.exchange(&prepare), "1 t(23,25) T(next:23) Z(I)");
    assert_eq!(wire.exchange(&prepare), "E(42P05) Z(I)");
    assert_eq!(wire.exchange(&[bind("", "add", &[b"1", b"a"]), execute("", 0), sync()]), "2 D(2) C(INSERT 0 1) Z(I)");
    assert_eq!(
        wire.exchange(&[bind_as("", "add", &[&[0, 0, 0, 64], b"b"], 1), describe(b'P', ""), execute("", 0), sync()]),
        r"2 T(next:23:binary) D(\x00\x00\x00A) C(INSERT 0 1) Z(I)"
    );
    assert_eq!(wire.exchange(&[bind("", "add", &[b"one", b"a"]), execute("", 0), sync()]), "E(22P02) Z(I)");
    assert_eq!(wire.exchange(&[bind("", "add", &[b"1", b"\xff"]), sync()]), "E(22021) Z(I)");
    assert_eq!(wire.exchange(&[bind("", "add", &[b"1"]), sync()]), "E(08P01) Z(I)");
    assert_eq!(wire.exchange(&[parse("", "SELECT 1; SELECT 2"), sync()]), "E(42601) Z(I)");
    assert_eq!(wire.exchange(&[run(""), describe(b'P', ""), sync()]), "1 2 I n Z(I)");
    assert_eq!(wire.ask("EXECUTE add(7, 'c')"), "T(next:23) D(8) C(INSERT 0 1) Z(I)");
}

#[test]
fn a_pipeline_commits_at_sync_and_skips_to_it_after_an_error() {
    let mut wire = with_table();
    let insert = |id: i32| run(&format!("INSERT INTO t VALUES ({id})"));
    wire.send(&[insert(1), insert(1), insert(2), sync(), insert(3), insert(4), sync()]);
    assert_eq!(wire.replies_until(b'Z'), "1 2 C(INSERT 0 1) 1 2 E(23505) Z(I)");
    assert_eq!(wire.replies_until(b'Z'), "1 2 C(INSERT 0 1) 1 2 C(INSERT 0 1) Z(I)");
    assert_eq!(wire.exchange(&[insert(5), run("DISCARD ALL"), sync()]), "1 2 C(INSERT 0 1) 1 2 E(25001) Z(I)");
    assert_eq!(wire.ask("SELECT id FROM t ORDER BY 1"), "T(id:23) D(3) D(4) C(SELECT 2) Z(I)");
}

#[test]
fn a_portal_is_read_in_parts_from_its_own_snapshot_until_its_transaction_ends() {
    let mut wire = with_table();
    wire.ask("BEGIN; INSERT INTO t VALUES (1), (2), (3)");
    let open = [parse("", "SELECT id FROM t ORDER BY id"), bind("p", "", &[]), execute("p", 1), sync()];
    assert_eq!(wire.exchange(&open), "1 2 D(1) s Z(T)");
    assert_eq!(wire.ask("DELETE FROM t WHERE id = 3; FETCH p"), "C(DELETE 1) T(id:23) D(2) C(FETCH 1) Z(T)");
    assert_eq!(wire.exchange(&[execute("p", 1), execute("p", 1), sync()]), "D(3) s C(SELECT 0) Z(T)");
    let change = [
        parse("", "DELETE FROM t RETURNING note"),
        bind("q", "", &[]),
        execute("q", 1),
        run("TABLE t"),
        execute("q", 0),
        sync(),
    ];
    assert_eq!(wire.exchange(&change), "1 2 D(NULL) s 1 2 C(SELECT 0) D(NULL) C(DELETE 1) Z(T)");
    wire.ask("COMMIT");
    assert_eq!(wire.exchange(&[execute("p", 0), sync()]), "E(34000) Z(I)");
}

#[test]
fn a_prepared_statement_follows_ddl_but_keeps_its_columns() {
    let mut wire = with_table();
    wire.exchange(&[parse("all", "SELECT * FROM t"), sync()]);
    wire.ask("DROP TABLE t; CREATE TEMP TABLE t AS SELECT 9 AS id, 'new' AS note");
    let again = [bind("", "all", &[]), execute("", 0), sync()];
    assert_eq!(wire.exchange(&again), "2 D(9,new) C(SELECT 1) Z(I)");
    assert_eq!(wire.exchange(&[run("SELECT * FROM t"), sync()]), "1 2 D(9,new) C(SELECT 1) Z(I)");
    wire.ask("ALTER TABLE t DROP note");
    assert_eq!(wire.exchange(&again), "E(0A000) Z(I)");
    assert_eq!(wire.exchange(&[run("SELECT * FROM t"), sync()]), "1 2 D(9) C(SELECT 1) Z(I)");
}

#[test]
fn a_repeated_statement_means_the_same_whatever_its_literals() {
    let mut wire = with_table();
    for id in 1..8 {
        assert_eq!(wire.ask(&format!("INSERT INTO t VALUES ('{id}', 'it''s {id}')")), "C(INSERT 0 1) Z(I)");
        assert_eq!(
            wire.ask(&format!("SELECT note FROM t WHERE id = {id}")),
            format!(r"T(note:25) D(it\'s {id}) C(SELECT 1) Z(I)")
        );
        let grouped = format!("SELECT id + {id} AS n FROM t WHERE id < 2 GROUP BY id + {id}");
        assert_eq!(wire.ask(&grouped), format!("T(n:23) D({}) C(SELECT 1) Z(I)", id + 1));
    }
    for _ in 0..8 {
        let sets = "SELECT id + 1 AS n FROM t WHERE id = 1 GROUP BY GROUPING SETS (id + 1, id) ORDER BY id";
        assert_eq!(wire.ask(sets), "T(n:23) D(NULL) D(2) C(SELECT 2) Z(I)");
    }
    assert_eq!(wire.ask("INSERT INTO t VALUES ('x', 'y')"), "E(22P02,23) Z(I)");
    assert_eq!(wire.ask("SELECT note FROM t WHERE id = 5000000000"), "T(note:25) C(SELECT 0) Z(I)");
    wire.ask("ALTER TABLE t ALTER id TYPE text");
    assert_eq!(wire.ask("INSERT INTO t VALUES ('x', 'y')"), "C(INSERT 0 1) Z(I)");
    assert_eq!(wire.ask("SELECT note FROM t WHERE id = 1"), "E(42883,29) Z(I)");
}

#[test]
fn copy_goes_both_ways_and_a_failed_one_leaves_nothing() {
    let mut wire = with_table();
    let (data, done) = (|text: &str| message(b'd', &[text.as_bytes()]), message(b'c', &[]));
    let start = query("COPY t FROM STDIN");
    assert_eq!(wire.exchange(&[start.clone(), data("1\ta,"), data("b\n2\t\\N\n"), done.clone()]), "G C(COPY 2) Z(I)");
    assert_eq!(wire.exchange(&[start.clone(), data("3\tc\n4\n"), done.clone()]), "G E(22P04) Z(I)");
    assert_eq!(wire.exchange(&[start, data("3\tc\n"), message(b'f', &[b"no\0"])]), "G E(57014) Z(I)");
    let lenient = run("COPY t FROM STDIN (FORMAT csv, HEADER match, ON_ERROR ignore) WHERE id <> 6");
    assert_eq!(
        wire.exchange(&[lenient, sync(), data("id,note\nx,y\n5,\"\"\n6,z"), done, sync()]),
        "1 2 G N(00000) C(COPY 1) Z(I)"
    );
    assert_eq!(
        wire.ask("COPY t TO STDOUT CSV HEADER"),
        r#"H d(id,note\n) d(1,\"a,b\"\n) d(2,\n) d(5,\"\"\n) c C(COPY 3) Z(I)"#
    );
}

#[test]
fn settings_and_notifications_are_reported_once_they_hold() {
    let mut wire = Wire::alone();
    assert_eq!(
        wire.ask("BEGIN; SET application_name = 'a'; LISTEN c; NOTIFY c, 'x'"),
        "C(BEGIN) C(SET) C(LISTEN) C(NOTIFY) S(application_name,a) Z(T)"
    );
    assert_eq!(wire.ask("ROLLBACK"), "C(ROLLBACK) S(application_name,) Z(I)");
    assert_eq!(wire.ask("NOTIFY c, 'y'; NOTIFY c, 'y'; LISTEN c"), "C(NOTIFY) C(NOTIFY) C(LISTEN) A(c,y) Z(I)");
}

#[test]
fn timeouts_end_the_statement_or_the_session() {
    let mut wire = Wire::alone();
    wire.ask("SET statement_timeout = 200");
    assert_eq!(wire.ask("SELECT pg_sleep(1000)"), "T(pg_sleep:2278) E(57014) Z(I)");
    wire.ask("RESET ALL; BEGIN; SET idle_in_transaction_session_timeout = 10");
    assert_eq!(wire.replies_until(b'Z'), "E(25P03) EOF");
    let mut wire = Wire::alone();
    wire.ask("SET transaction_timeout = 200");
    assert_eq!(wire.ask("SELECT pg_sleep(1000)"), "T(pg_sleep:2278) E(25P04) EOF");
}

#[test]
fn a_broken_frame_ends_the_connection_and_a_wrong_one_does_not() {
    let mut wire = Wire::alone();
    assert_eq!(wire.exchange(&[message(b'Q', &[b"SELECT '\xff'\0"])]), "E(22021) Z(I)");
    assert_eq!(wire.exchange(&[message(b'B', &[b"\0"]), sync()]), "E(08P01) Z(I)");
    assert_eq!(wire.exchange(&[message(b'?', &[])]), "E(08P01) EOF");
}

#[test]
fn only_the_right_key_cancels_a_statement() {
    let tarn = Tarn::start();
    let mut watcher = tarn.connect();
    for minor_version in [0, 2] {
        let mut wire = Wire::connect(&tarn.pg_address(), minor_version);
        let mut is_running =
            || ask(&mut watcher, "SELECT state FROM pg_stat_activity WHERE query LIKE 'WITH%'") == "active";
        wire.send(&[query("WITH RECURSIVE r (n) AS (SELECT 1 UNION ALL SELECT n FROM r) SELECT count(*) FROM r")]);
        wait_until("the query to start", || is_running().then_some(()));
        wire.cancel(false);
        assert!(is_running());
        wire.cancel(true);
        assert_eq!(wire.replies_until(b'Z'), "T(count:20) E(57014) Z(I)");
        wire.cancel(true);
        assert_eq!(wire.ask("SELECT count(*) FROM generate_series(1, 1000)"), "T(count:20) D(1000) C(SELECT 1) Z(I)");
    }
}

#[test]
fn a_result_waits_for_its_reader_and_ends_with_it() {
    let tarn = Tarn::start();
    let (mut watcher, mut wire) = (tarn.connect(), Wire::connect(&tarn.pg_address(), 0));
    ask(&mut watcher, "CREATE SEQUENCE produced");
    wire.send(&[query("SELECT nextval('produced'), repeat('x', 100000), generate_series(1, 1000000000000)")]);
    wire.replies_until(b'D');
    let mut produced = String::new();
    wait_until("the result to stall", || {
        let before = std::mem::replace(&mut produced, ask(&mut watcher, "SELECT last_value FROM produced"));
        (before == produced).then_some(())
    });
    assert!(produced.parse::<u32>().unwrap() < 1000, "{produced} rows were made for a client that read one");
    drop(wire);
    wait_until("the session to end", || {
        (ask(&mut watcher, "SELECT count(*) FROM pg_stat_activity") == "1").then_some(())
    });
}
