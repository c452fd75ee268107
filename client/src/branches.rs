//! `tarn branch`. A branch is a database, so `tarn db` does the rest.

use anyhow::Result;
use clap::Subcommand;
use serde_json::{Value, json};

use crate::api::Api;
use crate::databases::{self, FIELDS};

#[derive(Subcommand)]
pub enum Action {
    /// Create a branch of a database, as it is now or was.
    Create {
        name: String,
        /// Its parent.
        #[arg(long, value_name = "DATABASE", default_value = "postgres")]
        from: String,
        /// Such as 2030-01-31T12:00:00Z.
        #[arg(long, value_name = "TIME")]
        as_of: Option<String>,
    },
    /// List the branches.
    List {
        /// Only those of this database.
        parent: Option<String>,
    },
    /// Make a branch as its parent is now, and end its sessions.
    Reset { name: String },
    /// Drop a branch, and end its sessions.
    Delete { name: String },
}

impl Action {
    pub fn run(self, api: &Api) -> Result<()> {
        let route = |rest: &[&str]| databases::route(api, rest);
        let reply = match self {
            Self::Create { name, from, as_of } => {
                api.post(route(&[])?, &json!({ "name": name, "parent": from, "as_of": as_of }))?
            }
            Self::List { parent } => {
                parent.as_ref().map(|parent| api.get(route(&[parent])?)).transpose()?;
                let is_wanted = |found: &str| parent.as_ref().is_none_or(|parent| parent == found);
                let all = api.list(route(&[])?)?;
                let all = all.as_array().into_iter().flatten();
                all.filter(|database| database["parent"].as_str().is_some_and(is_wanted)).cloned().collect()
            }
            Self::Reset { name } => api.post(route(&[&name, "reset"])?, &Value::Null)?,
            Self::Delete { name } => {
                let has_parent = api.get(route(&[&name])?)?["parent"].is_string();
                anyhow::ensure!(has_parent, "\"{name}\" has no parent; `tarn db delete` drops any database");
                return api.delete(route(&[&name])?);
            }
        };
        api.print(&reply, FIELDS)
    }
}
