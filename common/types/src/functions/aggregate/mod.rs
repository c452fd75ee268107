//! Aggregates. Those that keep one running value are here.

mod analytic;
mod collect;
mod ordered;
mod statistics;
mod sum;

use super::{FLOATS, INTEGERS, float};
use crate::{Accumulator, Body, Call, Registry, Result, Value};

/// The types that have `min` and `max`.
const ORDERED: &[&str] = &[
    "int2",
    "int4",
    "int8",
    "float4",
    "float8",
    "numeric",
    "money",
    "oid",
    "tid",
    "xid8",
    "pg_lsn",
    "text",
    "bpchar",
    "bytea",
    "date",
    "time",
    "timetz",
    "timestamp",
    "timestamptz",
    "interval",
    "inet",
    "anyarray",
    "anyenum",
    "record",
];

/// The body of an aggregate whose state starts as its type's default.
fn starting<A: Accumulator + Default + 'static>() -> Body {
    Body::Aggregate(|_| Box::new(A::default()))
}

/// The body of an aggregate that starts with its first value, and changes that with each later one.
macro_rules! folding {
    ($step:expr) => {
        Body::Aggregate(|_| Box::new(Fold { state: Value::Null, step: $step }))
    };
}

pub(super) fn declare(registry: &mut Registry) {
    registry.declare_for(&["", "any"], "count($) -> int8", starting::<Count>());
    registry.declare("regr_count(float8, float8) -> int8", starting::<Count>());
    let least = folding!(|_, least, next| Ok((next <= least).then(|| next.clone())));
    let greatest = folding!(|_, greatest, next| Ok((next >= greatest).then(|| next.clone())));
    for (declaration, body) in [("min($) -> $", least), ("max($) -> $", greatest)] {
        registry.declare_for(ORDERED, declaration, body);
        registry.declare_for(&["citext"], declaration, body).extension("citext");
    }
    registry.declare_for(&["bool_and", "every"], "$(bool) -> bool", least);
    registry.declare("bool_or(bool) -> bool", greatest);
    registry.declare("any_value(anyelement) -> anyelement", folding!(|_, _, _| Ok(None)));

    let float_sum =
        folding!(|call, sum, next| float::to_result(call, float::add(sum.as_float(), next.as_float())?).map(Some));
    registry.declare_for(FLOATS, "sum($) -> $", float_sum);

    let bitwise = [INTEGERS, &["bit"]].concat();
    registry.declare_for(&bitwise, "bit_and($) -> $", folding!(|_, a, b| combine_bits(a, b, "AND", |a, b| a & b)));
    registry.declare_for(&bitwise, "bit_or($) -> $", folding!(|_, a, b| combine_bits(a, b, "OR", |a, b| a | b)));
    registry.declare_for(&bitwise, "bit_xor($) -> $", folding!(|_, a, b| combine_bits(a, b, "XOR", |a, b| a ^ b)));
    let common = folding!(|_, a, b| Ok(Some(super::range::common_part(a, b))));
    registry.declare_for(&["anyrange", "anymultirange"], "range_intersect_agg($) -> $", common);

    sum::declare(registry);
    statistics::declare(registry);
    collect::declare(registry);
    ordered::declare(registry);
    analytic::declare(registry);
}

fn combine_bits(a: &Value, b: &Value, name: &str, operation: fn(i64, i64) -> i64) -> Result<Option<Value>> {
    Ok(Some(match a {
        Value::Bits(bits) => bits.combine(b.as_bits(), name, |a, b| operation(a.into(), b.into()) as u8)?.into(),
        _ => operation(a.as_int(), b.as_int()).into(),
    }))
}

#[derive(Default)]
struct Count(i64);

impl Accumulator for Count {
    fn update(&mut self, _: &Call, _: &[Value]) -> Result<()> {
        self.0 += 1;
        Ok(())
    }

    fn retract(&mut self, _: &[Value]) -> bool {
        self.0 -= 1;
        true
    }

    fn finish(&self, _: &Call) -> Result<Value> {
        Ok(self.0.into())
    }
}

struct Fold {
    state: Value,
    /// Gives the new state, if the next value changes it.
    step: fn(&Call, &Value, &Value) -> Result<Option<Value>>,
}

impl Accumulator for Fold {
    fn update(&mut self, call: &Call, args: &[Value]) -> Result<()> {
        if self.state.is_null() {
            self.state = args[0].clone();
        } else if let Some(state) = (self.step)(call, &self.state, &args[0])? {
            self.state = state;
        }
        Ok(())
    }

    fn finish(&self, _: &Call) -> Result<Value> {
        Ok(self.state.clone())
    }

    fn heap_bytes(&self) -> usize {
        self.state.heap_bytes()
    }
}
