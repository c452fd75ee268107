//! What each kind of process runs, wired as the `tarn` binary wires it. Intervals are shorter, so that a few simulated
//! seconds hold many archives, folds, snapshots and collections.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tarn_control::cluster::{Policy, Registry, Report, Reporter, reconcile_forever};
use tarn_platform::cluster::{Seat, Seated, Seats, Service};
use tarn_platform::log::Lease;
use tarn_platform::{Clock, Log};
use tarn_rpc::{Credentials, Dialer, Router};
use tarn_storage::{Delays, FoldLimits, StorageNode};
use tarn_wal::{ClientSetup, Directory, Limits, LogClient, Setup};
use tokio::runtime::Handle;
use tokio::sync::{Notify, watch};

use crate::agenda::Host;
use crate::bucket::Objects;
use crate::ledger::Ledger;
use crate::network::Wires;
use crate::owner;
use crate::simulated_disk::SimulatedDisk;

pub const VOTERS: usize = 3;
const SECOND: Duration = Duration::from_secs(1);

/// What all hosts share.
#[derive(Default)]
pub struct World {
    pub wires: Wires,
    pub objects: Arc<Objects>,
    pub ledger: Mutex<Ledger>,
    pub controls: Vec<String>,
    pub replicas: Vec<String>,
}

/// One life of a host.
pub struct Process {
    pub world: Arc<World>,
    pub host: Host,
    pub address: &'static str,
    pub service: Service,
    pub disk: SimulatedDisk,
    /// Asks for a clean stop.
    pub stop: Notify,
    pub log: OnceLock<Arc<tarn_wal::Host>>,
}

impl Process {
    /// An error is what the process would exit with.
    pub async fn run(self: Arc<Self>) -> Result<(), String> {
        match self.service {
            Service::Wal => return self.run_wal().await,
            Service::Control => self.run_control().await,
            Service::Storage => self.run_storage().await,
            Service::Compute => self.run_compute().await,
        }
        Ok(())
    }

    async fn run_wal(&self) -> Result<(), String> {
        let limits = Limits {
            segment_bytes: 64 << 10,
            archive_interval: SECOND / 2,
            fold_after: 3 * SECOND,
            heartbeat_interval: SECOND,
            tenure: 4 * SECOND,
            takeover_after: 5 * SECOND,
            ..Limits::default()
        };
        let (disk, bucket) = (Arc::new(self.disk.clone()), self.world.objects.seen_from(self.host));
        let setup = Setup { disk, bucket, clock: Clock::system(), limits, background: Handle::current() };
        let directory = Directory { dialer: self.dialer(), addresses: watch::channel(self.world.replicas.clone()).1 };
        let log = tarn_wal::Host::start(setup, directory).await.map_err(|error| error.to_string())?;
        self.log.get_or_init(|| log.clone());

        let reporter = Reporter::new(self.dialer(), watch::channel(self.world.controls.clone()).1);
        let (listen, reported, mut router) = (self.address.to_owned(), log.clone(), Router::default());
        reporter.start(move || Report {
            compute: None,
            service: Service::Wal,
            listen: listen.clone(),
            zone: None,
            trouble: None,
            replicas: reported.statuses(),
        });
        log.add_routes(&mut router);
        self.answer(router);
        tokio::select! {
            reason = log.halted() => return Err(reason),
            () = self.stop.notified() => {}
        }
        if let Err(error) = log.shutdown().await {
            tracing::warn!("it stops without filling the bucket: {error}");
        }
        reporter.leave(self.address.to_owned()).await;
        Ok(())
    }

    async fn run_control(&self) {
        let (registry, mut router) = (Registry::new(Clock::system(), self.address.into(), VOTERS), Router::default());
        registry.add_routes(&mut router);
        self.answer(router);
        let (log, reign) = (self.enrol(), Arc::new(Mutex::new(None::<Arc<Lease>>)));
        let policy = Policy { replace_after: 4 * SECOND, max_groups: 3, starts_from_bucket: false };
        let is_active = || reign.lock().as_ref().is_some_and(|lease| lease.is_valid());
        let stand = async {
            loop {
                let lease = log.lease();
                match log.take(Seat::Control).await {
                    Ok(Seated::Here) => *reign.lock() = Some(lease),
                    Ok(Seated::At(active)) => log.departure(active.id).await,
                    Err(_) => {}
                }
                tokio::time::sleep(SECOND / 2).await;
            }
        };
        let bucket = self.world.objects.seen_from(self.host);
        tokio::select! {
            () = reconcile_forever(registry, bucket, self.dialer(), policy, is_active) => {}
            () = stand => {}
            () = self.stop.notified() => {}
        }
        log.leave().await;
    }

    async fn run_storage(&self) {
        let (log, bucket) = (self.enrol(), self.world.objects.seen_from(self.host));
        let delays = Delays { deletion: SECOND, close: 2 * SECOND };
        let _node = StorageNode::start_on([&Handle::current(); 2], log.clone(), bucket, delays, FoldLimits::default());
        self.stop.notified().await;
        log.leave().await;
    }

    async fn run_compute(self: Arc<Self>) {
        let log = self.enrol();
        tokio::select! {
            () = owner::own_what_is_vacant(self.clone(), log.clone()) => {}
            () = self.stop.notified() => {}
        }
        log.leave().await;
    }

    fn enrol(&self) -> Arc<LogClient> {
        Arc::new(LogClient::start(ClientSetup {
            service: self.service,
            address: self.address.to_owned(),
            replicas: watch::channel(self.world.replicas.clone()).1,
            dialer: self.dialer(),
            clock: Clock::system(),
            prompt: Handle::current(),
        }))
    }

    fn dialer(&self) -> Dialer {
        Dialer::new(self.world.wires.seen_from(self.host), credentials(), Handle::current())
    }

    fn answer(&self, router: Router) {
        let arrivals = tokio::sync::Mutex::new(self.world.wires.listen(self.host, self.address));
        tokio::spawn(async move {
            let accept = || async { Ok(arrivals.lock().await.recv().await.expect("the wires keep the listener")) };
            router.serve(credentials(), accept).await;
        });
    }
}

fn credentials() -> Credentials {
    Credentials::new("the simulated cluster", None).unwrap()
}
