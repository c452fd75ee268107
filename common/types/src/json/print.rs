//! Prints `jsonb`.

use std::fmt::{self, Write};

use super::Json;

impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = String::new();
        self.write(None, &mut text);
        f.write_str(&text)
    }
}

impl Json {
    /// With a `level`, each item goes on a line of its own, indented one level more.
    pub(crate) fn write(&self, level: Option<usize>, out: &mut String) {
        match self {
            Json::Null => out.push_str("null"),
            Json::Bool(value) => out.push_str(if *value { "true" } else { "false" }),
            Json::Number(number) => write!(out, "{number}").expect("a string takes any text"),
            Json::String(text) => write_string(text, out),
            Json::Array(elements) => {
                write_items(['[', ']'], elements.iter().map(|element| (None, element)), level, out)
            }
            Json::Object(members) => {
                write_items(['{', '}'], members.iter().map(|(key, value)| (Some(key.as_str()), value)), level, out)
            }
        }
    }
}

fn write_items<'a>(
    brackets: [char; 2],
    items: impl Iterator<Item = (Option<&'a str>, &'a Json)>,
    level: Option<usize>,
    out: &mut String,
) {
    let new_line = |level: Option<usize>, out: &mut String| {
        if let Some(level) = level {
            out.push('\n');
            out.extend(std::iter::repeat_n("    ", level));
        }
    };
    let inner = level.map(|level| level + 1);
    out.push(brackets[0]);
    for (index, (key, value)) in items.enumerate() {
        if index > 0 {
            out.push_str(if level.is_some() { "," } else { ", " });
        }
        new_line(inner, out);
        if let Some(key) = key {
            write_string(key, out);
            out.push_str(": ");
        }
        value.write(inner, out);
    }
    new_line(level, out);
    out.push(brackets[1]);
}

pub(crate) fn write_string(mut text: &str, out: &mut String) {
    out.push('"');
    while let Some(index) = text.bytes().position(|byte| matches!(byte, b'"' | b'\\' | ..0x20)) {
        out.push_str(&text[..index]);
        match text.as_bytes()[index] {
            b'"' => out.push_str("\\\""),
            b'\\' => out.push_str("\\\\"),
            b'\n' => out.push_str("\\n"),
            b'\r' => out.push_str("\\r"),
            b'\t' => out.push_str("\\t"),
            0x08 => out.push_str("\\b"),
            0x0c => out.push_str("\\f"),
            control => *out += &format!("\\u{control:04x}"),
        }
        text = &text[index + 1..];
    }
    out.push_str(text);
    out.push('"');
}
