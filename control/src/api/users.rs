//! `/v1/users` and `/v1/tenants/{tenant}/members`.

use axum::Json;
use axum::http::StatusCode;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tarn_format::TenantId;
use tarn_http::{ApiError, Body, NoContent, Path, Query};
use tarn_platform::Control;

use super::access::{AsOwner, By, InTenant, Operator};
use super::page::{Page, Paging};
use super::{Management, Result, State, failed, format_time, missing};
use crate::people::{self, PeopleError, Rank};

#[derive(Serialize, JsonSchema)]
pub(super) struct User {
    id: String,
    /// As the user gave it. Nothing has checked that it is theirs.
    email: String,
    /// An operator owns every tenant, and manages the server.
    operator: bool,
    /// In order of name.
    tenants: Vec<Membership>,
    created_at: String,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
struct Membership {
    name: String,
    role: Rank,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Member {
    /// The user's.
    id: String,
    email: String,
    role: Rank,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct UserChange {
    operator: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct MemberChange {
    role: Rank,
}

impl From<PeopleError> for ApiError {
    fn from(error: PeopleError) -> Self {
        match error {
            PeopleError::UnknownUser => Self::not_found(error),
            PeopleError::DeadLink => Self::unauthorized(error),
            PeopleError::Stale | PeopleError::LastOwner => Self::conflict(error),
            PeopleError::Limit(_) => Self::new(StatusCode::CONFLICT, "limit_reached", error),
            PeopleError::Control(error) => failed(error),
        }
    }
}

/// Of a user or a link.
pub(super) fn parse_id(id: &str) -> Option<u64> {
    u64::from_str_radix(id, 16).ok()
}

pub(super) fn find(management: &Management, id: &str) -> Result<people::User> {
    let user = parse_id(id).and_then(|id| management.control.0.people.read().users.get(&id).cloned());
    user.ok_or_else(|| missing("user", id))
}

pub(super) fn view(management: &Management, user: &people::User) -> User {
    let membership = |(id, role): (&TenantId, &Rank)| {
        management.control.tenant(*id).map(|tenant| Membership { name: tenant.name.clone(), role: *role })
    };
    let mut tenants: Vec<_> = user.ranks.iter().filter_map(membership).collect();
    tenants.sort();
    let (id, created_at) = (format!("{:016x}", user.id), format_time(user.created_us));
    User { id, email: user.email.clone(), operator: user.is_operator, tenants, created_at }
}

fn member(user: &people::User, role: Rank) -> Member {
    Member { id: format!("{:016x}", user.id), email: user.email.clone(), role }
}

pub(super) async fn list(_: Operator, management: State, Query(paging): Query<Paging>) -> Result<Json<Page<User>>> {
    let people = management.control.0.people.read();
    Ok(paging.by_name(people.users.values(), |user| &user.email)?.show(|user| view(&management, user)))
}

pub(super) async fn show(_: Operator, management: State, Path(id): Path) -> Result<Json<User>> {
    Ok(Json(view(&management, &find(&management, &id)?)))
}

pub(super) async fn change(
    _: Operator,
    By(by): By,
    management: State,
    Path(id): Path,
    Body(UserChange { operator }): Body<UserChange>,
) -> Result<Json<User>> {
    let user = management.control.set_operator(find(&management, &id)?.id, operator, by).await?;
    Ok(Json(view(&management, &user)))
}

pub(super) async fn delete(_: Operator, By(by): By, management: State, Path(id): Path) -> Result<NoContent> {
    if let Some(id) = parse_id(&id) {
        management.control.delete_user(id, by).await?;
    }
    Ok(NoContent)
}

pub(super) async fn list_members(
    InTenant(tenant): InTenant,
    management: State,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Member>>> {
    let people = management.control.0.people.read();
    let page = paging.by_name(people.members(tenant.id), |user| &user.email)?;
    Ok(page.show(|user| member(user, user.ranks[&tenant.id])))
}

pub(super) async fn change_member(
    AsOwner(tenant): AsOwner,
    By(by): By,
    management: State,
    Path(id): Path,
    Body(MemberChange { role }): Body<MemberChange>,
) -> Result<Json<Member>> {
    let user = find(&management, &id).ok().filter(|user| user.ranks.contains_key(&tenant.id));
    let user = user.ok_or_else(|| missing("member", &id))?;
    management.control.set_rank(tenant.id, user.id, Some(role), by).await?;
    Ok(Json(member(&user, role)))
}

pub(super) async fn remove_member(
    AsOwner(tenant): AsOwner,
    By(by): By,
    management: State,
    Path(id): Path,
) -> Result<NoContent> {
    let Some(id) = parse_id(&id) else { return Ok(NoContent) };
    match management.control.set_rank(tenant.id, id, None, by).await {
        Ok(()) | Err(PeopleError::UnknownUser) => Ok(NoContent),
        Err(error) => Err(error.into()),
    }
}
