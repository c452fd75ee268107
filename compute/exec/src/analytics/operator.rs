//! Runs part of a plan in the columnar engine, or else row by row.

use tarn_sql::expr::Slot;
use tarn_sql::plan::Node;
use tarn_sql::planner::{Executor, Planning};
use tarn_types::{Error, Result, Value, sqlstate};

use super::{Results, prepare};
use crate::context::{Context, check};
use crate::eval::Frame;
use crate::operators::{self, Boxed, Operator};

pub(crate) struct Offloaded<'p> {
    input: &'p Node,
    slots: &'p [Slot],
    /// Set by the first `next`, so that a part that is never read computes nothing.
    source: Option<Source<'p>>,
    values: std::vec::IntoIter<Value>,
    rows_left: usize,
}

enum Source<'p> {
    Engine(Box<dyn Results>),
    Rows(Boxed<'p>),
}

impl<'p> Offloaded<'p> {
    pub fn new(input: &'p Node, slots: &'p [Slot]) -> Self {
        Self { input, slots, source: None, values: Vec::new().into_iter(), rows_left: 0 }
    }

    /// Starts the engine and waits for its first rows. `None` if the row executor must do the work.
    fn start_engine(&mut self, cx: &Context, frame: &mut Frame<'p>) -> Result<Option<Box<dyn Results>>> {
        let Some(engine) = cx.session.node().analytics() else { return Ok(None) };
        let job = match prepare::job(self.input, self.slots, cx, frame) {
            Ok(Some(job)) => job,
            Err(error) if !depends_on_rows(&error) => return Err(error),
            _ => return Ok(None),
        };
        let Some(mut results) = engine.start(job, frame.view())? else { return Ok(None) };
        match self.fetch(&mut *results, frame) {
            // The row executor can spill every join and aggregate, however slowly.
            Err(error) if error.state == sqlstate::OUT_OF_MEMORY && cx.executor() == Executor::Auto => Ok(None),
            outcome => outcome.map(|_| Some(results)),
        }
    }

    fn fetch(&mut self, results: &mut dyn Results, frame: &Frame) -> Result<bool> {
        // The files of an expired snapshot may be gone, and its expiry is the error to report.
        let fetched = results.next().or_else(|error| frame.view().check().map_err(Error::from).and(Err(error)))?;
        let Some(rows) = fetched else { return Ok(false) };
        (self.values, self.rows_left) = (rows.values.into_iter(), rows.count);
        Ok(true)
    }
}

/// A job's constants are computed before its rows. Whether one that fails is ever needed, only the rows can tell.
fn depends_on_rows(error: &Error) -> bool {
    ["21", "22", "23", "P0"].iter().any(|class| error.state.as_str().starts_with(class))
}

impl<'p> Operator<'p> for Offloaded<'p> {
    fn start(&mut self, _: &Context, _: &mut Frame<'p>) -> Result<()> {
        (self.source, self.rows_left) = (None, 0);
        Ok(())
    }

    fn next(&mut self, cx: &Context, frame: &mut Frame<'p>) -> Result<bool> {
        check()?;
        while self.rows_left == 0 {
            let (source, has_more) = match self.source.take() {
                Some(Source::Rows(mut rows)) => {
                    let found = rows.next(cx, frame);
                    self.source = Some(Source::Rows(rows));
                    return found;
                }
                Some(Source::Engine(mut results)) => {
                    let has_more = self.fetch(&mut *results, frame)?;
                    (Source::Engine(results), has_more)
                }
                None => match self.start_engine(cx, frame)? {
                    Some(results) => (Source::Engine(results), true),
                    None => {
                        frame.meters.iter().for_each(|meters| meters.note_declined(self.input));
                        let mut rows = operators::build(self.input, frame);
                        rows.start(cx, frame)?;
                        (Source::Rows(rows), true)
                    }
                },
            };
            if !has_more {
                return Ok(false);
            }
            self.source = Some(source);
        }
        self.rows_left -= 1;
        self.slots.iter().zip(&mut self.values).for_each(|(slot, value)| frame[*slot] = value);
        Ok(true)
    }
}
