//! Resolves a syntax tree against the catalog, fixing every name, type and cast by PostgreSQL's rules.

mod aggregate;
mod call;
mod coerce;
mod collation;
mod column_name;
mod cte;
mod expr;
mod from;
mod group;
mod indirection;
mod json_table;
mod modify;
mod operator;
mod overload;
mod polymorphic;
mod scope;
mod select;
mod set_operation;
mod sql_json;
mod sublink;
mod traversal;
mod type_name;
mod user_aggregate;
mod window;

use std::sync::Arc;

use arcstr::ArcStr;
pub use coerce::{Coercion, can_coerce};
pub use collation::{column_collation, derive_collation, resolve_collation, type_collation};
pub use column_name::column_name;
use foldhash::HashMap;
pub use polymorphic::{Polymorphic, is_polymorphic};
pub use scope::Clause;
use scope::{Entry, Level, ScopeColumn, SlotInfo};
use tarn_types::{Error, Field, Result, Type, bail, format_type, oid};
pub use type_name::{find_written_type, resolve_type};

use crate::Environment;
use crate::ast::NodeEnum;
use crate::catalog::Relation;
use crate::expr::{Expr, Slot};
use crate::query::{Query, Stored};
use crate::walk::Walk;

/// The most parameters that the protocol can carry.
const MAX_PARAMETERS: usize = u16::MAX as usize;
/// `BETWEEN` and `IN` repeat their left side, so a short statement that nests them could need any amount of memory.
const MAX_PARTS: usize = 5_000_000;

/// The variables of the routine whose statement is being bound. They become parameters.
pub trait Variables {
    /// The variable that the leading parts of a dotted name stand for, and how many parts that took.
    /// The binder treats the other parts as fields.
    fn resolve(&self, parts: &[&str]) -> Result<Option<(Expr, usize)>>;

    /// `$number`, counted from 1.
    fn positional(&self, number: u32) -> Result<Option<Expr>>;

    /// The fields that a parameter of type `record` has now.
    fn fields(&self, _parameter: u32) -> Result<Option<Arc<[Field]>>> {
        Ok(None)
    }

    fn on_conflict(&self) -> NameConflict;
}

/// What a name means when it is both a column and a variable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NameConflict {
    Error,
    Column,
    Variable,
}

/// The transition tables that the running trigger has named.
#[derive(Clone, Debug)]
pub struct TransitionTables {
    pub table: Arc<Relation>,
    pub old: Option<ArcStr>,
    pub new: Option<ArcStr>,
}

/// A bound statement, ready to plan.
#[derive(Clone, Debug)]
pub struct Bound {
    pub query: Stored<Query>,
    pub parameters: Vec<Type>,
    /// A literal was read in a way that depends on the time or on settings, as `'today'::date` is.
    pub momentary: bool,
}

/// Binds one statement or stored expression. It is not used again after an error.
pub struct Binder<'a> {
    env: &'a dyn Environment,
    variables: Option<&'a dyn Variables>,
    transitions: Option<&'a TransitionTables>,
    parameters: Vec<Type>,
    infer_parameters: bool,
    /// One for each enclosing query, outermost first.
    levels: Vec<Level>,
    ctes: cte::Ctes,
    slots: Vec<SlotInfo>,
    /// The fields of the slots that hold anonymous records.
    shapes: HashMap<Slot, Arc<[Field]>>,
    /// Where each string literal stands, for the error if it does not fit the type it is later given.
    literals: Vec<(ArcStr, i32)>,
    momentary: bool,
    /// How many expressions have been made.
    parts: usize,
}

impl<'a> Binder<'a> {
    pub fn new(env: &'a dyn Environment) -> Self {
        Self {
            env,
            variables: None,
            transitions: None,
            parameters: Vec::new(),
            infer_parameters: false,
            levels: vec![Level::default()],
            ctes: cte::Ctes::default(),
            slots: Vec::new(),
            shapes: HashMap::default(),
            literals: Vec::new(),
            momentary: false,
            parts: 0,
        }
    }

    /// Allows `$n`. With `infer`, a parameter that is not listed, or has type 0 or `unknown`, is typed by its use.
    #[must_use]
    pub fn with_parameters(mut self, types: &[Type], infer: bool) -> Self {
        let known = |ty: &Type| if ty.oid == oid::INVALID { Type::of(oid::UNKNOWN) } else { *ty };
        (self.parameters, self.infer_parameters) = (types.iter().map(known).collect(), infer);
        self
    }

    #[must_use]
    pub fn with_variables(mut self, variables: Option<&'a dyn Variables>) -> Self {
        self.variables = variables;
        self
    }

    #[must_use]
    pub fn with_transitions(mut self, transitions: Option<&'a TransitionTables>) -> Self {
        self.transitions = transitions;
        self
    }

    /// Makes a table's columns visible as `Expr::Attribute`, for a constraint, index, policy or generated column.
    /// The table need not be in the catalog yet.
    #[must_use]
    pub fn with_table(self, table: &Relation) -> Self {
        let columns = table.live_columns().map(|column| (column.name.clone(), column.expr()));
        let mut binder = self.with_names(&table.name, Expr::Attribute(0, Type::of(table.row_type)), columns);
        binder.levels[0].entries.last_mut().expect("just added").schema = Some(table.schema);
        binder
    }

    /// Makes a row and its columns visible under a name, such as a trigger's `new` or a domain's `value`.
    #[must_use]
    pub fn with_names(mut self, name: &str, row: Expr, columns: impl IntoIterator<Item = (ArcStr, Expr)>) -> Self {
        let columns = columns.into_iter().map(|(name, expr)| ScopeColumn { name, expr, origin: None }).collect();
        self.levels[0].entries.push(Entry::new(Some(name.into()), columns, Some(row)));
        self
    }

    /// Binds SELECT, VALUES, INSERT, UPDATE, DELETE or MERGE.
    pub fn statement(mut self, node: &NodeEnum) -> Result<Bound> {
        let mut query = self.query(node, select::Unknowns::Text)?;
        if let Some(index) = self.parameters.iter().position(|ty| ty.oid == oid::UNKNOWN) {
            bail!(INDETERMINATE_DATATYPE, "could not determine data type of parameter ${}", index + 1);
        }
        if self.infer_parameters {
            // A use that gave no hint may have come before the one that did.
            query.walk_exprs(|expr| {
                if let Expr::Param(index, ty) = expr {
                    *ty = self.parameters[*index as usize];
                }
            });
        }
        Ok(Bound { query: self.stored(query), parameters: self.parameters, momentary: self.momentary })
    }

    /// Binds an expression that stands alone. A literal with no hint keeps the type `unknown`.
    pub fn expression(&mut self, node: &NodeEnum, clause: Clause) -> Result<Expr> {
        self.within(clause, |binder| binder.expr(node))
    }

    /// Wraps what this binder made, for keeping in the catalog or for planning.
    pub fn stored<T>(&self, tree: T) -> Stored<T> {
        Stored { tree, slots: self.slots.len() as u32 }
    }

    fn query(&mut self, node: &NodeEnum, unknowns: select::Unknowns) -> Result<Query> {
        match node {
            NodeEnum::SelectStmt(select) => self.select_statement(select, unknowns),
            NodeEnum::InsertStmt(insert) => self.nested(insert.with_clause.as_ref(), |binder| binder.insert(insert)),
            NodeEnum::UpdateStmt(update) => self.nested(update.with_clause.as_ref(), |binder| binder.update(update)),
            NodeEnum::DeleteStmt(delete) => self.nested(delete.with_clause.as_ref(), |binder| binder.delete(delete)),
            NodeEnum::MergeStmt(merge) => self.nested(merge.with_clause.as_ref(), |binder| binder.merge(merge)),
            _ => Err(Error::unsupported("this kind of statement in a query")),
        }
    }

    fn count_parts(&mut self, parts: usize) -> Result<()> {
        self.parts += parts;
        if self.parts > MAX_PARTS {
            bail!(STATEMENT_TOO_COMPLEX, "a statement can have at most {MAX_PARTS} expressions");
        }
        self.env.check_interrupts()
    }

    /// Call it before making copies of an expression.
    fn count_copies(&mut self, expr: &mut Expr, copies: usize) -> Result<()> {
        let mut parts = 0;
        expr.walk_exprs(|_| parts += 1);
        self.count_parts(parts * copies)
    }

    fn type_name(&self, oid: tarn_types::Oid) -> String {
        format_type(Type::of(oid), self.env)
    }
}
