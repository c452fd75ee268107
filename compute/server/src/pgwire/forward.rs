//! Sessions whose tenant is seated at another node.
//!
//! The node that a client reached does the TLS and the login. It then opens a tunnel that says who logged in, and only
//! relays bytes. The owner runs the session as it would any other.

use std::cell::RefCell;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use bytes::BytesMut;
use tarn_exec::session::Login;
use tarn_platform::cluster::{Cluster, HolderId, Miss, Seat, Seated, Service, persist};
use tarn_rpc::{Method, Router, Stream, Tunnel};
use tarn_types::{Result, err};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{Socket, Wire};
use crate::{Peers, Shared};

/// The owner's first byte says that it has taken the session. If it closes the tunnel instead, the seat is moving.
const SESSION: Tunnel<Login> = Tunnel::new("compute.session.1");
const CANCEL: Method<(u32, Vec<u8>), ()> = Method::new("compute.cancel.1");

const CANCEL_TIME: Duration = Duration::from_secs(1);
const READ_BYTES: usize = 8 << 10;
const HEADER_BYTES: usize = 5;

pub(crate) fn add_routes(shared: &Arc<Shared>, router: &mut Router) {
    router.on(CANCEL, shared, async |shared: Arc<Shared>, (pid, key): (_, Vec<u8>)| {
        shared.node.cancel_with_key(pid, &key)
    });
    router.on_tunnel(SESSION, shared, async |shared: Arc<Shared>, login: Login, mut stream: Stream| {
        let is_here =
            async |peers: &Peers| peers.cluster.seats.take(Seat::Tenant(login.tenant)).await == Ok(Seated::Here);
        let Some(peers) = shared.peers.as_ref().filter(|_| !shared.draining.is_cancelled()) else { return };
        if is_here(peers).await && stream.write_u8(0).await.is_ok() && stream.flush().await.is_ok() {
            let socket = Socket::Forwarded(stream);
            shared.on_a_core(async |shared, core| super::serve_forwarded(socket, login, shared, core).await);
        }
    });
}

/// A cancel request comes on a connection of its own, which may reach any node. Only the session's knows its key.
pub(super) async fn cancel_everywhere(cluster: &Cluster, pid: u32, key: &[u8]) {
    let (holders, request) = (cluster.holders(Service::Compute), (pid, key.to_vec()));
    let calls = holders.iter().map(|holder| cluster.call(holder, CANCEL, &request));
    tokio::time::timeout(CANCEL_TIME, futures::future::join_all(calls)).await.ok();
}

pub(super) struct Owner {
    cluster: Arc<Cluster>,
    id: HolderId,
    stream: Stream,
}

/// `None` if the session belongs here.
pub(super) async fn find_owner(shared: &Shared, login: &Login) -> Result<Option<Owner>> {
    let Some(Peers { cluster, .. }) = &shared.peers else { return Ok(None) };
    let attempt = || async {
        let Seated::At(holder) = cluster.seats.take(Seat::Tenant(login.tenant)).await? else { return Ok(None) };
        let mut stream = cluster.tunnel(&holder, SESSION, login).await?;
        let is_taken = tokio::select! {
            first_byte = stream.read_u8() => first_byte.is_ok(),
            () = cluster.seats.departure(holder.id) => false,
        };
        let owner = is_taken.then(|| Owner { cluster: cluster.clone(), id: holder.id, stream });
        owner.map(Some).ok_or_else(|| Miss::NotNow("it is moving".into()))
    };
    persist(attempt).await.map_err(|cause| err!(CANNOT_CONNECT_NOW, "the database has no node just now: {cause}"))
}

impl Owner {
    /// Ends when either side does. If that is not the owner's doing, the client is told so between two messages.
    pub(super) async fn relay(self, wire: &Wire, shared: &Shared) -> Result<()> {
        let ((mut from_owner, mut to_owner), talk) = (tokio::io::split(self.stream), RefCell::new(Talk::default()));
        let inward = async {
            loop {
                let bytes = wire.input.borrow_mut().split();
                talk.borrow_mut().asked.pass(&bytes, b"QSF");
                // An owner that has left is the other direction's to notice, after its last words.
                _ = to_owner.write_all(&bytes).await.and(to_owner.flush().await);
                if std::future::poll_fn(|context| wire.poll_read(context)).await.is_err() {
                    return;
                }
            }
        };
        let outward = async {
            let mut bytes = BytesMut::with_capacity(READ_BYTES);
            while wire.flush().await.is_ok()
                && let Ok(1..) = from_owner.read_buf(&mut bytes).await
            {
                talk.borrow_mut().answered.pass(&bytes, b"Z");
                wire.output().bytes.extend_from_slice(&bytes);
                bytes.clear();
            }
        };
        let drained = async {
            shared.draining.cancelled().await;
            // It comes after the two directions, so it is polled whenever they have moved.
            std::future::poll_fn(|_| if talk.borrow().is_at_rest() { Poll::Ready(()) } else { Poll::Pending }).await
        };
        let cause = tokio::select! {
            biased;
            () = inward => return Ok(()),
            () = outward => err!(CONNECTION_FAILURE, "lost contact with the node that serves the database"),
            () = drained => err!(ADMIN_SHUTDOWN, "terminating connection due to administrator command"),
            () = shared.overdue.cancelled() => err!(CONNECTION_FAILURE, "the node that relays the session is stopping"),
            () = self.cluster.seats.departure(self.id) => err!(CONNECTION_FAILURE, "the node that served the database has gone"),
        };
        let answered = talk.into_inner().answered;
        if answered.is_between_messages() && answered.last_kind != b'E' { Err(cause) } else { Ok(()) }
    }
}

#[derive(Default)]
struct Talk {
    asked: Frames,
    answered: Frames,
}

impl Talk {
    /// Every request has been answered, and no transaction is open. The login has an answer too.
    fn is_at_rest(&self) -> bool {
        let Self { asked, answered } = self;
        asked.ends_with_turn
            && answered.is_between_messages()
            && answered.turns == asked.turns + 1
            && answered.status == b'I'
    }
}

/// Follows one direction's messages far enough to know where each ends.
struct Frames {
    header: Vec<u8>,
    body_bytes_left: usize,
    last_kind: u8,
    /// The messages after which it is the other side's turn, and the last byte of the latest.
    turns: u64,
    status: u8,
    ends_with_turn: bool,
}

impl Default for Frames {
    fn default() -> Self {
        Self { header: Vec::new(), body_bytes_left: 0, last_kind: 0, turns: 0, status: 0, ends_with_turn: true }
    }
}

impl Frames {
    fn pass(&mut self, mut bytes: &[u8], turn_kinds: &[u8]) {
        while !bytes.is_empty() {
            let wanted = if self.body_bytes_left > 0 { self.body_bytes_left } else { HEADER_BYTES - self.header.len() };
            let taken;
            (taken, bytes) = bytes.split_at(wanted.min(bytes.len()));
            match self.body_bytes_left {
                0 => self.header.extend_from_slice(taken),
                _ => self.body_bytes_left -= taken.len(),
            }
            if let Some(&[kind, length @ ..]) = self.header.first_chunk::<HEADER_BYTES>() {
                (self.last_kind, self.body_bytes_left) =
                    (kind, (u32::from_be_bytes(length) as usize).saturating_sub(4));
                self.header.clear();
            }
            self.ends_with_turn = self.is_between_messages() && turn_kinds.contains(&self.last_kind);
            if self.ends_with_turn {
                (self.turns, self.status) = (self.turns + 1, taken[taken.len() - 1]);
            }
        }
    }

    fn is_between_messages(&self) -> bool {
        self.header.is_empty() && self.body_bytes_left == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_session_is_at_rest_only_between_transactions_however_the_bytes_are_cut() {
        let steps: [(&[u8], &[u8], bool); 6] = [
            (b"", b"Z\0\0\0\x05I", true),
            (b"Q\0\0\0\x0aBEGIN\0", b"C\0\0\0\x0aBEGIN\0Z\0\0\0\x05T", false),
            (b"Q\0\0\0\x08END\0S\0\0\0\x04", b"Z\0\0\0\x05I", false),
            (b"", b"Z\0\0\0\x05I", true),
            (b"H\0\0\0\x04", b"", false),
            (b"S\0\0\0\x04", b"Z\0\0\0\x05IN\0\0\0\x05\0", true),
        ];
        for size in 1..20 {
            let mut talk = Talk::default();
            for (asked, answered, is_at_rest) in steps {
                asked.chunks(size).for_each(|piece| talk.asked.pass(piece, b"QSF"));
                answered.chunks(size).for_each(|piece| talk.answered.pass(piece, b"Z"));
                assert_eq!(talk.is_at_rest(), is_at_rest);
            }
        }
    }
}
