//! The work of a lane's leader: it uploads its records, tells the first group, and forgets what that has taken.
//!
//! It has no heartbeat of its own. Each answer of the first group passes on what is left of the deployment's tenure.

use std::sync::Arc;

use tarn_format::{DatabaseId, Lsn, Record};
use tarn_platform::cluster::group::{Group, Stint};
use tarn_platform::history::Stretch;
use tarn_platform::log::LogError;
use tarn_platform::metrics;
use tokio::time::Instant;
use uuid::Uuid;

use super::{Account, Parcel, REPORT, Report, Shipment, TICKS_PER_ARCHIVE, TailCommand, Tails, Terms};
use crate::archive::{self, Object};
use crate::reading::take_bytes;
use crate::remote::{Courier, Directory};
use crate::service::{Node, TAIL_WAIT};
use crate::state::Command;
use crate::{StartError, tenure};

pub(crate) struct Shipper {
    node: Arc<Node>,
    lane: Uuid,
    first: Courier,
}

impl Shipper {
    /// Fails unless the first group knows the lane, and has the same bucket.
    pub(crate) async fn join(node: Arc<Node>, lane: Group, directory: &Directory) -> Result<Self, StartError> {
        let shipper = Self { node, lane: lane.id, first: Courier::new(directory.clone(), lane.first) };
        let incarnation = shipper.report(None).await?.accounts.as_of.incarnation;
        tenure::check_holder(&shipper.node.bucket, lane.first, incarnation).await?;
        Ok(shipper)
    }

    pub(crate) async fn ship_forever(self) {
        let (interval, mut is_failing) = (self.node.limits.archive_interval, false);
        let mut due_at = Instant::now();
        loop {
            let wanted = tokio::time::timeout(interval / TICKS_PER_ARCHIVE, self.node.archive_wanted.notified()).await;
            let began_at = Instant::now();
            let outcome = self.ship(wanted.is_ok() || began_at >= due_at).await;
            match &outcome {
                Ok(true) => due_at = began_at + interval,
                Ok(false) => {}
                Err(error) if !is_failing => tracing::warn!("one of the log's groups cannot be archived: {error}"),
                Err(_) => {}
            }
            is_failing = outcome.is_err();
            metrics::ARCHIVE_FAILURES.add(is_failing.into());
        }
    }

    /// Reports, and if a parcel is due, sends one. Returns whether that left nothing behind.
    async fn ship(&self, is_due: bool) -> Result<bool, LogError> {
        let terms = self.report(None).await?;
        if !is_due {
            return Ok(false);
        }
        let cargo = cargo(&self.node.streams.lock().state.tails, &terms);
        if let Some((shipment, bytes)) = wrap(self.lane, &terms, cargo) {
            let size_bytes = bytes.len() as u64;
            self.node.bucket.put(&shipment.parcel.path(), bytes.into()).await?;
            metrics::ARCHIVED_BYTES.add(size_bytes);
            self.report(Some(shipment)).await?;
        }
        Ok(terms.accounts.open.iter().all(|account| account.takes_parcels))
    }

    async fn report(&self, shipment: Option<Shipment>) -> Result<Terms, LogError> {
        let node = &self.node;
        let (sent_at, was_stalled) = (node.clock.monotonic(), node.obstacle().is_some());
        let terms = self.first.call(REPORT, Report { lane: self.lane, is_well: !was_stalled, shipment }).await?;
        let had_tenure = node.tenure.is_valid();
        node.tenure.extend(sent_at + terms.tenure);
        if !had_tenure {
            node.progressed.send_replace(());
        }
        if node.streams.lock().state.tails.gains_by(&terms.accounts) {
            node.propose(Command::Tails(TailCommand::Settle(terms.accounts.clone()))).await?;
        }
        Ok(terms)
    }
}

/// The records that the first group lacks and would take.
pub(super) fn cargo(tails: &Tails, terms: &Terms) -> Vec<(Account, Vec<Record>)> {
    let lacking = |account: &Account| {
        let records = tails.after(account.database, account.stint, account.received)?;
        (account.takes_parcels && !records.is_empty()).then(|| (*account, records.to_vec()))
    };
    terms.accounts.open.iter().filter_map(lacking).collect()
}

/// With the parcel's bytes.
pub(super) fn wrap(lane: Uuid, terms: &Terms, cargo: Vec<(Account, Vec<Record>)>) -> Option<(Shipment, Vec<u8>)> {
    let parcel = Parcel::new(terms.accounts.as_of.incarnation, lane, terms.next_parcel);
    let (mut bytes, mut extents) = (Vec::new(), Vec::new());
    for (Account { database, stint, received, .. }, records) in cargo {
        let packed = archive::pack(&mut bytes, Object::Parcel(parcel), received, &records);
        extents.extend(packed.into_iter().map(|extent| (database, stint.began, extent)));
    }
    (!extents.is_empty()).then_some((Shipment { parcel, extents }, bytes))
}

pub(crate) async fn end_stint(node: &Node, database: DatabaseId, stint: Stint) -> Result<Stretch, LogError> {
    node.propose(Command::Tails(TailCommand::End(database, stint))).await?;
    Ok(node.streams.lock().state.tails.held(database, stint))
}

pub(crate) async fn peek(
    node: &Node,
    database: DatabaseId,
    stint: Stint,
    after: Lsn,
    max_bytes: usize,
) -> (Vec<Record>, Lsn) {
    let growth = {
        let mut streams = node.streams.lock();
        (streams.state.tails.last(database, stint) <= after).then(|| streams.watch_tail(database))
    };
    if let Some(mut growth) = growth {
        tokio::time::timeout(TAIL_WAIT, growth.changed()).await.ok();
    }
    let tails = &node.streams.lock().state.tails;
    let records = tails.after(database, stint, after).unwrap_or_default().iter().cloned();
    (take_bytes(records, max_bytes, |record| record.bytes().len()).collect(), tails.last(database, stint))
}
