//! Every acknowledged row comes back: after `kill -9`, and from the bucket alone.

use std::time::Duration;
use std::{fs, thread};

use crate::harness::{Ledger, Minio, Tarn};

#[test]
fn kill_9_under_commits_and_checkpoints_loses_nothing() {
    let mut tarn = Tarn::start();
    let mut ledger = Ledger::create(&mut tarn.connect(), 1);
    for round in 0..8 {
        let (mut writer, mut checkpointer) = (tarn.connect(), tarn.connect());
        thread::scope(|scope| {
            scope.spawn(|| while ledger.add(&mut writer, "under fire").is_ok() {});
            scope.spawn(|| while checkpointer.batch_execute("CHECKPOINT").is_ok() {});
            thread::sleep(Duration::from_millis(30 + 97 * round));
            tarn.kill();
        });
        if round % 2 == 0 {
            fs::remove_dir_all(tarn.data().join("cache")).unwrap();
        }
        tarn.restart();
        ledger.check(&tarn, 1);
    }
}

#[test]
fn after_a_clean_stop_s3_alone_brings_everything_back() {
    let minio = Minio::start();
    let mut tarn = Tarn::unstarted().on(&minio).started();
    let mut ledger = Ledger::create(&mut tarn.connect(), 50);
    tarn.connect().batch_execute("CREATE DATABASE shop").unwrap();
    for _ in 0..2 {
        let mut client = tarn.connect();
        client.batch_execute("CHECKPOINT").unwrap();
        ledger.add(&mut client, "only in the archive").unwrap();
        tarn.stop();
        fs::remove_dir_all(tarn.data()).unwrap();
        tarn.restart();
        assert!(!tarn.output().contains("taking over"), "a clean stop leaves nothing to wait for");
        ledger.check(&tarn, 0);
    }
    postgres::Client::connect(&tarn.url("shop"), postgres::NoTls).unwrap();
}
