//! The SQL/JSON path language. A `jsonpath` value is the path's text in normal form.

mod evaluate;
mod methods;
mod parse;
mod print;
mod tokens;

use std::cell::RefCell;
use std::rc::Rc;

use arcstr::ArcStr;

pub(crate) use self::evaluate::{Item, Outcome, Query};
use crate::regex::Options;
use crate::{Comparison, Json, Result};

const CACHED_PER_THREAD: usize = 16;
/// Together these bound how deeply an expression nests, so walking one by recursion is safe.
const MAX_DEPTH: usize = 200;
const MAX_OPERATORS: usize = 500;

pub(crate) fn normalize(text: &str) -> Result<String> {
    Ok(parse::path(text)?.to_string())
}

fn cached(text: &str) -> Result<Rc<Path>> {
    thread_local!(static RECENT: RefCell<Vec<(String, Rc<Path>)>> = RefCell::default());
    RECENT.with_borrow_mut(|recent| {
        if let Some((_, path)) = recent.iter().find(|(known, _)| known == text) {
            return Ok(path.clone());
        }
        recent.truncate(CACHED_PER_THREAD - 1);
        recent.insert(0, (text.to_owned(), Rc::new(parse::path(text)?)));
        Ok(recent[0].1.clone())
    })
}

struct Path {
    strict: bool,
    expr: Expr,
}

/// Something that gives items, and the accessors that are then applied to each.
struct Expr {
    head: Head,
    steps: Vec<Step>,
}

enum Head {
    Root,
    Current,
    Last,
    Variable(String),
    Literal(Json),
    Sign { negative: bool, operand: Box<Expr> },
    Arithmetic(char, Box<[Expr; 2]>),
    Predicate(Box<Predicate>),
}

enum Predicate {
    And(Box<[Predicate; 2]>),
    Or(Box<[Predicate; 2]>),
    Not(Box<Predicate>),
    IsUnknown(Box<Predicate>),
    Exists(Expr),
    Compare(Comparison, [Expr; 2]),
    StartsWith([Expr; 2]),
    LikeRegex { subject: Expr, pattern: String, flags: String },
}

enum Step {
    Key(ArcStr),
    AnyKey,
    AnyElement,
    /// Each is one index, or the first and last of a range.
    Elements(Vec<(Expr, Option<Expr>)>),
    /// `.**`, between two depths. `u32::MAX` stands for `last`.
    Descendants(u32, u32),
    Filter(Predicate),
    Method(&'static str, Vec<Json>),
}

const COMPARISONS: [(&str, Comparison); 7] = [
    ("==", Comparison::Equal),
    ("!=", Comparison::NotEqual),
    ("<>", Comparison::NotEqual),
    ("<=", Comparison::LessOrEqual),
    (">=", Comparison::GreaterOrEqual),
    ("<", Comparison::Less),
    (">", Comparison::Greater),
];

fn regex_options(flags: &str) -> Options {
    Options {
        ignore_case: flags.contains('i'),
        stop_at_newline: !flags.contains('s'),
        anchor_lines: flags.contains('m'),
        expanded: false,
        literal: flags.contains('q'),
    }
}
