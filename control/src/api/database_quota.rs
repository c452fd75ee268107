//! `/v1/tenants/{tenant}/databases/{database}/quota`: the limits that `ALTER DATABASE … SET QUOTA` sets.

use axum::Json;
use tarn_http::{Body, Path};
use tarn_platform::Control;
use tarn_platform::control::Change;

use super::access::{By, InTenant};
use super::quota::Limits;
use super::{Result, State, databases, failed};

pub(super) async fn show(InTenant(tenant): InTenant, Path(name): Path) -> Result<Json<Limits>> {
    Ok(Json(Limits::of(&databases::named(&tenant, &name)?.quota)))
}

pub(super) async fn change(
    InTenant(tenant): InTenant,
    By(by): By,
    management: State,
    Path(name): Path,
    Body(limits): Body<Limits>,
) -> Result<Json<Limits>> {
    let mut database = databases::named(&tenant, &name)?.clone();
    database.quota.edit(&limits.edits()?);
    let changed = Limits::of(&database.quota);
    management.control.apply(tenant.id, vec![Change::AlterDatabase(database)], by).await.map_err(failed)?;
    Ok(Json(changed))
}
