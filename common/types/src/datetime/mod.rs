//! Dates, times, intervals and time zones, on the proleptic Gregorian calendar counted from 2000-01-01.

mod abbreviations;
mod interval;
mod interval_input;
pub(crate) mod parse;
pub(crate) mod print;
mod tokens;
mod zone;

use std::cmp::Ordering;

pub use interval::Interval;
pub(crate) use interval::fields;
use serde::{Deserialize, Serialize};
pub(crate) use tokens::Unit;
pub use zone::{TimeZone, ZoneState, abbreviations, zone_names};

use crate::{Error, Result};

pub const SECOND: i64 = 1_000_000;
pub const MINUTE: i64 = 60 * SECOND;
pub const HOUR: i64 = 60 * MINUTE;
pub const DAY: i64 = 24 * HOUR;

pub(crate) const UNIX_EPOCH_DAYS: i64 = -10_957;
/// The Julian day number of 2000-01-01.
pub(crate) const JULIAN_EPOCH: i64 = 2_451_545;
pub(crate) const DATES: std::ops::Range<i64> = -JULIAN_EPOCH..2_145_031_949;
pub(crate) const TIMESTAMPS: std::ops::Range<i64> = -JULIAN_EPOCH * DAY..9_223_371_331_200_000_000;

pub(crate) const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
pub(crate) const WEEKDAYS: [&str; 7] = ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];

pub const fn from_unix_micros(micros: i64) -> i64 {
    micros.saturating_add(UNIX_EPOCH_DAYS * DAY)
}

pub const fn to_unix_micros(timestamp: i64) -> i64 {
    timestamp.saturating_sub(UNIX_EPOCH_DAYS * DAY)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TimeTz {
    pub micros: i64,
    /// East of Greenwich.
    pub offset_seconds: i32,
}

impl TimeTz {
    pub(crate) fn utc_micros(self) -> i64 {
        self.micros - i64::from(self.offset_seconds) * SECOND
    }
}

impl Ord for TimeTz {
    fn cmp(&self, other: &TimeTz) -> Ordering {
        self.utc_micros().cmp(&other.utc_micros()).then(other.offset_seconds.cmp(&self.offset_seconds))
    }
}

impl PartialOrd for TimeTz {
    fn partial_cmp(&self, other: &TimeTz) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// A day of the calendar. Year 0 is 1 BC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Civil {
    pub year: i64,
    pub month: i64,
    pub day: i64,
}

const DAYS_PER_ERA: i64 = 146_097;
/// Years are counted from March, which puts the leap day last. 2000-03-01 begins an era of 400 years.
const ERA_START: i64 = 60;

impl Civil {
    pub fn from_days(days: i64) -> Civil {
        let (era, day) = ((days - ERA_START).div_euclid(DAYS_PER_ERA), (days - ERA_START).rem_euclid(DAYS_PER_ERA));
        let year = (day - day / 1460 + day / 36_524 - day / 146_096) / 365;
        let day = day - (365 * year + year / 4 - year / 100);
        let month = (5 * day + 2) / 153;
        Civil {
            year: 2000 + era * 400 + year + month / 10,
            month: (month + 2) % 12 + 1,
            day: day - (153 * month + 2) / 5 + 1,
        }
    }

    pub fn days(self) -> i64 {
        let year = self.year - 2000 - i64::from(self.month <= 2);
        let (era, year) = (year.div_euclid(400), year.rem_euclid(400));
        let day_of_year = (153 * ((self.month + 9) % 12) + 2) / 5 + self.day - 1;
        ERA_START + era * DAYS_PER_ERA + 365 * year + year / 4 - year / 100 + day_of_year
    }

    pub fn new_year(year: i64) -> Civil {
        Civil { year, month: 1, day: 1 }
    }

    pub fn days_in_month(self) -> i64 {
        match self.month {
            2 => 28 + i64::from(self.year % 4 == 0 && (self.year % 100 != 0 || self.year % 400 == 0)),
            4 | 6 | 9 | 11 => 30,
            _ => 31,
        }
    }

    pub fn is_valid(self) -> bool {
        (1..=12).contains(&self.month) && (1..=self.days_in_month()).contains(&self.day)
    }

    pub fn day_of_year(self) -> i64 {
        self.days() - Civil::new_year(self.year).days() + 1
    }

    /// The year as people count it, without its era.
    pub fn year_of_era(self) -> i64 {
        if self.year > 0 { self.year } else { 1 - self.year }
    }

    /// Stops at the end of a shorter month.
    pub fn add_months(self, months: i64) -> Civil {
        let index = self.year * 12 + self.month - 1 + months;
        let moved = Civil { year: index.div_euclid(12), month: index.rem_euclid(12) + 1, day: self.day };
        Civil { day: self.day.min(moved.days_in_month()), ..moved }
    }
}

/// Sunday is 0.
pub(crate) fn weekday(days: i64) -> i64 {
    (days + 6).rem_euclid(7)
}

/// The Monday on or before a day.
pub(crate) fn week_start(days: i64) -> i64 {
    days - weekday(days - 1)
}

/// The Monday of week 1 of an ISO 8601 year.
pub(crate) fn iso_year_start(year: i64) -> i64 {
    week_start(Civil { year, month: 1, day: 4 }.days())
}

/// The ISO 8601 year and week of a day.
pub(crate) fn iso_week(days: i64) -> (i64, i64) {
    let year = Civil::from_days(week_start(days) + 3).year;
    (year, (days - iso_year_start(year)) / 7 + 1)
}

/// A finite timestamp's day, and its microseconds into that day.
pub(crate) fn split(timestamp: i64) -> (i64, i64) {
    (timestamp.div_euclid(DAY), timestamp.rem_euclid(DAY))
}

pub(crate) fn is_finite(timestamp: i64) -> bool {
    timestamp != i64::MIN && timestamp != i64::MAX
}

pub(crate) fn is_finite_date(days: i32) -> bool {
    days != i32::MIN && days != i32::MAX
}

pub(crate) fn timestamp_out_of_range() -> Error {
    err!(DATETIME_FIELD_OVERFLOW, "timestamp out of range")
}

pub(crate) fn checked_timestamp(micros: i128) -> Result<i64> {
    i64::try_from(micros).ok().filter(|micros| TIMESTAMPS.contains(micros)).ok_or_else(timestamp_out_of_range)
}

pub(crate) fn checked_date(days: i64) -> Result<i32> {
    if DATES.contains(&days) { Ok(days as i32) } else { bail!(DATETIME_FIELD_OVERFLOW, "date out of range") }
}

/// Joins a day and a time. The result may lie outside the range of timestamps.
pub(crate) fn join(days: i64, micros: i64) -> i128 {
    i128::from(days) * i128::from(DAY) + i128::from(micros)
}

pub(crate) fn date_to_timestamp(days: i32, zone: &TimeZone) -> Result<i64> {
    match days {
        i32::MIN => Ok(i64::MIN),
        i32::MAX => Ok(i64::MAX),
        _ => zone
            .instant(join(days.into(), 0))
            .map_err(|_| err!(DATETIME_FIELD_OVERFLOW, "date out of range for timestamp")),
    }
}

/// Rounds half away from zero to so many digits of a second.
pub(crate) fn round_micros(micros: i64, digits: i32) -> Option<i64> {
    let unit = 10_i64.pow(6 - digits.clamp(0, 6) as u32);
    Some(micros.checked_add(micros.signum() * (unit / 2))? / unit * unit)
}
