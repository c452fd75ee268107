//! Lifts the literals out of a statement, so that statements which differ only in them can share a plan.
//!
//! A literal is lifted only where a parameter of its type means the same: as the operand of an operator, or as a whole
//! item of a `VALUES` row. That leaves alone column positions, type modifiers, limits and typed strings. Anything that
//! this scanner does not fully understand is not lifted at all.

use std::fmt::Write;
use std::ops::Range;

use smallvec::SmallVec;
use tarn_types::{Oid, oid};

/// Longer statements, or ones with more literals, are rarely repeated and would crowd the cache.
const MAX_STATEMENT_BYTES: usize = 8 << 10;
const MAX_LITERALS: usize = 64;

#[derive(Debug, PartialEq)]
pub struct Literal {
    /// The number, or what lies between the quotes.
    range: Range<usize>,
    /// `UNKNOWN` for a string, whose type comes from its context.
    pub type_oid: Oid,
}

impl Literal {
    pub fn text<'a>(&self, sql: &'a str) -> std::borrow::Cow<'a, str> {
        let text = &sql[self.range.clone()];
        if text.contains('\'') { text.replace("''", "'").into() } else { text.into() }
    }
}

pub type Literals = SmallVec<[Literal; 8]>;

#[derive(Clone, Copy, PartialEq)]
enum Previous {
    Operator,
    /// An opening parenthesis or a comma of a `VALUES` row.
    RowItemStart,
    Other,
}

/// Writes the statement to `shape` with parameters in place of the literals that it returns.
pub fn lift(sql: &str, shape: &mut String) -> Option<Literals> {
    let bytes = sql.as_bytes();
    let verb = sql.trim_start().get(..6)?;
    if sql.len() > MAX_STATEMENT_BYTES
        || !["select", "insert", "update", "delete"].iter().any(|known| verb.eq_ignore_ascii_case(known))
    {
        return None;
    }
    let (mut literals, mut at, mut copied) = (Literals::new(), 0, 0);
    let (mut previous, mut depth, mut values_depth) = (Previous::Other, 0, None);
    let end_of =
        |from: usize, belongs: fn(&u8) -> bool| from + bytes[from..].iter().take_while(|byte| belongs(byte)).count();
    let mut is_conflict_target = false;
    shape.clear();
    while let Some(&byte) = bytes.get(at) {
        let (start, next) = (at, bytes.get(at + 1).copied().unwrap_or(0));
        let is_operand = previous != Previous::Other;
        let mut literal = None;
        let kind = match byte {
            b' ' | b'\t' | b'\n' | b'\r' => {
                at += 1;
                continue;
            }
            b'$' | b'\\' => return None,
            b'\'' | b'"' => {
                at = end_of_quoted(bytes, at)?;
                literal = (byte == b'\'').then(|| Literal { range: start + 1..at - 1, type_oid: oid::UNKNOWN });
                Previous::Other
            }
            _ if byte.is_ascii_digit()
                || byte == b'-' && is_operand && next.is_ascii_digit() && !is_operator(&bytes[at - 1]) =>
            {
                at = end_of(at + 1, |byte| is_word(byte) || *byte == b'.');
                literal = number_type(&sql[start..at]).map(|type_oid| Literal { range: start..at, type_oid });
                literal.as_ref()?;
                Previous::Other
            }
            _ if is_word(&byte) => {
                at = end_of(at, is_word);
                let is = |keyword: &str| sql[start..at].eq_ignore_ascii_case(keyword);
                // Grouping sets and a conflict's target are matched to other expressions, literals and all.
                if is("grouping") || is("rollup") || is("cube") {
                    return None;
                }
                is_conflict_target = is("conflict") || is_conflict_target && !is("do");
                if is("values") {
                    values_depth = Some(depth);
                } else if values_depth == Some(depth) {
                    values_depth = None;
                }
                Previous::Other
            }
            _ if is_operator(&byte) => {
                at = end_of(at, is_operator);
                match &sql[start..at] {
                    operator if operator.contains("--") || operator.contains("/*") => return None,
                    "=" | "<" | ">" | "<=" | ">=" | "<>" | "!=" | "*" | "/" | "||" => Previous::Operator,
                    // A sign would be part of the literal, and can change its type.
                    "+" | "-" if !is_operand && next == b' ' => Previous::Operator,
                    _ => Previous::Other,
                }
            }
            _ => {
                at += 1;
                depth += i32::from(matches!(byte, b'(' | b'[')) - i32::from(matches!(byte, b')' | b']'));
                let starts_item = matches!(byte, b'(' | b',') && values_depth == Some(depth - 1);
                if starts_item { Previous::RowItemStart } else { Previous::Other }
            }
        };
        // A cast binds tighter than a sign, and a string may go on in the next line.
        let follower = || bytes[at..].iter().find(|byte| !byte.is_ascii_whitespace());
        if let Some(literal) =
            literal.filter(|_| is_operand && !is_conflict_target && !matches!(follower(), Some(b':' | b'[' | b'\'')))
        {
            shape.push_str(&sql[copied..start]);
            write!(shape, "${} ", literals.len() + 1).ok()?;
            copied = at;
            literals.push(literal);
        }
        previous = kind;
    }
    shape.push_str(&sql[copied..]);
    (1..=MAX_LITERALS).contains(&literals.len()).then_some(literals)
}

fn is_word(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || *byte == b'_' || !byte.is_ascii()
}

fn is_operator(byte: &u8) -> bool {
    b"+-*/<>=~!@#%^&|`?".contains(byte)
}

/// Just past the closing quote. A backslash might be an escape, so it ends the attempt.
fn end_of_quoted(bytes: &[u8], start: usize) -> Option<usize> {
    let (quote, mut at) = (bytes[start], start);
    while bytes.get(at) == Some(&quote) {
        at += 1 + memchr::memchr2(quote, b'\\', &bytes[at + 1..])?;
        (bytes[at] == quote).then_some(())?;
        at += 1;
    }
    Some(at)
}

fn number_type(text: &str) -> Option<Oid> {
    match text.parse::<i64>() {
        // The grammar reads the digits before the sign, so the lowest value of each type is not quite its own case.
        Ok(number) if number.unsigned_abs() <= i32::MAX as u64 => Some(oid::INT4),
        Ok(number) => (number != i64::from(i32::MIN) && number != i64::MIN).then_some(oid::INT8),
        Err(_) => {
            let (whole, fraction) = text.trim_start_matches('-').split_once('.')?;
            whole.bytes().chain(fraction.bytes()).all(|digit| digit.is_ascii_digit()).then_some(oid::NUMERIC)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lifted(sql: &str) -> Option<String> {
        let mut shape = String::new();
        let literals = lift(sql, &mut shape)?;
        Some(literals.iter().fold(shape, |all, literal| format!("{all}|{}:{}", literal.text(sql), literal.type_oid)))
    }

    #[test]
    fn operands_and_row_items_become_parameters() {
        assert_eq!(
            lifted("UPDATE t1 SET a = a + -5 WHERE b='it''s';").unwrap(),
            "UPDATE t1 SET a = a + $1  WHERE b=$2 ;|-5:23|it's:705"
        );
        assert_eq!(
            lifted("insert into t values (1.5, f(2, 3)), (5000000000, ARRAY[1,2]) on conflict (a, b) do nothing")
                .unwrap(),
            "insert into t values ($1 , f(2, 3)), ($2 , ARRAY[1,2]) on conflict (a, b) do nothing|1.5:1700|5000000000:20"
        );
    }

    #[test]
    fn everything_doubtful_stays() {
        for sql in [
            "SELECT 1, a::varchar(3), date '2020-01-01' FROM t GROUP BY 1 ORDER BY 2 LIMIT 3",
            "SELECT a = -1::text, b = E'x', c = 'a'\n'b', \"d = 1\"",
            "SELECT a = 1 -- b = 2",
            "SELECT a = 1e3",
            "SELECT a = $1 + 1",
            "SELECT a = E'\\' = 1'",
            "SET a = 1",
            "INSERT INTO t DEFAULT VALUES ON CONFLICT (a) WHERE b = 1 DO NOTHING",
        ] {
            assert_eq!(lifted(sql), None, "{sql}");
        }
    }
}
