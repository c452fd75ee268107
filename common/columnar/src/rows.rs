//! Puts stored rows together again from files, for merges and for tables that have no other copy.
//!
//! Any number of files may interleave, so a scan does not keep a row group of each open. It picks the next *window* of
//! row ids from the listing alone, and then visits the groups that hold them one at a time. Groups are decoded and
//! cached in *slices*, small enough for one of every interleaved file to fit in the cache.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{DefaultHashBuilder, OptionsBuilder, Weighter};
use tarn_format::row::{RowReader, RowWriter};
use tarn_format::{Direction, FormatError};
use tarn_platform::{Bucket, BucketError};
use uuid::Uuid;

use crate::writer::{GROUP_BYTES, GROUP_ROWS, PAGE_ROWS, SLOT_BYTES, find_cell};
use crate::{DataFile, ParquetFile, write_cell};

const MAX_WINDOW_ROWS: usize = 1 << 18;
/// By the average size of each file's rows.
const MAX_WINDOW_BYTES: u64 = 16 << 20;
const MAX_SLICES: usize = 256;
const WINDOW_GROWTH: usize = 4;
const CONCURRENT_COLUMNS: usize = 16;
/// Of the cache, one byte in this many is for footers.
const BYTES_PER_FOOTER_BYTE: u64 = 16;
const ROWS_BETWEEN_YIELDS: usize = 8192;

/// Reads rows through a bounded cache of decoded slices. Readers never wait for each other's reads, as a suspended one
/// may not be polled again.
pub struct RowFetcher {
    bucket: Bucket,
    cache_bytes: u64,
    files: Cache<Uuid, Arc<ParquetFile>, ByMemory>,
    slices: Cache<(Uuid, Range<u32>), Arc<Slice>, ByMemory>,
}

/// Consecutive rows of one row group.
struct Slice {
    positions: Range<u32>,
    columns: Vec<ArrayRef>,
    escapes: Option<ArrayRef>,
}

/// The live rows of some of a table's files.
pub struct FileRows {
    fetcher: Arc<RowFetcher>,
    files: Vec<Arc<DataFile>>,
    /// Into how many slices a group must be cut, at the least.
    slices_per_group: usize,
}

/// Rows in order of id.
pub struct RowScan {
    rows: Arc<FileRows>,
    direction: Direction,
    /// The ids past the last window.
    remaining: Option<RangeInclusive<u64>>,
    window_rows: usize,
    window: std::vec::IntoIter<(u64, Bytes)>,
}

/// Where a live row is.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    file: usize,
    position: u32,
    id: u64,
}

impl RowFetcher {
    pub fn new(bucket: Bucket, cache_bytes: u64) -> Arc<Self> {
        let footer_bytes = cache_bytes / BYTES_PER_FOOTER_BYTE;
        Arc::new(Self { bucket, cache_bytes, files: cache(footer_bytes), slices: cache(cache_bytes - footer_bytes) })
    }

    pub fn rows_of(self: &Arc<Self>, files: Vec<Arc<DataFile>>) -> Arc<FileRows> {
        let slices = (interleaved_bytes(&files) * 2).div_ceil(self.cache_bytes.max(1)).next_power_of_two();
        Arc::new(FileRows { fetcher: self.clone(), files, slices_per_group: (slices as usize).min(MAX_SLICES) })
    }
}

/// Roughly the most that it takes to hold, decoded, one row group of every file that spans some row id.
fn interleaved_bytes(files: &[Arc<DataFile>]) -> u64 {
    let mut edges = Vec::new();
    for file in files {
        let row_bytes = file.row_bytes.div_ceil(file.rows.len());
        let rows = file.rows.len().min(GROUP_ROWS as u64).min((GROUP_BYTES as u64).div_ceil(row_bytes));
        let bytes = rows * (row_bytes + (file.columns.len() * SLOT_BYTES) as u64);
        edges.extend([(file.rows.min(), false, bytes), (file.rows.max(), true, bytes)]);
    }
    edges.sort_unstable();
    let totals = edges.into_iter().scan(0, |total, (_, is_end, bytes)| {
        *total = if is_end { *total - bytes } else { *total + bytes };
        Some(*total)
    });
    totals.max().unwrap_or(0)
}

impl FileRows {
    pub async fn get(&self, id: u64) -> Result<Option<Bytes>, BucketError> {
        let live_position = |file: &DataFile| file.position(id).filter(|position| !file.stale.contains(*position));
        let Some((file, position)) = self.files.iter().find_map(|file| Some((file, live_position(file)?))) else {
            return Ok(None);
        };
        let mut row = Vec::new();
        self.slice(file, position, PAGE_ROWS).await?.write_row(file, position, &mut row)?;
        Ok(Some(row.into()))
    }

    pub fn scan(self: Arc<Self>, ids: RangeInclusive<u64>, direction: Direction) -> RowScan {
        let remaining = (!ids.is_empty()).then_some(ids);
        RowScan { rows: self, direction, remaining, window_rows: 0, window: Default::default() }
    }

    /// The rows at these places, in the same order.
    async fn fetch(&self, places: &[Place], slice_rows: usize) -> Result<Vec<(u64, Bytes)>, BucketError> {
        let mut visits: Vec<_> = (0..places.len()).collect();
        visits.sort_unstable_by_key(|visit| places[*visit]);
        let (mut bytes, mut extents) = (Vec::new(), vec![0..0; places.len()]);
        let mut open = None::<(usize, Arc<Slice>)>;
        for (count, visit) in (1..).zip(visits) {
            let Place { file, position, .. } = places[visit];
            let slice = match &mut open {
                Some((of, slice)) if *of == file && slice.positions.contains(&position) => slice,
                other => &other.insert((file, self.slice(&self.files[file], position, slice_rows).await?)).1,
            };
            let start = bytes.len();
            slice.write_row(&self.files[file], position, &mut bytes)?;
            extents[visit] = start..bytes.len();
            if count % ROWS_BETWEEN_YIELDS == 0 {
                tokio::task::yield_now().await;
            }
        }
        let bytes = Bytes::from(bytes);
        Ok(places.iter().zip(extents).map(|(place, extent)| (place.id, bytes.slice(extent))).collect())
    }

    /// The slice that holds a position.
    async fn slice(&self, listed: &DataFile, position: u32, max_rows: usize) -> Result<Arc<Slice>, BucketError> {
        let RowFetcher { bucket, files, slices, .. } = &*self.fetcher;
        let file = match files.get(&listed.id) {
            Some(file) => file,
            None => {
                let file = Arc::new(ParquetFile::open(bucket, listed).await?);
                files.insert(listed.id, file.clone());
                file
            }
        };
        let number = file.groups().partition_point(|group| group.end <= position);
        let group = file.groups().get(number).ok_or(FormatError::Damaged { what: "a Parquet file" })?;
        let length = group.len().div_ceil(self.slices_per_group).min(max_rows) as u32;
        let start = position - (position - group.start) % length;
        let positions = start..group.end.min(start + length);
        let key = (listed.id, positions.clone());
        if let Some(slice) = slices.get(&key) {
            return Ok(slice);
        }

        let reads: Vec<_> =
            listed.columns.iter().map(|column| file.column_at(number, column.id, positions.clone())).collect();
        let own_memory = |array| if positions == *group { array } else { compact(array) };
        let columns = stream::iter(reads).buffered(CONCURRENT_COLUMNS).map_ok(own_memory).try_collect().await?;
        let has_escapes = listed.columns.iter().any(|column| column.has_escapes);
        let escapes =
            if has_escapes { Some(own_memory(file.escapes_at(number, positions.clone()).await?)) } else { None };
        let slice = Arc::new(Slice { positions, columns, escapes });
        slices.insert(key, slice.clone());
        Ok(slice)
    }
}

/// Views hold on to whole pages and dictionaries.
fn compact(array: ArrayRef) -> ArrayRef {
    match (array.as_string_view_opt(), array.as_binary_view_opt()) {
        (Some(strings), _) => Arc::new(strings.gc()),
        (_, Some(bytes)) => Arc::new(bytes.gc()),
        _ => array,
    }
}

impl Slice {
    fn write_row(&self, file: &DataFile, position: u32, out: &mut Vec<u8>) -> Result<(), FormatError> {
        const DAMAGED: FormatError = FormatError::Damaged { what: "the escape column of a Parquet file" };
        let at = (position - self.positions.start) as usize;
        let escapes = self.escapes.as_ref().filter(|escapes| escapes.is_valid(at));
        let escaped = escapes.map(|escapes| RowReader::new(escapes.as_binary_view().value(at)).or(Err(DAMAGED)));
        let escaped = escaped.transpose()?;
        let mut row = RowWriter::new(out);
        for (column, array) in file.columns.iter().zip(&self.columns) {
            if array.is_valid(at) {
                let mut outcome = Ok(());
                row.push_with(column.id, |out| outcome = write_cell(&column.kind, &**array, at, out));
                outcome?;
            } else if let Some(mut cells) = escaped.clone() {
                row.push(column.id, find_cell(&mut cells, column.id).ok_or(DAMAGED)?.flatten());
            } else {
                row.push(column.id, None);
            }
        }
        Ok(())
    }
}

impl RowScan {
    /// The next ids and rows: at most `max_rows`, and none only at the end. After an error it may be called again.
    pub async fn next_batch(&mut self, max_rows: usize) -> Result<Vec<(u64, Bytes)>, BucketError> {
        let max_rows = max_rows.max(1);
        if self.window.len() == 0
            && let Some(ids) = self.remaining.clone()
        {
            // Most scans stop after a few rows, so windows start small.
            self.window_rows = (self.window_rows * WINDOW_GROWTH).max(max_rows).min(MAX_WINDOW_ROWS);
            let places = self.next_places(&ids);
            let slice_rows = if self.window_rows > PAGE_ROWS { GROUP_ROWS } else { PAGE_ROWS };
            self.window = self.rows.fetch(&places, slice_rows).await?.into_iter();
            self.remaining = places.last().and_then(|last| match self.direction {
                Direction::Forward => (last.id < *ids.end()).then(|| last.id + 1..=*ids.end()),
                Direction::Backward => (last.id > *ids.start()).then(|| *ids.start()..=last.id - 1),
            });
        }
        Ok(self.window.by_ref().take(max_rows).collect())
    }

    fn next_places(&self, ids: &RangeInclusive<u64>) -> Vec<Place> {
        let (files, direction) = (&self.rows.files, self.direction);
        let order = |id: u64| Reverse(if direction == Direction::Forward { id } else { !id });
        let mut sources: Vec<_> = files.iter().map(|file| live_rows(file, ids.clone(), direction)).collect();
        let row_bytes: Vec<_> = files.iter().map(|file| file.row_bytes / file.rows.len()).collect();
        let mut advance = |file: usize| {
            let (id, position) = sources[file].next()?;
            Some((order(id), Place { file, position, id }))
        };
        let mut heads: BinaryHeap<_> = (0..files.len()).filter_map(&mut advance).collect();
        let (mut places, mut window_bytes) = (Vec::new(), 0);
        while places.len() < self.window_rows
            && window_bytes < MAX_WINDOW_BYTES
            && let Some((_, place)) = heads.pop()
        {
            window_bytes += row_bytes[place.file];
            places.push(place);
            heads.extend(advance(place.file));
        }
        places
    }
}

/// Ids and positions.
fn live_rows(file: &DataFile, ids: RangeInclusive<u64>, direction: Direction) -> impl Iterator<Item = (u64, u32)> {
    let rows_before = ids.start().checked_sub(1).map_or(0, |previous| file.rows.rank(previous));
    let mut positions = rows_before as u32..file.rows.rank(*ids.end()) as u32;
    let mut rows = file.rows.iter();
    match direction {
        Direction::Forward => rows.advance_to(*ids.start()),
        Direction::Backward => rows.advance_back_to(*ids.end()),
    }
    let all = std::iter::from_fn(move || match direction {
        Direction::Forward => rows.next().zip(positions.next()),
        Direction::Backward => rows.next_back().zip(positions.next_back()),
    });
    all.filter(|(_, position)| !file.stale.contains(*position))
}

#[derive(Clone)]
struct ByMemory;

impl Weighter<Uuid, Arc<ParquetFile>> for ByMemory {
    fn weight(&self, _: &Uuid, file: &Arc<ParquetFile>) -> u64 {
        file.memory_bytes() as u64
    }
}

impl Weighter<(Uuid, Range<u32>), Arc<Slice>> for ByMemory {
    fn weight(&self, _: &(Uuid, Range<u32>), slice: &Arc<Slice>) -> u64 {
        let arrays = slice.columns.iter().chain(&slice.escapes);
        (size_of::<Slice>() + arrays.map(|array| array.get_array_memory_size()).sum::<usize>()) as u64
    }
}

fn cache<K: Eq + std::hash::Hash, V: Clone>(capacity_bytes: u64) -> Cache<K, V, ByMemory>
where
    ByMemory: Weighter<K, V>,
{
    // One shard, as nothing larger than a shard is ever kept.
    let options =
        OptionsBuilder::new().shards(1).estimated_items_capacity(8192).weight_capacity(capacity_bytes).build();
    let options = options.expect("the options are complete");
    Cache::with_options(options, ByMemory, DefaultHashBuilder::default(), DefaultLifecycle::default())
}
