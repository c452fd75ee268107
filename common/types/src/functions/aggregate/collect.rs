//! Aggregates that keep every value: `array_agg` and `string_agg`.

use super::starting;
use crate::error::check_size;
use crate::{Accumulator, Array, Call, Registry, Result, Value, oid};

pub(super) fn declare(registry: &mut Registry) {
    registry.declare("array_agg(anynonarray) -> anyarray", starting::<Elements<false>>()).lax();
    registry.declare("array_agg(anyarray) -> anyarray", starting::<Elements<true>>()).lax();
    registry.declare_for(&["text", "bytea"], "string_agg(value $, delimiter $) -> $", starting::<Joined>()).lax();
}

#[derive(Default)]
struct Elements<const ARRAYS: bool> {
    values: Vec<Value>,
    bytes: usize,
}

impl<const ARRAYS: bool> Accumulator for Elements<ARRAYS> {
    fn update(&mut self, _: &Call, args: &[Value]) -> Result<()> {
        if ARRAYS {
            let Value::Array(array) = &args[0] else { bail!(NULL_VALUE_NOT_ALLOWED, "cannot accumulate null arrays") };
            match self.values.first() {
                None if array.elements.is_empty() => bail!(ARRAY_SUBSCRIPT_ERROR, "cannot accumulate empty arrays"),
                Some(first) if first.as_array().dimensions != array.dimensions => {
                    bail!(ARRAY_SUBSCRIPT_ERROR, "cannot accumulate arrays of different dimensionality")
                }
                _ => {}
            }
        }
        self.bytes += size_of::<Value>() + args[0].heap_bytes();
        Array::check_size(self.bytes)?;
        self.values.push(args[0].clone());
        Ok(())
    }

    fn finish(&self, _: &Call) -> Result<Value> {
        Ok(match &self.values[..] {
            [] => Value::Null,
            arrays if ARRAYS => Array::stack(arrays)?.into(),
            elements => Array::from_vec(elements.to_vec()).into(),
        })
    }

    fn heap_bytes(&self) -> usize {
        self.bytes
    }
}

#[derive(Default)]
struct Joined(Option<Vec<u8>>);

impl Accumulator for Joined {
    fn update(&mut self, _: &Call, args: &[Value]) -> Result<()> {
        let Some(part) = args[0].non_null().map(Value::as_bytes) else { return Ok(()) };
        let separator = args[1].non_null().filter(|_| self.0.is_some()).map_or(&[][..], Value::as_bytes);
        let joined = self.0.get_or_insert_default();
        check_size(joined.len() + separator.len() + part.len())?;
        joined.extend_from_slice(separator);
        joined.extend_from_slice(part);
        Ok(())
    }

    fn finish(&self, call: &Call) -> Result<Value> {
        match self.0.as_deref() {
            Some(bytes) if call.result.oid == oid::TEXT => crate::utf8(bytes).map(Value::from),
            bytes => Ok(bytes.into()),
        }
    }

    fn heap_bytes(&self) -> usize {
        self.0.as_ref().map_or(0, Vec::capacity)
    }
}
