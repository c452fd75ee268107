//! Finds the centres by k-means, fills their lists, and measures how far a search must look.
//!
//! It keeps no vector in memory. It reads a sample of the rows for each round of training, and then all of them once.

use tarn_types::Result;

use super::codes::{self, List};
use super::space::{self, Space};
use super::{FIRST_DEPTH, Header, LEAST_ROWS, Metric, reach};
use crate::{DIRECTORY, Pace, Sink, block_key, encode};

const SAMPLES_PER_CENTRE: usize = 24;
const ROUNDS: usize = 5;
const MAX_DIRECTORY_BYTES: usize = 8 << 20;
const MAX_LIST_ROWS: usize = 2048;
const BATCH_ROWS: usize = 8;
/// So many rows stand in for queries, each with so many neighbours, of which a search is to find this share.
const TRIALS: usize = 100;
const NEIGHBOURS: usize = FIRST_DEPTH as usize;
const FOUND_SHARE: f32 = 0.98;
const LEAST_LEAN: f32 = 0.1;

/// Gives the vectors of these rows, whose ids ascend.
pub type Rows<'a> = &'a dyn Fn(&[u64], &mut dyn FnMut(u64, &[f32]) -> Result<()>) -> Result<()>;

pub struct Builder {
    space: Space,
    rows: Vec<u64>,
}

/// A row that is searched for by brute force while the lists are filled.
struct Trial {
    row: u64,
    vector: Vec<f32>,
    placed: Vec<f32>,
    /// The nearest among all the rows, among half of them, a quarter, and so on, as behind a filter. Nearest first.
    neighbours: Vec<Vec<Neighbour>>,
}

#[derive(Clone)]
struct Neighbour {
    squared_distance: f32,
    centre: usize,
    row: u64,
}

impl Builder {
    pub fn new(metric: Metric, dimensions: usize) -> Self {
        Self { space: Space { metric, dimensions, radius: 0.0 }, rows: Vec::new() }
    }

    /// Leaves out a vector that has no distance from anything.
    pub fn add(&mut self, row: u64, vector: &[f32]) {
        let length = space::length(vector);
        if vector.len() == self.space.dimensions && (length > 0.0 || self.space.metric != Metric::Cosine) {
            self.space.radius = self.space.radius.max(length);
            self.rows.push(row);
        }
    }

    /// What it will need to finish.
    pub fn memory_bytes(&self) -> usize {
        let width = self.space.width();
        self.rows.len() * (size_of::<u64>() + codes::row_bytes(width) * 3 / 2) + 3 * self.centre_count() * width * 4
    }

    fn centre_count(&self) -> usize {
        let most = (self.rows.len() / 64).min(MAX_DIRECTORY_BYTES / 4 / self.space.width());
        (2 * self.rows.len().isqrt()).min(most).max(1)
    }

    /// One row from each of `count` equal stretches, so that no period in the data shows through.
    fn sample(&self, count: usize, salt: u64) -> Vec<u64> {
        let count = count.min(self.rows.len());
        let pick = |nth: usize| {
            let stretch = &self.rows[nth * self.rows.len() / count..(nth + 1) * self.rows.len() / count];
            stretch[space::scramble(salt << 32 | nth as u64) as usize % stretch.len()]
        };
        (0..count).map(pick).collect()
    }

    /// Gives each row with its placed vector and the nearest centre.
    fn assign(
        &self,
        rows: &[u64],
        centres: &[f32],
        (read, pace): (Rows, Pace),
        visit: &mut dyn FnMut(u64, &[f32], usize),
    ) -> Result<()> {
        let (width, mut ids, mut batch) = (self.space.width(), Vec::new(), Vec::new());
        read(rows, &mut |row, vector| {
            ids.extend(self.space.place(vector, &mut batch).then_some(row));
            if ids.len() == BATCH_ROWS || Some(&row) == rows.last() {
                let nearest = tarn_simd::nearest(&batch, centres, width);
                for ((row, placed), centre) in ids.drain(..).zip(batch.chunks_exact(width)).zip(nearest) {
                    visit(row, placed, centre);
                }
                batch.clear();
                pace()?;
            }
            Ok(())
        })
    }

    fn train(&self, input: (Rows, Pace)) -> Result<Vec<f32>> {
        let (width, count, mut centres) = (self.space.width(), self.centre_count(), Vec::new());
        input.0(&self.sample(count, 0), &mut |_, vector| {
            self.space.place(vector, &mut centres);
            Ok(())
        })?;
        for round in 1..=if count == 1 { 1 } else { ROUNDS } {
            let (mut sums, mut sizes) = (vec![0.0; centres.len()], vec![0_u32; count]);
            let sample = self.sample(SAMPLES_PER_CENTRE * count, round as u64);
            self.assign(&sample, &centres, input, &mut |_, placed, centre| {
                sums[centre * width..].iter_mut().zip(placed).for_each(|(sum, value)| *sum += value);
                sizes[centre] += 1;
            })?;
            for ((centre, sum), size) in centres.chunks_exact_mut(width).zip(sums.chunks_exact(width)).zip(sizes) {
                // The old centre counts as one more row, which also keeps one that has none.
                centre.iter_mut().zip(sum).for_each(|(value, sum)| *value = (*value + sum) / (size + 1) as f32);
            }
        }
        Ok(centres)
    }

    pub fn finish(self, read: Rows, pace: Pace, sink: Sink) -> Result<()> {
        let (width, centres) = (self.space.width(), self.train((read, pace))?);
        let is_measured = self.rows.len() > LEAST_ROWS as usize;
        let levels = if is_measured { (self.rows.len() / NEIGHBOURS).ilog2() as usize } else { 0 };
        let (mut lists, mut trials) = (vec![List::default(); centres.len() / width], Vec::new());
        read(&self.sample(if is_measured { TRIALS } else { 0 }, u32::MAX.into()), &mut |row, vector| {
            let mut placed = Vec::new();
            if self.space.place_query(vector, &mut placed) {
                trials.push(Trial { row, vector: vector.to_vec(), placed, neighbours: vec![Vec::new(); levels] });
            }
            Ok(())
        })?;
        self.assign(&self.rows, &centres, (read, pace), &mut |row, placed, centre| {
            lists[centre].add(row, placed, &centres[centre * width..][..width]);
            trials.iter_mut().for_each(|trial| trial.meet(row, placed, centre));
        })?;
        let stretch = if self.space.metric == Metric::Manhattan { stretch(&trials, read)? } else { 1.0 };
        let leans = leans(&trials, &centres, levels);
        let header = Header { space: self.space, rows: self.rows.len() as u32, leans, stretch };
        let (mut directory, mut numbers) = (Vec::new(), 0..);
        encode(&header, &mut directory);
        for (list, centre) in lists.into_iter().zip(centres.chunks_exact(width)) {
            for (piece, number) in list.pieces(MAX_LIST_ROWS, width).zip(&mut numbers) {
                directory.extend(centre.iter().flat_map(|value| value.to_le_bytes()));
                sink(&block_key(number), &piece)?;
            }
        }
        sink(DIRECTORY, &directory)
    }
}

impl Trial {
    /// A copy of the vector itself is found by any search, and shows nothing.
    fn meet(&mut self, row: u64, placed: &[f32], centre: usize) {
        let squared_distance = tarn_simd::squared_distance(&self.placed, placed);
        if row == self.row || squared_distance == 0.0 {
            return;
        }
        let halvings = space::scramble(row ^ self.row << 32).trailing_zeros() as usize;
        for nearest in self.neighbours.iter_mut().take(halvings + 1) {
            if nearest.get(NEIGHBOURS - 1).is_none_or(|last| squared_distance < last.squared_distance) {
                let place = nearest.partition_point(|other| other.squared_distance < squared_distance);
                nearest.insert(place, Neighbour { squared_distance, centre, row });
                nearest.truncate(NEIGHBOURS);
            }
        }
    }
}

fn leans(trials: &[Trial], centres: &[f32], levels: usize) -> Vec<f32> {
    let mut leans = vec![Vec::new(); levels];
    for Trial { placed, neighbours, .. } in trials {
        let to_centres: Vec<f32> =
            centres.chunks_exact(placed.len()).map(|centre| tarn_simd::squared_distance(placed, centre)).collect();
        let nearest = to_centres.iter().copied().fold(f32::INFINITY, f32::min);
        let of = |found: &Neighbour| reach(to_centres[found.centre], nearest) / found.squared_distance.sqrt();
        leans.iter_mut().zip(neighbours).for_each(|(leans, found)| leans.extend(found.iter().map(of)));
    }
    let rising = leans.into_iter().scan(LEAST_LEAN, |least, mut leans| {
        leans.sort_by(f32::total_cmp);
        *least = least.max(*leans.get((leans.len() as f32 * FOUND_SHARE) as usize)?);
        Some(*least)
    });
    rising.collect()
}

fn stretch(trials: &[Trial], read: Rows) -> Result<f32> {
    let mut least = None::<f32>;
    for trial in trials {
        for neighbour in trial.neighbours.iter().flatten() {
            read(&[neighbour.row], &mut |_, vector| {
                let ratio = tarn_simd::manhattan_distance(&trial.vector, vector) / neighbour.squared_distance.sqrt();
                least = Some(least.map_or(ratio, |least| least.min(ratio)));
                Ok(())
            })?;
        }
    }
    Ok(least.unwrap_or(1.0).max(1.0))
}
