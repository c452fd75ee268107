//! Reads the fields of a client's message. Whatever is missing or left over is an error, never a panic.

use smallvec::SmallVec;
use tarn_exec::session::WireFormat;
use tarn_types::{Result, bail};

use super::violation;

pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    pub fn bytes(&mut self, length: usize) -> Result<&'a [u8]> {
        self.0.split_off(..length).ok_or_else(|| violation("insufficient data left in message"))
    }

    fn array<const LENGTH: usize>(&mut self) -> Result<[u8; LENGTH]> {
        Ok(self.bytes(LENGTH)?.try_into().expect("that many bytes were taken"))
    }

    pub fn byte(&mut self) -> Result<u8> {
        self.array().map(u8::from_be_bytes)
    }

    pub fn u32(&mut self) -> Result<u32> {
        self.array().map(u32::from_be_bytes)
    }

    pub fn string(&mut self) -> Result<&'a str> {
        let length = memchr::memchr(0, self.0).ok_or_else(|| violation("invalid string in message"))?;
        tarn_types::utf8(&self.bytes(length + 1)?[..length])
    }

    /// Bytes after their length, or `None` for NULL.
    pub fn value(&mut self) -> Result<Option<&'a [u8]>> {
        match self.u32()? {
            u32::MAX => Ok(None),
            length => self.bytes(length as usize).map(Some),
        }
    }

    pub fn format(&mut self) -> Result<WireFormat> {
        match self.array().map(i16::from_be_bytes)? {
            0 => Ok(WireFormat::Text),
            1 => Ok(WireFormat::Binary),
            code => bail!(INVALID_PARAMETER_VALUE, "unsupported format code: {code}"),
        }
    }

    /// Items after their count.
    pub fn list<T>(&mut self, item: impl Fn(&mut Self) -> Result<T>) -> Result<SmallVec<[T; 8]>> {
        (0..self.array().map(u16::from_be_bytes)?).map(|_| item(self)).collect()
    }

    pub fn end(self) -> Result<()> {
        if self.0.is_empty() { Ok(()) } else { Err(violation("invalid message format")) }
    }
}
