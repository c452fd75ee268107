//! Sessions whose tenant is seated at another node.
//!
//! The node that a client reached does the TLS and the login. It then opens a tunnel that says who logged in, and only
//! relays bytes. The owner runs the session as it would any other.
//!
//! When the tenant moves, the owner sends [`MOVED`], and the relay closes its half of the tunnel. The owner sends back
//! all the requests that it has not touched, and last the packed session. The relay takes both to the next owner.

use std::cell::RefCell;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use tarn_exec::session::Login;
use tarn_platform::cluster::{Cluster, Holder, HolderId, Miss, Service, persist};
use tarn_rpc::{Method, Router, Stream, Tunnel};
use tarn_types::{Error, Result, err};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::frontend::Fields;
use super::talk::{MOVED, Talk};
use super::{Entry, Parcel, Socket, Wire};
use crate::Shared;
use crate::placement::{Place, Stay, moving};

/// With the size of the parcel that follows. The owner's first byte says that it has taken the session. If it closes
/// the tunnel instead, the seat is moving.
const SESSION: Tunnel<(Login, usize)> = Tunnel::new("compute.session.1");
const CANCEL: Method<(u32, Vec<u8>), ()> = Method::new("compute.cancel.1");
/// The kinds of the messages after [`MOVED`].
const UNTOUCHED: u8 = b'u';
const PARCEL: u8 = b'p';

const CANCEL_TIME: Duration = Duration::from_secs(1);
const READ_BYTES: usize = 8 << 10;

pub(crate) fn add_routes(shared: &Arc<Shared>, router: &mut Router) {
    router.on(CANCEL, shared, async |shared: Arc<Shared>, (pid, key): (_, Vec<u8>)| {
        shared.node.cancel_with_key(pid, &key)
    });
    router.on_tunnel(SESSION, shared, take_session);
}

async fn take_session(shared: Arc<Shared>, (login, parcel_bytes): (Login, usize), mut stream: Stream) {
    let mut parcel = vec![0; parcel_bytes];
    if stream.read_exact(&mut parcel).await.is_ok()
        && !shared.draining.is_cancelled()
        && let Ok(Ok(stay)) = admit(&shared, &login).await
        && stream.write_u8(0).await.is_ok()
        && stream.flush().await.is_ok()
    {
        let (socket, entry) = (Socket::Forwarded(stream), Entry { login, parcel, stay });
        shared.on_a_core(async |shared, core| super::serve_forwarded(socket, entry, shared, core).await);
    }
}

/// A cancel request comes on a connection of its own, which may reach any node. Only the session's knows its key.
pub(super) async fn cancel_everywhere(cluster: &Cluster, pid: u32, key: &[u8]) {
    let (holders, request) = (cluster.holders(Service::Compute), (pid, key.to_vec()));
    let calls = holders.iter().map(|holder| cluster.call(holder, CANCEL, &request));
    tokio::time::timeout(CANCEL_TIME, futures::future::join_all(calls)).await.ok();
}

pub(super) enum Venue {
    /// A stay is at work.
    Here(Option<Stay>),
    At(Owner),
}

pub(super) struct Owner {
    cluster: Arc<Cluster>,
    id: HolderId,
    stream: Stream,
    is_resumed: bool,
}

/// `parcel` is empty for a new session.
pub(super) async fn find_venue(shared: &Arc<Shared>, login: &Login, parcel: &[u8]) -> Result<Venue> {
    let Some(peers) = &shared.peers else { return Ok(Venue::Here(None)) };
    let attempt = || async {
        match admit(shared, login).await? {
            Ok(stay) => Ok(Venue::Here(stay)),
            Err(holder) => Owner::reach(&peers.cluster, &holder, login, parcel).await.map(Venue::At),
        }
    };
    // Boxed, as it would otherwise be part of every idle connection's task.
    let found = Box::pin(persist(attempt)).await;
    found.map_err(|cause| err!(CANNOT_CONNECT_NOW, "the database has no node just now: {cause}"))
}

/// Lets the session in here, or else names the node that it belongs at. A read replica's has no stay.
async fn admit(shared: &Arc<Shared>, login: &Login) -> Result<Result<Option<Stay>, Holder>, Miss> {
    if matches!(login.wants_replica(), Ok(true)) {
        return Ok(shared.locate_replica(login.tenant)?.map_or(Ok(None), Err));
    }
    match shared.locate(login.tenant).await? {
        Place::Here(mut stay) => stay.start_work().then_some(Ok(Some(stay))).ok_or_else(moving),
        Place::At(holder) => Ok(Err(holder)),
    }
}

/// The owner's part in a move.
pub(super) async fn send_back(wire: &Wire, parcel: &[u8]) -> Result<()> {
    wire.output().bytes.push(MOVED);
    loop {
        wire.output().message(UNTOUCHED, |out| out.extend_from_slice(&wire.input.borrow_mut().split()));
        wire.flush().await?;
        if poll_fn(|context| wire.poll_read(context)).await.is_err() {
            wire.output().message(PARCEL, |out| out.extend_from_slice(parcel));
            return wire.flush().await;
        }
    }
}

/// The untouched requests and the parcel, unless they were cut short.
fn read_back(mut messages: Fields<'_>) -> Option<(BytesMut, Parcel)> {
    let mut untouched = BytesMut::new();
    loop {
        let (kind, length) = (messages.byte().ok()?, messages.u32().ok()? as usize);
        match (kind, messages.bytes(length.checked_sub(4)?).ok()?) {
            (UNTOUCHED, requests) => untouched.extend_from_slice(requests),
            (PARCEL, parcel) => return Some((untouched, parcel.to_vec())),
            _ => return None,
        }
    }
}

pub(super) fn stopping() -> Error {
    err!(ADMIN_SHUTDOWN, "terminating connection due to administrator command")
}

impl Owner {
    async fn reach(cluster: &Arc<Cluster>, holder: &Holder, login: &Login, parcel: &[u8]) -> Result<Self, Miss> {
        let mut stream = cluster.tunnel(holder, SESSION, &(login.clone(), parcel.len())).await?;
        let offer = async {
            stream.write_all(parcel).await?;
            stream.flush().await?;
            stream.read_u8().await
        };
        let is_taken = tokio::select! {
            first_byte = offer => first_byte.is_ok(),
            () = cluster.seats.departure(holder.id) => false,
        };
        let is_resumed = !parcel.is_empty();
        is_taken.then(|| Self { cluster: cluster.clone(), id: holder.id, stream, is_resumed }).ok_or_else(moving)
    }

    /// Ends when either side does, or with a parcel when the session moves. If the end is not the owner's doing, the
    /// client is told so between two messages.
    pub(super) async fn relay(self, wire: &Wire, shared: &Shared) -> Result<Option<Parcel>> {
        let (mut from_owner, mut to_owner) = tokio::io::split(self.stream);
        let talk = RefCell::new(if self.is_resumed { Talk::resumed() } else { Talk::default() });
        let (mut unsent, mut received) = (BytesMut::new(), BytesMut::with_capacity(READ_BYTES));
        let inward = async {
            loop {
                unsent = wire.input.borrow_mut().split();
                talk.borrow_mut().ask(&unsent);
                // An owner that has left is the other direction's to notice, after its last words.
                _ = to_owner.write_all_buf(&mut unsent).await.and(to_owner.flush().await);
                if poll_fn(|context| wire.poll_read(context)).await.is_err() {
                    return;
                }
            }
        };
        let outward = async {
            while received.is_empty()
                && wire.flush().await.is_ok()
                && let Ok(1..) = from_owner.read_buf(&mut received).await
            {
                let length = talk.borrow_mut().answer(&received);
                wire.output().bytes.extend_from_slice(&received[..length]);
                if length == received.len() { received.clear() } else { received.advance(length) }
            }
            !received.is_empty()
        };
        let drained = async {
            shared.draining.cancelled().await;
            // It comes after the two directions, so it is polled whenever they have moved.
            poll_fn(|_| if talk.borrow().is_at_rest() { Poll::Ready(()) } else { Poll::Pending }).await
        };
        let cut_off = || async {
            tokio::select! {
                () = shared.overdue.cancelled() => err!(CONNECTION_FAILURE, "the node that relays the session is stopping"),
                () = self.cluster.seats.departure(self.id) => err!(CONNECTION_FAILURE, "the node that served the database has gone"),
            }
        };
        let lost = || err!(CONNECTION_FAILURE, "lost contact with the node that serves the database");
        let cause = tokio::select! {
            biased;
            () = inward => return Ok(None),
            has_moved = outward => (!has_moved).then(lost),
            () = drained => Some(stopping()),
            cause = cut_off() => Some(cause),
        };
        if let Some(cause) = cause {
            return if talk.borrow().takes_last_words() { Err(cause) } else { Ok(None) };
        }

        let mut received = Vec::from(received);
        let collect = futures::future::try_join(to_owner.shutdown(), from_owner.read_to_end(&mut received));
        tokio::select! {
            biased;
            collected = collect => collected.map_err(|_| lost())?,
            cause = cut_off() => return Err(cause),
        };
        let (mut requests, parcel) = read_back(Fields(&received[1..])).ok_or_else(lost)?;
        requests.extend([unsent, wire.input.take()].map(BytesMut::freeze));
        wire.input.replace(requests);
        shared.overdue.run_until_cancelled(wire.flush()).await.ok_or_else(stopping)??;
        Ok(Some(parcel))
    }
}
