//! Exact decimals of any precision, with PostgreSQL's rules for the scale of each result.

mod maths;
mod text;

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use num_bigint::{BigInt, Sign};
use num_integer::Integer;
use num_traits::{Signed, ToPrimitive, Zero};

use crate::{Error, Result};

const MAX_INTEGER_DIGITS: i64 = 131_072;
const MAX_SCALE: i64 = 16_383;
/// An inexact result gets at least this many significant digits, and at most `MAX_INEXACT_SCALE` after the point.
const MIN_SIGNIFICANT_DIGITS: i64 = 16;
const MAX_INEXACT_SCALE: i64 = 1000;

#[derive(Clone)]
pub struct Numeric(Repr);

/// A finite number is a coefficient divided by ten to the power of its scale.
#[derive(Clone)]
enum Repr {
    Small(i64, u16),
    /// The coefficient does not fit `Small`.
    Big(Arc<BigInt>, u16),
    Infinity {
        negative: bool,
    },
    NaN,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rounding {
    HalfAway,
    TowardZero,
    Floor,
    Ceiling,
}

impl Numeric {
    pub const ZERO: Numeric = Numeric::scaled(0, 0);
    pub const ONE: Numeric = Numeric::scaled(1, 0);
    pub const NAN: Numeric = Numeric(Repr::NaN);

    pub const fn infinity(negative: bool) -> Numeric {
        Numeric(Repr::Infinity { negative })
    }

    /// `coefficient` / 10^`scale`.
    pub const fn scaled(coefficient: i64, scale: u16) -> Numeric {
        Numeric(Repr::Small(coefficient, scale))
    }

    #[inline]
    pub fn scaled_wide(coefficient: i128, scale: u16) -> Numeric {
        match i64::try_from(coefficient) {
            Ok(small) => Numeric::scaled(small, scale),
            Err(_) => Numeric(Repr::Big(Arc::new(coefficient.into()), scale)),
        }
    }

    pub(crate) fn from_parts(coefficient: BigInt, scale: i64) -> Result<Numeric> {
        // Three bits make less than a digit, so this spares nearly every number the exact count.
        let may_overflow = !coefficient.is_zero() && coefficient.bits() as i64 / 3 + 1 - scale > MAX_INTEGER_DIGITS;
        let must_overflow = may_overflow && coefficient.bits() as i64 / 4 - scale > MAX_INTEGER_DIGITS;
        if scale > MAX_SCALE
            || must_overflow
            || (may_overflow && digit_count(&coefficient) - scale > MAX_INTEGER_DIGITS)
        {
            return Err(overflow());
        }
        let coefficient =
            if scale < 0 && !coefficient.is_zero() { coefficient * power_of_ten(-scale) } else { coefficient };
        Ok(Numeric::compact(coefficient, scale.max(0) as u16))
    }

    fn compact(coefficient: BigInt, scale: u16) -> Numeric {
        Numeric(
            coefficient
                .to_i64()
                .map_or_else(|| Repr::Big(Arc::new(coefficient), scale), |small| Repr::Small(small, scale)),
        )
    }

    /// The coefficient and scale of a finite number that fits them.
    #[inline]
    pub fn as_small(&self) -> Option<(i64, u16)> {
        if let Repr::Small(coefficient, scale) = self.0 { Some((coefficient, scale)) } else { None }
    }

    /// The same in 128 bits.
    #[inline]
    pub fn as_wide(&self) -> Option<(i128, u16)> {
        match &self.0 {
            Repr::Small(coefficient, scale) => Some(((*coefficient).into(), *scale)),
            Repr::Big(coefficient, scale) => Some((coefficient.to_i128()?, *scale)),
            _ => None,
        }
    }

    pub(crate) fn coefficient(&self) -> BigInt {
        match &self.0 {
            Repr::Small(coefficient, _) => (*coefficient).into(),
            Repr::Big(coefficient, _) => (**coefficient).clone(),
            _ => BigInt::ZERO,
        }
    }

    /// The coefficient at a scale no smaller than the number's own.
    fn coefficient_at(&self, scale: i64) -> BigInt {
        self.coefficient() * power_of_ten(scale - self.scale())
    }

    /// How many digits are shown after the point.
    pub fn scale(&self) -> i64 {
        if let Repr::Small(_, scale) | Repr::Big(_, scale) = self.0 { scale.into() } else { 0 }
    }

    pub fn is_nan(&self) -> bool {
        matches!(self.0, Repr::NaN)
    }

    pub fn is_infinite(&self) -> bool {
        matches!(self.0, Repr::Infinity { .. })
    }

    pub fn is_finite(&self) -> bool {
        matches!(self.0, Repr::Small(..) | Repr::Big(..))
    }

    pub fn is_zero(&self) -> bool {
        matches!(self.0, Repr::Small(0, _))
    }

    pub fn is_negative(&self) -> bool {
        match &self.0 {
            Repr::Small(coefficient, _) => *coefficient < 0,
            Repr::Big(coefficient, _) => coefficient.is_negative(),
            Repr::Infinity { negative } => *negative,
            Repr::NaN => false,
        }
    }

    pub(crate) fn is_integer(&self) -> bool {
        self.trim_scale().scale() == 0
    }

    /// The power of ten of the first significant digit, or 0 for zero.
    pub(crate) fn exponent(&self) -> i64 {
        match &self.0 {
            Repr::Small(coefficient, _) if *coefficient != 0 => {
                i64::from(coefficient.unsigned_abs().ilog10()) - self.scale()
            }
            Repr::Big(coefficient, _) => digit_count(coefficient) - 1 - self.scale(),
            _ => 0,
        }
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        if let Repr::Big(coefficient, _) = &self.0 { 48 + coefficient.bits() as usize / 8 } else { 0 }
    }

    /// The nearest integer, if it fits.
    pub fn to_i64(&self) -> Option<i64> {
        self.round(0).ok()?.as_small().map(|(coefficient, _)| coefficient)
    }

    pub fn neg(&self) -> Numeric {
        match self.0 {
            Repr::Small(coefficient, scale) => Numeric::scaled_wide(-i128::from(coefficient), scale),
            Repr::Big(_, scale) => Numeric::compact(-self.coefficient(), scale),
            Repr::Infinity { negative } => Numeric::infinity(!negative),
            Repr::NaN => Numeric::NAN,
        }
    }

    pub fn abs(&self) -> Numeric {
        if self.is_negative() { self.neg() } else { self.clone() }
    }

    /// Both coefficients at the larger scale, where that needs no big integers.
    #[inline]
    fn aligned(&self, other: &Numeric) -> Option<(i128, i128, u16)> {
        let ((a, a_scale), (b, b_scale)) = (self.as_small()?, other.as_small()?);
        let scale = a_scale.max(b_scale);
        let widen =
            |value: i64, own: u16| Some(i128::from(value) * i128::from(10_i64.checked_pow((scale - own).into())?));
        Some((widen(a, a_scale)?, widen(b, b_scale)?, scale))
    }

    pub fn add(&self, other: &Numeric) -> Result<Numeric> {
        if let Some((a, b, scale)) = self.aligned(other) {
            return Ok(Numeric::scaled_wide(a + b, scale));
        }
        match (self.is_finite(), other.is_finite()) {
            (true, true) => {
                let scale = self.scale().max(other.scale());
                Numeric::from_parts(self.coefficient_at(scale) + other.coefficient_at(scale), scale)
            }
            (false, false) if self != other => Ok(Numeric::NAN),
            (false, _) => Ok(self.clone()),
            (true, false) => Ok(other.clone()),
        }
    }

    pub fn sub(&self, other: &Numeric) -> Result<Numeric> {
        self.add(&other.neg())
    }

    pub fn mul(&self, other: &Numeric) -> Result<Numeric> {
        let scale = self.scale() + other.scale();
        if let (Some((a, _)), Some((b, _)), ..=MAX_SCALE) = (self.as_small(), other.as_small(), scale) {
            return Ok(Numeric::scaled_wide(i128::from(a) * i128::from(b), scale as u16));
        }
        if self.is_finite() && other.is_finite() {
            return rescale(self.coefficient() * other.coefficient(), scale, scale.min(MAX_SCALE), Rounding::HalfAway);
        }
        let undefined = self.is_nan() || other.is_nan() || self.is_zero() || other.is_zero();
        Ok(if undefined { Numeric::NAN } else { Numeric::infinity(self.is_negative() != other.is_negative()) })
    }

    /// `self + a * b` for finite numbers, exactly and beyond the type's limits, as a step towards a result within them.
    pub(crate) fn plus_product(&self, a: &Numeric, b: &Numeric) -> Numeric {
        let product = match (a.as_small(), b.as_small()) {
            (Some((a, a_scale)), Some((b, b_scale))) => {
                Numeric::scaled_wide(i128::from(a) * i128::from(b), a_scale + b_scale)
            }
            _ => Numeric::compact(a.coefficient() * b.coefficient(), (a.scale() + b.scale()) as u16),
        };
        if let Some((a, b, scale)) = self.aligned(&product) {
            return Numeric::scaled_wide(a + b, scale);
        }
        let scale = self.scale().max(product.scale());
        Numeric::compact(self.coefficient_at(scale) + product.coefficient_at(scale), scale as u16)
    }

    pub fn div(&self, other: &Numeric) -> Result<Numeric> {
        let ((weight, lead), (other_weight, other_lead)) = (self.leading_group(), other.leading_group());
        let quotient_exponent = 4 * (weight - other_weight - i64::from(lead <= other_lead));
        self.div_to_scale(other, inexact_scale(quotient_exponent, &[self, other]), Rounding::HalfAway)
    }

    /// PostgreSQL keeps digits in groups of four, and estimates a quotient from the place and value of the first.
    fn leading_group(&self) -> (i64, u64) {
        let weight = self.exponent().div_euclid(4);
        let shift = 4 * weight + self.scale();
        let lead = match self.as_small() {
            Some((coefficient, _)) if shift < 0 => Some(coefficient.unsigned_abs() * 10_u64.pow(-shift as u32)),
            Some((coefficient, _)) => {
                10_u64.checked_pow(shift as u32).map(|divisor| coefficient.unsigned_abs() / divisor)
            }
            None => (self.coefficient().abs() / power_of_ten(shift)).to_u64(),
        };
        (weight, lead.unwrap_or(0))
    }

    pub(crate) fn div_to_scale(&self, other: &Numeric, scale: i64, rounding: Rounding) -> Result<Numeric> {
        if self.is_nan() || other.is_nan() || (self.is_infinite() && other.is_infinite()) {
            return Ok(Numeric::NAN);
        } else if other.is_zero() {
            return Err(Error::division_by_zero());
        } else if self.is_infinite() {
            return Ok(Numeric::infinity(self.is_negative() != other.is_negative()));
        } else if other.is_infinite() {
            return Ok(Numeric::ZERO);
        }
        let shift = scale + other.scale() - self.scale();
        if let (Some((a, _)), Some((b, _)), 0..=36) = (self.as_small(), other.as_small(), shift)
            && let Some(dividend) = i128::from(a).checked_mul(10_i128.pow(shift as u32))
        {
            return Ok(Numeric::scaled_wide(divide(dividend, i128::from(b), rounding), scale as u16));
        }
        let quotient =
            divide(self.coefficient() * power_of_ten(shift), other.coefficient() * power_of_ten(-shift), rounding);
        Numeric::from_parts(quotient, scale)
    }

    pub fn rem(&self, other: &Numeric) -> Result<Numeric> {
        if other.is_zero() && !self.is_nan() {
            return Err(Error::division_by_zero());
        } else if !self.is_finite() || other.is_nan() {
            return Ok(Numeric::NAN);
        } else if other.is_infinite() {
            return Ok(self.clone());
        } else if let Some((a, b, scale)) = self.aligned(other) {
            return Ok(Numeric::scaled_wide(a % b, scale));
        }
        let scale = self.scale().max(other.scale());
        Numeric::from_parts(self.coefficient_at(scale) % other.coefficient_at(scale), scale)
    }

    /// Applies an operation on integers, such as `gcd`, to both numbers at the larger scale.
    pub(crate) fn on_integers(&self, other: &Numeric, operation: fn(&BigInt, &BigInt) -> BigInt) -> Result<Numeric> {
        if !self.is_finite() || !other.is_finite() {
            return Ok(Numeric::NAN);
        }
        let scale = self.scale().max(other.scale());
        Numeric::from_parts(operation(&self.coefficient_at(scale), &other.coefficient_at(scale)), scale)
    }

    /// Rounds half away from zero. A negative scale rounds left of the point.
    pub fn round(&self, scale: i64) -> Result<Numeric> {
        self.round_by(scale, Rounding::HalfAway)
    }

    pub(crate) fn round_by(&self, scale: i64, rounding: Rounding) -> Result<Numeric> {
        let scale = scale.clamp(-MAX_INTEGER_DIGITS - 1, MAX_SCALE);
        let added = scale - self.scale();
        match self.as_small() {
            _ if added == 0 || !self.is_finite() => Ok(self.clone()),
            Some((coefficient, _)) if scale >= 0 && added.abs() <= 18 => {
                let (coefficient, factor) = (i128::from(coefficient), 10_i128.pow(added.unsigned_abs() as u32));
                let rounded = if added > 0 { coefficient * factor } else { divide(coefficient, factor, rounding) };
                Ok(Numeric::scaled_wide(rounded, scale as u16))
            }
            _ => rescale(self.coefficient(), self.scale(), scale, rounding),
        }
    }

    /// The same number without trailing zeros after the point.
    pub fn trim_scale(&self) -> Numeric {
        match self.0 {
            Repr::Small(mut coefficient, mut scale) => {
                while scale > 0 && coefficient % 10 == 0 {
                    (coefficient, scale) = (coefficient / 10, scale - 1);
                }
                Numeric::scaled(coefficient, scale)
            }
            Repr::Big(ref coefficient, scale) if scale > 0 => {
                let digits = coefficient.to_string();
                let zeros = (digits.len() - digits.trim_end_matches('0').len()).min(scale.into());
                Numeric::compact(&**coefficient / power_of_ten(zeros as i64), scale - zeros as u16)
            }
            _ => self.clone(),
        }
    }

    /// Where the number stands among -∞, negatives, zero, positives, ∞ and NaN.
    pub(crate) fn class(&self) -> u8 {
        match self.0 {
            Repr::Infinity { negative: true } => 0,
            Repr::Infinity { negative: false } => 4,
            Repr::NaN => 5,
            _ if self.is_negative() => 1,
            _ if self.is_zero() => 2,
            _ => 3,
        }
    }
}

fn overflow() -> Error {
    err!(NUMERIC_VALUE_OUT_OF_RANGE, "value overflows numeric format")
}

/// The scale of an inexact result whose first digit is at about this power of ten.
fn inexact_scale(exponent: i64, operands: &[&Numeric]) -> i64 {
    operands
        .iter()
        .map(|operand| operand.scale())
        .fold(MIN_SIGNIFICANT_DIGITS - exponent, i64::max)
        .clamp(0, MAX_INEXACT_SCALE)
}

/// One for a negative exponent.
fn power_of_ten(exponent: i64) -> BigInt {
    BigInt::from(10).pow(exponent.max(0) as u32)
}

fn digit_count(value: &BigInt) -> i64 {
    let at_least = ((value.bits().max(1) - 1) as f64 * std::f64::consts::LOG10_2) as i64 + 1;
    at_least + i64::from(value.magnitude() >= power_of_ten(at_least).magnitude() && value.sign() != Sign::NoSign)
}

fn rescale(coefficient: BigInt, from: i64, to: i64, rounding: Rounding) -> Result<Numeric> {
    Numeric::from_parts(divide(coefficient * power_of_ten(to - from), power_of_ten(from - to), rounding), to)
}

fn divide<T: Integer + Signed + Clone>(dividend: T, divisor: T, rounding: Rounding) -> T {
    let (quotient, remainder) = dividend.div_rem(&divisor);
    let negative = dividend.is_negative() != divisor.is_negative();
    let away = match rounding {
        _ if remainder.is_zero() => false,
        Rounding::HalfAway => remainder.abs() >= divisor.abs() - remainder.abs(),
        Rounding::TowardZero => false,
        Rounding::Floor => negative,
        Rounding::Ceiling => !negative,
    };
    match (away, negative) {
        (false, _) => quotient,
        (true, true) => quotient - T::one(),
        (true, false) => quotient + T::one(),
    }
}

impl Default for Numeric {
    fn default() -> Numeric {
        Numeric::ZERO
    }
}

impl From<i64> for Numeric {
    fn from(value: i64) -> Numeric {
        Numeric::scaled(value, 0)
    }
}

impl Ord for Numeric {
    fn cmp(&self, other: &Numeric) -> Ordering {
        if let Some((a, b, _)) = self.aligned(other) {
            return a.cmp(&b);
        }
        let scale = self.scale().max(other.scale());
        self.class().cmp(&other.class()).then_with(|| self.coefficient_at(scale).cmp(&other.coefficient_at(scale)))
    }
}

ordered_by_cmp!(Numeric);

impl Hash for Numeric {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self.trim_scale().0 {
            Repr::Small(coefficient, scale) => (coefficient, scale).hash(state),
            Repr::Big(coefficient, scale) => (coefficient, scale).hash(state),
            _ => self.class().hash(state),
        }
    }
}
