//! Reads intervals: with units (`1 day 2 hours`), as the SQL standard writes them (`1-2 3 4:05`), and ISO 8601.

use super::tokens::{self, Fault, Parsed, Shape, Token, Unit, require, split_digits};
use super::{DAY, HOUR, Interval, fields};
use crate::io::number::split_sign;
use crate::{IntervalStyle, Result};

impl Interval {
    /// The type modifier says what a number without a unit means, as in `INTERVAL '1' YEAR`.
    pub(crate) fn parse(text: &str, typmod: i32, style: IntervalStyle) -> Result<Interval> {
        let lower = text.to_ascii_lowercase();
        let sum = match tokens::tokenize(&lower).as_deref() {
            Ok([token @ Token { text: "infinity", .. }]) => return Ok(Interval::infinity(token.is_negative())),
            Ok(tokens) => with_units(tokens, typmod, style),
            Err(_) => Err(Fault::Syntax),
        };
        let sum = if matches!(sum, Err(Fault::Syntax)) { iso_8601(text) } else { sum };
        let Sum { years, months, days, micros } = sum.map_err(|fault| fault.into_error("interval", text))?;
        let months = (i64::from(years) * 12 + i64::from(months)).try_into().map_err(|_| Interval::out_of_range())?;
        Ok(Interval { months, days, micros })
    }
}

#[derive(Default)]
struct Sum {
    years: i32,
    months: i32,
    days: i32,
    micros: i64,
}

fn add<T: TryFrom<i128> + Into<i128> + Copy>(field: &mut T, count: i64, unit: i64) -> Parsed<()> {
    let amount = T::try_from(i128::from(count) * i128::from(unit)).map_err(|_| Fault::FieldRange)?;
    *field = T::try_from((*field).into() + amount.into()).map_err(|_| Fault::FieldRange)?;
    Ok(())
}

impl Sum {
    /// A fraction of a unit spills into the smaller fields, though a year's goes no further than months.
    fn add(&mut self, whole: i64, fraction: f64, unit: Unit) -> Parsed<()> {
        if let Some(micros) = unit.micros() {
            add(&mut self.micros, whole, micros)?;
            return self.add_micros(fraction * micros as f64);
        } else if let Some(years) = unit.years() {
            add(&mut self.years, whole, years)?;
            return add(&mut self.months, (fraction * years as f64 * 12.0).round_ties_even() as i64, 1);
        }
        let days = match unit {
            Unit::Day => add(&mut self.days, whole, 1).map(|()| fraction),
            Unit::Week => add(&mut self.days, whole, 7).map(|()| fraction * 7.0),
            Unit::Month => add(&mut self.months, whole, 1).map(|()| fraction * 30.0),
            _ => Err(Fault::Syntax),
        }?;
        add(&mut self.days, days as i64, 1)?;
        self.add_micros(days.fract() * DAY as f64)
    }

    fn add_micros(&mut self, micros: f64) -> Parsed<()> {
        add(&mut self.micros, (micros.trunc() + micros.fract().round_ties_even()) as i64, 1)
    }
}

/// Reads from the right, since a unit follows its number.
fn with_units(tokens: &[Token], typmod: i32, style: IntervalStyle) -> Parsed<Sum> {
    let (ago, tokens) = match tokens {
        [rest @ .., Token { text: "ago", .. }] => (true, rest),
        _ => (false, tokens),
    };
    // In the standard, a lone leading sign applies to every field.
    let all_negative = style == IntervalStyle::SqlStandard
        && tokens
            .split_first()
            .is_some_and(|(first, rest)| first.is_negative() && rest.iter().all(|token| token.sign.is_none()));
    let mut unit = match fields::smallest(typmod) {
        _ if ago => Unit::Epoch,
        fields::YEAR => Unit::Year,
        fields::MONTH => Unit::Month,
        fields::DAY => Unit::Day,
        fields::HOUR => Unit::Hour,
        fields::MINUTE => Unit::Minute,
        _ => Unit::Second,
    };
    let (mut sum, mut seen, mut awaits_number) = (Sum::default(), 0_u32, false);
    let units = |first: Unit, last: Unit| (2 << last as u32) - (1 << first as u32);
    for token in tokens.iter().rev() {
        let sign = if token.is_negative() || all_negative { -1 } else { 1 };
        if token.shape == Shape::Word {
            require(!awaits_number && token.sign.is_none(), Fault::Syntax)?;
            (unit, awaits_number) = (Unit::find(token.text).ok_or(Fault::Syntax)?, true);
            continue;
        }
        let given = if token.text.contains(':') {
            let clock = tokens::clock(token.text, fields::of(typmod) == fields::MINUTE | fields::SECOND);
            let (hours, micros) =
                clock.map_err(|fault| if token.shape == Shape::Signed { Fault::Syntax } else { fault })?;
            let mut total = micros;
            add(&mut total, hours, HOUR)?;
            (sum.micros, unit) = (sign * total, Unit::Day);
            units(Unit::Microsecond, Unit::Hour)
        } else {
            let (whole, fraction) = number(token.text, sign, &mut unit)?;
            sum.add(whole, fraction, unit)?;
            let given = units(if unit == Unit::Second && fraction != 0.0 { Unit::Microsecond } else { unit }, unit);
            if unit == Unit::Hour {
                unit = Unit::Day;
            }
            given
        };
        require(seen & given == 0, Fault::Syntax)?;
        (seen, awaits_number) = (seen | given, false);
    }
    require(seen != 0 && !awaits_number, Fault::Syntax)?;
    if !ago {
        return Ok(sum);
    }
    let negated = || {
        let [years, months, days] = [sum.years, sum.months, sum.days].map(i32::checked_neg);
        Some(Sum { years: years?, months: months?, days: days?, micros: sum.micros.checked_neg()? })
    };
    negated().ok_or(Fault::FieldRange)
}

/// `1`, `1.5`, or `1-2` for years and months.
fn number(text: &str, sign: i64, unit: &mut Unit) -> Parsed<(i64, f64)> {
    let (digits, rest) = split_digits(text);
    let magnitude = if digits.is_empty() { 0 } else { digits.parse::<u64>().map_err(|_| Fault::FieldRange)? };
    let mut whole = i64::try_from(i128::from(magnitude) * i128::from(sign)).map_err(|_| Fault::FieldRange)?;
    let Some(months) = rest.strip_prefix('-') else { return Ok((whole, tokens::fraction(rest)? * sign as f64)) };
    let (months, rest) = tokens::leading_field(months)?;
    require(months < 12, Fault::FieldRange)?;
    require(rest.is_empty(), Fault::Syntax)?;
    let years = std::mem::replace(&mut whole, sign * months);
    add(&mut whole, years, 12)?;
    *unit = Unit::Month;
    Ok((whole, 0.0))
}

/// `P1Y2M3DT4H5M6S`, `P0001-02-03T04:05:06` or `P00010203T040506`.
fn iso_8601(text: &str) -> Parsed<Sum> {
    let body = text.strip_prefix('P').filter(|body| !body.is_empty()).ok_or(Fault::Syntax)?;
    let (date, time) = body.split_once('T').unwrap_or((body, ""));
    let mut sum = Sum::default();
    iso_part(date, &[('Y', Unit::Year), ('M', Unit::Month), ('D', Unit::Day), ('W', Unit::Week)], '-', 8, &mut sum)?;
    iso_part(time, &[('H', Unit::Hour), ('M', Unit::Minute), ('S', Unit::Second)], ':', 6, &mut sum)?;
    Ok(sum)
}

fn iso_part(
    mut text: &str,
    units: &[(char, Unit)],
    separator: char,
    packed_digits: usize,
    sum: &mut Sum,
) -> Parsed<()> {
    let designated = text.contains(|c| units.iter().any(|&(letter, _)| letter == c));
    let mut position = 0;
    while !text.is_empty() {
        let (value, rest) = iso_number(text)?;
        let (whole, fraction) = (value as i64, value.fract());
        if designated {
            let &(letter, unit) = units.iter().find(|(letter, _)| rest.starts_with(*letter)).ok_or(Fault::Syntax)?;
            sum.add(whole, fraction, unit)?;
            text = &rest[letter.len_utf8()..];
        } else if position == 0 && rest.is_empty() && split_digits(split_sign(text).1).0.len() == packed_digits {
            sum.add(whole / 10_000, 0.0, units[0].1)?;
            sum.add(whole / 100 % 100, 0.0, units[1].1)?;
            return sum.add(whole % 100, fraction, units[2].1);
        } else {
            require(position < 3, Fault::Syntax)?;
            sum.add(whole, fraction, units[position].1)?;
            position += 1;
            text = if rest.is_empty() {
                rest
            } else {
                rest.strip_prefix(separator).filter(|next| !next.is_empty()).ok_or(Fault::Syntax)?
            };
        }
    }
    Ok(())
}

fn iso_number(text: &str) -> Parsed<(f64, &str)> {
    let is_digit = |c: char| c.is_ascii_digit();
    let mut rest = text.strip_prefix('-').unwrap_or(text).trim_start_matches(|c| is_digit(c) || c == '.');
    if let Some(exponent) = rest.strip_prefix(['e', 'E']) {
        rest = split_sign(exponent).1.trim_start_matches(is_digit);
    }
    let value: f64 = text[..text.len() - rest.len()].parse().map_err(|_| Fault::Syntax)?;
    require(value.abs() <= 1e15, Fault::FieldRange)?;
    Ok((value, rest))
}
