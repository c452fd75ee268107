//! Places vectors so that their order by any metric is their order by Euclidean distance, or near it.
//!
//! For the cosine they are scaled to length 1. For the inner product they are scaled to fit in the unit ball, and
//! lifted to its surface along one more dimension. All are then rotated, so that each dimension matters equally.

use std::f32::consts::FRAC_1_SQRT_2;

use serde::{Deserialize, Serialize};

use super::Metric;

const ROUNDS: u64 = 3;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Space {
    pub metric: Metric,
    pub dimensions: usize,
    /// The length of the longest vector.
    pub radius: f32,
}

pub(super) fn length(vector: &[f32]) -> f32 {
    tarn_simd::dot(vector, vector).sqrt()
}

impl Space {
    /// The dimensions of a placed vector.
    pub fn width(&self) -> usize {
        (self.dimensions + usize::from(self.metric == Metric::InnerProduct)).next_multiple_of(64)
    }

    /// Appends a row's vector, unless it has no direction and needs one.
    pub fn place(&self, vector: &[f32], out: &mut Vec<f32>) -> bool {
        if self.metric != Metric::InnerProduct {
            return self.place_query(vector, out);
        }
        let radius = self.radius.max(f32::MIN_POSITIVE);
        self.append(vector, radius, (1.0 - (length(vector) / radius).powi(2)).max(0.0).sqrt(), out)
    }

    pub fn place_query(&self, vector: &[f32], out: &mut Vec<f32>) -> bool {
        let is_angular = matches!(self.metric, Metric::Cosine | Metric::InnerProduct);
        self.append(vector, if is_angular { length(vector) } else { 1.0 }, 0.0, out)
    }

    fn append(&self, vector: &[f32], divisor: f32, lift: f32, out: &mut Vec<f32>) -> bool {
        if vector.len() != self.dimensions || divisor == 0.0 {
            return false;
        }
        let start = out.len();
        out.extend(vector.iter().map(|value| value / divisor).chain([lift]));
        out.resize(start + self.width(), 0.0);
        rotate(&mut out[start..]);
        true
    }
}

/// Always the same rotation, which behaves like a random one.
fn rotate(values: &mut [f32]) {
    let (width, block) = (values.len(), 1 << values.len().ilog2());
    for round in 0..ROUNDS {
        for (word, values) in (round << 32..).zip(values.as_chunks_mut::<64>().0) {
            let signs = scramble(word);
            for (bit, value) in values.iter_mut().enumerate() {
                *value = f32::from_bits(value.to_bits() ^ ((signs >> bit) as u32) << 31);
            }
        }
        let start = if round % 2 == 0 { 0 } else { width - block };
        tarn_simd::hadamard(&mut values[start..start + block]);
        if block < width {
            let (low, high) = values.split_at_mut(width / 2);
            for (low, high) in low.iter_mut().zip(high) {
                (*low, *high) = ((*low + *high) * FRAC_1_SQRT_2, (*low - *high) * FRAC_1_SQRT_2);
            }
        }
    }
}

/// Stored codes depend on these bits, so they cannot come from a library that may change them.
pub(super) fn scramble(number: u64) -> u64 {
    (0..3).fold(!number, |bits, _| (bits ^ bits >> 31).wrapping_mul(0x9e37_79b9_7f4a_7c15)).rotate_left(32)
}
