//! What the routes here share: who asks, the names in the path, and replies that are JSON already.

use std::sync::Arc;

use axum::extract::{self, FromRequestParts};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tarn_http::{ApiError, Describe, Operation, Query};
use tarn_server::Caller;
use tarn_types::Error;

use crate::Shared;
use crate::sql::{Identity, Sql};

pub(crate) type Reply<T> = Result<T, ApiError>;

pub(crate) const MAX_BODY_BYTES: usize = 16 << 20;

/// A request's credentials, in the database that it names.
pub(crate) struct Asker {
    pub shared: Arc<Shared>,
    pub identity: Identity,
}

impl Asker {
    pub async fn transact<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Sql) -> tarn_types::Result<T> + Send + 'static,
    ) -> Reply<T> {
        self.shared.transact(&self.identity, work).await.map_err(refusal)
    }
}

/// These routes name things in their paths, so what is missing or in the way has a status of its own.
pub(crate) fn refusal(error: Error) -> ApiError {
    let status = match error.state.as_str() {
        "42P01" | "42704" | "3F000" => Some(StatusCode::NOT_FOUND),
        "23505" | "23503" | "42P07" | "55000" | "2BP01" => Some(StatusCode::CONFLICT),
        "72000" => Some(StatusCode::GONE),
        "53100" => Some(StatusCode::INSUFFICIENT_STORAGE),
        _ => None,
    };
    let refusal = tarn_server::sql_error(error);
    ApiError { status: status.unwrap_or(refusal.status), ..refusal }
}

/// SQL would cut a longer one short.
pub(crate) fn check_name(name: &str) -> Reply<()> {
    match (1..=tarn_http::MAX_NAME_BYTES).contains(&name.len()) {
        true => Ok(()),
        false => Err(ApiError::invalid(format!("a name has from 1 to {} bytes", tarn_http::MAX_NAME_BYTES))),
    }
}

impl FromRequestParts<Arc<Shared>> for Asker {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, shared: &Arc<Shared>) -> Reply<Self> {
        #[derive(Deserialize)]
        struct Place {
            database: Option<String>,
        }
        let caller = shared.server.authenticate(parts).await?;
        let Query(Place { database }) = Query::from_request_parts(parts, shared).await?;
        let login = caller.login(database).map_err(refusal)?;
        Ok(Self { shared: shared.clone(), identity: Identity { login, caller: Some(caller) } })
    }
}

impl Describe for Asker {
    fn describe(operation: &mut Operation) {
        Caller::describe(operation);
        operation.query_parameter("database", "The default is `postgres`, or the API key's database.");
    }
}

/// Every `{name}` of the route's path.
pub(crate) struct Names<T>(pub T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Names<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Reply<Self> {
        extract::Path::from_request_parts(parts, state).await.map(|path| Self(path.0)).map_err(ApiError::invalid)
    }
}

impl<T> Describe for Names<T> {}

/// JSON as the database has written it, so that no number passes through a float.
pub(crate) struct Document<const STATUS: u16 = 200>(pub String);

impl Document {
    pub fn page(items: &[String], next: Option<String>) -> Self {
        Self(format!("{{\"items\":[{}],\"next\":{}}}", items.join(","), serde_json::Value::from(next)))
    }
}

impl<const STATUS: u16> Document<STATUS> {
    fn status() -> StatusCode {
        StatusCode::from_u16(STATUS).expect("it is a standard one")
    }
}

impl<const STATUS: u16> IntoResponse for Document<STATUS> {
    fn into_response(self) -> Response {
        (Self::status(), [(header::CONTENT_TYPE, "application/json")], self.0).into_response()
    }
}

impl<const STATUS: u16> Describe for Document<STATUS> {
    fn describe(operation: &mut Operation) {
        operation.reply(Self::status(), &["application/json"]);
    }
}

/// A request's or a reply's bytes, of any type.
pub(crate) struct Raw<T>(pub T);

impl<S: Sync> extract::FromRequest<S> for Raw<axum::body::Body> {
    type Rejection = ApiError;

    async fn from_request(request: extract::Request, _: &S) -> Reply<Self> {
        Ok(Self(request.into_body()))
    }
}

impl Describe for Raw<axum::body::Body> {
    fn describe(operation: &mut Operation) {
        operation.raw_body("*/*", "The bytes to store.");
    }
}

impl IntoResponse for Raw<Response> {
    /// They come from the console's origin, so a browser must not run them.
    fn into_response(self) -> Response {
        let policy = [(header::CONTENT_SECURITY_POLICY, "sandbox"), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")];
        (policy, self.0).into_response()
    }
}

impl Describe for Raw<Response> {
    fn describe(operation: &mut Operation) {
        operation.reply(StatusCode::OK, &["*/*"]);
    }
}
