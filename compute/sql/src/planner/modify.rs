//! Plans INSERT, UPDATE, DELETE and MERGE as a join that feeds one changing operator.

use tarn_types::{Oid, Result, bail, err};

use super::Planner;
use super::from::Group;
use super::properties::{conjuncts, provided_by};
use super::target::Change;
use crate::catalog::{Index, RelationKind};
use crate::expr::{Expr, Slot};
use crate::plan::*;
use crate::query::*;

impl Planner<'_> {
    pub(super) fn modify(&mut self, modify: Modify) -> Result<Node> {
        let Modify { command, target, from, filter, cursor, mut actions, on_conflict, returning } = modify;
        let Change { target: row, written, mut checks } =
            self.state.changes.get(&target.row).cloned().ok_or_else(crate::ast::malformed)?;
        checks.iter_mut().try_for_each(|check| self.prepare(&mut check.condition))?;
        let slots_of = |source: &Source| RowSlots::of(source, &row.table);
        let on_conflict = match on_conflict {
            Some(OnConflict { arbiter, excluded, update }) => {
                let is_any = arbiter == Arbiter::Any;
                let arbiters = Some(self.arbiters(arbiter, &row, &provided_by(&target))?).filter(|_| !is_any);
                Some(ConflictPlan { arbiters, excluded: slots_of(&excluded), update: update.map(action_plan) })
            }
            None => None,
        };
        let (input, recheck, source_marker) = match command {
            Command::Insert => {
                let input = self.join(Group::new(from, Vec::new()), None)?.0;
                let values =
                    actions.iter_mut().flat_map(|action| &mut action.assignments).map(|assignment| &mut assignment.1);
                (self.expand(input, values.collect()), None, None)
            }
            Command::Merge => self.merge_input(target, from, filter, &actions)?,
            _ => {
                let target = FromItem::Source(Box::new(target));
                let mut group = Group::new([target].into_iter().chain(from).collect(), conjuncts(filter));
                let recheck = self.recheck(&group)?;
                group.conditions.extend(cursor.map(|name| self.at_cursor(name, &row)).transpose()?);
                (self.join(group, None)?.0, recheck, None)
            }
        };
        let returning = returning.map(|Returning { old, new, action, targets, .. }| ReturningPlan {
            old: slots_of(&old),
            new: slots_of(&new),
            action,
            targets,
        });
        let (actions, written) = (actions.into_iter().map(action_plan).collect(), slots_of(&written));
        Ok(input.under(5.0, |input| {
            Op::Modify(ModifyPlan {
                command,
                input,
                target: row,
                source_marker,
                recheck,
                actions,
                on_conflict,
                written,
                checks,
                returning,
            })
        }))
    }

    /// Returns the join, what a matched row must still satisfy, and the marker of the source's rows.
    fn merge_input(
        &mut self,
        target: Source,
        from: Vec<FromItem>,
        on: Option<Expr>,
        actions: &[Action],
    ) -> Result<(Node, Option<Expr>, Option<Slot>)> {
        let has = |when| actions.iter().any(|action| action.when == when);
        let kind = match (has(Match::SourceOnly), has(Match::TargetOnly)) {
            (false, false) => JoinKind::Inner,
            (true, false) => JoinKind::Left,
            (false, true) => JoinKind::Right,
            (true, true) => JoinKind::Full,
        };
        let (on, marker) = (conjuncts(on), kind.keeps_right().then(|| self.new_slot()));
        let recheck = Expr::all([self.guards(&target)?, on.clone()].concat());
        let source = Group { marker, ..Group::new(from, Vec::new()) };
        let mut group = Group::default();
        group.add_join(kind, source, Group::new(vec![FromItem::Source(Box::new(target))], Vec::new()), on);
        Ok((self.join(group, None)?.0, recheck, marker))
    }

    /// The condition that `WHERE CURRENT OF` stands for.
    fn at_cursor(&mut self, name: Expr, row: &RowSlots) -> Result<Expr> {
        use tarn_types::{Type, oid};
        let (RelationKind::Table, Some(row_id), Some(table_oid)) = (row.table.kind, row.row_id, row.table_oid) else {
            return Err(tarn_types::Error::unsupported("WHERE CURRENT OF on a view"));
        };
        let mut binder = crate::bind::Binder::new(self.env);
        let name = if name.ty().oid == oid::TEXT {
            name
        } else {
            name.cast(Type::of(oid::TEXT), crate::expr::CastMethod::Relabel)
        };
        let table = match row.table.partition_key {
            Some(_) => Expr::Column(table_oid, Type::of(oid::OID)),
            None => Expr::constant(row.table.oid, oid::OID),
        };
        let position = binder.builtin_call("pg_cursor_row", vec![name, table])?;
        binder.binary("=", Expr::Column(row_id, Type::of(oid::TID)), position)
    }

    fn arbiters(&self, arbiter: Arbiter, row: &RowSlots, own: &SlotSet) -> Result<Vec<Oid>> {
        let table = &row.table;
        let unique = table.indexes.iter().filter(|index| index.unique && self.catalog.is_index_valid(table, index.oid));
        let found: Vec<&Index> = match arbiter {
            Arbiter::Any => unique.chain(table.indexes.iter().filter(|index| !index.exclusions.is_empty())).collect(),
            Arbiter::Constraint(name) => {
                let missing =
                    || err!(UNDEFINED_OBJECT, "constraint \"{name}\" for table \"{}\" does not exist", table.name);
                let index =
                    table.constraint_named(&name).ok_or_else(missing)?.index().and_then(|index| table.index(index));
                vec![index.ok_or_else(|| {
                    err!(WRONG_OBJECT_TYPE, "constraint in ON CONFLICT clause has no associated index")
                })?]
            }
            Arbiter::Inferred { keys, predicate } => {
                let keys = keys.iter().map(|key| self.comparable(key, row)).collect::<Result<Vec<_>>>()?;
                let given = conjuncts(predicate.map(|predicate| self.comparable(&predicate, row)).transpose()?);
                let mut found = Vec::new();
                for index in unique {
                    let own_keys =
                        index.keys.iter().map(|key| self.comparable(&key.expr, row)).collect::<Result<Vec<_>>>()?;
                    let predicate =
                        index.predicate.as_ref().map(|predicate| self.comparable(predicate, row)).transpose()?;
                    let is_same =
                        own_keys.iter().all(|key| keys.contains(key)) && keys.iter().all(|key| own_keys.contains(key));
                    found.extend(
                        (is_same && predicate.is_none_or(|predicate| self.implies(&given, &predicate, own)))
                            .then_some(index),
                    );
                }
                if found.is_empty() {
                    bail!(
                        INVALID_COLUMN_REFERENCE,
                        "there is no unique or exclusion constraint matching the ON CONFLICT specification"
                    );
                }
                found
            }
        };
        if found.iter().any(|index| index.deferrable) {
            bail!(
                OBJECT_NOT_IN_PREREQUISITE_STATE,
                "ON CONFLICT does not support deferrable unique constraints/exclusion constraints as arbiters"
            );
        }
        Ok(found.iter().map(|index| index.oid).collect())
    }
}

fn action_plan(Action { when, condition, command, shared, assignments, .. }: Action) -> ActionPlan {
    ActionPlan { when, condition, command, shared, assignments }
}
