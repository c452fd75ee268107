//! The log record: everything one commit changed.
//!
//! A record is a version byte, the commit time, and a list of tagged items. Whatever their order in the list, they
//! take effect as: the runs, oldest first; then the writes, in order; then the retirements.
//!
//! The LSN is not part of the record, so a transaction can encode it before it enters the commit's critical section.
//! Checksums belong to the files that carry records.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::key::{MAX_KEY_BYTES, PREFIX_BYTES};
use crate::{Epoch, FormatError, RunId, StorageId};

const VERSION: u8 = 1;
const HEADER_BYTES: usize = 9;
const WHAT: &str = "a log record";

const PUT: u8 = 1;
const DELETE: u8 = 2;
const RETIRE: u8 = 3;
const RUN: u8 = 4;
const NOTIFY: u8 = 5;

/// The largest record the log accepts. Larger write sets go in runs.
pub const MAX_RECORD_BYTES: usize = 1 << 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Item<'a> {
    Put {
        key: &'a [u8],
        value: &'a [u8],
    },
    Delete {
        key: &'a [u8],
    },
    /// Nothing reads or writes this storage id again, so its keys may vanish from later bases.
    Retire(StorageId),
    /// A sorted run of writes, already in the bucket.
    Run(RunId),
    Notify {
        channel: &'a str,
        payload: &'a str,
        sender_pid: u32,
    },
}

/// An encoded record that is known to be well formed. Cloning shares the bytes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Bytes", into = "Bytes")]
pub struct Record(Bytes);

impl Record {
    pub fn decode(bytes: Bytes) -> Result<Self, FormatError> {
        let damaged = FormatError::Damaged { what: WHAT };
        let (header, items) = bytes.split_at_checked(HEADER_BYTES).ok_or(damaged.clone())?;
        if header[0] != VERSION {
            return Err(FormatError::UnknownVersion { what: WHAT, version: header[0] });
        }
        let mut items = Items(items);
        while !items.0.is_empty() {
            items.next().ok_or(damaged.clone())?;
        }
        Ok(Self(bytes))
    }

    /// Microseconds since 1970.
    pub fn commit_time_us(&self) -> i64 {
        i64::from_le_bytes(*self.0[1..].first_chunk().expect("the header was checked"))
    }

    pub fn items(&self) -> Items<'_> {
        Items(&self.0[HEADER_BYTES..])
    }

    /// The encoded form. `bytes().slice_ref(value)` shares an item's key or value without copying it.
    pub fn bytes(&self) -> &Bytes {
        &self.0
    }
}

impl TryFrom<Bytes> for Record {
    type Error = FormatError;

    fn try_from(bytes: Bytes) -> Result<Self, FormatError> {
        Self::decode(bytes)
    }
}

impl From<Record> for Bytes {
    fn from(record: Record) -> Self {
        record.0
    }
}

pub struct RecordBuilder(Vec<u8>);

impl Default for RecordBuilder {
    fn default() -> Self {
        Self::with_capacity(256)
    }
}

impl RecordBuilder {
    pub fn with_capacity(item_bytes: usize) -> Self {
        let mut bytes = Vec::with_capacity(HEADER_BYTES + item_bytes);
        bytes.resize(HEADER_BYTES, 0);
        bytes[0] = VERSION;
        Self(bytes)
    }

    pub fn push(&mut self, item: Item<'_>) -> &mut Self {
        match item {
            Item::Put { key, value } => self.tag(PUT).key(key).slice(value),
            Item::Delete { key } => self.tag(DELETE).key(key),
            Item::Retire(storage) => self.tag(RETIRE).number(storage.0),
            Item::Run(run) => {
                self.tag(RUN).number(run.epoch.incarnation).number(run.epoch.counter).number(run.sequence)
            }
            Item::Notify { channel, payload, sender_pid } => {
                self.tag(NOTIFY).slice(channel.as_bytes()).slice(payload.as_bytes()).number(sender_pid.into())
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.len() == HEADER_BYTES
    }

    pub fn size_bytes(&self) -> usize {
        self.0.len()
    }

    /// Stamps the record, in constant time.
    pub fn finish(mut self, commit_time_us: i64) -> Record {
        self.0[1..HEADER_BYTES].copy_from_slice(&commit_time_us.to_le_bytes());
        Record(self.0.into())
    }

    fn tag(&mut self, tag: u8) -> &mut Self {
        self.0.push(tag);
        self
    }

    fn number(&mut self, mut number: u64) -> &mut Self {
        while number >= 0x80 {
            self.0.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.tag(number as u8)
    }

    fn key(&mut self, key: &[u8]) -> &mut Self {
        // A key that no base can hold would stop every later fold, so it must never become durable.
        assert!((PREFIX_BYTES..=MAX_KEY_BYTES).contains(&key.len()), "a key of {} bytes", key.len());
        self.slice(key)
    }

    fn slice(&mut self, bytes: &[u8]) -> &mut Self {
        self.number(bytes.len() as u64).0.extend_from_slice(bytes);
        self
    }
}

pub struct Items<'a>(&'a [u8]);

impl<'a> Iterator for Items<'a> {
    type Item = Item<'a>;

    fn next(&mut self) -> Option<Item<'a>> {
        Some(match *self.0.split_off_first()? {
            PUT => Item::Put { key: self.key()?, value: self.slice()? },
            DELETE => Item::Delete { key: self.key()? },
            RETIRE => Item::Retire(StorageId(self.number()?)),
            RUN => Item::Run(RunId {
                epoch: Epoch { incarnation: self.number()?, counter: self.number()? },
                sequence: self.number()?,
            }),
            NOTIFY => Item::Notify {
                channel: str::from_utf8(self.slice()?).ok()?,
                payload: str::from_utf8(self.slice()?).ok()?,
                sender_pid: self.number()?.try_into().ok()?,
            },
            _ => return None,
        })
    }
}

impl<'a> Items<'a> {
    fn number(&mut self) -> Option<u64> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = *self.0.split_off_first()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(number);
            }
        }
        None
    }

    fn key(&mut self) -> Option<&'a [u8]> {
        self.slice().filter(|key| (PREFIX_BYTES..=MAX_KEY_BYTES).contains(&key.len()))
    }

    fn slice(&mut self) -> Option<&'a [u8]> {
        let length = self.number()?.try_into().ok()?;
        self.0.split_off(..length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ITEMS: [Item<'static>; 5] = [
        Item::Run(RunId { epoch: Epoch { incarnation: 2, counter: 300 }, sequence: u64::MAX }),
        Item::Put { key: b"12345678row", value: &[7; 200] },
        Item::Delete { key: b"12345678" },
        Item::Retire(StorageId(1 << 40)),
        Item::Notify { channel: "jobs", payload: "é", sender_pid: 77 },
    ];

    fn sample() -> Record {
        let mut builder = RecordBuilder::default();
        for item in ITEMS {
            builder.push(item);
        }
        builder.finish(-5)
    }

    #[test]
    fn items_come_back_as_written() {
        let record = Record::decode(sample().into()).unwrap();
        assert_eq!(record.commit_time_us(), -5);
        assert_eq!(record.items().collect::<Vec<_>>(), ITEMS);
    }

    #[test]
    fn a_record_cut_inside_an_item_is_refused() {
        let bytes = Bytes::from(sample());
        let readable = (0..bytes.len()).filter(|&length| Record::decode(bytes.slice(..length)).is_ok());
        assert_eq!(readable.count(), ITEMS.len(), "only cuts between items leave a record");
    }

    #[test]
    fn a_newer_version_is_named() {
        let mut bytes = sample().bytes().to_vec();
        bytes[0] = 9;
        assert_eq!(Record::decode(bytes.into()), Err(FormatError::UnknownVersion { what: WHAT, version: 9 }));
    }
}
