//! How control forms the log's raft group and changes its members.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use tarn_rpc::Method;
use uuid::Uuid;

/// Names a replica's disk. One that lost its log has a new id, so it can never vote in its former place.
pub type ReplicaId = u64;

/// Tells a blank replica that it is one of a group's first voters. It may come more than once.
pub const FORM: Method<Roster, Result<(), String>> = Method::new("group.form.1");
/// Sent to the leader, with the `revision` of the shape that the step was chosen for.
pub const RESHAPE: Method<(u64, Step), Result<(), String>> = Method::new("group.reshape.1");

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Roster {
    pub group: Uuid,
    /// With their addresses.
    pub voters: BTreeMap<ReplicaId, String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReplicaStatus {
    pub id: ReplicaId,
    /// `None` while it is blank.
    pub group: Option<Uuid>,
    /// Only a leader has one.
    pub shape: Option<Shape>,
}

/// The group as its leader sees it.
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
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Step {
    AddLearner(ReplicaId, String),
    RemoveLearner(ReplicaId),
    SetAddress(ReplicaId, String),
    SetVoters(BTreeSet<ReplicaId>),
    HandOver(ReplicaId),
}
