//! The calling side. Its futures may be polled from any runtime, and dropping one only forgets the reply.

use std::collections::HashMap;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{BoxFuture, FutureExt, Shared};
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, BufReader};
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};
use tokio::task::AbortHandle;

use crate::server::{CALLS, MAX_OPENING_BYTES};
use crate::{Credentials, Method, Network, RpcError, Stream, Tunnel, frame};

const CONNECT_TIME: Duration = Duration::from_secs(3);
/// How much longer a call that was sent waits, once its peer is said to have gone.
const LAST_REPLY_TIME: Duration = Duration::from_millis(250);
/// Callers wait while this many requests are unsent.
const MAX_UNSENT: usize = 256;

#[derive(Clone)]
pub struct Dialer {
    network: Arc<dyn Network>,
    credentials: Credentials,
    runtime: Handle,
}

/// Calls to one address, over one connection that is made when it is needed. A long message holds up those behind it,
/// so what is urgent needs a client of its own.
pub struct Client {
    dialer: Dialer,
    address: String,
    /// The latest attempt to connect, which all who call meanwhile share.
    line: Mutex<Option<Connecting>>,
}

type Connecting = Shared<BoxFuture<'static, Result<Arc<Line>, RpcError>>>;

struct Line {
    requests: mpsc::Sender<Vec<u8>>,
    calls: Arc<Mutex<Calls>>,
    task: AbortHandle,
}

#[derive(Default)]
struct Calls {
    last_id: u64,
    waiting: HashMap<u64, oneshot::Sender<Vec<u8>>>,
    replies: u64,
    /// Why the connection ended, once it has.
    end: Option<String>,
}

impl Dialer {
    /// Clients' connections are served by `runtime`.
    pub fn new(network: Arc<dyn Network>, credentials: Credentials, runtime: Handle) -> Self {
        Self { network, credentials, runtime }
    }

    pub fn on(&self, runtime: Handle) -> Self {
        Self { runtime, ..self.clone() }
    }

    pub fn client(&self, address: &str) -> Client {
        Client { dialer: self.clone(), address: address.to_owned(), line: Default::default() }
    }

    /// The connection belongs to the calling runtime.
    pub async fn tunnel<Q: Serialize>(&self, address: &str, tunnel: Tunnel<Q>, with: &Q) -> Result<Stream, RpcError> {
        let opening = async {
            let mut stream = self.credentials.call(self.network.connect(address).await?, address).await?;
            frame::write(&mut stream, &(tunnel.0, with)).await?;
            let verdict = frame::read(&mut stream, MAX_OPENING_BYTES).await?;
            frame::split::<Result<(), String>>(&verdict)?.0.map_err(io::Error::other)?;
            Ok(stream)
        };
        let silent = |_| Err(io::Error::other("it does not answer"));
        let opened = tokio::time::timeout(CONNECT_TIME, opening).await.unwrap_or_else(silent);
        opened.map_err(|cause| RpcError::Unreachable { address: address.to_owned(), cause: cause.to_string() })
    }
}

impl Client {
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Waits for as long as the connection lasts.
    pub async fn call<Q, A>(&self, method: Method<Q, A>, request: &Q) -> Result<A, RpcError>
    where
        Q: Serialize,
        A: DeserializeOwned,
    {
        self.call_on(&*self.line().await?, method, request).await
    }

    /// A connection that brings no reply at all in that time is given up, as TCP may take minutes to notice.
    pub async fn call_within<Q, A>(&self, time: Duration, method: Method<Q, A>, request: &Q) -> Result<A, RpcError>
    where
        Q: Serialize,
        A: DeserializeOwned,
    {
        let (deadline, silence) = (tokio::time::Instant::now() + time, "it does not answer");
        let line = tokio::time::timeout_at(deadline, self.line()).await.map_err(|_| self.unreachable(silence))??;
        let replies_before = line.calls.lock().replies;
        tokio::time::timeout_at(deadline, self.call_on(&line, method, request)).await.unwrap_or_else(|_| {
            let mut calls = line.calls.lock();
            if calls.replies == replies_before {
                calls.finish(silence);
                line.task.abort();
            }
            Err(self.lost(silence))
        })
    }

    /// Gives up on the peer once `gone` resolves, but leaves the outcome unknown only if it must: a request may not have
    /// been sent yet, or a successor at the same address may be about to refuse it.
    pub async fn call_until<Q, A>(
        &self,
        gone: impl Future<Output = ()>,
        method: Method<Q, A>,
        request: &Q,
    ) -> Result<A, RpcError>
    where
        Q: Serialize,
        A: DeserializeOwned,
    {
        let (mut gone, cause) = (pin!(gone), "it has gone");
        let line = tokio::select! {
            biased;
            () = &mut gone => return Err(self.unreachable(cause)),
            line = self.line() => line?,
        };
        tokio::select! {
            biased;
            answer = self.call_on(&line, method, request) => answer,
            () = gone.then(|()| tokio::time::sleep(LAST_REPLY_TIME)) => Err(self.lost(cause)),
        }
    }

    async fn call_on<Q, A>(&self, line: &Line, method: Method<Q, A>, request: &Q) -> Result<A, RpcError>
    where
        Q: Serialize,
        A: DeserializeOwned,
    {
        let (id, reply) = line.calls.lock().begin().map_err(|cause| self.unreachable(cause))?;
        let _waiting = Waiting(line, id);
        let request = frame::encode(&(id, method.0, request));
        line.requests.send(request).await.map_err(|_| self.unreachable("the connection has ended"))?;
        let reply = reply.await.map_err(|_| self.lost(line.calls.lock().end.clone().unwrap_or_default()))?;
        let ((_, outcome), _): ((u64, Result<A, String>), _) =
            frame::split(&reply).map_err(|cause| self.lost(cause))?;
        outcome.map_err(|refusal| self.unreachable(refusal))
    }

    fn line(&self) -> Connecting {
        let is_over =
            |outcome: &Result<Arc<Line>, _>| !outcome.as_ref().is_ok_and(|line| line.calls.lock().end.is_none());
        let mut latest = self.line.lock();
        latest.take_if(|attempt| attempt.peek().is_some_and(is_over));
        latest.get_or_insert_with(|| self.connect()).clone()
    }

    /// The attempt outlasts a caller who gives up, or one with less patience than a handshake takes would never get through.
    fn connect(&self) -> Connecting {
        let (dialer, address, stopped) =
            (self.dialer.clone(), self.address.clone(), self.unreachable("the process is stopping"));
        let opening =
            self.dialer.runtime.spawn(async move { dialer.tunnel(&address, CALLS, &()).await.map(Line::over) });
        opening.map(|opened| opened.unwrap_or(Err(stopped))).boxed().shared()
    }

    fn unreachable(&self, cause: impl ToString) -> RpcError {
        RpcError::Unreachable { address: self.address.clone(), cause: cause.to_string() }
    }

    fn lost(&self, cause: impl ToString) -> RpcError {
        RpcError::Lost { address: self.address.clone(), cause: cause.to_string() }
    }
}

impl Line {
    fn over(stream: Stream) -> Arc<Self> {
        let (from, to) = tokio::io::split(stream);
        let ((requests, unsent), calls) = (mpsc::channel(MAX_UNSENT), Arc::<Mutex<Calls>>::default());
        let shared = calls.clone();
        let task = tokio::spawn(async move {
            let ending = tokio::try_join!(frame::write_all(to, unsent), take_replies(from, &shared));
            shared.lock().finish(ending.err().map(|cause| cause.to_string()).unwrap_or_default());
        });
        Arc::new(Self { requests, calls, task: task.abort_handle() })
    }
}

async fn take_replies(from: impl AsyncRead + Unpin, calls: &Mutex<Calls>) -> io::Result<()> {
    let mut from = BufReader::new(from);
    loop {
        let reply = frame::read(&mut from, frame::MAX_BYTES).await?;
        let (id, mut calls) = (frame::split::<u64>(&reply)?.0, calls.lock());
        calls.replies += 1;
        if let Some(caller) = calls.waiting.remove(&id) {
            caller.send(reply).ok();
        }
    }
}

impl Calls {
    fn begin(&mut self) -> Result<(u64, oneshot::Receiver<Vec<u8>>), String> {
        self.end.clone().map_or(Ok(()), Err)?;
        let (caller, reply) = oneshot::channel();
        self.last_id += 1;
        self.waiting.insert(self.last_id, caller);
        Ok((self.last_id, reply))
    }

    fn finish(&mut self, cause: impl ToString) {
        self.end.get_or_insert_with(|| cause.to_string());
        self.waiting.clear();
    }
}

struct Waiting<'a>(&'a Line, u64);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.calls.lock().waiting.remove(&self.1);
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        self.task.abort();
    }
}
