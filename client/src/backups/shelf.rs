//! The place where one backup is kept.
//!
//! Every object is created only if absent. The first part claims the place, and the manifest comes last: without it
//! there is no backup, however much else is there.

use std::cell::Cell;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use tarn_format::backup::MAX_PART_BYTES;
use tarn_platform::{Bucket, BucketError, ObjectPath};
use tokio::runtime::Handle;
use tokio::task::spawn_blocking;

use super::manifest::{Manifest, Stored, sha256};

const MANIFEST: &str = "manifest.json";
/// With the size of a part, it bounds memory.
const CONCURRENT_PARTS: usize = 4;

pub struct Shelf {
    bucket: Bucket,
    location: String,
}

fn part_path(number: usize) -> ObjectPath {
    format!("parts/{number:08}").into()
}

impl Shelf {
    fn open(location: &str) -> Result<Self> {
        let bucket = Bucket::open(location, Handle::current()).with_context(|| format!("cannot use {location}"))?;
        Ok(Self { bucket, location: location.to_owned() })
    }

    pub async fn empty(location: &str) -> Result<Self> {
        let shelf = Self::open(location)?;
        match shelf.bucket.store().list(None).next().await.transpose().map_err(BucketError::from) {
            Ok(None) => Ok(shelf),
            Ok(Some(_)) => bail!("{location} is not empty, and a backup never overwrites anything"),
            Err(error) => Err(error).context(format!("cannot use {location}")),
        }
    }

    pub async fn holding(location: &str) -> Result<(Self, Manifest)> {
        let absent = || format!("there is no backup at {location}");
        // Opening a folder would create it.
        ensure!(location.contains("://") || Path::new(location).is_dir(), absent());
        let shelf = Self::open(location)?;
        match shelf.bucket.get(&MANIFEST.into()).await {
            Ok(bytes) => Ok((shelf, Manifest::decode(&bytes)?)),
            Err(BucketError::NotFound(_)) if shelf.bucket.size(&part_path(0)).await.is_ok() => {
                bail!("the backup at {location} has no {MANIFEST}: it was interrupted, or is still being written")
            }
            Err(BucketError::NotFound(_)) => bail!(absent()),
            Err(error) => Err(error).context(format!("cannot read {location}")),
        }
    }

    /// After a failure it deletes what it wrote, as far as it can.
    pub async fn write(
        &self,
        mut manifest: Manifest,
        first: Bytes,
        rest: impl Stream<Item = Result<Bytes>>,
    ) -> Result<Manifest> {
        manifest.parts.push(self.write_part(0, first).await?);
        // Uploads that are under way end before anything is deleted, so `rest` is not left at its first error.
        let (has_failed, mut failure) = (Cell::new(false), None);
        let rest = rest.take_while(|_| std::future::ready(!has_failed.get())).zip(stream::iter(1..));
        let writes = rest.map(async |(sealed, number)| self.write_part(number, sealed?).await);
        let (mut writes, mut count) = (Box::pin(writes.buffered(CONCURRENT_PARTS)), 1);
        while let Some(outcome) = writes.next().await {
            count += 1;
            match outcome {
                Ok(stored) => manifest.parts.push(stored),
                Err(error) => failure = failure.or(Some(error)),
            }
            has_failed.set(failure.is_some());
        }
        if let Some(error) = failure {
            self.bucket.delete_all((0..count).map(part_path).collect()).await.ok();
            return Err(error);
        }
        self.create(&MANIFEST.into(), manifest.encode()?.into()).await.map(|()| manifest)
    }

    async fn write_part(&self, number: usize, sealed: Bytes) -> Result<Stored> {
        let pack = move || {
            let object = lz4_flex::compress(&sealed);
            (Stored { bytes: object.len(), sha256: sha256(&object), uncompressed_bytes: sealed.len() }, object)
        };
        let (stored, object) = spawn_blocking(pack).await?;
        self.create(&part_path(number), object.into()).await.map(|()| stored)
    }

    async fn create(&self, path: &ObjectPath, bytes: Bytes) -> Result<()> {
        match self.bucket.create(path, bytes.clone()).await {
            // An earlier try of the same request may have landed.
            Err(BucketError::AlreadyExists(_)) if self.bucket.get(path).await? == bytes => Ok(()),
            Err(BucketError::AlreadyExists(_)) => bail!("another backup is being written to {}", self.location),
            outcome => outcome.with_context(|| format!("cannot write to {}", self.location)),
        }
    }

    /// The description and the parts in order, each only once it has matched its checksum.
    pub fn read<'a>(&'a self, manifest: &'a Manifest) -> impl Stream<Item = Result<Bytes>> + 'a {
        let reads = manifest.parts.iter().enumerate().map(|(number, stored)| Ok(self.read_part(number, stored)));
        stream::iter(reads).try_buffered(CONCURRENT_PARTS)
    }

    async fn read_part(&self, number: usize, stored: &Stored) -> Result<Bytes> {
        let path = part_path(number);
        let object = match self.bucket.get(&path).await {
            Err(BucketError::NotFound(_)) => bail!("the backup is damaged: {path} is missing"),
            outcome => outcome.with_context(|| format!("cannot read {}", self.location))?,
        };
        let Stored { bytes, uncompressed_bytes, .. } = *stored;
        ensure!(object.len() == bytes, "the backup is damaged: {path} has {} bytes of {bytes}", object.len());
        ensure!(uncompressed_bytes <= MAX_PART_BYTES, "the backup is damaged: {path} is too large");
        let expected = stored.sha256.clone();
        let unpack = move || {
            ensure!(sha256(&object) == expected, "the backup is damaged: {path} does not match its checksum");
            let sealed = lz4_flex::decompress(&object, uncompressed_bytes);
            Ok(sealed.with_context(|| format!("the backup is damaged: {path} cannot be unpacked"))?.into())
        };
        spawn_blocking(unpack).await?
    }
}
