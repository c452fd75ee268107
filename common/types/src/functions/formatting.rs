//! `to_char` and its inverses.

use super::{FLOATS, datetime::zone_of};
use crate::formatting::{Clock, NumberTemplate, read_datetime, write_datetime};
use crate::{Registry, Value, datetime, oid};

pub(super) fn declare(registry: &mut Registry) {
    let first = registry.all().len();
    registry.define_for(&["timestamp", "timestamptz", "interval"], "to_char($, text) -> text", |call, args| {
        let clock = match args[0] {
            _ if args[1].as_str().is_empty() => return Ok(Value::Null),
            Value::Interval(interval) if interval.is_finite() => Clock::of_interval(interval),
            Value::Timestamp(instant) if datetime::is_finite(instant) => {
                let zone = zone_of(call, call.arg_types[0].oid, None)?;
                Clock::of_timestamp(
                    instant,
                    (call.arg_types[0].oid == oid::TIMESTAMPTZ).then(|| zone.state_at(instant)),
                )
            }
            _ => return Ok(Value::Null),
        };
        write_datetime(&clock, args[1].as_str()).map(Value::from)
    });
    registry.define("to_timestamp(text, text) -> timestamptz", |call, args| {
        read_datetime(args[0].as_str(), args[1].as_str(), false, call.env)?
            .instant(&call.env.formats().time_zone)
            .map(Value::Timestamp)
    });
    registry.define("to_date(text, text) -> date", |call, args| {
        read_datetime(args[0].as_str(), args[1].as_str(), false, call.env)?.date().map(Value::Date)
    });
    registry.define_for(&[FLOATS, &["int4", "int8", "numeric"]].concat(), "to_char($, text) -> text", |_, args| {
        NumberTemplate::parse(args[1].as_str())?.write(&args[0]).map(Value::from)
    });
    registry.define("to_number(text, text) -> numeric", |_, args| match args[1].as_str() {
        "" => Ok(Value::Null),
        template => NumberTemplate::parse(template)?.read(args[0].as_str()).map(Value::from),
    });
    registry.since(first).stable();
}
