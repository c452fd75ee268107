//! One query on three compute nodes.

use std::thread;
use std::time::Duration;

use postgres::Client;

use super::nodes::{Cluster, Host};
use crate::analytics::{assert_explained, compare_random_queries, explain, numbers, seeds};
use crate::harness::{ask, wait_until};

const SERVICES: &[&str] = &["control", "wal", "storage", "compute", "compute", "compute"];
const ROWS: u32 = 40_000;

/// Also gives the two nodes that do not serve the session.
fn start() -> (Cluster, Client, [usize; 2]) {
    let cluster = Cluster::unstarted(SERVICES, Host::on_loopback).with("TARN_PARQUET_MIN_ROWS", 0).started();
    let [owner, helpers @ ..]: [usize; 3] = cluster.all("compute").try_into().unwrap();
    let mut client = cluster.nodes[owner].connect();
    client.batch_execute("SET tarn.executor = columnar; SET tarn.spread_min_rows = 0").unwrap();
    (cluster, client, helpers)
}

/// Each partition is a file, and there are so many that every node gets some.
fn parted_numbers(client: &mut Client) {
    let load = format!(
        "CREATE TABLE parted (n int, label text) PARTITION BY HASH (n);
        DO $$ BEGIN FOR r IN 0..39 LOOP
            EXECUTE format('CREATE TABLE part%1$s PARTITION OF parted FOR VALUES WITH (MODULUS 40, REMAINDER %1$s)', r);
        END LOOP; END $$;
        INSERT INTO parted SELECT n, md5(n::text) FROM generate_series(1, {ROWS}) n"
    );
    client.batch_execute(&load).unwrap();
    numbers(client, ROWS);
}

fn wait_for_nodes(client: &mut Client, count: usize) {
    let is_joined = |plan: String| plan.contains(&format!("Nodes: {count}")) && !plan.contains("Retries");
    wait_until("the pool", || is_joined(explain(client, "SELECT count(*) FROM parted")).then_some(()));
}

#[test]
fn three_nodes_answer_random_queries_as_the_row_executor_does() {
    for seed in seeds() {
        let (_cluster, mut client, _) = start();
        compare_random_queries(&mut client, seed + 1000, "Nodes: 3", 8);
    }
}

#[test]
fn every_node_scans_and_joins_choose_their_exchange() {
    let (_cluster, mut client, _) = start();
    parted_numbers(&mut client);
    wait_for_nodes(&mut client, 3);
    let plan = explain(&mut client, "SELECT count(*) FROM parted");
    let (_, scanned) = plan.split_once("Rows Scanned: ").expect(&plan);
    let scanned: Vec<u32> = scanned.split(' ').map_while(|node| node.split_once('=')?.1.parse().ok()).collect();
    assert!(scanned.len() == 3 && !scanned.contains(&0) && scanned.iter().sum::<u32>() == ROWS, "{plan}");
    assert!(plan.matches("Column Cache: hits=").count() == 40 && plan.contains(&format!("rows={ROWS}")), "{plan}");

    let join = "SELECT count(*), sum(a.n) FROM parted a JOIN numbers b USING (label)";
    assert_explained(&mut client, &format!("{join} WHERE b.n < 100"), &["broadcasts=1 shuffles=0"]);
    assert_explained(&mut client, join, &["broadcasts=0 shuffles=2"]);
    assert_eq!(ask(&mut client, join), "40000|800020000");
    assert_eq!(ask(&mut client, "SET tarn.query_memory = '3MB'"), "");
    assert_eq!(ask(&mut client, join), "40000|800020000");
    assert_eq!(ask(&mut client, "RESET tarn.query_memory"), "");

    // A reader may pause for longer than a node may be silent.
    let wide = "SELECT repeat(a.label, 30) FROM parted a JOIN numbers b USING (label)";
    assert_eq!(ask(&mut client, &format!("BEGIN; DECLARE c CURSOR FOR {wide}; MOVE 1 IN c; SELECT pg_sleep(6)")), "");
    assert!(!explain(&mut client, join).contains("Retries"));
    assert_eq!(client.execute("MOVE ALL IN c", &[]).unwrap(), u64::from(ROWS) - 1);
    assert_eq!(ask(&mut client, "COMMIT"), "");

    // Only the leader knows of these changes.
    assert_eq!(ask(&mut client, "BEGIN; DELETE FROM parted WHERE n > 10; UPDATE parted SET n = -n WHERE n = 10"), "");
    assert_eq!(ask(&mut client, join), "10|35");
    assert_eq!(ask(&mut client, "ROLLBACK"), "");
    for n in 1..=9 {
        assert_eq!(ask(&mut client, &format!("SELECT sum(1 / (n - {n})) FROM parted")), "22012");
    }
    for setting in ["tarn.query_nodes = 1", "tarn.spread_min_rows = 40001"] {
        assert_eq!(ask(&mut client, &format!("BEGIN; SET LOCAL {setting}")), "");
        assert!(!explain(&mut client, "SELECT count(*) FROM parted").contains("Nodes"));
        assert_eq!(ask(&mut client, "ROLLBACK"), "");
    }
}

#[test]
fn a_query_outlives_a_helper_until_it_has_given_rows() {
    let (mut cluster, mut client, [first, second]) = start();
    parted_numbers(&mut client);
    wait_for_nodes(&mut client, 3);
    let slow = "SELECT count(*), max(md5(repeat(label, 40))) FROM parted";
    let expected = ask(&mut client, slow);
    // Frozen while it works, so the query cannot end before the kill.
    thread::scope(|scope| {
        let asking = scope.spawn(|| ask(&mut client, slow));
        thread::sleep(Duration::from_millis(50));
        cluster.nodes[first].signal(libc::SIGSTOP);
        thread::sleep(Duration::from_millis(200));
        cluster.nodes[first].kill();
        assert_eq!(asking.join().unwrap(), expected);
    });
    assert!(cluster.nodes.iter().any(|node| node.output().contains("starting a query again")));
    cluster.restart(first);
    wait_for_nodes(&mut client, 3);
    cluster.nodes[first].signal(libc::SIGSTOP);
    assert_explained(&mut client, "SELECT count(*) FROM parted", &["Nodes: 2", "Retries: 1"]);

    wait_for_nodes(&mut client, 2);
    let large = "SELECT repeat(a.label, 30) FROM parted a, generate_series(1, 100)";
    assert_eq!(ask(&mut client, &format!("BEGIN; DECLARE c CURSOR FOR {large}; MOVE 1 IN c")), "");
    cluster.nodes[second].kill();
    assert_eq!(ask(&mut client, "MOVE ALL IN c"), "08006");
    assert_eq!(ask(&mut client, "ROLLBACK; SELECT count(*) FROM parted"), ROWS.to_string());
}
