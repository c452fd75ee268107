//! The parts of a request, each within a limit, and refused in the API's own words.

use std::time::Duration;

use axum::body::HttpBody;
use axum::extract::{self, FromRequest, FromRequestParts, RawPathParams, Request};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use futures::StreamExt;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use crate::{ApiError, Describe, Operation};

/// As in SQL.
pub const MAX_NAME_BYTES: usize = 63;
const DEFAULT_PAGE_ITEMS: usize = 100;
const MAX_PAGE_ITEMS: usize = 1000;
const MAX_NESTING: usize = 64;
const BODY_TIME: Duration = Duration::from_secs(60);

/// What follows `scheme` in the Authorization header.
pub fn authorization<'a>(headers: &'a HeaderMap, scheme: &str) -> Option<&'a str> {
    let (given, credentials) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    given.eq_ignore_ascii_case(scheme).then(|| credentials.trim())
}

/// How many items a page of a list has, given the request's `limit`.
pub fn page_size(limit: Option<usize>) -> Result<usize, ApiError> {
    let limit = Some(limit.unwrap_or(DEFAULT_PAGE_ITEMS)).filter(|limit| (1..=MAX_PAGE_ITEMS).contains(limit));
    limit.ok_or_else(|| ApiError::invalid(format!("limit is from 1 to {MAX_PAGE_ITEMS}")))
}

/// The user and the password.
pub fn basic_credentials(headers: &HeaderMap) -> Option<(String, String)> {
    let pair = String::from_utf8(BASE64.decode(authorization(headers, "Basic")?).ok()?).ok()?;
    pair.split_once(':').map(|(user, password)| (user.to_owned(), password.to_owned()))
}

/// A JSON body, whatever content type it claims. No body at all is read as `{}`.
pub struct Body<T, const MAX_BYTES: usize = { 64 << 10 }>(pub T);

impl<T: DeserializeOwned, S: Sync, const MAX_BYTES: usize> FromRequest<S> for Body<T, MAX_BYTES> {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Result<Self, ApiError> {
        let bytes = read_body(request.into_body(), MAX_BYTES).await?;
        if nesting(&bytes) > MAX_NESTING {
            return Err(ApiError::invalid(format!("the body is nested more than {MAX_NESTING} levels deep")));
        }
        let parsed = parse(if bytes.is_empty() { b"{}" } else { &bytes });
        parsed.map(Self).map_err(|cause| ApiError::invalid(format!("the body is not valid: {cause}")))
    }
}

/// A wrong value is named by its path, which also holds in a file that a client made the body from.
fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    let mut json = serde_json::Deserializer::from_slice(bytes);
    let parsed = serde_path_to_error::deserialize(&mut json).map_err(|error| match error.inner() {
        cause if cause.is_data() => {
            let position = format!(" at line {} column {}", cause.line(), cause.column());
            error.to_string().trim_end_matches(&position).to_owned()
        }
        cause => cause.to_string(),
    })?;
    json.end().map(|()| parsed).map_err(|cause| cause.to_string())
}

pub async fn read_body(body: axum::body::Body, max_bytes: usize) -> Result<Vec<u8>, ApiError> {
    in_time(read(body, max_bytes)).await?
}

/// For a body, or a part of a long one.
pub async fn in_time<T>(reading: impl Future<Output = T>) -> Result<T, ApiError> {
    let late = |_| ApiError::new(StatusCode::REQUEST_TIMEOUT, "timeout", "the body did not arrive in time");
    tokio::time::timeout(BODY_TIME, reading).await.map_err(late)
}

async fn read(body: axum::body::Body, max_bytes: usize) -> Result<Vec<u8>, ApiError> {
    let check = |length: u64| match length <= max_bytes as u64 {
        true => Ok(()),
        false => {
            let message = format!("the body is larger than {max_bytes} bytes");
            Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", message))
        }
    };
    check(body.size_hint().lower())?;
    let (mut chunks, mut bytes) = (body.into_data_stream(), Vec::new());
    while let Some(chunk) = chunks.next().await {
        bytes.extend_from_slice(&chunk.map_err(ApiError::invalid)?);
        check(bytes.len() as u64)?;
    }
    Ok(bytes)
}

/// The parser has a limit of its own, but not inside the values that it leaves as text.
fn nesting(json: &[u8]) -> usize {
    let (mut bytes, mut is_in_string, mut depth, mut deepest) = (json.iter(), false, 0_usize, 0);
    while let Some(byte) = bytes.next() {
        match (byte, is_in_string) {
            (b'"', _) => is_in_string = !is_in_string,
            (b'\\', true) => _ = bytes.next(),
            (b'[' | b'{', false) => depth += 1,
            (b']' | b'}', false) => depth = depth.saturating_sub(1),
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    deepest
}

impl<T: JsonSchema, const MAX_BYTES: usize> Describe for Body<T, MAX_BYTES> {
    fn describe(operation: &mut Operation) {
        operation.body::<T>(MAX_BYTES);
    }
}

/// The last `{name}` of the route's path.
pub struct Path(pub String);

impl<S: Send + Sync> FromRequestParts<S> for Path {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        let names = RawPathParams::from_request_parts(parts, state).await.map_err(ApiError::invalid)?;
        match names.iter().last().expect("the route has a name in its path") {
            (_, name) if name.len() <= MAX_NAME_BYTES => Ok(Self(name.to_owned())),
            (what, _) => Err(ApiError::invalid(format!("the {what} is longer than {MAX_NAME_BYTES} bytes"))),
        }
    }
}

impl Describe for Path {}

pub struct Query<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Query<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        extract::Query::try_from_uri(&parts.uri).map(|query| Self(query.0)).map_err(ApiError::invalid)
    }
}

impl<T: JsonSchema> Describe for Query<T> {
    fn describe(operation: &mut Operation) {
        operation.query::<T>();
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn brackets_in_strings_are_not_nesting() {
        assert_eq!(super::nesting(br#"{"a": [1, "[[\"[[", "\\"], "b": [[]]}"#), 3);
    }
}
