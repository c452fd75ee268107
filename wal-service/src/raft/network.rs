//! Raft's messages between replicas. Each names the group and the disk that it is meant for, so a replica that was
//! wiped and came back at the same address answers none of its former self's.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, StreamAppendResult, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::{SnapshotMetaOf, SnapshotOf, VoteOf};
use openraft::{AnyError, BasicNode, RaftNetworkFactory, RaftNetworkV2};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tarn_platform::cluster::group::{Group, ReplicaId};
use tarn_rpc::{Client, Dialer, Method};

use super::Types;

/// Raft gives up on votes and heartbeats much sooner. This is for entries and snapshots, which may be large.
const REPLY_TIME: Duration = Duration::from_secs(30);
/// So that an entry need not wait for the answer to the news that the one before it was committed.
const APPENDS_IN_FLIGHT: usize = 4;

type Message<Q, A> = Method<(Addressee, Q), Result<A, String>>;

pub(crate) const APPEND: Message<AppendEntriesRequest<Types>, AppendEntriesResponse<Types>> =
    Method::new("raft.append.1");
pub(crate) const VOTE: Message<VoteRequest<Types>, VoteResponse<Types>> = Method::new("raft.vote.1");
pub(crate) const PRE_VOTE: Message<VoteRequest<Types>, VoteResponse<Types>> = Method::new("raft.pre-vote.1");
pub(crate) const SNAPSHOT: Message<(VoteOf<Types>, SnapshotMetaOf<Types>, Bytes), SnapshotResponse<Types>> =
    Method::new("raft.snapshot.1");
pub(crate) const HAND_OVER: Message<TransferLeaderRequest<Types>, TransferLeaderResponse<Types>> =
    Method::new("raft.hand-over.1");

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Addressee {
    pub group: Group,
    pub replica: ReplicaId,
}

pub(crate) struct Peers {
    dialer: Option<Dialer>,
    group: Arc<OnceLock<Group>>,
}

pub(crate) struct Peer {
    client: Client,
    to: Addressee,
}

impl Peers {
    /// The group is known by the time raft has anybody to talk to.
    pub(crate) fn new(dialer: Dialer, group: Arc<OnceLock<Group>>) -> Self {
        Self { dialer: Some(dialer), group }
    }

    pub(crate) fn none() -> Self {
        Self { dialer: None, group: Arc::default() }
    }
}

impl RaftNetworkFactory<Types> for Peers {
    type Network = Peer;

    async fn new_client(&mut self, replica: ReplicaId, node: &BasicNode) -> Peer {
        let (dialer, &group) = self.dialer.as_ref().zip(self.group.get()).expect("only a group's member has peers");
        Peer { client: dialer.client(&node.addr), to: Addressee { group, replica } }
    }
}

impl Peer {
    async fn send<Q, A>(&self, method: Message<Q, A>, message: Q) -> Result<A, Unreachable<Types>>
    where
        Q: Serialize,
        A: DeserializeOwned,
    {
        let reply = self.client.call_within(REPLY_TIME, method, &(self.to, message)).await;
        reply.map_err(|error| error.to_string()).flatten().map_err(|cause| Unreachable::new(&AnyError::error(cause)))
    }
}

impl RaftNetworkV2<Types> for Peer {
    type SnapshotData = Bytes;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendEntriesResponse<Types>, RPCError<Types>> {
        Ok(self.send(APPEND, request).await?)
    }

    /// A request that overtook another would only be answered as a conflict.
    fn stream_append<'s, S>(
        &'s mut self,
        requests: S,
        _: RPCOption,
    ) -> BoxFuture<'s, Result<BoxStream<'s, Result<StreamAppendResult<Types>, RPCError<Types>>>, RPCError<Types>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        let peer = &*self;
        let replies = requests.map(move |request| async move {
            let previous = request.prev_log_id;
            let last = request.entries.last().map(|entry| entry.log_id).or(previous);
            Ok(peer.send(APPEND, request).await?.into_stream_result(previous, last))
        });
        let until_a_failure = replies.buffered(APPENDS_IN_FLIGHT).scan(false, |has_failed, reply| {
            let is_after_failure = std::mem::replace(has_failed, !matches!(reply, Ok(Ok(_))));
            std::future::ready((!is_after_failure).then_some(reply))
        });
        Box::pin(std::future::ready(Ok(until_a_failure.boxed())))
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(self.send(VOTE, request).await?)
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(self.send(PRE_VOTE, request).await?)
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        snapshot: SnapshotOf<Types, Bytes>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            reply = self.send(SNAPSHOT, (vote, snapshot.meta, snapshot.snapshot)) => Ok(reply?),
            closed = cancel => Err(closed.into()),
        }
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        Ok(self.send(HAND_OVER, request).await?)
    }
}
