//! Passes a request on to the process that can answer it, through a tunnel between the services.
//!
//! The other process checks the client's credentials itself. The tunnel vouches only for the client's address, and for
//! a pass if control has given one.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use futures::TryFutureExt;
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tarn_platform::cluster::{Cluster, Holder, HolderId, Miss, persist};
use tarn_rpc::{Stream, Tunnel};

use crate::{ApiError, Peer, listener};

const HTTP: Tunnel<()> = Tunnel::new("http.1");
/// The request's [`Peer`], as JSON in Base64. Only a tunnel's is ever read, and the sender replaces any from the client.
const PEER: &str = "tarn-peer";
const MAX_IDLE_TUNNELS: usize = 64;

pub struct Forwarder {
    cluster: Arc<Cluster>,
    idle: Arc<Mutex<BTreeMap<HolderId, Vec<SendRequest<Body>>>>>,
}

/// Answers the requests that other processes pass on.
pub fn answer_forwarded(router: &mut tarn_rpc::Router, routes: &Router) {
    router.on_tunnel(HTTP, routes, async |routes, (), stream: Stream| {
        let peer = |request: &Request<Incoming>| {
            let (addresses, pass) = serde_json::from_slice(&BASE64.decode(request.headers().get(PEER)?).ok()?).ok()?;
            Some(Peer::forwarded(addresses, pass))
        };
        listener::answer(stream, routes, peer).await.ok();
    });
}

impl Forwarder {
    pub fn new(cluster: Arc<Cluster>) -> Self {
        Self { cluster, idle: Arc::default() }
    }

    /// `find` is asked again for as long as the request has reached nobody.
    pub async fn forward<F>(&self, request: Request, find: impl Fn() -> F) -> Response
    where
        F: Future<Output = Result<Holder, Miss>>,
    {
        let forwarded = self.forward_unless_here(request, || find().map_ok(Some)).await;
        forwarded.unwrap_or_else(|_| unreachable!("it is never for this process"))
    }

    /// If `find` gives `None`, the request is for this process, and is given back.
    pub async fn forward_unless_here<F>(&self, request: Request, find: impl Fn() -> F) -> Result<Response, Request>
    where
        F: Future<Output = Result<Option<Holder>, Miss>>,
    {
        let unsent = Mutex::new(Some(request));
        let attempt = || async {
            let Some(holder) = find().await? else { return Ok(None) };
            self.send(&holder, &unsent).await.map(Some)
        };
        match persist(attempt).await {
            Ok(Some(response)) => Ok(response),
            Ok(None) => Err(unsent.into_inner().expect("it has not been sent")),
            Err(Miss::NotNow(cause)) => Ok(unavailable("57P03", cause)),
            Err(Miss::Unknown(cause)) => Ok(unavailable("08007", format!("the outcome is unknown: {cause}"))),
        }
    }

    async fn send(&self, holder: &Holder, unsent: &Mutex<Option<Request>>) -> Result<Response, Miss> {
        let mut sender = self.connect(holder).await?;
        let mut request = unsent.lock().take().expect("it has not been sent");
        let Peer { addresses, pass, .. } = request.extensions().get().expect("the listener adds it");
        let peer = BASE64.encode(serde_json::to_vec(&(addresses, pass)).expect("plain data serialises"));
        request.headers_mut().insert(PEER, HeaderValue::try_from(peer).expect("Base64 is plain text"));
        let upgrade = request.extensions().get::<hyper::upgrade::OnUpgrade>().cloned();
        let place = request.extensions().get::<Peer>().cloned();
        let mut response = sender.try_send_request(request).await.map_err(|mut failure| {
            *unsent.lock() = failure.take_message();
            let cause = format!("lost contact with {}: {}", holder.address, failure.into_error());
            if unsent.lock().is_some() { Miss::NotNow(cause) } else { Miss::Unknown(cause) }
        })?;
        if let Some(near) = upgrade.filter(|_| response.status() == StatusCode::SWITCHING_PROTOCOLS) {
            let (far, cluster, id) = (hyper::upgrade::on(&mut response), self.cluster.clone(), holder.id);
            tokio::spawn(async move {
                let Ok((near, far)) = tokio::try_join!(near, far) else { return };
                let (mut near, mut far) = (TokioIo::new(near), TokioIo::new(far));
                tokio::select! {
                    _ = tokio::io::copy_bidirectional(&mut near, &mut far) => drop(place),
                    () = cluster.seats.departure(id) => {}
                }
            });
        } else {
            response.headers_mut().remove(header::CONNECTION);
            self.keep(holder.id, sender);
        }
        Ok(response.map(Body::new))
    }

    async fn connect(&self, holder: &Holder) -> Result<SendRequest<Body>, Miss> {
        if let Some(sender) = self.idle.lock().get_mut(&holder.id).and_then(Vec::pop).filter(SendRequest::is_ready) {
            return Ok(sender);
        }
        let stream = TokioIo::new(self.cluster.tunnel(holder, HTTP, &()).await?);
        let (sender, connection) = http1::handshake(stream).await.map_err(|error| Miss::NotNow(error.to_string()))?;
        let (cluster, id) = (self.cluster.clone(), holder.id);
        tokio::spawn(async move {
            tokio::select! {
                _ = connection.with_upgrades() => {}
                () = cluster.seats.departure(id) => {}
            }
        });
        Ok(sender)
    }

    /// Once the response has been read to its end.
    fn keep(&self, id: HolderId, mut sender: SendRequest<Body>) {
        let idle = self.idle.clone();
        tokio::spawn(async move {
            if sender.ready().await.is_ok() {
                let mut idle = idle.lock();
                idle.retain(|_, senders| senders.iter().any(SendRequest::is_ready));
                let senders = idle.entry(id).or_default();
                senders.retain(SendRequest::is_ready);
                senders.extend((senders.len() < MAX_IDLE_TUNNELS).then_some(sender));
            }
        });
    }
}

fn unavailable(sqlstate: &str, message: String) -> Response {
    ApiError::new(StatusCode::SERVICE_UNAVAILABLE, sqlstate, message).into_response()
}
