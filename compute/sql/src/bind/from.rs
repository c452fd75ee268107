//! The FROM clause: tables, subqueries, functions and joins.

use arcstr::ArcStr;
use tarn_types::{Error, Oid, Result, Type, bail, err, oid};

use super::scope::{Entry, Reach, ScopeColumn};
use super::select::Unknowns;
use super::{Binder, Clause, column_name, resolve_type};
use crate::ast::{self, JoinType, Locate, NodeEnum, NodeExt};
use crate::catalog::{Relation, RelationKind, lookup_relation};
use crate::expr::Expr;
use crate::query::*;

impl Binder<'_> {
    /// Binds each item, adding its names to the current level.
    #[expect(clippy::wrong_self_convention, reason = "named after the clause")]
    pub(super) fn from_clause(&mut self, list: &[ast::Node]) -> Result<Vec<FromItem>> {
        let bind = |item: &ast::Node| {
            let before = self.level().entries.len();
            let item = self.within(Clause::From, |binder| binder.table_reference(item.required()?))?;
            self.check_distinct_names(0, before)?;
            Ok(item)
        };
        list.iter().map(bind).collect()
    }

    /// No name from `middle` on may repeat one from `start` to `middle`.
    pub(super) fn check_distinct_names(&mut self, start: usize, middle: usize) -> Result<()> {
        let (earlier, later) = self.level().entries[start..].split_at(middle - start);
        for (name, entry) in later.iter().filter_map(|entry| Some((entry.name.as_ref()?, entry))) {
            let in_other_schema = |other: &Entry| entry.schema.zip(other.schema).is_some_and(|(a, b)| a != b);
            if earlier.iter().any(|other| other.name.as_ref() == Some(name) && !in_other_schema(other)) {
                bail!(DUPLICATE_ALIAS, "table name \"{name}\" specified more than once");
            }
        }
        Ok(())
    }

    /// The last entry that this adds holds the item's columns.
    pub(super) fn table_reference(&mut self, node: &NodeEnum) -> Result<FromItem> {
        self.env.check_interrupts()?;
        let source = match node {
            NodeEnum::JoinExpr(join) => return self.join(join),
            NodeEnum::RangeVar(range) => self.named_source(range).at(range.location)?,
            NodeEnum::RangeSubselect(range) => {
                let hidden = if range.lateral { 0 } else { self.level().entries.len() };
                let query = self.with_reach(0..hidden, Reach::Hidden, |binder| {
                    binder.query(range.subquery.required()?, Unknowns::Text)
                })?;
                let source = self.add_subquery(query, "unnamed_subquery", range.alias.as_ref())?;
                if range.alias.is_none() {
                    self.last_entry().name = None;
                }
                Source { lateral: range.lateral, ..source }
            }
            NodeEnum::RangeFunction(range) => self.function_source(range)?,
            NodeEnum::RangeTableSample(sample) => return Err(Error::unsupported("TABLESAMPLE").at(sample.location)),
            NodeEnum::JsonTable(table) => return self.table_reference(&self.json_table(table)?),
            _ => return Err(Error::unsupported("XMLTABLE")),
        };
        Ok(FromItem::Source(Box::new(source)))
    }

    pub(super) fn last_entry(&mut self) -> &mut Entry {
        self.level().entries.last_mut().expect("an entry was just added")
    }

    fn named_source(&mut self, range: &ast::RangeVar) -> Result<Source> {
        let (name, alias) = (range.relname.as_str(), range.alias.as_ref());
        if range.schemaname.is_empty() {
            if let Some((kind, mut columns)) = self.cte_reference(name)? {
                for column in &mut columns {
                    let shape = self.shapes.get(&column.slot).cloned();
                    column.slot = self.new_slot();
                    self.shapes.extend(shape.map(|shape| (column.slot, shape)));
                }
                return self.add_source(kind, name, alias, columns, oid::RECORD);
            }
            if let Some(tables) = self.transitions
                && let Some(new) = [&tables.old, &tables.new].iter().position(|table| table.as_deref() == Some(name))
            {
                let columns = self.relation_columns(&tables.table);
                return self.add_source(SourceKind::Transition { new: new == 1 }, name, alias, columns, oid::RECORD);
            }
        }
        self.add_relation(lookup_relation(self.env, range)?, name, alias, !range.inh)
    }

    fn relation_columns(&mut self, relation: &Relation) -> Vec<Output> {
        let output = |column: &crate::catalog::Column| {
            let origin = Some((relation.oid, column.attribute));
            Output { slot: self.new_slot(), name: column.name.clone(), ty: column.ty, origin }
        };
        relation.live_columns().map(output).collect()
    }

    pub(super) fn add_relation(
        &mut self,
        relation: &Relation,
        name: &str,
        alias: Option<&ast::Alias>,
        only: bool,
    ) -> Result<Source> {
        if relation.kind == RelationKind::CompositeType {
            return Err(err!(WRONG_OBJECT_TYPE, "cannot open relation \"{}\"", relation.name)
                .detail("This operation is not supported for composite types."));
        }
        let row_type = if relation.row_type == oid::INVALID { oid::RECORD } else { relation.row_type };
        let columns = self.relation_columns(relation);
        self.add_source(SourceKind::Relation { oid: relation.oid, only }, name, alias, columns, row_type)
    }

    pub(super) fn add_subquery(&mut self, query: Query, name: &str, alias: Option<&ast::Alias>) -> Result<Source> {
        let columns = query.columns.clone();
        self.add_source(SourceKind::Subquery(Box::new(query)), name, alias, columns, oid::RECORD)
    }

    fn add_source(
        &mut self,
        kind: SourceKind,
        name: &str,
        alias: Option<&ast::Alias>,
        mut columns: Vec<Output>,
        row_type: Oid,
    ) -> Result<Source> {
        let column_aliases = rename(columns.iter_mut().map(|column| &mut column.name), alias, "table")?;
        let name = alias.map_or(name, |alias| &alias.aliasname).into();
        let [row, _, _] = [(); 3].map(|()| self.new_slot());
        let source =
            Source { kind, name, aliased: alias.is_some(), column_aliases, columns, row, row_type, lateral: false };
        let entry = self.entry_for(&source);
        self.level().entries.push(entry);
        Ok(source)
    }

    fn function_source(&mut self, range: &ast::RangeFunction) -> Result<Source> {
        let mut bound = Vec::new();
        for item in &range.functions {
            let [function, definitions] = item.items() else { return Err(ast::malformed()) };
            let node = function.required()?;
            let name = column_name(node).unwrap_or("?column?");
            self.within(Clause::FunctionInFrom, |binder| {
                match node {
                    // The standard's UNNEST of several arrays is one call for each.
                    NodeEnum::FuncCall(call) if name == "unnest" && call.args.len() > 1 && call.funcname.len() == 1 => {
                        for array in binder.expr_list(&call.args)? {
                            bound.push((binder.builtin_call(name, vec![array]).at(call.location)?, name, &[][..]));
                        }
                    }
                    _ => {
                        bound.push((binder.expr(node).and_then(|expr| binder.settle(expr))?, name, definitions.items()))
                    }
                }
                Ok(())
            })?;
        }
        if !range.coldeflist.is_empty() {
            match &mut bound[..] {
                _ if range.ordinality => {
                    bail!(SYNTAX_ERROR, "WITH ORDINALITY cannot be used with a column definition list")
                }
                [(_, _, definitions @ [])] => *definitions = &range.coldeflist,
                [_] => bail!(SYNTAX_ERROR, "multiple column definition lists are not allowed for the same function"),
                _ => bail!(SYNTAX_ERROR, "ROWS FROM() with multiple functions cannot have a column definition list"),
            }
        }
        let (first_name, lone) = (bound[0].1, bound.len() == 1);
        let (mut calls, mut fields) = (Vec::new(), Vec::new());
        for (mut expr, name, definitions) in bound {
            let name = range.alias.as_ref().filter(|_| lone).map_or(name, |alias| &alias.aliasname);
            let own = self.function_columns(&expr, name, definitions)?;
            if let Expr::Call(call) = &mut expr
                && call.builtin().is_some_and(|function| function.takes_columns)
                && !definitions.is_empty()
            {
                let nulls = vec![tarn_types::Value::Null; own.len()];
                let row = tarn_types::Value::record(oid::RECORD, tarn_types::Field::list(own.clone()), nulls);
                call.args.push(Expr::constant(row, oid::RECORD));
                call.arg_types.push(Type::of(oid::RECORD));
                call.defaulted += 1;
            }
            let named = self.shape(&expr)?.filter(|_| expr.ty().oid != oid::RECORD).unwrap_or_default();
            calls.push(TableFunction {
                attributes: named.iter().map(|field| field.id).collect(),
                composite: self.is_composite(expr.ty().oid),
                width: own.len(),
                defined: !definitions.is_empty(),
                expr,
            });
            fields.extend(own);
        }
        fields.extend(range.ordinality.then(|| ("ordinality".into(), Type::of(oid::INT8))));
        let columns =
            fields.into_iter().map(|(name, ty)| Output { slot: self.new_slot(), name, ty, origin: None }).collect();
        let single = (lone && !range.ordinality).then(|| (calls[0].composite, calls[0].expr.ty().oid));
        let row_type = single.filter(|single| single.0).map_or(oid::RECORD, |single| self.env.base_oid(single.1));
        let kind = SourceKind::Functions { calls, ordinality: range.ordinality };
        let source = self.add_source(kind, first_name, range.alias.as_ref(), columns, row_type)?;
        if single.is_some_and(|single| !single.0) {
            self.last_entry().row = Some(source.columns[0].expr());
        }
        Ok(Source { lateral: range.lateral, ..source })
    }

    fn function_columns(&mut self, expr: &Expr, name: &str, definitions: &[ast::Node]) -> Result<Vec<(ArcStr, Type)>> {
        let mut nested = false;
        expr.each_child(&mut |argument| nested |= argument.returns_set());
        if nested {
            bail!(FEATURE_NOT_SUPPORTED, "set-returning functions must appear at top level of FROM");
        }
        let ty = expr.ty();
        match (self.shape(expr)?, ty.oid == oid::RECORD, definitions.is_empty()) {
            (Some(shape), _, true) => Ok(shape.iter().map(|field| (field.name.clone(), field.ty)).collect()),
            (Some(_), true, false) => {
                bail!(SYNTAX_ERROR, "a column definition list is redundant for a function with OUT parameters")
            }
            (Some(_), false, false) => {
                bail!(
                    SYNTAX_ERROR,
                    "a column definition list is redundant for a function returning a named composite type"
                )
            }
            (None, true, true) => {
                bail!(SYNTAX_ERROR, "a column definition list is required for functions returning \"record\"")
            }
            (None, false, false) => {
                bail!(SYNTAX_ERROR, "a column definition list is only allowed for functions returning \"record\"")
            }
            (None, false, true) => {
                let declared = match expr {
                    Expr::Call(call) => self.output_columns(call)?.first().map(|field| field.name.clone()),
                    _ => None,
                };
                Ok(vec![(declared.filter(|name| name != "column1").unwrap_or_else(|| name.into()), ty)])
            }
            (None, true, false) => {
                let mut columns: Vec<(ArcStr, Type)> = Vec::new();
                for definition in nodes!(ColumnDef, definitions) {
                    if columns.iter().any(|column| column.0 == definition.colname) {
                        bail!(DUPLICATE_COLUMN, "column name \"{}\" specified more than once", definition.colname);
                    }
                    let ty = resolve_type(self.env, definition.type_name.as_ref().ok_or_else(ast::malformed)?)?;
                    columns.push((definition.colname.as_str().into(), ty));
                }
                Ok(columns)
            }
        }
    }

    fn join(&mut self, node: &ast::JoinExpr) -> Result<FromItem> {
        let kind = match node.jointype() {
            JoinType::JoinLeft => JoinKind::Left,
            JoinType::JoinRight => JoinKind::Right,
            JoinType::JoinFull => JoinKind::Full,
            _ => JoinKind::Inner,
        };
        let side = |binder: &mut Self, side: Option<&NodeEnum>, nullable: bool| {
            let bind = |binder: &mut Self| binder.table_reference(side.ok_or_else(ast::malformed)?);
            let item = if nullable { binder.without_recursion("an outer join", bind) } else { bind(binder) }?;
            Ok::<_, Error>((item, binder.last_entry().columns.clone()))
        };
        let start = self.level().entries.len();
        let (left, left_columns) = side(self, node.larg.get(), kind.keeps_right())?;
        let middle = self.level().entries.len();
        let forbidden = if kind.keeps_right() { start..middle } else { 0..0 };
        let (right, right_columns) =
            self.with_reach(forbidden, Reach::Forbidden, |binder| side(binder, node.rarg.get(), kind.keeps_left()))?;
        self.check_distinct_names(start, middle)?;

        let using: Vec<ArcStr> = if node.is_natural {
            let shared = left_columns.iter().filter(|left| right_columns.iter().any(|right| right.name == left.name));
            shared.map(|column| column.name.clone()).collect()
        } else {
            ast::names(&node.using_clause).into_iter().map(ArcStr::from).collect()
        };
        let (mut columns, mut on) = self.merge_columns(kind, &using, &left_columns, &right_columns)?;
        if let Some(condition) = node.quals.get() {
            on = Some(self.with_reach(0..start, Reach::Hidden, |binder| {
                binder.condition(condition, Clause::JoinCondition, "JOIN/ON")
            })?);
        }
        self.level().entries[start..].iter_mut().for_each(|entry| entry.columns_visible = false);
        if let Some(alias) = &node.join_using_alias {
            let merged = Entry::new(Some(alias.aliasname.as_str().into()), columns.clone(), None);
            let end = self.level().entries.len();
            self.level().entries.push(Entry { columns_visible: false, ..merged });
            self.check_distinct_names(start, end)?;
        }
        let spelling = JoinSpelling {
            merged: columns.iter().map(|column| column.expr.clone()).collect(),
            alias: node.alias.as_ref().map(|alias| ArcStr::from(&alias.aliasname)),
            column_aliases: node.alias.iter().flat_map(|alias| ast::names(&alias.colnames)).map(ArcStr::from).collect(),
            using_alias: node.join_using_alias.as_ref().map(|alias| ArcStr::from(&alias.aliasname)),
        };
        columns.extend(left_columns.into_iter().chain(right_columns).filter(|column| !using.contains(&column.name)));
        rename(columns.iter_mut().map(|column| &mut column.name), node.alias.as_ref(), "join expression")?;
        let name = spelling.alias.clone();
        if name.is_some() {
            self.level().entries.truncate(start);
        }
        self.level().entries.push(Entry::new(name, columns, None));
        Ok(FromItem::Join(Box::new(Join { kind, left, right, on, using, spelling })))
    }

    /// The columns that USING makes of each pair, and the condition that it stands for.
    fn merge_columns(
        &mut self,
        kind: JoinKind,
        using: &[ArcStr],
        left: &[ScopeColumn],
        right: &[ScopeColumn],
    ) -> Result<(Vec<ScopeColumn>, Option<Expr>)> {
        let (mut merged, mut terms) = (Vec::<ScopeColumn>::new(), Vec::new());
        for name in using {
            let find = |columns: &[ScopeColumn], side: &str| {
                let mut matches = columns.iter().filter(|column| column.name == *name);
                match (matches.next(), matches.next()) {
                    (Some(column), None) => Ok(column.clone()),
                    (None, _) => bail!(
                        UNDEFINED_COLUMN,
                        "column \"{name}\" specified in USING clause does not exist in {side} table"
                    ),
                    _ => {
                        bail!(AMBIGUOUS_COLUMN, "common column name \"{name}\" appears more than once in {side} table")
                    }
                }
            };
            let (mut left, mut right) = (find(left, "left")?, find(right, "right")?);
            if merged.iter().any(|column| column.name == *name) {
                bail!(DUPLICATE_COLUMN, "column name \"{name}\" appears more than once in USING clause");
            }
            let (left_value, right_value) = (left.expr.clone(), right.expr.clone());
            let ty = self.unify("JOIN/USING", &mut [&mut left.expr, &mut right.expr])?;
            terms.push(self.binary("=", left_value, right_value)?);
            merged.push(match kind {
                JoinKind::Full => {
                    ScopeColumn { expr: Expr::Coalesce(vec![left.expr, right.expr], ty), origin: None, name: left.name }
                }
                JoinKind::Right => right,
                JoinKind::Inner if matches!(left.expr, Expr::Cast(_)) && !matches!(right.expr, Expr::Cast(_)) => right,
                JoinKind::Inner | JoinKind::Left => left,
            });
        }
        Ok((merged, Expr::all(terms)))
    }
}

/// Applies an alias's column names, and returns how many there were.
fn rename<'a>(
    names: impl ExactSizeIterator<Item = &'a mut ArcStr>,
    alias: Option<&ast::Alias>,
    what: &str,
) -> Result<usize> {
    let Some(alias) = alias else { return Ok(0) };
    let (available, specified) = (names.len(), alias.colnames.len());
    if specified > available {
        bail!(
            INVALID_COLUMN_REFERENCE,
            "{what} \"{}\" has {available} columns available but {specified} columns specified",
            alias.aliasname
        );
    }
    names.zip(ast::names(&alias.colnames)).for_each(|(name, new)| *name = new.into());
    Ok(specified)
}
