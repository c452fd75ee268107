//! SELECT and VALUES, with ORDER BY, DISTINCT, LIMIT and FOR UPDATE.

use arcstr::ArcStr;
use tarn_types::{Result, bail, err, oid};

use super::{Binder, Clause, column_name};
use crate::ast::{self, Locate, LockClauseStrength, LockWaitPolicy, NodeEnum, NodeExt, SortByDir, SortByNulls, Val};
use crate::expr::Expr;
use crate::query::*;

const MAX_TARGETS: usize = 1664;

/// What becomes of an output column that is an untyped literal or parameter.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Unknowns {
    Text,
    /// The enclosing INSERT or set operation will type it.
    Keep,
}

/// A select list. `computed` may go on past `columns`, with what only sorting needs.
#[derive(Default)]
pub(super) struct Targets {
    pub computed: Vec<Computed>,
    pub columns: Vec<Output>,
}

impl Binder<'_> {
    pub(super) fn select_statement(&mut self, node: &ast::SelectStmt, unknowns: Unknowns) -> Result<Query> {
        if let Some(into) = &node.into_clause {
            let location = into.rel.as_ref().map_or(-1, |relation| relation.location);
            return Err(err!(SYNTAX_ERROR, "SELECT ... INTO is not allowed here").at(location));
        }
        self.nested(node.with_clause.as_ref(), |binder| {
            let mut query = match node {
                _ if node.larg.is_some() => binder.set_operation(node, None)?,
                _ if node.values_lists.is_empty() => binder.select(node, unknowns)?,
                _ => binder.values(node)?,
            };
            binder.limits(node, &mut query)?;
            Ok(query)
        })
    }

    fn select(&mut self, node: &ast::SelectStmt, unknowns: Unknowns) -> Result<Query> {
        let mut select = Select { from: self.from_clause(&node.from_clause)?, ..Select::default() };
        self.window_clause(&node.window_clause)?;
        let mut targets = self.targets(&node.target_list, Clause::Target)?;
        select.filter = self.where_clause(node.where_clause.get())?;
        select.having =
            node.having_clause.get().map(|having| self.condition(having, Clause::Having, "HAVING")).transpose()?;
        let order_by = self.order_by(&node.sort_clause, &mut targets)?;
        let grouping = self.group_clause(node, &mut targets)?;
        select.distinct = self.distinct_clause(&node.distinct_clause, &order_by, &mut targets)?;
        if unknowns == Unknowns::Text {
            self.settle_targets(&mut targets)?;
        }
        select.targets = targets.computed;
        select.windows = std::mem::take(&mut self.level().windows);
        let level = self.level();
        if !(node.group_clause.is_empty()
            && level.aggregates.is_empty()
            && level.masks.is_empty()
            && select.having.is_none())
        {
            self.apply_grouping(&mut select, grouping)?;
        }
        for clause in nodes!(LockingClause, node.locking_clause) {
            lock_sources(&mut select, clause)?;
        }
        Ok(Query { order_by, ..Query::new(Body::Select(Box::new(select)), targets.columns) })
    }

    pub(super) fn where_clause(&mut self, node: Option<&NodeEnum>) -> Result<Option<Expr>> {
        node.map(|condition| self.condition(condition, Clause::Where, "WHERE")).transpose()
    }

    pub(super) fn targets(&mut self, list: &[ast::Node], clause: Clause) -> Result<Targets> {
        let mut targets = Targets::default();
        self.within(clause, |binder| {
            for target in nodes!(ResTarget, list) {
                let node = target.val.required()?;
                if let Some(columns) = binder.expand_star(node)? {
                    for column in columns {
                        binder.add_column(&mut targets, column.name, column.expr, column.origin)?;
                    }
                    continue;
                }
                let expr = binder.expr(node)?;
                let name = match (&expr, node) {
                    _ if !target.name.is_empty() => target.name.as_str().into(),
                    (Expr::Subquery(inner), NodeEnum::SubLink(link))
                        if link.sub_link_type() == ast::SubLinkType::ExprSublink =>
                    {
                        inner.query.columns[0].name.clone()
                    }
                    _ => column_name(node).unwrap_or("?column?").into(),
                };
                let origin = binder.origin(&expr);
                binder.add_column(&mut targets, name, expr, origin)?;
            }
            Ok(())
        })?;
        Ok(targets)
    }

    pub(super) fn add_column(
        &mut self,
        targets: &mut Targets,
        name: ArcStr,
        expr: Expr,
        origin: Option<(u32, u16)>,
    ) -> Result<()> {
        if targets.columns.len() == MAX_TARGETS {
            bail!(TOO_MANY_COLUMNS, "target lists can have at most {MAX_TARGETS} entries");
        }
        let slot = self.new_slot();
        if expr.ty().oid == oid::RECORD
            && let Ok(Some(shape)) = self.shape(&expr)
        {
            self.shapes.insert(slot, shape);
        }
        targets.columns.push(Output { slot, name, ty: expr.ty(), origin });
        targets.computed.push(Computed { slot, expr });
        Ok(())
    }

    pub(super) fn settle_targets(&mut self, targets: &mut Targets) -> Result<()> {
        (0..targets.computed.len()).try_for_each(|index| self.settle_target(targets, index))
    }

    pub(super) fn settle_target(&mut self, targets: &mut Targets, index: usize) -> Result<()> {
        let expr = &mut targets.computed[index].expr;
        *expr = self.settle(expr.take())?;
        if let Some(column) = targets.columns.get_mut(index) {
            column.ty = expr.ty();
        }
        Ok(())
    }

    /// The output column that a bare name or a number in ORDER BY or GROUP BY stands for.
    pub(super) fn output_named_by(&self, node: &NodeEnum, targets: &Targets, construct: &str) -> Result<Option<usize>> {
        match node {
            NodeEnum::AConst(ast::AConst { val: Some(Val::Ival(number)), .. }) => {
                match usize::try_from(number.ival - 1) {
                    Ok(index) if index < targets.columns.len() => Ok(Some(index)),
                    _ => bail!(INVALID_COLUMN_REFERENCE, "{construct} position {} is not in select list", number.ival),
                }
            }
            NodeEnum::AConst(_) => bail!(SYNTAX_ERROR, "non-integer constant in {construct}"),
            NodeEnum::ColumnRef(reference) if reference.fields.len() == 1 => {
                let name = reference.fields[0].text().unwrap_or_default();
                if construct == "GROUP BY" && self.unqualified(name, self.depth())?.is_some() {
                    return Ok(None);
                }
                let mut matches = (0..targets.columns.len()).filter(|index| targets.columns[*index].name == name);
                let first = matches.next();
                if first.is_some_and(|first| {
                    matches.any(|other| targets.computed[other].expr != targets.computed[first].expr)
                }) {
                    bail!(AMBIGUOUS_COLUMN, "{construct} \"{name}\" is ambiguous");
                }
                Ok(first)
            }
            _ => Ok(None),
        }
    }

    /// The target that a sort key stands for, which is added if the list lacks it.
    fn sort_target(&mut self, node: &NodeEnum, targets: &mut Targets, construct: &str) -> Result<Expr> {
        let index = match self.output_named_by(node, targets, construct).at(ast::location(node))? {
            Some(index) => index,
            None => {
                let expr = self.expression(node, Clause::OrderBy)?;
                targets.computed.iter().position(|target| target.expr == expr).unwrap_or_else(|| {
                    targets.computed.push(Computed { slot: self.new_slot(), expr });
                    targets.computed.len() - 1
                })
            }
        };
        self.settle_target(targets, index)?;
        Ok(targets.computed[index].column())
    }

    pub(super) fn order_by(&mut self, clause: &[ast::Node], targets: &mut Targets) -> Result<Vec<SortKey>> {
        let key = |key: &ast::SortBy| {
            let column = self.sort_target(key.node.required()?, targets, "ORDER BY")?;
            self.sort_key(column, key)
        };
        nodes!(SortBy, clause).map(AsRef::as_ref).map(key).collect()
    }

    /// Sort keys that are plain expressions, as in a window or an aggregate.
    pub(super) fn sort_keys(&mut self, clause: &[ast::Node]) -> Result<Vec<SortKey>> {
        nodes!(SortBy, clause)
            .map(|key| self.expr(key.node.required()?).and_then(|expr| self.sort_key(expr, key)))
            .collect()
    }

    pub(super) fn sort_key(&mut self, expr: Expr, key: &ast::SortBy) -> Result<SortKey> {
        let expr = self.settle(expr)?;
        self.require_ordering(expr.ty().oid).at(key.node.get().map_or(-1, ast::location))?;
        let descending = match (key.sortby_dir(), ast::names(&key.use_op).pop()) {
            (SortByDir::SortbyDesc, _) | (_, Some(">" | "~>~")) => true,
            (_, None | Some("<" | "~<~")) => false,
            (_, Some(other)) => {
                return Err(
                    err!(WRONG_OBJECT_TYPE, "operator {other} is not a valid ordering operator").at(key.location)
                );
            }
        };
        let nulls_first = match key.sortby_nulls() {
            SortByNulls::SortbyNullsFirst => true,
            SortByNulls::SortbyNullsLast => false,
            _ => descending,
        };
        Ok(SortKey { expr, descending, nulls_first })
    }

    fn distinct_clause(
        &mut self,
        clause: &[ast::Node],
        order_by: &[SortKey],
        targets: &mut Targets,
    ) -> Result<Distinct> {
        let Some(first) = clause.first() else { return Ok(Distinct::No) };
        if first.get().is_none() {
            if targets.computed.len() > targets.columns.len() {
                bail!(INVALID_COLUMN_REFERENCE, "for SELECT DISTINCT, ORDER BY expressions must appear in select list");
            }
            self.settle_targets(targets)?;
            targets.columns.iter().try_for_each(|column| self.require_equality(column.ty.oid))?;
            return Ok(Distinct::All);
        }
        let mut wanted = Vec::new();
        for node in clause {
            wanted.push(self.sort_target(node.required()?, targets, "DISTINCT ON")?);
        }
        let mut keys: Vec<SortKey> = order_by.iter().take_while(|key| wanted.contains(&key.expr)).cloned().collect();
        let sorts_by_more = keys.len() < order_by.len();
        for expr in wanted {
            self.require_equality(expr.ty().oid)?;
            if keys.iter().all(|key| key.expr != expr) {
                if sorts_by_more {
                    bail!(
                        INVALID_COLUMN_REFERENCE,
                        "SELECT DISTINCT ON expressions must match initial ORDER BY expressions"
                    );
                }
                keys.push(SortKey { expr, descending: false, nulls_first: false });
            }
        }
        Ok(Distinct::On(keys))
    }

    pub(super) fn limits(&mut self, node: &ast::SelectStmt, query: &mut Query) -> Result<()> {
        let mut count = |node: Option<&NodeEnum>, clause: Clause| {
            let bind = |node| {
                let count = self.expression(node, clause)?;
                self.require_no_variables(&count, clause.describe())?;
                self.argument_of(clause.describe(), count, oid::INT8)
            };
            node.map(bind).transpose().at(node.map_or(-1, ast::location))
        };
        query.offset = count(node.limit_offset.get(), Clause::Offset)?;
        query.limit = count(node.limit_count.get(), Clause::Limit)?;
        query.with_ties = node.limit_option() == ast::LimitOption::WithTies;
        if query.with_ties && matches!(node.limit_count.get(), Some(NodeEnum::AConst(count)) if count.isnull) {
            bail!(INVALID_ROW_COUNT_IN_LIMIT_CLAUSE, "row count cannot be null in FETCH FIRST ... WITH TIES clause");
        }
        Ok(())
    }

    pub(super) fn values_column(&mut self, index: usize, ty: tarn_types::Type) -> Output {
        Output { slot: self.new_slot(), name: arcstr::format!("column{}", index + 1), ty, origin: None }
    }

    fn values(&mut self, node: &ast::SelectStmt) -> Result<Query> {
        if let Some(clause) = nodes!(LockingClause, node.locking_clause).next() {
            bail!(FEATURE_NOT_SUPPORTED, "{} cannot be applied to VALUES", strength(clause).keywords());
        }
        let mut rows: Vec<Vec<Expr>> = Vec::with_capacity(node.values_lists.len());
        for list in &node.values_lists {
            let row = self.within(Clause::Values, |binder| binder.expr_list(list.items()))?;
            if rows.first().is_some_and(|first| first.len() != row.len()) {
                bail!(SYNTAX_ERROR, "VALUES lists must all be the same length");
            }
            rows.push(row);
        }
        let mut columns = Vec::new();
        for index in 0..rows[0].len() {
            let ty = self.unify("VALUES", &mut rows.iter_mut().map(|row| &mut row[index]).collect::<Vec<_>>())?;
            columns.push(self.values_column(index, ty));
        }
        let values = Query::new(Body::Values(rows), columns);
        if node.sort_clause.is_empty() {
            return Ok(values);
        }
        let source = self.add_subquery(values, "*VALUES*", None)?;
        let mut targets = Targets::default();
        for column in &source.columns {
            self.add_column(&mut targets, column.name.clone(), column.expr(), None)?;
        }
        let order_by = self.order_by(&node.sort_clause, &mut targets)?;
        let select =
            Select { targets: targets.computed, from: vec![FromItem::Source(Box::new(source))], ..Select::default() };
        Ok(Query { order_by, ..Query::new(Body::Select(Box::new(select)), targets.columns) })
    }
}

pub(super) fn strength(clause: &ast::LockingClause) -> LockStrength {
    match clause.strength() {
        LockClauseStrength::LcsForkeyshare => LockStrength::KeyShare,
        LockClauseStrength::LcsForshare => LockStrength::Share,
        LockClauseStrength::LcsFornokeyupdate => LockStrength::NoKeyUpdate,
        _ => LockStrength::Update,
    }
}

fn lock_sources(select: &mut Select, clause: &ast::LockingClause) -> Result<()> {
    let (strength, keywords) = (strength(clause), strength(clause).keywords());
    let wait = match clause.wait_policy() {
        LockWaitPolicy::LockWaitSkip => LockWait::Skip,
        LockWaitPolicy::LockWaitError => LockWait::Fail,
        _ => LockWait::Block,
    };
    select.check_lockable(strength)?;
    let mut sources = Vec::new();
    select.from.iter().for_each(|item| item.each_source(&mut |source| sources.push(source)));
    let mut locked = if clause.locked_rels.is_empty() { sources.clone() } else { Vec::new() };
    for name in nodes!(RangeVar, clause.locked_rels) {
        let error = match sources.iter().find(|source| source.name == name.relname) {
            _ if !name.schemaname.is_empty() => {
                err!(SYNTAX_ERROR, "{keywords} must specify unqualified relation names")
            }
            None => {
                err!(UNDEFINED_TABLE, "relation \"{}\" in {keywords} clause not found in FROM clause", name.relname)
            }
            Some(Source { kind: SourceKind::Functions { .. }, .. }) => {
                err!(FEATURE_NOT_SUPPORTED, "{keywords} cannot be applied to a function")
            }
            Some(Source { kind: SourceKind::Cte { .. }, .. }) => {
                err!(FEATURE_NOT_SUPPORTED, "{keywords} cannot be applied to a WITH query")
            }
            Some(source) => {
                locked.push(source);
                continue;
            }
        };
        return Err(error.at(name.location));
    }
    let locks: Vec<RowLock> = locked.iter().map(|source| RowLock { source: source.row, strength, wait }).collect();
    locks.into_iter().for_each(|lock| select.add_lock(lock));
    Ok(())
}
