//! One partition of a window, and which of its rows are in each row's frame.

use std::ops::Range;

use tarn_sql::query::{FrameBound, FrameExclusion, FrameUnit, Window};
use tarn_types::{Result, Value, sqlstate};

use crate::Context;
use crate::eval::{Frame, eval, eval_with};
use crate::spill::{Direction, RowBuffer};

pub struct Partition {
    /// Each row is the first sort key, if there is one, and then the input's slots.
    pub rows: RowBuffer,
    /// Where each group of peers begins.
    pub groups: Vec<usize>,
    pub current: usize,
    /// The current row's group.
    pub group: usize,
}

impl Partition {
    pub fn peers(&self) -> Range<usize> {
        self.groups[self.group]..self.group_start(self.group as i64 + 1)
    }

    fn group_start(&self, group: i64) -> usize {
        usize::try_from(group).map_or(0, |group| self.groups.get(group).copied().unwrap_or(self.rows.len()))
    }

    /// The current row's frame, in up to three pieces.
    pub fn frame(
        &mut self,
        window: &Window,
        offsets: &[Value; 2],
        cx: &Context,
        frame: &mut Frame,
    ) -> Result<[Range<usize>; 3]> {
        let start = self.edge(window, &window.frame.start, &offsets[0], false, cx, frame)?;
        let end = self.edge(window, &window.frame.end, &offsets[1], true, cx, frame)?.max(start);
        let own = self.current..self.current + 1;
        let (excluded, kept) = match window.frame.exclude {
            FrameExclusion::None => (end..end, end..end),
            FrameExclusion::Current => (own, end..end),
            FrameExclusion::Group => (self.peers(), end..end),
            FrameExclusion::Ties => (self.peers(), own),
        };
        Ok([start..excluded.start, kept, excluded.end..end]
            .map(|piece| piece.start.clamp(start, end)..piece.end.clamp(start, end)))
    }

    /// The first row in the frame, or with `is_end` the first row after it.
    fn edge(
        &mut self,
        window: &Window,
        bound: &FrameBound,
        offset: &Value,
        is_end: bool,
        cx: &Context,
        frame: &mut Frame,
    ) -> Result<usize> {
        let steps = match bound {
            FrameBound::Unbounded => return Ok(if is_end { self.rows.len() } else { 0 }),
            FrameBound::Current => 0,
            FrameBound::Offset { shifted: Some(shifted), following, .. } => {
                let (key, direction) = (self.rows.get(self.current)?[0].clone(), Direction::from(&window.order_by[0]));
                if key.is_null() {
                    return Ok(if is_end { self.peers().end } else { self.peers().start });
                }
                let limit = match eval_with(shifted, key.clone(), cx, frame) {
                    Ok(limit) if is_nan(&limit) && !is_nan(&key) => None,
                    Err(error)
                        if [sqlstate::DATETIME_FIELD_OVERFLOW, sqlstate::NUMERIC_VALUE_OUT_OF_RANGE]
                            .contains(&error.state) =>
                    {
                        None
                    }
                    other => Some(other?),
                };
                return self.search(|other| match (&limit, other) {
                    (_, Value::Null) => direction.nulls_first,
                    (Some(limit), _) => direction
                        .compare(&widened(other, limit), limit)
                        .then(if is_end { std::cmp::Ordering::Less } else { std::cmp::Ordering::Equal })
                        .is_lt(),
                    (None, _) if is_nan(other) => direction.descending,
                    // Infinity minus infinity takes in everything; an overflow lies beyond everything.
                    (None, _) => {
                        if is_infinite(offset) {
                            is_end
                        } else {
                            *following
                        }
                    }
                });
            }
            FrameBound::Offset { following: true, .. } => offset.as_int(),
            FrameBound::Offset { .. } => -offset.as_int(),
        };
        let moved = |from: usize| (from as i64 + i64::from(is_end)).saturating_add(steps);
        Ok(match window.frame.unit {
            FrameUnit::Rows => moved(self.current).clamp(0, self.rows.len() as i64) as usize,
            FrameUnit::Range | FrameUnit::Groups => self.group_start(moved(self.group)),
        })
    }

    /// The first row whose sort key is not before some point.
    fn search(&mut self, is_before: impl Fn(&Value) -> bool) -> Result<usize> {
        let (mut low, mut high) = (0, self.rows.len());
        while low < high {
            let middle = low.midpoint(high);
            if is_before(&self.rows.get(middle)?[0]) { low = middle + 1 } else { high = middle }
        }
        Ok(low)
    }
}

/// The offsets of a frame's two ends, checked.
pub fn offsets(window: &Window, cx: &Context, frame: &mut Frame) -> Result<[Value; 2]> {
    let mut checked = |bound: &FrameBound, name: &str| {
        let FrameBound::Offset { offset, .. } = bound else { return Ok(Value::Null) };
        let offset = eval(offset, cx, frame)?;
        let is_invalid = match &offset {
            Value::Null => bail!(NULL_VALUE_NOT_ALLOWED, "frame {name} offset must not be null"),
            Value::Int(count) => *count < 0,
            Value::Interval(interval) => *interval < tarn_types::Interval::default(),
            Value::Numeric(number) => is_nan(&offset) || *number < tarn_types::Numeric::from(0i64),
            float => is_nan(float) || float.as_float() < 0.0,
        };
        match window.frame.unit {
            _ if !is_invalid => Ok(offset),
            FrameUnit::Range => {
                bail!(INVALID_PRECEDING_OR_FOLLOWING_SIZE, "invalid preceding or following size in window function")
            }
            _ => bail!(INVALID_PRECEDING_OR_FOLLOWING_SIZE, "frame {name} offset must not be negative"),
        }
    };
    Ok([checked(&window.frame.start, "starting")?, checked(&window.frame.end, "ending")?])
}

fn is_nan(value: &Value) -> bool {
    match value {
        Value::Float4(_) | Value::Float8(_) => value.as_float().is_nan(),
        Value::Numeric(number) => number.to_f64().is_nan(),
        _ => false,
    }
}

fn is_infinite(offset: &Value) -> bool {
    match offset {
        Value::Float8(number) => number.is_infinite(),
        Value::Numeric(number) => number.to_f64().is_infinite(),
        Value::Interval(interval) => interval.months == i32::MAX && interval.micros == i64::MAX,
        _ => false,
    }
}

/// A sort key in the wider type in which the binder computes the frame's limit.
fn widened(key: &Value, limit: &Value) -> Value {
    const DAY_MICROS: i64 = 86_400_000_000;
    match (key, limit) {
        (Value::Int(number), Value::Numeric(_)) => tarn_types::Numeric::from(*number).into(),
        (Value::Date(days), Value::Timestamp(_)) => Value::Timestamp(i64::from(*days).saturating_mul(DAY_MICROS)),
        (Value::Time(micros), Value::Interval(_)) => {
            tarn_types::Interval { months: 0, days: 0, micros: *micros }.into()
        }
        _ => key.clone(),
    }
}
