//! The columnar engine: its answers against the row executor's, its snapshots, pruning, memory and cancelling.

use std::ops::Range;
use std::{env, thread};

use postgres::{Client, NoTls, SimpleQueryMessage};

use crate::harness::{Tarn, ask, wait_until};
use crate::random_sql::Generator;

fn start() -> (Tarn, Client) {
    let tarn = Tarn::unstarted().with("TARN_PARQUET_MIN_ROWS", 0).started();
    let mut client = tarn.connect();
    client.batch_execute("SET tarn.executor = columnar").unwrap();
    (tarn, client)
}

pub fn numbers(client: &mut Client, rows: u32) {
    let load = format!(
        "CREATE TABLE numbers (n int, label text, amount numeric(10,2));
        INSERT INTO numbers SELECT n, md5(n::text), n % 1000 / 100.0 FROM generate_series(1, {rows}) n"
    );
    client.batch_execute(&load).unwrap();
    client.batch_execute("CHECKPOINT").unwrap();
}

pub fn explain(client: &mut Client, query: &str) -> String {
    ask(client, &format!("EXPLAIN (ANALYZE, COSTS OFF, TIMING OFF, SUMMARY OFF) {query}"))
}

#[track_caller]
pub fn assert_explained(client: &mut Client, query: &str, expected: &[&str]) {
    let plan = explain(client, query);
    assert!(expected.iter().all(|part| plan.contains(part)), "{expected:?} in {plan}");
}

/// The rows, or the SQLSTATE. A failure leaves an open transaction usable.
fn answer(
    client: &mut Client,
    executor: &str,
    query: &str,
    is_ordered: bool,
    in_transaction: bool,
) -> Result<Vec<String>, String> {
    client
        .batch_execute(&format!(
            "SET tarn.executor = {executor}; {}",
            if in_transaction { "SAVEPOINT asking" } else { "" }
        ))
        .unwrap();
    let outcome =
        client.simple_query(query).map_err(|error| error.code().expect("the connection lives").code().to_owned());
    client.batch_execute(if in_transaction { "ROLLBACK TO asking" } else { "" }).unwrap();
    let show = |message: SimpleQueryMessage| match message {
        SimpleQueryMessage::Row(row) => Some(format!("{:?}", (0..row.len()).map(|at| row.get(at)).collect::<Vec<_>>())),
        _ => None,
    };
    let mut rows: Vec<String> = outcome?.into_iter().filter_map(show).collect();
    if !is_ordered {
        rows.sort();
    }
    Ok(rows)
}

/// `TARN_TEST_SEEDS` runs more.
pub fn seeds() -> Range<u64> {
    0..env::var("TARN_TEST_SEEDS").map_or(1, |count| count.parse().unwrap())
}

/// About 22 of the plans are looked at, and more than `least_marked` must show the mark.
pub fn compare_random_queries(client: &mut Client, seed: u64, mark: &str, least_marked: usize) {
    let mut generator = Generator::new(seed);
    client.batch_execute(&generator.setup()).unwrap();
    let (mut answered, mut marked) = (0, 0);
    for round in 0..12 {
        let in_transaction = round % 3 == 2;
        client.batch_execute(if round % 2 == 1 { "CHECKPOINT" } else { "" }).unwrap();
        client.batch_execute(if in_transaction { "BEGIN" } else { "" }).unwrap();
        (0..3).for_each(|_| client.batch_execute(&generator.change()).unwrap());
        for _ in 0..20 {
            let (query, is_ordered) = generator.query();
            let [expected, actual] =
                ["row", "columnar"].map(|executor| answer(client, executor, &query, is_ordered, in_transaction));
            if let (Ok(expected), Ok(actual)) = (&expected, &actual) {
                let difference = expected.iter().zip(actual).find(|pair| pair.0 != pair.1);
                assert_eq!((difference, actual.len()), (None, expected.len()), "seed {seed}, round {round}: {query}");
                answered += 1;
                marked += usize::from(answered % 10 == 0 && explain(client, &query).contains(mark));
            } else {
                assert_eq!(actual.err(), expected.err(), "seed {seed}, round {round}: {query}");
            }
        }
        client.batch_execute(if in_transaction { generator.ending() } else { "" }).unwrap();
    }
    assert!(answered > 200 && marked > least_marked, "{answered} were answered, and of a tenth {marked} show {mark}");
}

#[test]
fn both_executors_answer_random_queries_alike() {
    for seed in seeds() {
        let (_tarn, mut client) = start();
        compare_random_queries(&mut client, seed, "Engine: DataFusion", 15);
    }
}

#[test]
fn a_large_query_goes_to_the_engine_by_itself_and_a_small_one_does_not() {
    let (_tarn, mut client) = start();
    numbers(&mut client, 70_000);
    client.batch_execute("RESET tarn.executor; CREATE INDEX ON numbers (n)").unwrap();
    assert_explained(&mut client, "SELECT sum(amount) FROM numbers", &["Columnar", "Engine: DataFusion"]);
    for small in
        ["SELECT sum(amount) FROM numbers WHERE n < 50", "SELECT * FROM numbers ORDER BY n LIMIT 3", "TABLE numbers"]
    {
        assert!(!explain(&mut client, small).contains("Columnar"), "{small}");
    }
    client.batch_execute("PREPARE total AS SELECT sum(amount) FROM numbers WHERE n BETWEEN $1 AND $2").unwrap();
    assert_explained(&mut client, "EXECUTE total(1, 69000)", &["Engine: DataFusion"]);
    assert_explained(&mut client, "EXECUTE total(1, 9)", &["Index Scan"]);
    client.batch_execute("SET tarn.executor = row").unwrap();
    assert!(!explain(&mut client, "SELECT sum(amount) FROM numbers").contains("Columnar"));
}

#[test]
fn subqueries_become_joins() {
    let (_tarn, mut client) = start();
    numbers(&mut client, 100);
    let inner = "FROM numbers b WHERE b.n = a.n + 1 AND b.amount < extract(day FROM date '2026-01-01' + 1)";
    for (condition, join) in [
        (format!("EXISTS (SELECT {inner})"), "Hash Semi Join"),
        (format!("NOT EXISTS (SELECT {inner})"), "Hash Anti Join"),
        (format!("a.n > (SELECT sum(b.amount) {inner})"), "Hash Join"),
    ] {
        let plan = explain(&mut client, &format!("SELECT count(*) FROM numbers a WHERE {condition}"));
        assert!(plan.contains(join) && !plan.contains("SubPlan"), "{plan}");
    }
}

#[test]
fn files_and_row_groups_are_pruned_and_columns_are_cached() {
    let (mut tarn, mut client) = start();
    client.batch_execute("CREATE TABLE tags (tag text PRIMARY KEY); INSERT INTO tags SELECT 'tag ' || 2 * n FROM generate_series(1, 99) n").unwrap();
    numbers(&mut client, 70_000);
    client.batch_execute("INSERT INTO numbers VALUES (-1, 'patch', 0)").unwrap();
    client.batch_execute("CHECKPOINT").unwrap();
    tarn.restart();
    let client = &mut tarn.connect();
    client.batch_execute("SET tarn.executor = columnar; INSERT INTO numbers VALUES (69999, 'fresh', 0)").unwrap();
    let late = "SELECT count(*) FROM numbers WHERE n > 69000";
    let pruned = ["Parquet Files: read=1 pruned=1", "Row Groups: read=1 pruned=1", "Fresh Rows: 1", "rows=1001.00"];
    assert_explained(client, late, &[&pruned[..], &["Column Cache: hits=0 misses=1"]].concat());
    assert_explained(client, late, &["Column Cache: hits=1 misses=0", "Bucket Requests: 0"]);
    // Within the statistics' range, so only the bloom filter can tell.
    assert_explained(client, "SELECT count(*) FROM tags WHERE tag = 'tag 33'", &["Row Groups: read=0 pruned=1"]);
    assert_eq!(ask(client, "SELECT count(*) FROM tags WHERE tag = 'tag 34'"), "1");
    let joined = "SELECT count(*) FROM numbers JOIN (VALUES (5), (7)) wanted (n) USING (n)";
    assert_explained(client, joined, &["Parquet Files: read=1 pruned=1", "Engine: row executor"]);
    assert_eq!(ask(client, joined), "2");
}

#[test]
fn a_query_sees_exactly_its_snapshot() {
    let (tarn, mut writer) = start();
    numbers(&mut writer, 1000);
    let (mut reader, total) = (tarn.connect(), "SELECT count(*), sum(n) FROM numbers");
    reader.batch_execute("SET tarn.executor = columnar").unwrap();
    writer.batch_execute("DELETE FROM numbers WHERE n = 1000").unwrap();
    reader.batch_execute("BEGIN ISOLATION LEVEL REPEATABLE READ").unwrap();
    assert_eq!(ask(&mut reader, total), "999|499500");
    for step in
        ["UPDATE numbers SET n = -n WHERE n <= 10", "CHECKPOINT", "DELETE FROM numbers WHERE n > 500", "CHECKPOINT"]
    {
        writer.batch_execute(step).unwrap();
        ask(&mut writer, total);
        assert_eq!(ask(&mut reader, total), "999|499500", "after {step}");
    }
    assert_eq!(ask(&mut writer, total), "500|125140");
    reader.batch_execute("INSERT INTO numbers VALUES (5); SAVEPOINT s; DELETE FROM numbers WHERE n = 100").unwrap();
    assert_eq!(ask(&mut reader, total), "999|499405");
    assert_eq!(ask(&mut writer, total), "500|125140");
    reader.batch_execute("ROLLBACK TO s").unwrap();
    assert_eq!(ask(&mut reader, total), "1000|499505");
    reader.batch_execute("COMMIT").unwrap();
    assert_explained(&mut reader, total, &["Engine: DataFusion", "Fresh Rows: 1"]);
}

#[test]
fn a_serializable_transaction_has_read_what_the_engine_read() {
    let (tarn, mut first) = start();
    numbers(&mut first, 100);
    let mut second = tarn.connect();
    for client in [&mut first, &mut second] {
        client.batch_execute("SET tarn.executor = columnar; BEGIN ISOLATION LEVEL SERIALIZABLE").unwrap();
        client.batch_execute("INSERT INTO numbers (n) SELECT max(n) + 1 FROM numbers").unwrap();
    }
    assert_eq!([ask(&mut first, "COMMIT"), ask(&mut second, "COMMIT")], ["", "40001"]);
}

#[test]
fn a_condition_never_sees_the_rows_that_a_policy_hides() {
    let (_tarn, mut client) = start();
    numbers(&mut client, 100);
    let policy = "CREATE FUNCTION is_shown(n int) RETURNS bool STABLE LANGUAGE plpgsql AS 'BEGIN RETURN n = 0; END';
        CREATE POLICY few ON numbers USING (is_shown(n)); ALTER TABLE numbers ENABLE ROW LEVEL SECURITY;
        CREATE ROLE reader; GRANT SELECT ON numbers TO reader; SET ROLE reader";
    client.batch_execute(policy).unwrap();
    for failing in ["1 / (n - 7) > 0", "n * 9e131071 > 0", r"label LIKE 'c\'"] {
        assert_eq!(ask(&mut client, &format!("SELECT count(*) FROM numbers WHERE {failing}")), "0", "{failing}");
    }
}

#[test]
fn a_value_that_parquet_cannot_hold_is_left_to_the_row_executor() {
    let (_tarn, mut client) = start();
    numbers(&mut client, 100);
    for step in ["UPDATE numbers SET amount = 'NaN' WHERE n = 7", "CHECKPOINT"] {
        client.batch_execute(step).unwrap();
        assert_eq!(ask(&mut client, "SELECT sum(amount), max(amount) FROM numbers"), "NaN|NaN");
        assert_explained(&mut client, "SELECT sum(amount) FROM numbers", &["DataFusion declined"]);
        assert_explained(&mut client, "SELECT sum(n) FROM numbers", &["Engine: DataFusion"]);
    }
}

#[test]
fn sorts_aggregates_and_joins_spill_and_the_rest_is_refused() {
    let (_tarn, mut client) = start();
    numbers(&mut client, 40_000);
    let spilling = [
        "SELECT sum(n) FROM (SELECT n, label FROM numbers ORDER BY label || label OFFSET 39000) last",
        "SELECT count(*), sum(most) FROM (SELECT max(n) AS most FROM numbers GROUP BY label || label) groups",
        "SELECT count(*), sum(a.n - b.n) FROM numbers a JOIN numbers b ON a.label = b.label AND a.amount <= b.amount",
        "SELECT count(*) FROM numbers a WHERE NOT EXISTS (SELECT FROM numbers b WHERE b.label = a.label AND b.n > 9)",
    ];
    let unbounded = "SELECT count(spread) FROM (SELECT var_pop(n) AS spread FROM numbers GROUP BY label) groups";
    let expected = spilling.map(|query| ask(&mut client, query));
    assert_eq!(expected[1..], ["40000|800020000", "40000|0", "9"]);
    client.batch_execute("SET tarn.query_memory = '2MB'").unwrap();
    assert_eq!(spilling.map(|query| ask(&mut client, query)), expected);
    assert_eq!(ask(&mut client, unbounded), "53200");
    client.batch_execute("RESET tarn.executor").unwrap();
    assert_eq!(ask(&mut client, unbounded), "40000");
}

#[test]
fn results_stream_and_a_cancel_stops_the_engine() {
    let (tarn, mut client) = start();
    numbers(&mut client, 30_000);
    let endless = "FROM numbers a, numbers b, numbers c WHERE a.n + b.n + c.n > 0";
    assert_eq!(
        ask(
            &mut client,
            "BEGIN; DECLARE pairs CURSOR FOR SELECT 1 FROM numbers a, numbers b; FETCH 2 FROM pairs; COMMIT"
        ),
        "1 1"
    );
    let (token, mut watcher) = (client.cancel_token(), tarn.connect());
    let running = thread::spawn(move || (ask(&mut client, &format!("SELECT count(*) {endless}")), client));
    let is_running =
        "SELECT count(*) FROM pg_stat_activity WHERE state = 'active' AND query LIKE 'SELECT count(*) FROM numbers a%'";
    wait_until("the query", || (ask(&mut watcher, is_running) == "1").then_some(()));
    token.cancel_query(NoTls).unwrap();
    let (outcome, mut client) = running.join().unwrap();
    assert_eq!(outcome, "57014");
    // This would never get a thread if the other still had them all.
    assert_eq!(ask(&mut client, "SELECT count(*) FROM numbers"), "30000");
}
