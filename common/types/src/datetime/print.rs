//! Prints dates, times and intervals in each `DateStyle` and `IntervalStyle`.

use super::{
    Civil, HOUR, Interval, MINUTE, MONTHS, SECOND, TimeTz, TimeZone, WEEKDAYS, is_finite, is_finite_date, split,
    weekday,
};
use crate::{DateOrder, DateOutput, DateStyle, IntervalStyle};

/// Appends a number that is not negative, with leading zeros up to `width`.
pub(crate) fn padded(value: impl itoa::Integer, width: usize, out: &mut String) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(value);
    out.extend(std::iter::repeat_n('0', width.saturating_sub(digits.len())));
    out.push_str(digits);
}

fn infinity(negative: bool, out: &mut String) {
    out.push_str(if negative { "-infinity" } else { "infinity" });
}

fn era(date: Civil, out: &mut String) {
    if date.year <= 0 {
        out.push_str(" BC");
    }
}

pub(crate) fn date(days: i32, style: DateStyle, out: &mut String) {
    if !is_finite_date(days) {
        return infinity(days < 0, out);
    }
    let date = Civil::from_days(days.into());
    numeric_date(date, style, out);
    era(date, out);
}

fn numeric_date(date: Civil, style: DateStyle, out: &mut String) {
    let (year, month, day) = ((date.year_of_era(), 4), (date.month, 2), (date.day, 2));
    let local = if style.order == DateOrder::Dmy { [day, month, year] } else { [month, day, year] };
    let (fields, separator) = match style.output {
        DateOutput::Iso => ([year, month, day], '-'),
        DateOutput::Sql => (local, '/'),
        DateOutput::Postgres => (local, '-'),
        DateOutput::German => ([day, month, year], '.'),
    };
    for (value, width) in fields {
        padded(value, width, out);
        out.push(separator);
    }
    out.pop();
}

pub(crate) fn time(micros: i64, out: &mut String) {
    clock(micros, 2, out);
}

/// Prints the magnitude.
fn clock(micros: i64, hour_width: usize, out: &mut String) {
    padded((micros / HOUR).abs(), hour_width, out);
    out.push(':');
    padded((micros / MINUTE % 60).abs(), 2, out);
    out.push(':');
    seconds(micros % MINUTE, 2, out);
}

/// Prints the magnitude, without trailing zeros.
fn seconds(micros: i64, width: usize, out: &mut String) {
    padded(micros.abs() / SECOND, width, out);
    if micros % SECOND != 0 {
        out.push('.');
        padded(micros.abs() % SECOND, 6, out);
        out.truncate(out.trim_end_matches('0').len());
    }
}

pub(crate) fn offset(offset_seconds: i32, always_minutes: bool, out: &mut String) {
    out.push(if offset_seconds < 0 { '-' } else { '+' });
    let total = offset_seconds.abs();
    padded(total / 3600, 2, out);
    for (value, shown) in [(total / 60 % 60, always_minutes || total % 3600 != 0), (total % 60, total % 60 != 0)] {
        if shown {
            out.push(':');
            padded(value, 2, out);
        }
    }
}

pub(crate) fn timetz(value: TimeTz, out: &mut String) {
    time(value.micros, out);
    offset(value.offset_seconds, false, out);
}

pub(crate) fn timestamp(value: i64, zone: Option<&TimeZone>, style: DateStyle, out: &mut String) {
    if !is_finite(value) {
        return infinity(value < 0, out);
    }
    let offset_seconds = zone.map_or(0, |zone| zone.offset_at(value));
    let (days, micros) = split(value + i64::from(offset_seconds) * SECOND);
    let date = Civil::from_days(days);
    if style.output == DateOutput::Postgres {
        let (weekday, month, day) =
            (&WEEKDAYS[weekday(days) as usize][..3], &MONTHS[date.month as usize - 1][..3], date.day);
        *out += &if style.order == DateOrder::Dmy {
            format!("{weekday} {day:02} {month} ")
        } else {
            format!("{weekday} {month} {day:02} ")
        };
        time(micros, out);
        *out += &format!(" {:04}", date.year_of_era());
    } else {
        numeric_date(date, style, out);
        out.push(' ');
        time(micros, out);
    }
    match zone {
        Some(_) if style.output == DateOutput::Iso => offset(offset_seconds, false, out),
        Some(zone) => *out += &format!(" {}", zone.state_at(value).abbreviation),
        None => {}
    }
    era(date, out);
}

/// The form of XML Schema, which JSON uses: `2020-01-02T03:04:05+00:00`.
pub(crate) fn timestamp_xsd(value: i64, offset_seconds: Option<i32>, out: &mut String) {
    if !is_finite(value) {
        return infinity(value < 0, out);
    }
    let (days, micros) = split(value + i64::from(offset_seconds.unwrap_or(0)) * SECOND);
    let date = Civil::from_days(days);
    numeric_date(date, DateStyle::default(), out);
    out.push('T');
    time(micros, out);
    if let Some(offset_seconds) = offset_seconds {
        offset(offset_seconds, true, out);
    }
    era(date, out);
}

pub(crate) fn interval(value: Interval, style: IntervalStyle, out: &mut String) {
    if !value.is_finite() {
        return infinity(value.months < 0, out);
    }
    let calendar = [value.months / 12, value.months % 12, value.days].map(i64::from);
    match style {
        IntervalStyle::Postgres => postgres_interval(calendar, value.micros, out),
        IntervalStyle::Verbose => verbose_interval(calendar, value.micros, out),
        IntervalStyle::SqlStandard => standard_interval(calendar, value.micros, out),
        IntervalStyle::Iso8601 => iso_interval(calendar, value.micros, out),
    }
}

fn plural(count: i64) -> &'static str {
    if count == 1 { "" } else { "s" }
}

fn postgres_interval(calendar: [i64; 3], micros: i64, out: &mut String) {
    // A positive field shows its sign only after a negative one.
    let mut previous = 0;
    let mut lead = |value: i64| match (std::mem::replace(&mut previous, value), value) {
        (0, _) => "",
        (..0, 1..) => " +",
        _ => " ",
    };
    for (value, unit) in calendar.into_iter().zip(["year", "mon", "day"]).filter(|&(value, _)| value != 0) {
        *out += &format!("{}{value} {unit}{}", lead(value), plural(value));
    }
    if micros != 0 || calendar == [0; 3] {
        out.push_str(lead(micros));
        out.push_str(if micros < 0 { "-" } else { "" });
        clock(micros, 2, out);
    }
}

fn verbose_interval([years, months, days]: [i64; 3], micros: i64, out: &mut String) {
    let fields = [years, months, days, micros / HOUR, micros / MINUTE % 60, micros % MINUTE];
    let Some(sign) = fields.into_iter().map(i64::signum).find(|&sign| sign != 0) else { return out.push_str("@ 0") };
    out.push('@');
    let [whole @ .., rest] = fields.map(|value| value * sign);
    for (value, unit) in whole.into_iter().zip(["year", "mon", "day", "hour", "min"]).filter(|&(value, _)| value != 0) {
        *out += &format!(" {value} {unit}{}", plural(value));
    }
    if rest != 0 {
        out.push_str(if rest < 0 { " -" } else { " " });
        seconds(rest, 1, out);
        out.push_str(if rest.abs() == SECOND { " sec" } else { " secs" });
    }
    out.push_str(if sign < 0 { " ago" } else { "" });
}

fn standard_interval([years, months, days]: [i64; 3], micros: i64, out: &mut String) {
    let fields = [years, months, days, micros];
    let (negative, positive) = (fields.iter().any(|&value| value < 0), fields.iter().any(|&value| value > 0));
    let (year_month, day_time) = (years != 0 || months != 0, days != 0 || micros != 0);
    if (negative && positive) || (year_month && day_time) {
        let sign = |value: i64| if value < 0 { '-' } else { '+' };
        *out += &format!("{}{}-{} {days:+} {}", sign(years + months), years.abs(), months.abs(), sign(micros));
        return clock(micros, 1, out);
    }
    out.push_str(if negative { "-" } else { "" });
    if year_month {
        *out += &format!("{}-{}", years.abs(), months.abs());
    } else if !day_time {
        out.push('0');
    } else {
        if days != 0 {
            *out += &format!("{} ", days.abs());
        }
        clock(micros, 1, out);
    }
}

fn iso_interval(calendar: [i64; 3], micros: i64, out: &mut String) {
    let fields = |values: &[i64], units: &str| -> String {
        values
            .iter()
            .zip(units.chars())
            .filter(|&(&value, _)| value != 0)
            .map(|(value, unit)| format!("{value}{unit}"))
            .collect()
    };
    let is_zero = calendar == [0; 3] && micros == 0;
    *out += &format!("P{}", fields(&calendar, "YMD"));
    if micros != 0 || is_zero {
        *out += &format!("T{}", fields(&[micros / HOUR, micros / MINUTE % 60], "HM"));
    }
    if micros % MINUTE != 0 || is_zero {
        out.push_str(if micros < 0 { "-" } else { "" });
        seconds(micros % MINUTE, 1, out);
        out.push('S');
    }
}
