//! `/v1/tenants/{tenant}/endpoint`: where a tenant's PostgreSQL clients connect.

use std::net::SocketAddr;

use axum::Json;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode, header};
use schemars::JsonSchema;
use serde::Serialize;
use tarn_http::ApiError;

use super::access::InTenant;
use super::{Result, State};

#[derive(Serialize, JsonSchema)]
pub(super) struct Endpoint {
    /// As in a URL, so an IPv6 address is in brackets.
    host: String,
    port: u16,
}

pub(super) async fn show(InTenant(tenant): InTenant, management: State, headers: HeaderMap) -> Result<Json<Endpoint>> {
    let of_pool = management.control.pool(tenant.pool_name()).ok().and_then(|pool| pool.address);
    let of_node = || {
        let nodes = management.topology.fleet()?.nodes_of(tenant.pool_name());
        nodes.into_iter().filter(|node| node.is_ready).map(|node| node.status.pg_address).min()
    };
    let none = || ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "unavailable", "no compute node is ready");
    let address = of_pool.or(management.pg_address.clone()).or_else(of_node).ok_or_else(none)?;
    let (host, port) =
        address.rsplit_once(':').and_then(|(host, port)| Some((host, port.parse().ok()?))).ok_or_else(none)?;
    // A server that listens everywhere is where the caller has found it.
    let is_everywhere = address.parse::<SocketAddr>().is_ok_and(|address| address.ip().is_unspecified());
    let asked = headers.get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let host = asked.as_ref().filter(|_| is_everywhere).map_or(host, Authority::host).to_owned();
    Ok(Json(Endpoint { host, port }))
}
