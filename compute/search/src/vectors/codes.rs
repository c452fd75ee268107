//! A list of vectors, each as the signs of its offset from the list's centre.
//!
//! The signs give an unbiased estimate of a distance, with an error whose size is known. The method is Gao and Long's
//! RaBitQ. A list holds every row's [`Facts`], and then every row's bits.

use tarn_simd::Stored;
use tarn_types::Result;

use crate::damaged;

const FACTS_BYTES: usize = 24;

struct Facts {
    row: u64,
    squared_offset: f32,
    /// Turns a product with the signs into twice the product with the offset.
    scale: f32,
    /// The standard error of a squared distance, for a query at 1 from the centre.
    error: f32,
    /// The sum of the signs.
    balance: f32,
}

impl Facts {
    fn write(&self, out: &mut Vec<u8>) {
        out.extend(self.row.to_le_bytes());
        out.extend([self.squared_offset, self.scale, self.error, self.balance].map(f32::to_le_bytes).as_flattened());
    }

    #[inline]
    fn read(bytes: &[u8; FACTS_BYTES]) -> Self {
        let [squared_offset, scale, error, balance] =
            [2, 3, 4, 5].map(|at| f32::from_le_bytes(bytes.as_chunks().0[at]));
        Self { row: u64::from_le_bytes(bytes.as_chunks().0[0]), squared_offset, scale, error, balance }
    }
}

pub(super) fn row_bytes(width: usize) -> usize {
    FACTS_BYTES + width / 8
}

#[derive(Clone, Default)]
pub(super) struct List {
    facts: Vec<u8>,
    bits: Vec<u8>,
}

impl List {
    pub fn add(&mut self, row: u64, vector: &[f32], centre: &[f32]) {
        let mut ones = 0;
        for (vector, centre) in vector.chunks_exact(8).zip(centre.chunks_exact(8)) {
            let byte = (0..8).fold(0, |byte, bit| byte | u8::from(vector[bit] > centre[bit]) << bit);
            self.bits.push(byte);
            ones += byte.count_ones();
        }
        let (width, squared_offset) = (vector.len() as f32, tarn_simd::squared_distance(vector, centre));
        let scale = 2.0 * squared_offset / tarn_simd::manhattan_distance(vector, centre).max(f32::MIN_POSITIVE);
        let error = ((scale * scale * width - 4.0 * squared_offset).max(0.0) / (width - 1.0)).sqrt();
        Facts { row, squared_offset, scale, error, balance: 2.0 * ones as f32 - width }.write(&mut self.facts);
    }

    /// As lists of at most so many rows.
    pub fn pieces(&self, rows: usize, width: usize) -> impl Iterator<Item = Vec<u8>> {
        let pieces = self.facts.chunks(rows * FACTS_BYTES).zip(self.bits.chunks(rows * width / 8));
        pieces.map(|(facts, bits)| [facts, bits].concat())
    }
}

/// Keeps its buffers from list to list.
#[derive(Default)]
pub(super) struct Scanner {
    planes: Vec<[u64; 4]>,
    products: Vec<u32>,
}

impl Scanner {
    /// Gives each row after its squared distance, less `errors` standard errors. `to_centre` is squared too.
    pub fn scan(
        &mut self,
        list: &[u8],
        query: &[f32],
        centre: &[Stored],
        to_centre: f32,
        errors: f32,
        visit: &mut impl FnMut(f32, u64),
    ) -> Result<()> {
        if !list.len().is_multiple_of(row_bytes(query.len())) {
            return Err(damaged());
        }
        let (facts, bits) = list.split_at(list.len() / row_bytes(query.len()) * FACTS_BYTES);
        self.planes.clear();
        self.products.clear();
        let (lowest, step) = tarn_simd::quantise_difference(query, centre, &mut self.planes);
        tarn_simd::bit_products(bits.as_chunks().0, &self.planes, &mut self.products);
        let level = |planes: &[u64; 4]| (0..4).map(|bit| planes[bit].count_ones() << bit).sum::<u32>();
        let (all_levels, margin) = (self.planes.iter().map(level).sum::<u32>() as f32, errors * to_centre.sqrt());
        for (facts, product) in facts.as_chunks().0.iter().map(Facts::read).zip(&self.products) {
            let with_signs = lowest * facts.balance + step * (2.0 * *product as f32 - all_levels);
            visit(facts.squared_offset + to_centre - facts.scale * with_signs - margin * facts.error, facts.row);
        }
        Ok(())
    }
}
