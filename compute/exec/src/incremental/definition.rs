//! Reads a view's query as expressions over one row of its table, and over one group.

use tarn_sql::catalog::{Attribute, Relation, RelationKind, Volatility};
use tarn_sql::expr::{Callee, CastMethod, Expr, Slot};
use tarn_sql::planner::volatility;
use tarn_sql::query::{Aggregate, Distinct, FromItem, Select, Source};
use tarn_sql::walk::Walk;
use tarn_types::{Error, Oid, Result, Type, Value, oid};

use crate::Context;
use crate::eval::evaluate;

pub struct Definition {
    pub oid: Oid,
    pub table: Oid,
    pub(super) columns_read: Vec<Attribute>,
    filter: Option<Expr>,
    /// Without aggregates, the view's columns.
    keys: Vec<Expr>,
    pub(super) grouping: Option<Grouping>,
    /// Present if it calls users' code, which must not run as whoever changes the table.
    runs_as: Option<Oid>,
}

/// The parameters of its expressions are the keys, and then the aggregates.
pub(super) struct Grouping {
    pub measures: Vec<Measure>,
    pub having: Option<Expr>,
    pub columns: Vec<Expr>,
}

pub(super) struct Measure {
    pub kind: Kind,
    /// A row counts if this is not NULL and it passes the filter.
    pub argument: Expr,
    filter: Option<Expr>,
    pub ty: Type,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Count,
    Sum,
    Average,
    Least,
    Greatest,
}

fn refusal(what: impl std::fmt::Display) -> Error {
    err!(FEATURE_NOT_SUPPORTED, "an incremental view cannot {what}")
}

fn parts(view: &Relation) -> Option<(&Select, &Source)> {
    let select = view.view.as_ref()?.query.tree.select()?;
    if let [FromItem::Source(source)] = &select.from[..] { Some((select, source)) } else { None }
}

pub(super) fn table_of(view: &Relation) -> Option<Oid> {
    parts(view)?.1.relation()
}

impl Definition {
    /// Fails for a query that cannot be kept up to date.
    pub fn of(cx: &Context, view: &Relation) -> Result<Self> {
        let table = table_of(view).and_then(|oid| cx.catalog.find_relation(oid));
        let table = table.filter(|table| table.kind == RelationKind::Table && table.partition_key.is_none());
        let (Some(table), Some((select, source)), Some(stored)) = (table, parts(view), &view.view) else {
            return Err(refusal("read anything but one table that is not partitioned"));
        };
        let query = &stored.query.tree;
        let is_arranged = !query.order_by.is_empty() || query.limit.is_some() || query.offset.is_some();
        if is_arranged || !query.with.is_empty() || !select.locks.is_empty() {
            return Err(refusal("have WITH, ORDER BY, LIMIT or a locking clause"));
        } else if !select.windows.is_empty() || select.distinct != Distinct::No {
            return Err(refusal("have windows or DISTINCT"));
        } else if view.is_columnar() {
            return Err(refusal("be columnar"));
        }
        let mut reader = Reader { cx, source, columns: Vec::new(), calls_users_code: false };
        let filter = select.filter.as_ref().map(|filter| reader.over_row(filter)).transpose()?;
        let keys = select.grouping.as_ref().map_or(&select.targets, |grouping| &grouping.keys);
        let keys = keys.iter().map(|key| reader.over_row(&key.expr)).collect::<Result<_>>()?;
        let grouping = select.grouping.as_ref().map(|grouping| {
            if grouping.sets.len() > 1 || !grouping.masks.is_empty() {
                return Err(refusal("have grouping sets"));
            }
            let aggregates = grouping.aggregates.iter().map(|aggregate| aggregate.slot);
            let slots: Vec<Slot> = grouping.keys.iter().map(|key| key.slot).chain(aggregates).collect();
            let parameter = &|slot, ty| Some(Expr::Param(slots.iter().position(|known| *known == slot)? as u32, ty));
            Ok(Grouping {
                measures: grouping.aggregates.iter().map(|it| reader.measure(it)).collect::<Result<_>>()?,
                having: select.having.as_ref().map(|having| reader.rewrite(having, parameter)).transpose()?,
                columns: select.targets.iter().map(|it| reader.rewrite(&it.expr, parameter)).collect::<Result<_>>()?,
            })
        });
        let (grouping, runs_as) = (grouping.transpose()?, reader.calls_users_code.then_some(view.owner));
        Ok(Self { oid: view.oid, table: table.oid, columns_read: reader.columns, filter, keys, grouping, runs_as })
    }

    pub(super) fn is_one_group(&self) -> bool {
        self.grouping.is_some() && self.keys.is_empty()
    }

    pub(super) fn measures(&self) -> &[Measure] {
        self.grouping.as_ref().map_or(&[], |grouping| &grouping.measures)
    }

    /// A row's keys and its argument for each measure, unless the view leaves it out.
    pub(super) fn share_of(&self, cx: &Context, row: &[Value]) -> Result<Option<(Vec<Value>, Vec<Value>)>> {
        let compute = |cx: &Context| {
            let value = |expr| evaluate(cx, expr, row, &[]);
            let passes = |filter: &Option<Expr>| -> Result<bool> {
                filter.as_ref().map_or(Ok(true), |filter| Ok(evaluate(cx, filter, row, &[])?.is_true()))
            };
            if !passes(&self.filter)? {
                return Ok(None);
            }
            let arguments = self.measures().iter().map(|measure| match passes(&measure.filter)? {
                true => value(&measure.argument),
                false => Ok(Value::Null),
            });
            Ok(Some((self.keys.iter().map(value).collect::<Result<_>>()?, arguments.collect::<Result<_>>()?)))
        };
        match self.runs_as {
            Some(owner) => cx.session.restricted(owner, || compute(&Context::new(cx.session)?)),
            None => compute(cx),
        }
    }
}

struct Reader<'a> {
    cx: &'a Context<'a>,
    source: &'a Source,
    columns: Vec<Attribute>,
    calls_users_code: bool,
}

impl Reader<'_> {
    fn over_row(&mut self, expr: &Expr) -> Result<Expr> {
        let columns = &self.source.columns;
        let attribute = |slot, ty| Some(Expr::Attribute(columns.iter().find(|it| it.slot == slot)?.origin?.1, ty));
        let expr = self.rewrite(expr, &attribute)?;
        self.columns.extend(expr.attributes());
        Ok(expr)
    }

    fn rewrite(&mut self, expr: &Expr, column: &dyn Fn(Slot, Type) -> Option<Expr>) -> Result<Expr> {
        let (mut expr, mut obstacle) = (expr.clone(), None);
        expr.walk_exprs(|part| match part {
            Expr::Column(slot, ty) => match column(*slot, *ty) {
                Some(replacement) => *part = replacement,
                None => obstacle = Some("use whole rows or system columns"),
            },
            Expr::Subquery(_) => obstacle = Some("have a subquery"),
            Expr::Call(call) if call.returns_set => obstacle = Some("call a function that returns a set"),
            Expr::Call(call) => self.calls_users_code |= matches!(call.callee, Callee::Routine(_)),
            Expr::Cast(cast) => {
                self.calls_users_code |= !matches!(cast.method, CastMethod::Function(_) | CastMethod::Relabel)
            }
            _ => {}
        });
        if obstacle.is_none() && volatility(&expr, &self.cx.catalog) != Volatility::Immutable {
            obstacle = Some("use a function that is not IMMUTABLE");
        }
        obstacle.map_or(Ok(expr), |what| Err(refusal(what)))
    }

    fn measure(&mut self, aggregate: &Aggregate) -> Result<Measure> {
        let (call, ty) = (&aggregate.call, aggregate.call.ty);
        let is_number = matches!(ty.oid, oid::INT8 | oid::NUMERIC | oid::FLOAT4 | oid::FLOAT8);
        let kind = match call.builtin().as_ref().map(|function| function.name.as_str()) {
            _ if aggregate.distinct || !aggregate.order_by.is_empty() => {
                return Err(refusal("have DISTINCT or ORDER BY in an aggregate"));
            }
            Some("count") => Kind::Count,
            Some("sum") if is_number => Kind::Sum,
            Some("avg") if is_number => Kind::Average,
            Some("min" | "bool_and" | "every") => Kind::Least,
            Some("max" | "bool_or") => Kind::Greatest,
            _ => {
                return Err(refusal(
                    "use aggregates but count, min, max, bool_and, bool_or, and sum and avg of numbers",
                ));
            }
        };
        let argument = call.args.first().map_or(Ok(Expr::boolean(true)), |argument| self.over_row(argument))?;
        let filter = aggregate.filter.as_ref().map(|filter| self.over_row(filter)).transpose()?;
        Ok(Measure { kind, argument, filter, ty })
    }
}
