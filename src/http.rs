//! `/healthz`, `/readyz` and `/metrics`, which answer from the moment the process has its port, and the services'
//! routes, which answer once the services have started.

use std::sync::{Arc, OnceLock, Weak};

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get};
use parking_lot::Mutex;
use subtle::ConstantTimeEq;
use tarn_apps::Apps;
use tarn_http::{ApiError, authorization};
use tower::ServiceExt;

#[derive(Clone, Copy, Default)]
pub enum Phase {
    #[default]
    Starting,
    Serving,
    Stopping,
}

#[derive(Default)]
pub struct Status {
    phase: Mutex<Phase>,
    serving: OnceLock<Serving>,
}

pub struct Serving {
    pub api: Router,
    /// Why the services cannot do their job, if they cannot.
    pub trouble: Box<dyn Fn() -> Option<String> + Send + Sync>,
    /// For its metrics and its load, if the process has one.
    pub apps: Weak<Apps>,
}

impl Status {
    pub fn serve(&self, serving: Serving) {
        self.serving.get_or_init(|| serving);
        self.enter(Phase::Serving);
    }

    pub fn apps(&self) -> Option<Arc<Apps>> {
        self.serving.get()?.apps.upgrade()
    }

    pub fn enter(&self, phase: Phase) {
        *self.phase.lock() = phase;
    }

    pub fn trouble(&self) -> Option<String> {
        let phase = *self.phase.lock();
        match phase {
            Phase::Starting => Some("the server is starting".to_owned()),
            Phase::Serving => (self.serving.get()?.trouble)(),
            Phase::Stopping => Some("the server is stopping".to_owned()),
        }
    }
}

/// Without a token, metrics are open.
pub fn routes(status: Arc<Status>, metrics_token: Option<String>) -> Router {
    let metrics = async move |State(status): State<Arc<Status>>, headers: HeaderMap| {
        let offered = authorization(&headers, "Bearer").unwrap_or_default();
        if metrics_token.is_some_and(|token| token.as_bytes().ct_ne(offered.as_bytes()).into()) {
            return ApiError::unauthorized("metrics need the operator's token as a bearer token").into_response();
        }
        let mut text = tarn_platform::metrics::render();
        // Thousands of databases may be awake.
        let rendering = tokio::task::spawn_blocking(move || Some(status.apps()?.metrics()));
        text.extend(rendering.await.ok().flatten());
        ([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], text).into_response()
    };
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics))
        .fallback_service(api(status.clone()))
        .with_state(status)
}

/// Only the services' routes.
pub fn api(status: Arc<Status>) -> Router {
    let answer = async |State(status): State<Arc<Status>>, request: Request| match status.serving.get() {
        Some(serving) => serving.api.clone().oneshot(request).await.into_response(),
        None => not_ready("the server is starting"),
    };
    Router::new().fallback(any(answer)).with_state(status)
}

/// For a process that has no routes of its own.
pub fn no_api() -> Router {
    let refusal = || ApiError::not_found("this service has no such route").hint("Ask a control or compute service.");
    Router::new().fallback(async move || refusal())
}

async fn ready(State(status): State<Arc<Status>>) -> Response {
    status.trouble().map_or("ready\n".into_response(), |trouble| not_ready(&trouble))
}

fn not_ready(trouble: &str) -> Response {
    ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "not_ready", trouble).into_response()
}
