//! `tarn store init` and `tarn store check`, and where the server finds its credentials.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Command;
use std::{fs, thread};

use aws_sdk_s3::config::{Credentials, Region};
use serde_json::json;
use tokio::runtime::Runtime;

use crate::commands::assert_refused;
use crate::harness::{Minio, PASSWORD, Tarn, ask, stdout_of};

fn store(verb: &str, location: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tarn"));
    command.env_clear().env("AWS_EC2_METADATA_DISABLED", "true").args(["store", verb, location]);
    command
}

fn s3(minio: &Minio) -> aws_sdk_s3::Client {
    let settings = aws_sdk_s3::Config::builder().behavior_version_latest().region(Region::new("us-east-1"));
    let settings = settings.credentials_provider(Credentials::new("tarn", PASSWORD, None, None, "test"));
    let settings = settings.endpoint_url(format!("http://{}", minio.address)).force_path_style(true);
    aws_sdk_s3::Client::from_conf(settings.build())
}

fn object_count(minio: &Minio, bucket: &str) -> usize {
    Runtime::new().unwrap().block_on(s3(minio).list_objects_v2().bucket(bucket).send()).unwrap().contents().len()
}

/// Passes requests on without one header, and returns its address.
fn proxy(upstream: String, header: &'static str) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let forward = move |client: &TcpStream, mut server: &TcpStream| -> io::Result<()> {
        let (mut requests, mut line, mut length) = (BufReader::new(client), String::new(), 0);
        while requests.read_line(&mut line)? > 0 {
            let (name, value) = line.split_once(':').unwrap_or_default();
            if name.eq_ignore_ascii_case("content-length") {
                length = value.trim().parse().unwrap();
            }
            if !name.eq_ignore_ascii_case(header) {
                server.write_all(line.as_bytes())?;
            }
            if std::mem::take(&mut line) == "\r\n" {
                io::copy(&mut requests.by_ref().take(std::mem::take(&mut length)), &mut server)?;
            }
        }
        server.shutdown(Shutdown::Both)
    };
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let server = TcpStream::connect(&upstream).unwrap();
            let (mut replies, mut back) = (server.try_clone().unwrap(), client.try_clone().unwrap());
            thread::spawn(move || io::copy(&mut replies, &mut back).and(back.shutdown(Shutdown::Both)));
            thread::spawn(move || forward(&client, &server));
        }
    });
    address
}

#[test]
fn a_folder_is_created_checked_and_left_empty() {
    let scratch = tempfile::tempdir().unwrap();
    let folder = scratch.path().join("new/store").display().to_string();
    assert_refused(&mut store("check", &folder), "tarn store init");
    assert!(stdout_of(&mut store("init", &folder)).starts_with("Created folder"));
    for verb in ["init", "check"] {
        assert!(stdout_of(&mut store(verb, &folder)).starts_with("ok "));
    }
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
    assert_refused(&mut store("init", "s4://tarn"), "s3://");
}

#[test]
fn a_profile_is_enough_to_create_a_bucket_check_it_and_start_on_it() {
    let (minio, tarn, location) = (Minio::start(), Tarn::unstarted(), "s3://fresh/some/prefix");
    let (file, endpoint) = (tarn.scratch().join("aws-config"), format!("endpoint_url = http://{}", minio.address));
    let keys = format!("aws_access_key_id = tarn\naws_secret_access_key = {PASSWORD}");
    fs::write(&file, format!("[profile ours]\nregion = eu-west-1\n{endpoint}\n{keys}\n")).unwrap();
    let variables = [("AWS_CONFIG_FILE", file.to_str().unwrap()), ("AWS_PROFILE", "ours"), ("AWS_ALLOW_HTTP", "true")];
    assert_refused(&mut store("init", location), "no credentials");
    assert_refused(store("init", location).envs(variables).env_remove("AWS_ALLOW_HTTP"), "set AWS_ALLOW_HTTP");
    assert_refused(store("check", location).envs(variables), "NoSuchBucket");
    assert!(stdout_of(store("init", location).envs(variables)).starts_with("Created bucket fresh in eu-west-1"));
    assert!(stdout_of(store("init", location).envs(variables)).starts_with("ok "));
    assert_eq!(object_count(&minio, "fresh"), 0);
    let mut wrong_key = store("init", location);
    assert_refused(wrong_key.envs(minio.variables()).env("AWS_SECRET_ACCESS_KEY", "wrong"), "SignatureDoesNotMatch");

    let tarn = variables.iter().fold(tarn, |tarn, (name, value)| tarn.with(name, value));
    let tarn = tarn.with("TARN_STORE", location).started();
    assert!(stdout_of(store("check", location).envs(variables)).contains("Tarn can use"));
    assert_eq!(ask(&mut tarn.connect(), "CREATE TABLE t AS SELECT 1; COMMIT; CHECKPOINT; TABLE t"), "1");
}

#[test]
fn a_store_that_ignores_a_condition_fails_the_check_which_names_it() {
    let minio = Minio::start();
    // A signature would cover the header that goes missing.
    let resources = ["arn:aws:s3:::tarn", "arn:aws:s3:::tarn/*"];
    let open = json!({ "Effect": "Allow", "Principal": { "AWS": ["*"] }, "Action": ["s3:*"], "Resource": resources });
    let policy = json!({ "Version": "2012-10-17", "Statement": [open] }).to_string();
    Runtime::new().unwrap().block_on(s3(&minio).put_bucket_policy().bucket("tarn").policy(policy).send()).unwrap();
    for (header, failures) in [
        ("X-Unused", &[][..]),
        ("If-None-Match", &["create only if absent (If-None-Match): it ignored", "racing creators: it told 8 of 8"]),
        ("If-Match", &["replace only if unchanged (If-Match): it ignored", "racing replacers: it told 8 of 8"]),
    ] {
        let (mut check, endpoint) = (store("check", "s3://tarn/x"), proxy(minio.address.clone(), header));
        check.envs(minio.variables()).env("AWS_ENDPOINT_URL", format!("http://{endpoint}"));
        let output = check.env("AWS_SKIP_SIGNATURE", "true").output().unwrap();
        let [report, complaint] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        assert_eq!(output.status.success(), failures.is_empty(), "{complaint}");
        assert_eq!(report.matches("FAILED").count(), failures.len(), "{complaint}");
        assert!(failures.iter().all(|failure| complaint.contains(failure)), "{complaint}");
        assert_eq!(object_count(&minio, "tarn"), 0);
    }
}
