//! Control for services in other processes. Each keeps a copy of the tenants, so it goes on while control is away.

mod client;
mod feed;
mod standing;

use serde::{Deserialize, Serialize};
use tarn_format::{DatabaseId, Epoch, TenantId};
use tarn_platform::control::{Actor, Change, ControlError, Database, Source};
use tarn_platform::usage::Report;
use tarn_rpc::Method;

pub use client::ControlClient;
pub use standing::Standing;

use crate::entry::Entry;

/// A state of the tenants. Later ones compare greater, whichever control service was active.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Revision {
    epoch: Epoch,
    version: u64,
}

#[derive(Serialize, Deserialize)]
struct Update {
    revision: Revision,
    /// It starts from nothing, and not from the follower's revision.
    is_whole: bool,
    /// For each tenant, the entries to delete and then those to put.
    changed: Vec<(TenantId, Vec<Entry>, Vec<Entry>)>,
    removed: Vec<TenantId>,
}

/// Only the active control service answers, and says which revision has the change.
type Request<Q, A> = Method<Q, Option<Result<(A, Revision), ControlError>>>;

/// With a number that tells this follower from the others. The inner `None` means that nothing has changed for a while.
const FOLLOW: Method<(u64, Revision), Option<Option<Update>>> = Method::new("control.follow.1");
const ALLOCATE_OID: Request<TenantId, u32> = Method::new("control.allocate-oid.1");
const CREATE_DATABASE: Request<(TenantId, Database, Actor), Database> = Method::new("control.create-database.1");
const CREATE_BRANCH: Request<(TenantId, Database, Source, Actor), Database> = Method::new("control.create-branch.1");
const RESTORE: Request<(TenantId, u32, Source, Actor), Option<DatabaseId>> = Method::new("control.restore.1");
const PURGE: Request<(TenantId, u32, Actor), ()> = Method::new("control.purge.1");
const APPLY: Request<(TenantId, Vec<Change>, Actor), ()> = Method::new("control.apply.1");
const REPORT_USAGE: Request<Report, ()> = Method::new("control.report-usage.1");
