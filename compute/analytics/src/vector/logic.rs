//! Conditions and choices. An operand that may fail is computed only for the rows that reach it.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, UInt32Array, new_null_array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{and_kleene, nullif, or_kleene, take};
use arrow::datatypes::Int64Type;
use tarn_sql::expr::Test;
use tarn_types::{Result, Value};

use super::{Compiler, Input, Vector, trues};
use crate::error::from_arrow;
use crate::form::Form;

struct Subset<'a> {
    parent: &'a dyn Input,
    rows: UInt32Array,
}

impl Input for Subset<'_> {
    fn rows(&self) -> usize {
        self.rows.len()
    }

    fn array(&self, position: usize) -> Result<ArrayRef> {
        take(&self.parent.array(position)?, &self.rows, None).map_err(from_arrow)
    }
}

pub fn filled(value: bool, rows: usize) -> BooleanBuffer {
    if value { BooleanBuffer::new_set(rows) } else { BooleanBuffer::new_unset(rows) }
}

fn present(array: &dyn Array) -> BooleanBuffer {
    array.nulls().map_or_else(|| filled(true, array.len()), |nulls| nulls.inner().clone())
}

fn falses(condition: &dyn Array) -> BooleanBuffer {
    &!condition.as_boolean().values() & &present(condition)
}

/// A whole column, which is right in the wanted rows and holds anything in the others.
fn evaluate_where(vector: &Vector, input: &dyn Input, wanted: &BooleanBuffer) -> Result<ArrayRef> {
    match wanted.count_set_bits() {
        0 => return Ok(new_null_array(&vector.form.data_type(), input.rows())),
        count if count == input.rows() || !vector.may_fail => return vector.evaluate(input),
        _ => {}
    }
    let found =
        vector.evaluate(&Subset { parent: input, rows: UInt32Array::from_iter_values(wanted.set_indices_u32()) })?;
    let last = found.len() as u32 - 1;
    let places =
        wanted.iter().scan(0, |seen, is_wanted| Some(std::mem::replace(seen, *seen + u32::from(is_wanted)).min(last)));
    take(&found, &UInt32Array::from_iter_values(places.collect::<Vec<_>>()), None).map_err(from_arrow)
}

fn choose(mask: &BooleanBuffer, then: &ArrayRef, otherwise: &ArrayRef) -> Result<ArrayRef> {
    let (Some(ours), Some(theirs)) = (then.as_primitive_opt::<Int64Type>(), otherwise.as_primitive_opt::<Int64Type>())
    else {
        return zip(&BooleanArray::new(mask.clone(), None), then, otherwise).map_err(from_arrow);
    };
    let pairs = ours.values().iter().zip(theirs.values()).enumerate();
    let values: Vec<i64> = pairs.map(|(row, (ours, theirs))| if mask.value(row) { *ours } else { *theirs }).collect();
    let nulls = NullBuffer::new(&(mask & &present(then)) | &(&!mask & &present(otherwise)));
    Ok(Arc::new(Int64Array::new(values.into(), Some(nulls).filter(|nulls| nulls.null_count() > 0))))
}

/// AND or OR, by the value that settles it.
pub fn decide(decisive: bool, terms: Vec<Vector>) -> Vector {
    Vector::new(Form::Bool, terms.iter().any(|term| term.may_fail), move |input| {
        let mut result = BooleanArray::new(filled(!decisive, input.rows()), None);
        for term in &terms {
            let open = !&if decisive { trues(&result) } else { falses(&result) };
            let next = evaluate_where(term, input, &open)?;
            let combine = if decisive { or_kleene } else { and_kleene };
            result = combine(&result, next.as_boolean()).map_err(from_arrow)?;
        }
        Ok(Arc::new(result))
    })
}

pub fn not(condition: Vector) -> Vector {
    condition.map(Form::Bool, |array| Ok(Arc::new(arrow::compute::not(array.as_boolean()).map_err(from_arrow)?)))
}

fn common_form<'v>(results: impl Iterator<Item = &'v Vector>) -> Option<Form> {
    results.filter(|result| !result.is_null()).map(|result| result.form).reduce(Form::union)
}

pub fn case(arms: Vec<(Vector, Vector)>, otherwise: Vector) -> Vector {
    let form = common_form(arms.iter().map(|arm| &arm.1).chain([&otherwise])).unwrap_or(otherwise.form);
    let mut arms: Vec<_> = arms.into_iter().map(|(when, then)| (when, then.converted(form))).collect();
    arms.push((Vector::constant(Value::Bool(true)), otherwise.converted(form)));
    Vector::new(form, arms.iter().any(|(when, then)| when.may_fail || then.may_fail), move |input| {
        let (mut open, mut result) = (filled(true, input.rows()), None);
        for (when, then) in &arms {
            let chosen = &trues(&evaluate_where(when, input, &open)?) & &open;
            let values = evaluate_where(then, input, &chosen)?;
            result = Some(result.map_or_else(|| Ok(values.clone()), |earlier| choose(&chosen, &values, &earlier))?);
            open = &open & &!&chosen;
        }
        Ok(result.expect("there is an arm"))
    })
}

/// A value where the condition holds, and NULL elsewhere.
pub fn only_where(condition: Vector, value: Vector) -> Vector {
    Vector::new(value.form, condition.may_fail || value.may_fail, move |input| {
        let chosen = trues(&condition.evaluate(input)?);
        nullif(&evaluate_where(&value, input, &chosen)?, &BooleanArray::new(!&chosen, None)).map_err(from_arrow)
    })
}

/// `form` is for when there is nothing but NULL.
pub fn coalesce(args: Vec<Vector>, form: Form) -> Vector {
    let form = common_form(args.iter()).unwrap_or(form);
    let mut args = args.into_iter().map(|arg| arg.converted(form));
    let (first, rest) = (args.next().unwrap_or_else(|| Vector::null(form)), args.collect::<Vec<_>>());
    Vector::new(form, first.may_fail || rest.iter().any(|arg| arg.may_fail), move |input| {
        rest.iter().try_fold(first.evaluate(input)?, |result, arg| {
            let open = !&present(&result);
            if result.null_count() == 0 {
                Ok(result)
            } else {
                choose(&open, &evaluate_where(arg, input, &open)?, &result)
            }
        })
    })
}

impl Compiler<'_> {
    pub(super) fn test(&self, value: Vector, test: Test) -> Vector {
        if let Test::AllNull | Test::NoneNull = test {
            let wants_null = test == Test::AllNull;
            return self.rowwise(vec![value], Form::Bool, move |args| {
                let fields = if let Value::Record(record) = &args[0] { &record.values } else { args };
                Ok(fields.iter().all(|field| field.is_null() == wants_null).into())
            });
        }
        value.map(Form::Bool, move |array| {
            let holds = match test {
                Test::Null | Test::AllNull | Test::Unknown => !&present(&array),
                Test::NotNull | Test::NoneNull | Test::NotUnknown => present(&array),
                Test::True => trues(&array),
                Test::NotTrue => !&trues(&array),
                Test::False => falses(&array),
                Test::NotFalse => !&falses(&array),
            };
            Ok(Arc::new(BooleanArray::new(holds, None)))
        })
    }
}
