//! A temporary file of blocks of rows.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use tarn_types::{Error, Result, Value};

/// How much memory a block's rows take, about.
pub const BLOCK_BYTES: usize = 64 << 10;

pub type Block = Vec<Vec<Value>>;

#[derive(Clone, Copy)]
pub struct Extent {
    offset: u64,
    length: usize,
}

pub struct BlockFile {
    file: File,
    length: u64,
}

impl BlockFile {
    pub fn new(folder: &Path) -> Result<Self> {
        Ok(Self { file: tempfile::tempfile_in(folder).map_err(failed)?, length: 0 })
    }

    pub fn write(&mut self, rows: &[Vec<Value>]) -> Result<Extent> {
        let bytes =
            postcard::to_stdvec(rows).map_err(|cause| err!(INTERNAL_ERROR, "could not encode rows: {cause}"))?;
        self.file.write_all_at(&bytes, self.length).map_err(failed)?;
        let extent = Extent { offset: self.length, length: bytes.len() };
        self.length += bytes.len() as u64;
        Ok(extent)
    }

    pub fn read(&self, extent: Extent) -> Result<Block> {
        let mut bytes = vec![0; extent.length];
        self.file.read_exact_at(&mut bytes, extent.offset).map_err(failed)?;
        postcard::from_bytes(&bytes).map_err(|cause| err!(DATA_CORRUPTED, "a temporary file is damaged: {cause}"))
    }
}

fn failed(cause: std::io::Error) -> Error {
    match cause.kind() {
        std::io::ErrorKind::StorageFull => err!(DISK_FULL, "could not write to a temporary file: {cause}"),
        _ => err!(IO_ERROR, "could not use a temporary file: {cause}"),
    }
}
