//! `/v1/tenants/{tenant}/keys`.

use axum::Json;
use axum::http::StatusCode;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tarn_http::{ApiError, Body, Created, NoContent, Path, Query};
use tarn_platform::Control;
use tarn_platform::control::{ApiKey, Change, KeyScope, Tenant};

use super::access::{AsOwner, By, InTenant};
use super::page::{Page, Paging};
use super::{Result, State, check_name, databases, failed, format_time, missing, parse_time, path_in, roles};

const MAX_KEYS: usize = 10_000;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewKey {
    /// A label, which need not be unique.
    name: String,
    scope: Scope,
    /// The role that a key of scope `sql` acts as.
    role: Option<String>,
    /// The only database that a key of scope `sql` may open.
    database: Option<String>,
    /// RFC 3339.
    expires_at: Option<String>,
}

/// `admin` manages the tenant and runs SQL as its first role, `read` only looks at it, and `sql` only runs SQL.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Scope {
    Admin,
    Read,
    Sql,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Key {
    id: String,
    name: String,
    scope: Scope,
    role: Option<String>,
    database: Option<String>,
    created_at: String,
    expires_at: Option<String>,
    /// Shown once, as the key is created.
    #[serde(skip_serializing_if = "Option::is_none")]
    token: Option<String>,
}

fn view(tenant: &Tenant, key: &ApiKey) -> Key {
    let or_dropped = |name: Option<&String>| name.map_or("(dropped)", String::as_str).to_owned();
    let (scope, role, database) = match key.scope {
        KeyScope::Admin => (Scope::Admin, None, None),
        KeyScope::Read => (Scope::Read, None, None),
        KeyScope::Sql { role, database } => (Scope::Sql, Some(role), database),
    };
    Key {
        id: key.id.clone(),
        name: key.name.clone(),
        scope,
        role: role.map(|oid| or_dropped(tenant.roles.get(&oid).map(|role| &role.name))),
        database: database.map(|oid| or_dropped(tenant.databases.get(&oid).map(|database| &database.name))),
        created_at: format_time(key.created_us),
        expires_at: key.expires_us.map(format_time),
        token: None,
    }
}

pub(super) async fn create(
    AsOwner(tenant): AsOwner,
    By(by): By,
    management: State,
    Body(new): Body<NewKey>,
) -> Result<Created<Key>> {
    check_name(&new.name)?;
    let scope = match (new.scope, new.role, new.database) {
        (Scope::Admin, None, None) => KeyScope::Admin,
        (Scope::Read, None, None) => KeyScope::Read,
        (Scope::Sql, Some(role), database) => KeyScope::Sql {
            role: roles::named(&tenant, &role)?.oid,
            database: database.map(|name| databases::named(&tenant, &name).map(|found| found.oid)).transpose()?,
        },
        (Scope::Sql, None, _) => return Err(ApiError::invalid("a key of scope sql needs a role")),
        _ => return Err(ApiError::invalid("only a key of scope sql has a role or a database")),
    };
    let now_us = management.clock.wall_us();
    let expires_us = new.expires_at.map(|time| parse_time("expires_at", &time)).transpose()?;
    if expires_us.is_some_and(|expires_us| expires_us <= now_us) {
        return Err(ApiError::invalid("expires_at is in the past"));
    }
    if tenant.keys.len() >= MAX_KEYS {
        return Err(ApiError::new(
            StatusCode::CONFLICT,
            "limit_reached",
            format!("a tenant has at most {MAX_KEYS} keys"),
        ));
    }
    let (key, token) = ApiKey::issue(&tenant.name, new.name, scope, now_us, expires_us);
    let created = Created(path_in(&tenant, "keys", &key.id), Key { token: Some(token), ..view(&tenant, &key) });
    management.control.apply(tenant.id, vec![Change::CreateKey(key)], by).await.map_err(failed)?;
    Ok(created)
}

pub(super) async fn list(InTenant(tenant): InTenant, Query(paging): Query<Paging>) -> Result<Json<Page<Key>>> {
    Ok(paging.by_name(tenant.keys.values(), |key| &key.id)?.show(|key| view(&tenant, key)))
}

pub(super) async fn show(InTenant(tenant): InTenant, Path(id): Path) -> Result<Json<Key>> {
    Ok(Json(view(&tenant, tenant.keys.get(&id).ok_or_else(|| missing("key", &id))?)))
}

pub(super) async fn delete(
    AsOwner(tenant): AsOwner,
    By(by): By,
    management: State,
    Path(id): Path,
) -> Result<NoContent> {
    management.control.apply(tenant.id, vec![Change::RevokeKey { id }], by).await.map_err(failed)?;
    Ok(NoContent)
}
