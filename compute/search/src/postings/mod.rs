//! Inverted lists: for each *item*, such as a lexeme or a trigram, the rows that have it.
//!
//! Row ids are cut into *windows* of equal size, and a list has a *group* for each window in which it has rows. A query
//! is answered a window at a time, so one that lacks a needed item, or cannot score high enough, is never decoded. The
//! lists lie in the order of their items, cut into pages. A page's key begins with its last item.

mod build;
mod lists;
mod need;

pub use build::Builder;
pub use lists::{Lists, Scorer};
pub use need::Need;
pub use tarn_types::search::Impact;

const WINDOW_BITS: u32 = 10;
const WINDOW_ROWS: usize = 1 << WINDOW_BITS;
/// Longer documents have their lengths rounded down.
const EXACT_LENGTHS: u32 = 512;

/// What a list keeps of each row.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    Presence,
    Impact,
}

impl Detail {
    fn posting_bytes(self) -> usize {
        if self == Detail::Impact { 4 } else { 2 }
    }
}

/// From the lowest bit: the row's place in its window (10), the weights (4), the occurrences less one (8), and the
/// document's length (10). Its weights are never zero.
#[derive(Clone, Copy)]
struct Posting(u32);

impl Posting {
    fn new(place: usize, Impact { occurrences, weights, length }: Impact) -> Self {
        let length = match length.min(1 << 24) {
            short @ ..EXACT_LENGTHS => short,
            long => EXACT_LENGTHS + ((long.ilog2() - EXACT_LENGTHS.ilog2()) << 5 | long >> (long.ilog2() - 5) & 31),
        };
        Self(place as u32 | u32::from(weights) << 10 | (occurrences.clamp(1, 256) - 1) << 14 | length << 22)
    }

    #[inline]
    fn place(self) -> usize {
        self.0 as usize % WINDOW_ROWS
    }

    #[inline]
    fn impact(self) -> Impact {
        let length = match (self.0 >> 22).checked_sub(EXACT_LENGTHS) {
            None => self.0 >> 22,
            Some(code) => (32 | code & 31) << ((code >> 5) + EXACT_LENGTHS.ilog2() - 5),
        };
        Impact { occurrences: (self.0 >> 14 & 255) + 1, weights: (self.0 >> 10 & 15) as u8, length }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_posting_never_understates_a_score() {
        for length in (1..3000).chain([65_535, 1 << 20, 1 << 24]) {
            let impact = Impact { occurrences: length % 256 + 1, weights: (length % 15) as u8 + 1, length };
            let posting = Posting::new(length as usize % WINDOW_ROWS, impact);
            assert_eq!(posting.place(), length as usize % WINDOW_ROWS);
            assert_eq!(Impact { length, ..posting.impact() }, impact);
            assert!((length - length / 32..=length).contains(&posting.impact().length), "{length}");
        }
    }
}
