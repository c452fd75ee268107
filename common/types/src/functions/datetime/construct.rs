//! Builds dates, times and intervals from numbers.

use super::{seconds_to_micros, zone_of};
use crate::datetime::{self, Civil, DAY, HOUR, MINUTE, SECOND, UNIX_EPOCH_DAYS, checked_date, checked_timestamp};
use crate::functions::float;
use crate::{Call, Interval, Registry, Result, Value};

pub(super) fn declare(registry: &mut Registry) {
    const DATE: &str = "year int4, month int4, mday int4";
    const TIME: &str = "hour int4, min int4, sec float8";
    registry.define("make_date(year int4, month int4, day int4) -> date", |_, args| {
        checked_date(day(args)?).map(Value::Date)
    });
    registry.define(&format!("make_time({TIME}) -> time"), |_, args| time(args).map(Value::Time));
    registry.define(&format!("make_timestamp({DATE}, {TIME}) -> timestamp"), timestamp);
    let zoned = format!("make_timestamptz({DATE}, {TIME}$) -> timestamptz");
    registry.define_for(&["", ", timezone text"], &zoned, timestamp).stable();
    registry.define(
        "make_interval(years int4 = 0, months int4 = 0, weeks int4 = 0, days int4 = 0, hours int4 = 0, \
         mins int4 = 0, secs float8 = 0) -> interval",
        interval,
    );
    registry.define("to_timestamp(float8) -> timestamptz", |_, args| match args[0].as_float() {
        f64::INFINITY => Ok(Value::Timestamp(i64::MAX)),
        f64::NEG_INFINITY => Ok(Value::Timestamp(i64::MIN)),
        seconds if seconds.is_nan() => bail!(DATETIME_FIELD_OVERFLOW, "timestamp cannot be NaN"),
        seconds => {
            let micros = seconds_to_micros(seconds + (UNIX_EPOCH_DAYS * 86_400) as f64);
            checked_timestamp(micros.ok_or_else(datetime::timestamp_out_of_range)?.into()).map(Value::Timestamp)
        }
    });
}

/// A negative year is before Christ.
fn day(args: &[Value]) -> Result<i64> {
    let [year, month, day] = [0, 1, 2].map(|index| args[index].as_int());
    let date = Civil { year: year + i64::from(year < 0), month, day };
    if year == 0 || !date.is_valid() {
        bail!(DATETIME_FIELD_OVERFLOW, "date field value out of range: {year}-{month:02}-{day:02}");
    }
    Ok(date.days())
}

fn time(args: &[Value]) -> Result<i64> {
    let (hour, minute, seconds) = (args[0].as_int(), args[1].as_int(), args[2].as_float());
    match (hour, minute, seconds_to_micros(seconds).filter(|micros| (0..=60 * SECOND).contains(micros))) {
        (0..=24, 0..60, Some(micros)) if hour * HOUR + minute * MINUTE + micros <= DAY => {
            Ok(hour * HOUR + minute * MINUTE + micros)
        }
        _ => bail!(DATETIME_FIELD_OVERFLOW, "time field value out of range: {hour}:{minute:02}:{seconds:02}"),
    }
}

fn timestamp(call: &Call, args: &[Value]) -> Result<Value> {
    let local = datetime::join(day(args)?, time(&args[3..])?);
    let instant = match args.get(6).map(|zone| datetime::parse::numeric_zone(zone.as_str())).transpose()?.flatten() {
        Some(zone) => zone.instant(local),
        None => zone_of(call, call.result.oid, args.get(6))?.instant(local),
    };
    instant.map(Value::Timestamp)
}

fn interval(_: &Call, args: &[Value]) -> Result<Value> {
    let [years, months, weeks, days, hours, minutes] = [0, 1, 2, 3, 4, 5].map(|index| args[index].as_int());
    let seconds = args[6].as_float();
    if seconds.is_finite() && (seconds * 1e6).is_infinite() {
        return Err(float::overflow());
    }
    let micros = seconds_to_micros(seconds).ok_or_else(Interval::out_of_range)?;
    let time = i128::from(hours * HOUR + minutes * MINUTE) + i128::from(micros);
    Interval::checked(years * 12 + months, weeks * 7 + days, time).map(Value::from)
}
