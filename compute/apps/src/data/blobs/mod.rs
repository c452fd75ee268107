//! `/v1/blobs`: large objects by key. A blob is a row that lists its [chunks], which are objects in the bucket.

mod chunks;
mod sweep;

use std::ops::Range;

use aws_lc_rs::digest::{self, SHA256};
use axum::body::Body;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, TryStreamExt, stream};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use schemars::JsonSchema;
use serde::Deserialize;
use tarn_http::{ApiError, NoContent, Query, in_time, page_size};
use tokio_util::task::AbortOnDropHandle;

use self::chunks::CHUNK_BYTES;
pub(crate) use self::chunks::Chunks;
pub(crate) use self::sweep::sweep_forever;
use super::buckets::{BucketKind, Entry, Listing, stored_key};
use crate::request::{Asker, Document, Names, Raw, Reply, refusal};
use crate::sql::parameters;

const MAX_BLOB_BYTES: u64 = 64 << 30;
const MAX_TYPE_BYTES: usize = 255;
/// How many chunks of one blob are on their way to or from the bucket.
const CHUNKS_IN_FLIGHT: usize = 3;
const DEFAULT_SHARE_SECONDS: u32 = 3600;
const MAX_SHARE_SECONDS: u32 = 7 * 86_400;
const FIELDS: &str = "size, encode(sha256, 'hex') AS sha256, content_type, created";

pub(crate) struct Kind;

impl BucketKind for Kind {
    const SCHEMA: &str = "blobs";
    const MAKER: &str = "tarn.create_blob_bucket";
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Expected {
    /// In hexadecimal. The blob is refused if it has another.
    sha256: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Sharing {
    /// The default is an hour, and the most is 7 days.
    expires_seconds: Option<u32>,
}

fn no_blob() -> ApiError {
    ApiError::not_found("the key has no blob")
}

fn too_large() -> ApiError {
    ApiError::new(
        StatusCode::PAYLOAD_TOO_LARGE,
        "too_large",
        format!("a blob has at most {} GiB", MAX_BLOB_BYTES >> 30),
    )
}

pub(crate) async fn upload(
    asker: Asker,
    Entry { table, key, .. }: Entry<Kind>,
    Query(expected): Query<Expected>,
    headers: HeaderMap,
    Raw(body): Raw<Body>,
) -> Reply<Document> {
    let content_type =
        headers.get(header::CONTENT_TYPE).map_or(Some("application/octet-stream"), |it| it.to_str().ok());
    let content_type = content_type.filter(|text| text.len() <= MAX_TYPE_BYTES).map(str::to_owned);
    let content_type = content_type.ok_or_else(|| ApiError::invalid("the content type is not valid"))?;
    if axum::body::HttpBody::size_hint(&body).lower() > MAX_BLOB_BYTES {
        return Err(too_large());
    }
    let write = format!(
        "INSERT INTO {table} (key, size, sha256, content_type, chunks) VALUES ($1, $2, $3, $4, $5) ON CONFLICT (key) DO UPDATE \
         SET size = $2, sha256 = $3, content_type = $4, chunks = $5, created = now() RETURNING {FIELDS}"
    );
    // No byte is stored for a role that may not write.
    let trial = format!("EXPLAIN INSERT INTO {table} (key) VALUES ('') ON CONFLICT (key) DO UPDATE SET size = 0");
    let check = asker.transact(move |sql| {
        sql.script(&trial)?;
        if sql.session.is_read_only() {
            bail!(READ_ONLY_SQL_TRANSACTION, "cannot store a blob in a read-only transaction");
        }
        Ok(())
    });
    check.await?;

    let (shared, mut frames) = (&asker.shared, body.into_data_stream());
    let upload =
        shared.chunks.begin_upload(shared.server.node(), asker.identity.login.tenant).await.map_err(refusal)?;
    let (mut whole, mut size, mut digests) = (digest::Context::new(&SHA256), 0, Vec::new());
    let (mut pending, mut storing, mut is_over) = (Vec::new(), stream::FuturesOrdered::new(), false);
    while !is_over {
        match in_time(frames.try_next()).await?.map_err(ApiError::invalid)? {
            Some(frame) => {
                whole.update(&frame);
                size += frame.len() as u64;
                pending.extend_from_slice(&frame);
            }
            None => is_over = true,
        }
        if size > MAX_BLOB_BYTES {
            return Err(too_large());
        }
        while pending.len() >= CHUNK_BYTES || is_over && !pending.is_empty() {
            let rest = pending.split_off(CHUNK_BYTES.min(pending.len()));
            let chunk = std::mem::replace(&mut pending, rest);
            storing.push_back(AbortOnDropHandle::new(tokio::spawn(upload.clone().store(chunk.into()))));
        }
        while storing.len() >= CHUNKS_IN_FLIGHT || is_over && !storing.is_empty() {
            let stored =
                storing.next().await.expect("it is not empty").map_err(|cause| err!(INTERNAL_ERROR, "{cause}"));
            digests.extend(stored.flatten().map_err(refusal)?);
        }
    }
    let sha256 = whole.finish().as_ref().to_vec();
    if expected.sha256.is_some_and(|expected| !expected.eq_ignore_ascii_case(&hex::encode(&sha256))) {
        return Err(ApiError::invalid(format!("the body's SHA-256 is {}", hex::encode(&sha256))));
    }
    let writing = asker.transact(move |sql| {
        let written = sql.objects(&write, parameters![stored_key(&key), size, sha256, content_type, digests])?;
        sql.script("COMMIT")?;
        // Its chunks are safe from collection until now, even if the client has left.
        drop(upload);
        Ok(written.concat())
    });
    writing.await.map(Document)
}

pub(crate) async fn download(
    asker: Asker,
    Entry { table, key, .. }: Entry<Kind>,
    headers: HeaderMap,
) -> Reply<Raw<Response>> {
    let select = format!("SELECT size, encode(sha256, 'hex'), content_type, chunks FROM {table} WHERE key = $1");
    let row = asker.transact(move |sql| sql.row(&select, parameters![stored_key(&key)])).await?.ok_or_else(no_blob)?;
    let (size, tag) = (row[0].as_int() as u64, format!("\"{}\"", row[1].as_str()));
    let text_of = |name| headers.get(name).and_then(|value| value.to_str().ok());
    let response = Response::builder().header(header::ETAG, &tag).header(header::ACCEPT_RANGES, "bytes");
    let is_same = text_of(header::IF_RANGE).is_none_or(|known| known == tag);
    let (response, range) = match text_of(header::RANGE).filter(|_| is_same).and_then(|range| parse_range(range, size))
    {
        None => (response, 0..size),
        Some(range) if range.is_empty() => {
            let refusal =
                ApiError::new(StatusCode::RANGE_NOT_SATISFIABLE, "invalid_range", format!("the blob has {size} bytes"));
            return Ok(Raw(([(header::CONTENT_RANGE, format!("bytes */{size}"))], refusal).into_response()));
        }
        Some(range) => {
            let extent = format!("bytes {}-{}/{size}", range.start, range.end - 1);
            (response.status(StatusCode::PARTIAL_CONTENT).header(header::CONTENT_RANGE, extent), range)
        }
    };
    let response =
        response.header(header::CONTENT_TYPE, row[2].as_str()).header(header::CONTENT_LENGTH, range.end - range.start);
    let (digests, tenant) = (row[3].as_bytes().as_chunks().0.to_vec(), asker.identity.login.tenant);
    let numbers = range.start / CHUNK_BYTES as u64..range.end.div_ceil(CHUNK_BYTES as u64);
    let parts = stream::iter(numbers).map(move |number| {
        let (shared, digest, start) =
            (asker.shared.clone(), digests.get(number as usize).copied(), number * CHUNK_BYTES as u64);
        let within = range.start.saturating_sub(start) as usize..CHUNK_BYTES.min((range.end - start) as usize);
        async move {
            let unfit = || err!(DATA_CORRUPTED, "the blob's chunks do not add up to its size");
            let chunk = shared.chunks.read(tenant, digest.ok_or_else(unfit)?).await?;
            chunk.get(within).map(|part| chunk.slice_ref(part)).ok_or_else(unfit)
        }
    });
    // The first chunk's failure still has a status. A later one's breaks the connection.
    let mut parts = Box::pin(parts.buffered(CHUNKS_IN_FLIGHT));
    let first = parts.try_next().await.map_err(refusal)?;
    let parts = stream::iter(first.map(Ok)).chain(parts).map_err(|error: tarn_types::Error| error.to_string());
    response
        .body(Body::from_stream(parts))
        .map(Raw)
        .map_err(|_| ApiError::invalid("the stored content type is not valid"))
}

/// `None` for what is not one range of bytes, which RFC 9110 lets a server pass over. An empty one cannot be served.
fn parse_range(header: &str, size: u64) -> Option<Range<u64>> {
    Some(match header.strip_prefix("bytes=")?.trim().split_once('-')? {
        ("", length) => size.saturating_sub(length.parse().ok()?)..size,
        (first, "") => first.parse().ok()?..size,
        (first, last) => {
            let (first, last): (u64, u64) =
                first.parse().ok().zip(last.parse().ok()).filter(|(first, last)| first <= last)?;
            first..size.min(last.saturating_add(1))
        }
    })
}

pub(crate) async fn share(
    asker: Asker,
    Entry { bucket, table, key, .. }: Entry<Kind>,
    tarn_http::Body(sharing): tarn_http::Body<Sharing>,
) -> Reply<Document> {
    let seconds = Some(sharing.expires_seconds.unwrap_or(DEFAULT_SHARE_SECONDS))
        .filter(|it| (1..=MAX_SHARE_SECONDS).contains(it));
    let seconds =
        seconds.ok_or_else(|| ApiError::invalid(format!("expires_seconds is from 1 to {MAX_SHARE_SECONDS}")))?;
    let (select, stored) = (format!("SELECT true FROM {table} WHERE key = $1"), stored_key(&key));
    asker.transact(move |sql| sql.row(&select, parameters![stored])).await?.ok_or_else(no_blob)?;
    let (server, identity) = (&asker.shared.server, &asker.identity);
    let [bucket, key, database] =
        [&bucket, &key, &identity.login.database].map(|it| utf8_percent_encode(it, NON_ALPHANUMERIC));
    let expires_us = server.node().clock().wall_us() + i64::from(seconds) * 1_000_000;
    let (target, caller) = (format!("/v1/blobs/{bucket}/-?key={key}&database={database}"), identity.caller.as_ref());
    let path = server.sign(caller.expect("a request has one"), &target, expires_us).map_err(refusal)?;
    let expires = jiff::Timestamp::from_microsecond(expires_us).unwrap_or_default().to_string();
    Ok(Document(serde_json::json!({ "path": path, "expires": expires }).to_string()))
}

pub(crate) async fn delete(asker: Asker, Entry { table, key, .. }: Entry<Kind>) -> Reply<NoContent> {
    let delete = format!("DELETE FROM {table} WHERE key = $1");
    asker.transact(move |sql| sql.rows(&delete, parameters![stored_key(&key)])).await.map(|_| NoContent)
}

pub(crate) async fn list(
    asker: Asker,
    Names(bucket): Names<String>,
    Query(listing): Query<Listing>,
) -> Reply<Document> {
    let (source, limit) = (format!("{} WHERE", Kind::table(&bucket)?), page_size(listing.limit)?);
    asker.transact(move |sql| listing.page(sql, FIELDS, &source, limit)).await
}
