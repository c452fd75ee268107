//! The operators and functions of `numeric`.

use num_bigint::BigInt;
use num_integer::Integer;

use super::float::check_buckets;
use crate::io::number::fit_integer;
use crate::numeric::Rounding;
use crate::{Call, Env, Numeric, Registry, Result, Value, oid};

/// Declares bodies that take numerics, with `$` for that type.
macro_rules! on_numerics {
    ($registry:ident; $($declarations:literal => |$($name:ident),*| $result:expr,)*) => {$(
        $registry.define_for(&["numeric"], $declarations, |_, args| {
            let mut numbers = args.iter();
            $(let $name = numbers.next().expect("a declared argument").as_numeric();)*
            Ok(Value::from($result))
        });
    )*};
}

pub(super) fn declare(registry: &mut Registry) {
    on_numerics! { registry;
        "$ + $ -> $; $_add($, $) -> $" => |a, b| a.add(b)?,
        "$ - $ -> $; $_sub($, $) -> $" => |a, b| a.sub(b)?,
        "$ * $ -> $; $_mul($, $) -> $" => |a, b| a.mul(b)?,
        "$ / $ -> $; $_div($, $) -> $" => |a, b| a.div(b)?,
        "$ % $ -> $; mod($, $) -> $" => |a, b| a.rem(b)?,
        "$ ^ $ -> $; pow($, $) -> $; power($, $) -> $" => |a, b| a.pow(b)?,
        "div($, $) -> $" => |a, b| a.div_to_scale(b, 0, Rounding::TowardZero)?,
        "gcd($, $) -> $" => |a, b| a.on_integers(b, Integer::gcd)?,
        "lcm($, $) -> $" => |a, b| a.on_integers(b, Integer::lcm)?,
        "log($, $) -> $" => |base, x| x.log(base)?,
        "+ $ -> $" => |x| x.clone(),
        "- $ -> $" => |x| x.neg(),
        "@ $ -> $; abs($) -> $" => |x| x.abs(),
        "$_inc($) -> $" => |x| x.add(&Numeric::ONE)?,
        "sign($) -> $" => |x| if x.is_nan() { Numeric::NAN } else { Numeric::from(x.cmp(&Numeric::ZERO) as i64) },
        "round($) -> $" => |x| x.round(0)?,
        "trunc($) -> $" => |x| x.round_by(0, Rounding::TowardZero)?,
        "ceil($) -> $; ceiling($) -> $" => |x| x.round_by(0, Rounding::Ceiling)?,
        "floor($) -> $" => |x| x.round_by(0, Rounding::Floor)?,
        "sqrt($) -> $" => |x| x.sqrt()?,
        "exp($) -> $" => |x| x.exp()?,
        "ln($) -> $" => |x| x.ln()?,
        "log($) -> $; log10($) -> $" => |x| x.log(&10.into())?,
        "scale($) -> int4" => |x| x.is_finite().then(|| x.scale()),
        "min_scale($) -> int4" => |x| x.is_finite().then(|| x.trim_scale().scale()),
        "trim_scale($) -> $" => |x| x.trim_scale(),
    }
    registry
        .define("round(numeric, int4) -> numeric", |_, args| Ok(args[0].as_numeric().round(args[1].as_int())?.into()));
    registry.define("trunc(numeric, int4) -> numeric", |_, args| {
        Ok(args[0].as_numeric().round_by(args[1].as_int(), Rounding::TowardZero)?.into())
    });
    registry.define("factorial(int8) -> numeric", |_, args| Numeric::factorial(args[0].as_int()).map(Value::from));
    registry.define("width_bucket(numeric, numeric, numeric, int4) -> int4", width_bucket);
    registry
        .define_for(&["int4", "int8"], "random(min $, max $) -> $", |call, args| {
            Ok(random_between(&args[0].as_int().into(), &args[1].as_int().into(), call.env)?.to_i64().into())
        })
        .volatile();
    registry
        .define("random(min numeric, max numeric) -> numeric", |call, args| {
            random_between(args[0].as_numeric(), args[1].as_numeric(), call.env).map(Value::from)
        })
        .volatile();
}

fn width_bucket(_: &Call, args: &[Value]) -> Result<Value> {
    let (numbers, count) = ([0, 1, 2].map(|index| args[index].as_numeric()), args[3].as_int());
    let [operand, start, end] = numbers;
    check_buckets(count, numbers.iter().any(|x| x.is_nan()), start.is_finite() && end.is_finite(), start == end)?;
    let direction = start.cmp(end);
    let before = if operand.cmp(start) == direction {
        Some(-1)
    } else if operand.cmp(end) != direction {
        Some(count)
    } else {
        operand.sub(start)?.mul(&count.into())?.div_to_scale(&end.sub(start)?, 0, Rounding::TowardZero)?.to_i64()
    };
    fit_integer(before.map(|before| before + 1), oid::INT4)
}

/// Any number at the larger of the bounds' scales, the bounds included.
fn random_between(lowest: &Numeric, highest: &Numeric, env: &dyn Env) -> Result<Numeric> {
    if !lowest.is_finite() || !highest.is_finite() {
        bail!(INVALID_PARAMETER_VALUE, "bounds cannot be NaN or infinity");
    } else if lowest > highest {
        bail!(INVALID_PARAMETER_VALUE, "lower bound must be less than or equal to upper bound");
    }
    let span = highest.sub(lowest)?;
    let choices: BigInt = span.coefficient() + 1;
    // Two spare words leave the remainder without a bias that could be measured.
    let bits = (0..choices.bits() / 64 + 3).fold(BigInt::ZERO, |bits, _| (bits << 64) + env.random_bits());
    lowest.add(&Numeric::from_parts(bits % choices, span.scale())?)
}
