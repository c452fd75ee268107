//! Aggregates made of counts, sums, minima and maxima, which DataFusion computes in parallel and can spill.
//!
//! Its sums wrap, so each is given as many bits as no number of rows could fill. Averages are divided here afterwards.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::{Float64Type, Int64Type};
use datafusion_expr::AggregateUDF;
use datafusion_functions_aggregate::count::count_udaf;
use datafusion_functions_aggregate::min_max::{max_udaf, min_udaf};
use datafusion_functions_aggregate::sum::sum_udaf;
use datafusion_physical_expr::aggregate::AggregateExprBuilder;
use datafusion_physical_plan::aggregates::{AggregateExec, AggregateMode, PhysicalGroupBy};
use tarn_sql::expr::{Expr, Slot};
use tarn_sql::query::{Aggregate, Computed};
use tarn_types::{Numeric, Result, Value, oid};

use super::tally;
use crate::error::from_engine;
use crate::flow::{Flow, UNNAMED};
use crate::form::{Bounds, Form, Unit};
use crate::vector::{Compiler, Vector, arithmetic, float_rank, only_where, ranked_float};

/// No query lives to aggregate more rows than this: it would take days.
const MAX_ROWS: i128 = 1 << 48;
const COUNT: Form = Form::Count(Unit::Integer, Bounds::new(0, MAX_ROWS));
const FLOAT: Form = Form::Float { is_single: false };
/// Holds the argument between the two levels of a DISTINCT aggregate.
const DISTINCT_ARGUMENT: Slot = Slot(u32::MAX - 1);

#[derive(Clone, Copy, PartialEq)]
enum Function {
    Count,
    CountDistinct,
    Sum,
    Min,
    Max,
    /// The greatest magnitude among floats.
    Magnitude,
}

struct Part<'e> {
    function: Function,
    /// The argument and the filter, by which two aggregates can share it.
    source: Option<(Option<&'e Expr>, Option<&'e Expr>)>,
    input: Vector,
    form: Form,
}

/// The aggregation's output has the keys, and then the parts.
struct Parts<'e> {
    compiler: Compiler<'e>,
    keys: usize,
    parts: Vec<Part<'e>>,
}

fn name(aggregate: &Aggregate) -> &'static str {
    aggregate.call.builtin().map_or("", |function| &function.0.name)
}

/// `rows` is about how many the flow has.
pub(super) fn build(flow: &Flow, keys: &[Computed], aggregates: &[Aggregate], rows: f64) -> Result<Flow> {
    if let Some(argument) = distinct_argument(aggregates) {
        let argument = Computed { slot: DISTINCT_ARGUMENT, expr: argument.clone() };
        let distinct = build(flow, &[keys, std::slice::from_ref(&argument)].concat(), &[], rows)?;
        let keys: Vec<_> = keys.iter().map(|key| Computed { slot: key.slot, expr: key.column() }).collect();
        let mut aggregates = aggregates.to_vec();
        aggregates
            .iter_mut()
            .for_each(|aggregate| (aggregate.distinct, aggregate.call.args) = (false, vec![argument.column()]));
        return build(&distinct, &keys, &aggregates, rows);
    }
    let compiler = flow.compiler(rows);
    let values = compiler.compile_all(keys.iter().map(|key| &key.expr))?;
    let (mut parts, mut outputs) = (Parts { compiler, keys: keys.len(), parts: Vec::new() }, Vec::new());
    for (position, (key, value)) in keys.iter().zip(&values).enumerate() {
        // Of values that are equal but not the same, such as 1.0 and 1.00, any will do.
        let shown = if value.form.is_exact() {
            Vector::column(position, value.form)
        } else {
            parts.extreme(Function::Min, None, value.clone())
        };
        outputs.push((key.slot, shown));
    }
    for aggregate in aggregates {
        let Some(result) = parts.aggregate(aggregate)? else { return tally::build(flow, keys, aggregates, rows) };
        outputs.push((aggregate.slot, result));
    }
    if keys.is_empty() && aggregates.is_empty() {
        parts.add(Function::Count, None, Vector::constant(Value::Bool(true)), COUNT);
    }
    run(flow, values.into_iter().map(Vector::hash_key).collect(), parts.parts)?.project(outputs)
}

/// The one argument, if every aggregate is over its distinct values and takes them in any order.
fn distinct_argument(aggregates: &[Aggregate]) -> Option<&Expr> {
    let [argument] = &aggregates.first()?.call.args[..] else { return None };
    let is_alike = |aggregate: &Aggregate| {
        let is_unordered =
            matches!(name(aggregate), "count" | "sum" | "avg" | "min" | "max") && aggregate.order_by.is_empty();
        is_unordered && aggregate.distinct && aggregate.filter.is_none() && aggregate.call.args[0] == *argument
    };
    aggregates.iter().all(is_alike).then_some(argument)
}

impl<'e> Parts<'e> {
    fn add(
        &mut self,
        function: Function,
        source: Option<(Option<&'e Expr>, Option<&'e Expr>)>,
        input: Vector,
        form: Form,
    ) -> Vector {
        let same =
            self.parts.iter().position(|part| part.function == function && source.is_some() && part.source == source);
        let position = same.unwrap_or_else(|| {
            self.parts.push(Part { function, source, input, form });
            self.parts.len() - 1
        });
        Vector::column(self.keys + position, form)
    }

    /// By Arrow's order, or for floats by SQL's.
    fn extreme(
        &mut self,
        function: Function,
        source: Option<(Option<&'e Expr>, Option<&'e Expr>)>,
        value: Vector,
    ) -> Vector {
        let form = value.form;
        if !matches!(form, Form::Float { .. }) {
            return self.add(function, source, value, form);
        }
        let ranks = value.map_floats(float_rank);
        let rank = self.add(function, source, ranks.clone(), ranks.form);
        rank.map(form, |ranks| Ok(Arc::new(ranks.as_primitive::<Int64Type>().unary::<_, Float64Type>(ranked_float))))
    }

    /// Its result, from the parts. `None` if it is not made of such.
    fn aggregate(&mut self, aggregate: &'e Aggregate) -> Result<Option<Vector>> {
        if !aggregate.order_by.is_empty() {
            return Ok(None);
        }
        let (argument, filter) = (aggregate.call.args.first(), aggregate.filter.as_ref());
        let mut value =
            argument.map_or(Ok(Vector::constant(Value::Bool(true))), |argument| self.compiler.compile(argument))?;
        let mut scales = None;
        if let (Some(choice), "sum" | "avg", Form::Encoded { .. }) = (argument, name(aggregate), value.form)
            && choice.ty().oid == oid::NUMERIC
            && let Some(aligned) = self.compiler.at_one_scale(choice)?
        {
            (value, scales) = (aligned.0, Some(aligned.1));
        }
        if let Some(filter) = filter.map(|filter| self.compiler.compile(filter)).transpose()? {
            scales = scales.map(|scales| only_where(filter.clone(), scales));
            value = only_where(filter, value);
        }
        let (source, ty) = (Some((argument, filter)), aggregate.call.ty.oid);
        Ok(match (name(aggregate), value.form) {
            ("count", _) if aggregate.distinct => {
                Some(self.add(Function::CountDistinct, source, value.hash_key(), COUNT))
            }
            ("count", _) => Some(self.add(Function::Count, source, value, COUNT)),
            ("min" | "bool_and" | "every", form) if form.is_ordered() || matches!(form, Form::Float { .. }) => {
                Some(self.extreme(Function::Min, source, value))
            }
            ("max" | "bool_or", form) if form.is_ordered() || matches!(form, Form::Float { .. }) => {
                Some(self.extreme(Function::Max, source, value))
            }
            _ if aggregate.distinct => None,
            (name @ ("sum" | "avg"), Form::Count(..) | Form::Float { .. }) => {
                let Some(mut sum) = self.sum(source, value.clone(), ty) else { return Ok(None) };
                if let Some(scales) = scales {
                    // A sum shows as many decimals as the term that shows most.
                    let pair = vec![sum, self.extreme(Function::Max, None, scales)];
                    sum = self.compiler.rowwise(pair, Form::of_type(ty), |pair| match &pair[0] {
                        Value::Numeric(sum) => sum.round(pair[1].as_int()).map(Value::from),
                        _ => Ok(Value::Null),
                    });
                }
                if name == "sum" {
                    return Ok(Some(sum));
                }
                let pair = vec![sum, self.add(Function::Count, source, value, COUNT)];
                Some(self.compiler.rowwise(pair, Form::of_type(ty), |pair| match &pair[0] {
                    Value::Null => Ok(Value::Null),
                    // PostgreSQL's sum for an average starts from a positive zero.
                    Value::Float8(sum) => Ok(((sum + 0.0) / pair[1].as_int() as f64).into()),
                    sum => sum.as_numeric().div(&Numeric::from(pair[1].as_int())).map(Value::from),
                }))
            }
            _ => None,
        })
    }

    /// A sum as a value of the given type.
    fn sum(&mut self, source: Option<(Option<&'e Expr>, Option<&'e Expr>)>, value: Vector, ty: u32) -> Option<Vector> {
        match (value.form, ty) {
            (Form::Count(unit @ (Unit::Integer | Unit::Decimal(_)), each), oid::INT8 | oid::NUMERIC) => {
                let all =
                    Bounds::new(each.least.min(0).checked_mul(MAX_ROWS)?, each.most.max(0).checked_mul(MAX_ROWS)?);
                let unit = if unit == Unit::Integer && ty == oid::NUMERIC { Unit::Decimal(0) } else { unit };
                let terms = if all.is_narrow() { value } else { arithmetic::widened(value) };
                let sum = self.add(Function::Sum, source, terms, Form::Count(unit, all));
                if ty == oid::INT8 { arithmetic::fitted(sum, ty) } else { Some(sum) }
            }
            (Form::Float { .. }, oid::FLOAT8) => {
                let magnitudes = value.clone().map_floats(|number| float_rank(number.abs()));
                let largest = self.add(Function::Magnitude, source, magnitudes.clone(), magnitudes.form);
                let pair = vec![self.add(Function::Sum, source, value, FLOAT), largest];
                Some(self.compiler.rowwise(pair, FLOAT, |pair| match pair[0] {
                    Value::Float8(sum) if !sum.is_finite() && ranked_float(pair[1].as_int()).is_finite() => {
                        bail!(NUMERIC_VALUE_OUT_OF_RANGE, "value out of range: overflow")
                    }
                    _ => Ok(pair[0].clone()),
                }))
            }
            _ => None,
        }
    }
}

/// Each thread aggregates what it reads, and then merges the groups of its share of the keys.
fn run(flow: &Flow, keys: Vec<Vector>, parts: Vec<Part>) -> Result<Flow> {
    let (count, forms) = (keys.len(), keys.iter().map(|key| key.form).chain(parts.iter().map(|part| part.form)));
    let columns = forms.map(|form| (UNNAMED, form)).collect();
    let input = flow.project(
        keys.into_iter().chain(parts.iter().map(|part| part.input.clone())).map(|vector| (UNNAMED, vector)).collect(),
    )?;
    let schema = input.plan.schema();
    let mut functions = Vec::new();
    for (position, part) in (count..).zip(&parts) {
        let function: Arc<AggregateUDF> = match part.function {
            Function::Count | Function::CountDistinct => count_udaf(),
            Function::Sum => sum_udaf(),
            Function::Min => min_udaf(),
            Function::Max | Function::Magnitude => max_udaf(),
        };
        let builder = AggregateExprBuilder::new(function, vec![input.reference(position)]).schema(schema.clone());
        let builder = builder.alias(position.to_string()).with_distinct(part.function == Function::CountDistinct);
        functions.push(Arc::new(builder.build().map_err(from_engine)?));
    }
    let groups = PhysicalGroupBy::new_single((0..count).map(|key| (input.reference(key), key.to_string())).collect());
    let stage = |mode, groups: PhysicalGroupBy, from: &Flow| {
        let filters = vec![None; functions.len()];
        let plan = AggregateExec::try_new(mode, groups, functions.clone(), filters, from.plan.clone(), schema.clone());
        plan.map(|plan| from.through(plan)).map_err(from_engine)
    };
    let aggregated = match input.partitions() {
        1 if !input.is_spread => stage(AggregateMode::Single, groups, &input)?,
        partitions => {
            let partial = stage(AggregateMode::Partial, groups.clone(), &input)?.grouped(count, partitions)?;
            stage(
                if count == 0 { AggregateMode::Final } else { AggregateMode::FinalPartitioned },
                groups.as_final(),
                &partial,
            )?
        }
    };
    Ok(Flow { columns, ..aggregated })
}
