//! The wake object: everything that opening a base reads, fetched in one request.
//!
//! The storage node makes it by opening the base as compute will and noting what was read: the manifest, the small
//! files' indexes and filters, the catalog, and as many other indexes as fit. Compute then gives SlateDB a store that
//! answers from those notes first.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::{self, BoxStream, StreamExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetRange, GetResult, GetResultPayload, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use tarn_format::{Direction, KeyRange, Publication, StorageId, Versioned};

use super::Base;
use super::reader::{Reader, reader_builder};
use crate::{Bucket, BucketError, layout};

/// Fetching this much more takes about as long as one more request.
const MAX_EXCERPTS_BYTES: usize = 2 << 20;
const MAX_CATALOG_BYTES: usize = 1 << 20;
const SMALL_INDEX_BYTES: u64 = 64 << 10;

#[derive(Debug, Serialize, Deserialize)]
struct WakeObject {
    manifest_path: String,
    manifest: Bytes,
    /// By file, then by offset.
    excerpts: BTreeMap<String, BTreeMap<u64, Bytes>>,
    excerpts_bytes: usize,
}

impl Versioned for WakeObject {
    const MAGIC: [u8; 4] = *b"TWAK";
    const VERSION: u8 = 1;
    const WHAT: &'static str = "a base's wake object";
}

/// Writes the wake object of a base that is about to be published, whose checkpoint is in manifest `manifest_id`.
pub async fn write_wake_object(bucket: &Bucket, base: &Publication, manifest_id: u64) -> Result<(), BucketError> {
    let path = layout::base(base.database).join("manifest").join(format!("{manifest_id:020}.manifest"));
    let manifest = bucket.get(&path).await?;
    let wake = WakeObject { manifest_path: path.into(), manifest, excerpts: BTreeMap::new(), excerpts_bytes: 0 };
    let files = Arc::new(BaseFiles { bucket: bucket.clone(), wake: RwLock::new(wake), is_recording: true });
    let scratch_cache = Arc::new(super::block_cache::BlockCache::new(4 * MAX_EXCERPTS_BYTES as u64));
    let reader = Reader(Arc::new(reader_builder(base, files.clone()).with_db_cache(scratch_cache, 0).build().await?));

    reader.warm_up_to(SMALL_INDEX_BYTES).await?;
    let reserved = KeyRange { end: KeyRange::of(StorageId::COUNTERS).end, ..KeyRange::ALL };
    let mut scan = reader.scan(reserved, Direction::Forward).await?;
    let mut scanned_bytes = 0;
    while scanned_bytes < MAX_CATALOG_BYTES {
        match scan.next_batch(256).await?.iter().map(|(key, value)| key.len() + value.len()).sum() {
            0 => break,
            batch_bytes => scanned_bytes += batch_bytes,
        }
    }
    let room_bytes = MAX_EXCERPTS_BYTES - files.wake.read().excerpts_bytes;
    reader.warm_large_indexes(SMALL_INDEX_BYTES, room_bytes as u64).await?;
    let sealed = files.wake.read().seal();
    bucket.uncached().put(&layout::wake(base.database, base.checkpoint), sealed).await
}

/// The files of one base, as a read-only store in which its manifest is the only one.
#[derive(Debug)]
pub(super) struct BaseFiles {
    bucket: Bucket,
    wake: RwLock<WakeObject>,
    is_recording: bool,
}

impl BaseFiles {
    pub(super) async fn open(bucket: Bucket, base: &Publication) -> Result<Self, BucketError> {
        let wake = bucket.get_sealed(&layout::wake(base.database, base.checkpoint)).await?;
        Ok(Self { bucket, wake: RwLock::new(wake), is_recording: false })
    }

    async fn read(&self, path: &Path, range: Range<u64>) -> Result<Bytes, BucketError> {
        if let Some(bytes) = self.wake.read().excerpt(path, &range) {
            return Ok(bytes);
        }
        let bytes = self.bucket.get_range(path, range.clone()).await?;
        if self.is_recording {
            self.wake.write().add_excerpt(path, range.start, &bytes);
        }
        Ok(bytes)
    }
}

impl WakeObject {
    fn excerpt(&self, path: &Path, range: &Range<u64>) -> Option<Bytes> {
        let (offset, bytes) = self.excerpts.get(path.as_ref())?.range(..=range.start).next_back()?;
        let within = (range.start - offset) as usize..(range.end - offset) as usize;
        (within.end <= bytes.len()).then(|| bytes.slice(within))
    }

    /// Joins it to the excerpt that it continues, as a reader may cut the same bytes into other requests.
    fn add_excerpt(&mut self, path: &Path, offset: u64, bytes: &Bytes) {
        if self.excerpts_bytes + bytes.len() > MAX_EXCERPTS_BYTES {
            return;
        }
        self.excerpts_bytes += bytes.len();
        let excerpts = self.excerpts.entry(path.to_string()).or_default();
        match excerpts.range_mut(..=offset).next_back() {
            Some((start, earlier)) if start + earlier.len() as u64 >= offset => {
                *earlier = [&earlier[..(offset - start) as usize], bytes].concat().into();
            }
            _ => drop(excerpts.insert(offset, bytes.clone())),
        }
    }
}

fn describe(location: Path, size: u64) -> ObjectMeta {
    ObjectMeta { location, last_modified: Default::default(), size, e_tag: None, version: None }
}

fn read_only<T>() -> Result<T> {
    Err(Error::NotSupported { source: "a base can only be read".into() })
}

impl fmt::Display for BaseFiles {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "the base of {}", self.wake.read().manifest_path)
    }
}

#[async_trait]
impl ObjectStore for BaseFiles {
    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        let not_found = || Error::NotFound { path: path.to_string(), source: "not a file of this base".into() };
        let (start, bytes) = match options.range {
            Some(GetRange::Bounded(range)) => match self.read(path, range.clone()).await {
                Ok(bytes) => (range.start, bytes),
                Err(BucketError::NotFound(_)) => return Err(not_found()),
                Err(error) => return Err(Error::Generic { store: "base", source: error.into() }),
            },
            None if path.as_ref() == self.wake.read().manifest_path => (0, self.wake.read().manifest.clone()),
            _ => return Err(not_found()),
        };
        let range = start..start + bytes.len() as u64;
        Ok(GetResult {
            payload: GetResultPayload::Stream(stream::iter([Ok(bytes)]).boxed()),
            meta: describe(path.clone(), range.end),
            range,
            attributes: Default::default(),
            extensions: Default::default(),
        })
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let wake = self.wake.read();
        let manifest = describe(wake.manifest_path.as_str().into(), wake.manifest.len() as u64);
        let is_listed = prefix.is_none_or(|prefix| manifest.location.prefix_matches(prefix));
        stream::iter(is_listed.then_some(Ok(manifest))).boxed()
    }

    async fn list_with_delimiter(&self, _: Option<&Path>) -> Result<ListResult> {
        read_only()
    }

    async fn put_opts(&self, _: &Path, _: PutPayload, _: PutOptions) -> Result<PutResult> {
        read_only()
    }

    async fn put_multipart_opts(&self, _: &Path, _: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        read_only()
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        paths.map(|_| read_only()).boxed()
    }

    async fn copy_opts(&self, _: &Path, _: &Path, _: CopyOptions) -> Result<()> {
        read_only()
    }
}
