//! Arithmetic on integers and money. A result that does not fit its type is an error; only shifts wrap.

use num_integer::Integer;

use super::{FLOATS, INTEGERS, float};
use crate::io::number::fit_integer;
use crate::registry::Scalar;
use crate::{Call, Error, Numeric, Registry, Result, Value, oid};

pub(super) fn declare(registry: &mut Registry) {
    let operators: [(&str, &str, Scalar); 4] = [
        ("+", "pl", |call, args| fit_integer(args[0].as_int().checked_add(args[1].as_int()), call.result.oid)),
        ("-", "mi", |call, args| fit_integer(args[0].as_int().checked_sub(args[1].as_int()), call.result.oid)),
        ("*", "mul", multiply),
        ("/", "div", divide),
    ];
    for (symbol, suffix, body) in operators {
        for left in INTEGERS {
            for right in INTEGERS {
                registry.scalar(&format!("{left} {symbol} {right} -> {}", left.max(right)), body);
            }
        }
        registry.define_for(INTEGERS, &format!("${suffix}($, $) -> $"), body);
        if matches!(symbol, "+" | "-") {
            registry.scalar(&format!("money {symbol} money -> money"), body);
        }
    }
    registry.define_for(INTEGERS, "$ % $ -> $; mod($, $) -> $; $mod($, $) -> $", |_, args| {
        Ok(args[0].as_int().wrapping_rem(divisor(&args[1])?).into())
    });
    registry.define_for(INTEGERS, "+ $ -> $", |_, args| Ok(args[0].clone()));
    registry.define_for(INTEGERS, "- $ -> $; $um($) -> $", |call, args| {
        fit_integer(args[0].as_int().checked_neg(), call.result.oid)
    });
    registry.define_for(INTEGERS, "@ $ -> $; abs($) -> $; $abs($) -> $", |call, args| {
        fit_integer(args[0].as_int().checked_abs(), call.result.oid)
    });
    registry.define_for(&["int4", "int8"], "$inc($) -> $", |call, args| {
        fit_integer(args[0].as_int().checked_add(1), call.result.oid)
    });
    registry.define_for(&["int4", "int8"], "gcd($, $) -> $", |call, args| on_magnitudes(call, args, Integer::gcd));
    registry.define_for(&["int4", "int8"], "lcm($, $) -> $", |call, args| on_magnitudes(call, args, Integer::lcm));
    registry.define_for(INTEGERS, "$larger($, $) -> $", |_, args| Ok((&args[0]).max(&args[1]).clone()));
    registry.define_for(INTEGERS, "$smaller($, $) -> $", |_, args| Ok((&args[0]).min(&args[1]).clone()));
    bitwise(registry);
    money(registry);
    registry.define("pg_lsn - pg_lsn -> numeric; pg_wal_lsn_diff(pg_lsn, pg_lsn) -> numeric", |_, args| {
        Ok(Numeric::from(args[0].as_int() - args[1].as_int()).into())
    });
}

fn multiply(call: &Call, args: &[Value]) -> Result<Value> {
    fit_integer(args[0].as_int().checked_mul(args[1].as_int()), call.result.oid)
}

fn divide(call: &Call, args: &[Value]) -> Result<Value> {
    fit_integer(args[0].as_int().checked_div(divisor(&args[1])?), call.result.oid)
}

fn divisor(value: &Value) -> Result<i64> {
    Some(value.as_int()).filter(|&divisor| divisor != 0).ok_or_else(Error::division_by_zero)
}

fn on_magnitudes(call: &Call, args: &[Value], operation: fn(&i128, &i128) -> i128) -> Result<Value> {
    let result = operation(&args[0].as_int().into(), &args[1].as_int().into());
    fit_integer(result.try_into().ok(), call.result.oid)
}

fn bitwise(registry: &mut Registry) {
    registry.define_for(INTEGERS, "$ & $ -> $", |_, args| Ok((args[0].as_int() & args[1].as_int()).into()));
    registry.define_for(INTEGERS, "$ | $ -> $", |_, args| Ok((args[0].as_int() | args[1].as_int()).into()));
    registry.define_for(INTEGERS, "$ # $ -> $", |_, args| Ok((args[0].as_int() ^ args[1].as_int()).into()));
    registry.define_for(INTEGERS, "~ $ -> $", |_, args| Ok((!args[0].as_int()).into()));
    registry.define_for(INTEGERS, "$ << int4 -> $", |call, args| {
        let (value, places) = (args[0].as_int(), args[1].as_int() as u32);
        Ok(match call.result.oid {
            oid::INT8 => value.wrapping_shl(places).into(),
            oid::INT4 => (value as i32).wrapping_shl(places).into(),
            _ => ((value as i32).wrapping_shl(places) as i16).into(),
        })
    });
    registry.define_for(INTEGERS, "$ >> int4 -> $", |call, args| {
        let mask = if call.result.oid == oid::INT8 { 63 } else { 31 };
        Ok((args[0].as_int() >> (args[1].as_int() & mask)).into())
    });
    let unsigned = |name| format!("to_{name}($) -> text");
    registry.define_for(&["int4", "int8"], &unsigned("bin"), |call, args| Ok(format!("{:b}", raw(call, args)).into()));
    registry.define_for(&["int4", "int8"], &unsigned("oct"), |call, args| Ok(format!("{:o}", raw(call, args)).into()));
    registry.define_for(&["int4", "int8"], &unsigned("hex"), |call, args| Ok(format!("{:x}", raw(call, args)).into()));
}

/// The first argument's bits, without a sign.
fn raw(call: &Call, args: &[Value]) -> u64 {
    if call.arg_types[0].oid == oid::INT4 { args[0].as_oid().into() } else { args[0].as_int() as u64 }
}

fn money(registry: &mut Registry) {
    fn cents(amount: f64) -> Result<Value> {
        fit_integer(float::to_integer(amount), oid::MONEY)
    }
    registry.define_for(INTEGERS, "money * $ -> money; $ * money -> money", multiply);
    registry.define_for(INTEGERS, "money / $ -> money", divide);
    registry.define_for(FLOATS, "money * $ -> money", |_, args| cents(args[0].as_int() as f64 * args[1].as_float()));
    registry.define_for(FLOATS, "$ * money -> money", |_, args| cents(args[1].as_int() as f64 * args[0].as_float()));
    registry.define_for(FLOATS, "money / $ -> money", |_, args| {
        cents(float::divide(args[0].as_int() as f64, args[1].as_float())?)
    });
    registry
        .define("money / money -> float8", |_, args| Ok((args[0].as_int() as f64 / divisor(&args[1])? as f64).into()));
}
