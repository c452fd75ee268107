//! The ways to write a statement's result. None of them rounds an integer or a numeric.

mod arrow;
mod csv;
mod json;
mod neon;

use tarn_exec::session::ResultColumn;
use tarn_types::{Env, Result, Value};

pub(super) use self::arrow::Arrow;
pub(super) use self::csv::Csv;
pub(super) use self::json::Json;
pub(super) use self::neon::Neon;

pub(super) struct Column {
    pub result: ResultColumn,
    pub type_name: String,
}

/// For each statement: `begin`, any rows, and `end`.
pub(super) trait Format: Send {
    /// What it has written may leave after any row.
    fn is_streamed(&self) -> bool;

    fn begin(&mut self, columns: Vec<Column>, out: &mut Vec<u8>) -> Result<()>;

    fn row(&mut self, values: &[Value], env: &dyn Env, out: &mut Vec<u8>) -> Result<()>;

    /// `rows` is how many it returned or changed, if the command has such a count.
    fn end(&mut self, command: &str, rows: Option<u64>, out: &mut Vec<u8>) -> Result<()>;
}

/// Writes the items with commas between them.
fn separated<T>(items: impl IntoIterator<Item = T>, out: &mut Vec<u8>, mut write: impl FnMut(T, &mut Vec<u8>)) {
    for (position, item) in items.into_iter().enumerate() {
        if position > 0 {
            out.push(b',');
        }
        write(item, out);
    }
}
