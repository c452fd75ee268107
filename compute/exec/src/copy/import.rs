//! `COPY … FROM STDIN`: reads the client's rows and loads each as an `INSERT` would.

use std::sync::Arc;

use tarn_sql::ast::{self, CopyStmt, NodeExt, RangeVar};
use tarn_sql::bind::{Binder, Clause};
use tarn_sql::catalog::{Column, Privileges, Relation, RelationKind, lookup_relation};
use tarn_sql::expr::Expr;
use tarn_sql::plan::Access;
use tarn_txn::{LockMode, Wait};
use tarn_types::{Error, Result, Value, bail, err, sqlstate};

use super::decode::{Decoder, Field, malformed};
use super::options::{self, Columns, Format, Header, Options, Verbosity};
use super::{copied_columns, named_column};
use crate::access;
use crate::context::{Context, check};
use crate::eval::evaluate;
use crate::modify::Loader;
use crate::session::{CopyDirection, Session, Severity, WireFormat, read_value};

/// How much of a line or value an error's context quotes.
const QUOTED_BYTES: usize = 100;

pub fn run(session: &Session, statement: &CopyStmt) -> Result<u64> {
    let (cx, table) = open_table(session, statement.relation.as_ref().ok_or_else(ast::malformed)?)?;
    let columns = copied_columns(&table, &statement.attlist)?;
    let filter = statement.where_clause.get();
    let filter = filter
        .map(|node| Binder::new(&cx).with_table(&table).condition(node, Clause::CopyWhere, "WHERE"))
        .transpose()?;
    check_may_load(&cx, &table, &columns)?;
    let options = Options::parse(&statement.options, true)?;
    let import = Import::new(&cx, &table, &options, columns, filter)?;
    let attributes: Vec<_> = import.columns.iter().map(|column| column.attribute).collect();
    let mut loader = Loader::new(&cx, &table, &attributes)?;

    session.client()?.start_copy(CopyDirection::In, options.format == Format::Binary, import.copied)?;
    let mut source = |input: &mut Vec<u8>| session.client()?.read_copy_data(input);
    let mut decoder = Decoder::new(&options, &mut source);
    let loaded = import.load(&mut decoder, &mut loader).map_err(|error| import.in_context(error, &decoder))?;
    loader.finish(&cx)?;
    Ok(loaded)
}

/// Locks the table that the name means once the lock is held.
fn open_table<'s>(session: &'s Session, range: &RangeVar) -> Result<(Context<'s>, Arc<Relation>)> {
    let mut locked = None;
    loop {
        let cx = Context::new(session)?;
        let table = lookup_relation(&cx, range)?.clone();
        if locked.replace(table.oid) == Some(table.oid) {
            return Ok((cx, table));
        }
        cx.transaction.lock_object(table.oid, LockMode::RowExclusive, Wait::Block)?;
    }
}

fn check_may_load(cx: &Context, table: &Relation, columns: &[&Column]) -> Result<()> {
    let columns = columns.iter().map(|column| column.attribute).collect();
    access::check(cx, &Access { relation: table.oid, role: None, privilege: Privileges::INSERT, columns })?;
    if table.kind != RelationKind::Table {
        bail!(WRONG_OBJECT_TYPE, "cannot copy to {} \"{}\"", table.noun(), table.name);
    }
    if access::is_under_policies(cx, table) {
        if !cx.session.is_on("row_security") {
            bail!(
                INSUFFICIENT_PRIVILEGE,
                "query would be affected by row-level security policy for table \"{}\"",
                table.name
            );
        }
        return Err(Error::unsupported("COPY FROM with row-level security").hint("Use INSERT statements instead."));
    }
    if cx.session.is_read_only() && !table.is_temporary() {
        bail!(READ_ONLY_SQL_TRANSACTION, "cannot execute COPY FROM in a read-only transaction");
    }
    Ok(())
}

struct Import<'a> {
    cx: &'a Context<'a>,
    table: &'a Relation,
    options: &'a Options,
    /// The first `copied` come from the client. The others take their defaults here, where the filter can see them.
    columns: Vec<&'a Column>,
    copied: usize,
    force_null: Vec<bool>,
    force_not_null: Vec<bool>,
    filter: Option<Expr>,
}

impl<'a> Import<'a> {
    fn new(
        cx: &'a Context,
        table: &'a Relation,
        options: &'a Options,
        mut columns: Vec<&'a Column>,
        filter: Option<Expr>,
    ) -> Result<Self> {
        let names: Vec<_> = columns.iter().map(|column| column.name.as_str()).collect();
        let select = |chosen: &Option<Columns>, option| {
            if let Some(Columns::Named(named)) = chosen {
                named.iter().try_for_each(|name| named_column(table, name).map(drop))?;
            }
            options::select(chosen, option, &names)
        };
        let (force_null, force_not_null) =
            (select(&options.force_null, "FORCE_NULL")?, select(&options.force_not_null, "FORCE_NOT_NULL")?);
        if filter.is_some() {
            let is_defaulted = |column: &&Column| column.generated.is_none() && !names.contains(&column.name.as_str());
            columns.extend(table.live_columns().filter(is_defaulted));
        }
        Ok(Self { cx, table, options, columns, copied: names.len(), force_null, force_not_null, filter })
    }

    fn load(&self, decoder: &mut Decoder, loader: &mut Loader) -> Result<u64> {
        let (mut loaded, mut skipped, mut values) = (0, 0, Vec::with_capacity(self.columns.len()));
        let mut has_rows = true;
        if self.options.header != Header::Absent {
            has_rows = decoder.advance()?;
            if has_rows && self.options.header == Header::Match {
                self.check_header(decoder)?;
            }
        }
        while has_rows && decoder.advance()? {
            check()?;
            self.check_field_count(decoder)?;
            if let Err(error) = self.read_row(decoder, &mut values) {
                skipped += 1;
                self.skip(error, skipped, decoder, values.len())?;
            } else if self.passes_filter(&values)? {
                loaded += u64::from(loader.insert(self.cx, &mut values)?);
            }
        }
        if skipped > 0 && self.options.verbosity > Verbosity::Silent {
            let rows = if skipped == 1 { "row was" } else { "rows were" };
            self.cx.session.notice(
                Severity::Notice,
                err!(SUCCESSFUL_COMPLETION, "{skipped} {rows} skipped due to data type incompatibility"),
            );
        }
        Ok(loaded)
    }

    fn check_header(&self, decoder: &Decoder) -> Result<()> {
        if decoder.field_count() != self.copied {
            return Err(malformed(format!(
                "wrong number of fields in header line: got {}, expected {}",
                decoder.field_count(),
                self.copied
            )));
        }
        match (0..self.copied).find(|at| decoder.field(*at) != Field::Value(self.columns[*at].name.as_bytes())) {
            Some(at) => Err(malformed(format!(
                "column name mismatch in header line field {}: expected \"{}\"",
                at + 1,
                self.columns[at].name
            ))),
            None => Ok(()),
        }
    }

    #[inline]
    fn check_field_count(&self, decoder: &Decoder) -> Result<()> {
        let (found, wanted) = (decoder.field_count(), self.copied);
        Err(match self.options.format {
            _ if found == wanted => return Ok(()),
            Format::Binary => malformed(format!("row field count is {found}, expected {wanted}")),
            _ if wanted == 0 && decoder.line().is_empty() => return Ok(()),
            _ if found > wanted => malformed("extra data after last expected column"),
            _ => malformed(format!("missing data for column \"{}\"", self.columns[found].name)),
        })
    }

    /// After a failure, `values` ends before the column that was at fault.
    fn read_row(&self, decoder: &Decoder, values: &mut Vec<Value>) -> Result<()> {
        let format = if self.options.format == Format::Binary { WireFormat::Binary } else { WireFormat::Text };
        let null = self.options.null.as_bytes();
        values.clear();
        for (position, column) in self.columns.iter().enumerate() {
            let bytes = match if position < self.copied { decoder.field(position) } else { Field::Default } {
                Field::Default => {
                    values.push(self.default_of(column)?);
                    continue;
                }
                Field::Null => self.force_not_null[position].then_some(null),
                Field::Value(bytes) if self.force_null[position] && bytes == null => None,
                Field::Value(bytes) => Some(bytes),
            };
            values.push(read_value(self.cx, bytes, column.ty, format)?);
        }
        Ok(())
    }

    fn default_of(&self, column: &Column) -> Result<Value> {
        evaluate(self.cx, &tarn_sql::planner::column_default(&self.cx.catalog, column), &[], &[])
    }

    fn passes_filter(&self, values: &[Value]) -> Result<bool> {
        let Some(filter) = &self.filter else { return Ok(true) };
        let mut row = vec![Value::Null; self.table.columns.len()];
        self.columns.iter().zip(values).for_each(|(column, value)| row[column.position()] = value.clone());
        Ok(evaluate(self.cx, filter, &row, &[])?.is_true())
    }

    /// Passes over a row whose value at `position` could not be read, if the options allow that.
    fn skip(&self, error: Error, count: u64, decoder: &Decoder, position: usize) -> Result<()> {
        let is_bad_value = error.state.matches(sqlstate::DATA_EXCEPTION)
            || error.state.matches(sqlstate::INTEGRITY_CONSTRAINT_VIOLATION);
        let mut place = format!("line {}, column {}", decoder.line_number, self.columns[position].name);
        if self.options.format != Format::Binary
            && position < self.copied
            && let Field::Value(bytes) = decoder.field(position)
        {
            place = format!("{place}: \"{}\"", excerpt(bytes));
        }
        let error = match self.options.reject_limit {
            _ if !self.options.ignores_errors || !is_bad_value => error,
            Some(limit) if count > limit => {
                err!(
                    INVALID_TEXT_REPRESENTATION,
                    "skipped more than REJECT_LIMIT ({limit}) rows due to data type incompatibility"
                )
            }
            _ => {
                if self.options.verbosity == Verbosity::Verbose {
                    let notice =
                        err!(SUCCESSFUL_COMPLETION, "skipping row due to data type incompatibility at {place}");
                    self.cx.session.notice(Severity::Notice, notice);
                }
                return Ok(());
            }
        };
        Err(error.context(format_args!("COPY {}, {place}", self.table.name)))
    }

    /// Says which line was being read, unless the error already does.
    fn in_context(&self, error: Error, decoder: &Decoder) -> Error {
        let place = format!("COPY {}, line {}", self.table.name, decoder.line_number);
        match decoder.line() {
            _ if error.context.as_ref().is_some_and(|context| context.contains(&place)) => error,
            line if line.is_empty() || self.options.format == Format::Binary => error.context(place),
            line => error.context(format_args!("{place}: \"{}\"", excerpt(line))),
        }
    }
}

fn excerpt(bytes: &[u8]) -> String {
    let more = if bytes.len() > QUOTED_BYTES { "..." } else { "" };
    format!("{}{more}", String::from_utf8_lossy(&bytes[..bytes.len().min(QUOTED_BYTES)]))
}
