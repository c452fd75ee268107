//! Bound queries: every name resolved and every type fixed, in the shape the user wrote.
//!
//! Views are stored in this form, so variants and fields may be added but not renamed.

use arcstr::ArcStr;
use serde::{Deserialize, Serialize};
use tarn_types::{Oid, Result, Type, bail};

use crate::catalog::{Attribute, TriggerEvent};
use crate::expr::{Call, Constant, Expr, Slot};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Query {
    pub with: Vec<Cte>,
    /// `WITH RECURSIVE` was written, whether or not anything recurses.
    pub recursive: bool,
    pub body: Body,
    /// What the query returns. Each slot is a target of the body.
    pub columns: Vec<Output>,
    pub order_by: Vec<SortKey>,
    pub offset: Option<Expr>,
    pub limit: Option<Expr>,
    pub with_ties: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Output {
    pub slot: Slot,
    pub name: ArcStr,
    pub ty: Type,
    /// The relation and attribute, if the column is a plain reference to one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<(Oid, Attribute)>,
}

impl Output {
    pub fn expr(&self) -> Expr {
        Expr::Column(self.slot, self.ty)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SortKey {
    /// In a query's ORDER BY, always one of its targets' slots.
    pub expr: Expr,
    pub descending: bool,
    pub nulls_first: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Body {
    Select(Box<Select>),
    /// Each row has one expression for each of the query's columns.
    Values(Vec<Vec<Expr>>),
    SetOperation(Box<SetOperation>),
    Modify(Box<Modify>),
}

/// An expression whose value is put in a slot.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Computed {
    pub slot: Slot,
    pub expr: Expr,
}

impl Computed {
    pub fn column(&self) -> Expr {
        Expr::Column(self.slot, self.expr.ty())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Select {
    /// The query's columns, then whatever else ORDER BY and DISTINCT ON need.
    pub targets: Vec<Computed>,
    pub from: Vec<FromItem>,
    pub filter: Option<Expr>,
    /// If present, later clauses see only its keys and aggregates.
    pub grouping: Option<Grouping>,
    pub having: Option<Expr>,
    pub windows: Vec<Window>,
    pub distinct: Distinct,
    pub locks: Vec<RowLock>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Distinct {
    #[default]
    No,
    All,
    On(Vec<SortKey>),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Grouping {
    pub keys: Vec<Computed>,
    /// The clause as written, over indexes into `keys`. Keys it omits depend on a primary key in it.
    pub clause: Vec<GroupItem>,
    /// The clause expanded: each set lists indexes into `keys`.
    pub sets: Vec<Vec<usize>>,
    pub distinct: bool,
    pub aggregates: Vec<Aggregate>,
    /// Calls of `GROUPING`: the slot of each, and the keys it asks about.
    pub masks: Vec<(Slot, Vec<usize>)>,
    /// Primary keys that the query relies on to use columns it does not group by.
    pub relies_on: Vec<Oid>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum GroupItem {
    /// One key, or several in parentheses, or `()`.
    Keys(Vec<usize>),
    Rollup(Vec<GroupItem>),
    Cube(Vec<GroupItem>),
    Sets(Vec<GroupItem>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Aggregate {
    pub slot: Slot,
    /// For an ordered-set aggregate, the direct arguments and then those of `WITHIN GROUP`.
    pub call: Call,
    pub distinct: bool,
    pub order_by: Vec<SortKey>,
    pub within_group: bool,
    pub filter: Option<Expr>,
    /// For a user's aggregate. The planner fills it in, as the aggregate may have been replaced since a view was made.
    #[serde(skip)]
    pub folding: Option<Box<Folding>>,
}

/// Expressions in which the first parameter is the state, and the others are the aggregate's arguments.
#[derive(Clone, Debug, PartialEq)]
pub struct Folding {
    pub initial: Constant,
    pub step: Expr,
    /// The step skips rows with a NULL, and without an initial value the first row's is the state.
    pub is_strict: bool,
    pub finish: Expr,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Window {
    pub name: Option<ArcStr>,
    /// The named window that this one extends.
    pub base: Option<ArcStr>,
    pub partition_by: Vec<Expr>,
    pub order_by: Vec<SortKey>,
    pub frame: Frame,
    /// Window functions and aggregates over this window.
    pub calls: Vec<Aggregate>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Frame {
    /// The user wrote a frame clause.
    pub written: bool,
    pub unit: FrameUnit,
    pub start: FrameBound,
    pub end: FrameBound,
    pub exclude: FrameExclusion,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FrameUnit {
    Rows,
    Range,
    Groups,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FrameBound {
    Unbounded,
    Current,
    Offset {
        offset: Expr,
        following: bool,
        /// For `RANGE`, the sort value at the bound: the current one (`Operand`) plus or minus the offset.
        shifted: Option<Expr>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FrameExclusion {
    None,
    Current,
    Group,
    Ties,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct RowLock {
    /// The `row` slot of the source to lock.
    pub source: Slot,
    pub strength: LockStrength,
    pub wait: LockWait,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum LockStrength {
    KeyShare,
    Share,
    NoKeyUpdate,
    Update,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum LockWait {
    Block,
    Skip,
    Fail,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SetOperation {
    pub operator: SetOperator,
    pub all: bool,
    pub left: SetInput,
    pub right: SetInput,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SetOperator {
    Union,
    Intersect,
    Except,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SetInput {
    pub query: Query,
    /// The query's columns, converted to the operation's types.
    pub values: Vec<Expr>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cte {
    /// Identifies the CTE. A recursive one counts its iterations in this slot.
    pub id: Slot,
    pub name: ArcStr,
    pub aliases: Vec<ArcStr>,
    pub query: Query,
    /// The query is a UNION whose right side reads the CTE.
    pub recursive: bool,
    pub materialized: Option<bool>,
    pub references: u32,
    #[serde(default)]
    pub traversal: Traversal,
}

/// SEARCH and CYCLE. The columns that they add come last in the CTE, and are computed by its UNION's `values`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Traversal {
    pub search: Option<Search>,
    pub cycle: Option<Cycle>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Search {
    pub breadth_first: bool,
    pub by: Vec<ArcStr>,
    pub sequence: ArcStr,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cycle {
    pub by: Vec<ArcStr>,
    pub mark: ArcStr,
    /// The mark's two values.
    pub seen: Expr,
    pub unseen: Expr,
    pub path: ArcStr,
    /// What a row of the previous round must satisfy to be followed further.
    pub goes_on: Expr,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FromItem {
    Source(Box<Source>),
    Join(Box<Join>),
}

/// Anything in FROM that is not a join.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Source {
    pub kind: SourceKind,
    /// The name that qualifies its columns.
    pub name: ArcStr,
    /// Whether `name` was given as an alias, and how many columns were renamed with it.
    pub aliased: bool,
    pub column_aliases: usize,
    pub columns: Vec<Output>,
    /// The whole row as one value. This slot also identifies the source.
    pub row: Slot,
    pub row_type: Oid,
    pub lateral: bool,
}

impl Source {
    /// For a stored relation, the slot of the row's id, which is also `ctid`.
    pub fn row_id(&self) -> Slot {
        Slot(self.row.0 + 1)
    }

    /// For a stored relation, the slot of `tableoid`.
    pub fn table_oid(&self) -> Slot {
        Slot(self.row.0 + 2)
    }

    pub fn relation(&self) -> Option<Oid> {
        match self.kind {
            SourceKind::Relation { oid, .. } => Some(oid),
            _ => None,
        }
    }

    /// The column of a stored relation that holds an attribute.
    pub fn attribute(&self, attribute: Attribute) -> Option<&Output> {
        self.columns.iter().find(|column| column.origin.is_some_and(|origin| origin.1 == attribute))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum SourceKind {
    /// A table, view or sequence. Each column's `origin` gives its attribute.
    Relation {
        oid: Oid,
        only: bool,
    },
    /// The source's columns share their slots with the query's.
    Subquery(Box<Query>),
    Functions {
        calls: Vec<TableFunction>,
        ordinality: bool,
    },
    /// `working` marks a recursive CTE's reference to itself.
    Cte {
        id: Slot,
        name: ArcStr,
        working: bool,
    },
    /// A trigger's `OLD TABLE` or `NEW TABLE`.
    Transition {
        new: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TableFunction {
    pub expr: Expr,
    /// How many of the source's columns it fills.
    pub width: usize,
    /// It returns records, whose fields are the columns.
    pub composite: bool,
    /// The columns come from a definition list in the query.
    pub defined: bool,
    /// If it returns a named type, whose fields may change after the query is stored, each column's attribute.
    pub attributes: Vec<Attribute>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Join {
    pub kind: JoinKind,
    pub left: FromItem,
    pub right: FromItem,
    pub on: Option<Expr>,
    /// The names in USING or found by NATURAL, from which `on` was made.
    pub using: Vec<ArcStr>,
    pub spelling: JoinSpelling,
}

/// What only printing needs to know about a join. Walks pass it by, so it holds only in a query as it was bound.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct JoinSpelling {
    /// The column that each name in `using` stands for.
    pub merged: Vec<Expr>,
    pub alias: Option<ArcStr>,
    pub column_aliases: Vec<ArcStr>,
    pub using_alias: Option<ArcStr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum JoinKind {
    Inner,
    Left,
    Right,
    Full,
}

impl JoinKind {
    pub fn keeps_left(self) -> bool {
        matches!(self, Self::Left | Self::Full)
    }

    pub fn keeps_right(self) -> bool {
        matches!(self, Self::Right | Self::Full)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Command {
    Select,
    Insert,
    Update,
    Delete,
    Merge,
}

impl Command {
    /// What fires a trigger when a row is changed this way.
    pub fn event(self) -> Option<TriggerEvent> {
        match self {
            Self::Insert => Some(TriggerEvent::Insert),
            Self::Update => Some(TriggerEvent::Update),
            Self::Delete => Some(TriggerEvent::Delete),
            Self::Select | Self::Merge => None,
        }
    }

    pub fn keyword(self) -> &'static str {
        match self {
            Self::Select => "SELECT",
            Self::Insert => "INSERT",
            Self::Update => "UPDATE",
            Self::Delete => "DELETE",
            Self::Merge => "MERGE",
        }
    }
}

/// INSERT, UPDATE, DELETE and MERGE, all as MERGE sees them: rows from a join, and actions to try on each.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Modify {
    pub command: Command,
    pub target: Source,
    pub from: Vec<FromItem>,
    /// WHERE, or MERGE's join condition.
    pub filter: Option<Expr>,
    /// The name of the cursor in `WHERE CURRENT OF`.
    pub cursor: Option<Expr>,
    pub actions: Vec<Action>,
    pub on_conflict: Option<OnConflict>,
    pub returning: Option<Returning>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Action {
    pub when: Match,
    pub condition: Option<Expr>,
    /// `Select` stands for DO NOTHING.
    pub command: Command,
    /// Rows that several assignments take their values from, as in `SET (a, b) = (SELECT …)`.
    pub shared: Vec<Computed>,
    pub assignments: Vec<(Attribute, Expr)>,
    pub overriding: Overriding,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Match {
    Both,
    SourceOnly,
    TargetOnly,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Overriding {
    No,
    System,
    User,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OnConflict {
    pub arbiter: Arbiter,
    /// The row that could not be inserted.
    pub excluded: Source,
    /// Absent for DO NOTHING.
    pub update: Option<Action>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Arbiter {
    Any,
    Constraint(ArcStr),
    /// Unique indexes on exactly these keys, whose predicates follow from this one.
    Inferred {
        keys: Vec<Expr>,
        predicate: Option<Expr>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Returning {
    /// The row as the table's own name sees it: the new one, or the old one after a delete.
    pub current: Source,
    pub old: Source,
    pub new: Source,
    /// The slot of `merge_action()`.
    pub action: Slot,
    pub targets: Vec<Computed>,
}

/// A query or expression kept in the catalog, whose slots count from zero.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stored<T> {
    pub tree: T,
    pub slots: u32,
}

impl Query {
    pub fn new(body: Body, columns: Vec<Output>) -> Self {
        let (with, order_by) = (Vec::new(), Vec::new());
        Self { with, recursive: false, body, columns, order_by, offset: None, limit: None, with_ties: false }
    }

    pub fn command(&self) -> Command {
        match &self.body {
            Body::Modify(modify) => modify.command,
            _ => Command::Select,
        }
    }

    pub fn select(&self) -> Option<&Select> {
        match &self.body {
            Body::Select(select) => Some(select),
            _ => None,
        }
    }
}

impl FromItem {
    /// Visits the sources at this level of the query, left to right.
    pub fn each_source<'a>(&'a self, visit: &mut impl FnMut(&'a Source)) {
        match self {
            Self::Source(source) => visit(source),
            Self::Join(join) => {
                join.left.each_source(visit);
                join.right.each_source(visit);
            }
        }
    }

    pub fn try_each_source(&mut self, change: &mut impl FnMut(&mut Source) -> Result<()>) -> Result<()> {
        match self {
            Self::Source(source) => change(source),
            Self::Join(join) => join.left.try_each_source(change).and_then(|()| join.right.try_each_source(change)),
        }
    }
}

impl Select {
    /// The calls of aggregates and window functions.
    pub fn aggregates(&self) -> impl Iterator<Item = &Aggregate> {
        let grouped = self.grouping.iter().flat_map(|grouping| &grouping.aggregates);
        grouped.chain(self.windows.iter().flat_map(|window| &window.calls))
    }

    /// Rows can be locked only if each result row comes from one row of each table.
    pub fn check_lockable(&self, strength: LockStrength) -> Result<()> {
        let obstacle = match &self.grouping {
            _ if self.distinct != Distinct::No => "DISTINCT clause",
            Some(grouping) if !grouping.clause.is_empty() => "GROUP BY clause",
            Some(_) if self.having.is_some() => "HAVING clause",
            Some(_) => "aggregate functions",
            None if self.windows.iter().any(|window| !window.calls.is_empty()) => "window functions",
            None if self.targets.iter().any(|target| target.expr.returns_set()) => {
                "set-returning functions in the target list"
            }
            None => return Ok(()),
        };
        bail!(FEATURE_NOT_SUPPORTED, "{} is not allowed with {obstacle}", strength.keywords())
    }

    /// Of two locks on one source, the stronger and the less patient apply.
    pub fn add_lock(&mut self, lock: RowLock) {
        match self.locks.iter_mut().find(|other| other.source == lock.source) {
            Some(other) => {
                (other.strength, other.wait) = (other.strength.max(lock.strength), other.wait.max(lock.wait))
            }
            None => self.locks.push(lock),
        }
    }
}

impl LockStrength {
    pub fn keywords(self) -> &'static str {
        match self {
            Self::KeyShare => "FOR KEY SHARE",
            Self::Share => "FOR SHARE",
            Self::NoKeyUpdate => "FOR NO KEY UPDATE",
            Self::Update => "FOR UPDATE",
        }
    }
}

impl Action {
    pub fn new(when: Match, command: Command, overriding: Overriding) -> Self {
        Self { when, condition: None, command, shared: Vec::new(), assignments: Vec::new(), overriding }
    }
}
