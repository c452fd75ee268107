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
    pins: BTreeMap<DatabaseId, Pins>,
    /// The number of each holder's latest pass.
    passes: BTreeMap<HolderId, u64>,
}

/// A read replica: its process, and its number there.
pub(crate) type Reader = (HolderId, u64);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Pins {
    writer: Option<(HolderId, Vec<Generation>)>,
    readers: BTreeMap<Reader, Vec<Generation>>,
}

impl Pins {
    fn lists(&self) -> impl Iterator<Item = (HolderId, &Vec<Generation>)> {
        let readers = self.readers.iter().map(|((holder, _), in_use)| (*holder, in_use));
        self.writer.iter().map(|(holder, in_use)| (*holder, in_use)).chain(readers)
    }
}

impl Holds {
    pub(crate) fn enrol(&mut self, holder: Holder) {
        self.holders.insert(holder.id, holder);
    }

    pub(crate) fn evict(&mut self, id: HolderId) {
        self.holders.remove(&id);
        self.passes.remove(&id);
        self.seats.retain(|_, holder| *holder != id);
        self.pins.retain(|_, pins| {
            pins.writer.take_if(|(holder, _)| *holder == id);
            pins.readers.retain(|(holder, _), _| *holder != id);
            pins.lists().next().is_some()
        });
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

    pub(crate) fn join(&mut self, id: HolderId, pool: Option<String>) {
        self.holders.entry(id).and_modify(|holder| holder.pool = pool);
    }

    pub(crate) fn assign(&mut self, seat: Seat, heir: HolderId) {
        if self.holders.get(&heir).is_some_and(|heir| heir.pool.is_some()) {
            self.seats.entry(seat).or_insert(heir);
        }
    }

    /// A holder numbers its passes, so that a late copy of one cannot take away a seat that has come back to it.
    pub(crate) fn pass(&mut self, seat: Seat, id: HolderId, number: u64, heir: HolderId) {
        if !self.holders.contains_key(&id) || self.passes.get(&id) >= Some(&number) {
            return;
        }
        self.passes.insert(id, number);
        if self.seats.get(&seat) == Some(&id) {
            self.seats.remove(&seat);
            self.assign(seat, heir);
        }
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

    /// Some may come twice.
    pub(crate) fn pins(&self, database: DatabaseId) -> impl Iterator<Item = Generation> {
        self.lists(database).flatten().copied()
    }

    /// Each holder may go on to any base that is newer than its newest, without asking first.
    pub(crate) fn pinned_from(&self, database: DatabaseId) -> Option<Generation> {
        self.lists(database).filter_map(|in_use| in_use.iter().max().copied()).min()
    }

    pub(crate) fn pinned_by(&self, id: HolderId) -> impl Iterator<Item = DatabaseId> {
        let has_any = move |pins: &Pins| pins.lists().any(|(holder, _)| holder == id);
        self.pins.iter().filter(move |(_, pins)| has_any(pins)).map(|(database, _)| *database)
    }

    /// Whether it is open for writing.
    pub(crate) fn has_writer(&self, database: DatabaseId) -> bool {
        self.pins.get(&database).is_some_and(|pins| pins.writer.is_some())
    }

    /// The writer's.
    pub(crate) fn set_pins(&mut self, database: DatabaseId, id: HolderId, in_use: Vec<Generation>) {
        self.change_pins(database, |pins| pins.writer = (!in_use.is_empty()).then_some((id, in_use)));
    }

    pub(crate) fn add_reader(&mut self, database: DatabaseId, reader: Reader, base: Generation) {
        // A repeated request must not take away what was pinned since the first.
        self.change_pins(database, |pins| _ = pins.readers.entry(reader).or_insert_with(|| vec![base]));
    }

    pub(crate) fn set_reader_pins(
        &mut self,
        database: DatabaseId,
        reader: Reader,
        in_use: Vec<Generation>,
    ) -> Result<(), LogError> {
        self.change_pins(database, |pins| match pins.readers.remove(&reader) {
            _ if in_use.is_empty() => Ok(()),
            Some(_) => {
                pins.readers.insert(reader, in_use);
                Ok(())
            }
            None => Err(LogError::Evicted),
        })
    }

    pub(crate) fn unpin_all(&mut self, database: DatabaseId) {
        self.pins.remove(&database);
    }

    fn lists(&self, database: DatabaseId) -> impl Iterator<Item = &Vec<Generation>> {
        self.pins.get(&database).into_iter().flat_map(Pins::lists).map(|(_, in_use)| in_use)
    }

    fn change_pins<T>(&mut self, database: DatabaseId, change: impl FnOnce(&mut Pins) -> T) -> T {
        let pins = self.pins.entry(database).or_default();
        let outcome = change(pins);
        if pins.lists().next().is_none() {
            self.unpin_all(database);
        }
        outcome
    }
}

#[cfg(test)]
mod tests {
    use tarn_format::TenantId;

    use super::*;

    #[test]
    fn only_its_holder_passes_a_seat_on_and_only_to_a_member_of_a_pool() {
        let (mut holds, seat) = (Holds::default(), Seat::Tenant(TenantId(1)));
        let [first, second] = [1, 2].map(|index| HolderId(Moment { incarnation: 1, index }));
        for id in [first, second] {
            holds.enrol(Holder { id, service: Service::Compute, address: String::new(), pool: Some("shared".into()) });
        }
        holds.assign(seat, first);
        holds.assign(seat, second);
        let pass = |holds: &mut Holds, id, number, heir| {
            holds.pass(seat, id, number, heir);
            holds.holder_of(seat).map(|holder| holder.id)
        };
        assert_eq!(pass(&mut holds, second, 1, second), Some(first));
        assert_eq!(pass(&mut holds, first, 1, second), Some(second));
        assert_eq!(pass(&mut holds, second, 2, first), Some(first));
        assert_eq!(pass(&mut holds, first, 1, second), Some(first), "a late copy does nothing");
        holds.join(second, None);
        assert_eq!(pass(&mut holds, first, 2, second), None);
    }
}
