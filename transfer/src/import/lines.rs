//! The numbered lines of a text file, which may end with LF, CRLF or CR.

use std::fs::File;
use std::io::{BufRead, BufReader, Seek};

use anyhow::{Result, bail, ensure};
use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;
use indicatif::ProgressBar;

pub const MAX_ROW_BYTES: usize = 128 << 20;

pub struct TextFile {
    pub file: File,
    pub bytes: u64,
    pub encoding: Option<&'static Encoding>,
}

impl TextFile {
    /// From the start.
    pub fn lines(&self, progress: &ProgressBar) -> Result<Lines<'_>> {
        (&self.file).rewind()?;
        // UTF-8 passes through, as decoding it would replace invalid bytes without a word.
        let encoding = self.encoding.filter(|encoding| *encoding != UTF_8);
        let decoded = DecodeReaderBytesBuilder::new()
            .encoding(encoding)
            .bom_override(true)
            .strip_bom(true)
            .utf8_passthru(true)
            .build(progress.wrap_read(&self.file));
        Ok(Lines { encoding, ..Lines::new(BufReader::with_capacity(1 << 16, decoded)) })
    }
}

pub struct Lines<'a> {
    reader: Box<dyn BufRead + 'a>,
    encoding: Option<&'static Encoding>,
    line: Vec<u8>,
    number: u64,
}

impl<'a> Lines<'a> {
    pub fn new(reader: impl BufRead + 'a) -> Self {
        Self { reader: Box::new(reader), encoding: None, line: Vec::new(), number: 0 }
    }

    /// A line's number, and its text with its line end.
    pub fn next(&mut self) -> Result<Option<(u64, &str)>> {
        self.line.clear();
        let number = self.number + 1;
        while !matches!(self.line.last(), Some(b'\n' | b'\r')) {
            let buffered = self.reader.fill_buf()?;
            let length = memchr::memchr2(b'\n', b'\r', buffered).map_or(buffered.len(), |at| at + 1);
            if length == 0 {
                break;
            }
            let fits = self.line.len() + length <= MAX_ROW_BYTES;
            ensure!(fits, "line {number} is longer than {} MiB, the most for a row", MAX_ROW_BYTES >> 20);
            self.line.extend_from_slice(&buffered[..length]);
            self.reader.consume(length);
        }
        if self.line.is_empty() {
            return Ok(None);
        }
        if self.line.ends_with(b"\r") && self.reader.fill_buf()?.starts_with(b"\n") {
            self.line.push(b'\n');
            self.reader.consume(1);
        }
        self.number = number;
        let Ok(text) = str::from_utf8(&self.line) else {
            bail!("line {number} is not UTF-8; name the file's encoding, as in --encoding windows-1252")
        };
        if let Some(encoding) = self.encoding.filter(|_| text.contains(char::REPLACEMENT_CHARACTER)) {
            bail!("line {number} is not {}; pass another --encoding", encoding.name());
        }
        ensure!(
            !text.contains('\0'),
            "line {number} has a NUL character, which SQL text cannot hold; remove it, or if the file is UTF-16 pass \
             --encoding utf-16le"
        );
        Ok(Some((number, text)))
    }
}
