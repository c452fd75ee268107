//! A bucket that is down, a second deployment, a full disk, and too many clients.

use std::io::Read;
use std::net::TcpStream;
use std::thread;

use postgres::error::SqlState;

use crate::harness::{Ledger, Minio, Tarn, ask, wait_until};

#[test]
fn with_the_bucket_down_commits_go_on_then_wait_then_finish() {
    let mut minio = Minio::start();
    let mut tarn = Tarn::unstarted().on(&minio).started();
    let mut client = tarn.connect();
    let mut ledger = Ledger::create(&mut client, 3);
    minio.signal(libc::SIGSTOP);
    (0..20).for_each(|_| ledger.add(&mut client, "during the outage").unwrap());
    wait_until("commits to be held", || tarn.get("/readyz").contains("not reaching the bucket").then_some(()));
    thread::scope(|scope| {
        let held = scope.spawn(|| ledger.add(&mut client, "held").unwrap());
        assert_eq!(tarn.connect().query("SELECT id FROM ledger", &[]).unwrap().len(), 23, "reads go on");
        assert!(!held.is_finished());
        minio.signal(libc::SIGCONT);
    });
    tarn.stop();
    ledger.check(&Tarn::unstarted().on(&minio).started(), 0);
}

#[test]
fn a_stop_gives_up_on_a_bucket_that_holds_a_commit_and_loses_nothing() {
    let mut minio = Minio::start();
    let mut tarn = Tarn::unstarted().on(&minio).started();
    let mut client = tarn.connect();
    let mut ledger = Ledger::create(&mut client, 3);
    minio.signal(libc::SIGSTOP);
    ledger.add(&mut client, "only on disk").unwrap();
    wait_until("commits to be held", || tarn.get("/readyz").contains("not reaching the bucket").then_some(()));
    thread::scope(|scope| {
        scope.spawn(|| ledger.add(&mut client, "held").unwrap_err());
        let (mut watcher, inserting) =
            (tarn.connect(), "SELECT state FROM pg_stat_activity WHERE query LIKE 'INSERT%'");
        wait_until("the commit", || (ask(&mut watcher, inserting) == "active").then_some(()));
        tarn.signal(libc::SIGTERM);
        assert!(!tarn.wait_for_exit().success() && tarn.output().contains("the bucket is unavailable"));
    });
    minio.signal(libc::SIGCONT);
    tarn.restart();
    ledger.check(&tarn, 1);
}

#[test]
fn a_second_deployment_is_refused_until_the_first_is_silent_and_then_replaces_it() {
    let minio = Minio::start();
    let (mut first, mut second) = (Tarn::unstarted().on(&minio).started(), Tarn::unstarted().on(&minio));
    let mut client = first.connect();
    let mut ledger = Ledger::create(&mut client, 3);
    assert!(second.refusal().contains("in use by another deployment"));
    ledger.add(&mut client, "undisturbed").unwrap();
    client.batch_execute("CHECKPOINT").unwrap();

    first.signal(libc::SIGSTOP);
    second.restart();
    first.signal(libc::SIGCONT);
    assert!(ledger.add(&mut client, "too late").is_err());
    assert!(!first.wait_for_exit().success() && first.output().contains("taken over"));
    assert!(first.refusal().contains("taken over"));
    ledger.check(&second, 0);
}

/// Gives Tarn a data folder of its own that holds only `size`, where the system lets a user mount one.
fn on_small_disk(size: &str) -> Option<Tarn> {
    let script = format!(r#"mount -t tmpfs -o size={size} tmpfs "$TARN_DATA" && exec "$@""#);
    let launcher = ["unshare", "--map-root-user", "--mount", "sh", "-c", &script, "sh"];
    let tarn = Tarn::unstarted();
    std::fs::create_dir(tarn.data()).unwrap();
    let trial =
        std::process::Command::new("unshare").args(&launcher[1..]).arg("true").env("TARN_DATA", tarn.data()).status();
    if !trial.is_ok_and(|status| status.success()) {
        eprintln!("skipped, as this system allows no private mount; the log's own tests simulate a full disk");
        return None;
    }
    let store = tarn.scratch().join("store");
    Some(tarn.through(&launcher).with("TARN_STORE", store.display()))
}

#[test]
fn a_disk_too_small_to_start_on_is_named() {
    if let Some(mut tarn) = on_small_disk("1m") {
        assert!(tarn.refusal().contains("No space left on device"));
    }
}

#[test]
fn a_full_disk_refuses_commits_by_name_and_loses_none() {
    // Room for two log files and no third.
    let Some(tarn) = on_small_disk("20m") else { return };
    let mut tarn = tarn.started();
    let mut client = tarn.connect();
    let mut ledger = Ledger::create(&mut client, 0);
    let memo = hex::encode((0..100_000).map(|_| rand::random::<u8>()).collect::<Vec<_>>());
    let refusal = (0..2000).find_map(|_| ledger.add(&mut client, &memo).err()).expect("the disk never filled");
    assert_eq!(refusal.code(), Some(&SqlState::DISK_FULL), "{refusal:?}");
    assert!(tarn.output().contains("disk is full"));
    wait_until("the archive to free a file", || ledger.add(&mut client, "room again").ok());
    tarn.stop();
    tarn.restart();
    ledger.check(&tarn, 0);
}

#[test]
fn a_crowd_of_clients_cannot_take_the_logs_file_descriptors() {
    let tarn = Tarn::unstarted().through(&["sh", "-c", r#"ulimit -n 128 && exec "$@""#, "sh"]).started();
    let mut client = tarn.connect();
    let mut ledger = Ledger::create(&mut client, 3);
    let crowd: Vec<_> = (0..200).map(|_| TcpStream::connect(tarn.pg_address()).unwrap()).collect();
    let mut refusal = String::new();
    crowd.last().unwrap().read_to_string(&mut refusal).unwrap();
    assert!(refusal.contains("53300"), "{refusal}");
    ledger.add(&mut client, "in a crowd").unwrap();
    client.batch_execute("CHECKPOINT").unwrap();
    drop(crowd);
    wait_until("room for a client", || postgres::Client::connect(&tarn.url("postgres"), postgres::NoTls).ok());
}
