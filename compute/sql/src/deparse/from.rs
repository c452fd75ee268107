//! Prints a FROM clause.

use arcstr::ArcStr;

use super::columns::{Naming, key_of};
use super::{HALF_STEP, Meaning, Printer, class_identity, class_name, qualified_name, type_name};
use crate::expr::{Expr, Slot};
use crate::query::*;

impl<'a> Printer<'a> {
    pub(super) fn source_name(&self, row: Slot) -> ArcStr {
        if let Some(Meaning::Row(name)) = self.slots.get(&row) { name.clone() } else { ArcStr::new() }
    }

    fn naming<T>(&self, item: &T) -> Naming {
        self.namings.get(&key_of(item)).cloned().unwrap_or_default()
    }

    pub(super) fn sources(&mut self, keyword: &str, from: &'a [FromItem]) {
        for (position, item) in from.iter().enumerate() {
            if position == 0 {
                self.clause(keyword, 2)
            } else {
                self.push(", ")
            }
            let text = self.capture(|printer| printer.item(item));
            self.own_line(&text, position == 0);
        }
    }

    fn item(&mut self, item: &'a FromItem) {
        let join = match item {
            FromItem::Source(source) => return self.source(source),
            FromItem::Join(join) => &**join,
        };
        let naming = self.naming(join);
        self.slots.extend(naming.inside);
        self.open_joins.push(key_of(join));
        self.enclosed(!self.pretty || !naming.name.is_empty(), |printer| printer.join(join, &naming.using));
        self.open_joins.pop();
        self.slots.extend(naming.outside);
        if !naming.name.is_empty() {
            self.push(" ");
            self.name(&naming.name);
        }
        if naming.needs_aliases {
            self.name_list(&naming.columns);
        }
    }

    fn name_list(&mut self, names: &[ArcStr]) {
        self.enclosed(true, |printer| printer.list(names, ", ", |printer, name| printer.name(name)));
    }

    fn join(&mut self, join: &'a Join, using: &[ArcStr]) {
        self.item(&join.left);
        let keyword = match join.kind {
            JoinKind::Inner if join.on.is_none() => " CROSS JOIN ",
            JoinKind::Inner => " JOIN ",
            JoinKind::Left => " LEFT JOIN ",
            JoinKind::Right => " RIGHT JOIN ",
            JoinKind::Full => " FULL JOIN ",
        };
        self.clause(keyword, HALF_STEP);
        let is_bare_join = matches!(&join.right, FromItem::Join(inner) if inner.spelling.alias.is_none());
        self.enclosed(self.pretty && is_bare_join, |printer| printer.item(&join.right));
        match &join.on {
            Some(_) if !using.is_empty() => {
                self.push(" USING ");
                self.name_list(using);
                if let Some(alias) = &join.spelling.using_alias {
                    self.push(" AS ");
                    self.name(alias);
                }
            }
            Some(on) => {
                self.push(" ON ");
                self.operation(|printer| printer.outermost(on));
            }
            None if join.kind != JoinKind::Inner => self.push(" ON TRUE"),
            None => {}
        }
    }

    pub(super) fn source(&mut self, source: &'a Source) {
        let Naming { name, columns, needs_aliases, .. } = self.naming(source);
        self.push(if source.lateral { "LATERAL " } else { "" });
        let own_name = match &source.kind {
            SourceKind::Relation { oid, only } => {
                let (schema, own_name) = class_identity(self.env, *oid).unwrap_or_default();
                let visible = class_name(self.env, *oid).filter(|_| self.ctes.iter().all(|cte| cte != own_name));
                self.push(if *only { "ONLY " } else { "" });
                self.push(&visible.unwrap_or_else(|| qualified_name(self.env, schema, own_name)));
                own_name
            }
            SourceKind::Subquery(query) => {
                // The query's columns share their slots with the source's.
                let outer: Vec<_> =
                    source.columns.iter().filter_map(|column| self.slots.remove_entry(&column.slot)).collect();
                self.enclosed(true, |printer| printer.query(query, None, true));
                self.slots.extend(outer);
                ""
            }
            SourceKind::Functions { calls, ordinality } => {
                self.functions(source, calls);
                self.push(if *ordinality { " WITH ORDINALITY" } else { "" });
                ""
            }
            SourceKind::Cte { name, .. } => {
                self.name(name);
                name
            }
            SourceKind::Transition { .. } => "",
        };
        if source.aliased || needs_aliases || name != own_name {
            self.push(" ");
            self.name(&name);
        }
        match &source.kind {
            SourceKind::Functions { calls, ordinality: false }
                if matches!(calls[..], [TableFunction { defined: true, .. }]) =>
            {
                self.definitions(&source.columns, &columns);
            }
            _ if needs_aliases => self.name_list(&columns),
            _ => {}
        }
    }

    fn definitions(&mut self, columns: &[Output], names: &[ArcStr]) {
        self.enclosed(true, |printer| {
            printer.list(columns.iter().zip(names), ", ", |printer, (column, name)| {
                printer.name(name);
                printer.push(&format!(" {}", type_name(printer.env, column.ty, true)));
            });
        });
    }

    fn functions(&mut self, source: &'a Source, calls: &'a [TableFunction]) {
        let names: Vec<ArcStr> = source.columns.iter().map(|column| column.name.clone()).collect();
        let unnested = |call: &'a TableFunction| match &call.expr {
            Expr::Call(inner) if !call.defined && inner.builtin().is_some_and(|function| function.name == "unnest") => {
                inner.args.first()
            }
            _ => None,
        };
        if let [only] = calls
            && (!only.defined || only.width == source.columns.len())
        {
            return self.function_like(&only.expr);
        }
        if let Some(arrays) = calls.iter().map(unnested).collect::<Option<Vec<_>>>() {
            self.push("UNNEST");
            return self.enclosed(true, |printer| printer.exprs(arrays));
        }
        let mut first = 0;
        self.push("ROWS FROM(");
        self.list(calls, ", ", |printer, call| {
            printer.function_like(&call.expr);
            if call.defined {
                printer.push(" AS ");
                printer.definitions(&source.columns[first..first + call.width], &names[first..]);
            }
            first += call.width;
        });
        self.push(")");
    }

    /// Only what looks like a call can stand in FROM.
    fn function_like(&mut self, expr: &'a Expr) {
        if super::definition::looks_like_call(expr) {
            return self.expr(expr);
        }
        self.push("CAST(");
        self.outermost(expr);
        self.push(&format!(" AS {})", type_name(self.env, expr.ty(), true)));
    }
}
