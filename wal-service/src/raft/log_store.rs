//! Raft's storage: entries, the vote and the latest snapshot, all as operations in one journal.
//!
//! One order on disk means that a purge can never outlive the snapshot that allowed it. Unpurged entries also stay in
//! memory, where they share their records with the state, so the disk is read only at start.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::io;
use std::ops::RangeBounds;
use std::sync::Arc;

use bytes::Bytes;
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::alias::{EntryOf, LogIdOf, SnapshotMetaOf, SnapshotOf, VoteOf};
use openraft::{EntryPayload, LogIdOptionExt, LogState, RaftLogReader};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tarn_format::Versioned;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot, watch};

use super::Types;
use crate::Halt;
use crate::disk::Disk;
use crate::journal::{Journal, JournalError, Supply};

const MESSAGE_BYTES: usize = 8 << 20;

#[derive(Clone, Serialize, Deserialize)]
enum Operation {
    Append(EntryOf<Types>),
    Vote(VoteOf<Types>),
    TruncateFrom(u64),
    /// Repeats the vote, as the segment that held it may be released.
    Purge(LogIdOf<Types>, Option<VoteOf<Types>>),
    Snapshot(SnapshotMetaOf<Types>, Bytes),
}

#[derive(Default, Serialize, Deserialize)]
struct Payload(Vec<Operation>);

impl Versioned for Payload {
    const MAGIC: [u8; 4] = *b"TRFT";
    const VERSION: u8 = 1;
    const WHAT: &'static str = "an entry of the log";
}

#[derive(Clone)]
pub(crate) struct LogStore {
    contents: Arc<Mutex<Contents>>,
    /// Unbounded, but every proposer waits for its entry before it proposes another.
    writes: mpsc::UnboundedSender<Write>,
    supply: watch::Receiver<Supply>,
}

struct Write(Vec<Operation>, Done);

enum Done {
    Raft(IOFlushed<Types>),
    Caller(oneshot::Sender<()>),
}

#[derive(Default)]
struct Contents {
    entries: BTreeMap<u64, EntryOf<Types>>,
    vote: Option<VoteOf<Types>>,
    purged: Option<LogIdOf<Types>>,
    snapshot: Option<SnapshotOf<Types, Bytes>>,
}

/// Which segments still hold something that a restart needs.
#[derive(Default)]
struct SegmentUse {
    last_index_by_segment: BTreeMap<u64, u64>,
    snapshot: Option<u64>,
    needed_from: u64,
}

impl LogStore {
    pub(crate) async fn open(
        disk: Arc<dyn Disk>,
        salt: u128,
        segment_bytes: usize,
        halt: &Halt,
    ) -> Result<Self, JournalError> {
        let (mut contents, mut segments) = (Contents::default(), SegmentUse::default());
        let replay = |segment, payload: &[u8]| {
            for operation in Payload::unseal(payload)?.0 {
                segments.note(segment, &operation);
                contents.apply(operation);
            }
            Ok(())
        };
        let journal = Journal::open(disk, salt, segment_bytes, halt, replay).await?;
        contents.check_whole()?;
        let (supply, (writes, queue)) = (journal.supply(), mpsc::unbounded_channel());
        halt.spawn_on(&Handle::current(), write_until_failure(journal, segments, queue, halt.clone()));
        Ok(Self { contents: Arc::new(Mutex::new(contents)), writes, supply })
    }

    pub(crate) fn supply(&self) -> watch::Receiver<Supply> {
        self.supply.clone()
    }

    pub(super) fn snapshot(&self) -> Option<SnapshotOf<Types, Bytes>> {
        self.contents.lock().snapshot.clone()
    }

    pub(super) async fn save_snapshot(&self, meta: SnapshotMetaOf<Types>, state: Bytes) -> io::Result<()> {
        self.write_and_wait(Operation::Snapshot(meta, state)).await
    }

    fn write(&self, operations: Vec<Operation>, done: Done) -> io::Result<()> {
        let mut contents = self.contents.lock();
        operations.iter().cloned().for_each(|operation| contents.apply(operation));
        self.writes.send(Write(operations, done)).map_err(|_| stopped())
    }

    async fn write_and_wait(&self, operation: Operation) -> io::Result<()> {
        let (done, durable) = oneshot::channel();
        self.write(vec![operation], Done::Caller(done))?;
        durable.await.map_err(|_| stopped())
    }
}

fn stopped() -> io::Error {
    io::Error::other("the log's writer has stopped")
}

/// After a failed sync the kernel may have dropped the data and will not say so again, so nothing is retried.
async fn write_until_failure(
    mut journal: Journal,
    mut segments: SegmentUse,
    mut queue: mpsc::UnboundedReceiver<Write>,
    halt: Halt,
) {
    let mut writes = Vec::new();
    while queue.recv_many(&mut writes, usize::MAX).await > 0 {
        let payload = Payload(writes.iter_mut().flat_map(|write| write.0.drain(..)).collect());
        let segment = match journal.append(&payload.seal()).await {
            Ok(segment) => segment,
            Err(error) => return halt.raise(JournalError::Io(error)),
        };
        for Write(_, done) in writes.drain(..) {
            match done {
                Done::Raft(callback) => callback.io_completed(Ok(())),
                Done::Caller(caller) => drop(caller.send(())),
            }
        }
        let needed_before = segments.needed_from;
        payload.0.iter().for_each(|operation| segments.note(segment, operation));
        if segments.needed_from != needed_before {
            journal.release_before(segments.needed_from);
        }
    }
}

impl Contents {
    fn apply(&mut self, operation: Operation) {
        match operation {
            Operation::Append(entry) => drop(self.entries.insert(entry.log_id.index, entry)),
            Operation::Vote(vote) => self.vote = Some(vote),
            Operation::TruncateFrom(index) => drop(self.entries.split_off(&index)),
            Operation::Purge(through, vote) => {
                self.entries = self.entries.split_off(&(through.index + 1));
                (self.purged, self.vote) = (Some(through), vote);
            }
            Operation::Snapshot(meta, snapshot) => self.snapshot = Some(SnapshotOf::<Types, _> { meta, snapshot }),
        }
    }

    /// Notices the loss of the oldest files, which leaves no gap in their numbers.
    fn check_whole(&self) -> Result<(), JournalError> {
        let missing = |what| Err(JournalError::Damaged(format!("the file that held {what} is missing")));
        if let Some((index, _)) =
            (self.purged.next_index()..).zip(self.entries.keys()).find(|(index, key)| index != *key)
        {
            return missing(format!("entry {index}"));
        }
        if self.purged > self.snapshot.as_ref().and_then(|snapshot| snapshot.meta.last_log_id) {
            return missing("its snapshot".to_owned());
        }
        Ok(())
    }
}

impl SegmentUse {
    fn note(&mut self, segment: u64, operation: &Operation) {
        match operation {
            Operation::Append(entry) => drop(self.last_index_by_segment.insert(segment, entry.log_id.index)),
            Operation::Snapshot(..) => self.snapshot = Some(segment),
            Operation::Purge(through, _) => {
                self.last_index_by_segment.retain(|_, last_index| *last_index > through.index);
                let in_use = self.last_index_by_segment.keys().next().copied().into_iter().chain(self.snapshot);
                self.needed_from = in_use.fold(segment, u64::min);
            }
            Operation::Vote(_) | Operation::TruncateFrom(_) => {}
        }
    }
}

impl RaftLogReader<Types> for LogStore {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<EntryOf<Types>>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let from = (range.start_bound().cloned(), std::ops::Bound::Unbounded);
        let contents = self.contents.lock();
        let entries = contents.entries.range(from).take_while(|(index, _)| range.contains(index));
        Ok(entries.map(|(_, entry)| entry.clone()).collect())
    }

    /// What goes to a follower in one message.
    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<EntryOf<Types>>> {
        let (contents, mut taken_bytes) = (self.contents.lock(), 0);
        let has_room = |entry: &&EntryOf<Types>| {
            let size_bytes =
                if let EntryPayload::Normal(commands) = &entry.payload { commands.record_bytes() } else { 0 };
            taken_bytes += size_bytes;
            taken_bytes == size_bytes || taken_bytes <= MESSAGE_BYTES
        };
        Ok(contents
            .entries
            .range(start..end.max(start))
            .map(|(_, entry)| entry)
            .take_while(has_room)
            .cloned()
            .collect())
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        Ok(self.contents.lock().vote)
    }
}

impl RaftLogStorage<Types> for LogStore {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let contents = self.contents.lock();
        let last_log_id = contents.entries.last_key_value().map(|(_, entry)| entry.log_id).or(contents.purged);
        Ok(LogState { last_purged_log_id: contents.purged, last_log_id })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        self.write_and_wait(Operation::Vote(*vote)).await
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = EntryOf<Types>> + Send,
    {
        self.write(entries.into_iter().map(Operation::Append).collect(), Done::Raft(callback))
    }

    async fn truncate_after(&mut self, last: Option<LogIdOf<Types>>) -> io::Result<()> {
        self.write_and_wait(Operation::TruncateFrom(last.next_index())).await
    }

    async fn purge(&mut self, through: LogIdOf<Types>) -> io::Result<()> {
        let vote = self.contents.lock().vote;
        self.write_and_wait(Operation::Purge(through, vote)).await
    }
}
