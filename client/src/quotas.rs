//! `tarn quota`.

use anyhow::{Context, Result, bail};
use bytesize::ByteSize;
use clap::Subcommand;
use reqwest::Method;
use serde_json::Value;

use crate::api::Api;
use crate::output::{cell, print_table};

#[derive(Subcommand)]
pub enum Action {
    /// Show the limits that the operator has set for a tenant, or those of a database.
    Show {
        #[arg(long, short)]
        database: Option<String>,
    },
    /// Set or lift limits. Those not named stay as they are.
    Set {
        /// Limit this database, and not the whole tenant.
        #[arg(long, short)]
        database: Option<String>,
        /// Such as max_connections=20, max_storage_bytes=10GiB, priority=bulk or max_qps=none. `show` lists the names.
        #[arg(required = true, value_name = "LIMIT=VALUE", value_parser = setting)]
        settings: Vec<(String, Value)>,
    },
}

/// The server knows which names there are.
fn setting(text: &str) -> Result<(String, Value)> {
    let (name, value) = text.split_once('=').context("it has no =")?;
    let value = match (value, value.parse::<u64>()) {
        (_, Ok(number)) => number.into(),
        ("none", _) => Value::Null,
        (word, _) if name == "priority" => word.into(),
        (size, _) if name.ends_with("_bytes") => size.parse::<ByteSize>().map_err(anyhow::Error::msg)?.as_u64().into(),
        _ => bail!("the value must be a whole number, or none"),
    };
    Ok((name.to_owned(), value))
}

impl Action {
    pub fn run(self, api: &Api) -> Result<()> {
        let (Self::Show { database } | Self::Set { database, .. }) = &self;
        let route = match database {
            Some(database) => api.tenant_route(&["databases", database, "quota"])?,
            None => api.tenant_route(&["quota"])?,
        };
        let quota = match self {
            Self::Show { .. } => api.get(route)?,
            Self::Set { settings, .. } => api.call(Method::PUT, route, &settings.into_iter().collect())?,
        };
        if api.prints_json {
            return api.print(&quota, &[]);
        }
        let rows = quota.as_object().into_iter().flatten().map(|(name, value)| {
            vec![name.clone(), if value.is_null() { "none".to_owned() } else { cell(&value.to_string()) }]
        });
        print_table(vec!["LIMIT".to_owned(), "VALUE".to_owned()], rows)
    }
}
