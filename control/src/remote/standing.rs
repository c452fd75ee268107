//! A control service that is active while it holds control's seat, and stands by otherwise.
//!
//! Claiming control's stream fences the one before, so at most one can change anything. The lease is what keeps one that
//! was replaced from answering with old tenants.

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::extract::Request as HttpRequest;
use axum::response::{IntoResponse, Response};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tarn_http::Forwarder;
use tarn_platform::cluster::{Cluster, Holder, Miss, Seat, Seated};
use tarn_platform::log::Lease;
use tarn_platform::{Bases, Clock, Control, LogUpkeep};
use tower::ServiceExt;

use super::feed::Feed;
use super::*;
use crate::ControlService;

const POLL: Duration = Duration::from_millis(100);

pub struct Standing {
    cluster: Arc<Cluster>,
    forwarder: Forwarder,
    reign: Mutex<Option<Arc<Reign>>>,
    is_standing_by: AtomicBool,
}

struct Reign {
    feed: Feed,
    lease: Arc<Lease>,
    routes: axum::Router,
}

impl Standing {
    pub fn new(cluster: Arc<Cluster>) -> Arc<Self> {
        let forwarder = Forwarder::new(cluster.clone());
        Arc::new(Self { cluster, forwarder, reign: Mutex::default(), is_standing_by: AtomicBool::new(false) })
    }

    /// Runs for ever. Each time that this service becomes active, `prepare` makes its HTTP routes.
    pub async fn run<F, E: Display>(
        &self,
        log: Arc<dyn LogUpkeep>,
        bases: &dyn Bases,
        clock: Clock,
        prepare: impl Fn(Arc<ControlService>) -> F,
    ) where
        F: Future<Output = Result<axum::Router, E>>,
    {
        loop {
            let lease = log.lease();
            let open = async {
                let control = Arc::new(
                    ControlService::open(log.clone(), bases, clock.clone()).await.map_err(|error| error.to_string())?,
                );
                let routes = prepare(control.clone()).await.map_err(|error| format!("{error:#}"))?;
                Ok::<_, String>(Reign { feed: Feed::new(control).await, lease, routes })
            };
            match self.cluster.seats.take(Seat::Control).await {
                Ok(Seated::At(active)) => {
                    self.is_standing_by.store(true, Ordering::Relaxed);
                    self.cluster.seats.departure(active.id).await;
                    self.is_standing_by.store(false, Ordering::Relaxed);
                    continue;
                }
                Ok(Seated::Here) => match open.await {
                    Ok(reign) => self.reign_until_replaced(Arc::new(reign)).await,
                    Err(error) => tracing::warn!(%error, "cannot load tenants and roles, and will try again"),
                },
                Err(_) => {}
            }
            tokio::time::sleep(POLL).await;
        }
    }

    pub fn is_active(&self) -> bool {
        self.reign().is_some()
    }

    /// `None` unless this service is active.
    pub fn control(&self) -> Option<Arc<ControlService>> {
        self.reign().map(|reign| reign.feed.control.clone())
    }

    pub fn trouble(&self) -> Option<String> {
        let is_ready = self.is_active() || self.is_standing_by.load(Ordering::Relaxed);
        (!is_ready).then(|| "no control service is active".to_owned())
    }

    /// Answers here, or has the active control service do it.
    pub async fn answer(&self, mut request: HttpRequest) -> Response {
        loop {
            if let Some(reign) = self.reign() {
                let is_change = !request.method().is_safe();
                let response = reign.routes.clone().oneshot(request).await.into_response();
                if is_change {
                    reign.feed.settle().await;
                }
                return response;
            }
            match self.forwarder.forward_unless_here(request, || self.find_active()).await {
                Ok(response) => return response,
                Err(unsent) => request = unsent,
            }
        }
    }

    pub fn add_routes(self: &Arc<Self>, router: &mut tarn_rpc::Router) {
        router.on(FOLLOW, self, async |standing: Arc<Self>, (id, has)| {
            Some(standing.reign()?.feed.follow(id, has).await)
        });
        self.on(router, ALLOCATE_OID, async |control, tenant| control.allocate_oid(tenant).await);
        self.on(router, CREATE_DATABASE, async |control, (tenant, new, by)| {
            control.create_database(tenant, new, by).await
        });
        self.on(router, CREATE_BRANCH, async |control, (tenant, branch, source, by)| {
            control.create_branch(tenant, branch, source, by).await
        });
        self.on(router, RESTORE, async |control, (tenant, oid, source, by)| {
            control.restore_database(tenant, oid, source, by).await
        });
        self.on(router, PURGE, async |control, (tenant, oid, by)| control.purge_database(tenant, oid, by).await);
        self.on(router, APPLY, async |control, (tenant, changes, by)| control.apply(tenant, changes, by).await);
        self.on(router, REPORT_USAGE, async |control, report| control.report_usage(report).await);
    }

    fn on<Q, A, F>(
        self: &Arc<Self>,
        router: &mut tarn_rpc::Router,
        method: Request<Q, A>,
        change: impl Fn(Arc<ControlService>, Q) -> F + Copy + Send + Sync + 'static,
    ) where
        Q: DeserializeOwned + Send + 'static,
        A: Serialize + Send + 'static,
        F: Future<Output = Result<A, ControlError>> + Send + 'static,
    {
        router.on(method, self, move |standing: Arc<Self>, request| async move {
            let reign = standing.reign()?;
            let outcome = change(reign.feed.control.clone(), request).await;
            let revision = reign.feed.settle().await;
            Some(outcome.map(|answer| (answer, revision)))
        });
    }

    fn reign(&self) -> Option<Arc<Reign>> {
        self.reign.lock().clone().filter(|reign| reign.lease.is_valid())
    }

    /// Or until a write's outcome is unknown, after which only loading the stream again tells what it holds.
    async fn reign_until_replaced(&self, reign: Arc<Reign>) {
        tracing::info!("this control service is active");
        *self.reign.lock() = Some(reign.clone());
        let has_failed = || reign.feed.control.0.writer.try_lock().is_ok_and(|writer| writer.stream.has_failed());
        while !reign.lease.is_lost() && !has_failed() {
            tokio::time::sleep(POLL).await;
        }
        self.reign.lock().take();
    }

    /// `None` is this one.
    async fn find_active(&self) -> Result<Option<Holder>, Miss> {
        match self.cluster.seats.take(Seat::Control).await? {
            Seated::At(active) => Ok(Some(active)),
            Seated::Here if self.is_active() => Ok(None),
            Seated::Here => Err(Miss::NotNow("the control service is starting".into())),
        }
    }
}
