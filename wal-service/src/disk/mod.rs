//! The folder that holds the log, as a trait so that tests can lose power at any step.

mod local;
#[cfg(target_os = "linux")]
mod ring;
mod shelf;

use std::io;

use async_trait::async_trait;

pub use local::LocalDisk;
pub(crate) use shelf::Shelf;

/// Writes start and end on multiples of this, so that a torn one cannot touch what was acknowledged before it.
pub(crate) const BLOCK_BYTES: usize = 4096;

/// Changes to names are durable only after `sync_names`.
#[async_trait]
pub trait Disk: Send + Sync {
    async fn list(&self) -> io::Result<Vec<String>>;

    /// Reads a whole file and makes sure that what was read is durable, which a killed writer may not have.
    async fn read(&self, name: &str) -> io::Result<Vec<u8>>;

    /// Creates or replaces a file, and syncs its contents.
    async fn create(&self, name: &str, contents: Vec<u8>) -> io::Result<()>;

    async fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>>;

    async fn rename(&self, from: &str, to: &str) -> io::Result<()>;

    async fn remove(&self, name: &str) -> io::Result<()>;

    async fn sync_names(&self) -> io::Result<()>;
}

#[async_trait]
pub trait DiskFile: Send {
    /// Overwrites whole blocks inside the file, and returns once they would survive a power cut.
    async fn write_and_sync(&mut self, offset: u64, blocks: &[u8]) -> io::Result<()>;
}

/// Creates a file that after a crash is either whole or absent.
pub(crate) async fn create_whole(disk: &dyn Disk, name: &str, contents: Vec<u8>) -> io::Result<()> {
    // One name for each kind of file: different kinds are made at once, and crashes must not pile up leftovers.
    let unfinished = &format!("unfinished-{}", name.rsplit('.').next().unwrap_or(name));
    if let Err(error) = disk.create(unfinished, contents).await {
        // On a full disk, give back the little that was left.
        disk.remove(unfinished).await.ok();
        return Err(error);
    }
    disk.rename(unfinished, name).await?;
    disk.sync_names().await
}

#[cfg(test)]
mod creation {
    use super::*;

    #[tokio::test]
    async fn files_that_are_made_at_once_keep_their_own_contents() {
        let folder = tempfile::tempdir().unwrap();
        let (disk, names) = (LocalDisk::new(folder.path()).unwrap(), ["2.log", "group"]);
        futures::future::try_join_all(names.map(|name| create_whole(&disk, name, name.into()))).await.unwrap();
        assert!(names.iter().all(|name| std::fs::read_to_string(folder.path().join(name)).unwrap() == *name));
    }
}
