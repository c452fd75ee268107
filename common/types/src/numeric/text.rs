//! Numerics as text, as floats and in the protocol's binary form.

use std::fmt;

use num_bigint::BigInt;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{MAX_INTEGER_DIGITS, MAX_SCALE, Numeric, Repr, Rounding, overflow, rescale};
use crate::io::{Reader, number, trim};
use crate::{Error, Result};

const POSITIVE: u16 = 0;
const NEGATIVE: u16 = 0x4000;
const NAN: u16 = 0xc000;
const INFINITY: u16 = 0xd000;
const NEGATIVE_INFINITY: u16 = 0xf000;

impl Numeric {
    pub fn parse(text: &str) -> Result<Numeric> {
        let invalid = || Error::syntax("numeric", text);
        let (negative, body) = number::split_sign(trim(text));
        if !body.starts_with(|c: char| c.is_ascii_digit() || c == '.') {
            return match body.to_ascii_lowercase().as_str() {
                "nan" if body == trim(text) => Ok(Numeric::NAN),
                "inf" | "infinity" => Ok(Numeric::infinity(negative)),
                _ => Err(invalid()),
            };
        }
        let magnitude = if let Some((radix, digits)) = number::split_radix(body) {
            let digits =
                number::without_separators(digits, radix).filter(|digits| !digits.is_empty()).ok_or_else(invalid)?;
            Numeric::from_parts(BigInt::parse_bytes(digits.as_bytes(), radix).ok_or_else(invalid)?, 0)?
        } else {
            let (mantissa, exponent) = body.split_once(['e', 'E']).unwrap_or((body, "0"));
            let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
            let (negative_exponent, exponent) = number::split_sign(exponent);
            let [Some(whole), Some(fraction), Some(exponent)] =
                [whole, fraction, exponent].map(|part| number::without_separators(part, 10))
            else {
                return Err(invalid());
            };
            if exponent.is_empty() || (whole.is_empty() && fraction.is_empty()) {
                return Err(invalid());
            }
            let exponent = exponent
                .parse::<i64>()
                .ok()
                .filter(|&exponent| exponent <= i64::from(i32::MAX / 2))
                .ok_or_else(overflow)?;
            Numeric::from_digits(
                &whole,
                &fraction,
                fraction.len() as i64 + if negative_exponent { exponent } else { -exponent },
            )?
        };
        Ok(if negative { magnitude.neg() } else { magnitude })
    }

    fn from_digits(whole: &str, fraction: &str, scale: i64) -> Result<Numeric> {
        if whole.len() + fraction.len() <= 18 && (0..=MAX_SCALE).contains(&scale) {
            let coefficient =
                whole.bytes().chain(fraction.bytes()).fold(0, |sum, digit| sum * 10 + i64::from(digit - b'0'));
            return Ok(Numeric::scaled(coefficient, scale as u16));
        }
        let digits = [whole, fraction].concat();
        let digits = digits.trim_start_matches('0');
        // Converting takes quadratic time, so refuse by length first.
        if digits.len() as i64 > MAX_INTEGER_DIGITS + MAX_SCALE {
            return Err(overflow());
        }
        Numeric::from_parts(BigInt::parse_bytes(digits.as_bytes(), 10).unwrap_or_default(), scale)
    }

    /// The float to so many significant digits: 15 for a double and 6 for a real.
    pub fn from_float(value: f64, digits: usize) -> Numeric {
        Numeric::parse(&format!("{value:.*e}", digits - 1)).expect("a float prints as a number").trim_scale()
    }

    /// The nearest double, which may be infinite.
    pub fn to_f64(&self) -> f64 {
        match self.0 {
            // Both operands are exact, so the quotient is correctly rounded.
            Repr::Small(coefficient, scale @ ..=18) if coefficient.unsigned_abs() < 1 << 53 => {
                coefficient as f64 / 10_i64.pow(scale.into()) as f64
            }
            _ => self.to_string().parse().expect("a numeric prints as a float"),
        }
    }

    /// Calls `use_digits` with the digits of the coefficient, without its sign.
    pub(crate) fn with_digits<T>(&self, use_digits: impl FnOnce(&str) -> T) -> T {
        match self.as_small() {
            Some((coefficient, _)) => use_digits(itoa::Buffer::new().format(coefficient.unsigned_abs())),
            None => use_digits(&self.coefficient().magnitude().to_string()),
        }
    }

    pub(crate) fn send(&self, out: &mut Vec<u8>) {
        let fraction_groups = (self.scale() as usize).div_ceil(4);
        let mut groups: Vec<u16> = self.with_digits(|digits| {
            let padded = [digits, &"000"[..fraction_groups * 4 - self.scale() as usize]].concat();
            padded
                .as_bytes()
                .rchunks(4)
                .rev()
                .map(|group| group.iter().fold(0, |sum, digit| sum * 10 + u16::from(digit - b'0')))
                .collect()
        });
        let weight = groups.len() as i64 - fraction_groups as i64 - 1;
        groups.truncate(groups.iter().rposition(|&group| group != 0).map_or(0, |last| last + 1));
        let sign = [NEGATIVE_INFINITY, NEGATIVE, POSITIVE, POSITIVE, INFINITY, NAN][usize::from(self.class())];
        let header =
            [groups.len() as u16, if groups.is_empty() { 0 } else { weight as u16 }, sign, self.scale() as u16];
        out.extend(header.into_iter().chain(groups).flat_map(u16::to_be_bytes));
    }

    pub(crate) fn receive(reader: &mut Reader) -> Result<Numeric> {
        let invalid = |part| err!(INVALID_BINARY_REPRESENTATION, "invalid {part} in external \"numeric\" value");
        let mut word = || reader.array().map(u16::from_be_bytes);
        let (count, weight, sign, scale) = (word()?, word()? as i16, word()?, i64::from(word()?));
        let mut coefficient = BigInt::ZERO;
        for _ in 0..count {
            coefficient = coefficient * 10_000_u32
                + Some(word()?).filter(|&group| group < 10_000).ok_or_else(|| invalid("digit"))?;
        }
        let own_scale = 4 * (i64::from(count) - i64::from(weight) - 1);
        match sign {
            _ if scale > MAX_SCALE => Err(invalid("scale")),
            POSITIVE => rescale(coefficient, own_scale, scale, Rounding::TowardZero),
            NEGATIVE => rescale(-coefficient, own_scale, scale, Rounding::TowardZero),
            NAN => Ok(Numeric::NAN),
            INFINITY | NEGATIVE_INFINITY => Ok(Numeric::infinity(sign == NEGATIVE_INFINITY)),
            _ => Err(invalid("sign")),
        }
    }
}

impl fmt::Display for Numeric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_negative() {
            f.write_str("-")?;
        }
        let scale = self.scale() as usize;
        match self.0 {
            Repr::NaN => f.write_str("NaN"),
            Repr::Infinity { .. } => f.write_str("Infinity"),
            _ => self.with_digits(|digits| match digits.len().saturating_sub(scale) {
                _ if scale == 0 => f.write_str(digits),
                0 => write!(f, "0.{digits:0>scale$}"),
                point => write!(f, "{}.{}", &digits[..point], &digits[point..]),
            }),
        }
    }
}

impl fmt::Debug for Numeric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for Numeric {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Numeric {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Numeric, D::Error> {
        Numeric::parse(&String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}
