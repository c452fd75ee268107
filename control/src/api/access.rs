//! Who is asking, and what they may touch.

use std::sync::Arc;

use axum::extract::{FromRequestParts, RawPathParams, Request};
use axum::http::request::Parts;
use axum::http::{Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use percent_encoding::percent_decode_str;
use subtle::ConstantTimeEq;
use tarn_format::TenantId;
use tarn_http::{ApiError, Describe, MAX_NAME_BYTES, Operation, authorization};
use tarn_platform::Control;
use tarn_platform::control::{ApiKey, KeyScope, Tenant};

use super::{Management, Result, State, missing};
use crate::audit::AuditEvent;

#[derive(Clone)]
enum Caller {
    Operator,
    Key(Arc<Tenant>, ApiKey),
}

/// Refuses a request without credentials, and records one that may have changed something.
pub(super) async fn admit(management: State, mut request: Request, next: Next) -> Result<Response> {
    let caller = management.identify(authorization(request.headers(), "Bearer").unwrap_or_default())?;
    request.extensions_mut().insert(caller.clone());
    if request.method().is_safe() {
        return Ok(next.run(request).await);
    }
    // A task of its own, so that a client who leaves can neither stop a change half way nor keep it out of the log.
    let task = tokio::spawn(async move {
        let (method, path) = (request.method().to_string(), request.uri().path().to_owned());
        let tenant_before = management.tenant_at(&path);
        let response = next.run(request).await;
        let location = response.headers().get(header::LOCATION).and_then(|path| path.to_str().ok());
        let path = location.map_or(path, str::to_owned);
        if let Some(tenant) = tenant_before.or_else(|| management.tenant_at(&path))
            && !response.status().is_client_error()
        {
            let key = if let Caller::Key(_, key) = caller { Some(key.id) } else { None };
            let (time_us, status) = (management.clock.wall_us(), response.status().as_u16());
            tracing::debug!(key, method, path, status, "audit");
            let event = AuditEvent { time_us, tenant, key, method, path, status };
            if let Err(error) = management.control.record(event.clone()).await {
                tracing::error!(%error, ?event, "a change is missing from the audit log");
            }
        }
        response
    });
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

    fn tenant_at(&self, path: &str) -> Option<TenantId> {
        let name = percent_decode_str(path.strip_prefix("/v1/tenants/")?.split('/').next()?).decode_utf8().ok()?;
        self.control.tenant_named(&name).map(|tenant| tenant.id)
    }
}

fn caller(parts: &Parts) -> &Caller {
    parts.extensions.get().expect("every route is behind `admit`")
}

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
