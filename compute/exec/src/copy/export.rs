//! `COPY … TO STDOUT`. A table is copied as a query of it, so privileges and row security apply as they do there.

use std::rc::Rc;

use tarn_sql::ast::{self, CopyStmt, NodeEnum, NodeExt, RangeVar};
use tarn_sql::catalog::{RelationKind, lookup_relation};
use tarn_types::{Error, Result, bail, err, quote_identifier};

use super::copied_columns;
use super::encode::Encoder;
use super::options::{self, Format, Header, Options};
use crate::context::Context;
use crate::execution::Execution;
use crate::prepare::{self, Prepared};
use crate::session::{CopyDirection, Session};

pub fn run(session: &Session, statement: &CopyStmt) -> Result<u64> {
    let query = match &statement.relation {
        Some(range) => table_query(&Context::new(session)?, range, statement)?,
        None => statement.query.required()?.clone(),
    };
    let options = Options::parse(&statement.options, false)?;
    if !prepare::is_plannable(&query) {
        return Err(Error::unsupported("COPY (SELECT INTO)"));
    }
    let (cx, plan) = Prepared::without_parameters(session, Rc::new(query))?.ready(session)?;
    if !plan.returns_rows {
        bail!(FEATURE_NOT_SUPPORTED, "COPY query must have a RETURNING clause");
    }
    let names: Vec<_> = plan.columns.iter().map(|column| column.name.as_str()).collect();
    let force_quote = options::select(&options.force_quote, "FORCE_QUOTE", &names)?;
    let mut encoder = Encoder::new(&options, plan.columns.iter().map(|column| column.ty.oid).collect(), force_quote);
    let mut execution = Execution::start(&cx, plan.clone(), Vec::new())?;

    // Clients count on each message being one row.
    let flush = |encoder: &mut Encoder| match encoder.output.is_empty() {
        true => Ok(()),
        false => session.client()?.write_copy_data(&encoder.output).map(|()| encoder.output.clear()),
    };
    session.client()?.start_copy(CopyDirection::Out, options.format == Format::Binary, names.len())?;
    if options.header != Header::Absent {
        encoder.header(&names);
        flush(&mut encoder)?;
    }
    let count =
        execution.fetch(session, None, &mut |row, cx| encoder.row(row, cx).and_then(|()| flush(&mut encoder)))?;
    encoder.finish();
    flush(&mut encoder)?;
    session.client()?.end_copy_out();
    Ok(count)
}

fn table_query(cx: &Context, range: &RangeVar, statement: &CopyStmt) -> Result<NodeEnum> {
    let table = lookup_relation(cx, range)?;
    let is_copyable = matches!(table.kind, RelationKind::Table | RelationKind::MaterializedView | RelationKind::System);
    if !is_copyable || table.partition_key.is_some() {
        let noun = if is_copyable { "partitioned table" } else { table.noun() };
        let error = err!(WRONG_OBJECT_TYPE, "cannot copy from {noun} \"{}\"", table.name);
        return Err(error.hint("Try the COPY (SELECT ...) TO variant."));
    }
    let columns = copied_columns(table, &statement.attlist)?;
    let names: Vec<_> = columns.iter().map(|column| quote_identifier(&column.name)).collect();
    let parsed = prepare::parse(&format!("SELECT {} FROM t", names.join(", ")))?.pop();
    let Some(NodeEnum::SelectStmt(mut select)) = parsed.map(|statement| statement.node) else {
        return Err(ast::malformed());
    };
    select.from_clause = vec![ast::node(NodeEnum::RangeVar(range.clone()))];
    Ok(NodeEnum::SelectStmt(select))
}
