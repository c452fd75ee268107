//! `/v1/streams`: a table's changes as NDJSON or server-sent events, and the positions that consumers store.

use std::convert::Infallible;
use std::time::Duration;

use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};
use schemars::JsonSchema;
use serde::Deserialize;
use tarn_format::change::Position;
use tarn_http::{ApiError, Body, Describe, NoContent, Operation, Query};
use tarn_types::Result;
use tokio::time::Instant;

use super::feed::{Feed, parse_position};
use crate::listeners::{Activity, Listener};
use crate::request::{Asker, Document, Names, Reply, check_name, refusal};
use crate::sql::{Sql, missing, parameters};

/// A quiet stream tells its position this often, which also keeps proxies from closing it.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);
const EVENTS: &str = "text/event-stream";
const LINES: &str = "application/x-ndjson";

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Start {
    /// A position. The header `Last-Event-ID` comes before it, and it before the consumer's. The default is the present.
    after: Option<String>,
    /// Starts where this consumer is.
    consumer: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Offset {
    /// Without it a new consumer starts at the present, and one that exists stays where it is.
    position: Option<String>,
}

pub(crate) async fn start(asker: Asker, Names(table): Names<String>) -> Reply<Document> {
    let starting = asker.transact(move |sql| {
        start_stream(sql, &table)?;
        Ok(sql.objects("SELECT tarn_position() AS position", &[])?.concat())
    });
    starting.await.map(Document)
}

fn start_stream(sql: &Sql, table: &str) -> Result<u32> {
    let table = sql.relation(table)?.oid;
    sql.install_extension()?;
    sql.rows("SELECT tarn.start_stream($1::oid)", parameters![table]).map(|_| table)
}

pub(crate) async fn store(
    asker: Asker,
    Names((table, name)): Names<(String, String)>,
    Body(Offset { position }): Body<Offset>,
) -> Reply<Document> {
    check_name(&name)?;
    let position = position.as_deref().map(parse_position).transpose().map_err(refusal)?;
    let storing = asker.transact(move |sql| {
        // Starting the stream anew for one that has a position would hide that it had ended.
        let oid = if position.is_some() { sql.relation(&table)?.oid } else { start_stream(sql, &table)? };
        let upsert = "INSERT INTO tarn.consumer AS old (source, name, position) \
            VALUES ($1::oid, $2, coalesce($3::text, tarn_position())) \
            ON CONFLICT (source, name) DO UPDATE SET position = coalesce($3::text, old.position), acknowledged = now()";
        sql.rows(upsert, parameters![oid, &name, position.map(|position| position.to_string())])?;
        describe(sql, &table, &name)
    });
    storing.await.map(Document)
}

pub(crate) async fn show(asker: Asker, Names((table, name)): Names<(String, String)>) -> Reply<Document> {
    asker.transact(move |sql| describe(sql, &table, &name)).await.map(Document)
}

fn describe(sql: &Sql, table: &str, name: &str) -> Result<String> {
    let select = "SELECT name, position, acknowledged FROM tarn.consumer WHERE source = $1::oid AND name = $2";
    let found = sql.objects(select, parameters![sql.relation(table)?.oid, name])?.pop();
    found.ok_or_else(|| missing(format_args!("consumer \"{name}\"")))
}

pub(crate) async fn forget(asker: Asker, Names((table, name)): Names<(String, String)>) -> Reply<NoContent> {
    let delete = "DELETE FROM tarn.consumer WHERE source = $1::oid AND name = $2";
    asker.transact(move |sql| sql.rows(delete, parameters![sql.relation(&table)?.oid, name])).await.map(|_| NoContent)
}

pub(crate) async fn follow(
    Asker { shared, identity }: Asker,
    Names(table): Names<String>,
    Query(Start { after, consumer }): Query<Start>,
    headers: HeaderMap,
) -> Reply<Changes> {
    let text_of = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
    let after = text_of("last-event-id").or(after.as_deref()).map(parse_position).transpose().map_err(refusal)?;
    let listener = shared.listeners.admit(identity.login.tenant, Activity::Stream).map_err(refusal)?;
    let find = move |sql: &Sql| {
        let table = sql.relation(&table)?;
        let Some(name) = consumer.filter(|_| after.is_none()) else { return Ok((table, after)) };
        let select = "SELECT position FROM tarn.consumer WHERE source = $1::oid AND name = $2";
        let stored = sql.row(select, parameters![table.oid, &name])?;
        let stored = stored.ok_or_else(|| missing(format_args!("consumer \"{name}\"")))?;
        Ok((table, Some(parse_position(stored[0].as_str())?)))
    };
    let feed = Feed::open(&shared, identity, find).await.map_err(refusal)?;
    let as_events = text_of("accept").is_some_and(|accepted| accepted.contains(EVENTS));
    let mut writer = Writer { feed, as_events, spoke_at: Instant::now(), _listener: listener };
    let first = writer.progress();
    let later = stream::unfold(Some(writer), move |writer| {
        let shared = shared.clone();
        async move {
            let mut writer = writer?;
            let next = tokio::select! {
                next = writer.next() => next,
                () = shared.server.stopping() => Err(err!(ADMIN_SHUTDOWN, "the server is shutting down")),
            };
            Some(match next {
                Ok(text) => (text, Some(writer)),
                Err(error) => (writer.failure(&refusal(error)), None),
            })
        }
    });
    let body = axum::body::Body::from_stream(stream::iter([first]).chain(later).map(Ok::<_, Infallible>));
    Ok(Changes(if as_events { EVENTS } else { LINES }, body))
}

struct Writer {
    feed: Feed,
    as_events: bool,
    spoke_at: Instant,
    _listener: Listener,
}

impl Writer {
    async fn next(&mut self) -> Result<String> {
        loop {
            let events = self.feed.next().await?;
            if !events.is_empty() || self.spoke_at.elapsed() >= PROGRESS_INTERVAL {
                let lines = events.iter().map(|event| self.frame("message", Some(event.position), &event.json));
                return Ok(lines.collect::<String>() + &self.progress());
            }
        }
    }

    fn progress(&mut self) -> String {
        self.spoke_at = Instant::now();
        let line = |position| self.frame("progress", Some(position), &format!(r#"{{"position":"{position}"}}"#));
        self.feed.position().map(line).unwrap_or_default()
    }

    fn failure(&self, error: &ApiError) -> String {
        self.frame("failure", None, &serde_json::to_string(error).expect("plain data serialises"))
    }

    fn frame(&self, kind: &str, position: Option<Position>, json: &str) -> String {
        if !self.as_events {
            return format!("{json}\n");
        }
        let id = position.map(|position| format!("id: {position}\n")).unwrap_or_default();
        format!("event: {kind}\n{id}data: {json}\n\n")
    }
}

pub(crate) struct Changes(&'static str, axum::body::Body);

impl IntoResponse for Changes {
    fn into_response(self) -> Response {
        ([(header::CONTENT_TYPE, self.0), (header::CACHE_CONTROL, "no-store")], self.1).into_response()
    }
}

impl Describe for Changes {
    fn describe(operation: &mut Operation) {
        operation.reply(StatusCode::OK, &[LINES, EVENTS]);
    }
}
