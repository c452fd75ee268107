//! Works out, from the top down, which slots anything reads. Scans and projections then skip the rest, and operators
//! that hold rows back learn what to keep.

use tarn_types::Result;

use super::Planner;
use super::properties::{aggregate_exprs, window_exprs};
use crate::expr::{Expr, Slot};
use crate::plan::*;
use crate::query::Computed;

#[derive(Default)]
pub(super) struct Usage {
    /// Read by the node and filled outside it.
    pub free: SlotSet,
    writes: SlotSet,
}

impl Usage {
    fn and(mut self, other: &Self) -> Self {
        self.free.add(&other.free);
        self.writes.add(&other.writes);
        self
    }

    /// Adds what an operator on top reads and writes.
    fn with(mut self, reads: &SlotSet, writes: impl IntoIterator<Item = Slot>) -> Self {
        self.writes.extend(writes);
        self.free = self.free.union(reads).without(&self.writes);
        self
    }

    /// Those of the slots that this node fills.
    fn among(&self, slots: &SlotSet) -> Vec<Slot> {
        self.writes.intersection(slots).to_vec()
    }
}

impl Planner<'_> {
    /// May be run again on the same node with fewer needed slots.
    pub(super) fn finish(&self, node: &mut Node, needed: &SlotSet) -> Result<Usage> {
        self.env.check_interrupts()?;
        let leaf = |reads: SlotSet, writes: &[Slot]| Ok(Usage::default().with(&reads, writes.iter().copied()));
        let over = |input: &mut Node, reads: SlotSet| {
            Ok::<_, tarn_types::Error>(self.finish(input, &needed.union(&reads))?.with(&reads, []))
        };
        match &mut *node.op {
            Op::Values { slots, rows } => leaf(self.reads_all(rows.iter().flatten()), slots),
            Op::Scan(scan) => {
                let mut reads = SlotSet::default();
                self.add_path_reads(&scan.path, &mut reads);
                scan.row.retain(&needed.union(&reads));
                Ok(Usage::default().with(&reads, scan.row.slots()))
            }
            Op::Functions { calls, columns, .. } => Ok(Usage::default()
                .with(&self.reads_all(calls.iter().map(|call| &call.expr)), columns.iter().map(|column| column.slot))),
            Op::Cte { index, slots } => leaf(self.state.ctes[*index].depends_on.iter().copied().collect(), slots),
            Op::Working { id, slots } => leaf([*id].into_iter().collect(), slots),
            Op::Transition { columns, .. } => {
                Ok(Usage::default().with(&SlotSet::default(), columns.iter().map(|column| column.1)))
            }
            Op::Filter { input, condition } => over(input, self.reads(condition)),
            Op::Prune { input, tests, .. } => {
                over(input, self.reads_all(tests.iter().flatten().filter_map(|test| test.probe.expr())))
            }
            Op::Unique { input, keys } => over(input, self.reads_all(keys.iter())),
            Op::Limit { input, offset, limit, ties } => {
                over(input, self.reads_all(offset.iter().chain(limit.iter()).chain(ties.iter())))
            }
            Op::Project { input, items } => {
                items.retain(|item| needed.contains(item.slot) || self.is_volatile(&item.expr));
                self.finish_items(input, items, needed)
            }
            Op::Expand { input, items } => self.finish_items(input, items, needed),
            Op::NestedLoop { outer, inner, condition, inner_slots, .. } => {
                let reads = self.reads_all(condition.iter());
                let inner = self.finish(inner, &needed.union(&reads))?;
                *inner_slots = inner.among(needed);
                Ok(self.finish(outer, &needed.union(&reads).union(&inner.free))?.and(&inner).with(&reads, []))
            }
            Op::HashJoin(join) => self.finish_hash_join(join, needed),
            Op::Sort { input, keys, bound, slots, .. } => {
                let usage = over(input, self.reads_all(keys.iter().map(|key| &key.expr).chain(bound.iter())))?;
                *slots = usage.among(needed);
                Ok(usage)
            }
            Op::Aggregate { input, grouping, slots } => {
                grouping.aggregates.retain_mut(|aggregate| {
                    needed.contains(aggregate.slot) || aggregate_exprs(aggregate).any(|expr| self.is_volatile(expr))
                });
                let mut reads = self.reads_all(grouping.keys.iter().map(|key| &key.expr));
                grouping
                    .aggregates
                    .iter_mut()
                    .flat_map(aggregate_exprs)
                    .for_each(|expr| self.add_reads(expr, &mut reads));
                let usage = self.finish(input, &reads)?;
                *slots = usage.among(&reads);
                let results = grouping
                    .aggregates
                    .iter()
                    .map(|aggregate| aggregate.slot)
                    .chain(grouping.masks.iter().map(|mask| mask.0));
                Ok(usage.with(&reads, grouping.keys.iter().map(|key| key.slot).chain(results)))
            }
            Op::Window { input, window, slots } => {
                let reads = self.reads_all(window_exprs(window).into_iter().map(|expr| &*expr));
                let usage = over(input, reads.clone())?;
                *slots = usage.among(&needed.union(&reads));
                Ok(usage.with(&reads, window.calls.iter().map(|call| call.slot)))
            }
            Op::Append { inputs } => {
                inputs.iter_mut().try_fold(Usage::default(), |all, input| Ok(all.and(&self.finish(input, needed)?)))
            }
            Op::SetOperation { left, right, slots, .. } => {
                let all = slots.iter().copied().collect();
                Ok(self.finish(left, &all)?.and(&self.finish(right, &all)?))
            }
            Op::Recursive { id, initial, step, slots, .. } => {
                let all = slots.iter().copied().collect();
                Ok(self.finish(initial, &all)?.and(&self.finish(step, &all)?).with(&SlotSet::default(), [*id]))
            }
            Op::Lock { input, rows, recheck } => {
                let mut reads = self.reads_all(recheck.iter());
                reads.extend(rows.iter().flat_map(|(_, row)| row.row_id.into_iter().chain(row.table_oid)));
                rows.iter_mut().for_each(|(_, row)| row.retain(&needed.union(&reads)));
                over(input, reads)
            }
            Op::Modify(modify) => self.finish_modify(modify),
            Op::Columnar { input, slots } | Op::Feed { input, slots } => {
                let usage = self.finish(input, needed)?;
                *slots = usage.among(needed);
                Ok(usage)
            }
        }
    }

    pub(super) fn reads_all<'e>(&self, exprs: impl Iterator<Item = &'e Expr>) -> SlotSet {
        let mut slots = SlotSet::default();
        exprs.for_each(|expr| self.add_reads(expr, &mut slots));
        slots
    }

    fn finish_items(&self, input: &mut Node, items: &[Computed], needed: &SlotSet) -> Result<Usage> {
        let reads = self.reads_all(items.iter().map(|item| &item.expr));
        let own: SlotSet = items.iter().map(|item| item.slot).collect();
        Ok(self.finish(input, &needed.without(&own).union(&reads))?.with(&reads, own.to_vec()))
    }

    fn finish_hash_join(&self, join: &mut HashJoin, needed: &SlotSet) -> Result<Usage> {
        let reads = self.reads_all(join.condition.iter());
        let kept = needed.union(&reads);
        let side = |side: &mut JoinSide| {
            let keys = self.reads_all(side.keys.iter());
            let usage = self.finish(&mut side.input, &kept.union(&keys))?.with(&keys, []);
            side.slots = usage.among(&kept);
            Ok::<_, tarn_types::Error>(usage)
        };
        let (probe, build) = (side(&mut join.probe)?, side(&mut join.build)?);
        join.depends_on = build.free.to_vec();
        Ok(probe.and(&build).with(&reads, []))
    }

    fn finish_modify(&self, modify: &mut ModifyPlan) -> Result<Usage> {
        let mut reads = self.reads_all(modify.recheck.iter().chain(modify.checks.iter().map(|check| &check.condition)));
        for action in modify.actions.iter().chain(modify.on_conflict.iter().flat_map(|conflict| &conflict.update)) {
            let values = action.assignments.iter().map(|assignment| &assignment.1);
            reads.add(
                &self.reads_all(action.condition.iter().chain(action.shared.iter().map(|row| &row.expr)).chain(values)),
            );
        }
        if let Some(returning) = &mut modify.returning {
            reads.add(&self.reads_all(returning.targets.iter().map(|target| &target.expr)));
            returning.old.retain(&reads);
            returning.new.retain(&reads);
        }
        modify.written.retain(&reads);
        modify.on_conflict.iter_mut().for_each(|conflict| conflict.excluded.retain(&reads));
        modify.target.whole = modify.target.whole.filter(|slot| reads.contains(*slot));
        reads.extend(modify.target.slots().chain(modify.source_marker));
        self.finish(&mut modify.input, &reads)?;
        // A change is always at the top of a statement, with nothing outside it to read.
        Ok(Usage::default())
    }
}
