//! A table's physical layout: what the storage node must know to take its rows apart, without binding any SQL.
//!
//! Compute writes it in the same commit as the table's definition, under the table's storage id.

use serde::{Deserialize, Serialize};

use crate::{StorageId, Versioned, key};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableLayout {
    /// The table's oid, which stays when TRUNCATE or a rewrite gives it new storage.
    pub table: u32,
    pub schema: String,
    pub name: String,
    /// The live columns, by ascending id.
    pub columns: Vec<ColumnLayout>,
    /// Folded rows are kept only in Parquet.
    pub is_columnar: bool,
    pub clustering: Option<Clustering>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ColumnLayout {
    pub id: u16,
    pub name: String,
    pub kind: CellKind,
    /// The cell of rows that were written before the column was added. `None` is NULL.
    pub missing: Option<Vec<u8>>,
    /// It is part of an index, so queries are likely to look for single values of it.
    pub wants_bloom_filter: bool,
}

/// No file holds rows from two periods. Period `n` starts `n * period_us` after 2000-01-01 UTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Clustering {
    /// A date or a timestamp.
    pub column: u16,
    pub period_us: i64,
}

/// What a column's cells hold. A domain has the kind of its base type.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum CellKind {
    Bool,
    /// `smallint` and `integer`.
    Int32,
    Int64,
    Float32,
    Float64,
    /// A `numeric` of at most 38 digits, with a scale from zero to its precision.
    Decimal {
        precision: u8,
        scale: u8,
    },
    Date,
    Time,
    Timestamp,
    Timestamptz,
    Uuid,
    /// A type whose cell is its text in UTF-8.
    Text,
    Bytes,
    /// Any other built-in type, by oid, whose text form under the default settings gives the same cell back.
    Printed(u32),
    /// An enum's labels, with the ids that its cells hold.
    Label(Vec<(u32, String)>),
    /// Only a catalog could decode the cells, so they are kept as they are.
    Opaque,
}

impl TableLayout {
    pub fn key(storage: StorageId) -> Vec<u8> {
        key::join(StorageId::LAYOUTS, &key::prefix(storage))
    }
}

impl Versioned for TableLayout {
    const MAGIC: [u8; 4] = *b"TLAY";
    const VERSION: u8 = 1;
    const WHAT: &'static str = "a table's layout";
}
