//! `POST /v1/query`.

use std::io;

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::value::RawValue;
use tarn_http::{ApiError, Body, Describe, Operation};

use super::caller::Caller;
use super::format::{Arrow, Csv, Format, Json};
use super::statement::{Statement, check_text};
use super::transactions::{Isolation, begin_command};
use super::visit::{Answer, End, Work};
use super::{MAX_BODY_BYTES, State, sql_error};

/// One of `sql`, `statements` and `script`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Query {
    /// One statement.
    sql: Option<String>,
    /// The values of `$1`, `$2`, ….
    #[schemars(with = "Option<Vec<serde_json::Value>>")]
    params: Option<Vec<Box<RawValue>>>,
    /// A batch, which runs in one transaction.
    statements: Option<Vec<BatchStatement>>,
    /// Any number of statements, run as one request of psql would be. Its results and notices come as `ndjson`.
    script: Option<String>,
    /// The default is `postgres`, or the API key's database.
    database: Option<String>,
    /// The id of a transaction to run in.
    transaction: Option<String>,
    /// For a batch's own transaction.
    isolation: Option<Isolation>,
    /// For a batch's own transaction.
    read_only: Option<bool>,
    format: Option<ResultFormat>,
    /// In `json` and `ndjson`, gives every value as PostgreSQL's text.
    #[serde(default)]
    as_text: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct BatchStatement {
    sql: String,
    #[schemars(with = "Option<Vec<serde_json::Value>>")]
    params: Option<Vec<Box<RawValue>>>,
}

/// All but `json`, the default, are streamed.
#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum ResultFormat {
    Json,
    Ndjson,
    Csv,
    Arrow,
}

impl ResultFormat {
    fn content_type(self) -> &'static str {
        match self {
            Self::Json => "application/json",
            Self::Ndjson => "application/x-ndjson",
            Self::Csv => "text/csv; charset=utf-8",
            Self::Arrow => "application/vnd.apache.arrow.stream",
        }
    }

    fn writer(self, as_text: bool) -> Box<dyn Format> {
        match self {
            Self::Json => Box::new(Json::document().with_text(as_text)),
            Self::Ndjson => Box::new(Json::lines().with_text(as_text)),
            Self::Csv => Box::<Csv>::default(),
            Self::Arrow => Box::<Arrow>::default(),
        }
    }
}

pub(super) async fn run(
    caller: Caller,
    shared: State,
    Body(query): Body<Query, MAX_BODY_BYTES>,
) -> Result<Rows, ApiError> {
    let (script, is_batch) = (query.script, query.statements.is_some());
    let format = query.format.unwrap_or(if script.is_some() { ResultFormat::Ndjson } else { ResultFormat::Json });
    let statements = match (query.sql, query.params, query.statements, &script) {
        (Some(sql), params, None, None) => vec![BatchStatement { sql, params }],
        (None, None, Some(statements), None) if format == ResultFormat::Json => statements,
        (None, None, Some(_), None) => return Err(ApiError::invalid("the results of a batch come only as json")),
        (None, None, None, Some(_)) if format == ResultFormat::Ndjson => Vec::new(),
        (None, None, None, Some(_)) => return Err(ApiError::invalid("the results of a script come only as ndjson")),
        _ => return Err(ApiError::invalid("a query has either sql, with any params, or statements, or a script")),
    };
    if query.as_text && matches!(format, ResultFormat::Csv | ResultFormat::Arrow) {
        return Err(ApiError::invalid("as_text is for json and ndjson"));
    }
    script.as_deref().map(check_text).transpose().map_err(sql_error)?;
    let statements = statements.into_iter().map(|each| Statement::new(each.sql, &each.params.unwrap_or_default()));
    let statements = statements.collect::<Result<_, _>>().map_err(sql_error)?;
    let mut work = Work { statements, is_batch, script, format: Some(format.writer(query.as_text)), ..Work::default() };
    if is_batch && query.transaction.is_none() {
        (work.begin, work.end) = (Some(begin_command(query.isolation, query.read_only)), Some(End::Commit));
    } else if query.isolation.is_some() || query.read_only.is_some() {
        return Err(ApiError::invalid("isolation and read_only are for a batch that is its own transaction"));
    }
    let mut answer = match (query.transaction, query.database) {
        (None, database) => work.start(&shared, caller.login(database).map_err(sql_error)?),
        (Some(id), None) => shared.transactions.submit(&caller, &id, work).await?,
        (Some(_), Some(_)) => return Err(ApiError::invalid("a transaction's database is chosen as it begins")),
    };
    let body = match answer.chunks.recv().await {
        None => answer.rest().await?.into(),
        Some(first) => streamed(first, answer, format),
    };
    Ok(Rows(format, body))
}

/// The status has gone out, so a failure is NDJSON's last line, and breaks off the other formats.
fn streamed(first: Vec<u8>, answer: Answer, format: ResultFormat) -> axum::body::Body {
    let later = stream::unfold(Some(answer), move |answer| async move {
        let mut answer = answer?;
        if let Some(chunk) = answer.chunks.recv().await {
            return Some((Ok(chunk), Some(answer)));
        }
        let rest = answer.rest().await.or_else(|failure| match format {
            ResultFormat::Ndjson => Ok([serde_json::to_vec(&ApiError::from(failure))?, b"\n".to_vec()].concat()),
            _ => Err(io::Error::other(failure.error.to_string())),
        });
        Some((rest, None))
    });
    axum::body::Body::from_stream(stream::iter([Ok(first)]).chain(later))
}

pub(super) struct Rows(ResultFormat, axum::body::Body);

impl IntoResponse for Rows {
    fn into_response(self) -> Response {
        ([(header::CONTENT_TYPE, self.0.content_type())], self.1).into_response()
    }
}

impl Describe for Rows {
    fn describe(operation: &mut Operation) {
        operation.reply_json::<Json>(StatusCode::OK);
        let streamed = [ResultFormat::Ndjson, ResultFormat::Csv, ResultFormat::Arrow];
        operation.reply(StatusCode::OK, &streamed.map(ResultFormat::content_type));
    }
}
