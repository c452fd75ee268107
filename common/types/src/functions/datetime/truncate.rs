//! `date_trunc` and `date_bin`: the start of the period in which a timestamp lies.

use super::extract::{unit, unknown_unit, unsupported_unit};
use super::zone_of;
use crate::datetime::{self, Civil, Unit, checked_timestamp, is_finite, split, week_start};
use crate::{Call, Interval, Registry, Result, Value};

pub(super) fn declare(registry: &mut Registry) {
    registry.define(
        "date_trunc(text, timestamp) -> timestamp; date_trunc(text, timestamptz, text) -> timestamptz",
        timestamp,
    );
    registry.define("date_trunc(text, timestamptz) -> timestamptz", timestamp).stable();
    registry.define("date_trunc(text, interval) -> interval", interval);
    registry.define_for(&["timestamp", "timestamptz"], "date_bin(interval, $, $) -> $", bin);
}

/// The fields that only `extract` has are no units here.
fn period(call: &Call, name: &Value) -> Result<Unit> {
    Some(unit(call, name, call.result.oid)?)
        .filter(|&unit| unit < Unit::Epoch)
        .ok_or_else(|| unknown_unit(call, name, call.result.oid))
}

fn timestamp(call: &Call, args: &[Value]) -> Result<Value> {
    let zone = zone_of(call, call.result.oid, args.get(2))?;
    let (unit, instant) = (period(call, &args[0])?, args[1].as_micros());
    if unit > Unit::Millennium {
        return Err(unsupported_unit(call, &args[0], call.result.oid));
    } else if !is_finite(instant) {
        return Ok(args[1].clone());
    }
    let (days, time) = split(zone.local(instant));
    if let Some(length) = unit.micros() {
        return checked_timestamp((instant - time % length).into()).map(Value::Timestamp);
    }
    let date = Civil::from_days(days);
    let first = match (unit, unit.years()) {
        (Unit::Decade, _) => Civil::new_year(date.year.div_euclid(10) * 10).days(),
        (_, Some(length)) => Civil::new_year((date.year - 1).div_euclid(length) * length + 1).days(),
        (Unit::Quarter, _) => Civil { month: (date.month - 1) / 3 * 3 + 1, day: 1, ..date }.days(),
        (Unit::Month, _) => Civil { day: 1, ..date }.days(),
        (Unit::Week, _) => week_start(days),
        _ => days,
    };
    zone.instant(datetime::join(first, 0)).map(Value::Timestamp)
}

fn interval(call: &Call, args: &[Value]) -> Result<Value> {
    let (unit, interval) = (period(call, &args[0])?, args[1].as_interval());
    let whole_months = |length: i32| Interval { months: interval.months / length * length, ..Interval::default() };
    let truncated = match (unit, unit.micros(), unit.years()) {
        (_, Some(length), _) => Interval { micros: interval.micros / length * length, ..interval },
        (_, _, Some(years)) => whole_months(years as i32 * 12),
        (Unit::Quarter, ..) => whole_months(3),
        (Unit::Month, ..) => whole_months(1),
        (Unit::Day, ..) => Interval { micros: 0, ..interval },
        _ => return Err(unsupported_unit(call, &args[0], call.result.oid)),
    };
    Ok(if interval.is_finite() { truncated } else { interval }.into())
}

fn bin(_: &Call, args: &[Value]) -> Result<Value> {
    let (stride, instant, origin) = (args[0].as_interval(), args[1].as_micros(), args[2].as_micros());
    if !is_finite(instant) {
        return Ok(args[1].clone());
    } else if !is_finite(origin) {
        bail!(DATETIME_FIELD_OVERFLOW, "origin out of range");
    } else if !stride.is_finite() {
        bail!(DATETIME_FIELD_OVERFLOW, "timestamps cannot be binned into infinite intervals");
    } else if stride.months != 0 {
        bail!(FEATURE_NOT_SUPPORTED, "timestamps cannot be binned into intervals containing months or years");
    }
    let length = i64::try_from(stride.span_micros()).map_err(|_| Interval::out_of_range())?;
    if length <= 0 {
        bail!(DATETIME_FIELD_OVERFLOW, "stride must be greater than zero");
    }
    let elapsed = instant.checked_sub(origin).ok_or_else(Interval::out_of_range)?;
    checked_timestamp(i128::from(instant) - i128::from(elapsed.rem_euclid(length))).map(Value::Timestamp)
}
