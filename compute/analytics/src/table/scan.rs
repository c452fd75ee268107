//! Reads a snapshot of a table under some conditions.
//!
//! Files and row groups are pruned by their statistics and bloom filters. Threads then take what is left a row group at
//! a time, read the columns that the conditions need, and read the others only if a row passes. In a crew, each node
//! has its own row groups, and the leader also has the fresh rows.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::SchemaRef;
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use tarn_columnar::{ColumnBuilder, ParquetFile};
use tarn_platform::count_requests;
use tarn_platform::usage::{self, Count};
use tarn_sql::expr::Expr;
use tarn_sql::plan::SlotSet;
use tarn_types::{Env, Result, Value, encode_cell};

use super::chunk::{Chunk, retain};
use super::{Column, Snapshot};
use crate::context::Context;
use crate::error::from_bucket;
use crate::flow::{Batches, Flow, batch};
use crate::form::{Bounds, Form, Unit};
use crate::key_filter::{KeyFilter, KeySet};
use crate::steps::reads;
use crate::vector::{Compiler, Input, Shape, Vector, trues};

const CONCURRENT_OPENS: usize = 16;
/// For each thread, so that it has work while it waits for the bucket.
const CONCURRENT_GROUPS: usize = 4;
/// Fewer rows than this stay on one thread, and so in their order.
const LEAST_PARALLEL_ROWS: usize = 20_000;
/// A runtime filter is given up if, of this many rows or more, it has dropped less than a quarter.
const TRIAL_ROWS: u64 = 200_000;

enum Place {
    Stored { file: usize, parquet: Arc<ParquetFile>, group: usize },
    Fresh(usize),
}

/// What a thread takes at a time.
struct Morsel {
    place: Place,
    rows: usize,
}

struct Runtime {
    column: usize,
    keys: Arc<KeySet>,
    seen: AtomicU64,
    passed: AtomicU64,
}

/// Columns go by their positions in the snapshot.
struct Scan {
    table: Arc<Snapshot>,
    context: Arc<Context>,
    /// Conditions that are exactly a range of counts.
    ranges: Vec<(usize, Bounds)>,
    runtime: Vec<Runtime>,
    /// The other conditions as they were written, each with the columns that it reads.
    conditions: Vec<(Vector, Vec<usize>)>,
    /// What any row that passes is within or among.
    limits: Vec<(usize, Bounds)>,
    sought: Vec<(usize, Arc<[Value]>)>,
    outputs: Vec<usize>,
    morsels: Vec<Morsel>,
    next: AtomicUsize,
}

pub async fn scan(
    table: &Arc<Snapshot>,
    conditions: &[Expr],
    needed: &SlotSet,
    filters: &[KeyFilter],
    context: &Arc<Context>,
) -> Result<Flow> {
    let mut scan = Scan::new(table, conditions, needed, filters, context)?;
    scan.morsels = scan.morsels().await?;
    let rows: usize = scan.morsels.iter().map(|morsel| morsel.rows).sum();
    let partitions = if rows < LEAST_PARALLEL_ROWS { 1 } else { context.threads.min(scan.morsels.len()) };
    let columns =
        scan.outputs.iter().map(|position| &table.columns[*position]).map(|column| (column.slot, column.form));
    let (columns, scan) = (columns.collect(), Arc::new(scan));
    let flow = Flow::source(context, columns, partitions, move |_, schema| {
        let scan = scan.clone();
        let turns = stream::iter(0..scan.morsels.len()).map(move |_| scan.clone().read_next(schema.clone()));
        turns.buffered(CONCURRENT_GROUPS).try_flatten().boxed()
    })?;
    Ok(Flow { is_spread: flow.is_spread && !table.fresh.files.is_empty(), ..flow })
}

/// How many rows a scan would look at in Parquet, as far as that can be told without opening a file.
pub fn rows_in_files(table: &Arc<Snapshot>, conditions: &[Expr], context: &Arc<Context>) -> Result<u64> {
    let files = Scan::new(table, conditions, &SlotSet::default(), &[], context)?.wanted_files();
    Ok(files.into_iter().map(|file| table.fresh.files[file].0.live_rows()).sum())
}

impl Scan {
    fn new(
        table: &Arc<Snapshot>,
        conditions: &[Expr],
        needed: &SlotSet,
        filters: &[KeyFilter],
        context: &Arc<Context>,
    ) -> Result<Self> {
        let among =
            |slots: &SlotSet| (0..table.columns.len()).filter(|at| slots.contains(table.columns[*at].slot)).collect();
        let (ranges, runtime, others, limits, sought, morsels, next) = Default::default();
        let (outputs, table, context) = (among(needed), table.clone(), context.clone());
        let mut scan =
            Self { table, context, ranges, runtime, conditions: others, limits, sought, outputs, morsels, next };
        let columns: Vec<_> = scan.table.columns.iter().map(|column| (column.slot, column.form)).collect();
        let stored_rows: u64 = scan.table.fresh.files.iter().map(|file| file.0.live_rows()).sum();
        let compiler = Compiler::new(&columns, &scan.context, stored_rows as f64 + scan.table.fresh.len() as f64);
        for condition in conditions {
            let vector = compiler.compile(condition)?;
            match &vector.shape {
                Shape::Within(column, bounds) => match scan.ranges.iter_mut().find(|range| range.0 == *column) {
                    Some(range) => range.1 = range.1.intersection(*bounds),
                    None => scan.ranges.push((*column, *bounds)),
                },
                shape => {
                    if let Shape::Among(column, values) = shape {
                        scan.sought.push((*column, values.clone()));
                    }
                    scan.conditions.push((vector, among(&reads([condition]))));
                }
            }
        }
        for (column, values) in &scan.sought {
            if let Some(Form::Count(_, bounds)) = Form::of_values(&values[..]) {
                scan.limits.push((*column, bounds));
            }
        }
        for &(column, bounds) in &scan.ranges {
            scan.limits.push((column, bounds));
            if let (Form::Count(unit, _), 0) = (columns[column].1, bounds.span()) {
                scan.sought.push((column, [unit.value(bounds.least)].into()));
            }
        }
        for filter in filters {
            let applies = |column: &(_, Form)| column.0 == filter.slot && is_narrow_count(column.1, filter.unit);
            if let Some(column) = columns.iter().position(applies) {
                scan.limits.push((column, filter.keys.bounds));
                scan.runtime.push(Runtime { column, keys: filter.keys.clone(), seen: 0.into(), passed: 0.into() });
            }
        }
        Ok(scan)
    }

    /// `bounds_of` gives `None` where it does not know.
    fn may_pass(&self, bounds_of: impl Fn(&Column) -> Option<Bounds>) -> bool {
        let bounds = |column: usize, wanted: Bounds| bounds_of(&self.table.columns[column]).unwrap_or(wanted);
        self.limits.iter().all(|&(column, wanted)| !bounds(column, wanted).intersection(wanted).is_empty())
    }

    fn wanted_files(&self) -> Vec<usize> {
        let files = &self.table.fresh.files;
        let is_wanted = |number: &usize| {
            let (file, dead) = &files[*number];
            dead.len() < file.rows.len() && self.may_pass(|column| column.bounds_in(file))
        };
        (0..files.len()).filter(is_wanted).collect()
    }

    async fn morsels(&self) -> Result<Vec<Morsel>> {
        let (Snapshot { fresh, report, .. }, wanted, mut morsels) = (&*self.table, self.wanted_files(), Vec::new());
        let opened =
            stream::iter(wanted.clone()).map(|file| self.table.open(&fresh.files[file].0)).buffered(CONCURRENT_OPENS);
        let mut groups = 0;
        for (&file, parquet) in wanted.iter().zip(opened.try_collect::<Vec<_>>().await?) {
            let is_ours =
                |group| self.context.crew.as_ref().is_none_or(|crew| crew.reads(fresh.files[file].0.id, group));
            let is_stored = |column: &Column| fresh.files[file].0.column(column.layout.id).is_some();
            for (group, positions) in parquet.groups().iter().enumerate().filter(|(group, _)| is_ours(*group)) {
                groups += 1;
                let range =
                    |column: &Column| is_stored(column).then(|| parquet.range(group, column.layout.id)).flatten();
                if self.may_pass(|column| column.stored_bounds(range(column))) {
                    morsels.push(Morsel {
                        place: Place::Stored { file, parquet: parquet.clone(), group },
                        rows: positions.len(),
                    });
                }
            }
        }
        for (counter, count) in [
            (&report.files, fresh.files.len()),
            (&report.files_pruned, fresh.files.len() - wanted.len()),
            (&report.groups, groups),
            (&report.groups_pruned, groups - morsels.len()),
            (&report.fresh_rows, fresh.len()),
        ] {
            counter.store(count as u64, Ordering::Relaxed);
        }
        morsels
            .extend(fresh.chunk_sizes().enumerate().map(|(number, rows)| Morsel { place: Place::Fresh(number), rows }));
        Ok(morsels)
    }

    /// False if a row group's statistics or bloom filters rule out every sought value of a column.
    async fn may_hold(&self, place: &Place) -> Result<bool> {
        let Place::Stored { file, parquet, group } = place else { return Ok(true) };
        let file = &self.table.fresh.files[*file].0;
        for (column, values) in &self.sought {
            let column = &self.table.columns[*column];
            let (id, kind) = (column.layout.id, &column.layout.kind);
            if file.column(id).is_none_or(|stored| stored.kind != *kind) {
                continue;
            }
            if let (Form::Text, Some((least, most))) = (column.form, parquet.text_range(*group, id))
                && !values.iter().any(|value| (least..=most).contains(&value.as_bytes()))
            {
                return Ok(false);
            }
            // Looking at a column that is in memory is quicker than reading its filter.
            if !self.table.is_cached(file, *group, column)
                && let Some(values) = stored_form(values, column)
                && !count_requests(&self.table.report.bucket_requests, parquet.may_contain(*group, id, &values))
                    .await
                    .map_err(from_bucket)?
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn load(&self, place: &Place, mut wanted: Vec<usize>, chunks: &mut [Option<Arc<Chunk>>]) -> Result<()> {
        wanted.sort_unstable();
        wanted.dedup();
        wanted.retain(|position| chunks[*position].is_none());
        let load = |position: usize| async move {
            let column = &self.table.columns[position];
            match place {
                Place::Stored { file, parquet, group } => {
                    self.table
                        .chunk(&self.table.fresh.files[*file].0, parquet, *group, column, &self.context.catalog)
                        .await
                }
                Place::Fresh(number) => Ok(column.fresh[*number].clone()),
            }
        };
        let loaded = try_join_all(wanted.iter().copied().map(load).collect::<Vec<_>>()).await?;
        wanted.into_iter().zip(loaded).for_each(|(position, chunk)| chunks[position] = Some(chunk));
        Ok(())
    }

    /// Claims a morsel only once it is polled, so that a thread which never waits holds no work back from the others.
    async fn read_next(self: Arc<Self>, schema: SchemaRef) -> Result<Batches> {
        tokio::task::coop::consume_budget().await;
        crate::pool::pause().await;
        self.context.check_interrupts()?;
        let Some(morsel) = self.morsels.get(self.next.fetch_add(1, Ordering::Relaxed)) else {
            return Ok(stream::empty().boxed());
        };
        if !self.may_hold(&morsel.place).await? {
            self.table.report.groups_pruned.fetch_add(1, Ordering::Relaxed);
            return Ok(stream::empty().boxed());
        }
        usage::count(Count::RowsRead, morsel.rows as u64);
        self.context.crew.iter().for_each(|crew| crew.counts.lock().scanned_rows += morsel.rows as u64);
        let mut chunks = vec![None; self.table.columns.len()];
        let tested = self.ranges.iter().map(|range| range.0).chain(self.runtime.iter().map(|filter| filter.column));
        let tested = tested.chain(self.conditions.iter().flat_map(|condition| condition.1.clone())).collect();
        self.load(&morsel.place, tested, &mut chunks).await?;
        let rows = self.select(morsel, &chunks)?;
        if !rows.is_empty() {
            self.load(&morsel.place, self.outputs.clone(), &mut chunks).await?;
        }
        let batch_rows = self.context.batch_rows;
        let batches = (0..rows.len()).step_by(batch_rows).map(move |start| {
            let picked =
                Picked { table: &self.table, chunks: &chunks, rows: &rows[start..rows.len().min(start + batch_rows)] };
            batch(
                &schema,
                self.outputs.iter().map(|position| picked.array(*position)).collect::<Result<_>>()?,
                picked.rows(),
            )
        });
        Ok(stream::iter(batches).boxed())
    }

    /// The rows of a morsel that the snapshot shows and that pass.
    fn select(&self, morsel: &Morsel, chunks: &[Option<Arc<Chunk>>]) -> Result<Vec<u32>> {
        let chunk = |position: usize| chunks[position].as_deref().expect("tested columns are loaded");
        let mut rows: Vec<u32> = (0..morsel.rows as u32).collect();
        for &(column, bounds) in self.ranges.iter().filter(|range| !chunk(range.0).is_all_within(range.1)) {
            let (least, span) = (bounds.least as i64, bounds.span() as u64);
            if bounds.is_empty() {
                return Ok(Vec::new());
            }
            chunk(column).retain_counts(&mut rows, |count| count.wrapping_sub(least) as u64 <= span);
        }
        for Runtime { column, keys, seen, passed } in &self.runtime {
            let tried = seen.load(Ordering::Relaxed);
            if tried < TRIAL_ROWS || 4 * passed.load(Ordering::Relaxed) < 3 * tried {
                seen.fetch_add(rows.len() as u64, Ordering::Relaxed);
                chunk(*column).retain_counts(&mut rows, |count| keys.may_contain(count));
                passed.fetch_add(rows.len() as u64, Ordering::Relaxed);
            }
        }
        // Before any condition that could fail on a row which the snapshot does not show.
        if let Place::Stored { file, parquet, group } = &morsel.place {
            let (dead, positions) = (&self.table.fresh.files[*file].1, &parquet.groups()[*group]);
            if dead.range_cardinality(positions.clone()) > 0 {
                let mut is_live = vec![true; morsel.rows];
                dead.range(positions.clone())
                    .for_each(|position| is_live[(position - positions.start) as usize] = false);
                retain(&mut rows, |row| is_live[row as usize]);
            }
        }
        for (condition, columns) in &self.conditions {
            if let [column] = columns[..]
                && let Some(dictionary) = chunk(column).dictionary().filter(|dictionary| dictionary.len() < rows.len())
                && let Ok(passes) = condition.evaluate(&Dictionary(dictionary))
            {
                chunk(column).retain_entries(&mut rows, &trues(&passes));
                continue;
            }
            let mut passed = Vec::with_capacity(rows.len());
            for rows in rows.chunks(self.context.batch_rows) {
                self.context.check_interrupts()?;
                let passes = trues(&condition.evaluate(&Picked { table: &self.table, chunks, rows })?);
                passed.extend(passes.set_indices().map(|place| rows[place]));
            }
            rows = passed;
        }
        Ok(rows)
    }
}

fn is_narrow_count(form: Form, wanted: Unit) -> bool {
    matches!(form, Form::Count(unit, bounds) if unit == wanted && bounds.is_narrow())
}

/// Values as Parquet has them. `None` if it could not hold one.
fn stored_form(values: &[Value], column: &Column) -> Option<ArrayRef> {
    let (mut builder, mut cell) = (ColumnBuilder::new(&column.layout.kind), Vec::new());
    for value in values {
        cell.clear();
        encode_cell(value, &mut cell);
        builder.push(Some(&cell)).ok()?.then_some(())?;
    }
    Some(builder.finish())
}

struct Picked<'a> {
    table: &'a Snapshot,
    chunks: &'a [Option<Arc<Chunk>>],
    rows: &'a [u32],
}

impl Input for Picked<'_> {
    fn rows(&self) -> usize {
        self.rows.len()
    }

    fn array(&self, position: usize) -> Result<ArrayRef> {
        self.chunks[position]
            .as_ref()
            .expect("the column is loaded")
            .gather(self.rows, self.table.columns[position].form)
    }
}

/// For a condition on one column: that column's distinct values.
struct Dictionary<'a>(&'a ArrayRef);

impl Input for Dictionary<'_> {
    fn rows(&self) -> usize {
        self.0.len()
    }

    fn array(&self, _: usize) -> Result<ArrayRef> {
        Ok(self.0.clone())
    }
}
