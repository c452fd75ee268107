//! `POST /sql`, as the npm package `@neondatabase/serverless` speaks it.
//!
//! The connection string holds a password, so no error or log line repeats it. Its host is never looked at.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::HeaderMap;
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use percent_encoding::percent_decode_str;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tarn_exec::session::Login;
use tarn_http::{ApiError, Body, Describe, Operation, authorization};
use tarn_types::{Error, Result, bail, err};
use url::Url;

use super::caller::Caller;
use super::format::Neon;
use super::statement::Statement;
use super::transactions::{Isolation, begin_command};
use super::visit::{End, Work};
use super::{MAX_BODY_BYTES, State};
use crate::Shared;
use crate::pgwire::parse_options;

const CONNECTION_STRING: &str = "Neon-Connection-String";

/// Either `query` or `queries`, which run in one transaction.
#[derive(Deserialize, JsonSchema)]
pub(super) struct NeonRequest {
    query: Option<String>,
    #[schemars(with = "Option<Vec<serde_json::Value>>")]
    params: Option<Vec<Box<RawValue>>>,
    queries: Option<Vec<NeonQuery>>,
}

#[derive(Deserialize, JsonSchema)]
struct NeonQuery {
    query: String,
    #[schemars(with = "Option<Vec<serde_json::Value>>")]
    params: Option<Vec<Box<RawValue>>>,
}

/// What the headers say, once the credentials in them are checked.
pub(super) struct Headers {
    login: Login,
    format: Neon,
    begin: String,
}

pub(super) async fn run(
    Headers { login, format, begin }: Headers,
    shared: State,
    Body(request): Body<NeonRequest, MAX_BODY_BYTES>,
) -> Reply {
    let outcome = async {
        let (queries, is_batch) = match request {
            NeonRequest { query: Some(query), params, queries: None } => (vec![NeonQuery { query, params }], false),
            NeonRequest { query: None, params: None, queries: Some(queries) } => (queries, true),
            _ => bail!(PROTOCOL_VIOLATION, "a request has either query, with any params, or queries"),
        };
        let statements = queries.into_iter().map(|each| Statement::new(each.query, &each.params.unwrap_or_default()));
        let work = Work {
            begin: is_batch.then_some(begin),
            statements: statements.collect::<Result<_>>()?,
            is_batch,
            script: None,
            format: Some(Box::new(format)),
            end: is_batch.then_some(End::Commit),
        };
        work.start(&shared, login).rest().await.map_err(|failure| failure.error)
    };
    Reply(outcome.await)
}

impl FromRequestParts<Arc<Shared>> for Headers {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, shared: &Arc<Shared>) -> Result<Self, Response> {
        let Some(connection_string) = header_of(parts, CONNECTION_STRING) else {
            return Err(ApiError::unauthorized(format!("this needs the header {CONNECTION_STRING}")).into_response());
        };
        let headers = async { Self::read(parts, log_in(shared, parts, connection_string).await?) };
        headers.await.map_err(|error| Reply(Err(error)).into_response())
    }
}

impl Headers {
    fn read(parts: &Parts, login: Login) -> Result<Self> {
        let flag = |name| match header_of(parts, name) {
            None => Ok(None),
            Some(value) => value.parse().map(Some).map_err(|_| err!(PROTOCOL_VIOLATION, "{name} is true or false")),
        };
        let isolation = match header_of(parts, "Neon-Batch-Isolation-Level") {
            None => None,
            Some("ReadUncommitted" | "ReadCommitted") => Some(Isolation::ReadCommitted),
            Some("RepeatableRead") => Some(Isolation::RepeatableRead),
            Some("Serializable") => Some(Isolation::Serializable),
            Some(other) => bail!(PROTOCOL_VIOLATION, "there is no isolation level \"{other}\""),
        };
        let deferrable = if flag("Neon-Batch-Deferrable")? == Some(true) { " DEFERRABLE" } else { "" };
        Ok(Self {
            login,
            format: Neon::new(flag("Neon-Raw-Text-Output")? == Some(true), flag("Neon-Array-Mode")? == Some(true)),
            begin: begin_command(isolation, flag("Neon-Batch-Read-Only")?) + deferrable,
        })
    }
}

fn header_of<'a>(parts: &'a Parts, name: &str) -> Option<&'a str> {
    parts.headers.get(name).map(|value| str::from_utf8(value.as_bytes()).unwrap_or_default())
}

pub(super) fn user(headers: &HeaderMap) -> Option<String> {
    Some(decoded(Url::parse(str::from_utf8(headers.get(CONNECTION_STRING)?.as_bytes()).ok()?).ok()?.username()))
}

fn decoded(part: &str) -> String {
    percent_decode_str(part).decode_utf8_lossy().into_owned()
}

/// The driver's `authToken` may be an API key, which then takes the place of the user and the password.
async fn log_in(shared: &Shared, parts: &Parts, connection_string: &str) -> Result<Login> {
    let url = Url::parse(connection_string).ok().filter(|url| matches!(url.scheme(), "postgres" | "postgresql"));
    let url =
        url.ok_or_else(|| err!(INVALID_AUTHORIZATION_SPECIFICATION, "{CONNECTION_STRING} is not a postgresql:// URL"))?;
    let caller = match authorization(&parts.headers, "Bearer") {
        Some(token) => Caller::with_key(shared, parts, token)?,
        None => {
            let (user, password) = (decoded(url.username()), decoded(url.password().unwrap_or_default()));
            Caller::with_password(shared, parts, &user, &password).await?
        }
    };
    let mut login = caller.login(url.path().strip_prefix('/').filter(|name| !name.is_empty()).map(decoded))?;
    for (name, value) in url.query_pairs() {
        match &*name {
            _ if value.contains('\0') => bail!(CHARACTER_NOT_IN_REPERTOIRE, "{CONNECTION_STRING} holds a zero byte"),
            "options" => login.settings.extend(parse_options(&value)?),
            "application_name" => login.settings.push((name.into_owned(), value.into_owned())),
            // The rest, such as `sslmode`, are about a connection that is not made.
            _ => {}
        }
    }
    Ok(login)
}

impl Describe for Headers {
    fn describe(operation: &mut Operation) {
        operation
            .security(&["connection_string"], "An API key as a bearer token replaces the URL's user and password.");
        operation.header("Neon-Raw-Text-Output", "`true` gives every value as PostgreSQL's text.");
        operation.header("Neon-Array-Mode", "`true` gives rows as arrays, not objects.");
        operation.header("Neon-Batch-Isolation-Level", "`ReadCommitted`, `RepeatableRead` or `Serializable`.");
        operation.header("Neon-Batch-Read-Only", "`true` or `false`.");
        operation.header("Neon-Batch-Deferrable", "`true` or `false`.");
    }
}

pub(super) struct Reply(Result<Vec<u8>>);

/// The driver reads an error's fields only if the status is 400, so that is every error's.
impl IntoResponse for Reply {
    fn into_response(self) -> Response {
        match self.0 {
            Ok(results) => ([(header::CONTENT_TYPE, "application/json")], results).into_response(),
            Err(error) => (StatusCode::BAD_REQUEST, axum::Json(NeonError::of(&error))).into_response(),
        }
    }
}

impl Describe for Reply {
    fn describe(operation: &mut Operation) {
        operation.reply(StatusCode::OK, &["application/json"]);
        operation.reply_json::<NeonError>(StatusCode::BAD_REQUEST);
        operation.failure::<ApiError>();
    }
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct NeonError<'a> {
    severity: &'a str,
    code: &'a str,
    message: &'a str,
    detail: Option<&'a str>,
    hint: Option<&'a str>,
    position: Option<String>,
    r#where: Option<&'a str>,
    schema: Option<&'a str>,
    table: Option<&'a str>,
    column: Option<&'a str>,
    data_type: Option<&'a str>,
    constraint: Option<&'a str>,
}

impl<'a> NeonError<'a> {
    fn of(error: &'a Error) -> Self {
        Self {
            severity: "ERROR",
            code: error.state.as_str(),
            message: &error.message,
            detail: error.detail.as_deref(),
            hint: error.hint.as_deref(),
            position: error.position.map(|position| (position + 1).to_string()),
            r#where: error.context.as_deref(),
            schema: error.schema.as_deref(),
            table: error.table.as_deref(),
            column: error.column.as_deref(),
            data_type: error.datatype.as_deref(),
            constraint: error.constraint.as_deref(),
        }
    }
}
