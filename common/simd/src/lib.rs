//! Distances between vectors, in the widest instructions that the processor is found to have at run time.
//!
//! Every version adds in the same order and fuses no operations, so a result is the same on any machine. The operands of
//! a function are equally long.

use multiversion::multiversion;

const LANES: usize = 32;

/// A float in a stored block, which need not be aligned.
pub type Stored = [u8; 4];

#[inline(always)]
fn sum<B: Copy>(left: &[f32], right: &[B], term: impl Fn(f32, B) -> f32) -> f32 {
    let ((left, left_rest), (right, right_rest)) = (left.as_chunks::<LANES>(), right.as_chunks::<LANES>());
    let mut lanes = [0.0; LANES];
    for (left, right) in left.iter().zip(right) {
        for lane in 0..LANES {
            lanes[lane] += term(left[lane], right[lane]);
        }
    }
    left_rest.iter().zip(right_rest).fold(total(lanes), |sum, (left, right)| sum + term(*left, *right))
}

/// Out of line, so that the shape of this sum does not narrow the registers of the loop before it.
#[inline(never)]
fn total(lanes: [f32; LANES]) -> f32 {
    let quarters: [f32; 8] = std::array::from_fn(|at| (lanes[at] + lanes[at + 16]) + (lanes[at + 8] + lanes[at + 24]));
    let [a, b, c, d] = std::array::from_fn(|at| quarters[at] + quarters[at + 4]);
    (a + c) + (b + d)
}

macro_rules! kernels {
    ($($kernel:item)*) => {$(
        #[multiversion(targets("x86_64+avx512f+avx512bw+avx512vl+popcnt", "x86_64+avx2+popcnt"))]
        $kernel
    )*};
}

kernels! {
    pub fn dot(left: &[f32], right: &[f32]) -> f32 {
        sum(left, right, |a, b| a * b)
    }

    pub fn squared_distance(left: &[f32], right: &[f32]) -> f32 {
        sum(left, right, |a, b| (a - b) * (a - b))
    }

    pub fn manhattan_distance(left: &[f32], right: &[f32]) -> f32 {
        sum(left, right, |a, b| (a - b).abs())
    }

    /// To each of the vectors that lie end to end in `others`.
    pub fn squared_distances(point: &[f32], others: &[Stored], distances: &mut Vec<f32>) {
        for other in others.chunks_exact(point.len()) {
            distances.push(sum(point, other, |a, b| (a - f32::from_le_bytes(b)) * (a - f32::from_le_bytes(b))));
        }
    }

    /// For each of `points`, the position of the nearest of `others`. Both hold vectors end to end. Each of the others
    /// is read from memory once for all the points.
    pub fn nearest(points: &[f32], others: &[f32], dimensions: usize) -> Vec<usize> {
        let mut best = vec![(f32::INFINITY, 0); points.len() / dimensions];
        for (position, other) in others.chunks_exact(dimensions).enumerate() {
            for (best, point) in best.iter_mut().zip(points.chunks_exact(dimensions)) {
                let distance = sum(point, other, |a, b| (a - b) * (a - b));
                if distance < best.0 {
                    *best = (distance, position);
                }
            }
        }
        best.into_iter().map(|(_, position)| position).collect()
    }

    /// For each row of bits in `rows`, its product with a vector of four-bit numbers, which has a word for each bit.
    pub fn bit_products(rows: &[[u8; 8]], planes: &[[u64; 4]], products: &mut Vec<u32>) {
        for row in rows.chunks_exact(planes.len()) {
            let mut counts = [0; 4];
            for (word, planes) in row.iter().zip(planes) {
                for bit in 0..4 {
                    counts[bit] += u64::from((u64::from_le_bytes(*word) & planes[bit]).count_ones());
                }
            }
            products.push((counts[0] + 2 * counts[1] + 4 * counts[2] + 8 * counts[3]) as u32);
        }
    }

    /// Rounds each difference between two vectors to one of 16 levels, in the form that [`bit_products`] takes. Returns
    /// the lowest level and the step. The length is a multiple of 64.
    pub fn quantise_difference(left: &[f32], right: &[Stored], planes: &mut Vec<[u64; 4]>) -> (f32, f32) {
        let difference = |left: &[f32; 64], right: &[Stored; 64]| -> [f32; 64] {
            std::array::from_fn(|at| left[at] - f32::from_le_bytes(right[at]))
        };
        let pairs = || left.as_chunks().0.iter().zip(right.as_chunks().0);
        let mut widest = 0;
        for (left, right) in pairs() {
            // The bits of positive floats order as the floats do.
            widest = difference(left, right).iter().fold(widest, |widest, value| widest.max(value.abs().to_bits()));
        }
        let (lowest, step) = (-f32::from_bits(widest), f32::from_bits(widest) / 7.5);
        let scale = step.recip();
        for (left, right) in pairs() {
            // Adding 2^23 leaves the rounded number in the lowest bits.
            let levels = difference(left, right).map(|value| ((value - lowest) * scale + 8_388_608.0).to_bits() as u8);
            let mut words = [0; 4];
            for (place, eight) in levels.as_chunks().0.iter().enumerate() {
                for (bit, word) in words.iter_mut().enumerate() {
                    // The product gathers one bit of each byte in the highest byte.
                    let spread = u64::from_le_bytes(*eight) >> bit & 0x0101_0101_0101_0101;
                    *word |= (spread.wrapping_mul(0x0102_0408_1020_4080) >> 56) << (8 * place);
                }
            }
            planes.push(words);
        }
        (lowest, step)
    }

    /// The Walsh-Hadamard transform, scaled to keep lengths. The length is a power of two, and at least 8.
    pub fn hadamard(values: &mut [f32]) {
        let scale = (values.len() as f32).sqrt().recip();
        for eight in values.as_chunks_mut::<8>().0 {
            for stride in [1, 2, 4] {
                let old = *eight;
                *eight = std::array::from_fn(|at| old[at ^ stride] + if at & stride == 0 { old[at] } else { -old[at] });
            }
            *eight = eight.map(|value| value * scale);
        }
        let mut stride = 8;
        while stride < values.len() {
            for block in values.chunks_exact_mut(2 * stride) {
                let (low, high) = block.split_at_mut(stride);
                for (low, high) in low.iter_mut().zip(high) {
                    (*low, *high) = (*low + *high, *low - *high);
                }
            }
            stride *= 2;
        }
    }
}
