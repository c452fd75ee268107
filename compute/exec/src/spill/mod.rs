//! Holds more rows than fit in `work_mem`, in temporary files that vanish when they are closed.

mod buffer;
mod file;
mod sort;

pub use buffer::RowBuffer;
pub use sort::{Direction, Sorter, compare_keys};
use tarn_types::Value;

/// About how much memory a row takes.
#[inline]
pub fn row_bytes(row: &[Value]) -> usize {
    row.iter().map(|value| size_of::<Value>() + value.heap_bytes()).sum::<usize>() + size_of::<Vec<Value>>()
}
