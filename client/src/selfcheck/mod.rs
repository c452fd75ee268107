//! `tarn selfcheck`: tries each feature in a database of its own, and tells by its exit code which kind failed first.

mod features;

use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result};
use reqwest::Method;
use serde_json::{Value, json};

use self::features::{FEATURES, Trial};
use crate::api::{Api, ApiOptions, Credentials};
use crate::output::print;

pub const SELFCHECK_HELP: &str = "\
It needs the operator's token or an API key of scope admin. The exit code is that of the first failure:
  10 reaching the server   11 credentials    12 creating or removing its database
  20 sql    21 bucket    22 branches    23 search    24 incremental views
  30 streams    31 live queries    32 webhooks    33 topics    34 jobs
  40 collections    41 key-value    42 blobs";

const UNREACHABLE: u8 = 10;
const CREDENTIALS: u8 = 11;
const MANAGEMENT: u8 = 12;

#[derive(Default)]
struct Findings {
    rows: Vec<Value>,
    first_failure: Option<u8>,
}

impl Findings {
    fn check<T>(&mut self, name: &str, code: u8, check: impl FnOnce() -> Result<T>) -> Option<T> {
        let (began, outcome) = (Instant::now(), check());
        let (error, result) =
            (outcome.as_ref().err().map(|error| format!("{error:#}")), if outcome.is_ok() { "ok" } else { "FAILED" });
        self.first_failure = self.first_failure.or(error.as_ref().map(|_| code));
        self.rows
            .push(json!({ "check": name, "result": result, "ms": began.elapsed().as_millis() as u64, "error": error }));
        outcome.ok()
    }
}

pub fn selfcheck(options: ApiOptions) -> ExitCode {
    let (mut findings, prints_json) = (Findings::default(), options.json);
    check_all(options, &mut findings);
    print(&findings.rows.into(), &["check", "result", "ms", "error"], prints_json).ok();
    ExitCode::from(findings.first_failure.unwrap_or(0))
}

fn check_all(options: ApiOptions, findings: &mut Findings) -> Option<()> {
    findings.check("server", UNREACHABLE, || {
        let anyone = Api::new(options.clone(), Credentials::Token(String::new()))?;
        anyone.copy(Method::GET, anyone.route(&["readyz"])?.join("../readyz")?, &Value::Null, &mut Vec::new())
    })?;
    let name = format!("selfcheck_{:08x}", rand::random::<u32>());
    let manager = findings.check("credentials", CREDENTIALS, || {
        let manager = Api::managing(options.clone())?;
        manager.get(manager.tenant_route(&[])?).map(|_| manager)
    })?;
    let create =
        || manager.post(manager.tenant_route(&["databases"])?, &json!({ "name": name, "restore_window_seconds": 0 }));
    findings.check("database", MANAGEMENT, create)?;
    let api = findings.check("key", CREDENTIALS, || {
        let key = json!({ "name": name, "scope": "sql", "role": "postgres", "database": name });
        let key = manager.post(manager.tenant_route(&["keys"])?, &key)?;
        let [id, token] =
            ["id", "token"].map(|field| key[field].as_str().map(str::to_owned).context("the key is incomplete"));
        Ok((id?, Api::new(options, Credentials::Token(token?))?))
    });
    if let Some((_, api)) = &api {
        let trial = Trial { manager: &manager, api, database: &name };
        FEATURES.iter().for_each(|(feature, code, check)| _ = findings.check(feature, *code, || check(&trial)));
    }
    findings.check("clean-up", MANAGEMENT, || {
        api.iter().try_for_each(|(id, _)| manager.delete(manager.tenant_route(&["keys", id])?))?;
        manager.delete(manager.tenant_route(&["databases", &name])?)
    })
}
