//! Follows a database's commits in the log, without opening or waking the database.
//!
//! A [`ChangeReader`] gives every change after its position, in order, or fails. Where the log has been trimmed it goes
//! on only if the commits' [`Link`]s show that the missing part had no changes.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use hashbrown::HashSet;
use tarn_format::change::{Link, Position};
use tarn_format::{DatabaseId, FormatError, Item, Lsn, Record, RunId, StorageId, key};
use tarn_platform::BucketError;
use tarn_platform::log::{Lineage, LogError};
use tarn_platform::run::Run;

use crate::database::run_ids;
use crate::{Database, Environment, Error, Result};

const BATCH_BYTES: usize = 1 << 20;
const EXPIRED: Error = Error::ChangesGone("changes after that position have left the restore window");

/// A database's last commit, and a commit that is no earlier than the last of those that has changes.
#[derive(Clone, Copy)]
pub struct Horizon {
    pub stream: DatabaseId,
    pub last: Lsn,
    last_with_changes: Lsn,
}

pub struct Logged {
    pub position: Position,
    /// In microseconds since 1970.
    pub commit_time_us: i64,
    /// An encoded [`Change`](tarn_format::change::Change).
    pub bytes: Bytes,
}

/// What some commits may have written.
#[derive(Default)]
pub struct Touched {
    storages: HashSet<StorageId>,
    is_everything: bool,
}

impl Touched {
    pub fn any_of(&self, storages: &[StorageId]) -> bool {
        self.is_everything || storages.iter().any(|storage| self.storages.contains(storage))
    }
}

impl Database {
    pub fn horizon(&self) -> Result<Horizon> {
        self.wake()?;
        let last = self.lsn();
        Ok(Horizon { stream: self.id(), last, last_with_changes: self.last_commit_with_changes()? })
    }

    pub(crate) fn last_commit_with_changes(&self) -> Result<Lsn> {
        let link = self.get(&self.snapshot()?, &Link::key())?.map(|stored| Link::decode(&stored));
        Ok(link.transpose().map_err(BucketError::from)?.unwrap_or_default().commit)
    }
}

impl Environment {
    /// Waits a few seconds for commits after `after`, and moves that past them. It may be cancelled.
    pub async fn next_commits(&self, database: DatabaseId, after: &mut Lsn) -> Result<Touched> {
        let records = match self.log.tail(database, *after, BATCH_BYTES).await {
            Ok((records, _)) => records,
            Err(LogError::Trimmed { folded }) => {
                *after = folded;
                return Ok(Touched { is_everything: true, ..Touched::default() });
            }
            Err(error) => return Err(Error::closed(error)),
        };
        let mut touched = Touched::default();
        for item in records.iter().flat_map(Record::items) {
            match item {
                Item::Put { key, .. } | Item::Delete { key } => _ = touched.storages.insert(key::storage(key)),
                Item::Run(_) => touched.is_everything = true,
                Item::Retire(_) | Item::Notify { .. } => {}
            }
        }
        touched.is_everything |= touched.storages.contains(&StorageId::CATALOG);
        after.0 += records.len() as u64;
        Ok(touched)
    }
}

pub struct ChangeReader {
    environment: Arc<Environment>,
    horizon: Horizon,
    lineage: Lineage,
    /// Everything up to here has been given.
    position: Position,
    /// The records after `passed`, which is beyond `position` only while a trimmed part is not yet known to be empty.
    records: VecDeque<Record>,
    passed: Lsn,
    /// What is left of the first record's runs, once it has been begun.
    runs: Option<VecDeque<RunId>>,
    run: Option<(Run, VecDeque<Range<usize>>)>,
}

impl ChangeReader {
    /// Without a position it starts at the horizon.
    pub async fn open(environment: &Arc<Environment>, horizon: Horizon, after: Option<Position>) -> Result<Self> {
        let (stream, present) = (horizon.stream, Position::after(horizon.stream, horizon.last));
        let (after, mut lineage) = (after.unwrap_or(present), Lineage::default());
        let has_backlog = after.whole_commit() < horizon.last_with_changes;
        if has_backlog || after.stream != stream || after > present {
            let (log, reader) = (environment.log.clone(), environment.readers.fetch_add(1, Ordering::Relaxed));
            // A task of its own, so that a caller who gives up leaves no pin.
            let asking = tokio::spawn(async move {
                let claim = log.follow(stream, reader).await;
                log.pin_for_reader(stream, reader, Vec::new()).await.and(claim)
            });
            let claim = asking.await.map_err(Error::closed)?.map_err(Error::closed)?;
            let mut shared = claim.lineage.ancestors.iter().copied().chain([(stream, claim.last_lsn)]);
            if !shared.any(|(author, through)| author == after.stream && after.commit <= through) {
                return Err(Error::ChangesGone("that position is not in this database's history"));
            }
            lineage = claim.lineage;
        }
        let position = Position { stream, ..after };
        let position = if has_backlog { position } else { position.max(present) };
        let (environment, passed) = (environment.clone(), position.whole_commit());
        Ok(Self { environment, horizon, lineage, position, records: VecDeque::new(), passed, runs: None, run: None })
    }

    pub fn position(&self) -> Position {
        self.position
    }

    /// The next changes, of any table. There are none if a few seconds pass without any.
    pub async fn next(&mut self) -> Result<Vec<Logged>> {
        if self.records.is_empty() {
            self.fetch().await?;
        }
        let mut found = Vec::new();
        while let Some(record) = self.records.front().cloned() {
            if self.runs.is_none() {
                self.begin(&record)?;
            }
            if self.read_run(&record, &mut found).await? {
                break;
            }
            for item in record.items() {
                if let Item::Put { key, value } = item {
                    self.give(&record, key, || record.bytes().slice_ref(value), &mut found)?;
                }
            }
            if self.position.whole_commit() == self.passed {
                self.position = Position::after(self.horizon.stream, self.passed.next());
            }
            (self.passed, self.runs) = (self.passed.next(), None);
            self.records.pop_front();
        }
        Ok(found)
    }

    async fn fetch(&mut self) -> Result<()> {
        let (log, stream) = (&self.environment.log, self.horizon.stream);
        let mut readable = match log.tail(stream, self.passed, BATCH_BYTES).await {
            Err(LogError::Trimmed { folded }) => folded,
            read => return read.map(|(records, _)| self.records = records.into()).map_err(Error::closed),
        };
        let mut trimmed = self.passed;
        while trimmed.next() < readable {
            let middle = Lsn(trimmed.0.midpoint(readable.0));
            match log.read(stream, middle, 1).await {
                Err(LogError::Trimmed { .. }) => trimmed = middle,
                read => readable = read.map(|_| middle).map_err(Error::closed)?,
            }
        }
        if self.horizon.last_with_changes <= readable {
            return Err(EXPIRED);
        }
        self.passed = readable;
        Ok(())
    }

    fn begin(&mut self, record: &Record) -> Result<()> {
        let link_key = Link::key();
        let link = record.items().find_map(|item| match item {
            Item::Put { key, value } if key == link_key => Some(Link::decode(value)),
            _ => None,
        });
        let link = link.transpose().map_err(BucketError::from)?;
        if link.is_some_and(|link| link.previous > self.position.whole_commit()) {
            return Err(EXPIRED);
        }
        if link.is_some() {
            self.position = self.position.max(Position::after(self.horizon.stream, self.passed));
        }
        self.runs = Some(run_ids(record).filter(|_| link.is_some()).collect());
        Ok(())
    }

    /// Reads a part of the record's next run of changes, and tells whether it had any left.
    async fn read_run(&mut self, record: &Record, found: &mut Vec<Logged>) -> Result<bool> {
        let gone = |error| if matches!(error, BucketError::NotFound(_)) { EXPIRED } else { error.into() };
        loop {
            if let Some((run, parts)) = &mut self.run
                && let Some(part) = parts.front()
            {
                let blocks = run.read(part.clone()).await.map_err(gone)?;
                parts.pop_front();
                for block in &blocks {
                    for write in Run::final_writes(block) {
                        let value = || block.bytes().slice_ref(write.value.unwrap_or_default());
                        self.give(record, write.key, value, found)?;
                    }
                }
                return Ok(true);
            }
            self.run = None;
            let Some(runs) = self.runs.as_mut().filter(|runs| !runs.is_empty()) else { return Ok(false) };
            let author = self.lineage.author(self.passed.next()).unwrap_or(self.horizon.stream);
            let run = Run::open(&self.environment.bucket.uncached(), author, runs[0]).await.map_err(gone)?;
            runs.pop_front();
            if key::storage(run.index.first_key()) == StorageId::CHANGES {
                let parts = run.reads().collect();
                self.run = Some((run, parts));
            }
        }
    }

    fn give(&mut self, record: &Record, key: &[u8], value: impl Fn() -> Bytes, found: &mut Vec<Logged>) -> Result<()> {
        if key::storage(key) != StorageId::CHANGES {
            return Ok(());
        }
        let damaged = |_| BucketError::from(FormatError::Damaged { what: "a change of a row" });
        let number = u32::from_be_bytes(key::suffix(key).try_into().map_err(damaged)?);
        let position = Position { commit: self.passed.next(), number, stream: self.horizon.stream };
        if position > self.position {
            self.position = position;
            found.push(Logged { position, commit_time_us: record.commit_time_us(), bytes: value() });
        }
        Ok(())
    }
}
