//! Connections that behave as TCP's do: bytes come in order or not at all, and a cut link delays them until it heals.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::os::fd::RawFd;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use async_trait::async_trait;
use bytes::{Buf, Bytes};
use parking_lot::Mutex;
use tarn_rpc::{Connection, Network, Stream};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::mpsc;

use crate::agenda::{self, Host, random_ms};
use crate::{kernel, trace};

/// How long keepalives take to find that a peer has vanished.
const KEEPALIVE_TIME: Duration = Duration::from_secs(20);
const RESET_CHANCE: f64 = 0.05;

#[derive(Clone, Default)]
pub struct Wires(Arc<Mutex<State>>);

/// Each trouble lasts until the time given.
#[derive(Default)]
pub struct State {
    /// By sender and receiver.
    pub cut: BTreeMap<(Host, Host), Duration>,
    /// Connections break at random, which loses requests and replies.
    pub flaky: Duration,
    pub slow: Duration,
    /// A host without power closes nothing, and answers nothing.
    pub dark: BTreeMap<Host, Duration>,
    listeners: BTreeMap<String, (Host, mpsc::UnboundedSender<Stream>)>,
}

impl Wires {
    pub fn state(&self) -> parking_lot::MutexGuard<'_, State> {
        self.0.lock()
    }

    pub fn listen(&self, host: Host, address: &str) -> mpsc::UnboundedReceiver<Stream> {
        let (listener, arrivals) = mpsc::unbounded_channel();
        self.state().listeners.insert(address.to_owned(), (host, listener));
        arrivals
    }

    pub fn seen_from(&self, host: Host) -> Arc<dyn Network> {
        Arc::new(Interface(self.clone(), host))
    }
}

impl State {
    /// How long until a packet can pass, if it cannot now.
    fn outage(&self, from: Host, to: Host) -> Option<Duration> {
        let until = self.cut.get(&(from, to)).max(self.dark.get(&to))?;
        until.checked_sub(kernel::now()).filter(|left| !left.is_zero())
    }

    fn latency(&self) -> Duration {
        if kernel::now() < self.slow { random_ms(0..120) } else { random_ms(0..2) }
    }
}

struct Interface(Wires, Host);

#[async_trait]
impl Network for Interface {
    async fn connect(&self, address: &str) -> io::Result<Stream> {
        let Self(wires, from) = self;
        loop {
            tokio::time::sleep(Duration::from_millis(1)).await;
            let listener = wires.state().listeners.get(address).cloned();
            let (to, listener) = listener.ok_or(io::ErrorKind::ConnectionRefused)?;
            if wires.state().outage(*from, to).is_some() {
                tokio::time::sleep(Duration::from_secs(1)).await;
                continue;
            }
            if listener.is_closed() {
                return Err(io::ErrorKind::ConnectionRefused.into());
            }
            let [there, back] = [(*from, to), (to, *from)]
                .map(|(from, to)| Arc::new(Pipe { wires: wires.clone(), from, to, flow: Mutex::default() }));
            listener.send(Box::new(End { incoming: there.clone(), outgoing: back.clone() })).ok();
            agenda::after(Duration::ZERO, move || Some(to));
            return Ok(Box::new(End { incoming: back, outgoing: there }));
        }
    }
}

/// One direction of a connection.
struct Pipe {
    wires: Wires,
    from: Host,
    to: Host,
    flow: Mutex<Flow>,
}

#[derive(Default)]
struct Flow {
    /// `None` ends the connection.
    in_flight: VecDeque<Option<Bytes>>,
    arrived: VecDeque<Bytes>,
    has_ended: bool,
    is_abandoned: bool,
    reader: Option<Waker>,
}

impl Pipe {
    fn send(self: &Arc<Self>, packet: Option<Bytes>, back: &Arc<Self>) {
        self.flow.lock().in_flight.push_back(packet);
        let (pipe, back, latency) = (self.clone(), back.clone(), self.wires.state().latency());
        agenda::after(latency, move || pipe.deliver(back));
    }

    fn deliver(self: Arc<Self>, back: Arc<Self>) -> Option<Host> {
        let outage = self.wires.state().outage(self.from, self.to);
        if let Some(left) = outage {
            // It is sent again some time after the link has healed.
            agenda::after(left + random_ms(0..1000), move || self.deliver(back));
            return None;
        }
        let mut flow = self.flow.lock();
        match flow.in_flight.pop_front()? {
            Some(_) if flow.is_abandoned => back.send(None, &self),
            Some(bytes) if !flow.has_ended => flow.arrived.push_back(bytes),
            _ => flow.has_ended = true,
        }
        flow.reader.take()?.wake();
        Some(self.to)
    }
}

struct End {
    incoming: Arc<Pipe>,
    outgoing: Arc<Pipe>,
}

impl Drop for End {
    fn drop(&mut self) {
        let (pipe, back) = (self.outgoing.clone(), self.incoming.clone());
        let mut flow = self.incoming.flow.lock();
        (flow.is_abandoned, flow.reader) = (true, None);
        let is_dark = pipe.wires.state().dark.get(&pipe.from).is_some_and(|until| kernel::now() < *until);
        agenda::after(if is_dark { KEEPALIVE_TIME } else { Duration::ZERO }, move || {
            pipe.send(None, &back);
            None
        });
    }
}

impl AsyncRead for End {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let flow = &mut *self.incoming.flow.lock();
        match flow.arrived.front_mut() {
            Some(bytes) => {
                let count = bytes.len().min(into.remaining());
                into.put_slice(&bytes[..count]);
                bytes.advance(count);
                flow.arrived.pop_front_if(|bytes| bytes.is_empty());
                Poll::Ready(Ok(()))
            }
            None if flow.has_ended => Poll::Ready(Err(io::ErrorKind::ConnectionReset.into())),
            None => {
                flow.reader = Some(context.waker().clone());
                Poll::Pending
            }
        }
    }
}

impl AsyncWrite for End {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        trace::note(self.outgoing.from, bytes);
        if kernel::now() < self.outgoing.wires.state().flaky && rand::random_bool(RESET_CHANCE) {
            self.outgoing.send(None, &self.incoming);
            self.incoming.send(None, &self.outgoing);
        }
        self.outgoing.send(Some(Bytes::copy_from_slice(bytes)), &self.incoming);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.outgoing.send(None, &self.incoming);
        Poll::Ready(Ok(()))
    }
}

impl Connection for End {
    fn descriptor(&self) -> Option<RawFd> {
        None
    }
}
