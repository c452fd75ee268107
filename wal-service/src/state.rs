//! The replicated state: for every database, who may write, where its log ends, and where its records are.
//!
//! It is what the archive says plus what has happened since. Commands change it deterministically, and a record
//! exists only if a command was accepted here: being in the raft log is not enough.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};
use tarn_format::{DatabaseId, Epoch, Generation, Lsn, Publication, Record, Versioned};
use tarn_platform::log::{Append, Claim, LogError};

use crate::archive::{ArchiveIndex, Contents, Cut};

/// Counted for every unarchived record on top of its bytes, for its share of the memory and disk around it.
const RECORD_OVERHEAD_BYTES: u64 = 512;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Command {
    Append(Append),
    Claim(DatabaseId),
    Publish(DatabaseId, Publication),
    Retire(DatabaseId, Life),
    /// The next archive object is in the bucket.
    Archived(Contents),
    /// The first command of every log: what the bucket held when this incarnation claimed it.
    Begin(ArchiveIndex),
}

/// Only `Command::Claim` gives a claim.
pub(crate) type Outcome = Result<Option<Claim>, LogError>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Life {
    #[default]
    Live,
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
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct State {
    pub applied_index: u64,
    pub archive: ArchiveIndex,
    /// The streams that have changed since the last archive object.
    fresh: BTreeMap<DatabaseId, Fresh>,
    pub unarchived_bytes: u64,
}

impl Versioned for State {
    const MAGIC: [u8; 4] = *b"TSNP";
    const VERSION: u8 = 1;
    const WHAT: &'static str = "the log's snapshot";
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Fresh {
    head: Head,
    /// The unarchived records, which end at `head.last`.
    records: VecDeque<Record>,
    changed_at_index: u64,
}

impl State {
    /// `applied_index` must already be that of the command's entry.
    pub(crate) fn apply(&mut self, command: Command) -> Outcome {
        match command {
            Command::Append(append) => self.append(append)?,
            Command::Claim(database) => return self.claim(database).map(Some),
            Command::Publish(database, publication) => self.publish(database, publication)?,
            Command::Retire(database, life) if life > self.head(database).life => {
                self.change(database).head.life = life
            }
            Command::Archived(contents) if contents.sequence == self.archive.sequence + 1 => self.archived(&contents),
            Command::Begin(archive) if !self.has_begun() => self.archive = archive,
            // Retries of commands that have taken effect.
            Command::Retire(..) | Command::Archived(_) | Command::Begin(_) => {}
        }
        Ok(None)
    }

    pub(crate) fn has_begun(&self) -> bool {
        self.archive.incarnation > 0
    }

    pub(crate) fn head(&self, database: DatabaseId) -> &Head {
        self.fresh.get(&database).map_or_else(|| self.archive.head(database), |fresh| &fresh.head)
    }

    /// The unarchived records after `after`, which must not be before the end of the archive.
    pub(crate) fn unarchived(&self, database: DatabaseId, after: Lsn) -> impl Iterator<Item = &Record> {
        let skipped = (after.0 - self.archive.head(database).last.0) as usize;
        self.fresh.get(&database).into_iter().flat_map(move |fresh| fresh.records.iter().skip(skipped))
    }

    pub(crate) fn is_archived(&self) -> bool {
        self.fresh.is_empty()
    }

    /// Everything that the next archive object must hold.
    pub(crate) fn cut(&self) -> Cut {
        let stream = |(&database, fresh): (_, &Fresh)| (database, fresh.head.clone(), fresh.records.clone().into());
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
        if !(head.claimed_at..=head.last).contains(&append.previous) {
            return Err(LogError::OutOfOrder { last: head.last });
        }
        // One writer never gives two records the same LSN, so any overlap is a retry.
        let already_accepted = (head.last.0 - append.previous.0) as usize;
        for record in append.records.into_iter().skip(already_accepted) {
            self.unarchived_bytes += cost_bytes(&record);
            let fresh = self.change(append.database);
            fresh.head.last = fresh.head.last.next();
            fresh.records.push_back(record);
        }
        Ok(())
    }

    fn claim(&mut self, database: DatabaseId) -> Result<Claim, LogError> {
        self.head(database).check_live()?;
        let incarnation = self.archive.incarnation;
        let head = &mut self.change(database).head;
        head.epoch = Epoch { incarnation, counter: head.epoch.counter + 1 };
        head.claimed_at = head.last;
        Ok(Claim { epoch: head.epoch, publication: head.publication.clone(), last_lsn: head.last })
    }

    fn publish(&mut self, database: DatabaseId, publication: Publication) -> Result<(), LogError> {
        let (head, archived) = (self.head(database), self.archive.head(database).last);
        head.check_live()?;
        if publication.generation <= head.generation() {
            return Ok(());
        }
        if !(head.folded()..=archived).contains(&publication.lsn) {
            return Err(LogError::OutOfOrder { last: archived });
        }
        self.change(database).head.publication = Some(publication);
        Ok(())
    }

    fn archived(&mut self, contents: &Contents) {
        for (database, stream) in &contents.streams {
            let fresh = self.fresh.get_mut(database).expect("only changed streams are archived");
            let count = (stream.head.last.0 - self.archive.head(*database).last.0) as usize;
            self.unarchived_bytes -= fresh.records.drain(..count).map(|record| cost_bytes(&record)).sum::<u64>();
            if fresh.changed_at_index <= contents.through_index {
                self.fresh.remove(database);
            }
        }
        self.archive.add(contents);
    }

    fn change(&mut self, database: DatabaseId) -> &mut Fresh {
        let unchanged =
            || Fresh { head: self.archive.head(database).clone(), records: VecDeque::new(), changed_at_index: 0 };
        let fresh = self.fresh.entry(database).or_insert_with(unchanged);
        fresh.changed_at_index = self.applied_index;
        fresh
    }
}

fn cost_bytes(record: &Record) -> u64 {
    record.bytes().len() as u64 + RECORD_OVERHEAD_BYTES
}
