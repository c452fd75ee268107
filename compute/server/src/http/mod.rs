//! SQL over HTTP.
//!
//! A handler checks the credentials and reads the request on the I/O runtime. The statements then run on a core, in a
//! session like any other, which lasts for the request or for one transaction that spans requests.

mod caller;
mod collector;
mod format;
mod forward;
mod guests;
mod import;
mod neon;
mod query;
mod signature;
mod statement;
mod transactions;
mod visit;
mod websocket;

use std::sync::Arc;

use axum::handler::Handler;
use axum::http::StatusCode;
use axum::middleware;
use tarn_http::{Api, ApiError};
use tarn_types::Error;

pub use self::caller::Caller;
pub(crate) use self::import::Imports;
pub use self::statement::Statement;
pub(crate) use self::transactions::Transactions;
use self::visit::Failure;
pub use self::websocket::{Switched, Upgrade};
use crate::{Server, Shared};

const MAX_BODY_BYTES: usize = 16 << 20;

type State = axum::extract::State<Arc<Shared>>;

impl Server {
    pub fn routes(&self) -> Api {
        let to_owner = middleware::from_fn_with_state(self.0.clone(), forward::to_owner);
        api().finish(|router| router.route_layer(to_owner).with_state(self.0.clone()))
    }
}

/// The same routes, for a process that has no compute node of its own.
pub fn routes_answered_by<T: 'static>(handler: impl Handler<T, ()>) -> Api {
    api().answered_by(handler)
}

fn api() -> Api<Arc<Shared>> {
    Api::default()
        .route("POST /v1/query", "Run a statement, a batch of them, or a script", query::run)
        .route("POST /v1/import", "Load a CSV, JSON Lines or Parquet file into a table", import::run)
        .route("POST /v1/transactions", "Begin a transaction that spans requests", transactions::begin)
        .route("POST /v1/transactions/{id}/commit", "Commit a transaction", transactions::commit)
        .route("DELETE /v1/transactions/{id}", "Roll back a transaction", transactions::roll_back)
        .route("POST /sql", "Run SQL for @neondatabase/serverless", neon::run)
        .route("GET /v2", "Speak PostgreSQL's protocol over a WebSocket", websocket::open)
}

impl From<Failure> for ApiError {
    fn from(Failure { error, statement }: Failure) -> Self {
        let state = error.state.as_str();
        let status = match (&state[..2], state) {
            ("28", _) => StatusCode::UNAUTHORIZED,
            (_, "42501") => StatusCode::FORBIDDEN,
            (_, "3D000") => StatusCode::NOT_FOUND,
            (_, "53300" | "53400") => StatusCode::TOO_MANY_REQUESTS,
            (_, "08P01" | "57014") => StatusCode::BAD_REQUEST,
            ("08" | "57" | "58", _) => StatusCode::SERVICE_UNAVAILABLE,
            ("XX", _) => StatusCode::INTERNAL_SERVER_ERROR,
            _ => StatusCode::BAD_REQUEST,
        };
        let mut refusal = Self::new(status, state, &error.message);
        let problem = &mut refusal.error;
        (problem.hint, problem.detail) = (error.hint.clone(), error.detail.clone());
        (problem.position, problem.statement) = (error.position.map(|position| position + 1), statement);
        refusal
    }
}

pub fn sql_error(error: Error) -> ApiError {
    Failure::from(error).into()
}
