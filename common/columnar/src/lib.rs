//! Tables as Parquet files: their format, their listing in a base, and reading them.
//!
//! A file gives back exactly the cells that went in. A cell that its column's type cannot hold is NULL there, and is
//! kept whole in the file's escape column. The listing holds the checksum of a file's footer, and the footer those of
//! everything else, so damage is an error and never a wrong answer.

mod bases;
mod cells;
mod file;
mod listing;
mod rows;
mod schema;
#[cfg(test)]
mod tests;
mod writer;

pub use bases::{ColumnarBases, ColumnarTables};
pub use cells::{ColumnBuilder, write_cell};
pub use file::ParquetFile;
pub use listing::{DataFile, DeleteFile, FileColumn, Listing};
pub use rows::{FileRows, RowFetcher, RowScan};
pub use schema::arrow_type;
pub use writer::{DELETED_PATH_FIELD, FileWriter, period_of, position_deletes};
