//! Prints INSERT, UPDATE, DELETE and MERGE, as the body of a routine may hold them.

use arcstr::ArcStr;

use super::{Meaning, Printer, STEP};
use crate::catalog::Attribute;
use crate::expr::Expr;
use crate::query::*;

impl<'a> Printer<'a> {
    pub(super) fn declare_modify(&mut self, modify: &'a Modify) -> usize {
        let name = self.take_source_name(&modify.target);
        self.declare_as(&modify.target, &name);
        if let Some(conflict) = &modify.on_conflict {
            self.declare_as(&conflict.excluded, &"excluded".into());
        }
        if let Some(returning) = &modify.returning {
            self.declare_as(&returning.current, &self.source_name(modify.target.row));
            self.declare_as(&returning.old, &returning.old.name);
            self.declare_as(&returning.new, &returning.new.name);
            self.slots.insert(returning.action, Meaning::Text("MERGE_ACTION()".to_owned()));
        }
        let actions = modify.actions.iter().chain(modify.on_conflict.iter().flat_map(|conflict| &conflict.update));
        self.slots
            .extend(actions.flat_map(|action| &action.shared).map(|shared| (shared.slot, Meaning::Expr(&shared.expr))));
        if modify.command == Command::Insert { 1 } else { 1 + self.declare_from(&modify.from) }
    }

    pub(super) fn modify(&mut self, modify: &'a Modify, titles: &[ArcStr]) {
        let (target, first) = (&modify.target, modify.actions.first());
        match (modify.command, first) {
            (Command::Insert, Some(action)) => self.insert(modify, action),
            (Command::Update, Some(action)) => {
                self.begin("UPDATE ");
                self.source(target);
                self.assignments(target, action);
                self.sources(" FROM ", &modify.from);
                self.filter(" WHERE ", modify.filter.as_ref(), 1);
            }
            (Command::Delete, _) => {
                self.begin("DELETE FROM ");
                self.source(target);
                self.sources(" USING ", &modify.from);
                self.filter(" WHERE ", modify.filter.as_ref(), 1);
            }
            _ => self.merge(modify),
        }
        if let Some(returning) = &modify.returning {
            self.clause(" RETURNING", 1);
            self.targets(&returning.targets, titles, false);
        }
    }

    /// The column, or the part of it, that is assigned. Returns the value that it is given.
    fn place(&mut self, target: &Source, attribute: Attribute, mut value: &'a Expr) -> &'a Expr {
        let relation = target.relation().and_then(|oid| self.env.catalog().find_relation(oid));
        self.name(relation.map_or("", |relation| &relation.column(attribute).name));
        loop {
            let store = match value {
                Expr::Cast(cast) if let Expr::Store(store) = &cast.input => store,
                Expr::Store(store) => store,
                _ => return value,
            };
            match &store.place {
                Expr::Field(field) => self.field_name(field),
                Expr::Subscript(subscript) => self.subscripts(subscript),
                _ => {}
            }
            value = &store.value;
        }
    }

    fn assignments(&mut self, target: &Source, action: &'a Action) {
        self.push(" SET ");
        self.list(&action.assignments, ", ", |printer, (attribute, value)| {
            let value = printer.place(target, *attribute, value);
            printer.push(" = ");
            printer.outermost(value);
        });
    }

    /// Prints the column list of an insertion, and returns the values.
    fn inserted(&mut self, target: &Source, action: &'a Action) -> Vec<&'a Expr> {
        let mut values = Vec::new();
        if !action.assignments.is_empty() {
            self.push(" (");
            self.list(&action.assignments, ", ", |printer, (attribute, value)| {
                values.push(printer.place(target, *attribute, value))
            });
            self.push(")");
        }
        self.push(match action.overriding {
            Overriding::No => "",
            Overriding::System => " OVERRIDING SYSTEM VALUE",
            Overriding::User => " OVERRIDING USER VALUE",
        });
        values
    }

    fn single_row(&mut self, values: Vec<&'a Expr>, keyword: &str, extra: i32) {
        if values.is_empty() {
            return self.push(" DEFAULT VALUES");
        }
        self.clause(keyword, extra);
        self.enclosed(true, |printer| printer.list(values, ", ", Self::outermost));
    }

    fn insert(&mut self, modify: &'a Modify, action: &'a Action) {
        let target = &modify.target;
        self.begin("INSERT INTO ");
        self.push(&target.relation().and_then(|oid| super::class_name(self.env, oid)).unwrap_or_default());
        if target.aliased {
            self.push(" AS ");
            self.name(&self.source_name(target.row));
        }
        let values = self.inserted(target, action);
        match &modify.from[..] {
            [FromItem::Source(source)] if let SourceKind::Subquery(query) = &source.kind => {
                self.push(" ");
                match &query.body {
                    Body::Values(rows) if query.with.is_empty() && query.limit.is_none() && query.offset.is_none() => {
                        self.push("VALUES ");
                        self.rows(rows);
                    }
                    _ => self.query(query, None, false),
                }
            }
            _ => self.single_row(values, "VALUES ", 2),
        }
        if let Some(conflict) = &modify.on_conflict {
            self.on_conflict(target, conflict);
        }
    }

    fn on_conflict(&mut self, target: &Source, conflict: &'a OnConflict) {
        self.push(" ON CONFLICT");
        match &conflict.arbiter {
            Arbiter::Any => {}
            Arbiter::Constraint(name) => {
                self.push(" ON CONSTRAINT ");
                self.name(name);
            }
            Arbiter::Inferred { keys, predicate } => {
                let table = target.relation().and_then(|oid| self.env.catalog().find_relation(oid));
                let outer = (self.qualify, self.subject);
                (self.qualify, self.subject) = (false, table.map(|table| &**table));
                let is_column = |key: &Expr| matches!(key, Expr::Column(..) | Expr::Attribute(..));
                self.enclosed(true, |p| p.list(keys, ", ", |p, key| p.enclosed(!is_column(key), |p| p.outermost(key))));
                self.filter(" WHERE ", predicate.as_ref(), 1);
                (self.qualify, self.subject) = outer;
            }
        }
        let Some(update) = &conflict.update else { return self.push(" DO NOTHING") };
        self.qualify = true;
        self.push(" DO UPDATE");
        self.assignments(target, update);
        self.filter(" WHERE ", update.condition.as_ref(), 1);
    }

    fn merge(&mut self, modify: &'a Modify) {
        self.begin("MERGE INTO ");
        self.source(&modify.target);
        self.sources(" USING ", &modify.from);
        self.filter(" ON ", modify.filter.as_ref(), 2);
        for action in &modify.actions {
            let when = match action.when {
                Match::Both => " WHEN MATCHED",
                Match::SourceOnly => " WHEN NOT MATCHED",
                Match::TargetOnly => " WHEN NOT MATCHED BY SOURCE",
            };
            self.clause(when, 2);
            self.filter(" AND ", action.condition.as_ref(), 3);
            self.clause(" THEN ", 3);
            self.push(if action.command == Command::Select { "DO NOTHING" } else { action.command.keyword() });
            match action.command {
                Command::Update => self.assignments(&modify.target, action),
                Command::Insert => {
                    let values = self.inserted(&modify.target, action);
                    self.single_row(values, " VALUES ", STEP / 2);
                }
                _ => {}
            }
        }
    }
}
