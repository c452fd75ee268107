//! A bucket across a network. A request that has been sent takes effect even if its sender dies or gives up.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::*;
use parking_lot::Mutex;
use tarn_platform::Bucket;
use tokio::sync::oneshot;

use crate::agenda::{self, Host, random_ms};
use crate::{kernel, trace};

#[derive(Clone, Copy, Debug)]
pub enum Trouble {
    Down,
    /// Requests are slow, and some are refused.
    Throttles,
    /// Writes land, some of them late, and their callers time out or hear of their own first try.
    LosesReplies,
}

#[derive(Debug, Default)]
pub struct Objects {
    contents: Arc<InMemory>,
    /// What each host meets, and until when.
    pub troubles: Mutex<BTreeMap<Host, (Trouble, Duration)>>,
    pub deletions: AtomicU64,
}

impl Objects {
    pub fn seen_from(self: &Arc<Self>, host: Host) -> Bucket {
        Bucket::over(Arc::new(Endpoint { objects: self.clone(), host }))
    }

    /// For checks: it answers at once, so any error means that something is missing or damaged.
    pub fn flawless(&self) -> Bucket {
        Bucket::over(self.contents.clone())
    }
}

#[derive(Clone, Debug)]
struct Endpoint {
    objects: Arc<Objects>,
    host: Host,
}

impl Endpoint {
    fn trouble(&self) -> Option<Trouble> {
        let (trouble, until) = *self.objects.troubles.lock().get(&self.host)?;
        (kernel::now() < until).then_some(trouble)
    }

    fn loses_reply(&self) -> bool {
        matches!(self.trouble(), Some(Trouble::LosesReplies)) && rand::random_bool(0.4)
    }

    async fn request<T, F>(&self, verb: &str, path: &Path, work: impl FnOnce(Arc<InMemory>) -> F) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        trace::note(self.host, path.as_ref().as_bytes());
        let (there, back) = match self.trouble() {
            Some(Trouble::Down) => return fail_after(random_ms(1..2000), "connection refused").await,
            Some(Trouble::Throttles) if rand::random_bool(0.3) => {
                return fail_after(random_ms(1..500), "slow down").await;
            }
            Some(Trouble::Throttles) => (random_ms(1..400), random_ms(1..400)),
            _ => (random_ms(1..8), random_ms(1..8)),
        };
        let ((reply, outcome), host, name) = (oneshot::channel(), self.host, format!("{verb} {path}"));
        let work = work(self.objects.contents.clone());
        agenda::after(there, move || {
            let answer = at_once(work);
            tracing::debug!(host, is_ok = answer.is_ok(), "{name}");
            agenda::after(back, move || reply.send(answer).ok().map(|()| host));
            None
        });
        outcome.await.expect("the agenda outlasts every host")
    }
}

fn at_once<T>(work: impl Future<Output = T>) -> T {
    work.now_or_never().expect("a store in memory never waits")
}

async fn fail_after<T>(delay: Duration, cause: &'static str) -> Result<T> {
    tokio::time::sleep(delay).await;
    Err(Error::Generic { store: "simulated", source: cause.into() })
}

impl fmt::Display for Endpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("simulated")
    }
}

#[async_trait]
impl ObjectStore for Endpoint {
    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        payload.iter().for_each(|bytes| trace::note(self.host, bytes));
        let put = |store: Arc<InMemory>| {
            let (path, payload, options) = (path.clone(), payload.clone(), options.clone());
            async move { store.put_opts(&path, payload, options).await }
        };
        if self.loses_reply() {
            let (delay, first_try) =
                (random_ms(0..if rand::random_bool(0.3) { 4000 } else { 4 }), put(self.objects.contents.clone()));
            let (host, name) = (self.host, path.clone());
            agenda::after(delay, move || {
                let is_ok = at_once(first_try).is_ok();
                tracing::debug!(host, is_ok, "put {name}, unanswered");
                None
            });
            let timeout = fail_after(random_ms(100..1000), "timed out").await;
            // Otherwise the client tries again by itself.
            if rand::random() {
                return timeout;
            }
        }
        self.request("put", path, put).await
    }

    async fn put_multipart_opts(&self, _: &Path, _: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        Err(Error::NotSupported { source: "no simulated object is that large".into() })
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        let owned = path.clone();
        self.request("get", path, |store| async move { store.get_opts(&owned, options).await }).await
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let (endpoint, prefix) = (self.clone(), prefix.cloned().unwrap_or_default());
        let listing = async move {
            let owned = prefix.clone();
            let list = |store: Arc<InMemory>| async move { store.list(Some(&owned)).try_collect::<Vec<_>>().await };
            Ok::<_, Error>(stream::iter(endpoint.request("list", &prefix, list).await?).map(Ok))
        };
        listing.try_flatten_stream().boxed()
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let endpoint = self.clone();
        let delete = move |path: Result<Path>| {
            let endpoint = endpoint.clone();
            async move {
                let (path, owned) = path.map(|path| (path.clone(), path))?;
                endpoint.request("delete", &path, |store| async move { store.delete(&owned).await }).await?;
                endpoint.objects.deletions.fetch_add(1, Ordering::Relaxed);
                if endpoint.loses_reply() { fail_after(random_ms(100..1000), "timed out").await } else { Ok(path) }
            }
        };
        paths.map(delete).buffered(16).boxed()
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        let (source, target) = (from.clone(), to.clone());
        self.request("copy", to, |store| async move { store.copy_opts(&source, &target, options).await }).await
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        let (prefix, owned) = (prefix.cloned().unwrap_or_default(), prefix.cloned());
        self.request("list", &prefix, |store| async move { store.list_with_delimiter(owned.as_ref()).await }).await
    }
}
