//! What lanes put in the bucket.
//!
//! A *parcel* is stretches of records, and counts only once the first group has accepted it. A *leftover* is what a
//! stopping replica still held. It describes itself, so that a start from the bucket alone can take it in.

use std::collections::{BTreeMap, BTreeSet};

use object_store::path::Path;
use serde::{Deserialize, Serialize};
use tarn_format::{DatabaseId, Epoch, Versioned};
use tarn_platform::history::Stretch;
use tarn_platform::log::LogError;
use tarn_platform::{Bucket, BucketError, layout};
use uuid::Uuid;

use super::Tails;
use crate::archive::{ArchiveIndex, CutStream, Object};
use crate::raft;
use crate::service::Node;
use crate::state::{Head, Life, State};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Parcel {
    incarnation: u64,
    lane: u64,
    pub(super) number: u64,
    /// Tells it from other attempts at the same number.
    nonce: u64,
}

#[derive(Serialize, Deserialize)]
struct Leftover(Vec<(DatabaseId, Epoch, Stretch)>);

impl Versioned for Leftover {
    const MAGIC: [u8; 4] = *b"TLFT";
    const VERSION: u8 = 1;
    const WHAT: &'static str = "the last records of one of the log's groups";
}

impl Parcel {
    pub(super) fn new(incarnation: u64, lane: Uuid, number: u64) -> Self {
        Self { incarnation, lane: lane.as_u64_pair().1, number, nonce: nonce() }
    }

    pub(super) fn is_of(self, lane: Uuid) -> bool {
        self.lane == lane.as_u64_pair().1
    }

    pub(crate) fn path(self) -> Path {
        layout::parcels().join(format!("{}-{}-{}-{}", self.incarnation, self.lane, self.number, self.nonce))
    }

    fn at(path: &Path) -> Option<Self> {
        layout::numbers(path).map(|[incarnation, lane, number, nonce]| Self { incarnation, lane, number, nonce })
    }
}

/// Uploads what a stopping replica knows to be committed. It needs neither a quorum nor the first group.
pub(crate) async fn leave_behind(bucket: &Bucket, tails: &Tails) -> Result<(), BucketError> {
    let held = || tails.all().filter(|(_, tail)| !tail.held.records.is_empty());
    let Some(incarnation) = held().map(|(_, tail)| tail.stint.began.incarnation).max() else { return Ok(()) };
    let streams = held().filter(|(_, tail)| tail.stint.began.incarnation == incarnation);
    let leftover = Leftover(streams.map(|(database, tail)| (database, tail.stint.epoch, tail.held.clone())).collect());
    bucket.put(&layout::parcels().join(format!("{incarnation}-{}", nonce())), leftover.seal()).await
}

/// The records of the archive's last incarnation that follow its streams, under the same writers.
pub(crate) async fn gather_leftovers(
    bucket: &Bucket,
    archive: &ArchiveIndex,
) -> Result<BTreeMap<DatabaseId, CutStream>, BucketError> {
    let (mut stretches, mut streams) = (Vec::new(), BTreeMap::<_, CutStream>::new());
    for path in bucket.list(&layout::parcels()).await? {
        if leftover_at(&path) == Some(archive.incarnation) {
            stretches.extend(read_leftover(bucket, &path).await?);
        }
    }
    stretches.sort_by_key(|(_, _, stretch)| stretch.previous);
    for (database, epoch, stretch) in stretches {
        let head = streams.get(&database).map_or(archive.head(database), |stream| &stream.head).clone();
        if head.check_writer(epoch).is_ok() && (stretch.previous..stretch.last()).contains(&head.last) {
            let last = head.last;
            let stream =
                streams.entry(database).or_insert(CutStream { head, shipped: Vec::new(), records: Vec::new() });
            stream.head.last = stretch.last();
            stream.records.extend(stretch.into_records_after(last));
        }
    }
    Ok(streams)
}

/// Deletes the parcels and leftovers that nothing needs or ever will.
pub(crate) async fn sweep(node: &Node) -> Result<(), LogError> {
    let (found, mut garbage) = (node.bucket.list(&layout::parcels()).await?, Vec::new());
    if found.is_empty() {
        return Ok(());
    }
    // From here the state knows of every lane that could have uploaded one of those.
    raft::confirm(&node.raft, node.leadership).await?;
    let state = node.streams.lock().state.clone();
    let (current, needed) = (state.archive.incarnation, state.objects().collect::<BTreeSet<_>>());
    for path in found {
        let is_garbage = match (Parcel::at(&path), leftover_at(&path)) {
            (Some(parcel), _) => {
                parcel.incarnation <= current
                    && !needed.contains(&Object::Parcel(parcel))
                    && !state.lanes.awaits(parcel)
            }
            (_, Some(incarnation)) if incarnation == current => {
                let leftover = read_leftover(&node.bucket, &path).await?;
                leftover.iter().all(|(database, _, stretch)| is_superseded(&state, *database, stretch))
            }
            (_, incarnation) => incarnation.is_some_and(|incarnation| incarnation < current),
        };
        garbage.extend(is_garbage.then_some(path));
    }
    Ok(node.bucket.delete_all(garbage).await?)
}

fn is_superseded(state: &State, database: DatabaseId, stretch: &Stretch) -> bool {
    let archived = state.archive.head(database);
    let is_erased = *state.head(database) == Head::default();
    is_erased || archived.life != Life::Live || archived.last >= stretch.last()
}

/// Its incarnation.
fn leftover_at(path: &Path) -> Option<u64> {
    layout::numbers(path).map(|[incarnation, _nonce]| incarnation)
}

async fn read_leftover(bucket: &Bucket, path: &Path) -> Result<Vec<(DatabaseId, Epoch, Stretch)>, BucketError> {
    match bucket.get_sealed(path).await {
        // It was swept, so the archive has its records.
        Err(BucketError::NotFound(_)) => Ok(Vec::new()),
        read => read.map(|Leftover(stretches)| stretches),
    }
}

fn nonce() -> u64 {
    Uuid::new_v4().as_u64_pair().1
}
