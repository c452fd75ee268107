//! What a session says to its client, whatever protocol carries it.

use serde::{Deserialize, Serialize};
use tarn_txn::Notification;
use tarn_types::{ArcStr, Env, Error, Oid, Result, Type, Value};

/// The calls that return a result may wait for the client to catch up, and fail if it has gone.
pub trait Client {
    /// Announces the rows of a simple query.
    fn columns(&self, columns: &[ResultColumn], layout: &RowLayout);

    fn row(&self, values: &[Value], layout: &RowLayout, env: &dyn Env) -> Result<()>;

    /// A command has ended, with this tag and perhaps a count of rows.
    fn complete(&self, tag: &str, rows: Option<u64>);

    /// There was no command in the text.
    fn empty_query(&self);

    fn notice(&self, severity: Severity, notice: &Error);

    fn parameter_status(&self, name: &str, value: &str);

    fn notification(&self, notification: &Notification);

    fn start_copy(&self, direction: CopyDirection, is_binary: bool, column_count: usize) -> Result<()>;

    /// Appends the next piece of COPY data, and returns false at its end.
    fn read_copy_data(&self, data: &mut Vec<u8>) -> Result<bool>;

    fn write_copy_data(&self, data: &[u8]) -> Result<()>;

    fn end_copy_out(&self);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CopyDirection {
    In,
    Out,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ResultColumn {
    pub name: ArcStr,
    /// The table and column that it comes from unchanged, or zeros.
    pub origin: (Oid, i16),
    /// A domain is shown as its base type.
    pub ty: Type,
    /// As in `pg_type`.
    pub length: i16,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum WireFormat {
    #[default]
    Text,
    Binary,
}

/// Each column's type, and the format in which the client wants it.
pub type RowLayout = smallvec::SmallVec<[(Oid, WireFormat); 8]>;

/// How much a notice matters, least first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Debug,
    Log,
    #[default]
    Notice,
    Warning,
    Error,
    Fatal,
    /// Above every threshold, because it was asked for.
    Info,
}

impl Severity {
    pub fn name(self) -> &'static str {
        ["DEBUG", "LOG", "NOTICE", "WARNING", "ERROR", "FATAL", "INFO"][self as usize]
    }

    pub(super) fn from_setting(level: &str) -> Self {
        match level {
            "log" => Self::Log,
            "info" | "notice" => Self::Notice,
            "warning" => Self::Warning,
            "error" => Self::Error,
            _ => Self::Debug,
        }
    }
}
