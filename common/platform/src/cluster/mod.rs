//! Who may do what when the services are separate processes.
//!
//! The log decides. Every other process enrols there as a *holder*, and stays one for as long as it renews its lease.
//! A *seat* has at most one holder, who keeps it until it passes it on, leaves, or its lease has run out. So a
//! process whose lease is valid knows that its seats are still its own, whatever became of control.

pub mod group;
pub mod pool;
mod reach;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use tarn_format::TenantId;
use tokio::sync::watch;

pub use self::reach::{Cluster, Miss, persist};
use crate::log::LogError;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Service {
    Control,
    Wal,
    Storage,
    Compute,
}

/// A place in the log that all databases share. Later ones compare greater, also across starts from the bucket.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Moment {
    pub incarnation: u64,
    pub index: u64,
}

/// When it enrolled. A process that lost its lease enrols again, as another holder with no seats.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct HolderId(pub Moment);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holder {
    pub id: HolderId,
    pub service: Service,
    pub address: String,
    /// The pool whose tenants it takes. A compute node has none until it is ready, or once it drains.
    pub pool: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Seat {
    /// That of the active control service.
    Control,
    /// The right to write a tenant's databases. With all of them on one node, so are its sessions and its quotas.
    Tenant(TenantId),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holders {
    pub as_of: Moment,
    pub all: Vec<Holder>,
}

impl Holders {
    /// One that is missing may also be newer than this list.
    pub fn has_lost(&self, id: HolderId) -> bool {
        self.as_of >= id.0 && self.all.iter().all(|holder| holder.id != id)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Seated {
    Here,
    At(Holder),
}

#[async_trait]
pub trait Seats: Send + Sync {
    /// Takes the seat if it is vacant. Only the first call for a seat of our own asks the log.
    async fn take(&self, seat: Seat) -> Result<Seated, LogError>;

    async fn holder_of(&self, seat: Seat) -> Result<Option<Holder>, LogError>;

    /// Gives the seat to a holder that is in a pool, if it is vacant.
    async fn assign(&self, seat: Seat, heir: HolderId) -> Result<(), LogError>;

    /// Gives a seat of our own to `heir`, or leaves it vacant if that is in no pool. Nothing may be using it, as the
    /// heir waits for no lease. Returns once the seat is not ours, and must be run to its end.
    async fn pass(&self, seat: Seat, heir: HolderId);

    /// Sets [`Holder::pool`], until this process enrols again.
    async fn join(&self, pool: Option<String>) -> Result<(), LogError>;

    /// Whether [`take`](Self::take) has found the seat to be ours, and nothing has changed that since.
    fn holds(&self, seat: Seat) -> bool;

    /// `None` while this process is not enrolled.
    fn id(&self) -> Option<HolderId>;

    fn holders(&self) -> watch::Receiver<Holders>;

    /// Resolves once that holder has lost its seats.
    async fn departure(&self, id: HolderId) {
        self.holders().wait_for(|now| now.has_lost(id)).await.ok();
    }
}

/// A candidate's score for a key. If the highest wins, adding or removing a candidate moves only that one's keys.
pub fn rendezvous_score(key: u64, candidate: u64) -> u64 {
    fn scramble(number: u64) -> u64 {
        let product = u128::from(number ^ 0x9e37_79b9_7f4a_7c15) * 0xbf58_476d_1ce4_e5b9;
        (product >> 64) as u64 ^ product as u64
    }
    scramble(scramble(key) ^ scramble(candidate).rotate_left(32))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_shared_evenly_among_candidates_with_close_numbers() {
        let mut shares = [0; 5];
        for key in 0..10_000 {
            shares[(0..5).max_by_key(|candidate| rendezvous_score(key, *candidate as u64 + 7)).unwrap()] += 1;
        }
        assert!(shares.iter().all(|share| (1800..2200).contains(share)), "{shares:?}");
    }
}
