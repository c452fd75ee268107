//! Writes the server's messages.

use bytes::BufMut;
use tarn_exec::length_prefixed;
use tarn_exec::session::{RESULT_TYPE_CHANGED, ResultColumn, RowLayout, Severity, WireFormat};
use tarn_types::{Env, Error, Result, Value, bail};

/// Messages that have not been sent yet.
#[derive(Default)]
pub struct Output {
    pub bytes: Vec<u8>,
    /// Where a value is printed.
    text: String,
}

impl Output {
    #[inline]
    pub fn message<T>(&mut self, kind: u8, body: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        frame(&mut self.bytes, kind, body)
    }

    pub fn row_description(&mut self, columns: &[ResultColumn], layout: &RowLayout) {
        self.message(b'T', |out| {
            out.put_u16(columns.len() as u16);
            for (position, column) in columns.iter().enumerate() {
                put_string(out, &column.name);
                out.put_u32(column.origin.0);
                out.put_i16(column.origin.1);
                out.put_u32(column.ty.oid);
                out.put_i16(column.length);
                out.put_i32(column.ty.typmod);
                out.put_i16(layout.get(position).map_or(0, |(_, format)| *format as i16));
            }
        });
    }

    /// Leaves nothing behind if it fails.
    pub fn data_row(&mut self, values: &[Value], layout: &RowLayout, env: &dyn Env) -> Result<()> {
        let (start, text) = (self.bytes.len(), &mut self.text);
        let outcome = frame(&mut self.bytes, b'D', |out| {
            out.put_u16(layout.len() as u16);
            for (value, &(oid, format)) in values.iter().zip(layout) {
                length_prefixed(value, out, |out| match format {
                    WireFormat::Binary => tarn_types::send(value, oid, env, out),
                    WireFormat::Text => {
                        text.clear();
                        tarn_types::output(value, oid, env, text);
                        out.extend_from_slice(text.as_bytes());
                        Ok(())
                    }
                })?;
                if out.len() - start > tarn_types::MAX_VALUE_BYTES {
                    bail!(PROGRAM_LIMIT_EXCEEDED, "a row of the result is larger than 1 GiB");
                }
            }
            Ok(())
        });
        outcome.inspect_err(|_| self.bytes.truncate(start))
    }

    pub fn command_complete(&mut self, tag: &str, rows: Option<u64>) {
        self.message(b'C', |out| {
            out.extend_from_slice(tag.as_bytes());
            if let Some(rows) = rows {
                out.extend_from_slice(if tag == "INSERT" { b" 0 " } else { b" " });
                out.extend_from_slice(itoa::Buffer::new().format(rows).as_bytes());
            }
            out.push(0);
        });
    }

    /// An error or a notice. Its position is by now a count of characters, from 0.
    pub fn report(&mut self, severity: Severity, error: &Error) {
        let position = error.position.map(|position| (position + 1).to_string());
        let fields = [
            (b'S', Some(severity.name())),
            (b'V', Some(severity.name())),
            (b'C', Some(error.state.as_str())),
            (b'M', Some(error.message.as_str())),
            (b'D', error.detail.as_deref()),
            (b'H', error.hint.as_deref()),
            (b'P', position.as_deref()),
            (b'W', error.context.as_deref()),
            (b's', error.schema.as_deref()),
            (b't', error.table.as_deref()),
            (b'c', error.column.as_deref()),
            (b'd', error.datatype.as_deref()),
            (b'n', error.constraint.as_deref()),
            // Drivers know by this routine's name that preparing the statement again will help.
            (b'R', (error.message == RESULT_TYPE_CHANGED).then_some("RevalidateCachedQuery")),
        ];
        self.message(if matches!(severity, Severity::Error | Severity::Fatal) { b'E' } else { b'N' }, |out| {
            for (code, text) in fields.into_iter().filter_map(|(code, text)| Some((code, text?))) {
                out.push(code);
                put_string(out, text);
            }
            out.push(0);
        });
    }

    pub fn authentication(&mut self, code: u32, data: &[u8]) {
        self.message(b'R', |out| {
            out.put_u32(code);
            out.extend_from_slice(data);
        });
    }

    /// Gives back the memory that one large message took.
    pub fn shrink(&mut self, retained_bytes: usize) {
        self.text.clear();
        self.text.shrink_to(retained_bytes);
        self.bytes.shrink_to(retained_bytes);
    }
}

#[inline]
fn frame<T>(out: &mut Vec<u8>, kind: u8, body: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    let length_at = out.len() + 1;
    out.extend_from_slice(&[kind, 0, 0, 0, 0]);
    let outcome = body(out);
    let length = (out.len() - length_at) as u32;
    out[length_at..length_at + 4].copy_from_slice(&length.to_be_bytes());
    outcome
}

/// A zero byte would end the string early and turn the rest into other fields, so it is left out.
pub fn put_string(out: &mut Vec<u8>, text: &str) {
    out.extend(text.bytes().filter(|byte| *byte != 0));
    out.push(0);
}
