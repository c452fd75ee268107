//! `/v1/topics`: the extension's functions for topics, over HTTP, with a wait for messages that keeps no session.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::value::RawValue;
use tarn_http::{ApiError, Body, NoContent, page_size};
use tokio::time::{Instant, timeout_at};

use crate::request::{Asker, Document, MAX_BODY_BYTES, Names, Reply, check_name, refusal};
use crate::sql::{array, parameters};

const DEFAULT_MESSAGES: usize = 10;
const DEFAULT_HIDDEN_SECONDS: u32 = 30;
const MAX_WAIT_SECONDS: u32 = 60;
/// Messages may be held by a transaction that has not hidden them yet.
const SHORTEST_WAIT: Duration = Duration::from_millis(100);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Topic {
    /// How long a message that no group waits for is kept for new groups. The default is 7 days.
    retention_seconds: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Messages {
    /// Any JSON values. All are published, or none.
    #[schemars(with = "Vec<serde_json::Value>")]
    messages: Vec<Box<RawValue>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ConsumerGroup {
    /// It also gets the messages that the topic still has.
    #[serde(default)]
    from_start: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Receipt {
    /// The default is 10.
    limit: Option<usize>,
    /// How long the group's other members do not get them. The default is 30.
    hidden_seconds: Option<u32>,
    /// How long to wait if there is none, up to 60.
    #[serde(default)]
    wait_seconds: u32,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Acknowledgement {
    ids: Vec<i64>,
}

pub(crate) async fn create(asker: Asker, Names(name): Names<String>, Body(topic): Body<Topic>) -> Reply<NoContent> {
    check_name(&name)?;
    let creating = asker.transact(move |sql| {
        sql.install_extension()?;
        let upsert = "INSERT INTO tarn.topic AS old (name, retention) VALUES ($1, coalesce(make_interval(secs => $2), '7 days')) \
            ON CONFLICT (name) DO UPDATE SET retention = coalesce(make_interval(secs => $2), old.retention)";
        sql.rows(upsert, parameters![name, topic.retention_seconds])
    });
    creating.await.map(|_| NoContent)
}

pub(crate) async fn delete(asker: Asker, Names(name): Names<String>) -> Reply<NoContent> {
    asker.transact(|sql| sql.rows("DELETE FROM tarn.topic WHERE name = $1", parameters![name])).await.map(|_| NoContent)
}

pub(crate) async fn publish(
    asker: Asker,
    Names(topic): Names<String>,
    Body(Messages { messages }): Body<Messages, MAX_BODY_BYTES>,
) -> Reply<Document> {
    let publishing = asker.transact(move |sql| {
        let publish = |payload: &RawValue| sql.value("SELECT tarn.publish($1, $2)", parameters![&topic, payload.get()]);
        messages.iter().map(|payload| Ok(publish(payload)?.as_int())).collect::<tarn_types::Result<Vec<_>>>()
    });
    Ok(Document(serde_json::json!({ "ids": publishing.await? }).to_string()))
}

pub(crate) async fn subscribe(
    asker: Asker,
    Names((topic, name)): Names<(String, String)>,
    Body(ConsumerGroup { from_start }): Body<ConsumerGroup>,
) -> Reply<NoContent> {
    check_name(&name)?;
    let call = "SELECT tarn.subscribe($1, $2, $3)";
    asker.transact(move |sql| sql.rows(call, parameters![topic, name, from_start])).await.map(|_| NoContent)
}

pub(crate) async fn unsubscribe(asker: Asker, Names((topic, name)): Names<(String, String)>) -> Reply<NoContent> {
    let delete = "DELETE FROM tarn.consumer_group WHERE topic = $1 AND name = $2";
    asker.transact(|sql| sql.rows(delete, parameters![topic, name])).await.map(|_| NoContent)
}

pub(crate) async fn receive(
    asker: Asker,
    Names((topic, group)): Names<(String, String)>,
    Body(receipt): Body<Receipt>,
) -> Reply<Document> {
    if receipt.wait_seconds > MAX_WAIT_SECONDS {
        return Err(ApiError::invalid(format!("wait_seconds is at most {MAX_WAIT_SECONDS}")));
    }
    let limit = page_size(receipt.limit.or(Some(DEFAULT_MESSAGES)))?;
    let hidden = receipt.hidden_seconds.unwrap_or(DEFAULT_HIDDEN_SECONDS);
    let (deadline, mut seen) = (Instant::now() + Duration::from_secs(receipt.wait_seconds.into()), None);
    loop {
        let (topic, group) = (topic.clone(), group.clone());
        let taking = asker.transact(move |sql| {
            seen.map_or(Ok(()), |commit| sql.session.wait_until_visible(commit))?;
            sql.watching(|| {
                let take = "SELECT * FROM tarn.receive($1, $2, $3, make_interval(secs => $4))";
                let messages = sql.objects(take, parameters![&topic, &group, limit, hidden])?;
                let soonest = "SELECT extract(epoch FROM greatest(min(hidden_until), now()) - now())::float8 \
                    FROM tarn.delivery WHERE topic = $1 AND consumer_group = $2 HAVING count(*) > 0";
                let left = if messages.is_empty() { sql.row(soonest, parameters![topic, group])? } else { None };
                Ok((messages, left.and_then(|left| Duration::try_from_secs_f64(left[0].as_float()).ok())))
            })
        });
        let ((messages, until_shown), mut watch) = taking.await?;
        let until_shown = until_shown.and_then(|left| Instant::now().checked_add(left.max(SHORTEST_WAIT)));
        if !messages.is_empty() || Instant::now() >= deadline {
            return Ok(Document(format!("{{\"messages\":[{}]}}", messages.join(","))));
        }
        let waited =
            timeout_at(until_shown.unwrap_or(deadline).min(deadline), asker.shared.wait_for_change(&mut watch));
        waited.await.unwrap_or(Ok(())).map_err(refusal)?;
        seen = Some(watch.commit);
    }
}

pub(crate) async fn acknowledge(
    asker: Asker,
    Names((topic, group)): Names<(String, String)>,
    Body(Acknowledgement { ids }): Body<Acknowledgement>,
) -> Reply<Document> {
    let (call, ids) = ("SELECT tarn.acknowledge($1, $2, $3) AS acknowledged", array(ids.iter().map(i64::to_string)));
    asker.transact(move |sql| Ok(sql.objects(call, parameters![topic, group, ids])?.concat())).await.map(Document)
}
