//! The folder that holds the log, as a trait so that tests can lose power at any step.

mod local;
#[cfg(target_os = "linux")]
mod ring;

use std::io;

use async_trait::async_trait;

pub use local::LocalDisk;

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
    const UNFINISHED: &str = "unfinished";
    if let Err(error) = disk.create(UNFINISHED, contents).await {
        // On a full disk, give back the little that was left.
        disk.remove(UNFINISHED).await.ok();
        return Err(error);
    }
    disk.rename(UNFINISHED, name).await?;
    disk.sync_names().await
}
