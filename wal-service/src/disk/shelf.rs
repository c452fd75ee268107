//! One replica's part of a folder: the files whose names start with its number.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use async_trait::async_trait;

use super::{Disk, DiskFile};

const PREFIX: &str = "replica";

#[derive(Clone)]
pub(crate) struct Shelf {
    pub folder: Arc<dyn Disk>,
    pub number: u64,
}

impl Shelf {
    pub(crate) async fn numbers_in(folder: &dyn Disk) -> io::Result<BTreeSet<u64>> {
        let number = |name: &String| name.strip_prefix(PREFIX)?.split_once('-')?.0.parse().ok();
        Ok(folder.list().await?.iter().filter_map(number).collect())
    }

    /// A file's name in the folder.
    pub(crate) fn full(&self, name: &str) -> String {
        format!("{PREFIX}{}-{name}", self.number)
    }
}

#[async_trait]
impl Disk for Shelf {
    async fn list(&self) -> io::Result<Vec<String>> {
        let (names, prefix) = (self.folder.list().await?, self.full(""));
        Ok(names.iter().filter_map(|name| name.strip_prefix(&prefix)).map(str::to_owned).collect())
    }

    async fn read(&self, name: &str) -> io::Result<Vec<u8>> {
        self.folder.read(&self.full(name)).await
    }

    async fn create(&self, name: &str, contents: Vec<u8>) -> io::Result<()> {
        self.folder.create(&self.full(name), contents).await
    }

    async fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        self.folder.open(&self.full(name)).await
    }

    async fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.folder.rename(&self.full(from), &self.full(to)).await
    }

    async fn remove(&self, name: &str) -> io::Result<()> {
        self.folder.remove(&self.full(name)).await
    }

    async fn sync_names(&self) -> io::Result<()> {
        self.folder.sync_names().await
    }
}
