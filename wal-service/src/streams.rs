//! The replicated state, with what only this node knows of each stream: who watches it, and which bases are pinned.
//!
//! Pins are not logged. They belong to a claim, and every writer claims again after a restart.

use std::collections::HashMap;

use tarn_format::{DatabaseId, Epoch, Generation};
use tarn_platform::log::{Progress, Retention, StreamStatus};
use tokio::sync::watch;

use crate::state::{Command, Life, Outcome, State};

pub(crate) struct Streams {
    pub state: State,
    max_unfolded_bytes: u64,
    watchers: HashMap<DatabaseId, watch::Sender<StreamStatus>>,
    pins: HashMap<DatabaseId, Vec<Generation>>,
}

impl Streams {
    pub(crate) fn new(max_unfolded_bytes: u64) -> Self {
        Self { state: State::default(), max_unfolded_bytes, watchers: HashMap::new(), pins: HashMap::new() }
    }

    pub(crate) fn apply(&mut self, index: u64, commands: Vec<Command>) -> Vec<Outcome> {
        self.state.applied_index = index;
        let apply_one = |command: Command| {
            let affected = match &command {
                Command::Claim(database) | Command::Publish(database, _) | Command::Retire(database, _) => {
                    vec![*database]
                }
                Command::Archived(contents) => contents.streams.keys().copied().collect(),
                _ => Vec::new(),
            };
            let outcome = self.state.apply(command);
            affected.into_iter().for_each(|database| self.announce(database));
            outcome
        };
        commands.into_iter().map(apply_one).collect()
    }

    pub(crate) fn replace(&mut self, state: State) {
        self.state = state;
        self.watchers.keys().copied().collect::<Vec<_>>().into_iter().for_each(|database| self.announce(database));
    }

    pub(crate) fn watch(&mut self, database: DatabaseId) -> watch::Receiver<StreamStatus> {
        let status = self.status(database);
        self.watchers.entry(database).or_insert_with(|| watch::Sender::new(status)).subscribe()
    }

    /// Returns whether some base may have lost its pin.
    pub(crate) fn set_pins(&mut self, database: DatabaseId, in_use: Vec<Generation>) -> bool {
        let before = self.pins.remove(&database).unwrap_or_default();
        let current = self.state.head(database).generation();
        let is_looser = before.iter().any(|generation| *generation < current && !in_use.contains(generation));
        if !in_use.is_empty() {
            self.pins.insert(database, in_use);
        }
        is_looser
    }

    /// The archived head is enough: whatever a later one lends or keeps, it lists too, or is a later base.
    pub(crate) fn progress(&self, database: DatabaseId) -> Progress {
        let archived = self.state.archive.head(database);
        let mut pinned = self.pins.get(&database).cloned().unwrap_or_default();
        let from = pinned.iter().max().map_or(archived.generation(), |newest| archived.generation().min(*newest));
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
