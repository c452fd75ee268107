//! A compiled routine.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use tarn_sql::ast::{FetchDirection, NodeEnum};
use tarn_sql::bind::NameConflict;
use tarn_types::{Field, SqlState, Type};

use super::names::{Names, Scope};
use crate::prepare::Prepared;
use crate::session::Severity;

/// An index into [`Program::variables`], and into the values of a run.
pub(super) type VariableId = usize;
/// The fields of a `record` variable, or `None` before it is assigned.
pub(super) type Shape = Option<Arc<[Field]>>;
/// Tells a block or loop from the others of its routine.
pub(super) type LabelId = usize;

pub(in crate::routine) struct Program {
    /// As an error's context names it.
    pub(super) name: String,
    /// The parameters come first, in their order.
    pub(super) variables: Vec<Variable>,
    pub(super) names: Names,
    pub(super) on_conflict: NameConflict,
    pub(super) found: VariableId,
    /// `NEW`, after which the other variables of a trigger follow.
    pub(super) first_of_trigger: Option<VariableId>,
    /// It has a statement that may end the transaction.
    pub(super) may_commit: bool,
    pub(super) body: Block,
}

pub(super) struct Variable {
    pub name: String,
    pub ty: Type,
    pub is_composite: bool,
    pub is_constant: bool,
    pub not_null: bool,
    pub cursor: Option<BoundCursor>,
}

pub(super) struct BoundCursor {
    pub arguments: Vec<VariableId>,
    pub query: Query,
    pub scroll: Option<bool>,
}

/// A statement of SQL, or an expression, which is a `SELECT` of it.
pub(super) struct Query {
    pub text: String,
    pub node: Rc<NodeEnum>,
    pub scope: Scope,
    /// `None` for a command that has no plan.
    pub prepared: Option<Box<Prepared>>,
    /// The fields that each `record` variable had when the query was bound.
    pub shapes: RefCell<Vec<(VariableId, Shape)>>,
}

/// Something that gives rows.
pub(super) enum Source {
    Fixed(Query),
    Dynamic { text: Query, using: Vec<Query> },
}

pub(super) struct Block {
    pub label: LabelId,
    pub line: u32,
    pub declared: Vec<(VariableId, Option<Query>)>,
    pub body: Vec<Statement>,
    pub handlers: Option<Handlers>,
}

pub(super) struct Handlers {
    /// `SQLSTATE`, which `SQLERRM` follows.
    pub state: VariableId,
    /// A condition of `None` is `OTHERS`.
    pub arms: Vec<(Vec<Option<SqlState>>, Vec<Statement>)>,
}

pub(super) struct Statement {
    pub line: u32,
    /// As an error's context names it.
    pub keyword: &'static str,
    pub action: Box<Action>,
}

pub(super) enum Action {
    Nothing,
    Block(Block),
    Assign(Target, Query),
    /// `IF` and `CASE`. The operand of a simple `CASE` is kept in a variable, as a record of one field.
    Branch {
        operand: Option<(VariableId, Query)>,
        arms: Vec<(Query, Vec<Statement>)>,
        otherwise: Option<Vec<Statement>>,
    },
    Loop {
        label: LabelId,
        kind: Loop,
        body: Vec<Statement>,
    },
    Leave {
        label: LabelId,
        continues: bool,
        when: Option<Query>,
    },
    Return(Option<Query>),
    ReturnNext(Option<Query>),
    ReturnQuery(Source),
    Raise(Raise),
    Assert {
        condition: Query,
        message: Option<Query>,
    },
    Sql {
        source: Source,
        into: Option<Destination>,
    },
    Perform(Query),
    Diagnostics {
        is_stacked: bool,
        items: Vec<(Target, Diagnostic)>,
    },
    Open {
        cursor: VariableId,
        opening: Opening,
    },
    Fetch {
        cursor: VariableId,
        direction: FetchDirection,
        count: Count,
        into: Option<Vec<Target>>,
    },
    Close(VariableId),
    EndTransaction {
        commits: bool,
        chains: bool,
    },
}

pub(super) enum Loop {
    While(Option<Query>),
    Integers { counter: VariableId, from: Query, to: Query, step: Option<Query>, is_reverse: bool },
    Rows { into: Vec<Target>, source: Source },
    Cursor { row: VariableId, cursor: VariableId, opening: Opening },
    Elements { into: Vec<Target>, slice: usize, array: Query },
}

pub(super) enum Opening {
    /// The values of a bound cursor's arguments, in their declared order.
    Bound(Vec<Query>),
    For(Source, Option<bool>),
}

pub(super) enum Count {
    Fixed(i64),
    Computed(Query),
}

pub(super) struct Destination {
    pub targets: Vec<Target>,
    pub is_strict: bool,
}

/// A variable, or a part of one.
pub(super) struct Target {
    pub variable: VariableId,
    pub steps: Vec<Step<Query>>,
}

pub(super) enum Step<T> {
    Field(String),
    Subscripts(Vec<T>),
    Slices(Vec<[Option<T>; 2]>),
}

pub(super) struct Raise {
    pub severity: Severity,
    /// With its name or code as it was written.
    pub condition: Option<(SqlState, String)>,
    /// The pieces of the message around its placeholders.
    pub format: Vec<String>,
    pub arguments: Vec<Query>,
    pub options: Vec<(&'static str, Query)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Diagnostic {
    RowCount,
    RoutineOid,
    Context,
    /// One of the fields of the error being handled, by its name in `GET STACKED DIAGNOSTICS`.
    OfError(&'static str),
}

impl Target {
    pub fn whole(variable: VariableId) -> Self {
        Self { variable, steps: Vec::new() }
    }
}
