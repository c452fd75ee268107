//! Reads JSON text: into a tree, or only far enough to check it and find its parts.

use std::borrow::Cow;

use super::{Json, MAX_DEPTH};
use crate::{Error, Numeric, Result};

impl Json {
    pub fn parse(text: &str) -> Result<Json> {
        Scanner::whole(text, Scanner::tree)
    }
}

pub(crate) fn validate(text: &str) -> Result<()> {
    Scanner::whole(text, Scanner::raw).map(drop)
}

/// The text of each element of an array.
pub(crate) fn elements(text: &str) -> Result<Vec<&str>> {
    Scanner::whole(text, |scanner| scanner.sequence(b']', Scanner::raw))
}

/// The key and the text of each member of an object, repeated keys included.
pub(crate) fn members(text: &str) -> Result<Vec<(Cow<'_, str>, &str)>> {
    Scanner::whole(text, |scanner| scanner.sequence(b'}', |scanner| Ok((unescape(scanner.key()?)?, scanner.raw()?))))
}

fn invalid(detail: impl std::fmt::Display) -> Error {
    err!(INVALID_TEXT_REPRESENTATION, "invalid input syntax for type json").detail(detail)
}

struct Scanner<'a> {
    rest: &'a str,
    depth: usize,
}

impl<'a> Scanner<'a> {
    fn whole<T>(text: &'a str, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let mut scanner = Scanner { rest: text, depth: 0 };
        let value = read(&mut scanner)?;
        if scanner.peek().is_some() { Err(scanner.expected("end of input")) } else { Ok(value) }
    }

    /// The next byte that is not white space.
    fn peek(&mut self) -> Option<u8> {
        let spaces = self.rest.bytes().take_while(|byte| matches!(byte, b' ' | b'\t' | b'\n' | b'\r')).count();
        self.rest = &self.rest[spaces..];
        self.rest.bytes().next()
    }

    fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.rest = &self.rest[usize::from(found)..];
        found
    }

    #[cold]
    fn expected(&mut self, what: &str) -> Error {
        let token = match self.peek() {
            None => return invalid("The input string ended unexpectedly."),
            Some(b'{' | b'}' | b'[' | b']' | b',' | b':') => Ok(&self.rest[..1]),
            Some(_) => self.scalar(),
        };
        token.map_or_else(|error| error, |token| invalid(format_args!("Expected {what}, but found \"{token}\".")))
    }

    fn tree(&mut self) -> Result<Json> {
        match self.peek() {
            Some(b'[') => Json::array(self.sequence(b']', Scanner::tree)?),
            Some(b'{') => {
                Json::object(self.sequence(b'}', |scanner| Ok((unescape(scanner.key()?)?.into(), scanner.tree()?)))?)
            }
            _ => scalar_tree(self.raw()?),
        }
    }

    /// Checks one value and returns its text.
    fn raw(&mut self) -> Result<&'a str> {
        let (first, start) = (self.peek(), self.rest);
        match first {
            Some(b'[') => self.sequence(b']', |scanner| scanner.raw().map(drop))?,
            Some(b'{') => self.sequence(b'}', |scanner| scanner.key().and_then(|_| scanner.raw()).map(drop))?,
            None | Some(b']' | b'}' | b',' | b':') => return Err(self.expected("JSON value")),
            Some(_) => return self.scalar(),
        };
        Ok(&start[..start.len() - self.rest.len()])
    }

    /// The items from an opening bracket to `close`.
    fn sequence<T>(&mut self, close: u8, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(Error::too_deep());
        }
        self.eat(if close == b']' { b'[' } else { b'{' });
        let mut items = Vec::new();
        while !(items.is_empty() && self.eat(close)) {
            items.push(item(self)?);
            if self.eat(close) {
                break;
            } else if !self.eat(b',') {
                return Err(self.expected(if close == b']' { "\",\" or \"]\"" } else { "\",\" or \"}\"" }));
            }
        }
        self.depth -= 1;
        Ok(items)
    }

    fn key(&mut self) -> Result<&'a str> {
        if self.peek() != Some(b'"') {
            return Err(self.expected("string"));
        }
        let key = self.scalar()?;
        if self.eat(b':') { Ok(key) } else { Err(self.expected("\":\"")) }
    }

    fn scalar(&mut self) -> Result<&'a str> {
        let is_string = self.rest.starts_with('"');
        let in_word = |byte: &u8| byte.is_ascii_alphanumeric() || !byte.is_ascii() || b"_+-.".contains(byte);
        let length =
            if is_string { string_length(self.rest)? } else { self.rest.bytes().take_while(in_word).count().max(1) };
        let (token, rest) = self.rest.split_at(length);
        self.rest = rest;
        if is_string || matches!(token, "true" | "false" | "null") || is_number(token) {
            Ok(token)
        } else {
            Err(invalid(format_args!("Token \"{token}\" is invalid.")))
        }
    }
}

fn scalar_tree(token: &str) -> Result<Json> {
    Ok(match token.as_bytes()[0] {
        b'"' => Json::String(unescape(token)?.into()),
        b'n' => Json::Null,
        b't' | b'f' => Json::Bool(token == "true"),
        _ => Json::Number(Numeric::parse(token)?),
    })
}

pub(crate) fn is_number(token: &str) -> bool {
    let digits = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let body = token.strip_prefix('-').unwrap_or(token);
    let (mantissa, exponent) = body.split_once(['e', 'E']).unwrap_or((body, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, "0"));
    digits(whole)
        && (whole == "0" || !whole.starts_with('0'))
        && digits(fraction)
        && digits(crate::io::number::split_sign(exponent).1)
}

/// The length of the string that `text` begins with, both quotes included.
fn string_length(text: &str) -> Result<usize> {
    let bytes = text.as_bytes();
    let mut index = 1;
    while let Some(&byte) = bytes.get(index) {
        index += match (byte, bytes.get(index + 1)) {
            (b'"', _) => return Ok(index + 1),
            (..0x20, _) => return Err(invalid(format_args!("Character with value 0x{byte:02x} must be escaped."))),
            (b'\\', Some(b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't')) => 2,
            (b'\\', Some(b'u'))
                if bytes.get(index + 2..index + 6).is_some_and(|hex| hex.iter().all(u8::is_ascii_hexdigit)) =>
            {
                6
            }
            (b'\\', Some(b'u')) => return Err(invalid("\"\\u\" must be followed by four hexadecimal digits.")),
            (b'\\', Some(_)) => {
                let escape: String = text[index..].chars().take(2).collect();
                return Err(invalid(format_args!("Escape sequence \"{escape}\" is invalid.")));
            }
            _ => 1,
        };
    }
    Err(invalid(format_args!("Token \"{text}\" is invalid.")))
}

/// The contents of a checked string token.
pub(crate) fn unescape(token: &str) -> Result<Cow<'_, str>> {
    let mut rest = &token[1..token.len() - 1];
    if !rest.contains('\\') {
        return Ok(rest.into());
    }
    let mut text = String::with_capacity(rest.len());
    while let Some(backslash) = rest.find('\\') {
        text.push_str(&rest[..backslash]);
        rest = &rest[backslash..];
        let mut units = Vec::new();
        while let Some(escape) = rest.strip_prefix("\\u") {
            units.push(u16::from_str_radix(&escape[..4], 16).expect("the token was checked"));
            rest = &escape[4..];
        }
        if units.contains(&0) {
            return Err(err!(UNTRANSLATABLE_CHARACTER, "unsupported Unicode escape sequence")
                .detail("\\u0000 cannot be converted to text."));
        } else if !units.is_empty() {
            text += &String::from_utf16(&units)
                .map_err(|_| invalid("Unicode low surrogate must follow a high surrogate."))?;
            continue;
        }
        text.push(match rest.as_bytes()[1] {
            b'b' => '\u{8}',
            b'f' => '\u{c}',
            b'n' => '\n',
            b'r' => '\r',
            b't' => '\t',
            other => other.into(),
        });
        rest = &rest[2..];
    }
    Ok((text + rest).into())
}
