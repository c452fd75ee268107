//! `/v1/tenants/{tenant}/query` and `…/import`: compute's routes, for those whose credentials only control can check.

use axum::extract::{FromRequest, Request};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use tarn_http::{ApiError, Describe, Operation, Peer};
use tower::ServiceExt;

use super::access::WithPass;
use super::{Result, State};

pub(super) struct Relayed<T>(T);

/// Under the same last word, with the same query and body.
pub(super) async fn relay(
    WithPass(pass): WithPass,
    management: State,
    Relayed(mut request): Relayed<Request>,
) -> Result<Relayed<Response>> {
    let (_, route) = request.uri().path().rsplit_once('/').expect("a path has a slash");
    if route == "import" && !pass.may_write {
        return Err(ApiError::forbidden("a viewer cannot change anything"));
    }
    let uri = format!("/v1/{route}?{}", request.uri().query().unwrap_or_default());
    *request.uri_mut() = uri.parse().map_err(ApiError::invalid)?;
    request.headers_mut().remove(header::COOKIE);
    let mut peer = std::mem::take(request.extensions_mut()).remove::<Peer>().expect("the listener adds it");
    peer.pass = Some(pass);
    request.extensions_mut().insert(peer);
    Ok(Relayed(management.sql.clone().oneshot(request).await.into_response()))
}

impl<S: Sync> FromRequest<S> for Relayed<Request> {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        Ok(Self(request))
    }
}

impl Describe for Relayed<Request> {
    fn describe(operation: &mut Operation) {
        operation.raw_body("*/*", "As for the route of the same name under `/v1`.");
    }
}

impl IntoResponse for Relayed<Response> {
    fn into_response(self) -> Response {
        self.0
    }
}

impl Describe for Relayed<Response> {
    fn describe(operation: &mut Operation) {
        operation.reply(StatusCode::OK, &["*/*"]);
    }
}
