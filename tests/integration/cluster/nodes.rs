//! A throw-away cluster on a folder bucket. Each process has an address of its own, and keeps it across restarts.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;
use std::{fs, process};

use parking_lot::{Mutex, MutexGuard};
use postgres::{Client, Config, NoTls};
use serde_json::Value;
use tempfile::TempDir;

use crate::harness::{PASSWORD, Process, http_get, tarn_command, wait_until};
use crate::web::Web;

pub const TOKEN: &str = "the-operators-test-token";
pub const SECRET: &str = "the-clusters-test-secret";
/// As many of each as it takes to lose any one.
pub const REDUNDANT: &[&str] = &["control", "control", "wal", "wal", "wal", "storage", "storage", "compute", "compute"];

/// Unoptimised, one cluster keeps a small machine busy, and processes that starve lose their leases.
pub fn take_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock()
}

/// Where a process runs.
pub struct Host {
    pub ip: String,
    pub launcher: Vec<String>,
}

impl Host {
    /// An address that no other test has, so its ports are free. Clusters take turns, so it is free again 254 later.
    pub fn on_loopback() -> Self {
        static TAKEN: AtomicU32 = AtomicU32::new(0);
        let (number, pid) = (TAKEN.fetch_add(1, Ordering::Relaxed) % 254 + 1, process::id());
        Self { ip: format!("127.{}.{}.{number}", pid / 256 % 255 + 1, pid % 256), launcher: Vec::new() }
    }
}

pub struct Node {
    pub service: &'static str,
    pub host: Host,
    /// They come after the cluster's, and so override them.
    pub variables: Vec<(&'static str, String)>,
    process: Option<Process>,
    folder: PathBuf,
    starts: u32,
}

pub struct Cluster {
    pub nodes: Vec<Node>,
    variables: Vec<(&'static str, String)>,
    folder: TempDir,
    _turn: MutexGuard<'static, ()>,
}

impl Cluster {
    pub fn start(services: &[&'static str]) -> Self {
        Self::unstarted(services, Host::on_loopback).started()
    }

    pub fn unstarted(services: &[&'static str], mut host: impl FnMut() -> Host) -> Self {
        let (_turn, folder) = (take_turn(), tempfile::tempdir().unwrap());
        let mut cluster = Self { nodes: Vec::new(), variables: Vec::new(), folder, _turn };
        services.iter().for_each(|service| _ = cluster.add(service, host()));
        let controls: Vec<_> = cluster.all("control").into_iter().map(|at| cluster.nodes[at].listen()).collect();
        let (store, voters) = (cluster.store(), cluster.all("wal").len().min(3));
        (cluster.with("TARN_STORE", store.display()).with("TARN_CONTROL", controls.join(",")))
            .with("TARN_WAL_REPLICAS", voters)
            .with("TARN_ADMIN_PASSWORD", PASSWORD)
            .with("TARN_ADMIN_TOKEN", TOKEN)
            .with("TARN_CLUSTER_SECRET", SECRET)
            .with("TARN_CORES", 2)
    }

    pub fn with(mut self, variable: &'static str, value: impl ToString) -> Self {
        self.variables.push((variable, value.to_string()));
        self
    }

    /// Starts every process that is not running, and waits until all are ready.
    pub fn started(mut self) -> Self {
        for at in 0..self.nodes.len() {
            if self.nodes[at].process.is_none() {
                self.spawn(at);
            }
        }
        self.nodes.iter_mut().for_each(Node::wait_until_ready);
        self
    }

    /// Returns its position. It is not started.
    pub fn add(&mut self, service: &'static str, host: Host) -> usize {
        let folder = self.folder.path().join(format!("{service}-{}", self.nodes.len()));
        fs::create_dir(&folder).unwrap();
        self.nodes.push(Node { service, host, variables: Vec::new(), process: None, folder, starts: 0 });
        self.nodes.len() - 1
    }

    /// Kills it if it is running, and starts it.
    pub fn spawn(&mut self, at: usize) {
        let node = &mut self.nodes[at];
        node.kill();
        let mut command = tarn_command(&node.host.launcher, node.service);
        command.env("TARN_DATA", node.data()).env("TARN_LISTEN", node.listen());
        command.env("TARN_HTTP_ADDR", node.http_address()).env("TARN_PG_ADDR", node.pg_address());
        command.envs(self.variables.iter().chain(&node.variables).cloned());
        node.starts += 1;
        node.process = Some(Process::spawn(&mut command, node.folder.join(format!("output-{}", node.starts))));
    }

    pub fn restart(&mut self, at: usize) {
        self.spawn(at);
        self.nodes[at].wait_until_ready();
    }

    pub fn store(&self) -> PathBuf {
        self.folder.path().join("store")
    }

    /// The positions of a service's processes.
    pub fn all(&self, service: &str) -> Vec<usize> {
        (0..self.nodes.len()).filter(|at| self.nodes[*at].service == service).collect()
    }

    pub fn another(&self, service: &str, than: usize) -> usize {
        self.all(service).into_iter().find(|at| *at != than).unwrap()
    }

    /// The management API, at a control service that is running.
    pub fn operator(&self) -> Web {
        let control = self.nodes.iter().find(|node| node.service == "control" && node.process.is_some());
        control.unwrap().web().with_token(TOKEN)
    }

    /// The processes that control lists as ready and in that role.
    pub fn in_role(&self, service: &str, role: &str) -> Vec<usize> {
        let listed = self.operator().call("GET /v1/nodes", Value::Null).json();
        let has_role = |node: &&Value| node["service"] == service && node["role"] == role && node["state"] == "ready";
        listed.as_array().into_iter().flatten().filter(has_role).filter_map(|node| self.at(&node["listen"])).collect()
    }

    /// The leader of the log, the owner of the first database, or an active process of another service.
    pub fn busiest(&self, service: &str) -> usize {
        wait_until("a process to take up its role", || match service {
            "compute" => self.at(&self.operator().get("/v1/tenants/default/databases/postgres")["node"]),
            "wal" => self.in_role(service, "leader").pop(),
            _ => self.in_role(service, "active").pop(),
        })
    }

    pub fn at(&self, listen: &Value) -> Option<usize> {
        self.nodes.iter().position(|node| *listen == node.listen())
    }
}

impl Node {
    pub fn listen(&self) -> String {
        format!("{}:7400", self.host.ip)
    }

    pub fn http_address(&self) -> String {
        format!("{}:7401", self.host.ip)
    }

    pub fn pg_address(&self) -> String {
        format!("{}:7402", self.host.ip)
    }

    pub fn data(&self) -> PathBuf {
        self.folder.join("data")
    }

    pub fn web(&self) -> Web {
        Web::at(self.http_address())
    }

    pub fn login(&self, user: &str, database: &str) -> Config {
        let url = format!("postgresql://{user}:{PASSWORD}@{}/{database}", self.pg_address());
        url.parse::<Config>().unwrap().connect_timeout(Duration::from_secs(2)).clone()
    }

    pub fn connect(&self) -> Client {
        self.login("postgres", "postgres").connect(NoTls).unwrap()
    }

    pub fn output(&self) -> String {
        self.process.as_ref().map(Process::output).unwrap_or_default()
    }

    pub fn is_ready(&self) -> bool {
        http_get(&self.http_address(), "/readyz").is_some_and(|reply| reply.contains(" 200 "))
    }

    pub fn wait_until_ready(&mut self) {
        wait_until(&format!("{} to be ready", self.folder.display()), || {
            assert!(self.process().child.try_wait().unwrap().is_none(), "{} has exited", self.folder.display());
            self.is_ready().then_some(())
        });
    }

    pub fn pid(&mut self) -> u32 {
        self.process().child.id()
    }

    pub fn signal(&mut self, signal: i32) {
        self.process().signal(signal);
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Kills it, and takes its disk.
    pub fn wipe(&mut self) {
        self.kill();
        fs::remove_dir_all(self.data()).unwrap();
    }

    /// A clean stop.
    pub fn stop(&mut self) {
        self.signal(libc::SIGTERM);
        self.wait_for_clean_exit();
    }

    pub fn wait_for_clean_exit(&mut self) {
        assert!(wait_until("a process to exit", || self.process().child.try_wait().unwrap()).success());
        self.kill();
    }

    fn process(&mut self) -> &mut Process {
        self.process.as_mut().expect("it is not running")
    }
}
