//! A table as one snapshot shows it: the live positions of its Parquet files, less the rows that have changed since
//! the base, plus the *fresh* versions of those. A table without Parquet is all fresh rows.

mod chunk;
mod fresh;
mod scan;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use quick_cache::Weighter;
use quick_cache::sync::Cache;
use roaring::RoaringBitmap;
pub use scan::{rows_in_files, scan};
use serde::{Deserialize, Serialize};
use tarn_columnar::{DataFile, ParquetFile};
use tarn_exec::analytics::{ScanReport, Table, TableColumn};
use tarn_format::{CellKind, ColumnLayout, DatabaseId, StorageId};
use tarn_platform::fair::{FairCache, Share};
use tarn_platform::{Bucket, count_requests};
use tarn_sql::catalog::Catalog;
use tarn_sql::expr::Slot;
use tarn_txn::View;
use tarn_types::{Result, Type, oid};
use uuid::Uuid;

use self::chunk::{Chunk, from_stored};
use self::fresh::Fresh;
use crate::error::from_bucket;
use crate::form::{Bounds, Form, Unit};

/// No column has this id, so it stands for the row id.
const ROW_ID: u16 = 0;
const MIN_SHARD_BYTES: usize = 128 << 20;

pub struct Caches {
    pub bucket: Bucket,
    footers: Cache<Uuid, Arc<ParquetFile>, Size>,
    /// By file and row group.
    chunks: FairCache<(Uuid, usize, Decoding), Arc<Chunk>>,
    /// Only a table's newest, which the next query is the likeliest to want.
    fresh: Cache<(DatabaseId, StorageId), Arc<Fresh>, Size>,
}

#[derive(Clone)]
struct Size;

trait Weight {
    fn bytes(&self) -> usize;
}

impl Weight for ParquetFile {
    fn bytes(&self) -> usize {
        self.memory_bytes()
    }
}

impl<K, V: Weight> Weighter<K, Arc<V>> for Size {
    fn weight(&self, _: &K, value: &Arc<V>) -> u64 {
        value.bytes() as u64 + 256
    }
}

impl Caches {
    pub fn new(bucket: Bucket, bytes: u64) -> Self {
        /// With so few entries expected, a cache is not split into shards, each of which would refuse a large entry.
        const FEW: usize = 32;
        let (footer_bytes, fresh_bytes) = (bytes / 16, bytes / 4);
        let chunk_bytes = bytes - footer_bytes - fresh_bytes;
        Self {
            bucket,
            footers: Cache::with_weighter(FEW, footer_bytes, Size),
            chunks: FairCache::new(chunk_bytes as usize, MIN_SHARD_BYTES),
            fresh: Cache::with_weighter(FEW, fresh_bytes, Size),
        }
    }
}

/// Everything that a column's decoded form depends on.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Decoding {
    id: u16,
    ty: (u32, i32),
    missing: Option<Vec<u8>>,
    /// Zero if the type is built in.
    catalog_version: u64,
}

struct Column {
    slot: Slot,
    ty: Type,
    layout: ColumnLayout,
    /// Its bounds hold for the whole snapshot.
    form: Form,
    decoding: Decoding,
    fresh: Arc<[Arc<Chunk>]>,
}

pub struct Snapshot {
    columns: Vec<Column>,
    fresh: Arc<Fresh>,
    pub report: Arc<ScanReport>,
    caches: Arc<Caches>,
    share: Share,
}

/// What another node needs to read a snapshot's files. The fresh rows stay here.
#[derive(Serialize, Deserialize)]
pub struct Outline {
    columns: Vec<(Slot, Type, ColumnLayout, Form)>,
    files: Vec<(Arc<DataFile>, RoaringBitmap)>,
}

impl Snapshot {
    /// Runs on the statement's fiber. `None` if the fresh rows take more than `room_bytes`, or a value has no form.
    pub fn take(
        table: Table,
        view: &View,
        catalog: &Catalog,
        caches: &Arc<Caches>,
        room_bytes: usize,
    ) -> Result<Option<Self>> {
        let Some(fresh) = Fresh::read(view, table.storage, caches, room_bytes)? else { return Ok(None) };
        let row_id = table.row_id.map(|slot| {
            let (name, kind) = (String::new(), CellKind::Int64);
            let layout = ColumnLayout { id: ROW_ID, name, kind, missing: None, wants_bloom_filter: false };
            TableColumn { slot, ty: Type::of(oid::INT8), layout }
        });
        let mut columns = Vec::new();
        for column in table.columns.into_iter().chain(row_id) {
            let Some(column) = Column::new(column, &fresh, catalog)? else { return Ok(None) };
            columns.push(column);
        }
        let share = view.transaction().database().share();
        Ok(Some(Self { columns, fresh, report: table.report, caches: caches.clone(), share }))
    }

    pub fn outline(&self) -> Outline {
        let columns = self.columns.iter().map(|column| (column.slot, column.ty, column.layout.clone(), column.form));
        Outline { columns: columns.collect(), files: self.fresh.files.clone() }
    }

    pub fn of(Outline { columns, files }: Outline, catalog: &Catalog, caches: &Arc<Caches>, share: Share) -> Self {
        let column = |(slot, ty, layout, form)| Column::bare(TableColumn { slot, ty, layout }, form, catalog);
        let (columns, fresh) = (columns.into_iter().map(column).collect(), Arc::new(Fresh::none(files)));
        Self { columns, fresh, report: Arc::default(), caches: caches.clone(), share }
    }

    async fn open(&self, file: &DataFile) -> Result<Arc<ParquetFile>> {
        let opening = async { ParquetFile::open(&self.caches.bucket.for_tenant(self.share), file).await.map(Arc::new) };
        let opened = self.caches.footers.get_or_insert_async(&file.id, opening);
        count_requests(&self.report.bucket_requests, opened).await.map_err(from_bucket)
    }

    fn is_cached(&self, file: &DataFile, group: usize, column: &Column) -> bool {
        self.caches.chunks.contains(&(file.id, group, column.decoding.clone()))
    }

    async fn chunk(
        &self,
        file: &DataFile,
        parquet: &ParquetFile,
        group: usize,
        column: &Column,
        catalog: &Catalog,
    ) -> Result<Arc<Chunk>> {
        let key = (file.id, group, column.decoding.clone());
        if let Some(chunk) = self.caches.chunks.get(&key) {
            self.report.cache_hits.fetch_add(1, Ordering::Relaxed);
            return Ok(chunk);
        }
        self.report.cache_misses.fetch_add(1, Ordering::Relaxed);
        let positions = &parquet.groups()[group];
        let chunk = Arc::new(match file.column(column.layout.id) {
            _ if column.layout.id == ROW_ID => {
                Chunk::of_ids(file.rows.iter().skip(positions.start as usize).take(positions.len()))
            }
            Some(stored) => {
                let array = count_requests(&self.report.bucket_requests, parquet.column(group, stored.id)).await;
                Chunk::of_array(array.map_err(from_bucket)?, &stored.kind, column, catalog)?
            }
            None => {
                let cells = positions.clone().map(|_| Ok(column.layout.missing.as_deref()));
                Chunk::of_cells(cells, column, catalog)?.expect("the snapshot has tried this cell")
            }
        });
        self.caches.chunks.insert(self.share, key, chunk.clone(), Size.weight(&(), &chunk) as usize);
        Ok(chunk)
    }
}

impl Column {
    /// With no fresh rows.
    fn bare(TableColumn { slot, ty, layout }: TableColumn, form: Form, catalog: &Catalog) -> Self {
        let needs_catalog = matches!(layout.kind, CellKind::Label(_) | CellKind::Opaque);
        let decoding = Decoding {
            id: layout.id,
            ty: (ty.oid, ty.typmod),
            missing: layout.missing.clone(),
            catalog_version: if needs_catalog { catalog.version() } else { 0 },
        };
        Self { slot, ty, layout, form, decoding, fresh: Arc::default() }
    }

    fn new(column: TableColumn, fresh: &Fresh, catalog: &Catalog) -> Result<Option<Self>> {
        let TableColumn { ty, layout, .. } = &column;
        let form = match (&layout.kind, ty.oid) {
            (CellKind::Decimal { scale, .. }, _) => Form::Count(Unit::Decimal((*scale).into()), Bounds::default()),
            (CellKind::Label(_), _) => Form::Encoded { is_exact: true },
            (_, oid::BPCHAR) if ty.typmod >= 0 => Form::Padded(ty.typmod),
            _ => Form::of_type(ty.oid),
        };
        let mut column = Self::bare(column, form, catalog);
        let missing = Chunk::of_cells([Ok(column.layout.missing.as_deref())].into_iter(), &column, catalog)?;
        let (Some(missing), Some(chunks)) = (missing, fresh.chunks(&column, catalog)?) else { return Ok(None) };
        let mut all_bounds: Vec<Bounds> =
            chunks.iter().filter_map(|chunk| chunk.bounds).chain(missing.bounds).collect();
        for (file, _) in &fresh.files {
            match file.column(column.layout.id) {
                // The next fold rewrites a file of another kind. Until then, only whole cells can be taken from it.
                Some(stored) if stored.kind != column.layout.kind && !matches!(form, Form::Encoded { .. }) => {
                    return Ok(None);
                }
                Some(stored) if stored.has_escapes => return Ok(None),
                _ => all_bounds.extend(column.bounds_in(file)),
            }
        }
        if let Form::Count(_, bounds) = &mut column.form {
            *bounds = all_bounds.into_iter().reduce(Bounds::hull).unwrap_or_default();
        }
        Ok(Some(Self { fresh: chunks, ..column }))
    }

    /// `None` if the file does not tell.
    fn bounds_in(&self, file: &DataFile) -> Option<Bounds> {
        match self.layout.id {
            ROW_ID => Some(Bounds::new(file.rows.min()?.into(), file.rows.max()?.into())),
            id => self.stored_bounds(file.column(id)?.range),
        }
    }

    fn stored_bounds(&self, range: Option<(i128, i128)>) -> Option<Bounds> {
        let (Form::Count(unit, _), Some((least, most))) = (self.form, range) else { return None };
        Some(Bounds::new(from_stored(unit, least), from_stored(unit, most)))
    }
}
