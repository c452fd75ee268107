//! `tarn_api_key`.

use anyhow::Result;
use async_trait::async_trait;
use reqwest::Method;
use serde_json::Value;

use super::{TENANT, name};
use crate::api::Api;
use crate::field::{Field, Values, body};
use crate::resource::{ID, Kind};

pub struct Key;

fn route(values: &Values) -> [&str; 4] {
    ["tenants", name(values, "tenant"), "keys", name(values, "key_id")]
}

#[async_trait]
impl Kind for Key {
    const ABOUT: &str = "An API key. Any change replaces it.";
    const FIELDS: &[Field] = &[
        ID,
        TENANT,
        Field::text("name", "A label.").required().fixed(),
        Field::text("scope", "`admin`, `read` or `sql`.").required().fixed(),
        Field::text("role", "The role that a key of scope `sql` acts as.").fixed(),
        Field::text("database", "The only database that a key of scope `sql` may open.").fixed(),
        Field::text("expires_at", "In RFC 3339.").fixed().remembered(),
        Field::text("key_id", "As the audit log names it.").output(),
        Field::text("token", "Null after an import, as the server keeps only its hash.").output().sensitive(),
    ];
    const IDENTITY: &[&str] = &["tenant", "key_id"];

    async fn create(&self, api: &Api, plan: &Values) -> Result<Value> {
        let new = body(plan, &["name", "scope", "role", "database", "expires_at"]);
        let mut key = api.call(Method::POST, &route(plan)[..3], new).await?;
        key["key_id"] = key["id"].take();
        Ok(key)
    }

    async fn read(&self, api: &Api, state: &Values) -> Result<Option<Value>> {
        api.find(&route(state)).await
    }

    /// Only an imported key that never expires comes here, when the configuration says that it does.
    async fn update(&self, _: &Api, _: &Values, _: &Values) -> Result<()> {
        anyhow::bail!("an API key cannot be changed\nApply with -replace.")
    }

    async fn delete(&self, api: &Api, state: &Values) -> Result<()> {
        api.undo(Method::DELETE, &route(state), Value::Null).await
    }
}
