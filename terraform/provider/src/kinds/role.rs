//! `tarn_role`.

use anyhow::{Result, ensure};
use async_trait::async_trait;
use reqwest::Method;
use serde_json::Value;
use tf_provider::value::ValueAny;

use super::{TENANT, changes, password_or_new, route};
use crate::api::Api;
use crate::field::{Field, Values, body};
use crate::resource::{ID, Kind};

const SENT: &[&str] = &["name", "password", "login", "superuser", "create_database", "create_role", "connection_limit"];

pub struct Role;

#[async_trait]
impl Kind for Role {
    const ABOUT: &str = "A role. Its privileges are granted in SQL.";
    const FIELDS: &[Field] = &[
        ID,
        TENANT,
        Field::text("name", "Changing it renames the role, which keeps what it owns.").required(),
        Field::text("password", "The default is a random one.").chosen().remembered().sensitive(),
        Field::flag("login", true, "The default is true."),
        Field::flag("superuser", false, "The default is false."),
        Field::flag("create_database", false, "The default is false."),
        Field::flag("create_role", false, "The default is false."),
        Field::number("connection_limit", "The default is no limit."),
    ];
    const IDENTITY: &[&str] = &["tenant", "name"];

    fn check(&self, config: &Values) -> Result<()> {
        let is_negative = matches!(config["connection_limit"], ValueAny::Number(..0));
        ensure!(!is_negative, "connection_limit cannot be negative\nFor no limit, leave it out.");
        Ok(())
    }

    async fn create(&self, api: &Api, plan: &Values) -> Result<Value> {
        let mut new = body(plan, SENT);
        new["password"] = password_or_new(plan);
        api.call(Method::POST, &route(plan, "roles")[..3], new.clone()).await.map(|_| new)
    }

    async fn read(&self, api: &Api, state: &Values) -> Result<Option<Value>> {
        api.find(&route(state, "roles")).await
    }

    async fn update(&self, api: &Api, state: &Values, plan: &Values) -> Result<()> {
        let mut change = changes(state, plan, SENT);
        if change.get("connection_limit") == Some(&Value::Null) {
            change["connection_limit"] = (-1).into();
        }
        api.call(Method::PATCH, &route(state, "roles"), change).await.map(drop)
    }

    async fn delete(&self, api: &Api, state: &Values) -> Result<()> {
        api.undo(Method::DELETE, &route(state, "roles"), Value::Null).await
    }
}
