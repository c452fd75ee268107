//! The plan of INSERT, UPDATE, DELETE or MERGE.

use arcstr::ArcStr;

use super::{Node, RowSlots};
use crate::catalog::Attribute;
use crate::expr::{Expr, Slot};
use crate::query::{Command, Computed, Match};

/// For each input row: locks the target's row, if there is one, and takes the first action that applies.
#[derive(Debug)]
pub struct ModifyPlan {
    pub command: Command,
    pub input: Node,
    /// The target's current row. The input gives all of it, with a NULL id if there is none.
    pub target: RowSlots,
    /// For MERGE with actions for unmatched target rows: NULL in those.
    pub source_marker: Option<Slot>,
    /// What a row that another transaction has changed must still satisfy.
    pub recheck: Option<Expr>,
    pub actions: Vec<ActionPlan>,
    pub on_conflict: Option<ConflictPlan>,
    /// Where a row is put for `checks` and RETURNING: the new one, or the old one after a delete.
    pub written: RowSlots,
    pub checks: Vec<RowCheck>,
    pub returning: Option<ReturningPlan>,
}

#[derive(Debug)]
pub struct ActionPlan {
    pub when: Match,
    pub condition: Option<Expr>,
    /// `Select` does nothing.
    pub command: Command,
    pub shared: Vec<Computed>,
    /// For an insert, every column that is not NULL or generated.
    pub assignments: Vec<(Attribute, Expr)>,
}

#[derive(Debug)]
pub struct ConflictPlan {
    /// The oids of the unique indexes whose conflicts are handled, unless those of all are.
    pub arbiters: Option<Vec<tarn_types::Oid>>,
    pub excluded: RowSlots,
    pub update: Option<ActionPlan>,
}

/// A policy or a view's CHECK OPTION, over the `written` slots.
#[derive(Clone, Debug)]
pub struct RowCheck {
    pub command: Command,
    pub condition: Expr,
    pub kind: CheckKind,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CheckKind {
    /// A restrictive policy gives its name.
    NewRowPolicy(Option<ArcStr>),
    /// The row that MERGE or ON CONFLICT is about to change must be one that the role may change.
    OldRowPolicy(Option<ArcStr>),
    View(ArcStr),
}

#[derive(Debug)]
pub struct ReturningPlan {
    pub old: RowSlots,
    pub new: RowSlots,
    pub action: Slot,
    pub targets: Vec<Computed>,
}
