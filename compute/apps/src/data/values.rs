//! `/v1/kv`: small values by key, with compare-and-swap and expiry.
//!
//! A version comes from the bucket's sequence, and is drawn only while the key is locked. So a key's versions rise, also
//! across a delete.

use axum::body::Body;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::Deserialize;
use tarn_http::{ApiError, NoContent, Query, page_size, read_body};
use tarn_types::Result;

use super::buckets::{BucketKind, Entry, Listing, stored_key};
use crate::request::{Asker, Document, Names, Raw, Reply};
use crate::sql::{Sql, parameters};

const MAX_VALUE_BYTES: usize = 1 << 20;
/// So many of the largest fit in a result.
const MAX_VALUES_IN_PAGE: usize = 32;
const IS_LIVE: &str = "(expires IS NULL OR expires > clock_timestamp())";

pub(crate) struct Kind;

impl BucketKind for Kind {
    const SCHEMA: &str = "kv";
    const MAKER: &str = "tarn.create_kv_bucket";
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Lifetime {
    /// The value expires after this many seconds.
    ttl: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Contents {
    /// Gives each value too, in Base64. A page then has at most 32.
    #[serde(default)]
    values: bool,
}

/// `If-Match` and `If-None-Match`.
struct Conditions([Option<String>; 2]);

impl Conditions {
    fn of(headers: &HeaderMap) -> Reply<Self> {
        let text_of = |name| headers.get(name).map(|value| value.to_str().map(str::to_owned)).transpose();
        let [wanted, unwanted] =
            [header::IF_MATCH, header::IF_NONE_MATCH].map(|name| text_of(name).map_err(ApiError::invalid));
        Ok(Self([wanted?, unwanted?]))
    }

    fn check(&self, version: Option<i64>) -> Reply<()> {
        let names_it = |tags: &str| {
            let mut tags = tags.split(',').map(|tag| tag.trim().trim_matches('"'));
            version.is_some_and(|version| tags.any(|tag| tag == "*" || tag.parse() == Ok(version)))
        };
        if self.0[0].as_deref().is_none_or(names_it) && !self.0[1].as_deref().is_some_and(names_it) {
            return Ok(());
        }
        let state = version.map_or("has no value".to_owned(), |version| format!("is at version {version}"));
        Err(ApiError::new(StatusCode::PRECONDITION_FAILED, "precondition_failed", format!("the key {state}")))
    }
}

/// Tells whether the key has a row, and its version unless that has expired.
fn lock(sql: &Sql, table: &str, key: &str) -> Result<Option<Option<i64>>> {
    sql.rows("SELECT pg_advisory_xact_lock($1::regclass::oid::int4, hashtext($2))", parameters![table, key])?;
    let row =
        sql.row(&format!("SELECT version, {IS_LIVE} FROM {table} WHERE key = $1 FOR UPDATE"), parameters![key])?;
    Ok(row.map(|row| row[1].is_true().then(|| row[0].as_int())))
}

pub(crate) async fn get(asker: Asker, Entry { table, key, .. }: Entry<Kind>) -> Reply<Raw<Response>> {
    let select = format!("SELECT value, version FROM {table} WHERE key = $1 AND {IS_LIVE}");
    let found = asker.transact(move |sql| sql.row(&select, parameters![stored_key(&key)])).await?;
    let row = found.ok_or_else(|| ApiError::not_found("the key has no value"))?;
    Ok(Raw(([(header::ETAG, format!("\"{}\"", row[1].as_int()))], row[0].as_bytes().to_vec()).into_response()))
}

pub(crate) async fn put(
    asker: Asker,
    Entry { table, key, .. }: Entry<Kind>,
    Query(Lifetime { ttl }): Query<Lifetime>,
    headers: HeaderMap,
    Raw(body): Raw<Body>,
) -> Reply<Document> {
    let (key, conditions, value) =
        (stored_key(&key), Conditions::of(&headers)?, read_body(body, MAX_VALUE_BYTES).await?);
    let putting = asker.transact(move |sql| {
        let stored = lock(sql, &table, &key)?;
        if let Err(refusal) = conditions.check(stored.flatten()) {
            return Ok(Err(refusal));
        }
        let expires = "clock_timestamp() + make_interval(secs => $3)";
        let write = match stored {
            Some(_) => format!("UPDATE {table} SET value = $2, expires = {expires} WHERE key = $1"),
            None => format!("INSERT INTO {table} (key, value, expires) VALUES ($1, $2, {expires})"),
        };
        let written = sql.objects(&format!("{write} RETURNING version, expires"), parameters![key, value, ttl])?;
        // Each value that will expire clears away more than one that has.
        if ttl.is_some() && sql.value("SELECT has_table_privilege($1, 'DELETE')", parameters![&table])?.is_true() {
            let expired = format!(
                "SELECT key FROM {table} WHERE expires < now() ORDER BY expires LIMIT 8 FOR UPDATE SKIP LOCKED"
            );
            sql.rows(&format!("DELETE FROM {table} WHERE key = ANY (ARRAY({expired}))"), &[])?;
        }
        Ok(Ok(Document(written.concat())))
    });
    putting.await?
}

pub(crate) async fn delete(
    asker: Asker,
    Entry { table, key, .. }: Entry<Kind>,
    headers: HeaderMap,
) -> Reply<NoContent> {
    let (key, conditions) = (stored_key(&key), Conditions::of(&headers)?);
    let deleting = asker.transact(move |sql| match conditions.check(lock(sql, &table, &key)?.flatten()) {
        Ok(()) => sql.rows(&format!("DELETE FROM {table} WHERE key = $1"), parameters![key]).map(|_| Ok(NoContent)),
        Err(refusal) => Ok(Err(refusal)),
    });
    deleting.await?
}

pub(crate) async fn scan(
    asker: Asker,
    Names(bucket): Names<String>,
    Query(listing): Query<Listing>,
    Query(Contents { values }): Query<Contents>,
) -> Reply<Document> {
    let (source, limit) = (format!("{} WHERE {IS_LIVE} AND", Kind::table(&bucket)?), page_size(listing.limit)?);
    let (fields, limit) = match values {
        true => {
            ("version, expires, replace(encode(value, 'base64'), chr(10), '') AS value", limit.min(MAX_VALUES_IN_PAGE))
        }
        false => ("version, expires, length(value) AS size", limit),
    };
    asker.transact(move |sql| listing.page(sql, fields, &source, limit)).await
}
