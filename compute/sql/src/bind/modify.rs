//! INSERT, UPDATE, DELETE and MERGE.

use std::sync::Arc;

use tarn_types::{Result, Type, bail, err, oid};

use super::expr::anonymous_row;
use super::indirection::Assigned;
use super::scope::{Reach, ScopeColumn};
use super::select::Unknowns;
use super::sublink::subquery;
use super::{Binder, Clause};
use crate::ast::{self, CmdType, Locate, MergeMatchKind, NodeEnum, NodeExt, OverridingKind};
use crate::catalog::{Column, Relation, RelationKind, lookup_relation};
use crate::expr::{Case, CastMethod, Expr, SubqueryKind, Test};
use crate::query::*;

/// A column, or a part of one, that INSERT fills.
struct Destination<'n> {
    column: &'n Column,
    steps: &'n [ast::Node],
    location: i32,
}

/// A value from VALUES or SET, and where it was written. `None` is DEFAULT.
type Cell = (Option<Expr>, i32);

impl<'a> Binder<'a> {
    pub(super) fn insert(&mut self, node: &ast::InsertStmt) -> Result<Query> {
        let (table, mut modify) = self.target(Command::Insert, node.relation.as_ref())?;
        let destinations = destinations(&table, &node.cols)?;
        let mut action = Action::new(Match::SourceOnly, Command::Insert, overriding(node.r#override()));
        let listed = !node.cols.is_empty();
        if let Some(NodeEnum::SelectStmt(select)) = node.select_stmt.get() {
            let is_values = !select.values_lists.is_empty()
                && select.sort_clause.is_empty()
                && select.locking_clause.is_empty()
                && (&select.limit_count, &select.limit_offset, &select.with_clause) == (&None, &None, &None);
            let input = self.with_reach(0..1, Reach::Hidden, |binder| match &select.values_lists[..] {
                [row] if is_values => binder.insert_row(row.items(), &destinations, listed, &mut action).map(|()| None),
                rows if is_values => binder.insert_rows(rows, &destinations, listed, &mut action).map(Some),
                _ => binder.insert_query(select, &destinations, listed, &mut action).map(Some),
            })?;
            if let Some(query) = input {
                let name = if is_values { "*VALUES*" } else { "*SELECT*" };
                modify.from.push(FromItem::Source(Box::new(self.add_subquery(query, name, None)?)));
                self.level().entries.pop();
            }
        }
        modify.actions.push(action);
        if let Some(clause) = &node.on_conflict_clause {
            modify.on_conflict = Some(self.on_conflict(clause, &table, &modify.target)?);
        }
        self.returning(modify, &table, node.relation.as_ref(), node.returning_clause.as_ref())
    }

    pub(super) fn update(&mut self, node: &ast::UpdateStmt) -> Result<Query> {
        let (table, mut modify) = self.target(Command::Update, node.relation.as_ref())?;
        self.joined_to_target(&mut modify, &node.from_clause, node.where_clause.get())?;
        modify.actions.push(self.set_clause(&node.target_list, &table, &modify.target)?);
        self.returning(modify, &table, node.relation.as_ref(), node.returning_clause.as_ref())
    }

    pub(super) fn delete(&mut self, node: &ast::DeleteStmt) -> Result<Query> {
        let (table, mut modify) = self.target(Command::Delete, node.relation.as_ref())?;
        self.joined_to_target(&mut modify, &node.using_clause, node.where_clause.get())?;
        modify.actions.push(Action::new(Match::Both, Command::Delete, Overriding::No));
        self.returning(modify, &table, node.relation.as_ref(), node.returning_clause.as_ref())
    }

    pub(super) fn merge(&mut self, node: &ast::MergeStmt) -> Result<Query> {
        if node.with_clause.as_ref().is_some_and(|with| with.recursive) {
            bail!(SYNTAX_ERROR, "WITH RECURSIVE is not supported for MERGE statement");
        }
        let (table, mut modify) = self.target(Command::Merge, node.relation.as_ref())?;
        let source = std::slice::from_ref(node.source_relation.as_deref().ok_or_else(ast::malformed)?);
        modify.from = self.with_reach(0..1, Reach::Hidden, |binder| binder.from_clause(source))?;
        modify.filter = Some(self.condition(node.join_condition.required()?, Clause::JoinCondition, "JOIN/ON")?);
        for clause in nodes!(MergeWhenClause, node.merge_when_clauses) {
            let (when, hidden) = match clause.match_kind() {
                MergeMatchKind::MergeWhenNotMatchedByTarget => (Match::SourceOnly, 0..1),
                MergeMatchKind::MergeWhenNotMatchedBySource => (Match::TargetOnly, 1..self.level().entries.len()),
                _ => (Match::Both, 0..0),
            };
            if modify.actions.iter().any(|earlier| earlier.when == when && earlier.condition.is_none()) {
                bail!(SYNTAX_ERROR, "unreachable WHEN clause specified after unconditional WHEN clause");
            }
            let action =
                self.with_reach(hidden, Reach::Hidden, |binder| binder.merge_when(clause, &table, &modify.target))?;
            modify.actions.push(Action { when, ..action });
        }
        // `RETURNING *` lists the source's columns before the target's.
        self.level().entries.rotate_left(1);
        self.returning(modify, &table, node.relation.as_ref(), node.returning_clause.as_ref())
    }

    fn merge_when(&mut self, clause: &ast::MergeWhenClause, table: &Relation, target: &Source) -> Result<Action> {
        let condition =
            clause.condition.get().map(|condition| self.condition(condition, Clause::MergeWhen, "WHEN")).transpose()?;
        let action = match clause.command_type() {
            CmdType::CmdInsert => {
                let mut action = Action::new(Match::SourceOnly, Command::Insert, overriding(clause.r#override()));
                let destinations = destinations(table, &clause.target_list)?;
                self.insert_row(&clause.values, &destinations, !clause.target_list.is_empty(), &mut action)?;
                action
            }
            CmdType::CmdUpdate => self.set_clause(&clause.target_list, table, target)?,
            CmdType::CmdDelete => Action::new(Match::Both, Command::Delete, Overriding::No),
            _ => Action::new(Match::Both, Command::Select, Overriding::No),
        };
        Ok(Action { condition, ..action })
    }

    fn target(&mut self, command: Command, range: Option<&ast::RangeVar>) -> Result<(Arc<Relation>, Modify)> {
        let range = range.ok_or_else(ast::malformed)?;
        let table = lookup_relation(self.env, range)?.clone();
        match table.kind {
            RelationKind::System => {
                bail!(INSUFFICIENT_PRIVILEGE, "permission denied: \"{}\" is a system catalog", table.name)
            }
            RelationKind::Sequence | RelationKind::MaterializedView => {
                bail!(WRONG_OBJECT_TYPE, "cannot change {} \"{}\"", table.noun(), table.name)
            }
            _ => {}
        }
        let target = self.add_relation(&table, &table.name, range.alias.as_ref(), !range.inh)?;
        let (from, actions) = (Vec::new(), Vec::new());
        Ok((
            table,
            Modify { command, target, from, filter: None, cursor: None, actions, on_conflict: None, returning: None },
        ))
    }

    fn joined_to_target(&mut self, modify: &mut Modify, from: &[ast::Node], filter: Option<&NodeEnum>) -> Result<()> {
        modify.from = self.with_reach(0..1, Reach::Forbidden, |binder| binder.from_clause(from))?;
        match filter {
            Some(NodeEnum::CurrentOfExpr(current)) => {
                let variable =
                    self.variables.map(|variables| variables.resolve(&[&current.cursor_name])).transpose()?.flatten();
                let variable = variable.map(|found| found.0).filter(|variable| variable.ty().oid == oid::REFCURSOR);
                modify.cursor = Some(variable.unwrap_or_else(|| Expr::text(&current.cursor_name)));
            }
            other => modify.filter = self.where_clause(other)?,
        }
        Ok(())
    }

    fn cells(&mut self, nodes: &[ast::Node], clause: Clause) -> Result<Vec<Cell>> {
        let mut cells = Vec::with_capacity(nodes.len());
        for node in nodes {
            let location = ast::location(node.required()?);
            if let Some(NodeEnum::SetToDefault(_)) = node.get() {
                cells.push((None, location));
            } else {
                let values = self.within(clause, |binder| binder.expr_list(std::slice::from_ref(node)))?;
                cells.extend(values.into_iter().map(|value| (Some(value), location)));
            }
        }
        Ok(cells)
    }

    fn cell_as(&mut self, (value, location): Cell, ty: Type, name: &str, partial: bool) -> Result<Expr> {
        match value {
            Some(value) => self.assign(value, name, ty, "expression").at(location),
            None if partial => {
                Err(err!(FEATURE_NOT_SUPPORTED, "cannot set an array element or subfield to DEFAULT").at(location))
            }
            None => Ok(Expr::Default(ty)),
        }
    }

    /// Adds an assignment. Several to parts of one column are applied one after another, starting from `initial`.
    fn add_assignment(
        &mut self,
        action: &mut Action,
        to: &Destination,
        initial: Expr,
        value: Assigned<'_, 'a>,
    ) -> Result<()> {
        let Column { attribute, name, ty, .. } = to.column;
        let container = match action.assignments.iter().position(|assignment| assignment.0 == *attribute) {
            Some(earlier) => {
                let earlier = match action.assignments.remove(earlier).1 {
                    // A domain is checked once, after the last of them.
                    Expr::Cast(cast) if cast.method == CastMethod::Domain => cast.input,
                    other => other,
                };
                if to.steps.is_empty() || !matches!(earlier, Expr::Store(_)) {
                    bail!(SYNTAX_ERROR, "multiple assignments to same column \"{name}\"");
                }
                if earlier.ty() == *ty { earlier } else { earlier.cast(*ty, CastMethod::Relabel) }
            }
            None => initial,
        };
        action.assignments.push((*attribute, self.store(container, name, to.steps, value).at(to.location)?));
        Ok(())
    }

    /// Assigns `width` values to the destinations, asking `value` for each once its type is known.
    fn fill(
        &mut self,
        destinations: &[Destination],
        (width, listed): (usize, bool),
        action: &mut Action,
        mut value: impl FnMut(&mut Self, usize, Type, &str) -> Result<Expr>,
    ) -> Result<()> {
        if width > destinations.len() {
            bail!(SYNTAX_ERROR, "INSERT has more expressions than target columns");
        } else if listed && width < destinations.len() {
            return Err(
                err!(SYNTAX_ERROR, "INSERT has more target columns than expressions").at(destinations[width].location)
            );
        }
        for (index, to) in destinations[..width].iter().enumerate() {
            self.add_assignment(action, to, Expr::null(to.column.ty), &mut |binder, ty, name| {
                value(binder, index, ty, name)
            })?;
        }
        Ok(())
    }

    fn insert_row(
        &mut self,
        row: &[ast::Node],
        destinations: &[Destination],
        listed: bool,
        action: &mut Action,
    ) -> Result<()> {
        let mut cells = self.cells(row, Clause::SingleRow)?;
        self.fill(destinations, (cells.len(), listed), action, |binder, index, ty, name| {
            binder.cell_as(std::mem::take(&mut cells[index]), ty, name, !destinations[index].steps.is_empty())
        })
    }

    fn insert_rows(
        &mut self,
        lists: &[ast::Node],
        destinations: &[Destination],
        listed: bool,
        action: &mut Action,
    ) -> Result<Query> {
        let mut cells =
            lists.iter().map(|list| self.cells(list.items(), Clause::Values)).collect::<Result<Vec<_>>>()?;
        let width = cells[0].len();
        if cells.iter().any(|row| row.len() != width) {
            bail!(SYNTAX_ERROR, "VALUES lists must all be the same length");
        }
        let (mut rows, mut columns) = (vec![Vec::new(); cells.len()], Vec::new());
        self.fill(destinations, (width, listed), action, |binder, index, ty, name| {
            for (row, cells) in rows.iter_mut().zip(&mut cells) {
                row.push(binder.cell_as(
                    std::mem::take(&mut cells[index]),
                    ty,
                    name,
                    !destinations[index].steps.is_empty(),
                )?);
            }
            columns.push(binder.values_column(index, ty));
            Ok(columns[index].expr())
        })?;
        Ok(Query::new(Body::Values(rows), columns))
    }

    fn insert_query(
        &mut self,
        select: &ast::SelectStmt,
        destinations: &[Destination],
        listed: bool,
        action: &mut Action,
    ) -> Result<Query> {
        let mut query = self.within(Clause::From, |binder| binder.select_statement(select, Unknowns::Keep))?;
        self.fill(destinations, (query.columns.len(), listed), action, |binder, index, ty, name| {
            let column = binder.typed_output(&mut query, index, ty)?;
            binder.assign(column, name, ty, "expression")
        })?;
        Ok(query)
    }

    fn set_clause(&mut self, list: &[ast::Node], table: &Relation, target: &Source) -> Result<Action> {
        let mut action = Action::new(Match::Both, Command::Update, Overriding::No);
        let mut row: Vec<Cell> = Vec::new();
        for item in nodes!(ResTarget, list) {
            let mut cell = match item.val.required()? {
                NodeEnum::MultiAssignRef(multiple) => {
                    if multiple.colno == 1 {
                        row = self.row_source(multiple, &mut action)?;
                    }
                    std::mem::take(&mut row[multiple.colno as usize - 1])
                }
                NodeEnum::SetToDefault(default) => (None, default.location),
                value => (Some(self.expression(value, Clause::Update)?), ast::location(value)),
            };
            let to = Destination { column: column_of(table, item)?, steps: &item.indirection, location: item.location };
            let current = target.attribute(to.column.attribute).ok_or_else(ast::malformed)?.expr();
            self.add_assignment(&mut action, &to, current, &mut |binder, ty, name| {
                binder.cell_as(std::mem::take(&mut cell), ty, name, !to.steps.is_empty())
            })?;
        }
        Ok(action)
    }

    /// The values on the right of `SET (a, b) = …`.
    fn row_source(&mut self, multiple: &ast::MultiAssignRef, action: &mut Action) -> Result<Vec<Cell>> {
        let cells = match multiple.source.required()? {
            NodeEnum::RowExpr(row) => self.cells(&row.args, Clause::Update)?,
            NodeEnum::SubLink(link) if link.sub_link_type() == ast::SubLinkType::ExprSublink => {
                let query = self.within(Clause::Update, |binder| binder.subquery(link))?;
                let row = anonymous_row(query.columns.iter().map(Output::expr).collect());
                let shared = Computed {
                    slot: self.new_slot(),
                    expr: subquery(SubqueryKind::Single, query, row, Type::of(oid::RECORD)),
                };
                self.shapes.extend(self.shape(&shared.expr)?.map(|shape| (shared.slot, shape)));
                let fields = self.fields_of(shared.column())?;
                action.shared.push(shared);
                fields.into_iter().map(|field| (Some(field.expr), link.location)).collect()
            }
            _ => bail!(
                FEATURE_NOT_SUPPORTED,
                "source for a multiple-column UPDATE item must be a sub-SELECT or ROW() expression"
            ),
        };
        if cells.len() != multiple.ncolumns as usize {
            bail!(SYNTAX_ERROR, "number of columns does not match number of values");
        }
        Ok(cells)
    }

    fn on_conflict(&mut self, clause: &ast::OnConflictClause, table: &Relation, target: &Source) -> Result<OnConflict> {
        let updates = clause.action() == ast::OnConflictAction::OnconflictUpdate;
        let arbiter = match &clause.infer {
            None if updates => {
                return Err(err!(
                    SYNTAX_ERROR,
                    "ON CONFLICT DO UPDATE requires inference specification or constraint name"
                )
                .hint("For example, ON CONFLICT (column_name).")
                .at(clause.location));
            }
            None => Arbiter::Any,
            Some(infer) if !infer.conname.is_empty() => Arbiter::Constraint(infer.conname.as_str().into()),
            Some(infer) => {
                let keys = nodes!(IndexElem, infer.index_elems)
                    .map(|key| self.inferred_key(key))
                    .collect::<Result<_>>()
                    .at(infer.location)?;
                let predicate = infer
                    .where_clause
                    .get()
                    .map(|predicate| self.condition(predicate, Clause::IndexPredicate, "WHERE"));
                Arbiter::Inferred { keys, predicate: predicate.transpose()? }
            }
        };
        let excluded = self.add_relation(table, "excluded", None, false)?;
        (self.last_entry().schema, self.last_entry().system) = (None, None);
        let mut update = None;
        if updates {
            let action = self.set_clause(&clause.target_list, table, target)?;
            update = Some(Action { condition: self.where_clause(clause.where_clause.get())?, ..action });
        }
        self.last_entry().reach = Reach::Hidden;
        Ok(OnConflict { arbiter, excluded, update })
    }

    fn inferred_key(&mut self, key: &ast::IndexElem) -> Result<Expr> {
        if key.ordering() != ast::SortByDir::SortbyDefault
            || key.nulls_ordering() != ast::SortByNulls::SortbyNullsDefault
        {
            bail!(INVALID_COLUMN_REFERENCE, "ASC/DESC or NULLS FIRST/LAST is not allowed in ON CONFLICT clause");
        }
        let column = NodeEnum::ColumnRef(ast::ColumnRef { fields: vec![ast::string(&key.name)], location: -1 });
        self.expression(key.expr.get().unwrap_or(&column), Clause::IndexExpression)
    }

    fn returning(
        &mut self,
        mut modify: Modify,
        table: &Relation,
        range: Option<&ast::RangeVar>,
        clause: Option<&ast::ReturningClause>,
    ) -> Result<Query> {
        let mut columns = Vec::new();
        if let Some(clause) = clause {
            let row = Some(Expr::Column(modify.target.row, Type::of(modify.target.row_type)));
            let position = self.level().entries.iter().position(|entry| entry.row == row).ok_or_else(ast::malformed)?;
            let current = self.add_relation(table, &table.name, range.and_then(|range| range.alias.as_ref()), false)?;
            self.level().entries.swap_remove(position);
            let old = self.returning_alias(table, clause, ast::ReturningOptionKind::ReturningOptionOld, "old")?;
            let new = self.returning_alias(table, clause, ast::ReturningOptionKind::ReturningOptionNew, "new")?;
            if modify.command == Command::Insert && table.kind == RelationKind::Table {
                let xmax = ScopeColumn { name: "xmax".into(), expr: self.locker_of_inserted(&old)?, origin: None };
                let entry = &mut self.level().entries[position];
                entry.columns.push(xmax);
                entry.unlisted = 1;
            }
            let action = self.new_slot();
            self.level().merge_action = Some(action);
            let place = if modify.command == Command::Merge { Clause::MergeReturning } else { Clause::Returning };
            let mut targets = self.targets(&clause.exprs, place)?;
            self.settle_targets(&mut targets)?;
            if targets.columns.is_empty() {
                bail!(SYNTAX_ERROR, "RETURNING must have at least one column");
            }
            columns = targets.columns;
            modify.returning = Some(Returning { current, old, new, action, targets: targets.computed });
        }
        Ok(Query::new(Body::Modify(Box::new(modify)), columns))
    }

    /// `xmax` after an INSERT: zero for a new row, and this transaction, which has locked it, for one that was updated.
    fn locker_of_inserted(&mut self, old: &Source) -> Result<Expr> {
        let (ty, own) = (Type::of(oid::XID), self.builtin_call("pg_current_xact_id", Vec::new())?);
        let is_new = Expr::Column(old.row_id(), Type::of(oid::TID)).test(Test::Null);
        let (arms, otherwise) = (vec![(is_new, Expr::constant(0, oid::XID))], self.explicit_cast(own, ty)?);
        Ok(Expr::Case(Box::new(Case { operand: None, arms, otherwise, ty })))
    }

    fn returning_alias(
        &mut self,
        table: &Relation,
        clause: &ast::ReturningClause,
        kind: ast::ReturningOptionKind,
        default: &str,
    ) -> Result<Source> {
        let mut given = nodes!(ReturningOption, clause.options).filter(|option| option.option() == kind);
        let (name, repeated) = (given.next().map(|option| option.value.as_str()), given.next().is_some());
        let taken = self.level().entries.iter().any(|entry| entry.name.as_deref() == Some(name.unwrap_or(default)));
        match name {
            _ if repeated => bail!(SYNTAX_ERROR, "{} cannot be specified multiple times", default.to_uppercase()),
            Some(name) if taken => bail!(DUPLICATE_ALIAS, "table name \"{name}\" specified more than once"),
            _ => {}
        }
        // In a trigger, `old` and `new` go on meaning its variables.
        let is_variable = name.is_none()
            && self.variables.is_some_and(|variables| !matches!(variables.resolve(&[default]), Ok(None)));
        let source = self.add_relation(table, name.unwrap_or(default), None, false)?;
        (self.last_entry().columns_visible, self.last_entry().schema) = (false, None);
        if taken || is_variable {
            self.level().entries.pop();
        }
        Ok(source)
    }
}

fn overriding(kind: OverridingKind) -> Overriding {
    match kind {
        OverridingKind::OverridingSystemValue => Overriding::System,
        OverridingKind::OverridingUserValue => Overriding::User,
        _ => Overriding::No,
    }
}

fn column_of<'t>(table: &'t Relation, target: &ast::ResTarget) -> Result<&'t Column> {
    table.column_named(&target.name).ok_or_else(|| {
        err!(UNDEFINED_COLUMN, "column \"{}\" of relation \"{}\" does not exist", target.name, table.name)
            .at(target.location)
    })
}

fn destinations<'n>(table: &'n Relation, list: &'n [ast::Node]) -> Result<Vec<Destination<'n>>> {
    if list.is_empty() {
        return Ok(table.live_columns().map(|column| Destination { column, steps: &[], location: -1 }).collect());
    }
    let mut found: Vec<Destination> = Vec::with_capacity(list.len());
    for target in nodes!(ResTarget, list) {
        let (column, steps) = (column_of(table, target)?, &target.indirection[..]);
        if found
            .iter()
            .any(|other| other.column.attribute == column.attribute && (other.steps.is_empty() || steps.is_empty()))
        {
            return Err(
                err!(DUPLICATE_COLUMN, "column \"{}\" specified more than once", column.name).at(target.location)
            );
        }
        found.push(Destination { column, steps, location: target.location });
    }
    Ok(found)
}
