//! What the archive says of every stream: the sum of its objects' tables of contents.
//!
//! The raft state and a start from the bucket alone both build it with `add`, so they cannot disagree.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};
use tarn_format::{DatabaseId, Lsn, Versioned};
use tarn_platform::history::Stretch;
use tarn_platform::{Bucket, BucketError, layout};

use super::Contents;
use crate::lanes::Parcel;
use crate::state::{Head, Life};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct ArchiveIndex {
    pub incarnation: u64,
    /// The newest object.
    pub sequence: u64,
    pub through_index: u64,
    /// The first object of each incarnation. They stay for ever, as each is what stops the incarnation before it.
    fences: Vec<u64>,
    pub streams: BTreeMap<DatabaseId, ArchivedStream>,
}

impl Versioned for ArchiveIndex {
    const MAGIC: [u8; 4] = *b"TIDX";
    const VERSION: u8 = 1;
    const WHAT: &'static str = "the index of the log's archive";
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct ArchivedStream {
    pub head: Head,
    /// In order. In the index, they cover every record after the head's publication.
    pub extents: Vec<Extent>,
}

/// Where the records from `previous + 1` to `last` are.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Extent {
    pub object: Object,
    pub offset: u64,
    pub size_bytes: u64,
    pub previous: Lsn,
    pub last: Lsn,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Object {
    /// With its sequence number.
    Archive(u64),
    Parcel(Parcel),
}

impl Extent {
    pub(crate) async fn read(self, bucket: &Bucket) -> Result<Stretch, BucketError> {
        let path = match self.object {
            Object::Archive(sequence) => layout::ARCHIVE.object(sequence),
            Object::Parcel(parcel) => parcel.path(),
        };
        Ok(Stretch::unseal(&bucket.get_range(&path, self.offset..self.offset + self.size_bytes).await?)?)
    }
}

impl ArchiveIndex {
    pub(crate) fn add(&mut self, contents: &Contents) {
        assert_eq!(contents.sequence, self.sequence + 1, "archive objects are added in order");
        if contents.incarnation != self.incarnation {
            self.fences.push(contents.sequence);
        }
        (self.incarnation, self.sequence, self.through_index) =
            (contents.incarnation, contents.sequence, contents.through_index);
        for (&database, ArchivedStream { head, extents }) in &contents.streams {
            let stream = self.streams.entry(database).or_default();
            stream.head = head.clone();
            stream.extents.extend(extents);
            // Records go only now that the base which holds them can be found from the bucket alone.
            stream.extents.retain(|extent| extent.last > head.folded() && head.life <= Life::Lent);
            if head.life == Life::Erased {
                self.streams.remove(&database);
            }
        }
    }

    pub(crate) fn head(&self, database: DatabaseId) -> &Head {
        static EMPTY: LazyLock<Head> = LazyLock::new(Head::default);
        self.streams.get(&database).map_or(&EMPTY, |stream| &stream.head)
    }

    pub(crate) fn extents_after(&self, database: DatabaseId, after: Lsn) -> impl Iterator<Item = &Extent> {
        let extents = self.streams.get(&database).into_iter().flat_map(|stream| &stream.extents);
        extents.filter(move |extent| extent.last > after)
    }

    /// Those that hold its records. Some come twice.
    pub(crate) fn objects(&self) -> impl Iterator<Item = Object> {
        self.streams.values().flat_map(|stream| &stream.extents).map(|extent| extent.object)
    }

    pub(crate) fn is_all_folded(&self) -> bool {
        self.streams.values().all(|stream| stream.extents.is_empty())
    }

    /// Stores this index, and deletes the indexes and objects that it makes needless.
    pub(crate) async fn store_and_sweep(&self, bucket: &Bucket) -> Result<(), BucketError> {
        bucket.put(&layout::ARCHIVE_INDEXES.object(self.sequence), self.seal()).await?;
        let needed: BTreeSet<_> = self.objects().chain(self.fences.iter().copied().map(Object::Archive)).collect();

        let objects = bucket.list_series(layout::ARCHIVE).await?.into_iter();
        let objects =
            objects.filter(|sequence| *sequence <= self.sequence && !needed.contains(&Object::Archive(*sequence)));
        let indexes = bucket.list_series(layout::ARCHIVE_INDEXES).await?.into_iter();
        let indexes = indexes.filter(|sequence| *sequence < self.sequence);
        let indexes = indexes.map(|sequence| layout::ARCHIVE_INDEXES.object(sequence));
        bucket.delete_all(indexes.chain(objects.map(|sequence| layout::ARCHIVE.object(sequence))).collect()).await
    }
}
