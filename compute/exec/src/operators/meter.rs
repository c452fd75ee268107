//! Counts and times what each operator does, for EXPLAIN ANALYZE.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use tarn_sql::plan::Node;
use tarn_types::Result;

use super::{Boxed, Operator};
use crate::Context;
use crate::eval::Frame;

#[derive(Clone, Copy, Default)]
pub struct Reading {
    pub loops: u64,
    pub rows: u64,
    pub first_row: Duration,
    pub total: Duration,
}

type SharedReading = Rc<Cell<Reading>>;

#[derive(Clone, Default)]
pub struct Meters(Rc<RefCell<HashMap<*const Node, SharedReading>>>);

impl Meters {
    pub(super) fn wrap<'p>(&self, node: &Node, inner: Boxed<'p>) -> Boxed<'p> {
        Box::new(Metered { inner, reading: self.0.borrow_mut().entry(node).or_default().clone(), is_first: true })
    }

    pub fn reading(&self, node: &Node) -> Reading {
        self.0.borrow().get(&std::ptr::from_ref(node)).map(|reading| reading.get()).unwrap_or_default()
    }
}

struct Metered<'p> {
    inner: Boxed<'p>,
    reading: Rc<Cell<Reading>>,
    is_first: bool,
}

impl Metered<'_> {
    fn record(&self, since: Instant, loops: u64, rows: u64) {
        let (elapsed, before) = (since.elapsed(), self.reading.get());
        let first_row = before.first_row + if self.is_first { elapsed } else { Duration::ZERO };
        self.reading.set(Reading {
            loops: before.loops + loops,
            rows: before.rows + rows,
            first_row,
            total: before.total + elapsed,
        });
    }
}

impl<'p> Operator<'p> for Metered<'p> {
    fn start(&mut self, cx: &Context, frame: &mut Frame<'p>) -> Result<()> {
        let since = Instant::now();
        self.inner.start(cx, frame)?;
        self.is_first = true;
        self.record(since, 1, 0);
        Ok(())
    }

    fn next(&mut self, cx: &Context, frame: &mut Frame<'p>) -> Result<bool> {
        let since = Instant::now();
        let found = self.inner.next(cx, frame)?;
        self.record(since, 0, found.into());
        self.is_first = false;
        Ok(found)
    }
}
