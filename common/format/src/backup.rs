//! A backup as it travels: a [`Description`], then numbered [`Part`]s, of which the last is [`Content::End`].
//!
//! It holds a database's keys and values at one commit, with its blobs, and names no object, stream or tenant. So it needs nothing of
//! the deployment that it came from, and cannot point at anything in the one that it goes to.

use bytes::{Buf, Bytes, BytesMut};
use serde::{Deserialize, Serialize};

use crate::{FormatError, Versioned, key};

/// A part is closed once it has this much.
pub const PART_BYTES: usize = 8 << 20;
/// With room for one more entry of the largest size.
pub const MAX_PART_BYTES: usize = (1 << 30) + 2 * PART_BYTES;
pub const MAX_DESCRIPTION_BYTES: usize = 4 << 20;

/// What the control service knows of the database. Roles are by their OIDs in the tenant that it came from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Description {
    /// It has every commit that was acknowledged by then, in microseconds since 1970.
    pub taken_at_us: i64,
    /// Every role that the backup mentions, but for the built-in ones. One that was dropped has no name.
    pub roles: Vec<(u32, Option<String>)>,
    pub owner: u32,
    /// Grantee, grantor, privileges, and those of them that can be passed on.
    pub grants: Option<Vec<[u32; 4]>>,
    pub settings: Vec<(String, String)>,
    pub comment: Option<String>,
    pub allow_connections: bool,
    pub is_template: bool,
    pub connection_limit: Option<u32>,
    pub restore_window_seconds: u32,
}

impl Versioned for Description {
    const MAGIC: [u8; 4] = *b"TBAK";
    const VERSION: u8 = 1;
    const WHAT: &'static str = "a backup's description";
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Part {
    /// From 1.
    pub number: u64,
    pub content: Content,
}

impl Versioned for Part {
    const MAGIC: [u8; 4] = *b"TBPT";
    const VERSION: u8 = 1;
    const WHAT: &'static str = "a part of a backup";
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Content {
    /// Of the catalog. These come first.
    Definitions(Entries),
    Data(Entries),
    End,
    /// Why the server cannot go on. It is never stored.
    Failure(String),
    /// Pieces of blobs, each under its SHA-256. These come last.
    Chunks(Entries),
}

/// Keys and values, each after its length.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entries(BytesMut);

impl Entries {
    pub fn push(&mut self, key: &[u8], value: &[u8]) {
        let key_bytes = u16::try_from(key.len()).expect("a stored key is at most 64 KiB");
        let value_bytes = u32::try_from(value.len()).expect("a stored value is at most 1 GiB");
        for bytes in [&key_bytes.to_le_bytes()[..], key, &value_bytes.to_le_bytes(), value] {
            self.0.extend_from_slice(bytes);
        }
    }

    pub fn size_bytes(&self) -> usize {
        self.0.len()
    }

    /// It ends with the first error. Every key is long enough to have a storage id.
    pub fn iter(&self) -> impl Iterator<Item = Result<(&[u8], &[u8]), FormatError>> {
        let mut rest = &self.0[..];
        std::iter::from_fn(move || {
            let mut bytes = Some(std::mem::take(&mut rest)).filter(|bytes| !bytes.is_empty())?;
            let entry = take_entry(&mut bytes).inspect(|_| rest = bytes);
            Some(entry.ok_or(FormatError::Damaged { what: Part::WHAT }))
        })
    }
}

fn take_entry<'a>(bytes: &mut &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
    let key_bytes = usize::from(bytes.try_get_u16_le().ok()?);
    let key = bytes.split_off(..key_bytes).filter(|key| key.len() >= key::PREFIX_BYTES)?;
    let value_bytes = bytes.try_get_u32_le().ok()? as usize;
    Some((key, bytes.split_off(..value_bytes)?))
}

/// A sealed description or part as it is sent: after its length.
pub fn frame(sealed: Bytes) -> [Bytes; 2] {
    let length = u32::try_from(sealed.len()).expect("a part is far below 4 GiB");
    [Bytes::copy_from_slice(&length.to_le_bytes()), sealed]
}

/// Cuts what arrives into frames.
#[derive(Default)]
pub struct Frames(BytesMut);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("a part of the backup has {size_bytes} bytes, and the most is {max_bytes}")]
pub struct Oversized {
    pub size_bytes: usize,
    pub max_bytes: usize,
}

impl Frames {
    pub fn push(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    /// `None` until all of it has arrived. One that is too large is refused as soon as its length has.
    pub fn take(&mut self, max_bytes: usize) -> Result<Option<Bytes>, Oversized> {
        let Some((length, rest)) = self.0.split_first_chunk() else { return Ok(None) };
        match u32::from_le_bytes(*length) as usize {
            size_bytes if size_bytes > max_bytes => Err(Oversized { size_bytes, max_bytes }),
            size_bytes if size_bytes > rest.len() => Ok(None),
            size_bytes => {
                self.0.advance(size_of::<u32>());
                Ok(Some(self.0.split_to(size_bytes).freeze()))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_that_are_cut_short_end_in_an_error() {
        let mut entries = Entries::default();
        entries.push(b"12345678", b"value");
        assert_eq!(entries.iter().collect::<Vec<_>>(), [Ok((&b"12345678"[..], &b"value"[..]))]);
        for length in 1..entries.size_bytes() {
            let cut = Entries(entries.0[..length].into());
            assert!(matches!(cut.iter().collect::<Vec<_>>()[..], [Err(_)]));
        }
    }

    #[test]
    fn frames_come_out_whole_however_they_arrive() {
        let (sent, mut frames, mut taken) =
            ([Bytes::from("first"), Bytes::from("next")], Frames::default(), Vec::new());
        for byte in sent.clone().into_iter().flat_map(frame).flatten() {
            frames.push(&[byte]);
            taken.extend(frames.take(5).unwrap());
        }
        assert_eq!(taken, sent);
        frames.push(&6_u32.to_le_bytes());
        assert_eq!(frames.take(5), Err(Oversized { size_bytes: 6, max_bytes: 5 }));
    }
}
