//! A log of several raft groups, and databases that move between them.

use std::collections::BTreeSet;
use std::time::Duration;

use postgres::NoTls;
use serde_json::{Value, json};

use super::bank::Bank;
use super::nodes::{Cluster, Host, TOKEN};
use super::steady::Steady;
use crate::commands::json_of;
use crate::harness::{Tarn, ask, tarn_command, wait_until};
use crate::replicas::pass_on;

const DATABASE: &str = "/v1/tenants/default/databases/postgres";

/// The processes that are ready and have that group in that field.
fn holding(cluster: &Cluster, field: &str, group: u16) -> BTreeSet<usize> {
    let nodes = cluster.operator().get("/v1/nodes");
    let has_it = |node: &&Value| node[field].as_array().is_some_and(|groups| groups.contains(&group.into()));
    let found = nodes.as_array().unwrap().iter().filter(has_it).filter(|node| node["state"] == "ready");
    found.filter_map(|node| cluster.at(&node["listen"])).collect()
}

/// The database must be open.
pub fn move_to(cluster: &Cluster, group: u16) {
    wait_until("the database to move", || {
        let reply = cluster.operator().call(&format!("POST {DATABASE}/move"), json!({ "log_group": group }));
        std::thread::sleep(Duration::from_millis(100));
        (reply.json()["log_group"] == group).then_some(())
    });
}

pub fn leader_of(cluster: &Cluster, group: u16) -> usize {
    wait_until("a leader", || holding(cluster, "leads", group).pop_first())
}

#[test]
fn six_processes_make_two_groups_across_zones_and_no_transaction_notices_a_move() {
    let services = [&["control", "storage", "compute"][..], &["wal"; 6]].concat();
    let mut cluster = Cluster::unstarted(&services, Host::on_loopback);
    for (at, zone) in cluster.all("wal").into_iter().zip(["a", "a", "b", "b", "c", "c"]) {
        cluster.nodes[at].variables.push(("TARN_ZONE", zone.into()));
    }
    let cluster = cluster.started();
    wait_until("each group to have a process of its own in each zone", || {
        let [first, second] = [1, 2].map(|group| holding(&cluster, "votes_in", group));
        let is_spread = |voters: &BTreeSet<usize>| voters.iter().map(|at| (at - 3) / 2).eq(0..3);
        (is_spread(&first) && is_spread(&second) && first.is_disjoint(&second)).then_some(())
    });

    let compute = &cluster.nodes[2];
    let clients = ["a", "b"].map(|name| Steady::start(compute.connect(), name, Duration::ZERO));
    let mut primary = compute.connect();
    let mut replica = compute.login("postgres", "postgres").options("-c tarn.replica=on").connect(NoTls).unwrap();
    pass_on(&mut primary, &mut replica, "CREATE TABLE t (n int)");
    for (round, group) in (1..).zip([2, 1, 2, 1, 2]) {
        move_to(&cluster, group);
        clients.iter().for_each(Steady::wait_for_commits);
        pass_on(&mut primary, &mut replica, "INSERT INTO t VALUES (1)");
        assert_eq!(ask(&mut replica, "SELECT count(*) FROM t"), round.to_string());
    }

    // Each of these needs a commit that so far only the second group has.
    for (sql, branch) in [("CREATE BRANCH now FROM postgres", "now"), ("CHECKPOINT", "postgres")] {
        move_to(&cluster, 2);
        let count = ask(&mut primary, "INSERT INTO t VALUES (1); SELECT count(*) FROM t");
        assert_eq!(ask(&mut primary, sql), "");
        assert_eq!(
            ask(&mut compute.login("postgres", branch).connect(NoTls).unwrap(), "SELECT count(*) FROM t"),
            count
        );
    }
    clients.into_iter().for_each(Steady::finish);

    let operator = cluster.operator();
    assert_eq!(
        operator.call(&format!("POST {DATABASE}/move"), json!({ "log_group": 3 })).outcome(),
        "400 invalid_request"
    );
    let mut command = tarn_command(&[], "db");
    command.env("TARN_URL", format!("http://{}", operator.address)).env("TARN_TOKEN", TOKEN);
    assert_eq!(json_of(command.args(["move", "postgres", "--to", "1"]))["log_group"], 1);
    assert_eq!(operator.get("/v1/audit?limit=1")["items"][0]["action"], "database.move");
}

#[test]
fn a_second_group_survives_its_leader_and_its_writer_and_leaves_everything_in_the_bucket() {
    let mut cluster = Cluster::start(&["control", "storage", "compute", "compute", "wal", "wal", "wal", "wal"]);
    let mut bank = Bank::open(&cluster);
    for fault in ["freeze", "wipe", "owner"] {
        wait_until("the voters", || {
            [1, 2].iter().all(|group| holding(&cluster, "votes_in", *group).len() == 3).then_some(())
        });
        move_to(&cluster, 2);
        bank.wait_for_commits();
        let victim = if fault == "owner" { cluster.busiest("compute") } else { leader_of(&cluster, 2) };
        match fault {
            "freeze" => cluster.nodes[victim].signal(libc::SIGSTOP),
            _ => cluster.nodes[victim].wipe(),
        }
        bank.wait_for_commits();
        match fault {
            "freeze" => cluster.nodes[victim].signal(libc::SIGCONT),
            _ => cluster.spawn(victim),
        }
        cluster.nodes[victim].wait_until_ready();
    }

    // The log stops under load, so nobody has taken the last commits back from the second group.
    move_to(&cluster, 2);
    bank.wait_for_commits();
    cluster.all("wal").into_iter().for_each(|at| cluster.nodes[at].signal(libc::SIGTERM));
    cluster.all("wal").into_iter().for_each(|at| cluster.nodes[at].wait_for_clean_exit());
    cluster.nodes.iter_mut().for_each(|node| node.kill());
    bank.close();
    let alone = Tarn::unstarted().with("TARN_STORE", cluster.store().display()).started();
    let mut client = alone.connect();
    bank.audit(&mut client);
    assert_eq!(ask(&mut client, "CHECKPOINT"), "");
    let parcels = || cluster.store().join("log/parcels").read_dir().map_or(0, Iterator::count);
    wait_until("the parcels to be deleted", || (parcels() == 0).then_some(()));
}

#[test]
fn a_group_opens_for_a_new_process_and_closes_without_it() {
    let cluster = Cluster::unstarted(&["control", "storage", "compute", "wal", "wal", "wal"], Host::on_loopback);
    let mut cluster = cluster.with("TARN_REPLACE_AFTER", "3s").started();
    let mut client = cluster.nodes[2].connect();
    assert_eq!(ask(&mut client, "CREATE TABLE t AS SELECT 1"), "");
    let added = cluster.add("wal", Host::on_loopback());
    cluster.restart(added);
    move_to(&cluster, 2);
    assert_eq!(ask(&mut client, "INSERT INTO t VALUES (2)"), "");

    cluster.nodes[added].stop();
    let replicas = |at: usize| {
        let files = cluster.nodes[at].data().join("log").read_dir().unwrap();
        files.filter(|file| file.as_ref().unwrap().file_name().to_string_lossy().ends_with("-group")).count()
    };
    wait_until("the group's files to go", || (3..6).all(|at| replicas(at) == 1).then_some(()));
    // The writer has not heard of any of that.
    assert_eq!(ask(&mut client, "INSERT INTO t VALUES (3); TABLE t"), "1 2 3");
    assert_eq!(cluster.operator().get(DATABASE)["log_group"], 1);
}
