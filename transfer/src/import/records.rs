//! Splits CSV into records.
//!
//! The `csv` crate does not say whether a field was quoted, which is all that tells NULL from the empty string and
//! padding from text. It also reads a stray or unclosed quote as something else without an error.

use std::ops::Range;

use anyhow::{Result, ensure};

use super::lines::{Lines, MAX_ROW_BYTES};

/// A spreadsheet's width, which empty columns may fill.
const MAX_FIELDS: usize = 16_384;

#[derive(Clone, Copy)]
pub struct Field<'a> {
    /// With its padding, unless that is outside quotes.
    pub text: &'a str,
    pub is_quoted: bool,
}

#[derive(Default)]
pub struct Record {
    pub line: u64,
    /// Whether it is an error depends on where the record is: a title may say anything.
    pub fault: Option<&'static str>,
    text: String,
    fields: Vec<(Range<usize>, bool)>,
}

impl Record {
    pub fn width(&self) -> usize {
        self.fields.len()
    }

    pub fn fields(&self) -> impl Iterator<Item = Field<'_>> {
        self.fields.iter().map(|(span, is_quoted)| Field { text: &self.text[span.clone()], is_quoted: *is_quoted })
    }

    /// Without padding, and empty past the end.
    pub fn word(&self, column: usize) -> &str {
        self.fields.get(column).map_or("", |(span, _)| self.text[span.clone()].trim())
    }

    /// The fields that are not blank, by column.
    pub fn words(&self) -> impl Iterator<Item = (usize, &str)> {
        self.fields().map(|field| field.text.trim()).enumerate().filter(|(_, word)| !word.is_empty())
    }

    /// Returns false at the end of the file.
    pub fn read(&mut self, lines: &mut Lines, delimiter: u8) -> Result<bool> {
        let Some((number, mut rest)) = lines.next()? else { return Ok(false) };
        (self.line, self.fault) = (number, None);
        self.text.clear();
        self.fields.clear();
        loop {
            let start = self.text.len();
            let opened = rest.trim_start_matches(|c| c == ' ' && delimiter != b' ').strip_prefix('"');
            let is_quoted = opened.is_some();
            if let Some(inside) = opened {
                rest = inside;
                loop {
                    let (text, after) = rest.split_once('"').map_or((rest, None), |(text, after)| (text, Some(after)));
                    self.text.push_str(text);
                    ensure!(
                        self.text.len() <= MAX_ROW_BYTES,
                        "line {number} opens a quote that is not closed within {} MiB, the most for a row",
                        MAX_ROW_BYTES >> 20
                    );
                    match after {
                        Some(after) if after.starts_with('"') => {
                            self.text.push('"');
                            rest = &after[1..];
                        }
                        Some(after) => break rest = after,
                        None => match lines.next()? {
                            Some((_, next)) => rest = next,
                            None => {
                                self.fault = Some("opens a quote that is never closed");
                                break rest = "";
                            }
                        },
                    }
                }
            }
            let end = memchr::memchr3(delimiter, b'\n', b'\r', rest.as_bytes());
            let (bare, after) = rest.split_at(end.unwrap_or(rest.len()));
            if !is_quoted {
                self.text.push_str(bare);
            } else if !bare.trim().is_empty() {
                self.fault = Some("has text after a closing quote; within quotes, write a quote twice");
            }
            self.fields.push((start..self.text.len(), is_quoted));
            if self.fields.len() > MAX_FIELDS {
                self.fault = Some("has more than 16,384 fields");
                return Ok(true);
            }
            let Some(next) = after.strip_prefix(char::from(delimiter)) else { return Ok(true) };
            rest = next;
        }
    }
}
