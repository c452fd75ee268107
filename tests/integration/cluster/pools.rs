//! Pools of compute nodes, with the local launcher.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use postgres::NoTls;
use serde_json::{Value, json};
use tarn_control::pools::LocalLauncher;

use super::nodes::{Cluster, Host, TOKEN};
use super::steady::Steady;
use crate::commands::{assert_refused, json_of};
use crate::harness::{PASSWORD, Tarn, ask, stdout_of, tarn_command, wait_until};
use crate::processors;
use crate::terraform::Workspace;
use crate::web::Web;

/// A cluster that also stops the nodes which it has launched.
struct Launching {
    cluster: Cluster,
    folder: PathBuf,
}

impl Launching {
    fn start(services: &[&'static str]) -> Self {
        Self::with_cores(services, 1)
    }

    fn with_cores(services: &[&'static str], cores: u32) -> Self {
        let cluster = Cluster::unstarted(services, Host::on_loopback).with("TARN_CORES", cores);
        let folder = cluster.store().with_file_name("launched");
        let cluster = cluster.with("TARN_LAUNCHER", "local").with("TARN_LAUNCH_DIR", folder.display()).started();
        Self { cluster, folder }
    }

    fn launched(&self) -> usize {
        self.folder.read_dir().unwrap().count()
    }
}

impl Drop for Launching {
    fn drop(&mut self) {
        self.cluster.all("control").into_iter().for_each(|at| self.cluster.nodes[at].kill());
        wait_until("the launched nodes to stop", || (!LocalLauncher::stop_all(&self.folder).unwrap()).then_some(()));
    }
}

fn command(operator: &Web, words: &str) -> Command {
    let (subcommand, rest) = words.split_once(' ').unwrap();
    let mut command = tarn_command(&[], subcommand);
    command.env("TARN_URL", format!("http://{}", operator.address)).env("TARN_TOKEN", TOKEN).args(rest.split(' '));
    command
}

fn owner(operator: &Web, tenant: &str) -> Value {
    operator.get(&format!("/v1/tenants/{tenant}/databases/postgres"))["node"].take()
}

pub fn await_pool(operator: &Web, name: &str, what: &str, is_there: impl Fn(&Value) -> bool) -> Value {
    wait_until(what, || {
        std::thread::sleep(Duration::from_millis(100));
        Some(operator.call(&format!("GET /v1/pools/{name}"), Value::Null).json()).filter(&is_there)
    })
}

#[test]
fn a_pool_grows_under_load_and_shrinks_afterwards_and_no_transaction_fails() {
    let launching = Launching::start(&["control", "wal", "storage", "compute"]);
    let (operator, door) = (launching.cluster.operator(), &launching.cluster.nodes[3]);
    let clients = ["ann", "bob"].map(|tenant| {
        operator.new_tenant(tenant);
        let client = door.login(&format!("postgres.{tenant}"), "postgres").connect(NoTls).unwrap();
        Steady::start(client, "app", Duration::from_millis(400))
    });
    // The watermarks are low because other tests take their share of the machine.
    let policy = "--min 1 --max 2 --high 8 --low 4 --grow-after 2s --shrink-after 2s";
    stdout_of(&mut command(&operator, &format!("pool set shared {policy}")));

    clients.iter().for_each(|client| client.set_heavy(true));
    let has_one_each = |pool: &Value| pool["nodes"].as_array().unwrap().iter().all(|node| node["tenant_count"] == 1);
    await_pool(&operator, "shared", "the tenants to spread", |pool| pool["node_count"] == 2 && has_one_each(pool));
    assert_ne!(owner(&operator, "ann"), owner(&operator, "bob"));
    clients.iter().for_each(Steady::wait_for_commits);

    clients.iter().for_each(|client| client.set_heavy(false));
    let pool = await_pool(&operator, "shared", "the pool to shrink", |pool| pool["nodes"][1].is_null());
    wait_until("the node to be cleared away", || (launching.launched() == 0).then_some(()));
    assert_eq!([owner(&operator, "ann"), owner(&operator, "bob")], [door.listen(), door.listen()]);
    assert!(pool["node_seconds"].as_u64() > Some(0) && pool["trouble"].is_null(), "{pool}");
    clients.into_iter().for_each(Steady::finish);
}

#[test]
fn a_node_launched_beside_others_binds_no_core_to_a_processor() {
    let mut launching = Launching::with_cores(&["control", "wal", "storage"], processors::count());
    let operator = launching.cluster.operator();
    stdout_of(&mut command(&operator, "pool set shared --min 1 --max 1"));
    await_pool(&operator, "shared", "a node", |pool| pool["nodes"][0]["state"] == "ready");
    processors::assert_no_child_is_bound(launching.cluster.nodes[0].pid(), 1);
}

#[test]
fn a_tenant_is_served_by_its_own_pool_which_outlasts_control() {
    let mut launching = Launching::start(&["control", "control", "wal", "storage", "compute"]);
    let (operator, door) = (launching.cluster.operator(), &launching.cluster.nodes[4]);
    let shared_node = door.listen();
    operator.new_tenant("acme");
    let client = door.login("postgres.acme", "postgres").connect(NoTls).unwrap();
    let client = Steady::start(client, "app", Duration::from_millis(50));

    let created = json_of(&mut command(&operator, "pool create fast -t acme --max 1 --address acme.example.com:5432"));
    assert_eq!((&created["tenant"], &created["min_nodes"]), (&json!("acme"), &json!(1)));
    let pool = await_pool(&operator, "fast", "the tenant to move", |pool| pool["nodes"][0]["tenant_count"] == 1);
    let node = &pool["nodes"][0];
    assert_eq!(owner(&operator, "acme"), node["listen"]);
    assert_eq!(operator.get("/v1/tenants/acme")["address"], "acme.example.com:5432");
    assert_refused(
        &mut command(&operator, &format!("tenant move acme --to {shared_node}")),
        "not a ready node of pool",
    );

    let mut login = door.login("postgres.acme", "postgres");
    let mut replica = login.options("-c tarn.replica=on").connect(NoTls).unwrap();
    let sessions_at_its_node = "SELECT pg_is_in_recovery(), count(*) FROM pg_stat_activity";
    assert_eq!(ask(&mut replica, sessions_at_its_node), "t|2");
    drop(replica);

    // Its node takes any tenant's connections, and serves no other.
    let url = format!("postgresql://postgres:{PASSWORD}@{}/postgres", node["pg_address"].as_str().unwrap());
    assert_eq!(ask(&mut postgres::Client::connect(&url, NoTls).unwrap(), "SELECT 1"), "1");
    assert_eq!(owner(&operator, "default"), shared_node);
    let reader = operator.with_token(&operator.new_key("acme", json!({ "scope": "read" })));
    assert_eq!(reader.get("/v1/tenants/acme/pool")["name"], "fast");
    assert_eq!(reader.call("GET /v1/pools/fast", Value::Null).status, 403);

    let active = launching.cluster.busiest("control");
    launching.cluster.nodes[active].kill();
    let operator = launching.cluster.operator();
    let later = await_pool(&operator, "fast", "the other control service", |pool| pool["node_count"] == 1);
    assert_eq!((&later["nodes"][0]["name"], &later["address"]), (&node["name"], &pool["address"]));
    client.wait_for_commits();

    stdout_of(&mut command(&operator, "pool delete fast"));
    wait_until("its node to be retired", || (launching.launched() == 0).then_some(()));
    assert_eq!(owner(&operator, "acme"), shared_node);
    client.finish();
}

#[test]
fn pools_are_checked_audited_and_kept() {
    let mut cluster = Cluster::start(&["control", "wal"]);
    let operator = cluster.operator();
    operator.new_tenant("acme");
    let create = |mut body: Value| {
        (body["tenant"], body["name"]) =
            (json!(body["tenant"].as_str().unwrap_or("acme")), json!(body["name"].as_str().unwrap_or("fast")));
        operator.call("POST /v1/pools", body).outcome()
    };
    let mistakes = json!([
        { "name": "Fast" }, { "min_nodes": 0 }, { "min_nodes": 5 }, { "max_nodes": 1001 }, { "low_percent": 60 },
        { "high_percent": 100 }, { "drain_seconds": 0 }, { "address": "no-port" }, { "template": "a/b" }, { "size": 1 },
    ]);
    mistakes
        .as_array()
        .unwrap()
        .iter()
        .for_each(|body| assert_eq!(create(body.clone()), "400 invalid_request", "{body}"));
    assert_eq!(create(json!({ "tenant": "nobody" })), "404 not_found");
    assert_eq!(create(json!({ "name": "shared" })), "409 already_exists");
    assert_eq!(create(json!({ "address": "[::1]:5432" })), "201");
    assert_eq!(create(json!({ "name": "second" })), "409 conflict");
    assert_eq!(operator.call("PATCH /v1/pools/fast", json!({ "min_nodes": 9 })).status, 400);
    assert_eq!(operator.call("DELETE /v1/pools/shared", Value::Null).status, 409);
    operator.ok("PATCH /v1/pools/fast", json!({ "max_nodes": 9, "address": null }));
    operator.ok("PATCH /v1/pools/shared", json!({ "high_percent": 70 }));
    let trouble = await_pool(&operator, "fast", "a complaint", |pool| pool["trouble"].is_string())["trouble"].take();
    assert!(trouble.as_str().unwrap().contains("no --launcher"), "{trouble}");

    cluster.nodes[0].stop();
    cluster.restart(0);
    let operator = cluster.operator();
    let summary = |pool: &Value| json!([pool["name"], pool["max_nodes"], pool["high_percent"], pool["address"]]);
    let pools =
        || json_of(&mut command(&operator, "pool list")).as_array().unwrap().iter().map(summary).collect::<Value>();
    assert_eq!(pools(), json!([["fast", 9, 60, null], ["shared", 0, 70, null]]));
    assert_eq!(operator.get("/v1/tenants/acme")["pool"], "fast");
    operator.ok("DELETE /v1/tenants/acme", Value::Null);
    assert_eq!(pools(), json!([["shared", 0, 70, null]]));
    let events = operator.get("/v1/audit?limit=5")["items"].take();
    let events =
        events.as_array().unwrap().iter().rev().map(|event| json!([event["action"], event["tenant"], event["fields"]]));
    let expected = json!([
        ["pool.create", "acme", []],
        ["pool.alter", "acme", ["address", "max_nodes"]],
        ["pool.alter", "", ["high_percent"]],
        ["pool.delete", "acme", []],
        ["tenant.delete", "acme", []],
    ]);
    assert_eq!(events.collect::<Value>(), expected);
}

#[test]
fn one_process_has_no_pools() {
    let tarn = Tarn::start();
    assert_refused(&mut crate::commands::command(&tarn, "pool create fast", &[]), "only a cluster has pools");
}

#[test]
fn terraform_creates_changes_imports_and_deletes_pools() {
    let cluster = Cluster::start(&["control", "wal", "storage", "compute"]);
    let operator = cluster.operator();
    operator.new_tenant("acme");
    let workspace = Workspace::empty().against(&operator, TOKEN);
    let pools = r#"
        resource "tarn_compute_pool" "shared" {
          name      = "shared"
          max_nodes = 6
        }
        resource "tarn_compute_pool" "own" {
          name    = "fast"
          tenant  = "acme"
          address = "acme.example.com:6432"
        }
        data "tarn_connection_string" "it" {
          tenant     = "acme"
          depends_on = [tarn_compute_pool.own]
        }
        output "uri" { value = nonsensitive(data.tarn_connection_string.it.uri) }"#;
    workspace.configure(pools);
    workspace.apply([2, 0, 0]);
    assert_eq!(workspace.output("uri"), "postgresql://postgres.acme@acme.example.com:6432/postgres");
    workspace.ok("state rm tarn_compute_pool.own");
    workspace.ok("import tarn_compute_pool.own fast");
    operator.ok("PATCH /v1/pools/shared", json!({ "max_nodes": 1 }));
    workspace.configure(&pools.replace("6432\"", "5432\"\nmax_nodes = 2"));
    workspace.apply([0, 2, 0]);
    let [shared, own] = ["shared", "fast"].map(|name| operator.get(&format!("/v1/pools/{name}")));
    assert_eq!(json!([shared["max_nodes"], own["max_nodes"], own["address"]]), json!([6, 2, "acme.example.com:5432"]));
    workspace.ok("destroy -auto-approve");
    assert_eq!(operator.call("GET /v1/pools/fast", Value::Null).status, 404);
    assert_eq!(operator.get("/v1/pools/shared")["max_nodes"], 0);
}
