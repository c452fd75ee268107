//! The log for services in other processes: the messages, the leader's side, and the client.
//!
//! A client repeats a request until some leader answers it, so every one of them must be harmless the second time.

mod appends;
mod calls;
mod client;
mod courier;
mod leases;
mod news;
mod server;

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tarn_format::{DatabaseId, Epoch, Generation, Lsn, Publication, Record};
use tarn_platform::cluster::group::{GroupNumber, Stint};
use tarn_platform::cluster::{Holder, HolderId, Holders, Moment, Seat, Service};
use tarn_platform::log::{Append, Chore, Claim, LogError, Progress, StreamStatus};
use tarn_rpc::{Method, RpcError};
use uuid::Uuid;

pub use client::{ClientSetup, LogClient};
pub(crate) use courier::Courier;
pub use courier::Directory;
pub(crate) use server::{Term, add_routes};

/// How long after its last renewal a holder may be evicted.
const LEASE: Duration = Duration::from_secs(2);
/// How long the leader keeps a request that waits for something, before it says `Wait`.
const LONGEST_WAIT: Duration = Duration::from_secs(5);
/// After this long without an answer, the other replicas are asked who leads.
const ANSWER_TIME: Duration = Duration::from_millis(500);
/// How long a leader that does not answer is kept while there is no other. Requests to it are then given up.
const LOYALTY: Duration = Duration::from_secs(5);
/// How long a request waits for a group without a leader.
pub(crate) const PATIENCE: Duration = Duration::from_secs(20);
const RETRY_DELAY: Duration = Duration::from_millis(50);

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Refusal {
    /// It may have been acted on all the same.
    NotLeader,
    /// Ask again.
    Wait,
    Failed(LogError),
}

/// A reply, and whether the request may have been acted on before.
struct Reply<A> {
    outcome: Result<A, LogError>,
    is_repeated: bool,
}

/// What came of sending a request once.
enum Attempt<A> {
    Done(Result<A, LogError>),
    /// The leader is still at it.
    Again,
    /// There may be another leader by now.
    Missed {
        may_have_acted: bool,
    },
}

impl<A> From<Result<Answer<A>, RpcError>> for Attempt<A> {
    fn from(answer: Result<Answer<A>, RpcError>) -> Self {
        match answer {
            Ok(Ok(answer)) => Self::Done(Ok(answer)),
            Ok(Err(Refusal::Failed(error))) => Self::Done(Err(error)),
            Ok(Err(Refusal::Wait)) => Self::Again,
            Err(RpcError::Unreachable { .. }) => Self::Missed { may_have_acted: false },
            Ok(Err(Refusal::NotLeader)) | Err(RpcError::Lost { .. }) => Self::Missed { may_have_acted: true },
        }
    }
}

/// With the ids of the lanes.
type Tidings = (Holders, Vec<Uuid>, Vec<(DatabaseId, StreamStatus)>);
type Answer<A> = Result<A, Refusal>;
/// A request to the first group that only an enrolled holder may make.
type Request<Q, A> = Method<(HolderId, Q), Answer<A>>;
/// A request to the leader of the group with that id.
pub(crate) type ToGroup<Q, A> = Method<(Uuid, Q), Answer<A>>;
type Outcomes = Vec<Result<(), LogError>>;

/// Succeeds at the replica that a quorum follows. `None` stands for a first group.
const PROBE: Method<Option<Uuid>, Answer<()>> = Method::new("log.probe.1");
const ENROL: Method<(Service, String), Answer<HolderId>> = Method::new("log.enrol.1");
/// Says whether an append would have to wait for an operator.
const RENEW: Method<HolderId, Answer<Result<(), LogError>>> = Method::new("log.renew.1");
const LEAVE: Request<(), ()> = Method::new("log.leave.1");
/// Only compute is told of streams.
const NEWS: Request<(Service, Moment), Tidings> = Method::new("log.news.1");
const TAKE: Request<Seat, Holder> = Method::new("log.take.1");
const HOLDER_OF: Request<Seat, Option<Holder>> = Method::new("log.holder-of.1");
const JOIN: Request<Option<String>, ()> = Method::new("log.join.1");
const ASSIGN: Request<(Seat, HolderId), ()> = Method::new("log.assign.1");
/// With the number of the pass, and the heir.
const PASS: Request<(Seat, u64, HolderId), ()> = Method::new("log.pass.1");

const CLAIM: Request<(DatabaseId, Seat), Claim> = Method::new("log.claim.1");
const APPEND: Request<Vec<Append>, Outcomes> = Method::new("log.append.1");
const APPEND_IN_LANE: ToGroup<Vec<(Append, Stint)>, Outcomes> = Method::new("lane.append.1");
/// From a writer whose lane has refused it. It sees through a recall that a failover cut short.
const FINISH_STINT: Request<(DatabaseId, Stint), ()> = Method::new("log.finish-stint.1");
const GROUP_OF: Request<DatabaseId, GroupNumber> = Method::new("log.group-of.1");
const PLACE: Request<(DatabaseId, Option<GroupNumber>), bool> = Method::new("log.place.1");
const READ: Request<(DatabaseId, Lsn, usize), Vec<Record>> = Method::new("log.read.1");
const PIN: Request<(DatabaseId, Epoch, Vec<Generation>), ()> = Method::new("log.pin.1");
const FOLLOW: Request<(DatabaseId, u64), Claim> = Method::new("log.follow.1");
const PIN_FOR_READER: Request<(DatabaseId, u64, Vec<Generation>), ()> = Method::new("log.pin-for-reader.1");
const TAIL: Request<(DatabaseId, Lsn, usize), (Vec<Record>, Lsn)> = Method::new("log.tail.1");
const CHECKPOINT: Request<(DatabaseId, Lsn), Option<Publication>> = Method::new("log.checkpoint.1");
const COMPACT: Request<DatabaseId, ()> = Method::new("log.compact.1");

const NEXT_CHORE: Request<(), (DatabaseId, Chore)> = Method::new("log.next-chore.1");
const PROGRESS: Request<DatabaseId, Progress> = Method::new("log.progress.1");
const PUBLISH: Request<(DatabaseId, Publication), ()> = Method::new("log.publish.1");
const COLLECTED: Request<(DatabaseId, u64), ()> = Method::new("log.collected.1");
const SET_WINDOW: Request<(DatabaseId, Duration), ()> = Method::new("log.set-window.1");
const FIND_COMMIT: Request<(DatabaseId, i64), Lsn> = Method::new("log.find-commit.1");
const FORK: Request<(DatabaseId, DatabaseId, Option<Lsn>), ()> = Method::new("log.fork.1");
const DETACH: Request<DatabaseId, ()> = Method::new("log.detach.1");
const SEAL: Request<DatabaseId, ()> = Method::new("log.seal.1");
const ARCHIVE: Request<(), ()> = Method::new("log.archive.1");
const DROP_STREAM: Request<DatabaseId, ()> = Method::new("log.drop-stream.1");
const ERASED: Request<DatabaseId, ()> = Method::new("log.erased.1");
