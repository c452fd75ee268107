//! Sends a request on to the node where its tenant is seated, which is also where its transaction is.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::Request;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::IgnoredAny;
use tarn_http::{ApiError, Peer, basic_credentials};
use tarn_platform::control::{ApiKey, Tenant};
use tarn_types::err;

use super::signature::Signature;
use super::{MAX_BODY_BYTES, State, caller, neon, sql_error};
use crate::Shared;
use crate::account::split_user;
use crate::placement::{Place, moving};

/// Longer than any pause.
const PEEK_TIME: Duration = Duration::from_secs(15);

/// A request that names no tenant is answered here, with a refusal or a WebSocket's own login.
pub(super) async fn to_owner(shared: State, mut request: Request, next: Next) -> Response {
    let Some((peers, tenant)) = shared.peers.as_ref().and_then(|peers| Some((peers, tenant(&shared, &request)?.id)))
    else {
        return next.run(request).await;
    };
    // A move waits for running transactions, so their requests pass while the others wait. Only then does it matter.
    let mut is_sequel = None;
    loop {
        let admitted = Mutex::new(None);
        let find = || async {
            let mut stay = match shared.locate(tenant).await? {
                Place::Here(stay) => stay,
                Place::At(owner) => return Ok(Some(owner)),
            };
            if !stay.start_work() && is_sequel == Some(false) {
                return Err(moving());
            }
            *admitted.lock() = Some(stay);
            Ok(None)
        };
        let forwarding = shared.connections.track_future(peers.forwarder.forward_unless_here(request, find));
        request = match shared.overdue.run_until_cancelled(forwarding).await {
            Some(Ok(response)) => return response,
            Some(Err(request)) => request,
            None => {
                let cause = "the outcome is unknown: the node that passed the request on is stopping";
                return sql_error(err!(TRANSACTION_RESOLUTION_UNKNOWN, "{cause}")).into_response();
            }
        };
        if let Some(_stay) = admitted.into_inner().filter(|stay| stay.is_at_work() || is_sequel == Some(true)) {
            return next.run(request).await;
        }
        (request, is_sequel) = match continues_transaction(request).await {
            Ok((request, is_sequel)) => (request, Some(is_sequel)),
            Err(refusal) => return refusal.into_response(),
        };
    }
}

/// For routes that keep the tenant here only while they run SQL, as they may wait for long between.
pub(super) async fn to_owner_without_staying(shared: State, request: Request, next: Next) -> Response {
    let Some((peers, tenant)) = shared.peers.as_ref().and_then(|peers| Some((peers, tenant(&shared, &request)?.id)))
    else {
        return next.run(request).await;
    };
    let find = || async {
        match shared.locate(tenant).await? {
            Place::Here(mut stay) => stay.start_work().then_some(None).ok_or_else(moving),
            Place::At(owner) => Ok(Some(owner)),
        }
    };
    match peers.forwarder.forward_unless_here(request, find).await {
        Ok(response) => response,
        Err(request) => next.run(request).await,
    }
}

async fn continues_transaction(request: Request) -> Result<(Request, bool), ApiError> {
    #[derive(Deserialize)]
    struct Query {
        transaction: Option<IgnoredAny>,
    }
    if request.uri().path() != "/v1/query" {
        let names_one = request.uri().path().starts_with("/v1/transactions/");
        return Ok((request, names_one));
    }
    let (head, body) = request.into_parts();
    let body = tokio::time::timeout(PEEK_TIME, axum::body::to_bytes(body, MAX_BODY_BYTES)).await;
    let body = body.map_err(|_| ApiError::invalid("the body did not arrive in time"))?.map_err(ApiError::invalid)?;
    let names_one = serde_json::from_slice(&body).is_ok_and(|query: Query| query.transaction.is_some());
    Ok((Request::from_parts(head, body.into()), names_one))
}

/// A password is not checked yet. The owner does that.
fn tenant(shared: &Shared, request: &Request) -> Option<Arc<Tenant>> {
    let (control, headers) = (shared.node.control(), request.headers());
    if let Some(pass) = request.extensions().get::<Peer>().and_then(|peer| peer.pass.as_ref()) {
        return control.tenant(pass.tenant);
    }
    if let Some(signature) = Signature::of(request.uri()) {
        return control.tenant(signature.tenant);
    }
    if let Some(token) = caller::token(headers) {
        return ApiKey::find(control, token, shared.node.clock().wall_us()).map(|(tenant, _)| tenant);
    }
    let user = match request.uri().path() {
        "/sql" => neon::user(headers)?,
        _ => basic_credentials(headers)?.0,
    };
    control.tenant_named(split_user(&user).1)
}
