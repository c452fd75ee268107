//! Integers, floats and money as text.

use std::borrow::Cow;
use std::fmt::LowerExp;
use std::str::FromStr;

use num_traits::Float;

use super::{append, trim};
use crate::oid::{CID, INT2, INT4, OID, XID, XID8};
use crate::{Error, Numeric, Oid, Result, Value};

/// Whether the text begins with a minus, and the text after any sign.
pub(crate) fn split_sign(text: &str) -> (bool, &str) {
    (text.starts_with('-'), text.strip_prefix(['+', '-']).unwrap_or(text))
}

/// The radix of a number that begins with `0x`, `0o` or `0b`, and its digits.
pub(crate) fn split_radix(text: &str) -> Option<(u32, &str)> {
    let radix = match text.as_bytes() {
        [b'0', b'x' | b'X', ..] => 16,
        [b'0', b'o' | b'O', ..] => 8,
        [b'0', b'b' | b'B', ..] => 2,
        _ => return None,
    };
    Some((radix, text[2..].strip_prefix('_').unwrap_or(&text[2..])))
}

/// Digits with single underscores between them, without the underscores.
pub(crate) fn without_separators(text: &str, radix: u32) -> Option<Cow<'_, str>> {
    let digits = |text: &str| text.chars().all(|c| c.is_digit(radix));
    if digits(text) {
        return Some(text.into());
    }
    text.split('_').all(|group| !group.is_empty() && digits(group)).then(|| text.replace('_', "").into())
}

fn integer_name(oid: Oid) -> &'static str {
    match oid {
        INT2 => "smallint",
        INT4 => "integer",
        OID => "oid",
        XID => "xid",
        CID => "cid",
        XID8 => "xid8",
        _ => "bigint",
    }
}

#[inline]
fn fits(value: i64, oid: Oid) -> bool {
    match oid {
        INT4 => i32::try_from(value).is_ok(),
        INT2 => i16::try_from(value).is_ok(),
        _ => true,
    }
}

/// The result of arithmetic, which is `None` if it overflowed, as an integer of the given width.
#[inline]
pub(crate) fn fit_integer(value: Option<i64>, oid: Oid) -> Result<Value> {
    match value {
        Some(value) if fits(value, oid) => Ok(Value::Int(value)),
        _ => bail!(NUMERIC_VALUE_OUT_OF_RANGE, "{} out of range", integer_name(oid)),
    }
}

fn out_of_range(text: &str, type_name: &str) -> Error {
    err!(NUMERIC_VALUE_OUT_OF_RANGE, "value \"{text}\" is out of range for type {type_name}")
}

/// An integer in any of SQL's notations, or `None` inside if it is huge.
fn parse_wide(text: &str, oid: Oid) -> Result<Option<i128>> {
    let (negative, body) = split_sign(trim(text));
    let (radix, digits) = split_radix(body).unwrap_or((10, body));
    let digits = without_separators(digits, radix).filter(|digits| !digits.is_empty());
    let digits = digits.ok_or_else(|| Error::syntax(integer_name(oid), text))?;
    Ok(i128::from_str_radix(&digits, radix).ok().map(|value| if negative { -value } else { value }))
}

pub(crate) fn parse_integer(text: &str, oid: Oid) -> Result<i64> {
    let value = match text.parse() {
        Ok(plain) => Some(plain),
        Err(_) => parse_wide(text, oid)?.and_then(|value| value.try_into().ok()),
    };
    value.filter(|&value| fits(value, oid)).ok_or_else(|| out_of_range(text, integer_name(oid)))
}

/// As in C, a leading zero means octal. The 32-bit types also take a negative number, as the unsigned one with the same bits.
pub(super) fn parse_unsigned(text: &str, oid: Oid) -> Result<i64> {
    let (negative, body) = split_sign(trim(text));
    let (radix, digits) = match body.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &body[2..]),
        [b'0', ..] => (8, body),
        _ => (10, body),
    };
    if digits.is_empty() || !digits.chars().all(|c| c.is_digit(radix)) {
        return Err(Error::syntax(integer_name(oid), text));
    }
    let value = i128::from_str_radix(digits, radix).ok().map(|value| if negative { -value } else { value });
    let value = value.and_then(|value| match oid {
        XID8 => i64::try_from(value).ok().filter(|&value| value >= 0),
        _ => (i128::from(i32::MIN)..=u32::MAX.into()).contains(&value).then_some((value as u32).into()),
    });
    value.ok_or_else(|| out_of_range(text, integer_name(oid)))
}

pub(crate) fn parse_float<F: Float + FromStr>(text: &str, type_name: &str) -> Result<F> {
    let body = trim(text);
    let value: F = body.parse().map_err(|_| Error::syntax(type_name, text))?;
    // Parsing gives infinity or zero for what is out of range.
    let mantissa = body.split(['e', 'E']).next().unwrap_or(body);
    if (value.is_infinite() || value.is_zero()) && mantissa.contains(|c| matches!(c, '1'..='9')) {
        bail!(NUMERIC_VALUE_OUT_OF_RANGE, "\"{body}\" is out of range for type {type_name}");
    }
    Ok(value)
}

/// Prints the shortest digits that read back exactly, or fewer if `extra_digits` is not positive.
pub(crate) fn write_float<F: Float + LowerExp + FromStr>(value: F, extra_digits: i32, out: &mut String) {
    if value.is_sign_negative() && !value.is_nan() {
        out.push('-');
    }
    if !value.is_finite() {
        return out.push_str(if value.is_nan() { "NaN" } else { "Infinity" });
    }
    let precision = (if size_of::<F>() == 4 { 6 } else { 15 } + extra_digits.min(0)).max(1);
    let scientific =
        if extra_digits > 0 { shortest(value.abs()) } else { format!("{:.*e}", precision as usize - 1, value.abs()) };
    let (digits, exponent) = split_scientific(&scientific);
    let (digits, point) = (digits.as_str(), exponent.unsigned_abs() as usize + 1);
    match exponent {
        _ if exponent < -4 || exponent >= precision => {
            append(
                format_args!(
                    "{}{}{}e{exponent:+03}",
                    &digits[..1],
                    if digits.len() > 1 { "." } else { "" },
                    &digits[1..]
                ),
                out,
            );
        }
        ..0 => append(format_args!("0.{}{digits}", &"000"[..point - 2]), out),
        _ if digits.len() <= point => append(format_args!("{digits:0<point$}"), out),
        _ => append(format_args!("{}.{}", &digits[..point], &digits[point..]), out),
    }
}

/// The significant digits of `1.50e3`, and its exponent.
fn split_scientific(text: &str) -> (String, i32) {
    let (mantissa, exponent) = text.split_once('e').expect("scientific notation");
    let mut digits = mantissa.replace('.', "");
    digits.truncate(digits.trim_end_matches('0').len().max(1));
    (digits, exponent.parse().expect("scientific notation"))
}

/// Rust's shortest form may lie exactly halfway to the next float, and PostgreSQL's never does.
fn shortest<F: Float + LowerExp + FromStr>(value: F) -> String {
    let text = format!("{value:e}");
    let (_, binary_exponent @ 1..=70, _) = value.integer_decode() else { return text };
    let is_halfway = |text: &str| {
        let (digits, exponent) = split_scientific(text);
        let decimal = format!("{digits:0<width$}", width = exponent as usize + 1).parse::<u128>();
        decimal
            .ok()
            .zip(value.to_u128())
            .is_some_and(|(decimal, exact)| decimal.abs_diff(exact) == 1 << (binary_exponent - 1))
    };
    if !is_halfway(&text) {
        return text;
    }
    let mut longer = (0..17).map(|digits| format!("{value:.digits$e}"));
    longer.find(|text| !is_halfway(text) && text.parse::<F>().is_ok_and(|read| read == value)).unwrap_or(text)
}

/// `$1,234.50`, `-1234.5` or `(1234.50)`, as cents.
pub(super) fn parse_money(text: &str) -> Result<i64> {
    let body = trim(trim(text).trim_start_matches('$'));
    let body = trim(trim(body.strip_prefix(['+', '-', '(']).unwrap_or(body)).trim_start_matches('$'));
    let digits = body.trim_end_matches(['$', '+', '-', ')', ' ']).replace(',', "");
    if !digits.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') {
        return Err(Error::syntax("money", text));
    }
    let sign = if text.contains(['-', '(']) { '-' } else { '+' };
    let cents = Numeric::parse(&format!("{sign}0{digits}e2")).map_err(|_| Error::syntax("money", text))?;
    cents.to_i64().ok_or_else(|| out_of_range(text, "money"))
}

pub(super) fn write_money(cents: i64, out: &mut String) {
    out.push_str(if cents < 0 { "-$" } else { "$" });
    let whole = (cents.unsigned_abs() / 100).to_string();
    for (index, digit) in whole.char_indices() {
        if index > 0 && (whole.len() - index).is_multiple_of(3) {
            out.push(',');
        }
        out.push(digit);
    }
    append(format_args!(".{:02}", cents.unsigned_abs() % 100), out);
}
