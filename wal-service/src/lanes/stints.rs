//! What the first group knows of the lanes, and of the streams that they carry.
//!
//! It is replicated but not archived, as a start from the bucket alone begins without lanes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tarn_format::DatabaseId;
use tarn_platform::cluster::group::{FIRST_GROUP, GroupNumber, Lane, Roster, Stint};
use tarn_platform::cluster::{Moment, rendezvous_score};
use tarn_platform::history::Stretch;
use tarn_platform::log::LogError;
use uuid::Uuid;

use super::{Account, Accounts, Parcel, Shipment};
use crate::state::State;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum LaneCommand {
    Open(GroupNumber, Roster),
    Close(Uuid),
    Choose(DatabaseId, Option<GroupNumber>),
    Lend(DatabaseId, Uuid),
    /// The lane has ended the stint that began then, and still held these records.
    Return(DatabaseId, Moment, Stretch),
    Ship(Shipment),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Lanes {
    /// Each with the number of its last parcel.
    open: BTreeMap<GroupNumber, (Lane, u64)>,
    stints: BTreeMap<DatabaseId, Stint>,
    /// Where an operator wants some databases.
    choices: BTreeMap<DatabaseId, GroupNumber>,
}

impl Lanes {
    pub(crate) fn all(&self) -> impl Iterator<Item = (GroupNumber, &Lane)> {
        self.open.iter().map(|(number, (lane, _))| (*number, lane))
    }

    pub(crate) fn number_of(&self, id: Uuid) -> Option<GroupNumber> {
        self.all().find(|(_, lane)| lane.roster.group.id == id).map(|(number, _)| number)
    }

    pub(crate) fn stint(&self, database: DatabaseId) -> Option<Stint> {
        self.stints.get(&database).copied()
    }

    pub(super) fn stints(&self) -> impl Iterator<Item = (DatabaseId, Stint)> {
        self.stints.iter().map(|(database, stint)| (*database, *stint))
    }

    pub(crate) fn check_here(&self, database: DatabaseId) -> Result<(), LogError> {
        self.stint(database).map_or(Ok(()), |stint| Err(LogError::Elsewhere(Some(stint))))
    }

    pub(crate) fn choose(&mut self, database: DatabaseId, group: Option<GroupNumber>) {
        match group {
            Some(group) => self.choices.insert(database, group),
            None => self.choices.remove(&database),
        };
    }

    /// The groups that may be given databases.
    pub(super) fn serving(&self) -> impl Iterator<Item = GroupNumber> {
        self.all().filter(|(_, lane)| !lane.is_closing).map(|(number, _)| number).chain([FIRST_GROUP])
    }

    /// The lane that should carry a stream while it is written. `None` is the first group.
    pub(super) fn place_of(&self, database: DatabaseId) -> Option<Uuid> {
        let chosen = self.choices.get(&database);
        let rank = |number: &GroupNumber| (chosen == Some(number), rendezvous_score(database.0, (*number).into()));
        let best = self.serving().max_by_key(rank).filter(|_| database != DatabaseId::CONTROL)?;
        self.open.get(&best).map(|(lane, _)| lane.roster.group.id)
    }

    /// Whether it could yet be accepted, if it were reported.
    pub(super) fn awaits(&self, parcel: Parcel) -> bool {
        self.open.values().any(|(lane, last)| parcel.is_of(lane.roster.group.id) && parcel.number > *last)
    }

    fn close(&mut self, id: Uuid) {
        let Some(number) = self.number_of(id) else { return };
        if self.stints.values().any(|stint| stint.lane == id) {
            self.open.entry(number).and_modify(|(lane, _)| lane.is_closing = true);
        } else {
            self.open.remove(&number);
        }
    }

    /// Each number is accepted once, so the others that were uploaded under it are garbage.
    fn accept(&mut self, parcel: Parcel) -> bool {
        let lane = self.open.values_mut().find(|(lane, _)| parcel.is_of(lane.roster.group.id));
        lane.filter(|(_, last)| parcel.number == *last + 1).map(|(_, last)| *last = parcel.number).is_some()
    }

    fn is_current(&self, database: DatabaseId, began: Moment) -> bool {
        self.stint(database).is_some_and(|stint| stint.began == began)
    }
}

impl State {
    /// A command that comes late, or a second time, does nothing.
    pub(crate) fn apply_to_lanes(&mut self, command: LaneCommand) {
        match command {
            LaneCommand::Open(number, roster) => {
                self.lanes.open.entry(number).or_insert((Lane { roster, is_closing: false }, 0));
            }
            LaneCommand::Close(lane) => self.lanes.close(lane),
            LaneCommand::Choose(database, group) => self.lanes.choose(database, group),
            LaneCommand::Lend(database, lane) => {
                let head = self.head(database);
                let stint = Stint { lane, began: self.moment(), epoch: head.epoch, after: head.last };
                if head.check_writer(head.epoch).is_ok() && self.lanes.place_of(database) == Some(lane) {
                    self.lanes.stints.entry(database).or_insert(stint);
                }
            }
            LaneCommand::Return(database, began, Stretch { previous, records }) => {
                if self.lanes.is_current(database, began) {
                    self.extend(database, previous, records);
                    self.lanes.stints.remove(&database);
                }
            }
            LaneCommand::Ship(Shipment { parcel, extents }) => {
                let is_accepted = self.lanes.accept(parcel);
                for (database, began, extent) in extents {
                    if is_accepted && self.lanes.is_current(database, began) {
                        self.extend_by_parcel(database, extent);
                    }
                }
            }
        }
    }

    /// With the number of the lane's next parcel. `None` if it is closed.
    pub(super) fn accounts_of(&self, lane: Uuid) -> Option<(Accounts, u64)> {
        let (_, last_parcel) = self.lanes.open.get(&self.lanes.number_of(lane)?)?;
        let account = |(database, stint)| {
            let received = self.head(database).last;
            Account { database, stint, received, takes_parcels: self.unarchived_after(database) == received }
        };
        let open = self.lanes.stints().filter(|(_, stint)| stint.lane == lane).map(account).collect();
        Some((Accounts { as_of: self.moment(), open }, last_parcel + 1))
    }
}
