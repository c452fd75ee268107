//! What `tarn start` prints and serves, and how it names each mistake.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use postgres::{Client, NoTls};

use crate::harness::{Ledger, Minio, Tarn};

#[track_caller]
fn assert_refused(mut tarn: Tarn, expected: &[&str]) {
    let output = tarn.refusal();
    assert!(expected.iter().all(|part| output.contains(part)) && output.ends_with("exit status: 1"), "{output}");
}

#[test]
fn the_printed_connection_string_works_and_secrets_are_private() {
    let mut tarn = Tarn::unstarted().without("TARN_ADMIN_PASSWORD");
    for _ in 0..2 {
        tarn.restart();
        let mut client = Client::connect(&tarn.printed("Tarn is ready: ").unwrap(), NoTls).unwrap();
        assert_eq!(client.query_one("SELECT 1", &[]).unwrap().get::<_, i32>(0), 1);
    }
    for file in ["admin-password", "admin-token"] {
        assert_eq!(fs::metadata(tarn.data().join(file)).unwrap().permissions().mode() & 0o777, 0o600);
    }
}

#[test]
fn health_and_metrics_are_served() {
    let tarn = Tarn::start();
    for (path, expected) in
        [("/healthz", " 200 "), ("/readyz", " 200 "), ("/metrics", "\ntarn_log_syncs_total "), ("/x", " 404 ")]
    {
        assert!(tarn.get(path).contains(expected), "{path}");
    }
}

#[test]
fn a_data_folder_or_port_in_use_is_named() {
    let first = Tarn::start();
    let mut ledger = Ledger::create(&mut first.connect(), 3);
    assert_refused(Tarn::unstarted().with("TARN_DATA", first.data().display()), &["--data", "in use by another"]);
    assert_refused(Tarn::unstarted().with("TARN_PG_ADDR", first.pg_address()), &["--pg-addr", "already in use"]);
    assert_refused(Tarn::unstarted().with("TARN_HTTP_ADDR", first.pg_address()), &["--http-addr", "already in use"]);
    ledger.check(&first, 0);
}

#[test]
fn a_data_folder_of_another_bucket_is_refused_and_left_whole() {
    let (mut tarn, mut other) = (Tarn::start(), Tarn::start());
    let mut ledger = Ledger::create(&mut tarn.connect(), 3);
    tarn.kill();
    other.stop();
    for store in [other.data().join("store"), other.scratch().join("empty")] {
        let mixed = Tarn::unstarted().with("TARN_DATA", tarn.data().display()).with("TARN_STORE", store.display());
        assert_refused(mixed, &["belongs to another bucket"]);
    }
    tarn.restart();
    ledger.check(&tarn, 0);
    other.restart();
}

#[test]
fn a_wrong_store_is_named() {
    let (file, minio) = (tempfile::NamedTempFile::new().unwrap(), Minio::start());
    let on_s3 = || Tarn::unstarted().on(&minio);
    assert_refused(Tarn::unstarted().with("TARN_STORE", "s4://tarn"), &["--store", "s3://"]);
    assert_refused(Tarn::unstarted().with("TARN_STORE", file.path().display()), &["--store", "not a directory"]);
    assert_refused(on_s3().with("TARN_STORE", "s3://absent/prefix"), &["--store", "NoSuchBucket"]);
    assert_refused(on_s3().with("AWS_SECRET_ACCESS_KEY", "wrong"), &["--store", "SignatureDoesNotMatch"]);
    assert_refused(on_s3().without("AWS_ACCESS_KEY_ID"), &["--store", "no credentials"]);
    let unreachable = on_s3();
    drop(minio);
    assert_refused(unreachable, &["--store", "onnection refused"]);
}

#[test]
fn a_damaged_log_is_reported() {
    let mut tarn = Tarn::start();
    Ledger::create(&mut tarn.connect(), 3);
    tarn.kill();
    let file = tarn.data().join("log/00000000000000000001.log");
    let mut bytes = fs::read(&file).unwrap();
    bytes[4096 + 25] ^= 1;
    fs::write(&file, bytes).unwrap();
    assert_refused(tarn, &["the log is damaged", "at byte 4096"]);
}
