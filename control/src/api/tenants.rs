//! `/v1/tenants`.

use axum::Json;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tarn_http::{ApiError, Body, Created, MAX_NAME_BYTES, NoContent, Path, Query};
use tarn_platform::Control;
use tarn_platform::control::{self, ControlError, DEFAULT_TENANT};

use super::access::{By, InTenant, Operator};
use super::page::{Page, Paging};
use super::{Management, Result, State, check_password, failed};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewTenant {
    /// Up to 63 ASCII letters, digits, `-` and `_`.
    name: String,
    /// The password of its role `postgres`.
    password: String,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Tenant {
    name: String,
    database_count: usize,
    role_count: usize,
    /// Its own pool of compute nodes, if it has one.
    pool: Option<String>,
    /// Where its clients connect, if the pool that serves it has an address.
    address: Option<String>,
}

fn view(management: &Management, tenant: &control::Tenant) -> Tenant {
    let (database_count, role_count) = (tenant.databases.len(), tenant.roles.len());
    let address = management.control.pool(tenant.pool_name()).ok().and_then(|pool| pool.address);
    Tenant { name: tenant.name.clone(), database_count, role_count, pool: tenant.pool.clone(), address }
}

pub(super) async fn create(
    _: Operator,
    By(by): By,
    management: State,
    Body(new): Body<NewTenant>,
) -> Result<Created<Tenant>> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    if !(1..=MAX_NAME_BYTES).contains(&new.name.len()) || !new.name.bytes().all(is_allowed) {
        return Err(ApiError::invalid(format!("a tenant's name has 1 to {MAX_NAME_BYTES} letters, digits, - or _")));
    }
    check_password(&new.password)?;
    let id = management.control.create_tenant_as(&new.name, &new.password, by).await.map_err(failed)?;
    let tenant = management.control.tenant(id).ok_or_else(|| failed(ControlError::UnknownTenant))?;
    Ok(Created(format!("/v1/tenants/{}", tenant.name), view(&management, &tenant)))
}

pub(super) async fn list(_: Operator, management: State, Query(paging): Query<Paging>) -> Result<Json<Page<Tenant>>> {
    let tenants = management.control.0.tenants.read();
    Ok(paging.by_name(tenants.by_id.values(), |tenant| &tenant.name)?.show(|tenant| view(&management, tenant)))
}

pub(super) async fn show(InTenant(tenant): InTenant, management: State) -> Result<Json<Tenant>> {
    Ok(Json(view(&management, &tenant)))
}

pub(super) async fn delete(_: Operator, By(by): By, management: State, Path(name): Path) -> Result<NoContent> {
    if name == DEFAULT_TENANT {
        return Err(ApiError::conflict(format!("tenant \"{name}\" cannot be deleted")));
    }
    let Some(tenant) = management.control.tenant_named(&name) else { return Ok(NoContent) };
    for database in management.control.delete_tenant(&name, by).await.map_err(failed)? {
        management.compute.forget(tenant.id, database).await;
    }
    Ok(NoContent)
}
