//! The replicated state, with what only this node knows of each stream: who watches it, and when it last changed.

use std::collections::{BTreeSet, HashMap};

use tarn_format::{DatabaseId, Epoch};
use tarn_platform::log::{Append, Progress, Retention, StreamStatus};
use tokio::sync::watch;

use crate::lanes::{LaneCommand, TailCommand};
use crate::state::{Command, Life, Outcome, State};

pub(crate) struct Streams {
    pub state: State,
    max_unfolded_bytes: u64,
    watchers: HashMap<DatabaseId, watch::Sender<StreamStatus>>,
    /// Each is dropped when its stream grows, moves or ends.
    tailers: HashMap<DatabaseId, watch::Sender<()>>,
    /// The last entry that may have changed each stream's status, and the same in order of entry.
    announced_at: HashMap<DatabaseId, u64>,
    announcements: BTreeSet<(u64, DatabaseId)>,
    /// The last entry that may have changed a status, the holders or the lanes.
    pub news: watch::Sender<u64>,
    /// Signalled after each archive object and each heartbeat.
    pub progressed: watch::Sender<()>,
}

impl Streams {
    pub(crate) fn new(max_unfolded_bytes: u64) -> Self {
        Self {
            state: State::default(),
            max_unfolded_bytes,
            watchers: HashMap::new(),
            tailers: HashMap::new(),
            announced_at: HashMap::new(),
            announcements: BTreeSet::new(),
            news: watch::Sender::new(0),
            progressed: watch::Sender::new(()),
        }
    }

    pub(crate) fn apply(&mut self, index: u64, commands: Vec<Command>) -> Vec<Outcome> {
        self.state.applied_index = index;
        let apply_one = |command: Command| {
            self.wake_tailers(&command);
            let affected = match &command {
                Command::Claim(database, _)
                | Command::Publish(database, _)
                | Command::Retire(database, _)
                | Command::Fork { branch: database, .. } => vec![*database],
                Command::Archived(contents) => {
                    self.progressed.send_replace(());
                    contents.streams.keys().copied().collect()
                }
                Command::Begin(archive) => archive.streams.keys().copied().collect(),
                Command::Tails(TailCommand::Settle(_)) => {
                    self.progressed.send_replace(());
                    Vec::new()
                }
                Command::Enrol(..)
                | Command::Evict(_)
                | Command::Join(..)
                | Command::Lanes(LaneCommand::Open(..) | LaneCommand::Close(_)) => {
                    self.news.send_replace(index);
                    Vec::new()
                }
                _ => Vec::new(),
            };
            let outcome = self.state.apply(command);
            affected.into_iter().for_each(|database| self.announce(database));
            outcome
        };
        commands.into_iter().map(apply_one).collect()
    }

    fn wake_tailers(&mut self, command: &Command) {
        match command {
            _ if self.tailers.is_empty() => {}
            Command::Append(Append { database, .. })
            | Command::Retire(database, _)
            | Command::Lanes(LaneCommand::Lend(database, _) | LaneCommand::Return(database, ..))
            | Command::Tails(TailCommand::Append(_, Append { database, .. })) => drop(self.tailers.remove(database)),
            _ => {}
        }
    }

    pub(crate) fn replace(&mut self, state: State) {
        self.state = state;
        let known: BTreeSet<_> = self.state.databases().chain(self.announced_at.keys().copied()).collect();
        known.into_iter().for_each(|database| self.announce(database));
        self.news.send_replace(self.state.applied_index);
    }

    pub(crate) fn watch(&mut self, database: DatabaseId) -> watch::Receiver<StreamStatus> {
        let status = self.status(database);
        self.watchers.entry(database).or_insert_with(|| watch::Sender::new(status)).subscribe()
    }

    /// It is closed when the stream next grows, moves or ends.
    pub(crate) fn watch_tail(&mut self, database: DatabaseId) -> watch::Receiver<()> {
        self.tailers.entry(database).or_default().subscribe()
    }

    /// Every replica gives at least those that did change, so a follower of the news can change replicas.
    pub(crate) fn statuses_changed_after(&self, index: u64) -> Vec<(DatabaseId, StreamStatus)> {
        let changed = self.announcements.range((index + 1, DatabaseId(0))..);
        changed.map(|(_, database)| (*database, self.status(*database))).collect()
    }

    /// The archived head is enough: whatever a later one lends or keeps, it lists too, or is a later base.
    pub(crate) fn progress(&self, database: DatabaseId) -> Progress {
        let archived = self.state.archive.head(database);
        let mut pinned = self.state.holds.pins(database).collect::<Vec<_>>();
        let from = self
            .state
            .holds
            .pinned_from(database)
            .map_or(archived.generation(), |from| archived.generation().min(from));
        let settled_before = if archived.claimed_at <= archived.folded() { archived.epoch } else { Epoch::default() };
        pinned.extend(archived.past.earlier());
        let loans = archived.past.loans().collect();
        let retention = match archived.life == Life::Lent && archived.folded() == archived.last {
            true => Retention::only(loans),
            false => Retention { from, pinned, loans, settled_before },
        };
        Progress {
            incarnation: self.state.archive.incarnation,
            archived: archived.last,
            publication: self.state.head(database).publication.clone(),
            retention,
            lineage: self.state.lineage(database),
            releases: archived.past.releases,
        }
    }

    /// Archived and in no base.
    pub(crate) fn unfolded_bytes(&self, database: DatabaseId) -> u64 {
        self.state
            .archive
            .extents_after(database, self.state.head(database).folded())
            .map(|extent| extent.size_bytes)
            .sum()
    }

    fn status(&self, database: DatabaseId) -> StreamStatus {
        let head = self.state.head(database);
        let folding_lags = self.unfolded_bytes(database) > self.max_unfolded_bytes;
        StreamStatus { epoch: head.epoch, publication: head.publication.clone(), folding_lags }
    }

    fn announce(&mut self, database: DatabaseId) {
        let index = self.state.applied_index;
        if let Some(earlier) = self.announced_at.insert(database, index) {
            self.announcements.remove(&(earlier, database));
        }
        self.announcements.insert((index, database));
        self.news.send_replace(index);
        match self.watchers.get(&database) {
            Some(watcher) if watcher.is_closed() => drop(self.watchers.remove(&database)),
            Some(watcher) => {
                let status = self.status(database);
                watcher.send_if_modified(|current| std::mem::replace(current, status.clone()) != status);
            }
            None => {}
        }
    }
}
