//! Clustered lists of quantised vectors.
//!
//! Every metric is first made a Euclidean distance in a rotated [`space`]. There each vector joins the list of its
//! nearest centre, as one bit for each dimension ([`codes`]). The bounds that a search gives are likely and not
//! certain: how far past the nearest list it must look is measured on the vectors themselves when they are indexed.

mod build;
mod codes;
mod space;
#[cfg(test)]
mod tests;

pub use build::{Builder, Rows};
use serde::{Deserialize, Serialize};
use tarn_simd::Stored;
use tarn_types::Result;
pub use tarn_types::vector::Metric;

use self::space::Space;
use crate::{damaged, decode};

/// Lists that hold about this many rows are read in any case.
const LEAST_ROWS: f32 = 512.0;
/// A search is first for this many neighbours. The index is measured for that depth, for twice that, and so on.
pub const FIRST_DEPTH: u64 = 10;
const MAX_LEAN: f32 = 4.0;
/// By how many standard errors a row may be nearer than its code says.
const CONFIDENCE: f32 = 1.75;

/// Begins the directory. The lists' centres follow it.
#[derive(Serialize, Deserialize)]
struct Header {
    space: Space,
    rows: u32,
    /// For each depth, few neighbours have a greater lean, as [`reach`] explains it.
    leans: Vec<f32>,
    /// The least that a Manhattan distance between neighbours was found to be, for a Euclidean one of 1.
    stretch: f32,
}

/// A row in a list is at least this far from a point, divided by its *lean*. The arguments are the squared distances
/// from the point to that list's centre and to the nearest centre. The lean falls as the data has more dimensions,
/// and rises with the distance.
fn reach(centre: f32, nearest: f32) -> f32 {
    ((centre - nearest) / centre.sqrt()).max(0.0)
}

/// How hard to search.
#[derive(Clone, Copy)]
pub struct Effort {
    /// Widens the margins. The default is 1.
    pub factor: f32,
    /// The share of the lists to read in any case.
    pub least_share: f32,
}

/// One query's search of one set of lists.
pub struct Search<D> {
    directory: D,
    header: Header,
    header_bytes: usize,
    query: Vec<f32>,
    query_length: f32,
    effort: Effort,
    /// Squared, to each centre.
    distances: Vec<f32>,
    scanner: codes::Scanner,
}

impl<D: AsRef<[u8]>> Search<D> {
    /// `None` if the query has no place in the space.
    pub fn new(directory: D, query: &[f32], effort: Effort) -> Result<Option<Self>> {
        let mut centres = directory.as_ref();
        let header: Header = decode(&mut centres)?;
        let (mut placed, mut distances) = (Vec::new(), Vec::new());
        if !header.space.place_query(query, &mut placed) {
            return Ok(None);
        }
        tarn_simd::squared_distances(&placed, centres.as_chunks().0, &mut distances);
        let (header_bytes, query_length) = (directory.as_ref().len() - centres.len(), space::length(query));
        let scanner = codes::Scanner::default();
        Ok(Some(Self { directory, header, header_bytes, query: placed, query_length, effort, distances, scanner }))
    }

    /// The bound of each list, by number, for a search that goes no further than the nearest `depth` rows.
    pub fn blocks(&self, depth: u64) -> Vec<f64> {
        let mut sorted = self.distances.clone();
        let Some(nearest) = sorted.iter().copied().reduce(f32::min) else { return Vec::new() };
        let share = self.effort.least_share.max(LEAST_ROWS / self.header.rows as f32);
        let certain = ((share * sorted.len() as f32) as usize).min(sorted.len() - 1);
        let certain = *sorted.select_nth_unstable_by(certain, f32::total_cmp).1;
        let level = depth.div_ceil(FIRST_DEPTH).next_power_of_two().ilog2() as usize;
        let lean = self.header.leans.get(level).unwrap_or(&MAX_LEAN) * self.effort.factor;
        let bound = |centre: f32| if centre > certain { reach(centre, nearest) / lean } else { 0.0 };
        self.distances.iter().map(|centre| self.header.bound(bound(*centre).powi(2), self.query_length)).collect()
    }

    /// Gives each row of a list, after its bound.
    pub fn rows(&mut self, number: usize, list: &[u8], visit: &mut dyn FnMut(f64, u64)) -> Result<()> {
        let centres: &[Stored] = self.directory.as_ref()[self.header_bytes..].as_chunks().0;
        let centre = centres.chunks_exact(self.query.len()).nth(number).ok_or_else(damaged)?;
        let (header, query_length) = (&self.header, self.query_length);
        let visit = &mut |squared, row| visit(header.bound(squared, query_length), row);
        self.scanner.scan(list, &self.query, centre, self.distances[number], CONFIDENCE * self.effort.factor, visit)
    }
}

impl Header {
    /// A squared distance in the space as one in the metric.
    #[inline]
    fn bound(&self, squared: f32, query_length: f32) -> f64 {
        // Vectors so long that they overflow promise nothing.
        let (squared, radius) =
            (f64::from(if squared.is_finite() { squared.max(0.0) } else { 0.0 }), self.space.radius);
        match self.space.metric {
            Metric::Euclidean => squared.sqrt(),
            Metric::Manhattan => squared.sqrt() * f64::from(self.stretch),
            Metric::Cosine => squared / 2.0,
            Metric::Hamming => squared,
            Metric::InnerProduct => (squared / 2.0 - 1.0) * f64::from(radius) * f64::from(query_length),
        }
    }
}
