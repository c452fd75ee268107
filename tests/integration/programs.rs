//! PostgreSQL's own client programs and an ORM, unmodified.

use std::fs;

use crate::harness::{Minio, Tarn, ask, stdout_of};

const BALANCED: &str = "SELECT count(*), sum(delta) = ALL (VALUES ((SELECT sum(abalance) FROM pgbench_accounts)),
    ((SELECT sum(tbalance) FROM pgbench_tellers)), ((SELECT sum(bbalance) FROM pgbench_branches))) FROM pgbench_history";

#[test]
fn pgbench_balances_in_every_mode_and_comes_back_from_s3_alone() {
    let minio = Minio::start();
    let mut tarn = Tarn::unstarted().on(&minio).started();
    stdout_of(tarn.program("pgbench").args(["--initialize", "--foreign-keys"]));
    for mode in ["simple", "extended", "prepared"] {
        let report = stdout_of(tarn.program("pgbench").args([
            "--no-vacuum",
            "--client=4",
            "--transactions=25",
            "--protocol",
            mode,
        ]));
        assert!(report.contains("actually processed: 100/100"), "{report}");
    }
    tarn.stop();
    fs::remove_dir_all(tarn.data()).unwrap();
    tarn.restart();
    assert_eq!(ask(&mut tarn.connect(), &format!("{BALANCED}; SELECT count(*) FROM pgbench_accounts")), "300|t 100000");
}

#[test]
fn psql_verifies_the_certificate_and_binds_the_password_to_it() {
    let (tarn, certified) = (Tarn::unstarted(), rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap());
    let (certificate, key) = (tarn.scratch().join("server.crt"), tarn.scratch().join("server.key"));
    fs::write(&certificate, certified.cert.pem()).unwrap();
    fs::write(&key, certified.signing_key.serialize_pem()).unwrap();
    let tarn = tarn.with("TARN_TLS_CERT", certificate.display()).with("TARN_TLS_KEY", key.display()).started();
    for negotiation in ["postgres", "direct"] {
        let mut psql = tarn.program("psql");
        psql.envs([("PGSSLMODE", "verify-full"), ("PGCHANNELBINDING", "require"), ("PGSSLNEGOTIATION", negotiation)]);
        psql.env("PGSSLROOTCERT", &certificate).args([
            "-At",
            "-c",
            "SELECT repeat('x', 1000) FROM generate_series(1, 1000)",
        ]);
        assert_eq!(stdout_of(&mut psql).len(), 1001 * 1000);
    }
}

#[test]
fn psql_shows_an_errors_state_detail_and_position() {
    let tarn = Tarn::start();
    let script = ["CREATE TABLE t (id int PRIMARY KEY)", "INSERT INTO t VALUES (1), (1)", "SELECT id, absent FROM t"];
    let output = tarn
        .program("psql")
        .args(["-v", "VERBOSITY=verbose"])
        .args(script.iter().flat_map(|sql| ["-c", sql]))
        .output()
        .unwrap();
    let errors = String::from_utf8(output.stderr).unwrap();
    for part in [
        "23505",
        "DETAIL:  Key (id)=(1) already exists.",
        "CONSTRAINT NAME:  t_pkey",
        "absent FROM t\n                   ^",
    ] {
        assert!(errors.contains(part), "{part} is not in:\n{errors}");
    }
}

#[test]
fn sqlalchemy_and_alembic_run_an_application() {
    let tarn = Tarn::start();
    let mut python = std::process::Command::new(crate::harness::tool("../python/bin/python"));
    python.env_clear().arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/orm/library.py")).arg(tarn.url("postgres"));
    assert_eq!(stdout_of(&mut python), "ok\n");
}
