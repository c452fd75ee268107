//! The wake object: everything that opening a base reads, fetched in one request.
//!
//! It holds the manifest, the catalog and the other reserved keys, the smallest files whole, and a [`Guide`] to each of
//! the rest. Compute gives SlateDB a store that answers from it first.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::{Bound, Range};
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetRange, GetResult, GetResultPayload, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use serde::{Deserialize, Serialize};
use slatedb::DbReader;
use tarn_format::{Direction, KeyRange, Publication, StorageId, Versioned, key};

use super::guide::{self, Guide};
use super::reader::{Scan, reader_builder};
use super::{BaseScan, block_cache};
use crate::fair::Share;
use crate::{Bucket, BucketError, layout};

const RESERVED: [StorageId; 5] =
    [StorageId::CATALOG, StorageId::SEQUENCES, StorageId::COUNTERS, StorageId::LAYOUTS, StorageId::BASE_METADATA];
/// A reserved storage with more than this, or one value of it with more, is left to the files.
const MAX_STORAGE_BYTES: usize = 2 << 20;
const MAX_VALUE_BYTES: usize = 256 << 10;
/// Every fold writes these again.
const MAX_WHOLE_FILES_BYTES: u64 = 512 << 10;
const SCRATCH_CACHE_BYTES: u64 = 16 << 20;
const CONCURRENT_READS: usize = 8;

/// In order of key. A value that is too large is absent.
type Entries = Vec<(Bytes, Option<Bytes>)>;

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct WakeObject {
    manifest_path: String,
    manifest: Bytes,
    reserved: BTreeMap<StorageId, Entries>,
    /// By path.
    pub whole_files: BTreeMap<String, Bytes>,
    /// To the other files.
    pub guides: Vec<Guide>,
}

impl Versioned for WakeObject {
    const MAGIC: [u8; 4] = *b"TWAK";
    const VERSION: u8 = 2;
    const WHAT: &'static str = "a base's wake object";
}

/// Writes the wake object of a base that is about to be published, whose checkpoint is in manifest `manifest_id`.
/// The files that it shares with the `previous` base are not read again.
pub async fn write_wake_object(
    bucket: &Bucket,
    base: &Publication,
    manifest_id: u64,
    previous: Option<&Publication>,
) -> Result<(), BucketError> {
    let path = layout::base(base.database).join("manifest").join(format!("{manifest_id:020}.manifest"));
    let earlier = async { WakeObject::read(bucket, previous?).await.ok() };
    let (manifest, earlier) = tokio::join!(bucket.get(&path), earlier);
    let (manifest, manifest_path, earlier) = (manifest?, String::from(path), earlier.unwrap_or_default());
    let open = async |whole_files| {
        let (manifest_path, manifest) = (manifest_path.clone(), manifest.clone());
        let wake = WakeObject { manifest_path, manifest, whole_files, ..WakeObject::default() };
        let cache = block_cache::of_tenant(&block_cache::new(SCRATCH_CACHE_BYTES), Share::default());
        let files = Arc::new(BaseFiles { bucket: bucket.clone(), wake });
        reader_builder(base, files).with_db_cache(cache, 0).build().await
    };

    let mut files = guide::list_files(&open(BTreeMap::new()).await?.manifest(), base.database);
    let whole_files = take_smallest(&mut files, bucket, &earlier).await?;
    let reader = Arc::new(open(whole_files.clone()).await?);
    let guides = guide::make_all(files, bucket, earlier.guides).await?;
    let mut reserved = BTreeMap::new();
    for storage in RESERVED {
        reserved.extend(read_reserved(&reader, storage).await?.map(|entries| (storage, entries)));
    }
    let sealed = WakeObject { manifest_path, manifest, reserved, whole_files, guides }.seal();
    bucket.uncached().put(&layout::wake(base.database, base.checkpoint), sealed).await
}

/// Takes the files that fit whole out of `files`, and returns their contents.
async fn take_smallest(
    files: &mut Vec<guide::File>,
    bucket: &Bucket,
    earlier: &WakeObject,
) -> Result<BTreeMap<String, Bytes>, BucketError> {
    let mut sizes: Vec<_> = files.iter().map(|file| (file.read_bytes(), file.path.clone())).collect();
    sizes.sort();
    let mut total_bytes = 0;
    sizes.retain(|(size_bytes, _)| {
        total_bytes += size_bytes;
        total_bytes <= MAX_WHOLE_FILES_BYTES
    });
    let reads = stream::iter(sizes).map(|(size_bytes, path)| async move {
        let contents = match earlier.whole_files.get(path.as_ref()) {
            Some(contents) => contents.clone(),
            None => bucket.get_range(&path, 0..size_bytes).await?,
        };
        Ok::<_, BucketError>((String::from(path), contents))
    });
    let whole_files: BTreeMap<_, _> = reads.buffer_unordered(CONCURRENT_READS).try_collect().await?;
    files.retain(|file| !whole_files.contains_key(file.path.as_ref()));
    Ok(whole_files)
}

/// `None` if there is too much.
async fn read_reserved(reader: &Arc<DbReader>, storage: StorageId) -> Result<Option<Entries>, BucketError> {
    let mut scan = Scan::new(reader.clone(), KeyRange::of(storage), Direction::Forward);
    let (mut entries, mut size_bytes) = (Vec::new(), 0);
    while size_bytes <= MAX_STORAGE_BYTES {
        let batch = scan.next_batch(256).await?;
        if batch.is_empty() {
            return Ok(Some(entries));
        }
        for (key, value) in batch {
            size_bytes += key.len() + value.len().min(MAX_VALUE_BYTES);
            entries.push((key, Some(value).filter(|value| value.len() <= MAX_VALUE_BYTES)));
        }
    }
    Ok(None)
}

impl WakeObject {
    pub async fn read(bucket: &Bucket, base: &Publication) -> Result<Self, BucketError> {
        bucket.get_sealed(&layout::wake(base.database, base.checkpoint)).await
    }

    /// `None` if only the files can tell.
    pub fn get(&self, key: &[u8]) -> Option<Option<Bytes>> {
        let entries = self.reserved.get(&key::storage(key.get(..key::PREFIX_BYTES)?))?;
        match entries.binary_search_by(|(other, _)| other[..].cmp(key)) {
            Ok(position) => entries[position].1.clone().map(Some),
            Err(_) => Some(None),
        }
    }

    /// All that is in a range, in order. `None` if only the files can tell.
    pub fn entries(&self, range: &KeyRange) -> Option<Vec<(Bytes, Bytes)>> {
        let (Bound::Included(start) | Bound::Excluded(start), end) = range.bounds() else { return None };
        let storage = key::storage(start.get(..key::PREFIX_BYTES)?);
        let (entries, following) = (self.reserved.get(&storage)?, key::prefix(storage.next()));
        let is_within = match end {
            Bound::Included(end) => end < &following[..],
            Bound::Excluded(end) => end <= &following[..],
            Bound::Unbounded => false,
        };
        let from_start = is_within.then(|| &entries[entries.partition_point(|(key, _)| &key[..] < start)..])?;
        let inside = from_start.iter().skip_while(|(key, _)| key == start && !range.contains(key));
        inside
            .take_while(|(key, _)| range.contains(key))
            .map(|(key, value)| Some((key.clone(), value.clone()?)))
            .collect()
    }
}

/// The files of one base, as a read-only store in which its manifest is the only one.
#[derive(Debug)]
pub(super) struct BaseFiles {
    pub bucket: Bucket,
    pub wake: WakeObject,
}

impl BaseFiles {
    async fn read(&self, path: &Path, range: Range<u64>) -> Result<Bytes, BucketError> {
        match self.wake.whole_files.get(path.as_ref()).filter(|contents| range.end <= contents.len() as u64) {
            // A copy, so that a cached block does not keep the whole file in memory.
            Some(contents) => Ok(Bytes::copy_from_slice(&contents[range.start as usize..range.end as usize])),
            None => self.bucket.get_range(path, range).await,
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
        write!(formatter, "the base of {}", self.wake.manifest_path)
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
            None if path.as_ref() == self.wake.manifest_path => (0, self.wake.manifest.clone()),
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
        let wake = &self.wake;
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
