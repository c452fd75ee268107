//! The disk tier of the L1 cache: chunks of immutable objects, in the slots of one file.
//!
//! The index and a checksum of every page stay in memory, so nothing on disk is trusted: the file may be damaged,
//! cut short or deleted at any time, at the price of fetching from the bucket again. It starts empty with each process.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use parking_lot::Mutex;

use super::{Bucket, BucketError};
use crate::fair::{FairCache, Share};
use crate::metrics;

/// A request costs about the same up to this size, so a miss fetches this much.
const CHUNK_BYTES: usize = 256 << 10;
/// A hit reads and checks only the pages that it needs.
const PAGE_BYTES: usize = 4096;
const CONCURRENT_FETCHES: usize = 8;
const CONCURRENT_PREFETCHES: usize = 64;
const MIN_SHARD_CHUNKS: usize = 1024;

pub(super) struct DiskCache {
    /// By object and chunk number.
    chunks: FairCache<(Path, u64), Arc<Chunk>>,
    slots: Arc<Slots>,
}

struct Slots {
    file: File,
    free: Mutex<Vec<u64>>,
}

/// Holds its slot until the index and every reader have let go, so a slot is never rewritten under a read.
struct Chunk {
    slots: Arc<Slots>,
    slot: u64,
    size_bytes: usize,
    page_checksums: Box<[u32]>,
}

impl DiskCache {
    pub(super) fn create(folder: &std::path::Path, capacity_bytes: u64) -> io::Result<Self> {
        fs::create_dir_all(folder)?;
        let file = File::options().read(true).write(true).create(true).truncate(true).open(folder.join("chunks"))?;
        let slot_count = capacity_bytes / CHUNK_BYTES as u64;
        // A chunk is written before the index evicts another, so some slots must always be outside the index.
        let chunks = FairCache::new((slot_count - slot_count.div_ceil(16)) as usize, MIN_SHARD_CHUNKS);
        Ok(Self { chunks, slots: Arc::new(Slots { file, free: Mutex::new((0..slot_count).rev().collect()) }) })
    }

    /// Stops early at the end of the object.
    pub(super) async fn read(&self, bucket: &Bucket, path: &Path, range: Range<u64>) -> Result<Bytes, BucketError> {
        let chunk_bytes = CHUNK_BYTES as u64;
        let read_part = |number: u64| {
            let start = number * chunk_bytes;
            let within = range.start.saturating_sub(start) as usize..(range.end - start).min(chunk_bytes) as usize;
            self.read_chunk(bucket, (path.clone(), number), within)
        };
        let numbers = range.start / chunk_bytes..range.end.div_ceil(chunk_bytes);
        if numbers.end - numbers.start == 1 {
            return read_part(numbers.start).await;
        }
        let parts: Vec<Bytes> = stream::iter(numbers).map(read_part).buffered(CONCURRENT_FETCHES).try_collect().await?;
        Ok(parts.concat().into())
    }

    pub(super) async fn prefetch(&self, bucket: &Bucket, parts: Vec<(Path, Range<u64>)>) {
        let (mut missing, chunk_bytes) = (BTreeSet::new(), CHUNK_BYTES as u64);
        for (path, range) in parts {
            let keys =
                (range.start / chunk_bytes..range.end.div_ceil(chunk_bytes)).map(|number| (path.clone(), number));
            missing.extend(keys.filter(|key| !self.chunks.contains(key)));
        }
        let fetch = |key| self.read_chunk(bucket, key, 0..0).map(drop);
        stream::iter(missing).for_each_concurrent(CONCURRENT_PREFETCHES, fetch).await;
    }

    pub(super) fn insert_object(&self, share: Share, path: &Path, bytes: &[u8]) {
        for (number, bytes) in (0..).zip(bytes.chunks(CHUNK_BYTES)) {
            if let Some(chunk) = Chunk::write(self.slots.clone(), bytes) {
                self.chunks.insert(share, (path.clone(), number), chunk, 1);
            }
        }
    }

    async fn read_chunk(&self, bucket: &Bucket, key: (Path, u64), within: Range<usize>) -> Result<Bytes, BucketError> {
        // Readers of one chunk do not wait for each other's fetch: a suspended scan may never be polled again.
        if let Some(chunk) = self.chunks.get(&key) {
            let (range, in_place) = (within.clone(), chunk.read(within.clone(), read_if_resident));
            let bytes = match in_place {
                Some(bytes) => Some(bytes),
                None => bucket.blocking(move || chunk.read(range, read_waiting)).await.flatten(),
            };
            if let Some(bytes) = bytes {
                metrics::DISK_CACHE_HITS.add(1);
                return Ok(bytes);
            }
            metrics::DISK_CACHE_FAULTS.add(1);
            self.chunks.remove(&key);
        }
        metrics::DISK_CACHE_MISSES.add(1);
        let start = key.1 * CHUNK_BYTES as u64;
        let bytes = bucket.fetch_range(&key.0, start..start + CHUNK_BYTES as u64).await?;
        // A copy, so that a few cached bytes do not keep the whole chunk in memory.
        let wanted = Bytes::copy_from_slice(&bytes[clamp(within, bytes.len())]);
        let slots = self.slots.clone();
        if let Some(chunk) = bucket.blocking(move || Chunk::write(slots, &bytes)).await.flatten() {
            self.chunks.insert(bucket.share, key, chunk, 1);
        }
        Ok(wanted)
    }
}

impl Chunk {
    fn write(slots: Arc<Slots>, bytes: &[u8]) -> Option<Arc<Self>> {
        let slot = slots.free.lock().pop()?;
        let page_checksums = bytes.chunks(PAGE_BYTES).map(crc32c::crc32c).collect();
        let chunk = Self { slots, slot, size_bytes: bytes.len(), page_checksums };
        let written = chunk.slots.file.write_all_at(bytes, slot * CHUNK_BYTES as u64);
        written.inspect_err(|_| metrics::DISK_CACHE_FAULTS.add(1)).ok().map(|()| Arc::new(chunk))
    }

    fn read(&self, range: Range<usize>, read_at: fn(&File, &mut [u8], u64) -> bool) -> Option<Bytes> {
        let range = clamp(range, self.size_bytes);
        let first_page = range.start / PAGE_BYTES;
        let start = first_page * PAGE_BYTES;
        let mut pages = vec![0; range.end.next_multiple_of(PAGE_BYTES).min(self.size_bytes) - start];
        let is_sound = read_at(&self.slots.file, &mut pages, self.slot * CHUNK_BYTES as u64 + start as u64)
            && (pages.chunks(PAGE_BYTES).zip(&self.page_checksums[first_page..]))
                .all(|(page, checksum)| crc32c::crc32c(page) == *checksum);
        is_sound.then(|| Bytes::from(pages).slice(range.start - start..range.end - start))
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        self.slots.free.lock().push(self.slot);
    }
}

fn clamp(range: Range<usize>, size_bytes: usize) -> Range<usize> {
    range.start.min(size_bytes)..range.end.min(size_bytes)
}

fn read_waiting(file: &File, buffer: &mut [u8], offset: u64) -> bool {
    file.read_exact_at(buffer, offset).is_ok()
}

/// Reads only if the kernel has the pages in memory, which is far quicker than a hop to another thread.
#[cfg(target_os = "linux")]
fn read_if_resident(file: &File, buffer: &mut [u8], offset: u64) -> bool {
    use std::os::fd::AsRawFd;

    let vector = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    // SAFETY: the one vector describes `buffer`, which is borrowed for the whole call.
    let read = unsafe { libc::preadv2(file.as_raw_fd(), &vector, 1, offset as libc::off_t, libc::RWF_NOWAIT) };
    read == buffer.len() as isize
}

#[cfg(not(target_os = "linux"))]
fn read_if_resident(_: &File, _: &mut [u8], _: u64) -> bool {
    false
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    const OBJECT_BYTES: u64 = 5 * CHUNK_BYTES as u64 + 123;

    async fn cached_object(folder: &std::path::Path, capacity_bytes: u64) -> (Bucket, Path, Bytes) {
        let bucket = Bucket::in_memory().with_disk_cache(folder, capacity_bytes).unwrap();
        let (path, bytes) = (Path::from("object"), (0..OBJECT_BYTES).map(|at| (at % 251) as u8).collect::<Bytes>());
        bucket.put(&path, bytes.clone()).await.unwrap();
        (bucket, path, bytes)
    }

    #[tokio::test]
    async fn reads_stay_right_and_bounded_while_the_file_is_damaged() {
        for capacity_bytes in [0, 3 * CHUNK_BYTES as u64, 64 << 20] {
            let folder = tempfile::tempdir().unwrap();
            let (bucket, path, bytes) = cached_object(folder.path(), capacity_bytes).await;
            let file = File::options().write(true).open(folder.path().join("chunks")).unwrap();
            let mut random = StdRng::seed_from_u64(1);
            for _ in 0..200 {
                let start = random.random_range(0..OBJECT_BYTES);
                let end = OBJECT_BYTES.min(start + (1 << random.random_range(0..20)));
                assert_eq!(bucket.get_range(&path, start..end).await.unwrap(), bytes[start as usize..end as usize]);
                let length = file.metadata().unwrap().len();
                assert!(length <= capacity_bytes);
                match random.random_range(0..10) {
                    0 => file.set_len(length / 2).unwrap(),
                    1..4 if length > 0 => file.write_all_at(&[255], random.random_range(0..length)).unwrap(),
                    _ => {}
                }
            }
        }
    }

    #[tokio::test]
    async fn a_hit_needs_neither_the_bucket_nor_the_file_name() {
        let folder = tempfile::tempdir().unwrap();
        let (bucket, path, bytes) = cached_object(folder.path(), 64 << 20).await;
        assert!(bucket.get_range(&path, 0..OBJECT_BYTES + 1).await.is_err(), "a read past the end");
        bucket.delete(&path).await.unwrap();
        drop(folder);
        assert_eq!(bucket.get_range(&path, 0..OBJECT_BYTES).await.unwrap(), bytes);
    }
}
