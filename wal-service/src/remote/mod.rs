//! The log for services in other processes: the messages, the leader's side, and the client.
//!
//! A client repeats a request until some leader answers it, so every one of them must be harmless the second time.

mod appends;
mod calls;
mod client;
mod leases;
mod news;
mod server;

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tarn_format::{DatabaseId, Epoch, Generation, Lsn, Publication, Record};
use tarn_platform::cluster::{Holder, HolderId, Holders, Moment, Seat, Service};
use tarn_platform::log::{Append, Chore, Claim, LogError, Progress, StreamStatus};
use tarn_rpc::Method;

pub use client::{ClientSetup, LogClient};
pub(crate) use server::{Term, add_routes};

/// How long after its last renewal a holder may be evicted.
const LEASE: Duration = Duration::from_secs(2);
/// How long the leader keeps a request that waits for something, before it says `Wait`.
const LONGEST_WAIT: Duration = Duration::from_secs(5);

#[derive(Debug, Serialize, Deserialize)]
enum Refusal {
    /// It may have been acted on all the same.
    NotLeader,
    /// Ask again.
    Wait,
    Failed(LogError),
}

type Tidings = (Holders, Vec<(DatabaseId, StreamStatus)>);
type Answer<A> = Result<A, Refusal>;
/// A request that only an enrolled holder may make.
type Request<Q, A> = Method<(HolderId, Q), Answer<A>>;

/// Succeeds at the replica that a quorum follows.
const PROBE: Method<(), Answer<()>> = Method::new("log.probe.1");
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
const APPEND: Request<Vec<Append>, Vec<Result<(), LogError>>> = Method::new("log.append.1");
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
