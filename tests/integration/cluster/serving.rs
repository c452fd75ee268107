//! A cluster answers as one process does, whichever node is asked.

use std::fs;

use postgres::NoTls;
use postgres::fallible_iterator::FallibleIterator;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use serde_json::{Value, json};

use super::nodes::{Cluster, Host, REDUNDANT, TOKEN, take_turn};
use crate::apps::{Lines, Receiver};
use crate::harness::{PASSWORD, Process, ask, stdout_of, tarn_command, wait_until};
use crate::processors;
use crate::replicas::pass_on;

#[test]
fn events_and_data_are_served_at_any_node_and_outlive_the_owner() {
    let mut cluster =
        Cluster::unstarted(REDUNDANT, Host::on_loopback).with("TARN_ALLOW_OUTBOUND", "127.0.0.1").started();
    let (receiver, control) = (Receiver::start(), cluster.operator().address);
    stdout_of(tarn_command(&[], "selfcheck").args(["--url", &format!("http://{control}"), "--token", TOKEN]));
    let owner = cluster.busiest("compute");
    let relay = cluster.another("compute", owner);
    let web = cluster.nodes[relay].web().with_password("postgres", PASSWORD);
    web.sql("CREATE TABLE t (n int)");
    web.ok("PUT /v1/streams/t/consumers/c", Value::Null);
    web.ok("POST /v1/webhooks", json!({ "name": "hook", "table": "t", "url": receiver.url }));
    *receiver.status.lock() = 503;
    web.sql("INSERT INTO t VALUES (1)");
    cluster.nodes[owner].kill();
    *receiver.status.lock() = 200;
    wait_until("the next owner to deliver", || receiver.events().pop());
    assert_eq!(Lines::follow(&web, "t?consumer=c").take(1), ["insert null {n:1}"]);
}

#[test]
fn every_node_serves_sessions_and_the_api() {
    let cluster = Cluster::start(REDUNDANT);
    let [owner, relay] = cluster.all("compute").try_into().unwrap();
    let (mut near, mut far) = (cluster.nodes[owner].connect(), cluster.nodes[relay].connect());
    assert_eq!(cluster.busiest("compute"), owner);
    assert_eq!(ask(&mut far, "CREATE TABLE t AS SELECT repeat('x', 3000000) AS v; LISTEN news"), "");
    assert_eq!(ask(&mut far, "TABLE t").len(), 3_000_000);
    assert_eq!(ask(&mut near, "NOTIFY news, 'hello'"), "");
    assert_eq!(far.notifications().blocking_iter().next().unwrap().unwrap().payload(), "hello");

    let cancel = far.cancel_token();
    std::thread::scope(|scope| {
        let sleeper = scope.spawn(|| ask(&mut far, "SELECT pg_sleep(600)"));
        let sleeping = "SELECT count(*) FROM pg_stat_activity WHERE query = 'SELECT pg_sleep(600)'";
        wait_until("the statement", || (ask(&mut near, sleeping) == "1").then_some(()));
        cancel.cancel_query(NoTls).unwrap();
        assert_eq!(sleeper.join().unwrap(), "57014");
    });

    // A change that has been acknowledged is known everywhere.
    assert_eq!(ask(&mut far, &format!("CREATE ROLE ann LOGIN PASSWORD '{PASSWORD}'")), "");
    assert_eq!(ask(&mut far, "CREATE BRANCH copy FROM postgres"), "");
    for at in [owner, relay] {
        let mut client = cluster.nodes[at].login("ann", "copy").connect(NoTls).unwrap();
        assert_eq!(ask(&mut client, "SELECT count(*) FROM pg_tables WHERE tablename = 't'"), "1");
    }

    let doors: Vec<_> = [cluster.all("control"), vec![owner, relay]].concat();
    for (number, at) in doors.iter().enumerate() {
        let (operator, name) = (cluster.nodes[*at].web().with_token(TOKEN), format!("tenant{number}"));
        assert_eq!(operator.new_tenant(&name).sql("CREATE TABLE t AS SELECT 7"), json!([]));
        for other in doors.iter().map(|at| cluster.nodes[*at].web()) {
            assert_eq!(other.with_password(&format!("postgres.{name}"), PASSWORD).sql("TABLE t"), json!([[7]]));
            assert_eq!(other.with_password(&format!("postgres.{name}"), "wrong").sql("TABLE t"), "401 28P01");
            assert_eq!(other.call("GET /v1/nodes", Value::Null).status, 401);
        }
        let database = format!("/v1/tenants/{name}/databases/postgres");
        assert_eq!(operator.get(&database)["state"], "active");
        operator.ok(&format!("POST {database}/suspend"), Value::Null);
        assert_eq!(operator.get(&database)["state"], "suspended");
    }
    let roles = [("control", "active"), ("control", "standby"), ("wal", "leader"), ("wal", "follower")];
    assert_eq!(roles.map(|(service, role)| cluster.in_role(service, role).len()), [1, 1, 1, 2]);
}

#[test]
fn services_talk_over_tls_and_refuse_a_stranger() {
    let mut cluster = Cluster::unstarted(&["control", "wal", "storage", "compute", "compute"], Host::on_loopback);
    let mut parameters = CertificateParams::default();
    parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(parameters, KeyPair::generate().unwrap()).unwrap();
    for node in &mut cluster.nodes {
        let key = KeyPair::generate().unwrap();
        let certificate = CertificateParams::new([node.host.ip.clone()]).unwrap().signed_by(&key, &authority).unwrap();
        let files = [
            ("TARN_CLUSTER_CA", authority.pem()),
            ("TARN_CLUSTER_CERT", certificate.pem()),
            ("TARN_CLUSTER_KEY", key.serialize_pem()),
        ];
        for (variable, text) in files {
            let path = node.data().with_file_name(variable);
            fs::write(&path, text).unwrap();
            node.variables.push((variable, path.display().to_string()));
        }
    }
    let mut cluster = cluster.started();
    assert_eq!(ask(&mut cluster.nodes[3].connect(), "CREATE TABLE t AS SELECT 1; CHECKPOINT"), "");
    let mut client = cluster.nodes[4].connect();
    for to in [4, 3] {
        cluster.operator().ok("POST /v1/tenants/default/move", json!({ "node": cluster.nodes[to].listen() }));
        assert_eq!(ask(&mut client, "TABLE t"), "1");
    }

    cluster.nodes[4].stop();
    cluster.nodes[4].variables.push(("TARN_CLUSTER_SECRET", "another-clusters-secret".into()));
    cluster.spawn(4);
    wait_until("its complaint", || cluster.nodes[4].output().contains("another TARN_CLUSTER_SECRET").then_some(()));
    assert!(!cluster.nodes[4].is_ready());
    assert_eq!(cluster.in_role("compute", "active"), [3]);
}

#[test]
fn cluster_up_starts_every_service_and_cluster_status_lists_them() {
    let (_turn, folder, ip) = (take_turn(), tempfile::tempdir().unwrap(), Host::on_loopback().ip);
    // The ports between its services are on the usual loopback address, and below those that the kernel hands out.
    let first_port = 10_000 + std::process::id() % 1000 * 20;
    let mut up = tarn_command(&[], "cluster");
    up.args(["up", "--pg-addr", &format!("{ip}:7402"), "--http-addr", &format!("{ip}:7401")]);
    up.env("TARN_DATA", folder.path().join("data")).env("TARN_FIRST_PORT", first_port.to_string());
    up.env("TARN_ADMIN_PASSWORD", PASSWORD).env("TARN_ADMIN_TOKEN", TOKEN);
    for sql in ["CREATE TABLE t AS SELECT 1; TABLE t", "TABLE t"] {
        let mut process = Process::spawn(&mut up, folder.path().join("output"));
        wait_until("the cluster", || process.output().contains("Tarn is ready, as 9 processes").then_some(()));
        let url = format!("postgresql://postgres:{PASSWORD}@{ip}:7403/postgres");
        assert_eq!(ask(&mut postgres::Client::connect(&url, NoTls).unwrap(), sql), "1");
        wait_until("all to be listed", || {
            let status = ["status", "--url", &format!("http://{ip}:7401")];
            let table = stdout_of(tarn_command(&[], "cluster").args(status).env("TARN_TOKEN", TOKEN));
            (table.matches(" ready\n").count() == 9 && table.matches("leader").count() == 1).then_some(())
        });
        processors::assert_no_child_is_bound(process.child.id(), 9);
        process.signal(libc::SIGINT);
        assert!(wait_until("it to stop", || process.child.try_wait().unwrap()).success());
    }
}

#[test]
fn a_replica_at_another_node_follows_through_the_owners_and_the_leaders_failover() {
    let mut cluster = Cluster::start(&["control", "wal", "wal", "wal", "storage", "compute", "compute"]);
    let [owner, other] = cluster.all("compute").try_into().unwrap();
    let mut primary = cluster.nodes[owner].connect();
    let mut login = cluster.nodes[other].login("postgres", "postgres");
    let mut replica = login.options("-c tarn.replica=on").connect(NoTls).unwrap();
    pass_on(&mut primary, &mut replica, "CREATE TABLE t AS SELECT 1");
    assert_eq!(ask(&mut primary, "SELECT count(*) FROM pg_stat_activity"), "1");

    let leader = cluster.busiest("wal");
    cluster.nodes[leader].kill();
    pass_on(&mut primary, &mut replica, "INSERT INTO t VALUES (2)");
    pass_on(&mut primary, &mut replica, "CHECKPOINT");
    cluster.nodes[owner].kill();
    assert_eq!(ask(&mut replica, "TABLE t"), "1 2");
    pass_on(&mut cluster.nodes[other].connect(), &mut replica, "INSERT INTO t VALUES (3)");
    assert_eq!(ask(&mut replica, "TABLE t"), "1 2 3");
}

#[test]
fn the_control_service_that_answers_lists_itself_as_active_from_the_start() {
    let cluster = Cluster::start(&["control", "control", "wal"]);
    let nodes = cluster.operator().get("/v1/nodes");
    let is_active_control = |node: &&serde_json::Value| node["service"] == "control" && node["role"] == "active";
    assert_eq!(nodes.as_array().unwrap().iter().filter(is_active_control).count(), 1, "{nodes}");
}
