//! The machines, and the loop that gives each its turn. Each process has a Tokio runtime of its own, so dropping that
//! kills it, and not running it freezes it.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use tarn_platform::cluster::Service;
use tarn_platform::cluster::group::{Group, ReplicaId, Shape};
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;

use crate::agenda::{self, Host};
use crate::kernel::{self, HostClock};
use crate::services::{Process, VOTERS, World};
use crate::simulated_disk::SimulatedDisk;
use crate::trace;

/// A supervisor starts a process again this long after it has exited.
const RESTART_DELAY: Duration = Duration::from_millis(500);
/// Leases allow for clocks whose speeds differ by a tenth.
const SECOND_US: std::ops::Range<u64> = 960_000..1_040_000;
const WAL_HOSTS: [&str; 7] = ["wal-1", "wal-2", "wal-3", "wal-4", "wal-5", "wal-6", "wal-7"];

pub struct Cluster {
    pub world: Arc<World>,
    pub machines: Vec<Machine>,
}

pub struct Machine {
    pub name: &'static str,
    pub service: Service,
    pub clock: HostClock,
    pub disk: SimulatedDisk,
    pub frozen_until: Duration,
    /// When it next runs, or is started.
    due: Option<Duration>,
    life: Option<Life>,
}

struct Life {
    process: Arc<Process>,
    exit: JoinHandle<Result<(), String>>,
    runtime: Runtime,
}

impl Cluster {
    pub fn new(random: &mut StdRng) -> Self {
        let kinds: [(Service, &[&'static str]); 4] = [
            (Service::Control, &["control-1", "control-2"][..random.random_range(1..=2)]),
            (Service::Wal, &WAL_HOSTS[..*[3, 3, 4, 4, 5, 7].choose(random).unwrap()]),
            (Service::Storage, &["storage-1", "storage-2"][..random.random_range(1..=2)]),
            (Service::Compute, &["compute-1", "compute-2"]),
        ];
        let [controls, replicas] = [0, 1].map(|kind| kinds[kind].1.iter().map(ToString::to_string).collect());
        let (world, mut machines) = (Arc::new(World { controls, replicas, ..World::default() }), Vec::new());
        for (service, names) in kinds {
            machines.extend(names.iter().map(|name| Machine {
                name,
                service,
                clock: HostClock { second_us: random.random_range(SECOND_US), wall_error_us: 0 },
                disk: SimulatedDisk::default(),
                frozen_until: Duration::ZERO,
                due: Some(Duration::from_millis(random.random_range(0..300))),
                life: None,
            }));
        }
        world.ledger.lock().clocks = machines.iter().map(|machine| machine.clock).collect();
        Self { world, machines }
    }

    pub fn hosts(&self, service: Service) -> Vec<Host> {
        (0..self.machines.len()).filter(|host| self.machines[*host].service == service).collect()
    }

    pub fn run_for(&mut self, time: Duration) {
        self.run_until(time, |_| false);
    }

    /// Returns whether it was done in time.
    pub fn run_until(&mut self, limit: Duration, is_done: impl Fn(&Self) -> bool) -> bool {
        let deadline = kernel::now() + limit;
        while !is_done(self) {
            let (mut time, mut turn) = (agenda::next_time().unwrap_or(Duration::MAX), None);
            for (host, machine) in self.machines.iter().enumerate() {
                if let Some(due) = machine.due
                    && due < time
                    && machine.frozen_until < time
                {
                    (time, turn) = (due.max(machine.frozen_until), Some(host));
                }
            }
            kernel::advance_to(time.min(deadline));
            match turn {
                _ if time > deadline => return false,
                Some(host) => self.give_turn(host),
                None => agenda::run_next().into_iter().for_each(|host| self.rouse(host)),
            }
        }
        true
    }

    /// What it wrote stays, but no more durable than it was.
    pub fn kill(&mut self, host: Host, down_for: Duration) {
        let machine = &mut self.machines[host];
        machine.disk = machine.disk.after_kill();
        trace::on_host(machine.name, || machine.clock.apply(|| drop(machine.life.take())));
        (machine.due, machine.frozen_until) = (Some(kernel::now() + down_for), Duration::ZERO);
    }

    pub fn cut_power(&mut self, host: Host, down_for: Duration, random: &mut StdRng) {
        self.world.wires.state().dark.insert(host, kernel::now() + down_for);
        self.kill(host, down_for);
        self.machines[host].disk = self.machines[host].disk.after_power_cut(random);
    }

    pub fn stop_cleanly(&mut self, host: Host) {
        self.machines[host].life.iter().for_each(|life| life.process.stop.notify_one());
        self.rouse(host);
    }

    /// Of each group, first that of the first: who leads in the latest term, and the group as it sees it.
    pub fn leaders(&self) -> Vec<Option<(Host, Shape)>> {
        let statuses: Vec<_> = self
            .logs()
            .flat_map(|(host, log)| {
                self.machines[host].clock.apply(|| log.statuses()).into_iter().map(move |status| (host, status))
            })
            .collect();
        let leader = |is_wanted: &dyn Fn(Group) -> bool| {
            let members = statuses.iter().filter(|(_, status)| status.group.is_some_and(is_wanted));
            members
                .filter_map(|(host, status)| Some((*host, status.shape.clone()?)))
                .max_by_key(|(_, shape)| shape.term)
        };
        let first = leader(&Group::is_first);
        let lanes = first.iter().flat_map(|(_, shape)| shape.lanes.values());
        std::iter::once(first.clone()).chain(lanes.map(|lane| leader(&|group| group == lane.roster.group))).collect()
    }

    /// The voters' hosts, if all are running and up to date, so that the log can afford to lose one's disk.
    pub fn whole_log(&self) -> Option<Vec<Host>> {
        let host_of = |id: &ReplicaId| self.logs().find(|(_, log)| log.voters().contains(id)).map(|(host, _)| host);
        let mut hosts = Vec::new();
        for leader in self.leaders() {
            let (_, shape) = leader.filter(|(_, shape)| shape.is_whole(VOTERS) && shape.addresses.len() == VOTERS)?;
            hosts.extend(shape.voters.iter().map(host_of).collect::<Option<Vec<_>>>()?);
        }
        Some(hosts)
    }

    fn logs(&self) -> impl Iterator<Item = (Host, &Arc<tarn_wal::Host>)> {
        let machines = self.machines.iter().enumerate();
        machines.filter_map(|(host, machine)| Some((host, machine.life.as_ref()?.process.log.get()?)))
    }

    fn rouse(&mut self, host: Host) {
        if self.machines[host].life.is_some() {
            self.machines[host].due = Some(kernel::now());
        }
    }

    fn give_turn(&mut self, host: Host) {
        let Machine { name, service, clock, disk, due, life, .. } = &mut self.machines[host];
        let life = life.get_or_insert_with(|| {
            let mut drive = disk.drive();
            (drive.is_full, drive.sync_time) = (false, agenda::random_ms(1..15));
            let process = Arc::new(Process {
                world: self.world.clone(),
                host,
                address: name,
                service: *service,
                disk: disk.clone(),
                stop: Default::default(),
                log: Default::default(),
            });
            let runtime = clock.apply(|| Builder::new_current_thread().enable_all().build().unwrap());
            Life { exit: runtime.spawn(process.clone().run()), process, runtime }
        });
        *due = trace::on_host(name, || clock.run_until_idle(&life.runtime));
        if life.exit.is_finished() {
            if let Some(Ok(Err(reason))) = (&mut life.exit).now_or_never() {
                let drive = disk.drive();
                let has_failed_disk = drive.steps_left == Some(0) || drive.is_full;
                assert!(has_failed_disk, "{name} exited, and would need an operator: {reason}");
            }
            tracing::info!("{name} exits");
            self.kill(host, RESTART_DELAY);
        }
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.machines.iter_mut().for_each(|machine| machine.clock.apply(|| drop(machine.life.take())));
        agenda::clear();
    }
}
