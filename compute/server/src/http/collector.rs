//! The client of a session that serves HTTP: it writes results in the request's format, and sends them on in pieces.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use std::time::Duration;

use serde_json::json;
use tarn_exec::session::{Client, CopyDirection, ResultColumn, RowLayout, Session, Severity};
use tarn_platform::fiber::{self, Interrupted};
use tarn_platform::memory::Reservation;
use tarn_txn::Notification;
use tarn_types::{Env, Error, Result, Value, bail, err};
use tokio::sync::mpsc;

use super::format::Format;
use super::statement::with_type_names;

/// A streamed result leaves in pieces of this size, and waits this long for the client to take one.
const CHUNK_BYTES: usize = 64 << 10;
const CHUNK_TIME: Duration = Duration::from_secs(60);
const MAX_BUFFERED_BYTES: usize = 64 << 20;

/// Notifications have nowhere to go, and neither have notices, except in a script.
#[derive(Default)]
pub(super) struct Collector {
    output: RefCell<Option<Output>>,
    pub rows_sent: Cell<u64>,
    /// The last command's tag and count of rows.
    pub completion: Cell<(String, Option<u64>)>,
    /// While a script runs, only the session knows where each result begins and ends.
    script_session: RefCell<Weak<Session>>,
    has_columns: Cell<bool>,
    /// What went wrong in a call that could not say so.
    failure: Cell<Option<Error>>,
}

pub(super) struct Output {
    pub format: Box<dyn Format>,
    pub bytes: Vec<u8>,
    memory: Reservation,
    chunks: mpsc::Sender<Vec<u8>>,
}

impl Collector {
    pub fn open(&self, format: Option<Box<dyn Format>>, chunks: mpsc::Sender<Vec<u8>>, script: Option<&Rc<Session>>) {
        self.output.replace(format.map(|format| Output {
            format,
            bytes: Vec::new(),
            memory: Reservation::default(),
            chunks,
        }));
        self.script_session.replace(script.map(Rc::downgrade).unwrap_or_default());
        self.rows_sent.set(0);
        self.has_columns.set(false);
        self.failure.set(None);
    }

    /// What has not been sent yet.
    pub fn close(&self) -> Vec<u8> {
        self.script_session.take();
        self.output.take().map(|output| output.bytes).unwrap_or_default()
    }

    pub fn write<T>(&self, write: impl FnOnce(&mut Output) -> T) -> T {
        write(self.output.borrow_mut().as_mut().expect("work with statements has a format"))
    }

    pub fn check(&self) -> Result<()> {
        self.failure.take().map_or(Ok(()), Err)
    }

    fn in_script(&self, step: impl FnOnce(&Session) -> Result<()>) {
        let session = self.script_session.borrow().upgrade();
        if let Some(Err(error)) = session.map(|session| self.check().and_then(|()| step(&session))) {
            self.failure.set(Some(error));
        }
    }
}

impl Output {
    pub fn check_size(&mut self) -> Result<()> {
        if self.bytes.len() > MAX_BUFFERED_BYTES && !self.format.is_streamed() {
            return Err(err!(PROGRAM_LIMIT_EXCEEDED, "the result is larger than {} MiB", MAX_BUFFERED_BYTES >> 20)
                .hint("POST /v1/query streams results of any size as ndjson, csv or arrow."));
        }
        Ok(self.memory.grow(self.bytes.len().saturating_sub(self.memory.bytes())).map_err(tarn_txn::Error::from)?)
    }

    fn flush_if_full(&mut self) -> Result<()> {
        if self.bytes.len() < CHUNK_BYTES || !self.format.is_streamed() { self.check_size() } else { self.flush() }
    }

    fn flush(&mut self) -> Result<()> {
        let sent = fiber::wait_interruptibly(self.chunks.send_timeout(std::mem::take(&mut self.bytes), CHUNK_TIME));
        Ok(sent.and_then(|sent| sent.map_err(|_| Interrupted::ClientLost)).map_err(tarn_txn::Error::from)?)
    }
}

impl Client for Collector {
    fn columns(&self, columns: &[ResultColumn], _: &RowLayout) {
        self.in_script(|session| {
            let columns = with_type_names(columns.to_vec(), session)?;
            self.has_columns.set(true);
            self.write(|output| output.format.begin(columns, &mut output.bytes))
        });
    }

    fn row(&self, values: &[Value], _: &RowLayout, env: &dyn Env) -> Result<()> {
        self.check()?;
        self.rows_sent.set(self.rows_sent.get() + 1);
        self.write(|output| output.format.row(values, env, &mut output.bytes).and_then(|()| output.flush_if_full()))
    }

    fn complete(&self, tag: &str, rows: Option<u64>) {
        self.completion.set((tag.to_owned(), rows));
        self.in_script(|_| {
            let (sent, has_columns) = (self.rows_sent.take(), self.has_columns.take());
            self.write(|output| {
                if !has_columns {
                    output.format.begin(Vec::new(), &mut output.bytes)?;
                }
                output.format.end(tag, rows.or(Some(sent)), &mut output.bytes)?;
                // The statement may have committed, so a later one's failure must not hide it.
                output.flush()
            })
        });
    }

    fn empty_query(&self) {
        self.completion.take();
    }

    fn notice(&self, _: Severity, notice: &Error) {
        self.in_script(|_| {
            self.write(|output| {
                output.bytes.extend(format!("{}\n", json!({ "notice": notice.message })).bytes());
                output.flush()
            })
        });
    }

    fn parameter_status(&self, _: &str, _: &str) {}

    fn notification(&self, _: &Notification) {}

    fn start_copy(&self, _: CopyDirection, _: bool, _: usize) -> Result<()> {
        bail!(FEATURE_NOT_SUPPORTED, "COPY is not supported over HTTP")
    }

    fn read_copy_data(&self, _: &mut Vec<u8>) -> Result<bool> {
        unreachable!("no COPY starts")
    }

    fn write_copy_data(&self, _: &[u8]) -> Result<()> {
        unreachable!("no COPY starts")
    }

    fn end_copy_out(&self) {}
}
