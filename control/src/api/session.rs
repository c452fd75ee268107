//! `/v1/session` and `/v1/link`: how a user comes by a session.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tarn_http::{ApiError, Body, Describe, Operation, Peer, authorization, basic_credentials};

use super::access::SignedIn;
use super::invitations::{self, Invitation};
use super::users::{self, User};
use super::{MAX_PASSWORD_BYTES, Management, Result, State, cookie};
use crate::people::{self, Grant, Link, PeopleError};

const MAX_EMAIL_BYTES: usize = 254;
const MIN_PASSWORD_CHARACTERS: usize = 10;

#[derive(Serialize, JsonSchema)]
pub(super) struct Session {
    user: User,
    /// For the header `X-Tarn-CSRF`, which every request but a GET needs.
    csrf_token: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Acceptance {
    /// Of a new user or of one who exists. A link that sets a password needs none.
    #[serde(default)]
    email: String,
    /// An existing user's, or else a new one of at least 10 characters.
    password: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct PasswordChange {
    current_password: String,
    /// At least 10 characters.
    password: String,
}

/// An address and a password that have not been checked.
pub(super) struct Claim(String, String);

/// A link that works, and its token.
pub(super) struct Holding(Link, String);

/// The value of `Set-Cookie`, and the session unless it has ended.
pub(super) struct WithCookie(String, Option<Session>);

fn normal(email: &str) -> String {
    email.trim().to_lowercase()
}

/// A colon could not be sent in Basic authentication.
fn check_email(email: &str) -> Result<()> {
    let has_parts = email.split_once('@').is_some_and(|(name, host)| !name.is_empty() && !host.is_empty());
    let is_odd = |letter: char| letter.is_control() || letter.is_whitespace() || letter == ':';
    let is_sound = has_parts && email.len() <= MAX_EMAIL_BYTES && !email.contains(is_odd);
    is_sound.then_some(()).ok_or_else(|| ApiError::invalid("that is not an email address, such as name@example.com"))
}

impl Management {
    async fn prove(&self, address: IpAddr, email: String, password: String) -> Result<people::User> {
        let wrong = || ApiError::unauthorized("the email address or the password is wrong");
        if email.len() > MAX_EMAIL_BYTES || password.len() > MAX_PASSWORD_BYTES {
            return Err(wrong());
        }
        let user = self.control.0.people.read().with_email(&email).cloned();
        let is_proven = self.control.0.passwords.verify(password, user.as_ref().map(|it| it.password.clone())).await;
        let refusal = || ApiError::new(StatusCode::TOO_MANY_REQUESTS, "limit_reached", "too many wrong passwords");
        let delay = self.control.0.throttle.delay(address, email, is_proven, self.clock.monotonic());
        tokio::time::sleep(delay.ok_or_else(|| refusal().hint("Wait a minute."))?).await;
        user.filter(|_| is_proven).ok_or_else(wrong)
    }

    async fn hash_new(&self, password: String) -> Result<String> {
        if password.chars().count() < MIN_PASSWORD_CHARACTERS || password.len() > MAX_PASSWORD_BYTES {
            let rule = format!("at least {MIN_PASSWORD_CHARACTERS} characters, and at most {MAX_PASSWORD_BYTES} bytes");
            return Err(ApiError::invalid(format!("a password has {rule}")));
        }
        Ok(self.control.0.passwords.hash(password).await)
    }

    fn begun(&self, token: &str, headers: &HeaderMap) -> Result<WithCookie> {
        let user = self.control.0.people.read().signed_in(token, self.clock.wall_us()).cloned();
        let session = view(self, &user.ok_or(PeopleError::Stale)?, token);
        Ok(WithCookie(cookie::setting(Some(token), headers), Some(session)))
    }
}

fn view(management: &Management, user: &people::User, token: &str) -> Session {
    Session { user: users::view(management, user), csrf_token: cookie::csrf_token(token) }
}

pub(super) async fn sign_in(
    Claim(email, password): Claim,
    management: State,
    peer: Extension<Peer>,
    headers: HeaderMap,
) -> Result<WithCookie> {
    let user = management.prove(peer.addresses.0.ip(), normal(&email), password).await?;
    management.begun(&management.control.sign_in(&user).await?, &headers)
}

pub(super) async fn show(SignedIn(user, token): SignedIn, management: State) -> Result<Json<Session>> {
    Ok(Json(view(&management, &user, &token)))
}

pub(super) async fn sign_out(
    SignedIn(_, token): SignedIn,
    management: State,
    headers: HeaderMap,
) -> Result<WithCookie> {
    management.control.sign_out(&token).await?;
    Ok(WithCookie(cookie::setting(None, &headers), None))
}

pub(super) async fn change_password(
    SignedIn(user, _): SignedIn,
    management: State,
    peer: Extension<Peer>,
    headers: HeaderMap,
    Body(change): Body<PasswordChange>,
) -> Result<WithCookie> {
    let proof = management.prove(peer.addresses.0.ip(), user.email, change.current_password).await;
    // The session itself is sound, which 401 would deny.
    let user = proof.map_err(|refusal| match refusal.status {
        StatusCode::UNAUTHORIZED => ApiError::forbidden("the current password is wrong"),
        _ => refusal,
    })?;
    let password = management.hash_new(change.password).await?;
    management.begun(&management.control.change_password(&user, password).await?, &headers)
}

pub(super) async fn show_link(Holding(link, _): Holding, management: State) -> Result<Json<Invitation>> {
    Ok(Json(invitations::view(&management, &link)))
}

pub(super) async fn accept_link(
    Holding(link, token): Holding,
    management: State,
    peer: Extension<Peer>,
    headers: HeaderMap,
    Body(Acceptance { email, password }): Body<Acceptance>,
) -> Result<WithCookie> {
    let (email, is_reset) = (normal(&email), matches!(link.grant, Grant::Password(_)));
    if !is_reset {
        check_email(&email)?;
    }
    let is_known = !is_reset && management.control.0.people.read().with_email(&email).is_some();
    let password = match is_known {
        true => {
            let proof = management.prove(peer.addresses.0.ip(), email.clone(), password).await;
            proof.map_err(|refusal| refusal.hint("A user with this address exists, so give their password."))?.password
        }
        false => management.hash_new(password).await?,
    };
    management.begun(&management.control.accept_link(&token, email, password).await?, &headers)
}

impl<S: Sync> FromRequestParts<S> for Claim {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let refusal = || ApiError::unauthorized("send the email address and the password as Basic authentication");
        basic_credentials(&parts.headers).map(|(email, password)| Self(email, password)).ok_or_else(refusal)
    }
}

impl Describe for Claim {
    fn describe(operation: &mut Operation) {
        operation.security(&["user"], "Needs a user's email address and password.");
    }
}

impl FromRequestParts<Arc<Management>> for Holding {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, management: &Arc<Management>) -> Result<Self> {
        let token = authorization(&parts.headers, "Bearer").unwrap_or_default();
        Ok(Self(management.control.link(token)?, token.to_owned()))
    }
}

impl Describe for Holding {
    fn describe(operation: &mut Operation) {
        operation.security(&["link"], "Needs the token of a link.");
    }
}

impl IntoResponse for WithCookie {
    fn into_response(self) -> Response {
        let reply = self.1.map_or(StatusCode::NO_CONTENT.into_response(), |session| Json(session).into_response());
        ([(header::SET_COOKIE, self.0)], reply).into_response()
    }
}

impl Describe for WithCookie {
    fn describe(operation: &mut Operation) {
        operation.reply_json::<Session>(StatusCode::OK);
        operation.reply(StatusCode::NO_CONTENT, &[]);
    }
}
