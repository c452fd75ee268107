//! `/v1/audit` and `/v1/tenants/{tenant}/audit`.

use axum::Json;
use schemars::JsonSchema;
use serde::Serialize;
use tarn_format::TenantId;
use tarn_http::Query;

use super::access::{InTenant, Operator};
use super::page::{Page, Paging};
use super::{Management, Result, State, format_time, parse_time};

#[derive(Serialize, JsonSchema)]
pub(super) struct Event {
    time: String,
    /// Empty for a change to the shared pool or to a user.
    tenant: String,
    /// `operator`, `user:` and an address, `key:` and the id of an API key, or `role:` and the role that logged in to run SQL.
    actor: String,
    /// Such as `role.alter` or `database.restore`.
    action: String,
    /// The name of a tenant, role, database or pool, a user's address, or the id of a key or an invitation.
    object: String,
    /// What an `alter` changed, without the values.
    fields: Vec<String>,
}

pub(super) async fn of_all(_: Operator, management: State, Query(paging): Query<Paging>) -> Result<Json<Page<Event>>> {
    list(&management, None, &paging)
}

pub(super) async fn of_tenant(
    InTenant(tenant): InTenant,
    management: State,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Event>>> {
    list(&management, Some(tenant.id), &paging)
}

fn list(management: &Management, tenant: Option<TenantId>, paging: &Paging) -> Result<Json<Page<Event>>> {
    let before_us = paging.after.as_deref().map_or(Ok(i64::MAX), |time| parse_time("after", time))?;
    let events = management.control.0.audit.read().before(before_us, tenant, paging.limit()? + 1);
    Ok(paging.cut(events.into_iter(), |event| format_time(event.time_us))?.show(|event| Event {
        time: format_time(event.time_us),
        tenant: event.tenant_name,
        actor: event.actor.to_string(),
        action: event.deed.action,
        object: event.deed.object,
        fields: event.deed.fields,
    }))
}
