//! Where a statement's rows go.

use tarn_platform::usage::{self, Count};
use tarn_sql::query::Output;
use tarn_types::{ArcStr, Result, Type, TypeCatalog, Value};

use super::{ResultColumn, RowLayout, Session, WireFormat};
use crate::context::Context;
use crate::execution::{Execution, Table};
use crate::spill::RowBuffer;
use crate::utility::Done;

pub(super) enum Destination<'a> {
    /// A client that learns the columns together with the rows.
    Announced(RowLayout),
    /// A client that has chosen the formats, and asks for the columns if it wants them.
    Bound(&'a RowLayout),
    Buffer(&'a mut RowBuffer),
    /// A routine. The table appears if the statement returns rows.
    Table(&'a mut Option<Table>),
}

impl Destination<'_> {
    pub fn start(&mut self, session: &Session, columns: &[ResultColumn], format: WireFormat) {
        match self {
            Self::Announced(layout) => {
                *layout = columns.iter().map(|column| (column.ty.oid, format)).collect();
                session.client.columns(columns, layout);
            }
            Self::Table(table) => {
                let columns = columns.iter().map(|column| (column.name.clone(), column.ty)).collect();
                **table = Some(Table { columns, rows: Vec::new() });
            }
            Self::Bound(_) | Self::Buffer(_) => {}
        }
    }

    #[inline]
    pub fn send(&mut self, row: &[Value], cx: &Context) -> Result<()> {
        usage::count(Count::RowsReturned, matches!(self, Self::Announced(_) | Self::Bound(_)).into());
        match self {
            Self::Announced(layout) => cx.session.client()?.row(row, layout, cx),
            Self::Bound(layout) => cx.session.client()?.row(row, layout, cx),
            Self::Buffer(buffer) => buffer.push(row),
            Self::Table(table) => {
                table.as_mut().expect("the columns came first").rows.push(row.to_vec());
                Ok(())
            }
        }
    }

    pub fn send_table(&mut self, session: &Session, table: &Table) -> Result<()> {
        let cx = Context::new(session)?;
        self.start(session, &named_columns(&cx, &table.columns), WireFormat::Text);
        table.rows.iter().try_for_each(|row| self.send(row, &cx))
    }

    /// Runs an execution that has just started to its end.
    pub fn send_all(&mut self, cx: &Context, mut execution: Execution) -> Result<Done> {
        if !execution.plan().returns_rows {
            return Ok(completion(&execution, 0));
        }
        self.start(cx.session, &plan_columns(cx, &execution.plan().columns), WireFormat::Text);
        let sent = execution.fetch(cx.session, None, &mut |row, cx| self.send(row, cx))?;
        Ok(completion(&execution, sent))
    }
}

pub(super) fn completion(execution: &Execution, rows_sent: u64) -> Done {
    let plan = execution.plan();
    let rows = if plan.returns_rows { rows_sent } else { execution.rows_changed() };
    Done { tag: plan.command.keyword().into(), rows: Some(rows) }
}

pub(super) fn plan_columns(cx: &Context, outputs: &[Output]) -> Vec<ResultColumn> {
    let origin = |output: &Output| output.origin.map_or((0, 0), |(table, attribute)| (table, attribute as i16));
    outputs
        .iter()
        .map(|output| ResultColumn { origin: origin(output), ..column(cx, &output.name, output.ty) })
        .collect()
}

pub(super) fn named_columns(cx: &Context, columns: &[(ArcStr, Type)]) -> Vec<ResultColumn> {
    columns.iter().map(|(name, ty)| column(cx, name, *ty)).collect()
}

fn column(cx: &Context, name: &ArcStr, ty: Type) -> ResultColumn {
    let ty = cx.base_type(ty);
    ResultColumn { name: name.clone(), origin: (0, 0), ty, length: cx.type_info(ty.oid).map_or(-1, |info| info.length) }
}
