//! Keeps the embeddings of a collection's records current, through an endpoint that speaks OpenAI's protocol.
//!
//! A record's `_digest` follows its text, and `_embedded` is the digest of what was embedded. An index lists the records
//! where they differ. No transaction is open during a request, and a record that is locked is left for later.

use std::sync::OnceLock;
use std::time::Duration;

use reqwest::{Client, StatusCode};
use serde::Deserialize;
use tarn_types::{Error, Oid, Result};
use url::Url;

use super::declare::searched_text;
use super::shape::Shape;
use crate::background::Site;
use crate::outbound::cause_of;
use crate::sql::{Sql, missing, parameters};

const BATCH_RECORDS: usize = 64;
/// Only the beginning of a longer text is embedded.
const MAX_CHARACTERS: usize = 8000;
const REQUEST_TIME: Duration = Duration::from_secs(60);
const LOCKED_DELAY: Duration = Duration::from_secs(1);
const IS_STALE: &str = "_embedded IS DISTINCT FROM _digest";

pub struct EmbeddingSettings {
    pub url: Url,
    pub model: String,
    pub key: Option<String>,
}

pub(crate) struct Embedder {
    settings: EmbeddingSettings,
    client: OnceLock<Result<Client, String>>,
}

fn unavailable(cause: impl std::fmt::Display) -> Error {
    err!(CONNECTION_FAILURE, "the embeddings endpoint failed: {cause}")
}

impl Embedder {
    pub fn new(settings: EmbeddingSettings) -> Self {
        Self { settings, client: OnceLock::new() }
    }

    pub fn model(&self) -> &str {
        &self.settings.model
    }

    /// A vector as text, or `None` for what the model cannot embed.
    pub async fn embed_query(&self, text: &str) -> Result<Option<String>> {
        Ok(self.embed(&[&text.chars().take(MAX_CHARACTERS).collect::<String>()]).await?.pop().flatten())
    }

    /// A batch that the endpoint refuses is halved, so that one text does not hold up the rest.
    async fn embed(&self, texts: &[&str]) -> Result<Vec<Option<String>>> {
        let (mut vectors, mut batches) = (Vec::new(), vec![texts]);
        while let Some(batch) = batches.pop() {
            let has_blank = batch.iter().any(|text| text.trim().is_empty());
            match if has_blank { None } else { self.request(batch).await? } {
                Some(found) => vectors.extend(found.iter().map(|vector| Some(format!("{vector:?}")))),
                None if batch.len() == 1 => vectors.push(None),
                None => batches.extend([&batch[batch.len() / 2..], &batch[..batch.len() / 2]]),
            }
        }
        Ok(vectors)
    }

    /// `None` if the endpoint objects to the texts.
    async fn request(&self, texts: &[&str]) -> Result<Option<Vec<Vec<f32>>>> {
        #[derive(Deserialize)]
        struct Answer {
            data: Vec<Item>,
        }
        #[derive(Deserialize)]
        struct Item {
            #[serde(default)]
            index: usize,
            embedding: Vec<f32>,
        }
        let EmbeddingSettings { url, model, key } = &self.settings;
        let client = self.client.get_or_init(|| Client::builder().timeout(REQUEST_TIME).build().map_err(cause_of));
        let request =
            client.as_ref().map_err(unavailable)?.post(url.clone()).header("content-type", "application/json");
        let request = key.iter().fold(request, |request, key| request.bearer_auth(key));
        let request = request.body(serde_json::json!({ "model": model, "input": texts }).to_string());
        let response = request.send().await.map_err(|error| unavailable(cause_of(error)))?;
        match response.status() {
            StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE | StatusCode::UNPROCESSABLE_ENTITY => {
                return Ok(None);
            }
            status if !status.is_success() => return Err(unavailable(format_args!("it answered {status}"))),
            _ => {}
        }
        let body = response.bytes().await.map_err(|error| unavailable(cause_of(error)))?;
        let Answer { mut data } = serde_json::from_slice(&body).map_err(unavailable)?;
        if data.len() != texts.len() {
            return Err(unavailable("it gave too few or too many embeddings"));
        }
        data.sort_by_key(|item| item.index);
        Ok(Some(data.into_iter().map(|item| item.embedding).collect()))
    }

    /// It also shows that the endpoint does not object to every text.
    async fn dimensions(&self) -> Result<usize> {
        let vectors = self.request(&["dimensions"]).await?.ok_or_else(|| unavailable("it refuses the model"))?;
        Ok(vectors[0].len())
    }
}

/// A collection that has fields to embed.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Embedding {
    table: Oid,
    role: String,
}

impl Embedding {
    pub fn all(sql: &Sql) -> Result<Vec<Self>> {
        let select =
            "SELECT relation, owner FROM tarn.collection JOIN pg_class c ON c.oid = relation WHERE embed <> '{}'";
        let rows = sql.rows(select, &[])?;
        Ok(rows.iter().map(|row| Self { table: row[0].as_oid(), role: row[1].as_str().to_owned() }).collect())
    }

    pub async fn keep_current(&self, site: &Site) -> Result<()> {
        let (shared, identity, table) = (&site.shared, site.identity_of(&self.role)?, self.table);
        let Some(embedder) = &shared.embedder else { return Ok(()) };
        let mut seen = None;
        loop {
            let model = embedder.model().to_owned();
            let reading = shared.transact(&identity, move |sql| {
                seen.map_or(Ok(()), |commit| sql.session.wait_until_visible(commit))?;
                sql.watching(|| stale_records(sql, table, &model))
            });
            let (stale, mut watch) = reading.await?;
            let Some(stale) = stale else {
                let (model, dimensions) = (embedder.model().to_owned(), embedder.dimensions().await?);
                shared.transact(&identity, move |sql| add_columns(sql, table, &model, dimensions)).await?;
                continue;
            };
            if stale.is_empty() {
                shared.wait_for_change(&mut watch).await?;
                seen = Some(watch.commit);
                continue;
            }
            let vectors = embedder.embed(&stale.iter().map(|[.., text]| text.as_str()).collect::<Vec<_>>()).await?;
            if stale.iter().zip(&vectors).any(|([.., text], vector)| vector.is_none() && !text.trim().is_empty()) {
                embedder.dimensions().await?;
            }
            if !shared.transact(&identity, move |sql| store(sql, table, stale, vectors)).await? {
                tokio::time::sleep(LOCKED_DELAY).await;
            }
        }
    }
}

fn shape_of(sql: &Sql, table: Oid) -> Result<Shape> {
    Shape::of(sql, sql.context()?.catalog.relation(table)?.clone())
}

/// Each one's id, digest and text. `None` if the collection has no column for this model's embeddings.
fn stale_records(sql: &Sql, table: Oid, model: &str) -> Result<Option<Vec<[String; 3]>>> {
    let Shape { name, declared, .. } = shape_of(sql, table)?;
    let declared = declared.filter(|declared| !declared.embed.is_empty()).ok_or_else(|| missing("the collection"))?;
    if declared.model.as_deref() != Some(model) {
        return Ok(None);
    }
    let text = searched_text(&declared.embed, declared.is_schemaless);
    let select = format!(
        "SELECT id::text, _digest, left({text}, {MAX_CHARACTERS}) FROM {name} WHERE {IS_STALE} ORDER BY id LIMIT {BATCH_RECORDS}"
    );
    Ok(Some(
        sql.rows(&select, &[])?.iter().map(|row| [0, 1, 2].map(|column| row[column].as_str().to_owned())).collect(),
    ))
}

/// It gives up rather than keep writers waiting behind it.
fn add_columns(sql: &Sql, table: Oid, model: &str, dimensions: usize) -> Result<()> {
    let name = shape_of(sql, table)?.name;
    sql.script(&format!(
        "SET LOCAL lock_timeout = '100ms'; CREATE EXTENSION IF NOT EXISTS vector; \
         ALTER TABLE {name} DROP COLUMN IF EXISTS _embedding, DROP COLUMN IF EXISTS _embedded; \
         ALTER TABLE {name} ADD _embedding vector({dimensions}), ADD _embedded text; \
         CREATE INDEX ON {name} USING hnsw (_embedding vector_cosine_ops); CREATE INDEX ON {name} (id) WHERE {IS_STALE}"
    ))?;
    sql.rows("UPDATE tarn.collection SET model = $2 WHERE relation = $1::oid", parameters![table, model]).map(drop)
}

/// False if it could store none.
fn store(sql: &Sql, table: Oid, records: Vec<[String; 3]>, vectors: Vec<Option<String>>) -> Result<bool> {
    let (name, mut has_stored) = (shape_of(sql, table)?.name, false);
    let update = format!(
        "UPDATE {name} SET _embedding = $3, _embedded = $2 \
         WHERE id = (SELECT id FROM {name} WHERE id = $1 AND _digest = $2 FOR NO KEY UPDATE SKIP LOCKED) RETURNING true"
    );
    for ([id, digest, _], vector) in records.into_iter().zip(vectors) {
        has_stored |= sql.value(&update, parameters![id, digest, vector])?.is_true();
    }
    Ok(has_stored)
}
