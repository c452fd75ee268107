//! One run: a storm of overlapping faults, and then a calm in which everything must work again.

use std::sync::atomic::Ordering;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tarn_platform::cluster::Service;

use crate::agenda::{self, Host};
use crate::bucket::Trouble;
use crate::cluster::Cluster;
use crate::simulated_disk::SimulatedDisk;
use crate::{kernel, trace};

const STORM: Duration = Duration::from_secs(24);
/// How long after the last fault every database must have a new commit in a base, and the log all its voters.
const RECOVERY: Duration = Duration::from_secs(60);
/// SlateDB writes nothing until the wall clock has passed its last write's, so folds stall for as long as a storage
/// node's clock was ahead.
const STORAGE_LEAD_US: i64 = 20_000_000;

#[derive(Clone, Copy, Debug)]
enum Fault {
    Isolate,
    /// It hears the others, or they hear it, but not both.
    OneWay,
    Split,
    BreakConnections,
    SlowNetwork,
    Kill,
    Stop,
    Freeze,
    FreezeOwner,
    JumpClock,
    CutPower,
    /// Every replica loses power, at the moment when a commit is acknowledged.
    Blackout,
    FailDisk,
    FillDisk,
    WipeDisk,
    DamageDisk,
    /// The only fault that may lose commits, and only those that were not yet in the bucket.
    WipeAllDisks,
    Bucket(Trouble),
}

/// With their weights.
const FAULTS: [(Fault, u32); 20] = [
    (Fault::Isolate, 4),
    (Fault::OneWay, 3),
    (Fault::Split, 2),
    (Fault::BreakConnections, 3),
    (Fault::SlowNetwork, 2),
    (Fault::Kill, 4),
    (Fault::Stop, 3),
    (Fault::Freeze, 4),
    (Fault::FreezeOwner, 3),
    (Fault::JumpClock, 3),
    (Fault::CutPower, 3),
    (Fault::Blackout, 4),
    (Fault::FailDisk, 1),
    (Fault::FillDisk, 1),
    (Fault::WipeDisk, 2),
    (Fault::DamageDisk, 2),
    (Fault::WipeAllDisks, 1),
    (Fault::Bucket(Trouble::Down), 2),
    (Fault::Bucket(Trouble::Throttles), 2),
    (Fault::Bucket(Trouble::LosesReplies), 4),
];

struct Storm {
    cluster: Cluster,
    random: StdRng,
    ends_at: Duration,
}

/// Returns what the run did, with its trace's hash. A broken promise panics.
pub fn run(seed: u64) -> String {
    kernel::begin(seed);
    let mut random = StdRng::seed_from_u64(seed);
    let mut storm = Storm { cluster: Cluster::new(&mut random), random, ends_at: STORM };
    // Each run leaves some kinds out, so that the others meet more often.
    let faults: Vec<_> = FAULTS.into_iter().filter(|_| storm.random.random_bool(0.6)).collect();
    let longest_pause_ms = storm.random.random_range(1500..5000);
    while kernel::now() < STORM {
        let pause = storm.random_ms(longest_pause_ms);
        storm.cluster.run_for(pause);
        let (fault, _) = *faults.choose_weighted(&mut storm.random, |(_, weight)| *weight).unwrap();
        storm.inflict(fault);
    }
    storm.calm_down();

    let Storm { mut cluster, .. } = storm;
    let calm_since = kernel::now();
    let stalled = |cluster: &Cluster| cluster.world.ledger.lock().unfolded_since(calm_since);
    let has_recovered =
        cluster.run_until(RECOVERY, |cluster| stalled(cluster).is_empty() && cluster.whole_log().is_some());
    assert!(has_recovered, "no progress: stalled are {:?}, and the log is {:?}", stalled(&cluster), cluster.leaders());
    let (tally, deletions) = (cluster.world.ledger.lock().tally, &cluster.world.objects.deletions);
    let (recovery, deletions) = (kernel::now() - calm_since, deletions.load(Ordering::Relaxed));
    format!("trace {:016x}, {tally:?}, {deletions} deletions, recovered in {recovery:.1?}", trace::hash())
}

impl Storm {
    fn inflict(&mut self, fault: Fault) {
        let longest_ms = *[500, 3000, 7000].choose(&mut self.random).unwrap();
        let (time, victims) = (self.random_ms(longest_ms), self.victims(fault));
        let names: Vec<_> = victims.iter().map(|host| self.cluster.machines[*host].name).collect();
        tracing::info!("FAULT {fault:?} of {names:?} for {time:?}");
        let (until, is_inward) = (kernel::now() + time, self.random.random());
        self.ends_at = self.ends_at.max(until);
        let Self { cluster, random, .. } = self;
        let world = cluster.world.clone();
        for &host in &victims {
            let (others, disk) = (
                (0..cluster.machines.len()).filter(|other| !victims.contains(other)),
                cluster.machines[host].disk.clone(),
            );
            match fault {
                Fault::Isolate | Fault::Split => world
                    .wires
                    .state()
                    .cut
                    .extend(others.flat_map(|other| [((host, other), until), ((other, host), until)])),
                Fault::OneWay => {
                    let links = others.map(|other| if is_inward { (other, host) } else { (host, other) });
                    world.wires.state().cut.extend(links.map(|link| (link, until)));
                }
                Fault::BreakConnections => world.wires.state().flaky = until,
                Fault::SlowNetwork => world.wires.state().slow = until,
                Fault::Kill => cluster.kill(host, time),
                Fault::Stop => cluster.stop_cleanly(host),
                Fault::Freeze | Fault::FreezeOwner => cluster.machines[host].frozen_until = until,
                Fault::JumpClock => {
                    let reach_us = *[3_000_000, 60_000_000, 86_400_000_000].choose(random).unwrap();
                    let machine = &mut cluster.machines[host];
                    let lead_us = if machine.service == Service::Storage { STORAGE_LEAD_US } else { reach_us };
                    machine.clock.wall_error_us = random.random_range(-reach_us..reach_us).min(lead_us);
                }
                Fault::CutPower | Fault::Blackout => cluster.cut_power(host, time, random),
                Fault::FailDisk => disk.drive().steps_left = Some(random.random_range(0..20)),
                Fault::FillDisk => {
                    disk.drive().is_full = true;
                    agenda::after(time, move || {
                        disk.drive().is_full = false;
                        None
                    });
                }
                Fault::WipeDisk | Fault::WipeAllDisks => {
                    cluster.cut_power(host, time, random);
                    cluster.machines[host].disk = SimulatedDisk::default();
                }
                Fault::DamageDisk => {
                    cluster.cut_power(host, time, random);
                    damage(&cluster.machines[host].disk, random);
                }
                Fault::Bucket(trouble) => drop(world.objects.troubles.lock().insert(host, (trouble, until))),
            }
        }
    }

    /// Some faults first wait for their moment.
    fn victims(&mut self, fault: Fault) -> Vec<Host> {
        let Self { cluster, random, .. } = self;
        let (everyone, replicas): (Vec<_>, _) = ((0..cluster.machines.len()).collect(), cluster.hosts(Service::Wal));
        let leader = cluster
            .leaders()
            .choose(random)
            .cloned()
            .flatten()
            .map(|(host, _)| host)
            .filter(|_| random.random_bool(0.35));
        let mut one_of = |hosts: &[Host]| hosts.choose(random).copied();
        let victim = match fault {
            Fault::Split => return everyone.into_iter().filter(|_| random.random()).collect(),
            Fault::BreakConnections | Fault::SlowNetwork => return everyone,
            Fault::WipeAllDisks => return replicas,
            Fault::Blackout => {
                let commits = |cluster: &Cluster| cluster.world.ledger.lock().tally.commits;
                let before = commits(cluster);
                cluster.run_until(Duration::from_secs(2), |cluster| commits(cluster) > before);
                return replicas;
            }
            Fault::Bucket(_) => match one_of(&everyone).filter(|_| random.random_bool(0.3)) {
                None => return everyone,
                alone => leader.or(alone),
            },
            Fault::FreezeOwner => cluster.world.ledger.lock().last_owner,
            Fault::WipeDisk | Fault::DamageDisk => cluster.whole_log().and_then(|voters| one_of(&voters)),
            Fault::FailDisk | Fault::FillDisk => leader.or(one_of(&replicas)),
            Fault::JumpClock => one_of(&[everyone, cluster.hosts(Service::Storage).repeat(4)].concat()),
            _ => leader.or(one_of(&everyone)),
        };
        victim.into_iter().collect()
    }

    fn calm_down(&mut self) {
        self.cluster.run_for(self.ends_at.saturating_sub(kernel::now()));
        self.cluster.machines.iter_mut().for_each(|machine| machine.clock.wall_error_us = 0);
        tracing::info!("CALM");
    }

    fn random_ms(&mut self, below_ms: u64) -> Duration {
        Duration::from_millis(self.random.random_range(1..below_ms))
    }
}

/// Changes a byte of one of a replica's small files, or of its oldest write. Damage to its last write cannot be told
/// from a torn one.
fn damage(disk: &SimulatedDisk, random: &mut StdRng) {
    let mut drive = disk.drive();
    let names = drive.names();
    let shelves: Vec<_> = names
        .iter()
        .filter_map(|name| name.strip_suffix("group"))
        .filter(|name| !name.contains("unfinished"))
        .collect();
    let shelf = *shelves.choose(random).expect("a voter has a group");
    let oldest = names.iter().find(|name| name.starts_with(shelf) && name.ends_with(".log")).expect("and a log");
    let name = [&format!("{shelf}identity"), &format!("{shelf}group"), oldest, oldest]
        .choose(random)
        .map(|name| name.to_string())
        .unwrap();
    drive.contents(&name)[random.random_range(0..20_usize)] ^= 1 << random.random_range(0..8);
}
