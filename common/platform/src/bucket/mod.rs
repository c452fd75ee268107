//! The bucket client.
//!
//! Its futures may be polled from any thread: requests run on the bucket's own runtime, so that TLS and hashing never
//! hold up a core, and a request finishes even if its caller goes away.

mod aws;
mod connect;
mod disk_cache;
mod folder;
mod metered;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;
use std::{fmt, io};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{GetOptions, ObjectStore, ObjectStoreExt, PutMode};
use tarn_format::{FormatError, Versioned};
use tokio::runtime::Handle;

pub use aws::aws_settings;
pub use connect::StoreError;
use disk_cache::DiskCache;
use metered::Metered;

use crate::fair::Share;
use crate::layout::{self, Series};
use crate::usage::Meters;

#[derive(Clone, Debug, thiserror::Error)]
pub enum BucketError {
    #[error("object {0} is not in the bucket")]
    NotFound(String),
    #[error("object {0} is already in the bucket")]
    AlreadyExists(String),
    #[error(transparent)]
    Format(#[from] FormatError),
    #[error("the bucket is unavailable: {0}")]
    Unavailable(String),
}

impl From<object_store::Error> for BucketError {
    fn from(error: object_store::Error) -> Self {
        match error {
            object_store::Error::NotFound { path, .. } => Self::NotFound(path),
            object_store::Error::AlreadyExists { path, .. } => Self::AlreadyExists(path),
            error => Self::Unavailable(with_causes(&error)),
        }
    }
}

impl From<slatedb::Error> for BucketError {
    fn from(error: slatedb::Error) -> Self {
        match error.kind() {
            slatedb::ErrorKind::Data => {
                tracing::error!("a base cannot be read: {}", with_causes(&error));
                FormatError::Damaged { what: "a base in the bucket" }.into()
            }
            _ => Self::Unavailable(with_causes(&error)),
        }
    }
}

/// HTTP clients keep "connection refused" and its like several sources down.
fn with_causes(error: &dyn std::error::Error) -> String {
    let mut message = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()).map(ToString::to_string) {
        if !message.contains(&cause) {
            message = format!("{message}: {cause}");
        }
    }
    message
}

tokio::task_local! {
    static REQUESTS: Arc<AtomicU64>;
}

/// Counts the requests that a future sends to any bucket. What a cache answers is no request.
pub async fn count_requests<F: Future>(counter: &Arc<AtomicU64>, future: F) -> F::Output {
    REQUESTS.scope(counter.clone(), future).await
}

#[derive(Clone)]
pub struct Bucket {
    store: Arc<dyn ObjectStore>,
    /// `None` runs requests in place, which keeps tests deterministic.
    runtime: Option<Handle>,
    is_remote: bool,
    /// A URL, or a folder's absolute path.
    root: Arc<str>,
    cache: Option<Arc<DiskCache>>,
    /// Whose part of the cache it fills.
    share: Share,
    meters: Arc<Meters>,
}

impl fmt::Debug for Bucket {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Bucket({})", self.store)
    }
}

impl Bucket {
    /// Takes a folder, or an `s3://`, `gs://` or `az://` URL with its credentials in the environment.
    pub fn open(location: &str, runtime: Handle) -> Result<Self, StoreError> {
        let (store, is_remote) = connect::connect(location, &runtime)?;
        let root = if is_remote { location.to_owned() } else { store.to_string() };
        Ok(Self { runtime: Some(runtime), is_remote, root: root.trim_end_matches('/').into(), ..Self::over(store) })
    }

    pub fn over(store: Arc<dyn ObjectStore>) -> Self {
        let meters = Arc::<Meters>::default();
        let store = Arc::new(Metered { store, meters: meters.clone() });
        Self { store, runtime: None, is_remote: false, root: "".into(), cache: None, share: Share::default(), meters }
    }

    pub fn in_memory() -> Self {
        Self::over(Arc::new(InMemory::new()))
    }

    /// Puts a disk cache behind `get_range`, which must then be used only on objects that never change.
    pub fn with_disk_cache(self, folder: &std::path::Path, capacity_bytes: u64) -> io::Result<Self> {
        Ok(Self { cache: Some(Arc::new(DiskCache::create(folder, capacity_bytes)?)), ..self })
    }

    pub(crate) fn is_cached(&self) -> bool {
        self.cache.is_some()
    }

    pub fn for_tenant(&self, share: Share) -> Self {
        Self { share, ..self.clone() }
    }

    /// Brings parts of objects into the disk cache, all at once. A failure is left for whoever reads them to meet.
    pub async fn prefetch(&self, parts: Vec<(Path, Range<u64>)>) {
        if let Some(cache) = &self.cache {
            cache.prefetch(self, parts).await;
        }
    }

    /// For objects that are read once, and would only push others out of the cache.
    pub fn uncached(&self) -> Self {
        Self { cache: None, ..self.clone() }
    }

    /// Where its requests are counted, and with them all else that each database uses in this process.
    pub fn meters(&self) -> &Arc<Meters> {
        &self.meters
    }

    /// For libraries that make their own requests.
    pub fn store(&self) -> Arc<dyn ObjectStore> {
        self.store.clone()
    }

    /// How other tools name an object: by its URL, or by its absolute path if the bucket is a folder.
    pub fn url(&self, path: &Path) -> String {
        format!("{}/{path}", self.root)
    }

    pub async fn put(&self, path: &Path, bytes: Bytes) -> Result<(), BucketError> {
        // A folder's files are as quick to read again as the cache's.
        let (cache, share) = (self.cache.clone().filter(|_| self.is_remote), self.share);
        self.request(path, |store, path| async move {
            store.put(&path, bytes.clone().into()).await?;
            if let Some(cache) = cache {
                tokio::task::spawn_blocking(move || cache.insert_object(share, &path, &bytes)).await.ok();
            }
            Ok(())
        })
        .await
    }

    /// Fails with `AlreadyExists` if the object does, which an earlier try of this same request may have caused.
    pub async fn create(&self, path: &Path, bytes: Bytes) -> Result<(), BucketError> {
        self.request(path, |store, path| async move {
            store.put_opts(&path, bytes.into(), PutMode::Create.into()).await.map(drop)
        })
        .await
    }

    pub async fn get(&self, path: &Path) -> Result<Bytes, BucketError> {
        Ok(self.get_dated(path).await?.0)
    }

    /// An object, and when it was written by the bucket's clock.
    pub async fn get_dated(&self, path: &Path) -> Result<(Bytes, SystemTime), BucketError> {
        self.request(path, |store, path| async move {
            let object = store.get(&path).await?;
            let written = object.meta.last_modified.into();
            Ok((object.bytes().await?, written))
        })
        .await
    }

    pub async fn get_sealed<T: Versioned>(&self, path: &Path) -> Result<T, BucketError> {
        let bytes = self.get(path).await?;
        Ok(T::unseal(&bytes).inspect_err(|error| tracing::error!("object {path}: {error}"))?)
    }

    pub async fn size(&self, path: &Path) -> Result<u64, BucketError> {
        self.request(path, |store, path| async move { Ok(store.head(&path).await?.size) }).await
    }

    /// Exactly these bytes of an object.
    pub async fn get_range(&self, path: &Path, range: Range<u64>) -> Result<Bytes, BucketError> {
        if range.is_empty() {
            return Ok(Bytes::new());
        }
        let bytes = match &self.cache {
            Some(cache) => cache.read(self, path, range.clone()).await?,
            None => self.fetch_range(path, range.clone()).await?,
        };
        if bytes.len() as u64 != range.end - range.start {
            tracing::error!("object {path} ends before byte {}", range.end);
            return Err(FormatError::Damaged { what: "an object in the bucket" }.into());
        }
        Ok(bytes)
    }

    /// Every object under a folder, in order.
    pub async fn list(&self, folder: &Path) -> Result<Vec<Path>, BucketError> {
        let list = |store: Arc<dyn ObjectStore>, folder| async move {
            store.list(Some(&folder)).map_ok(|object| object.location).try_collect::<Vec<_>>().await
        };
        let mut paths = self.request(folder, list).await?;
        paths.sort();
        Ok(paths)
    }

    /// The names of the folders directly in a folder.
    pub async fn list_folders(&self, folder: &Path) -> Result<Vec<String>, BucketError> {
        let listed =
            self.request(folder, |store, folder| async move { store.list_with_delimiter(Some(&folder)).await });
        Ok(listed.await?.common_prefixes.iter().filter_map(|path| Some(path.filename()?.to_owned())).collect())
    }

    /// Every object under a folder, with its size and when it was written.
    pub async fn list_dated(&self, folder: &Path) -> Result<Vec<(Path, u64, SystemTime)>, BucketError> {
        self.request(folder, |store, folder| async move {
            let objects = store.list(Some(&folder));
            objects.map_ok(|object| (object.location, object.size, object.last_modified.into())).try_collect().await
        })
        .await
    }

    /// The numbers of a series that are present, in order.
    pub async fn list_series(&self, series: Series) -> Result<Vec<u64>, BucketError> {
        Ok(self.list(&series.folder()).await?.iter().filter_map(layout::numbers::<1>).flatten().collect())
    }

    /// Succeeds also if the object is already gone.
    pub async fn delete(&self, path: &Path) -> Result<(), BucketError> {
        self.delete_all(vec![path.clone()]).await
    }

    pub async fn delete_all(&self, paths: Vec<Path>) -> Result<(), BucketError> {
        self.request(&Path::default(), |store, _| async move {
            let mut outcomes = store.delete_stream(stream::iter(paths).map(Ok).boxed());
            while let Some(outcome) = outcomes.next().await {
                match outcome {
                    Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
                    Err(error) => return Err(error),
                }
            }
            Ok(())
        })
        .await
    }

    /// Stops early at the end of the object.
    async fn fetch_range(&self, path: &Path, range: Range<u64>) -> Result<Bytes, BucketError> {
        let options = GetOptions { range: Some(range.into()), ..GetOptions::default() };
        self.request(path, |store, path| async move { store.get_opts(&path, options).await?.bytes().await }).await
    }

    async fn request<T, F>(
        &self,
        path: &Path,
        make: impl FnOnce(Arc<dyn ObjectStore>, Path) -> F,
    ) -> Result<T, BucketError>
    where
        T: Send + 'static,
        F: Future<Output = object_store::Result<T>> + Send + 'static,
    {
        REQUESTS.try_with(|counter| counter.fetch_add(1, Ordering::Relaxed)).ok();
        let request = make(self.store.clone(), path.clone());
        Ok(match &self.runtime {
            Some(runtime) => {
                runtime.spawn(request).await.map_err(|error| BucketError::Unavailable(error.to_string()))?
            }
            None => request.await,
        }?)
    }

    async fn blocking<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
        match &self.runtime {
            Some(runtime) => runtime.spawn_blocking(work).await.ok(),
            None => Some(work()),
        }
    }
}
