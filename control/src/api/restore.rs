//! Takes a database back to its past or its parent, and brings back or erases dropped ones.

use std::collections::BTreeMap;

use axum::Json;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tarn_http::{ApiError, Body, NoContent, Path, Query};
use tarn_platform::Control;
use tarn_platform::control::{Actor, ControlError, Source, Tenant};

use super::access::{By, InTenant};
use super::databases::{self, Database};
use super::page::{Page, Paging};
use super::{Management, Result, State, failed, format_time, parse_time};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Restore {
    /// RFC 3339. Without it, a dropped database comes back as it was when it was dropped.
    to: Option<String>,
}

#[derive(Clone, Serialize, JsonSchema)]
pub(super) struct DroppedDatabase {
    name: String,
    dropped_at: String,
    restorable_from: String,
}

pub(super) async fn restore(
    InTenant(tenant): InTenant,
    By(by): By,
    management: State,
    Path(name): Path,
    Body(Restore { to }): Body<Restore>,
) -> Result<Json<Database>> {
    let (live, now_us) = (tenant.database_named(&name), management.clock.wall_us());
    let source = match (to, live) {
        (Some(to), _) => tenant.source(&name, Some(parse_time("to", &to)?), now_us),
        (None, None) => tenant.dropped_sources(&name, now_us).pop().ok_or(ControlError::NotDropped(name)),
        (None, Some(_)) => return Err(ApiError::invalid("the database exists, so a restore needs a time to go to")),
    };
    let source = source.map_err(failed)?;
    replace(&management, &tenant, live.unwrap_or(&source.database).oid, source, by).await
}

pub(super) async fn reset(
    InTenant(tenant): InTenant,
    By(by): By,
    management: State,
    Path(name): Path,
) -> Result<Json<Database>> {
    let branch = databases::named(&tenant, &name)?;
    replace(&management, &tenant, branch.oid, tenant.parent_source(branch).map_err(failed)?, by).await
}

async fn replace(
    management: &Management,
    tenant: &Tenant,
    oid: u32,
    source: Source,
    by: Actor,
) -> Result<Json<Database>> {
    if let Some(replaced) = management.control.restore_database(tenant.id, oid, source, by).await.map_err(failed)? {
        management.compute.forget(tenant.id, replaced).await;
    }
    let tenant = management.control.tenant(tenant.id).unwrap_or_default();
    let restored = tenant.databases.get(&oid).ok_or_else(|| failed(ControlError::UnknownDatabase(oid)))?;
    Ok(Json(databases::view(management, &tenant, restored).await))
}

/// Of several with one name, the last to be dropped is shown, as it is the one that comes back.
pub(super) async fn list_dropped(
    InTenant(tenant): InTenant,
    management: State,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<DroppedDatabase>>> {
    let dropped = tenant.histories(management.clock.wall_us()).into_iter().filter_map(|history| {
        let (name, dropped_at) = (&history.database.name, format_time(history.dropped_us?));
        Some((name, DroppedDatabase { name: name.clone(), dropped_at, restorable_from: format_time(history.from_us) }))
    });
    Ok(paging.by_name(BTreeMap::from_iter(dropped).values(), |dropped| &dropped.name)?.show(Clone::clone))
}

pub(super) async fn purge(
    InTenant(tenant): InTenant,
    By(by): By,
    management: State,
    Path(name): Path,
) -> Result<NoContent> {
    for Source { database, .. } in tenant.dropped_sources(&name, management.clock.wall_us()) {
        management.control.purge_database(tenant.id, database.oid, by.clone()).await.map_err(failed)?;
    }
    // One with no window has gone already, as has one that another request is purging, but perhaps not from the bucket.
    management.control.archive().await.map_err(failed)?;
    Ok(NoContent)
}
