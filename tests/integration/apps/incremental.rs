//! Incremental views, against their own queries.

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::*;

const QUERIES: [&str; 5] = [
    "SELECT k, n * 2 AS twice FROM t WHERE f > 0",
    "SELECT id, s FROM t",
    "SELECT k, count(*) AS rows, count(n), sum(n), avg(n), min(s), max(n), bool_or(f > 1) FROM t GROUP BY k",
    "SELECT time_bucket(10, id) AS bucket, sum(f), avg(id) FILTER (WHERE k = 1) FROM t GROUP BY 1 HAVING count(*) > 2",
    "SELECT count(*), sum(id) + max(k) AS mixed FROM t WHERE s <> 'b'",
];

fn assert_current(client: &mut Client, after: &str) {
    for (number, query) in QUERIES.iter().enumerate() {
        let rows = |source: &str| format!("SELECT r::text FROM ({source}) r ORDER BY 1");
        assert_eq!(ask(client, &rows(&format!("TABLE v{number}"))), ask(client, &rows(query)), "{query} after {after}");
    }
}

fn create(client: &mut Client) {
    run(
        client,
        "CREATE TABLE t (id serial PRIMARY KEY, k int, n numeric, f float8, s text); INSERT INTO t (k) VALUES (1)",
    );
    for (number, query) in QUERIES.iter().enumerate() {
        run(client, &format!("CREATE MATERIALIZED VIEW v{number} WITH (incremental) AS {query}"));
    }
    run(client, "CREATE UNIQUE INDEX ON v1 (id)");
}

fn change(random: &mut SmallRng) -> String {
    let mut pick = |options: &[&'static str]| options[random.random_range(0..options.len())];
    let (k, n, s) =
        (pick(&["1", "2", "3", "NULL"]), pick(&["1.5", "-2.25", "7", "NULL", "'NaN'"]), pick(&["'a'", "'b'", "NULL"]));
    let (f, some) =
        (pick(&["0.5", "-3", "1024.25", "NULL", "'Infinity'"]), pick(&["id % 3 = 0", "id % 5 = 1", "k = 2"]));
    match random.random_range(0..5) {
        0 | 1 => format!("INSERT INTO t (k, n, f, s) SELECT {k}, {n}, {f}, {s} FROM generate_series(1, 3)"),
        2 => format!("UPDATE t SET k = {k}, s = {s} WHERE {some}"),
        3 => format!(
            "DO $$ BEGIN UPDATE t SET n = {n}; PERFORM 1 / 0; EXCEPTION WHEN division_by_zero THEN UPDATE t SET f = {f} WHERE {some}; END $$"
        ),
        _ => format!("DELETE FROM t WHERE {some}"),
    }
}

#[test]
fn views_equal_their_queries_after_any_changes() {
    let (mut tarn, mut client, _) = start();
    let mut random = SmallRng::seed_from_u64(1);
    create(&mut client);
    for step in 0..120 {
        let sql = match step % 40 {
            11 => "CHECKPOINT".to_owned(),
            17 => format!("BEGIN; {}; ROLLBACK", change(&mut random)),
            23 => "REFRESH MATERIALIZED VIEW v2; REFRESH MATERIALIZED VIEW CONCURRENTLY v1".to_owned(),
            39 => "TRUNCATE t".to_owned(),
            _ => change(&mut random),
        };
        run(&mut client, &sql);
        if step == 60 {
            tarn.restart();
            client = tarn.connect();
        }
        assert_current(&mut client, &sql);
    }
}

#[test]
fn concurrent_writers_leave_them_right() {
    let (tarn, mut client, _) = start();
    create(&mut client);
    std::thread::scope(|scope| {
        for (seed, mut writer) in (0..4).map(|seed| (seed, tarn.connect())) {
            scope.spawn(move || {
                let (mut random, level) =
                    (SmallRng::seed_from_u64(seed), ["read committed", "repeatable read"][seed as usize % 2]);
                run(&mut writer, &format!("SET default_transaction_isolation = '{level}'; SET deadlock_timeout = 10"));
                for _ in 0..30 {
                    let outcome = ask(&mut writer, &change(&mut random));
                    assert!(["", "40001", "40P01"].contains(&&*outcome), "{outcome}");
                }
            });
        }
    });
    assert_current(&mut client, "concurrent changes");
}

#[test]
fn a_change_reads_no_other_rows_and_what_cannot_be_kept_is_refused() {
    let (tarn, mut client, web) = start();
    new_role(&mut client, &web, "reader");
    create(&mut client);
    run(&mut client, "INSERT INTO t (k, n) SELECT 1, n FROM generate_series(1, 3000) n; DELETE FROM t WHERE id = 1");
    let rows_read = || {
        let metrics = tarn.get("/metrics");
        let line = metrics.lines().find(|line| line.starts_with("tarn_database_rows_read_total")).unwrap();
        line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()
    };
    let before = rows_read();
    assert_eq!(ask(&mut client, "DELETE FROM t WHERE id = 3001; SELECT max FROM v2"), "2999");
    assert!(rows_read() - before < 20);
    let unfit = [
        "SELECT now() FROM t",
        "SELECT t.id FROM t, t AS u",
        "SELECT count(DISTINCT k) FROM t",
        "SELECT string_agg(s, '') FROM t",
    ];
    for query in
        unfit.into_iter().chain(["SELECT id FROM t LIMIT 1", "SELECT t FROM t", "SELECT (SELECT 1) FROM t", "TABLE v1"])
    {
        assert_eq!(
            ask(&mut client, &format!("CREATE MATERIALIZED VIEW w WITH (incremental) AS {query}")),
            "0A000",
            "{query}"
        );
    }
    run(&mut client, "GRANT SELECT ON t TO reader; GRANT CREATE ON SCHEMA public TO reader; SET ROLE reader");
    assert_eq!(ask(&mut client, "CREATE MATERIALIZED VIEW w WITH (incremental) AS SELECT id FROM t"), "42501");
}
