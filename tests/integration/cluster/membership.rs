//! The log's voters: replacing them, and starting again from the bucket.

use std::fs;

use super::bank::Bank;
use super::nodes::{Cluster, Host};
use crate::harness::{Tarn, ask, wait_until};

const THREE_VOTERS: &[&str] = &["control", "wal", "wal", "wal", "storage", "compute"];
const COMPUTE: usize = 5;

#[test]
fn spares_take_the_place_of_every_voter_in_turn() {
    let cluster = Cluster::unstarted(THREE_VOTERS, Host::on_loopback).with("TARN_WAL_GROUPS", 1);
    let mut cluster = cluster.with("TARN_REPLACE_AFTER", "2s").started();
    let bank = Bank::open(&cluster);
    for voter in cluster.all("wal") {
        let spare = cluster.add("wal", Host::on_loopback());
        cluster.restart(spare);
        wait_until("the spare to stand by", || cluster.in_role("wal", "standby").contains(&spare).then_some(()));
        cluster.nodes[voter].kill();
        let votes = || ["follower", "leader"].iter().any(|role| cluster.in_role("wal", role).contains(&spare));
        wait_until("the spare to vote", || votes().then_some(()));
        bank.wait_for_commits();
    }
    bank.audit(&mut cluster.nodes[COMPUTE].connect());
}

#[test]
fn a_replica_with_a_damaged_log_is_rebuilt_from_its_peers() {
    let mut cluster = Cluster::start(THREE_VOTERS);
    let bank = Bank::open(&cluster);
    bank.wait_for_commits();
    let damaged = cluster.busiest("wal");
    cluster.nodes[damaged].kill();
    for file in fs::read_dir(cluster.nodes[damaged].data().join("log")).unwrap() {
        let path = file.unwrap().path();
        let mut bytes = fs::read(&path).unwrap();
        bytes.iter_mut().skip(4096).take(8192).for_each(|byte| *byte ^= 0x55);
        fs::write(path, bytes).unwrap();
    }
    cluster.restart(damaged);
    assert!(cluster.nodes[damaged].output().contains("rebuilt from its peers"));

    // From here there is no quorum without it.
    let other = cluster.another("wal", damaged);
    cluster.nodes[other].kill();
    bank.wait_for_commits();
    bank.audit(&mut cluster.nodes[COMPUTE].connect());
}

#[test]
fn killing_every_process_at_once_loses_nothing() {
    let mut cluster = Cluster::start(THREE_VOTERS);
    let bank = Bank::open(&cluster);
    bank.wait_for_commits();
    cluster.nodes.iter_mut().for_each(|node| node.kill());
    let cluster = cluster.started();
    bank.wait_for_commits();
    bank.audit(&mut cluster.nodes[COMPUTE].connect());
}

#[test]
fn after_a_clean_stop_the_bucket_alone_starts_a_cluster_or_one_process() {
    let mut cluster = Cluster::start(THREE_VOTERS);
    let mut bank = Bank::open(&cluster);
    bank.wait_for_commits();
    bank.close();
    let stop_and_wipe = |cluster: &mut Cluster| {
        cluster.nodes.iter_mut().rev().for_each(|node| node.stop());
        cluster.nodes.iter_mut().for_each(|node| node.wipe());
    };
    stop_and_wipe(&mut cluster);
    let mut cluster = cluster.started();
    let mut client = cluster.nodes[COMPUTE].connect();
    bank.audit(&mut client);
    assert_eq!(ask(&mut client, "CREATE TABLE later AS SELECT 1"), "");
    drop(client);

    stop_and_wipe(&mut cluster);
    let alone = Tarn::unstarted().with("TARN_STORE", cluster.store().display()).started();
    bank.audit(&mut alone.connect());
    assert_eq!(ask(&mut alone.connect(), "TABLE later"), "1");
}

#[test]
fn new_replicas_start_from_the_bucket_only_when_the_operator_gives_up_the_old_disks() {
    let mut cluster = Cluster::start(&["control", "wal", "storage", "compute"]);
    assert_eq!(ask(&mut cluster.nodes[3].connect(), "CREATE TABLE t AS SELECT 1"), "");
    cluster.nodes.iter_mut().rev().for_each(|node| node.stop());
    cluster.nodes[1].wipe();
    cluster.nodes[1].host = Host::on_loopback();
    (0..2).for_each(|at| cluster.spawn(at));
    wait_until("control to say what it lacks", || cluster.nodes[0].output().contains("--from-bucket").then_some(()));
    assert!(!cluster.nodes[1].is_ready());

    cluster.nodes[0].kill();
    let cluster = cluster.with("TARN_FROM_BUCKET", true).started();
    assert_eq!(ask(&mut cluster.nodes[3].connect(), "TABLE t"), "1");
}

#[test]
fn a_blank_replica_that_cannot_write_stops_instead_of_looking_well() {
    let mut cluster = Cluster::unstarted(&["control", "wal"], Host::on_loopback);
    cluster.spawn(1);
    wait_until("the replica", || cluster.nodes[1].output().contains("is running").then_some(()));
    fs::remove_dir_all(cluster.nodes[1].data()).unwrap();
    cluster.spawn(0);
    wait_until("it to stop", || cluster.nodes[1].output().contains("the log has stopped").then_some(()));
}
