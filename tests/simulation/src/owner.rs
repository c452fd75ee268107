//! Stands in for compute: claims a database, loads it, commits, follows its bases, and keeps an old one pinned.
//!
//! It is more careless than compute in one way. It goes on appending after its claim has ended, as the log must stop
//! that by itself.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tarn_format::run::{RunBuilder, Write};
use tarn_format::{
    DatabaseId, Direction, Generation, Item, KeyRange, Lsn, Publication, RecordBuilder, RowId, RunId, StorageId,
    TenantId, key,
};
use tarn_platform::cluster::group::{FIRST_GROUP, Placement};
use tarn_platform::cluster::{Seat, Seated, Seats};
use tarn_platform::log::{Append, Claim, Lease, LogError};
use tarn_platform::run::Run;
use tarn_platform::{BaseReaders, Bases, BucketError, Clock, Log, LogUpkeep};
use tarn_wal::LogClient;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::agenda::random_ms;
use crate::ledger::{Commit, CommitId, FIRST_DATABASES, Ledger, ROOT, Rows};
use crate::services::Process;

const TABLE: StorageId = StorageId::FIRST_USER;
const ROWS: u64 = 12;
const MAX_BRANCHES: u64 = 1;
/// Of the first database. The others have none, so their old bases go at once.
const WINDOW: Duration = Duration::from_secs(4);

/// One claim on a database.
struct Owner {
    process: Arc<Process>,
    log: Arc<LogClient>,
    database: DatabaseId,
    lease: Arc<Lease>,
    claim: Claim,
    /// The last commit that was sent to the log, and the last that is durable.
    tail: Mutex<CommitId>,
    visible: Mutex<CommitId>,
}

pub async fn own_what_is_vacant(process: Arc<Process>, log: Arc<LogClient>) {
    let (mut tasks, mut known) = (JoinSet::new(), Vec::new());
    loop {
        let databases = process.world.ledger.lock().databases();
        for &database in databases.iter().filter(|database| !known.contains(*database)) {
            tasks.spawn(own_when_vacant(process.clone(), log.clone(), database));
        }
        known = databases;
        sleep(Duration::from_secs(1)).await;
    }
}

async fn own_when_vacant(process: Arc<Process>, log: Arc<LogClient>, database: DatabaseId) {
    let seat = Seat::Tenant(TenantId(database.0));
    loop {
        sleep(random_ms(1..100)).await;
        let (lease, archived) = (log.lease(), process.world.ledger.lock().archived(database));
        match log.take(seat).await {
            Ok(Seated::Here) => {}
            Ok(Seated::At(holder)) => {
                log.departure(holder.id).await;
                continue;
            }
            Err(_) => continue,
        }
        let Ok(claim) = log.claim(database, seat).await else { continue };
        tracing::info!("claims database {database} at epoch {} and LSN {}", claim.epoch, claim.last_lsn);
        process.world.ledger.lock().note_claim(database, claim.epoch, claim.last_lsn, process.host, lease.clone());
        let (process, log, [tail, visible]) = (process.clone(), log.clone(), [ROOT; 2].map(Mutex::new));
        let Err(error) = Arc::new(Owner { process, log, database, lease, claim, tail, visible }).serve(archived).await;
        tracing::info!("closes database {database}: {error}");
    }
}

impl Owner {
    async fn serve(self: Arc<Self>, archived: CommitId) -> Result<Infallible, LogError> {
        let Claim { epoch, publication, last_lsn, .. } = &self.claim;
        let found = self.load(publication, *last_lsn, &[generation(publication)]).await?;
        self.ledger().note_opened(self.database, *epoch, found, archived);
        (*self.tail.lock(), *self.visible.lock()) = (found, found);
        let ending = tokio::select! {
            ending = self.commit_forever() => ending,
            ending = self.follow_bases() => ending,
            ending = self.run_errands() => ending,
            () = sleep(random_ms(2000..60_000)) => Err(LogError::Unavailable("it is opened afresh".into())),
        };
        tokio::spawn(async move {
            sleep(random_ms(0..1000)).await;
            self.commit(None).await.ok();
        });
        ending
    }

    async fn commit_forever(&self) -> Result<Infallible, LogError> {
        for sequence in 0.. {
            self.check_open()?;
            let has_snapshot = self.lease.is_valid();
            if has_snapshot {
                self.ledger().note_read(self.database, self.claim.epoch);
            }
            sleep(random_ms(1..600)).await;
            if has_snapshot {
                let run = if rand::random_bool(0.1) { self.upload_run(sequence).await } else { None };
                // Each is sent before the one before it is answered.
                let commits = [Some(self.commit(run)), rand::random_bool(0.3).then(|| self.commit(None))];
                futures::future::join_all(commits.into_iter().flatten())
                    .await
                    .into_iter()
                    .collect::<Result<(), _>>()?;
            }
        }
        unreachable!("no run is that long")
    }

    async fn upload_run(&self, sequence: u64) -> Option<(RunId, Rows)> {
        let (id, mut writes) = (RunId { epoch: self.claim.epoch, sequence }, RunBuilder::default());
        let rows: Rows = (1..ROWS / 2).map(|row| (row, random_value())).collect();
        for (row, value) in &rows {
            writes.push(Write { key: &key::row(TABLE, RowId(*row)), value: Some(value), command: 0, author: 0 });
        }
        let bucket = self.process.world.objects.seen_from(self.process.host);
        Run::create(&bucket, self.database, id, writes).await.ok().map(|_| (id, rows))
    }

    /// The record is queued during the call.
    fn commit(&self, run: Option<(RunId, Rows)>) -> impl Future<Output = Result<(), LogError>> {
        let (mut ledger, mut tail, mut record) = (self.ledger(), self.tail.lock(), RecordBuilder::default());
        let Commit { lsn: previous, mut rows, .. } = ledger.commits[*tail].clone();
        if let Some((id, written)) = run {
            record.push(Item::Run(id));
            rows.extend(written);
        }
        let number = Bytes::copy_from_slice(&ledger.commits.len().to_be_bytes());
        for (row, value) in
            [(0, Some(number)), (rand::random_range(1..ROWS), rand::random_bool(0.8).then(random_value))]
        {
            let key = &key::row(TABLE, RowId(row));
            record.push(value.as_ref().map_or(Item::Delete { key }, |value| Item::Put { key, value }));
            match value {
                Some(value) => rows.insert(row, value),
                None => rows.remove(&row),
            };
        }
        let (database, epoch, record) = (self.database, self.claim.epoch, record.finish(Clock::system().wall_us()));
        let (writer, records) = (Some((database, epoch)), vec![record.clone()]);
        let commit =
            Commit { parent: *tail, lsn: previous.next(), writer, record: Some(record), rows, ..Commit::default() };
        let commit = ledger.propose(commit);
        *tail = commit;
        let outcome = self.log.append(Append { share: Default::default(), database, epoch, previous, records });
        async move {
            let outcome = outcome.await;
            match outcome {
                Ok(()) => {
                    self.ledger().note_acknowledged(commit);
                    let mut visible = self.visible.lock();
                    *visible = commit.max(*visible);
                }
                Err(LogError::Unavailable(_)) => {}
                Err(_) => self.ledger().note_refused(commit),
            }
            outcome
        }
    }

    /// The oldest base stays pinned as if by a long query, and is read once more before it is let go.
    async fn follow_bases(&self) -> Result<Infallible, LogError> {
        let mut status = self.log.watch(self.database);
        let (mut oldest, mut newest) = (self.claim.publication.clone(), self.claim.publication.clone());
        loop {
            let current = status.borrow_and_update().clone();
            if current.epoch > self.claim.epoch {
                return Err(LogError::Fenced { current: current.epoch });
            }
            if generation(&current.publication) > generation(&newest) {
                let pins = [&oldest, &newest].map(generation);
                newest = current.publication;
                self.load(&newest, Lsn(0), &pins).await?;
                if rand::random_bool(0.3) {
                    let visible = self.ledger().commits[*self.visible.lock()].lsn;
                    self.load(&oldest, visible, &pins).await?;
                    oldest = newest.clone();
                }
                self.log.pin(self.database, self.claim.epoch, [&oldest, &newest].map(generation).into()).await?;
            }
            status.changed().await.ok();
        }
    }

    async fn run_errands(&self) -> Result<Infallible, LogError> {
        let (log, database) = (&self.log, self.database);
        if database == FIRST_DATABASES[0] {
            log.set_window(database, WINDOW).await?;
        }
        loop {
            sleep(random_ms(100..4000)).await;
            self.check_open()?;
            let visible = *self.visible.lock();
            let (lsn, may_branch) = {
                let ledger = self.ledger();
                (ledger.commits[visible].lsn, ledger.tally.branches < MAX_BRANCHES)
            };
            let mut branch = None;
            match rand::random_range(0..10) {
                0 => log.compact(database).await?,
                1 if may_branch => {
                    let (id, through) = (
                        DatabaseId(rand::random_range(100..1 << 30)),
                        Lsn(lsn.0.saturating_sub(rand::random_range(0..8))),
                    );
                    branch = log.fork(id, database, Some(through)).await.ok().map(|()| (id, through));
                }
                2..6 => {
                    let base = log.checkpoint(database, lsn).await?;
                    assert!(base.map_or(Lsn(0), |base| base.lsn) >= lsn, "a checkpoint ended before {lsn}");
                }
                6..9 => {
                    let group = rand::random_range(0..4);
                    log.place(database, (group > 0).then_some(group)).await?;
                }
                _ => {}
            }
            // A stream leaves a lane with all its records, so the archive then takes them.
            let is_in_lane = log.group_of(database).await? != FIRST_GROUP;
            log.archive().await?;
            // Under another lease, the answers may have come from another incarnation.
            self.check_open()?;
            let mut ledger = self.ledger();
            match is_in_lane {
                true => ledger.tally.seen_in_lanes += 1,
                false => ledger.note_archived(database, visible),
            }
            if let Some((id, through)) = branch {
                tracing::info!("database {id} branches from {database} at {through}");
                let commit = ledger.ancestor(visible, through);
                ledger.note_branch(id, commit);
            }
        }
    }

    /// Reads a pinned base, and the log after it with its runs. Returns the commit that this leads to.
    async fn load(&self, base: &Option<Publication>, through: Lsn, pins: &[Generation]) -> Result<CommitId, LogError> {
        let loss = match self.try_load(base, through).await? {
            Ok(commit) => return Ok(commit),
            Err(loss) => loss,
        };
        // Pins end with the claim, which may have ended unnoticed.
        self.log.pin(self.database, self.claim.epoch, pins.into()).await?;
        self.check_open()?;
        panic!("something pinned is gone from database {} at base {}: {loss}", self.database, generation(base));
    }

    async fn try_load(&self, base: &Option<Publication>, through: Lsn) -> Result<Result<CommitId, String>, LogError> {
        let (bucket, mut lsn) = (self.process.world.objects.flawless(), base.as_ref().map_or(Lsn(0), |base| base.lsn));
        let mut commit = match base {
            None => ROOT,
            Some(base) => match read_rows(BaseReaders::new(bucket.clone(), 1 << 20), base).await {
                Ok(rows) => self.ledger().note_base(self.database, lsn, &rows),
                Err(error) => return Ok(Err(error.to_string())),
            },
        };
        while lsn < through {
            let records = match self.log.read(self.database, lsn, 1 << 20).await {
                Err(error @ LogError::Trimmed { .. }) => return Ok(Err(error.to_string())),
                Ok(records) if records.is_empty() => return Ok(Err(format!("the log ends at {lsn}"))),
                records => records?,
            };
            for record in records.iter().take((through.0 - lsn.0) as usize) {
                lsn = lsn.next();
                let Some(child) = self.ledger().child(commit, record) else {
                    return Ok(Err(format!("record {lsn} does not follow the one before")));
                };
                commit = child;
                let author = self.claim.lineage.author(lsn).unwrap_or(self.database);
                if let Some(Item::Run(run)) = record.items().next()
                    && let Err(error) = Run::open(&bucket, author, run).await
                {
                    return Ok(Err(error.to_string()));
                }
            }
        }
        Ok(Ok(commit))
    }

    fn check_open(&self) -> Result<(), LogError> {
        if self.lease.is_lost() { Err(LogError::Evicted) } else { Ok(()) }
    }

    fn ledger(&self) -> parking_lot::MutexGuard<'_, Ledger> {
        self.process.world.ledger.lock()
    }
}

async fn read_rows(bases: BaseReaders, base: &Publication) -> Result<Rows, BucketError> {
    let (mut scan, mut rows) =
        (bases.open(base).await?.scan(KeyRange::of(TABLE), Direction::Forward).await?, Rows::new());
    while let batch = scan.next_batch(100).await?
        && !batch.is_empty()
    {
        rows.extend(batch.into_iter().map(|(key, value)| (key::row_id(&key).expect("only rows are written").0, value)));
    }
    Ok(rows)
}

fn generation(base: &Option<Publication>) -> Generation {
    base.as_ref().map_or(Generation(0), |base| base.generation)
}

/// Some span several sectors and blocks, so that a write can tear.
fn random_value() -> Bytes {
    vec![rand::random::<u8>(); if rand::random_bool(0.1) { 5000 } else { 20 }].into()
}
