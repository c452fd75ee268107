//! Cuts the protocol's bytes into messages.

use std::io;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt};

const HEADER_BYTES: usize = 5;
const READ_BYTES: usize = 64 << 10;
/// As in PostgreSQL.
pub const MAX_MESSAGE_BYTES: usize = 1 << 30;
pub const MAX_LOGIN_BYTES: usize = 64 << 10;

pub struct Reader<R> {
    source: R,
    buffer: BytesMut,
    pub max_bytes: usize,
}

impl<R: AsyncRead + Unpin> Reader<R> {
    pub fn new(source: R) -> Self {
        Self { source, buffer: BytesMut::new(), max_bytes: MAX_LOGIN_BYTES }
    }

    /// The message that begins a connection, which has no tag.
    pub async fn first(&mut self) -> io::Result<Bytes> {
        let length = self.fill(0).await?;
        Ok(self.buffer.split_to(length).freeze())
    }

    /// It may be cancelled, as may `batch`.
    pub async fn one(&mut self) -> io::Result<Bytes> {
        let length = self.fill(1).await?;
        Ok(self.buffer.split_to(length).freeze())
    }

    /// As many whole messages as have arrived, and at least one.
    pub async fn batch(&mut self) -> io::Result<Bytes> {
        let mut end = self.fill(1).await?;
        while let Some(length) =
            length_of(&self.buffer[end..], 1).filter(|length| (HEADER_BYTES..=self.buffer.len() - end).contains(length))
        {
            end += length;
        }
        Ok(self.buffer.split_to(end).freeze())
    }

    async fn fill(&mut self, tag_bytes: usize) -> io::Result<usize> {
        loop {
            match length_of(&self.buffer, tag_bytes) {
                Some(length) if !(tag_bytes + 4..=self.max_bytes).contains(&length) => {
                    return Err(io::Error::new(io::ErrorKind::InvalidData, "a message has an impossible length"));
                }
                Some(length) if length <= self.buffer.len() => return Ok(length),
                _ => self.buffer.reserve(READ_BYTES),
            }
            if self.source.read_buf(&mut self.buffer).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
    }
}

fn length_of(bytes: &[u8], tag_bytes: usize) -> Option<usize> {
    Some(tag_bytes + bytes.get(tag_bytes..)?.try_get_u32().ok()? as usize)
}

/// The tags and bodies of a batch.
pub fn messages(mut batch: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    std::iter::from_fn(move || {
        batch.split_off(..length_of(batch, 1)?).map(|message| (message[0], &message[HEADER_BYTES..]))
    })
}

pub fn message(tag: u8, body: &[u8]) -> Vec<u8> {
    let mut message = vec![tag];
    message.put_u32(body.len() as u32 + 4);
    message.extend_from_slice(body);
    message
}

pub fn fatal(sqlstate: &str, text: &str) -> Vec<u8> {
    message(b'E', format!("SFATAL\0VFATAL\0C{sqlstate}\0M{text}\0\0").as_bytes())
}

pub fn strings(body: &[u8]) -> impl Iterator<Item = &[u8]> {
    body.split(|byte| *byte == 0)
}

/// Of an error.
pub fn field(body: &[u8], code: u8) -> String {
    String::from_utf8_lossy(strings(body).find_map(|field| field.strip_prefix(&[code])).unwrap_or_default())
        .into_owned()
}
