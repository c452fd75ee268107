//! `tarn_tenant`.

use anyhow::Result;
use async_trait::async_trait;
use reqwest::Method;
use serde_json::{Value, json};

use super::{changes, name, password_or_new};
use crate::api::Api;
use crate::field::{Field, Values};
use crate::resource::{ID, Kind, PROTECTION};

pub struct Tenant;

#[async_trait]
impl Kind for Tenant {
    const ABOUT: &str = "A tenant, which starts with role and database `postgres`. It needs the operator's token.";
    const FIELDS: &[Field] = &[
        ID,
        Field::text("name", "Up to 63 letters, digits, `-` and `_`.").required().fixed(),
        Field::text("password", "Of role `postgres`. The default is a random one.").chosen().remembered().sensitive(),
        PROTECTION,
    ];
    const IDENTITY: &[&str] = &["name"];

    async fn create(&self, api: &Api, plan: &Values) -> Result<Value> {
        let new = json!({ "name": name(plan, "name"), "password": password_or_new(plan) });
        api.call(Method::POST, &["tenants"], new.clone()).await.map(|_| new)
    }

    async fn read(&self, api: &Api, state: &Values) -> Result<Option<Value>> {
        api.find(&["tenants", name(state, "name")]).await
    }

    async fn update(&self, api: &Api, state: &Values, plan: &Values) -> Result<()> {
        if state["password"] != plan["password"] {
            let route = ["tenants", name(state, "name"), "roles", "postgres"];
            api.call(Method::PATCH, &route, changes(state, plan, &["password"])).await?;
        }
        Ok(())
    }

    async fn delete(&self, api: &Api, state: &Values) -> Result<()> {
        api.undo(Method::DELETE, &["tenants", name(state, "name")], Value::Null).await
    }
}
