//! `/v1/tenants/{tenant}/roles`. Memberships and privileges are set in SQL.

use axum::Json;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tarn_http::{ApiError, Body, Created, NoContent, Path, Query};
use tarn_platform::Control;
use tarn_platform::control::{self, Change, FIRST_ROLE_OID, Tenant, scram_verifier};

use super::access::{By, InTenant};
use super::page::{Page, Paging};
use super::{Result, State, check_name, check_password, failed, missing, path_in, unless_gone};

/// What is left out stays as it is. A new role needs a name, may log in, and has no other attribute.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct RoleChange {
    name: Option<String>,
    password: Option<String>,
    login: Option<bool>,
    superuser: Option<bool>,
    create_database: Option<bool>,
    create_role: Option<bool>,
    /// -1 means none.
    connection_limit: Option<i32>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Role {
    name: String,
    has_password: bool,
    login: bool,
    superuser: bool,
    create_database: bool,
    create_role: bool,
    connection_limit: Option<u32>,
}

fn view(role: &control::Role) -> Role {
    let control::Role { login, superuser, create_database, create_role, connection_limit, .. } = *role;
    let (name, has_password) = (role.name.clone(), role.password.is_some());
    Role { name, has_password, login, superuser, create_database, create_role, connection_limit }
}

pub(super) fn named<'a>(tenant: &'a Tenant, name: &str) -> Result<&'a control::Role> {
    tenant.role_named(name).ok_or_else(|| missing("role", name))
}

impl RoleChange {
    fn applied_to(self, role: control::Role) -> Result<control::Role> {
        let name = self.name.unwrap_or(role.name);
        check_name(&name)?;
        if name.starts_with("pg_") || name == "public" || name == "none" {
            return Err(ApiError::invalid(format!("role name \"{name}\" is reserved")));
        }
        self.password.as_deref().map(check_password).transpose()?;
        if self.connection_limit.is_some_and(|limit| limit < -1) {
            return Err(ApiError::invalid("connection_limit is a count, or -1 for none"));
        }
        if role.oid == FIRST_ROLE_OID && self.superuser == Some(false) {
            return Err(ApiError::conflict("the tenant's first role must remain a superuser"));
        }
        Ok(control::Role {
            name,
            password: self.password.as_deref().map(scram_verifier).or(role.password),
            login: self.login.unwrap_or(role.login),
            superuser: self.superuser.unwrap_or(role.superuser),
            create_database: self.create_database.unwrap_or(role.create_database),
            create_role: self.create_role.unwrap_or(role.create_role),
            connection_limit: self.connection_limit.map_or(role.connection_limit, |limit| limit.try_into().ok()),
            ..role
        })
    }
}

pub(super) async fn create(
    InTenant(tenant): InTenant,
    By(by): By,
    management: State,
    Body(new): Body<RoleChange>,
) -> Result<Created<Role>> {
    let mut role = new.applied_to(control::Role { login: true, inherit: true, ..control::Role::default() })?;
    role.oid = management.control.allocate_oid(tenant.id).await.map_err(failed)?;
    let created = Created(path_in(&tenant, "roles", &role.name), view(&role));
    management.control.apply(tenant.id, vec![Change::CreateRole(role)], by).await.map_err(failed)?;
    Ok(created)
}

pub(super) async fn list(InTenant(tenant): InTenant, Query(paging): Query<Paging>) -> Result<Json<Page<Role>>> {
    Ok(paging.by_name(tenant.roles.values(), |role| &role.name)?.show(view))
}

pub(super) async fn show(InTenant(tenant): InTenant, Path(name): Path) -> Result<Json<Role>> {
    Ok(Json(view(named(&tenant, &name)?)))
}

pub(super) async fn change(
    InTenant(tenant): InTenant,
    By(by): By,
    management: State,
    Path(name): Path,
    Body(change): Body<RoleChange>,
) -> Result<Json<Role>> {
    let role = change.applied_to(named(&tenant, &name)?.clone())?;
    let changed = view(&role);
    management.control.apply(tenant.id, vec![Change::AlterRole(role)], by).await.map_err(failed)?;
    Ok(Json(changed))
}

pub(super) async fn delete(
    InTenant(tenant): InTenant,
    By(by): By,
    management: State,
    Path(name): Path,
) -> Result<NoContent> {
    match tenant.role_named(&name).map(|role| role.oid) {
        Some(FIRST_ROLE_OID) => return Err(ApiError::conflict("the tenant's first role cannot be dropped")),
        Some(oid) => unless_gone(management.control.apply(tenant.id, vec![Change::DropRole { oid }], by).await)?,
        None => {}
    }
    Ok(NoContent)
}
