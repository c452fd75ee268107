//! Hosts in network namespaces. The test runs in one more, and routes between them, so it always reaches them all.

use std::process::Command;
use std::{env, fs, thread};

use tempfile::TempDir;

use super::nodes::{Host, take_turn};
use crate::harness::{Process, stdout_of, wait_until};

const INSIDE: &str = "TARN_TEST_IN_NAMESPACE";

pub struct Network {
    /// Each keeps a host's namespace alive.
    anchors: Vec<Process>,
    folder: TempDir,
}

impl Network {
    /// Runs the calling test again in namespaces of its own, where it needs no privilege and can reach nothing else.
    pub fn isolated(test: impl FnOnce(Self)) {
        if env::var_os(INSIDE).is_some() {
            ip(&[], "link set lo up");
            return test(Self { anchors: Vec::new(), folder: tempfile::tempdir().unwrap() });
        }
        let (_turn, mut command) = (take_turn(), Command::new("unshare"));
        command.args(["--user", "--map-root-user", "--net"]).arg(env::current_exe().unwrap());
        let output =
            stdout_of(command.args(["--exact", "--nocapture", thread::current().name().unwrap()]).env(INSIDE, "1"));
        assert!(output.contains(" 1 passed"), "{output}");
    }

    /// Hosts are numbered from 0, in the order in which they are added.
    pub fn add_host(&mut self) -> Host {
        let number = self.anchors.len();
        let mut command = Command::new("unshare");
        command.args(["--net", "sh", "-c", "echo ready; exec sleep 3600"]);
        let anchor = Process::spawn(&mut command, self.folder.path().join(number.to_string()));
        wait_until("a namespace", || anchor.output().contains("ready").then_some(()));
        let pid = anchor.child.id().to_string();
        self.anchors.push(anchor);

        let launcher = ["nsenter", "--net", "--target", &pid].map(str::to_owned).to_vec();
        ip(&[], &format!("link add host{number} type veth peer name eth0 netns {pid}"));
        ip(&[], &format!("address add 10.0.{number}.1/24 dev host{number}"));
        ip(&[], &format!("link set host{number} up"));
        ip(&launcher, &format!("address add 10.0.{number}.2/24 dev eth0"));
        ip(&launcher, "link set lo up");
        ip(&launcher, "link set eth0 up");
        ip(&launcher, &format!("route add default via 10.0.{number}.1"));
        self.set_reachable(number, true);
        Host { ip: format!("10.0.{number}.2"), launcher }
    }

    /// While it is not, what that host sends to the others is dropped without a word.
    pub fn set_reachable(&self, host: usize, is_reachable: bool) {
        fs::write(format!("/proc/sys/net/ipv4/conf/host{host}/forwarding"), u8::from(is_reachable).to_string())
            .unwrap();
    }
}

fn ip(launcher: &[String], arguments: &str) {
    // Debian keeps it off an ordinary user's path.
    let path = format!("{}:/usr/sbin:/sbin", env::var("PATH").unwrap());
    let mut words = launcher.iter().map(String::as_str).chain(["ip"]).chain(arguments.split(' '));
    stdout_of(Command::new(words.next().unwrap()).args(words).env("PATH", path));
}
