//! Accepts HTTP connections: only so many, and none that stays silent for long.

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::Router;
use hyper::Request;
use hyper::body::{Body, Bytes, Frame, Incoming, SizeHint};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use serde::{Deserialize, Serialize};
use socket2::{SockRef, TcpKeepalive};
use tarn_format::TenantId;
use tarn_platform::control::Actor;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_rustls::TlsAcceptor;
use tower::ServiceExt;

/// How long a connection may take over a request's headers, or be idle between requests.
const HEADER_TIME: Duration = Duration::from_secs(75);
const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
/// How long the rest of a refused body is taken and thrown away.
const DISCARD_TIME: Duration = Duration::from_secs(5);
const MAX_HEADER_BYTES: usize = 64 << 10;
const ACCEPT_RETRY: Duration = Duration::from_millis(50);
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(60)).with_interval(Duration::from_secs(10));

/// An extension of every request. The connection counts as open while a copy lives, which covers a WebSocket.
#[derive(Clone)]
pub struct Peer {
    /// The client's address, and ours.
    pub addresses: (SocketAddr, SocketAddr),
    pub pass: Option<Pass>,
    /// A forwarded request has its place in the process that the client reached.
    _place: Option<Arc<OwnedSemaphorePermit>>,
}

/// Control's word that it has checked a request's credentials. Nothing that a client sends becomes one.
#[derive(Clone, Serialize, Deserialize)]
pub struct Pass {
    pub tenant: TenantId,
    pub actor: Actor,
    pub may_write: bool,
}

impl Peer {
    pub(crate) fn forwarded(addresses: (SocketAddr, SocketAddr), pass: Option<Pass>) -> Self {
        Self { addresses, pass, _place: None }
    }
}

/// Connections beyond `max_connections` wait in the listener's queue. With `tls`, plain HTTP is not spoken.
pub async fn serve(listener: TcpListener, router: Router, max_connections: usize, tls: Option<TlsAcceptor>) {
    let places = Arc::new(Semaphore::new(max_connections));
    while let Ok(place) = places.clone().acquire_owned().await {
        match listener.accept().await {
            Ok((socket, _)) => drop(tokio::spawn(converse(socket, router.clone(), place, tls.clone()))),
            Err(error) => {
                tracing::warn!(%error, "could not accept an HTTP connection");
                tokio::time::sleep(ACCEPT_RETRY).await;
            }
        }
    }
}

async fn converse(
    socket: TcpStream,
    router: Router,
    place: OwnedSemaphorePermit,
    tls: Option<TlsAcceptor>,
) -> io::Result<()> {
    socket.set_nodelay(true)?;
    SockRef::from(&socket).set_tcp_keepalive(&KEEPALIVE)?;
    let peer =
        Peer { addresses: (socket.peer_addr()?, socket.local_addr()?), pass: None, _place: Some(Arc::new(place)) };
    let peer = move |_: &Request<Incoming>| Some(peer.clone());
    match tls {
        Some(tls) => answer(tokio::time::timeout(HANDSHAKE_TIME, tls.accept(socket)).await??, router, peer).await,
        None => answer(socket, router, peer).await,
    }
}

/// When the client leaves, the future of its request is dropped.
pub(crate) async fn answer(
    socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    router: Router,
    peer: impl Fn(&Request<Incoming>) -> Option<Peer>,
) -> io::Result<()> {
    let service = hyper::service::service_fn(move |mut request: Request<Incoming>| {
        peer(&request).map(|peer| request.extensions_mut().insert(peer));
        router.clone().oneshot(request.map(|body| Drained(Some(body))))
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEADER_TIME).max_buf_size(MAX_HEADER_BYTES);
    builder.serve_connection(TokioIo::new(socket), service).with_upgrades().await.map_err(io::Error::other)
}

/// A body that is read to its end even if its handler does not. Many clients send all of it before they read, and
/// would otherwise see a broken pipe in place of the refusal.
struct Drained(Option<Incoming>);

impl Body for Drained {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        self.0.as_mut().map_or(Poll::Ready(None), |body| Pin::new(body).poll_frame(context))
    }

    fn size_hint(&self) -> SizeHint {
        self.0.as_ref().map(Body::size_hint).unwrap_or_default()
    }
}

impl Drop for Drained {
    fn drop(&mut self) {
        if let Some(mut body) = self.0.take().filter(|body| !body.is_end_stream()) {
            tokio::spawn(tokio::time::timeout(DISCARD_TIME, async move {
                while let Some(Ok(_)) = poll_fn(|context| Pin::new(&mut body).poll_frame(context)).await {}
            }));
        }
    }
}
