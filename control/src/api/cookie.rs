//! A session's cookie, and the proof that a request with it comes from a page of this site.
//!
//! `SameSite` alone would trust every port of the host and every name under its domain. So a change also needs a header
//! whose value only this origin can read.

use axum::http::{HeaderMap, header};
use cookie::time::Duration;
use cookie::{Cookie, SameSite};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tarn_http::ApiError;

use super::Result;
use crate::people::SESSION_SECONDS;

const NAME: &str = "tarn_session";
const CSRF_HEADER: &str = "X-Tarn-CSRF";

pub(super) fn session_in(headers: &HeaderMap) -> Option<String> {
    let lines = headers.get_all(header::COOKIE).into_iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
    let cookie = lines.flat_map(Cookie::split_parse).flatten().find(|cookie| cookie.name() == NAME)?;
    Some(cookie.value().to_owned())
}

/// The value of `Set-Cookie`. Without a session it removes the cookie. Behind a proxy, only the request's `Origin` says
/// whether the browser uses TLS.
pub(super) fn setting(session: Option<&str>, request: &HeaderMap) -> String {
    let is_secure = request.get(header::ORIGIN).is_some_and(|origin| origin.as_bytes().starts_with(b"https:"));
    let cookie = Cookie::build((NAME, session.unwrap_or_default())).path("/v1").http_only(true).secure(is_secure);
    cookie.same_site(SameSite::Strict).max_age(Duration::seconds(session.map_or(0, |_| SESSION_SECONDS))).to_string()
}

pub(super) fn csrf_token(session: &str) -> String {
    hex::encode(Sha256::digest(format!("csrf {session}")))
}

pub(super) fn check_csrf(headers: &HeaderMap, session: &str) -> Result<()> {
    match headers.get(CSRF_HEADER) {
        Some(given) if given.as_bytes().ct_eq(csrf_token(session).as_bytes()).into() => Ok(()),
        _ => Err(ApiError::forbidden(format!("a change with a session needs its {CSRF_HEADER} header"))
            .hint("Its value is csrf_token of GET /v1/session.")),
    }
}
