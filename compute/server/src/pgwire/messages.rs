//! Turns the messages of the simple and extended query protocols into calls on the session.

use std::rc::Rc;

use bytes::BufMut;
use tarn_exec::session::{Binding, Description, Progress, Session, Severity, TransactionStatus};
use tarn_platform::fiber;
use tarn_types::{Error, Result, sqlstate};

use super::frontend::Fields;
use super::wire::{Message, Wire};
use super::{internal_error, violation};
use crate::placement::{Phase, Stay};

pub enum Flow {
    Continue,
    Goodbye,
}

pub struct Handler {
    pub session: Rc<Session>,
    wire: Rc<Wire>,
    /// ReadyForQuery was the last thing said, so the session is idle.
    pub is_ready: bool,
    /// An extended-protocol message has failed, so all that follow are ignored until Sync.
    skips_to_sync: bool,
    /// Only a cluster has one. It comes last, so that it outlives the session.
    pub stay: Option<Stay>,
}

impl Handler {
    pub fn greet(session: Rc<Session>, wire: Rc<Wire>, stay: Option<Stay>) -> Result<Self> {
        session.report_changes();
        wire.output().message(b'K', |out| {
            out.put_u32(session.pid());
            out.extend_from_slice(session.cancel_key());
        });
        let mut handler = Self { session, wire, is_ready: false, skips_to_sync: false, stay };
        handler.ready_for_query();
        handler.wire.flush_now().inspect_err(|_| handler.session.close())?;
        Ok(handler)
    }

    /// For a session from another node, whose client has been told that it is ready.
    pub fn resume(session: Rc<Session>, wire: Rc<Wire>, stay: Option<Stay>) -> Self {
        session.become_idle();
        Self { session, wire, is_ready: true, skips_to_sync: false, stay }
    }

    pub fn is_at_rest(&self) -> bool {
        self.is_ready && self.session.is_between_transactions()
    }

    /// Its tenant is about to move, which a client that always has its next request there must not keep it from.
    fn must_pause(&self) -> bool {
        self.stay.as_ref().is_some_and(|stay| stay.phase() != Phase::Open && self.is_at_rest())
    }

    /// Handles every whole message that has arrived, and sends the replies. An error ends the connection.
    pub fn handle_arrivals(&mut self) -> Result<Flow> {
        while !self.must_pause()
            && let Some(message) = self.wire.take_message()?
        {
            match message.kind {
                b'X' => return Ok(Flow::Goodbye),
                // What is left of a COPY that has failed.
                b'd' | b'c' | b'f' => continue,
                b'Q' | b'F' | b'P' | b'B' | b'D' | b'E' | b'C' | b'H' if self.skips_to_sync => continue,
                b'Q' | b'F' | b'P' | b'B' | b'D' | b'E' | b'C' | b'H' | b'S' => {}
                kind => return Err(violation(format!("invalid frontend message type {kind}"))),
            }
            if std::mem::take(&mut self.is_ready) {
                self.session.wake();
            }
            if let Err(error) = fiber::catch(|| self.handle(&message)).map_err(internal_error).flatten() {
                self.fail(error)?;
            }
            if matches!(message.kind, b'Q' | b'F' | b'S') {
                self.ready_for_query();
            }
            self.between_messages(Wire::flush_if_full)?;
        }
        if self.is_ready {
            self.session.report_changes();
        }
        self.between_messages(Wire::flush_now)?;
        Ok(Flow::Continue)
    }

    /// No statement is running, so a cancel that ends a wait for the client has nothing to stop.
    fn between_messages(&self, flush: fn(&Wire) -> Result<()>) -> Result<()> {
        loop {
            match flush(&self.wire) {
                Err(error) if error.state == sqlstate::QUERY_CANCELED => fiber::set_deadline(None),
                outcome => return outcome,
            }
        }
    }

    fn handle(&self, message: &Message) -> Result<()> {
        let mut fields = message.fields();
        match message.kind {
            b'Q' => {
                let sql = fields.string()?;
                fields.end()?;
                self.wire.metrics().queries.add(1);
                self.session.simple_query(sql)
            }
            b'P' => {
                let (name, sql, types) = (fields.string()?, fields.string()?, fields.list(Fields::u32)?);
                fields.end()?;
                self.session.parse(name, sql, &types).map(|()| self.wire.signal(b'1'))
            }
            b'B' => self.bind(fields),
            b'E' => {
                let (portal, max_rows) = (fields.string()?, fields.u32()? as i32);
                fields.end()?;
                self.wire.metrics().queries.add(1);
                if self.session.execute(portal, u64::try_from(max_rows).ok().filter(|rows| *rows > 0))?
                    == Progress::Suspended
                {
                    self.wire.signal(b's');
                }
                Ok(())
            }
            b'D' | b'C' => {
                let (target, name) = (fields.byte()?, fields.string()?);
                fields.end()?;
                self.describe_or_close(message.kind, target, name)
            }
            b'S' => fields.end().and_then(|()| self.session.sync()),
            b'H' => fields.end().and_then(|()| self.wire.flush_now()),
            _ => Err(Error::unsupported("the fast-path function call")),
        }
    }

    fn bind(&self, mut fields: Fields<'_>) -> Result<()> {
        let (portal, statement) = (fields.string()?, fields.string()?);
        let parameter_formats = &fields.list(Fields::format)?;
        let parameters = &fields.list(Fields::value)?;
        let result_formats = &fields.list(Fields::format)?;
        fields.end()?;
        self.session.bind(&Binding { portal, statement, parameter_formats, parameters, result_formats })?;
        self.wire.signal(b'2');
        Ok(())
    }

    fn describe_or_close(&self, kind: u8, target: u8, name: &str) -> Result<()> {
        let send_rows = |rows: Description<'_>| match rows {
            Some((columns, layout)) => self.wire.output().row_description(columns, layout),
            None => self.wire.signal(b'n'),
        };
        match (kind, target) {
            (b'D', b'S') => self.session.describe_statement(name, |types, rows| {
                self.wire.output().message(b't', |out| {
                    out.put_u16(types.len() as u16);
                    types.iter().for_each(|oid| out.put_u32(*oid));
                });
                send_rows(rows);
            }),
            (b'D', b'P') => self.session.describe_portal(name, send_rows),
            (b'C', b'S' | b'P') => {
                if target == b'S' {
                    self.session.close_statement(name)
                } else {
                    self.session.close_portal(name)
                }
                self.wire.signal(b'3');
                Ok(())
            }
            _ => Err(violation(format!(
                "invalid {} message subtype {target}",
                if kind == b'D' { "DESCRIBE" } else { "CLOSE" }
            ))),
        }
    }

    /// Tells the client, unless the error is one that ends the connection.
    fn fail(&mut self, error: Error) -> Result<()> {
        self.wire.metrics().errors.add(1);
        self.session.log_failure(&error);
        self.session.abort();
        if self.wire.is_broken.get() || self.session.must_end() {
            return Err(error);
        }
        self.wire.report(Severity::Error, &error);
        self.skips_to_sync = true;
        Ok(())
    }

    fn ready_for_query(&mut self) {
        let status = match self.session.become_idle() {
            TransactionStatus::Idle => b'I',
            TransactionStatus::InBlock => b'T',
            TransactionStatus::Failed => b'E',
        };
        self.wire.output().message(b'Z', |out| out.push(status));
        (self.is_ready, self.skips_to_sync) = (true, false);
    }
}
