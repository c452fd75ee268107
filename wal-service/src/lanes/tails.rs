//! A lane's replicated state: for each stint, the records that the first group is not yet known to have.
//!
//! A lane learns of a stint from its first append, so beginning one asks nothing of it. Yet no append may revive a
//! stint that is over. One that has ended is therefore kept until the first group's accounts no longer list it, and
//! from then on it is older than the *horizon*, before which only listed stints exist.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tarn_format::{DatabaseId, Lsn, Record};
use tarn_platform::cluster::Moment;
use tarn_platform::cluster::group::Stint;
use tarn_platform::history::Stretch;
use tarn_platform::log::{Append, LogError};

use super::{Account, Accounts};
use crate::state::cost_bytes;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum TailCommand {
    Append(Stint, Append),
    End(DatabaseId, Stint),
    /// Forgets what the first group has.
    Settle(Accounts),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Tails {
    by_stint: BTreeMap<(DatabaseId, Moment), Tail>,
    horizon: Moment,
    cost_bytes: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Tail {
    pub stint: Stint,
    pub held: Stretch,
    is_ended: bool,
}

impl Tails {
    pub(crate) fn apply(&mut self, command: TailCommand) -> Result<(), LogError> {
        match command {
            TailCommand::Append(stint, append) => return self.append(stint, append),
            TailCommand::End(database, stint) => {
                self.find_or_begin(database, stint).into_iter().for_each(|tail| tail.is_ended = true)
            }
            TailCommand::Settle(accounts) if accounts.as_of > self.horizon => self.settle(accounts),
            TailCommand::Settle(_) => {}
        }
        Ok(())
    }

    pub(crate) fn cost_bytes(&self) -> u64 {
        self.cost_bytes
    }

    pub(super) fn all(&self) -> impl Iterator<Item = (DatabaseId, &Tail)> {
        self.by_stint.iter().map(|((database, _), tail)| (*database, tail))
    }

    /// The records that it holds of a stint after some LSN. `None` if there is a gap before them.
    pub(super) fn after(&self, database: DatabaseId, stint: Stint, after: Lsn) -> Option<&[Record]> {
        let held = &self.by_stint.get(&(database, stint.began))?.held;
        held.records.get(after.0.checked_sub(held.previous.0)? as usize..)
    }

    pub(super) fn held(&self, database: DatabaseId, stint: Stint) -> Stretch {
        let tail = self.by_stint.get(&(database, stint.began));
        tail.map_or(Stretch { previous: stint.after, records: Vec::new() }, |tail| tail.held.clone())
    }

    pub(super) fn last(&self, database: DatabaseId, stint: Stint) -> Lsn {
        self.by_stint.get(&(database, stint.began)).map_or(stint.after, |tail| tail.held.last())
    }

    /// Whether settling them would free anything.
    pub(super) fn gains_by(&self, accounts: &Accounts) -> bool {
        let received: BTreeMap<_, _> =
            accounts.open.iter().map(|account| ((account.database, account.stint.began), account.received)).collect();
        let gains = |(key, tail): (_, &Tail)| match received.get(key) {
            Some(received) => *received > tail.held.previous,
            None => tail.stint.began <= accounts.as_of,
        };
        accounts.as_of > self.horizon && self.by_stint.iter().any(gains)
    }

    fn append(&mut self, stint: Stint, append: Append) -> Result<(), LogError> {
        let is_open = |tail: &&mut Tail| !tail.is_ended && tail.stint.epoch == append.epoch;
        let held =
            &mut self.find_or_begin(append.database, stint).filter(is_open).ok_or(LogError::Elsewhere(None))?.held;
        let (last, count) = (held.last(), held.records.len());
        let already_accepted = last.0.checked_sub(append.previous.0).ok_or(LogError::OutOfOrder { last })?;
        held.records.extend(append.records.into_iter().skip(already_accepted as usize));
        let added_bytes: u64 = held.records[count..].iter().map(cost_bytes).sum();
        self.cost_bytes += added_bytes;
        Ok(())
    }

    fn find_or_begin(&mut self, database: DatabaseId, stint: Stint) -> Option<&mut Tail> {
        if stint.began > self.horizon {
            let held = Stretch { previous: stint.after, records: Vec::new() };
            self.by_stint.entry((database, stint.began)).or_insert(Tail { stint, held, is_ended: false });
        }
        self.by_stint.get_mut(&(database, stint.began))
    }

    fn settle(&mut self, Accounts { as_of, open }: Accounts) {
        let mut kept = BTreeMap::new();
        for Account { database, stint, received, .. } in open {
            let held =
                &mut self.find_or_begin(database, stint).expect("an open stint was in all earlier accounts").held;
            held.records.drain(..(received.0 - held.previous.0) as usize);
            held.previous = received;
            kept.extend(self.by_stint.remove_entry(&(database, stint.began)));
        }
        self.by_stint.retain(|(_, began), _| *began > as_of);
        self.by_stint.append(&mut kept);
        self.horizon = as_of;
        self.cost_bytes = self.by_stint.values().flat_map(|tail| &tail.held.records).map(cost_bytes).sum();
    }
}
