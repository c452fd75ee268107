//! A message on the wire: its length, its checksum, and its parts in postcard's encoding.

use std::io;

use serde::Serialize;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;

const HEADER_BYTES: usize = 8;
/// Above the largest commit record, with the others that share its entry.
pub(crate) const MAX_BYTES: usize = (1 << 30) + (256 << 20);
/// Frames are joined into one write up to this size.
const WRITE_BYTES: usize = 64 << 10;

pub(crate) fn encode(message: &impl Serialize) -> Vec<u8> {
    let mut frame = postcard::to_extend(message, vec![0; HEADER_BYTES]).expect("plain data always serialises");
    let (header, body) = frame.split_at_mut(HEADER_BYTES);
    header[..4].copy_from_slice(&u32::try_from(body.len()).unwrap_or(u32::MAX).to_le_bytes());
    header[4..].copy_from_slice(&crc32c::crc32c(body).to_le_bytes());
    frame
}

/// Reads no byte past the frame.
pub(crate) async fn read(from: &mut (impl AsyncRead + Unpin), max_bytes: usize) -> io::Result<Vec<u8>> {
    let header = from.read_u64_le().await?;
    let (length, checksum) = (header as u32 as usize, (header >> 32) as u32);
    if length > max_bytes {
        return Err(io::Error::other(format!("a message of {length} bytes is over the limit of {max_bytes}")));
    }
    let mut body = vec![0; length];
    from.read_exact(&mut body).await?;
    if crc32c::crc32c(&body) == checksum { Ok(body) } else { Err(io::Error::other("a message was damaged on its way")) }
}

pub(crate) async fn write(to: &mut (impl AsyncWrite + Unpin), message: &impl Serialize) -> io::Result<()> {
    to.write_all(&encode(message)).await?;
    to.flush().await
}

/// Ends when every sender has gone.
pub(crate) async fn write_all(mut to: impl AsyncWrite + Unpin, mut frames: mpsc::Receiver<Vec<u8>>) -> io::Result<()> {
    while let Some(mut bytes) = frames.recv().await {
        while bytes.len() < WRITE_BYTES
            && let Ok(next) = frames.try_recv()
        {
            bytes.extend(next);
        }
        to.write_all(&bytes).await?;
        to.flush().await?;
    }
    Ok(())
}

/// The first part of a frame, and the rest.
pub(crate) fn split<'a, T: serde::Deserialize<'a>>(body: &'a [u8]) -> io::Result<(T, &'a [u8])> {
    postcard::take_from_bytes(body).map_err(|_| io::Error::other("a message cannot be understood"))
}
