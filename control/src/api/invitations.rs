//! `/v1/tenants/{tenant}/invitations`, and the operators' own links.

use axum::Json;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tarn_format::TenantId;
use tarn_http::{ApiError, Body, Created, NoContent, Path, Query};
use tarn_platform::Control;
use tarn_platform::control::Actor;

use super::access::{AsOwner, By, InTenant, Inviting, Operator};
use super::page::{Page, Paging};
use super::{Management, Result, State, format_time, path_in, users};
use crate::people::{Grant, Link, Rank};

const MAX_NOTE_BYTES: usize = 254;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewInvitation {
    role: Rank,
    /// A reminder of whom it is for. The link works for whoever holds it.
    #[serde(default)]
    note: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewOperator {
    /// A reminder of whom it is for. The link works for whoever holds it.
    #[serde(default)]
    note: String,
}

#[derive(Clone, Serialize, JsonSchema)]
pub(super) struct Invitation {
    id: String,
    kind: Kind,
    tenant: Option<String>,
    role: Option<Rank>,
    /// For a password, the user's address.
    note: String,
    created_at: String,
    expires_at: String,
    /// Shown once, as it is created. The console takes it at `/console/link#TOKEN`.
    #[serde(skip_serializing_if = "Option::is_none")]
    token: Option<String>,
}

/// It makes a `member` of a tenant or an `operator`, or sets a user's `password`.
#[derive(Clone, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Member,
    Operator,
    Password,
}

pub(super) fn view(management: &Management, link: &Link) -> Invitation {
    let (kind, role) = match link.grant {
        Grant::Member(_, rank) => (Kind::Member, Some(rank)),
        Grant::Operator => (Kind::Operator, None),
        Grant::Password(_) => (Kind::Password, None),
    };
    Invitation {
        id: link.name(),
        kind,
        tenant: link.grant.tenant().and_then(|id| management.control.tenant(id)).map(|tenant| tenant.name.clone()),
        role,
        note: link.note.clone(),
        created_at: format_time(link.created_us),
        expires_at: format_time(link.expires_us),
        token: None,
    }
}

async fn issue(management: &Management, grant: Grant, note: String, Inviting(by): Inviting) -> Result<Invitation> {
    if note.len() > MAX_NOTE_BYTES || note.contains(char::is_control) {
        return Err(ApiError::invalid(format!("a note has at most {MAX_NOTE_BYTES} bytes, and no control character")));
    }
    let (link, token) = management.control.create_link(grant, note, by).await?;
    Ok(Invitation { token: Some(token), ..view(management, &link) })
}

fn page(management: &Management, tenant: Option<TenantId>, paging: &Paging) -> Result<Json<Page<Invitation>>> {
    let all: Vec<_> = management.control.links(tenant).iter().map(|link| view(management, link)).collect();
    Ok(paging.by_name(all.iter(), |invitation| &invitation.id)?.show(Clone::clone))
}

async fn withdraw(management: &Management, tenant: Option<TenantId>, id: &str, by: Actor) -> Result<NoContent> {
    if let Some(id) = users::parse_id(id) {
        management.control.withdraw_link(tenant, id, by).await?;
    }
    Ok(NoContent)
}

pub(super) async fn create(
    AsOwner(tenant): AsOwner,
    inviting: Inviting,
    management: State,
    Body(NewInvitation { role, note }): Body<NewInvitation>,
) -> Result<Created<Invitation>> {
    let invitation = issue(&management, Grant::Member(tenant.id, role), note, inviting).await?;
    Ok(Created(path_in(&tenant, "invitations", &invitation.id), invitation))
}

pub(super) async fn list(
    InTenant(tenant): InTenant,
    management: State,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Invitation>>> {
    page(&management, Some(tenant.id), &paging)
}

pub(super) async fn delete(AsOwner(tenant): AsOwner, By(by): By, management: State, id: Path) -> Result<NoContent> {
    withdraw(&management, Some(tenant.id), &id.0, by).await
}

pub(super) async fn create_for_operator(
    _: Operator,
    inviting: Inviting,
    management: State,
    Body(NewOperator { note }): Body<NewOperator>,
) -> Result<Created<Invitation>> {
    let invitation = issue(&management, Grant::Operator, note, inviting).await?;
    Ok(Created(format!("/v1/invitations/{}", invitation.id), invitation))
}

pub(super) async fn create_for_password(
    _: Operator,
    inviting: Inviting,
    management: State,
    Path(id): Path,
) -> Result<Created<Invitation>> {
    let user = users::find(&management, &id)?;
    let invitation = issue(&management, Grant::Password(user.id), user.email, inviting).await?;
    Ok(Created(format!("/v1/invitations/{}", invitation.id), invitation))
}

pub(super) async fn list_of_operators(
    _: Operator,
    management: State,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Invitation>>> {
    page(&management, None, &paging)
}

pub(super) async fn delete_of_operators(_: Operator, By(by): By, management: State, id: Path) -> Result<NoContent> {
    withdraw(&management, None, &id.0, by).await
}
