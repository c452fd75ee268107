//! A statement without its constants, and a number that stands for it.
//!
//! PostgreSQL's grammar says what is a constant, passwords included. The number is a hash of the tokens that remain, so
//! case, spacing and comments do not change it, and it is the same in every process.

use std::fmt::Write;

use tarn_platform::fiber;
use tarn_sql::parser;

use crate::lexer::{self, Kind};

/// Of a longer statement only this much is read, and it is not parsed again.
const MAX_READ_BYTES: usize = 32 << 10;
const MAX_TEXT_BYTES: usize = 8 << 10;

pub(super) struct Shape {
    pub id: i64,
    pub text: String,
}

#[derive(Clone, Copy)]
struct Token<'a> {
    /// The space and comments before it.
    gap: &'a str,
    kind: Kind,
    text: &'a str,
}

impl Token<'_> {
    fn parameter(&self) -> Option<u64> {
        self.text.strip_prefix('$')?.parse().ok()
    }
}

/// Stops before a quote or a comment that does not end.
fn tokens(mut rest: &str) -> impl Iterator<Item = Token<'_>> {
    std::iter::from_fn(move || {
        let mut start = 0;
        loop {
            let (kind, length) = lexer::next(Some(&rest[start..]).filter(|left| !left.is_empty())?)?;
            if let Some(kind) = kind {
                let token = Token { gap: &rest[..start], kind, text: &rest[start..start + length] };
                rest = &rest[start + length..];
                return Some(token);
            }
            start += length;
        }
    })
}

impl Shape {
    #[cold]
    pub fn of(sql: &str) -> Self {
        let is_short = sql.len() <= MAX_READ_BYTES;
        let normalized = is_short.then(|| fiber::on_parent_stack(|| normalize(sql))).flatten();
        let sql = &sql[..sql.floor_char_boundary(MAX_READ_BYTES)];
        let given = tokens(sql).filter_map(|token| token.parameter()).max().unwrap_or(0);
        let mut all: Vec<_> = tokens(normalized.as_deref().unwrap_or(sql)).collect();
        all.truncate(all.iter().rposition(|token| token.text != ";").map_or(0, |last| last + 1));
        // Without the grammar's word for it, every string and number is one.
        let is_constant = |token: &Token| {
            token.parameter().is_some() || normalized.is_none() && matches!(token.kind, Kind::String | Kind::Number)
        };
        let has_list = (0..all.len()).any(|at| list_at(&all, at, is_constant).is_some());
        // Parameters keep their numbers, unless a list may have taken some of them away.
        let kept = if has_list { 0 } else { given };

        let (mut text, mut hash, mut number, mut at) = (String::new(), Hash::default(), kept, 0);
        while let Some(token) = all.get(at) {
            let list = list_at(&all, at, is_constant);
            text.push_str(if at > 0 { token.gap } else { "" });
            let start = text.len();
            if is_constant(token) && token.parameter().is_none_or(|parameter| parameter > kept) {
                number = number.saturating_add(1);
                write!(text, "${number}{}", if list.is_some() { " /*, ... */" } else { "" }).expect("any text fits");
            } else {
                text.push_str(token.text);
            }
            hash.add(&text[start..], token.kind == Kind::Word);
            at += list.unwrap_or(1);
        }
        text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES));
        Self { id: hash.0 as i64, text }
    }
}

/// The library does not look inside `PREPARE … AS` and `CREATE TABLE … AS`, so it is given their queries alone.
fn normalize(sql: &str) -> Option<String> {
    let is = |token: &Token, word: &str| token.text.eq_ignore_ascii_case(word);
    let holds_query = tokens(sql).next().is_some_and(|first| {
        let makes_table = || tokens(sql).take(4).any(|token| is(&token, "table") || is(&token, "materialized"));
        is(&first, "prepare") || is(&first, "create") && makes_table()
    });
    let mut head_bytes = 0;
    let as_word = tokens(sql).inspect(|it| head_bytes += it.gap.len() + it.text.len()).find(|it| is(it, "as"));
    let (head, query) = sql.split_at(head_bytes);
    let query = as_word.filter(|_| holds_query).and_then(|_| parser::normalize(query));
    query.map(|query| format!("{head}{query}")).or_else(|| parser::normalize(sql))
}

/// How many tokens are in the list of several constants that starts here, right after `IN (` or `ARRAY[`.
fn list_at(all: &[Token], at: usize, is_constant: impl Fn(&Token) -> bool) -> Option<usize> {
    let closer = match all[..at].last_chunk()? {
        [word, opener] if opener.text == "(" && word.text.eq_ignore_ascii_case("in") => ")",
        [word, opener] if opener.text == "[" && word.text.eq_ignore_ascii_case("array") => "]",
        _ => return None,
    };
    let (pairs, _) = all[at..].as_chunks();
    let commas = pairs.iter().take_while(|[item, after]| is_constant(item) && after.text == ",").count();
    let [last, after] = pairs.get(commas)?;
    (commas > 0 && is_constant(last) && after.text == closer).then_some(2 * commas + 1)
}

/// FNV-1a.
struct Hash(u64);

impl Default for Hash {
    fn default() -> Self {
        Self(0xcbf2_9ce4_8422_2325)
    }
}

impl Hash {
    fn add(&mut self, token: &str, ignores_case: bool) {
        for byte in token.bytes().map(|byte| if ignores_case { byte.to_ascii_lowercase() } else { byte }).chain([0]) {
            self.0 = (self.0 ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_id_is_fixed_and_ignores_how_a_statement_is_written() {
        let id = |sql| Shape::of(sql).id;
        assert_eq!(id("SELECT a FROM t WHERE b = 1"), id("select A /* x */ from t\nwhere b=$1;"));
        assert_ne!(id("SELECT \"a\""), id("SELECT \"A\""));
        assert_eq!(id("BEGIN"), 139_635_125_219_992_122);
    }

    #[test]
    fn a_statement_too_long_to_parse_keeps_no_constant() {
        let padding = "x".repeat(MAX_READ_BYTES);
        assert_eq!(
            Shape::of(&format!("ALTER ROLE r PASSWORD 'secret' /* {padding} */")).text,
            "ALTER ROLE r PASSWORD $1"
        );
        assert_eq!(Shape::of(&format!("SELECT 12, $${padding}$$")).text, "SELECT $1,");
    }
}
