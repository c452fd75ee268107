//! Splits a path into tokens.

use crate::io::number::{split_radix, without_separators};
use crate::{Error, Numeric, Result};

/// Longer symbols come before those that they begin with.
const SYMBOLS: [&str; 27] = [
    "&&", "||", "==", "!=", "<>", "<=", ">=", "**", "<", ">", "!", "?", "%", "$", ".", "[", "]", "{", "}", "(", ")",
    "@", ",", "*", "-", "+", "/",
];

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Token {
    Symbol(&'static str),
    /// A keyword or a key.
    Word(String),
    String(String),
    Variable(String),
    Number {
        value: Numeric,
        is_integer: bool,
    },
    End,
}

pub(super) fn syntax_error(near: impl std::fmt::Display) -> Error {
    err!(SYNTAX_ERROR, "syntax error at or near \"{near}\" of jsonpath input")
}

fn in_word(c: char) -> bool {
    !" \t\n\r\x0c?%$.[]{}()|&!=<>@#,*:-+/\\\"".contains(c)
}

/// Each token comes with its text.
pub(super) fn tokenize(mut text: &str) -> Result<Vec<(Token, &str)>> {
    let mut tokens = Vec::new();
    loop {
        text = text.trim_start_matches([' ', '\t', '\n', '\r', '\x0c']);
        let start = text;
        let token = match text.as_bytes() {
            [] => return Ok(tokens),
            [b'/', b'*', ..] => {
                text = text[2..].split_once("*/").ok_or_else(|| syntax_error("/*"))?.1;
                continue;
            }
            [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => number(&mut text)?,
            [b'"', ..] => Token::String(characters(&mut text, 1, true)?),
            [b'$', b'"', ..] => Token::Variable(characters(&mut text, 2, true)?),
            [b'$', ..] if text[1..].starts_with(in_word) => Token::Variable(characters(&mut text, 1, false)?),
            _ if text.starts_with(in_word) || text.starts_with('\\') => Token::Word(characters(&mut text, 0, false)?),
            _ => {
                let symbol =
                    SYMBOLS.iter().find(|symbol| text.starts_with(**symbol)).ok_or_else(|| syntax_error(&text[..1]))?;
                text = &text[symbol.len()..];
                Token::Symbol(symbol)
            }
        };
        tokens.push((token, &start[..start.len() - text.len()]));
    }
}

fn number(text: &mut &str) -> Result<Token> {
    fn digits(text: &str) -> &str {
        text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '_')
    }
    let (start, radix) = (*text, split_radix(text));
    let mut rest = if radix.is_some() { start.trim_start_matches(in_word) } else { digits(start) };
    let whole = &start[..start.len() - rest.len()];
    if radix.is_none() {
        rest = rest.strip_prefix('.').map_or(rest, digits);
        rest = rest
            .strip_prefix(['e', 'E'])
            .map_or(rest, |exponent| digits(exponent.strip_prefix(['+', '-']).unwrap_or(exponent)));
    }
    let written = &start[..start.len() - rest.len()];
    let well_formed = match radix {
        Some((radix, _)) => without_separators(&whole[2..], radix).is_some(),
        None => whole == "0" || !whole.starts_with('0'),
    };
    match Numeric::parse(written) {
        Ok(value) if well_formed && !rest.starts_with(in_word) => {
            *text = rest;
            Ok(Token::Number { value, is_integer: whole == written })
        }
        Err(error) if error.state == crate::sqlstate::NUMERIC_VALUE_OUT_OF_RANGE => Err(error),
        _ => bail!(SYNTAX_ERROR, "trailing junk after numeric literal at or near \"{written}\" of jsonpath input"),
    }
}

/// A string or a word, after `skipped` bytes, with its escapes replaced.
fn characters(text: &mut &str, skipped: usize, quoted: bool) -> Result<String> {
    let (mut units, mut chars) = (Vec::<u16>::new(), text[skipped..].chars());
    loop {
        *text = chars.as_str();
        let c = match chars.next() {
            Some('\\') => {
                let (code, rest) = escape(chars.as_str()).ok_or_else(|| syntax_error("\\"))?;
                chars = rest.chars();
                match code {
                    0 => bail!(UNTRANSLATABLE_CHARACTER, "unsupported Unicode escape sequence"),
                    surrogate @ 0xd800..0xe000 => {
                        units.push(surrogate as u16);
                        continue;
                    }
                    _ => char::from_u32(code).ok_or_else(|| err!(SYNTAX_ERROR, "invalid Unicode code point"))?,
                }
            }
            Some('"') if quoted => break *text = chars.as_str(),
            Some(c) if quoted || in_word(c) => c,
            None if quoted => bail!(SYNTAX_ERROR, "unterminated quoted string at end of jsonpath input"),
            _ => break,
        };
        units.extend(&*c.encode_utf16(&mut [0; 2]));
    }
    String::from_utf16(&units).map_err(|_| {
        err!(INVALID_TEXT_REPRESENTATION, "invalid input syntax for type jsonpath")
            .detail("Unicode surrogates must come in pairs.")
    })
}

/// The code that follows a backslash, and the text after it.
fn escape(text: &str) -> Option<(u32, &str)> {
    let (digits, rest) = match text.chars().next()? {
        'u' if text.starts_with("u{") => text[2..].split_once('}').filter(|(digits, _)| digits.len() <= 6)?,
        'u' => text[1..].split_at_checked(4)?,
        'x' => text[1..].split_at_checked(2)?,
        c => return Some(("btnvfr".find(c).map_or(c.into(), |index| 8 + index as u32), &text[c.len_utf8()..])),
    };
    Some((u32::from_str_radix(digits, 16).ok().filter(|_| !digits.starts_with('+'))?, rest))
}
