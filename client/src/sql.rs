//! `tarn sql`. Values stay in the server's own text, so that no number passes through a float.

use std::io::{self, Write};

use anyhow::{Context, Result, bail};
use clap::Args;
use reqwest::Method;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::api::{Api, ApiOptions, Credentials};
use crate::output::{cell, print_table, printable};

#[derive(Args)]
pub struct Options {
    /// One statement each. Several run in one transaction.
    #[arg(required = true, value_name = "SQL")]
    statements: Vec<String>,

    /// The value of $1, then of $2, and so on.
    #[arg(long, short, value_name = "VALUE", allow_negative_numbers = true)]
    param: Vec<String>,

    /// Stream the rows as CSV.
    #[arg(long, conflicts_with = "json")]
    csv: bool,

    #[command(flatten)]
    login: Login,
}

/// A role in a database.
#[derive(Args)]
pub struct Login {
    /// [default: postgres, or the API key's database]
    #[arg(long, short)]
    pub database: Option<String>,

    /// A role, whose password is in PGPASSWORD [default: the API key's role, or postgres]
    #[arg(long, short = 'U')]
    user: Option<String>,

    #[command(flatten)]
    api: ApiOptions,
}

#[derive(Deserialize)]
struct Batch {
    results: Vec<Outcome>,
}

#[derive(Deserialize)]
struct Outcome {
    columns: Vec<Column>,
    rows: Vec<Vec<Box<RawValue>>>,
    row_count: u64,
    command: String,
}

#[derive(Deserialize)]
struct Column {
    name: String,
}

impl Options {
    pub fn run(self) -> Result<()> {
        let mut query = match &self.statements[..] {
            [sql] => json!({ "sql": sql, "params": self.param, "format": if self.csv { "csv" } else { "json" } }),
            _ if self.csv || !self.param.is_empty() => bail!("--csv and --param are for a single statement"),
            batch => json!({ "statements": batch.iter().map(|sql| json!({ "sql": sql })).collect::<Value>() }),
        };
        query["database"] = json!(self.login.database);
        let api = self.login.connect()?;
        let (route, mut reply) = (api.route(&["query"])?, Vec::new());
        if self.csv {
            return api.copy(Method::POST, route, &query, &mut io::stdout());
        }
        api.copy(Method::POST, route, &query, &mut reply)?;
        if api.prints_json {
            reply.push(b'\n');
            return Ok(io::stdout().write_all(&reply)?);
        }
        match self.statements.len() {
            1 => serde_json::from_slice::<Outcome>(&reply)?.print(),
            _ => serde_json::from_slice::<Batch>(&reply)?.results.iter().try_for_each(Outcome::print),
        }
    }
}

impl Login {
    pub fn connect(self) -> Result<Api> {
        let credentials = self.credentials()?;
        Api::new(self.api, credentials)
    }

    fn credentials(&self) -> Result<Credentials> {
        let tenant = self.api.tenant.as_deref();
        if let Some(key) = self.api.token.as_ref().filter(|token| self.user.is_none() && token.starts_with("tarn_")) {
            if let Some(tenant) = tenant.filter(|tenant| Some(*tenant) != self.api.keys_tenant()) {
                bail!("the API key is not for tenant \"{tenant}\"");
            }
            return Ok(Credentials::Token(key.clone()));
        }
        let user = match (self.user.as_deref().unwrap_or("postgres"), tenant) {
            (role, Some(tenant)) => format!("{role}.{tenant}"),
            (user, None) => user.to_owned(),
        };
        let is_first_role = matches!(user.as_str(), "postgres" | "postgres.default");
        let first_password =
            || self.api.servers_secret("TARN_ADMIN_PASSWORD", "admin-password").filter(|_| is_first_role);
        let password = std::env::var("PGPASSWORD").ok().or_else(first_password);
        let missing = || format!("set PGPASSWORD to the password of {user}, or TARN_TOKEN to an API key");
        Ok(Credentials::Password { password: password.with_context(missing)?, user })
    }
}

impl Outcome {
    fn print(&self) -> Result<()> {
        if !self.columns.is_empty() {
            let rows = self.rows.iter().map(|row| row.iter().map(|value| cell(value.get())).collect());
            return print_table(self.columns.iter().map(|column| printable(&column.name)).collect(), rows);
        }
        let has_count = self.row_count > 0 || matches!(&*self.command, "INSERT" | "UPDATE" | "DELETE" | "MERGE");
        let count = if has_count { format!(" {}", self.row_count) } else { String::new() };
        Ok(writeln!(io::stdout(), "{}{count}", self.command)?)
    }
}
