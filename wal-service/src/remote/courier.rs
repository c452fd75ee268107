//! Calls to whichever replica leads a group. It looks for that only when a call is refused or slow.

use std::sync::Arc;

use futures::future::select_ok;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tarn_rpc::{Client, Dialer};
use tokio::sync::watch;
use tokio::time::Instant;

use super::*;

/// How the log's processes are reached.
#[derive(Clone)]
pub struct Directory {
    pub dialer: Dialer,
    /// Where they may be.
    pub addresses: watch::Receiver<Vec<String>>,
}

pub(crate) struct Courier {
    directory: Directory,
    group: Uuid,
    leader: Mutex<Option<Arc<Leader>>>,
    /// Locked during a search, so that many calls share one.
    search: tokio::sync::Mutex<Search>,
}

struct Leader {
    /// Apart from the calls, so that a long message does not look like silence.
    probes: Client,
    calls: Client,
}

#[derive(Default)]
struct Search {
    ended_at: Option<Instant>,
    /// Since when none has found a leader.
    failing_since: Option<Instant>,
}

impl Directory {
    /// `None` stands for a first group.
    pub(super) async fn find_leader(&self, group: Option<Uuid>) -> Result<Client, String> {
        let addresses = self.addresses.borrow().clone();
        if addresses.is_empty() {
            return Err("control has named no replica".into());
        }
        let ask = async |client: Client| probe(&client, group).await.map(|()| client);
        let probes: Vec<_> = addresses.iter().map(|address| Box::pin(ask(self.dialer.client(address)))).collect();
        select_ok(probes).await.map(|(found, _)| found)
    }
}

impl Courier {
    pub(crate) fn new(directory: Directory, group: Uuid) -> Self {
        Self { directory, group, leader: Mutex::default(), search: Default::default() }
    }

    pub(crate) async fn call<Q, A>(&self, method: ToGroup<Q, A>, request: Q) -> Result<A, LogError>
    where
        Q: Serialize,
        A: DeserializeOwned,
    {
        self.deliver(method, request).await.outcome
    }

    pub(super) async fn deliver<Q, A>(&self, method: ToGroup<Q, A>, request: Q) -> Reply<A>
    where
        Q: Serialize,
        A: DeserializeOwned,
    {
        let (request, mut deadline, mut is_repeated) = ((self.group, request), Instant::now() + PATIENCE, false);
        while Instant::now() < deadline {
            let known = self.leader.lock().clone();
            if let Some(leader) = &known {
                let sent_at = Instant::now();
                let answer = tokio::select! {
                    biased;
                    answer = leader.calls.call(method, &request) => answer,
                    () = self.departure(&known) => Ok(Err(Refusal::NotLeader)),
                };
                // Only the time between leaders counts.
                deadline += sent_at.elapsed();
                match answer.into() {
                    Attempt::Done(outcome) => return Reply { outcome, is_repeated },
                    Attempt::Again => continue,
                    Attempt::Missed { may_have_acted } => is_repeated |= may_have_acted,
                }
            }
            self.search(Duration::ZERO).await;
            if self.is_still(&known) {
                tokio::time::sleep(RETRY_DELAY).await;
            }
        }
        Reply { outcome: Err(LogError::Unavailable("one of its groups has no leader".into())), is_repeated }
    }

    /// Resolves once that is no longer taken to lead.
    async fn departure(&self, known: &Option<Arc<Leader>>) {
        let mut is_answering = true;
        while self.is_still(known) {
            let pause = if is_answering { ANSWER_TIME } else { RETRY_DELAY };
            tokio::time::sleep(pause).await;
            is_answering = self.search(pause).await;
        }
    }

    fn is_still(&self, known: &Option<Arc<Leader>>) -> bool {
        self.leader.lock().as_ref().map(Arc::as_ptr) == known.as_ref().map(Arc::as_ptr)
    }

    /// Returns whether there is a leader. A search that ended less than `age` before the call will do.
    async fn search(&self, age: Duration) -> bool {
        let asked_at = Instant::now();
        let mut search = self.search.lock().await;
        if search.ended_at.is_none_or(|ended_at| ended_at + age <= asked_at) {
            let is_found = self.find(search.failing_since.is_none()).await;
            let now = Instant::now();
            *search =
                Search { ended_at: Some(now), failing_since: search.failing_since.or(Some(now)).filter(|_| !is_found) };
        }
        if search.failing_since.is_some_and(|since| since.elapsed() >= LOYALTY) {
            self.leader.lock().take();
        }
        search.failing_since.is_none()
    }

    async fn find(&self, tries_known: bool) -> bool {
        let known = self.leader.lock().clone();
        if let Some(known) = known.as_ref().filter(|_| tries_known)
            && probe(&known.probes, Some(self.group)).await.is_ok()
        {
            return true;
        }
        let Ok(probes) = self.directory.find_leader(Some(self.group)).await else { return false };
        if known.is_none_or(|known| known.calls.address() != probes.address()) {
            let calls = self.directory.dialer.client(probes.address());
            *self.leader.lock() = Some(Arc::new(Leader { probes, calls }));
        }
        true
    }
}

async fn probe(client: &Client, group: Option<Uuid>) -> Result<(), String> {
    let answer = client.call_within(ANSWER_TIME, PROBE, &group).await.map_err(|error| error.to_string())?;
    answer.map_err(|_| format!("{} does not lead", client.address()))
}
