//! Full-text search and trigrams.
//!
//! Text is cut into [`tokens`], and a [`Configuration`] turns those into *lexemes*. A [`TsVector`] holds a document's
//! lexemes with their positions, and a [`TsQuery`] is a condition on them. Indexes and stored vectors depend on all of
//! this, so a change to what a text yields is a change of format.

mod document;
pub(crate) mod headline;
mod language;
mod matching;
mod query;
pub(crate) mod rank;
mod relevance;
mod rewrite;
mod stem;
pub(crate) mod syntax;
#[cfg(test)]
mod tests;
pub mod tokens;
pub mod trigram;
mod vector;

pub use document::Document;
pub use language::{Configuration, Dictionary};
pub use query::{Node, Operator, Term, TsQuery};
pub use rank::RankCeiling;
pub use relevance::{Bm25, Corpus, Impact};
use serde::{Deserialize, Serialize};
pub use vector::{Position, TsVector, Weight};

use crate::Oid;

/// The only parser, `default`.
pub const PARSER: Oid = 3722;
const MAX_LEXEME_BYTES: usize = 2046;
/// For all the lexemes of a query, or those of a vector with their positions.
const MAX_TOTAL_BYTES: usize = (1 << 20) - 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SearchSettings {
    pub configuration: Oid,
    /// By [`trigram::Measure`].
    pub thresholds: [f64; 3],
}

impl Default for SearchSettings {
    fn default() -> SearchSettings {
        SearchSettings { configuration: Configuration::ENGLISH.oid(), thresholds: [0.3, 0.6, 0.5] }
    }
}

/// The CRC-32 by which PostgreSQL orders terms and abbreviates trigrams. It shifts one way with the table for the
/// other, so no library computes it.
fn checksum(bytes: &[u8]) -> u32 {
    let entry = |index: u32| (0..8).fold(index, |sum, _| sum >> 1 ^ ((sum & 1) * 0xedb8_8320));
    !bytes.iter().fold(u32::MAX, |sum, &byte| entry(sum >> 24 ^ u32::from(byte)) ^ sum << 8)
}

fn write_quoted(lexeme: &str, out: &mut String) {
    out.push('\'');
    for c in lexeme.chars() {
        out.extend(matches!(c, '\'' | '\\').then_some(c));
        out.push(c);
    }
    out.push('\'');
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}

/// A lexeme of a binary form, which a zero byte ends.
fn take_lexeme<'a>(bytes: &mut &'a [u8]) -> Option<&'a str> {
    let length = memchr::memchr(0, bytes).filter(|length| (1..=MAX_LEXEME_BYTES).contains(length))?;
    std::str::from_utf8(&bytes.split_off(..=length)?[..length]).ok()
}
