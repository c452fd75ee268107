//! `tarn_database` and `tarn_branch`.

use anyhow::Result;
use async_trait::async_trait;
use reqwest::Method;
use serde_json::Value;

use super::{TENANT, changes, route};
use crate::api::Api;
use crate::field::{Field, Values, body};
use crate::resource::{ID, Kind, PROTECTION};

/// A database has all but the last two.
const FIELDS: &[Field] = &[
    ID,
    TENANT,
    Field::text("name", "Up to 63 bytes.").required().fixed(),
    Field::text("owner", "A role. The default is the parent's owner, or `postgres`.").chosen(),
    Field::number("restore_window_seconds", "How far back it can be restored. The default is the parent's, or 7 days.")
        .chosen(),
    PROTECTION,
    // A branch outlives its parent, and must not be replaced when that is renamed or dropped.
    Field::text("parent", "The database that it starts as a copy of.").required().fixed().remembered(),
    Field::text("as_of", "The moment of the parent's past, in RFC 3339. The default is now.").fixed().remembered(),
];

pub struct Database<const IS_BRANCH: bool>;

#[async_trait]
impl<const IS_BRANCH: bool> Kind for Database<IS_BRANCH> {
    const ABOUT: &'static str = if IS_BRANCH { "A database that starts as a copy of another." } else { "A database." };
    const FIELDS: &'static [Field] = if IS_BRANCH { FIELDS } else { FIELDS.split_at(FIELDS.len() - 2).0 };
    const IDENTITY: &'static [&'static str] = &["tenant", "name"];

    async fn create(&self, api: &Api, plan: &Values) -> Result<Value> {
        let new = body(plan, &["name", "owner", "restore_window_seconds", "parent", "as_of"]);
        api.call(Method::POST, &route(plan, "databases")[..3], new).await
    }

    async fn read(&self, api: &Api, state: &Values) -> Result<Option<Value>> {
        api.find(&route(state, "databases")).await
    }

    async fn update(&self, api: &Api, state: &Values, plan: &Values) -> Result<()> {
        let change = changes(state, plan, &["owner", "restore_window_seconds"]);
        api.call(Method::PATCH, &route(state, "databases"), change).await.map(drop)
    }

    async fn delete(&self, api: &Api, state: &Values) -> Result<()> {
        api.undo(Method::DELETE, &route(state, "databases"), Value::Null).await
    }
}
