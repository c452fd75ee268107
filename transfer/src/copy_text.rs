//! The text format of `COPY`: a line for each row, tabs between values, and `\N` for NULL.

use std::borrow::Cow;

pub const NULL: &str = "\\N";

pub fn escape(mut value: &str, line: &mut String) {
    while let Some(at) = value.bytes().position(|byte| matches!(byte, b'\\' | b'\t' | b'\n' | b'\r')) {
        line.push_str(&value[..at]);
        line.push_str(match value.as_bytes()[at] {
            b'\t' => "\\t",
            b'\n' => "\\n",
            b'\r' => "\\r",
            _ => "\\\\",
        });
        value = &value[at + 1..];
    }
    line.push_str(value);
}

/// The values of a line that the server wrote.
pub fn values(line: &str) -> impl Iterator<Item = Option<Cow<'_, str>>> {
    line.trim_end_matches('\n').split('\t').map(|value| (value != NULL).then(|| unescape(value)))
}

fn unescape(value: &str) -> Cow<'_, str> {
    if !value.contains('\\') {
        return value.into();
    }
    let (mut plain, mut characters) = (String::with_capacity(value.len()), value.chars());
    while let Some(character) = characters.next() {
        plain.push(match (character == '\\').then(|| characters.next()).flatten() {
            None => character,
            Some('b') => '\x08',
            Some('f') => '\x0c',
            Some('n') => '\n',
            Some('r') => '\r',
            Some('t') => '\t',
            Some('v') => '\x0b',
            Some(other) => other,
        });
    }
    plain.into()
}
