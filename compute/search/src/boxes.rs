//! A packed tree of bounding boxes in two levels: blocks of rows that lie together, and a directory of the blocks' boxes.

use tarn_types::Result;

use crate::{DIRECTORY, Pace, Sink, block_key};

const BLOCK_ROWS: usize = 256;
const BOUNDS_BYTES: usize = 24;
const ROW_BYTES: usize = BOUNDS_BYTES + size_of::<u64>();

/// In three dimensions, so that it can hold a part of a globe. On a plane the third is zero.
#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    min: [f32; 3],
    max: [f32; 3],
}

impl Bounds {
    /// Rounds outwards, with a step to spare for the errors of whoever measures the shapes themselves.
    pub fn around([min, max]: [[f64; 3]; 2]) -> Self {
        let (min, max) = (min.map(|edge| edge as f32), max.map(|edge| edge as f32));
        Self { min: min.map(|edge| edge.next_down().next_down()), max: max.map(|edge| edge.next_up().next_up()) }
    }

    /// No more than the distance between anything in one and anything in the other.
    #[inline]
    pub fn distance(&self, other: &Self) -> f64 {
        let gap = |axis: usize| {
            let [below, above] =
                [(self, other), (other, self)].map(|(a, b)| f64::from(a.min[axis]) - f64::from(b.max[axis]));
            below.max(above).max(0.0)
        };
        (gap(0) * gap(0) + gap(1) * gap(1) + gap(2) * gap(2)).sqrt()
    }

    fn union(self, other: Self) -> Self {
        Self {
            min: std::array::from_fn(|axis| self.min[axis].min(other.min[axis])),
            max: std::array::from_fn(|axis| self.max[axis].max(other.max[axis])),
        }
    }

    fn middle(&self) -> Self {
        let point = std::array::from_fn(|axis| self.min[axis].midpoint(self.max[axis]));
        Self { min: point, max: point }
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.extend(self.min.iter().chain(&self.max).flat_map(|edge| edge.to_le_bytes()));
    }

    #[inline]
    fn read(bytes: &[u8]) -> Self {
        let edge = |at: usize| f32::from_le_bytes(bytes.as_chunks().0[at]);
        Self { min: [0, 1, 2].map(edge), max: [3, 4, 5].map(edge) }
    }
}

#[derive(Default)]
pub struct Builder(Vec<(Bounds, u64)>);

impl Builder {
    pub fn add(&mut self, row: u64, bounds: Bounds) {
        self.0.push((bounds, row));
    }

    pub fn memory_bytes(&self) -> usize {
        self.0.capacity() * ROW_BYTES
    }

    /// Halves the rows along their widest axis until they fit in blocks. Unlike a library's bulk load, this can pause.
    pub fn finish(mut self, pace: Pace, sink: Sink) -> Result<()> {
        let (mut directory, mut parts) = (Vec::new(), vec![&mut self.0[..]]);
        while let Some(rows) = parts.pop() {
            pace()?;
            let Some(spread) = rows.iter().map(|(bounds, _)| bounds.middle()).reduce(Bounds::union) else { continue };
            if rows.len() > BLOCK_ROWS {
                let width = |axis: &usize| spread.max[*axis] - spread.min[*axis];
                let axis = (0..3).max_by(|a, b| width(a).total_cmp(&width(b))).expect("there are axes");
                let half = (rows.len() / 2).next_multiple_of(BLOCK_ROWS);
                rows.select_nth_unstable_by(half, |a, b| a.0.middle().min[axis].total_cmp(&b.0.middle().min[axis]));
                let (low, high) = rows.split_at_mut(half);
                parts.extend([high, low]);
                continue;
            }
            let mut block = Vec::with_capacity(rows.len() * ROW_BYTES);
            for (bounds, row) in &*rows {
                bounds.write(&mut block);
                block.extend(row.to_le_bytes());
            }
            sink(&block_key(directory.len() / BOUNDS_BYTES), &block)?;
            rows.iter().fold(rows[0].0, |all, (bounds, _)| all.union(*bounds)).write(&mut directory);
        }
        sink(DIRECTORY, &directory)
    }
}

/// The distance to each block, by number.
pub fn blocks(directory: &[u8], from: &Bounds) -> Vec<f64> {
    directory.as_chunks::<BOUNDS_BYTES>().0.iter().map(|bytes| Bounds::read(bytes).distance(from)).collect()
}

/// Gives each row of a block, after its distance.
pub fn rows(block: &[u8], from: &Bounds, visit: &mut dyn FnMut(f64, u64)) {
    for entry in block.as_chunks::<ROW_BYTES>().0 {
        visit(Bounds::read(entry).distance(from), u64::from_le_bytes(*entry.last_chunk().expect("an id ends it")));
    }
}
