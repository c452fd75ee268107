//! Counts large values against the quota of memory. Operators count what they hold with reservations of their own.
//!
//! A value cannot give its reservation back when it is dropped. So the session keeps a reference to each large string
//! that a function makes, and lets go of those to which it has the last.

use std::sync::Arc;

use tarn_platform::fiber;
use tarn_platform::memory::{Exhausted, Reservation};
use tarn_types::{ArcStr, Error, LARGE_VALUE_BYTES, Result, Value, sqlstate};

use crate::session::Session;

#[cold]
pub(crate) fn exhausted(refusal: Exhausted) -> Error {
    Error::new(sqlstate::OUT_OF_MEMORY, refusal.to_string())
}

/// Refuses a result that there is no room for, before it is made.
pub(crate) fn guard_size(bytes: usize) -> Result<()> {
    match fiber::allowance().as_ref().and_then(|allowance| allowance.room()) {
        Some((room_bytes, refusal)) if bytes > room_bytes => Err(exhausted(refusal.clone())),
        _ => Ok(()),
    }
}

impl Session {
    /// Calls a function without side effects, and counts its result if that is large.
    #[inline]
    pub(crate) fn counting_result(&self, function: impl Fn() -> Result<Value>) -> Result<Value> {
        let outcome = function();
        match &outcome {
            Ok(Value::Text(text)) if text.len() >= LARGE_VALUE_BYTES => self.count_result(outcome, &function),
            Ok(Value::Bytea(bytes)) if bytes.len() >= LARGE_VALUE_BYTES => self.count_result(outcome, &function),
            Err(_) => self.count_result(outcome, &function),
            Ok(_) => outcome,
        }
    }

    #[cold]
    fn count_result(&self, outcome: Result<Value>, function: &dyn Fn() -> Result<Value>) -> Result<Value> {
        if fiber::allowance().is_none_or(|allowance| allowance.room().is_none()) {
            return outcome;
        }
        let has_more_room = self.release_large_values();
        let value = match outcome {
            Err(error) if error.state == sqlstate::OUT_OF_MEMORY && has_more_room => function()?,
            outcome => outcome?,
        };
        // One with other owners was an argument.
        if is_last_owner(&value) {
            let reservation = Reservation::of(value.heap_bytes()).map_err(exhausted)?;
            self.governor.large_values.borrow_mut().push((value.clone(), reservation));
        }
        Ok(value)
    }

    /// Returns whether any had gone out of use.
    #[inline]
    pub(in crate::session) fn release_large_values(&self) -> bool {
        self.governor.large_values.borrow_mut().extract_if(.., |(value, _)| is_last_owner(value)).count() > 0
    }
}

fn is_last_owner(value: &Value) -> bool {
    match value {
        Value::Text(text) => ArcStr::strong_count(text) == Some(1),
        Value::Bytea(bytes) => Arc::strong_count(bytes) == 1,
        _ => false,
    }
}
