//! The replies of a route that succeeds.

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::Serialize;

use crate::{ApiError, Describe, Operation};

/// Something new, and the path at which it is found.
pub struct Created<T>(pub String, pub T);

impl<T: Serialize> IntoResponse for Created<T> {
    fn into_response(self) -> Response {
        (StatusCode::CREATED, [(header::LOCATION, self.0)], Json(self.1)).into_response()
    }
}

impl<T: JsonSchema> Describe for Created<T> {
    fn describe(operation: &mut Operation) {
        operation.reply_json::<T>(StatusCode::CREATED);
    }
}

pub use axum::response::NoContent;

impl Describe for NoContent {
    fn describe(operation: &mut Operation) {
        operation.reply(StatusCode::NO_CONTENT, &[]);
    }
}

impl<T: JsonSchema> Describe for Json<T> {
    fn describe(operation: &mut Operation) {
        operation.reply_json::<T>(StatusCode::OK);
    }
}

impl<T: Describe> Describe for Result<T, ApiError> {
    fn describe(operation: &mut Operation) {
        T::describe(operation);
        operation.failure::<ApiError>();
    }
}
