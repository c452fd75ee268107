//! `/v1/webhooks`: the rows of `tarn.webhook`, over HTTP.

use schemars::JsonSchema;
use serde::Deserialize;
use tarn_http::{Body, NoContent};
use tarn_types::Result;

use crate::request::{Asker, Document, Names, Reply, check_name};
use crate::sql::{Sql, missing, parameters};

const DEFAULT_ATTEMPTS: u32 = 16;
const FIELDS: &str = "name, source::text AS table, url, max_attempts, paused, position, delivered, error, \
    (SELECT count(*) FROM tarn.dead_letter WHERE webhook = name) AS dead_letters";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct NewWebhook {
    name: String,
    table: String,
    url: String,
    /// How often a request is tried before it becomes a dead letter. The default is 16.
    max_attempts: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct WebhookChange {
    url: Option<String>,
    max_attempts: Option<u32>,
    paused: Option<bool>,
    /// It goes on after this position.
    position: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Replay {
    /// One dead letter. The default is all.
    id: Option<i64>,
}

fn describe(sql: &Sql, fields: &str, name: &str) -> Result<String> {
    let found = sql.objects(&format!("SELECT {fields} FROM tarn.webhook WHERE name = $1"), parameters![name])?.pop();
    found.ok_or_else(|| missing(format_args!("webhook \"{name}\"")))
}

pub(crate) async fn create(asker: Asker, Body(new): Body<NewWebhook>) -> Reply<Document<201>> {
    check_name(&new.name)?;
    let creating = asker.transact(move |sql| {
        let (table, attempts) = (sql.relation(&new.table)?.oid, new.max_attempts.unwrap_or(DEFAULT_ATTEMPTS));
        sql.install_extension()?;
        sql.rows("SELECT tarn.create_webhook($1, $2::oid, $3, $4)", parameters![&new.name, table, new.url, attempts])?;
        describe(sql, &format!("{FIELDS}, secret"), &new.name)
    });
    creating.await.map(Document)
}

pub(crate) async fn list(asker: Asker) -> Reply<Document> {
    let listing = asker.transact(|sql| match sql.has_extension("tarn")? {
        true => sql.objects(&format!("SELECT {FIELDS} FROM tarn.webhook ORDER BY name"), &[]),
        false => Ok(Vec::new()),
    });
    Ok(Document::page(&listing.await?, None))
}

pub(crate) async fn change(
    asker: Asker,
    Names(name): Names<String>,
    Body(new): Body<WebhookChange>,
) -> Reply<Document> {
    let update = "UPDATE tarn.webhook SET url = coalesce($2, url), max_attempts = coalesce($3, max_attempts), \
        paused = coalesce($4, paused), position = coalesce($5::text, position) WHERE name = $1";
    let changing = asker.transact(move |sql| {
        sql.rows(update, parameters![&name, new.url, new.max_attempts, new.paused, new.position])?;
        describe(sql, FIELDS, &name)
    });
    changing.await.map(Document)
}

pub(crate) async fn delete(asker: Asker, Names(name): Names<String>) -> Reply<NoContent> {
    asker
        .transact(|sql| sql.rows("DELETE FROM tarn.webhook WHERE name = $1", parameters![name]))
        .await
        .map(|_| NoContent)
}

pub(crate) async fn replay(
    asker: Asker,
    Names(name): Names<String>,
    Body(Replay { id }): Body<Replay>,
) -> Reply<Document> {
    let replaying = asker.transact(move |sql| {
        describe(sql, "name", &name)?;
        Ok(sql.objects("SELECT tarn.replay($1, $2) AS replaying", parameters![name, id])?.concat())
    });
    replaying.await.map(Document)
}
