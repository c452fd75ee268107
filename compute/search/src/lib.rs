//! The structures behind searches for vectors, words, shapes and paths. No I/O: a builder hands out blocks of bytes, and
//! a search is handed them.
//!
//! The three kinds of index share a shape. Each block has a *bound* that none of its rows can beat, and each row in it
//! has another, so that a search reads the most promising first and may stop early.
//!
//! The bytes of blocks outlive releases. An index's manifest carries their format version.

pub mod boxes;
pub mod graph;
pub mod postings;
pub mod vectors;

use tarn_types::{Error, Result, err};

/// Called between steps of long work, which ends if it fails.
pub type Pace<'a> = &'a dyn Fn() -> Result<()>;

/// Takes each block that a builder makes, with its key.
pub type Sink<'a> = &'a mut dyn FnMut(&[u8], &[u8]) -> Result<()>;

/// The key of the block that describes the numbered ones.
pub const DIRECTORY: &[u8] = &[];

pub fn block_key(number: usize) -> [u8; 4] {
    (number as u32).to_be_bytes()
}

#[cold]
pub fn damaged() -> Error {
    err!(INDEX_CORRUPTED, "a part of a search index is missing or damaged").hint("REINDEX builds it again.")
}

fn encode(value: &impl serde::Serialize, out: &mut Vec<u8>) {
    postcard::to_io(value, out).expect("plain data always serialises");
}

/// Takes one value off the front.
fn decode<'b, T: serde::Deserialize<'b>>(bytes: &mut &'b [u8]) -> Result<T> {
    let (value, rest) = postcard::take_from_bytes(bytes).map_err(|_| damaged())?;
    *bytes = rest;
    Ok(value)
}
