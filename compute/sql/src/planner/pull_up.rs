//! Merges simple subqueries in FROM into the query around them, so that their tables join in any order.

use foldhash::HashMap;
use tarn_types::{Type, oid};

use super::Planner;
use super::properties::{own_slots, substitute};
use crate::expr::{Expr, Row, Slot};
use crate::query::*;
use crate::walk::Walk;

/// A column's expression is copied to each use, which must not grow without bound as subqueries nest.
const MAX_COPIED_PARTS: usize = 200;

#[derive(Default)]
struct Merged {
    definitions: HashMap<Slot, Expr>,
    locks: Vec<RowLock>,
}

impl Planner<'_> {
    pub(super) fn pull_up(&mut self, query: &mut Query) {
        let mut merged = Merged::default();
        match &mut query.body {
            Body::Select(select) => {
                merged.locks = std::mem::take(&mut select.locks);
                select.from.iter_mut().for_each(|item| self.pull_up_item(item, false, &mut merged));
                select.locks = std::mem::take(&mut merged.locks);
            }
            Body::Modify(modify) if modify.command != Command::Insert => {
                let nullable = modify.actions.iter().any(|action| action.when == Match::TargetOnly);
                modify.from.iter_mut().for_each(|item| self.pull_up_item(item, nullable, &mut merged));
            }
            _ => {}
        }
        if !merged.definitions.is_empty() {
            substitute(query, &merged.definitions);
        }
    }

    fn pull_up_item(&mut self, item: &mut FromItem, nullable: bool, merged: &mut Merged) {
        let source = match item {
            FromItem::Join(join) => {
                self.pull_up_item(&mut join.left, nullable || join.kind.keeps_right(), merged);
                return self.pull_up_item(&mut join.right, nullable || join.kind.keeps_left(), merged);
            }
            FromItem::Source(source) => source,
        };
        let is_locked = merged.locks.iter().any(|lock| lock.source == source.row);
        let whole = self.state.used.contains(source.row).then(|| whole_row(source));
        let (row, is_barrier) = (source.row, self.state.barriers.contains(source.row));
        let SourceKind::Subquery(query) = &mut source.kind else { return };
        let is_whole =
            query.with.is_empty() && query.order_by.is_empty() && query.limit.is_none() && query.offset.is_none();
        let Body::Select(select) = &mut query.body else { return };
        // A lateral subquery may read the columns of one that was merged before it.
        substitute(&mut select.targets, &merged.definitions);
        if is_barrier
            || !is_whole
            || !self.is_simple(select, is_locked)
            || nullable && (whole.is_some() || !passes_nulls(select))
        {
            return;
        }
        let Select { targets, from, filter, locks, .. } = std::mem::take(&mut **select);
        merged.definitions.extend(targets.into_iter().map(|target| (target.slot, target.expr)));
        if let Some(mut whole) = whole {
            substitute(&mut whole, &merged.definitions);
            merged.definitions.insert(row, whole);
        }
        merged.locks.extend(locks);
        let join = |left, right, on| {
            FromItem::Join(Box::new(Join {
                kind: JoinKind::Inner,
                left,
                right,
                on,
                using: Vec::new(),
                spelling: Default::default(),
            }))
        };
        let tables = from.into_iter().reduce(|left, right| join(left, right, None)).unwrap_or_else(|| unit(row));
        *item = if filter.is_some() { join(tables, unit(row), filter) } else { tables };
    }

    fn is_simple(&self, select: &mut Select, is_locked: bool) -> bool {
        let is_small = |target: &mut Computed| {
            let mut parts = 0;
            target.expr.walk_exprs(|_| parts += 1);
            parts <= MAX_COPIED_PARTS
        };
        select.check_lockable(LockStrength::Update).is_ok()
            && (select.locks.is_empty() || is_locked)
            && select.targets.iter_mut().all(is_small)
            && !self.has_effects(&mut select.targets)
    }
}

/// Whether each output is NULL when an outer join makes the subquery's tables NULL.
fn passes_nulls(select: &Select) -> bool {
    let own = own_slots(select);
    select.targets.iter().all(|target| matches!(target.expr.unlabelled(), Expr::Column(slot, _) if own.contains(*slot)))
}

/// A source of one row and no columns, which a join ignores.
fn unit(row: Slot) -> FromItem {
    let kind = SourceKind::Subquery(Box::new(Query::new(Body::Values(vec![Vec::new()]), Vec::new())));
    let (name, columns) = (arcstr::ArcStr::new(), Vec::new());
    let source =
        Source { kind, name, aliased: false, column_aliases: 0, columns, row, row_type: oid::INVALID, lateral: false };
    FromItem::Source(Box::new(source))
}

pub(super) fn is_unit(source: &Source) -> bool {
    source.row_type == oid::INVALID
}

/// A source's columns as one value.
pub(super) fn whole_row(source: &Source) -> Expr {
    let (fields, ty) = (source.columns.iter().map(Output::expr).collect(), Type::of(source.row_type));
    let names = source.columns.iter().filter(|_| ty.oid == oid::RECORD).map(|column| column.name.clone()).collect();
    Expr::Row(Box::new(Row { fields, attributes: Vec::new(), names, ty }))
}
