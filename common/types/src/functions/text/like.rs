//! `LIKE` and `ILIKE`, in time proportional to the text times the pattern at worst.

use super::lower;
use crate::registry::Scalar;
use crate::{Call, Registry, Result, Value};

pub(super) fn declare(registry: &mut Registry) {
    let operators: [(&str, Scalar, Scalar); 2] = [
        ("~~", |call, args| like(call, args).map(Value::from), |call, args| ilike(call, args).map(Value::from)),
        ("!~~", |call, args| Ok((!like(call, args)?).into()), |call, args| Ok((!ilike(call, args)?).into())),
    ];
    for (symbol, exact, folded) in operators {
        let strings = ["text", "bpchar", "name"];
        registry.define_for(&strings, &format!("$ {symbol} text -> bool"), exact);
        registry.define_for(&strings, &format!("$ {symbol}* text -> bool"), folded);
        registry.define(&format!("bytea {symbol} bytea -> bool"), exact);
        registry
            .define_for(&["citext", "text"], &format!("citext {symbol} $ -> bool; citext {symbol}* $ -> bool"), folded)
            .extension("citext");
    }
    registry.define_for(&["text", "bytea"], "like($, $) -> bool; $like($, $) -> bool", operators[0].1);
    registry.define_for(&["text", "bytea"], "notlike($, $) -> bool; $nlike($, $) -> bool", operators[1].1);
    registry.define("like_escape(text, text) -> text", |_, args| {
        Ok(with_backslash(args[0].as_str().chars(), args[1].as_str().chars(), '\\')?
            .into_iter()
            .collect::<String>()
            .into())
    });
    registry.define("like_escape(bytea, bytea) -> bytea", |_, args| {
        with_backslash(args[0].as_bytes().iter().copied(), args[1].as_bytes().iter().copied(), b'\\').map(Value::from)
    });
}

fn like(call: &Call, args: &[Value]) -> Result<bool> {
    matches(call, args[0].as_bytes(), args[1].as_bytes(), !matches!(args[0], Value::Bytea(_)))
}

fn ilike(call: &Call, args: &[Value]) -> Result<bool> {
    matches(call, lower(args[0].as_str()).as_bytes(), lower(args[1].as_str()).as_bytes(), true)
}

/// After a mismatch only the last `%` needs to take more: whatever an earlier one could reach, it can too.
fn matches(call: &Call, mut text: &[u8], mut pattern: &[u8], is_utf8: bool) -> Result<bool> {
    const RETRIES_BETWEEN_CHECKS: u32 = 4096;
    let width = |first: u8| if is_utf8 { first.leading_ones().max(1) as usize } else { 1 };
    let (mut retry, mut retries) = (None, 0_u32);
    loop {
        (text, pattern) = match (pattern, text) {
            ([b'%'], _) | ([], []) => return Ok(true),
            ([b'%', rest @ ..], _) => {
                let literal = rest.first().filter(|next| !b"%_\\".contains(next));
                let Some(skipped) = literal.map_or(Some(0), |&next| memchr::memchr(next, text)) else {
                    return Ok(false);
                };
                retry = Some((&text[skipped..], pattern));
                (&text[skipped..], rest)
            }
            (_, []) => return Ok(false),
            ([b'\\'], _) => bail!(INVALID_ESCAPE_SEQUENCE, "LIKE pattern must not end with escape character"),
            ([b'_', rest @ ..], [first, ..]) => (&text[width(*first)..], rest),
            ([b'\\', wanted, rest @ ..], [first, after @ ..]) if wanted == first => (after, rest),
            ([wanted, rest @ ..], [first, after @ ..]) if wanted == first && *wanted != b'\\' => (after, rest),
            _ => {
                let Some((from, wildcard)) = retry else { return Ok(false) };
                retries = retries.wrapping_add(1);
                if retries.is_multiple_of(RETRIES_BETWEEN_CHECKS) {
                    call.env.check_interrupts()?;
                }
                (&from[width(from[0])..], wildcard)
            }
        };
    }
}

/// Rewrites a pattern that has another escape character, or none, so that it uses the backslash.
fn with_backslash<T: Copy + PartialEq>(
    pattern: impl Iterator<Item = T>,
    escape: impl Iterator<Item = T>,
    backslash: T,
) -> Result<Vec<T>> {
    let escape = single_escape(escape)?;
    let (mut rewritten, mut escaped) = (Vec::new(), false);
    for unit in pattern {
        let escapes = !escaped && Some(unit) == escape;
        if escapes || (!escaped && unit == backslash) {
            rewritten.push(backslash);
        }
        if !escapes {
            rewritten.push(unit);
        }
        escaped = escapes;
    }
    Ok(rewritten)
}

pub(super) fn single_escape<T>(mut escape: impl Iterator<Item = T>) -> Result<Option<T>> {
    match (escape.next(), escape.next()) {
        (only, None) => Ok(only),
        _ => Err(err!(INVALID_ESCAPE_SEQUENCE, "invalid escape string")
            .hint("Escape string must be empty or one character.")),
    }
}
