//! A store that stops for good at a chosen write, as the process that uses it would in a crash, or is slow in one folder.

use std::fmt;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use futures::stream::BoxStream;
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore, PutMultipartOptions,
    PutOptions, PutPayload, PutResult, Result,
};
use tokio::sync::Notify;

#[derive(Debug)]
pub struct Doomed {
    inner: Arc<dyn ObjectStore>,
    writes_left: AtomicI64,
    pub died: Notify,
    slow: OnceLock<(Path, Duration)>,
    /// A write to the slow folder has begun.
    pub slowed: Notify,
}

impl Doomed {
    pub fn new(inner: Arc<dyn ObjectStore>) -> Arc<Self> {
        let (died, slowed) = (Notify::new(), Notify::new());
        Arc::new(Self { inner, writes_left: i64::MAX.into(), died, slow: OnceLock::new(), slowed })
    }

    pub fn delay_writes(&self, folder: Path, delay: Duration) {
        self.slow.set((folder, delay)).unwrap();
    }

    pub fn die_after(&self, writes: i64) {
        self.writes_left.store(writes, Ordering::Relaxed);
    }
}

impl fmt::Display for Doomed {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(formatter)
    }
}

#[async_trait]
impl ObjectStore for Doomed {
    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        if self.writes_left.fetch_sub(1, Ordering::Relaxed) <= 0 {
            self.died.notify_one();
            std::future::pending::<()>().await;
        }
        if let Some((_, delay)) = self.slow.get().filter(|(folder, _)| path.prefix_matches(folder)) {
            self.slowed.notify_one();
            tokio::time::sleep(*delay).await;
        }
        self.inner.put_opts(path, payload, options).await
    }

    async fn put_multipart_opts(&self, path: &Path, options: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        self.inner.put_multipart_opts(path, options).await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.inner.get_opts(path, options).await
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        self.inner.delete_stream(paths)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.inner.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.inner.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.inner.copy_opts(from, to, options).await
    }
}
