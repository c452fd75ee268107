//! Which files hold a table's rows in a base: one key that says the table has Parquet, and then one for each file.

use std::ops::Bound;
use std::sync::Arc;

use object_store::path::Path;
use roaring::{RoaringBitmap, RoaringTreemap};
use serde::{Deserialize, Serialize};
use tarn_format::{CellKind, DatabaseId, Direction, KeyRange, Lsn, StorageId, Versioned, key};
use tarn_platform::{Base, BucketError, layout};
use uuid::Uuid;

const KEY_SUFFIX: &[u8] = b"listing/";

/// What a base lists for one table. Every row of the table in that base is at exactly one live position of one file.
#[derive(Clone, Debug, Default)]
pub struct Listing {
    pub files: Vec<Arc<DataFile>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DataFile {
    /// Whose folder it is in: a branch lists its parent's files.
    pub database: DatabaseId,
    /// The table's oid.
    pub table: u32,
    /// The LSN of the base that the fold was making.
    pub written_for: Lsn,
    /// Unique everywhere; the bytes behind it never change.
    pub id: Uuid,
    pub size_bytes: u64,
    /// The size of its rows in their stored form.
    pub row_bytes: u64,
    pub footer_bytes: u32,
    pub footer_checksum: u32,
    /// The period of all its rows, if the table is clustered and their time is not NULL.
    pub period: Option<i64>,
    /// The ids of all its rows. Rows are in ascending order of id, so the row at position p has id `rows.select(p)`.
    pub rows: RoaringTreemap,
    /// The *positions*, from 0, of rows that have since been changed or deleted.
    pub stale: RoaringBitmap,
    /// The stale positions, as Iceberg readers learn them.
    pub deletes: Option<DeleteFile>,
    /// By ascending id. A column of the table that is not here has its `missing` value in every row.
    pub columns: Vec<FileColumn>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileColumn {
    pub id: u16,
    /// In a published base, it is the kind that the table's layout has for the column.
    pub kind: CellKind,
    /// Escaped cells count too.
    pub nulls: u64,
    /// The least and greatest value as Arrow holds them, for the integer, decimal, date and time kinds. `None` for
    /// other kinds, or if all are NULL.
    pub range: Option<(i128, i128)>,
    /// Some cell does not fit the kind, such as NaN in a decimal. It is NULL here, and whole in the escape column.
    pub has_escapes: bool,
}

/// An Iceberg position delete file. Tarn never reads it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeleteFile {
    pub path: String,
    pub size_bytes: u64,
    pub positions: u64,
}

impl Versioned for DataFile {
    const MAGIC: [u8; 4] = *b"TFIL";
    const VERSION: u8 = 1;
    const WHAT: &'static str = "the listing of a Parquet file";
}

impl Listing {
    /// `None` if this base keeps no Parquet for the table.
    pub async fn load(base: &dyn Base, storage: StorageId) -> Result<Option<Listing>, BucketError> {
        let marker = Self::key(storage);
        let (start, end) = (Bound::Included(marker.clone().into()), Bound::Excluded(Self::key(storage.next()).into()));
        let mut scan = base.scan(KeyRange { start, end }, Direction::Forward).await?;
        let (mut is_listed, mut files) = (false, Vec::new());
        while let batch = scan.next_batch(256).await?
            && !batch.is_empty()
        {
            for (key, value) in batch {
                if key == marker {
                    is_listed = true;
                } else {
                    files.push(Arc::new(DataFile::unseal(&value)?));
                }
            }
        }
        files.sort_by_key(|file| file.rows.min());
        Ok(is_listed.then_some(Listing { files }))
    }

    /// Present, with an empty value, if the table has Parquet. Its files' keys start with it.
    pub fn key(storage: StorageId) -> Vec<u8> {
        key::join(StorageId::BASE_METADATA, &[KEY_SUFFIX, &key::prefix(storage)].concat())
    }
}

impl DataFile {
    pub fn path(&self) -> Path {
        layout::parquet_file(self.database, self.table, self.written_for, self.id)
    }

    pub fn key(&self, storage: StorageId) -> Vec<u8> {
        [&Listing::key(storage)[..], self.id.as_bytes()].concat()
    }

    pub fn live_rows(&self) -> u64 {
        self.rows.len() - self.stale.len()
    }

    /// Where the row is, be it live or stale.
    pub fn position(&self, row: u64) -> Option<u32> {
        self.rows.contains(row).then(|| (self.rows.rank(row) - 1) as u32)
    }

    pub fn column(&self, id: u16) -> Option<&FileColumn> {
        self.columns.binary_search_by_key(&id, |column| column.id).ok().map(|found| &self.columns[found])
    }
}
