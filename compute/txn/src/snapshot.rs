//! Snapshots, and the bases that they hold.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tarn_format::{Lsn, Publication};
use tarn_platform::{Base, BucketError};
use tokio::sync::Notify;

use crate::{Database, Error, Result};

/// The database as of one commit. While it lives, its base stays readable and all later delta stays in memory.
#[derive(Clone)]
pub(crate) struct Snapshot {
    pub generation: Arc<OpenGeneration>,
    pub lsn: Lsn,
}

impl Snapshot {
    /// Call *after* reading the delta: a generation expires before anything it needs is pruned.
    pub fn check(&self) -> Result<()> {
        if self.generation.is_expired.load(Ordering::Acquire) { Err(Error::SnapshotTooOld) } else { Ok(()) }
    }

    /// The outcome of reading the base, whose files may be gone once it has expired.
    pub fn unless_expired<T>(&self, outcome: std::result::Result<T, BucketError>) -> Result<T> {
        self.check()?;
        Ok(outcome?)
    }
}

/// One published base.
pub(crate) struct OpenGeneration {
    pub number: tarn_format::Generation,
    pub lsn: Lsn,
    /// `None` is the empty base.
    pub base: Option<Arc<dyn Base>>,
    /// Set when the delta has grown too large to keep for this base's snapshots.
    pub is_expired: AtomicBool,
    /// Told when the last snapshot lets go.
    maintenance: Arc<Notify>,
}

impl OpenGeneration {
    /// What a sleeping database has in place of a base. Every read of it fails.
    pub fn closed(maintenance: &Arc<Notify>) -> Self {
        let (number, lsn) = Default::default();
        Self { number, lsn, base: None, is_expired: AtomicBool::new(true), maintenance: maintenance.clone() }
    }

    pub async fn open(publication: Option<&Publication>, database: &Database) -> Result<Self> {
        Ok(Self {
            number: publication.map(|publication| publication.generation).unwrap_or_default(),
            lsn: publication.map(|publication| publication.lsn).unwrap_or_default(),
            base: match publication {
                Some(publication) => Some(database.environment.bases.open_for(database.share(), publication).await?),
                None => None,
            },
            is_expired: AtomicBool::new(false),
            maintenance: database.signals.wake.clone(),
        })
    }
}

impl Drop for OpenGeneration {
    fn drop(&mut self) {
        self.maintenance.notify_one();
    }
}
