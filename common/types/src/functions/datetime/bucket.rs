//! `time_bucket`, as TimescaleDB defines it: the start of the bucket, of a given width, in which a time lies.
//!
//! Buckets are laid out in UTC unless a zone is named, so the session's zone never matters.

use super::{to_local, zone_of};
use crate::datetime::{self, Civil, DAY, checked_date, checked_timestamp, is_finite, is_finite_date, split};
use crate::functions::INTEGERS;
use crate::{Call, Interval, Registry, Result, TimeZone, Value, oid};

/// 2000-01-03, so that weeks begin on Mondays. Buckets of months take only its month.
const DEFAULT_ORIGIN: i64 = 2 * DAY;

pub(super) fn declare(registry: &mut Registry) {
    let first = registry.all().len();
    let on_times = "time_bucket(bucket_width interval, ts $) -> $;
        time_bucket(bucket_width interval, ts $, origin $) -> $;
        time_bucket(bucket_width interval, ts $, offset interval) -> $";
    registry.define_for(&["timestamp", "timestamptz"], on_times, of_timestamp);
    registry.define_for(&["date"], on_times, of_date);
    let zoned = "time_bucket(bucket_width interval, ts timestamptz, timezone text, origin timestamptz = null, \
        offset interval = null) -> timestamptz";
    registry.define(zoned, in_zone).lax();
    let on_integers = "time_bucket(bucket_width $, ts $) -> $; time_bucket(bucket_width $, ts $, offset $) -> $";
    registry.define_for(INTEGERS, on_integers, of_integer);
    registry.since(first).yielding();
}

fn of_timestamp(_: &Call, args: &[Value]) -> Result<Value> {
    let (origin, offset) = match args.get(2) {
        Some(Value::Interval(offset)) => (None, Some(*offset)),
        origin => (origin.map(Value::as_micros), None),
    };
    start(args[0].as_interval(), args[1].as_micros(), origin, offset).map(Value::Timestamp)
}

fn of_date(_: &Call, args: &[Value]) -> Result<Value> {
    let (width, midnight) = (args[0].as_interval(), |days| datetime::date_to_timestamp(days, TimeZone::none()));
    let (origin, offset) = match args.get(2) {
        Some(Value::Interval(offset)) => (None, Some(*offset)),
        origin => (origin.map(|origin| midnight(origin.as_date())).transpose()?, None),
    };
    let start = start(width, midnight(args[1].as_date())?, origin, offset)?;
    if width.micros % DAY != 0 {
        bail!(INVALID_PARAMETER_VALUE, "the width of a bucket of dates must be whole days");
    }
    if is_finite_date(args[1].as_date()) { checked_date(split(start).0).map(Value::Date) } else { Ok(args[1].clone()) }
}

fn in_zone(call: &Call, args: &[Value]) -> Result<Value> {
    if args[..3].iter().any(Value::is_null) {
        return Ok(Value::Null);
    }
    let (zone, instant) = (zone_of(call, oid::TIMESTAMPTZ, Some(&args[2]))?, args[1].as_micros());
    let local = |instant| to_local(instant, &zone).map(|local| local.as_micros());
    let origin = args[3].non_null().map(|origin| local(origin.as_micros())).transpose()?;
    let wall_time = local(instant)?;
    let wall_start = start(args[0].as_interval(), wall_time, origin, args[4].non_null().map(Value::as_interval))?;
    if !is_finite(instant) {
        return Ok(args[1].clone());
    }
    // A time that the clocks show twice is read as the later one, which may come after the instant itself.
    match zone.instant(wall_start.into())? {
        start if start <= instant => Ok(Value::Timestamp(start)),
        _ => checked_timestamp(i128::from(instant) - i128::from(wall_time - wall_start)).map(Value::Timestamp),
    }
}

fn start(width: Interval, time: i64, origin: Option<i64>, offset: Option<Interval>) -> Result<i64> {
    let (origin, offset) = (origin.unwrap_or(DEFAULT_ORIGIN), offset.unwrap_or_default());
    if !width.is_finite() || !is_finite(origin) || !offset.is_finite() {
        bail!(INVALID_PARAMETER_VALUE, "the width, origin and offset of a bucket must be finite");
    } else if width.months != 0 && (width.days, width.micros) != (0, 0) {
        bail!(FEATURE_NOT_SUPPORTED, "the width of a bucket cannot mix months with days or times");
    } else if width.span_micros() <= 0 {
        return Err(not_positive());
    } else if !is_finite(time) {
        return Ok(time);
    }
    let time = offset.negate()?.add_to(time, TimeZone::none())?;
    let start = if width.months == 0 {
        floor(time.into(), width.span_micros(), origin.into())
    } else {
        let month = |time| {
            let date = Civil::from_days(split(time).0);
            i128::from(date.year * 12 + date.month - 1)
        };
        let first = floor(month(time), width.months.into(), month(origin));
        datetime::join(Civil::new_year(0).add_months(first as i64).days(), 0)
    };
    offset.add_to(checked_timestamp(start)?, TimeZone::none())
}

fn of_integer(call: &Call, args: &[Value]) -> Result<Value> {
    let (width, time, offset) = (args[0].as_int(), args[1].as_int(), args.get(2).map_or(0, Value::as_int));
    if width <= 0 {
        return Err(not_positive());
    }
    let least = match call.result.oid {
        oid::INT2 => i16::MIN.into(),
        oid::INT4 => i32::MIN.into(),
        _ => i64::MIN,
    };
    match floor(time.into(), width.into(), offset.into()) {
        start if start < least.into() => bail!(NUMERIC_VALUE_OUT_OF_RANGE, "the start of the bucket is out of range"),
        start => Ok(Value::Int(start as i64)),
    }
}

fn floor(position: i128, width: i128, origin: i128) -> i128 {
    position - (position - origin).rem_euclid(width)
}

fn not_positive() -> crate::Error {
    err!(INVALID_PARAMETER_VALUE, "the width of a bucket must be greater than zero")
}
