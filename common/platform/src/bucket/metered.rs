//! Counts each request towards the database whose folder it names, also those that libraries make themselves.
//!
//! Retries inside the client and the later pages of a listing are not seen here.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use futures::StreamExt;
use futures::stream::BoxStream;
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore, PutMultipartOptions,
    PutOptions, PutPayload, PutResult, Result, UploadPart,
};

use crate::usage::{Count, Meters};
use crate::{layout, metrics};

pub(super) struct Metered {
    pub store: Arc<dyn ObjectStore>,
    pub meters: Arc<Meters>,
}

fn count(meters: &Meters, path: Option<&Path>) {
    metrics::BUCKET_REQUESTS.add(1);
    if let Some(database) = path.and_then(layout::parse_database) {
        meters.of(database).add(Count::BucketRequests, 1);
    }
}

impl Metered {
    fn counted(&self, path: Option<&Path>) -> &dyn ObjectStore {
        count(&self.meters, path);
        &*self.store
    }
}

impl fmt::Display for Metered {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.store, formatter)
    }
}

impl fmt::Debug for Metered {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.store, formatter)
    }
}

#[async_trait]
impl ObjectStore for Metered {
    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        self.counted(Some(path)).put_opts(path, payload, options).await
    }

    async fn put_multipart_opts(&self, path: &Path, options: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        let parts = self.counted(Some(path)).put_multipart_opts(path, options).await?;
        Ok(Box::new(Upload { parts, path: path.clone(), meters: self.meters.clone() }))
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.counted(Some(path)).get_opts(path, options).await
    }

    /// Each object counts, though a bucket may take many in one request.
    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let meters = self.meters.clone();
        self.store.delete_stream(paths.inspect(move |path| count(&meters, path.as_ref().ok())).boxed())
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.counted(prefix).list(prefix)
    }

    fn list_with_offset(&self, prefix: Option<&Path>, offset: &Path) -> BoxStream<'static, Result<ObjectMeta>> {
        self.counted(prefix).list_with_offset(prefix, offset)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.counted(prefix).list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.counted(Some(to)).copy_opts(from, to, options).await
    }
}

struct Upload {
    parts: Box<dyn MultipartUpload>,
    path: Path,
    meters: Arc<Meters>,
}

impl Upload {
    fn counted(&mut self) -> &mut dyn MultipartUpload {
        count(&self.meters, Some(&self.path));
        &mut *self.parts
    }
}

impl fmt::Debug for Upload {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.parts.fmt(formatter)
    }
}

#[async_trait]
impl MultipartUpload for Upload {
    fn put_part(&mut self, data: PutPayload) -> UploadPart {
        self.counted().put_part(data)
    }

    async fn complete(&mut self) -> Result<PutResult> {
        self.counted().complete().await
    }

    async fn abort(&mut self) -> Result<()> {
        self.counted().abort().await
    }
}
