//! Guides: where in a file each stretch of keys lies, in about a ten-thousandth of its size.
//!
//! SlateDB fetches a file's index, then the block that it names, and takes overlapping files a few at a time. With the
//! guides in hand, a cold read fetches all of those at once, and SlateDB then finds them in the disk cache. A guide is
//! only a hint: a wrong one costs a request.

use std::collections::{BTreeMap, HashMap};
use std::ops::{Bound, Range};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use serde::{Deserialize, Serialize};
use slatedb::manifest::SsTableHandle;
use slatedb::{SstReader, VersionedManifest};
use tarn_format::{DatabaseId, Direction, KeyRange};

use crate::{Bucket, BucketError, layout};

const BYTES_PER_MARK: u64 = 128 << 10;
const MARK_KEY_BYTES: usize = 48;
/// This many cover 8 GiB. Of the files beyond, a guide tells only where the index is.
const MAX_MARKS: u64 = 1 << 16;
const CONCURRENT_READS: usize = 8;

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Guide {
    path: String,
    /// Files of one layer do not overlap, and are listed in order.
    layer: usize,
    first_key: Bytes,
    last_key: Bytes,
    index: Range<u64>,
    blocks_end: u64,
    /// The start of the first key of some blocks, each with its offset.
    marks: Vec<(Bytes, u64)>,
}

pub(super) struct File {
    pub path: Path,
    folder: Path,
    layer: usize,
    handle: SsTableHandle,
}

impl File {
    /// The part that a reader may ask for.
    pub fn read_bytes(&self) -> u64 {
        let info = &self.handle.info;
        (info.index_offset + info.index_len).max(info.filter_offset + info.filter_len)
    }

    fn blocks_end(&self) -> u64 {
        self.handle.info.index_offset.min(self.handle.info.filter_offset)
    }

    async fn read_marks(&self, bucket: &Bucket) -> Result<Vec<(Bytes, u64)>, BucketError> {
        let files = SstReader::new(self.folder.clone(), bucket.store(), None, None);
        let (index, mut marks) = (files.open_with_handle(self.handle.clone())?.index().await?, Vec::new());
        for (offset, key) in index.iter() {
            if marks.last().is_none_or(|(_, last)| offset >= last + BYTES_PER_MARK) {
                marks.push((Bytes::copy_from_slice(&key[..key.len().min(MARK_KEY_BYTES)]), offset));
            }
        }
        Ok(marks)
    }
}

/// Newest first. A branch's files may be in its ancestors' folders.
pub(super) fn list_files(manifest: &VersionedManifest, database: DatabaseId) -> Vec<File> {
    let inherited = manifest.external_dbs().iter();
    let folders: HashMap<_, _> =
        inherited.flat_map(|ancestor| ancestor.sst_ids.iter().map(|id| (*id, ancestor.path.as_str()))).collect();
    let layers = manifest.l0().iter().map(std::slice::from_ref);
    let layers = layers.chain(manifest.compacted().iter().map(|run| run.sst_views()));
    let views = layers.enumerate().flat_map(|(layer, views)| views.iter().map(move |view| (layer, view)));
    let files = views.map(|(layer, view)| {
        let folder = folders.get(&view.sst.id).map_or_else(|| layout::base(database), |folder| (*folder).into());
        let path = folder.clone().join("compacted").join(format!("{}.sst", view.sst.id.value()));
        File { path, folder, layer, handle: view.sst.clone() }
    });
    files.collect()
}

/// Reads the index of each file that no `earlier` guide has marked.
pub(super) async fn make_all(
    files: Vec<File>,
    bucket: &Bucket,
    earlier: Vec<Guide>,
) -> Result<Vec<Guide>, BucketError> {
    let mut earlier: HashMap<_, _> = earlier.into_iter().map(|guide| (guide.path, guide.marks)).collect();
    let (mut makings, mut mark_count) = (Vec::new(), 0);
    for file in files {
        let known = earlier.remove(file.path.as_ref()).filter(|marks| !marks.is_empty());
        mark_count += file.blocks_end().div_ceil(BYTES_PER_MARK);
        makings.push(async move {
            let marks = match known {
                _ if mark_count > MAX_MARKS => Vec::new(),
                Some(marks) => marks,
                None => file.read_marks(bucket).await?,
            };
            let info = &file.handle.info;
            Ok(Guide {
                path: file.path.to_string(),
                layer: file.layer,
                first_key: info.first_entry.clone().unwrap_or_default(),
                last_key: info.last_entry.clone().unwrap_or_default(),
                index: info.index_offset..info.index_offset + info.index_len,
                blocks_end: file.blocks_end(),
                marks,
            })
        });
    }
    stream::iter(makings).buffered(CONCURRENT_READS).try_collect().await
}

/// The parts of files that a scan of `range` needs in order to start, and to go on for `ahead_bytes`.
pub(super) fn parts_to_start(
    guides: &[Guide],
    range: &KeyRange,
    direction: Direction,
    ahead_bytes: u64,
) -> Vec<(Path, Range<u64>)> {
    let [start, end] = <[_; 2]>::from(range.bounds()).map(|bound| match bound {
        Bound::Included(key) | Bound::Excluded(key) => Some(key),
        Bound::Unbounded => None,
    });
    let overlaps = |guide: &&Guide| {
        start.is_none_or(|start| start <= &guide.last_key[..]) && end.is_none_or(|end| &guide.first_key[..] <= end)
    };
    let (mut first_met, is_forward) = (BTreeMap::new(), direction == Direction::Forward);
    for guide in guides.iter().filter(overlaps) {
        let met = first_met.entry(guide.layer).or_insert(guide);
        *met = if is_forward { *met } else { guide };
    }
    let mut parts = Vec::new();
    for guide in first_met.into_values() {
        let (path, marks) = (Path::from(guide.path.as_str()), &guide.marks);
        let marks_through = |key: &[u8]| marks.partition_point(|(mark, _)| &mark[..] <= key);
        let next = if is_forward { start.map_or(0, marks_through) } else { end.map_or(marks.len(), marks_through) };
        if let Some((_, from)) = marks.get(next.max(1) - 1) {
            let to = marks.get(next.max(1)).map_or(guide.blocks_end, |(_, offset)| *offset);
            let (before, after) = if is_forward { (0, ahead_bytes) } else { (ahead_bytes, 0) };
            parts.push((path.clone(), from.saturating_sub(before)..guide.blocks_end.min(to + after)));
        }
        parts.push((path, guide.index.clone()));
    }
    parts
}
