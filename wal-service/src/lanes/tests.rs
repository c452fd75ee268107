//! The two state machines, with messages that come late or twice.

use tarn_format::{Item, RecordBuilder};
use tarn_platform::cluster::group::{Group, Roster};
use tarn_platform::log::{Append, LogError};

use super::*;
use crate::state::{Command, Life, Outcome, State};

const DATABASE: DatabaseId = DatabaseId(1);
const LANE: Uuid = Uuid::from_u128(2);

struct Groups {
    first: State,
    lane: Tails,
}

impl Groups {
    /// The database has a writer, and is to be in the lane.
    fn new() -> Self {
        let mut groups = Self { first: State::default(), lane: Tails::default() };
        let roster = Roster { group: Group { id: LANE, first: Uuid::nil() }, voters: Default::default() };
        groups.apply(Command::Claim(DATABASE, None)).unwrap();
        groups.order(LaneCommand::Open(2, roster));
        groups.order(LaneCommand::Choose(DATABASE, Some(2)));
        groups
    }

    fn apply(&mut self, command: Command) -> Outcome {
        self.first.applied_index += 1;
        self.first.apply(command)
    }

    fn order(&mut self, command: LaneCommand) {
        self.apply(Command::Lanes(command)).unwrap();
    }

    fn lend(&mut self) -> Stint {
        self.order(LaneCommand::Lend(DATABASE, LANE));
        self.first.lanes.stint(DATABASE).unwrap()
    }

    fn recall(&mut self, stint: Stint) {
        self.lane.apply(TailCommand::End(DATABASE, stint)).unwrap();
        self.order(LaneCommand::Return(DATABASE, stint.began, self.lane.held(DATABASE, stint)));
    }

    fn append(&self, lsn: u64) -> Append {
        let mut record = RecordBuilder::default();
        record.push(Item::Put { key: &[1; 16], value: &lsn.to_be_bytes() });
        let (epoch, records) = (self.first.head(DATABASE).epoch, vec![record.finish(0)]);
        Append { share: Default::default(), database: DATABASE, epoch, previous: Lsn(lsn - 1), records }
    }

    fn append_in_lane(&mut self, stint: Stint, lsn: u64) -> Result<(), LogError> {
        self.lane.apply(TailCommand::Append(stint, self.append(lsn)))
    }

    fn terms(&self) -> Terms {
        let (accounts, next_parcel) = self.first.accounts_of(LANE).unwrap();
        Terms { accounts, next_parcel, tenure: Duration::ZERO }
    }

    fn shipment(&self) -> Option<Shipment> {
        let terms = self.terms();
        shipper::wrap(LANE, &terms, shipper::cargo(&self.lane, &terms)).map(|(shipment, _)| shipment)
    }

    fn settle(&mut self) {
        self.lane.apply(TailCommand::Settle(self.terms().accounts)).unwrap();
    }

    fn last(&self) -> u64 {
        self.first.head(DATABASE).last.0
    }
}

#[test]
fn a_lent_stream_is_not_written_claimed_or_dropped_at_the_first_group() {
    let mut groups = Groups::new();
    let stint = groups.lend();
    let commands =
        [Command::Append(groups.append(1)), Command::Claim(DATABASE, None), Command::Retire(DATABASE, Life::Dropped)];
    for command in commands {
        assert_eq!(groups.apply(command), Err(LogError::Elsewhere(Some(stint))));
    }
    groups.order(LaneCommand::Close(LANE));
    assert_eq!(groups.first.lanes.number_of(LANE), Some(2), "a lane outlasts its stints");
    groups.recall(stint);
    groups.order(LaneCommand::Lend(DATABASE, LANE));
    groups.order(LaneCommand::Close(LANE));
    assert_eq!((groups.first.lanes.stint(DATABASE), groups.first.lanes.number_of(LANE)), (None, None));
}

#[test]
fn no_late_message_revives_a_stint() {
    let mut groups = Groups::new();
    let (unused, early_accounts) = (groups.lend(), groups.terms().accounts);
    groups.recall(unused);
    assert_eq!(groups.append_in_lane(unused, 1), Err(LogError::Elsewhere(None)));
    let current = groups.lend();
    groups.settle();
    groups.lane.apply(TailCommand::Settle(early_accounts)).unwrap();
    assert_eq!(groups.lane.all().count(), 1, "the old stint is forgotten");
    assert_eq!(groups.append_in_lane(unused, 1), Err(LogError::Elsewhere(None)));
    groups.recall(unused);
    assert_eq!((groups.append_in_lane(current, 1), groups.first.lanes.stint(DATABASE)), (Ok(()), Some(current)));
}

#[test]
fn each_record_reaches_the_first_group_once_by_parcel_or_by_recall() {
    let mut groups = Groups::new();
    let stint = groups.lend();
    [1, 2, 2].into_iter().for_each(|lsn| groups.append_in_lane(stint, lsn).unwrap());
    assert_eq!(groups.append_in_lane(stint, 4), Err(LogError::OutOfOrder { last: Lsn(2) }));
    let accepted = groups.shipment().unwrap();
    groups.append_in_lane(stint, 3).unwrap();
    let rival = groups.shipment().unwrap();
    assert!(groups.first.lanes.awaits(rival.parcel));
    [&accepted, &rival, &accepted].into_iter().for_each(|sent| groups.order(LaneCommand::Ship(sent.clone())));
    assert_eq!((groups.last(), groups.first.lanes.awaits(rival.parcel)), (2, false));

    groups.recall(stint);
    assert_eq!(groups.first.unarchived(DATABASE, Lsn(2)).collect::<Vec<_>>(), [&groups.append(3).records[0]]);
    groups.settle();
    assert_eq!((groups.last(), groups.lane.cost_bytes()), (3, 0));

    let stint = groups.lend();
    [3, 4].into_iter().for_each(|lsn| groups.append_in_lane(stint, lsn).unwrap());
    assert!(groups.shipment().is_none(), "the first group has to archive its own record first");
}
