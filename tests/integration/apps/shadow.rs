//! `tarn shadow`, before a real PostgreSQL.

use std::net::TcpListener;
use std::process::Command;

use postgres::NoTls;
use serde_json::json;

use super::manual::{blocks, shell};
use super::*;
use crate::harness::{Process, stdout_of, tool};

struct Postgres {
    process: Process,
    url: String,
}

impl Postgres {
    fn start(tarn: &Tarn) -> Self {
        let program = |name: &str| {
            // SAFETY: it takes no arguments, and cannot fail.
            let is_root = unsafe { libc::geteuid() } == 0;
            let mut command = Command::new(if is_root { "unshare".into() } else { tool(name) });
            if is_root {
                command.args(["--map-user=65534", "--map-group=65534"]).arg(tool(name));
            }
            command.arg("-D").arg(tarn.scratch().join("postgres")).env("TZ", "UTC");
            command
        };
        std::fs::write(tarn.scratch().join("password"), PASSWORD).unwrap();
        let login = ["-U", "postgres", "-A", "scram-sha-256", "--locale=C.UTF-8", "--no-sync", "--pwfile"];
        stdout_of(program("initdb").args(login).arg(tarn.scratch().join("password")));
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string();
        let settings = ["-h", "127.0.0.1", "-p", &port, "-k", "", "-F"];
        let process = Process::spawn(program("postgres").args(settings), tarn.scratch().join("postgres.log"));
        let url = format!("postgresql://postgres:{PASSWORD}@127.0.0.1:{port}/postgres");
        wait_until("PostgreSQL", || Client::connect(&url, NoTls).ok());
        Self { process, url }
    }
}

impl Drop for Postgres {
    /// Unlike a kill, this ends its children too.
    fn drop(&mut self) {
        if self.process.child.try_wait().unwrap().is_none() {
            self.process.signal(libc::SIGQUIT);
            self.process.child.wait().ok();
        }
    }
}

/// Gives the report on what `work` does through the proxy.
fn shadowed(
    tarn: &mut Tarn,
    postgres: &Postgres,
    script: &str,
    mode: &str,
    work: impl FnOnce(&mut Tarn, &str),
) -> Value {
    let mut command = shell(tarn, script);
    command.env("POSTGRES", &postgres.url).env("TARN", tarn.url("postgres")).env("TARN_SHADOW_LISTEN", "127.0.0.1:0");
    let mut proxy = Process::spawn(command.env("TARN_SHADOW_MODE", mode), tarn.scratch().join("proxy"));
    let ready = |line: &str| Some(line.strip_prefix("Shadow is ready: ")?.strip_suffix('\n')?.to_owned());
    let address = wait_until("the proxy", || proxy.output().split_inclusive('\n').find_map(ready));
    work(tarn, &format!("postgresql://postgres:{PASSWORD}@{address}/postgres"));
    // A last session begins only once the proxy has noticed that the others have ended.
    drop(Client::connect(&format!("postgresql://postgres:{PASSWORD}@{address}/template1"), NoTls).unwrap());
    proxy.signal(libc::SIGINT);
    assert!(proxy.child.wait().unwrap().success());
    let report = std::fs::read_to_string(tarn.scratch().join("report.json")).unwrap();
    assert!(!(proxy.output() + &report).contains("424242"), "a value is in the report");
    report.parse().unwrap()
}

#[test]
fn only_the_clock_and_a_row_changed_by_hand_differ() {
    let mut tarn = Tarn::start();
    let (postgres, example) = (Postgres::start(&tarn), blocks("moving-in", "sh").remove(0));
    let proxy = example.lines().last().unwrap();
    stdout_of(tarn.program("pgbench").args(["-iq", "-I", "dtp", &postgres.url]));
    let read = "SELECT bbalance FROM pgbench_branches WHERE bid <> 424242";
    let report = shadowed(&mut tarn, &postgres, &example, "shadow", |tarn, url| {
        stdout_of(tarn.program("pgbench").args(["-iq", "-I", "g", url]));
        stdout_of(tarn.program("pgbench").args(["-n", "-c", "1", "-M", "prepared", "-t", "100", url]));
        let mut client = Client::connect(url, NoTls).unwrap();
        run(&mut client, "SELECT tid, delta, mtime FROM pgbench_history");
        client.copy_in("COPY pgbench_history FROM STDIN").unwrap().finish().unwrap();
        assert_eq!(client.query(read, &[]).unwrap().len(), 1);
    });
    let difference = |statement: &str, kind: &str| json!([{ "statement": statement, "kind": kind, "count": 1 }]);
    assert_eq!(
        report["differences"],
        difference("SELECT tid, delta, mtime FROM pgbench_history", "only dates and times")
    );
    assert!(report["requests"].as_u64().unwrap() > 700 && report["incomplete_sessions"] == json!({}), "{report}");

    run(&mut tarn.connect(), "UPDATE pgbench_branches SET bbalance = 424242");
    for (mode, requests) in [("off", 0), ("shadow", 1), ("primary", 1)] {
        let report = shadowed(&mut tarn, &postgres, proxy, mode, |_, url| {
            assert_eq!(ask(&mut Client::connect(url, NoTls).unwrap(), read) == "424242", mode == "primary");
            assert!(Client::connect(&url.replace(PASSWORD, "wrong"), NoTls).is_err());
        });
        assert_eq!(report["requests"], requests);
        assert!(
            requests == 0 || report["differences"] == difference(&read.replace("424242", "?"), "values"),
            "{report}"
        );
    }

    let report = shadowed(&mut tarn, &postgres, proxy, "shadow", |tarn, url| {
        let mut client = Client::connect(url, NoTls).unwrap();
        assert_eq!(ask(&mut client, "SELECT xmlcomment('')::text"), "<!---->");
        run(&mut client, "CREATE TABLE reached ()");
        wait_for(&mut tarn.connect(), "SELECT count(*) FROM reached", "0");
        tarn.signal(libc::SIGSTOP);
        assert_eq!(ask(&mut client, "SELECT 1"), "1");
        tarn.kill();
        assert_eq!(ask(&mut client, "SELECT 2"), "2");
    });
    assert!(report["differences"][0]["kind"].as_str().unwrap().starts_with("only Tarn fails"), "{report}");
    assert_eq!(report["incomplete_sessions"], json!({ "the second server ended the session": 1 }));
}
