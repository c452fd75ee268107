//! Splits COPY's input into rows and fields. The client may cut it into messages anywhere.

use std::ops::Range;

use memchr::{memchr, memchr2, memchr3};
use tarn_types::{Error, MAX_VALUE_BYTES, Result, bail, err};

use super::BINARY_SIGNATURE;
use super::options::{Format, Options};

/// Appends more input, and returns false at its end.
pub type Source<'a> = &'a mut dyn FnMut(&mut Vec<u8>) -> Result<bool>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field<'a> {
    Null,
    Default,
    Value(&'a [u8]),
}

#[derive(Clone)]
enum Place {
    Null,
    Default,
    Input(Range<usize>),
    /// It had escapes or quotes, so it was rewritten.
    Unescaped(Range<usize>),
}

#[derive(Clone, Copy, PartialEq)]
enum LineEnd {
    Newline,
    Return,
    Both,
}

pub struct Decoder<'a> {
    options: &'a Options,
    source: Source<'a>,
    input: Vec<u8>,
    /// The current row within `input`, and where the next one starts.
    row: Range<usize>,
    next: usize,
    is_drained: bool,
    line_end: Option<LineEnd>,
    unescaped: Vec<u8>,
    fields: Vec<Place>,
    /// The line or binary row being read, from 1.
    pub line_number: u64,
}

impl<'a> Decoder<'a> {
    pub fn new(options: &'a Options, source: Source<'a>) -> Self {
        let (input, unescaped, fields) = Default::default();
        Self {
            options,
            source,
            input,
            row: 0..0,
            next: 0,
            is_drained: false,
            line_end: None,
            unescaped,
            fields,
            line_number: 0,
        }
    }

    /// Reads the next row. At the end of the data, it reads on to the end of the input and returns false.
    pub fn advance(&mut self) -> Result<bool> {
        self.row = self.next..self.next;
        self.fields.clear();
        self.unescaped.clear();
        self.line_number += 1;
        let found = match self.options.format {
            Format::Binary => self.read_binary_row()?,
            Format::Text => self.read_line()? && self.split_text()?,
            Format::Csv => self.read_line()? && self.split_csv()?,
        };
        while !found && self.fill()? {
            self.row = self.input.len()..self.input.len();
        }
        Ok(found)
    }

    pub fn field_count(&self) -> usize {
        self.fields.len()
    }

    #[inline]
    pub fn field(&self, position: usize) -> Field<'_> {
        match self.fields[position].clone() {
            Place::Null => Field::Null,
            Place::Default => Field::Default,
            Place::Input(range) => Field::Value(&self.line()[range]),
            Place::Unescaped(range) => Field::Value(&self.unescaped[range]),
        }
    }

    /// The current row as it was sent.
    pub fn line(&self) -> &[u8] {
        &self.input[self.row.clone()]
    }

    /// Drops what is before the current row, and appends more.
    fn fill(&mut self) -> Result<bool> {
        if self.input.len() - self.row.start > MAX_VALUE_BYTES {
            bail!(PROGRAM_LIMIT_EXCEEDED, "a row of COPY data is larger than 1 GiB");
        }
        self.input.drain(..self.row.start);
        (self.row, self.next) = (0..self.row.len(), 0);
        self.is_drained = self.is_drained || !(self.source)(&mut self.input)?;
        Ok(!self.is_drained)
    }

    /// The input from the start of the row, at least `length` bytes of it unless it ends first.
    #[inline]
    fn peek(&mut self, length: usize) -> Result<&[u8]> {
        while self.input.len() - self.row.start < length && self.fill()? {}
        Ok(&self.input[self.row.start..])
    }

    fn read_line(&mut self) -> Result<bool> {
        let (is_csv, quote, escape) = (self.options.format == Format::Csv, self.options.quote, self.options.escape);
        let (mut length, mut is_quoted) = (0, false);
        loop {
            let rest = self.peek(length + 1)?.get(length..).unwrap_or_default();
            let special = match (is_csv, is_quoted) {
                (false, _) => memchr3(b'\n', b'\r', b'\\', rest),
                (true, false) => memchr3(b'\n', b'\r', quote, rest),
                (true, true) => memchr2(quote, escape, rest),
            };
            let Some(distance) = special else {
                if rest.is_empty() {
                    (self.row.end, self.next) = (self.input.len(), self.input.len());
                    return Ok(length > 0);
                }
                length += rest.len();
                continue;
            };
            let byte = rest[distance];
            length += distance;
            let needs_next = byte != b'\n' && (byte != quote || !is_csv);
            let next = if needs_next { self.peek(length + 2)?.get(length + 1).copied() } else { None };
            length += match byte {
                b'\n' | b'\r' if !is_quoted => return self.end_line(length, byte, next).map(|()| true),
                _ if !is_csv => 2,
                _ if byte == quote => {
                    is_quoted = !is_quoted;
                    1
                }
                _ => 1 + usize::from(next == Some(quote) || next == Some(escape)),
            };
        }
    }

    /// Every line must end as the first did, which catches line breaks inside values.
    fn end_line(&mut self, length: usize, byte: u8, next: Option<u8>) -> Result<()> {
        let ending = match byte {
            b'\n' => LineEnd::Newline,
            _ if next == Some(b'\n') && self.line_end != Some(LineEnd::Return) => LineEnd::Both,
            _ => LineEnd::Return,
        };
        if *self.line_end.get_or_insert(ending) != ending {
            let (name, escaped) = if byte == b'\n' { ("newline", "\\n") } else { ("carriage return", "\\r") };
            return Err(match self.options.format {
                Format::Csv => malformed(format!("unquoted {name} found in data"))
                    .hint(format!("Use quoted CSV field to represent {name}.")),
                _ => malformed(format!("literal {name} found in data"))
                    .hint(format!("Use \"{escaped}\" to represent {name}.")),
            });
        }
        self.row.end = self.row.start + length;
        self.next = self.row.end + if ending == LineEnd::Both { 2 } else { 1 };
        Ok(())
    }

    fn split_text(&mut self) -> Result<bool> {
        let line = &self.input[self.row.clone()];
        if line == b"\\." {
            return Ok(false);
        }
        let mut start = 0;
        while start <= line.len() {
            let (mut end, mut has_escapes) = (start, false);
            loop {
                end += memchr2(self.options.delimiter, b'\\', &line[end..]).unwrap_or(line.len() - end);
                if line.get(end) != Some(&b'\\') {
                    break;
                }
                (end, has_escapes) = (line.len().min(end + 2), true);
            }
            self.fields.push(match marker(self.options, &line[start..end]) {
                Some(marker) => marker,
                None if has_escapes => Place::Unescaped(unescape(&line[start..end], &mut self.unescaped)?),
                None => Place::Input(start..end),
            });
            start = end + 1;
        }
        Ok(true)
    }

    fn split_csv(&mut self) -> Result<bool> {
        let (line, Options { delimiter, quote, .. }) = (&self.input[self.row.clone()], self.options);
        let stop_from = |at: usize| at + memchr2(*delimiter, *quote, &line[at..]).unwrap_or(line.len() - at);
        let mut start = 0;
        while start <= line.len() {
            let (mut end, first) = (stop_from(start), self.unescaped.len());
            if line.get(end) != Some(quote) {
                self.fields.push(marker(self.options, &line[start..end]).unwrap_or(Place::Input(start..end)));
            } else {
                while line.get(end) == Some(quote) {
                    self.unescaped.extend_from_slice(&line[start..end]);
                    start = end + 1 + unquote(self.options, &line[end + 1..], &mut self.unescaped)?;
                    end = stop_from(start);
                }
                self.unescaped.extend_from_slice(&line[start..end]);
                self.fields.push(Place::Unescaped(first..self.unescaped.len()));
            }
            start = end + 1;
        }
        Ok(true)
    }

    fn read_binary_row(&mut self) -> Result<bool> {
        if self.line_number == 1 {
            self.read_binary_header()?;
        }
        if self.peek(1)?.is_empty() {
            return Ok(false);
        }
        let count = i16::from_be_bytes(self.take_array()?);
        if count == -1 && self.peek(3)?.len() > 2 {
            return Err(malformed("received copy data after EOF marker"));
        }
        for _ in 0..count {
            let place = match i32::from_be_bytes(self.take_array()?) {
                -1 => Place::Null,
                length @ 0.. => Place::Input(self.take(length as usize)?),
                _ => return Err(malformed("invalid field size")),
            };
            self.fields.push(place);
        }
        self.next = self.row.end;
        Ok(count != -1)
    }

    fn read_binary_header(&mut self) -> Result<()> {
        if !self.peek(BINARY_SIGNATURE.len())?.starts_with(BINARY_SIGNATURE) {
            return Err(malformed("COPY file signature not recognized"));
        }
        self.take(BINARY_SIGNATURE.len())?;
        if u32::from_be_bytes(self.take_array()?) >> 16 != 0 {
            return Err(malformed("unrecognized critical flags in COPY file header"));
        }
        let extension_bytes = u32::from_be_bytes(self.take_array()?);
        self.take(extension_bytes as usize)?;
        self.row.start = self.row.end;
        Ok(())
    }

    /// Extends the row by `length` bytes, and returns where in it they are.
    fn take(&mut self, length: usize) -> Result<Range<usize>> {
        let taken = self.row.len()..self.row.len() + length;
        if self.peek(taken.end)?.len() < taken.end {
            return Err(malformed("unexpected EOF in COPY data"));
        }
        self.row.end += length;
        Ok(taken)
    }

    fn take_array<const LENGTH: usize>(&mut self) -> Result<[u8; LENGTH]> {
        let taken = self.take(LENGTH)?;
        Ok(self.line()[taken].try_into().expect("that many bytes were taken"))
    }
}

pub fn malformed(message: impl std::fmt::Display) -> Error {
    err!(BAD_COPY_FILE_FORMAT, "{message}")
}

fn marker(options: &Options, raw: &[u8]) -> Option<Place> {
    if raw == options.null.as_bytes() {
        return Some(Place::Null);
    }
    options.default.as_ref().filter(|default| raw == default.as_bytes()).map(|_| Place::Default)
}

/// Appends a text field without its backslash escapes, and returns where it lies.
fn unescape(mut raw: &[u8], out: &mut Vec<u8>) -> Result<Range<usize>> {
    let first = out.len();
    while let Some(at) = memchr(b'\\', raw) {
        out.extend_from_slice(&raw[..at]);
        raw = &raw[at + 1..];
        let number = |digits: &[u8], radix, most| {
            let digits = digits.iter().take(most).map_while(|digit| char::from(*digit).to_digit(radix));
            digits.fold((0, 0), |(byte, count), digit| ((u32::from(byte) * radix + digit) as u8, count + 1))
        };
        let (byte, length) = match *raw {
            [] => break,
            [b'.', ..] => return Err(malformed("end-of-copy marker is not alone on its line")),
            [b'0'..=b'7', ..] => number(raw, 8, 3),
            [b'x', digit, ..] if digit.is_ascii_hexdigit() => {
                raw = &raw[1..];
                number(raw, 16, 2)
            }
            [letter, ..] => {
                (super::CONTROL_LETTERS.iter().position(|known| *known == letter).map_or(letter, |at| at as u8 + 8), 1)
            }
        };
        out.push(byte);
        raw = &raw[length..];
    }
    out.extend_from_slice(raw);
    Ok(first..out.len())
}

/// Appends what lies before the closing quote, and returns the length up to and including it.
fn unquote(options: &Options, quoted: &[u8], out: &mut Vec<u8>) -> Result<usize> {
    let (quote, escape, mut at) = (options.quote, options.escape, 0);
    loop {
        let special =
            at + memchr2(quote, escape, &quoted[at..]).ok_or_else(|| malformed("unterminated CSV quoted field"))?;
        out.extend_from_slice(&quoted[at..special]);
        let is_escaped =
            quoted[special] == escape && quoted.get(special + 1).is_some_and(|next| [quote, escape].contains(next));
        at = special + 1 + usize::from(is_escaped);
        if !is_escaped && quoted[special] == quote {
            return Ok(at);
        }
        out.push(quoted[at - 1]);
    }
}

#[cfg(test)]
mod tests {
    use tarn_sql::ast::NodeEnum;

    use super::*;

    /// The rows, or the error's message, which must not depend on how the input is cut up.
    fn decode(options: &str, data: &[u8]) -> String {
        let statement = tarn_sql::parser::parse(&format!("COPY t FROM STDIN {options}")).unwrap().remove(0);
        let NodeEnum::CopyStmt(statement) = statement.node else { panic!("not a COPY") };
        let options = Options::parse(&statement.options, true).unwrap();
        let outcomes = [1, 3, 1000].map(|chunk_bytes| {
            let mut chunks = data.chunks(chunk_bytes);
            let mut source = |input: &mut Vec<u8>| Ok(chunks.next().map(|chunk| input.extend(chunk)).is_some());
            let (mut decoder, mut rows) = (Decoder::new(&options, &mut source), String::new());
            while decoder.advance().map_err(|error| error.message.clone())? {
                let show = |position| match decoder.field(position) {
                    Field::Value(bytes) => format!("<{}>", bytes.escape_ascii()),
                    marker => format!("{marker:?}"),
                };
                rows.extend((0..decoder.field_count()).map(show).chain([";".to_owned()]));
            }
            Ok(rows)
        });
        assert!(outcomes.iter().all(|outcome| *outcome == outcomes[0]), "{outcomes:?}");
        outcomes[0].clone().unwrap_or_else(|message| message)
    }

    #[test]
    fn text_has_escapes_markers_and_one_kind_of_line_end() {
        assert_eq!(decode("", b"a\\tb\t\\N\t\\\\N\n\\101\\x41\\\n\t\n\\.\nignored"), r"<a\tb>Null<\\N>;<AA\n><>;");
        assert_eq!(decode("(DEFAULT '?')", b"?\r\nlast"), "Default;<last>;");
        assert_eq!(decode("", b"a\nb\r\n"), "literal carriage return found in data");
    }

    #[test]
    fn csv_tells_null_from_empty_and_spans_lines() {
        assert_eq!(decode("CSV", b",\"\",\"a\"\"\n,\"b\n\\.\n"), r#"Null<><a\"\n,b>;<\\.>;"#);
        assert_eq!(decode("CSV ESCAPE '\\'", b"\"a\\\"\\\\\\b\",c\n"), r#"<a\"\\\\b><c>;"#);
        assert_eq!(decode("CSV", b"1,\"b"), "unterminated CSV quoted field");
    }

    #[test]
    fn binary_rows_are_counted_and_measured() {
        let file = |rows: &[u8]| [BINARY_SIGNATURE, &[0; 8], rows].concat();
        assert_eq!(decode("BINARY", &file(b"\0\x02\xff\xff\xff\xff\0\0\0\x01x\xff\xff")), "Null<x>;");
        assert_eq!(decode("BINARY", &file(b"\0\x01\x7f\xff\xff\xff")), "unexpected EOF in COPY data");
    }
}
