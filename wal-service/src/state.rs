//! The replicated state: for every database, who may write, where its log ends, and where its records are.
//!
//! It is what the archive says plus what has happened since. Commands change it deterministically, and a record
//! exists only if a command was accepted here: being in the raft log is not enough.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};
use tarn_format::{DatabaseId, Epoch, Generation, Lsn, Publication, Record, Versioned};
use tarn_platform::cluster::{Holder, HolderId, Moment, Seat, Service};
use tarn_platform::log::{Append, Claim, Lineage, LogError};

use crate::archive::{ArchiveIndex, Contents, Cut, CutStream, Extent, Object};
use crate::holds::{Holds, Reader, THIS_PROCESS};
use crate::lanes::{LaneCommand, Lanes, TailCommand, Tails};
use crate::past::Past;

/// Counted for every unarchived record on top of its bytes, for its share of the memory and disk around it.
const RECORD_OVERHEAD_BYTES: u64 = 512;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Command {
    Append(Append),
    /// From another process, it comes with the seat that gives the right to it.
    Claim(DatabaseId, Option<(Seat, HolderId)>),
    Publish(DatabaseId, Publication),
    Retire(DatabaseId, Life),
    /// The next archive object is in the bucket.
    Archived(Contents),
    /// The first command of every log: what the bucket held when this incarnation claimed it.
    Begin(ArchiveIndex),
    Fork {
        branch: DatabaseId,
        parent: DatabaseId,
        through: Option<Lsn>,
    },
    Detach(DatabaseId),
    SetWindow {
        database: DatabaseId,
        window_us: i64,
    },
    /// Lets go of the bases that the window has passed.
    Expire {
        database: DatabaseId,
        now_us: i64,
    },
    Collected {
        database: DatabaseId,
        releases: u64,
    },
    Pin {
        database: DatabaseId,
        epoch: Epoch,
        holder: HolderId,
        in_use: Vec<Generation>,
    },
    Follow(DatabaseId, Reader),
    PinForReader(DatabaseId, Reader, Vec<Generation>),
    /// Alone in its entry, whose index makes the holder's id.
    Enrol(Service, String),
    Evict(HolderId),
    Take(Seat, HolderId),
    Join(HolderId, Option<String>),
    Assign(Seat, HolderId),
    Pass {
        seat: Seat,
        holder: HolderId,
        number: u64,
        heir: HolderId,
    },
    Lanes(LaneCommand),
    /// A lane's raft log has no other kind.
    Tails(TailCommand),
}

impl Command {
    pub(crate) fn records(&self) -> &[Record] {
        match self {
            Self::Append(append) | Self::Tails(TailCommand::Append(_, append)) => &append.records,
            Self::Lanes(LaneCommand::Return(_, _, stretch)) => &stretch.records,
            _ => &[],
        }
    }
}

/// Only `Command::Claim` and `Command::Follow` give a claim.
pub(crate) type Outcome = Result<Option<Claim>, LogError>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Life {
    #[default]
    Live,
    /// It has no writer any more, but can be forked.
    Sealed,
    /// Dropped, and kept only for its branches.
    Lent,
    Dropped,
    Erased,
}

/// All that is known of a stream, but for its records.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Head {
    pub epoch: Epoch,
    /// Where the log ended when that epoch began.
    pub claimed_at: Lsn,
    pub last: Lsn,
    pub publication: Option<Publication>,
    pub life: Life,
    pub past: Past,
}

impl Head {
    pub(crate) fn folded(&self) -> Lsn {
        self.publication.as_ref().map_or(Lsn(0), |publication| publication.lsn)
    }

    pub(crate) fn generation(&self) -> Generation {
        self.publication.as_ref().map_or(Generation(0), |publication| publication.generation)
    }

    pub(crate) fn check_writer(&self, epoch: Epoch) -> Result<(), LogError> {
        self.check_live()?;
        if epoch == self.epoch && epoch.counter > 0 { Ok(()) } else { Err(LogError::Fenced { current: self.epoch }) }
    }

    pub(crate) fn check_live(&self) -> Result<(), LogError> {
        if self.life == Life::Live { Ok(()) } else { Err(LogError::Dropped) }
    }

    /// Whether it is still read, folded and collected.
    pub(crate) fn check_kept(&self) -> Result<(), LogError> {
        if self.life <= Life::Lent { Ok(()) } else { Err(LogError::Dropped) }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct State {
    pub applied_index: u64,
    pub archive: ArchiveIndex,
    /// The streams that have changed since the last archive object.
    fresh: BTreeMap<DatabaseId, Fresh>,
    pub unarchived_bytes: u64,
    pub holds: Holds,
    pub lanes: Lanes,
    /// All that a lane has.
    pub tails: Tails,
}

impl Versioned for State {
    const MAGIC: [u8; 4] = *b"TSNP";
    const VERSION: u8 = 1;
    const WHAT: &'static str = "the log's snapshot";
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Fresh {
    head: Head,
    /// What a lane has uploaded and the archive does not list yet. It comes before the records.
    shipped: Vec<Extent>,
    /// The unarchived records, which end at `head.last`.
    records: VecDeque<Record>,
    changed_at_index: u64,
}

impl State {
    /// `applied_index` must already be that of the command's entry.
    pub(crate) fn apply(&mut self, command: Command) -> Outcome {
        match command {
            Command::Append(append) => self.append(append)?,
            Command::Claim(database, right) => return self.claim(database, right).map(Some),
            Command::Pin { database, epoch, holder, in_use } => {
                self.head(database).check_writer(epoch).and(self.holds.check_enrolled(holder))?;
                self.holds.set_pins(database, holder, in_use);
            }
            Command::Follow(database, reader) => {
                self.head(database).check_branchable().and(self.holds.check_enrolled(reader.0))?;
                self.holds.add_reader(database, reader, self.head(database).generation());
                return Ok(Some(self.as_claimed(database)));
            }
            Command::PinForReader(database, reader, in_use) => self.holds.set_reader_pins(database, reader, in_use)?,
            Command::Enrol(service, address) => {
                self.holds.enrol(Holder { id: HolderId(self.moment()), service, address, pool: None })
            }
            Command::Evict(holder) => self.holds.evict(holder),
            Command::Take(seat, holder) => self.holds.take(seat, holder)?,
            Command::Join(holder, pool) => self.holds.join(holder, pool),
            Command::Assign(seat, heir) => self.holds.assign(seat, heir),
            Command::Pass { seat, holder, number, heir } => self.holds.pass(seat, holder, number, heir),
            Command::Publish(database, publication) => self.publish(database, publication)?,
            Command::Retire(database, life) if life > self.head(database).life => self.retire(database, life)?,
            Command::Fork { branch, parent, through } => self.fork(branch, parent, through)?,
            Command::Detach(branch) => self.detach(branch),
            Command::SetWindow { database, window_us } if self.head(database).life <= Life::Sealed => {
                self.change(database).head.past.window_us = window_us
            }
            Command::Expire { database, now_us } if self.head(database).expired_bases(now_us) > 0 => {
                self.change(database).head.expire(now_us)
            }
            Command::Collected { database, releases } if self.head(database).past.awaits_collection(releases) => {
                self.change(database).head.past.collected = releases
            }
            Command::Archived(contents) if contents.sequence == self.archive.sequence + 1 => self.archived(&contents),
            Command::Begin(archive) if !self.has_begun() => self.archive = archive,
            Command::Lanes(command) => self.apply_to_lanes(command),
            Command::Tails(command) => {
                self.tails.apply(command)?;
                self.unarchived_bytes = self.tails.cost_bytes();
            }
            // Retries of commands that have taken effect.
            Command::Retire(..) | Command::Archived(_) | Command::Begin(_) => {}
            Command::SetWindow { .. } | Command::Expire { .. } | Command::Collected { .. } => {}
        }
        Ok(None)
    }

    pub(crate) fn has_begun(&self) -> bool {
        self.archive.incarnation > 0
    }

    pub(crate) fn moment(&self) -> Moment {
        Moment { incarnation: self.archive.incarnation, index: self.applied_index }
    }

    /// Some come twice.
    pub(crate) fn databases(&self) -> impl Iterator<Item = DatabaseId> {
        self.archive.streams.keys().chain(self.fresh.keys()).copied()
    }

    pub(crate) fn head(&self, database: DatabaseId) -> &Head {
        self.fresh.get(&database).map_or_else(|| self.archive.head(database), |fresh| &fresh.head)
    }

    pub(crate) fn lineage(&self, database: DatabaseId) -> Lineage {
        let origin = |database| self.head(database).past.origin.map(|origin| (origin.parent, origin.lsn));
        Lineage { ancestors: std::iter::successors(origin(database), |(parent, _)| origin(*parent)).collect() }
    }

    /// The last record that is in the bucket, or that a branch which is not yet in the archive inherited.
    pub(crate) fn unarchived_after(&self, database: DatabaseId) -> Lsn {
        Lsn(self.head(database).last.0 - self.fresh.get(&database).map_or(0, |fresh| fresh.records.len() as u64))
    }

    /// The unarchived records after `after`, which must not be before the end of the archive.
    pub(crate) fn unarchived(&self, database: DatabaseId, after: Lsn) -> impl Iterator<Item = &Record> {
        let skipped = (after.0 - self.unarchived_after(database).0) as usize;
        self.fresh.get(&database).into_iter().flat_map(move |fresh| fresh.records.iter().skip(skipped))
    }

    /// Where the records are that are in the bucket and in no base.
    pub(crate) fn extents_after(&self, database: DatabaseId, after: Lsn) -> impl Iterator<Item = &Extent> {
        let shipped = self.fresh.get(&database).into_iter().flat_map(|fresh| &fresh.shipped);
        self.archive.extents_after(database, after).chain(shipped.filter(move |extent| extent.last > after))
    }

    /// The objects that hold such records. Some come twice.
    pub(crate) fn objects(&self) -> impl Iterator<Item = Object> {
        self.archive.objects().chain(self.fresh.values().flat_map(|fresh| &fresh.shipped).map(|extent| extent.object))
    }

    /// The streams that have unarchived records here.
    pub(crate) fn being_written(&self) -> impl Iterator<Item = DatabaseId> {
        self.fresh.iter().filter(|(_, fresh)| !fresh.records.is_empty()).map(|(database, _)| *database)
    }

    /// Adds records to a stream, less those that it has. They must not leave a gap.
    pub(crate) fn extend(&mut self, database: DatabaseId, previous: Lsn, records: Vec<Record>) {
        // One writer never gives two records the same LSN, so any overlap is a retry.
        let already_accepted = self.head(database).last.0.checked_sub(previous.0).expect("a stream has no gap");
        for record in records.into_iter().skip(already_accepted as usize) {
            self.unarchived_bytes += cost_bytes(&record);
            let fresh = self.change(database);
            fresh.head.last = fresh.head.last.next();
            fresh.records.push_back(record);
        }
    }

    /// Adds records that a lane has uploaded, if they follow the stream's last and that is in the bucket.
    pub(crate) fn extend_by_parcel(&mut self, database: DatabaseId, extent: Extent) {
        if [self.head(database).last, self.unarchived_after(database)] == [extent.previous; 2] {
            let fresh = self.change(database);
            fresh.head.last = extent.last;
            fresh.shipped.push(extent);
        }
    }

    pub(crate) fn is_archived(&self) -> bool {
        self.fresh.is_empty()
    }

    /// Everything that the next archive object must hold.
    pub(crate) fn cut(&self) -> Cut {
        let stream = |(&database, fresh): (_, &Fresh)| {
            let (head, shipped, records) = (fresh.head.clone(), fresh.shipped.clone(), fresh.records.clone().into());
            (database, CutStream { head, shipped, records })
        };
        Cut {
            incarnation: self.archive.incarnation,
            sequence: self.archive.sequence + 1,
            through_index: self.applied_index,
            streams: self.fresh.iter().map(stream).collect(),
        }
    }

    fn append(&mut self, append: Append) -> Result<(), LogError> {
        let head = self.head(append.database);
        head.check_writer(append.epoch)?;
        // The claim that fenced such a writer may have been lost with the disks.
        if append.epoch.incarnation < self.archive.incarnation {
            return Err(LogError::Evicted);
        }
        self.lanes.check_here(append.database)?;
        if !(head.claimed_at..=head.last).contains(&append.previous) {
            return Err(LogError::OutOfOrder { last: head.last });
        }
        self.extend(append.database, append.previous, append.records);
        Ok(())
    }

    fn claim(&mut self, database: DatabaseId, right: Option<(Seat, HolderId)>) -> Result<Claim, LogError> {
        right.map_or(Ok(()), |(seat, holder)| self.holds.check_seated(seat, holder))?;
        self.head(database).check_live()?;
        self.lanes.check_here(database)?;
        let holder = right.map_or(THIS_PROCESS, |(_, holder)| holder);
        self.holds.set_pins(database, holder, vec![self.head(database).generation()]);
        let incarnation = self.archive.incarnation;
        let head = &mut self.change(database).head;
        head.epoch = Epoch { incarnation, counter: head.epoch.counter + 1 };
        head.claimed_at = head.last;
        Ok(self.as_claimed(database))
    }

    fn as_claimed(&self, database: DatabaseId) -> Claim {
        let (head, lineage) = (self.head(database), self.lineage(database));
        Claim { epoch: head.epoch, publication: head.publication.clone(), last_lsn: head.last, lineage }
    }

    fn publish(&mut self, database: DatabaseId, publication: Publication) -> Result<(), LogError> {
        let (head, archived) = (self.head(database), self.archive.head(database).last);
        head.check_kept()?;
        if publication.generation <= head.generation() {
            return Ok(());
        }
        if !(head.folded()..=archived).contains(&publication.lsn) {
            return Err(LogError::OutOfOrder { last: archived });
        }
        self.change(database).head.replace_base(publication);
        Ok(())
    }

    fn fork(&mut self, branch: DatabaseId, parent: DatabaseId, through: Option<Lsn>) -> Result<(), LogError> {
        if self.head(branch).past.origin.is_some_and(|origin| origin.parent == parent) {
            // A retry.
            return Ok(());
        }
        if *self.head(branch) != Head::default() {
            return Err(LogError::OutOfOrder { last: self.head(branch).last });
        }
        let head = self.head(parent).branch(parent, through.unwrap_or(self.head(parent).last))?;
        self.change(parent).head.lend(head.past.origin.expect("a new branch has an origin"), head.folded());
        self.change(branch).head = head;
        Ok(())
    }

    fn detach(&mut self, branch: DatabaseId) {
        if let Some(origin) = self.head(branch).past.origin {
            self.change(branch).head.past.origin = None;
            self.change(origin.parent).head.take_back(origin.generation);
        }
    }

    fn retire(&mut self, database: DatabaseId, life: Life) -> Result<(), LogError> {
        self.lanes.check_here(database)?;
        self.lanes.choose(database, None);
        self.holds.unpin_all(database);
        let head = &mut self.change(database).head;
        // Ends the epoch as a claim would, which also tells a writer that is only watching.
        (head.epoch.counter, head.claimed_at) = (head.epoch.counter + 1, head.last);
        match life {
            Life::Dropped => head.abandon(),
            life => head.life = life,
        }
        if life == Life::Erased {
            self.detach(database);
        }
        Ok(())
    }

    fn archived(&mut self, contents: &Contents) {
        for (database, stream) in &contents.streams {
            let count = stream.head.last.0.saturating_sub(self.unarchived_after(*database).0) as usize;
            let fresh = self.fresh.get_mut(database).expect("only changed streams are archived");
            self.unarchived_bytes -= fresh.records.drain(..count).map(|record| cost_bytes(&record)).sum::<u64>();
            fresh.shipped.retain(|extent| extent.last > stream.head.last);
            if fresh.changed_at_index <= contents.through_index {
                self.fresh.remove(database);
            }
        }
        self.archive.add(contents);
    }

    fn change(&mut self, database: DatabaseId) -> &mut Fresh {
        let unchanged = || Fresh { head: self.archive.head(database).clone(), ..Fresh::default() };
        let fresh = self.fresh.entry(database).or_insert_with(unchanged);
        fresh.changed_at_index = self.applied_index;
        fresh
    }
}

pub(crate) fn cost_bytes(record: &Record) -> u64 {
    record.bytes().len() as u64 + RECORD_OVERHEAD_BYTES
}
