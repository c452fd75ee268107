//! Computes a function of values one row at a time, or once for each value that its argument can have.

use std::sync::Arc;

use arrow::array::{Array, AsArray, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::Int64Type;
use tarn_sql::expr::Call;
use tarn_types::{Body, Result, Value};

use super::{Compiler, Input, Shape, Vector};
use crate::error::{from_arrow, out_of_memory};
use crate::form::Form;

/// Enough for the quarter hours of seven years.
const MAX_TABLE_ENTRIES: u128 = 1 << 18;
/// A table is filled by one thread.
const ROWS_PER_ENTRY: f64 = 4.0;
const MAX_TABLE_BYTES: usize = 4 << 20;
/// The share of a job's memory that one batch's results may take.
const BATCH_SHARE: usize = 8;

pub trait Apply: Fn(&[Value]) -> Result<Value> + Send + Sync + 'static {}

impl<F: Fn(&[Value]) -> Result<Value> + Send + Sync + 'static> Apply for F {}

impl Compiler<'_> {
    /// A built-in function, as the row executor calls it.
    pub(super) fn function(&self, call: &Call) -> impl Apply + use<> {
        let function = call.builtin().expect("the planner offloads only built-in functions");
        let Body::Scalar(body) = function.body else { unreachable!("{} needs a session", function.signature) };
        let (context, arg_types, result) = (self.context.clone(), call.arg_types.clone(), call.ty);
        move |args: &[Value]| match function.strict && args.iter().any(Value::is_null) {
            true => Ok(Value::Null),
            false => body(&tarn_types::Call { env: &*context, arg_types: &arg_types, result }, args),
        }
    }

    /// `form` holds any result. The vector's own may be narrower.
    pub fn rowwise(
        &self,
        args: Vec<Vector>,
        form: Form,
        apply: impl Fn(&[Value]) -> Result<Value> + Send + Sync + 'static,
    ) -> Vector {
        let mut varying = args.iter().enumerate().filter(|(_, arg)| arg.as_constant().is_none());
        if let (Some((place, arg)), None) = (varying.next(), varying.next()) {
            let mut row = constants(&args);
            let entry = |value| {
                row[place] = value;
                apply(&row).ok()
            };
            if let Some(looked_up) = self.tabulate(arg, form, entry) {
                return looked_up;
            }
        }
        self.each_row(args, form, Arc::new(apply))
    }

    pub(super) fn each_row(&self, args: Vec<Vector>, form: Form, apply: Arc<dyn Apply>) -> Vector {
        let (max_bytes, args) = (self.context.memory_bytes / BATCH_SHARE, Arc::<[Vector]>::from(args));
        let shape = Shape::Rowwise(args.clone(), apply.clone());
        let compute = move |input: &dyn Input| form.array(&results(&args, &*apply, input, max_bytes)?);
        Vector { shape, ..Vector::new(form, true, compute) }
    }

    /// For a function of a count with few possible values, such as a date, that has an entry for each and for NULL.
    pub(super) fn tabulate(
        &self,
        arg: &Vector,
        form: Form,
        mut entry: impl FnMut(Value) -> Option<Value>,
    ) -> Option<Vector> {
        let Form::Count(unit, bounds) = arg.form else { return None };
        if !bounds.is_narrow()
            || bounds.span() >= MAX_TABLE_ENTRIES
            || bounds.span() as f64 * ROWS_PER_ENTRY > self.rows
        {
            return None;
        }
        let (mut results, mut bytes) = (Vec::new(), 0);
        for value in (bounds.least..=bounds.most).map(|count| unit.value(count)).chain([Value::Null]) {
            let result = entry(value)?;
            bytes += result.heap_bytes();
            results.push((bytes < MAX_TABLE_BYTES).then_some(result)?);
        }
        let form = Form::of_values(&results).unwrap_or(form);
        let (table, least) = (form.array(&results).ok()?, bounds.least as i64);
        let of_null = table.len() as u32 - 1;
        let of_values = table.slice(0, of_null as usize);
        Some(arg.clone().map(form, move |counts| {
            let counts = counts.as_primitive::<Int64Type>();
            let place = |count: i64| (count - least) as u32;
            match counts.null_count() {
                0 => take(&of_values, &UInt32Array::from_iter_values(counts.values().iter().copied().map(place)), None),
                _ => take(
                    &table,
                    &UInt32Array::from_iter_values(counts.iter().map(|count| count.map_or(of_null, place))),
                    None,
                ),
            }
            .map_err(from_arrow)
        }))
    }
}

/// One function's results go to the next as they are, without becoming an array.
fn results(args: &[Vector], apply: &dyn Apply, input: &dyn Input, max_bytes: usize) -> Result<Vec<Value>> {
    let (mut row, mut varying) = (constants(args), Vec::new());
    for (place, arg) in args.iter().enumerate() {
        match &arg.shape {
            Shape::Constant(_) => {}
            Shape::Rowwise(args, apply) => varying.push((place, results(args, &**apply, input, max_bytes)?)),
            _ => varying.push((place, arg.form.values(&arg.evaluate(input)?)?)),
        }
    }
    let (mut results, mut bytes) = (Vec::with_capacity(input.rows()), 0);
    for number in 0..input.rows() {
        varying.iter_mut().for_each(|(place, values)| row[*place] = std::mem::take(&mut values[number]));
        let result = apply(&row)?;
        bytes += result.heap_bytes();
        if bytes > max_bytes {
            return Err(out_of_memory());
        }
        results.push(result);
    }
    Ok(results)
}

/// A row of arguments with the constant ones in place.
fn constants(args: &[Vector]) -> Vec<Value> {
    args.iter().map(|arg| arg.as_constant().cloned().into()).collect()
}
