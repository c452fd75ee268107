//! One process of a replicated log: a replica for each group that it is in, and a blank one for the next.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use openraft::type_config::alias::SnapshotOf;
use parking_lot::Mutex;
use tarn_format::FormatError;
use tarn_platform::cluster::group::{
    DISMISS, FORM, Files, Group, IS_NEEDLESS, RESHAPE, ReplicaId, ReplicaStatus, Verdict,
};
use tarn_rpc::Router;
use tokio::runtime::Handle;
use uuid::Uuid;

use crate::disk::Shelf;
use crate::journal::JournalError;
use crate::raft::{APPEND, Addressee, HAND_OVER, PRE_VOTE, Raft, SNAPSHOT, Types, VOTE};
use crate::remote::{self, Directory, Term};
use crate::replica::{Replica, text};
use crate::{Halt, Setup, StartError, identity};

const RESHAPE_TIME: Duration = Duration::from_secs(5);
const BLANK_INTERVAL: Duration = Duration::from_millis(250);

pub struct Host {
    setup: Setup,
    directory: Directory,
    replicas: Mutex<Vec<Arc<Replica>>>,
    halt: Halt,
}

impl Host {
    /// Raft and the disk run on the calling runtime, and so must the dialer and the router.
    ///
    /// A damaged log is set aside, and its group fills a blank replica in its place.
    pub async fn start(setup: Setup, directory: Directory) -> Result<Arc<Self>, StartError> {
        if identity::exists(&*setup.disk).await? {
            return Err(StartError::OtherTopology("tarn start"));
        }
        let numbers = Shelf::numbers_in(&*setup.disk).await.map_err(JournalError::from)?;
        let host = Arc::new(Self { setup, directory, replicas: Mutex::default(), halt: Halt::default() });
        for &number in &numbers {
            match host.open(number).await {
                Err(StartError::Journal(
                    damage @ (JournalError::Damaged(_) | JournalError::Format(FormatError::Damaged { .. })),
                )) => {
                    tracing::error!(
                        "{damage}; its files are set aside, and the replica will be rebuilt from its peers"
                    );
                    identity::clear(&host.shelf(number), Files::SetAside).await.map_err(JournalError::from)?;
                }
                opened => opened?,
            }
        }
        let mut last = numbers.last().copied().unwrap_or(0);
        if host.all().is_empty() {
            last += 1;
            host.open(last).await?;
        }
        host.halt.spawn_on(&Handle::current(), host.clone().keep_a_blank_forever(last + 1));
        Ok(host)
    }

    pub fn add_routes(self: &Arc<Self>, router: &mut Router) {
        router.on(APPEND, self, async |host: Arc<Self>, (to, request)| {
            host.admit(to).await?.append_entries(request).await.map_err(text)
        });
        router.on(VOTE, self, async |host: Arc<Self>, (to, request)| {
            host.admit(to).await?.vote(request).await.map_err(text)
        });
        router.on(PRE_VOTE, self, async |host: Arc<Self>, (to, request)| {
            host.admit(to).await?.pre_vote(request).await.map_err(text)
        });
        router.on(SNAPSHOT, self, async |host: Arc<Self>, (to, (vote, meta, snapshot))| {
            let snapshot = SnapshotOf::<Types, _> { meta, snapshot };
            host.admit(to).await?.install_full_snapshot(vote, snapshot).await.map_err(text)
        });
        router.on(HAND_OVER, self, async |host: Arc<Self>, (to, request)| {
            host.admit(to).await?.handle_transfer_leader(request).await.map_err(text)
        });
        router.on(FORM, self, async |host: Arc<Self>, (id, roster)| host.replica(id)?.form(roster).await);
        router.on(RESHAPE, self, async |host: Arc<Self>, (leader, revision, step)| {
            tokio::time::timeout(RESHAPE_TIME, host.replica(leader)?.reshape(revision, step)).await.map_err(text)?
        });
        router.on(IS_NEEDLESS, self, async |host: Arc<Self>, (leader, group, id)| match host.replica(leader) {
            Ok(leader) => leader.finds_needless(group, id).await,
            Err(_) => false,
        });
        router.on(DISMISS, self, async |host: Arc<Self>, (id, files)| host.dismiss(id, files).await);
        remote::add_routes(self, router);
    }

    pub fn statuses(&self) -> Vec<ReplicaStatus> {
        self.all().iter().map(|replica| replica.status()).collect()
    }

    /// Its replicas that vote.
    pub fn voters(&self) -> Vec<ReplicaId> {
        self.all().iter().filter(|replica| replica.is_voter()).map(|replica| replica.id).collect()
    }

    /// Why it is not doing all the work that is expected of it, if it is not.
    pub fn trouble(&self, verdict: &Verdict) -> Option<String> {
        let mut members = self.all();
        members.retain(|replica| replica.group().is_some() && !verdict.idle.contains(&replica.id));
        let is_awaited = verdict.is_missed || members.is_empty() && !verdict.is_log_whole;
        (self.halt.reason().or_else(|| members.iter().find_map(|replica| replica.trouble())))
            .or_else(|| is_awaited.then(|| "it is not a voter yet".into()))
    }

    /// Resolves when it stops by itself: its disk failed, or another deployment took over.
    pub async fn halted(&self) -> String {
        self.halt.raised().await
    }

    /// Lets others lead, and puts all that it knows to be committed in the bucket. It needs no quorum.
    pub async fn shutdown(&self) -> Result<(), StartError> {
        join_all(self.all().iter().map(|replica| replica.shutdown())).await.into_iter().collect()
    }

    /// If it leads the group with that id, or for `None` a first group.
    pub(crate) fn term_of(&self, wanted: Option<Uuid>) -> Option<Arc<Term>> {
        let is_wanted = |group: Group| wanted.map_or(group.is_first(), |id| group.id == id);
        self.replicas.lock().iter().filter(|replica| replica.group().is_some_and(is_wanted)).find_map(|it| it.term())
    }

    fn all(&self) -> Vec<Arc<Replica>> {
        self.replicas.lock().clone()
    }

    fn replica(&self, id: ReplicaId) -> Result<Arc<Replica>, String> {
        let found = self.replicas.lock().iter().find(|replica| replica.id == id).cloned();
        found.ok_or_else(|| "that replica is no longer at this address".into())
    }

    fn shelf(&self, number: u64) -> Shelf {
        Shelf { folder: self.setup.disk.clone(), number }
    }

    async fn admit(&self, to: Addressee) -> Result<Raft, String> {
        self.replica(to.replica)?.admit(to.group).await
    }

    async fn open(self: &Arc<Self>, number: u64) -> Result<(), StartError> {
        let replica = Replica::start(self.setup.clone(), self.shelf(number), self.directory.clone()).await?;
        self.replicas.lock().push(replica.clone());
        let host = self.clone();
        tokio::spawn(async move {
            let reason = replica.halt().raised().await;
            if host.replica(replica.id).is_ok() {
                host.halt.raise(reason);
            }
        });
        Ok(())
    }

    /// A shelf's number is not used again, as a dismissed replica may still be finishing a write.
    async fn keep_a_blank_forever(self: Arc<Self>, mut next: u64) {
        loop {
            if self.all().iter().all(|replica| replica.group().is_some()) {
                match self.open(next).await {
                    Ok(()) => next += 1,
                    // Only a full disk leaves the other replicas running.
                    Err(error) => tracing::debug!("there is no blank replica for another group: {error}"),
                }
            }
            tokio::time::sleep(BLANK_INTERVAL).await;
        }
    }

    async fn dismiss(&self, id: ReplicaId, files: Files) {
        let Some(replica) = self.replicas.lock().extract_if(.., |replica| replica.id == id).next() else { return };
        tracing::info!("a replica here is no longer needed");
        replica.halt().raise("it has been dismissed");
        if let Err(error) = identity::clear(&replica.shelf, files).await {
            tracing::warn!("some files of that replica stay until the next start: {error}");
        }
    }
}
