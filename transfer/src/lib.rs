//! `tarn import` and `tarn export`.
//!
//! Both are ordinary clients that use `COPY`, so they work with PostgreSQL too. Both hold a few rows at a time, and
//! either finish or change nothing.

mod calendar;
mod connection;
mod copy_text;
mod export;
mod family;
mod import;
mod location;
mod names;
mod options;
mod report;

pub use export::export;
pub use import::import;
pub use options::{ExportOptions, ImportOptions};

/// The fields of a Parquet file that Parquet has no type for are text, with the oid of their SQL type under this key.
const TYPE_OID_KEY: &str = "postgresql.type_oid";
