//! `tarn_quota`.

use anyhow::{Result, ensure};
use async_trait::async_trait;
use reqwest::Method;
use serde_json::Value;
use tf_provider::value::ValueAny;

use super::{TENANT, name};
use crate::api::Api;
use crate::field::{Field, Values, body, text};
use crate::resource::{ID, Kind};

/// A database has all but the last.
const LIMITS: &[&str] = &[
    "max_connections",
    "max_qps",
    "max_memory_bytes",
    "max_storage_bytes",
    "max_statement_ms",
    "max_vector_dimensions",
    "max_graph_depth",
    "priority",
];

pub struct Quota;

fn route(values: &Values) -> Vec<&str> {
    let database = text(values, "database").map(|database| ["databases", database]);
    ["tenants", name(values, "tenant")].into_iter().chain(database.into_iter().flatten()).chain(["quota"]).collect()
}

fn limits(values: &Values) -> &'static [&'static str] {
    &LIMITS[..LIMITS.len() - usize::from(text(values, "database").is_some())]
}

#[async_trait]
impl Kind for Quota {
    const ABOUT: &str = "All the limits of a tenant, which needs the operator's token, or of one database.";
    const FIELDS: &[Field] = &[
        ID,
        TENANT,
        Field::text("database", "Without it, the limits are the tenant's.").fixed(),
        Field::number("max_connections", "Sessions."),
        Field::number("max_qps", "Statements in a second."),
        Field::number("max_memory_bytes", "For all running statements together."),
        Field::number("max_storage_bytes", "In the bucket."),
        Field::number("max_statement_ms", "The longest that a statement may run."),
        Field::number("max_vector_dimensions", "For each vector that is stored."),
        Field::number("max_graph_depth", "The edges of a traversal or a path."),
        Field::text("priority", "For a tenant: `critical`, `standard` or `bulk`."),
    ];
    const IDENTITY: &[&str] = &["tenant", "database"];

    fn check(&self, config: &Values) -> Result<()> {
        let has_both = text(config, "database").and(text(config, "priority")).is_some();
        ensure!(!has_both, "only a tenant has a priority");
        Ok(())
    }

    async fn create(&self, api: &Api, plan: &Values) -> Result<Value> {
        api.call(Method::PUT, &route(plan), body(plan, limits(plan))).await
    }

    async fn read(&self, api: &Api, state: &Values) -> Result<Option<Value>> {
        let mut found = api.find(&route(state)).await?;
        let is_default = |quota: &&mut Value| quota["priority"] == "standard" && state["priority"] == ValueAny::Null;
        found.iter_mut().filter(is_default).for_each(|quota| quota["priority"] = Value::Null);
        Ok(found)
    }

    async fn update(&self, api: &Api, _: &Values, plan: &Values) -> Result<()> {
        self.create(api, plan).await.map(drop)
    }

    async fn delete(&self, api: &Api, state: &Values) -> Result<()> {
        api.undo(Method::PUT, &route(state), limits(state).iter().map(|limit| (*limit, Value::Null)).collect()).await
    }
}
