//! One archive object: stretches of records, then a table of contents, then that table's length.
//!
//! Each stretch is sealed on its own, so one database's records can be fetched and checked without the others'.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tarn_format::{DatabaseId, FormatError, Lsn, Record, Versioned};
use tarn_platform::history::Stretch;

use super::index::{ArchivedStream, Extent, Object};
use crate::state::Head;

/// A stretch ends with the record that takes it past this size.
const STRETCH_BYTES: usize = 4 << 20;

/// The unarchived part of the state, as of one raft entry.
pub(crate) struct Cut {
    pub incarnation: u64,
    pub sequence: u64,
    pub through_index: u64,
    pub streams: BTreeMap<DatabaseId, CutStream>,
}

pub(crate) struct CutStream {
    pub head: Head,
    /// What a lane has uploaded. It comes before the records, which end at the head's last LSN.
    pub shipped: Vec<Extent>,
    pub records: Vec<Record>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Contents {
    pub incarnation: u64,
    pub sequence: u64,
    /// The last raft entry whose effects are in this object or earlier ones.
    pub through_index: u64,
    pub streams: BTreeMap<DatabaseId, ArchivedStream>,
}

impl Versioned for Contents {
    const MAGIC: [u8; 4] = *b"TARC";
    const VERSION: u8 = 1;
    const WHAT: &'static str = "an object of the log's archive";
}

impl Cut {
    pub(super) fn encode(self) -> (Contents, Bytes) {
        let (mut object, mut streams) = (Vec::new(), BTreeMap::new());
        for (database, CutStream { head, shipped: mut extents, records }) in self.streams {
            let previous = Lsn(head.last.0 - records.len() as u64);
            extents.extend(pack(&mut object, Object::Archive(self.sequence), previous, &records));
            streams.insert(database, ArchivedStream { head, extents });
        }
        let Self { incarnation, sequence, through_index, .. } = self;
        let contents = Contents { incarnation, sequence, through_index, streams };
        let sealed = contents.seal();
        object.extend_from_slice(&sealed);
        object.extend((sealed.len() as u32).to_le_bytes());
        (contents, object.into())
    }
}

/// Adds the records that follow `previous` to the bytes of an object.
pub(crate) fn pack(bytes: &mut Vec<u8>, object: Object, mut previous: Lsn, records: &[Record]) -> Vec<Extent> {
    let (mut extents, mut filled_bytes) = (Vec::new(), 0);
    let ends_stretch = |record: &Record| {
        filled_bytes = if filled_bytes >= STRETCH_BYTES { 0 } else { filled_bytes } + record.bytes().len();
        filled_bytes >= STRETCH_BYTES
    };
    for records in records.split_inclusive(ends_stretch) {
        let stretch = Stretch { previous, records: records.to_vec() };
        let (sealed, offset, last) = (stretch.seal(), bytes.len() as u64, stretch.last());
        extents.push(Extent { object, offset, size_bytes: sealed.len() as u64, previous, last });
        bytes.extend_from_slice(&sealed);
        previous = last;
    }
    extents
}

impl Contents {
    pub(super) fn decode(object: &[u8]) -> Result<Self, FormatError> {
        let table = object.split_last_chunk().and_then(|(before, length)| {
            Some(&before[before.len().checked_sub(u32::from_le_bytes(*length) as usize)?..])
        });
        Self::unseal(table.unwrap_or_default())
    }
}
