//! Sends a process's appends, to each group one batch at a time: whatever is queued while one is on its way is the next.
//!
//! All of a writer's waiting appends are in one queue, in order. It changes queues only when a group has just refused
//! it, and so has none on their way. The first group names its lane, and a lane sends it back to the first.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::sync::mpsc;

use super::client::Shared;
use super::*;
use crate::appender::{Batches, Queued};

type Writer = (DatabaseId, Epoch);

struct Dispatcher {
    client: Arc<Shared>,
    /// By lane, with `None` for the first group.
    lines: BTreeMap<Option<Uuid>, Line>,
    /// Any other writer is sent to the first group.
    routes: BTreeMap<Writer, Route>,
    under_way: FuturesUnordered<BoxFuture<'static, Event>>,
}

#[derive(Default)]
struct Line {
    waiting: Batches,
    is_busy: bool,
    courier: Option<Arc<Courier>>,
}

enum Route {
    Lane(Stint),
    /// These wait until the first group has the stream back.
    Returning(Vec<Queued>),
}

enum Event {
    Answered(Option<Uuid>, Vec<Queued>, Reply<Outcomes>),
    Returned(Writer),
}

pub(super) async fn append_forever(client: Arc<Shared>, mut queue: mpsc::UnboundedReceiver<Queued>) {
    let mut dispatcher =
        Dispatcher { client, lines: BTreeMap::new(), routes: BTreeMap::new(), under_way: FuturesUnordered::new() };
    loop {
        tokio::select! {
            biased;
            Some(event) = dispatcher.under_way.next() => dispatcher.note(event),
            queued = queue.recv() => match queued {
                Some(queued) => dispatcher.route(queued),
                None => return,
            },
        }
        std::iter::from_fn(|| queue.try_recv().ok()).for_each(|queued| dispatcher.route(queued));
        dispatcher.send();
    }
}

impl Dispatcher {
    fn route(&mut self, queued: Queued) {
        let stint = match self.routes.get_mut(&writer_of(&queued)) {
            Some(Route::Returning(parked)) => return parked.push(queued),
            Some(Route::Lane(stint)) => Some(*stint),
            None => None,
        };
        self.lines.entry(stint.map(|stint| stint.lane)).or_default().waiting.arrived.push(Queued { stint, ..queued });
    }

    fn send(&mut self) {
        for (&lane, line) in self.lines.iter_mut().filter(|(_, line)| !line.is_busy && !line.waiting.is_empty()) {
            let (client, batch) = (self.client.clone(), line.waiting.take());
            let new = |lane| Arc::new(Courier::new(client.directory(), lane));
            let courier = lane.map(|lane| line.courier.get_or_insert_with(|| new(lane)).clone());
            let sending = async move {
                let reply = match courier {
                    Some(courier) => send_to_lane(&client, &courier, &batch).await,
                    None => {
                        let appends = batch.iter().map(|queued| queued.append.clone()).collect();
                        client.call_on(|leader| &leader.appends, APPEND, appends).await
                    }
                };
                Event::Answered(lane, batch, reply)
            };
            line.is_busy = true;
            self.under_way.push(sending.boxed());
        }
    }

    fn note(&mut self, event: Event) {
        match event {
            Event::Answered(lane, batch, reply) => self.note_reply(lane, batch, reply),
            Event::Returned(writer) => {
                let Some(Route::Returning(parked)) = self.routes.remove(&writer) else { unreachable!() };
                parked.into_iter().for_each(|queued| self.route(queued));
                let (_, lanes) = &*self.client.news.lanes.borrow();
                let is_open = |lane: &Option<Uuid>| lane.is_none_or(|lane| lanes.contains(&lane));
                self.lines.retain(|lane, line| is_open(lane) || line.is_busy || !line.waiting.is_empty());
            }
        }
    }

    fn note_reply(&mut self, lane: Option<Uuid>, batch: Vec<Queued>, Reply { outcome, is_repeated }: Reply<Outcomes>) {
        let outcomes = outcome.unwrap_or_else(|error| vec![Err(error); batch.len()]);
        let (mut moved, mut refused) = (BTreeSet::new(), Vec::new());
        for (mut queued, outcome) in batch.into_iter().zip(outcomes) {
            let writer = writer_of(&queued);
            queued.is_repeated |= is_repeated;
            if let Err(LogError::Elsewhere(place)) = outcome
                && moved.insert(writer)
            {
                self.redirect(writer, queued.stint, place);
            }
            if moved.contains(&writer) {
                // Whatever was said of it, it must follow the one that was refused.
                queued.is_repeated |= outcome.is_ok();
                refused.push(queued);
            } else {
                // A refusal of the second attempt says nothing of the first.
                let unknown = |error: LogError| LogError::Unavailable(error.to_string());
                queued.reply.send(if queued.is_repeated { outcome.map_err(unknown) } else { outcome }).ok();
            }
        }
        let line = self.lines.get_mut(&lane).expect("a busy line is kept");
        line.is_busy = false;
        if !moved.is_empty() {
            let (following, staying) =
                line.waiting.take_all().into_iter().partition(|queued| moved.contains(&writer_of(queued)));
            line.waiting.arrived = staying;
            refused.into_iter().chain::<Vec<_>>(following).for_each(|queued| self.route(queued));
        }
    }

    /// `None` is the first group.
    fn redirect(&mut self, writer @ (database, _): Writer, from: Option<Stint>, to: Option<Stint>) {
        if let Some(stint) = from {
            let client = self.client.clone();
            let finishing = async move {
                // If this fails, the first group names the lane again.
                client.call(FINISH_STINT, (database, stint)).await.ok();
                Event::Returned(writer)
            };
            self.under_way.push(finishing.boxed());
            self.routes.insert(writer, Route::Returning(Vec::new()));
        } else {
            // The first group would refuse the database's earlier writers anyway.
            let earlier = (database, Epoch::default())..writer;
            self.routes.extract_if(earlier, |_, route| matches!(route, Route::Lane(_))).for_each(drop);
            self.routes.insert(writer, Route::Lane(to.expect("the first group names the lane")));
        }
    }
}

/// A writer that was idle may only now learn that its lane has been closed, and has nobody left to answer.
async fn send_to_lane(client: &Shared, courier: &Courier, batch: &[Queued]) -> Reply<Outcomes> {
    let addressed = |queued: &Queued| (queued.append.clone(), queued.stint.expect("it was routed to a lane"));
    let appends: Vec<_> = batch.iter().map(addressed).collect();
    let closure = client.news.closure(appends[0].1);
    tokio::select! {
        biased;
        reply = courier.deliver(APPEND_IN_LANE, appends) => reply,
        () = closure => Reply { outcome: Err(LogError::Elsewhere(None)), is_repeated: true },
    }
}

fn writer_of(queued: &Queued) -> Writer {
    (queued.append.database, queued.append.epoch)
}
