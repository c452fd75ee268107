//! Prints queries, with each clause and each output column on a line of its own.

use arcstr::ArcStr;

use super::expr::is_operator;
use super::{Meaning, Printer, STEP};
use crate::expr::{CastMethod, Expr};
use crate::query::*;

impl<'a> Printer<'a> {
    /// `titles` overrides the names of the columns. Unless `titles_matter`, one without a name gets no `AS`.
    pub(super) fn query(&mut self, query: &'a Query, titles: Option<&[ArcStr]>, titles_matter: bool) {
        let outer = (self.indent, self.qualify, self.names.len(), self.ctes.len());
        let is_nested = self.depth > 0 || self.subject.is_some();
        self.depth += 1;
        self.ctes.extend(query.with.iter().map(|cte| cte.name.clone()));
        let sources = match &query.body {
            Body::Select(select) => self.declare_select(select),
            Body::Modify(modify) => self.declare_modify(modify),
            _ => 0,
        };
        self.with(query);
        self.qualify = is_nested || sources != 1;
        let titles =
            titles.map_or_else(|| query.columns.iter().map(|column| column.name.clone()).collect(), <[_]>::to_vec);
        match &query.body {
            Body::SetOperation(operation) => self.set_operation(operation, &titles, titles_matter),
            Body::Select(select) => self.select(select, &titles, titles_matter),
            Body::Values(rows) => {
                self.begin("VALUES ");
                self.rows(rows);
            }
            Body::Modify(modify) => self.modify(modify, &titles),
        }
        self.order_and_limits(query, &titles);
        self.depth -= 1;
        (self.indent, self.qualify) = (outer.0, outer.1);
        self.names.truncate(outer.2);
        self.ctes.truncate(outer.3);
    }

    pub(super) fn begin(&mut self, keyword: &str) {
        self.indent += STEP;
        self.push(if self.multiline { " " } else { "" });
        self.push(keyword);
    }

    pub(super) fn rows(&mut self, rows: &'a [Vec<Expr>]) {
        self.list(rows, ", ", |printer, row| {
            printer.enclosed(true, |printer| {
                printer.list(row, ",", |printer, value| {
                    if matches!(value, Expr::Column(..)) { printer.listed(value) } else { printer.outermost(value) }
                })
            })
        });
    }

    /// Notes what each slot of a query holds, and returns how many sources it has.
    fn declare_select(&mut self, select: &'a Select) -> usize {
        let sources = self.declare_from(&select.from);
        let keys = select.grouping.iter().flat_map(|grouping| &grouping.keys);
        self.slots.extend(keys.chain(&select.targets).map(|computed| (computed.slot, Meaning::Expr(&computed.expr))));
        if let Some(grouping) = &select.grouping {
            self.slots.extend(
                grouping.aggregates.iter().map(|aggregate| (aggregate.slot, Meaning::Aggregate(aggregate, None))),
            );
            let asked = |keys: &[usize]| Meaning::Grouping(keys.iter().map(|key| &grouping.keys[*key].expr).collect());
            self.slots.extend(grouping.masks.iter().map(|(slot, keys)| (*slot, asked(keys))));
        }
        for window in &select.windows {
            self.slots.extend(window.calls.iter().map(|call| (call.slot, Meaning::Aggregate(call, Some(window)))));
            self.ordered_windows.retain(|name| window.name.as_ref() != Some(name));
            self.ordered_windows.extend(window.name.clone().filter(|_| !window.order_by.is_empty()));
        }
        sources
    }

    fn with(&mut self, query: &'a Query) {
        if query.with.is_empty() {
            return;
        }
        self.begin(if query.recursive { "WITH RECURSIVE " } else { "WITH " });
        self.list(&query.with, ", ", |printer, cte| {
            printer.name(&cte.name);
            printer.enclosed(!cte.aliases.is_empty(), |printer| {
                printer.list(&cte.aliases, ", ", |p, alias| p.name(alias))
            });
            printer.push(match cte.materialized {
                Some(true) => " AS MATERIALIZED (",
                Some(false) => " AS NOT MATERIALIZED (",
                None => " AS (",
            });
            printer.new_line(0, 0);
            printer.query(&cte.query, None, true);
            printer.new_line(0, 0);
            printer.push(")");
            printer.traversal(&cte.traversal);
        });
        self.indent -= STEP;
        self.push(" ");
        self.new_line(0, 0);
    }

    fn traversal(&mut self, traversal: &'a crate::query::Traversal) {
        let names = |printer: &mut Self, before: &str, names: &[ArcStr]| {
            printer.push(before);
            printer.list(names, ", ", |p, name| p.name(name));
        };
        if let Some(search) = &traversal.search {
            names(
                self,
                if search.breadth_first { " SEARCH BREADTH FIRST BY " } else { " SEARCH DEPTH FIRST BY " },
                &search.by,
            );
            names(self, " SET ", std::slice::from_ref(&search.sequence));
        }
        if let Some(cycle) = &traversal.cycle {
            names(self, " CYCLE ", &cycle.by);
            names(self, " SET ", std::slice::from_ref(&cycle.mark));
            if (&cycle.seen, &cycle.unseen) != (&Expr::boolean(true), &Expr::boolean(false)) {
                for (keyword, value) in [(" TO ", &cycle.seen), (" DEFAULT ", &cycle.unseen)] {
                    self.push(keyword);
                    self.push(&super::expression(self.env, value, None, &|_| String::new()));
                }
            }
            names(self, " USING ", std::slice::from_ref(&cycle.path));
        }
    }

    fn select(&mut self, select: &'a Select, titles: &[ArcStr], titles_matter: bool) {
        if let [FromItem::Source(source)] = &select.from[..]
            && let (SourceKind::Subquery(values), "*VALUES*") = (&source.kind, source.name.as_str())
            && let Body::Values(rows) = &values.body
        {
            self.begin("VALUES ");
            return self.rows(rows);
        }
        self.begin("SELECT");
        match &select.distinct {
            Distinct::No => {}
            Distinct::All => self.push(" DISTINCT"),
            Distinct::On(keys) => {
                self.push(" DISTINCT ON ");
                self.enclosed(true, |printer| printer.list(keys, ", ", |printer, key| printer.key(&key.expr)));
            }
        }
        self.targets(&select.targets, titles, titles_matter);
        self.sources(" FROM ", &select.from);
        self.filter(" WHERE ", select.filter.as_ref(), 1);
        if let Some(grouping) = select.grouping.as_ref().filter(|grouping| !grouping.clause.is_empty()) {
            self.clause(if grouping.distinct { " GROUP BY DISTINCT " } else { " GROUP BY " }, 1);
            self.list(&grouping.clause, ", ", |printer, item| printer.group_item(item, grouping, true));
        }
        self.filter(" HAVING ", select.having.as_ref(), 0);
        for (position, window) in select.windows.iter().filter(|window| window.name.is_some()).enumerate() {
            if position == 0 {
                self.clause(" WINDOW ", 1)
            } else {
                self.push(", ")
            }
            self.name(window.name.as_deref().unwrap_or_default());
            self.push(" AS ");
            self.window(window);
        }
    }

    pub(super) fn filter(&mut self, keyword: &str, condition: Option<&'a Expr>, extra: i32) {
        if let Some(condition) = condition {
            self.clause(keyword, extra);
            self.outermost(condition);
        }
    }

    /// The name that an output column would have without `AS`, if it is a column.
    fn own_name(&self, expr: &'a Expr) -> Option<ArcStr> {
        match self.resolved(expr) {
            Expr::Column(slot, _) if let Some(Meaning::Column(_, name)) = self.slots.get(slot) => Some(name.clone()),
            Expr::Attribute(attribute @ 1.., _) => Some(self.subject?.column(*attribute).name.clone()),
            other => self.merged_column(other).map(|(_, name)| name),
        }
    }

    pub(super) fn targets(&mut self, targets: &'a [Computed], titles: &[ArcStr], titles_matter: bool) {
        for (position, (target, title)) in targets.iter().zip(titles).enumerate() {
            self.push(if position == 0 { " " } else { ", " });
            let text = self.capture(|printer| {
                printer.listed(&target.expr);
                let implied = printer.own_name(&target.expr).or((!titles_matter).then(|| "?column?".into()));
                if implied.as_ref() != Some(title) {
                    printer.push(" AS ");
                    printer.name(title);
                }
            });
            self.own_line(&text, position == 0);
        }
    }

    fn group_item(&mut self, item: &'a GroupItem, grouping: &'a Grouping, is_bare: bool) {
        let (keyword, items, are_bare) = match item {
            GroupItem::Keys(keys) => {
                let needed = keys.len() != 1 || !is_bare;
                return self.enclosed(needed, |printer| {
                    printer.list(keys, ", ", |printer, key| printer.key(&grouping.keys[*key].expr))
                });
            }
            GroupItem::Rollup(items) => ("ROLLUP", items, true),
            GroupItem::Cube(items) => ("CUBE", items, true),
            GroupItem::Sets(items) => ("GROUPING SETS ", items, false),
        };
        self.push(keyword);
        self.enclosed(true, |printer| {
            printer.list(items, ", ", |printer, item| printer.group_item(item, grouping, are_bare))
        });
    }

    /// A key to sort or group by, in a form that cannot be taken for a column's number or for `cube(…)`.
    pub(super) fn key(&mut self, expr: &'a Expr) {
        let needed = match self.resolved(expr) {
            Expr::Const(constant) => return self.constant(constant, Some(true)),
            Expr::Column(slot, _) => matches!(self.slots.get(slot), Some(Meaning::Aggregate(..))),
            Expr::Attribute(..) => false,
            other if self.merged_column(other).is_some() => false,
            Expr::Call(call) => self.pretty || !is_operator(call),
            Expr::Cast(cast) => {
                self.pretty || matches!(cast.method, CastMethod::Function(_) | CastMethod::Typmod { .. })
            }
            _ => self.pretty,
        };
        self.enclosed(needed, |printer| printer.expr(expr));
    }

    fn direction(&mut self, key: &SortKey) {
        self.push(match (key.descending, key.nulls_first) {
            (false, false) => "",
            (false, true) => " NULLS FIRST",
            (true, true) => " DESC",
            (true, false) => " DESC NULLS LAST",
        });
    }

    pub(super) fn sort_keys(&mut self, keys: &'a [SortKey]) {
        self.list(keys, ", ", |printer, key| {
            printer.key(&key.expr);
            printer.direction(key);
        });
    }

    fn order_and_limits(&mut self, query: &'a Query, titles: &[ArcStr]) {
        if !query.order_by.is_empty() {
            self.clause(" ORDER BY ", 1);
        }
        self.list(&query.order_by, ", ", |printer, key| {
            if let Some(select) = query.select() {
                // A bare name would mean the output column that has it.
                let name = printer.own_name(&key.expr);
                let mut outputs = select.targets.iter().zip(titles);
                let is_hidden = outputs.any(|(target, title)| {
                    Some(title) == name.as_ref() && printer.resolved(&target.expr) != printer.resolved(&key.expr)
                });
                let qualify = printer.qualify;
                printer.qualify |= is_hidden;
                printer.key(&key.expr);
                printer.qualify = qualify;
            } else {
                printer.push(
                    &(query.columns.iter().position(|column| column.expr() == key.expr).unwrap_or(0) + 1).to_string(),
                );
            }
            printer.direction(key);
        });
        self.filter(" OFFSET ", query.offset.as_ref(), 0);
        match &query.limit {
            Some(limit) if query.with_ties => {
                self.filter(" FETCH FIRST (", Some(limit), 0);
                self.push(") ROWS WITH TIES");
            }
            Some(Expr::Const(limit)) if limit.value.is_null() => self.clause(" LIMIT ALL", 0),
            limit => self.filter(" LIMIT ", limit.as_ref(), 0),
        }
        for lock in query.select().iter().flat_map(|select| &select.locks) {
            self.clause(&format!(" {} OF ", lock.strength.keywords()), 0);
            self.name(&self.source_name(lock.source));
            self.push(match lock.wait {
                LockWait::Block => "",
                LockWait::Skip => " SKIP LOCKED",
                LockWait::Fail => " NOWAIT",
            });
        }
    }

    fn set_operation(&mut self, operation: &'a SetOperation, titles: &[ArcStr], titles_matter: bool) {
        let continues = |inner: &SetOperation| (inner.operator, inner.all) == (operation.operator, operation.all);
        match plain_operation(&operation.left.query) {
            Some(inner) if !continues(inner) => {
                self.push("(");
                self.indented(|printer| printer.set_operation(inner, titles, titles_matter));
                self.new_line(0, 0);
                self.push(") ");
            }
            inner => {
                match inner {
                    Some(inner) => self.set_operation(inner, titles, titles_matter),
                    None => self.set_input(&operation.left.query, titles, titles_matter),
                }
                self.push(" ");
                self.new_line(0, 0);
            }
        }
        self.push(match operation.operator {
            SetOperator::Union => "UNION ",
            SetOperator::Intersect => "INTERSECT ",
            SetOperator::Except => "EXCEPT ",
        });
        self.push(if operation.all { "ALL " } else { "" });
        if let Some(inner) = plain_operation(&operation.right.query) {
            self.push("(");
            self.indented(|printer| printer.set_operation(inner, titles, false));
            self.new_line(0, 0);
            self.push(")");
        } else {
            self.new_line(0, 0);
            self.set_input(&operation.right.query, titles, false);
        }
    }

    fn indented(&mut self, print: impl FnOnce(&mut Self)) {
        self.indent += STEP;
        self.new_line(0, 0);
        print(self);
        self.indent -= STEP;
    }

    fn set_input(&mut self, query: &'a Query, titles: &[ArcStr], titles_matter: bool) {
        self.enclosed(has_own_clauses(query), |printer| {
            printer.query(query, printer.outer_titles(titles), titles_matter)
        });
    }

    /// Only a view's own column names replace those of the branches of a set operation.
    fn outer_titles<'t>(&self, titles: &'t [ArcStr]) -> Option<&'t [ArcStr]> {
        (self.depth == 1 && self.subject.is_none()).then_some(titles)
    }
}

fn has_own_clauses(query: &Query) -> bool {
    !query.with.is_empty() || !query.order_by.is_empty() || query.limit.is_some() || query.offset.is_some()
}

fn plain_operation(query: &Query) -> Option<&SetOperation> {
    match &query.body {
        Body::SetOperation(operation) if !has_own_clauses(query) => Some(operation),
        _ => None,
    }
}
