//! The disks and the bucket of a cluster with two raft groups, as each release left them.

use super::groups::{leader_of, move_to};
use super::nodes::{Cluster, Host};
use crate::formats::{RELEASES, in_the_past, kept, newest, pack, unpack};
use crate::harness::{Tarn, ask};

/// The addresses are in its files, so they never change.
fn unstarted(launcher: &[String]) -> Cluster {
    let mut hosts = (1..).map(|number| Host { ip: format!("127.0.77.{number}"), launcher: launcher.to_vec() });
    Cluster::unstarted(&["control", "storage", "compute", "wal", "wal", "wal", "wal"], || hosts.next().unwrap())
}

#[test]
fn a_cluster_of_every_release_starts_again() {
    for release in RELEASES {
        let cluster = unstarted(&[]);
        unpack(&kept(release, "cluster.tar.gz"), cluster.store().parent().unwrap());
        let cluster = cluster.started();
        let mut client = cluster.nodes[2].connect();
        assert_eq!(ask(&mut client, "INSERT INTO t VALUES (4); SELECT n FROM t ORDER BY n"), "1 2 3 4");
        assert_eq!(ask(&mut client, "CHECKPOINT"), "");
    }
}

#[test]
fn its_bucket_alone_opens_too() {
    for release in RELEASES {
        let tarn = Tarn::unstarted();
        unpack(&kept(release, "cluster.tar.gz"), tarn.scratch());
        let store = tarn.scratch().join("store");
        let tarn = tarn.with("TARN_STORE", store.display()).started();
        assert_eq!(ask(&mut tarn.connect(), "SELECT n FROM t ORDER BY n"), "1 2 3");
    }
}

#[test]
#[ignore = "it writes the newest release's files"]
fn record() {
    let mut cluster = unstarted(&in_the_past()).started();
    let mut client = cluster.nodes[2].connect();
    for sql in ["CREATE TABLE t AS SELECT 1 AS n", "INSERT INTO t VALUES (2); CHECKPOINT"] {
        assert_eq!(ask(&mut client, sql), "");
        move_to(&cluster, 2);
    }
    // The second group's leader leaves this commit behind in the bucket.
    let leader = leader_of(&cluster, 2);
    assert_eq!(ask(&mut client, "INSERT INTO t VALUES (3)"), "");
    cluster.nodes[leader].stop();
    cluster.nodes.iter_mut().for_each(super::nodes::Node::kill);
    pack(cluster.store().parent().unwrap(), &newest("cluster.tar.gz"));
}
