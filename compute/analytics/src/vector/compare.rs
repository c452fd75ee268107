//! Comparisons, lists and `LIKE`.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Datum, Scalar};
use arrow::compute::kernels::cmp;
use arrow::datatypes::Int64Type;
use foldhash::HashSet;
use memchr::memmem::Finder;
use tarn_sql::builtin::{Builtin, registry};
use tarn_sql::expr::{Call, Callee};
use tarn_types::{Comparison, Result, Value, oid};

use super::{Compiler, Shape, Vector, arithmetic, logic};
use crate::error::from_arrow;
use crate::form::{Bounds, Form, Unit};

/// A longer list is hashed.
const MAX_COMPARED_VALUES: usize = 4;
/// Probing a bloom filter for more values would cost more than it saves.
const MAX_SOUGHT_VALUES: usize = 64;

fn mirrored(comparison: Comparison) -> Comparison {
    match comparison {
        Comparison::Less => Comparison::Greater,
        Comparison::LessOrEqual => Comparison::GreaterOrEqual,
        Comparison::Greater => Comparison::Less,
        Comparison::GreaterOrEqual => Comparison::LessOrEqual,
        symmetric => symmetric,
    }
}

fn kernel(comparison: Comparison, left: &dyn Datum, right: &dyn Datum) -> Result<ArrayRef> {
    let compare = match comparison {
        Comparison::Equal => cmp::eq,
        Comparison::NotEqual => cmp::neq,
        Comparison::Less => cmp::lt,
        Comparison::LessOrEqual => cmp::lt_eq,
        Comparison::Greater => cmp::gt,
        Comparison::GreaterOrEqual => cmp::gt_eq,
    };
    Ok(Arc::new(compare(left, right).map_err(from_arrow)?))
}

/// Compares a count with a constant of any type, by finding the counts at which the outcome changes.
fn by_bisection(count: &Vector, comparison: Comparison, order: impl Fn(&Value) -> Option<Ordering>) -> Option<Vector> {
    let Form::Count(unit, all) = count.form else { return None };
    let first_from = |wanted: Ordering| {
        let (mut low, mut high) = (all.least, all.most + 1);
        while low < high {
            let middle = low + (high - low) / 2;
            if order(&unit.value(middle))? < wanted { low = middle + 1 } else { high = middle }
        }
        Some(low)
    };
    all.is_narrow().then_some(())?;
    let (equal, greater) = (first_from(Ordering::Equal)?, first_from(Ordering::Greater)?);
    let bounds = match comparison {
        Comparison::Equal | Comparison::NotEqual => Bounds::new(equal, greater - 1),
        Comparison::Less => Bounds::new(all.least, equal - 1),
        Comparison::LessOrEqual => Bounds::new(all.least, greater - 1),
        Comparison::Greater => Bounds::new(greater, all.most),
        Comparison::GreaterOrEqual => Bounds::new(equal, all.most),
    };
    let (least, most) = if bounds.is_empty() { (1, 0) } else { (bounds.least as i64, bounds.most as i64) };
    let mut within = count.clone().map(Form::Bool, move |array| {
        Ok(Arc::new(BooleanArray::from_unary(array.as_primitive::<Int64Type>(), |count| {
            (least <= count) & (count <= most)
        })))
    });
    if let Shape::Column(position) = count.shape {
        within.shape = Shape::Within(position, bounds);
    }
    Some(if comparison == Comparison::NotEqual { logic::not(within) } else { within })
}

/// `Among`, if `value` is a column in whose form the values are.
fn among(value: &Vector, values: &[Value]) -> Shape {
    let is_alike = |other: &Value| match (value.form, Form::of_values([other])) {
        (Form::Count(unit, _), Some(Form::Count(same, _))) => unit == same,
        (form, same) => Some(form) == same && form.is_exact(),
    };
    match value.shape {
        Shape::Column(position) if values.len() <= MAX_SOUGHT_VALUES && values.iter().all(is_alike) => {
            Shape::Among(position, values.into())
        }
        _ => Shape::Other,
    }
}

impl Compiler<'_> {
    pub(super) fn compare(&self, call: &Call, comparison: Comparison, left: &Vector, right: &Vector) -> Option<Vector> {
        if call.comparison().is_some() {
            return Some(self.compare_values(comparison, left, right));
        }
        // Between a date and a timestamp, the order depends on the time zone. It still rises with the count.
        let is_instant = |ty: &tarn_types::Type| matches!(ty.oid, oid::DATE | oid::TIMESTAMP | oid::TIMESTAMPTZ);
        let (count, constant, comparison, types) = match (left.as_constant(), right.as_constant()) {
            _ if !call.arg_types.iter().all(is_instant) => return None,
            (None, Some(constant)) => (left, constant, comparison, [call.arg_types[0], call.arg_types[1]]),
            (Some(constant), None) => (right, constant, mirrored(comparison), [call.arg_types[1], call.arg_types[0]]),
            _ => return None,
        };
        // Local times do not, where the clocks go forward.
        let is_rising = types[0].oid == oid::DATE || types[0].oid == oid::TIMESTAMPTZ || types[1].oid == oid::DATE;
        let Form::Count(unit, bounds) = count.form else { return None };
        let is_finite = bounds.magnitude() < if unit == Unit::Date { 2_000_000 } else { 1 << 57 };
        let [less, equal] = ["<", "="].map(|name| {
            let function = registry().named(name).find(|function| function.args == types.map(|ty| ty.oid))?;
            Some(self.function(&Call {
                callee: Callee::Builtin(Builtin(function)),
                arg_types: types.into(),
                ..call.clone()
            }))
        });
        let (less, equal) = less.zip(equal).filter(|_| is_rising && is_finite && !constant.is_null())?;
        by_bisection(count, comparison, |value| {
            let pair = [value.clone(), constant.clone()];
            Some(match (less(&pair).ok()?.is_true(), equal(&pair).ok()?.is_true()) {
                (true, _) => Ordering::Less,
                (_, true) => Ordering::Equal,
                _ => Ordering::Greater,
            })
        })
    }

    /// For operands that compare as their [`Value`]s do.
    fn compare_values(&self, comparison: Comparison, left: &Vector, right: &Vector) -> Vector {
        let constant = right.as_constant().and_then(Value::non_null);
        if left.as_constant().is_some() && right.as_constant().is_none() {
            return self.compare_values(mirrored(comparison), right, left);
        } else if let Some(within) =
            constant.and_then(|constant| by_bisection(left, comparison, |value| Some(value.cmp(constant))))
        {
            return within;
        }
        let is_equality = matches!(comparison, Comparison::Equal | Comparison::NotEqual);
        let (ours, theirs) = match arithmetic::aligned(left, right) {
            Some((left, right, _)) => (left, right),
            None if matches!((left.form, right.form), (Form::Float { .. }, Form::Float { .. })) => {
                (left.clone().sort_key(), right.clone().sort_key())
            }
            None => (left.clone(), right.clone()),
        };
        let form = ours.form.union(theirs.form);
        if !(form.is_ordered() || is_equality && form.is_exact()) {
            let slow = self.rowwise(vec![left.clone(), right.clone()], Form::Bool, move |pair| {
                Ok(pair[0].non_null().zip(pair[1].non_null()).map(|(a, b)| comparison.holds(a.cmp(b))).into())
            });
            return Vector { may_fail: left.may_fail || right.may_fail, ..slow };
        }
        let (ours, theirs) = (ours.converted(form), theirs.converted(form));
        let mut compared = match theirs.as_constant().and_then(|constant| form.array([constant]).ok()) {
            Some(constant) => ours.map(Form::Bool, move |array| kernel(comparison, &array, &Scalar::new(&constant))),
            None => ours.zip(theirs, Form::Bool, move |ours, theirs| kernel(comparison, &ours, &theirs)),
        };
        if let (Comparison::Equal, Some(constant)) = (comparison, constant) {
            compared.shape = among(left, std::slice::from_ref(constant));
        }
        compared
    }

    /// `x op ANY (array)` or `ALL`.
    pub(super) fn quantified(&self, call: &Call, all: bool, args: Vec<Vector>) -> Vector {
        let listed = if all { Comparison::NotEqual } else { Comparison::Equal };
        if let (Some(Value::Array(list)), true) = (args[1].as_constant(), call.comparison() == Some(listed))
            && !list.elements.is_empty()
        {
            let found = self.in_list(&args[0], &list.elements);
            return if all { logic::not(found) } else { found };
        }
        let (function, comparison) = (self.function(call), call.comparison());
        self.rowwise(args, Form::Bool, move |args| {
            let Some(list) = args[1].non_null() else { return Ok(Value::Null) };
            let mut result = Value::Bool(all);
            for element in &list.as_array().elements {
                let outcome = match comparison {
                    Some(comparison) => {
                        args[0].non_null().zip(element.non_null()).map(|(a, b)| comparison.holds(a.cmp(b))).into()
                    }
                    None => function(&[args[0].clone(), element.clone()])?,
                };
                match outcome {
                    Value::Bool(holds) if holds != all => return Ok(outcome),
                    Value::Null => result = Value::Null,
                    _ => {}
                }
            }
            Ok(result)
        })
    }

    fn in_list(&self, value: &Vector, list: &[Value]) -> Vector {
        let values: Vec<Value> = list.iter().filter_map(Value::non_null).cloned().collect();
        let mut found = match value.form {
            form if values.len() <= MAX_COMPARED_VALUES
                && form.is_ordered()
                && matches!(value.shape, Shape::Column(_)) =>
            {
                let equals =
                    |other: &Value| self.compare_values(Comparison::Equal, value, &Vector::constant(other.clone()));
                logic::decide(true, values.iter().map(equals).collect())
            }
            Form::Count(Unit::Integer, _) => {
                let set: HashSet<i64> = values.iter().map(Value::as_int).collect();
                value.clone().map(Form::Bool, move |array| {
                    Ok(Arc::new(BooleanArray::from_unary(array.as_primitive::<Int64Type>(), |count| {
                        set.contains(&count)
                    })))
                })
            }
            Form::Text => {
                let set: HashSet<tarn_types::ArcStr> = values.iter().map(|text| text.as_text().clone()).collect();
                value.clone().map(Form::Bool, move |array| {
                    Ok(Arc::new(BooleanArray::from_unary(array.as_string_view(), |text| set.contains(text))))
                })
            }
            _ => {
                let set: HashSet<Value> = values.iter().cloned().collect();
                let contains = move |args: &[Value]| Ok(args[0].non_null().map(|value| set.contains(value)).into());
                Vector { may_fail: value.may_fail, ..self.rowwise(vec![value.clone()], Form::Bool, contains) }
            }
        };
        if values.len() < list.len() {
            found = logic::decide(true, vec![found, Vector::null(Form::Bool)]);
        }
        Vector { shape: among(value, &values), ..found }
    }
}

/// For a constant pattern whose only wildcard is `%`.
pub(super) fn like(text: &Vector, pattern: &Vector) -> Option<Vector> {
    let (Form::Text | Form::Padded(_), Some(Value::Text(pattern))) = (text.form, pattern.as_constant()) else {
        return None;
    };
    let parts: Vec<&str> = pattern.split('%').collect();
    let ([first, middle @ .., last], false) = (&parts[..], pattern.contains(['_', '\\'])) else { return None };
    let (first, last) = (first.as_bytes().to_vec(), last.as_bytes().to_vec());
    let middle: Vec<Finder> = middle.iter().map(|part| Finder::new(part).into_owned()).collect();
    let matches = move |text: &str| {
        let between = text.as_bytes().strip_prefix(&first[..])?.strip_suffix(&last[..])?;
        middle.iter().try_fold(between, |rest, part| Some(&rest[part.find(rest)? + part.needle().len()..])).map(drop)
    };
    Some(text.clone().map(Form::Bool, move |array| {
        Ok(Arc::new(BooleanArray::from_unary(array.as_string_view(), |text| matches(text).is_some())))
    }))
}
