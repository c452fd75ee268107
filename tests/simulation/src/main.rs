//! A whole cluster on one thread, in simulated time, under faults that a seed chooses.
//!
//! The log, its clients, control's reconciler and the storage node are the real ones. The [`kernel`], the [`network`],
//! the [`bucket`] and the disks are simulated. Each [`owner`] stands in for compute, and tells the [`ledger`] all that
//! it is promised. [`faults`] is the story of one run.

#![cfg(all(target_os = "linux", target_env = "gnu"))]

mod agenda;
mod bucket;
mod cluster;
mod faults;
mod kernel;
mod ledger;
mod network;
mod owner;
mod services;
#[path = "../../../wal-service/src/tests/simulated_disk.rs"]
mod simulated_disk;
mod trace;

use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{env, thread};

use parking_lot::Mutex;
use tarn_wal::{Disk, DiskFile};

const SEED: &str = "TARN_TEST_SEED";
const USUAL_SEEDS: u64 = 4;
const OUTCOME: &str = "outcome: ";
/// Unoptimised futures are large.
const STACK_BYTES: usize = 64 << 20;

/// Runs the seed in `TARN_TEST_SEED`, and tells its story.
#[test]
fn one_seed() {
    let seed = number(SEED).unwrap_or(0);
    trace::tell_story();
    // On a new thread, nothing has drawn a random number yet.
    let run = thread::Builder::new().stack_size(STACK_BYTES).spawn(move || faults::run(seed)).unwrap();
    println!("{OUTCOME}{}", run.join().unwrap_or_else(|_| panic!("seed {seed} failed")));
}

/// `TARN_TEST_SEEDS` runs more, and `TARN_TEST_SEED` is then the one before the first.
#[test]
fn many_seeds() {
    let first = number(SEED).unwrap_or(0) + 1;
    let end = first + number("TARN_TEST_SEEDS").unwrap_or(USUAL_SEEDS);
    let (next, failures) = (AtomicU64::new(first), Mutex::new(Vec::new()));
    let work = || {
        while let seed = next.fetch_add(1, Ordering::Relaxed)
            && seed < end
        {
            let outcome = run_apart(seed);
            println!("seed {seed}: {}", outcome.as_ref().unwrap_or_else(|failure| failure));
            failures.lock().extend(outcome.err().map(|failure| format!("{SEED}={seed}: {failure}")));
        }
    };
    let cores = thread::available_parallelism().map_or(1, usize::from);
    thread::scope(|scope| (0..cores).for_each(|_| drop(scope.spawn(work))));
    let failures = failures.into_inner();
    assert!(failures.is_empty(), "the test `one_seed` replays each of these:\n{}", failures.join("\n"));
}

#[test]
fn a_seed_replays_the_same_run() {
    let seed = number(SEED).unwrap_or(0);
    assert_eq!(run_apart(seed).unwrap(), run_apart(seed).unwrap());
}

/// Libraries keep counters that feed their random numbers, so only a new process starts from the same state.
fn run_apart(seed: u64) -> Result<String, String> {
    let mut command = Command::new(env::current_exe().unwrap());
    let output = command.args(["--exact", "one_seed", "--nocapture"]).env(SEED, seed.to_string()).output().unwrap();
    let [story, errors] = [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    match story.lines().find_map(|line| Some(line.split_once(OUTCOME)?.1)) {
        Some(outcome) if output.status.success() => Ok(outcome.to_owned()),
        _ => Err(format!("FAILED: {}", errors.trim().lines().take(2).collect::<Vec<_>>().join(" "))),
    }
}

fn number(variable: &str) -> Option<u64> {
    env::var(variable).ok().map(|text| text.parse().unwrap())
}
