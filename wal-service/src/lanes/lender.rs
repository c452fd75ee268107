//! The first group's leader at work on the lanes: it lends them streams, and recalls those.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::{StreamExt, stream};
use parking_lot::Mutex;
use tarn_format::{DatabaseId, Lsn, Record};
use tarn_platform::cluster::group::{FIRST_GROUP, GroupNumber, Stint};
use tarn_platform::log::LogError;
use tokio::runtime::Handle;
use tokio::time::Instant;
use uuid::Uuid;

use super::{END_STINT, HURRY, LaneCommand, PEEK, Report, TICKS_PER_ARCHIVE, Terms};
use crate::remote::{Courier, Directory, PATIENCE};
use crate::service::{ARCHIVE_NUDGE, Node};
use crate::state::Command;

const CONCURRENT_RECALLS: usize = 16;

pub(crate) struct Lender {
    node: Arc<Node>,
    directory: Directory,
    links: Mutex<BTreeMap<Uuid, Arc<Link>>>,
}

/// What only this leader knows of a lane.
struct Link {
    courier: Courier,
    /// It is given streams only while it goes on reporting itself well.
    well_until: Mutex<Instant>,
    /// A move is noticed by its writer too, and the records should travel once.
    recalls: [tokio::sync::Mutex<()>; CONCURRENT_RECALLS],
    clearing: Arc<tokio::sync::Mutex<()>>,
}

impl Lender {
    pub(crate) fn new(node: Arc<Node>, directory: Directory) -> Arc<Self> {
        Arc::new(Self { node, directory, links: Mutex::default() })
    }

    /// Keeps each stream that is being written in its group, and all others in the first.
    pub(crate) async fn balance_forever(self: Arc<Self>) {
        loop {
            tokio::time::sleep(self.node.limits.archive_interval / TICKS_PER_ARCHIVE).await;
            let mut misplaced = BTreeMap::<_, Vec<_>>::new();
            let written = {
                let state = &self.node.streams.lock().state;
                for (database, stint) in state.lanes.stints() {
                    if !state.holds.has_writer(database) || state.lanes.place_of(database) != Some(stint.lane) {
                        misplaced.entry(stint.lane).or_default().push((database, stint));
                    }
                }
                self.links.lock().retain(|lane, _| state.lanes.number_of(*lane).is_some());
                state.being_written().collect()
            };
            misplaced.into_iter().for_each(|(lane, stints)| self.clear(lane, stints));
            if self.lend(written).await.is_err() {
                return;
            }
        }
    }

    /// Afterwards this group has every commit that was acknowledged before the call.
    pub(crate) async fn recall(&self, database: DatabaseId) -> Result<(), LogError> {
        let Some(stint) = self.stint(database) else { return Ok(()) };
        self.end(database, stint).await
    }

    /// Repeats a command that the state refuses while a lane has the stream.
    pub(crate) async fn when_here<T, F>(&self, database: DatabaseId, attempt: impl Fn() -> F) -> Result<T, LogError>
    where
        F: Future<Output = Result<T, LogError>>,
    {
        loop {
            self.recall(database).await?;
            match attempt().await {
                Err(LogError::Elsewhere(_)) => {}
                outcome => return outcome,
            }
        }
    }

    /// Does nothing if that stint is over.
    pub(crate) async fn end(&self, database: DatabaseId, stint: Stint) -> Result<(), LogError> {
        let link = self.link(stint.lane);
        let ending = async {
            let _turn = link.recalls[database.0 as usize % CONCURRENT_RECALLS].lock().await;
            if self.stint(database) == Some(stint) {
                let held = link.courier.call(END_STINT, (database, stint)).await?;
                self.order(LaneCommand::Return(database, stint.began, held)).await?;
            }
            Ok(())
        };
        let silent = |_| Err(LogError::Unavailable("the database's group does not answer".into()));
        tokio::time::timeout(PATIENCE, ending).await.unwrap_or_else(silent)
    }

    /// Returns once a commit has left its lane.
    pub(crate) async fn hurry(&self, database: DatabaseId, through: Lsn) -> Result<(), LogError> {
        let is_awaited = || self.node.streams.lock().state.head(database).last < through;
        while let Some(stint) = self.stint(database).filter(|_| is_awaited()) {
            self.node.archive_wanted.notify_one();
            self.link(stint.lane).courier.call(HURRY, ()).await?;
            tokio::time::sleep(ARCHIVE_NUDGE).await;
        }
        Ok(())
    }

    /// For a reader that has all this group's records of a stream, waits for a lane's. `None` if it should ask here.
    pub(crate) async fn tail(
        &self,
        database: DatabaseId,
        after: Lsn,
        max_bytes: usize,
    ) -> Result<Option<(Vec<Record>, Lsn)>, LogError> {
        let (stint, mut moved) = {
            let mut streams = self.node.streams.lock();
            match streams.state.lanes.stint(database) {
                Some(stint) if after >= streams.state.head(database).last => (stint, streams.watch_tail(database)),
                _ => return Ok(None),
            }
        };
        let link = self.link(stint.lane);
        tokio::select! {
            biased;
            peeked = link.courier.call(PEEK, (database, stint, after, max_bytes)) => {
                Ok(Some(peeked?).filter(|(records, _)| !records.is_empty()))
            }
            _ = moved.changed() => Ok(None),
        }
    }

    pub(crate) async fn answer(&self, Report { lane, is_well, shipment }: Report) -> Result<Terms, LogError> {
        if let Some(shipment) = shipment {
            self.order(LaneCommand::Ship(shipment)).await?;
            self.node.archive_wanted.notify_one();
        }
        let accounts = self.node.streams.lock().state.accounts_of(lane);
        let (accounts, next_parcel) = accounts.ok_or_else(|| LogError::Unavailable("this group is closed".into()))?;
        *self.link(lane).well_until.lock() = Instant::now() + self.node.limits.archive_interval * is_well.into();
        Ok(Terms { accounts, next_parcel, tenure: self.node.tenure.remaining() })
    }

    pub(crate) fn group_of(&self, database: DatabaseId) -> GroupNumber {
        let lanes = &self.node.streams.lock().state.lanes;
        lanes.stint(database).and_then(|stint| lanes.number_of(stint.lane)).unwrap_or(FIRST_GROUP)
    }

    pub(crate) async fn place(&self, database: DatabaseId, group: Option<GroupNumber>) -> Result<bool, LogError> {
        if group.is_some_and(|group| self.node.streams.lock().state.lanes.serving().all(|other| other != group)) {
            return Ok(false);
        }
        self.order(LaneCommand::Choose(database, group)).await?;
        let place = self.node.streams.lock().state.lanes.place_of(database);
        if self.stint(database).map(|stint| stint.lane) != place {
            self.recall(database).await?;
            self.lend(vec![database]).await?;
        }
        Ok(true)
    }

    /// Leaves out those that have no writer, or no lane that is well.
    async fn lend(&self, databases: Vec<DatabaseId>) -> Result<(), LogError> {
        let commands: Vec<_> = {
            let state = &self.node.streams.lock().state;
            let command = |database| {
                let lane = state.lanes.place_of(database).filter(|_| state.lanes.stint(database).is_none())?;
                let is_well = *self.link(lane).well_until.lock() > Instant::now();
                (is_well && state.holds.has_writer(database)).then_some(LaneCommand::Lend(database, lane))
            };
            databases.into_iter().filter_map(command).map(Command::Lanes).collect()
        };
        if !commands.is_empty() {
            self.node.propose_all(commands).await?;
        }
        Ok(())
    }

    /// Recalls them in the background, unless the last such round is still going on.
    fn clear(self: &Arc<Self>, lane: Uuid, stints: Vec<(DatabaseId, Stint)>) {
        let (lender, Ok(turn)) = (self.clone(), self.link(lane).clearing.clone().try_lock_owned()) else { return };
        self.node.halt.spawn_on(&Handle::current(), async move {
            let ends = stream::iter(stints).map(|(database, stint)| lender.end(database, stint));
            ends.buffer_unordered(CONCURRENT_RECALLS).all(|outcome| std::future::ready(outcome.is_ok())).await;
            drop(turn);
        });
    }

    async fn order(&self, command: LaneCommand) -> Result<(), LogError> {
        self.node.propose(Command::Lanes(command)).await.map(drop)
    }

    fn stint(&self, database: DatabaseId) -> Option<Stint> {
        self.node.streams.lock().state.lanes.stint(database)
    }

    fn link(&self, lane: Uuid) -> Arc<Link> {
        let new = || Link {
            courier: Courier::new(self.directory.clone(), lane),
            well_until: Mutex::new(Instant::now()),
            recalls: Default::default(),
            clearing: Arc::default(),
        };
        self.links.lock().entry(lane).or_insert_with(|| Arc::new(new())).clone()
    }
}
