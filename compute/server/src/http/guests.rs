//! What code outside this crate needs to offer routes of its own, and to run SQL for them or in the background.

use std::rc::Rc;
use std::sync::Arc;

use axum::http::request::Parts;
use axum::{Router, middleware};
use tarn_exec::session::{Client, Login, Node, Session};
use tarn_format::{DatabaseId, TenantId};
use tarn_http::ApiError;
use tarn_platform::cluster::{Miss, persist};
use tarn_platform::fiber::{self, Interrupt};
use tarn_types::{Error, Result, err};
use tokio::sync::oneshot;

use super::caller::Caller;
use super::forward;
use super::visit::on_fiber;
use crate::Server;
use crate::pgwire::internal_error;
use crate::placement::{Place, Stay, moving};

fn unavailable(cause: impl std::fmt::Display) -> Error {
    err!(CANNOT_CONNECT_NOW, "this node cannot serve the tenant: {cause}").hint("Try again.")
}

impl Server {
    pub fn node(&self) -> &Arc<Node> {
        &self.0.node
    }

    /// Returns once a shutdown has begun.
    pub async fn stopping(&self) {
        self.0.draining.cancelled().await;
    }

    pub async fn authenticate(&self, request: &Parts) -> Result<Caller, ApiError> {
        Caller::of(&self.0, request).await
    }

    /// Has each request answered by the node that serves its tenant.
    pub fn at_owner<S: Clone + Send + Sync + 'static>(&self, routes: Router<S>) -> Router<S> {
        routes.route_layer(middleware::from_fn_with_state(self.0.clone(), forward::to_owner_without_staying))
    }

    /// It takes a tenant that nobody serves. `None` if that cannot be told just now.
    pub async fn serves(&self, tenant: TenantId) -> Option<bool> {
        if self.0.peers.is_none() {
            return Some(true);
        }
        self.0.locate(tenant).await.ok().map(|place| matches!(place, Place::Here(_)))
    }

    /// Keeps the tenant from moving until the result is dropped. Fails if another node serves it.
    pub async fn hold(&self, tenant: TenantId) -> Result<impl Send + use<>> {
        if self.0.peers.is_none() {
            return Ok(None::<Stay>);
        }
        let attempt = || async {
            match self.0.locate(tenant).await? {
                Place::Here(mut stay) => stay.start_work().then_some(Some(stay)).ok_or_else(moving),
                Place::At(_) => Ok(None),
            }
        };
        match persist(attempt).await {
            Ok(stay) => stay.map(Some).ok_or_else(|| unavailable("it has moved")),
            Err(Miss::NotNow(cause) | Miss::Unknown(cause)) => Err(unavailable(cause)),
        }
    }

    /// The chunks of blobs that a stream needs, be it live or sealed.
    pub async fn blob_chunks_of(&self, tenant: TenantId, stream: DatabaseId) -> Result<Vec<[u8; 32]>> {
        let (reply, outcome) = oneshot::channel();
        self.0.on_a_core(async move |shared, _| {
            let read = move || shared.node.blob_chunks_of(tenant, stream);
            reply.send(on_fiber(&Arc::default(), std::future::pending(), read).await.flatten()).ok();
        });
        outcome.await.unwrap_or_else(|_| Err(unavailable("it is shutting down")))
    }

    /// Runs `work` on a core, in a session of its own. Dropping the future stops it and rolls back what is open.
    pub async fn in_session<C: Client + Default + 'static, T: Send + 'static>(
        &self,
        login: Login,
        work: impl FnOnce(&Session, &C) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (stay, (mut reply, outcome)) = (self.hold(login.tenant).await?, oneshot::channel());
        self.0.on_a_core(async move |shared, _| {
            let (interrupt, client, node) = (Arc::<Interrupt>::default(), Rc::<C>::default(), shared.node.clone());
            let (flag, listener) = (interrupt.clone(), client.clone());
            let opened = on_fiber(&interrupt, reply.closed(), move || Session::open(node, login, flag, listener));
            let outcome = match opened.await.flatten() {
                Ok(session) => {
                    let visitor = session.clone();
                    let visit = on_fiber(&interrupt, reply.closed(), move || {
                        let outcome = fiber::catch(|| work(&visitor, &client)).map_err(internal_error).flatten();
                        if outcome.is_err() {
                            visitor.abort();
                        }
                        visitor.close();
                        outcome
                    });
                    session.meter().measure_polls(visit).await.flatten()
                }
                Err(error) => Err(error),
            };
            drop(stay);
            reply.send(outcome).ok();
        });
        outcome.await.unwrap_or_else(|_| Err(unavailable("it is shutting down")))
    }
}
