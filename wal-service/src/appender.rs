//! Group commit: whatever is queued when raft is free becomes one entry. There is no timer.
//!
//! When more is queued than an entry takes, tenants share its bytes by weight. Each tenant's appends stay in order.

use std::sync::Arc;

use tarn_platform::cluster::group::Stint;
use tarn_platform::fair::FairQueue;
use tarn_platform::log::{Append, LogError};
use tarn_platform::metrics;
use tokio::sync::{mpsc, oneshot};

use crate::lanes::TailCommand;
use crate::service::Node;
use crate::state::Command;

/// An entry ends with the append that takes it past this size.
const ENTRY_BYTES: usize = 8 << 20;
/// How much a tenant that has not been waiting may append ahead of those that have.
const CREDIT_BYTES: u64 = 1 << 20;
/// This much is archived without waiting for the interval.
const EAGER_ARCHIVE_BYTES: u64 = 16 << 20;

pub(crate) struct Queued {
    pub append: Append,
    /// If it is for a lane.
    pub stint: Option<Stint>,
    /// A client has sent it before, and cannot tell what came of that.
    pub is_repeated: bool,
    /// Dropped unanswered if the outcome is unknown.
    pub reply: oneshot::Sender<Result<(), LogError>>,
}

impl Queued {
    pub(crate) fn new(append: Append, stint: Option<Stint>) -> (Self, oneshot::Receiver<Result<(), LogError>>) {
        let (reply, outcome) = oneshot::channel();
        (Self { append, stint, is_repeated: false, reply }, outcome)
    }

    fn size_bytes(&self) -> usize {
        self.append.records.iter().map(|record| record.bytes().len()).sum()
    }
}

/// Cuts appends into entries.
pub(crate) struct Batches {
    pub arrived: Vec<Queued>,
    backlog: FairQueue<Queued>,
}

impl Default for Batches {
    fn default() -> Self {
        Self { arrived: Vec::new(), backlog: FairQueue::new(CREDIT_BYTES) }
    }
}

impl Batches {
    pub(crate) fn is_empty(&self) -> bool {
        self.arrived.is_empty() && self.backlog.is_empty()
    }

    pub(crate) fn take(&mut self) -> Vec<Queued> {
        fill_entry(std::mem::take(&mut self.arrived), &mut self.backlog)
    }

    /// Each tenant's are in order.
    pub(crate) fn take_all(&mut self) -> Vec<Queued> {
        std::iter::from_fn(|| self.backlog.pop()).chain(std::mem::take(&mut self.arrived)).collect()
    }
}

/// Returns one entry's worth. What does not fit stays in `backlog`.
fn fill_entry(arrived: Vec<Queued>, backlog: &mut FairQueue<Queued>) -> Vec<Queued> {
    if backlog.is_empty() && arrived.iter().map(Queued::size_bytes).sum::<usize>() <= ENTRY_BYTES {
        return arrived;
    }
    arrived.into_iter().for_each(|queued| backlog.push(queued.append.share.tenant, queued));
    let (mut entry, mut entry_bytes) = (Vec::new(), 0);
    while entry_bytes < ENTRY_BYTES
        && let Some(queued) = backlog.pop()
    {
        backlog.charge(queued.append.share, queued.size_bytes() as u64);
        entry_bytes += queued.size_bytes();
        entry.push(queued);
    }
    entry
}

pub(crate) async fn append_forever(node: Arc<Node>, mut queue: mpsc::UnboundedReceiver<Queued>) {
    let mut batches = Batches::default();
    while !batches.is_empty() || queue.recv_many(&mut batches.arrived, usize::MAX).await > 0 {
        wait_for_room(&node).await;
        batches.arrived.extend(std::iter::from_fn(|| queue.try_recv().ok()));
        let as_command = |Queued { append, stint, reply, .. }| {
            metrics::LOG_RECORDS.add(append.records.len() as u64);
            let command = match stint {
                Some(stint) => Command::Tails(TailCommand::Append(stint, append)),
                None => Command::Append(append),
            };
            (command, reply)
        };
        let (commands, replies): (_, Vec<_>) = batches.take().into_iter().map(as_command).unzip();
        let Ok((_, outcomes)) = node.propose_all(commands).await else { return };
        for (reply, outcome) in replies.into_iter().zip(outcomes) {
            reply.send(outcome.map(drop)).ok();
        }
        if node.streams.lock().state.unarchived_bytes >= EAGER_ARCHIVE_BYTES.min(node.limits.max_unarchived_bytes) {
            node.archive_wanted.notify_one();
        }
    }
}

async fn wait_for_room(node: &Node) {
    if node.obstacle().is_none() {
        return;
    }
    let (mut progressed, mut supply) = (node.progressed.subscribe(), node.supply.clone());
    while node.obstacle().is_some() {
        tokio::select! {
            biased;
            _ = progressed.changed() => {}
            Ok(()) = supply.changed() => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use tarn_format::{DatabaseId, Item, Lsn, RecordBuilder, TenantId};
    use tarn_platform::fair::{Priority, Share};

    use super::*;

    /// The tenant's appends go to two databases in turn.
    fn appends(tenant: u64, priority: Priority, count: u64, value_bytes: usize) -> Vec<Queued> {
        let mut record = RecordBuilder::default();
        record.push(Item::Put { key: &[1; 16], value: &vec![0; value_bytes] });
        let (record, share) = (record.finish(0), Share { tenant: TenantId(tenant), priority });
        let queued = |number: u64| {
            let (database, previous) = (DatabaseId(2 * tenant + number % 2), Lsn(number / 2));
            let append = Append { share, database, epoch: Default::default(), previous, records: vec![record.clone()] };
            Queued::new(append, None).0
        };
        (0..count).map(queued).collect()
    }

    #[test]
    fn a_full_entry_is_shared_by_weight_and_keeps_each_databases_order() {
        let mut backlog = FairQueue::new(CREDIT_BYTES);
        let mut arrived = appends(1, Priority::Bulk, 1000, 64 << 10);
        arrived.extend(appends(2, Priority::Standard, 4000, 16 << 10));
        let mut taken = fill_entry(arrived, &mut backlog);
        let bytes_of = |tenant| -> usize {
            taken.iter().filter(|queued| queued.append.share.tenant.0 == tenant).map(Queued::size_bytes).sum()
        };
        assert!(bytes_of(1).abs_diff(ENTRY_BYTES / 5) <= 64 << 10, "{} and {}", bytes_of(1), bytes_of(2));

        let next = fill_entry(appends(3, Priority::Bulk, 1, 100), &mut backlog);
        assert_eq!(next[0].append.share.tenant.0, 3, "a newcomer waits for no backlog");
        taken.extend(next);
        while !backlog.is_empty() {
            taken.extend(fill_entry(Vec::new(), &mut backlog));
        }
        let mut lasts = [Lsn(0); 8];
        for Queued { append, .. } in &taken {
            let last = &mut lasts[append.database.0 as usize];
            assert_eq!(std::mem::replace(last, last.next()), append.previous);
        }
        assert_eq!(taken.len(), 5001);
    }
}
