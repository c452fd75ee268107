//! `ts_headline`: the passages of a text that best show why it matches, with the query's words marked.

mod options;
mod passages;

use std::ops::RangeInclusive;

pub(crate) use options::Options;

use super::matching::{Matcher, Occurrences};
use super::tokens::{Kind, Token};
use super::{Configuration, Document, Term, TsQuery};
use crate::{Env, Result};

/// Indexes of pieces.
type Span = RangeInclusive<usize>;

struct Piece<'a> {
    token: Token<'a>,
    role: Role,
    is_shown: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Plain,
    Hit,
    /// Follows a hit once for each further term that it fits. It is never shown, but PostgreSQL counts it as a word.
    Echo,
}

/// That a piece fits an item of the query.
struct Hit {
    piece: usize,
    item: usize,
    place: i64,
}

impl Occurrences for &[Hit] {
    fn places(&self, index: usize, _: &Term) -> Option<Vec<i64>> {
        let mut places: Vec<i64> = self.iter().filter(|hit| hit.item == index).map(|hit| hit.place).collect();
        places.dedup();
        Some(places)
    }

    fn has(&self, index: usize, _: &Term) -> bool {
        self.iter().any(|hit| hit.item == index)
    }
}

struct Text<'a> {
    pieces: Vec<Piece<'a>>,
    options: &'a Options,
    env: &'a dyn Env,
}

pub(crate) fn headline(
    text: &str,
    query: &TsQuery,
    configuration: Configuration,
    options: &Options,
    env: &dyn Env,
) -> Result<String> {
    let (mut pieces, mut hits) = (Vec::new(), Vec::new());
    Document::new(configuration, env).scan_tokens(text, |token, lexeme| {
        let first = pieces.len();
        if let Some((lexeme, place)) = lexeme {
            for (item, _) in query.numbered_terms().rev().filter(|(_, term)| term.fits(&lexeme)) {
                let role = if pieces.len() == first { Role::Hit } else { Role::Echo };
                hits.push(Hit { piece: pieces.len(), item, place: place.into() });
                pieces.push(Piece { token, role, is_shown: false });
            }
        }
        if pieces.len() == first {
            pieces.push(Piece { token, role: Role::Plain, is_shown: false });
        }
        crate::error::check_size(size_of_val(pieces.as_slice()))
    })?;
    let mut text = Text { pieces, options, env };
    match options.max_fragments {
        0 if options.highlights_all => text.show(0..text.pieces.len()),
        0 => text.show_best_passage(&covers(query, &hits, env)?)?,
        _ => text.show_fragments(&covers(query, &hits, env)?)?,
    }
    text.render()
}

/// The shortest runs of pieces that satisfy the query, in order. They may overlap.
fn covers(query: &TsQuery, hits: &[Hit], env: &dyn Env) -> Result<Vec<Span>> {
    let matcher = Matcher::new(query, env);
    let (required, mut covers, mut from) = (matcher.requirements(&hits)?, Vec::new(), 0);
    loop {
        env.check_interrupts()?;
        // The cover ends when the last requirement is first met, and goes back as far as is needed to meet them all.
        let next_ends = required.iter().map(|spans| spans.ends.get(spans.ends.partition_point(|end| *end < from)));
        let Some(&last) = next_ends.collect::<Option<Vec<_>>>().and_then(|ends| ends.into_iter().max()) else {
            return Ok(covers);
        };
        let latest_starts = required
            .iter()
            .map(|spans| spans.ends[spans.ends.partition_point(|end| end - spans.width <= last) - 1] - spans.width);
        let first = latest_starts.fold(last, i64::min).max(from);
        let within =
            &hits[hits.partition_point(|hit| hit.place < first)..hits.partition_point(|hit| hit.place <= last)];
        if let Some((start, end)) = within.first().zip(within.last())
            && matcher.holds(&within)?
        {
            covers.push(start.piece..=end.piece);
        }
        from = first + 1;
    }
}

impl Piece<'_> {
    /// Its parts follow it, and are shown in its place.
    fn is_composite(&self) -> bool {
        matches!(self.token.kind, Kind::Url | Kind::AsciiCompound | Kind::Compound | Kind::MixedCompound)
    }
}

impl Text<'_> {
    fn show(&mut self, indexes: impl Iterator<Item = usize>) {
        indexes.for_each(|index| self.pieces[index].is_shown = self.pieces[index].role != Role::Echo);
    }

    fn render(&self) -> Result<String> {
        let (Options { start, stop, delimiter, highlights_all, .. }, mut out) = (self.options, String::new());
        let (mut has_begun, mut is_after_gap) = (false, false);
        for piece in self.pieces.iter().filter(|piece| piece.role != Role::Echo) {
            if !piece.is_shown {
                is_after_gap = has_begun;
                continue;
            }
            has_begun = true;
            if std::mem::take(&mut is_after_gap) {
                out.push_str(delimiter);
            }
            match piece.role {
                _ if piece.is_composite() => {}
                _ if piece.token.kind == Kind::Tag && !highlights_all => out.push(' '),
                Role::Hit => out.extend([start.as_str(), piece.token.text, stop.as_str()]),
                _ => out.push_str(piece.token.text),
            }
            crate::error::check_size(out.len())?;
        }
        Ok(out)
    }
}
