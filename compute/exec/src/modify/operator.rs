//! The operator of INSERT, UPDATE, DELETE and MERGE. It gives a row for each one that it changes.

use std::borrow::Cow;
use std::sync::Arc;

use smallvec::SmallVec;
use tarn_format::{RowId, key};
use tarn_sql::catalog::{Relation, RelationKind, TriggerEvent};
use tarn_sql::plan::{ActionPlan, CheckKind, ConflictPlan, ModifyPlan, RowSlots};
use tarn_sql::query::{Command, LockStrength, LockWait, Match};
use tarn_txn::Isolation;
use tarn_types::{Error, Result, Value};

use super::checks::{check_constraints, check_partition, failing_row};
use super::conflict::{find_conflict, index_in};
use super::writer::{RowChange, Writer};
use crate::eval::{Frame, eval, holds, passes};
use crate::operators::{Boxed, Locked, Operator, lock_row};
use crate::{Context, table};

pub struct Modify<'p> {
    plan: &'p ModifyPlan,
    input: Boxed<'p>,
    writer: Option<Writer>,
}

/// A row and where it is stored. For a view, the table is the view and the id means nothing.
#[derive(Clone, Copy)]
struct Located<'a> {
    table: &'a Arc<Relation>,
    id: RowId,
    /// In the layout of `table`.
    row: &'a [Value],
}

impl<'p> Modify<'p> {
    pub fn new(plan: &'p ModifyPlan, input: Boxed<'p>) -> Self {
        Self { plan, input, writer: None }
    }
}

impl<'p> Operator<'p> for Modify<'p> {
    fn start(&mut self, cx: &Context, frame: &mut Frame<'p>) -> Result<()> {
        let table = &self.plan.target.table;
        let actions =
            || self.plan.actions.iter().chain(self.plan.on_conflict.iter().flat_map(|conflict| &conflict.update));
        let mut events = SmallVec::<[_; 3]>::from([TriggerEvent::Insert, TriggerEvent::Update, TriggerEvent::Delete]);
        events.retain(|event| actions().any(|action| action.command.event() == Some(*event)));
        let updates = actions().filter(|action| {
            action.command == Command::Update && (!table.triggers.is_empty() || table.partition_key.is_some())
        });
        let assigned =
            updates.flat_map(|action| &action.assignments).map(|(attribute, _)| table.column(*attribute).name.clone());
        self.writer = Some(Writer::begin(cx, table, frame.view().clone(), &events, assigned.collect())?);
        self.input.start(cx, frame)
    }

    fn next(&mut self, cx: &Context, frame: &mut Frame<'p>) -> Result<bool> {
        while let Some(writer) = &mut self.writer
            && self.input.next(cx, frame)?
        {
            if (Step { plan: self.plan, writer, cx, frame }).run()? {
                return Ok(true);
            }
        }
        self.writer.take().map_or(Ok(()), |writer| writer.end(cx, &mut frame.changes)).map(|()| false)
    }
}

/// The work for one row of the input. Its methods tell whether a row was changed.
struct Step<'a, 'p> {
    plan: &'p ModifyPlan,
    writer: &'a mut Writer,
    cx: &'a Context<'a>,
    frame: &'a mut Frame<'p>,
}

impl<'a, 'p> Step<'a, 'p> {
    fn run(&mut self) -> Result<bool> {
        let (plan, cx) = (self.plan, self.cx);
        let root = &plan.target.table;
        let place =
            self.frame.place(plan.target.row_id, plan.target.table_oid).filter(|_| plan.command != Command::Insert);
        let Some((holder, id)) = place else { return self.unmatched() };
        let table = if holder == root.oid { root } else { cx.catalog.relation(holder)? };
        let has_source = plan.source_marker.is_none_or(|marker| !self.frame[marker].is_null());
        let Some(action) = self.action(if has_source { Match::Both } else { Match::TargetOnly })? else {
            return Ok(false);
        };
        let row = self.target_row(table);
        let old = Located { table, id, row: &row };
        let overtaken = if table.kind == RelationKind::View { None } else { self.lock(action, old)? };
        let again = match overtaken {
            None => return self.change(action, old),
            Some(Overtaken::Done) => return Ok(false),
            Some(Overtaken::Matched) => self.action(action.when)?,
            Some(Overtaken::Unmatched) => self.action(Match::TargetOnly)?,
            Some(Overtaken::Gone) => None,
        };
        let row = self.target_row(table);
        let changed = again.map_or(Ok(false), |action| self.change(action, Located { table, id, row: &row }))?;
        // MERGE's source row may now be one without a target.
        Ok((has_source && overtaken != Some(Overtaken::Matched) && self.unmatched()?) || changed)
    }

    fn unmatched(&mut self) -> Result<bool> {
        let Some(action) = self.action(Match::SourceOnly)? else { return Ok(false) };
        let row = self.assign(action, vec![Value::Null; self.plan.target.table.columns.len()])?;
        self.insert(row)
    }

    /// The first action that applies, unless that is to do nothing.
    fn action(&mut self, when: Match) -> Result<Option<&'p ActionPlan>> {
        for action in self.plan.actions.iter().filter(|action| action.when == when) {
            if passes(&action.condition, self.cx, self.frame)? {
                return Ok((action.command != Command::Select).then_some(action));
            }
        }
        Ok(None)
    }

    /// The row in the target's slots, as a row of `table`.
    fn target_row(&self, table: &Relation) -> Vec<Value> {
        let target = &self.plan.target;
        let mut row = vec![Value::Null; target.table.columns.len()];
        target
            .columns
            .iter()
            .for_each(|(attribute, slot)| row[usize::from(*attribute) - 1] = self.frame[*slot].clone());
        if table.oid == target.table.oid { row } else { table::convert_row(&target.table, table, &row) }
    }

    /// Locks the row for an action. Gives `None` if it is as the statement saw it.
    fn lock(&mut self, action: &ActionPlan, old: Located) -> Result<Option<Overtaken>> {
        let strength = if action.command == Command::Delete { LockStrength::Update } else { LockStrength::NoKeyUpdate };
        Ok(Some(match lock_row(self.cx, self.frame.view(), old.table, old.id, strength, LockWait::Block)? {
            Locked::Unchanged => return Ok(None),
            Locked::Gone => Overtaken::Gone,
            Locked::Own { by_this_command: false, .. } => return Err(changed_by_trigger(action.command)),
            Locked::Own { .. } if self.plan.command == Command::Merge => {
                return Err(err!(CARDINALITY_VIOLATION, "MERGE command cannot affect row a second time")
                    .hint("Ensure that not more than one source row matches any one target row."));
            }
            Locked::Own { .. } => Overtaken::Done,
            Locked::Newer(row) => {
                self.show(&self.plan.target, Some(Located { row: &row, ..old }));
                if action.when == Match::TargetOnly || passes(&self.plan.recheck, self.cx, self.frame)? {
                    Overtaken::Matched
                } else {
                    Overtaken::Unmatched
                }
            }
        }))
    }

    fn assign(&mut self, action: &ActionPlan, mut row: Vec<Value>) -> Result<Vec<Value>> {
        for shared in &action.shared {
            self.frame[shared.slot] = eval(&shared.expr, self.cx, self.frame)?;
        }
        for (attribute, value) in &action.assignments {
            row[usize::from(*attribute) - 1] = eval(value, self.cx, self.frame)?;
        }
        Ok(row)
    }

    fn insert(&mut self, row: Vec<Value>) -> Result<bool> {
        let cx = self.cx;
        let Some((table, row)) = self.writer.place(cx, row)? else { return Ok(false) };
        let mut new = Located { table: &table, id: RowId(0), row: &row };
        if table.kind != RelationKind::View {
            self.check(Command::Insert, new, |kind| matches!(kind, CheckKind::NewRowPolicy(_)))?;
            check_constraints(cx, &self.writer.root, &table, &row)?;
            if table.oid == self.writer.root.oid {
                check_partition(cx, &table, &row)?;
            }
            if let Some(conflict) = &self.plan.on_conflict
                && let Some(changed) = self.resolve_conflict(conflict, new)?
            {
                return Ok(changed);
            }
            new.id = self.writer.insert(cx, &table, &row, &mut self.frame.changes)?;
        }
        self.finish(Command::Insert, None, Some(new))
    }

    /// Gives `None` if there is no conflict, and the row is to be inserted.
    fn resolve_conflict(&mut self, conflict: &ConflictPlan, new: Located) -> Result<Option<bool>> {
        let (cx, table) = (self.cx, new.table);
        let arbiters: SmallVec<[_; 2]> = match &conflict.arbiters {
            Some(arbiters) => arbiters.iter().filter_map(|arbiter| index_in(cx, table, *arbiter)).collect(),
            None => table.indexes.iter().filter(|index| index.unique || !index.exclusions.is_empty()).collect(),
        };
        if conflict.update.is_some() && arbiters.iter().any(|index| !index.exclusions.is_empty()) {
            bail!(WRONG_OBJECT_TYPE, "ON CONFLICT DO UPDATE not supported with exclusion constraints");
        }
        while let Some(id) = find_conflict(cx, table, &arbiters, new.row)? {
            let Some(action) = &conflict.update else {
                if cx.transaction.isolation() != Isolation::ReadCommitted
                    && self.frame.view().next_command()?.get(&key::row(table.storage, id))?.is_none()
                {
                    bail!(SERIALIZATION_FAILURE, "could not serialize access due to concurrent update");
                }
                return Ok(Some(false));
            };
            let row = match lock_row(cx, self.frame.view(), table, id, LockStrength::NoKeyUpdate, LockWait::Block)? {
                Locked::Own { by_this_command: true, .. } => {
                    return Err(err!(CARDINALITY_VIOLATION, "ON CONFLICT DO UPDATE command cannot affect row a second time")
                        .hint("Ensure that no rows proposed for insertion within the same command have duplicate constrained values."));
                }
                Locked::Newer(_) if find_conflict(cx, table, &arbiters, new.row)? != Some(id) => None,
                _ => table::fetch_latest(cx, table, id)?,
            };
            let Some(row) = row else { continue };
            let old = Located { table, id, row: &row };
            self.show(&self.plan.target, Some(old));
            self.show(&conflict.excluded, Some(new));
            return Ok(Some(passes(&action.condition, cx, self.frame)? && self.change(action, old)?));
        }
        Ok(None)
    }

    /// Updates or deletes a row that is locked and in the target's slots.
    fn change(&mut self, action: &ActionPlan, old: Located) -> Result<bool> {
        self.check(action.command, old, |kind| matches!(kind, CheckKind::OldRowPolicy(_)))?;
        if action.command == Command::Delete {
            if !self.may_delete(old)? {
                return Ok(false);
            }
            if old.table.kind != RelationKind::View {
                self.relock(old, Command::Delete, self.plan.command == Command::Merge)?;
                self.writer.apply(
                    self.cx,
                    RowChange { table: old.table, id: old.id, old: Some(old.row), new: None },
                    &mut self.frame.changes,
                )?;
            }
            return self.finish(Command::Delete, Some(old), None);
        }
        let root = &self.plan.target.table;
        let row = self.assign(action, self.in_root(old).into_owned())?;
        let row = if old.table.oid == root.oid { row } else { table::convert_row(root, old.table, &row) };
        let Some(row) = self.writer.before(self.cx, old.table, TriggerEvent::Update, Some(old.row), row)? else {
            return Ok(false);
        };
        let new = Located { row: &row, ..old };
        if old.table.kind != RelationKind::View {
            let stays = table::fits_partition(self.cx, old.table, &row)?;
            self.relock(old, Command::Update, !stays || table::changes_keys(old.table, old.row, &row))?;
            if !stays {
                return self.move_row(old, new);
            }
            self.check(Command::Update, new, |kind| matches!(kind, CheckKind::NewRowPolicy(_)))?;
            check_constraints(self.cx, &self.writer.root, old.table, &row)?;
            self.writer.apply(
                self.cx,
                RowChange { table: old.table, id: old.id, old: Some(old.row), new: Some(&row) },
                &mut self.frame.changes,
            )?;
        }
        self.finish(Command::Update, Some(old), Some(new))
    }

    fn may_delete(&mut self, old: Located) -> Result<bool> {
        Ok(old.table.triggers.is_empty()
            || self.writer.before(self.cx, old.table, TriggerEvent::Delete, Some(old.row), old.row.to_vec())?.is_some())
    }

    /// Takes the strongest lock if the row's keys go, and makes sure that no trigger has changed the row meanwhile.
    fn relock(&mut self, old: Located, command: Command, loses_keys: bool) -> Result<()> {
        if !loses_keys && old.table.triggers.is_empty() {
            return Ok(());
        }
        let strength = if loses_keys { LockStrength::Update } else { LockStrength::NoKeyUpdate };
        match lock_row(self.cx, self.frame.view(), old.table, old.id, strength, LockWait::Block)? {
            Locked::Own { row, .. } if row.as_deref() != Some(old.row) => Err(changed_by_trigger(command)),
            _ => Ok(()),
        }
    }

    fn move_row(&mut self, old: Located, new: Located) -> Result<bool> {
        if self.plan.on_conflict.is_some() {
            return Err(err!(FEATURE_NOT_SUPPORTED, "invalid ON UPDATE specification")
                .detail("The result tuple would appear in a different partition than the original tuple."));
        }
        if old.table.oid == self.writer.root.oid {
            check_partition(self.cx, old.table, new.row)?;
        }
        if !self.may_delete(old)? {
            return Ok(false);
        }
        let change = RowChange { table: old.table, id: old.id, old: Some(old.row), new: Some(new.row) };
        let Some((table, row)) = self.writer.place(self.cx, self.in_root(new).into_owned())? else {
            return self
                .writer
                .apply(self.cx, RowChange { new: None, ..change }, &mut self.frame.changes)
                .map(|()| false);
        };
        let mut new = Located { table: &table, id: old.id, row: &row };
        self.check(Command::Update, new, |kind| matches!(kind, CheckKind::NewRowPolicy(_)))?;
        check_constraints(self.cx, &self.writer.root, &table, &row)?;
        new.id = self.writer.move_row(self.cx, change, &table, &row, &mut self.frame.changes)?;
        self.finish(Command::Update, Some(old), Some(new))
    }

    fn in_root<'r>(&self, located: Located<'r>) -> Cow<'r, [Value]> {
        let root = &self.plan.target.table;
        if located.table.oid == root.oid {
            located.row.into()
        } else {
            table::convert_row(located.table, root, located.row).into()
        }
    }

    fn show(&mut self, slots: &RowSlots, located: Option<Located>) {
        let row = located.map(|located| self.in_root(located));
        self.frame.put_row(slots, row.as_deref());
        self.frame.put_place(slots, located.map(|located| (located.table.oid, located.id)));
    }

    fn check(&mut self, command: Command, subject: Located, is_due: impl Fn(&CheckKind) -> bool) -> Result<()> {
        let plan = self.plan;
        for check in plan.checks.iter().filter(|check| check.command == command && is_due(&check.kind)) {
            self.show(&plan.written, Some(subject));
            if holds(&check.condition, self.cx, self.frame)? {
                continue;
            }
            let (policy, clause) = match &check.kind {
                CheckKind::View(view) => {
                    let error = err!(WITH_CHECK_OPTION_VIOLATION, "new row violates check option for view \"{view}\"");
                    return Err(failing_row(self.cx, &self.writer.root, subject.table, subject.row, error));
                }
                CheckKind::NewRowPolicy(policy) => (policy, ""),
                CheckKind::OldRowPolicy(policy) => (policy, " (USING expression)"),
            };
            let row = if plan.command == Command::Merge && !clause.is_empty() { "target" } else { "new" };
            let (policy, table) =
                (policy.as_ref().map(|name| format!(" \"{name}\"")).unwrap_or_default(), &plan.target.table.name);
            bail!(
                INSUFFICIENT_PRIVILEGE,
                "{row} row violates row-level security policy{policy}{clause} for table \"{table}\""
            );
        }
        Ok(())
    }

    /// Applies the check options of views, and computes RETURNING.
    fn finish(&mut self, command: Command, old: Option<Located>, new: Option<Located>) -> Result<bool> {
        new.map_or(Ok(()), |new| self.check(command, new, |kind| matches!(kind, CheckKind::View(_))))?;
        let plan = self.plan;
        if let Some(returning) = &plan.returning {
            self.show(&plan.written, new.or(old));
            self.show(&returning.old, old);
            self.show(&returning.new, new);
            if plan.command == Command::Merge {
                self.frame[returning.action] = command.keyword().into();
            }
            for target in &returning.targets {
                self.frame[target.slot] = eval(&target.expr, self.cx, self.frame)?;
            }
        }
        Ok(true)
    }
}

/// What has become of a row between the snapshot and its lock.
#[derive(Clone, Copy, PartialEq)]
enum Overtaken {
    /// It has a newer version, now in the target's slots, which still meets the statement's conditions.
    Matched,
    Unmatched,
    Gone,
    /// The statement has changed it already.
    Done,
}

fn changed_by_trigger(command: Command) -> Error {
    let verb = if command == Command::Delete { "deleted" } else { "updated" };
    err!(
        TRIGGERED_DATA_CHANGE_VIOLATION,
        "tuple to be {verb} was already modified by an operation triggered by the current command"
    )
    .hint("Consider using an AFTER trigger instead of a BEFORE trigger to propagate changes to other rows.")
}
