//! Roots, logarithms and powers. Each is computed with guard digits and rounded once.

use std::f64::consts::{LN_10, LOG2_10, LOG10_2, LOG10_E};

use num_bigint::BigInt;
use num_integer::Integer;
use num_traits::{One, Signed, ToPrimitive, Zero};

use super::{
    MAX_INEXACT_SCALE, MAX_INTEGER_DIGITS, Numeric, Rounding, divide, inexact_scale, overflow, power_of_ten, rescale,
};
use crate::Result;

/// `exp` of this or more overflows, and of its negation is zero.
const MAX_EXP_ARGUMENT: f64 = 6000.0;

impl Numeric {
    pub(crate) fn sqrt(&self) -> Result<Numeric> {
        self.sqrt_to_scale(inexact_scale(self.exponent().div_euclid(4) * 2 + 1, &[self]))
    }

    pub(crate) fn sqrt_to_scale(&self, scale: i64) -> Result<Numeric> {
        if self.is_negative() {
            bail!(INVALID_ARGUMENT_FOR_POWER_FUNCTION, "cannot take square root of a negative number");
        } else if !self.is_finite() {
            return Ok(self.clone());
        }
        let working = scale.max(self.scale()) + 1;
        rescale(self.coefficient_at(2 * working).sqrt(), working, scale, Rounding::HalfAway)
    }

    pub(crate) fn exp(&self) -> Result<Numeric> {
        if !self.is_finite() {
            return Ok(if self.is_negative() { Numeric::ZERO } else { self.clone() });
        }
        let estimate = self.to_f64();
        if estimate.abs() >= MAX_EXP_ARGUMENT {
            return beyond_range(estimate);
        }
        let exponent = (estimate * LOG10_E) as i64;
        let scale = inexact_scale(exponent, &[self]);
        let fixed = Fixed::with_digits(scale + exponent.max(0));
        fixed.round(fixed.exp(fixed.multiply(fixed.one(), self)), scale)
    }

    pub(crate) fn ln(&self) -> Result<Numeric> {
        self.check_logarithm()?;
        if !self.is_finite() {
            return Ok(self.clone());
        }
        let scale = inexact_scale(self.ln_exponent(), &[self]);
        let fixed = Fixed::with_digits(scale);
        fixed.round(fixed.ln(self), scale)
    }

    pub(crate) fn log(&self, base: &Numeric) -> Result<Numeric> {
        if self.is_nan() || base.is_nan() {
            return Ok(Numeric::NAN);
        }
        base.check_logarithm()?;
        self.check_logarithm()?;
        match (base.is_finite(), self.is_finite()) {
            (false, false) => return Ok(Numeric::NAN),
            (false, true) => return Ok(Numeric::ZERO),
            (true, false) => return Ok(self.clone()),
            (true, true) if *base == Numeric::ONE => return Err(crate::Error::division_by_zero()),
            (true, true) => {}
        }
        let scale = inexact_scale(self.ln_exponent() - base.ln_exponent(), &[self, base]);
        let fixed = Fixed::with_digits(scale + 2 * base.ln_exponent().abs());
        fixed.round((fixed.ln(self) << fixed.bits) / fixed.ln(base), scale)
    }

    fn check_logarithm(&self) -> Result<()> {
        if self.is_zero() {
            bail!(INVALID_ARGUMENT_FOR_LOGARITHM, "cannot take logarithm of zero");
        } else if self.is_negative() {
            bail!(INVALID_ARGUMENT_FOR_LOGARITHM, "cannot take logarithm of a negative number");
        }
        Ok(())
    }

    /// About the power of ten of the first digit of the logarithm.
    fn ln_exponent(&self) -> i64 {
        match self.sub(&Numeric::ONE) {
            Ok(distance) if distance.abs() <= Numeric::scaled(1, 1) => distance.exponent(),
            _ => (self.log10_estimate() * LN_10).abs().log10() as i64,
        }
    }

    /// Of the magnitude of a finite number other than zero.
    fn log10_estimate(&self) -> f64 {
        let leading = self.with_digits(|digits| format!("0.{}e1", &digits[..digits.len().min(16)]));
        leading.parse::<f64>().expect("digits make a float").log10() + self.exponent() as f64
    }

    pub(crate) fn pow(&self, power: &Numeric) -> Result<Numeric> {
        if self.is_nan() || power.is_nan() {
            return Ok(if power.is_zero() || *self == Numeric::ONE { Numeric::ONE } else { Numeric::NAN });
        } else if self.is_zero() && power.is_negative() {
            bail!(INVALID_ARGUMENT_FOR_POWER_FUNCTION, "zero raised to a negative power is undefined");
        } else if self.is_negative() && !power.is_integer() {
            bail!(
                INVALID_ARGUMENT_FOR_POWER_FUNCTION,
                "a negative number raised to a non-integer power yields a complex result"
            );
        }
        let base = self.abs();
        let magnitude = if !self.is_finite() || !power.is_finite() {
            match base.cmp(&Numeric::ONE) {
                order if order.is_eq() || power.is_zero() => Numeric::ONE,
                order if order.is_gt() != power.is_negative() => Numeric::infinity(false),
                _ => Numeric::ZERO,
            }
        } else if let Some(whole) = power.to_i64().filter(|&whole| power.is_integer() && i32::try_from(whole).is_ok()) {
            base.pow_integer(whole, power)?
        } else {
            base.pow_real(power)?
        };
        Ok(if self.is_negative() && power.trim_scale().coefficient().is_odd() { magnitude.neg() } else { magnitude })
    }

    fn pow_integer(&self, whole: i64, power: &Numeric) -> Result<Numeric> {
        let estimate = if self.is_zero() { 0.0 } else { whole as f64 * self.log10_estimate() };
        if estimate > MAX_INTEGER_DIGITS as f64 || estimate + 1.0 < -MAX_INEXACT_SCALE as f64 {
            return beyond_range(estimate);
        }
        let scale = inexact_scale(estimate as i64, &[self, power]);
        // Squares and multiplies in decimal, which keeps short results exact, and drops only digits that cannot matter.
        let kept_digits = (scale + estimate as i64).max(0) + 40;
        let multiply = |a: &(BigInt, i64), b: &(BigInt, i64)| {
            let product = &a.0 * &b.0;
            let excess = ((product.bits() as f64 * LOG10_2) as i64 - kept_digits).max(0);
            (product / power_of_ten(excess), a.1 + b.1 - excess)
        };
        let (base, mut result) = ((self.coefficient(), self.scale()), (BigInt::one(), 0));
        for bit in (0..=whole.unsigned_abs().max(1).ilog2()).rev() {
            result = multiply(&result, &result);
            if whole.unsigned_abs() >> bit & 1 == 1 {
                result = multiply(&result, &base);
            }
        }
        if whole >= 0 {
            return rescale(result.0, result.1, scale, Rounding::HalfAway);
        }
        let shift = scale + result.1;
        Numeric::from_parts(divide(power_of_ten(shift), result.0 * power_of_ten(-shift), Rounding::HalfAway), scale)
    }

    fn pow_real(&self, power: &Numeric) -> Result<Numeric> {
        if self.is_zero() {
            return Ok(Numeric::scaled(0, 16));
        } else if *self == Numeric::ONE {
            return Numeric::ONE.round(inexact_scale(0, &[self, power]));
        } else if self.ln_exponent() + power.exponent() > 6 {
            return beyond_range(if (*self > Numeric::ONE) == power.is_negative() { -1.0 } else { 1.0 });
        }
        let lost_digits = power.exponent().max(0);
        let rough = Fixed::with_digits(lost_digits + 8);
        let estimate = rough.round(rough.multiply(rough.ln(self), power), 8)?.to_f64();
        if estimate.abs() >= MAX_EXP_ARGUMENT {
            return beyond_range(estimate);
        }
        let exponent = (estimate * LOG10_E) as i64;
        let scale = inexact_scale(exponent, &[self, power]);
        let fixed = Fixed::with_digits(scale + exponent.max(0) + lost_digits);
        fixed.round(fixed.exp(fixed.multiply(fixed.ln(self), power)), scale)
    }

    pub(crate) fn factorial(n: i64) -> Result<Numeric> {
        match n {
            ..0 => bail!(NUMERIC_VALUE_OUT_OF_RANGE, "factorial of a negative number is undefined"),
            32_178.. => Err(overflow()),
            _ => Numeric::from_parts((2..=n).map(BigInt::from).product(), 0),
        }
    }
}

/// The result whose logarithm is too far from zero.
fn beyond_range(logarithm: f64) -> Result<Numeric> {
    if logarithm > 0.0 { Err(overflow()) } else { Ok(Numeric::scaled(0, MAX_INEXACT_SCALE as u16)) }
}

/// Binary fixed-point arithmetic with so many bits after the point.
struct Fixed {
    bits: usize,
}

impl Fixed {
    const GUARD_BITS: usize = 128;
    /// How many times an argument is halved, or its root taken, to make a series converge quickly.
    const REDUCTIONS: usize = 10;

    fn with_digits(digits: i64) -> Fixed {
        Fixed { bits: (digits as f64 * LOG2_10) as usize + Fixed::GUARD_BITS }
    }

    fn one(&self) -> BigInt {
        BigInt::one() << self.bits
    }

    fn multiply(&self, value: BigInt, by: &Numeric) -> BigInt {
        value * by.coefficient() / power_of_ten(by.scale())
    }

    fn round(&self, value: BigInt, scale: i64) -> Result<Numeric> {
        Numeric::from_parts(divide(value * power_of_ten(scale), self.one(), Rounding::HalfAway), scale)
    }

    fn exp(&self, x: BigInt) -> BigInt {
        let halvings = (x.bits() as usize).saturating_sub(self.bits) + Fixed::REDUCTIONS;
        let x = x >> halvings;
        let (mut sum, mut term, mut index) = (BigInt::ZERO, self.one(), 1_u32);
        while term.abs().to_u8().is_none() {
            sum += &term;
            term = ((term * &x) >> self.bits) / index;
            index += 1;
        }
        (0..halvings).fold(sum, |value, _| (&value * &value) >> self.bits)
    }

    fn ln(&self, x: &Numeric) -> BigInt {
        let ln_two = self.ln_near_one(self.one() * 2);
        let ln_integer = |n: BigInt| {
            let doublings = n.bits() - 1;
            self.ln_near_one((n << self.bits) >> doublings) + &ln_two * doublings
        };
        ln_integer(x.coefficient()) - ln_integer(10.into()) * x.scale()
    }

    /// For 1 ≤ x ≤ 2, by the series for the inverse hyperbolic tangent.
    fn ln_near_one(&self, x: BigInt) -> BigInt {
        let x = (0..Fixed::REDUCTIONS).fold(x, |x, _| (x << self.bits).sqrt());
        let mut power = ((&x - self.one()) << self.bits) / (&x + self.one());
        let square = (&power * &power) >> self.bits;
        let (mut sum, mut divisor) = (BigInt::ZERO, 1_u32);
        while !power.is_zero() {
            sum += &power / divisor;
            power = (power * &square) >> self.bits;
            divisor += 2;
        }
        sum << (Fixed::REDUCTIONS + 1)
    }
}
