//! The answering side. A handler runs to its end even if its caller has left, so one that waits must bound its wait.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, BufReader};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use crate::{Credentials, Method, Stream, Tunnel, frame};

/// The tunnel that carries calls.
pub(crate) const CALLS: Tunnel<()> = Tunnel::new("calls.1");
pub(crate) const MAX_OPENING_BYTES: usize = 64 << 10;
const HANDSHAKE_TIME: Duration = Duration::from_secs(5);
/// Connections that have proved nothing yet. Others wait in the listener's queue.
const MAX_HANDSHAKES: usize = 256;
/// A connection is not read while this many of its calls are unanswered.
const MAX_OPEN_CALLS: usize = 4096;
const ACCEPT_RETRY: Duration = Duration::from_millis(50);

/// Takes a call's id and request, and gives the reply's frame.
type CallHandler = Box<dyn Fn(u64, &[u8]) -> io::Result<BoxFuture<'static, Vec<u8>>> + Send + Sync>;
type TunnelUse = Box<dyn FnOnce(Stream) -> BoxFuture<'static, ()> + Send>;
type TunnelHandler = Box<dyn Fn(&[u8]) -> io::Result<TunnelUse> + Send + Sync>;

#[derive(Default)]
pub struct Router {
    methods: HashMap<&'static str, CallHandler>,
    tunnels: HashMap<&'static str, TunnelHandler>,
}

impl Router {
    /// The handler gets a copy of `state` with each request.
    pub fn on<S, Q, A, F>(
        &mut self,
        method: Method<Q, A>,
        state: &S,
        handler: impl Fn(S, Q) -> F + Send + Sync + 'static,
    ) where
        S: Clone + Send + Sync + 'static,
        Q: DeserializeOwned,
        A: Serialize,
        F: Future<Output = A> + Send + 'static,
    {
        let state = state.clone();
        let handler: CallHandler = Box::new(move |id, request| {
            let answer = handler(state.clone(), frame::split(request)?.0);
            Ok(answer.map(move |answer| frame::encode(&(id, Ok::<A, String>(answer)))).boxed())
        });
        assert!(self.methods.insert(method.0, handler).is_none(), "{} has two handlers", method.0);
    }

    pub fn on_tunnel<S, Q, F>(
        &mut self,
        tunnel: Tunnel<Q>,
        state: &S,
        handler: impl Fn(S, Q, Stream) -> F + Copy + Send + Sync + 'static,
    ) where
        S: Clone + Send + Sync + 'static,
        Q: DeserializeOwned + Send + 'static,
        F: Future<Output = ()> + Send + 'static,
    {
        let state = state.clone();
        let handler: TunnelHandler = Box::new(move |opening| {
            let (state, opening) = (state.clone(), frame::split(opening)?.0);
            Ok(Box::new(move |stream| handler(state, opening, stream).boxed()))
        });
        assert!(self.tunnels.insert(tunnel.0, handler).is_none(), "{} has two handlers", tunnel.0);
    }

    /// Serves on the calling runtime, for ever.
    pub async fn serve<F: Future<Output = io::Result<Stream>>>(self, credentials: Credentials, accept: impl Fn() -> F) {
        let (shared, places) = (Arc::new((self, credentials)), Arc::new(Semaphore::new(MAX_HANDSHAKES)));
        while let Ok(place) = places.clone().acquire_owned().await {
            match accept().await {
                Ok(stream) => {
                    let shared = shared.clone();
                    tokio::spawn(async move {
                        if let Err(error) = shared.0.converse(&shared.1, stream, place).await {
                            tracing::debug!(%error, "a connection from another service ends");
                        }
                    });
                }
                Err(error) => {
                    tracing::warn!(%error, "could not accept a connection from another service");
                    tokio::time::sleep(ACCEPT_RETRY).await;
                }
            }
        }
    }

    async fn converse(&self, credentials: &Credentials, stream: Stream, place: OwnedSemaphorePermit) -> io::Result<()> {
        let greeting = async {
            let mut stream = credentials.answer(stream).await?;
            frame::read(&mut stream, MAX_OPENING_BYTES).await.map(|opening| (stream, opening))
        };
        let (mut stream, opening) = tokio::time::timeout(HANDSHAKE_TIME, greeting).await??;
        drop(place);
        let (name, opening) = frame::split::<&str>(&opening)?;
        let tunnel = (name != CALLS.0).then(|| self.tunnels.get(name).ok_or_else(|| unknown(name))?(opening));
        let tunnel = tunnel.transpose().map_err(|refusal| refusal.to_string());
        frame::write(&mut stream, &tunnel.as_ref().map(drop)).await?;
        match tunnel.map_err(io::Error::other)? {
            Some(tunnel) => tunnel(stream).await,
            None => {
                let ((from, to), (replies, unsent)) = (tokio::io::split(stream), mpsc::channel(MAX_OPEN_CALLS));
                tokio::try_join!(frame::write_all(to, unsent), self.take_calls(from, replies))?;
            }
        }
        Ok(())
    }

    /// Handlers start in the order of their requests.
    async fn take_calls(&self, from: impl AsyncRead + Unpin, replies: mpsc::Sender<Vec<u8>>) -> io::Result<()> {
        let mut from = BufReader::new(from);
        loop {
            let place = replies.clone().reserve_owned().await.map_err(io::Error::other)?;
            let request = frame::read(&mut from, frame::MAX_BYTES).await?;
            let ((id, name), request) = frame::split::<(u64, &str)>(&request)?;
            match self.methods.get(name).ok_or_else(|| unknown(name)).and_then(|handler| handler(id, request)) {
                Ok(reply) => drop(tokio::spawn(reply.map(|reply| drop(place.send(reply))))),
                Err(refusal) => drop(place.send(frame::encode(&(id, Err::<(), _>(refusal.to_string()))))),
            }
        }
    }
}

fn unknown(name: &str) -> io::Error {
    io::Error::other(format!("it does not know {name}, so it is another service or another release"))
}
