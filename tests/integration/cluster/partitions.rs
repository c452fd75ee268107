//! Each process on a host of its own. One that is cut off still reaches the bucket, and clients still reach it.

use super::bank::Bank;
use super::network::Network;
use super::nodes::{Cluster, REDUNDANT};
use crate::harness::{ask, wait_until};

#[test]
fn a_leader_that_is_cut_off_is_replaced_and_rejoins() {
    Network::isolated(|mut network| {
        let mut cluster = Cluster::unstarted(REDUNDANT, || network.add_host()).started();
        let bank = Bank::open(&cluster);
        for _ in 0..2 {
            bank.wait_for_commits();
            let leader = cluster.busiest("wal");
            network.set_reachable(leader, false);
            bank.wait_for_commits();
            wait_until("another leader", || (cluster.busiest("wal") != leader).then_some(()));
            assert_eq!(ask(&mut cluster.nodes[cluster.busiest("compute")].connect(), "CHECKPOINT"), "");
            network.set_reachable(leader, true);
            wait_until("it to follow", || cluster.in_role("wal", "follower").contains(&leader).then_some(()));
            cluster.nodes[leader].wait_until_ready();
        }
        bank.audit(&mut cluster.nodes[cluster.busiest("compute")].connect());
    });
}

#[test]
fn an_owner_that_is_cut_off_answers_nothing_after_another_has_taken_over() {
    Network::isolated(|mut network| {
        let mut cluster = Cluster::unstarted(REDUNDANT, || network.add_host()).started();
        let bank = Bank::open(&cluster);
        let old = cluster.busiest("compute");
        let [mut reader, mut writer] = [(); 2].map(|()| cluster.nodes[old].connect());
        assert_eq!(ask(&mut writer, "CREATE TABLE t AS SELECT 'first' AS v"), "");
        assert_eq!(ask(&mut writer, "BEGIN; UPDATE t SET v = 'late'"), "");
        assert_eq!(ask(&mut reader, "TABLE t"), "first");

        network.set_reachable(old, false);
        let mut successor = cluster.nodes[cluster.another("compute", old)].connect();
        assert_eq!(ask(&mut successor, "UPDATE t SET v = 'second' RETURNING v"), "second");
        std::thread::scope(|scope| {
            let commit = scope.spawn(|| writer.simple_query("COMMIT"));
            assert!(reader.simple_query("TABLE t").is_err() && !cluster.nodes[old].is_ready());
            bank.wait_for_commits();
            network.set_reachable(old, true);
            assert!(commit.join().unwrap().is_err());
        });
        cluster.nodes[old].wait_until_ready();
        let mut client = cluster.nodes[old].connect();
        assert_eq!(ask(&mut client, "TABLE t"), "second");
        bank.audit(&mut client);
    });
}

#[test]
fn a_rolling_restart_under_load_loses_nothing() {
    Network::isolated(|mut network| {
        let mut cluster = Cluster::unstarted(REDUNDANT, || network.add_host()).started();
        let bank = Bank::open(&cluster);
        for at in 0..cluster.nodes.len() {
            cluster.nodes[at].stop();
            bank.wait_for_commits();
            cluster.restart(at);
        }
        bank.wait_for_commits();
        bank.audit(&mut cluster.nodes[cluster.busiest("compute")].connect());
    });
}
