//! `tarn_compute_pool`.

use anyhow::{Result, ensure};
use async_trait::async_trait;
use reqwest::Method;
use serde_json::{Value, json};
use tf_provider::value::ValueAny;

use super::{changes, name};
use crate::api::Api;
use crate::field::{Field, Values, body, text};
use crate::resource::{ID, Kind};

/// It is always there, so it is only changed.
const SHARED: &str = "shared";
const SETTINGS: &[&str] = &[
    "address",
    "template",
    "min_nodes",
    "max_nodes",
    "high_percent",
    "low_percent",
    "grow_after_seconds",
    "shrink_after_seconds",
    "drain_seconds",
];

pub struct Pool;

#[async_trait]
impl Kind for Pool {
    const ABOUT: &str =
        "A cluster's pool of compute nodes: a tenant's own, or `shared`. It needs the operator's token.";
    const FIELDS: &[Field] = &[
        ID,
        Field::text("name", "Up to 40 lower-case letters, digits and `-`.").required().fixed(),
        Field::text("tenant", "The one tenant that it serves. `shared` has none.").fixed(),
        Field::text("address", "The host and port that its clients are told."),
        Field::text("template", "The Kubernetes `PodTemplate` of its nodes."),
        Field::number("min_nodes", "The fewest nodes.").chosen(),
        Field::number("max_nodes", "The most nodes.").chosen(),
        Field::number("high_percent", "The load above which it grows.").chosen(),
        Field::number("low_percent", "The load below which it shrinks.").chosen(),
        Field::number("grow_after_seconds", "How long the load must be high.").chosen(),
        Field::number("shrink_after_seconds", "How long the load must be low.").chosen(),
        Field::number("drain_seconds", "How long a node that is retired waits for its clients to leave.").chosen(),
    ];
    const IDENTITY: &[&str] = &["name"];

    fn check(&self, config: &Values) -> Result<()> {
        if let Some(name) = text(config, "name").filter(|_| config["tenant"] != ValueAny::Unknown) {
            ensure!((name == SHARED) == text(config, "tenant").is_none(), "every pool but \"{SHARED}\" has a tenant");
        }
        Ok(())
    }

    async fn create(&self, api: &Api, plan: &Values) -> Result<Value> {
        match name(plan, "name") {
            SHARED => api.call(Method::PATCH, &["pools", SHARED], body(plan, SETTINGS)).await,
            _ => api.call(Method::POST, &["pools"], body(plan, &[&["name", "tenant"], SETTINGS].concat())).await,
        }
    }

    async fn read(&self, api: &Api, state: &Values) -> Result<Option<Value>> {
        api.find(&["pools", name(state, "name")]).await
    }

    async fn update(&self, api: &Api, state: &Values, plan: &Values) -> Result<()> {
        api.call(Method::PATCH, &["pools", name(state, "name")], changes(state, plan, SETTINGS)).await.map(drop)
    }

    async fn delete(&self, api: &Api, state: &Values) -> Result<()> {
        let unscaled = json!({ "min_nodes": 0, "max_nodes": 0, "address": null, "template": null });
        match name(state, "name") {
            SHARED => api.undo(Method::PATCH, &["pools", SHARED], unscaled).await,
            own => api.undo(Method::DELETE, &["pools", own], Value::Null).await,
        }
    }
}
