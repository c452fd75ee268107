//! Floating-point arithmetic and mathematics. Finite arguments never overflow or underflow silently.

use std::f64::consts::PI;

use super::FLOATS;
use crate::registry::Scalar;
use crate::{Call, Env, Error, Registry, Result, Value, oid};

// The C library has the special functions that Rust's lacks, and more exact inverse hyperbolic ones.
unsafe extern "C" {
    safe fn erf(x: f64) -> f64;
    safe fn erfc(x: f64) -> f64;
    safe fn tgamma(x: f64) -> f64;
    safe fn lgamma_r(x: f64, sign: &mut i32) -> f64;
    safe fn asinh(x: f64) -> f64;
    safe fn acosh(x: f64) -> f64;
    safe fn atanh(x: f64) -> f64;
}

/// Declares functions of one double, each as `"names" => |x| result`.
macro_rules! unary {
    ($registry:ident; $($names:literal => |$x:ident| $result:expr,)*) => {$(
        $registry.define_for(&$names.split(' ').collect::<Vec<_>>(), "$(float8) -> float8", |_, args| {
            let $x = args[0].as_float();
            Ok(Value::Float8($result))
        });
    )*};
}

pub(super) fn declare(registry: &mut Registry) {
    arithmetic(registry);
    unary! { registry;
        "ceil ceiling" => |x| x.ceil(),
        "floor" => |x| x.floor(),
        "round" => |x| x.round_ties_even(),
        "trunc" => |x| x.trunc(),
        "sign" => |x| f64::from(i8::from(x > 0.0) - i8::from(x < 0.0)),
        "sqrt dsqrt" => |x| square_root(x)?,
        "cbrt dcbrt" => |x| x.cbrt(),
        "exp dexp" => |x| checked(x.exp(), x.is_infinite(), x.is_infinite())?,
        "ln" => |x| positive(x)?.ln(),
        "log log10" => |x| positive(x)?.log10(),
        "degrees" => |x| divide(x, PI / 180.0)?,
        "radians" => |x| multiply(x, PI / 180.0)?,
        "sin" => |x| within(x, f64::MAX)?.sin(),
        "cos" => |x| within(x, f64::MAX)?.cos(),
        "tan" => |x| within(x, f64::MAX)?.tan(),
        "cot" => |x| 1.0 / within(x, f64::MAX)?.tan(),
        "asin" => |x| within(x, 1.0)?.asin(),
        "acos" => |x| within(x, 1.0)?.acos(),
        "atan" => |x| x.atan(),
        "sind" => |x| sine_and_cosine(x)?.0,
        "cosd" => |x| sine_and_cosine(x)?.1,
        "tand" => |x| sine_and_cosine(x).map(|(sine, cosine)| sine / cosine + 0.0)?,
        "cotd" => |x| sine_and_cosine(x).map(|(sine, cosine)| cosine / sine + 0.0)?,
        "asind" => |x| arcsine_degrees(x)?,
        "acosd" => |x| if x > 0.5 { within(x, 1.0)?.acos() / 0.5_f64.acos() * 60.0 } else { 90.0 - arcsine_degrees(x)? },
        "atand" => |x| x.atan() / 1_f64.atan() * 45.0,
        "sinh" => |x| x.sinh(),
        "cosh" => |x| x.cosh(),
        "tanh" => |x| x.tanh(),
        "asinh" => |x| asinh(x),
        "acosh" => |x| if x < 1.0 { return Err(outside_domain()) } else { acosh(x) },
        "atanh" => |x| atanh(within(x, 1.0)?),
        "erf" => |x| erf(x),
        "erfc" => |x| erfc(x),
        "gamma" => |x| match tgamma(x) {
            result if result.is_nan() && !x.is_nan() => return Err(overflow()),
            result => checked(result, x.is_infinite(), false)?,
        },
        "lgamma" => |x| checked(lgamma_r(x, &mut 0), x.is_infinite(), true)?,
    }
    registry.define("|/ float8 -> float8", |_, args| square_root(args[0].as_float()).map(Value::from));
    registry.define("||/ float8 -> float8", |_, args| Ok(args[0].as_float().cbrt().into()));
    registry.define("pi() -> float8", |_, _| Ok(PI.into()));
    registry
        .define("atan2(float8, float8) -> float8", |_, args| Ok(args[0].as_float().atan2(args[1].as_float()).into()));
    registry.define("atan2d(float8, float8) -> float8", |_, args| {
        Ok((args[0].as_float().atan2(args[1].as_float()) / 1_f64.atan() * 45.0).into())
    });
    registry.define("float8 ^ float8 -> float8; pow(float8, float8) -> float8; power(float8, float8) -> float8", power);
    registry.define("width_bucket(float8, float8, float8, int4) -> int4", width_bucket);
    registry.define("random() -> float8", |call, _| Ok(uniform(call.env).into())).volatile();
    registry
        .define("random_normal(mean float8 = 0, stddev float8 = 1) -> float8", |call, args| {
            let (radius, angle) = ((-2.0 * (1.0 - uniform(call.env)).ln()).sqrt(), 2.0 * PI * uniform(call.env));
            Ok((args[0].as_float() + args[1].as_float() * radius * angle.sin()).into())
        })
        .volatile();
}

fn arithmetic(registry: &mut Registry) {
    // A double holds the exact result for two reals closely enough that rounding it again changes nothing.
    let operators: [(&str, &str, Scalar); 4] = [
        ("+", "pl", |call, args| to_result(call, add(args[0].as_float(), args[1].as_float())?)),
        ("-", "mi", |call, args| to_result(call, add(args[0].as_float(), -args[1].as_float())?)),
        ("*", "mul", |call, args| to_result(call, multiply(args[0].as_float(), args[1].as_float())?)),
        ("/", "div", |call, args| to_result(call, divide(args[0].as_float(), args[1].as_float())?)),
    ];
    for (symbol, suffix, body) in operators {
        registry.define_for(FLOATS, &format!("$ {symbol} $ -> $; ${suffix}($, $) -> $"), body);
        registry.define(&format!("float4 {symbol} float8 -> float8; float8 {symbol} float4 -> float8"), body);
    }
    registry.define_for(FLOATS, "+ $ -> $", |_, args| Ok(args[0].clone()));
    registry.define_for(FLOATS, "- $ -> $", |call, args| to_result(call, -args[0].as_float()));
    registry.define_for(FLOATS, "@ $ -> $; abs($) -> $", |call, args| to_result(call, args[0].as_float().abs()));
}

#[inline]
pub(super) fn to_result(call: &Call, value: f64) -> Result<Value> {
    if call.result.oid == oid::FLOAT4 { narrow(value) } else { Ok(Value::Float8(value)) }
}

pub(super) fn narrow(value: f64) -> Result<Value> {
    checked((value as f32).into(), value.is_infinite(), value == 0.0).map(|_| Value::Float4(value as f32))
}

/// The nearest integer, if there is one that fits.
pub(super) fn to_integer(value: f64) -> Option<i64> {
    let rounded = value.round_ties_even();
    (i64::MIN as f64..-(i64::MIN as f64)).contains(&rounded).then_some(rounded as i64)
}

pub(super) fn overflow() -> Error {
    err!(NUMERIC_VALUE_OUT_OF_RANGE, "value out of range: overflow")
}

fn outside_domain() -> Error {
    err!(NUMERIC_VALUE_OUT_OF_RANGE, "input is out of range")
}

#[inline]
fn checked(result: f64, may_be_infinite: bool, may_be_zero: bool) -> Result<f64> {
    if result.is_infinite() && !may_be_infinite {
        return Err(overflow());
    } else if result == 0.0 && !may_be_zero {
        bail!(NUMERIC_VALUE_OUT_OF_RANGE, "value out of range: underflow");
    }
    Ok(result)
}

#[inline]
pub(super) fn add(a: f64, b: f64) -> Result<f64> {
    checked(a + b, a.is_infinite() || b.is_infinite(), true)
}

#[inline]
fn multiply(a: f64, b: f64) -> Result<f64> {
    checked(a * b, a.is_infinite() || b.is_infinite(), a == 0.0 || b == 0.0)
}

#[inline]
pub(super) fn divide(a: f64, b: f64) -> Result<f64> {
    if b == 0.0 && !a.is_nan() {
        return Err(Error::division_by_zero());
    }
    checked(a / b, a.is_infinite(), a == 0.0 || b.is_infinite())
}

fn square_root(x: f64) -> Result<f64> {
    if x < 0.0 {
        bail!(INVALID_ARGUMENT_FOR_POWER_FUNCTION, "cannot take square root of a negative number");
    }
    Ok(x.sqrt())
}

fn positive(x: f64) -> Result<f64> {
    if x <= 0.0 {
        bail!(
            INVALID_ARGUMENT_FOR_LOGARITHM,
            "cannot take logarithm of {}",
            if x == 0.0 { "zero" } else { "a negative number" }
        );
    }
    Ok(x)
}

fn within(x: f64, limit: f64) -> Result<f64> {
    if x.abs() > limit { Err(outside_domain()) } else { Ok(x) }
}

/// Of an angle in degrees, and exact at the multiples of 30 and, as a ratio, of 45.
fn sine_and_cosine(degrees: f64) -> Result<(f64, f64)> {
    let sine = |angle: f64| match angle {
        ..=30.0 => angle.to_radians().sin() / 30_f64.to_radians().sin() / 2.0,
        _ => 1.0 - (1.0 - (90.0 - angle).to_radians().cos()) / (1.0 - 60_f64.to_radians().cos()) / 2.0,
    };
    let turn = (within(degrees, f64::MAX)? % 360.0).abs();
    let half = if turn > 180.0 { 360.0 - turn } else { turn };
    let quarter = if half > 90.0 { 180.0 - half } else { half };
    let signed = |value: f64, negative: bool| if negative { -value } else { value };
    Ok((signed(sine(quarter), (degrees % 360.0 < 0.0) != (turn > 180.0)), signed(sine(90.0 - quarter), half > 90.0)))
}

/// Exact at 0, one half and 1.
fn arcsine_degrees(x: f64) -> Result<f64> {
    let magnitude = match within(x, 1.0)?.abs() {
        small @ ..=0.5 => small.asin() / 0.5_f64.asin() * 30.0,
        large => 90.0 - large.acos() / 0.5_f64.acos() * 60.0,
    };
    Ok(magnitude.copysign(x))
}

fn power(_: &Call, args: &[Value]) -> Result<Value> {
    let (base, exponent) = (args[0].as_float(), args[1].as_float());
    if base == 0.0 && exponent < 0.0 {
        bail!(INVALID_ARGUMENT_FOR_POWER_FUNCTION, "zero raised to a negative power is undefined");
    } else if base < 0.0 && exponent.floor() < exponent {
        bail!(
            INVALID_ARGUMENT_FOR_POWER_FUNCTION,
            "a negative number raised to a non-integer power yields a complex result"
        );
    }
    let unbounded = base.is_infinite() || exponent.is_infinite();
    checked(base.powf(exponent), unbounded, unbounded || base == 0.0).map(Value::from)
}

/// The checks that `width_bucket` makes for either kind of number.
pub(super) fn check_buckets(count: i64, any_nan: bool, bounds_finite: bool, bounds_equal: bool) -> Result<()> {
    let problem = match () {
        () if count <= 0 => "count must be greater than zero",
        () if any_nan => "operand, lower bound, and upper bound cannot be NaN",
        () if !bounds_finite => "lower and upper bounds must be finite",
        () if bounds_equal => "lower bound cannot equal upper bound",
        () => return Ok(()),
    };
    bail!(INVALID_ARGUMENT_FOR_WIDTH_BUCKET_FUNCTION, "{problem}")
}

fn width_bucket(_: &Call, args: &[Value]) -> Result<Value> {
    let (numbers, count) = ([0, 1, 2].map(|index| args[index].as_float()), args[3].as_int());
    let [_, start, end] = numbers;
    check_buckets(count, numbers.iter().any(|x| x.is_nan()), start.is_finite() && end.is_finite(), start == end)?;
    // Halving keeps the width finite, and negating makes the buckets ascend.
    let factor = if (end - start).is_infinite() { 0.5 } else { 1.0 } * if start < end { 1.0 } else { -1.0 };
    let bucket = match numbers.map(|x| x * factor) {
        [operand, start, _] if operand < start => 0,
        [operand, _, end] if operand >= end => count + 1,
        [operand, start, end] => ((count as f64 * ((operand - start) / (end - start))) as i64).min(count - 1) + 1,
    };
    crate::io::number::fit_integer(Some(bucket), oid::INT4)
}

/// From 0 up to but not including 1.
fn uniform(env: &dyn Env) -> f64 {
    (env.random_bits() >> 12) as f64 / (1_u64 << 52) as f64
}
