//! Counts and times what each operator does, for EXPLAIN ANALYZE.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;
use tarn_sql::plan::Node;
use tarn_types::Result;

use super::{Boxed, Operator};
use crate::Context;
use crate::analytics::{ScanReport, SpreadReport};
use crate::eval::Frame;

#[derive(Clone, Copy, Default)]
pub struct Reading {
    pub loops: u64,
    pub rows: u64,
    pub first_row: Duration,
    pub total: Duration,
    /// The columnar engine's operators run side by side, so it only counts their rows.
    pub is_untimed: bool,
}

#[derive(Default)]
struct Meter {
    reading: Rc<Cell<Reading>>,
    columnar_rows: Option<Arc<AtomicU64>>,
    scan: Option<Arc<ScanReport>>,
    spread: Arc<Mutex<SpreadReport>>,
    was_declined: bool,
    fetches: Rc<Cell<u64>>,
}

#[derive(Clone, Default)]
pub struct Meters(Rc<RefCell<HashMap<*const Node, Meter>>>);

impl Meters {
    fn with<T>(&self, node: &Node, action: impl FnOnce(&mut Meter) -> T) -> T {
        action(self.0.borrow_mut().entry(node).or_default())
    }

    pub(super) fn wrap<'p>(&self, node: &Node, inner: Boxed<'p>) -> Boxed<'p> {
        let reading = self.with(node, |meter| {
            (meter.columnar_rows, meter.scan) = (None, None);
            meter.reading.clone()
        });
        Box::new(Metered { inner, reading, is_first: true })
    }

    pub fn row_counter(&self, node: &Node) -> Arc<AtomicU64> {
        self.with(node, |meter| meter.columnar_rows.get_or_insert_default().clone())
    }

    /// The rows that a ranking has fetched to compute their keys.
    pub fn fetches(&self, node: &Node) -> Rc<Cell<u64>> {
        self.with(node, |meter| meter.fetches.clone())
    }

    pub fn scan_report(&self, node: &Node) -> Arc<ScanReport> {
        self.with(node, |meter| meter.scan.get_or_insert_default().clone())
    }

    /// For an input of the columnar engine.
    pub fn spread_report(&self, node: &Node) -> Arc<Mutex<SpreadReport>> {
        self.with(node, |meter| meter.spread.clone())
    }

    /// The row executor ran this input of the columnar engine.
    pub fn note_declined(&self, node: &Node) {
        self.with(node, |meter| meter.was_declined = true);
    }

    pub fn was_declined(&self, node: &Node) -> bool {
        self.with(node, |meter| meter.was_declined)
    }

    pub fn scan(&self, node: &Node) -> Option<Arc<ScanReport>> {
        self.with(node, |meter| meter.scan.clone())
    }

    pub fn reading(&self, node: &Node) -> Reading {
        self.with(node, |meter| match &meter.columnar_rows {
            Some(rows) => {
                Reading { loops: 1, rows: rows.load(Ordering::Relaxed), is_untimed: true, ..Reading::default() }
            }
            None => meter.reading.get(),
        })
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
            is_untimed: false,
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
