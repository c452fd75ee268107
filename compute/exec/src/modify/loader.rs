//! Inserts rows that come from outside a plan: COPY FROM and CREATE TABLE AS.

use std::sync::Arc;

use tarn_sql::catalog::{Attribute, Relation, RelationKind, TriggerEvent};
use tarn_sql::expr::Expr;
use tarn_sql::planner::column_default;
use tarn_types::{Result, Value};

use super::checks::{check_constraints, check_partition};
use super::events::Changes;
use super::writer::Writer;
use crate::Context;
use crate::eval::evaluate;

pub struct Loader {
    writer: Writer,
    /// The positions of the given columns.
    given: Vec<usize>,
    defaults: Vec<(usize, Expr)>,
    changes: Changes,
}

impl Loader {
    /// The caller has locked the table and checked privileges.
    pub fn new(cx: &Context, table: &Arc<Relation>, columns: &[Attribute]) -> Result<Self> {
        let omitted =
            table.live_columns().filter(|column| !columns.contains(&column.attribute) && column.generated.is_none());
        Ok(Self {
            defaults: omitted.map(|column| (column.position(), column_default(&cx.catalog, column))).collect(),
            given: columns.iter().map(|attribute| table.column(*attribute).position()).collect(),
            writer: Writer::begin(cx, table, cx.transaction.view()?, &[TriggerEvent::Insert], Vec::new())?,
            changes: Changes::default(),
        })
    }

    /// Takes the values. Returns false if a trigger turned the row away.
    pub fn insert(&mut self, cx: &Context, values: &mut [Value]) -> Result<bool> {
        let _in_use = cx.session.state().use_tables([self.writer.root.oid].into_iter());
        let mut row = vec![Value::Null; self.writer.root.columns.len()];
        self.given.iter().zip(values).for_each(|(position, value)| row[*position] = std::mem::take(value));
        for (position, default) in &self.defaults {
            row[*position] = evaluate(cx, default, &[], &[])?;
        }
        let Some((table, row)) = self.writer.place(cx, row)? else { return Ok(false) };
        if table.kind != RelationKind::View {
            check_constraints(cx, &self.writer.root, &table, &row)?;
            if table.oid == self.writer.root.oid {
                check_partition(cx, &table, &row)?;
            }
            self.writer.insert(cx, &table, &row, &mut self.changes)?;
        }
        Ok(true)
    }

    pub fn finish(mut self, cx: &Context) -> Result<()> {
        self.writer.end(cx, &mut self.changes)?;
        self.changes.settle(cx)
    }
}
