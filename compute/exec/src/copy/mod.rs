//! `COPY` between a table or query and the client. No form of it touches the server's files or runs a program.

mod decode;
mod encode;
mod export;
mod import;
mod options;

pub use encode::length_prefixed;
use tarn_platform::usage::{self, Count};
use tarn_sql::ast::{self, CopyStmt, Node};
use tarn_sql::catalog::{Column, Relation};
use tarn_types::{Error, Result, bail, err};

use crate::session::Session;

const BINARY_SIGNATURE: &[u8] = b"PGCOPY\n\xff\r\n\0";
/// The letters that stand for bytes 8 to 13 after a backslash.
const CONTROL_LETTERS: &[u8] = b"btnvfr";

/// Returns the number of rows copied.
pub fn run(session: &Session, statement: &CopyStmt) -> Result<u64> {
    if !statement.filename.is_empty() || statement.is_program {
        let hint = "Use STDIN or STDOUT, or psql's \\copy, which does that for a file on the client.";
        return Err(Error::unsupported("COPY with a file or program on the server").hint(hint));
    }
    if statement.is_from {
        return import::run(session, statement);
    }
    export::run(session, statement).inspect(|rows| usage::count(Count::RowsReturned, *rows))
}

/// The columns in the statement's list, or with no list all that are not generated.
fn copied_columns<'a>(table: &'a Relation, list: &[Node]) -> Result<Vec<&'a Column>> {
    if list.is_empty() {
        return Ok(table.live_columns().filter(|column| column.generated.is_none()).collect());
    }
    let mut columns: Vec<&Column> = Vec::new();
    for name in ast::names(list) {
        let column = named_column(table, name)?;
        if columns.iter().any(|earlier| earlier.attribute == column.attribute) {
            bail!(DUPLICATE_COLUMN, "column \"{name}\" specified more than once");
        }
        columns.push(column);
    }
    Ok(columns)
}

fn named_column<'a>(table: &'a Relation, name: &str) -> Result<&'a Column> {
    match table.column_named(name) {
        None => bail!(UNDEFINED_COLUMN, "column \"{name}\" of relation \"{}\" does not exist", table.name),
        Some(column) if column.generated.is_some() => {
            let error = err!(INVALID_COLUMN_REFERENCE, "column \"{name}\" is a generated column");
            Err(error.detail("Generated columns cannot be used in COPY."))
        }
        Some(column) => Ok(column),
    }
}
