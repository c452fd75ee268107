//! Runtime filters: the keys on a join's smaller side, with which scans on its other side drop rows early.

use std::sync::Arc;

use arrow::array::Int64Array;
use tarn_sql::expr::Slot;

use crate::form::{Bounds, Unit};

/// Up to this span, the set has a bit for every possible key. It is still small enough for a core's caches.
const MAX_EXACT_SPAN: u128 = 1 << 25;
const HASHED_BITS_PER_KEY: usize = 16;
const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;

/// Rows may be dropped if their value in `slot` is NULL or not among the keys.
#[derive(Clone)]
pub struct KeyFilter {
    pub slot: Slot,
    pub unit: Unit,
    pub keys: Arc<KeySet>,
}

impl KeyFilter {
    #[must_use]
    pub fn on(&self, slot: Slot) -> Self {
        Self { slot, ..self.clone() }
    }
}

/// Holds every key that was put in, and if they are far apart a few others.
pub struct KeySet {
    pub bounds: Bounds,
    words: Vec<u64>,
    /// A key's bit is `(key - least) * multiplier >> shift`.
    multiplier: u64,
    shift: u32,
}

impl KeySet {
    pub fn new(arrays: &[&Int64Array]) -> Self {
        let ends = arrays.iter().filter_map(|keys| arrow::compute::min(keys).zip(arrow::compute::max(keys)));
        let Some(bounds) = ends.map(|(least, most)| Bounds::new(least.into(), most.into())).reduce(Bounds::hull) else {
            return Self { bounds: Bounds::new(0, -1), words: Vec::new(), multiplier: 1, shift: 0 };
        };
        let hashed_bits =
            (arrays.iter().map(|keys| keys.len()).sum::<usize>() * HASHED_BITS_PER_KEY).next_power_of_two();
        let (bits, multiplier, shift) = match bounds.span() {
            span if span < MAX_EXACT_SPAN.max(hashed_bits as u128) => (span as usize + 1, 1, 0),
            _ => (hashed_bits, MULTIPLIER, 64 - hashed_bits.ilog2()),
        };
        let mut set = Self { bounds, words: vec![0; bits.div_ceil(64)], multiplier, shift };
        for key in arrays.iter().flat_map(|keys| keys.iter()).flatten() {
            let bit = set.bit(key);
            set.words[bit / 64] |= 1 << (bit % 64);
        }
        set
    }

    #[inline]
    fn bit(&self, key: i64) -> usize {
        ((key.wrapping_sub(self.bounds.least as i64) as u64).wrapping_mul(self.multiplier) >> self.shift) as usize
    }

    #[inline]
    pub fn may_contain(&self, key: i64) -> bool {
        let bit = self.bit(key);
        self.words.get(bit / 64).is_some_and(|word| word >> (bit % 64) & 1 == 1)
    }
}
