//! Sends a request on to the node where its tenant is seated, which is also where its transaction is.

use std::sync::Arc;

use axum::extract::Request;
use axum::middleware::Next;
use axum::response::Response;
use tarn_http::authorization;
use tarn_platform::cluster::{Seat, Seated};
use tarn_platform::control::{ApiKey, Tenant};

use super::{State, caller, neon};
use crate::Shared;
use crate::account::split_user;

/// A request that names no tenant is answered here, with a refusal or a WebSocket's own login.
pub(super) async fn to_owner(shared: State, request: Request, next: Next) -> Response {
    let Some((peers, tenant)) = shared.peers.as_ref().and_then(|peers| Some((peers, tenant(&shared, &request)?.id)))
    else {
        return next.run(request).await;
    };
    let find = || async {
        Ok(match peers.cluster.seats.take(Seat::Tenant(tenant)).await? {
            Seated::Here => None,
            Seated::At(owner) => Some(owner),
        })
    };
    match peers.forwarder.forward_unless_here(request, find).await {
        Ok(response) => response,
        Err(request) => next.run(request).await,
    }
}

/// A password is not checked yet. The owner does that.
fn tenant(shared: &Shared, request: &Request) -> Option<Arc<Tenant>> {
    let (control, headers) = (shared.node.control(), request.headers());
    if let Some(token) = authorization(headers, "Bearer") {
        return ApiKey::find(control, token, shared.node.clock().wall_us()).map(|(tenant, _)| tenant);
    }
    let user = match request.uri().path() {
        "/sql" => neon::user(headers)?,
        _ => caller::basic_credentials(headers)?.0,
    };
    control.tenant_named(split_user(&user).1)
}
