//! Reaches whoever holds a seat, and waits out the moments when nobody does.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tarn_rpc::{Client, Dialer, Method, RpcError, Stream, Tunnel};
use tokio::time::Instant;

use super::{Holder, HolderId, Seat, Seats, Service, rendezvous_score};

/// Enough for a holder to drain or lose its lease while the log elects a leader.
const PATIENCE: Duration = Duration::from_secs(15);
const RETRY_DELAY: Duration = Duration::from_millis(50);

/// One process's view of the others.
pub struct Cluster {
    pub seats: Arc<dyn Seats>,
    pub dialer: Dialer,
    clients: Mutex<BTreeMap<HolderId, Arc<Client>>>,
}

/// How an attempt to have something done by a seat's holder failed.
#[derive(Debug, thiserror::Error)]
pub enum Miss {
    /// Nothing was done.
    #[error("{0}")]
    NotNow(String),
    /// It may have been done.
    #[error("{0}")]
    Unknown(String),
}

impl From<RpcError> for Miss {
    fn from(error: RpcError) -> Self {
        match error {
            RpcError::Unreachable { .. } => Self::NotNow(error.to_string()),
            RpcError::Lost { .. } => Self::Unknown(error.to_string()),
        }
    }
}

impl From<crate::log::LogError> for Miss {
    fn from(error: crate::log::LogError) -> Self {
        Self::NotNow(error.to_string())
    }
}

/// Repeats an attempt for as long as a failover may take.
pub async fn persist<T, F: Future<Output = Result<T, Miss>>>(mut attempt: impl FnMut() -> F) -> Result<T, Miss> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match attempt().await {
            Err(Miss::NotNow(_)) if Instant::now() < deadline => tokio::time::sleep(RETRY_DELAY).await,
            outcome => return outcome,
        }
    }
}

impl Cluster {
    pub fn new(seats: Arc<dyn Seats>, dialer: Dialer) -> Self {
        Self { seats, dialer, clients: Mutex::default() }
    }

    pub fn holders(&self, service: Service) -> Vec<Holder> {
        self.seats.holders().borrow().all.iter().filter(|holder| holder.service == service).cloned().collect()
    }

    /// The compute nodes that take a pool's tenants.
    pub fn members(&self, pool: &str) -> Vec<Holder> {
        let is_member = |holder: &&Holder| holder.pool.as_deref() == Some(pool);
        self.seats.holders().borrow().all.iter().filter(is_member).cloned().collect()
    }

    /// For a tenant without a seat, a compute node that will take it or assign it.
    pub async fn find(&self, seat: Seat) -> Result<Holder, Miss> {
        match (self.seats.holder_of(seat).await?, seat) {
            (Some(holder), _) => Ok(holder),
            (None, Seat::Control) => Err(Miss::NotNow("no control service is active".into())),
            (None, Seat::Tenant(tenant)) => self.pick_compute(tenant.0),
        }
    }

    pub fn pick_compute(&self, key: u64) -> Result<Holder, Miss> {
        let holders = self.holders(Service::Compute).into_iter();
        let best = holders.max_by_key(|holder| (holder.pool.is_some(), rendezvous_score(key, holder.id.0.index)));
        best.ok_or_else(|| Miss::NotNow("no compute node is running".into()))
    }

    /// The holder answers `None` if the seat is not its own, or not yet.
    pub async fn call_seat<Q, A>(&self, seat: Seat, method: Method<Q, Option<A>>, request: &Q) -> Result<A, Miss>
    where
        Q: Serialize,
        A: DeserializeOwned,
    {
        persist(|| async {
            let holder = self.find(seat).await?;
            let answer = self.call(&holder, method, request).await?;
            answer.ok_or_else(|| Miss::NotNow(format!("{} is not ready", holder.address)))
        })
        .await
    }

    /// A holder that is frozen or cut off answers nothing, so the wait ends when its lease does.
    pub async fn call<Q, A>(&self, holder: &Holder, method: Method<Q, A>, request: &Q) -> Result<A, Miss>
    where
        Q: Serialize,
        A: DeserializeOwned,
    {
        Ok(self.client(holder).call_until(self.seats.departure(holder.id), method, request).await?)
    }

    pub async fn tunnel<Q: Serialize>(&self, holder: &Holder, tunnel: Tunnel<Q>, with: &Q) -> Result<Stream, Miss> {
        tokio::select! {
            stream = self.dialer.tunnel(&holder.address, tunnel, with) => Ok(stream?),
            () = self.seats.departure(holder.id) => Err(Miss::NotNow(format!("{} has gone", holder.address))),
        }
    }

    fn client(&self, holder: &Holder) -> Arc<Client> {
        let (mut clients, holders) = (self.clients.lock(), self.seats.holders());
        clients.retain(|id, _| !holders.borrow().has_lost(*id));
        clients.entry(holder.id).or_insert_with(|| Arc::new(self.dialer.client(&holder.address))).clone()
    }
}
