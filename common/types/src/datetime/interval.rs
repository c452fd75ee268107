//! Intervals and their arithmetic.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

use super::{
    Civil, DAY, HOUR, MINUTE, TimeZone, checked_timestamp, is_finite, join, round_micros, split, timestamp_out_of_range,
};
use crate::{Error, Result};

/// The bits of a type modifier, above its 16 bits of precision, that say which fields an interval keeps.
pub(crate) mod fields {
    pub const MONTH: i32 = 1 << 1;
    pub const YEAR: i32 = 1 << 2;
    pub const DAY: i32 = 1 << 3;
    pub const HOUR: i32 = 1 << 10;
    pub const MINUTE: i32 = 1 << 11;
    pub const SECOND: i32 = 1 << 12;
    pub const ALL: i32 = 0x7fff;
    pub const FULL_PRECISION: i32 = 0xffff;
    /// From the largest to the smallest.
    pub const NAMES: [(i32, &str); 6] =
        [(YEAR, "year"), (MONTH, "month"), (DAY, "day"), (HOUR, "hour"), (MINUTE, "minute"), (SECOND, "second")];

    pub fn of(typmod: i32) -> i32 {
        typmod >> 16 & ALL
    }

    pub fn smallest(typmod: i32) -> i32 {
        NAMES.iter().map(|&(field, _)| field).rfind(|field| of(typmod) & field != 0).unwrap_or(SECOND)
    }
}

/// Months and days vary in length, so each is kept apart. For comparing, they count as 30 days and 24 hours.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Interval {
    pub months: i32,
    pub days: i32,
    pub micros: i64,
}

impl Interval {
    pub const fn infinity(negative: bool) -> Interval {
        if negative {
            Interval { months: i32::MIN, days: i32::MIN, micros: i64::MIN }
        } else {
            Interval { months: i32::MAX, days: i32::MAX, micros: i64::MAX }
        }
    }

    pub const fn from_micros(micros: i64) -> Interval {
        Interval { months: 0, days: 0, micros }
    }

    pub(crate) fn out_of_range() -> Error {
        err!(DATETIME_FIELD_OVERFLOW, "interval out of range")
    }

    /// A finite interval, if the fields fit.
    pub(crate) fn checked(months: i64, days: i64, micros: i128) -> Result<Interval> {
        let fit = || {
            Some(Interval {
                months: months.try_into().ok()?,
                days: days.try_into().ok()?,
                micros: micros.try_into().ok()?,
            })
        };
        fit().filter(|interval| interval.is_finite()).ok_or_else(Interval::out_of_range)
    }

    /// The fields, with room for arithmetic.
    pub(crate) fn wide(self) -> (i64, i64, i128) {
        (self.months.into(), self.days.into(), self.micros.into())
    }

    pub fn is_finite(self) -> bool {
        self != Interval::infinity(self.months < 0)
    }

    pub fn span_micros(self) -> i128 {
        join(i64::from(self.months) * 30 + i64::from(self.days), self.micros)
    }

    pub fn negate(self) -> Result<Interval> {
        let (months, days, micros) = self.wide();
        if self.is_finite() { Interval::checked(-months, -days, -micros) } else { Ok(Interval::infinity(months > 0)) }
    }

    /// Adds `other` once, or subtracts it if `sign` is -1.
    pub(crate) fn combine(self, sign: i64, other: Interval) -> Result<Interval> {
        let ((months, days, micros), (more_months, more_days, more_micros)) = (self.wide(), other.wide());
        let infinite = Interval::infinity(sign * more_months < 0);
        match (self.is_finite(), other.is_finite()) {
            (true, true) => Interval::checked(
                months + sign * more_months,
                days + sign * more_days,
                micros + i128::from(sign) * more_micros,
            ),
            (false, false) if self != infinite => Err(Interval::out_of_range()),
            (false, _) => Ok(self),
            (true, false) => Ok(infinite),
        }
    }

    pub(crate) fn times(self, factor: f64) -> Result<Interval> {
        if self.is_finite() && factor.is_finite() {
            return self.scaled(|field| field * factor);
        }
        let sign = factor * self.span_micros().signum() as f64;
        if sign.abs() > 0.0 { Ok(Interval::infinity(sign < 0.0)) } else { Err(Interval::out_of_range()) }
    }

    pub(crate) fn divided_by(self, divisor: f64) -> Result<Interval> {
        match divisor {
            0.0 => Err(Error::division_by_zero()),
            _ if self.is_finite() => self.scaled(|field| field / divisor),
            _ => self.times(1.0 / divisor),
        }
    }

    /// Fractions of a month become days, and of a day become time.
    fn scaled(self, scale: impl Fn(f64) -> f64) -> Result<Interval> {
        let to_micros = |value: f64| (value * 1e6).round_ties_even() / 1e6;
        let (months, days) = (scale(self.months.into()), scale(self.days.into()));
        if !(months + days).is_finite() {
            return Err(Interval::out_of_range());
        }
        let month_days = to_micros(months.fract() * 30.0);
        let seconds = to_micros((days.fract() + month_days - month_days.trunc()) * 86_400.0);
        let whole_days = (seconds / 86_400.0).trunc();
        let micros = (scale(self.micros as f64) + (seconds - whole_days * 86_400.0) * 1e6).round_ties_even();
        Interval::checked(months as i64, (days.trunc() + whole_days + month_days.trunc()) as i64, micros as i128)
    }

    /// Drops the fields and digits that a type modifier excludes.
    pub(crate) fn restrict(self, typmod: i32) -> Result<Interval> {
        let Interval { months, micros, .. } = self;
        Ok(match fields::smallest(typmod) {
            _ if typmod < 0 || !self.is_finite() => self,
            fields::YEAR => Interval { months: months / 12 * 12, ..Interval::default() },
            fields::MONTH => Interval { months, ..Interval::default() },
            fields::DAY => Interval { micros: 0, ..self },
            fields::HOUR => Interval { micros: micros / HOUR * HOUR, ..self },
            fields::MINUTE => Interval { micros: micros / MINUTE * MINUTE, ..self },
            _ => Interval {
                micros: round_micros(micros, typmod & fields::FULL_PRECISION).ok_or_else(Interval::out_of_range)?,
                ..self
            },
        })
    }

    /// Adds months, then days, by the zone's calendar, and then the time.
    pub fn add_to(self, mut timestamp: i64, zone: &TimeZone) -> Result<i64> {
        if !self.is_finite() {
            let infinite = if self.months < 0 { i64::MIN } else { i64::MAX };
            return if is_finite(timestamp) || timestamp == infinite {
                Ok(infinite)
            } else {
                Err(timestamp_out_of_range())
            };
        } else if !is_finite(timestamp) {
            return Ok(timestamp);
        }
        if self.months != 0 {
            let (days, time) = split(zone.local(timestamp));
            timestamp = zone.instant(join(Civil::from_days(days).add_months(self.months.into()).days(), time))?;
        }
        if self.days != 0 {
            timestamp = zone.instant(join(self.days.into(), zone.local(timestamp)))?;
        }
        checked_timestamp(i128::from(timestamp) + i128::from(self.micros))
    }

    /// `later - earlier`, in days and time.
    pub fn between(later: i64, earlier: i64) -> Result<Interval> {
        if is_finite(later) && is_finite(earlier) {
            let micros = later.checked_sub(earlier).ok_or_else(Interval::out_of_range)?;
            Interval::checked(0, micros / DAY, (micros % DAY).into())
        } else if later == earlier {
            Err(Interval::out_of_range())
        } else {
            Ok(Interval::infinity(later < earlier))
        }
    }
}

impl Ord for Interval {
    fn cmp(&self, other: &Interval) -> Ordering {
        self.span_micros().cmp(&other.span_micros())
    }
}

ordered_by_cmp!(Interval);
