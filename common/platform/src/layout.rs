//! Where each kind of object lives in the bucket. Numbers that are listed are padded, so that names sort by them.

use object_store::path::Path;
use tarn_format::{DatabaseId, Epoch, Lsn, RunId, TenantId};
use uuid::Uuid;

/// A folder of objects that are named by consecutive numbers.
#[derive(Clone, Copy, Debug)]
pub struct Series(&'static str);

/// One claim for each deployment that has started from the bucket alone.
pub const INCARNATIONS: Series = Series("incarnations");
/// The log's archive, which all databases share.
pub const ARCHIVE: Series = Series("log/archive");
/// Summaries of the archive up to the object of the same number.
pub const ARCHIVE_INDEXES: Series = Series("log/index");
/// The voters of a replicated log's first group. The newest counts.
pub const ROSTERS: Series = Series("log/voters");

impl Series {
    pub fn folder(self) -> Path {
        self.0.into()
    }

    pub fn object(self, number: u64) -> Path {
        format!("{}/{number:020}", self.0).into()
    }
}

/// The records that the log's lanes have uploaded.
pub fn parcels() -> Path {
    "log/parcels".into()
}

pub fn heartbeat() -> Path {
    "heartbeat".into()
}

/// Written only to learn the time on the bucket's clock.
pub fn clock_probe() -> Path {
    "clock".into()
}

/// Every tenant's chunks of blobs.
pub fn all_blobs() -> Path {
    "blobs".into()
}

/// Each object in it is named by its SHA-256, in hexadecimal.
pub fn blobs(tenant: TenantId) -> Path {
    all_blobs().join(tenant.to_string())
}

pub fn blob_chunk(tenant: TenantId, sha256: &[u8]) -> Path {
    blobs(tenant).join(hex::encode(sha256))
}

/// Everything that belongs to one database.
pub fn database(database: DatabaseId) -> Path {
    format!("databases/{database}").into()
}

/// The database whose folder a path is in.
pub fn parse_database(path: &Path) -> Option<DatabaseId> {
    path.as_ref().strip_prefix("databases/")?.split('/').next()?.parse().ok().map(DatabaseId)
}

/// The root of a database's SlateDB.
pub fn base(id: DatabaseId) -> Path {
    database(id).join("base")
}

pub fn wake(id: DatabaseId, checkpoint: Uuid) -> Path {
    database(id).join("wake").join(checkpoint.to_string())
}

pub fn history(id: DatabaseId) -> Path {
    database(id).join("log")
}

pub fn runs(id: DatabaseId) -> Path {
    database(id).join("runs")
}

pub fn run(id: DatabaseId, run: RunId) -> Path {
    runs(id).join(format!("{}-{}-{}", run.epoch.incarnation, run.epoch.counter, run.sequence))
}

pub fn run_marks(id: DatabaseId) -> Path {
    database(id).join("committed-runs")
}

pub fn run_mark(id: DatabaseId, lsn: Lsn, run: RunId) -> Path {
    run_marks(id).join(format!("{lsn}-{}-{}-{}", run.epoch.incarnation, run.epoch.counter, run.sequence))
}

pub fn parse_run(path: &Path) -> Option<RunId> {
    let [incarnation, counter, sequence] = numbers(path)?;
    Some(RunId { epoch: Epoch { incarnation, counter }, sequence })
}

/// For other tools: which folder each database's name stands for.
pub fn database_index() -> Path {
    "databases.json".into()
}

/// For other tools: which folder each table's name stands for.
pub fn table_index(id: DatabaseId) -> Path {
    database(id).join("tables.json")
}

pub fn tables(id: DatabaseId) -> Path {
    database(id).join("tables")
}

/// The root of an Iceberg table.
pub fn table(id: DatabaseId, oid: u32) -> Path {
    tables(id).join(oid.to_string())
}

/// `written_for` is the LSN of the base that the fold was making.
pub fn parquet_file(id: DatabaseId, oid: u32, written_for: Lsn, file: Uuid) -> Path {
    table(id, oid).join("data").join(format!("{written_for}-{file}.parquet"))
}

pub fn iceberg_manifest(id: DatabaseId, oid: u32, written_for: Lsn, role: &str) -> Path {
    table(id, oid).join("metadata").join(format!("{written_for}-{role}.avro"))
}

pub fn iceberg_metadata(id: DatabaseId, oid: u32, written_for: Lsn) -> Path {
    table(id, oid).join("metadata").join(format!("v{written_for}.metadata.json"))
}

pub fn iceberg_version_hint(id: DatabaseId, oid: u32) -> Path {
    table(id, oid).join("metadata").join("version-hint.text")
}

/// The oid of the table that an object under [`tables`] belongs to.
pub fn parse_table(path: &Path) -> Option<u32> {
    path.parts().nth(3)?.as_ref().parse().ok()
}

/// The LSN in the name of an object under [`tables`]. Only the version hint has none.
pub fn parse_written_for(path: &Path) -> Option<Lsn> {
    let name = path.filename()?;
    name.strip_prefix('v').unwrap_or(name).split(['-', '.']).next()?.parse().ok().map(Lsn)
}

/// The numbers that make up an object's name, with dashes between them.
pub fn numbers<const COUNT: usize>(path: &Path) -> Option<[u64; COUNT]> {
    let parts = path.filename()?.split('-').map(|part| part.parse().ok());
    parts.collect::<Option<Vec<u64>>>()?.try_into().ok()
}
