//! What the planner knows about tables: a sample of each, taken when first asked for and again once enough has changed.
//!
//! Nothing here is stored. A sample costs a few dozen seeks, so a database that wakes simply takes new ones.

use std::ops::Bound;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};

use foldhash::HashMap;
use parking_lot::RwLock;
use tarn_format::{Direction, RowId, StorageId, key};
use tarn_platform::fiber;
use tarn_sql::catalog::{Relation, RelationKind};
use tarn_sql::planner::{ColumnStatistics, TableStatistics};
use tarn_types::{Result, Value};

use crate::context::interrupted;
use crate::{Context, system, table};

const SPOTS: u64 = 32;
const ROWS_PER_SPOT: u64 = 32;
/// Wide rows are sampled less, so that a spot stays within what a cold base has fetched for it.
const BYTES_PER_SPOT: usize = 32 << 10;
const MAX_KEPT_VALUES: usize = 256;
const MAX_VALUE_BYTES: usize = 128;
/// A sample is renewed after this many changed rows, plus a fifth of the table.
const LEAST_CHANGES: f64 = 50.0;
/// Samples of dropped tables stay until there are this many in all.
const MAX_SAMPLES: usize = 20_000;

#[derive(Default)]
pub struct Statistics {
    samples: RwLock<HashMap<StorageId, Sample>>,
    epoch: AtomicU64,
}

struct Sample {
    statistics: Arc<TableStatistics>,
    changes_left: AtomicI64,
}

impl Statistics {
    /// Rises whenever a sample is outdated, and with it any plan that went by estimates.
    pub fn epoch(&self) -> u64 {
        self.epoch.load(Ordering::Relaxed)
    }

    pub fn note_changes(&self, table: StorageId, rows: u64) {
        let left =
            self.samples.read().get(&table).map(|sample| sample.changes_left.fetch_sub(rows as i64, Ordering::Relaxed));
        if left.is_some_and(|left| left < rows as i64) {
            self.forget(table);
        }
    }

    fn forget(&self, table: StorageId) {
        self.samples.write().remove(&table);
        self.epoch.fetch_add(1, Ordering::Relaxed);
    }

    fn get(&self, table: &Relation) -> Option<Arc<TableStatistics>> {
        Some(self.samples.read().get(&table.storage)?.statistics.clone())
    }
}

pub fn of(cx: &Context, table: &Arc<Relation>) -> Arc<TableStatistics> {
    let only_rows = |rows| Arc::new(TableStatistics { rows, columns: Vec::new() });
    match table.kind {
        RelationKind::System => only_rows(system::row_estimate(cx, table)),
        // Whatever made the sample fail will stop the statement too, if it matters.
        RelationKind::Table | RelationKind::MaterializedView => cx
            .session
            .database_state()
            .statistics
            .get(table)
            .or_else(|| renew(cx, table).ok())
            .unwrap_or_else(|| only_rows(1000.0)),
        _ => only_rows(1.0),
    }
}

pub fn analyze(cx: &Context, table: &Arc<Relation>) -> Result<()> {
    for leaf in cx.catalog.leaves(table) {
        cx.session.database_state().statistics.forget(leaf.storage);
        renew(cx, leaf)?;
    }
    Ok(())
}

/// `None` if the table has not been sampled.
pub fn row_estimate(cx: &Context, table: &Relation) -> Option<f64> {
    cx.session.database_state().statistics.get(table).map(|statistics| statistics.rows)
}

fn renew(cx: &Context, table: &Relation) -> Result<Arc<TableStatistics>> {
    let (rows, total) = sample(cx, table)?;
    let columns = (0..table.columns.len()).map(|position| describe(&rows, position, total)).collect();
    let statistics = Arc::new(TableStatistics { rows: total, columns });
    // Every session numbers its temporary tables alike.
    if !table.is_temporary() {
        let mut samples = cx.session.database_state().statistics.samples.write();
        if samples.len() >= MAX_SAMPLES {
            samples.clear();
        }
        samples.insert(
            table.storage,
            Sample {
                statistics: statistics.clone(),
                changes_left: AtomicI64::new((LEAST_CHANGES + total / 5.0) as i64),
            },
        );
    }
    Ok(statistics)
}

/// Reads the first rows of evenly spaced stretches of row ids, and judges from their density how many there are.
fn sample(cx: &Context, table: &Relation) -> Result<(Vec<Vec<Value>>, f64)> {
    let view = cx.transaction.latest()?;
    let end = |direction| match view.scan(table.storage, Bound::Unbounded, Bound::Unbounded, direction).next()? {
        Some((key, _)) => table::row_id(key).map(|id| id.0),
        None => Ok(0),
    };
    let (first, last) = (end(Direction::Forward)?, end(Direction::Backward)?);
    let stretch = (last - first + 1).div_ceil(SPOTS).max(ROWS_PER_SPOT);
    if let Some(base) = view.folded(table.storage).base {
        let starts =
            (first..=last).step_by(stretch as usize).map(|id| key::row(table.storage, RowId(id)).to_vec().into());
        fiber::wait_interruptibly(base.expect(starts.collect())).map_err(interrupted)?;
    }
    let (mut rows, mut total) = (Vec::new(), 0.0);
    for start in (first..=last).step_by(stretch as usize) {
        let limit = (start + stretch).min(last + 1);
        let [from, to] = [start, limit].map(|id| key::row(table.storage, RowId(id)));
        let mut cursor = view.scan(table.storage, Bound::Included(&from), Bound::Excluded(&to), Direction::Forward);
        let (mut count, mut reached, mut read_bytes, mut is_full) = (0, start, 0, false);
        while !is_full && let Some((key, bytes)) = cursor.next()? {
            (count, reached, read_bytes) = (count + 1, table::row_id(key)?.0 + 1, read_bytes + bytes.len());
            is_full = count == ROWS_PER_SPOT || read_bytes >= BYTES_PER_SPOT;
            let row = table::decode(cx, table, bytes)?.into_iter();
            // A large value is only counted, and as unlike any other.
            rows.push(
                row.map(|value| if value.heap_bytes() > MAX_VALUE_BYTES { Value::Int(reached as i64) } else { value })
                    .collect(),
            );
        }
        total += if !is_full { count as f64 } else { count as f64 * (limit - start) as f64 / (reached - start) as f64 };
    }
    Ok((rows, total.round()))
}

fn describe(rows: &[Vec<Value>], position: usize, total: f64) -> ColumnStatistics {
    let sampled = rows.len() as f64;
    let sorted = |rows| {
        let mut values: Vec<&Value> = <[Vec<Value>]>::iter(rows).filter_map(|row| row[position].non_null()).collect();
        values.sort_unstable();
        values
    };
    let present = sorted(rows);
    // Neighbouring rows often share a value, which says nothing of the rows elsewhere. So each spot counts it once.
    let mut sightings = Vec::new();
    for spot in rows.chunks(ROWS_PER_SPOT as usize) {
        let mut values = sorted(spot);
        values.dedup();
        sightings.extend(values);
    }
    sightings.sort_unstable();
    let count = sightings.len() as f64;
    let runs: Vec<usize> = sightings.chunk_by(|a, b| a == b).map(<[_]>::len).collect();
    let (seen, once) = (runs.len() as f64, runs.iter().filter(|run| **run == 1).count() as f64);
    // Haas and Stokes's estimator: the more values were seen only once, the more were not seen.
    let distinct = if count == 0.0 { 1.0 } else { count * seen / (count - once + once * sampled / total) };
    let sample =
        present.iter().step_by(present.len().div_ceil(MAX_KEPT_VALUES).max(1)).map(|value| (*value).clone()).collect();
    let null_fraction = if sampled == 0.0 { 0.0 } else { 1.0 - present.len() as f64 / sampled };
    ColumnStatistics { distinct, null_fraction, sample }
}
