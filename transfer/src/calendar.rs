//! Parquet's counts from 1970, and the server's ISO spelling of them.
//!
//! SQL's years go far beyond jiff's, so dates are moved by whole cycles of 400 years, in which the calendar repeats.
//! The largest count and its negative stand for the infinities, as they do in DuckDB.

use std::fmt::Write;

use jiff::SignedDuration;
use jiff::civil::{Date, date};

const EPOCH: Date = date(1970, 1, 1);
const DAYS_PER_CYCLE: i64 = 146_097;
pub const NANOS_PER_SECOND: i128 = 1_000_000_000;
const NANOS_PER_DAY: i128 = 86_400 * NANOS_PER_SECOND;

pub fn write_date(days: i32, out: &mut String) {
    match days {
        i32::MAX => out.push_str("infinity"),
        _ if days <= -i32::MAX => out.push_str("-infinity"),
        _ => {
            let era = write_day(days.into(), out);
            out.push_str(era);
        }
    }
}

pub fn write_timestamp(count: i64, nanos_each: i128, is_utc: bool, out: &mut String) {
    match count {
        i64::MAX => out.push_str("infinity"),
        _ if count <= -i64::MAX => out.push_str("-infinity"),
        _ => {
            let nanos = i128::from(count) * nanos_each;
            let era = write_day(nanos.div_euclid(NANOS_PER_DAY) as i64, out);
            out.push(' ');
            write_time(nanos.rem_euclid(NANOS_PER_DAY), out);
            out.push_str(if is_utc { "+00" } else { "" });
            out.push_str(era);
        }
    }
}

/// Also spells a length of time, which may be negative or more than a day.
pub fn write_time(nanos: i128, out: &mut String) {
    let (seconds, fraction) = (nanos.abs() / NANOS_PER_SECOND, nanos.abs() % NANOS_PER_SECOND);
    let sign = if nanos < 0 { "-" } else { "" };
    write!(out, "{sign}{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60).ok();
    if fraction != 0 {
        write!(out, ".{fraction:09}").ok();
        out.truncate(out.trim_end_matches('0').len());
    }
}

/// Returns the era, which goes last.
fn write_day(days: i64, out: &mut String) -> &'static str {
    let near = EPOCH + SignedDuration::from_hours(days.rem_euclid(DAYS_PER_CYCLE) * 24);
    let year = i64::from(near.year()) + days.div_euclid(DAYS_PER_CYCLE) * 400;
    let (year, era) = if year > 0 { (year, "") } else { (1 - year, " BC") };
    write!(out, "{year:04}-{:02}-{:02}", near.month(), near.day()).ok();
    era
}

pub fn date_days(text: &str) -> Option<i32> {
    match text {
        "infinity" => Some(i32::MAX),
        "-infinity" => Some(-i32::MAX),
        _ => days(text.trim_end_matches(" BC"), text.ends_with(" BC"))?.try_into().ok(),
    }
}

pub fn timestamp_micros(text: &str) -> Option<i64> {
    match text {
        "infinity" => return Some(i64::MAX),
        "-infinity" => return Some(-i64::MAX),
        _ => {}
    }
    let (day, clock) = text.trim_end_matches(" BC").split_once(' ')?;
    let local = match clock.split_once(['+', '-']) {
        Some((time, offset)) if clock.contains('+') => time_micros(time)? - time_micros(offset)?,
        Some((time, offset)) => time_micros(time)? + time_micros(offset)?,
        None => time_micros(clock)?,
    };
    days(day, text.ends_with(" BC"))?.checked_mul(86_400_000_000)?.checked_add(local)
}

/// Minutes and seconds may be missing, as they are in an offset.
pub fn time_micros(text: &str) -> Option<i64> {
    let (clock, fraction) = text.split_once('.').unwrap_or((text, "0"));
    let mut micros = fraction.parse::<i64>().ok()? * 10_i64.pow(6_u32.checked_sub(fraction.len() as u32)?);
    for (part, seconds_each) in clock.split(':').zip([3600, 60, 1]) {
        micros += i64::from(part.parse::<u8>().ok()?) * seconds_each * 1_000_000;
    }
    Some(micros)
}

fn days(text: &str, is_before_christ: bool) -> Option<i64> {
    let mut parts = text.split('-');
    let year = i64::from(parts.next()?.parse::<i32>().ok()?);
    let year = if is_before_christ { 1 - year } else { year };
    let near = Date::new(year.rem_euclid(400) as i16, parts.next()?.parse().ok()?, parts.next()?.parse().ok()?).ok()?;
    Some(near.duration_since(EPOCH).as_hours() / 24 + year.div_euclid(400) * DAYS_PER_CYCLE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_and_spellings_agree_over_all_of_sqls_years() {
        for text in ["1970-01-01", "0001-02-29 BC", "4713-01-01 BC", "5874897-12-31", "infinity", "-infinity"] {
            let mut again = String::new();
            write_date(date_days(text).unwrap(), &mut again);
            assert_eq!(again, text);
        }
        for text in ["1969-12-31 23:59:59.999999+00", "0044-03-15 12:00:00+00 BC", "200000-01-01 00:00:10.5+00"] {
            let mut again = String::new();
            write_timestamp(timestamp_micros(text).unwrap(), 1000, true, &mut again);
            assert_eq!(again, text);
        }
        assert_eq!(date_days("2000-01-01"), Some(10_957));
        assert_eq!(timestamp_micros("1970-01-01 00:00:00-00:44:30"), Some(2_670_000_000));
        assert_eq!(timestamp_micros("1970-01-01 05:30:00+05:30"), Some(0));
    }
}
