//! Ids, log records, and key and row encodings.

pub mod backup;
pub mod change;
mod envelope;
mod error;
mod ids;
pub mod key;
mod publication;
pub mod record;
pub mod row;
pub mod run;
mod table_layout;

pub use envelope::Versioned;
pub use error::FormatError;
pub use ids::{DatabaseId, Epoch, Generation, Lsn, RowId, RunId, StorageId, TenantId};
pub use key::{Direction, KeyRange};
pub use publication::Publication;
pub use record::{Item, Record, RecordBuilder};
pub use table_layout::{CellKind, Clustering, ColumnLayout, TableLayout};
