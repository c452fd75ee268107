//! An object store in memory whose writes can fail, before or after they take effect.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use async_trait::async_trait;
use futures::stream::BoxStream;
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::*;
use parking_lot::Mutex;
use tarn_platform::Bucket;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Fault {
    #[default]
    None,
    RefusesWrites,
    LosesReplies,
}

#[derive(Debug, Default)]
pub struct FaultyStore {
    objects: InMemory,
    pub fault: Mutex<Fault>,
    pub writes: AtomicU64,
}

impl FaultyStore {
    pub fn with_bucket() -> (Arc<Self>, Bucket) {
        let store = Arc::new(Self::default());
        (store.clone(), Bucket::over(store))
    }

    /// The same objects, reached without the faults.
    pub fn without_faults(&self) -> Bucket {
        Bucket::over(Arc::new(self.objects.clone()))
    }
}

impl fmt::Display for FaultyStore {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("faulty")
    }
}

#[async_trait]
impl ObjectStore for FaultyStore {
    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        self.writes.fetch_add(1, Ordering::SeqCst);
        let fault = *self.fault.lock();
        match fault {
            Fault::None => return self.objects.put_opts(path, payload, options).await,
            Fault::LosesReplies => drop(self.objects.put_opts(path, payload, options).await),
            Fault::RefusesWrites => {}
        }
        Err(Error::Generic { store: "faulty", source: "timed out".into() })
    }

    async fn put_multipart_opts(&self, _: &Path, _: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        Err(Error::NotSupported { source: "the log uploads whole objects".into() })
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.objects.get_opts(path, options).await
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.objects.list(prefix)
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        self.objects.delete_stream(paths)
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.objects.copy_opts(from, to, options).await
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.objects.list_with_delimiter(prefix).await
    }
}
