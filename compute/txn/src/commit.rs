//! Commit: encode, then validate, queue and install in one short critical section, then wait for the log.
//!
//! Versions are installed before they are durable, so that later commits validate against them, but no snapshot shows
//! them until the log confirms. If it does not, the database closes and they go with it.
//!
//! Whoever already waits for one of its rows goes on at once, so that a hot row's commits share a sync. That session
//! *depends on* the commit: it reads it, its own commit comes later in the log, and it tells its client nothing but counts
//! of changed rows until the commit is durable.
//!
//! A large record is installed in slices, with the lock let go. The critical section lasts until it is done all the
//! same, but other commits wait for that without holding up their cores.

use std::future::Future;
use std::pin::pin;
use std::time::Instant;

use hashbrown::HashSet;
use parking_lot::MutexGuard;
use tarn_format::change::Link;
use tarn_format::record::MAX_RECORD_BYTES;
use tarn_format::{Epoch, Item, Lsn, RecordBuilder, StorageId};
use tarn_platform::fiber;
use tarn_platform::log::{Append, LogError};

use crate::counters::{push_limit, row_ids_key};
use crate::sequence::{push_state, sequence_key};
use crate::size::Unfolded;
use crate::snapshot::Snapshot;
use crate::span::Span;
use crate::transaction::State;
use crate::writes::WriteSet;
use crate::{Database, Error, Notification, Result, is_temporary};

/// Room for the counters' limits that the critical section may add.
const SPARE_RECORD_BYTES: usize = 1 << 20;
/// Installing this much takes about a slice.
const LARGE_RECORD_BYTES: usize = 64 << 10;

pub(crate) fn commit(transaction: &State) -> Result<Option<Lsn>> {
    let database = &*transaction.session.database;
    let (retired, notifications) = (transaction.retired.take(), transaction.notifications.take());
    let mut writes = transaction.writes.take();
    if writes.iter().next().is_none() && retired.is_empty() && notifications.is_empty() {
        return transaction.session.confirm_reads().map(|()| None);
    }
    writes.settle(&retired, database)?;
    let record = encode(&writes, &retired, &notifications);
    if record.size_bytes() > MAX_RECORD_BYTES - SPARE_RECORD_BYTES {
        return Err(Error::LimitExceeded("the transaction's catalog changes and notifications exceed 1 GiB"));
    }
    let mut lsn = None;
    if !record.is_empty() || writes.logged().any(|(_, writes)| writes.created.is_some()) {
        let began = Instant::now();
        database.wake()?;
        database.wait_for_room()?;
        let (snapshot, reads) = (transaction.snapshot.take(), transaction.reads.take());
        let has_events = !notifications.is_empty() || writes.storage(StorageId::CATALOG).is_some();
        let reads = snapshot.as_ref().map(|snapshot| (snapshot, reads.spans()));
        let (queued, durable) = database.queue(fiber::wait(database.enter())?, record, &writes, reads, has_events)?;
        // No snapshot may show a change of the catalog before that is announced.
        if !database.events.are_expected_through(queued) {
            transaction.session.locker.borrow_mut().hand_over(queued);
        }
        lsn = Some(fiber::wait(durable)?);
        database.meter.note_commit(began.elapsed());
        for storage in &retired {
            database.counters.forget(*storage);
            database.sequences.forget(*storage);
        }
    }
    transaction.session.confirm_reads()?;
    transaction.session.temporary.borrow_mut().commit(&writes, &retired);
    Ok(lsn)
}

fn encode(writes: &WriteSet, retired: &[StorageId], notifications: &[Notification]) -> RecordBuilder {
    let mut record = RecordBuilder::with_capacity(writes.inline_bytes());
    writes.encode(&mut record);
    for (storage, created) in writes.logged().filter_map(|(storage, writes)| Some((storage, writes.created.as_ref()?)))
    {
        if created.row_ids_used > 0 {
            push_limit(&mut record, &row_ids_key(storage), created.row_ids_used + 1);
        }
        if let Some(state) = created.sequence.state() {
            push_state(&mut record, storage, state);
        }
    }
    for &storage in retired.iter().filter(|storage| !is_temporary(**storage)) {
        record.push(Item::Delete { key: &row_ids_key(storage) }).push(Item::Delete { key: &sequence_key(storage) });
        record.push(Item::Retire(storage));
    }
    let mut sent = HashSet::new();
    for Notification { channel, payload, sender_pid } in notifications {
        if sent.insert((channel, payload)) {
            record.push(Item::Notify { channel, payload, sender_pid: *sender_pid });
        }
    }
    record
}

/// The end of the log, as far as this writer has queued it.
#[derive(Default)]
pub(crate) struct Tail {
    pub epoch: Epoch,
    pub lsn: Lsn,
    pub commit_time_us: i64,
    pub last_with_changes: Lsn,
    pub unfolded: Unfolded,
    is_installing: bool,
}

impl Tail {
    /// Makes every later commit's time pass this one.
    pub fn follow(&mut self, commit_time_us: i64) {
        self.commit_time_us = self.commit_time_us.max(commit_time_us);
    }
}

/// Closes the database if the critical section panics, since the delta and the log may then disagree.
struct CloseOnPanic<'a>(&'a Database);

impl Drop for CloseOnPanic<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.fail("a commit failed half-way");
        }
    }
}

impl Database {
    /// Logs a record that belongs to no transaction.
    pub(crate) async fn log_alone(&self, record: RecordBuilder) -> Result<()> {
        let (_, durable) = self.queue(self.enter().await?, record, &WriteSet::default(), None, false)?;
        durable.await.map(drop)
    }

    /// Waits for a commit that is queued here. Like the commit itself, that cannot be interrupted.
    pub(crate) fn wait_for_queued(&self, lsn: Lsn) -> Result<()> {
        loop {
            let confirmed = self.signals.confirmed.notified();
            if self.lsn() >= lsn {
                return Ok(());
            }
            self.check_open()?;
            fiber::wait(confirmed);
        }
    }

    /// Locks the tail once all that is queued has been installed.
    pub(crate) async fn idle_tail(&self) -> Result<MutexGuard<'_, Tail>> {
        loop {
            if let Some(tail) = Some(self.tail.lock()).filter(|tail| !tail.is_installing) {
                return Ok(tail);
            }
            let mut progress = pin!(self.signals.progress.notified());
            progress.as_mut().enable();
            self.check_open()?;
            if self.tail.lock().is_installing {
                progress.await;
            }
        }
    }

    /// Begins the critical section, and tells the time.
    async fn enter(&self) -> Result<(MutexGuard<'_, Tail>, i64)> {
        if self.is_replica() {
            return Err(Error::ReadOnly);
        }
        self.environment.log.check_writable().map_err(|error| Error::DiskFull(error.to_string().into()))?;
        let now_us = self.environment.clock.wall_us();
        Ok((self.idle_tail().await?, now_us))
    }

    /// The critical section. The future resolves once the record is durable and visible.
    fn queue<'a>(
        &'a self,
        (mut tail, now_us): (MutexGuard<'_, Tail>, i64),
        mut record: RecordBuilder,
        writes: &WriteSet,
        reads: Option<(&Snapshot, &[Span])>,
        has_events: bool,
    ) -> Result<(Lsn, impl Future<Output = Result<Lsn>> + use<'a>)> {
        let _guard = CloseOnPanic(self);
        self.check_open()?;
        if let Some((snapshot, spans)) = reads.filter(|(_, spans)| !spans.is_empty()) {
            if spans.iter().any(|span| self.committed.changed_after(snapshot.lsn, span)) {
                return Err(Error::SerializationFailure);
            }
            snapshot.check()?;
        }
        self.counters.cover(&mut record);
        let (mut has_runs, mut run_bytes) = (false, 0);
        for (storage, writes) in writes.logged() {
            writes.row_ids.iter().for_each(|counter| counter.cover(&mut record));
            has_runs |= !writes.runs.is_empty();
            run_bytes += writes.runs.iter().map(|own| own.run.size_bytes()).sum::<u64>();
            if writes.created.is_some() {
                self.committed.note_empty(storage);
            }
        }
        let previous = tail.lsn;
        if writes.storage(StorageId::CHANGES).is_some() {
            let link = Link { commit: previous.next(), previous: tail.last_with_changes };
            record.push(Item::Put { key: &Link::key(), value: &link.encode() });
            tail.last_with_changes = link.commit;
        }
        (tail.lsn, tail.commit_time_us) = (previous.next(), now_us.max(tail.commit_time_us + 1));
        let (lsn, record) = (tail.lsn, record.finish(tail.commit_time_us));
        let (share, database, epoch, records) = (self.share(), self.id(), tail.epoch, vec![record.clone()]);
        let durable = self.environment.log.append(Append { share, database, epoch, previous, records });
        let runs = writes.logged().flat_map(|(_, writes)| &writes.runs).map(|own| own.run.clone());
        if record.bytes().len() < LARGE_RECORD_BYTES {
            self.committed.install(lsn, &record, runs, || ());
        } else {
            tail.is_installing = true;
            MutexGuard::unlocked(&mut tail, || self.committed.install(lsn, &record, runs, fiber::pause_briefly));
            tail.is_installing = false;
            self.signals.progress.notify_waiters();
        }
        tail.unfolded.add(lsn, record.bytes().len() as u64 + run_bytes, now_us, self);
        if has_events {
            self.events.expect(lsn, record);
        }
        drop(tail);
        self.note_growth(has_runs.then_some(lsn));
        Ok((lsn, async move {
            if let Err(error) = durable.await {
                self.fail(&error);
                return Err(match error {
                    LogError::Unavailable(cause) => Error::OutcomeUnknown(cause.into()),
                    refusal => Error::closed(refusal),
                });
            }
            self.publish(lsn);
            self.signals.confirmed.notify_waiters();
            Ok(lsn)
        }))
    }
}
