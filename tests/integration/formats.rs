//! Opens what each release stored, as `tests/formats` keeps it, and reads everything. `docs/formats.md` says how to add one.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use postgres::{Client, NoTls};
use serde_json::{Value, json};

use crate::commands::command;
use crate::harness::{PASSWORD, Tarn, ask, stdout_of, wait_until};
use crate::web::{Reply, Web};

/// A folder for each, oldest first.
pub const RELEASES: &[&str] = &["1"];

pub fn kept(release: &str, file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/formats").join(release).join(file)
}

pub fn newest(file: &str) -> PathBuf {
    kept(RELEASES[RELEASES.len() - 1], file)
}

/// Sets a recorded server's clock back, so that its data is old on any machine. SlateDB writes nothing before its last write.
pub fn in_the_past() -> [String; 4] {
    let library = std::env::var("FAKETIME_LIBRARY").expect("FAKETIME_LIBRARY names libfaketimeMT.so.1");
    ["env", &format!("LD_PRELOAD={library}"), "FAKETIME=-2000d", "DONT_FAKE_MONOTONIC=1"].map(str::to_owned)
}

pub fn pack(folder: &Path, archive: &Path) {
    let left_out = ["cache", "output*", "printed"].map(|name| format!("--exclude={name}"));
    let mut tar = Command::new("tar");
    stdout_of(tar.args(left_out).args(["--numeric-owner", "-czf"]).arg(archive).arg("-C").arg(folder).arg("."));
}

pub fn unpack(archive: &Path, folder: &Path) {
    stdout_of(Command::new("tar").args(["--no-same-owner", "-xzf"]).arg(archive).arg("-C").arg(folder));
}

fn read(tarn: &Tarn, database: &str, script: &Path) -> String {
    let (mut psql, printed) = (tarn.program("psql"), tarn.scratch().join("printed"));
    let output = File::create(&printed).unwrap();
    psql.args(["-XqA", "-v", "VERBOSITY=sqlstate", "-P", "footer=off", database]).env("PGCLIENTENCODING", "UTF8");
    psql.stdin(File::open(script).unwrap()).stderr(output.try_clone().unwrap()).stdout(output).status().unwrap();
    fs::read_to_string(printed).unwrap()
}

#[test]
fn every_release_opens_from_its_data_folder_its_bucket_and_its_backup() {
    for release in RELEASES {
        let tarn = Tarn::unstarted().with("TARN_PARQUET_MIN_ROWS", 0);
        unpack(&kept(release, "single.tar.gz"), tarn.scratch());
        let (script, expected) = (kept(release, "read.sql"), fs::read_to_string(kept(release, "read.out")).unwrap());
        let check = |tarn: &Tarn| {
            assert_eq!(read(tarn, "postgres", &script), expected);
            let mut branch = Client::connect(&tarn.url("sprig"), NoTls).unwrap();
            assert_eq!(ask(&mut branch, "SELECT count(*), (SELECT count(*) FROM reading) FROM note"), "3|198");
            let key = Web::anonymous(tarn).with_token(&fs::read_to_string(tarn.scratch().join("key")).unwrap());
            for path in ["kv/settings/colour", "blobs/files/note"] {
                assert_eq!(key.call(&format!("GET /v1/{path}"), Value::Null).text(), path);
            }
            assert_eq!(key.with_password("postgres.acme", PASSWORD).sql("SELECT 1"), json!([[1]]));
            assert_eq!(
                key.with_password("ops@example.com", PASSWORD).call("POST /v1/session", Value::Null).status,
                200
            );
        };
        let mut tarn = tarn.started();
        check(&tarn);
        assert_eq!(ask(&mut tarn.connect(), "CHECKPOINT"), "");
        tarn.stop();
        let store = tarn.scratch().join("store");
        fs::rename(tarn.data().join("store"), &store).unwrap();
        fs::remove_dir_all(tarn.data()).unwrap();
        let tarn = tarn.with("TARN_STORE", store.display()).started();
        check(&tarn);

        stdout_of(command(&tarn, "restore --name restored", &[]).arg(tarn.scratch().join("backup")));
        let mut restored = Client::connect(&tarn.url("restored"), NoTls).unwrap();
        assert_eq!(ask(&mut restored, "SELECT * FROM by_sensor ORDER BY 1"), "0|99|9900.0|198.0 1|99|9999.0|199.0");
    }
}

#[test]
#[ignore = "it writes the newest release's files"]
fn record() {
    let launcher = in_the_past();
    let tarn = Tarn::unstarted().with("TARN_PARQUET_MIN_ROWS", 0);
    let mut tarn = tarn.through(&launcher.each_ref().map(String::as_str)).started();
    let run = |script| stdout_of(tarn.program("psql").args(["-Xq", "-v", "ON_ERROR_STOP=1", "-f"]).arg(newest(script)));
    run("write.sql");
    let operator = Web::operator(&tarn);
    operator.new_tenant("acme");
    operator.invite("acme", "owner", "ops@example.com");
    let key = operator.new_key("default", json!({ "scope": "admin" }));
    for path in ["kv/settings/colour", "blobs/files/note"] {
        assert_eq!(Reply::to(operator.with_token(&key).request(&format!("PUT /v1/{path}")).body(path)).status, 200);
    }
    fs::write(tarn.scratch().join("key"), key).unwrap();
    stdout_of(command(&tarn, "backup postgres", &[]).arg(tarn.scratch().join("backup")));
    wait_until("an index of the archive", || fs::read_dir(tarn.data().join("store/log/index")).ok()?.next()?.ok());
    run("last.sql");
    tarn.kill();
    pack(tarn.scratch(), &newest("single.tar.gz"));
    tarn.restart();
    fs::write(newest("read.out"), read(&tarn, "postgres", &newest("read.sql"))).unwrap();
}
