//! Writes a timestamp or an interval by a template.

use super::{DATETIME_PATTERNS, Node, Pattern, ordinal_suffix, parse, roman};
use crate::datetime::{
    Civil, HOUR, JULIAN_EPOCH, MINUTE, MONTHS, SECOND, WEEKDAYS, ZoneState, iso_week, iso_year_start, split, weekday,
};
use crate::{Interval, Result};

/// The fields to be written. Those of an interval may be negative.
pub(crate) struct Clock {
    date: Civil,
    micros: i64,
    zone: Option<ZoneState>,
    is_interval: bool,
}

impl Clock {
    pub fn of_timestamp(instant: i64, zone: Option<ZoneState>) -> Clock {
        let (days, micros) = split(instant + zone.as_ref().map_or(0, |zone| i64::from(zone.offset_seconds)) * SECOND);
        Clock { date: Civil::from_days(days), micros, zone, is_interval: false }
    }

    pub fn of_interval(interval: Interval) -> Clock {
        let (months, day, _) = interval.wide();
        Clock {
            date: Civil { year: months / 12, month: months % 12, day },
            micros: interval.micros,
            zone: None,
            is_interval: true,
        }
    }

    /// The day, also for fields that are out of range.
    fn days(&self) -> i64 {
        Civil::new_year(self.date.year).add_months(self.date.month - 1).days() + self.date.day - 1
    }

    /// The value of a numeric pattern, and how many digits it is padded to.
    fn number(&self, name: &str) -> Option<(i64, usize)> {
        let (Civil { year, month, day }, micros) = (self.date, self.micros);
        let shown = |year: i64| if self.is_interval || year > 0 { year } else { 1 - year };
        let day_of_year = if self.is_interval { (year * 12 + month) * 30 + day } else { self.date.day_of_year() };
        let (iso_year, week) = iso_week(self.days());
        Some(match name {
            "HH" | "HH12" => (Some(micros / HOUR % 12).filter(|&hour| hour != 0).unwrap_or(12), 2),
            "HH24" => (micros / HOUR, 2),
            "MI" => (micros / MINUTE % 60, 2),
            "SS" => (micros / SECOND % 60, 2),
            "SSSS" | "SSSSS" => (micros / SECOND, 0),
            "MM" => (month, 2),
            "DD" => (day, if day < 0 { 1 } else { 2 }),
            "DDD" => (day_of_year, if day_of_year < 0 { 2 } else { 3 }),
            "IDDD" => (self.days() - iso_year_start(iso_year) + 1, 3),
            "D" if !self.is_interval => (weekday(self.days()) + 1, 0),
            "ID" if !self.is_interval => (weekday(self.days() - 1) + 1, 0),
            "W" => ((day - 1) / 7 + 1, 0),
            "WW" => ((day_of_year - 1) / 7 + 1, 2),
            "IW" => (week, 2),
            "Q" if month != 0 => ((month - 1) / 3 + 1, 0),
            "J" => (self.days() + JULIAN_EPOCH, 0),
            "CC" if self.is_interval => (year / 100, 2),
            "CC" => (if year > 0 { (year - 1) / 100 + 1 } else { year / 100 - 1 }, 2),
            "YYYY" => (shown(year), 4),
            "IYYY" => (shown(iso_year), 4),
            "YYY" | "YY" | "Y" => (shown(year) % 10_i64.pow(name.len() as u32), name.len()),
            "IYY" | "IY" | "I" => (shown(iso_year) % 10_i64.pow(name.len() as u32), name.len()),
            _ => return None,
        })
    }

    fn field(&self, pattern: Pattern) -> Result<String> {
        let Pattern { name, case, unpadded, ordinal } = pattern;
        let padded =
            |text: &str, width: usize| format!("{:width$}", case.apply(text), width = if unpadded { 0 } else { width });
        let fraction = |digits: usize| format!("{:0digits$}", self.micros % SECOND / 10_i64.pow(6 - digits as u32));
        let (Civil { year, month, .. }, afternoon) = (self.date, self.micros / HOUR % 24 >= 12);
        let digits = match (name, self.number(name)) {
            (_, Some((value, width))) => {
                format!(
                    "{value:0width$}",
                    width = if unpadded { 0 } else { width + usize::from(value < 0 && !name.starts_with('I')) }
                )
            }
            ("MS", _) => fraction(3),
            ("US", _) => fraction(6),
            _ if let Some(digits) = name.strip_prefix("FF") => fraction(usize::from(digits.as_bytes()[0] - b'0')),
            ("Y,YYY", _) => {
                self.number("YYYY").map_or(String::new(), |(year, _)| format!("{},{:03}", year / 1000, year % 1000))
            }
            ("FX" | "Q", _) => return Ok(String::new()),
            ("AM" | "PM", _) => return Ok(case.apply(if afternoon { "PM" } else { "AM" })),
            ("A.M." | "P.M.", _) => return Ok(case.apply(if afternoon { "P.M." } else { "A.M." })),
            ("RM", _) if (year, month) == (0, 0) => return Ok(String::new()),
            ("RM", _) if month == 0 => return Ok(padded(if year > 0 { "XII" } else { "I" }, 4)),
            ("RM", _) => return Ok(padded(&roman(month.rem_euclid(13)), 4)),
            _ if self.is_interval => {
                return Err(err!(INVALID_DATETIME_FORMAT, "invalid format specification for an interval value")
                    .hint("Intervals are not tied to specific calendar dates."));
            }
            ("AD" | "BC", _) => return Ok(case.apply(if year > 0 { "AD" } else { "BC" })),
            ("A.D." | "B.C.", _) => return Ok(case.apply(if year > 0 { "A.D." } else { "B.C." })),
            ("MONTH", _) => return Ok(padded(MONTHS[month as usize - 1], 9)),
            ("MON", _) => return Ok(case.apply(&MONTHS[month as usize - 1][..3])),
            ("DAY", _) => return Ok(padded(WEEKDAYS[weekday(self.days()) as usize], 9)),
            ("DY", _) => return Ok(case.apply(&WEEKDAYS[weekday(self.days()) as usize][..3])),
            _ => return Ok(self.zone_field(pattern)),
        };
        Ok(ordinal.map_or_else(|| digits.clone(), |case| format!("{digits}{}", ordinal_suffix(&digits, case))))
    }

    fn zone_field(&self, pattern: Pattern) -> String {
        let offset = self.zone.as_ref().map_or(0, |zone| zone.offset_seconds);
        let (sign, hours, minutes) = (if offset < 0 { '-' } else { '+' }, offset.abs() / 3600, offset.abs() / 60 % 60);
        let width = if pattern.unpadded { 0 } else { 2 };
        match pattern.name {
            "TZ" => self.zone.as_ref().map_or(String::new(), |zone| pattern.case.apply(&zone.abbreviation)),
            "TZH" => format!("{sign}{hours:02}"),
            "TZM" => format!("{minutes:02}"),
            _ if offset % 3600 == 0 => format!("{sign}{hours:0width$}"),
            _ => format!("{sign}{hours:0width$}:{minutes:02}"),
        }
    }
}

pub(crate) fn write_datetime(clock: &Clock, template: &str) -> Result<String> {
    let mut text = String::new();
    for node in parse(template, DATETIME_PATTERNS, true) {
        match node {
            Node::Literal { character, .. } => text.push(character),
            Node::Pattern(pattern) => text += &clock.field(pattern)?,
        }
    }
    Ok(text)
}
