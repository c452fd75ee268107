//! Further raft groups, which take databases' commits off the first.
//!
//! The first group keeps every stream's head, and the archive stays one chain. It lends a stream that is being written
//! to a *lane* for a *stint*, during which only that lane accepts its appends. The lane uploads the records itself, as
//! *parcels*, and the first group lists them in the archive. A lane forgets records only once the first group has them.
//!
//! Whatever needs a stream's true end, such as a claim or a fork, *recalls* it: the lane logs that the stint is over
//! and hands back what it still holds. A move between groups is a recall and another stint, and the writer's epoch
//! outlasts it.
//!
//! [`stints`] and [`lender`] are the first group's state and work, and [`tails`] and [`shipper`] a lane's.

mod lender;
mod parcels;
mod shipper;
mod stints;
mod tails;
#[cfg(test)]
mod tests;

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tarn_format::{DatabaseId, Lsn, Record};
use tarn_platform::cluster::Moment;
use tarn_platform::cluster::group::Stint;
use tarn_platform::history::Stretch;
use tarn_rpc::Method;
use uuid::Uuid;

use crate::archive::Extent;
use crate::remote::ToGroup;
pub(crate) use lender::Lender;
pub(crate) use parcels::{Parcel, gather_leftovers, leave_behind, sweep};
pub(crate) use shipper::{Shipper, end_stint, peek};
pub(crate) use stints::{LaneCommand, Lanes};
pub(crate) use tails::{TailCommand, Tails};

/// How often in each archive interval a lane reports, and the first group looks for streams to move.
const TICKS_PER_ARCHIVE: u32 = 4;

/// From a lane to the first group.
pub(crate) const REPORT: ToGroup<Report, Terms> = Method::new("lane.report.1");
/// Gives the records that the lane still holds.
pub(crate) const END_STINT: ToGroup<(DatabaseId, Stint), Stretch> = Method::new("lane.end-stint.1");
/// Asks for a parcel at once.
pub(crate) const HURRY: ToGroup<(), ()> = Method::new("lane.hurry.1");
/// As `Log::tail`, but it gives no records if the first group has the next.
pub(crate) const PEEK: ToGroup<Peek, (Vec<Record>, Lsn)> = Method::new("lane.peek.1");

/// After which record, and about how many bytes.
type Peek = (DatabaseId, Stint, Lsn, usize);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Report {
    lane: Uuid,
    /// Appends would not have to wait.
    is_well: bool,
    shipment: Option<Shipment>,
}

/// A parcel that is in the bucket, and what is in it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Shipment {
    parcel: Parcel,
    /// With when the stint began.
    extents: Vec<(DatabaseId, Moment, Extent)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Terms {
    accounts: Accounts,
    /// The only number under which a parcel would be accepted.
    next_parcel: u64,
    /// For how much longer no other deployment can have the bucket.
    tenure: Duration,
}

/// All of one lane's stints at one moment of the first group.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Accounts {
    as_of: Moment,
    open: Vec<Account>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Account {
    database: DatabaseId,
    stint: Stint,
    /// The last record that the first group has.
    received: Lsn,
    /// Not while it has records of its own to archive first.
    takes_parcels: bool,
}
