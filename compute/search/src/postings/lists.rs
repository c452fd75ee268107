//! The lists that one query has read, window by window.

use std::ops::Range;

use tarn_types::Result;

use super::{Detail, Impact, Need, Posting, WINDOW_BITS, WINDOW_ROWS};
use crate::decode;

/// A bit for each row of a window.
type Mask = [u64; WINDOW_ROWS / 64];

/// The most that a row can score, given its impact for each term. It never falls as an impact has more occurrences, more
/// weights or less length.
pub type Scorer<'a> = &'a dyn Fn(&[Option<Impact>]) -> f64;

pub struct Lists {
    detail: Detail,
    terms: usize,
    bytes: Vec<u8>,
    /// Once sorted: by window, and then by term.
    groups: Vec<Group>,
    /// Positions in `groups`.
    windows: Vec<Range<usize>>,
}

struct Group {
    window: u64,
    term: usize,
    peaks: Range<usize>,
    postings: Range<usize>,
}

fn of_term(groups: &[Group], term: usize) -> &[Group] {
    let rest = &groups[groups.partition_point(|group| group.term < term)..];
    &rest[..rest.partition_point(|group| group.term == term)]
}

impl Lists {
    pub fn new(detail: Detail, terms: usize) -> Self {
        Self { detail, terms, bytes: Vec::new(), groups: Vec::new(), windows: Vec::new() }
    }

    /// Takes from a page the lists of the items that begin with `prefix`. Returns whether the next page may have more.
    pub fn read_page(&mut self, term: usize, prefix: &[u8], mut page: &[u8]) -> Result<bool> {
        while !page.is_empty() {
            let (item, mut groups): (&[u8], &[u8]) = decode(&mut page)?;
            if !item.starts_with(prefix) {
                if item > prefix {
                    return Ok(false);
                }
                continue;
            }
            while !groups.is_empty() {
                let (window, peaks, postings): (u64, &[u8], &[u8]) = decode(&mut groups)?;
                let [peaks, postings] = [peaks, postings].map(|part| {
                    self.bytes.extend_from_slice(part);
                    self.bytes.len() - part.len()..self.bytes.len()
                });
                let peaks = if peaks.is_empty() { postings.clone() } else { peaks };
                self.groups.push(Group { window, term, peaks, postings });
            }
        }
        Ok(true)
    }

    pub fn memory_bytes(&self) -> usize {
        self.bytes.capacity() + self.groups.capacity() * size_of::<Group>()
    }

    /// Comes after the last page. Numbers the windows that have the terms to meet a need, and returns their count.
    pub fn select(&mut self, need: &Need) -> usize {
        self.groups.sort_by_key(|group| (group.window, group.term));
        self.windows.clear();
        let mut end = 0;
        for groups in self.groups.chunk_by(|a, b| a.window == b.window) {
            end += groups.len();
            if need.is_met(&|term| !of_term(groups, term).is_empty()) {
                self.windows.push(end - groups.len()..end);
            }
        }
        self.windows.len()
    }

    #[inline]
    fn each_posting(&self, range: &Range<usize>, visit: impl FnMut(Posting)) {
        let bytes = &self.bytes[range.clone()];
        match self.detail {
            Detail::Impact => bytes.as_chunks().0.iter().map(|one| Posting(u32::from_le_bytes(*one))).for_each(visit),
            Detail::Presence => {
                bytes.as_chunks().0.iter().map(|one| Posting(u16::from_le_bytes(*one).into())).for_each(visit);
            }
        }
    }

    fn mask(&self, groups: &[Group], need: &Need) -> Mask {
        let mut mask = Mask::default();
        match need {
            Need::Term(term) => {
                for group in of_term(groups, *term) {
                    self.each_posting(&group.postings, |posting| {
                        mask[posting.place() / 64] |= 1 << (posting.place() % 64)
                    });
                }
            }
            Need::Any(parts) => {
                for part in parts {
                    mask.iter_mut().zip(self.mask(groups, part)).for_each(|(word, other)| *word |= other);
                }
            }
            Need::All(parts) => {
                mask.fill(u64::MAX);
                for part in parts {
                    mask.iter_mut().zip(self.mask(groups, part)).for_each(|(word, other)| *word &= other);
                    if mask == Mask::default() {
                        break;
                    }
                }
            }
            Need::AtLeast(least, terms) => {
                let mut counts = [0; WINDOW_ROWS];
                for group in terms.iter().flat_map(|term| of_term(groups, *term)) {
                    self.each_posting(&group.postings, |posting| counts[posting.place()] += 1);
                }
                for (place, count) in counts.into_iter().enumerate() {
                    mask[place / 64] |= u64::from(count >= *least) << (place % 64);
                }
            }
        }
        mask
    }

    /// The ids that a window spans.
    pub fn span(&self, window: usize) -> Range<u64> {
        let first = self.groups[self.windows[window].start].window << WINDOW_BITS;
        first..first.saturating_add(WINDOW_ROWS as u64)
    }

    /// The rows of a window that meet a need, in order.
    pub fn rows(&self, window: usize, need: &Need) -> impl Iterator<Item = u64> + use<> {
        let words = self.mask(&self.groups[self.windows[window].clone()], need).into_iter();
        words.zip(self.span(window).step_by(64)).flat_map(|(mut word, first)| {
            std::iter::from_fn(move || {
                let row = (word != 0).then(|| first + u64::from(word.trailing_zeros()));
                word &= word.wrapping_sub(1);
                row
            })
        })
    }

    /// How many rows of a window have a term, if that is known without decoding them.
    pub fn count(&self, window: usize, term: usize) -> Option<usize> {
        match of_term(&self.groups[self.windows[window].clone()], term) {
            [] => Some(0),
            [only] => Some(only.postings.len() / self.detail.posting_bytes()),
            _ => None,
        }
    }

    /// The most that any row of a window can score.
    pub fn peak(&self, window: usize, scorer: Scorer) -> f64 {
        let (mut alone, mut best) = (vec![None; self.terms], vec![None; self.terms]);
        for groups in self.groups[self.windows[window].clone()].chunk_by(|a, b| a.term == b.term) {
            let term = groups[0].term;
            for group in groups {
                let (mut loosest, mut highest) = (None::<Impact>, (f64::MIN, None));
                self.each_posting(&group.peaks, |peak| {
                    loosest = Some(loosest.map_or(peak.impact(), |other| other.or(peak.impact())));
                });
                // Peaks that were chosen come by rising occurrences, and have all the weights.
                if groups.len() == 1 && group.peaks != group.postings {
                    self.each_posting(&group.peaks, |peak| {
                        alone[term] = Some(peak.impact());
                        let score = scorer(&alone);
                        if score >= highest.0 {
                            highest = (score, alone[term]);
                        }
                    });
                    alone[term] = None;
                }
                best[term] = best[term].into_iter().chain(highest.1.or(loosest)).reduce(Impact::and);
            }
        }
        scorer(&best)
    }

    /// Gives each row of a window that meets a need, after the most that it can score.
    pub fn scored_rows(&self, window: usize, need: &Need, scorer: Scorer, visit: &mut dyn FnMut(f64, u64)) {
        const UNWANTED: u16 = u16::MAX;
        let (rows, mut positions): (Vec<u64>, _) = (self.rows(window, need).collect(), [UNWANTED; WINDOW_ROWS]);
        rows.iter().zip(0..).for_each(|(row, position)| positions[*row as usize % WINDOW_ROWS] = position);
        let mut impacts = vec![None::<Impact>; rows.len() * self.terms];
        for group in self.groups[self.windows[window].clone()].iter().filter(|_| !rows.is_empty()) {
            self.each_posting(&group.postings, |posting| {
                if positions[posting.place()] != UNWANTED {
                    let impact = &mut impacts[usize::from(positions[posting.place()]) * self.terms + group.term];
                    *impact = Some(impact.map_or(posting.impact(), |other| other.and(posting.impact())));
                }
            });
        }
        rows.into_iter().zip(impacts.chunks(self.terms)).for_each(|(row, impacts)| visit(scorer(impacts), row));
    }
}
