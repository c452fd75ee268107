//! Rewrites a table's files: those that no longer match its layout, those that are much stale, and small ones.
//!
//! Small files are merged only when that makes one several times the size of the largest. So a table has a logarithmic
//! number of them in each period, and a row is copied a logarithmic number of times.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use tarn_columnar::{DataFile, RowFetcher};
use tarn_format::{CellKind, Direction, TableLayout};
use tarn_platform::metrics;

use super::Fold;
use super::output::{FILE_BYTES, Output};
use crate::{FoldLimits, StorageError};

/// A file is rewritten once more than one row in this many is stale.
const ROWS_PER_STALE_ROW: u64 = 4;
/// Files that are updated evenly all come due at once. Beyond its share, a fold takes on only this many full files.
const SPARE_REWRITES: u64 = 2;
/// Retention deletes a file's rows from its first on, and has begun on one whose first so many are stale.
const MIN_EXPIRED_ROWS: u64 = 1000;
const MIN_MERGED_FILES: usize = 4;
const MIN_GROWTH: u64 = 3;
/// Sizes are in these parts of a full file, rounded up, so that the tiniest files all count as equals.
const FULL_SIZE: u64 = 256;
const CACHE_BYTES: u64 = 64 << 20;
const BATCH_ROWS: usize = 1 << 16;
const ROWS_BETWEEN_YIELDS: usize = 4096;

/// Afterwards every file agrees with the layout. `staled_rows` says how much this fold has added to the work.
pub(super) async fn tidy(
    fold: &Fold,
    layout: &Arc<TableLayout>,
    files: &mut Vec<Arc<DataFile>>,
    staled_rows: u64,
) -> Result<(), StorageError> {
    files.iter_mut().for_each(|file| take_new_labels(file, layout));
    let allowance = SPARE_REWRITES * fold.limits.parquet_file_rows + ROWS_PER_STALE_ROW * staled_rows;
    let may_be_expiring = layout.clustering.is_some() && staled_rows > 0;
    let is_spared = |file: &DataFile| may_be_expiring && is_expiring(file) && !is_outdated(file, layout);
    let candidates = files.iter().filter(|file| !is_spared(file)).cloned().collect();
    for sources in plan(candidates, layout, &fold.limits, allowance) {
        let _turn = fold.merging.acquire().await;
        let fetcher = RowFetcher::new(fold.bucket.clone(), CACHE_BYTES);
        let (mut output, mut merged) = (Output::default(), Vec::new());
        let mut rows = fetcher.rows_of(sources.clone()).scan(0..=u64::MAX, Direction::Forward);
        while let batch = rows.next_batch(BATCH_ROWS).await?
            && !batch.is_empty()
        {
            for part in batch.chunks(ROWS_BETWEEN_YIELDS) {
                for (id, row) in part {
                    output.push(fold, layout, *id, row, &mut merged).await?;
                }
                crate::budget::pace().await;
            }
        }
        output.close(fold, &mut merged).await?;

        let live_rows = |files: &[Arc<DataFile>]| files.iter().map(|file| file.live_rows()).sum::<u64>();
        assert_eq!(live_rows(&merged), live_rows(&sources), "a merge keeps every live row");
        metrics::PARQUET_MERGED_ROWS.add(live_rows(&merged));
        files.retain(|file| sources.iter().all(|source| source.id != file.id));
        files.extend(merged);
    }
    Ok(())
}

/// The sets of files to merge, each of one period.
fn plan(
    mut files: Vec<Arc<DataFile>>,
    layout: &TableLayout,
    limits: &FoldLimits,
    mut allowance_rows: u64,
) -> Vec<Vec<Arc<DataFile>>> {
    files.sort_by_cached_key(|file| Reverse(file.stale.len() * FULL_SIZE / file.rows.len()));
    let mut periods = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
    for file in files {
        let (due, small) = periods.entry(file.period).or_default();
        let is_stale = file.stale.len() * ROWS_PER_STALE_ROW > file.rows.len();
        if is_outdated(&file, layout) || is_stale && allowance_rows > 0 {
            allowance_rows = allowance_rows.saturating_sub(file.live_rows());
            due.push(file);
        } else if size(&file, limits) < FULL_SIZE / 2 {
            small.push(file);
        }
    }
    let merges = periods.into_values().map(|(mut due, mut small)| {
        small.sort_by_cached_key(|file| size(file, limits));
        let (mut total, mut taken) = (0, 0);
        for (count, file) in (1..).zip(&small) {
            total += size(file, limits);
            if count >= MIN_MERGED_FILES && total >= size(file, limits) * MIN_GROWTH {
                taken = count;
            }
        }
        due.extend(small.drain(..taken));
        due
    });
    merges.filter(|sources| !sources.is_empty()).collect()
}

/// Whether it is going stale from the front and is otherwise sound. Expiry takes many transactions, and a fold that
/// comes between them would copy rows that are about to go.
fn is_expiring(file: &DataFile) -> bool {
    let front = file.stale.iter().zip(0..).take_while(|(position, count)| position == count).count() as u64;
    front >= MIN_EXPIRED_ROWS && (file.stale.len() - front) * ROWS_PER_STALE_ROW <= file.rows.len() - front
}

/// Of its live rows.
fn size(file: &DataFile, limits: &FoldLimits) -> u64 {
    let live_bytes = file.size_bytes * file.live_rows() / file.rows.len();
    (file.live_rows() * FULL_SIZE)
        .div_ceil(limits.parquet_file_rows)
        .max((live_bytes * FULL_SIZE).div_ceil(FILE_BYTES as u64))
}

/// Whether a reader that knows only the layout's types, and takes an absent column for NULL, would misread it.
fn is_outdated(file: &DataFile, layout: &TableLayout) -> bool {
    layout.columns.iter().any(|column| match file.column(column.id) {
        Some(stored) => stored.kind != column.kind,
        None => column.missing.is_some(),
    })
}

/// An enum that has only gained labels needs no rewrite.
fn take_new_labels(file: &mut Arc<DataFile>, layout: &TableLayout) {
    for column in &layout.columns {
        if let CellKind::Label(new) = &column.kind
            && let Some(index) = file.columns.iter().position(|stored| stored.id == column.id && !stored.has_escapes)
            && let CellKind::Label(old) = &file.columns[index].kind
            && old != new
            && old.iter().all(|label| new.contains(label))
        {
            Arc::make_mut(file).columns[index].kind = column.kind.clone();
        }
    }
}
