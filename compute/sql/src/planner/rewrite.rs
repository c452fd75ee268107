//! Expands views and single-use CTEs, and notes what a statement must lock and be allowed.

use std::sync::Arc;

use foldhash::HashMap;
use tarn_types::{Oid, Result, bail, err};

use super::Planner;
use super::properties::own_exprs;
use crate::catalog::{Attribute, Privileges, Relation, RelationKind};
use crate::expr::{Callee, Expr, Slot};
use crate::plan::{Access, TableUse};
use crate::query::*;
use crate::walk::{Item, Walk};

/// Views that each use the one before twice would otherwise expand without bound.
const MAX_SLOTS: u32 = 500_000;

/// The role whose privileges apply: a view's owner, or with `None` the current role.
pub(super) type Role = Option<Oid>;

impl Planner<'_> {
    /// Records the slots and the routines that a tree uses.
    pub(super) fn note_uses(&mut self, tree: &mut impl Walk) {
        tree.walk_exprs(|expr| match expr {
            Expr::Column(slot, _) => self.state.used.insert(*slot),
            Expr::Call(call) => {
                if let Callee::Routine(routine) = call.callee {
                    self.state.requirements.routines.push(routine);
                }
            }
            _ => {}
        });
    }

    pub(super) fn rewrite(&mut self, query: &mut Query, role: Role) -> Result<()> {
        self.env.check_interrupts()?;
        if self.state.slots > MAX_SLOTS {
            bail!(STATEMENT_TOO_COMPLEX, "a statement and its views can have at most {MAX_SLOTS} columns in all");
        }
        for mut cte in std::mem::take(&mut query.with) {
            self.rewrite(&mut cte.query, role)?;
            if cte.references == 1
                && !cte.recursive
                && cte.materialized != Some(true)
                && !self.has_effects(&mut cte.query)
            {
                self.state.inlined.insert(cte.id, cte.query);
            } else if cte.references > 0 || cte.query.command() != Command::Select {
                query.with.push(cte);
            }
        }
        for expr in own_exprs(query) {
            self.rewrite_subqueries(expr, role)?;
        }
        match &mut query.body {
            Body::Values(_) => {}
            Body::SetOperation(operation) => {
                self.rewrite(&mut operation.left.query, role)?;
                self.rewrite(&mut operation.right.query, role)?;
            }
            Body::Select(select) => {
                let Select { from, locks, .. } = &mut **select;
                for item in from {
                    item.try_each_source(&mut |source| {
                        let lock = locks.iter().find(|lock| lock.source == source.row).copied();
                        self.rewrite_source(source, lock, role)
                    })?;
                }
            }
            Body::Modify(modify) => {
                for item in &mut modify.from {
                    item.try_each_source(&mut |source| self.rewrite_source(source, None, role))?;
                }
                self.rewrite_target(modify, role)?;
            }
        }
        self.pull_up(query);
        Ok(())
    }

    pub(super) fn rewrite_subqueries(&mut self, expr: &mut Expr, role: Role) -> Result<()> {
        if let Expr::Subquery(subquery) = expr {
            self.rewrite(&mut subquery.query, role)?;
        }
        expr.try_each_child(|child| self.rewrite_subqueries(child, role))
    }

    fn rewrite_source(&mut self, source: &mut Source, lock: Option<RowLock>, role: Role) -> Result<()> {
        match &mut source.kind {
            SourceKind::Relation { oid, .. } => {
                let relation = self.catalog.relation(*oid)?;
                self.complete_columns(source, relation);
                self.require(relation, role, Privileges::SELECT, self.columns_read(source).unwrap_or_default());
                if let Some(lock) = lock {
                    self.note_row_lock(relation, lock, role)?;
                }
                let usage = if lock.is_some() { TableUse::LockRows } else { TableUse::Read };
                self.state.requirements.locks.push((relation.oid, usage));
                match (&relation.view, relation.kind) {
                    (Some(_), RelationKind::View) => self.expand_view(source, relation, lock),
                    (Some(view), _) if !view.populated => Err(err!(
                        OBJECT_NOT_IN_PREREQUISITE_STATE,
                        "materialized view \"{}\" has not been populated",
                        relation.name
                    )
                    .hint("Use the REFRESH MATERIALIZED VIEW command.")),
                    _ => {
                        let commands = [Command::Select].into_iter().chain(lock.map(|_| Command::Update));
                        self.guard(source, relation, &commands.collect::<Vec<_>>(), role)
                    }
                }
            }
            SourceKind::Subquery(query) => {
                lock.map_or(Ok(()), |lock| lock_all(query, lock))?;
                self.rewrite(query, role)
            }
            SourceKind::Cte { id, .. } => {
                if let Some(query) = self.state.inlined.remove(id) {
                    adopt(source, query);
                }
                Ok(())
            }
            SourceKind::Functions { .. } | SourceKind::Transition { .. } => Ok(()),
        }
    }

    fn note_row_lock(&mut self, relation: &Relation, lock: RowLock, role: Role) -> Result<()> {
        if matches!(relation.kind, RelationKind::Sequence | RelationKind::MaterializedView) {
            bail!(WRONG_OBJECT_TYPE, "cannot lock rows in {} \"{}\"", relation.noun(), relation.name);
        }
        self.require(relation, role, Privileges::UPDATE, Vec::new());
        if !relation.is_temporary() {
            self.state.requirements.writes.get_or_insert(match lock.strength {
                LockStrength::KeyShare => "SELECT FOR KEY SHARE",
                LockStrength::Share => "SELECT FOR SHARE",
                LockStrength::NoKeyUpdate => "SELECT FOR NO KEY UPDATE",
                LockStrength::Update => "SELECT FOR UPDATE",
            });
        }
        Ok(())
    }

    pub(super) fn require(&mut self, relation: &Relation, role: Role, privilege: Privileges, columns: Vec<Attribute>) {
        self.state.requirements.accesses.push(Access { relation: relation.oid, role, privilege, columns });
    }

    /// The columns that the statement reads, or `None` if it reads nothing of the source.
    pub(super) fn columns_read(&self, source: &Source) -> Option<Vec<Attribute>> {
        let used = &self.state.used;
        let read = source.columns.iter().filter(|column| used.contains(source.row) || used.contains(column.slot));
        let mut columns: Vec<Attribute> = read.filter_map(|column| Some(column.origin?.1)).collect();
        // A system column needs the privilege on the whole row.
        columns.extend((used.contains(source.row_id()) || used.contains(source.table_oid())).then_some(0));
        (!columns.is_empty()).then_some(columns)
    }

    /// Makes the source list today's columns: a stored query may be older than some.
    pub(super) fn complete_columns(&mut self, source: &mut Source, relation: &Relation) {
        let attributes = source.columns.iter().map(|column| column.origin.map(|origin| origin.1));
        if attributes.eq(relation.live_columns().map(|column| Some(column.attribute))) {
            return;
        }
        let output = |column: &crate::catalog::Column| {
            let slot = source.attribute(column.attribute).map_or_else(|| self.new_slot(), |known| known.slot);
            Output { slot, name: column.name.clone(), ty: column.ty, origin: Some((relation.oid, column.attribute)) }
        };
        source.columns = relation.live_columns().map(output).collect();
    }

    /// Runs an expansion of a view or a policy, which must not lead back to the same relation.
    pub(super) fn expanding<T>(
        &mut self,
        relation: &Relation,
        expand: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        if self.state.expanding.contains(&relation.oid) {
            let what = if relation.kind == RelationKind::View { "rules" } else { "policy" };
            bail!(
                INVALID_OBJECT_DEFINITION,
                "infinite recursion detected in {what} for relation \"{}\"",
                relation.name
            );
        }
        self.state.expanding.push(relation.oid);
        let result = expand(self)?;
        self.state.expanding.pop();
        Ok(result)
    }

    pub(super) fn view_query(&mut self, view: &Relation) -> Result<Query> {
        Ok(self.instantiate(&view.view.as_ref().ok_or_else(crate::ast::malformed)?.query))
    }

    pub(super) fn expand_view(
        &mut self,
        source: &mut Source,
        view: &Arc<Relation>,
        lock: Option<RowLock>,
    ) -> Result<()> {
        let mut query = self.view_query(view)?;
        self.note_uses(&mut query);
        lock.map_or(Ok(()), |lock| lock_all(&mut query, lock))?;
        self.expanding(view, |planner| planner.rewrite(&mut query, role_inside(view)))?;
        if view.flag("security_barrier") {
            self.state.barriers.insert(source.row);
        }
        adopt(source, query);
        Ok(())
    }
}

pub(super) fn role_inside(view: &Relation) -> Role {
    (!view.flag("security_invoker")).then_some(view.owner)
}

/// Makes a query the content of a source, writing to the source's slots.
fn adopt(source: &mut Source, mut query: Query) {
    let renamed: HashMap<Slot, Slot> =
        query.columns.iter().zip(&source.columns).map(|(own, new)| (own.slot, new.slot)).collect();
    query.walk(&mut |item| {
        if let Item::Slot(slot) | Item::Expr(Expr::Column(slot, _)) = item {
            *slot = renamed.get(slot).copied().unwrap_or(*slot);
        }
    });
    source.kind = SourceKind::Subquery(Box::new(query));
}

/// Locking a subquery locks every table in it.
fn lock_all(query: &mut Query, lock: RowLock) -> Result<()> {
    match &mut query.body {
        Body::Select(select) => {
            select.check_lockable(lock.strength)?;
            let mut sources = Vec::new();
            select.from.iter().for_each(|item| item.each_source(&mut |source| sources.push(source.row)));
            sources.into_iter().for_each(|source| select.add_lock(RowLock { source, ..lock }));
            Ok(())
        }
        Body::SetOperation(_) => {
            bail!(FEATURE_NOT_SUPPORTED, "{} is not allowed with UNION/INTERSECT/EXCEPT", lock.strength.keywords())
        }
        Body::Values(_) | Body::Modify(_) => Ok(()),
    }
}
