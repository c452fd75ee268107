//! `extract` and `date_part`: one field of a date, time or interval.

use crate::datetime::{
    self, Civil, DAY, HOUR, JULIAN_EPOCH, MINUTE, SECOND, UNIX_EPOCH_DAYS, Unit, is_finite, is_finite_date, iso_week,
    split, weekday,
};
use crate::{Call, Error, Interval, Numeric, Oid, Registry, Result, TimeZone, Type, Value, format_type, oid};

pub(super) fn declare(registry: &mut Registry) {
    let declarations = "extract(text, $) -> numeric; date_part(text, $) -> float8";
    registry.define_for(&["date", "time", "timetz", "timestamp", "interval"], declarations, extract);
    registry.define_for(&["timestamptz"], declarations, extract).stable();
}

/// The unit that the first argument names, for a value of type `ty`.
pub(super) fn unit(call: &Call, name: &Value, ty: Oid) -> Result<Unit> {
    Unit::find(&name.as_str().to_ascii_lowercase()).ok_or_else(|| unknown_unit(call, name, ty))
}

pub(super) fn unknown_unit(call: &Call, name: &Value, ty: Oid) -> Error {
    let (name, ty) = (name.as_str().to_ascii_lowercase(), format_type(Type::of(ty), call.env));
    err!(INVALID_PARAMETER_VALUE, "unit \"{name}\" not recognized for type {ty}")
}

pub(super) fn unsupported_unit(call: &Call, name: &Value, ty: Oid) -> Error {
    let (name, ty) = (name.as_str().to_ascii_lowercase(), format_type(Type::of(ty), call.env));
    err!(FEATURE_NOT_SUPPORTED, "unit \"{name}\" not supported for type {ty}")
}

fn extract(call: &Call, args: &[Value]) -> Result<Value> {
    let as_float = call.result.oid == oid::FLOAT8;
    let (value, ty) = match args[1] {
        Value::Date(days) if as_float => {
            (Value::Timestamp(datetime::date_to_timestamp(days, TimeZone::none())?), oid::TIMESTAMP)
        }
        ref other => (other.clone(), call.env.base_oid(call.arg_types[1].oid)),
    };
    let unit = unit(call, &args[0], ty)?;
    // An infinite value has the same fields as any other. Those that grow with it are infinite, and the rest NULL.
    let (field, infinite) = match value {
        Value::Date(days) => (date_field(days.into(), unit), (!is_finite_date(days)).then_some(days < 0)),
        Value::Time(micros) => (time_field(micros, None, unit), None),
        Value::TimeTz(time) => (time_field(time.micros, Some(time.offset_seconds), unit), None),
        Value::Interval(interval) => {
            (interval_field(interval, unit), (!interval.is_finite()).then_some(interval.months < 0))
        }
        _ => match value.as_micros() {
            instant if is_finite(instant) => {
                let offset = (ty == oid::TIMESTAMPTZ).then(|| call.env.formats().time_zone.offset_at(instant));
                (timestamp_field(instant, offset, unit)?, None)
            }
            infinite => (timestamp_field(0, Some(0), unit)?, Some(infinite < 0)),
        },
    };
    let field = field.ok_or_else(|| unsupported_unit(call, &args[0], ty))?;
    let grows = unit.years().is_some()
        || matches!(unit, Unit::Epoch | Unit::IsoYear | Unit::Julian)
        || (ty == oid::INTERVAL && matches!(unit, Unit::Hour | Unit::Day));
    let number = match infinite {
        None => field,
        Some(negative) if grows => Numeric::infinity(negative),
        Some(_) => return Ok(Value::Null),
    };
    Ok(if as_float { number.to_f64().into() } else { number.into() })
}

fn date_field(days: i64, unit: Unit) -> Option<Numeric> {
    let date = Civil::from_days(days);
    // There is no year, century or millennium 0.
    let ordinal = |year: i64, length: i64| if year > 0 { (year - 1) / length + 1 } else { year / length - 1 };
    Some(Numeric::from(match unit {
        Unit::Day => date.day,
        Unit::Month => date.month,
        Unit::Quarter => (date.month + 2) / 3,
        Unit::Decade => date.year.div_euclid(10),
        Unit::Week => iso_week(days).1,
        Unit::IsoYear => ordinal(iso_week(days).0, 1),
        Unit::DayOfWeek => weekday(days),
        Unit::IsoDayOfWeek => weekday(days - 1) + 1,
        Unit::DayOfYear => date.day_of_year(),
        Unit::Julian => days + JULIAN_EPOCH,
        Unit::Epoch => (days - UNIX_EPOCH_DAYS) * 86_400,
        _ => ordinal(date.year, unit.years()?),
    }))
}

fn time_field(micros: i64, offset_seconds: Option<i32>, unit: Unit) -> Option<Numeric> {
    let offset = offset_seconds.map(i64::from);
    Some(match unit {
        Unit::Microsecond => Numeric::scaled(micros % MINUTE, 0),
        Unit::Millisecond => Numeric::scaled(micros % MINUTE, 3),
        Unit::Second => Numeric::scaled(micros % MINUTE, 6),
        Unit::Minute => (micros / MINUTE % 60).into(),
        Unit::Hour => (micros / HOUR).into(),
        Unit::Epoch => Numeric::scaled(micros - offset.unwrap_or(0) * SECOND, 6),
        Unit::Zone => offset?.into(),
        Unit::ZoneHour => (offset? / 3600).into(),
        Unit::ZoneMinute => (offset? / 60 % 60).into(),
        _ => return None,
    })
}

fn timestamp_field(instant: i64, offset_seconds: Option<i32>, unit: Unit) -> Result<Option<Numeric>> {
    let (days, time) = split(instant + i64::from(offset_seconds.unwrap_or(0)) * SECOND);
    Ok(match unit {
        Unit::Epoch => Some(Numeric::scaled_wide(datetime::join(-UNIX_EPOCH_DAYS, instant), 6)),
        Unit::Julian => Some(Numeric::from(time).div(&DAY.into())?.add(&(days + JULIAN_EPOCH).into())?),
        _ => time_field(time, offset_seconds, unit).or_else(|| date_field(days, unit)),
    })
}

fn interval_field(interval: Interval, unit: Unit) -> Option<Numeric> {
    let (months, days, _) = interval.wide();
    Some(Numeric::from(match unit {
        Unit::Day => days,
        Unit::Week => days / 7,
        Unit::Month => months % 12,
        Unit::Quarter => months % 12 / 3 + if months < 0 { -1 } else { 1 },
        Unit::Epoch => {
            let quarter_days = months / 12 * 1461 + (months % 12 * 30 + days) * 4;
            let micros = i128::from(quarter_days) * i128::from(DAY / 4) + i128::from(interval.micros);
            return Some(Numeric::scaled_wide(micros, 6));
        }
        _ => match unit.years() {
            Some(years) => months / 12 / years,
            None => return time_field(interval.micros, None, unit),
        },
    }))
}
