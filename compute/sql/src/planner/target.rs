//! Resolves what a change really changes: through updatable views down to a table, or a view with INSTEAD OF
//! triggers. On the way it gathers privileges, check options and policies.

use std::sync::Arc;

use foldhash::HashMap;
use tarn_types::{Error, Result, bail, err};

use super::Planner;
use super::policy::Subject;
use super::properties::substitute;
use super::pull_up::whole_row;
use super::rewrite::{Role, role_inside};
use crate::catalog::{Attribute, Privileges, Relation, RelationKind, TriggerEvent, TriggerMoment};
use crate::expr::{Expr, Slot};
use crate::plan::{CheckKind, RowCheck, RowSlots, TableUse};
use crate::query::*;

/// What planning a change needs beyond its query.
#[derive(Clone)]
pub(super) struct Change {
    pub target: RowSlots,
    pub written: Source,
    pub checks: Vec<RowCheck>,
}

/// One use of a view, in terms of the relation under it.
struct Unfolded {
    base: Source,
    /// For each column of the view, its expression.
    columns: Vec<Expr>,
    filter: Option<Expr>,
}

impl<'a> Planner<'a> {
    pub(super) fn rewrite_target(&mut self, modify: &mut Modify, mut role: Role) -> Result<()> {
        let mut relation = self.catalog.relation(modify.target.relation().ok_or_else(crate::ast::malformed)?)?;
        for source in rows_of(modify) {
            self.complete_columns(source, relation);
        }
        let written = match &modify.returning {
            Some(returning) => returning.current.clone(),
            None => self.another(&modify.target),
        };
        let mut change = Change { target: RowSlots::of(&modify.target, relation), written, checks: Vec::new() };
        let (mut cascades, depth) = (false, self.state.expanding.len());
        self.note_arbiter(modify, relation);
        let reads = modify.actions.iter().any(|action| action.command == Command::Select)
            || rows_of(modify).into_iter().any(|source| self.columns_read(source).is_some());
        self.require_for_change(modify, relation, role, reads);
        while relation.kind == RelationKind::View && !has_instead_triggers(modify, relation)? {
            self.fill_defaults(modify, relation, false)?;
            self.expanding(relation, |_| Ok(()))?;
            self.state.expanding.push(relation.oid);
            role = role_inside(relation);
            relation = self.descend(modify, &mut change, relation, &mut cascades)?;
            self.require_for_change(modify, relation, role, reads);
        }
        self.state.expanding.truncate(depth);
        self.fill_defaults(modify, relation, true)?;
        if !relation.is_temporary() {
            self.state.requirements.writes.get_or_insert(modify.command.keyword());
        }
        change.target = RowSlots::of(&modify.target, relation);
        if relation.kind == RelationKind::View && modify.command != Command::Insert {
            self.expand_view(&mut modify.target, relation, None)?;
        }
        self.apply_policies(modify, &mut change, relation, role, reads)?;
        self.state.changes.insert(modify.target.row, change);
        Ok(())
    }

    /// The same source in new slots.
    fn another(&mut self, source: &Source) -> Source {
        let mut copy = source.clone();
        copy.columns.iter_mut().for_each(|column| column.slot = self.new_slot());
        [copy.row, _, _] = [(); 3].map(|()| self.new_slot());
        copy
    }

    /// Naming a constraint in ON CONFLICT reads its columns, as listing them does.
    fn note_arbiter(&mut self, modify: &Modify, relation: &Relation) {
        let Some(OnConflict { arbiter: Arbiter::Constraint(name), .. }) = &modify.on_conflict else { return };
        let index = relation.constraint_named(name).and_then(|constraint| relation.index(constraint.index()?));
        let attributes = index.iter().flat_map(|index| &index.keys).flat_map(|key| key.expr.attributes());
        self.state.used.extend(attributes.filter_map(|attribute| Some(modify.target.attribute(attribute)?.slot)));
    }

    /// Notes the lock and the privileges. `reads` is whether the statement itself reads its target: what only a view's
    /// own condition reads needs no privilege.
    fn require_for_change(&mut self, modify: &mut Modify, relation: &Relation, role: Role, reads: bool) {
        self.state.requirements.locks.push((relation.oid, TableUse::Write));
        for action in modify.actions.iter().chain(modify.on_conflict.iter().flat_map(|conflict| &conflict.update)) {
            let columns = action.assignments.iter().map(|assignment| assignment.0).collect();
            match action.command {
                Command::Insert => self.require(relation, role, Privileges::INSERT, columns),
                Command::Update => self.require(relation, role, Privileges::UPDATE, columns),
                Command::Delete => self.require(relation, role, Privileges::DELETE, columns),
                Command::Select | Command::Merge => {}
            }
        }
        if reads {
            let columns =
                rows_of(modify).into_iter().filter_map(|source| self.columns_read(source)).flatten().collect();
            self.require(relation, role, Privileges::SELECT, columns);
        }
    }

    /// Makes the change one of the relation under a view, and returns that relation.
    fn descend(
        &mut self,
        modify: &mut Modify,
        change: &mut Change,
        view: &Relation,
        cascades: &mut bool,
    ) -> Result<&'a Arc<Relation>> {
        if modify.cursor.is_some() {
            return Err(Error::unsupported("WHERE CURRENT OF on a view"));
        }
        let (command, has_returning) =
            (modify.actions.first().map_or(modify.command, |action| action.command), modify.returning.is_some());
        let mut guards = self.state.guards.remove(&modify.target.row).unwrap_or_default();
        let (mut definitions, mut unfolded) = (HashMap::default(), Vec::new());
        for source in rows_of(modify).into_iter().chain((!has_returning).then_some(&mut change.written)) {
            let use_of_view = self.unfold(view, command)?;
            self.replace_view(source, &use_of_view, &mut definitions);
            unfolded.push(use_of_view);
        }
        if let Some(returning) = &modify.returning {
            change.written = returning.current.clone();
        }
        let (target, written) = (&unfolded[0], &unfolded[unfolded.len() - 1]);
        let on_conflict = modify.on_conflict.iter_mut().flat_map(|conflict| &mut conflict.update);
        for action in modify.actions.iter_mut().chain(on_conflict) {
            self.map_assignments(action, view, target)?;
        }
        substitute(modify, &definitions);
        substitute(&mut guards, &definitions);
        change.checks.iter_mut().for_each(|check| substitute(&mut check.condition, &definitions));
        guards.splice(0..0, target.filter.clone());
        self.note_uses(modify);
        self.note_uses(&mut guards);
        self.state.guards.insert(modify.target.row, guards);
        let option = view.option("check_option");
        *cascades |= option == Some("cascaded");
        if let Some(condition) = written.filter.as_ref().filter(|_| *cascades || option.is_some()) {
            let check =
                |command| RowCheck { command, condition: condition.clone(), kind: CheckKind::View(view.name.clone()) };
            change.checks.splice(0..0, [Command::Insert, Command::Update].map(check));
        }
        change.checks.iter_mut().for_each(|check| self.note_uses(&mut check.condition));
        self.catalog.relation(modify.target.relation().ok_or_else(crate::ast::malformed)?)
    }

    fn unfold(&mut self, view: &Relation, command: Command) -> Result<Unfolded> {
        let query = self.view_query(view)?;
        if let Some(obstacle) = self.catalog.update_obstacle(&query) {
            let verb = match command {
                Command::Insert => "insert into",
                Command::Delete => "delete from",
                _ => "update",
            };
            return Err(err!(OBJECT_NOT_IN_PREREQUISITE_STATE, "cannot {verb} view \"{}\"", view.name)
                .detail(format_args!("Views {obstacle} are not automatically updatable."))
                .hint(format_args!("Give the view an INSTEAD OF {} trigger.", command.keyword())));
        }
        let Body::Select(mut select) = query.body else { return Err(crate::ast::malformed()) };
        let Some(FromItem::Source(mut base)) = select.from.pop() else { return Err(crate::ast::malformed()) };
        let relation = self.catalog.relation(base.relation().ok_or_else(crate::ast::malformed)?)?;
        self.complete_columns(&mut base, relation);
        let mut columns: Vec<Expr> = select.targets.into_iter().map(|target| target.expr).collect();
        for expr in columns.iter_mut().chain(&mut select.filter) {
            if expr.contains(&mut |part| matches!(part, Expr::Subquery(_))) {
                self.note_uses(expr);
                self.rewrite_subqueries(expr, role_inside(view))?;
            }
        }
        Ok(Unfolded { base: *base, columns, filter: select.filter })
    }

    fn replace_view(&self, source: &mut Source, unfolded: &Unfolded, definitions: &mut HashMap<Slot, Expr>) {
        definitions.extend(source.columns.iter().map(|column| column.slot).zip(unfolded.columns.iter().cloned()));
        let mut whole = whole_row(source);
        substitute(&mut whole, definitions);
        definitions.insert(source.row, whole);
        *source = unfolded.base.clone();
    }

    fn map_assignments(&self, action: &mut Action, view: &Relation, unfolded: &Unfolded) -> Result<()> {
        let mut mapped: Vec<(Attribute, Expr)> = Vec::new();
        for (attribute, value) in std::mem::take(&mut action.assignments) {
            let shown = &unfolded.columns[usize::from(attribute) - 1];
            let base = unfolded
                .base
                .columns
                .iter()
                .find(|column| matches!(shown, Expr::Column(slot, _) if *slot == column.slot));
            let Some((name, (_, base))) = base.and_then(|column| Some((&column.name, column.origin?))) else {
                let verb = if action.command == Command::Insert { "insert into" } else { "update" };
                return Err(err!(
                    FEATURE_NOT_SUPPORTED,
                    "cannot {verb} column \"{}\" of view \"{}\"",
                    view.column(attribute).name,
                    view.name
                )
                .detail("View columns that are not columns of their base relation are not updatable."));
            };
            if mapped.iter().any(|other| other.0 == base) {
                bail!(SYNTAX_ERROR, "multiple assignments to same column \"{name}\"");
            }
            mapped.push((base, value));
        }
        action.assignments = mapped;
        Ok(())
    }

    fn apply_policies(
        &mut self,
        modify: &Modify,
        change: &mut Change,
        table: &Relation,
        role: Role,
        reads: bool,
    ) -> Result<()> {
        if !table.row_security {
            return Ok(());
        }
        let select = reads.then_some(Command::Select);
        match modify.command {
            Command::Insert => {}
            Command::Merge => self.guard(&modify.target, table, &[Command::Select], role)?,
            command => {
                self.guard(&modify.target, table, &[command].into_iter().chain(select).collect::<Vec<_>>(), role)?
            }
        }
        let on_conflict = modify.on_conflict.iter().flat_map(|conflict| &conflict.update);
        let commands: Vec<Command> = modify.actions.iter().chain(on_conflict).map(|action| action.command).collect();
        for command in
            [Command::Insert, Command::Update, Command::Delete].into_iter().filter(|command| commands.contains(command))
        {
            let mut wanted = Vec::new();
            if command != Command::Insert && command != modify.command {
                wanted.extend([command].into_iter().chain(select).map(|policy| (policy, Subject::Existing, false)));
            }
            if command != Command::Delete {
                wanted.push((command, Subject::New, true));
                let is_seen =
                    command == Command::Update || modify.command == Command::Insert || modify.returning.is_some();
                wanted.extend(select.filter(|_| is_seen).map(|policy| (policy, Subject::Existing, true)));
            }
            for (policy, subject, is_new) in wanted {
                for (name, condition) in self.policy_conditions(&change.written, table, policy, subject, role)? {
                    let kind = if is_new { CheckKind::NewRowPolicy(name) } else { CheckKind::OldRowPolicy(name) };
                    change.checks.push(RowCheck { command, condition, kind });
                }
            }
        }
        Ok(())
    }
}

/// Every source that stands for a row of the target: first the target itself, and last RETURNING's current row.
fn rows_of(modify: &mut Modify) -> Vec<&mut Source> {
    let mut sources = vec![&mut modify.target];
    sources.extend(modify.on_conflict.iter_mut().map(|conflict| &mut conflict.excluded));
    sources.extend(
        modify
            .returning
            .iter_mut()
            .flat_map(|returning| [&mut returning.old, &mut returning.new, &mut returning.current]),
    );
    sources
}

fn has_instead_triggers(modify: &Modify, view: &Relation) -> Result<bool> {
    let is_handled = |event: TriggerEvent| {
        view.triggers
            .iter()
            .any(|trigger| trigger.moment == TriggerMoment::InsteadOf && trigger.events.contains(&event))
    };
    let handled: Vec<bool> =
        modify.actions.iter().filter_map(|action| action.command.event()).map(is_handled).collect();
    if handled.contains(&true) && handled.contains(&false) {
        return Err(err!(FEATURE_NOT_SUPPORTED, "cannot merge into view \"{}\"", view.name)
            .detail("The view has INSTEAD OF triggers for some of the actions but not all."));
    }
    Ok(handled.contains(&true))
}

impl crate::catalog::Catalog {
    /// Why a view with this query cannot be changed without triggers, worded to follow "Views".
    pub fn update_obstacle(&self, query: &Query) -> Option<&'static str> {
        let is_changeable = |source: &Source| {
            let relation = source.relation().and_then(|oid| self.find_relation(oid));
            relation.is_some_and(|relation| matches!(relation.kind, RelationKind::Table | RelationKind::View))
        };
        Some(match &query.body {
            Body::SetOperation(_) => "containing UNION, INTERSECT, or EXCEPT",
            _ if !query.with.is_empty() => "containing WITH",
            _ if query.limit.is_some() || query.offset.is_some() => "containing LIMIT or OFFSET",
            Body::Select(select) => match (&select.from[..], &select.grouping) {
                _ if select.distinct != Distinct::No => "containing DISTINCT",
                (_, Some(grouping)) if !grouping.clause.is_empty() => "containing GROUP BY",
                _ if select.having.is_some() => "containing HAVING",
                (_, Some(_)) => "that return aggregate functions",
                _ if select.windows.iter().any(|window| !window.calls.is_empty()) => "that return window functions",
                _ if select.targets.iter().any(|target| target.expr.returns_set()) => {
                    "that return set-returning functions"
                }
                ([FromItem::Source(source)], _) if is_changeable(source) => return None,
                _ => "that do not select from a single table or view",
            },
            _ => "that do not select from a single table or view",
        })
    }
}
