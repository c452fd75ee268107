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
use super::statement::Statement;
use super::transactions::{Isolation, begin_command};
use super::visit::{Answer, End, Work};
use super::{MAX_BODY_BYTES, State, sql_error};

/// Either `sql` or `statements`.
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
    /// The default is `postgres`, or the API key's database.
    database: Option<String>,
    /// The id of a transaction to run in.
    transaction: Option<String>,
    /// For a batch's own transaction.
    isolation: Option<Isolation>,
    /// For a batch's own transaction.
    read_only: Option<bool>,
    format: Option<ResultFormat>,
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

    fn writer(self) -> Box<dyn Format> {
        match self {
            Self::Json => Box::new(Json::document()),
            Self::Ndjson => Box::new(Json::lines()),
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
    let (format, is_batch) = (query.format.unwrap_or(ResultFormat::Json), query.statements.is_some());
    let statements = match (query.sql, query.params, query.statements) {
        (Some(sql), params, None) => vec![BatchStatement { sql, params }],
        (None, None, Some(statements)) if format == ResultFormat::Json => statements,
        (None, None, Some(_)) => return Err(ApiError::invalid("the results of a batch come only as json")),
        _ => return Err(ApiError::invalid("a query has either sql, with any params, or statements")),
    };
    let statements = statements.into_iter().map(|each| Statement::new(each.sql, &each.params.unwrap_or_default()));
    let statements = statements.collect::<Result<_, _>>().map_err(sql_error)?;
    let mut work = Work { statements, is_batch, format: Some(format.writer()), ..Work::default() };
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
