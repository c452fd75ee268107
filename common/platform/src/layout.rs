//! Where each kind of object lives in the bucket. Numbers that are listed are padded, so that names sort by them.

use object_store::path::Path;
use tarn_format::{DatabaseId, Epoch, RunId};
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

impl Series {
    pub fn folder(self) -> Path {
        self.0.into()
    }

    pub fn object(self, number: u64) -> Path {
        format!("{}/{number:020}", self.0).into()
    }
}

pub fn heartbeat() -> Path {
    "heartbeat".into()
}

/// Written only to learn the time on the bucket's clock.
pub fn clock_probe() -> Path {
    "clock".into()
}

/// Everything that belongs to one database.
pub fn database(database: DatabaseId) -> Path {
    format!("databases/{database}").into()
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

pub fn parse_run(path: &Path) -> Option<RunId> {
    let [incarnation, counter, sequence] = numbers(path)?;
    Some(RunId { epoch: Epoch { incarnation, counter }, sequence })
}

/// The numbers that make up an object's name, with dashes between them.
pub fn numbers<const COUNT: usize>(path: &Path) -> Option<[u64; COUNT]> {
    let parts = path.filename()?.split('-').map(|part| part.parse().ok());
    parts.collect::<Option<Vec<u64>>>()?.try_into().ok()
}
