//! Which names are visible where, and what a column reference means.

use arcstr::ArcStr;
use tarn_types::{Error, Oid, Result, Type, bail, err, oid};

use super::{Binder, NameConflict};
use crate::ast::{self, NodeEnum, NodeExt};
use crate::catalog::{Attribute, RelationKind};
use crate::expr::{Expr, Slot};
use crate::query::{Aggregate, Source, Window};

/// The part of a statement that an expression is in, which decides what it may contain.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Clause {
    #[default]
    Target,
    From,
    FunctionInFrom,
    JoinCondition,
    Where,
    GroupBy,
    Having,
    Filter,
    WindowDefinition,
    WindowFrame,
    OrderBy,
    Limit,
    Offset,
    Values,
    /// The only row of an INSERT's VALUES.
    SingleRow,
    Update,
    MergeWhen,
    Returning,
    MergeReturning,
    Check,
    Default,
    Generated,
    IndexExpression,
    IndexPredicate,
    /// The `filter` of a graph function.
    EdgeFilter,
    /// `ALTER COLUMN … TYPE … USING`.
    Transform,
    PartitionKey,
    PartitionBound,
    TriggerWhen,
    Policy,
    /// An argument of EXECUTE.
    Execute,
    /// An argument of CALL.
    Call,
    CopyWhere,
}

impl Clause {
    /// How messages name the clause: "… are not allowed in …".
    pub(super) fn describe(self) -> &'static str {
        match self {
            Self::Target => "SELECT",
            Self::From => "FROM clause of their own query level",
            Self::FunctionInFrom => "functions in FROM",
            Self::JoinCondition => "JOIN conditions",
            Self::Where => "WHERE",
            Self::GroupBy => "GROUP BY",
            Self::Having => "HAVING",
            Self::Filter => "FILTER",
            Self::WindowDefinition | Self::WindowFrame => "window definitions",
            Self::OrderBy => "ORDER BY",
            Self::Limit => "LIMIT",
            Self::Offset => "OFFSET",
            Self::Values | Self::SingleRow => "VALUES",
            Self::Update => "UPDATE",
            Self::MergeWhen => "MERGE WHEN conditions",
            Self::Returning | Self::MergeReturning => "RETURNING",
            Self::Check => "check constraints",
            Self::Default => "DEFAULT expressions",
            Self::Generated => "column generation expressions",
            Self::IndexExpression => "index expressions",
            Self::IndexPredicate => "index predicates",
            Self::EdgeFilter => "a filter of edges",
            Self::Transform => "transform expressions",
            Self::PartitionKey => "partition key expressions",
            Self::PartitionBound => "partition bound",
            Self::TriggerWhen => "trigger WHEN conditions",
            Self::Policy => "policy expressions",
            Self::Execute => "EXECUTE parameters",
            Self::Call => "CALL arguments",
            Self::CopyWhere => "COPY FROM WHERE conditions",
        }
    }

    pub(super) fn allows_aggregates(self) -> bool {
        matches!(self, Self::Target | Self::Having | Self::OrderBy | Self::WindowDefinition)
    }

    pub(super) fn allows_windows(self) -> bool {
        matches!(self, Self::Target | Self::OrderBy)
    }

    pub(super) fn allows_sets(self) -> bool {
        use Clause::*;
        matches!(self, Target | OrderBy | GroupBy | WindowDefinition | FunctionInFrom | SingleRow)
    }

    pub(super) fn allows_subqueries(self) -> bool {
        use Clause::*;
        let stored = matches!(self, Check | Default | Generated | IndexExpression | IndexPredicate | TriggerWhen);
        !stored && !matches!(self, Transform | PartitionKey | PartitionBound | Execute | Call | CopyWhere | EdgeFilter)
    }
}

/// One query, while it is being bound.
#[derive(Default)]
pub(super) struct Level {
    pub entries: Vec<Entry>,
    pub clause: Clause,
    pub aggregates: Vec<Aggregate>,
    /// Calls of `GROUPING`, with their arguments and locations.
    pub masks: Vec<(Slot, Vec<Expr>, i32)>,
    pub windows: Vec<Window>,
    pub merge_action: Option<Slot>,
}

/// A table, subquery or join that names can refer to.
#[derive(Clone)]
pub(super) struct Entry {
    pub name: Option<ArcStr>,
    /// The schema that may qualify the name, for a table without an alias.
    pub schema: Option<Oid>,
    /// The table's own name, if an alias hides it.
    pub hidden_name: Option<ArcStr>,
    pub columns: Vec<ScopeColumn>,
    /// `None` for a join, whose row is built from its columns.
    pub row: Option<Expr>,
    /// The slots of `ctid` and `tableoid`, for a table.
    pub system: Option<(Slot, Slot)>,
    /// False for the inputs of a join, whose columns are reached through the join.
    pub columns_visible: bool,
    pub reach: Reach,
    /// How many of the last columns `*` leaves out.
    pub unlisted: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reach {
    Visible,
    /// It exists, but not for this part of the query.
    Hidden,
    /// It is found, but a lateral reference to it is an error.
    Forbidden,
}

#[derive(Clone)]
pub(super) struct ScopeColumn {
    pub name: ArcStr,
    pub expr: Expr,
    pub origin: Option<(Oid, Attribute)>,
}

#[derive(Clone)]
pub(super) struct SlotInfo {
    pub level: usize,
    pub kind: SlotKind,
    /// Where it was last referred to.
    pub location: i32,
}

#[derive(Clone, PartialEq)]
pub(super) enum SlotKind {
    Computed,
    /// A column of something in FROM: the source's name and the column's.
    Source(ArcStr, ArcStr),
    Aggregate,
    Window,
}

impl Entry {
    pub fn new(name: Option<ArcStr>, columns: Vec<ScopeColumn>, row: Option<Expr>) -> Self {
        let (schema, hidden_name, system) = (None, None, None);
        Self {
            name,
            schema,
            hidden_name,
            columns,
            row,
            system,
            columns_visible: true,
            reach: Reach::Visible,
            unlisted: 0,
        }
    }

    fn column(&self, name: &str) -> Result<Option<Expr>> {
        let mut matches = self.columns.iter().filter(|column| column.name == name);
        match (matches.next(), matches.next(), self.system, name) {
            (Some(_), Some(_), ..) => bail!(AMBIGUOUS_COLUMN, "column reference \"{name}\" is ambiguous"),
            (Some(column), ..) => Ok(Some(column.expr.clone())),
            (None, _, Some((slot, _)), "ctid") => Ok(Some(Expr::Column(slot, Type::of(oid::TID)))),
            (None, _, Some((_, slot)), "tableoid") => Ok(Some(Expr::Column(slot, Type::of(oid::OID)))),
            (None, _, Some(_), "xmin" | "xmax" | "cmin" | "cmax") => {
                Err(Error::unsupported(format_args!("system column \"{name}\"")))
            }
            _ => Ok(None),
        }
    }

    fn listed(&self) -> &[ScopeColumn] {
        &self.columns[..self.columns.len() - self.unlisted]
    }

    fn check_reach(&self) -> Result<()> {
        if self.reach == Reach::Forbidden {
            let name = self.name.as_deref().unwrap_or("unnamed_join");
            return Err(err!(INVALID_COLUMN_REFERENCE, "invalid reference to FROM-clause entry for table \"{name}\"")
                .detail("The combining JOIN type must be INNER or LEFT for a LATERAL reference."));
        }
        Ok(())
    }

    fn whole_row(&self) -> Expr {
        self.row.clone().unwrap_or_else(|| {
            let (names, fields) = self.columns.iter().map(|column| (column.name.clone(), column.expr.clone())).unzip();
            Expr::Row(Box::new(crate::expr::Row { fields, attributes: Vec::new(), names, ty: Type::of(oid::RECORD) }))
        })
    }
}

impl Binder<'_> {
    pub(super) fn level(&mut self) -> &mut Level {
        self.levels.last_mut().expect("there is always a level")
    }

    pub(super) fn depth(&self) -> usize {
        self.levels.len() - 1
    }

    pub(super) fn clause(&self) -> Clause {
        self.levels[self.depth()].clause
    }

    pub(super) fn within<T>(&mut self, clause: Clause, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let outer = std::mem::replace(&mut self.level().clause, clause);
        let result = bind(self)?;
        self.level().clause = outer;
        Ok(result)
    }

    /// Binds with some entries of this level out of sight, or in sight but forbidden.
    pub(super) fn with_reach<T>(
        &mut self,
        entries: std::ops::Range<usize>,
        reach: Reach,
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let affected = &mut self.level().entries[entries.clone()];
        let before: Vec<Reach> = affected.iter().map(|entry| entry.reach).collect();
        affected.iter_mut().filter(|entry| entry.reach != Reach::Hidden).for_each(|entry| entry.reach = reach);
        let result = bind(self)?;
        self.level().entries[entries].iter_mut().zip(before).for_each(|(entry, reach)| entry.reach = reach);
        Ok(result)
    }

    pub(super) fn new_slot(&mut self) -> Slot {
        self.slot_of_kind(self.depth(), SlotKind::Computed)
    }

    pub(super) fn slot_of_kind(&mut self, level: usize, kind: SlotKind) -> Slot {
        self.slots.push(SlotInfo { level, kind, location: -1 });
        Slot(self.slots.len() as u32 - 1)
    }

    /// The entry through which a source's columns are named.
    pub(super) fn entry_for(&mut self, source: &Source) -> Entry {
        let level = self.depth();
        let specials = [(source.row, "*"), (source.row_id(), "ctid"), (source.table_oid(), "tableoid")];
        let named = source.columns.iter().map(|column| (column.slot, column.name.clone()));
        for (slot, name) in named.chain(specials.map(|(slot, name)| (slot, name.into()))) {
            self.slots[slot.index()] =
                SlotInfo { level, kind: SlotKind::Source(source.name.clone(), name), location: -1 };
        }
        if source.row_type == oid::RECORD {
            let fields = source.columns.iter().map(|column| (column.name.clone(), column.ty));
            self.shapes.insert(source.row, tarn_types::Field::list(fields));
        }
        let columns =
            source.columns.iter().map(|c| ScopeColumn { name: c.name.clone(), expr: c.expr(), origin: c.origin });
        let row = Expr::Column(source.row, Type::of(source.row_type));
        let mut entry = Entry::new(Some(source.name.clone()), columns.collect(), Some(row));
        if let crate::query::SourceKind::Cte { id, working: true, .. } = source.kind {
            entry.unlisted = self.ctes.added_columns(id);
        }
        if let Some(relation) = source.relation().and_then(|oid| self.env.catalog().find_relation(oid)) {
            match source.aliased {
                true => entry.hidden_name = Some(relation.name.clone()),
                false => entry.schema = Some(relation.schema),
            }
            entry.system = (relation.kind != RelationKind::View).then(|| (source.row_id(), source.table_oid()));
        }
        entry
    }

    pub(super) fn column_reference(&mut self, reference: &ast::ColumnRef) -> Result<Expr> {
        if matches!(self.clause(), Clause::Default | Clause::PartitionBound) {
            let place = if self.clause() == Clause::Default { "DEFAULT" } else { "partition bound" };
            bail!(FEATURE_NOT_SUPPORTED, "cannot use column reference in {place} expression");
        }
        let parts = ast::names(&reference.fields);
        let expr = self.resolve_name(&parts, parts.len() < reference.fields.len())?;
        self.note_location(&expr, reference.location);
        Ok(expr)
    }

    pub(super) fn note_location(&mut self, expr: &Expr, location: i32) {
        if let Expr::Column(slot, _) = expr {
            self.slots[slot.index()].location = location;
        }
    }

    fn resolve_name(&mut self, parts: &[&str], star: bool) -> Result<Expr> {
        let column = if star { self.entry(parts).map(Entry::whole_row) } else { self.column(parts) };
        let Some(variables) = self.variables else { return column };
        let missing = |error: &Error| matches!(error.state.to_string().as_str(), "42703" | "42P01" | "0A000" | "42601");
        match (&column, variables.on_conflict()) {
            (Ok(_), NameConflict::Column) => return column,
            (Err(error), NameConflict::Column | NameConflict::Error) if !missing(error) => return column,
            _ => {}
        }
        let Some((variable, used)) = variables.resolve(parts)? else { return column };
        let fields = &parts[used..];
        if !fields.is_empty() && !self.is_composite(variable.ty().oid) {
            return column;
        }
        let variable = fields.iter().try_fold(variable, |record, field| self.field(record, field));
        match (column, variable) {
            (Ok(_), Ok(_)) if variables.on_conflict() == NameConflict::Error => {
                Err(err!(AMBIGUOUS_COLUMN, "column reference \"{}\" is ambiguous", parts.join("."))
                    .detail("It could refer to either a PL/pgSQL variable or a table column."))
            }
            (Ok(column), Err(_)) => Ok(column),
            (_, variable) => variable,
        }
    }

    fn column(&mut self, parts: &[&str]) -> Result<Expr> {
        let (name, qualifier) = parts.split_last().ok_or_else(ast::malformed)?;
        let Some(table) = qualifier.last() else {
            if let Some(column) = self.unqualified(name, 0)? {
                return Ok(column);
            }
            return match self.find_entry(None, name)? {
                Some(entry) => Ok(entry.whole_row()),
                None => Err(self.no_such_column(name)),
            };
        };
        let entry = self.entry(qualifier)?;
        if let Some(column) = entry.column(name)? {
            return Ok(column);
        }
        let row = entry.whole_row();
        self.call_as_field(name, row)?.ok_or_else(|| err!(UNDEFINED_COLUMN, "column {table}.{name} does not exist"))
    }

    /// The column with this name in the innermost level, not outside `outermost`, that has one.
    pub(super) fn unqualified(&self, name: &str, outermost: usize) -> Result<Option<Expr>> {
        for level in self.levels[outermost..].iter().rev() {
            let mut found = None;
            for entry in level.entries.iter().filter(|entry| entry.columns_visible && entry.reach != Reach::Hidden) {
                if let Some(column) = entry.column(name)? {
                    entry.check_reach()?;
                    if found.replace(column).is_some() {
                        bail!(AMBIGUOUS_COLUMN, "column reference \"{name}\" is ambiguous");
                    }
                }
            }
            if found.is_some() {
                return Ok(found);
            }
        }
        Ok(None)
    }

    fn no_such_column(&self, name: &str) -> Error {
        let error = err!(UNDEFINED_COLUMN, "column \"{name}\" does not exist");
        let mut entries = self.levels.iter().flat_map(|level| &level.entries);
        match entries.find(|entry| entry.columns.iter().any(|column| column.name == name)).and_then(|e| e.name.as_ref())
        {
            Some(table) => error.detail(format_args!(
                "There is a column named \"{name}\" in table \"{table}\", but it cannot be referenced from this part \
                 of the query."
            )),
            None => error,
        }
    }

    fn find_entry(&self, schema: Option<&str>, name: &str) -> Result<Option<&Entry>> {
        let schema = schema.map(|schema| crate::catalog::lookup_schema(self.env, schema).ok());
        let is_it = |entry: &&Entry| {
            entry.reach != Reach::Hidden
                && entry.name.as_deref() == Some(name)
                && schema.is_none_or(|schema| schema.is_some() && schema == entry.schema)
        };
        for level in self.levels.iter().rev() {
            let mut matches = level.entries.iter().filter(is_it);
            if let Some(entry) = matches.next() {
                if matches.next().is_some() {
                    bail!(AMBIGUOUS_ALIAS, "table reference \"{name}\" is ambiguous");
                }
                entry.check_reach()?;
                return Ok(Some(entry));
            }
        }
        Ok(None)
    }

    fn entry(&self, qualifier: &[&str]) -> Result<&Entry> {
        let crate::catalog::Name { schema, name } = crate::catalog::Name::from_parts(self.env, qualifier)?;
        if let Some(entry) = self.find_entry(schema, name)? {
            return Ok(entry);
        }
        let invalid = || err!(UNDEFINED_TABLE, "invalid reference to FROM-clause entry for table \"{name}\"");
        for entry in self.levels.iter().rev().flat_map(|level| &level.entries) {
            match &entry.name {
                Some(own) if own == name => {
                    return Err(invalid().detail(format_args!(
                        "There is an entry for table \"{name}\", but it cannot be referenced from this part of the query."
                    )));
                }
                Some(alias) if entry.hidden_name.as_deref() == Some(name) => {
                    return Err(
                        invalid().hint(format_args!("Perhaps you meant to reference the table alias \"{alias}\"."))
                    );
                }
                _ => {}
            }
        }
        bail!(UNDEFINED_TABLE, "missing FROM-clause entry for table \"{name}\"")
    }

    /// The columns that `*`, `t.*` or `(x).*` stands for, or `None` for any other node.
    pub(super) fn expand_star(&mut self, node: &NodeEnum) -> Result<Option<Vec<ScopeColumn>>> {
        let is_star = |list: &[ast::Node]| matches!(list.last().and_then(NodeExt::get), Some(NodeEnum::AStar(_)));
        let columns = match node {
            NodeEnum::ColumnRef(reference) if is_star(&reference.fields) => {
                self.columns_of(&ast::names(&reference.fields)).map_err(|error| error.at(reference.location))?
            }
            NodeEnum::AIndirection(path) if is_star(&path.indirection) => {
                let record = self.indirection(path.arg.required()?, &path.indirection[..path.indirection.len() - 1])?;
                self.fields_of(record)?
            }
            _ => return Ok(None),
        };
        columns.iter().for_each(|column| self.note_location(&column.expr, ast::location(node)));
        Ok(Some(columns))
    }

    fn columns_of(&mut self, qualifier: &[&str]) -> Result<Vec<ScopeColumn>> {
        if qualifier.is_empty() {
            let entries = &self.levels[self.depth()].entries;
            let mut visible = entries.iter().filter(|e| e.columns_visible && e.reach == Reach::Visible).peekable();
            if visible.peek().is_none() {
                bail!(SYNTAX_ERROR, "SELECT * with no tables specified is not valid");
            }
            return Ok(visible.flat_map(Entry::listed).cloned().collect());
        }
        match self.entry(qualifier) {
            Ok(entry) => Ok(entry.listed().to_vec()),
            Err(_) => {
                let record = self.resolve_name(qualifier, true)?;
                self.fields_of(record)
            }
        }
    }

    /// The table column that a reference names, which the protocol reports for result columns.
    pub(super) fn origin(&self, expr: &Expr) -> Option<(Oid, Attribute)> {
        let Expr::Column(..) = expr else { return None };
        let mut columns = self.levels.iter().rev().flat_map(|level| &level.entries).flat_map(|entry| &entry.columns);
        columns.find(|column| column.expr == *expr)?.origin
    }
}
