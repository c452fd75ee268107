//! The rows of a table that a snapshot does not take from Parquet, and the positions there that they replace.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use roaring::RoaringBitmap;
use tarn_columnar::{DataFile, Listing};
use tarn_format::row::{RowError, RowReader};
use tarn_format::{Generation, Lsn, StorageId, key};
use tarn_platform::fiber;
use tarn_sql::catalog::Catalog;
use tarn_txn::View;
use tarn_types::{Error, Result};

use super::chunk::Chunk;
use super::{Caches, Column, Decoding, ROW_ID, Weight};
use crate::error::from_bucket;

const CHUNK_ROWS: usize = 16_384;
const BYTES_PER_ID: usize = 16;

#[derive(Default)]
pub struct Fresh {
    generation: Option<Generation>,
    version: Option<Lsn>,
    has_parquet: bool,
    /// Each with the positions that the snapshot does not show.
    pub files: Vec<(Arc<DataFile>, RoaringBitmap)>,
    /// Each row's id, and where it ends in `bytes`.
    rows: Vec<(u64, usize)>,
    bytes: Vec<u8>,
    decoded: Mutex<HashMap<Decoding, Arc<[Arc<Chunk>]>>>,
}

impl Weight for Fresh {
    /// With room for the columns that will be decoded.
    fn bytes(&self) -> usize {
        let bitmaps = self.files.iter().map(|(file, dead)| file.rows.serialized_size() + 2 * dead.serialized_size());
        3 * self.bytes.len() + BYTES_PER_ID * self.rows.len() + bitmaps.sum::<usize>()
    }
}

impl Fresh {
    /// `None` if they take more than `room_bytes`.
    pub fn read(view: &View, storage: StorageId, caches: &Caches, room_bytes: usize) -> Result<Option<Arc<Self>>> {
        let folded = view.folded(storage);
        let (key, generation, version) = ((folded.database, storage), Some(folded.generation), folded.version);
        let cached = caches.fresh.get(&key).filter(|cached| cached.generation == generation && folded.base.is_some());
        let files: Option<Vec<Arc<DataFile>>> = match (cached, &folded.base) {
            (Some(cached), _) if cached.version == version => return Ok(Some(cached)),
            (Some(cached), _) => cached.has_parquet.then(|| cached.files.iter().map(|file| file.0.clone()).collect()),
            (None, Some(base)) => {
                let listing =
                    fiber::wait_interruptibly(Listing::load(&**base, storage)).map_err(tarn_txn::Error::from)?;
                view.check()?;
                listing.map_err(from_bucket)?.map(|listing| listing.files)
            }
            (None, None) => None,
        };
        let has_parquet = files.is_some();
        let mut cursor = if has_parquet { view.changes(storage) } else { view.scan_all(storage) };
        let (mut changed, mut rows, mut bytes) = (Vec::new(), Vec::new(), Vec::new());
        while let Some((key, row)) = cursor.next_write()? {
            let id =
                key::row_id(key).ok_or_else(|| err!(DATA_CORRUPTED, "a table holds a key that is not a row id"))?.0;
            changed.push(id);
            if let Some(row) = row {
                bytes.extend_from_slice(row);
                rows.push((id, bytes.len()));
            }
            if bytes.len() + BYTES_PER_ID * changed.len() > room_bytes {
                return Ok(None);
            }
        }
        let files = files.into_iter().flatten().map(|file| dead_positions(&file, &changed).map(|dead| (file, dead)));
        let files = files.collect::<Result<_>>()?;
        let fresh = Arc::new(Self { generation, version, has_parquet, files, rows, bytes, decoded: Mutex::default() });
        if version.is_some() {
            caches.fresh.insert(key, fresh.clone());
        }
        Ok(Some(fresh))
    }

    pub fn none(files: Vec<(Arc<DataFile>, RoaringBitmap)>) -> Self {
        Self { files, ..Self::default() }
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    /// How many rows each of a column's chunks has.
    pub fn chunk_sizes(&self) -> impl Iterator<Item = usize> {
        self.rows.chunks(CHUNK_ROWS).map(<[_]>::len)
    }

    /// `None` if a value does not fit the column's form.
    pub(super) fn chunks(&self, column: &Column, catalog: &Catalog) -> Result<Option<Arc<[Arc<Chunk>]>>> {
        if let Some(chunks) = self.decoded.lock().get(&column.decoding) {
            return Ok(Some(chunks.clone()));
        }
        let (mut chunks, mut start) = (Vec::new(), 0);
        for rows in self.rows.chunks(CHUNK_ROWS) {
            fiber::check_now().map_err(tarn_txn::Error::from)?;
            let cells = rows.iter().map(|&(_, end)| cell(&self.bytes[std::mem::replace(&mut start, end)..end], column));
            let chunk = match column.layout.id {
                ROW_ID => Some(Chunk::of_ids(rows.iter().map(|row| row.0))),
                _ => Chunk::of_cells(cells, column, catalog)?,
            };
            let Some(chunk) = chunk else { return Ok(None) };
            chunks.push(Arc::new(chunk));
        }
        let mut decoded = self.decoded.lock();
        decoded.retain(|other, _| other.id != column.decoding.id);
        Ok(Some(decoded.entry(column.decoding.clone()).or_insert(chunks.into()).clone()))
    }
}

/// `changed` is in ascending order.
fn dead_positions(file: &DataFile, changed: &[u64]) -> Result<RoaringBitmap> {
    let (mut dead, least, most) = (file.stale.clone(), file.rows.min(), file.rows.max());
    let candidates =
        changed[changed.partition_point(|id| Some(*id) < least)..].iter().take_while(|id| Some(**id) <= most);
    for id in candidates {
        fiber::check().map_err(tarn_txn::Error::from)?;
        dead.extend(file.position(*id));
    }
    Ok(dead)
}

fn cell<'a>(row: &'a [u8], column: &'a Column) -> Result<Option<&'a [u8]>> {
    let damaged = |cause: RowError| -> Error { err!(DATA_CORRUPTED, "could not read a row: {cause}") };
    for cell in RowReader::new(row).map_err(damaged)? {
        let (id, cell) = cell.map_err(damaged)?;
        if id == column.layout.id {
            return Ok(cell);
        }
    }
    Ok(column.layout.missing.as_deref())
}
