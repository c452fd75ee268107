//! POSIX regular expressions with PostgreSQL's extensions, translated for the engines of other crates.
//!
//! POSIX asks for the longest match, or for the shortest if the expression's first quantifier is lazy, where an
//! engine would take the first that it finds. So where that can differ, a second search settles the match's end.
//! All of this takes linear time, unless back references or lookaround call for the backtracking engine.

mod syntax;

use std::cell::{OnceCell, RefCell};
use std::ops::Range;
use std::rc::Rc;

use fancy_regex::{Regex as Engine, RegexBuilder};
use regex_automata::{Anchored, Input, MatchKind, meta};

use self::syntax::Tree;
use crate::{Error, Result};

const CACHED_PER_THREAD: usize = 32;
const MAX_BACKTRACKS: usize = 1_000_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Options {
    pub ignore_case: bool,
    /// `.` and `[^…]` do not match a newline.
    pub stop_at_newline: bool,
    /// `^` and `$` match at each line.
    pub anchor_lines: bool,
    /// White space and comments are ignored.
    pub expanded: bool,
    pub literal: bool,
}

impl Options {
    /// Applies an option letter, and says whether it is one.
    pub fn set(&mut self, letter: char) -> Result<bool> {
        match letter {
            'c' | 'i' => self.ignore_case = letter == 'i',
            't' | 'x' => self.expanded = letter == 'x',
            'q' => self.literal = true,
            'm' | 'n' | 'p' | 's' | 'w' => {
                (self.stop_at_newline, self.anchor_lines) = ("mnp".contains(letter), "mnw".contains(letter));
            }
            'b' | 'e' => return Err(Error::unsupported("the basic or extended flavour of regular expression")),
            _ => return Ok(false),
        }
        Ok(true)
    }
}

/// Where the whole match lies, and then each group that took part.
pub(crate) type Groups = Vec<Option<Range<usize>>>;

pub(crate) struct Regex {
    pattern: String,
    options: Options,
    /// Built for ASCII text alone, whose character classes are far smaller.
    ascii: bool,
    tree: Tree,
    /// Finds where the first match begins.
    first: OnceCell<Engine>,
    /// Finds every end of a match, for a regular expression.
    ends: OnceCell<meta::Regex>,
    /// For any other, these find the preferred match and divide it among the groups.
    preferred: OnceCell<Engine>,
    to_end: OnceCell<Engine>,
}

impl Regex {
    /// An expression that may be run on `text` only.
    pub fn for_text(pattern: &str, options: Options, text: &str) -> Result<Rc<Regex>> {
        thread_local!(static RECENT: RefCell<Vec<Rc<Regex>>> = RefCell::default());
        let ascii = text.is_ascii();
        RECENT.with_borrow_mut(|recent| {
            match recent
                .iter()
                .position(|known| (known.options, known.ascii) == (options, ascii) && known.pattern == pattern)
            {
                Some(index) => recent[..=index].rotate_right(1),
                None => {
                    let tree = Tree::parse(pattern, options, ascii)?;
                    let (first, ends, preferred, to_end) = Default::default();
                    recent.truncate(CACHED_PER_THREAD - 1);
                    recent.insert(
                        0,
                        Rc::new(Regex {
                            pattern: pattern.to_owned(),
                            options,
                            ascii,
                            tree,
                            first,
                            ends,
                            preferred,
                            to_end,
                        }),
                    );
                }
            }
            Ok(recent[0].clone())
        })
    }

    pub fn is_match(&self, text: &str) -> Result<bool> {
        engine(&self.first, || self.tree.write(None), false)?.is_match(text).map_err(too_complex)
    }

    /// The first match that starts at or after a byte.
    pub fn find(&self, text: &str, from: usize) -> Result<Option<Groups>> {
        if self.tree.needs_backtracking {
            return self.find_by_backtracking(text, from);
        }
        let first = engine(&self.first, || self.tree.write(None), false)?;
        if !self.tree.has_choices {
            return groups(first, text, from);
        }
        let Some(found) = first.find_from_pos(text, from).map_err(too_complex)? else { return Ok(None) };
        let ends = cached(&self.ends, || {
            let every_match = meta::Regex::config().match_kind(MatchKind::All);
            meta::Regex::builder().configure(every_match).build(&self.tree.write(None)).map_err(too_complex)
        })?;
        let mut input = Input::new(text).range(found.start()..).anchored(Anchored::Yes);
        if self.tree.prefers_shortest() {
            input.set_end(ends.search_half(&input.clone().earliest(true)).map_or(found.end(), |end| end.offset()));
        }
        let mut captures = ends.create_captures();
        ends.search_captures(&input, &mut captures);
        Ok(Some(captures.iter().map(|group| group.map(|span| span.range())).collect()))
    }

    fn find_by_backtracking(&self, text: &str, from: usize) -> Result<Option<Groups>> {
        let shortest = self.tree.prefers_shortest();
        let preferred =
            engine(&self.preferred, || self.tree.write(Some(shortest)), !shortest && self.tree.has_choices)?;
        let Some(found) = groups(preferred, text, from)? else { return Ok(None) };
        if !self.tree.has_choices || found.len() == 1 {
            return Ok(Some(found));
        }
        let first = groups(engine(&self.first, || self.tree.write(None), false)?, text, from)?;
        if first.as_ref().is_some_and(|first| first[0] == found[0]) {
            return Ok(first);
        }
        let to_end = engine(&self.to_end, || format!("(?:{})\\z", self.tree.write(None)), false)?;
        let Range { start, end } = whole(&found);
        Ok(Some(groups(to_end, &text[..end], start)?.filter(|divided| divided[0] == found[0]).unwrap_or(found)))
    }

    /// Every match from a byte on. After an empty one, the search goes on one character later.
    pub fn find_all(&self, text: &str, from: usize) -> impl Iterator<Item = Result<Groups>> {
        let mut next = Some(from);
        std::iter::from_fn(move || {
            let found = self.find(text, next.take()?).transpose()?;
            next = found.as_ref().ok().map(|groups| whole(groups)).and_then(|span| match span.is_empty() {
                true => text[span.end..].chars().next().map(|c| span.end + c.len_utf8()),
                false => Some(span.end),
            });
            Some(found)
        })
    }
}

pub(crate) fn whole(groups: &[Option<Range<usize>>]) -> Range<usize> {
    groups[0].clone().expect("a match has an extent")
}

fn cached<T>(cell: &OnceCell<T>, build: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(built) => Ok(built),
        None => build().map(|built| cell.get_or_init(|| built)),
    }
}

fn engine(cell: &OnceCell<Engine>, source: impl FnOnce() -> String, longest: bool) -> Result<&Engine> {
    cached(cell, || {
        RegexBuilder::new(&source())
            .leftmost_longest(longest)
            .backtrack_limit(MAX_BACKTRACKS)
            .build()
            .map_err(too_complex)
    })
}

fn groups(engine: &Engine, text: &str, from: usize) -> Result<Option<Groups>> {
    let captures = engine.captures_from_pos(text, from).map_err(too_complex)?;
    Ok(captures.map(|captures| captures.iter().map(|group| group.map(|group| group.range())).collect()))
}

fn too_complex(cause: impl std::fmt::Display) -> Error {
    invalid("regular expression is too complex").detail(cause)
}

fn invalid(problem: &str) -> Error {
    err!(INVALID_REGULAR_EXPRESSION, "invalid regular expression: {problem}")
}
