//! Writes through io_uring with `O_DIRECT`.
//!
//! `O_DIRECT` alone leaves data in the drive's cache, so each write also carries `RWF_DSYNC`: one submission writes
//! and syncs. Its completion wakes the runtime that submitted it, with no thread in between.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use async_trait::async_trait;
use io_uring::{IoUring, Probe, opcode, types};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::{BLOCK_BYTES, DiskFile};

pub(super) struct RingFile {
    ring: AsyncFd<IoUring>,
    file: File,
    /// Holds the blocks in flight, at an aligned address somewhere in its first block.
    buffer: Vec<u8>,
    is_in_flight: bool,
}

impl RingFile {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        let file = File::options().read(true).write(true).custom_flags(libc::O_DIRECT).open(path)?;
        let (ring, mut probe) = (IoUring::new(2)?, Probe::new());
        ring.submitter().register_probe(&mut probe)?;
        if !probe.is_supported(opcode::Write::CODE) {
            return Err(io::ErrorKind::Unsupported.into());
        }
        // Some file systems take the flag and then refuse the I/O.
        let mut buffer = Vec::new();
        file.read_exact_at(aligned(&mut buffer, BLOCK_BYTES), 0)?;
        // SAFETY: the ring owns its descriptor, and is never replaced while it is registered.
        let ring = unsafe { AsyncFd::register_with_interest(ring, Interest::READABLE) }?;
        Ok(Self { ring, file, buffer, is_in_flight: false })
    }

    /// Returns how much was written.
    async fn write_some(&mut self, offset: u64, blocks: &[u8]) -> io::Result<usize> {
        assert!(!self.is_in_flight, "the previous write was abandoned");
        let source = aligned(&mut self.buffer, blocks.len());
        source.copy_from_slice(blocks);
        let write = opcode::Write::new(types::Fd(self.file.as_raw_fd()), source.as_ptr(), source.len() as u32);
        let write = write.offset(offset).rw_flags(libc::RWF_DSYNC).build();
        // SAFETY: the buffer and the file stay untouched until the completion is taken, here or in `drop`.
        unsafe { self.ring.get_mut().submission().push(&write) }.expect("only one write is ever queued");
        self.is_in_flight = true;
        retry_interrupted(|| self.ring.get_ref().submit())?;
        loop {
            if let Some(completion) = self.ring.get_mut().completion().next() {
                self.is_in_flight = false;
                return usize::try_from(completion.result())
                    .map_err(|_| io::Error::from_raw_os_error(-completion.result()));
            }
            self.ring.readable_mut().await?.clear_ready();
        }
    }
}

#[async_trait]
impl DiskFile for RingFile {
    async fn write_and_sync(&mut self, offset: u64, blocks: &[u8]) -> io::Result<()> {
        let mut done = 0;
        while done < blocks.len() {
            match self.write_some(offset + done as u64, &blocks[done..]).await? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                written => done += written,
            }
        }
        Ok(())
    }
}

impl Drop for RingFile {
    fn drop(&mut self) {
        if self.is_in_flight && retry_interrupted(|| self.ring.get_ref().submit_and_wait(1)).is_err() {
            // The kernel may still read it.
            std::mem::forget(std::mem::take(&mut self.buffer));
        }
    }
}

fn aligned(buffer: &mut Vec<u8>, size_bytes: usize) -> &mut [u8] {
    buffer.resize(buffer.len().max(size_bytes + BLOCK_BYTES), 0);
    let start = buffer.as_ptr().align_offset(BLOCK_BYTES);
    &mut buffer[start..start + size_bytes]
}

fn retry_interrupted(call: impl Fn() -> io::Result<usize>) -> io::Result<usize> {
    loop {
        match call() {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            outcome => return outcome,
        }
    }
}
