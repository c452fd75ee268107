//! Cuts a stream of rows into files: by size, and by period if the table is clustered.

use std::collections::BTreeMap;
use std::sync::Arc;

use tarn_columnar::{DataFile, FileWriter, period_of};
use tarn_format::TableLayout;
use tarn_platform::metrics;

use super::Fold;
use crate::StorageError;

/// A file ends with the row group that takes it past this, so it stays under 128 MiB unless single rows are huge.
pub(super) const FILE_BYTES: usize = 104 << 20;
/// When rows come in no order of time, the largest file is closed early to keep to this. Merging makes up for it.
const MAX_MEMORY_BYTES: usize = 128 << 20;

/// The open files of one table.
#[derive(Default)]
pub(super) struct Output {
    /// By period, each with its count of rows.
    writers: BTreeMap<Option<i64>, (FileWriter, u64)>,
    last_id: Option<u64>,
    memory_bytes: usize,
}

impl Output {
    /// Whether every row since the last [`Output::close`] has a lower id.
    pub(super) fn is_before(&self, id: u64) -> bool {
        self.last_id.is_none_or(|last| last < id)
    }

    pub(super) fn memory_bytes(&self) -> usize {
        self.memory_bytes
    }

    /// Until the next [`Output::close`], ids must ascend and the layout must stay. A file is added to `files` once it
    /// is in the bucket.
    pub(super) async fn push(
        &mut self,
        fold: &Fold,
        layout: &Arc<TableLayout>,
        id: u64,
        row: &[u8],
        files: &mut Vec<Arc<DataFile>>,
    ) -> Result<(), StorageError> {
        let period = period_of(layout, row);
        let (writer, rows) = self.writers.entry(period).or_insert_with(|| (FileWriter::new(layout.clone()), 0));
        if *rows > 0 {
            self.memory_bytes -= writer.memory_bytes();
        }
        writer.push(id, row).await?;
        *rows += 1;
        self.last_id = Some(id);
        self.memory_bytes += writer.memory_bytes();
        if *rows >= fold.limits.parquet_file_rows || writer.encoded_bytes() >= FILE_BYTES {
            files.push(Box::pin(self.close_file(fold, period)).await?);
        }
        while self.memory_bytes > MAX_MEMORY_BYTES && self.writers.len() > 1 {
            let largest = self.writers.iter().max_by_key(|(_, (writer, _))| writer.memory_bytes());
            let period = *largest.expect("there are writers").0;
            files.push(Box::pin(self.close_file(fold, period)).await?);
        }
        Ok(())
    }

    pub(super) async fn close(&mut self, fold: &Fold, files: &mut Vec<Arc<DataFile>>) -> Result<(), StorageError> {
        while let Some(period) = self.writers.keys().next().copied() {
            files.push(self.close_file(fold, period).await?);
        }
        self.last_id = None;
        Ok(())
    }

    async fn close_file(&mut self, fold: &Fold, period: Option<i64>) -> Result<Arc<DataFile>, StorageError> {
        let (writer, _) = self.writers.remove(&period).expect("the file is open");
        self.memory_bytes -= writer.memory_bytes();
        let (file, bytes) = writer.finish(fold.database, fold.lsn, period).await?;
        fold.bucket.put(&file.path(), bytes).await?;
        metrics::PARQUET_FILES_WRITTEN.add(1);
        metrics::PARQUET_WRITTEN_BYTES.add(file.size_bytes);
        Ok(Arc::new(file))
    }
}
