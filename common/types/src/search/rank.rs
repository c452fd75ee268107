//! How well a vector fits a query.
//!
//! The results equal PostgreSQL's to the bit, so the width of each float and the order of the operations matter.

use std::collections::VecDeque;
use std::f64::consts::LN_2;

use super::matching::{Matcher, Occurrences};
use super::query::Item;
use super::{Impact, Operator, Position, Term, TsQuery, TsVector, Weight};
use crate::{Array, Env, Result, Value};

/// The bits of a normalisation, by what each divides by.
const LOG_OF_WORDS: i64 = 1;
const WORDS: i64 = 2;
const DISTANCE_OF_COVERS: i64 = 4;
const LEXEMES: i64 = 8;
const LOG_OF_LEXEMES: i64 = 16;
const ITSELF_PLUS_ONE: i64 = 32;

/// The rank of a vector that has no two of the required terms.
const NOT_NEAR: f32 = 1e-20;

/// What each [`Weight`] is worth.
#[derive(Clone, Copy)]
pub(crate) struct Worths([f32; 4]);

impl Worths {
    pub const DEFAULT: Worths = Worths([0.1, 0.2, 0.4, 1.0]);

    /// A negative element keeps the default.
    pub fn from_array(array: &Array) -> Result<Worths> {
        if array.dimensions.len() != 1 {
            bail!(ARRAY_SUBSCRIPT_ERROR, "array of weight must be one-dimensional");
        } else if array.elements.len() < Weight::ALL.len() {
            bail!(ARRAY_SUBSCRIPT_ERROR, "array of weight is too short");
        } else if array.elements.iter().any(Value::is_null) {
            bail!(NULL_VALUE_NOT_ALLOWED, "array of weight must not contain nulls");
        }
        let mut worths = Worths::DEFAULT;
        for (worth, given) in worths.0.iter_mut().zip(array.elements.iter().map(Value::as_float)) {
            if given > 1.0 {
                bail!(INVALID_PARAMETER_VALUE, "weight out of range");
            } else if given >= 0.0 {
                *worth = given as f32;
            }
        }
        Ok(worths)
    }

    fn of(self, position: Position) -> f32 {
        self.0[position.weight() as usize]
    }
}

pub(crate) struct Ranking<'a> {
    pub vector: &'a TsVector,
    pub query: &'a TsQuery,
    pub worths: Worths,
    pub normalisation: i64,
    pub env: &'a dyn Env,
}

impl Ranking<'_> {
    /// `ts_rank`: by how near the terms are to each other if all are required, and else by how often they occur.
    pub fn by_frequency(&self) -> Result<f32> {
        if self.vector.is_empty() || self.query.is_empty() {
            return Ok(0.0);
        }
        let mut terms: Vec<&Term> = self.query.terms().rev().collect();
        terms.sort_by_key(|term| &term.text);
        terms.dedup_by_key(|term| term.text.clone());
        let mut rank =
            if needs_all(self.query) && terms.len() > 1 { self.nearness(&terms)? } else { self.frequency(&terms)? };
        for (bit, divisor) in [
            (LOG_OF_WORDS, (self.words() + 1.0).ln() / LN_2),
            (WORDS, self.words()),
            (LEXEMES, self.vector.len() as f64),
            (LOG_OF_LEXEMES, (self.vector.len() as f64 + 1.0).ln() / LN_2),
        ] {
            if self.normalisation & bit != 0 {
                rank = (f64::from(rank) / divisor) as f32;
            }
        }
        Ok(if self.normalisation & ITSELF_PLUS_ONE != 0 { rank / (rank + 1.0) } else { rank })
    }

    fn words(&self) -> f64 {
        self.vector.words().into()
    }

    /// The positions of each lexeme that fits a term.
    fn occurrences(&self, term: &Term) -> impl Iterator<Item = &[Position]> {
        self.vector.find(term).map(|index| self.vector.entry(index).1)
    }

    /// The nth occurrence of a lexeme counts 1/n², but the heaviest counts in full.
    fn frequency(&self, terms: &[&Term]) -> Result<f32> {
        let (unplaced, mut total) = ([Position::new(0, Weight::D)], 0.0_f32);
        for positions in terms.iter().flat_map(|term| self.occurrences(term)) {
            self.env.check_interrupts()?;
            total = add_occurrences(total, or_else(positions, &unplaced).iter().map(|at| self.worths.of(*at)));
        }
        Ok(total / terms.len() as f32)
    }

    /// Each pair of occurrences of two terms is a chance of relevance, and the rank is the chance of any.
    fn nearness(&self, terms: &[&Term]) -> Result<f32> {
        let unplaced = [Position::new(Position::LAST.into(), Weight::D)];
        // Of the lexemes that fit an earlier prefix, only the last counts.
        let (mut rank, mut earlier) = (None::<f32>, Vec::<&[Position]>::new());
        for term in terms {
            for (own, other) in self.occurrences(term).flat_map(|own| earlier.iter().map(move |other| (own, *other))) {
                self.env.check_interrupts()?;
                for a in or_else(own, &unplaced) {
                    for b in or_else(other, &unplaced) {
                        let closeness = match a.place().abs_diff(b.place()) {
                            0 if !own.is_empty() && !other.is_empty() => continue,
                            0 | 101.. => 1e-30,
                            distance => closeness(distance),
                        };
                        let chance = (self.worths.of(*a) * self.worths.of(*b) * closeness).sqrt();
                        rank = Some(either(rank, chance));
                    }
                }
            }
            earlier.extend(self.occurrences(term).last());
        }
        Ok(rank.unwrap_or(NOT_NEAR))
    }

    /// `ts_rank_cd`: the sum over the *covers*, the shortest passages that satisfy the query. One counts less the more
    /// other words it has.
    pub fn by_cover_density(&self) -> Result<f32> {
        let (hits, matcher) = (self.hits()?, Matcher::new(self.query, self.env));
        if hits.is_empty() {
            return Ok(0.0);
        }
        let (mut rank, mut middles, mut from) = (0.0, Vec::new(), 0);
        while let Some(length) = self.needed(&matcher, hits[from..].iter())? {
            let reached = &hits[from..from + length];
            let Some(length) = self.needed(&matcher, reached.iter().rev())? else {
                from += 1;
                continue;
            };
            let cover = &reached[reached.len() - length..];
            let [first, last] = [0, length - 1].map(|index| usize::from(cover[index].position.place()));
            let cost: f64 = cover.iter().map(|hit| 1.0 / f64::from(self.worths.of(hit.position))).sum();
            let others = (last - first).checked_sub(length - 1).unwrap_or((length - 1) / 2);
            rank += length as f64 / cost / (others + 1) as f64;
            middles.push((first + last) as f64 / 2.0);
            from += reached.len() - length + 1;
        }
        let gaps = middles.windows(2).map(|pair| pair[1] - pair[0]);
        let closeness: f64 = gaps.filter(|gap| *gap > 0.0).map(f64::recip).sum();
        for (bit, divisor) in [
            (LOG_OF_WORDS, (self.words() + 1.0).ln()),
            (WORDS, self.words()),
            (DISTANCE_OF_COVERS, if closeness > 0.0 { middles.len() as f64 / closeness } else { 1.0 }),
            (LEXEMES, self.vector.len() as f64),
            (LOG_OF_LEXEMES, (self.vector.len() as f64 + 1.0).ln() / LN_2),
        ] {
            if self.normalisation & bit != 0 {
                rank /= divisor;
            }
        }
        Ok(if self.normalisation & ITSELF_PLUS_ONE != 0 { rank / (rank + 1.0) } else { rank } as f32)
    }

    /// In the order of the document.
    fn hits(&self) -> Result<Vec<Hit>> {
        let mut found = Vec::new();
        for (item, term) in self.query.numbered_terms() {
            self.env.check_interrupts()?;
            for entry in self.vector.find(term) {
                let admitted = self.vector.entry(entry).1.iter().filter(|position| term.admits(**position));
                found.extend(admitted.map(|position| (*position, entry, item)));
            }
            crate::error::check_size(size_of_val(found.as_slice()))?;
        }
        found.sort_by_key(|(position, entry, _)| (position.place(), position.weight(), *entry));
        let groups = found.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1));
        Ok(groups.map(|group| Hit { position: group[0].0, items: group.iter().map(|hit| hit.2).collect() }).collect())
    }

    /// How many of the hits it takes to satisfy the query. They come in order, forwards or backwards.
    fn needed<'h>(&self, matcher: &Matcher, hits: impl Iterator<Item = &'h Hit>) -> Result<Option<usize>> {
        let mut seen = Seen(vec![VecDeque::new(); self.query.len()]);
        for (hit, count) in hits.zip(1..) {
            let place = i64::from(hit.position.place());
            for item in &hit.items {
                if let Err(index) = seen.0[*item].binary_search(&place) {
                    seen.0[*item].insert(index, place);
                }
            }
            if matcher.holds(&seen)? {
                return Ok(Some(count));
            }
        }
        Ok(None)
    }
}

fn needs_all(query: &TsQuery) -> bool {
    matches!(query.items.last(), Some(Item::Join(Operator::And | Operator::Phrase(_))))
}

fn add_occurrences(total: f32, worths: impl Iterator<Item = f32>) -> f32 {
    const SUM_OF_INVERSE_SQUARES: f64 = 1.644_934_066_85;
    let (mut sum, mut heaviest, mut its_share) = (0.0, -1.0, 0.0);
    for (worth, nth) in worths.zip(1_u32..) {
        let share = worth / (nth * nth) as f32;
        sum += share;
        if worth > heaviest {
            (heaviest, its_share) = (worth, share);
        }
    }
    (f64::from(total) + f64::from(heaviest + sum - its_share) / SUM_OF_INVERSE_SQUARES) as f32
}

fn closeness(distance: u16) -> f32 {
    (1.0 / (1.005 + 0.05 * (f64::from(distance) / 1.5 - 2.0).exp())) as f32
}

fn either(rank: Option<f32>, chance: f32) -> f32 {
    rank.map_or(chance, |rank| (1.0 - (1.0 - f64::from(rank)) * (1.0 - f64::from(chance))) as f32)
}

/// The most that `ts_rank` can give, with the default weights and any normalisation. It takes the same steps on the
/// best arrangement of the occurrences, so a document that has that arrangement meets it exactly.
pub struct RankCeiling {
    pub terms: Vec<Term>,
    needs_all: bool,
    closest: f32,
}

impl RankCeiling {
    /// After so many pairs of occurrences, the ceiling is taken to be 1.
    const MAX_PAIRS: u32 = 64;

    /// `None` for a query with a prefix, each of whose lexemes counts apart.
    pub fn new(query: &TsQuery) -> Option<RankCeiling> {
        let terms = query.distinct_terms();
        let needs_all = needs_all(query) && terms.len() > 1;
        terms.iter().all(|term| !term.is_prefix).then(|| RankCeiling { terms, needs_all, closest: closeness(1) })
    }

    /// Takes an impact for each term.
    pub fn of_impacts(&self, impacts: &[Option<Impact>]) -> f32 {
        let heaviest = |impact: &Impact| Worths::DEFAULT.0[impact.weights.ilog2() as usize];
        if !self.needs_all {
            let add = |total, impact: &Impact| {
                // Where weights are mixed, a later occurrence may count in full beside the first.
                let first = (!impact.weights.is_power_of_two()).then(|| heaviest(impact).next_down());
                add_occurrences(total, first.into_iter().chain((0..impact.occurrences).map(|_| heaviest(impact))))
            };
            return impacts.iter().flatten().fold(0.0, add) / impacts.len() as f32;
        }
        let mut rank = None;
        for (position, own) in impacts.iter().enumerate().filter_map(|(position, own)| Some((position, own.as_ref()?)))
        {
            for other in impacts[..position].iter().flatten() {
                let (chance, pairs) =
                    ((heaviest(own) * heaviest(other) * self.closest).sqrt(), own.occurrences * other.occurrences);
                rank = if pairs > Self::MAX_PAIRS {
                    Some(1.0)
                } else {
                    (0..pairs).fold(rank, |rank, _| Some(either(rank, chance)))
                };
            }
        }
        rank.unwrap_or(NOT_NEAR)
    }
}

fn or_else<'a>(positions: &'a [Position], unplaced: &'a [Position]) -> &'a [Position] {
    if positions.is_empty() { unplaced } else { positions }
}

/// One occurrence of a lexeme, with the terms that it fits.
struct Hit {
    position: Position,
    items: Vec<usize>,
}

/// The places of each item within a passage.
struct Seen(Vec<VecDeque<i64>>);

impl Occurrences for Seen {
    fn places(&self, index: usize, _: &Term) -> Option<Vec<i64>> {
        Some(self.0[index].iter().copied().collect())
    }

    fn has(&self, index: usize, _: &Term) -> bool {
        !self.0[index].is_empty()
    }
}
