//! Splits text into tokens, just finely enough to measure it, and to find where PL/pgSQL's own syntax surrounds the SQL.

use std::ops::Range;

use tarn_types::{MAX_NAME_BYTES, Result};

/// Each token takes about 500 bytes on its way to a plan.
const MAX_TOKENS: usize = 4_000_000;

#[derive(Clone, Debug)]
pub struct Token {
    pub kind: Kind,
    /// A word in lower case, a quoted name without its quotes, and anything else as it is written.
    pub text: String,
    pub span: Range<usize>,
    pub line: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Parameters such as `$1` too.
    Word,
    QuotedName,
    String,
    Number,
    Symbol,
    End,
}

impl Token {
    /// Whether it is this keyword or symbol.
    pub fn is(&self, text: &str) -> bool {
        matches!(self.kind, Kind::Word | Kind::Symbol) && self.text == text
    }

    pub fn is_name(&self) -> bool {
        matches!(self.kind, Kind::Word | Kind::QuotedName)
    }
}

pub fn check_token_count(mut text: &str) -> Result<()> {
    let mut count = 0;
    while count + text.len() > MAX_TOKENS
        && let Some((kind, length)) = next(text)
    {
        (count, text) = (count + usize::from(kind.is_some()), &text[length..]);
        if count > MAX_TOKENS {
            let error = err!(PROGRAM_LIMIT_EXCEEDED, "a query string cannot have more than {MAX_TOKENS} tokens");
            return Err(error.hint("Send it in parts, or load the rows with COPY."));
        }
    }
    Ok(())
}

/// The last token is always `End`.
pub fn tokenize(source: &str) -> Result<Vec<Token>> {
    check_token_count(source)?;
    let (mut tokens, mut at, mut line) = (Vec::new(), 0, 1);
    while at < source.len() {
        let (kind, length) =
            next(&source[at..]).ok_or_else(|| err!(SYNTAX_ERROR, "unterminated quote or comment in line {line}"))?;
        let written = &source[at..at + length];
        if let Some(kind) = kind {
            let mut text = match kind {
                Kind::Word => written.to_ascii_lowercase(),
                Kind::QuotedName => written[1..length - 1].replace("\"\"", "\""),
                _ => written.to_owned(),
            };
            if matches!(kind, Kind::Word | Kind::QuotedName) {
                text.truncate(text.floor_char_boundary(MAX_NAME_BYTES));
            }
            tokens.push(Token { kind, text, span: at..at + length, line });
        }
        (at, line) = (at + length, line + written.matches('\n').count() as u32);
    }
    tokens.push(Token { kind: Kind::End, text: String::new(), span: at..at, line });
    Ok(tokens)
}

/// The kind and length of what `rest` starts with. Space and comments have no kind.
pub fn next(rest: &str) -> Option<(Option<Kind>, usize)> {
    let bytes = rest.as_bytes();
    let run =
        |from: usize, belongs: fn(u8) -> bool| from + bytes[from..].iter().take_while(|byte| belongs(**byte)).count();
    Some(match bytes {
        [b' ' | b'\t'..=b'\r', ..] => (None, 1),
        [b'-', b'-', ..] => (None, rest.find(['\n', '\r']).unwrap_or(rest.len())),
        [b'/', b'*', ..] => (None, comment_length(bytes)?),
        [b'\'', ..] => (Some(Kind::String), quoted_length(bytes, false)?),
        [b'e' | b'E', b'\'', ..] => (Some(Kind::String), 1 + quoted_length(&bytes[1..], true)?),
        [b'"', ..] => (Some(Kind::QuotedName), quoted_length(bytes, false)?),
        [b'$', b'0'..=b'9', ..] => (Some(Kind::Word), run(1, |byte| byte.is_ascii_digit())),
        [b'$', ..] if bytes.get(run(1, is_word)) == Some(&b'$') => {
            let (tag, after) = rest.split_at(run(1, is_word) + 1);
            (Some(Kind::String), after.find(tag)? + 2 * tag.len())
        }
        [b'0'..=b'9', ..] => {
            let whole = run(0, is_word);
            let has_fraction = rest[whole..].starts_with('.') && !rest[whole..].starts_with("..");
            (Some(Kind::Number), if has_fraction { run(whole + 1, is_word) } else { whole })
        }
        [first, ..] if is_word(*first) => (Some(Kind::Word), run(0, |byte| is_word(byte) || byte == b'$')),
        _ => (
            Some(Kind::Symbol),
            if [":=", "..", "<<", ">>", "=>", "::"].iter().any(|pair| rest.starts_with(pair)) { 2 } else { 1 },
        ),
    })
}

fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || !byte.is_ascii()
}

fn quoted_length(bytes: &[u8], has_escapes: bool) -> Option<usize> {
    let (quote, mut at) = (bytes[0], 1);
    loop {
        at += match *bytes.get(at)? {
            b'\\' if has_escapes => 2,
            byte if byte != quote => 1,
            _ if bytes.get(at + 1) == Some(&quote) => 2,
            _ => return Some(at + 1),
        };
    }
}

fn comment_length(bytes: &[u8]) -> Option<usize> {
    let (mut depth, mut at) = (1, 2);
    while depth > 0 {
        (depth, at) = match bytes.get(at..at + 2)? {
            b"/*" => (depth + 1, at + 2),
            b"*/" => (depth - 1, at + 2),
            _ => (depth, at + 1),
        };
    }
    Some(at)
}
