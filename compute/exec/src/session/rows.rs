//! A position in a result that is computed only as far as it has been read.

use tarn_format::RowId;
use tarn_sql::ast::FetchDirection;
use tarn_types::{Error, Oid, Result, Value, bail, err};

use super::Session;
use crate::context::{Context, check};
use crate::execution::Execution;
use crate::spill::RowBuffer;

type Sink<'a> = &'a mut dyn FnMut(&[Value], &Context) -> Result<()>;

pub(super) struct Rows {
    /// Gone once the rest of the rows are in the buffer and the transaction may end.
    pub execution: Option<Execution>,
    is_exhausted: bool,
    /// Every row computed after the first `unbuffered`.
    buffer: Option<RowBuffer>,
    unbuffered: u64,
    is_scrollable: bool,
    computed: u64,
    /// Rows count from 1, so 0 is before the first, and `computed + 1` is after the last.
    position: u64,
}

impl Rows {
    pub fn of(session: &Session, execution: Execution, is_scrollable: bool) -> Self {
        let buffer = is_scrollable.then(|| RowBuffer::new(session));
        Self {
            execution: Some(execution),
            is_exhausted: false,
            buffer,
            unbuffered: 0,
            is_scrollable,
            computed: 0,
            position: 0,
        }
    }

    pub fn buffered(buffer: RowBuffer) -> Self {
        let (computed, buffer) = (buffer.len() as u64, Some(buffer));
        Self { execution: None, is_exhausted: true, buffer, unbuffered: 0, is_scrollable: false, computed, position: 0 }
    }

    /// Moves as `FETCH` does, and returns how many rows it gave to the sink.
    pub fn fetch(&mut self, session: &Session, direction: FetchDirection, count: i64, sink: Sink) -> Result<u64> {
        use FetchDirection::*;
        let distance = if count == i64::MAX { u64::MAX } else { count.unsigned_abs() };
        let skip: Sink = &mut |_, _| Ok(());
        match direction {
            FetchAbsolute if count == 0 => self.back_to(0).map(|()| 0),
            FetchAbsolute if count > 0 => {
                self.back_to(distance - 1)?;
                self.forward(session, distance - 1 - self.position, skip)?;
                self.forward(session, 1, sink)
            }
            FetchAbsolute => {
                self.forward(session, u64::MAX, skip)?;
                self.back_to(self.position.saturating_sub(distance - 1))?;
                self.backward(session, 1, sink)
            }
            _ if count == 0 && self.is_on_row() => {
                self.back_to(self.position - 1)?;
                self.forward(session, 1, sink)
            }
            _ if count == 0 => Ok(0),
            FetchRelative if count > 0 => {
                self.forward(session, distance - 1, skip)?;
                self.forward(session, 1, sink)
            }
            FetchRelative => {
                self.back_to(self.position.saturating_sub(distance - 1))?;
                self.backward(session, 1, sink)
            }
            _ if (direction == FetchBackward) == (count > 0) => self.backward(session, distance, sink),
            _ => self.forward(session, distance, sink),
        }
    }

    pub fn forward(&mut self, session: &Session, count: u64, sink: Sink) -> Result<u64> {
        let mut sent = count.min(self.computed.saturating_sub(self.position));
        if sent > 0 {
            self.replay(session, self.position + 1..=self.position + sent, sink)?;
            self.position += sent;
        }
        if sent < count && !self.is_exhausted {
            let fresh = self.compute(session, count - sent, sink)?;
            (self.position, sent) = (self.computed, sent + fresh);
        }
        if sent < count {
            self.position = self.computed + 1;
        }
        Ok(sent)
    }

    fn backward(&mut self, session: &Session, count: u64, sink: Sink) -> Result<u64> {
        if !self.is_scrollable {
            return Err(forward_only());
        }
        let from = self.position;
        self.position = from.saturating_sub(count);
        let passed = self.position.max(1)..from;
        self.replay(session, passed.clone().rev(), sink)?;
        Ok(passed.end.saturating_sub(passed.start))
    }

    /// Does nothing if the position is there already, or before it.
    fn back_to(&mut self, position: u64) -> Result<()> {
        if position < self.position && !self.is_scrollable {
            return Err(forward_only());
        }
        self.position = self.position.min(position);
        Ok(())
    }

    fn replay(&mut self, session: &Session, positions: impl Iterator<Item = u64>, sink: Sink) -> Result<()> {
        let (cx, buffer) =
            (Context::new(session)?, self.buffer.as_mut().expect("rows behind the execution are buffered"));
        for position in positions {
            check()?;
            sink(buffer.get((position - 1 - self.unbuffered) as usize)?, &cx)?;
        }
        Ok(())
    }

    fn compute(&mut self, session: &Session, count: u64, sink: Sink) -> Result<u64> {
        let execution = self.execution.as_mut().expect("it is not exhausted");
        let limit = (count <= i64::MAX as u64).then_some(count);
        let fresh = match &mut self.buffer {
            None => execution.fetch(session, limit, sink)?,
            Some(buffer) => {
                execution.fetch(session, limit, &mut |row, cx| buffer.push(row).and_then(|()| sink(row, cx)))?
            }
        };
        (self.computed, self.is_exhausted) = (self.computed + fresh, fresh < count);
        Ok(fresh)
    }

    /// Computes the rest, so that it can be read after the transaction.
    pub fn detach(&mut self, session: &Session) -> Result<()> {
        if !self.is_exhausted {
            if self.buffer.is_none() {
                (self.buffer, self.unbuffered) = (Some(RowBuffer::new(session)), self.computed);
            }
            self.compute(session, u64::MAX, &mut |_, _| Ok(()))?;
        }
        self.execution = None;
        Ok(())
    }

    pub fn is_on_row(&self) -> bool {
        (1..=self.computed).contains(&self.position)
    }

    /// The row of `table` that the current row came from. `name` is the cursor's.
    pub fn current_row(&self, name: &str, table: Oid) -> Result<Option<RowId>> {
        let Some(execution) = &self.execution else {
            bail!(INVALID_CURSOR_STATE, "cursor \"{name}\" is held from a previous transaction");
        };
        if !self.is_on_row() {
            bail!(INVALID_CURSOR_STATE, "cursor \"{name}\" is not positioned on a row");
        }
        if self.position != self.computed || self.is_exhausted {
            return Err(Error::unsupported("WHERE CURRENT OF a cursor that has moved backward"));
        }
        execution.current_row(table)
    }
}

fn forward_only() -> Error {
    err!(OBJECT_NOT_IN_PREREQUISITE_STATE, "cursor can only scan forward")
        .hint("Declare it with SCROLL to move backward.")
}
