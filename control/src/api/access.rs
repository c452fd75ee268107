//! Who is asking, and what they may touch.

use std::sync::Arc;

use axum::extract::{FromRequestParts, RawPathParams, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::middleware::Next;
use axum::response::Response;
use subtle::ConstantTimeEq;
use tarn_http::{ApiError, Describe, MAX_NAME_BYTES, Operation, Pass, authorization};
use tarn_platform::Control;
use tarn_platform::control::{Actor, ApiKey, KeyScope, Tenant};

use super::{Management, Result, State, cookie, missing};
use crate::people::{Inviter, Rank, User};

const SCHEMES: [&str; 2] = ["token", "session"];

#[derive(Clone)]
enum Caller {
    Operator,
    Key(Arc<Tenant>, ApiKey),
    /// With the token of their session.
    User(User, String),
}

/// Refuses a request without credentials.
pub(super) async fn admit(management: State, mut request: Request, next: Next) -> Result<Response> {
    let caller = management.identify(&request)?;
    request.extensions_mut().insert(caller);
    Ok(next.run(request).await)
}

/// Runs a change in a task of its own, so that a client who leaves cannot stop it half way.
pub(super) async fn see_through(request: Request, next: Next) -> Result<Response> {
    if request.method().is_safe() {
        return Ok(next.run(request).await);
    }
    let task = tokio::spawn(next.run(request));
    task.await.map_err(|error| ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, "internal", error))
}

impl Management {
    fn identify(&self, request: &Request) -> Result<Caller> {
        let (headers, now_us) = (request.headers(), self.clock.wall_us());
        let token = authorization(headers, "Bearer");
        if let (None, Some(session)) = (token, cookie::session_in(headers)) {
            let user = self.control.0.people.read().signed_in(&session, now_us).cloned();
            let user = user.ok_or_else(|| ApiError::unauthorized("the session has ended").hint("Sign in again."))?;
            if !request.method().is_safe() {
                cookie::check_csrf(headers, &session)?;
            }
            return Ok(Caller::User(user, session));
        }
        let token = token.unwrap_or_default();
        if token.as_bytes().ct_eq(self.operator_token.as_bytes()).into() {
            return Ok(Caller::Operator);
        }
        ApiKey::find(&*self.control, token, now_us).map(|(tenant, key)| Caller::Key(tenant, key)).ok_or_else(|| {
            ApiError::unauthorized("this needs the operator's token, a valid API key or a user's session")
                .hint("Send a token or a key as Authorization: Bearer TOKEN.")
        })
    }
}

impl Caller {
    fn of(parts: &Parts) -> &Self {
        parts.extensions.get().expect("the route is behind `admit`")
    }

    fn is_operator(&self) -> bool {
        matches!(self, Self::Operator | Self::User(User { is_operator: true, .. }, _))
    }

    fn actor(&self) -> Actor {
        match self {
            Self::Operator => Actor::Operator,
            Self::Key(_, key) => Actor::Key(key.id.clone()),
            Self::User(user, _) => user.actor(),
        }
    }
}

/// The tenant in the path and the caller's rank there, which is at least `needed`. A stranger's refusal is the same
/// whether or not the tenant exists.
async fn enter(parts: &mut Parts, management: &Arc<Management>, needed: Rank) -> Result<(Arc<Tenant>, Rank)> {
    let names = RawPathParams::from_request_parts(parts, management).await.map_err(ApiError::invalid)?;
    let (_, name) = names.iter().next().expect("the path starts with a tenant");
    if name.len() > MAX_NAME_BYTES {
        return Err(ApiError::invalid(format!("the tenant is longer than {MAX_NAME_BYTES} bytes")));
    }
    let tenant = management.control.tenant_named(name);
    match Caller::of(parts) {
        Caller::Key(own, _) if own.name != name => Err(ApiError::forbidden("the API key is for another tenant")),
        Caller::Key(own, key) => match key.scope {
            KeyScope::Admin => Ok((own.clone(), Rank::Owner)),
            KeyScope::Read if needed == Rank::Viewer && parts.method.is_safe() => Ok((own.clone(), Rank::Viewer)),
            _ => Err(ApiError::forbidden("the API key's scope does not allow this")),
        },
        Caller::User(user, _) if !user.is_operator => {
            match tenant.and_then(|tenant| user.rank_in(tenant.id).map(|rank| (tenant, rank))) {
                None => Err(ApiError::forbidden("you are not a member of that tenant")),
                Some((tenant, rank)) if rank >= needed => Ok((tenant, rank)),
                Some((_, Rank::Viewer)) => Err(ApiError::forbidden("a viewer cannot change anything")),
                Some(_) => Err(ApiError::forbidden("only an owner of the tenant can do this")),
            }
        }
        Caller::Operator | Caller::User(..) => Ok((tenant.ok_or_else(|| missing("tenant", name))?, Rank::Owner)),
    }
}

/// Who is asking, for the audit log. It proves nothing.
pub(super) struct By(pub Actor);

impl<S: Sync> FromRequestParts<S> for By {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        Ok(Self(Caller::of(parts).actor()))
    }
}

impl Describe for By {}

/// Likewise, for a link.
pub(super) struct Inviting(pub (Inviter, Actor));

impl<S: Sync> FromRequestParts<S> for Inviting {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let inviter = match Caller::of(parts) {
            Caller::Operator => Inviter::OperatorToken,
            Caller::Key(_, key) => Inviter::Key(key.id.clone()),
            Caller::User(user, _) => Inviter::User(user.id),
        };
        Ok(Self((inviter, Caller::of(parts).actor())))
    }
}

impl Describe for Inviting {}

/// Proof that an operator is asking.
pub(super) struct Operator;

impl<S: Sync> FromRequestParts<S> for Operator {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        Caller::of(parts)
            .is_operator()
            .then_some(Self)
            .ok_or_else(|| ApiError::forbidden("only an operator can do this"))
    }
}

impl Describe for Operator {
    fn describe(operation: &mut Operation) {
        operation.security(&SCHEMES, "Needs the operator's token, or an operator's session.");
    }
}

/// The user who is asking, and the token of their session.
pub(super) struct SignedIn(pub User, pub String);

impl<S: Sync> FromRequestParts<S> for SignedIn {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        match Caller::of(parts) {
            Caller::User(user, session) => Ok(Self(user.clone(), session.clone())),
            _ => Err(ApiError::forbidden("only a user has a session")),
        }
    }
}

impl Describe for SignedIn {
    fn describe(operation: &mut Operation) {
        operation.security(&["session"], "Needs a user's session.");
    }
}

/// The tenant in the path, which the caller may read, or change if the method is one that does.
pub(super) struct InTenant(pub Arc<Tenant>);

impl FromRequestParts<Arc<Management>> for InTenant {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, management: &Arc<Management>) -> Result<Self> {
        let needed = if parts.method.is_safe() { Rank::Viewer } else { Rank::Developer };
        enter(parts, management, needed).await.map(|(tenant, _)| Self(tenant))
    }
}

impl Describe for InTenant {
    fn describe(operation: &mut Operation) {
        let who = "Needs an operator, a developer or an `admin` key; for a GET, also a viewer or a `read` key.";
        operation.security(&SCHEMES, who);
    }
}

/// The tenant in the path, which the caller owns.
pub(super) struct AsOwner(pub Arc<Tenant>);

impl FromRequestParts<Arc<Management>> for AsOwner {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, management: &Arc<Management>) -> Result<Self> {
        enter(parts, management, Rank::Owner).await.map(|(tenant, _)| Self(tenant))
    }
}

impl Describe for AsOwner {
    fn describe(operation: &mut Operation) {
        operation.security(&SCHEMES, "Needs an operator, an owner or an `admin` key.");
    }
}

/// Leave to run SQL in the tenant in the path.
pub(super) struct WithPass(pub Pass);

impl FromRequestParts<Arc<Management>> for WithPass {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, management: &Arc<Management>) -> Result<Self> {
        let (tenant, rank) = enter(parts, management, Rank::Viewer).await?;
        Ok(Self(Pass { tenant: tenant.id, actor: Caller::of(parts).actor(), may_write: rank > Rank::Viewer }))
    }
}

impl Describe for WithPass {
    fn describe(operation: &mut Operation) {
        operation.security(&SCHEMES, "Needs an operator, a member or an `admin` key. A viewer only reads.");
    }
}
