//! A session between requests, and the limits on its time.

use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use tarn_platform::fiber::{self, Interrupted};
use tarn_types::{Error, Result, err, sqlstate};

use super::Session;
use super::settings::Definition;
use super::transaction::Block;
use crate::context::interrupted;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TransactionStatus {
    Idle,
    InBlock,
    Failed,
}

impl Session {
    /// A request has come after a pause. A cancel that arrived during the pause was meant for an earlier one.
    pub fn wake(&self) {
        self.backend.interrupt.clear_cancel();
    }

    pub(super) fn start_request(&self, sql: &str) {
        self.start_call();
        let now = self.now();
        self.statement_timestamp.set(now);
        self.backend.activity.lock().start_query(sql, now, self.transaction_started_at());
        self.start_timer();
    }

    pub(super) fn start_timer(&self) {
        let timeout_ms = self.settings.borrow().statement_timeout_ms;
        let statement = (timeout_ms > 0).then(|| Duration::from_millis(timeout_ms));
        let shortest = statement.into_iter().chain(self.transaction_time_left()).chain(self.govern()).min();
        fiber::set_deadline(shortest.map(|time| Instant::now() + time));
    }

    fn transaction_time_left(&self) -> Option<Duration> {
        let limit_ms = Some(self.settings.borrow().transaction_timeout_ms).filter(|limit_ms| *limit_ms > 0)?;
        let used_us = self.transaction_started_at().map_or(0, |started_at| self.now() - started_at);
        Some(Duration::from_millis(limit_ms).saturating_sub(Duration::from_micros(used_us.max(0) as u64)))
    }

    /// Prepares the error of a request whose text was `sql` for the client.
    #[cold]
    pub(super) fn failure(&self, error: Error, sql: &str) -> Error {
        if let Err(lost) = self.client() {
            return lost;
        }
        if error.state == sqlstate::QUERY_CANCELED && self.transaction_time_left() == Some(Duration::ZERO) {
            self.is_doomed.set(true);
            return transaction_timeout();
        }
        let overtime = self.overtime().filter(|_| error.state == sqlstate::QUERY_CANCELED);
        overtime.unwrap_or_else(|| super::locate(error, sql))
    }

    /// Whether the error that just came ends the session and not only the statement.
    pub fn must_end(&self) -> bool {
        self.is_doomed.get()
            || self.backend.interrupt.ending().is_some()
            || self.database.database.check_open().is_err()
    }

    /// The requests so far have been answered.
    pub fn become_idle(&self) -> TransactionStatus {
        fiber::set_deadline(None);
        self.release_large_values();
        self.report_changes();
        let (status, state) = match self.block() {
            Block::None | Block::Implicit => (TransactionStatus::Idle, "idle"),
            Block::Explicit => (TransactionStatus::InBlock, "idle in transaction"),
            Block::Failed => (TransactionStatus::Failed, "idle in transaction (aborted)"),
        };
        self.backend.activity.lock().enter(state, self.now(), self.transaction_started_at());
        status
    }

    /// Tells the client of changed settings and, outside a transaction, of notifications.
    pub fn report_changes(&self) {
        if self.has_unreported_settings.take() && self.client().is_ok() {
            self.report_settings();
        }
        if self.block() == Block::None {
            self.backend.inbox.take().iter().for_each(|notification| self.client.notification(notification));
        }
    }

    fn report_settings(&self) {
        let mut reported = self.reported.borrow_mut();
        reported.resize(Definition::all_reported().len(), None);
        for (definition, known) in Definition::all_reported().iter().zip(reported.iter_mut()) {
            let value = self.setting(definition.name).unwrap_or_default();
            if known.as_ref() != Some(&value) {
                self.client.parameter_status(definition.name, &value);
                if definition.name == "application_name" {
                    self.backend.activity.lock().application_name.clone_from(&value);
                }
                *known = Some(value);
            }
        }
    }

    /// When an idle session must end, and what its client is told then.
    pub fn idle_limit(&self) -> Option<(Instant, Error)> {
        let (settings, is_in_block) = (self.settings.borrow(), self.block() != Block::None);
        let idle_ms =
            if is_in_block { settings.idle_in_transaction_timeout_ms } else { settings.idle_session_timeout_ms };
        let idle = (idle_ms > 0).then(|| {
            let idle_us = (self.now() - self.backend.activity.lock().changed_at).max(0) as u64;
            let error = match is_in_block {
                true => err!(
                    IDLE_IN_TRANSACTION_SESSION_TIMEOUT,
                    "terminating connection due to idle-in-transaction timeout"
                ),
                false => err!(IDLE_SESSION_TIMEOUT, "terminating connection due to idle-session timeout"),
            };
            (Duration::from_millis(idle_ms).saturating_sub(Duration::from_micros(idle_us)), error)
        });
        let transaction =
            self.transaction_time_left().filter(|_| is_in_block).map(|left| (left, transaction_timeout()));
        let (left, error) = idle.into_iter().chain(transaction).min_by_key(|(left, _)| *left)?;
        Some((Instant::now() + left, error))
    }

    /// For the time when no request runs. Ready once there are changes to report, or with an error once the session
    /// must end. `is_ready` says that the client is not in the middle of a pipeline.
    pub fn poll_idle(&self, context: &mut Context<'_>, is_ready: bool) -> Poll<Result<()>> {
        if let Poll::Ready(reason) = self.backend.interrupt.poll_ending(context) {
            return Poll::Ready(Err(self.backend.inbox.overflow().unwrap_or_else(|| interrupted(reason))));
        }
        match is_ready && self.block() == Block::None {
            true if self.node.is_draining() => Poll::Ready(Err(interrupted(Interrupted::Terminated))),
            true if !self.backend.inbox.is_empty() => Poll::Ready(Ok(())),
            _ => Poll::Pending,
        }
    }
}

fn transaction_timeout() -> Error {
    err!(TRANSACTION_TIMEOUT, "terminating connection due to transaction timeout")
}
