//! `/healthz`, `/readyz` and `/metrics`, which answer from the moment the process has its port.

use std::sync::{Arc, Weak};

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use parking_lot::Mutex;
use subtle::ConstantTimeEq;
use tarn_server::Server;
use tarn_wal::WalService;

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
}

pub fn routes(status: Arc<Status>) -> Router {
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics))
        .fallback(async || error(StatusCode::NOT_FOUND, "not_found", "there is no such route"))
        .with_state(status)
}

async fn ready(State(status): State<Arc<Status>>) -> Response {
    let trouble = match &*status.phase.lock() {
        Phase::Starting => Some("the server is starting".to_owned()),
        Phase::Serving { log, .. } => log.trouble(),
        Phase::Stopping => Some("the server is stopping".to_owned()),
    };
    match trouble {
        None => "ready\n".into_response(),
        Some(trouble) => error(StatusCode::SERVICE_UNAVAILABLE, "not_ready", &trouble),
    }
}

async fn metrics(State(status): State<Arc<Status>>, headers: HeaderMap) -> Response {
    let offered = headers.get(header::AUTHORIZATION).and_then(|value| value.as_bytes().strip_prefix(b"Bearer "));
    if status.metrics_token.as_ref().is_some_and(|token| token.as_bytes().ct_ne(offered.unwrap_or_default()).into()) {
        return error(StatusCode::UNAUTHORIZED, "unauthorized", "metrics need the operator's token as a bearer token");
    }
    let mut text = tarn_platform::metrics::render();
    if let Phase::Serving { server, .. } = &*status.phase.lock() {
        text.extend(server.upgrade().map(|server| server.metrics()));
    }
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], text).into_response()
}

fn error(status: StatusCode, code: &str, message: &str) -> Response {
    (status, Json(serde_json::json!({ "error": { "code": code, "message": message, "hint": null } }))).into_response()
}
