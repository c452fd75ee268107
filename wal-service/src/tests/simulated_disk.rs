//! A disk that keeps only its promises: after a power cut, whatever was not synced may be lost, torn or garbled.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use rand::RngExt;
use rand::rngs::StdRng;

use crate::{Disk, DiskFile};

const SECTOR_BYTES: usize = 512;

#[derive(Clone, Default)]
pub struct SimulatedDisk(Arc<Mutex<Drive>>);

#[derive(Clone, Default)]
pub struct Drive {
    /// How many more steps succeed. `None` is all of them.
    pub steps_left: Option<u64>,
    pub steps_taken: u64,
    pub is_full: bool,
    /// How long written data stays unsynced.
    pub sync_time: Duration,
    pub skips_data_syncs: bool,
    pub skips_name_syncs: bool,
    files: Vec<Contents>,
    names: BTreeMap<String, usize>,
    /// The names as of the last sync, and after each change since.
    earlier_names: Vec<BTreeMap<String, usize>>,
}

#[derive(Clone, Default)]
struct Contents {
    visible: Vec<u8>,
    durable: Vec<u8>,
}

impl SimulatedDisk {
    pub fn drive(&self) -> MappedMutexGuard<'_, Drive> {
        MutexGuard::map(self.0.lock(), |drive| drive)
    }

    /// What the next process finds if this one is killed: everything it wrote, but no more durable than before.
    pub fn after_kill(&self) -> Self {
        let mut drive = self.drive();
        drive.steps_left = Some(0);
        Self(Arc::new(Mutex::new(Drive { steps_left: None, steps_taken: 0, ..drive.clone() })))
    }

    pub fn after_power_cut(&self, random: &mut StdRng) -> Self {
        let disk = self.after_kill();
        let mut drive = disk.drive();
        let mut versions = std::mem::take(&mut drive.earlier_names);
        versions.push(drive.names.clone());
        drive.names = versions.swap_remove(random.random_range(0..versions.len()));
        for file in drive.files.iter_mut().filter(|file| file.visible != file.durable) {
            if file.durable.len() != file.visible.len() {
                file.durable.resize(random.random_range(0..=file.visible.len()), 0);
            }
            let survival = [0.0, 0.5, 0.9, 1.0][random.random_range(0..4)];
            for (durable, visible) in file.durable.chunks_mut(SECTOR_BYTES).zip(file.visible.chunks(SECTOR_BYTES)) {
                if random.random_bool(survival) {
                    durable.copy_from_slice(&visible[..durable.len()]);
                } else if durable != visible && random.random_bool(0.2) {
                    random.fill(durable);
                }
            }
            file.visible = file.durable.clone();
        }
        drop(drive);
        disk
    }

    async fn step<T>(&self, work: impl FnOnce(&mut Drive) -> io::Result<T>) -> io::Result<T> {
        tokio::task::yield_now().await;
        let mut drive = self.drive();
        if let Some(left) = &mut drive.steps_left {
            *left = left.checked_sub(1).ok_or(io::Error::other("the power is off"))?;
        }
        drive.steps_taken += 1;
        work(&mut drive)
    }

    async fn sync(&self, file: usize) -> io::Result<()> {
        let sync_time = self.drive().sync_time;
        if !sync_time.is_zero() {
            tokio::time::sleep(sync_time).await;
        }
        self.step(|drive| {
            drive.files[file].durable = drive.files[file].visible.clone();
            Ok(())
        })
        .await
    }
}

impl Drive {
    pub fn names(&self) -> Vec<String> {
        self.names.keys().cloned().collect()
    }

    pub fn contents(&mut self, name: &str) -> &mut Vec<u8> {
        &mut self.files[self.names[name]].visible
    }

    fn find(&self, name: &str) -> io::Result<usize> {
        self.names.get(name).copied().ok_or(io::ErrorKind::NotFound.into())
    }

    fn change_names(&mut self) -> &mut BTreeMap<String, usize> {
        self.earlier_names.push(self.names.clone());
        &mut self.names
    }
}

#[async_trait]
impl Disk for SimulatedDisk {
    async fn list(&self) -> io::Result<Vec<String>> {
        self.step(|drive| Ok(drive.names())).await
    }

    async fn read(&self, name: &str) -> io::Result<Vec<u8>> {
        let file = self.step(|drive| drive.find(name)).await?;
        self.sync(file).await?;
        Ok(self.drive().files[file].visible.clone())
    }

    async fn create(&self, name: &str, contents: Vec<u8>) -> io::Result<()> {
        let write = |drive: &mut Drive| {
            if drive.is_full {
                return Err(io::ErrorKind::StorageFull.into());
            }
            let file = drive.files.len();
            drive.files.push(Contents { visible: contents, durable: Vec::new() });
            drive.change_names().insert(name.to_owned(), file);
            Ok(file)
        };
        self.sync(self.step(write).await?).await
    }

    async fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(OpenFile(self.clone(), self.step(|drive| drive.find(name)).await?)))
    }

    async fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.step(|drive| {
            let (file, names) = (drive.find(from)?, drive.change_names());
            names.remove(from);
            names.insert(to.to_owned(), file);
            Ok(())
        })
        .await
    }

    async fn remove(&self, name: &str) -> io::Result<()> {
        self.step(|drive| drive.change_names().remove(name).map(drop).ok_or(io::ErrorKind::NotFound.into())).await
    }

    async fn sync_names(&self) -> io::Result<()> {
        self.step(|drive| {
            if !drive.skips_name_syncs {
                drive.earlier_names.clear();
            }
            Ok(())
        })
        .await
    }
}

struct OpenFile(SimulatedDisk, usize);

#[async_trait]
impl DiskFile for OpenFile {
    async fn write_and_sync(&mut self, offset: u64, blocks: &[u8]) -> io::Result<()> {
        let Self(disk, file) = &*self;
        let write = |drive: &mut Drive| {
            drive.files[*file].visible[offset as usize..][..blocks.len()].copy_from_slice(blocks);
            Ok(drive.skips_data_syncs)
        };
        if disk.step(write).await? { Ok(()) } else { disk.sync(*file).await }
    }
}
