//! `tarn tenant`.

use anyhow::Result;
use clap::Subcommand;
use reqwest::Method;
use serde_json::json;

use crate::api::Api;
use crate::output::confirm;
use crate::{pools, usage};

const FIELDS: &[&str] = &["name", "database_count", "role_count", "pool", "address", "password"];

#[derive(Subcommand)]
pub enum Action {
    /// Create a tenant, with role and database postgres.
    Create {
        name: String,
        /// The password of its role postgres [default: a new one, shown once]
        #[arg(long)]
        password: Option<String>,
    },
    /// List the tenants.
    List,
    /// Show a tenant.
    Show { name: Option<String> },
    /// List the changes made to a tenant, newest first.
    Audit { name: Option<String> },
    /// Show what a tenant or one of its databases has used.
    Usage(usage::Options),
    /// Move a tenant to another compute node of its pool, between two transactions.
    Move {
        name: String,
        /// That node's --listen.
        #[arg(long, value_name = "ADDR")]
        to: String,
        /// How long new transactions may be held back while the running ones end [default: 2s]
        #[arg(long, value_name = "TIME", value_parser = pools::seconds)]
        wait: Option<u64>,
    },
    /// Erase a tenant and all its databases.
    Delete {
        name: String,
        /// Do not ask first.
        #[arg(long, short)]
        yes: bool,
    },
}

impl Action {
    pub fn run(self, api: &Api) -> Result<()> {
        let route = |name: &Option<String>, rest: &[&str]| {
            api.route(&[&["tenants", name.as_ref().unwrap_or(&api.tenant)], rest].concat())
        };
        match self {
            Self::Create { name, password } => {
                let generated = password.is_none().then(|| format!("{:032x}", rand::random::<u128>()));
                let new = json!({ "name": name, "password": password.as_ref().or(generated.as_ref()) });
                let mut tenant = api.post(api.route(&["tenants"])?, &new)?;
                if let Some((fields, password)) = tenant.as_object_mut().zip(generated) {
                    fields.insert("password".to_owned(), password.into());
                }
                api.print(&tenant, FIELDS)
            }
            Self::List => api.print(&api.list(api.route(&["tenants"])?)?, FIELDS),
            Self::Show { name } => api.print(&api.get(route(&name, &[])?)?, FIELDS),
            Self::Audit { name } => {
                api.print(&api.list(route(&name, &["audit"])?)?, &["time", "actor", "action", "object", "fields"])
            }
            Self::Usage(options) => options.run(api),
            Self::Move { name, to, wait } => {
                let body = json!({ "node": to, "wait_seconds": wait });
                api.copy(Method::POST, route(&Some(name), &["move"])?, &body, &mut Vec::new())
            }
            Self::Delete { name, yes } => {
                confirm(&format!("Erase tenant \"{name}\" and all its databases?"), yes)?;
                api.delete(route(&Some(name), &[])?)
            }
        }
    }
}
