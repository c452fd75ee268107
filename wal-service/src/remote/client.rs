//! A process's connection to the log's first group: it finds the leader, keeps the lease, and repeats what a failover
//! cut short.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tarn_platform::Clock;
use tarn_platform::log::Lease;
use tarn_rpc::{Client, Dialer};
use tokio::runtime::Handle;
use tokio::sync::{Notify, mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::appends::append_forever;
use super::news::{News, follow_forever};
use super::*;
use crate::appender::Queued;

/// How long a holder trusts a renewal. The rest of [`LEASE`] allows for clocks that run at different speeds.
const TRUSTED: Duration = Duration::from_millis(LEASE.as_millis() as u64 * 9 / 10);
const RENEWAL_INTERVAL: Duration = Duration::from_millis(300);
const ENROL_TIME: Duration = Duration::from_secs(3);

pub struct ClientSetup {
    pub service: Service,
    /// Where the other services reach this process.
    pub address: String,
    /// Where the log's replicas may be.
    pub replicas: watch::Receiver<Vec<String>>,
    pub dialer: Dialer,
    pub clock: Clock,
    /// Runs renewals and appends, which must never wait behind a query.
    pub prompt: Handle,
}

/// Dropping it lets the lease run out, as a crash would.
pub struct LogClient {
    pub(super) shared: Arc<Shared>,
    /// Unbounded, but each append has a transaction waiting for it.
    pub(super) appends: mpsc::UnboundedSender<Queued>,
    /// How many seats it has passed on. Locked during a pass, when what the log says of that seat may not last.
    pub(super) passes: tokio::sync::RwLock<u64>,
    tasks: Mutex<JoinSet<()>>,
}

pub(super) struct Shared {
    pub setup: ClientSetup,
    leader: watch::Sender<Option<Arc<Leader>>>,
    pub hold: watch::Sender<Hold>,
    pub writable: Mutex<Result<(), LogError>>,
    pub news: News,
    /// Asks for a renewal at once, which finds a new leader or an eviction.
    doubt: Notify,
}

/// One connection for each kind of request, so that none waits behind a long message of another kind.
pub(super) struct Leader {
    renewals: Client,
    pub appends: Client,
    pub others: Client,
}

/// One enrolment. After an eviction there is another, and nothing carries over.
pub(super) struct Hold {
    pub id: Option<HolderId>,
    pub lease: Arc<Lease>,
    pub seats: BTreeSet<Seat>,
}

impl LogClient {
    pub fn start(setup: ClientSetup) -> Self {
        let ((appends, queue), prompt, mut tasks) = (mpsc::unbounded_channel(), setup.prompt.clone(), JoinSet::new());
        let shared = Arc::new(Shared {
            hold: watch::Sender::new(Hold::new(&setup.clock)),
            setup,
            leader: watch::Sender::new(None),
            writable: Mutex::new(Ok(())),
            news: News::default(),
            doubt: Notify::new(),
        });
        tasks.spawn_on(shared.clone().renew_forever(), &prompt);
        tasks.spawn_on(append_forever(shared.clone(), queue), &prompt);
        tasks.spawn_on(follow_forever(shared.clone()), &prompt);
        Self { shared, appends, passes: Default::default(), tasks: Mutex::new(tasks) }
    }

    /// Why requests are waiting, if they are.
    pub fn trouble(&self) -> Option<String> {
        let hold = self.shared.hold.borrow();
        let has_news = hold.id.is_some_and(|id| self.shared.news.holders.borrow().as_of >= id.0);
        (!has_news || !hold.lease.is_valid()).then(|| "it has no lease from the log".to_owned())
    }

    /// Gives up every seat at once, so that nobody has to wait for the lease to run out.
    pub async fn leave(&self) {
        self.tasks.lock().abort_all();
        let (hold, leader) = (self.shared.hold.send_replace(Hold::new(&self.shared.setup.clock)), self.shared.leader());
        hold.lease.lose();
        if let Some((id, leader)) = hold.id.zip(leader) {
            leader.renewals.call_within(LEASE, LEAVE, &(id, ())).await.ok();
        }
    }
}

impl Hold {
    fn new(clock: &Clock) -> Self {
        Self { id: None, lease: Arc::new(Lease::new(clock.clone())), seats: BTreeSet::new() }
    }
}

impl Shared {
    pub(super) async fn call<Q, A>(&self, method: Request<Q, A>, request: Q) -> Result<A, LogError>
    where
        Q: Serialize,
        A: DeserializeOwned,
    {
        self.call_on(|leader| &leader.others, method, request).await.outcome
    }

    pub(super) async fn call_on<Q, A>(
        &self,
        line: fn(&Leader) -> &Client,
        method: Request<Q, A>,
        request: Q,
    ) -> Reply<A>
    where
        Q: Serialize,
        A: DeserializeOwned,
    {
        let (mut leaders, mut is_repeated) = (self.leader.subscribe(), false);
        let mut deadline = Instant::now() + PATIENCE;
        let no_leader = || Err(LogError::Unavailable("it has no leader".into()));
        // All attempts are made as one holder, so that nothing decided under one lease is done under the next.
        let Ok(holder) = tokio::time::timeout_at(deadline, self.enrolment()).await else {
            return Reply { outcome: no_leader(), is_repeated };
        };
        let request = (holder, request);
        loop {
            let found = tokio::time::timeout_at(deadline, leaders.wait_for(Option::is_some)).await;
            let Some(leader) = found.ok().and_then(|found| found.ok()?.clone()) else {
                return Reply { outcome: no_leader(), is_repeated };
            };
            let sent_at = Instant::now();
            let answer = tokio::select! {
                biased;
                answer = line(&leader).call(method, &request) => answer,
                _ = leaders.changed() => Ok(Err(Refusal::NotLeader)),
            };
            // Only the time between leaders counts.
            deadline += sent_at.elapsed();
            match answer.into() {
                Attempt::Done(outcome) => return Reply { outcome, is_repeated },
                Attempt::Again => continue,
                Attempt::Missed { may_have_acted } => is_repeated |= may_have_acted,
            }
            if Instant::now() >= deadline {
                return Reply { outcome: no_leader(), is_repeated };
            }
            self.doubt.notify_one();
            if !leaders.has_changed().unwrap_or(true) && self.leader().is_some_and(|now| Arc::ptr_eq(&now, &leader)) {
                tokio::time::timeout(RETRY_DELAY, leaders.changed()).await.ok();
            }
        }
    }

    async fn enrolment(&self) -> HolderId {
        let mut holds = self.hold.subscribe();
        let enrolled = holds.wait_for(|hold| hold.id.is_some()).await;
        enrolled.ok().and_then(|hold| hold.id).expect("the sender is ours")
    }

    fn leader(&self) -> Option<Arc<Leader>> {
        self.leader.borrow().clone()
    }

    async fn renew_forever(self: Arc<Self>) {
        let (mut heard_at, mut complaint) = (Instant::now(), None);
        loop {
            if let Some(leader) = self.leader()
                && self.renew(&leader.renewals).await
            {
                (heard_at, complaint) = (Instant::now(), None);
                tokio::time::timeout(RENEWAL_INTERVAL, self.doubt.notified()).await.ok();
                continue;
            }
            match self.directory().find_leader(None).await {
                Ok(found) if self.leader().is_none_or(|known| known.others.address() != found.address()) => {
                    let (address, dialer) = (found.address(), &self.setup.dialer);
                    let (appends, others) =
                        (dialer.on(self.setup.prompt.clone()).client(address), dialer.client(address));
                    self.leader.send_replace(Some(Arc::new(Leader { renewals: found, appends, others })));
                    heard_at = Instant::now();
                    continue;
                }
                Err(cause) if heard_at.elapsed() >= LOYALTY => {
                    self.leader.send_if_modified(|leader| leader.take().is_some());
                    if complaint.replace(cause.clone()).is_none() {
                        tracing::warn!("the log has no leader that this process can reach: {cause}");
                    }
                }
                Ok(_) | Err(_) => {}
            }
            tokio::time::sleep(RETRY_DELAY).await;
        }
    }

    /// Returns whether there is a lease now.
    async fn renew(&self, leader: &Client) -> bool {
        let ClientSetup { service, address, clock, .. } = &self.setup;
        if self.hold.borrow().id.is_none() {
            let Ok(Ok(id)) = leader.call_within(ENROL_TIME, ENROL, &(*service, address.clone())).await else {
                return false;
            };
            self.hold.send_modify(|hold| hold.id = Some(id));
        }
        let (id, lease) = (self.enrolment().await, self.hold.borrow().lease.clone());
        let sent_at = clock.monotonic();
        match leader.call_within(ANSWER_TIME, RENEW, &id).await {
            Ok(Ok(writable)) => {
                *self.writable.lock() = writable;
                lease.extend(sent_at + TRUSTED);
                return true;
            }
            Ok(Err(Refusal::Failed(LogError::Evicted))) => {
                tracing::warn!("this process was silent for too long and has lost its lease; it starts afresh");
                lease.lose();
                self.hold.send_replace(Hold::new(clock));
            }
            Ok(Err(_)) | Err(_) => {}
        }
        false
    }

    pub(super) fn directory(&self) -> Directory {
        Directory { dialer: self.setup.dialer.on(self.setup.prompt.clone()), addresses: self.setup.replicas.clone() }
    }
}
