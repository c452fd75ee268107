//! Keeps two deployments from committing to one bucket.
//!
//! A deployment commits only for a fixed time after each heartbeat. A newcomer waits until the heartbeat is older than
//! that, and then claims the next incarnation with create-if-absent. The holder writes its heartbeat and *then* looks
//! for a claim; the newcomer writes its claim and *then* looks at the heartbeat. So at least one sees the other.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tarn_format::Versioned;
use tarn_platform::{Bucket, BucketError, layout};
use uuid::Uuid;

use crate::Limits;
use crate::service::Node;
use crate::start::StartError;

/// A write that timed out may land after its sender has died, so a few beats only make a newcomer wait longer.
const LATE_BEATS: u32 = 2;

#[derive(Serialize, Deserialize)]
struct IncarnationClaim {
    /// The identity of the log that made it.
    log: Uuid,
}

impl Versioned for IncarnationClaim {
    const MAGIC: [u8; 4] = *b"TINC";
    const VERSION: u8 = 1;
    const WHAT: &'static str = "a deployment's claim on the bucket";
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Heartbeat {
    incarnation: u64,
    /// Makes every beat differ from the last.
    nonce: Uuid,
    /// The deployment has stopped, with everything archived.
    is_released: bool,
}

impl Versioned for Heartbeat {
    const MAGIC: [u8; 4] = *b"THRT";
    const VERSION: u8 = 1;
    const WHAT: &'static str = "the bucket's heartbeat";
}

/// Checks that it was this log that claimed `incarnation` of this bucket, and that no later one exists.
pub(crate) async fn check_holder(bucket: &Bucket, log: Uuid, incarnation: u64) -> Result<(), StartError> {
    if claimant(bucket, incarnation).await? != Some(log) {
        return Err(StartError::OtherBucket);
    }
    check_not_replaced(bucket, incarnation).await
}

/// Claims the next incarnation, once the holder of the last is known to have stopped committing.
pub(crate) async fn claim(bucket: &Bucket, log: Uuid, limits: &Limits) -> Result<u64, StartError> {
    let previous = bucket.list_series(layout::INCARNATIONS).await?.pop().unwrap_or(0);
    let mut seen = last_heartbeat(bucket).await?;
    let is_released = seen.as_ref().is_some_and(|(beat, _)| beat.incarnation == previous && beat.is_released);
    // A claim by this very log was made by a process that has let go of the log's folder.
    let is_free = previous == 0 || is_released || claimant(bucket, previous).await? == Some(log);
    if !is_free {
        wait_for_silence(bucket, previous, &mut seen, limits).await?;
    }

    let incarnation = previous + 1;
    match bucket.create(&layout::INCARNATIONS.object(incarnation), IncarnationClaim { log }.seal()).await {
        Err(BucketError::AlreadyExists(_)) if claimant(bucket, incarnation).await? == Some(log) => {}
        Err(BucketError::AlreadyExists(_)) => return Err(StartError::BucketInUse),
        outcome => outcome?,
    }
    if last_heartbeat(bucket).await? != seen {
        tracing::warn!("the previous deployment came back at the last moment; waiting for it to stop committing");
        tokio::time::sleep(limits.takeover_after).await;
    }
    Ok(incarnation)
}

/// Renews this deployment's right to commit.
pub(crate) async fn beat(node: &Node) -> Result<(), StartError> {
    let sent_at = node.clock.monotonic();
    let incarnation = write_heartbeat(node, false).await?;
    check_not_replaced(&node.bucket, incarnation).await?;
    node.tenure.extend(sent_at + node.limits.tenure);
    node.progressed.send_replace(());
    Ok(())
}

pub(crate) async fn beat_forever(node: Arc<Node>) {
    let mut is_failing = false;
    loop {
        tokio::time::sleep(node.limits.heartbeat_interval / if is_failing { 4 } else { 1 }).await;
        let silent = |_| Err(BucketError::Unavailable("it does not answer".into()).into());
        let outcome = tokio::time::timeout(node.limits.tenure / 3, beat(&node)).await.unwrap_or_else(silent);
        match &outcome {
            Err(error @ StartError::Replaced) => return node.halt.raise(error),
            Err(error) if !is_failing => {
                tracing::warn!("commits will wait unless a heartbeat reaches the bucket soon: {error}");
            }
            Ok(()) if is_failing => tracing::info!("heartbeats reach the bucket again"),
            _ => {}
        }
        is_failing = outcome.is_err();
    }
}

/// Lets the next deployment start without waiting. The log must have halted.
pub(crate) async fn release(node: &Node) -> Result<(), BucketError> {
    write_heartbeat(node, true).await.map(drop)
}

async fn write_heartbeat(node: &Node, is_released: bool) -> Result<u64, BucketError> {
    let incarnation = node.streams.lock().state.archive.incarnation;
    put_heartbeat(&node.bucket, incarnation, is_released).await.map(|()| incarnation)
}

pub(crate) async fn put_heartbeat(bucket: &Bucket, incarnation: u64, is_released: bool) -> Result<(), BucketError> {
    bucket.put(&layout::heartbeat(), Heartbeat { incarnation, nonce: Uuid::new_v4(), is_released }.seal()).await
}

async fn wait_for_silence(
    bucket: &Bucket,
    holder: u64,
    seen: &mut Option<(Heartbeat, SystemTime)>,
    limits: &Limits,
) -> Result<(), StartError> {
    // Both times are the bucket's own, so this machine's clock may be anything.
    let (_, claimed_at) = bucket.get_dated(&layout::INCARNATIONS.object(holder)).await?;
    let alive_at = seen.as_ref().map_or(claimed_at, |(_, written_at)| claimed_at.max(*written_at));
    bucket.put(&layout::clock_probe(), Bytes::new()).await?;
    let (_, now) = bucket.get_dated(&layout::clock_probe()).await?;
    let remaining = limits.takeover_after.saturating_sub(now.duration_since(alive_at).unwrap_or_default());
    if remaining > Duration::ZERO {
        tracing::info!(
            "another deployment used this bucket just now; taking over in {remaining:.0?} unless it is alive"
        );
    }
    let (mut deadline, mut beats) = (tokio::time::Instant::now() + remaining, 0);
    while tokio::time::Instant::now() < deadline {
        tokio::time::sleep_until(deadline.min(tokio::time::Instant::now() + limits.heartbeat_interval / 8)).await;
        let latest = last_heartbeat(bucket).await?;
        if latest != *seen {
            (*seen, deadline, beats) = (latest, tokio::time::Instant::now() + limits.takeover_after, beats + 1);
        }
        if beats > LATE_BEATS {
            return Err(StartError::BucketInUse);
        }
    }
    Ok(())
}

async fn check_not_replaced(bucket: &Bucket, incarnation: u64) -> Result<(), StartError> {
    claimant(bucket, incarnation + 1).await?.map_or(Ok(()), |_| Err(StartError::Replaced))
}

async fn claimant(bucket: &Bucket, incarnation: u64) -> Result<Option<Uuid>, BucketError> {
    match bucket.get_sealed::<IncarnationClaim>(&layout::INCARNATIONS.object(incarnation)).await {
        Err(BucketError::NotFound(_)) => Ok(None),
        claim => Ok(Some(claim?.log)),
    }
}

async fn last_heartbeat(bucket: &Bucket) -> Result<Option<(Heartbeat, SystemTime)>, BucketError> {
    match bucket.get_dated(&layout::heartbeat()).await {
        Ok((bytes, written_at)) => Ok(Some((Heartbeat::unseal(&bytes)?, written_at))),
        Err(BucketError::NotFound(_)) => Ok(None),
        Err(error) => Err(error),
    }
}
