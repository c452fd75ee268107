//! `/v1/tenants/{tenant}/databases`.

use axum::Json;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tarn_http::{ApiError, Body, Created, NoContent, Path, Query};
use tarn_platform::Control;
use tarn_platform::control::{self, Change, FIRST_ROLE_OID, MAX_RESTORE_WINDOW_SECONDS, Tenant};

use super::access::{By, InTenant};
use super::page::{Page, Paging};
use super::{Management, Result, State, check_name, failed, missing, parse_time, path_in, refused, roles, unless_gone};
use crate::audit::Deed;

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
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct DatabaseChange {
    restore_window_seconds: u32,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Database {
    name: String,
    owner: String,
    state: DatabaseState,
    /// What it is a branch of, unless that was dropped.
    parent: Option<String>,
    restore_window_seconds: u32,
    /// The compute node that serves it.
    node: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum DatabaseState {
    Active,
    Suspended,
}

pub(super) async fn view(management: &Management, tenant: &Tenant, database: &control::Database) -> Database {
    let is_active = management.compute.is_active(tenant.id, database.id).await;
    Database {
        name: database.name.clone(),
        owner: tenant.roles.get(&database.owner).map(|owner| owner.name.clone()).unwrap_or_default(),
        state: if is_active { DatabaseState::Active } else { DatabaseState::Suspended },
        parent: database.parent.and_then(|oid| tenant.databases.get(&oid)).map(|parent| parent.name.clone()),
        restore_window_seconds: database.restore_window_seconds,
        node: management.topology.owner(tenant.id).await,
    }
}

pub(super) fn named<'a>(tenant: &'a Tenant, name: &str) -> Result<&'a control::Database> {
    tenant.database_named(name).ok_or_else(|| missing("database", name))
}

pub(super) async fn create(
    InTenant(tenant): InTenant,
    By(by): By,
    management: State,
    Body(new): Body<NewDatabase>,
) -> Result<Created<Database>> {
    check_name(&new.name)?;
    let owner = new.owner.map(|owner| roles::named(&tenant, &owner).map(|owner| owner.oid)).transpose()?;
    let created = match (new.parent, new.as_of.map(|time| parse_time("as_of", &time)).transpose()?) {
        (Some(parent), at_us) => {
            let source = tenant.source(&parent, at_us, management.clock.wall_us()).map_err(failed)?;
            let branch = source.database.branch(&new.name, owner.unwrap_or(source.database.owner));
            management.control.create_branch(tenant.id, branch, source, by).await
        }
        (None, None) => {
            let database = control::Database::new(new.name, owner.unwrap_or(FIRST_ROLE_OID));
            management.control.create_database(tenant.id, database, by).await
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
    Body(DatabaseChange { restore_window_seconds }): Body<DatabaseChange>,
) -> Result<Json<Database>> {
    if restore_window_seconds > MAX_RESTORE_WINDOW_SECONDS {
        return Err(ApiError::invalid(format!("restore_window_seconds is at most {MAX_RESTORE_WINDOW_SECONDS}")));
    }
    let database = control::Database { restore_window_seconds, ..named(&tenant, &name)?.clone() };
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
