//! Chooses what a headline shows, given the covers of its query.

use std::cmp::Reverse;

use super::{Role, Span, Text};
use crate::Result;
use crate::search::tokens::Kind;

/// Pieces from `first` to `last`. The counts can be one off at a cut end, as PostgreSQL's are.
#[derive(Clone, Copy)]
struct Passage {
    first: usize,
    last: usize,
    words: i64,
    hits: i64,
}

impl Text<'_> {
    /// 1 for a piece that counts towards the limits, and else 0.
    fn words_at(&self, index: usize) -> i64 {
        let piece = &self.pieces[index];
        (!piece.is_composite() && !matches!(piece.token.kind, Kind::Blank | Kind::Tag)).into()
    }

    fn is_hit(&self, index: usize) -> bool {
        self.pieces[index].role == Role::Hit
    }

    /// Whether a passage may well begin or end here.
    fn is_good_edge(&self, index: usize) -> bool {
        use Kind::*;
        let token = self.pieces[index].token;
        let is_prose = !matches!(token.kind, Scientific | Version | Decimal | Signed | Unsigned | Protocol | Entity);
        self.is_hit(index) || self.words_at(index) > 0 && is_prose && token.text.len() as i64 > self.options.short_word
    }

    fn count(&self, passage: &mut Passage, index: usize) {
        passage.words += self.words_at(index);
        passage.hits += i64::from(self.is_hit(index));
    }

    /// As much of a span as the limit allows, and the first piece that it leaves out.
    fn take(&self, span: Span) -> (Passage, usize) {
        let (first, last) = span.into_inner();
        let (mut passage, mut next) = (Passage { first, last: first, words: 0, hits: 0 }, first);
        while next <= last && passage.words < self.options.max_words {
            self.count(&mut passage, next);
            (passage.last, next) = (next, next + 1);
        }
        (passage, next)
    }

    fn show_opening(&mut self) {
        let (mut end, mut words) = (0, 0);
        while end < self.pieces.len() && words < self.options.min_words {
            (end, words) = (end + 1, words + self.words_at(end));
        }
        self.show(0..end);
    }

    /// The best has a whole cover, then the most hits, then a good end.
    pub(super) fn show_best_passage(&mut self, covers: &[Span]) -> Result<()> {
        let mut scored = Vec::new();
        for cover in covers {
            self.env.check_interrupts()?;
            let passage = self.around(cover);
            scored.push(((passage.last >= *cover.end(), passage.hits, self.is_good_edge(passage.last)), passage));
        }
        match scored.into_iter().min_by_key(|(score, _)| Reverse(*score)) {
            Some((_, best)) => self.show(best.first..=best.last),
            None => self.show_opening(),
        }
        Ok(())
    }

    /// Cuts a long cover back to a good end. A short one grows forwards, and backwards only if the text ends.
    fn around(&self, cover: &Span) -> Passage {
        let (least, most) = (self.options.min_words, self.options.max_words);
        let (mut passage, next) = self.take(cover.clone());
        if passage.words >= most {
            let mut edge = next.min(*cover.end());
            while passage.words > least && !self.is_good_edge(edge) {
                passage.words -= self.words_at(edge);
                edge -= 1;
                passage.last = edge;
            }
            return passage;
        }
        let is_enough = |words, edge| words >= most || words >= least && self.is_good_edge(edge);
        while !is_enough(passage.words, passage.last) && passage.last + 1 < self.pieces.len() {
            let next = passage.last + 1;
            self.count(&mut passage, next);
            passage.last = next;
        }
        if passage.words < least {
            while !is_enough(passage.words, passage.first) && passage.first > 0 {
                let previous = passage.first - 1;
                self.count(&mut passage, previous);
                passage.first = previous;
            }
        }
        passage
    }

    /// The best have the most hits, and then the fewest words.
    pub(super) fn show_fragments(&mut self, covers: &[Span]) -> Result<()> {
        let mut candidates = Vec::new();
        for cover in covers {
            let mut from = *cover.start();
            while from <= *cover.end() {
                self.env.check_interrupts()?;
                let fragment = self.fragment(from, *cover.end());
                from = fragment.last + 1;
                candidates.push(fragment);
            }
        }
        if candidates.is_empty() || self.options.max_fragments < 0 {
            self.show_opening();
        }
        for _ in 0..self.options.max_fragments {
            self.env.check_interrupts()?;
            let Some(best) = candidates.iter().min_by_key(|fragment| (-fragment.hits, fragment.words)) else { break };
            let shown = self.widened(*best);
            candidates.retain(|other| other.last < *shown.start() || other.first > *shown.end());
            self.show(shown);
        }
        Ok(())
    }

    /// The next part of a cover that is within the limit and has a hit at each end.
    fn fragment(&self, from: usize, to: usize) -> Passage {
        let first = (from..to).find(|index| self.is_hit(*index)).unwrap_or(to);
        let (mut fragment, next) = self.take(first..=to);
        fragment.last = to;
        if next < to {
            let hit = (first..=next).rfind(|index| self.is_hit(*index));
            fragment.words -= (hit.map_or(first, |hit| hit + 1)..=next).map(|index| self.words_at(index)).sum::<i64>();
            fragment.last = hit.unwrap_or(first);
        }
        fragment
    }

    /// Spends up to half of the spare words before a fragment and the rest after it, short of what is shown already.
    fn widened(&self, fragment: Passage) -> Span {
        let spare = self.options.max_words - fragment.words;
        let is_free = |index: usize| self.pieces.get(index).is_some_and(|piece| !piece.is_shown);
        let (mut first, mut last, mut added) = (fragment.first, fragment.last, 0);
        while added < spare / 2 && first.checked_sub(1).is_some_and(is_free) {
            first -= 1;
            added += self.words_at(first);
        }
        while first < fragment.first && !self.is_good_edge(first) {
            added -= self.words_at(first);
            first += 1;
        }
        while added < spare && is_free(last + 1) {
            last += 1;
            added += self.words_at(last);
        }
        first..=(fragment.last + 1..=last).rfind(|index| self.is_good_edge(*index)).unwrap_or(fragment.last)
    }
}
