//! Decides whether a query holds, and where.
//!
//! Outside a phrase, a part of a query is true or false. Inside one it is a set of places, and its operators are
//! operations on such sets.

use super::query::{Item, operand};
use super::{Operator, Term, TsQuery, TsVector};
use crate::{Env, Result};

/// Where terms occur. Each comes with its index among the query's items.
pub(super) trait Occurrences {
    /// Ascending and distinct, or `None` if it occurs at unknown places.
    fn places(&self, index: usize, term: &Term) -> Option<Vec<i64>>;

    fn has(&self, index: usize, term: &Term) -> bool;
}

impl Occurrences for TsVector {
    fn places(&self, _: usize, term: &Term) -> Option<Vec<i64>> {
        let mut places = Vec::new();
        for index in self.find(term) {
            let positions = Some(self.entry(index).1).filter(|positions| !positions.is_empty())?;
            places.extend(positions.iter().filter(|at| term.admits(**at)).map(|at| i64::from(at.place())));
        }
        places.sort_unstable();
        places.dedup();
        Some(places)
    }

    /// A lexeme without positions has every weight.
    fn has(&self, _: usize, term: &Term) -> bool {
        let mut entries = self.find(term).map(|index| self.entry(index).1);
        entries.any(|positions| positions.is_empty() || positions.iter().any(|position| term.admits(*position)))
    }
}

/// The matches of a part of a phrase.
#[derive(Clone, Default)]
pub(super) struct Spans {
    /// The place of each one's last word, ascending.
    pub ends: Vec<i64>,
    /// How far before that each begins.
    pub width: i64,
    /// It matches everywhere but there.
    is_inverted: bool,
    /// It depends on a lexeme that has no positions.
    is_unknown: bool,
}

impl Spans {
    fn is_nowhere(&self) -> bool {
        self.ends.is_empty() && !self.is_inverted && !self.is_unknown
    }

    fn is_somewhere(&self) -> bool {
        !self.is_nowhere() && !self.is_unknown
    }

    fn join(&self, operator: Operator, right: &Spans) -> Spans {
        let holds = |left: bool, right: bool| if operator == Operator::Or { left || right } else { left && right };
        if !holds(!self.is_nowhere(), !right.is_nowhere()) {
            return Spans::default();
        } else if self.is_unknown || right.is_unknown {
            return Spans { is_unknown: true, ..Spans::default() };
        }
        let [left_width, right_width] = [self, right].map(|side| if side.is_nowhere() { 0 } else { side.width });
        // Alternatives of different widths begin together.
        let (width, right_shift) = match operator {
            Operator::Phrase(distance) => (left_width + i64::from(distance) + right_width, 0),
            _ => (left_width.max(right_width), (left_width - right_width).max(0)),
        };
        let is_inverted = holds(self.is_inverted, right.is_inverted);
        let sides = [(self, width - left_width), (right, right_shift)];
        let mut ends = union(sides);
        ends.retain(|end| {
            let [left, right] =
                sides.map(|(side, shift)| side.ends.binary_search(&(end - shift)).is_ok() != side.is_inverted);
            holds(left, right) != is_inverted
        });
        Spans { ends, width, is_inverted, is_unknown: false }
    }
}

/// The ends of both, each moved by so much.
fn union(sides: [(&Spans, i64); 2]) -> Vec<i64> {
    let mut ends: Vec<i64> =
        sides.iter().flat_map(|(side, shift)| side.ends.iter().map(move |end| end + shift)).collect();
    ends.sort();
    ends.dedup();
    ends
}

/// A part of a query that is in no phrase.
enum Part<'q, T> {
    Term(usize, &'q Term),
    Phrase(Spans),
    Not(T),
    And(T, T),
    Or(T, T),
}

pub(super) struct Matcher<'q> {
    query: &'q TsQuery,
    env: &'q dyn Env,
    /// For each item, whether a phrase operator is above it. Empty if the query has none.
    is_in_phrase: Vec<bool>,
}

impl TsQuery {
    pub(crate) fn matches(&self, vector: &TsVector, env: &dyn Env) -> Result<bool> {
        Matcher::new(self, env).holds(vector)
    }
}

impl<'q> Matcher<'q> {
    pub fn new(query: &'q TsQuery, env: &'q dyn Env) -> Matcher<'q> {
        let is_phrase = |item: &Item| matches!(item, Item::Join(Operator::Phrase(_)));
        let mut is_in_phrase = Vec::new();
        if query.items.iter().any(is_phrase) {
            let mut awaited = vec![false];
            for item in query.items.iter().rev() {
                let is_inside = operand(&mut awaited);
                is_in_phrase.push(is_inside);
                match item {
                    Item::Term(_) => {}
                    Item::Not => awaited.push(is_inside),
                    Item::Join(_) => awaited.extend([is_inside || is_phrase(item); 2]),
                }
            }
            is_in_phrase.reverse();
        }
        Matcher { query, env, is_in_phrase }
    }

    pub fn holds(&self, text: &impl Occurrences) -> Result<bool> {
        let result = self.evaluate(text, |part: Part<bool>| {
            Ok(match part {
                Part::Term(index, term) => text.has(index, term),
                Part::Phrase(spans) => spans.is_somewhere(),
                Part::Not(inner) => !inner,
                Part::And(left, right) => left && right,
                Part::Or(left, right) => left || right,
            })
        });
        Ok(result? == Some(true))
    }

    /// Sets of matches, such that a passage that satisfies the query has one of each. Empty if the text has none.
    pub fn requirements(&self, text: &impl Occurrences) -> Result<Vec<Spans>> {
        let required =
            |spans: Spans| spans.is_somewhere().then(|| Vec::from_iter((!spans.is_inverted).then_some(spans)));
        let result = self.evaluate(text, |part: Part<Option<Vec<Spans>>>| {
            Ok(match part {
                Part::Term(index, term) => required(spans_of(text, index, term)),
                Part::Phrase(spans) => required(spans),
                Part::Not(inner) => inner.is_none().then(Vec::new),
                Part::And(left, right) => left.zip(right).map(|(mut left, right)| {
                    left.extend(right);
                    left
                }),
                Part::Or(Some(left), Some(right)) if !left.is_empty() && !right.is_empty() => {
                    Some(self.either(&left, &right)?)
                }
                Part::Or(left, right) => left.into_iter().chain(right).max_by_key(Vec::len),
            })
        });
        Ok(result?.flatten().unwrap_or_default())
    }

    /// Distributes an OR over two ANDs, which can multiply without bound.
    fn either(&self, left: &[Spans], right: &[Spans]) -> Result<Vec<Spans>> {
        let bytes = |all: &[Spans]| all.iter().map(|spans| size_of::<Spans>() + 8 * spans.ends.len()).sum::<usize>();
        crate::error::check_size(bytes(left) * right.len() + bytes(right) * left.len())?;
        let pairs = left.iter().flat_map(|left| right.iter().map(move |right| (left, right)));
        let joined = pairs.map(|(left, right)| {
            self.env.check_interrupts()?;
            Ok(Spans { ends: union([(left, 0), (right, 0)]), width: left.width.max(right.width), ..Spans::default() })
        });
        joined.collect()
    }

    fn evaluate<T>(
        &self,
        text: &impl Occurrences,
        mut visit: impl FnMut(Part<'q, T>) -> Result<T>,
    ) -> Result<Option<T>> {
        const ITEMS_BETWEEN_CHECKS: usize = 64;
        let (mut results, mut phrases) = (Vec::new(), Vec::<Spans>::new());
        for (index, item) in self.query.items.iter().enumerate() {
            if index.is_multiple_of(ITEMS_BETWEEN_CHECKS) {
                self.env.check_interrupts()?;
            }
            let is_inside = self.is_in_phrase.get(index) == Some(&true);
            let part = match item {
                Item::Term(term) if is_inside => Part::Phrase(spans_of(text, index, term)),
                Item::Not if is_inside => {
                    let inner = operand(&mut phrases);
                    Part::Phrase(Spans { is_inverted: !inner.is_inverted, ..inner })
                }
                Item::Join(operator) if is_inside || matches!(operator, Operator::Phrase(_)) => {
                    let right = operand(&mut phrases);
                    Part::Phrase(operand(&mut phrases).join(*operator, &right))
                }
                Item::Term(term) => Part::Term(index, term),
                Item::Not => Part::Not(operand(&mut results)),
                Item::Join(operator) => {
                    let (right, left) = (operand(&mut results), operand(&mut results));
                    if *operator == Operator::And { Part::And(left, right) } else { Part::Or(left, right) }
                }
            };
            match part {
                Part::Phrase(spans) if is_inside => phrases.push(spans),
                part => results.push(visit(part)?),
            }
        }
        Ok(results.pop())
    }
}

fn spans_of(text: &impl Occurrences, index: usize, term: &Term) -> Spans {
    let places = text.places(index, term);
    Spans { is_unknown: places.is_none(), ends: places.unwrap_or_default(), ..Spans::default() }
}
