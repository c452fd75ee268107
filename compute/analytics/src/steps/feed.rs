//! Rows that the row executor has computed for a job.

use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::{StreamExt, stream};
use tarn_exec::analytics::Feed;
use tarn_types::Result;

use crate::context::Context;
use crate::flow::{Columns, Flow, batch, schema};
use crate::form::Form;

pub struct Fed {
    pub columns: Columns,
    rows: RecordBatch,
}

impl Fed {
    pub fn new(Feed { slots, rows }: Feed) -> Result<Self> {
        let (mut columns, mut arrays) = (Columns::new(), Vec::new());
        for (offset, slot) in slots.iter().enumerate() {
            let values = rows.values.iter().skip(offset).step_by(slots.len());
            if let Some(form) = Form::of_values(values.clone()) {
                columns.push((*slot, form));
                arrays.push(form.array(values)?);
            }
        }
        Ok(Self { rows: batch(&schema(columns.iter().map(|column| column.1)), arrays, rows.count)?, columns })
    }

    /// As a helper has it: the rows stay with the leader.
    pub fn empty(columns: Columns) -> Self {
        Self { rows: RecordBatch::new_empty(schema(columns.iter().map(|column| column.1))), columns }
    }

    pub(super) fn flow(&self, context: &Arc<Context>) -> Result<Flow> {
        let (all, batch_rows) = (self.rows.clone(), context.batch_rows);
        let flow = Flow::source(context, self.columns.clone(), 1, move |_, _| {
            let (all, count) = (all.clone(), all.num_rows());
            stream::iter((0..count).step_by(batch_rows))
                .map(move |start| Ok(all.slice(start, batch_rows.min(count - start))))
                .boxed()
        });
        Ok(Flow { is_spread: false, ..flow? })
    }
}
