//! `/healthz`, `/readyz` and `/metrics`, which answer from the moment the process has its port, and the services'
//! routes, which answer once the services have started.

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock, Weak};

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use parking_lot::Mutex;
use subtle::ConstantTimeEq;
use tarn_control::api::{Management, Node, NodeRole, NodeState, Service};
use tarn_http::{ApiError, authorization};
use tarn_platform::Clock;
use tarn_server::Server;
use tarn_wal::WalService;
use tower::ServiceExt;

use crate::start::Services;

#[derive(Clone)]
pub enum Phase {
    Starting,
    Serving { log: Arc<WalService>, server: Weak<Server> },
    Stopping,
}

pub struct Status {
    pub phase: Mutex<Phase>,
    /// `None` on a loopback address, where metrics are open.
    pub metrics_token: Option<String>,
    pub api: OnceLock<Router>,
}

pub fn routes(status: Arc<Status>) -> Router {
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics))
        .fallback(forward)
        .with_state(status)
}

/// All four services are this process, so each is listed at its `address`.
pub fn api(services: &Services, operator_token: String, address: SocketAddr) -> Router {
    let log = services.log.clone();
    let nodes = Box::new(move || {
        let node = |service| match service {
            Service::Wal => {
                let state = if log.trouble().is_none() { NodeState::Ready } else { NodeState::NotReady };
                Node { service, listen: address.to_string(), state, role: NodeRole::Leader }
            }
            _ => Node { service, listen: address.to_string(), state: NodeState::Ready, role: NodeRole::Active },
        };
        [Service::Control, Service::Wal, Service::Storage, Service::Compute].map(node).into()
    });
    let (control, compute) = (services.control.clone(), services.server.clone());
    let management = Management { control, compute, clock: Clock::system(), operator_token, nodes };
    management.routes().merge(services.server.routes()).into_router()
}

async fn forward(State(status): State<Arc<Status>>, request: Request) -> Response {
    match status.api.get() {
        Some(api) => api.clone().oneshot(request).await.into_response(),
        None => not_ready("the server is starting"),
    }
}

async fn ready(State(status): State<Arc<Status>>) -> Response {
    let trouble = match &*status.phase.lock() {
        Phase::Starting => Some("the server is starting".to_owned()),
        Phase::Serving { log, .. } => log.trouble(),
        Phase::Stopping => Some("the server is stopping".to_owned()),
    };
    match trouble {
        None => "ready\n".into_response(),
        Some(trouble) => not_ready(&trouble),
    }
}

async fn metrics(State(status): State<Arc<Status>>, headers: HeaderMap) -> Response {
    let offered = authorization(&headers, "Bearer").unwrap_or_default();
    if status.metrics_token.as_ref().is_some_and(|token| token.as_bytes().ct_ne(offered.as_bytes()).into()) {
        return ApiError::unauthorized("metrics need the operator's token as a bearer token").into_response();
    }
    let mut text = tarn_platform::metrics::render();
    let phase = status.phase.lock().clone();
    if let Phase::Serving { server, .. } = phase {
        // Thousands of databases may be awake.
        let rendering = tokio::task::spawn_blocking(move || server.upgrade().map(|server| server.metrics()));
        text.extend(rendering.await.ok().flatten());
    }
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], text).into_response()
}

fn not_ready(trouble: &str) -> Response {
    ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "not_ready", trouble).into_response()
}
