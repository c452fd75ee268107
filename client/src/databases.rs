//! `tarn db`.

use anyhow::{Result, ensure};
use clap::Subcommand;
use reqwest::Method;
use serde_json::{Value, json};
use url::Url;

use crate::api::Api;
use crate::output::confirm;

pub const FIELDS: &[&str] = &["name", "state", "owner", "parent", "log_group"];

#[derive(Subcommand)]
pub enum Action {
    /// Create an empty database.
    Create {
        name: String,
        /// The role that owns it [default: postgres]
        #[arg(long, value_name = "ROLE")]
        owner: Option<String>,
    },
    /// List the databases.
    List {
        /// Those that were dropped and can still be restored.
        #[arg(long)]
        dropped: bool,
    },
    /// Show a database.
    Show { name: String },
    /// Put a database to sleep until its next statement.
    Suspend { name: String },
    /// Have another of a cluster's raft groups take a database's commits.
    Move {
        name: String,
        /// Its number, as `tarn cluster status` shows it [default: the one that Tarn would choose]
        #[arg(long, value_name = "GROUP")]
        to: Option<u16>,
    },
    /// Take a database back to a past moment, or bring back a dropped one.
    Restore {
        name: String,
        /// Such as 2030-01-31T12:00:00Z [default: when it was dropped]
        #[arg(long, value_name = "TIME")]
        to: Option<String>,
    },
    /// Drop a database and end its sessions. It can be restored until its restore window has passed.
    Delete {
        name: String,
        /// Do not ask first.
        #[arg(long, short)]
        yes: bool,
    },
    /// Erase a dropped database for good.
    Purge {
        name: String,
        /// Do not ask first.
        #[arg(long, short)]
        yes: bool,
    },
}

pub fn route(api: &Api, rest: &[&str]) -> Result<Url> {
    api.tenant_route(&[&["databases"], rest].concat())
}

impl Action {
    pub fn run(self, api: &Api) -> Result<()> {
        let (route, dropped) = (|rest: &[&str]| route(api, rest), || api.list(api.tenant_route(&["dropped"])?));
        let reply = match self {
            Self::Create { name, owner } => api.post(route(&[])?, &json!({ "name": name, "owner": owner }))?,
            Self::List { dropped: false } => api.list(route(&[])?)?,
            Self::List { dropped: true } => return api.print(&dropped()?, &["name", "dropped_at", "restorable_from"]),
            Self::Show { name } => api.get(route(&[&name])?)?,
            Self::Suspend { name } => api.post(route(&[&name, "suspend"])?, &Value::Null)?,
            Self::Move { name, to } => api.post(route(&[&name, "move"])?, &json!({ "log_group": to }))?,
            Self::Restore { name, to } => api.post(route(&[&name, "restore"])?, &json!({ "to": to }))?,
            Self::Delete { name, yes } => {
                confirm(&format!("Drop database \"{name}\" of tenant \"{}\"?", api.tenant), yes)?;
                return api.delete(route(&[&name])?);
            }
            Self::Purge { name, yes } => {
                let is_dropped = dropped()?.as_array().into_iter().flatten().any(|database| database["name"] == name);
                ensure!(is_dropped, "there is no dropped database \"{name}\"");
                confirm(&format!("Erase database \"{name}\" of tenant \"{}\" for good?", api.tenant), yes)?;
                return api.copy(Method::DELETE, api.tenant_route(&["dropped", &name])?, &Value::Null, &mut Vec::new());
            }
        };
        api.print(&reply, FIELDS)
    }
}
