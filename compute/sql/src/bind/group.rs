//! GROUP BY, and the rule that later clauses see only its keys and aggregates.

use tarn_types::{Result, bail, err};

use super::scope::SlotKind;
use super::select::Targets;
use super::{Binder, Clause};
use crate::ast::{self, CoercionForm, GroupingSetKind, NodeEnum, NodeExt};
use crate::expr::{Expr, Slot};
use crate::query::{Computed, GroupItem, Grouping, Select, Source};
use crate::walk::Walk;

const MAX_GROUPING_SETS: usize = 4096;

impl Binder<'_> {
    pub(super) fn group_clause(&mut self, node: &ast::SelectStmt, targets: &mut Targets) -> Result<Grouping> {
        let mut grouping = Grouping { distinct: node.group_distinct, ..Grouping::default() };
        for item in &node.group_clause {
            let item = self.group_item(item.required()?, targets, &mut grouping.keys)?;
            grouping.clause.push(item);
        }
        grouping.sets = vec![Vec::new()];
        for item in &grouping.clause {
            let choices = expand(item)?;
            check_set_count(grouping.sets.len() * choices.len())?;
            let extend =
                |set: &Vec<usize>| choices.iter().map(|choice| [&set[..], choice].concat()).collect::<Vec<_>>();
            grouping.sets = grouping.sets.iter().flat_map(extend).collect();
        }
        for set in &mut grouping.sets {
            set.sort_unstable();
            set.dedup();
        }
        if grouping.distinct {
            grouping.sets.sort();
            grouping.sets.dedup();
        }
        Ok(grouping)
    }

    fn group_item(&mut self, node: &NodeEnum, targets: &mut Targets, keys: &mut Vec<Computed>) -> Result<GroupItem> {
        self.env.check_interrupts()?;
        let mut items = |nodes: &[ast::Node]| -> Result<Vec<GroupItem>> {
            nodes.iter().map(|node| self.group_item(node.required()?, targets, keys)).collect()
        };
        Ok(match node {
            NodeEnum::GroupingSet(set) => match set.kind() {
                GroupingSetKind::GroupingSetRollup => GroupItem::Rollup(items(&set.content)?),
                GroupingSetKind::GroupingSetCube if set.content.len() > 12 => {
                    bail!(TOO_MANY_COLUMNS, "CUBE is limited to 12 elements")
                }
                GroupingSetKind::GroupingSetCube => GroupItem::Cube(items(&set.content)?),
                GroupingSetKind::GroupingSetSets => GroupItem::Sets(items(&set.content)?),
                _ => GroupItem::Keys(Vec::new()),
            },
            NodeEnum::RowExpr(row) if row.row_format() == CoercionForm::CoerceImplicitCast => {
                GroupItem::Keys(items(&row.args)?.iter().flat_map(keys_of).copied().collect())
            }
            _ => GroupItem::Keys(vec![
                self.group_key(node, targets, keys).map_err(|error| error.at(ast::location(node)))?,
            ]),
        })
    }

    fn group_key(&mut self, node: &NodeEnum, targets: &mut Targets, keys: &mut Vec<Computed>) -> Result<usize> {
        let expr = match self.output_named_by(node, targets, "GROUP BY")? {
            Some(index) => {
                self.settle_target(targets, index)?;
                let expr = targets.computed[index].expr.clone();
                if self.reads(&expr, |kind| *kind == SlotKind::Aggregate) {
                    bail!(GROUPING_ERROR, "aggregate functions are not allowed in GROUP BY");
                } else if self.reads(&expr, |kind| *kind == SlotKind::Window) {
                    bail!(WINDOWING_ERROR, "window functions are not allowed in GROUP BY");
                }
                expr
            }
            None => self.expression(node, Clause::GroupBy).and_then(|expr| self.settle(expr))?,
        };
        self.require_equality(expr.ty().oid)?;
        Ok(keys.iter().position(|key| key.expr == expr).unwrap_or_else(|| {
            keys.push(Computed { slot: self.new_slot(), expr });
            keys.len() - 1
        }))
    }

    /// Makes everything that is evaluated after grouping read the keys' slots.
    pub(super) fn apply_grouping(&mut self, select: &mut Select, mut grouping: Grouping) -> Result<()> {
        grouping.aggregates = std::mem::take(&mut self.level().aggregates);
        for (slot, arguments, location) in std::mem::take(&mut self.level().masks) {
            let key_of = |argument: &Expr| grouping.keys.iter().position(|key| key.expr == *argument);
            let keys = arguments.iter().map(key_of).collect::<Option<Vec<_>>>().ok_or_else(|| {
                err!(GROUPING_ERROR, "arguments to GROUPING must be grouping expressions of the associated query level")
                    .at(location)
            })?;
            grouping.masks.push((slot, keys));
        }
        let mut sources = Vec::new();
        select.from.iter().for_each(|item| item.each_source(&mut |source| sources.push(source)));
        let mut aggregates = std::mem::take(&mut grouping.aggregates);
        let mut exprs: Vec<&mut Expr> = select.targets.iter_mut().map(|target| &mut target.expr).collect();
        exprs.extend(&mut select.having);
        for window in &mut select.windows {
            exprs.extend(window.partition_by.iter_mut().chain(window.order_by.iter_mut().map(|key| &mut key.expr)));
            exprs.extend(window.calls.iter_mut().flat_map(|call| call.call.args.iter_mut().chain(&mut call.filter)));
        }
        for aggregate in aggregates.iter_mut().filter(|aggregate| aggregate.within_group) {
            let direct = aggregate.call.args.len() - aggregate.order_by.len();
            exprs.extend(&mut aggregate.call.args[..direct]);
        }
        for expr in exprs {
            self.regroup(expr, true, &mut grouping, &sources)?;
        }
        select.grouping = Some(Grouping { aggregates, ..grouping });
        Ok(())
    }

    fn regroup(&mut self, expr: &mut Expr, top: bool, grouping: &mut Grouping, sources: &[&Source]) -> Result<()> {
        if (top || !matches!(expr, Expr::Const(_) | Expr::Param(..)))
            && let Some(key) = grouping.keys.iter().find(|key| key.expr == *expr)
        {
            *expr = key.column();
            return Ok(());
        }
        match expr {
            Expr::Column(..) => return self.regroup_column(expr, false, grouping, sources),
            Expr::Subquery(subquery) => {
                let mut result = Ok(());
                subquery.query.walk_exprs(|inner| {
                    if result.is_ok() {
                        result = self.regroup_column(inner, true, grouping, sources);
                    }
                });
                result?;
            }
            _ => {}
        }
        expr.try_each_child(|child| self.regroup(child, false, grouping, sources))
    }

    fn regroup_column(
        &mut self,
        expr: &mut Expr,
        nested: bool,
        grouping: &mut Grouping,
        sources: &[&Source],
    ) -> Result<()> {
        let Expr::Column(slot, _) = *expr else { return Ok(()) };
        let info = self.slots[slot.index()].clone();
        let SlotKind::Source(table, column) = info.kind else { return Ok(()) };
        if info.level != self.depth() {
            return Ok(());
        }
        if let Some(key) = grouping.keys.iter().find(|key| key.expr == *expr) {
            *expr = key.column();
            return Ok(());
        }
        let Some(primary_key) = self.grouped_primary_key(slot, grouping, sources) else {
            let error = match nested {
                true => err!(GROUPING_ERROR, "subquery uses ungrouped column \"{table}.{column}\" from outer query"),
                false => err!(
                    GROUPING_ERROR,
                    "column \"{table}.{column}\" must appear in the GROUP BY clause or be used in an aggregate function"
                ),
            };
            return Err(error.at(info.location));
        };
        grouping.relies_on.push(primary_key);
        grouping.sets.iter_mut().for_each(|set| set.push(grouping.keys.len()));
        let key = Computed { slot: self.new_slot(), expr: expr.clone() };
        *expr = key.column();
        grouping.keys.push(key);
        Ok(())
    }

    /// The primary key of a column's table, if every grouping set includes it and so determines the column.
    fn grouped_primary_key(&self, slot: Slot, grouping: &Grouping, sources: &[&Source]) -> Option<tarn_types::Oid> {
        let has = |source: &&&Source| {
            source.columns.iter().any(|c| c.slot == slot) || (source.row..=source.table_oid()).contains(&slot)
        };
        let source = sources.iter().find(has)?;
        let (constraint, index) = self.env.catalog().find_relation(source.relation()?)?.primary_key()?;
        let is_grouped = |attribute| {
            let column = source.attribute(attribute).map(|column| column.expr());
            grouping.sets.iter().all(|set| set.iter().any(|key| Some(&grouping.keys[*key].expr) == column.as_ref()))
        };
        (!constraint.timing.deferrable && index.attributes()?.into_iter().all(is_grouped)).then_some(constraint.oid)
    }
}

fn keys_of(item: &GroupItem) -> &[usize] {
    if let GroupItem::Keys(keys) = item { keys } else { &[] }
}

/// The grouping sets that one item offers.
fn expand(item: &GroupItem) -> Result<Vec<Vec<usize>>> {
    let chosen = |items: &[GroupItem], keep: &dyn Fn(usize) -> bool| -> Vec<usize> {
        items
            .iter()
            .enumerate()
            .filter(|(index, _)| keep(*index))
            .flat_map(|(_, item)| keys_of(item))
            .copied()
            .collect()
    };
    let mut sets = Vec::new();
    match item {
        GroupItem::Keys(keys) => sets.push(keys.clone()),
        GroupItem::Rollup(items) => {
            check_set_count(items.len())?;
            sets.extend((0..=items.len()).rev().map(|count| chosen(items, &|index| index < count)));
        }
        GroupItem::Cube(items) => {
            sets.extend((0..1usize << items.len()).rev().map(|mask| chosen(items, &|index| mask >> index & 1 == 1)))
        }
        GroupItem::Sets(items) => {
            for item in items {
                sets.extend(expand(item)?);
                check_set_count(sets.len())?;
            }
        }
    }
    Ok(sets)
}

fn check_set_count(count: usize) -> Result<()> {
    if count > MAX_GROUPING_SETS {
        bail!(STATEMENT_TOO_COMPLEX, "too many grouping sets present (maximum {MAX_GROUPING_SETS})");
    }
    Ok(())
}
