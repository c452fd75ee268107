//! Arithmetic and numeric casts.
//!
//! Exact arithmetic is done in as many bits as the operands' bounds call for, so it cannot wrap. Only a result whose
//! bounds pass its type's is then checked.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array, Int64Array};
use arrow::compute::binary;
use arrow::datatypes::{Decimal128Type, Float64Type, Int64Type};
use tarn_sql::expr::{Call, Expr};
use tarn_types::{Oid, PlainEnv, Result, Type, Value, format_type, oid};

use super::{Compiler, Vector};
use crate::error::from_arrow;
use crate::form::{Bounds, Form, Unit, wide};

const FLOAT: Form = Form::Float { is_single: false };
const MAX_SCALE: u16 = 76;
/// Up to these, an integer and a power of ten are exact as floats, and so their quotient is rounded correctly.
const MAX_EXACT_FLOAT: u128 = 1 << 53;
const MAX_EXACT_POWER: u16 = 22;
const FINITE_DATES: Bounds = Bounds::new(-(1 << 29), 1 << 29);

#[derive(Clone, Copy, PartialEq)]
enum Operator {
    Add,
    Subtract,
    Multiply,
}

impl Operator {
    fn bounds(self, left: Bounds, right: Bounds) -> Option<Bounds> {
        let apply = match self {
            Self::Add => i128::checked_add,
            Self::Subtract => i128::checked_sub,
            Self::Multiply => i128::checked_mul,
        };
        let corners = [left.least, left.most].into_iter().flat_map(|a| [right.least, right.most].map(|b| apply(a, b)));
        corners.map(|corner| corner.map(|corner| Bounds::new(corner, corner))).reduce(|a, b| Some(a?.hull(b?)))?
    }
}

/// `None` if the result might not fit 128 bits.
fn exact(operator: Operator, left: &Vector, right: &Vector, unit: Unit) -> Option<Vector> {
    let (Form::Count(_, ours), Form::Count(_, theirs)) = (left.form, right.form) else { return None };
    let (bounds, operands) = (operator.bounds(ours, theirs)?, ours.hull(theirs));
    let form = Form::Count(unit, if operands.is_narrow() { bounds } else { bounds.hull(operands) });
    // Under a NULL there may be any number, so these wrap.
    macro_rules! kernel {
        ($ty:ty, $left:ident, $right:ident) => {{
            let (left, right) = ($left.as_primitive::<$ty>(), $right.as_primitive::<$ty>());
            match operator {
                Operator::Add => binary::<_, _, _, $ty>(left, right, |a, b| a.wrapping_add(b)),
                Operator::Subtract => binary(left, right, |a, b| a.wrapping_sub(b)),
                Operator::Multiply => binary(left, right, |a, b| a.wrapping_mul(b)),
            }
            .map_err(from_arrow)?
        }};
    }
    if bounds.is_narrow() && operands.is_narrow() {
        return Some(left.clone().zip(right.clone(), form, move |a, b| Ok(Arc::new(kernel!(Int64Type, a, b)))));
    }
    Some(widened(left.clone()).zip(widened(right.clone()), form, move |a, b| Ok(wide(kernel!(Decimal128Type, a, b)))))
}

/// A count in 128 bits.
pub fn widened(count: Vector) -> Vector {
    match count.form {
        Form::Count(unit, _) => count.converted(Form::Count(unit, Bounds::new(i128::MIN, i128::MAX))),
        _ => count,
    }
}

pub fn scale_of(vector: &Vector) -> Option<u16> {
    if let Form::Count(Unit::Decimal(scale), _) = vector.form { Some(scale) } else { None }
}

/// The same numbers with more decimals.
pub fn rescaled(decimal: &Vector, scale: u16) -> Option<Vector> {
    match scale.checked_sub(scale_of(decimal)?)? {
        0 => Some(decimal.clone()),
        more => {
            let factor = Vector::constant(Value::Int(10_i64.checked_pow(more.into())?));
            exact(Operator::Multiply, decimal, &factor, Unit::Decimal(scale))
        }
    }
}

pub fn aligned(left: &Vector, right: &Vector) -> Option<(Vector, Vector, u16)> {
    let scale = scale_of(left)?.max(scale_of(right)?);
    Some((rescaled(left, scale)?, rescaled(right, scale)?, scale))
}

/// An integer as one of the given type, or that type's error.
pub fn fitted(count: Vector, ty: Oid) -> Option<Vector> {
    let (Form::Count(Unit::Integer, bounds), allowed) = (count.form, Bounds::of_integer(ty)?) else { return None };
    if bounds.is_within(allowed) {
        return Some(count);
    }
    let fit = move |count: i128| match (allowed.least..=allowed.most).contains(&count) {
        true => Ok(count as i64),
        false => {
            Err(err!(NUMERIC_VALUE_OUT_OF_RANGE, "{} out of range", format_type(Type::of(ty), &PlainEnv::default())))
        }
    };
    let remaining = Some(bounds.intersection(allowed)).filter(|bounds| !bounds.is_empty()).unwrap_or_default();
    let checked = count.map(Form::Count(Unit::Integer, remaining), move |array| {
        let counts: Int64Array = match array.as_primitive_opt::<Int64Type>() {
            Some(narrow) => narrow.try_unary(|count| fit(count.into()))?,
            None => array.as_primitive::<Decimal128Type>().try_unary(fit)?,
        };
        Ok(Arc::new(counts))
    });
    Some(Vector { may_fail: true, ..checked })
}

pub fn cast(value: &Vector, from: Oid, to: Oid) -> Option<Vector> {
    let (is_integer, value) = (Bounds::of_integer(from).is_some(), value.clone());
    match (value.form, to) {
        _ if value.as_constant().is_some() => None,
        (Form::Count(Unit::Integer, bounds), oid::NUMERIC) if is_integer => {
            Some(value.map(Form::Count(Unit::Decimal(0), bounds), Ok))
        }
        (Form::Count(Unit::Integer, _), oid::FLOAT8) if is_integer => Some(as_float(value, 1.0)),
        (Form::Count(Unit::Integer, _), _) if is_integer => fitted(value, to),
        (Form::Count(Unit::Decimal(scale), bounds), oid::FLOAT8) => {
            let is_exact = bounds.magnitude() <= MAX_EXACT_FLOAT && scale <= MAX_EXACT_POWER;
            is_exact.then(|| as_float(value, 10_u128.pow(scale.into()) as f64))
        }
        (Form::Float { .. }, oid::FLOAT8) => Some(value.map(FLOAT, Ok)),
        _ => None,
    }
}

fn as_float(count: Vector, divisor: f64) -> Vector {
    count.map(FLOAT, move |array| {
        Ok(Arc::new(array.as_primitive::<Int64Type>().unary::<_, Float64Type>(|count| count as f64 / divisor)))
    })
}

/// By a constant that can raise no error.
fn divided(count: &Vector, divisor: &Vector, wants_remainder: bool) -> Option<Vector> {
    let (Form::Count(Unit::Integer, bounds), &Value::Int(divisor @ 1..)) = (count.form, divisor.as_constant()?) else {
        return None;
    };
    let (wide, largest) = (i128::from(divisor), i128::from(divisor - 1));
    let bounds = match wants_remainder {
        true => Bounds::new(bounds.least.clamp(-largest, 0), bounds.most.clamp(0, largest)),
        false => Bounds::new(bounds.least / wide, bounds.most / wide),
    };
    Some(count.clone().map(Form::Count(Unit::Integer, bounds), move |array| {
        let divide = |count: i64| if wants_remainder { count % divisor } else { count / divisor };
        Ok(Arc::new(array.as_primitive::<Int64Type>().unary::<_, Int64Type>(divide)))
    }))
}

/// `None` unless every result is ordinary: an infinity, a NaN or a zero from nothing may be an error.
fn floats(name: u8, left: &ArrayRef, right: &ArrayRef) -> Result<Option<Float64Array>> {
    let (left, right) = (left.as_primitive::<Float64Type>(), right.as_primitive::<Float64Type>());
    let unless_vanished =
        |result: f64, may_be_zero: bool| if result == 0.0 && !may_be_zero { f64::NAN } else { result };
    let results: Float64Array = match name {
        b'+' => binary(left, right, |a, b| a + b),
        b'-' => binary(left, right, |a, b| a - b),
        b'*' => binary(left, right, |a, b| unless_vanished(a * b, a == 0.0 || b == 0.0)),
        _ => binary(left, right, |a, b| unless_vanished(a / b, a == 0.0)),
    }
    .map_err(from_arrow)?;
    let is_ordinary = match results.null_count() {
        0 => results.values().iter().fold(true, |all, result| all & result.is_finite()),
        _ => results.iter().flatten().all(f64::is_finite),
    };
    Ok(is_ordinary.then_some(results))
}

impl Compiler<'_> {
    /// For a choice among decimals of several scales, such as `CASE WHEN … THEN price ELSE 0 END`: its values at the
    /// largest scale, and the scale that each would show.
    pub fn at_one_scale(&self, choice: &Expr) -> Result<Option<(Vector, Vector)>> {
        let scale_shown = |result: Vector| match scale_of(&result) {
            Some(scale) if !result.is_null() => {
                result.map(Form::Count(Unit::Integer, Bounds::new(scale.into(), scale.into())), move |array| {
                    Ok(Arc::new(Int64Array::new(vec![scale.into(); array.len()].into(), array.nulls().cloned())))
                })
            }
            _ => result,
        };
        let scales = self.choice(choice, &scale_shown)?;
        let Form::Count(Unit::Integer, Bounds { most, .. }) = scales.form else { return Ok(None) };
        let values = self
            .choice(choice, &|result| rescaled(&result, most as u16).filter(|_| !result.is_null()).unwrap_or(result))?;
        Ok(scale_of(&values).map(|_| (values, scales)))
    }

    pub(super) fn arithmetic(&self, call: &Call, name: &str, left: &Vector, right: &Vector) -> Option<Vector> {
        let operator = match name {
            "+" => Some(Operator::Add),
            "-" => Some(Operator::Subtract),
            "*" => Some(Operator::Multiply),
            "/" | "%" => None,
            _ => return None,
        };
        let is_integer = |ty: &Type| Bounds::of_integer(ty.oid).is_some();
        match (left.form, right.form, call.ty.oid) {
            (Form::Count(Unit::Integer, _), Form::Count(Unit::Integer, _), ty)
                if call.arg_types.iter().all(is_integer) =>
            {
                let Some(operator) = operator else { return divided(left, right, name == "%") };
                fitted(exact(operator, left, right, Unit::Integer)?, ty)
            }
            (Form::Count(Unit::Decimal(ours), _), Form::Count(Unit::Decimal(theirs), _), oid::NUMERIC) => {
                match operator? {
                    Operator::Multiply if ours + theirs > MAX_SCALE => None,
                    Operator::Multiply => exact(Operator::Multiply, left, right, Unit::Decimal(ours + theirs)),
                    operator => {
                        let (left, right, scale) = aligned(left, right)?;
                        exact(operator, &left, &right, Unit::Decimal(scale))
                    }
                }
            }
            (Form::Count(Unit::Date, ours), Form::Count(Unit::Date, theirs), oid::INT4) => {
                exact(operator?, left, right, Unit::Integer).filter(|_| ours.hull(theirs).is_within(FINITE_DATES))
            }
            (Form::Float { .. }, Form::Float { .. }, oid::FLOAT8) if name != "%" => {
                let columns = [Vector::column(0, left.form), Vector::column(1, right.form)];
                let (careful, name) =
                    (self.each_row(columns.into(), FLOAT, Arc::new(self.function(call))), name.as_bytes()[0]);
                let result =
                    left.clone().zip(right.clone(), FLOAT, move |left, right| match floats(name, &left, &right)? {
                        Some(results) => Ok(Arc::new(results)),
                        None => careful.evaluate(&[left, right]),
                    });
                Some(Vector { may_fail: true, ..result })
            }
            _ => None,
        }
    }
}

impl super::Input for [ArrayRef; 2] {
    fn rows(&self) -> usize {
        self[0].len()
    }

    fn array(&self, position: usize) -> Result<ArrayRef> {
        Ok(self[position].clone())
    }
}
