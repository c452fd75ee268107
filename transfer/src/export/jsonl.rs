//! Writes JSON Lines. Numbers keep all their digits, and what JSON has no type for is a string in SQL's spelling.

use std::io::Write;

use anyhow::Result;
use postgres::Column;

use super::Lines;
use super::array::{self, Token};
use crate::copy_text;
use crate::family::Family;

pub(super) fn write(columns: &[Column], lines: &mut Lines, out: &mut impl Write) -> Result<()> {
    let member = |(at, column): (usize, &Column)| {
        let key = serde_json::Value::from(column.name());
        (format!("{}{key}:", if at == 0 { '{' } else { ',' }), Family::of(column.type_()))
    };
    let members: Vec<_> = columns.iter().enumerate().map(member).collect();
    let mut record = Vec::new();
    while let Some(line) = lines.next()? {
        record.clear();
        for (value, (opening, family)) in copy_text::values(line).zip(&members) {
            record.extend_from_slice(opening.as_bytes());
            push(value.as_deref(), family, &mut record)?;
        }
        record.extend_from_slice(b"}\n");
        out.write_all(&record)?;
    }
    Ok(())
}

fn push(value: Option<&str>, family: &Family, out: &mut Vec<u8>) -> Result<()> {
    let Some(text) = value else { return Ok(out.write_all(b"null")?) };
    let is_finite = text.ends_with(|c: char| c.is_ascii_digit());
    match family {
        Family::Boolean => out.extend_from_slice(if text == "t" { b"true" } else { b"false" }),
        Family::Integer | Family::Decimal if is_finite => out.extend_from_slice(text.as_bytes()),
        // In valid JSON a line end can only be space between tokens.
        Family::Json => out.extend(text.bytes().map(|byte| if matches!(byte, b'\n' | b'\r') { b' ' } else { byte })),
        Family::Timestamp | Family::Zoned if is_finite => {
            // RFC 3339 wants the minutes of an offset.
            let lacks_minutes = text.rfind(['+', '-']) == Some(text.len() - 3);
            write!(out, "\"{}{}\"", text.replacen(' ', "T", 1), if lacks_minutes { ":00" } else { "" })?;
        }
        Family::Array(element) if text.starts_with('{') => {
            for token in array::tokens(text) {
                match token {
                    Token::Open => out.push(b'['),
                    Token::Close => out.push(b']'),
                    Token::Comma => out.push(b','),
                    Token::Element(value) => push(value.as_deref(), element, out)?,
                }
            }
        }
        _ => serde_json::to_writer(out, text)?,
    }
    Ok(())
}
