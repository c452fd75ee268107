//! Putting timestamps into periods, which is what most queries over time begin with.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use tarn_sql::expr::Call;
use tarn_types::datetime::{DAY, HOUR, MINUTE, SECOND};
use tarn_types::{Value, oid};

use super::{Compiler, Vector};
use crate::form::{Bounds, Form, Unit};

/// Today's zones differ from UTC by multiples of this.
const ZONE_STEP: i64 = 15 * MINUTE;
/// About a thousand years either side of 2000, where nothing here can overflow or leave the range of timestamps.
const ORDINARY: Bounds = Bounds::new(-(1 << 55), 1 << 55);

/// Which period of this length, counted from the origin, each timestamp is in.
fn period_numbers(
    time: &Vector,
    bounds: Bounds,
    origin: i64,
    length: i64,
    form: impl Fn(Bounds) -> Form,
    result: impl Fn(i64) -> i64 + Copy + Send + Sync + 'static,
) -> Vector {
    let of = move |micros: i64| result(micros.wrapping_sub(origin).div_euclid(length));
    let bounds = Bounds::new(of(bounds.least as i64).into(), of(bounds.most as i64).into());
    time.clone()
        .map(form(bounds), move |array| Ok(Arc::new(array.as_primitive::<Int64Type>().unary::<_, Int64Type>(of))))
}

impl Compiler<'_> {
    /// For a call whose one varying argument is a timestamp, and whose result stays the same for a period.
    pub(super) fn by_period(&self, call: &Call, args: &[Vector]) -> Option<Vector> {
        let mut varying = args.iter().enumerate().filter(|(_, arg)| arg.as_constant().is_none());
        let (Some((place, time)), None) = (varying.next(), varying.next()) else { return None };
        let Form::Count(Unit::Timestamp, bounds) = time.form else { return None };
        let is_zoned = call.arg_types[place].oid == oid::TIMESTAMPTZ && self.context.time_zone_name() != "UTC";
        let (function, row) = (self.function(call), args.iter().map(|arg| arg.as_constant().cloned().into()));
        let row: Vec<Value> = bounds.is_within(ORDINARY).then(|| row.collect())?;
        let at = |micros: i64| {
            let mut row = row.clone();
            row[place] = Value::Timestamp(micros);
            function(&row).ok()
        };
        let (length, is_bin) = match (call.builtin()?.name.as_str(), &row[..], place) {
            ("date_bin", [Value::Interval(width), _, _], 1) | ("time_bucket", [Value::Interval(width), _], 1) => {
                let length = i64::from(width.days).checked_mul(DAY)?.checked_add(width.micros)?;
                (Some(length).filter(|length| width.months == 0 && (1..1 << 55).contains(length))?, true)
            }
            (name @ ("date_trunc" | "extract" | "date_part"), [Value::Text(field), _], 1) => {
                let is_bin = name == "date_trunc" && !is_zoned;
                match field.as_str() {
                    "second" if is_bin => (SECOND, true),
                    "minute" => (MINUTE, is_bin),
                    "hour" => (HOUR, is_bin),
                    "day" => (DAY, is_bin),
                    "week" | "month" | "quarter" | "year" | "dow" | "isodow" | "doy" => (DAY, false),
                    _ => return None,
                }
            }
            ("date", [_], 0) => (DAY, false),
            _ => return None,
        };
        if is_bin {
            let origin = at(0)?.non_null()?.as_micros();
            let start = move |number: i64| origin.wrapping_add(number.wrapping_mul(length));
            return Some(period_numbers(
                time,
                bounds,
                origin,
                length,
                |bounds| Form::Count(Unit::Timestamp, bounds),
                start,
            ));
        }
        let length = if is_zoned { length.min(ZONE_STEP) } else { length };
        let numbers =
            period_numbers(time, bounds, 0, length, |bounds| Form::Count(Unit::Integer, bounds), |number| number);
        // A period in which the clocks change has different results at its two ends.
        self.tabulate(&numbers, self.form_of(call.ty), |number| match number {
            Value::Int(number) => {
                at(number * length).filter(|first| at((number + 1) * length - 1).as_ref() == Some(first))
            }
            _ => Some(Value::Null),
        })
    }
}
