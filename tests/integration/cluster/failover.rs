//! Any one process dies, freezes or loses its disk.

use postgres::NoTls;

use super::bank::Bank;
use super::nodes::{Cluster, REDUNDANT};
use crate::harness::{ask, wait_until};

/// Commits and checkpoints go on without the service's busiest process, which then comes back.
fn survives(service: &str) {
    let mut cluster = Cluster::start(REDUNDANT);
    let bank = Bank::open(&cluster);
    for fault in ["freeze", "kill", "wipe"] {
        bank.wait_for_commits();
        let victim = cluster.busiest(service);
        match fault {
            "freeze" => cluster.nodes[victim].signal(libc::SIGSTOP),
            "kill" => cluster.nodes[victim].kill(),
            _ => cluster.nodes[victim].wipe(),
        }
        bank.wait_for_commits();
        let mut client = cluster.nodes[cluster.another("compute", victim)].connect();
        assert_eq!(ask(&mut client, "CHECKPOINT"), "", "{fault}");
        // An attempt that failed may have made it.
        let create = format!("CREATE ROLE after_{fault}");
        wait_until("control", || ["", "42710"].contains(&&*ask(&mut client, &create)).then_some(()));
        bank.audit(&mut client);
        match fault {
            "freeze" => cluster.nodes[victim].signal(libc::SIGCONT),
            _ => cluster.spawn(victim),
        }
        cluster.nodes[victim].wait_until_ready();
    }
    bank.wait_for_commits();
    cluster.all("compute").into_iter().for_each(|at| bank.audit(&mut cluster.nodes[at].connect()));
}

#[test]
fn the_leader_of_the_log() {
    survives("wal");
}

#[test]
fn the_owner_of_a_database() {
    survives("compute");
}

#[test]
fn a_storage_node() {
    survives("storage");
}

#[test]
fn the_active_control_service() {
    survives("control");
}

#[test]
fn an_owner_that_thaws_neither_commits_nor_reads_what_is_stale() {
    let mut cluster = Cluster::start(&["control", "wal", "storage", "compute", "compute"]);
    let [old, new] = cluster.all("compute").try_into().unwrap();
    let [mut reader, mut writer] = [(); 2].map(|()| cluster.nodes[old].connect());
    assert_eq!(ask(&mut writer, "CREATE TABLE t AS SELECT 'first' AS v"), "");
    assert_eq!(ask(&mut writer, "BEGIN; UPDATE t SET v = 'late'"), "");
    assert_eq!((ask(&mut reader, "TABLE t"), cluster.busiest("compute")), ("first".into(), old));

    cluster.nodes[old].signal(libc::SIGSTOP);
    assert_eq!(ask(&mut cluster.nodes[new].connect(), "UPDATE t SET v = 'second' RETURNING v"), "second");
    std::thread::scope(|scope| {
        let read = scope.spawn(|| reader.simple_query("TABLE t"));
        let commit = scope.spawn(|| writer.simple_query("COMMIT"));
        cluster.nodes[old].signal(libc::SIGCONT);
        assert!(read.join().unwrap().is_err() && commit.join().unwrap().is_err());
    });
    cluster.nodes[old].wait_until_ready();
    assert_eq!(ask(&mut cluster.nodes[old].connect(), "TABLE t"), "second");
}

#[test]
fn databases_serve_wake_and_fail_over_while_control_is_away() {
    let mut cluster = Cluster::start(&["control", "wal", "storage", "compute", "compute"]);
    let [first, second] = cluster.all("compute").try_into().unwrap();
    assert_eq!(ask(&mut cluster.nodes[first].connect(), "CREATE DATABASE asleep"), "");
    let bank = Bank::open(&cluster);
    cluster.nodes[0].kill();
    bank.wait_for_commits();
    cluster.nodes[first].kill();
    bank.wait_for_commits();
    let mut client = cluster.nodes[second].login("postgres", "asleep").connect(NoTls).unwrap();
    assert_eq!(ask(&mut client, "CREATE TABLE t AS SELECT 1; CHECKPOINT; TABLE t"), "1");

    cluster.restart(0);
    assert_eq!(ask(&mut client, "CREATE ROLE later"), "");
    bank.audit(&mut cluster.nodes[second].connect());
}
