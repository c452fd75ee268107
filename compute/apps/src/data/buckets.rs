//! What values and blobs share: a bucket is a table with a key, in a schema of its kind.

use std::marker::PhantomData;
use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use schemars::JsonSchema;
use serde::Deserialize;
use tarn_http::{ApiError, Describe, NoContent, Operation, Query};
use tarn_types::{Result, quote_identifier};

use crate::Shared;
use crate::request::{Asker, Document, Names, Reply, check_name};
use crate::sql::{Sql, Table, object, parameters};

const MAX_KEY_BYTES: usize = 1024;

pub(crate) trait BucketKind: Send + 'static {
    const SCHEMA: &str;
    /// The function that makes a bucket.
    const MAKER: &str;

    fn table(bucket: &str) -> Reply<String> {
        check_name(bucket).map(|()| format!("{}.{}", Self::SCHEMA, quote_identifier(bucket)))
    }
}

pub(crate) async fn create<K: BucketKind>(asker: Asker, Names(bucket): Names<String>) -> Reply<NoContent> {
    let table = K::table(&bucket)?;
    let creating = asker.transact(move |sql| {
        sql.rows("SELECT pg_advisory_xact_lock(hashtextextended($1, 0))", parameters![K::SCHEMA])?;
        if sql.value("SELECT to_regclass($1)", parameters![table])?.is_null() {
            sql.install_extension()?;
            sql.rows(&format!("SELECT {}($1)", K::MAKER), parameters![bucket])?;
        }
        Ok(NoContent)
    });
    creating.await
}

pub(crate) async fn delete<K: BucketKind>(asker: Asker, Names(bucket): Names<String>) -> Reply<NoContent> {
    let drop = format!("DROP TABLE IF EXISTS {}", K::table(&bucket)?);
    asker.transact(move |sql| sql.script(&drop)).await.map(|()| NoContent)
}

/// Text cannot hold U+0000. This keeps the order of keys, and their prefixes.
pub(super) fn stored_key(key: &str) -> String {
    key.replace('\u{1}', "\u{1}\u{2}").replace('\0', "\u{1}\u{1}")
}

fn shown_key(stored: &str) -> String {
    stored.replace("\u{1}\u{1}", "\0").replace("\u{1}\u{2}", "\u{1}")
}

/// The key that a request names.
pub(crate) struct Entry<K> {
    pub bucket: String,
    pub table: String,
    pub key: String,
    kind: PhantomData<K>,
}

impl<K: BucketKind> FromRequestParts<Arc<Shared>> for Entry<K> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, shared: &Arc<Shared>) -> Reply<Self> {
        #[derive(Deserialize)]
        struct Override {
            key: Option<String>,
        }
        let Names::<(String, String)>((bucket, in_path)) = Names::from_request_parts(parts, shared).await?;
        let Query(Override { key }) = Query::from_request_parts(parts, shared).await?;
        let key = key.unwrap_or(in_path);
        if !(1..=MAX_KEY_BYTES).contains(&key.len()) {
            return Err(ApiError::invalid(format!("a key has from 1 to {MAX_KEY_BYTES} bytes")));
        }
        Ok(Self { table: K::table(&bucket)?, bucket, key, kind: PhantomData })
    }
}

impl<K> Describe for Entry<K> {
    fn describe(operation: &mut Operation) {
        operation
            .query_parameter("key", "In place of the path's key, for one such as `..` that clients rewrite in a path.");
    }
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Listing {
    #[serde(default)]
    prefix: String,
    /// The `next` of the page before.
    #[serde(default)]
    after: String,
    pub limit: Option<usize>,
}

impl Listing {
    /// `fields` follow the key in each item. `source` is a table, with any condition after it and then `WHERE` or `AND`.
    pub fn page(&self, sql: &Sql, fields: &str, source: &str, limit: usize) -> Result<Document> {
        let (prefix, after) = (stored_key(&self.prefix), stored_key(&self.after));
        let (start, first) = if after < prefix { (">=", &prefix) } else { (">", &after) };
        let end = end_of(&prefix);
        let before_end = if end.is_some() { "key < $2" } else { "$2::text IS NULL" };
        let select =
            format!("SELECT key, {fields} FROM {source} key {start} $1 AND {before_end} ORDER BY key LIMIT $3");
        let Table { columns, mut rows } = sql.query(&select, parameters![first, end, limit + 1])?;
        let has_more = rows.len() > limit;
        rows.truncate(limit);
        rows.iter_mut().for_each(|row| row[0] = shown_key(row[0].as_str()).into());
        let (cx, next) = (sql.context()?, rows.last().filter(|_| has_more).map(|row| row[0].as_str().to_owned()));
        let items = rows.iter().map(|row| object(&cx, columns.iter().zip(row)));
        Ok(Document::page(&items.collect::<Result<Vec<_>>>()?, next))
    }
}

/// The first text after all that begin with a prefix, if there is one.
fn end_of(prefix: &str) -> Option<String> {
    let mut end = prefix.trim_end_matches(char::MAX).to_owned();
    let last = end.pop()?;
    end.extend((last..=char::MAX).nth(1));
    Some(end)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_keys_come_back_and_keep_their_order() {
        let letters = ['\0', '\u{1}', '\u{2}', 'a'];
        let keys = (0..256).map(|number: usize| (0..4).map(|place| letters[number >> (6 - 2 * place) & 3]).collect());
        let keys: Vec<String> = keys.collect();
        assert!(keys.iter().all(|key| shown_key(&stored_key(key)) == *key && !stored_key(key).contains('\0')));
        assert!(keys.iter().map(|key| stored_key(key)).is_sorted());
        assert_eq!(end_of("a\u{d7ff}\u{10ffff}").unwrap(), "a\u{e000}");
    }
}
