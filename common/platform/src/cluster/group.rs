//! How control forms the log's raft groups and changes their members.
//!
//! The *first* group decides everything but the order of commits. Any other is a *lane*, which takes the commits of
//! some databases off it.

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use tarn_format::{DatabaseId, Epoch, Lsn};
use tarn_rpc::Method;
use uuid::Uuid;

use super::Moment;
use crate::log::LogError;

/// Names a replica's files. One that lost its log has a new id, so it can never vote in its former place.
pub type ReplicaId = u64;
/// What an operator calls a group. A later lane may have the number of one that was closed.
pub type GroupNumber = u16;

pub const FIRST_GROUP: GroupNumber = 1;

/// Tells a blank replica that it is one of a group's first voters. It may come more than once.
pub const FORM: Method<(ReplicaId, Roster), Result<(), String>> = Method::new("group.form.1");
/// Sent to the leader, with the `revision` of the shape that the step was chosen for.
pub const RESHAPE: Method<(ReplicaId, u64, Step), Result<(), String>> = Method::new("group.reshape.1");
/// Asks a leader whether a replica will never be needed again: one that has left its group, or whose lane is closed.
pub const IS_NEEDLESS: Method<(ReplicaId, Group, ReplicaId), bool> = Method::new("group.is-needless.1");
/// Ends a replica that is needless.
pub const DISMISS: Method<(ReplicaId, Files), ()> = Method::new("group.dismiss.1");

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Group {
    pub id: Uuid,
    /// The id of its log's first group.
    pub first: Uuid,
}

impl Group {
    pub fn first(id: Uuid) -> Self {
        Self { id, first: id }
    }

    pub fn is_first(self) -> bool {
        self.id == self.first
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Roster {
    pub group: Group,
    /// With their addresses.
    pub voters: BTreeMap<ReplicaId, String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReplicaStatus {
    pub id: ReplicaId,
    /// `None` while it is blank.
    pub group: Option<Group>,
    /// Only a leader has one.
    pub shape: Option<Shape>,
}

/// What control makes of one process's replicas.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Verdict {
    /// Every group has all its voters.
    pub is_log_whole: bool,
    /// Those that no group counts on.
    pub idle: BTreeSet<ReplicaId>,
    /// Some group still has a voter at this address that the process has lost.
    pub is_missed: bool,
}

/// A group as its leader sees it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    pub term: u64,
    pub revision: u64,
    pub voters: BTreeSet<ReplicaId>,
    /// A change to `voters` was cut short, and the earlier voters still count too.
    pub is_joint: bool,
    /// Of voters and learners.
    pub addresses: BTreeMap<ReplicaId, String>,
    /// Those that answer the leader and have nearly all of the log.
    pub caught_up: BTreeSet<ReplicaId>,
    /// Only the first group has any.
    pub lanes: BTreeMap<GroupNumber, Lane>,
}

impl Shape {
    pub fn is_whole(&self, wanted_voters: usize) -> bool {
        !self.is_joint && self.voters.intersection(&self.caught_up).count() >= wanted_voters
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lane {
    /// Its first voters.
    pub roster: Roster,
    /// Its databases are being taken back.
    pub is_closing: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Step {
    AddLearner(ReplicaId, String),
    RemoveLearner(ReplicaId),
    SetAddress(ReplicaId, String),
    SetVoters(BTreeSet<ReplicaId>),
    HandOver(ReplicaId),
    /// For the first group, before the lane is formed.
    OpenLane(GroupNumber, Roster),
    /// For the first group, and to be repeated until the lane has no database left and is gone.
    CloseLane(Uuid),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Files {
    Remove,
    SetAside,
}

/// A lane's right to take one writer's commits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stint {
    pub lane: Uuid,
    /// Tells it from the database's other stints.
    pub began: Moment,
    pub epoch: Epoch,
    /// Where the database's log ended when it began.
    pub after: Lsn,
}

#[async_trait]
pub trait Placement: Send + Sync {
    /// The group that takes a database's commits just now.
    async fn group_of(&self, database: DatabaseId) -> Result<GroupNumber, LogError>;

    /// Keeps a database's commits in one group, or with `None` leaves that to hashing again. False if there is no such
    /// group.
    async fn place(&self, database: DatabaseId, group: Option<GroupNumber>) -> Result<bool, LogError>;
}
