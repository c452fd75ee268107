//! Transactions over one ordered, multi-version map of byte keys.
//!
//! A [`Database`] is an immutable base plus the commits after it. A session attaches to it and runs one
//! [`Transaction`] at a time, which reads through [`View`]s and keeps its writes private until it commits.
//!
//! Every call is synchronous, and suspends the calling [fiber](tarn_platform::fiber) when it has to wait.
//! Keys are whole keys as in [`tarn_format::key`]; a scan stays within one storage id.

mod attachment;
mod changes;
mod commit;
mod committed;
mod counters;
mod cursor;
mod database;
mod error;
mod events;
mod lock;
mod maintenance;
mod replica;
mod runs;
mod sequence;
mod size;
mod sleep;
mod snapshot;
mod span;
#[cfg(test)]
mod tests;
mod transaction;
mod view;
mod writes;

pub use attachment::Attachment;
pub use changes::{ChangeReader, Horizon, Logged, Touched};
pub use cursor::Cursor;
pub use database::{Database, Environment, Limits};
pub use error::{Error, Result};
pub use events::{CatalogChanges, Notification};
pub use lock::{AdvisoryKey, LockInfo, LockMode, LockScope, LockTarget, RowLockMode, Wait};
pub use replica::Access;
pub use sequence::{SequenceOptions, SequenceState};
pub use span::MAX_KEY_BYTES;
pub use transaction::{Isolation, Savepoint, Transaction};
pub use view::{Folded, LockedRow, PREFETCH_KEYS, View};

use tarn_format::StorageId;

/// Storage ids from here up are private to a session and never logged.
///
/// This one is never allocated, so the SQL layer can use it for a session's own catalog.
pub const FIRST_TEMPORARY_STORAGE: StorageId = StorageId(1 << 63);

pub fn is_temporary(storage: StorageId) -> bool {
    storage >= FIRST_TEMPORARY_STORAGE
}
