//! Names a query's sources and their columns, and prints its FROM clause.

use arcstr::ArcStr;

use super::{HALF_STEP, Meaning, Printer, class_identity, class_name, qualified_name, type_name};
use crate::expr::{Expr, Slot};
use crate::query::*;

/// The name itself if it is free, or else with the first free number after it.
fn unused(name: &ArcStr, taken: &[ArcStr]) -> ArcStr {
    let numbered = (1..=taken.len()).map(|number| arcstr::format!("{name}_{number}"));
    [name.clone()].into_iter().chain(numbered).find(|name| !taken.contains(name)).unwrap_or_default()
}

impl<'a> Printer<'a> {
    pub(super) fn declare_from(&mut self, from: &'a [FromItem]) -> usize {
        let mut sources = Vec::new();
        from.iter().for_each(|item| item.each_source(&mut |source| sources.push(source)));
        sources.iter().for_each(|source| self.declare_source(source));
        sources.len()
    }

    pub(super) fn declare_source(&mut self, source: &Source) {
        let current =
            source.relation().and_then(|oid| self.env.catalog().find_relation(oid)).filter(|_| !source.aliased);
        let name = unused(current.map_or(&source.name, |relation| &relation.name), &self.names);
        self.names.push(name.clone());
        self.declare_as(source, &name);
    }

    pub(super) fn declare_as(&mut self, source: &Source, name: &ArcStr) {
        let mut taken = Vec::new();
        for (position, column) in source.columns.iter().enumerate() {
            let title = unused(
                &self
                    .natural_name(source, position)
                    .filter(|_| position >= source.column_aliases)
                    .unwrap_or(column.name.clone()),
                &taken,
            );
            taken.push(title.clone());
            self.slots.insert(column.slot, Meaning::Column(name.clone(), title));
        }
        self.slots.insert(source.row, Meaning::Row(name.clone()));
        self.slots.insert(source.row_id(), Meaning::Column(name.clone(), "ctid".into()));
        self.slots.insert(source.table_oid(), Meaning::Column(name.clone(), "tableoid".into()));
    }

    /// What a column is called today where it comes from, if that is a relation.
    fn natural_name(&self, source: &Source, position: usize) -> Option<ArcStr> {
        let relation = self.env.catalog().find_relation(source.relation()?)?;
        Some(relation.column(source.columns[position].origin?.1))
            .filter(|column| !column.dropped)
            .map(|column| column.name.clone())
    }

    pub(super) fn source_name(&self, row: Slot) -> ArcStr {
        if let Some(Meaning::Row(name)) = self.slots.get(&row) { name.clone() } else { ArcStr::new() }
    }

    fn column_names(&self, source: &Source) -> Vec<ArcStr> {
        let name = |column: &Output| {
            if let Some(Meaning::Column(_, name)) = self.slots.get(&column.slot) {
                name.clone()
            } else {
                column.name.clone()
            }
        };
        source.columns.iter().map(name).collect()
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

    pub(super) fn item(&mut self, item: &'a FromItem) {
        match item {
            FromItem::Source(source) => self.source(source),
            FromItem::Join(join) => self.operation(|printer| printer.join(join)),
        }
    }

    fn join(&mut self, join: &'a Join) {
        self.item(&join.left);
        let keyword = match join.kind {
            JoinKind::Inner if join.on.is_none() => " CROSS JOIN ",
            JoinKind::Inner => " JOIN ",
            JoinKind::Left => " LEFT JOIN ",
            JoinKind::Right => " RIGHT JOIN ",
            JoinKind::Full => " FULL JOIN ",
        };
        self.clause(keyword, HALF_STEP);
        self.enclosed(self.pretty && matches!(join.right, FromItem::Join(_)), |printer| printer.item(&join.right));
        match &join.on {
            Some(on) if self.can_keep_using(join, on) => {
                self.push(" USING ");
                self.enclosed(true, |printer| printer.list(&join.using, ", ", |printer, name| printer.name(name)));
            }
            Some(on) => {
                self.push(" ON ");
                self.operation(|printer| printer.outermost(on));
            }
            None if join.kind != JoinKind::Inner => self.push(" ON TRUE"),
            None => {}
        }
    }

    /// Not once a joined column has been renamed.
    fn can_keep_using(&self, join: &Join, on: &Expr) -> bool {
        let is_renamed =
            |slot| matches!(self.slots.get(slot), Some(Meaning::Column(_, name)) if !join.using.contains(name));
        let mut renamed = false;
        on.each(&mut |expr| renamed |= matches!(expr, Expr::Column(slot, _) if is_renamed(slot)));
        !join.using.is_empty() && !renamed
    }

    pub(super) fn source(&mut self, source: &'a Source) {
        let (name, columns) = (self.source_name(source.row), self.column_names(source));
        self.push(if source.lateral { "LATERAL " } else { "" });
        let (own_name, renames_columns) = match &source.kind {
            SourceKind::Relation { oid, only } => {
                let (schema, own_name) = class_identity(self.env, *oid).unwrap_or_default();
                self.push(if *only { "ONLY " } else { "" });
                let is_hidden = self.ctes.iter().any(|cte| cte == own_name);
                self.push(&if is_hidden {
                    qualified_name(self.env, schema, own_name)
                } else {
                    class_name(self.env, *oid).unwrap_or_default()
                });
                (
                    own_name,
                    (0..source.column_aliases).any(|position| {
                        self.natural_name(source, position).is_some_and(|own| own != columns[position])
                    }),
                )
            }
            SourceKind::Subquery(query) => {
                // The query's columns share their slots with the source's.
                self.enclosed(true, |printer| printer.query(query, None, true));
                self.declare_as(source, &name);
                (
                    "",
                    source.column_aliases > 0
                        || query.columns.iter().zip(&columns).any(|(own, name)| own.name != *name),
                )
            }
            SourceKind::Functions { calls, ordinality } => {
                self.functions(source, calls, &columns);
                self.push(if *ordinality { " WITH ORDINALITY" } else { "" });
                ("", true)
            }
            SourceKind::Cte { name, .. } => {
                self.name(name);
                (
                    name.as_str(),
                    source.column_aliases > 0
                        || source.columns.iter().zip(&columns).any(|(own, name)| own.name != *name),
                )
            }
            SourceKind::Transition { .. } => ("", false),
        };
        if source.aliased || renames_columns || name != own_name {
            self.push(" ");
            self.name(&name);
        }
        match &source.kind {
            SourceKind::Functions { calls, ordinality: false }
                if matches!(calls[..], [TableFunction { defined: true, .. }]) =>
            {
                self.definitions(&source.columns, &columns);
            }
            _ if renames_columns => {
                self.enclosed(true, |printer| printer.list(&columns, ", ", |printer, name| printer.name(name)))
            }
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

    fn functions(&mut self, source: &'a Source, calls: &'a [TableFunction], names: &[ArcStr]) {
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
