//! A helper's side: it builds the job's operators, and then only answers pulls until it is told to end.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use tarn_exec::analytics::{Berth, Step};
use tarn_sql::catalog::Catalog;
use tarn_sql::expr::Slot;
use tarn_types::{Error, Result};
use tokio::sync::{Notify, oneshot, watch};
use uuid::Uuid;

use super::order::{Account, Brief, Order, build, counters, step_meters};
use super::{Crew, Enlistment, POLL_TIME, SILENCE, Station, lost};
use crate::context::{Context, Terms};
use crate::steps::{Builder, Fed, Inputs};
use crate::table::Snapshot;

/// This node's share of a job that another leads.
pub(super) struct Part {
    crew: Arc<Crew>,
    builder: Builder,
    meters: Vec<Arc<AtomicU64>>,
    failure: watch::Sender<Option<Error>>,
    /// By the leader, or to end.
    called: Notify,
    is_cancelled: Arc<AtomicBool>,
}

impl Station {
    pub(super) async fn begin(self: Arc<Self>, order: Order) -> Result<()> {
        if order.build != build() {
            return Err(lost("it runs another release"));
        }
        let berth = self.fleet.admit(order.share.tenant, order.memory_bytes).ok_or_else(|| lost("it has no room"))?;
        let (station, (reply, outcome)) = (self.clone(), oneshot::channel());
        self.workshop.spawn(order.share, order.database, async move {
            match station.prepare(&order, &berth) {
                Ok((_enlistment, part, root, outputs)) => {
                    reply.send(Ok(())).ok();
                    tokio::select! {
                        () = part.work(&root, &outputs) => {}
                        () = part.dismissal() => {}
                    }
                }
                Err(error) => _ = reply.send(Err(lost(&error.message))),
            }
        });
        outcome.await.map_err(lost)?
    }

    fn prepare(self: &Arc<Self>, order: &Order, berth: &Berth) -> Result<(Enlistment, Arc<Part>, Step, Vec<Slot>)> {
        let (brief, root) = Brief::unpack(&order.brief)?;
        let terms = Terms {
            catalog: Catalog::of_types(brief.types, brief.types_version),
            formats: brief.formats,
            transaction_timestamp: brief.transaction_timestamp,
            threads: brief.threads,
            memory_bytes: berth.memory_bytes,
            temp_dir: berth.temp_dir.clone(),
            is_cancelled: Arc::default(),
        };
        let table = |outline| Arc::new(Snapshot::of(outline, &terms.catalog, &self.workshop.caches, order.share));
        let tables = brief.tables.into_iter().map(table).collect();
        let inputs = Arc::new(Inputs { tables, feeds: brief.feeds.into_iter().map(Fed::empty).collect() });
        let enlistment = self.enlist(order.id, &order.addresses, order.rank);
        let part = Arc::new(Part {
            crew: enlistment.crew.clone(),
            builder: Builder { context: Context::new(&terms, Some(enlistment.crew.clone()))?, inputs },
            meters: step_meters(&root),
            failure: watch::Sender::default(),
            called: Notify::new(),
            is_cancelled: terms.is_cancelled,
        });
        self.parts.lock().insert(order.id, part.clone());
        Ok((enlistment, part, root, brief.outputs))
    }

    pub(super) async fn watch(self: Arc<Self>, id: Uuid) -> Result<()> {
        let part = self.parts.lock().get(&id).cloned().ok_or_else(|| lost("it no longer knows the query"))?;
        part.called.notify_one();
        tokio::time::timeout(POLL_TIME, part.failure.subscribe().wait_for(Option::is_some)).await.ok();
        part.failure.borrow().clone().map_or(Ok(()), Err)
    }

    pub(super) fn end(&self, id: Uuid) -> Option<Account> {
        let part = self.parts.lock().remove(&id)?;
        part.is_cancelled.store(true, Ordering::Relaxed);
        part.called.notify_one();
        let readings = counters(&part.meters, &part.builder.inputs).map(|counter| counter.load(Ordering::Relaxed));
        Some(Account { counts: *part.crew.counts.lock(), readings: readings.collect() })
    }
}

impl Part {
    /// Never ends, as its outlets are still needed when it has built them.
    async fn work(&self, root: &Step, outputs: &[Slot]) {
        self.failure.send_replace(self.builder.build_root(root, outputs).await.err());
        std::future::pending().await
    }

    /// A leader that has died or frozen says nothing.
    async fn dismissal(&self) {
        while !self.is_cancelled.load(Ordering::Relaxed)
            && tokio::time::timeout(2 * SILENCE, self.called.notified()).await.is_ok()
        {}
        self.is_cancelled.store(true, Ordering::Relaxed);
    }
}
