//! The manual's examples, run as they are written, and `tarn selfcheck`.

use std::path::Path;
use std::process::Command;

use serde_json::json;

use super::*;
use crate::commands::command;
use crate::harness::{Process, stdout_of, tool};

pub fn blocks(page: &str, language: &str) -> Vec<String> {
    let text = std::fs::read_to_string(format!("{}/docs/{page}.md", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let fenced = text.split("```").skip(1).step_by(2);
    fenced.filter_map(|block| Some(block.strip_prefix(language)?.strip_prefix('\n')?.to_owned())).collect()
}

/// A shell that finds `tarn` and PostgreSQL's programs, and reaches only this server.
pub fn shell(tarn: &Tarn, script: &str) -> Command {
    let own = Path::new(env!("CARGO_BIN_EXE_tarn")).parent().unwrap();
    let path =
        format!("{}:{}:{}", own.display(), tool("psql").parent().unwrap().display(), std::env::var("PATH").unwrap());
    let (psql, mut shell) = (tarn.program("psql"), Command::new("bash"));
    shell.env_clear().envs(psql.get_envs().map(|(name, value)| (name, value.unwrap()))).env("PATH", path);
    shell.env("TARN_HTTP", tarn.http_address()).env("TARN_URL", format!("http://{}", tarn.http_address()));
    shell.env("TARN_DATA", tarn.data()).current_dir(tarn.scratch()).args(["-ec", script]);
    shell
}

/// `…` stands for any text.
fn shows(printed: &str, page: &str) -> bool {
    let fits = |line: &str, pattern: &str| {
        let mut parts = pattern.split('…');
        let rest = line.strip_prefix(parts.next().unwrap());
        rest.and_then(|rest| parts.try_fold(rest, |rest, part| Some(rest.split_once(part)?.1))).is_some()
    };
    let mut lines = printed.lines();
    blocks(page, "text")[0].lines().all(|pattern| lines.any(|line| fits(line, pattern)))
}

#[test]
fn each_pages_example_prints_what_it_says() {
    let functions = blocks("http-api", "sh").into_iter().find(|block| block.contains("sql()")).unwrap();
    let receiver = Receiver::start();
    for page in ["streams", "webhooks", "topics", "jobs", "incremental-views", "collections", "key-value", "blobs"] {
        let tarn = Tarn::unstarted().with("TARN_ALLOW_OUTBOUND", "127.0.0.1").started();
        let mut example = shell(&tarn, &(functions.clone() + &blocks(page, "sh").concat()));
        let mut process = Process::spawn(example.env("RECEIVER", &receiver.url), tarn.scratch().join("example"));
        let status = wait_until(page, || process.child.try_wait().unwrap());
        assert!(status.success() && shows(&process.output(), page), "{page}");
    }
}

#[test]
fn the_live_querys_example_prints_what_it_says() {
    let (tarn, mut client, _) = start();
    run(&mut client, "CREATE TABLE orders (id int PRIMARY KEY, total int); INSERT INTO orders VALUES (1, 12), (2, 4)");
    let mut node = tarn.node(&[("example.mjs", &blocks("live-queries", "js")[0])]);
    node.env("TARN_HTTP", tarn.http_address())
        .env("TARN_TOKEN", Web::operator(&tarn).new_key("default", json!({ "scope": "admin" })));
    let process = Process::spawn(&mut node, tarn.scratch().join("example"));
    wait_until("the first result", || process.output().contains("rows").then_some(()));
    run(&mut client, "UPDATE orders SET total = 40 * (id - 1)");
    wait_until("the change", || shows(&process.output(), "live-queries").then_some(()));
}

#[test]
fn selfcheck_passes_and_tells_failures_apart() {
    let (tarn, mut client, _) = start();
    assert_eq!(stdout_of(&mut shell(&tarn, &blocks("moving-in", "sh")[1])).matches(" ok ").count(), 18);
    assert_eq!(ask(&mut client, "SELECT datname FROM pg_database WHERE NOT datistemplate"), "postgres");
    let code = |words: &str| command(&tarn, words, &[]).output().unwrap().status.code().unwrap();
    assert_eq!(
        [code(&format!("selfcheck --url http://{}", tarn.pg_address())), code("selfcheck --token wrong")],
        [10, 11]
    );
    Web::operator(&tarn).ok("PUT /v1/tenants/default/quota", json!({ "max_vector_dimensions": 1 }));
    assert_eq!(code("selfcheck"), 23);
}
