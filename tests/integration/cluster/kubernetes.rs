//! The Kubernetes launcher and the Terraform module. There is no kubelet, so the tests run a pod's process themselves.

use std::collections::HashMap;
use std::fs;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use postgres::{Client, NoTls};
use serde_json::{Value, json};

use super::api_server::{ApiServer, NAMESPACE};
use super::nodes::{Cluster, Host, SECRET, TOKEN, take_turn};
use super::pools::await_pool;
use crate::harness::{PASSWORD, Process, ask, http_get, stdout_of, tarn_command, wait_until};
use crate::terraform::Workspace;
use crate::web::Web;

#[test]
fn pods_are_made_from_a_template_replaced_when_they_fail_and_deleted_once_drained() {
    let kubernetes = ApiServer::start();
    let cluster = Cluster::unstarted(&["control", "wal"], Host::on_loopback).with("TARN_LAUNCHER", "kubernetes");
    let mut cluster = cluster.with("TARN_KUBECONFIG", kubernetes.kubeconfig().display()).started();
    let operator = cluster.operator();
    // With a machine, a pod that is deleted stays until its kubelet has stopped it.
    let container = json!({ "name": "tarn", "image": "tarn", "env": [{ "name": "TARN_POOL", "value": "other" }] });
    let template = json!({ "metadata": { "labels": { "team": "data" } }, "spec": { "nodeName": "machine", "containers": [container] } });
    let new = json!({ "metadata": { "name": "large" }, "template": template });
    kubernetes.ok("POST", &format!("{NAMESPACE}/podtemplates"), new);

    operator.ok("PATCH /v1/pools/shared", json!({ "min_nodes": 1, "max_nodes": 1, "template": "lrage" }));
    operator.ok("POST /v1/pools", json!({ "name": "fast", "tenant": "default", "template": "large" }));
    let trouble = await_pool(&operator, "shared", "a complaint", |pool| pool["trouble"].is_string())["trouble"].take();
    assert_eq!(trouble, "cannot add a node: Kubernetes says: podtemplates \"lrage\" not found");
    operator.ok("PATCH /v1/pools/shared", json!({ "min_nodes": 0 }));

    let [failed] = kubernetes.await_pods(1).try_into().unwrap();
    let path = format!("{NAMESPACE}/pods/{}", failed["metadata"]["name"].as_str().unwrap());
    kubernetes.ok("PATCH", &format!("{path}/status"), json!({ "status": { "phase": "Failed" } }));
    let [pod] = kubernetes.await_pods(1).try_into().unwrap();
    assert_eq!(kubernetes.call("GET", &path, Value::Null).status, 404);
    let name = pod["metadata"]["name"].as_str().unwrap();
    let labels = json!({ "team": "data", "app.kubernetes.io/managed-by": "tarn", "tarn/pool": "fast" });
    assert_eq!(pod["metadata"]["labels"], labels);
    let variables = [("TARN_POOL", "fast".to_owned()), ("TARN_NODE_NAME", name.to_owned())];
    let as_json = variables.iter().map(|(name, value)| json!({ "name": name, "value": value }));
    assert_eq!(pod["spec"]["containers"][0]["env"], as_json.collect::<Value>());

    let at = cluster.add("compute", Host::on_loopback());
    cluster.nodes[at].variables.extend(variables);
    cluster.restart(at);
    let pool = await_pool(&operator, "fast", "the pod to join", |pool| pool["node_count"] == 1);
    assert_eq!(pool["nodes"][0]["name"], name);
    operator.ok("DELETE /v1/pools/fast", Value::Null);
    kubernetes.await_pods(0);
    assert!(!cluster.nodes[at].is_ready(), "it was drained first");
}

/// What a kubelet would run for a pod. `places` turns its names, addresses and paths into this machine's.
fn command_of(kubernetes: &ApiServer, pod: &Value, places: &[(String, String)]) -> Command {
    let container = &pod["spec"]["containers"][0];
    let list = |field: &str| container[field].as_array().cloned().unwrap_or_default();
    let placed = |text: &Value| {
        places.iter().fold(text.as_str().unwrap().to_owned(), |text, (there, here)| text.replace(there, here))
    };
    let arguments: Vec<_> = list("args").iter().map(placed).collect();
    let mut command = tarn_command(&[], &arguments[0]);
    command.args(&arguments[1..]);
    for source in list("envFrom") {
        let path = format!("{NAMESPACE}/secrets/{}", source["secretRef"]["name"].as_str().unwrap());
        for (name, value) in kubernetes.ok("GET", &path, Value::Null)["data"].as_object().unwrap() {
            command.env(name, String::from_utf8(BASE64_STANDARD.decode(value.as_str().unwrap()).unwrap()).unwrap());
        }
    }
    for variable in list("env").iter().filter(|variable| variable["value"].is_string()) {
        command.env(variable["name"].as_str().unwrap(), placed(&variable["value"]));
    }
    command
}

#[test]
fn the_modules_pods_form_a_cluster_whose_autoscaler_adds_more() {
    let (_turn, kubernetes, folder) = (take_turn(), ApiServer::start(), tempfile::tempdir().unwrap());
    let module = Workspace::copy_of("modules/kubernetes");
    let module = module.with("KUBE_CONFIG_PATH", kubernetes.kubeconfig_with("admin-token").display());
    let variables = json!({
        "namespace": "databases",
        "image": "tarn:1",
        "store": folder.path().join("store"),
        "secrets": { "cluster_secret": SECRET, "admin_token": TOKEN, "admin_password": PASSWORD },
        "compute_nodes": { "min": 2, "max": 3 },
        "storage_nodes": 1,
    });
    fs::write(module.work().join("terraform.tfvars.json"), variables.to_string()).unwrap();
    module.ok("validate");
    module.apply([19, 0, 0]);

    let account = format!("{NAMESPACE}/serviceaccounts/tarn-control/token");
    let token = kubernetes.ok("POST", &account, json!({ "spec": {} }))["status"]["token"].take();
    let kubeconfig = kubernetes.kubeconfig_with(token.as_str().unwrap());
    let list = |group: &str, kind: &str| {
        let path = format!("/apis/{group}/v1/namespaces/databases/{kind}");
        kubernetes.ok("GET", &path, Value::Null)["items"].as_array().unwrap().clone()
    };
    let (mut pods, mut ips) = (Vec::new(), HashMap::new());
    for workload in [list("apps", "statefulsets"), list("apps", "deployments")].concat() {
        for number in 0..workload["spec"]["replicas"].as_u64().unwrap() {
            let name = format!("{}-{number}", workload["metadata"]["name"].as_str().unwrap());
            // The namespace's policy on security must admit it.
            let pod = json!({ "metadata": { "name": name }, "spec": workload["spec"]["template"]["spec"] });
            if !name.starts_with("tarn-wal") {
                kubernetes.ok("POST", &format!("{NAMESPACE}/pods?dryRun=All"), pod.clone());
            }
            ips.insert(name.clone(), Host::on_loopback().ip);
            pods.push((name, pod));
        }
    }
    assert_eq!(pods.len(), 8);
    // Without it, the pool is below its minimum.
    pods.retain(|(name, _)| name != "tarn-compute-1");
    let hosts: Vec<_> = ips.iter().map(|(name, ip)| (format!("{name}.tarn-peers.databases.svc"), ip.clone())).collect();
    let start = |(name, pod): &(String, Value)| {
        let (ip, data) = (&ips[name], folder.path().join(name).display().to_string());
        let own = [("$(POD_NAME)", name), ("$(POD_IP)", ip), ("0.0.0.0", ip), ("/data/tarn", &data)];
        let places = [&own.map(|(there, here)| (there.to_owned(), here.clone()))[..], &hosts].concat();
        let mut command = command_of(&kubernetes, pod, &places);
        Process::spawn(command.env("TARN_KUBECONFIG", &kubeconfig), folder.path().join(format!("{name}.log")))
    };
    let _processes: Vec<_> = pods.iter().map(start).collect();
    for (name, _) in &pods {
        wait_until(name, || {
            http_get(&format!("{}:8433", ips[name]), "/readyz").filter(|reply| reply.contains(" 200 "))
        });
    }
    let url = format!("postgresql://postgres:{PASSWORD}@{}:5433/postgres", ips["tarn-compute-0"]);
    assert_eq!(ask(&mut Client::connect(&url, NoTls).unwrap(), "CREATE TABLE t AS SELECT 7; TABLE t"), "7");
    let door = Web::at(format!("{}:8433", ips["tarn-compute-0"])).with_token(TOKEN);
    assert_eq!(door.get("/v1/tenants/default/endpoint")["host"], "tarn.databases.svc");
    let relayed = door.ok("POST /v1/tenants/default/query", json!({ "sql": "TABLE t" }));
    assert_eq!(relayed["rows"], json!([[7]]));

    stdout_of(&mut command_of(&kubernetes, &list("batch", "jobs")[0]["spec"]["template"], &hosts));
    let [added] = kubernetes.await_pods(1).try_into().unwrap();
    assert_eq!(added["spec"]["containers"][0]["args"][0], "compute");
    let selector = kubernetes.ok("GET", &format!("{NAMESPACE}/services/tarn"), Value::Null)["spec"]["selector"].take();
    assert!(selector.as_object().unwrap().iter().all(|(label, value)| added["metadata"]["labels"][label] == *value));
}
