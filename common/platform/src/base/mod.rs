//! Reads published bases.
//!
//! Futures may be polled from any Tokio runtime. A cached read finishes on the calling thread; a miss goes to the
//! bucket's own runtime.

mod block_cache;
mod guide;
mod reader;
mod wake;

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use tarn_format::{Direction, KeyRange, Publication};

pub use reader::BaseReaders;
pub use wake::write_wake_object;

use crate::BucketError;
use crate::fair::Share;

#[async_trait]
pub trait Bases: Send + Sync {
    /// Opens a base that the caller has pinned. Dropping it frees everything. What it caches is in `share`.
    async fn open_for(&self, share: Share, publication: &Publication) -> Result<Arc<dyn Base>, BucketError>;

    /// For the server's own use.
    async fn open(&self, publication: &Publication) -> Result<Arc<dyn Base>, BucketError> {
        self.open_for(Share::default(), publication).await
    }
}

/// An immutable ordered map. The keys of a retired storage id may or may not still be in it.
#[async_trait]
pub trait Base: Send + Sync {
    async fn get(&self, key: &[u8]) -> Result<Option<Bytes>, BucketError>;

    async fn scan(&self, range: KeyRange, direction: Direction) -> Result<Box<dyn BaseScan>, BucketError>;

    /// A hint that short scans will start at these keys, so that a cold base fetches for all of them at once.
    async fn expect(&self, _keys: Vec<Bytes>) {}

    /// Loads the indexes and filters of this base's files, so that switching to it causes no burst of misses.
    async fn warm(&self) -> Result<(), BucketError>;
}

#[async_trait]
pub trait BaseScan: Send {
    /// The next keys and values: at most `max_entries`, fewer if they are large, and none only at the end.
    ///
    /// They share memory with whole cached blocks, so copy what is kept for long.
    async fn next_batch(&mut self, max_entries: usize) -> Result<Vec<(Bytes, Bytes)>, BucketError>;
}
