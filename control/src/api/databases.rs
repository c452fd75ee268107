//! `/v1/tenants/{tenant}/databases`.

use axum::Json;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tarn_http::{ApiError, Body, Created, NoContent, Path, Query};
use tarn_platform::Control;
use tarn_platform::control::{self, Change, FIRST_ROLE_OID, Tenant};

use super::access::InTenant;
use super::page::{Page, Paging};
use super::{Management, Result, Service, State, check_name, failed, missing, path_in, refused, roles, unless_gone};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewDatabase {
    name: String,
    /// A role. The default is the tenant's first, `postgres`.
    owner: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Database {
    name: String,
    owner: String,
    state: DatabaseState,
    /// The compute node that serves it.
    node: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum DatabaseState {
    Active,
    Suspended,
}

async fn view(management: &Management, tenant: &Tenant, database: &control::Database) -> Database {
    let is_active = management.compute.is_active(database.id).await;
    Database {
        name: database.name.clone(),
        owner: tenant.roles.get(&database.owner).map(|owner| owner.name.clone()).unwrap_or_default(),
        state: if is_active { DatabaseState::Active } else { DatabaseState::Suspended },
        node: (management.nodes)().into_iter().find(|node| node.service == Service::Compute).map(|node| node.listen),
    }
}

pub(super) fn named<'a>(tenant: &'a Tenant, name: &str) -> Result<&'a control::Database> {
    tenant.database_named(name).ok_or_else(|| missing("database", name))
}

pub(super) async fn create(
    InTenant(tenant): InTenant,
    management: State,
    Body(new): Body<NewDatabase>,
) -> Result<Created<Database>> {
    check_name(&new.name)?;
    let owner = new.owner.map_or(Ok(FIRST_ROLE_OID), |owner| roles::named(&tenant, &owner).map(|owner| owner.oid))?;
    let database = control::Database::new(new.name, owner);
    let database = management.control.create_database(tenant.id, database).await.map_err(failed)?;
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

pub(super) async fn delete(InTenant(tenant): InTenant, management: State, Path(name): Path) -> Result<NoContent> {
    let Some(database) = tenant.database_named(&name) else { return Ok(NoContent) };
    if database.is_template {
        return Err(ApiError::conflict("cannot drop a template database"));
    }
    unless_gone(management.control.apply(tenant.id, vec![Change::DropDatabase { oid: database.oid }]).await)?;
    management.compute.forget(database.id).await;
    Ok(NoContent)
}

pub(super) async fn suspend(InTenant(tenant): InTenant, management: State, Path(name): Path) -> Result<Json<Database>> {
    let database = named(&tenant, &name)?;
    management.compute.suspend(database.id).await.map_err(refused)?;
    Ok(Json(view(&management, &tenant, database).await))
}
