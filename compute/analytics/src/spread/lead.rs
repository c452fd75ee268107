//! The leader's side: it picks the helpers, watches them, and starts again without those that it loses.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures::future::{join_all, try_join};
use tarn_exec::analytics::{Job, Step, Work};
use tarn_platform::cluster::{Service, rendezvous_score};
use tarn_rpc::Client;
use tarn_types::{Error, Result, Value, sqlstate};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use uuid::Uuid;

use super::crew::node_key;
use super::order::{Account, Brief, Order, build, counters, step_meters};
use super::{BEGIN, END, Enlistment, POLL_TIME, SILENCE, Station, WATCH, answered, lost};
use crate::context::{Context, Terms};
use crate::steps::Builder;
use crate::table::rows_in_files;
use crate::{Message, run};

/// The start of a result is held back, so that a job with a small one can be started again until its very end.
const HELD_BYTES: usize = 4 << 20;
/// What a batch counts for at least, as its rows may have no columns.
const MESSAGE_BYTES: usize = 1 << 10;

/// Dropping it dismisses the helpers.
struct Attempt {
    enlistment: Enlistment,
    is_dismissed: bool,
}

impl Station {
    /// Returns whether the job is done. If not, no row has been sent, and this node is to run it alone.
    pub(crate) async fn lead(
        self: &Arc<Self>,
        job: &Job,
        terms: &Terms,
        alone: &Builder,
        sender: &mpsc::Sender<Message>,
    ) -> Result<bool> {
        let mut addresses = self.choose_nodes(job);
        if addresses.len() < 2 || stored_rows(&job.root, alone, false) < job.spreading.min_rows.max(1) {
            return Ok(false);
        }
        let brief = Brief::pack(job, terms, &alone.inputs, self.salt)?;
        while addresses.len() > 1 {
            let (id, mut has_sent) = (Uuid::new_v4(), false);
            let mut attempt = Attempt { enlistment: self.enlist(id, &addresses, 0), is_dismissed: false };
            let context = Context::new(terms, Some(attempt.enlistment.crew.clone()))?;
            let order = Order {
                build: build(),
                id,
                addresses: addresses.clone(),
                rank: 0,
                share: job.share,
                database: job.database,
                memory_bytes: job.memory_bytes,
                brief: brief.clone(),
            };
            let builder = Builder { context, inputs: alone.inputs.clone() };
            let error = match attempt.run(job, &builder, order, sender, &mut has_sent).await {
                Ok(()) => {
                    attempt.report(job, &builder).await;
                    return Ok(true);
                }
                Err(error) if has_sent => return Err(error),
                Err(error) if error.state == sqlstate::CONNECTION_FAILURE => error,
                // Alone, a join that does not fit can still be sorted. A shuffle of skewed keys finds out too late.
                Err(error) if error.state == sqlstate::OUT_OF_MEMORY => error,
                Err(error) => return Err(error),
            };
            tracing::info!(cause = error.detail.as_deref().unwrap_or(&error.message), "starting a query again");
            job.report.iter().for_each(|report| report.lock().retries += 1);
            let (accounts, count) = (attempt.dismiss().await, addresses.len());
            let mut has_answered = [true].into_iter().chain(accounts.iter().map(Option::is_some));
            addresses.retain(|_| has_answered.next() == Some(true));
            if addresses.len() == count {
                break;
            }
        }
        Ok(false)
    }

    /// This one first. A tenant gets the same others each time.
    fn choose_nodes(&self, job: &Job) -> Vec<String> {
        let (cluster, tenant) = (self.fleet.cluster(), job.share.tenant);
        let own = cluster.holders(Service::Compute).into_iter().find(|node| Some(node.id) == cluster.seats.id());
        let Some(own) = own.map(|node| node.address) else { return Vec::new() };
        let mut others: Vec<_> =
            cluster.members(&self.fleet.pool_of(tenant)).into_iter().map(|node| node.address).collect();
        others.retain(|address| *address != own);
        others.sort_by_key(|address| rendezvous_score(tenant.0, node_key(address)));
        // A node that has restarted is listed twice until its old lease runs out.
        others.dedup();
        [own].into_iter().chain(others).take(job.spreading.max_nodes).collect()
    }
}

/// Those in Parquet that a step will read. `may_stop` says that a limit may need only its first rows.
fn stored_rows(step: &Step, builder: &Builder, may_stop: bool) -> u64 {
    let may_stop = match &*step.work {
        Work::Scan { conditions, .. } if may_stop && conditions.is_empty() => return 0,
        Work::Scan { table, conditions } => {
            return rows_in_files(&builder.inputs.tables[*table], conditions, &builder.context).unwrap_or(0);
        }
        Work::Limit { count, .. } => may_stop || count.is_some(),
        Work::Project { .. } | Work::Append(_) => may_stop,
        _ => false,
    };
    step.inputs().into_iter().map(|input| stored_rows(input, builder, may_stop)).sum()
}

impl Attempt {
    async fn run(
        &self,
        job: &Job,
        builder: &Builder,
        order: Order,
        sender: &mpsc::Sender<Message>,
        has_sent: &mut bool,
    ) -> Result<()> {
        let Enlistment { station, crew } = &self.enlistment;
        let begin = |rank: usize| {
            let order = Order { rank, ..order.clone() };
            async move { crew.nodes[rank].call_within(SILENCE, BEGIN, &order).await }
        };
        // All are awaited, so that a helper which is only slower than another's refusal is not taken for lost.
        join_all(crew.others().map(begin).collect::<Vec<_>>()).await.into_iter().try_for_each(answered)?;
        let mut watches = JoinSet::new();
        crew.others().for_each(|rank| _ = watches.spawn_on(watch(crew.nodes[rank].clone(), crew.id), &station.runtime));
        // The attempt's tasks may outlive it for a moment, so they must not reach the statement by themselves.
        let (relay, mut messages) = mpsc::channel::<Message>(1);
        let pass_on = async {
            let (mut held, mut bytes) = (Vec::new(), 0);
            while let Some(message) = messages.recv().await {
                let values = message.iter().flatten().flat_map(|rows| &rows.values);
                bytes += values.map(|value| size_of::<Value>() + value.heap_bytes()).sum::<usize>().max(MESSAGE_BYTES);
                held.push(message);
                if bytes > HELD_BYTES {
                    *has_sent = true;
                    send_all(&mut held, sender).await;
                }
            }
            Ok(held)
        };
        let ((), mut held) = tokio::select! {
            biased;
            outcome = try_join(run(builder, &job.root, &job.outputs, relay), pass_on) => outcome?,
            Some(failure) = watches.join_next() => return Err(failure.unwrap_or_else(lost)),
        };
        send_all(&mut held, sender).await;
        Ok(())
    }

    /// An account from each helper that was still at work.
    fn dismiss(&mut self) -> impl Future<Output = Vec<Option<Account>>> + use<> {
        self.is_dismissed = true;
        let (crew, id) = (&self.enlistment.crew, self.enlistment.crew.id);
        let end =
            move |node: Arc<Client>| async move { node.call_within(2 * POLL_TIME, END, &id).await.ok().flatten() };
        join_all(crew.nodes[1..].iter().cloned().map(end).collect::<Vec<_>>())
    }

    async fn report(&mut self, job: &Job, builder: &Builder) {
        let Some(report) = &job.report else { return };
        let (accounts, crew, meters) = (self.dismiss().await, &self.enlistment.crew, step_meters(&job.root));
        for account in accounts.iter().flatten() {
            let pairs = counters(&meters, &builder.inputs).zip(&account.readings);
            pairs.for_each(|(counter, reading)| _ = counter.fetch_add(*reading, Ordering::Relaxed));
        }
        let (own, mut report) = (*crew.counts.lock(), report.lock());
        let theirs = accounts.iter().map(|account| account.as_ref().map(|account| account.counts).unwrap_or_default());
        let all: Vec<_> = [own].into_iter().chain(theirs).collect();
        report.nodes = crew
            .nodes
            .iter()
            .zip(&all)
            .map(|(node, counts)| (node.address().to_owned(), counts.scanned_rows))
            .collect();
        (report.broadcasts, report.shuffles) = (own.broadcasts, own.shuffles);
        report.sent_bytes = all.iter().map(|counts| counts.sent_bytes).sum();
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        if !self.is_dismissed {
            let dismissal = self.dismiss();
            self.enlistment.station.runtime.spawn(dismissal);
        }
    }
}

async fn send_all(messages: &mut Vec<Message>, sender: &mpsc::Sender<Message>) {
    for message in messages.drain(..) {
        sender.send(message).await.ok();
    }
}

/// Ends only when the helper fails.
async fn watch(helper: Arc<Client>, id: Uuid) -> Error {
    loop {
        if let Err(error) = answered(helper.call_within(SILENCE, WATCH, &id).await) {
            return error;
        }
    }
}
