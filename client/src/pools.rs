//! `tarn pool`.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use reqwest::Method;
use serde_json::{Value, json};

use crate::api::Api;

const FIELDS: &[&str] =
    &["name", "tenant", "address", "node_count", "min_nodes", "max_nodes", "load_percent", "trouble"];
const POLICY_FIELDS: &[&str] =
    &["high_percent", "low_percent", "grow_after_seconds", "shrink_after_seconds", "drain_seconds", "template"];
const USAGE_FIELDS: &[&str] = &["node_seconds", "busy_core_seconds"];
const NODE_FIELDS: &[&str] = &["listen", "pg_address", "name", "state", "load_percent", "connections", "tenant_count"];

#[derive(Subcommand)]
pub enum Action {
    /// Give the tenant in --tenant a pool of its own.
    Create {
        name: String,
        #[command(flatten)]
        settings: Settings,
    },
    /// List the pools.
    List,
    /// Show a pool with its policy, usage and nodes. Without a name, it is the tenant's own.
    Show { name: Option<String> },
    /// Change a pool. What is not named stays as it is.
    Set {
        name: String,
        #[command(flatten)]
        settings: Settings,
    },
    /// Return a pool's tenant to the shared pool, and retire the nodes that were launched for it.
    Delete { name: String },
}

#[derive(Args)]
pub struct Settings {
    /// The fewest nodes.
    #[arg(long, value_name = "COUNT")]
    min: Option<u32>,
    /// The most nodes.
    #[arg(long, value_name = "COUNT")]
    max: Option<u32>,
    /// Grow when more than this share of the cores runs statements.
    #[arg(long, value_name = "PERCENT")]
    high: Option<u32>,
    /// Shrink when less does.
    #[arg(long, value_name = "PERCENT")]
    low: Option<u32>,
    /// How long the load must be high.
    #[arg(long, value_name = "TIME", value_parser = seconds)]
    grow_after: Option<u64>,
    /// How long the load must be low.
    #[arg(long, value_name = "TIME", value_parser = seconds)]
    shrink_after: Option<u64>,
    /// How long a node that is retired waits for its clients to leave.
    #[arg(long, value_name = "TIME", value_parser = seconds)]
    drain_time: Option<u64>,
    /// The host and port that its clients are told, or "" for none.
    #[arg(long, value_name = "ADDR")]
    address: Option<String>,
    /// The Kubernetes PodTemplate of its nodes, or "" for the usual one.
    #[arg(long, value_name = "NAME")]
    template: Option<String>,
}

pub fn seconds(text: &str) -> Result<u64> {
    let time = humantime::parse_duration(text)?;
    ensure!(time == Duration::from_secs(time.as_secs()), "it must be whole seconds");
    Ok(time.as_secs())
}

impl Settings {
    fn body(self) -> Value {
        let counts =
            [("min_nodes", self.min), ("max_nodes", self.max), ("high_percent", self.high), ("low_percent", self.low)];
        let times = [
            ("grow_after_seconds", self.grow_after),
            ("shrink_after_seconds", self.shrink_after),
            ("drain_seconds", self.drain_time),
        ];
        let texts = [("address", self.address), ("template", self.template)];
        let fields = (counts.map(|(name, count)| (name, count.map(Value::from))).into_iter())
            .chain(times.map(|(name, seconds)| (name, seconds.map(Value::from))))
            .chain(texts.map(|(name, text)| (name, text.map(|text| json!((!text.is_empty()).then_some(text))))));
        fields.filter_map(|(name, value)| Some((name, value?))).collect()
    }
}

impl Action {
    pub fn run(self, api: &Api) -> Result<()> {
        match self {
            Self::Create { name, settings } => {
                let mut new = settings.body();
                (new["name"], new["tenant"]) = (name.into(), api.tenant.clone().into());
                api.print(&api.post(api.route(&["pools"])?, &new)?, FIELDS)
            }
            Self::List => api.print(&api.list(api.route(&["pools"])?)?, FIELDS),
            Self::Show { name: Some(name) } => show(api, &api.get(api.route(&["pools", &name])?)?),
            Self::Show { name: None } => show(api, &api.get(api.tenant_route(&["pool"])?)?),
            Self::Set { name, settings } => {
                show(api, &api.call(Method::PATCH, api.route(&["pools", &name])?, &settings.body())?)
            }
            Self::Delete { name } => api.delete(api.route(&["pools", &name])?),
        }
    }
}

fn show(api: &Api, pool: &Value) -> Result<()> {
    api.print(pool, FIELDS)?;
    let details = [(pool, POLICY_FIELDS), (pool, USAGE_FIELDS), (&pool["nodes"], NODE_FIELDS)];
    details.into_iter().filter(|_| !api.prints_json).try_for_each(|(part, fields)| {
        writeln!(io::stdout())?;
        api.print(part, fields)
    })
}
