//! Who is asking, and what they may touch.

use std::sync::Arc;

use axum::extract::{FromRequestParts, RawPathParams, Request};
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use axum::middleware::Next;
use axum::response::Response;
use subtle::ConstantTimeEq;
use tarn_http::{ApiError, Describe, MAX_NAME_BYTES, Operation, authorization};
use tarn_platform::Control;
use tarn_platform::control::{Actor, ApiKey, KeyScope, Tenant};

use super::{Management, Result, State, missing};

#[derive(Clone)]
enum Caller {
    Operator,
    Key(Arc<Tenant>, ApiKey),
}

/// Refuses a request without credentials.
pub(super) async fn admit(management: State, mut request: Request, next: Next) -> Result<Response> {
    let caller = management.identify(authorization(request.headers(), "Bearer").unwrap_or_default())?;
    request.extensions_mut().insert(caller);
    if request.method().is_safe() {
        return Ok(next.run(request).await);
    }
    // A task of its own, so that a client who leaves cannot stop a change half way.
    let task = tokio::spawn(next.run(request));
    task.await.map_err(|error| ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, "internal", error))
}

impl Management {
    fn identify(&self, token: &str) -> Result<Caller> {
        if token.as_bytes().ct_eq(self.operator_token.as_bytes()).into() {
            return Ok(Caller::Operator);
        }
        let found = ApiKey::find(&*self.control, token, self.clock.wall_us());
        found.map(|(tenant, key)| Caller::Key(tenant, key)).ok_or_else(|| {
            ApiError::unauthorized("this needs the operator's token or a valid API key")
                .hint("Send it as Authorization: Bearer TOKEN.")
        })
    }
}

fn caller(parts: &Parts) -> &Caller {
    parts.extensions.get().expect("every route is behind `admit`")
}

/// Who is asking, for the audit log. It proves nothing.
pub(super) struct By(pub Actor);

impl<S: Sync> FromRequestParts<S> for By {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        Ok(Self(match caller(parts) {
            Caller::Operator => Actor::Operator,
            Caller::Key(_, key) => Actor::Key(key.id.clone()),
        }))
    }
}

impl Describe for By {}

/// Proof that the operator is asking.
pub(super) struct Operator;

impl<S: Sync> FromRequestParts<S> for Operator {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        match caller(parts) {
            Caller::Operator => Ok(Self),
            Caller::Key(..) => Err(ApiError::forbidden("this needs the operator's token")),
        }
    }
}

impl Describe for Operator {
    fn describe(operation: &mut Operation) {
        operation.security(&["token"], "Needs the operator's token.");
    }
}

/// The tenant in the path, which the caller may read, or change if the method is one that does.
pub(super) struct InTenant(pub Arc<Tenant>);

impl FromRequestParts<Arc<Management>> for InTenant {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, management: &Arc<Management>) -> Result<Self> {
        let names = RawPathParams::from_request_parts(parts, management).await.map_err(ApiError::invalid)?;
        let (_, name) = names.iter().next().expect("the path starts with a tenant");
        match caller(parts) {
            _ if name.len() > MAX_NAME_BYTES => {
                Err(ApiError::invalid(format!("the tenant is longer than {MAX_NAME_BYTES} bytes")))
            }
            Caller::Operator => management.control.tenant_named(name).map(Self).ok_or_else(|| missing("tenant", name)),
            // The same answer whether or not that tenant exists.
            Caller::Key(own, _) if own.name != name => Err(ApiError::forbidden("the API key is for another tenant")),
            Caller::Key(own, key) if allows(key.scope, &parts.method) => Ok(Self(own.clone())),
            Caller::Key(..) => Err(ApiError::forbidden("the API key's scope does not allow this")),
        }
    }
}

fn allows(scope: KeyScope, method: &Method) -> bool {
    scope == KeyScope::Admin || scope == KeyScope::Read && method.is_safe()
}

impl Describe for InTenant {
    fn describe(operation: &mut Operation) {
        operation.security(&["token"], "Needs the operator's token or the tenant's key: `admin`, or `read` for a GET.");
    }
}
