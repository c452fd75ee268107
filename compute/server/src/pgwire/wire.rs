//! A connection's buffers: whole messages in, and messages out no faster than the client takes them.

use std::cell::{Cell, RefCell, RefMut};
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{BufMut, BytesMut};
use tarn_exec::session::{Client, CopyDirection, ResultColumn, RowLayout, Severity};
use tarn_platform::fiber::{self, Interrupted};
use tarn_txn::Notification;
use tarn_types::{Env, Error, Result, Value, err};
use tokio::io::ReadBuf;

use super::backend::{Output, put_string};
use super::frontend::Fields;
use super::socket::Socket;
use super::violation;
use crate::Shared;
use crate::metrics::CoreMetrics;

const HEADER_BYTES: usize = 5;
/// The limits on a message that carries SQL or data, and on any other.
const LARGE_MESSAGE_BYTES: usize = (1 << 30) - 1;
pub const SMALL_MESSAGE_BYTES: usize = 10_000;
/// Reads start small and double while they keep filling the buffer. A message's stated length reserves nothing.
const SMALLEST_READ_BYTES: usize = 2 << 10;
const LARGEST_READ_BYTES: usize = 128 << 10;
/// A statement waits for the client once this much is unsent.
const FLUSH_BYTES: usize = 64 << 10;
const RETAINED_BYTES: usize = 2 * FLUSH_BYTES;

pub struct Message {
    pub kind: u8,
    frame: BytesMut,
}

impl Message {
    pub fn fields(&self) -> Fields<'_> {
        Fields(&self.frame[HEADER_BYTES..])
    }
}

pub struct Wire {
    /// Empty during a TLS handshake, and after one that failed.
    pub socket: RefCell<Option<Socket>>,
    pub input: RefCell<BytesMut>,
    read_bytes: Cell<usize>,
    output: RefCell<Output>,
    /// How much of the output has left. A flush that was interrupted goes on from here.
    sent_bytes: Cell<usize>,
    /// The messages can no longer be told apart, or the socket has failed.
    pub is_broken: Cell<bool>,
    pub is_authenticated: Cell<bool>,
    shared: Arc<Shared>,
    core: usize,
}

impl Wire {
    pub fn new(socket: Socket, shared: Arc<Shared>, core: usize) -> Self {
        Self {
            socket: RefCell::new(Some(socket)),
            input: RefCell::default(),
            read_bytes: Cell::new(SMALLEST_READ_BYTES),
            output: RefCell::default(),
            sent_bytes: Cell::new(0),
            is_broken: Cell::new(false),
            is_authenticated: Cell::new(false),
            shared,
            core,
        }
    }

    pub fn is_tunnel(&self) -> bool {
        matches!(*self.socket.borrow(), Some(Socket::Tunnel(..)))
    }

    pub fn metrics(&self) -> &CoreMetrics {
        &self.shared.metrics.cores[self.core]
    }

    /// The next message, if all of it has arrived.
    pub fn take_message(&self) -> Result<Option<Message>> {
        let Some(length) = self.arrived_length()? else { return Ok(None) };
        let mut input = self.input.borrow_mut();
        let frame = input.split_to(length);
        if length > RETAINED_BYTES {
            *input = BytesMut::from(&input[..]);
        }
        Ok(Some(Message { kind: frame[0], frame }))
    }

    fn arrived_length(&self) -> Result<Option<usize>> {
        let input = self.input.borrow();
        let Some(&[kind, length @ ..]) = input.first_chunk::<HEADER_BYTES>() else { return Ok(None) };
        let limit = match kind {
            b'Q' | b'P' | b'B' | b'd' | b'f' | b'F' if self.is_authenticated.get() => LARGE_MESSAGE_BYTES,
            _ => SMALL_MESSAGE_BYTES,
        };
        match u32::from_be_bytes(length) as usize {
            length if (4..=limit).contains(&length) => Ok((input.len() > length).then_some(length + 1)),
            _ => Err(self.break_off(violation("invalid message length"))),
        }
    }

    /// Ready once a whole message has arrived.
    pub fn poll_message(&self, context: &mut Context<'_>) -> Poll<Result<()>> {
        while self.arrived_length()?.is_none() {
            ready!(self.poll_read(context))?;
        }
        Poll::Ready(Ok(()))
    }

    pub async fn message(&self) -> Result<Message> {
        poll_fn(|context| self.poll_message(context)).await?;
        Ok(self.take_message()?.expect("a message has arrived"))
    }

    pub fn poll_read(&self, context: &mut Context<'_>) -> Poll<Result<()>> {
        let (mut socket, mut input) = (self.socket.borrow_mut(), self.input.borrow_mut());
        let socket = socket.as_mut().ok_or_else(|| self.lost())?;
        input.reserve(self.read_bytes.get());
        let mut buffer = ReadBuf::uninit(input.spare_capacity_mut());
        let outcome = ready!(socket.stream().poll_read(context, &mut buffer));
        let (length, is_full) = (buffer.filled().len(), buffer.remaining() == 0);
        if outcome.is_err() || length == 0 {
            return Poll::Ready(Err(self.lost()));
        }
        // SAFETY: the read has initialised this many bytes of the spare capacity.
        unsafe { input.advance_mut(length) };
        if is_full {
            self.read_bytes.set(LARGEST_READ_BYTES.min(2 * self.read_bytes.get()));
        }
        Poll::Ready(Ok(()))
    }

    pub fn output(&self) -> RefMut<'_, Output> {
        self.output.borrow_mut()
    }

    /// A message with no body.
    pub fn signal(&self, kind: u8) {
        self.output().message(kind, |_| ());
    }

    pub fn report(&self, severity: Severity, error: &Error) {
        self.output().report(severity, error);
    }

    pub async fn flush(&self) -> Result<()> {
        poll_fn(|context| self.poll_flush(context)).await
    }

    fn poll_flush(&self, context: &mut Context<'_>) -> Poll<Result<()>> {
        let (mut socket, mut output) = (self.socket.borrow_mut(), self.output());
        let socket = socket.as_mut().ok_or_else(|| self.lost())?;
        while let unsent @ [_, ..] = &output.bytes[self.sent_bytes.get()..] {
            let written = ready!(socket.stream().poll_write(context, unsent)).ok().filter(|written| *written > 0);
            self.sent_bytes.set(self.sent_bytes.get() + written.ok_or_else(|| self.lost())?);
        }
        self.metrics().bytes_sent.add(self.sent_bytes.take() as u64);
        output.bytes.clear();
        output.shrink(RETAINED_BYTES);
        socket.stream().poll_flush(context).map_err(|_| self.lost())
    }

    /// On a fiber: waits until the client has taken everything, or the statement is interrupted.
    pub fn flush_now(&self) -> Result<()> {
        fiber::wait_interruptibly(self.flush()).map_err(tarn_txn::Error::from)?
    }

    #[inline]
    pub fn flush_if_full(&self) -> Result<()> {
        if self.output.borrow().bytes.len() < FLUSH_BYTES { Ok(()) } else { self.flush_now() }
    }

    pub async fn close(&self) -> Result<()> {
        self.flush().await?;
        let mut socket = self.socket.take().ok_or_else(|| self.lost())?;
        poll_fn(|context| socket.stream().poll_shutdown(context)).await.map_err(|_| self.lost())
    }

    fn lost(&self) -> Error {
        self.break_off(tarn_txn::Error::from(Interrupted::ClientLost).into())
    }

    pub fn break_off(&self, error: Error) -> Error {
        self.is_broken.set(true);
        error
    }
}

impl Client for Wire {
    fn columns(&self, columns: &[ResultColumn], layout: &RowLayout) {
        self.output().row_description(columns, layout);
    }

    fn row(&self, values: &[Value], layout: &RowLayout, env: &dyn Env) -> Result<()> {
        // Printing can look things up, and so send a notice or panic: the row is built apart from the connection.
        let mut output = self.output.take();
        let before = output.bytes.len();
        let outcome = fiber::catch(|| output.data_row(values, layout, env)).map_err(super::internal_error);
        if outcome.is_err() {
            output.bytes.truncate(before);
        }
        let notices = self.output.replace(output).bytes;
        self.output().bytes.extend(notices);
        outcome??;
        self.flush_if_full()
    }

    fn complete(&self, tag: &str, rows: Option<u64>) {
        self.output().command_complete(tag, rows);
    }

    fn empty_query(&self) {
        self.signal(b'I');
    }

    fn notice(&self, severity: Severity, notice: &Error) {
        self.report(severity, notice);
        // A notice reports progress, so it leaves at once. Whatever stops it will stop the statement too.
        if self.output.borrow().bytes.len() >= FLUSH_BYTES {
            fiber::wait_deferring_interrupts(self.flush());
        } else {
            let _ = self.poll_flush(&mut Context::from_waker(std::task::Waker::noop()));
        }
    }

    fn parameter_status(&self, name: &str, value: &str) {
        self.output().message(b'S', |out| [name, value].into_iter().for_each(|text| put_string(out, text)));
    }

    fn notification(&self, notification: &Notification) {
        self.output().message(b'A', |out| {
            out.put_u32(notification.sender_pid);
            put_string(out, &notification.channel);
            put_string(out, &notification.payload);
        });
    }

    fn start_copy(&self, direction: CopyDirection, is_binary: bool, column_count: usize) -> Result<()> {
        self.output().message(if direction == CopyDirection::In { b'G' } else { b'H' }, |out| {
            out.put_u8(is_binary.into());
            out.put_u16(column_count as u16);
            (0..column_count).for_each(|_| out.put_u16(is_binary.into()));
        });
        if direction == CopyDirection::In { self.flush_now() } else { Ok(()) }
    }

    fn read_copy_data(&self, data: &mut Vec<u8>) -> Result<bool> {
        loop {
            let message = match self.take_message()? {
                Some(message) => message,
                None => fiber::wait_interruptibly(self.message()).map_err(tarn_txn::Error::from)??,
            };
            match message.kind {
                b'd' => {
                    data.extend_from_slice(message.fields().0);
                    return Ok(true);
                }
                b'c' => return Ok(false),
                b'f' => return Err(err!(QUERY_CANCELED, "COPY from stdin failed: {}", message.fields().string()?)),
                // Drivers send these after Execute without knowing that it starts a COPY.
                b'H' | b'S' => {}
                kind => {
                    return Err(self
                        .break_off(violation(format!("unexpected message type 0x{kind:02X} during COPY from stdin"))));
                }
            }
        }
    }

    fn write_copy_data(&self, data: &[u8]) -> Result<()> {
        self.output().message(b'd', |out| out.extend_from_slice(data));
        self.flush_if_full()
    }

    fn end_copy_out(&self) {
        self.signal(b'c');
    }
}
