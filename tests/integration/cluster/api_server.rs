//! A real Kubernetes API server, with no controllers and no kubelet.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use rcgen::{CertifiedKey, KeyPair, generate_simple_self_signed};
use reqwest::{Certificate, Method};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::nodes::Host;
use crate::harness::{Process, tool, wait_until};
use crate::web::Reply;

pub const NAMESPACE: &str = "/api/v1/namespaces/databases";
const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1/namespaces/databases";

pub struct ApiServer {
    url: String,
    client: reqwest::Client,
    _processes: [Process; 2],
    folder: TempDir,
}

impl ApiServer {
    pub fn start() -> Self {
        let (folder, ip) = (tempfile::tempdir().unwrap(), Host::on_loopback().ip);
        let CertifiedKey { cert, signing_key } = generate_simple_self_signed([ip.clone()]).unwrap();
        let accounts_key = KeyPair::generate().unwrap();
        let files = [
            ("server.pem", cert.pem()),
            ("server.key", signing_key.serialize_pem()),
            ("accounts.key", accounts_key.serialize_pem()),
            ("accounts.pem", accounts_key.public_key_pem()),
            ("tokens", "admin-token,admin,1,system:masters\ncontrol-token,tarn-control,2\n".to_owned()),
        ];
        files.into_iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
        let run = |program: &str, flags: String| {
            let mut command = Command::new(tool(program));
            command.env_clear().current_dir(folder.path()).args(flags.split_whitespace());
            Process::spawn(&mut command, folder.path().join(format!("{program}.log")))
        };
        let (etcd, peer) = (format!("http://{ip}:7403"), format!("http://{ip}:7404"));
        let etcd_flags = format!(
            "--listen-client-urls={etcd} --advertise-client-urls={etcd} --listen-peer-urls={peer}
             --initial-advertise-peer-urls={peer} --initial-cluster=default={peer}"
        );
        let server_flags = format!(
            "--etcd-servers={etcd} --bind-address={ip} --advertise-address={ip} --secure-port=7405
             --endpoint-reconciler-type=none --service-cluster-ip-range=10.0.0.0/24 --authorization-mode=RBAC
             --tls-cert-file=server.pem --tls-private-key-file=server.key --token-auth-file=tokens
             --service-account-issuer=test --service-account-key-file=accounts.pem
             --service-account-signing-key-file=accounts.key --disable-admission-plugins=ServiceAccount"
        );
        let _processes = [run("etcd", etcd_flags), run("kube-apiserver", server_flags)];
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([Certificate::from_der(cert.der()).unwrap()]);
        let server = Self { url: format!("https://{ip}:7405"), client: client.build().unwrap(), _processes, folder };
        wait_until("the API server's port", || std::net::TcpStream::connect((&*ip, 7405)).ok());
        wait_until("the API server", || (server.call("GET", "/readyz", Value::Null).status == 200).then_some(()));
        server
    }

    pub fn call(&self, method: &str, path: &str, body: Value) -> Reply {
        let kind = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let request = self.client.request(method.parse::<Method>().unwrap(), format!("{}{path}", self.url));
        let body = if body.is_null() { String::new() } else { body.to_string() };
        Reply::to(request.bearer_auth("admin-token").header("content-type", kind).body(body))
    }

    #[track_caller]
    pub fn ok(&self, method: &str, path: &str, body: Value) -> Value {
        let reply = self.call(method, path, body);
        assert!(reply.status < 300, "{path}: {}", reply.text());
        reply.json()
    }

    /// For a user with only the rights that the manual lists.
    pub fn kubeconfig(&self) -> PathBuf {
        let metadata = json!({ "name": "tarn-control" });
        let rules = json!([
            { "apiGroups": [""], "resources": ["pods"], "verbs": ["list", "create", "delete"] },
            { "apiGroups": [""], "resources": ["podtemplates"], "verbs": ["get"] },
        ]);
        let [role, user] = ["Role", "User"].map(|kind| json!({ "kind": kind, "name": "tarn-control" }));
        self.ok("POST", "/api/v1/namespaces", json!({ "metadata": { "name": "databases" } }));
        self.ok("POST", &format!("{RBAC}/roles"), json!({ "metadata": metadata, "rules": rules }));
        self.ok(
            "POST",
            &format!("{RBAC}/rolebindings"),
            json!({ "metadata": metadata, "roleRef": role, "subjects": [user] }),
        );
        self.kubeconfig_with("control-token")
    }

    pub fn kubeconfig_with(&self, token: &str) -> PathBuf {
        let config = json!({
            "current-context": "test",
            "contexts": [{ "name": "test", "context": { "cluster": "test", "user": "test", "namespace": "databases" } }],
            "clusters": [{ "name": "test", "cluster": { "server": self.url, "certificate-authority": "server.pem" } }],
            "users": [{ "name": "test", "user": { "token": token } }],
        });
        let path = self.folder.path().join(format!("kubeconfig-{}", token.len()));
        fs::write(&path, config.to_string()).unwrap();
        path
    }

    /// Waits until these many pods are not being deleted.
    pub fn await_pods(&self, count: usize) -> Vec<Value> {
        wait_until("the pods", || {
            std::thread::sleep(std::time::Duration::from_millis(100));
            let mut pods = self.ok("GET", &format!("{NAMESPACE}/pods"), Value::Null)["items"].as_array()?.clone();
            pods.retain(|pod| pod["metadata"]["deletionTimestamp"].is_null() && pod["status"]["phase"] != "Failed");
            (pods.len() == count).then_some(pods)
        })
    }
}
