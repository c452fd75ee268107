//! Writes rows in COPY's three formats.

use tarn_types::{Env, Oid, Result, Value};

use super::options::{Format, Options};
use super::{BINARY_SIGNATURE, CONTROL_LETTERS};

pub struct Encoder<'a> {
    options: &'a Options,
    types: Vec<Oid>,
    force_quote: Vec<bool>,
    text: String,
    /// What has been written and not yet taken.
    pub output: Vec<u8>,
}

impl<'a> Encoder<'a> {
    pub fn new(options: &'a Options, types: Vec<Oid>, force_quote: Vec<bool>) -> Self {
        let output = if options.format == Format::Binary { [BINARY_SIGNATURE, &[0; 8]].concat() } else { Vec::new() };
        Self { options, types, force_quote, text: String::new(), output }
    }

    pub fn header(&mut self, names: &[&str]) {
        for (position, name) in names.iter().enumerate() {
            self.output.extend((position > 0).then_some(self.options.delimiter));
            field(self.options, name, names.len() == 1 && *name == "\\.", &mut self.output);
        }
        self.output.push(b'\n');
    }

    pub fn row(&mut self, values: &[Value], env: &dyn Env) -> Result<()> {
        if self.options.format == Format::Binary {
            self.output.extend((self.types.len() as i16).to_be_bytes());
            let mut fields = values.iter().zip(&self.types);
            return fields.try_for_each(|(value, oid)| {
                length_prefixed(value, &mut self.output, |out| tarn_types::send(value, *oid, env, out))
            });
        }
        for (position, (value, oid)) in values.iter().zip(&self.types).enumerate() {
            self.output.extend((position > 0).then_some(self.options.delimiter));
            if value.is_null() {
                self.output.extend_from_slice(self.options.null.as_bytes());
                continue;
            }
            self.text.clear();
            tarn_types::output(value, *oid, env, &mut self.text);
            // Unquoted, a lone `\.` would end the data for some readers.
            let must_quote = self.force_quote[position] || self.types.len() == 1 && self.text == "\\.";
            field(self.options, &self.text, must_quote, &mut self.output);
        }
        self.output.push(b'\n');
        Ok(())
    }

    pub fn finish(&mut self) {
        if self.options.format == Format::Binary {
            self.output.extend((-1i16).to_be_bytes());
        }
    }
}

/// Appends what `write` gives after its length, or -1 for NULL: a field of a binary COPY or of the protocol's row.
#[inline]
pub fn length_prefixed(value: &Value, out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> Result<()>) -> Result<()> {
    let at = out.len();
    out.extend((-1i32).to_be_bytes());
    if !value.is_null() {
        write(out)?;
        let length = i32::try_from(out.len() - at - 4)
            .map_err(|_| tarn_types::err!(PROGRAM_LIMIT_EXCEEDED, "a value is too large to send"))?;
        out[at..at + 4].copy_from_slice(&length.to_be_bytes());
    }
    Ok(())
}

fn field(options: &Options, text: &str, must_quote: bool, out: &mut Vec<u8>) {
    let (bytes, &Options { delimiter, quote, escape, .. }) = (text.as_bytes(), options);
    if options.format == Format::Text {
        let letter = |byte| match byte {
            8..=13 => Some(CONTROL_LETTERS[usize::from(byte - 8)]),
            _ => (byte == b'\\' || byte == delimiter).then_some(byte),
        };
        return push_escaped(bytes, b'\\', letter, out);
    }
    if must_quote || text == options.null || bytes.iter().any(|byte| [delimiter, quote, b'\n', b'\r'].contains(byte)) {
        out.push(quote);
        push_escaped(bytes, escape, |byte| (byte == quote || byte == escape).then_some(byte), out);
        out.push(quote);
    } else {
        out.extend_from_slice(bytes);
    }
}

fn push_escaped(mut bytes: &[u8], escape: u8, replacement: impl Fn(u8) -> Option<u8>, out: &mut Vec<u8>) {
    while let Some((at, byte)) = bytes.iter().enumerate().find_map(|(at, byte)| Some((at, replacement(*byte)?))) {
        out.extend_from_slice(&bytes[..at]);
        out.extend([escape, byte]);
        bytes = &bytes[at + 1..];
    }
    out.extend_from_slice(bytes);
}
