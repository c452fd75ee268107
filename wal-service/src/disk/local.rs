//! The log's folder on a real file system.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;

use super::{Disk, DiskFile};

#[derive(Debug)]
pub struct LocalDisk {
    folder: PathBuf,
    uses_ring: AtomicBool,
}

impl LocalDisk {
    /// Creates the folder if it is missing.
    pub fn new(folder: &Path) -> io::Result<Self> {
        fs::create_dir_all(folder)?;
        let folder = folder.canonicalize()?;
        // The folder's own name must survive too, and so must those of any parents that were made with it.
        for readable in folder.ancestors().skip(1).filter_map(|parent| File::open(parent).ok()) {
            readable.sync_all().ok();
        }
        Ok(Self { folder, uses_ring: AtomicBool::new(true) })
    }

    /// Uses plain writes even where io_uring is available.
    pub fn without_io_uring(self) -> Self {
        Self { uses_ring: AtomicBool::new(false), ..self }
    }

    async fn blocking<T: Send + 'static>(
        &self,
        name: &str,
        work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let path = self.folder.join(name);
        let name_file =
            move |path: &Path, error: io::Error| io::Error::new(error.kind(), format!("{}: {error}", path.display()));
        tokio::task::spawn_blocking(move || work(&path).map_err(|error| name_file(&path, error))).await?
    }

    #[cfg(target_os = "linux")]
    fn open_direct(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(super::ring::RingFile::open(&self.folder.join(name))?))
    }

    #[cfg(not(target_os = "linux"))]
    fn open_direct(&self, _: &str) -> io::Result<Box<dyn DiskFile>> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

#[async_trait]
impl Disk for LocalDisk {
    async fn list(&self) -> io::Result<Vec<String>> {
        self.blocking("", |folder| {
            fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
        })
        .await
    }

    async fn read(&self, name: &str) -> io::Result<Vec<u8>> {
        self.blocking(name, |path| {
            let (mut file, mut contents) = (File::open(path)?, Vec::new());
            file.read_to_end(&mut contents)?;
            sync_and_uncache(&file)?;
            Ok(contents)
        })
        .await
    }

    async fn create(&self, name: &str, contents: Vec<u8>) -> io::Result<()> {
        self.blocking(name, move |path| {
            let mut file = File::create(path)?;
            file.write_all(&contents)?;
            sync_and_uncache(&file)
        })
        .await
    }

    async fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        if self.uses_ring.load(Ordering::Relaxed) {
            match self.open_direct(name) {
                Ok(file) => return Ok(file),
                Err(error) => {
                    tracing::warn!("io_uring or O_DIRECT was refused ({error}): the log uses plain synced writes")
                }
            }
            self.uses_ring.store(false, Ordering::Relaxed);
        }
        Ok(Box::new(PlainFile(File::options().write(true).open(self.folder.join(name))?)))
    }

    async fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let to = self.folder.join(to);
        self.blocking(from, |from| fs::rename(from, to)).await
    }

    async fn remove(&self, name: &str) -> io::Result<()> {
        self.blocking(name, |path| fs::remove_file(path)).await
    }

    async fn sync_names(&self) -> io::Result<()> {
        self.blocking("", |folder| File::open(folder)?.sync_all()).await
    }
}

/// A direct write to a page that is in the kernel's cache must first evict it, on a slow path.
fn sync_and_uncache(file: &File) -> io::Result<()> {
    file.sync_all()?;
    #[cfg(target_os = "linux")]
    // SAFETY: the descriptor is open, and the call takes no pointers. It is only advice, so it may fail.
    unsafe {
        libc::posix_fadvise(std::os::fd::AsRawFd::as_raw_fd(file), 0, 0, libc::POSIX_FADV_DONTNEED)
    };
    Ok(())
}

struct PlainFile(File);

#[async_trait]
impl DiskFile for PlainFile {
    /// Blocks the log's thread: handing the write to another would cost two more wake-ups for each commit.
    async fn write_and_sync(&mut self, offset: u64, blocks: &[u8]) -> io::Result<()> {
        self.0.write_all_at(blocks, offset)?;
        self.0.sync_data()
    }
}
