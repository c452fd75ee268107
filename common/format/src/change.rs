//! The changes of tables that have a stream, as the log holds them.
//!
//! A transaction writes each under [`StorageId::CHANGES`] and a rising number, so they spill and roll back as its rows do.
//! Every commit that has any also names the one before it that had, which lets a reader prove that it has missed none.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{DatabaseId, FormatError, Lsn, StorageId, key};

const VERSION: u8 = 1;
const WHAT: &str = "a change of a row";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    /// An insert has no old row, and a delete no new one.
    Write,
    Truncate,
    /// The table was dropped, or its changes are no longer logged.
    End,
}

/// The rows are JSON objects on one line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change<'a> {
    pub table: u32,
    pub action: Action,
    pub old: Option<&'a str>,
    pub new: Option<&'a str>,
}

impl<'a> Change<'a> {
    pub fn encode(&self) -> Vec<u8> {
        postcard::to_extend(self, vec![VERSION]).expect("a vector takes any bytes")
    }

    pub fn decode(bytes: &'a [u8]) -> Result<Self, FormatError> {
        match bytes.split_first() {
            Some((&VERSION, rest)) => postcard::from_bytes(rest).map_err(|_| FormatError::Damaged { what: WHAT }),
            Some((&version, _)) => Err(FormatError::UnknownVersion { what: WHAT, version }),
            None => Err(FormatError::Damaged { what: WHAT }),
        }
    }
}

/// Written by each commit that has changes. `previous` is the last such commit before it, or 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Link {
    pub commit: Lsn,
    pub previous: Lsn,
}

impl Link {
    pub fn key() -> Vec<u8> {
        key::join(StorageId::COUNTERS, b"c")
    }

    pub fn encode(self) -> Vec<u8> {
        [&[VERSION][..], &self.commit.0.to_le_bytes(), &self.previous.0.to_le_bytes()].concat()
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, FormatError> {
        match bytes.strip_prefix(&[VERSION]).map(<[u8]>::as_chunks) {
            Some((&[commit, previous], [])) => {
                Ok(Self { commit: Lsn(u64::from_le_bytes(commit)), previous: Lsn(u64::from_le_bytes(previous)) })
            }
            _ => Err(FormatError::Damaged { what: WHAT }),
        }
    }
}

/// A place among a database's changes, just after one of them. As text, later places sort later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub commit: Lsn,
    pub number: u32,
    /// A restore gives the database another stream, in which the same LSN may be another commit.
    pub stream: DatabaseId,
}

impl Position {
    /// No change has this number.
    pub const END_OF_COMMIT: u32 = u32::MAX;

    pub fn after(stream: DatabaseId, commit: Lsn) -> Self {
        Self { commit, number: Self::END_OF_COMMIT, stream }
    }

    /// The last commit that lies wholly before it.
    pub fn whole_commit(self) -> Lsn {
        Lsn(self.commit.0.saturating_sub(u64::from(self.number != Self::END_OF_COMMIT)))
    }
}

impl fmt::Display for Position {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:016x}-{:08x}-{:x}", self.commit.0, self.number, self.stream.0)
    }
}

impl FromStr for Position {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let parts = text.splitn(4, '-').map(|part| u64::from_str_radix(part, 16).ok());
        let [commit, number, stream] = parts.collect::<Option<Vec<_>>>().ok_or(())?.try_into().map_err(drop)?;
        Ok(Self { commit: Lsn(commit), number: number.try_into().map_err(drop)?, stream: DatabaseId(stream) })
    }
}
