//! `generate_series`, which yields its rows one at a time, however many there are.

use std::cmp::Ordering;

use super::datetime::zone_of;
use crate::{Body, Call, Interval, Numeric, Registry, Result, Rows, TimeZone, Value};

pub(super) fn declare(registry: &mut Registry) {
    let declarations = "generate_series($, $) -> setof $; generate_series($, $, $) -> setof $";
    registry.declare_for(&["int4", "int8"], declarations, Body::Set(integers));
    registry.declare_for(&["numeric"], declarations, Body::Set(numerics));
    registry.set("generate_series(timestamp, timestamp, interval) -> setof timestamp", timestamps);
    registry.set("generate_series(timestamptz, timestamptz, interval) -> setof timestamptz", timestamps).stable();
    registry.set("generate_series(timestamptz, timestamptz, interval, text) -> setof timestamptz", timestamps);
}

fn nonzero(direction: Ordering) -> Result<Ordering> {
    if direction.is_eq() {
        bail!(INVALID_PARAMETER_VALUE, "step size cannot equal zero");
    }
    Ok(direction)
}

fn integers(_: &Call, args: &[Value]) -> Result<Rows> {
    let (stop, step) = (args[1].as_int(), args.get(2).map_or(1, Value::as_int));
    let beyond = nonzero(step.cmp(&0))?;
    let all = std::iter::successors(Some(args[0].as_int()), move |value| value.checked_add(step));
    Ok(Box::new(all.take_while(move |value| value.cmp(&stop) != beyond).map(|value| Ok(Value::Int(value)))))
}

/// From the first argument until a value lies `beyond` the second.
fn stepping(args: &[Value], beyond: Ordering, next: impl Fn(&Value) -> Result<Value> + 'static) -> Rows {
    let stop = args[1].clone();
    let all =
        std::iter::successors(Some(Ok(args[0].clone())), move |last: &Result<Value>| last.as_ref().ok().map(&next));
    Box::new(all.take_while(move |value| !value.as_ref().is_ok_and(|value| value.cmp(&stop) == beyond)))
}

fn numerics(_: &Call, args: &[Value]) -> Result<Rows> {
    for (number, name) in args.iter().map(Value::as_numeric).zip(["start value", "stop value", "step size"]) {
        if !number.is_finite() {
            bail!(INVALID_PARAMETER_VALUE, "{name} cannot be {}", if number.is_nan() { "NaN" } else { "infinity" });
        }
    }
    let step = args.get(2).map_or(Numeric::ONE, |step| step.as_numeric().clone());
    Ok(stepping(args, nonzero(step.cmp(&Numeric::ZERO))?, move |value| {
        // A sum that overflows lies beyond any stop.
        Ok(value.as_numeric().add(&step).unwrap_or(Numeric::infinity(step.is_negative())).into())
    }))
}

fn timestamps(call: &Call, args: &[Value]) -> Result<Rows> {
    let step = args[2].as_interval();
    let beyond = nonzero(step.cmp(&Interval::default()))?;
    if !step.is_finite() {
        bail!(INVALID_PARAMETER_VALUE, "step size cannot be infinite");
    }
    let zone: TimeZone = zone_of(call, call.result.oid, args.get(3))?.into_owned();
    Ok(stepping(args, beyond, move |value| step.add_to(value.as_micros(), &zone).map(Value::Timestamp)))
}
