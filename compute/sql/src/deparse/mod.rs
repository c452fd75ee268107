//! Prints bound expressions, queries and definitions as SQL.
//!
//! The text binds again to the same thing, which dumps rely on. It is also laid out exactly as PostgreSQL lays it out,
//! because migration tools compare it. Names are looked up afresh, so the text follows every rename.

mod call;
mod columns;
mod definition;
mod expr;
mod from;
mod modify;
mod names;
mod query;
mod routine;

use arcstr::ArcStr;
pub use definition::*;
use foldhash::HashMap;
pub use names::*;
pub use routine::*;
use tarn_types::quote_identifier;

use crate::Environment;
use crate::catalog::Relation;
use crate::expr::{Expr, Slot};
use crate::query::{Aggregate, Window};

/// How far a query is indented within another.
const STEP: i32 = 8;
const HALF_STEP: i32 = 4;
/// Indentation grows more slowly past this, and then starts again.
const MAX_INDENT: i32 = 40;

/// An expression on one line, fully parenthesised. `slot_name` gives the text for each column of a plan.
pub fn expression(
    env: &dyn Environment,
    expr: &Expr,
    subject: Option<&Relation>,
    slot_name: &dyn Fn(Slot) -> String,
) -> String {
    let mut printer = Printer { subject, slot_name: Some(slot_name), multiline: false, ..Printer::new(env, false) };
    printer.outermost(expr);
    printer.out
}

/// A default, check, predicate or policy about the rows of `subject`. `pretty` leaves out needless parentheses.
pub fn stored_expression(env: &dyn Environment, expr: &Expr, subject: Option<&Relation>, pretty: bool) -> String {
    let mut printer = Printer { subject, ..Printer::new(env, pretty) };
    printer.names.extend(subject.map(|table| table.name.clone()));
    printer.outermost(expr);
    printer.out
}

/// What a slot holds.
#[derive(Clone)]
enum Meaning<'a> {
    /// A source's name and its column's.
    Column(ArcStr, ArcStr),
    Row(ArcStr),
    Expr(&'a Expr),
    Aggregate(&'a Aggregate, Option<&'a Window>),
    Grouping(Vec<&'a Expr>),
    Text(String),
}

struct Printer<'a> {
    env: &'a dyn Environment,
    out: String,
    pretty: bool,
    multiline: bool,
    indent: i32,
    /// Whether a column is printed with its source's name.
    qualify: bool,
    /// What `Expr::Attribute` refers to. Without one, that is a domain's `VALUE`.
    subject: Option<&'a Relation>,
    /// How each `Expr::Param` is printed, if not by number.
    parameters: Vec<String>,
    slot_name: Option<&'a dyn Fn(Slot) -> String>,
    slots: HashMap<Slot, Meaning<'a>>,
    /// The names of the sources in this query and those around it.
    names: Vec<ArcStr>,
    /// How each source and join is printed, by its address.
    namings: HashMap<usize, columns::Naming>,
    /// The columns that `USING` has computed: each with its join, that join's alias and its own name.
    merged: Vec<(&'a Expr, usize, ArcStr, ArcStr)>,
    /// The joins that are being printed, whose own columns are not yet in scope.
    open_joins: Vec<usize>,
    /// The `WITH` queries in scope, which hide tables of the same name.
    ctes: Vec<ArcStr>,
    /// The named windows that have an ORDER BY, which those that extend them do not repeat.
    ordered_windows: Vec<ArcStr>,
    /// How many queries enclose what is being printed.
    depth: usize,
}

impl<'a> Printer<'a> {
    fn new(env: &'a dyn Environment, pretty: bool) -> Self {
        Self {
            env,
            out: String::new(),
            pretty,
            multiline: true,
            indent: 0,
            qualify: false,
            subject: None,
            parameters: Vec::new(),
            slot_name: None,
            slots: HashMap::default(),
            names: Vec::new(),
            namings: HashMap::default(),
            merged: Vec::new(),
            open_joins: Vec::new(),
            ctes: Vec::new(),
            ordered_windows: Vec::new(),
            depth: 0,
        }
    }

    fn push(&mut self, text: &str) {
        self.out.push_str(text);
    }

    fn name(&mut self, name: &str) {
        self.out.push_str(&quote_identifier(name));
    }

    fn list<T>(&mut self, items: impl IntoIterator<Item = T>, separator: &str, mut print: impl FnMut(&mut Self, T)) {
        for (position, item) in items.into_iter().enumerate() {
            self.push(if position == 0 { "" } else { separator });
            print(self, item);
        }
    }

    fn enclosed(&mut self, needed: bool, print: impl FnOnce(&mut Self)) {
        self.push(if needed { "(" } else { "" });
        print(self);
        self.push(if needed { ")" } else { "" });
    }

    fn trim_end(&mut self) {
        self.out.truncate(self.out.trim_end_matches(' ').len());
    }

    /// Starts a line, `offset` columns from the current indentation.
    fn new_line(&mut self, offset: i32, extra: i32) {
        if self.multiline {
            self.trim_end();
            let level = (self.indent + offset).max(0);
            let width =
                if level < MAX_INDENT { level } else { (MAX_INDENT + (level - MAX_INDENT) / HALF_STEP) % MAX_INDENT };
            self.out.push('\n');
            self.out.extend(std::iter::repeat_n(' ', (width + extra) as usize));
        }
    }

    /// Starts a clause of a query on a line of its own. `extra` aligns the keywords.
    fn clause(&mut self, keyword: &str, extra: i32) {
        self.new_line(-STEP, extra);
        self.push(keyword);
    }

    /// The text that `print` makes, kept out of the output.
    fn capture(&mut self, print: impl FnOnce(&mut Self)) -> String {
        let outer = std::mem::take(&mut self.out);
        print(self);
        std::mem::replace(&mut self.out, outer)
    }

    /// Adds an item of a list that has one on each line. It may already begin with a line break.
    fn own_line(&mut self, item: &str, is_first: bool) {
        if item.starts_with('\n') {
            self.trim_end();
        } else if !is_first {
            self.new_line(-STEP, HALF_STEP);
        }
        self.push(item);
    }
}
