//! `/v1/tenants/{tenant}/databases`.

use axum::Json;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tarn_http::{ApiError, Body, Created, NoContent, Path, Query};
use tarn_platform::Control;
use tarn_platform::cluster::group::GroupNumber;
use tarn_platform::control::{self, Change, FIRST_ROLE_OID, MAX_RESTORE_WINDOW_SECONDS, Tenant};

use super::access::{By, InTenant};
use super::page::{Page, Paging};
use super::{
    Management, Result, State, check_name, failed, format_time, missing, parse_time, path_in, refused, roles,
    unless_gone,
};
use crate::audit::Deed;
use crate::usage::Account;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewDatabase {
    name: String,
    /// A role. The default is the parent's owner, or the tenant's first role, `postgres`.
    owner: Option<String>,
    /// Makes it a branch of this database.
    parent: Option<String>,
    /// The moment of the parent's past to branch from, in RFC 3339.
    as_of: Option<String>,
    /// The default is the parent's, or 7 days.
    restore_window_seconds: Option<u32>,
}

/// What is left out stays as it is.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct DatabaseChange {
    owner: Option<String>,
    restore_window_seconds: Option<u32>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Database {
    name: String,
    owner: String,
    state: DatabaseState,
    /// What it is a branch of, unless that was dropped.
    parent: Option<String>,
    restore_window_seconds: u32,
    /// The earliest moment that it can be restored to or branched from.
    restorable_from: String,
    /// In the bucket, as last reported. It trails commits by up to `--usage-interval` and a fold.
    size_bytes: u64,
    /// The compute node that serves it.
    node: Option<String>,
    /// In a cluster, the group of the log that takes its commits just now.
    log_group: Option<GroupNumber>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum DatabaseState {
    Active,
    Suspended,
}

pub(super) async fn view(management: &Management, tenant: &Tenant, database: &control::Database) -> Database {
    let is_active = management.compute.is_active(tenant.id, database.id).await;
    let account = Account { tenant: tenant.id, database: Some(database.oid) };
    let size_bytes = management.control.0.usage.lock().ledger.stored_bytes(account);
    let log_group = match management.topology.placement() {
        Some(placement) => placement.group_of(database.id).await.ok(),
        None => None,
    };
    Database {
        name: database.name.clone(),
        owner: tenant.roles.get(&database.owner).map(|owner| owner.name.clone()).unwrap_or_default(),
        state: if is_active { DatabaseState::Active } else { DatabaseState::Suspended },
        parent: database.parent.and_then(|oid| tenant.databases.get(&oid)).map(|parent| parent.name.clone()),
        restore_window_seconds: database.restore_window_seconds,
        restorable_from: format_time(tenant.restorable_from_us(database, management.clock.wall_us())),
        size_bytes,
        node: management.topology.owner(tenant.id).await,
        log_group,
    }
}

pub(super) fn named<'a>(tenant: &'a Tenant, name: &str) -> Result<&'a control::Database> {
    tenant.database_named(name).ok_or_else(|| missing("database", name))
}

fn check_window(seconds: Option<u32>) -> Result<Option<u32>> {
    if seconds > Some(MAX_RESTORE_WINDOW_SECONDS) {
        return Err(ApiError::invalid(format!("restore_window_seconds is at most {MAX_RESTORE_WINDOW_SECONDS}")));
    }
    Ok(seconds)
}

pub(super) async fn create(
    InTenant(tenant): InTenant,
    By(by): By,
    management: State,
    Body(new): Body<NewDatabase>,
) -> Result<Created<Database>> {
    check_name(&new.name)?;
    let owner = new.owner.map(|owner| roles::named(&tenant, &owner).map(|owner| owner.oid)).transpose()?;
    let window = check_window(new.restore_window_seconds)?;
    let with_window = |database: control::Database| control::Database {
        restore_window_seconds: window.unwrap_or(database.restore_window_seconds),
        ..database
    };
    let created = match (new.parent, new.as_of.map(|time| parse_time("as_of", &time)).transpose()?) {
        (Some(parent), at_us) => {
            let source = tenant.source(&parent, at_us, management.clock.wall_us()).map_err(failed)?;
            let branch = source.database.branch(&new.name, owner.unwrap_or(source.database.owner));
            management.control.create_branch(tenant.id, with_window(branch), source, by).await
        }
        (None, None) => {
            let database = control::Database::new(new.name, owner.unwrap_or(FIRST_ROLE_OID));
            management.control.create_database(tenant.id, with_window(database), by).await
        }
        (None, Some(_)) => return Err(ApiError::invalid("as_of needs a parent")),
    };
    let database = created.map_err(failed)?;
    Ok(Created(path_in(&tenant, "databases", &database.name), view(&management, &tenant, &database).await))
}

pub(super) async fn list(
    InTenant(tenant): InTenant,
    management: State,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Database>>> {
    let (page, mut items) = (paging.by_name(tenant.databases.values(), |database| &database.name)?, Vec::new());
    for database in page.items {
        items.push(view(&management, &tenant, database).await);
    }
    Ok(Json(Page { items, next: page.next }))
}

pub(super) async fn show(InTenant(tenant): InTenant, management: State, Path(name): Path) -> Result<Json<Database>> {
    Ok(Json(view(&management, &tenant, named(&tenant, &name)?).await))
}

pub(super) async fn change(
    InTenant(tenant): InTenant,
    By(by): By,
    management: State,
    Path(name): Path,
    Body(change): Body<DatabaseChange>,
) -> Result<Json<Database>> {
    let mut database = named(&tenant, &name)?.clone();
    if let Some(owner) = change.owner {
        database.hand_over(roles::named(&tenant, &owner)?.oid);
    }
    if let Some(seconds) = check_window(change.restore_window_seconds)? {
        database.restore_window_seconds = seconds;
    }
    management.control.apply(tenant.id, vec![Change::AlterDatabase(database.clone())], by).await.map_err(failed)?;
    Ok(Json(view(&management, &tenant, &database).await))
}

pub(super) async fn delete(
    InTenant(tenant): InTenant,
    By(by): By,
    management: State,
    Path(name): Path,
) -> Result<NoContent> {
    let Some(database) = tenant.database_named(&name) else { return Ok(NoContent) };
    if database.is_template {
        return Err(ApiError::conflict("cannot drop a template database"));
    }
    unless_gone(management.control.apply(tenant.id, vec![Change::DropDatabase { oid: database.oid }], by).await)?;
    management.compute.forget(tenant.id, database.id).await;
    Ok(NoContent)
}

pub(super) async fn suspend(
    InTenant(tenant): InTenant,
    By(by): By,
    management: State,
    Path(name): Path,
) -> Result<Json<Database>> {
    let database = named(&tenant, &name)?;
    management.compute.suspend(tenant.id, database.id).await.map_err(refused)?;
    management.control.record(&tenant, &by, Deed::new("database.suspend", &name)).await.map_err(failed)?;
    Ok(Json(view(&management, &tenant, database).await))
}
