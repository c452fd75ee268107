//! The leader's side of each request.

use std::sync::Arc;

use futures::future::join_all;
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tarn_platform::{Log, LogUpkeep};
use tarn_rpc::Router;
use tokio::runtime::Handle;

use super::leases::{Leases, evict_forever};
use super::*;
use crate::lanes::{self, END_STINT, HURRY, Lender, PEEK, REPORT};
use crate::service::Node;
use crate::state::Command;
use crate::{Host, WalService, raft};

/// What a replica has only while it leads.
pub(crate) struct Term {
    pub service: WalService,
    /// These two have no work in a lane.
    leases: Arc<Mutex<Leases>>,
    lender: Arc<Lender>,
}

impl From<LogError> for Refusal {
    fn from(error: LogError) -> Self {
        Self::Failed(error)
    }
}

pub(crate) fn add_routes(host: &Arc<Host>, router: &mut Router) {
    let mut routes = Routes { host, router };
    routes.serve(PROBE, |group| *group, async |term, _| term.confirm().await);
    routes.in_group(APPEND_IN_LANE, async |term, appends| {
        term.append(appends.into_iter().map(|(append, stint)| (append, Some(stint)))).await
    });
    routes.in_group(REPORT, async |term, report| Ok(term.lender.answer(report).await?));
    routes
        .in_group(END_STINT, async |term, (database, stint)| Ok(lanes::end_stint(term.node(), database, stint).await?));
    routes.in_group(HURRY, async |term, ()| {
        term.node().archive_wanted.notify_one();
        Ok(())
    });
    routes.in_group(PEEK, async |term, (database, stint, after, max_bytes)| {
        Ok(lanes::peek(term.node(), database, stint, after, max_bytes).await)
    });
    routes.on(FINISH_STINT, async |term, _, (database, stint)| Ok(term.lender.end(database, stint).await?));
    routes.on(GROUP_OF, async |term, _, database| term.confirm().await.map(|()| term.lender.group_of(database)));
    routes.on(PLACE, async |term, _, (database, group)| Ok(term.lender.place(database, group).await?));

    routes.open(ENROL, async |term, (service, address)| term.enrol(service, address).await);
    routes.open(RENEW, async |term, holder| term.renew(holder).await);
    routes.on(LEAVE, async |term, holder, ()| Ok(term.node().evict(holder).await?));
    routes.on(NEWS, async |term, _, (service, seen)| term.news(service, seen).await);
    routes.on(TAKE, async |term, holder, seat| term.take(seat, holder).await);
    routes.on(HOLDER_OF, async |term, _, seat| Ok(term.holder_of(seat)));
    routes.on(JOIN, async |term, holder, pool| term.order(Command::Join(holder, pool)).await);
    routes.on(ASSIGN, async |term, _, (seat, heir)| term.order(Command::Assign(seat, heir)).await);
    routes.on(PASS, async |term, holder, (seat, number, heir)| {
        term.order(Command::Pass { seat, holder, number, heir }).await
    });

    routes.on(CLAIM, async |term, holder, (database, seat)| {
        Ok(term.lender.when_here(database, || term.service.claim_for(database, Some((seat, holder)))).await?)
    });
    routes.on(APPEND, async |term, _, appends| term.append(appends.into_iter().map(|append| (append, None))).await);
    routes.on(READ, async |term, _, (database, after, max_bytes)| {
        term.confirm().await?;
        if after >= term.node().streams.lock().state.head(database).last {
            term.lender.recall(database).await?;
        }
        Ok(term.service.read(database, after, max_bytes).await?)
    });
    routes.on(PIN, async |term, holder, (database, epoch, in_use)| {
        Ok(term.service.set_pins(database, epoch, holder, in_use).await?)
    });
    routes.on(FOLLOW, async |term, holder, (database, reader)| {
        term.recall(database).await?;
        Ok(term.service.follow_for(database, (holder, reader)).await?)
    });
    routes.on(PIN_FOR_READER, async |term, holder, (database, reader, in_use)| {
        Ok(term.service.set_reader_pins(database, (holder, reader), in_use).await?)
    });
    routes.on(TAIL, async |term, _, (database, after, max_bytes)| {
        match term.lender.tail(database, after, max_bytes).await? {
            Some(from_lane) => Ok(from_lane),
            None => Ok(term.service.tail(database, after, max_bytes).await?),
        }
    });
    routes.on(CHECKPOINT, async |term, _, (database, through)| {
        briefly(term.lender.hurry(database, through)).await??;
        Ok(briefly(term.service.checkpoint(database, through)).await??)
    });
    routes.on(COMPACT, async |term, _, database| Ok(term.service.compact(database).await?));

    routes.on(NEXT_CHORE, async |term, holder, ()| {
        briefly(term.node().chores.next(|database| term.keeps(holder, database))).await
    });
    routes.on(PROGRESS, async |term, holder, database| {
        term.confirm().await?;
        if !term.keeps(holder, database) {
            return Err(LogError::Reassigned.into());
        }
        Ok(term.service.progress(database).await?)
    });
    routes.on(PUBLISH, async |term, _, (database, base)| Ok(term.service.publish(database, base).await?));
    routes.on(COLLECTED, async |term, _, (database, releases)| Ok(term.service.collected(database, releases).await?));
    routes.on(SET_WINDOW, async |term, _, (database, window)| Ok(term.service.set_window(database, window).await?));
    routes.on(FIND_COMMIT, async |term, _, (database, at_us)| {
        term.recall(database).await?;
        Ok(term.service.find_commit(database, at_us).await?)
    });
    routes.on(FORK, async |term, _, (branch, parent, through)| {
        term.recall(parent).await?;
        Ok(term.service.fork(branch, parent, through).await?)
    });
    routes.on(DETACH, async |term, _, branch| Ok(term.service.detach(branch).await?));
    routes.on(SEAL, async |term, _, database| {
        Ok(term.lender.when_here(database, || term.service.seal(database)).await?)
    });
    routes.on(ARCHIVE, async |term, _, ()| {
        term.confirm().await?;
        Ok(briefly(term.service.archive()).await??)
    });
    routes.on(DROP_STREAM, async |term, _, database| {
        Ok(term.lender.when_here(database, || term.service.drop_stream(database)).await?)
    });
    routes.on(ERASED, async |term, _, database| Ok(term.service.erased(database).await?));
}

impl Term {
    pub(crate) fn new(service: WalService, directory: Directory) -> Arc<Self> {
        let lender = Lender::new(service.node.clone(), directory);
        Arc::new(Self { service, leases: Arc::default(), lender })
    }

    pub(crate) fn begin_work_of_first_group(&self) {
        let (node, runtime) = (&self.service.node, Handle::current());
        node.halt.spawn_on(&runtime, evict_forever(node.clone(), self.leases.clone()));
        node.halt.spawn_on(&runtime, self.lender.clone().balance_forever());
    }

    fn node(&self) -> &Node {
        &self.service.node
    }

    async fn confirm(&self) -> Answer<()> {
        raft::confirm(&self.node().raft, self.node().leadership).await.map_err(|_| Refusal::NotLeader)
    }

    /// Afterwards the state has every commit of the database that was acknowledged before the call.
    async fn recall(&self, database: DatabaseId) -> Answer<()> {
        self.confirm().await?;
        Ok(self.lender.recall(database).await?)
    }

    async fn append(&self, appends: impl Iterator<Item = (Append, Option<Stint>)>) -> Answer<Outcomes> {
        let queued: Vec<_> = appends.map(|(append, stint)| self.service.queue(append, stint)).collect();
        let outcomes = join_all(queued).await;
        let is_unknown = outcomes.iter().any(|outcome| matches!(outcome, Err(LogError::Unavailable(_))));
        if is_unknown { Err(Refusal::NotLeader) } else { Ok(outcomes) }
    }

    /// A deposed leader knows nothing of later holders, so only one that a quorum follows may say that one is gone.
    async fn check_enrolled(&self, holder: HolderId) -> Answer<()> {
        let check = || self.node().streams.lock().state.holds.check_enrolled(holder);
        if check().is_err() {
            self.confirm().await?;
        }
        Ok(check()?)
    }

    async fn enrol(&self, service: Service, address: String) -> Answer<HolderId> {
        let (index, _) = self.node().propose_all(vec![Command::Enrol(service, address)]).await?;
        Ok(HolderId(Moment { index, ..self.node().streams.lock().state.moment() }))
    }

    async fn renew(&self, holder: HolderId) -> Answer<Result<(), LogError>> {
        self.leases.lock().renew(holder)?;
        self.confirm().await?;
        self.check_enrolled(holder).await?;
        Ok(self.service.check_writable())
    }

    async fn news(&self, service: Service, seen: Moment) -> Answer<Tidings> {
        let (now, mut news) = {
            let streams = self.node().streams.lock();
            (streams.state.moment(), streams.news.subscribe())
        };
        let after = if seen.incarnation == now.incarnation { seen.index } else { 0 };
        briefly(news.wait_for(|index| *index > after)).await?.ok();
        let streams = self.node().streams.lock();
        let holders = Holders { as_of: streams.state.moment(), all: streams.state.holds.holders().cloned().collect() };
        let lanes = streams.state.lanes.all().map(|(_, lane)| lane.roster.group.id).collect();
        Ok((
            holders,
            lanes,
            if service == Service::Compute { streams.statuses_changed_after(after) } else { Vec::new() },
        ))
    }

    async fn take(&self, seat: Seat, holder: HolderId) -> Answer<Holder> {
        if self.holder_of(seat).is_none() {
            self.node().propose(Command::Take(seat, holder)).await?;
        }
        self.holder_of(seat).ok_or(Refusal::Wait)
    }

    async fn order(&self, command: Command) -> Answer<()> {
        Ok(self.node().propose(command).await.map(drop)?)
    }

    fn holder_of(&self, seat: Seat) -> Option<Holder> {
        self.node().streams.lock().state.holds.holder_of(seat).cloned()
    }

    fn keeps(&self, holder: HolderId, database: DatabaseId) -> bool {
        self.node().streams.lock().state.holds.keeper_of(database) == Some(holder)
    }
}

async fn briefly<T>(work: impl Future<Output = T>) -> Answer<T> {
    tokio::time::timeout(LONGEST_WAIT, work).await.map_err(|_| Refusal::Wait)
}

struct Routes<'a> {
    host: &'a Arc<Host>,
    router: &'a mut Router,
}

impl Routes<'_> {
    fn on<Q, A, F>(
        &mut self,
        method: Request<Q, A>,
        handler: impl Fn(Arc<Term>, HolderId, Q) -> F + Copy + Send + Sync + 'static,
    ) where
        Q: DeserializeOwned + Send + 'static,
        A: Serialize + 'static,
        F: Future<Output = Answer<A>> + Send + 'static,
    {
        self.open(method, move |term, (holder, request)| async move {
            term.check_enrolled(holder).await?;
            handler(term, holder, request).await
        });
    }

    fn open<Q, A, F>(
        &mut self,
        method: Method<Q, Answer<A>>,
        handler: impl Fn(Arc<Term>, Q) -> F + Copy + Send + Sync + 'static,
    ) where
        Q: DeserializeOwned + Send + 'static,
        A: Serialize + 'static,
        F: Future<Output = Answer<A>> + Send + 'static,
    {
        self.serve(method, |_| None, handler);
    }

    fn in_group<Q, A, F>(
        &mut self,
        method: ToGroup<Q, A>,
        handler: impl Fn(Arc<Term>, Q) -> F + Copy + Send + Sync + 'static,
    ) where
        Q: DeserializeOwned + Send + 'static,
        A: Serialize + 'static,
        F: Future<Output = Answer<A>> + Send + 'static,
    {
        self.serve(method, |(group, _)| Some(*group), move |term, (_, request)| handler(term, request));
    }

    /// `addressee` gives the id of a request's group, or `None` for a first group.
    fn serve<Q, A, F>(
        &mut self,
        method: Method<Q, Answer<A>>,
        addressee: fn(&Q) -> Option<Uuid>,
        handler: impl Fn(Arc<Term>, Q) -> F + Copy + Send + Sync + 'static,
    ) where
        Q: DeserializeOwned + Send + 'static,
        A: Serialize + 'static,
        F: Future<Output = Answer<A>> + Send + 'static,
    {
        self.router.on(method, self.host, move |host: Arc<Host>, request| async move {
            let term = host.term_of(addressee(&request)).ok_or(Refusal::NotLeader)?;
            let halt = &term.node().halt;
            match halt.unless_raised(handler(term.clone(), request)).await {
                Err(_) => Err(Refusal::NotLeader),
                Ok(Err(Refusal::Failed(LogError::Unavailable(_)))) if halt.reason().is_some() => {
                    Err(Refusal::NotLeader)
                }
                Ok(answer) => answer,
            }
        });
    }
}
