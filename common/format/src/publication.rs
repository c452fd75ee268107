//! The announcement of a base.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{DatabaseId, Generation, Lsn};

/// An immutable image of a database in the bucket, which holds exactly the records up to `lsn`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Publication {
    /// Whose files these are. Until its first fold, a branch starts from a base of its parent.
    pub database: DatabaseId,
    pub generation: Generation,
    pub lsn: Lsn,
    /// The commit time of the record at `lsn`, in microseconds since 1970.
    pub commit_time_us: i64,
    /// The incarnation whose storage node made it.
    pub incarnation: u64,
    /// The SlateDB checkpoint, which also names the wake object.
    pub checkpoint: Uuid,
    /// The size of the sorted files and the Parquet that it lists, less what is known to be dead in them.
    pub size_bytes: u64,
    /// No row that was deleted before this record still takes room in the sorted files. `None` if none at all does.
    pub unmerged_from: Option<Lsn>,
}
