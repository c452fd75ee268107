//! Arithmetic on dates, times and intervals, and moving them between time zones.

mod bucket;
mod construct;
mod extract;
mod truncate;

use std::borrow::Cow;

use super::float;
use crate::datetime::{self, Civil, DAY, SECOND, checked_date, checked_timestamp, is_finite, is_finite_date, split};
use crate::{Call, Interval, Oid, Registry, Result, TimeTz, TimeZone, Value, oid};

pub(super) fn declare(registry: &mut Registry) {
    arithmetic(registry);
    zones(registry);
    intervals(registry);
    bucket::declare(registry);
    construct::declare(registry);
    extract::declare(registry);
    truncate::declare(registry);
    registry.define_for(&["date", "timestamp", "timestamptz", "interval"], "isfinite($) -> bool", |_, args| {
        Ok(Value::Bool(match args[0] {
            Value::Date(days) => is_finite_date(days),
            Value::Interval(interval) => interval.is_finite(),
            ref other => is_finite(other.as_micros()),
        }))
    });
    registry
        .define_for(&["timestamp", "timestamptz", "time", "timetz"], "overlaps($, $, $, $) -> bool", overlaps)
        .lax();
    let with_lengths = "overlaps($, interval, $, interval) -> bool; overlaps($, $, $, interval) -> bool;
        overlaps($, interval, $, $) -> bool";
    registry.define_for(&["timestamp", "time"], with_lengths, overlaps).lax();
    registry.define_for(&["timestamptz"], with_lengths, overlaps).lax().stable();
}

/// The zone in which to reckon with a value of this type: the one named, else the session's or none.
pub(super) fn zone_of<'a>(call: &Call<'a>, ty: Oid, name: Option<&Value>) -> Result<Cow<'a, TimeZone>> {
    let session = &call.env.formats().time_zone;
    match name {
        Some(name) => session.resolve(name.as_str()).map(Cow::Owned),
        None => Ok(Cow::Borrowed(if ty == oid::TIMESTAMPTZ { session } else { TimeZone::none() })),
    }
}

pub(super) fn from_local(local: i64, zone: &TimeZone) -> Result<Value> {
    Ok(Value::Timestamp(if is_finite(local) { zone.instant(local.into())? } else { local }))
}

pub(super) fn to_local(instant: i64, zone: &TimeZone) -> Result<Value> {
    Ok(Value::Timestamp(if is_finite(instant) { checked_timestamp(zone.local(instant).into())? } else { instant }))
}

fn arithmetic(registry: &mut Registry) {
    registry.define("date + int4 -> date", |_, args| add_days(&args[0], args[1].as_int()));
    registry.define("int4 + date -> date", |_, args| add_days(&args[1], args[0].as_int()));
    registry.define("date - int4 -> date", |_, args| add_days(&args[0], -args[1].as_int()));
    registry.define("date - date -> int4", |_, args| match (args[0].as_date(), args[1].as_date()) {
        (later, earlier) if is_finite_date(later) && is_finite_date(earlier) => Ok((later - earlier).into()),
        _ => bail!(DATETIME_FIELD_OVERFLOW, "cannot subtract infinite dates"),
    });
    for (from, to) in [
        ("date", "timestamp"),
        ("timestamp", "timestamp"),
        ("timestamptz", "timestamptz"),
        ("time", "time"),
        ("timetz", "timetz"),
    ] {
        let first = registry.all().len();
        registry.scalar(&format!("{from} + interval -> {to}"), |call, args| {
            shift(call, &args[0], args[1].as_interval(), None)
        });
        registry.scalar(&format!("interval + {from} -> {to}"), |call, args| {
            shift(call, &args[1], args[0].as_interval(), None)
        });
        registry.scalar(&format!("{from} - interval -> {to}"), subtract_interval);
        if from == "timestamptz" {
            registry.since(first).stable();
        }
    }
    let add_interval = |call: &Call, args: &[Value]| shift(call, &args[0], args[1].as_interval(), args.get(2));
    registry.define("date_add(timestamptz, interval) -> timestamptz", add_interval).stable();
    registry.define("date_add(timestamptz, interval, text) -> timestamptz", add_interval);
    registry.define("date_subtract(timestamptz, interval) -> timestamptz", subtract_interval).stable();
    registry.define("date_subtract(timestamptz, interval, text) -> timestamptz", subtract_interval);

    registry.define(
        "date + time -> timestamp; date + timetz -> timestamptz; timestamp(date, time) -> timestamp;
        timestamptz(date, timetz) -> timestamptz",
        |call, args| join(call, &args[0], &args[1]),
    );
    registry.define("timestamptz(date, time) -> timestamptz", |call, args| join(call, &args[0], &args[1])).stable();
    registry
        .define("time + date -> timestamp; timetz + date -> timestamptz", |call, args| join(call, &args[1], &args[0]));
    registry.define("time - time -> interval", |_, args| {
        Ok(Interval::from_micros(args[0].as_micros() - args[1].as_micros()).into())
    });
    let timestamps = ["timestamp", "timestamptz"];
    registry.define_for(&timestamps, "$ - $ -> interval", |_, args| {
        Interval::between(args[0].as_micros(), args[1].as_micros()).map(Value::from)
    });
    registry.define_for(&timestamps, "age($, $) -> interval", |call, args| {
        age(call, args[0].as_micros(), args[1].as_micros())
    });
    registry
        .define_for(&timestamps, "age($) -> interval", |call, args| {
            let today = split(call.env.formats().time_zone.local(call.env.transaction_timestamp())).0;
            let zone = zone_of(call, call.env.base_oid(call.arg_types[0].oid), None)?;
            age(call, datetime::date_to_timestamp(today as i32, &zone)?, args[0].as_micros())
        })
        .stable();
}

fn add_days(date: &Value, count: i64) -> Result<Value> {
    let days = date.as_date();
    Ok(Value::Date(if is_finite_date(days) { checked_date(i64::from(days) + count)? } else { days }))
}

fn subtract_interval(call: &Call, args: &[Value]) -> Result<Value> {
    shift(call, &args[0], args[1].as_interval().negate()?, args.get(2))
}

fn shift(call: &Call, value: &Value, by: Interval, zone: Option<&Value>) -> Result<Value> {
    shift_in(value, by, &*zone_of(call, call.result.oid, zone)?)
}

fn shift_in(value: &Value, by: Interval, zone: &TimeZone) -> Result<Value> {
    let around_the_clock = |micros: i64| {
        if !by.is_finite() {
            bail!(DATETIME_FIELD_OVERFLOW, "cannot add infinite interval to time");
        }
        Ok((micros + by.micros % DAY).rem_euclid(DAY))
    };
    Ok(match *value {
        Value::Time(micros) => Value::Time(around_the_clock(micros)?),
        Value::TimeTz(time) => TimeTz { micros: around_the_clock(time.micros)?, ..time }.into(),
        Value::Date(days) => Value::Timestamp(by.add_to(datetime::date_to_timestamp(days, zone)?, zone)?),
        _ => Value::Timestamp(by.add_to(value.as_micros(), zone)?),
    })
}

fn join(call: &Call, date: &Value, time: &Value) -> Result<Value> {
    let days = date.as_date();
    Ok(Value::Timestamp(match time {
        _ if !is_finite_date(days) => datetime::date_to_timestamp(days, TimeZone::none())?,
        Value::TimeTz(time) => checked_timestamp(datetime::join(days.into(), time.utc_micros()))?,
        _ => zone_of(call, call.result.oid, None)?.instant(datetime::join(days.into(), time.as_micros()))?,
    }))
}

/// Subtracts field by field. A borrowed month is as long as the earlier date's.
fn age(call: &Call, left: i64, right: i64) -> Result<Value> {
    if !is_finite(left) || !is_finite(right) {
        return Interval::between(left, right).map(Value::from);
    }
    let zone = zone_of(call, call.env.base_oid(call.arg_types[0].oid), None)?;
    let [(later, later_time), (earlier, earlier_time)] = [left.max(right), left.min(right)].map(|instant| {
        let (days, time) = split(zone.local(instant));
        (Civil::from_days(days), time)
    });
    let (borrowed, micros) = split(later_time - earlier_time);
    let mut days = later.day - earlier.day + borrowed;
    let mut months = (later.year - earlier.year) * 12 + later.month - earlier.month;
    if days < 0 {
        (days, months) = (days + earlier.days_in_month(), months - 1);
    }
    let sign = if left < right { -1 } else { 1 };
    Interval::checked(sign * months, sign * days, (sign * micros).into()).map(Value::from)
}

fn zones(registry: &mut Registry) {
    for (from, to) in [("timestamp", "timestamptz"), ("timestamptz", "timestamp"), ("timetz", "timetz")] {
        let named =
            registry.define_for(&["text", "interval"], &format!("timezone($, {from}) -> {to}"), |call, args| {
                let zone = match &args[0] {
                    _ if matches!(args[1], Value::Timestamp(instant) if !is_finite(instant)) => TimeZone::utc(),
                    Value::Interval(offset) => fixed_zone(*offset)?,
                    name => call.env.formats().time_zone.resolve(name.as_str())?,
                };
                at_zone(call, &args[1], &zone)
            });
        if from == "timetz" {
            // Without a date, a named zone has the offset that it has now.
            named.0[0].stable();
        }
        let local = format!("timezone({from}) -> {to}");
        registry.scalar(&local, |call, args| at_zone(call, &args[0], &call.env.formats().time_zone)).stable();
    }
}

fn fixed_zone(offset: Interval) -> Result<TimeZone> {
    if !offset.is_finite() {
        bail!(INVALID_PARAMETER_VALUE, "interval time zone must be finite");
    } else if offset.months != 0 || offset.days != 0 {
        bail!(INVALID_PARAMETER_VALUE, "interval time zone must not include months or days");
    }
    let seconds = i32::try_from(offset.micros / SECOND).ok().filter(|seconds| seconds.unsigned_abs() < 168 * 3600);
    seconds.map(TimeZone::fixed).ok_or_else(|| err!(INVALID_PARAMETER_VALUE, "interval time zone is out of range"))
}

fn at_zone(call: &Call, value: &Value, zone: &TimeZone) -> Result<Value> {
    match value {
        Value::TimeTz(time) => {
            let offset_seconds = zone.offset_at(call.env.transaction_timestamp());
            let micros = (time.utc_micros() + i64::from(offset_seconds) * SECOND).rem_euclid(DAY);
            Ok(TimeTz { micros, offset_seconds }.into())
        }
        _ if call.result.oid == oid::TIMESTAMPTZ => from_local(value.as_micros(), zone),
        _ => to_local(value.as_micros(), zone),
    }
}

fn intervals(registry: &mut Registry) {
    fn times(interval: &Value, factor: &Value) -> Result<Value> {
        interval.as_interval().times(factor.as_float()).map(Value::from)
    }
    registry.define("- interval -> interval", |_, args| args[0].as_interval().negate().map(Value::from));
    registry.define("interval + interval -> interval", |_, args| {
        args[0].as_interval().combine(1, args[1].as_interval()).map(Value::from)
    });
    registry.define("interval - interval -> interval", |_, args| {
        args[0].as_interval().combine(-1, args[1].as_interval()).map(Value::from)
    });
    registry.define("interval * float8 -> interval", |_, args| times(&args[0], &args[1]));
    registry.define("float8 * interval -> interval", |_, args| times(&args[1], &args[0]));
    registry.define("interval / float8 -> interval", |_, args| {
        args[0].as_interval().divided_by(args[1].as_float()).map(Value::from)
    });
    registry.define("justify_hours(interval) -> interval", |_, args| {
        justify(&args[0], |(months, days, micros)| {
            let total = datetime::join(days, 0) + micros;
            (months, (total / i128::from(DAY)) as i64, total % i128::from(DAY))
        })
    });
    registry.define("justify_days(interval) -> interval", |_, args| {
        justify(&args[0], |(months, days, micros)| ((months * 30 + days) / 30, (months * 30 + days) % 30, micros))
    });
    registry.define("justify_interval(interval) -> interval", |_, args| {
        justify(&args[0], |(months, days, micros)| {
            let total = datetime::join(months * 30 + days, 0) + micros;
            let days = (total / i128::from(DAY)) as i64;
            (days / 30, days % 30, total % i128::from(DAY))
        })
    });
}

type Fields = (i64, i64, i128);

fn justify(value: &Value, regroup: fn(Fields) -> Fields) -> Result<Value> {
    if !value.as_interval().is_finite() {
        return Ok(value.clone());
    }
    let (months, days, micros) = regroup(value.as_interval().wide());
    Interval::checked(months, days, micros).map(Value::from)
}

/// Whether two periods share an instant, as far as the ends that are known can tell.
fn overlaps(call: &Call, args: &[Value]) -> Result<Value> {
    let zone = zone_of(call, call.env.base_oid(call.arg_types[0].oid), None)?;
    // NULL sorts last, so a period with one known end starts there.
    let period = |start: &Value, end: &Value| {
        let end = match end {
            Value::Interval(_) if start.is_null() => Value::Null,
            Value::Interval(length) => shift_in(start, *length, &zone)?,
            _ => end.clone(),
        };
        Result::<_>::Ok(if *start <= end { (start.clone(), end) } else { (end, start.clone()) })
    };
    let (first, second) = (period(&args[0], &args[1])?, period(&args[2], &args[3])?);
    let (early, late) = if first.0 <= second.0 { (first, second) } else { (second, first) };
    Ok(match () {
        () if late.0.is_null() || early.1.is_null() => Value::Null,
        () if early.0 < late.0 && late.0 < early.1 => true.into(),
        () if late.1.is_null() => Value::Null,
        () => (early.0 == late.0).into(),
    })
}

/// Seconds as microseconds, if they fit.
fn seconds_to_micros(seconds: f64) -> Option<i64> {
    float::to_integer(seconds * 1e6)
}
