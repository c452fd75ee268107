//! Tries each thing that Tarn needs of a bucket, in a folder of its own that it then empties.
//!
//! A store that takes a conditional write and ignores the condition looks healthy until two writers meet, and then
//! loses commits. So each condition is tried where it must fail, and the object is read back.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use futures::future::join_all;
use object_store::{Error, GetOptions, ObjectStore, ObjectStoreExt, PutMode, PutResult};
use tarn_platform::{Bucket, BucketError, ObjectPath};

use crate::say;

const RACERS: usize = 8;
const RACES: usize = 4;
/// The least that S3 takes for a part that is not the last.
const UPLOAD_PART_BYTES: usize = 5 << 20;

struct Probe<'a> {
    bucket: &'a Bucket,
    store: Arc<dyn ObjectStore>,
    folder: ObjectPath,
}

pub async fn all(bucket: &Bucket, folder: ObjectPath) -> Result<()> {
    let probe = Probe { bucket, store: bucket.store(), folder };
    // Nothing else can work without these. Only a listing tells a missing bucket from a missing object.
    bucket.list(&probe.folder).await.context("it cannot be listed")?;
    bucket.put(&probe.path("plain"), "0123456789".into()).await.context("it cannot be written")?;
    let mut failures = Vec::new();
    let mut report = |what: &'static str, outcome: Result<()>| match outcome {
        Ok(()) => say(format_args!("ok      {what}")),
        Err(error) => {
            say(format_args!("FAILED  {what}"));
            failures.push(format!("\n  {what}: {error:#}"));
        }
    };
    report("read what was just written", probe.reads().await);
    report("read a range", probe.ranges().await);
    report("create only if absent (If-None-Match)", probe.creates().await);
    report("replace only if unchanged (If-Match)", probe.replaces().await);
    report("one winner among racing creators", probe.races(false).await);
    report("one winner among racing replacers", probe.races(true).await);
    report("upload in parts", probe.uploads().await);
    report("list what was just written", probe.lists().await);
    report("delete", probe.deletes().await);
    ensure!(failures.is_empty(), "these checks failed:{}", failures.concat());
    Ok(())
}

fn is_refusal(error: &Error) -> bool {
    matches!(error, Error::AlreadyExists { .. } | Error::Precondition { .. })
}

impl Probe<'_> {
    fn path(&self, name: &str) -> ObjectPath {
        self.folder.clone().join(name)
    }

    /// `None` if the condition was refused.
    async fn put(&self, path: &ObjectPath, text: &str, mode: PutMode) -> Result<Option<PutResult>, BucketError> {
        match self.store.put_opts(path, text.to_owned().into(), mode.into()).await {
            Err(error) if is_refusal(&error) => Ok(None),
            outcome => Ok(Some(outcome?)),
        }
    }

    async fn put_plainly(&self, path: &ObjectPath, text: &'static str) -> Result<PutResult, BucketError> {
        Ok(self.store.put(path, text.into()).await?)
    }

    async fn reads(&self) -> Result<()> {
        let path = self.path("rewritten");
        let if_none_match = self.put_plainly(&path, "old").await?.e_tag;
        self.put_plainly(&path, "newer").await?;
        ensure!(self.bucket.get(&path).await? == "newer", "it returned something else");
        let changed = self.store.get_opts(&path, GetOptions { if_none_match, ..GetOptions::default() }).await;
        changed.map(drop).map_err(BucketError::from).context("it withheld an object that had changed")
    }

    async fn ranges(&self) -> Result<()> {
        ensure!(self.bucket.get_range(&self.path("plain"), 3..7).await? == "3456", "it returned other bytes");
        Ok(())
    }

    async fn creates(&self) -> Result<()> {
        let path = self.path("created");
        self.put(&path, "first", PutMode::Create).await?.context("it refused an object that did not exist")?;
        let second = self.put(&path, "second", PutMode::Create).await?;
        ensure!(
            second.is_none() && self.bucket.get(&path).await? == "first",
            "it ignored the condition and overwrote an object, so two writers could lose each other's commits"
        );
        Ok(())
    }

    async fn replaces(&self) -> Result<()> {
        let path = self.path("replaced");
        let first = PutMode::Update(self.put_plainly(&path, "1").await?.into());
        self.put(&path, "22", first.clone()).await?.context("it refused an object that had not changed")?;
        let stale = self.put(&path, "333", first).await?;
        ensure!(
            stale.is_none() && self.bucket.get(&path).await? == "22",
            "it ignored the condition and overwrote an object that had changed"
        );
        Ok(())
    }

    async fn races(&self, replaces: bool) -> Result<()> {
        for race in 0..RACES {
            let path = self.path(&format!("race-{replaces}-{race}"));
            let mode = match replaces {
                true => PutMode::Update(self.put_plainly(&path, "").await?.into()),
                false => PutMode::Create,
            };
            let texts: Vec<_> = (1..=RACERS).map(|length| "x".repeat(length)).collect();
            let outcomes = join_all(texts.iter().map(|text| self.put(&path, text, mode.clone()))).await;
            let outcomes = outcomes.into_iter().collect::<Result<Vec<_>, _>>()?;
            match texts.iter().zip(outcomes).filter(|(_, outcome)| outcome.is_some()).collect::<Vec<_>>()[..] {
                [(text, _)] => ensure!(self.bucket.get(&path).await? == *text, "it kept what a loser wrote"),
                ref winners => bail!("it told {} of {RACERS} writers that they had won", winners.len()),
            }
        }
        Ok(())
    }

    async fn uploads(&self) -> Result<()> {
        let path = self.path("parts");
        let mut upload = self.store.put_multipart(&path).await.map_err(BucketError::from)?;
        let sending = async {
            upload.put_part(Bytes::from(vec![b'a'; UPLOAD_PART_BYTES]).into()).await?;
            upload.put_part("b".into()).await?;
            upload.complete().await
        };
        if let Err(error) = sending.await {
            upload.abort().await.ok();
            return Err(BucketError::from(error).into());
        }
        let seam = UPLOAD_PART_BYTES as u64;
        ensure!(self.bucket.get_range(&path, seam - 1..seam + 1).await? == "ab", "it joined the parts wrongly");
        Ok(())
    }

    async fn lists(&self) -> Result<()> {
        let path = self.path("listed");
        self.put_plainly(&path, "").await?;
        let listed = self.bucket.list(&self.folder).await?;
        ensure!(listed.contains(&path) && listed.contains(&self.path("plain")), "it left out an object");
        Ok(())
    }

    async fn deletes(&self) -> Result<()> {
        let emptying = async {
            self.bucket.delete_all(self.bucket.list(&self.folder).await?).await?;
            let is_gone = matches!(self.bucket.get(&self.path("plain")).await, Err(BucketError::NotFound(_)));
            ensure!(is_gone && self.bucket.list(&self.folder).await?.is_empty(), "it kept an object");
            Ok(())
        };
        emptying.await.with_context(|| format!("{} is left behind", self.folder))
    }
}
