//! Feeds committed entries to the streams, and takes and installs snapshots of them.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::{EntryPayload, RaftSnapshotBuilder};
use parking_lot::Mutex;
use tarn_format::Versioned;

use super::{LogStore, Types};
use crate::state::State;
use crate::streams::Streams;

pub struct Machine {
    streams: Arc<Mutex<Streams>>,
    store: LogStore,
    applied: SnapshotMetaOf<Types>,
}

pub struct SnapshotBuilder {
    state: State,
    store: LogStore,
    meta: SnapshotMetaOf<Types>,
}

impl Machine {
    /// Raft installs the store's snapshot, if there is one, when it starts.
    pub(crate) fn new(streams: Arc<Mutex<Streams>>, store: LogStore) -> Self {
        Self { streams, store, applied: Default::default() }
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = Bytes;
    type SnapshotBuilder = SnapshotBuilder;

    async fn applied_state(&mut self) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        Ok((self.applied.last_log_id, self.applied.last_membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            self.applied.last_log_id = Some(entry.log_id);
            let commands = match entry.payload {
                EntryPayload::Normal(commands) => commands.0,
                EntryPayload::Blank => Vec::new(),
                EntryPayload::Membership(members) => {
                    self.applied.last_membership = StoredMembershipOf::<Types>::new(Some(entry.log_id), members);
                    Vec::new()
                }
            };
            let outcomes = self.streams.lock().apply(entry.log_id.index, commands);
            if let Some(responder) = responder {
                responder.send(outcomes);
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> SnapshotBuilder {
        SnapshotBuilder {
            state: self.streams.lock().state.clone(),
            store: self.store.clone(),
            meta: self.applied.clone(),
        }
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMetaOf<Types>, snapshot: Bytes) -> io::Result<()> {
        let state = State::unseal(&snapshot).map_err(io::Error::other)?;
        if self.store.snapshot().is_none_or(|stored| stored.meta != *meta) {
            self.store.save_snapshot(meta.clone(), snapshot).await?;
        }
        self.streams.lock().replace(state);
        self.applied = meta.clone();
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, Bytes>>> {
        Ok(self.store.snapshot())
    }
}

impl RaftSnapshotBuilder<Types> for SnapshotBuilder {
    type SnapshotData = Bytes;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, Bytes>> {
        let snapshot = self.state.seal();
        self.store.save_snapshot(self.meta.clone(), snapshot.clone()).await?;
        Ok(SnapshotOf::<Types, _> { meta: self.meta.clone(), snapshot })
    }
}
