//! Aggregates over sorted input: percentiles, the mode, and the rank that a row would have.

use std::cmp::Ordering;

use crate::{Body, Call, Registry, Result, SortedInput, Value};

pub(super) fn declare(registry: &mut Registry) {
    let mut declare =
        |declarations: &str, direct_args: usize, body: fn(&Call, &[Value], &SortedInput) -> Result<Value>| {
            for function in registry.declare_for(&[""], declarations, Body::OrderedSet(body)).lax().0 {
                function.direct_args = direct_args;
            }
        };
    declare(
        "percentile_disc(float8, anyelement) -> anyelement; percentile_disc(float8[], anyelement) -> anyarray",
        1,
        |_, direct, input| percentiles(&direct[0], input, discrete),
    );
    declare(
        "percentile_cont(float8, float8) -> float8; percentile_cont(float8[], float8) -> float8[];
        percentile_cont(float8, interval) -> interval; percentile_cont(float8[], interval) -> interval[]",
        1,
        |_, direct, input| percentiles(&direct[0], input, continuous),
    );
    declare("mode(anyelement) -> anyelement", 0, |_, _, input| {
        let values = present(input);
        let longest = values.chunk_by(|a, b| a == b).rev().max_by_key(|run| run.len());
        Ok(longest.map_or(Value::Null, |run| run[0].clone()))
    });
    declare(
        "rank(variadic any) -> int8",
        1,
        |_, row, input| Ok((before(row, input, Ordering::is_lt).len() + 1).into()),
    );
    declare("dense_rank(variadic any) -> int8", 1, |_, row, input| {
        let groups = before(row, input, Ordering::is_lt).chunk_by(|a, b| (input.compare)(a, b).is_eq());
        Ok((groups.count() + 1).into())
    });
    declare("percent_rank(variadic any) -> float8", 1, |_, row, input| {
        Ok((before(row, input, Ordering::is_lt).len() as f64 / input.rows.len().max(1) as f64).into())
    });
    declare("cume_dist(variadic any) -> float8", 1, |_, row, input| {
        Ok(((before(row, input, Ordering::is_le).len() + 1) as f64 / (input.rows.len() + 1) as f64).into())
    });
}

fn before<'a>(row: &[Value], input: &SortedInput<'a>, precedes: fn(Ordering) -> bool) -> &'a [Vec<Value>] {
    &input.rows[..input.rows.partition_point(|other| precedes((input.compare)(other, row)))]
}

fn present<'a>(input: &SortedInput<'a>) -> Vec<&'a Value> {
    input.rows.iter().filter_map(|row| row[0].non_null()).collect()
}

/// For one fraction or an array of them.
fn percentiles(fractions: &Value, input: &SortedInput, pick: fn(f64, &[&Value]) -> Result<Value>) -> Result<Value> {
    let values = present(input);
    let one = |fraction: &Value| match fraction.non_null().map(Value::as_float) {
        Some(fraction) if !(0.0..=1.0).contains(&fraction) => {
            bail!(NUMERIC_VALUE_OUT_OF_RANGE, "percentile value {fraction} is not between 0 and 1")
        }
        Some(fraction) if !values.is_empty() => pick(fraction, &values),
        _ => Ok(Value::Null),
    };
    match fractions {
        Value::Array(_) if values.is_empty() => Ok(Value::Null),
        Value::Array(fractions) => fractions.try_map(one).map(Value::from),
        fraction => one(fraction),
    }
}

fn discrete(fraction: f64, values: &[&Value]) -> Result<Value> {
    Ok(values[((fraction * values.len() as f64).ceil() as usize).saturating_sub(1)].clone())
}

fn continuous(fraction: f64, values: &[&Value]) -> Result<Value> {
    let position = fraction * (values.len() - 1) as f64;
    Ok(match (values[position.floor() as usize], values[position.ceil() as usize]) {
        (exact, _) if position.fract() == 0.0 => exact.clone(),
        (Value::Interval(low), Value::Interval(high)) => {
            low.combine(1, high.combine(-1, *low)?.times(position.fract())?)?.into()
        }
        (low, high) => (low.as_float() + position.fract() * (high.as_float() - low.as_float())).into(),
    })
}
