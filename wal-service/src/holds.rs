//! What other processes hold: seats, and pins on bases.
//!
//! It is replicated, so that a new leader knows it, but not archived: a start from the bucket alone outlasts every
//! lease.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tarn_format::{DatabaseId, Generation};
use tarn_platform::cluster::{Holder, HolderId, Moment, Seat, Service, rendezvous_score};
use tarn_platform::log::LogError;

/// The services in the log's own process, which need no lease as they cannot outlive it.
pub(crate) const THIS_PROCESS: HolderId = HolderId(Moment { incarnation: 0, index: 0 });

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Holds {
    holders: BTreeMap<HolderId, Holder>,
    seats: BTreeMap<Seat, HolderId>,
    pins: BTreeMap<DatabaseId, (HolderId, Vec<Generation>)>,
}

impl Holds {
    pub(crate) fn enrol(&mut self, holder: Holder) {
        self.holders.insert(holder.id, holder);
    }

    pub(crate) fn evict(&mut self, id: HolderId) {
        self.holders.remove(&id);
        self.seats.retain(|_, holder| *holder != id);
        self.pins.retain(|_, (holder, _)| *holder != id);
    }

    pub(crate) fn check_enrolled(&self, id: HolderId) -> Result<(), LogError> {
        if id == THIS_PROCESS || self.holders.contains_key(&id) { Ok(()) } else { Err(LogError::Evicted) }
    }

    pub(crate) fn holders(&self) -> impl Iterator<Item = &Holder> {
        self.holders.values()
    }

    /// A seat that is taken stays as it is.
    pub(crate) fn take(&mut self, seat: Seat, id: HolderId) -> Result<(), LogError> {
        self.check_enrolled(id)?;
        self.seats.entry(seat).or_insert(id);
        Ok(())
    }

    pub(crate) fn holder_of(&self, seat: Seat) -> Option<&Holder> {
        self.holders.get(self.seats.get(&seat)?)
    }

    pub(crate) fn check_seated(&self, seat: Seat, id: HolderId) -> Result<(), LogError> {
        if self.seats.get(&seat) == Some(&id) { Ok(()) } else { Err(LogError::Evicted) }
    }

    /// The storage node that looks after a database.
    pub(crate) fn keeper_of(&self, database: DatabaseId) -> Option<HolderId> {
        let candidates = self.holders().filter(|holder| holder.service == Service::Storage);
        candidates.map(|holder| holder.id).max_by_key(|id| rendezvous_score(database.0, id.0.index))
    }

    pub(crate) fn pins(&self, database: DatabaseId) -> &[Generation] {
        self.pins.get(&database).map_or(&[], |(_, in_use)| in_use)
    }

    pub(crate) fn pinned_by(&self, id: HolderId) -> impl Iterator<Item = DatabaseId> {
        self.pins.iter().filter(move |(_, (holder, _))| *holder == id).map(|(database, _)| *database)
    }

    pub(crate) fn set_pins(&mut self, database: DatabaseId, id: HolderId, in_use: Vec<Generation>) {
        _ = if in_use.is_empty() { self.pins.remove(&database) } else { self.pins.insert(database, (id, in_use)) };
    }
}
