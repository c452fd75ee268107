//! Power cuts, damage and a full disk.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tarn_platform::LogUpkeep;

use super::simulated_disk::Drive;
use super::*;
use crate::disk::BLOCK_BYTES;
use crate::journal::JournalError;

const COMMITS_PER_LIFE: usize = 14;

/// What one process was told, and what it was still waiting to hear of.
#[derive(Default)]
struct Promises {
    acknowledged: Vec<Record>,
    in_doubt: Vec<Record>,
}

/// Starts, checks every promise, and then commits until the disk stops. Returns `Err` if a promise was broken.
async fn live(disk: &SimulatedDisk, bucket: &Bucket, promises: &mut Promises, seed: u64) -> Result<(), String> {
    let unless_power_is_off = |error: String| if disk.drive().steps_left == Some(0) { Ok(()) } else { Err(error) };
    let log = match start(disk, bucket).await {
        Ok(log) => log,
        Err(error @ StartError::Journal(JournalError::Damaged(_))) => return Err(error.to_string()),
        Err(error) => return unless_power_is_off(error.to_string()),
    };
    let mut writer = match Writer::claim(&log).await {
        Ok(writer) => writer,
        Err(error) => return unless_power_is_off(error.to_string()),
    };
    match writer.records.strip_prefix(&promises.acknowledged[..]) {
        None => return Err("an acknowledged commit was lost".into()),
        Some(extra) if !promises.in_doubt.starts_with(extra) => return Err("a record came from nowhere".into()),
        Some(_) => {}
    }
    let mut random = StdRng::seed_from_u64(seed);
    for _ in 0..COMMITS_PER_LIFE {
        let value_bytes = [10, 10, 3000, 9000, SEGMENT_BYTES + 1][random.random_range(0..5)];
        *promises = Promises { acknowledged: writer.records.clone(), in_doubt: writer.next(value_bytes).records };
        if let Err(error) = writer.commit(&log, value_bytes).await {
            return unless_power_is_off(error.to_string());
        }
        *promises = Promises { acknowledged: writer.records.clone(), in_doubt: Vec::new() };
        if random.random_bool(0.3)
            && let Err(error) = log.archive().await
        {
            return unless_power_is_off(error.to_string());
        }
    }
    Ok(())
}

/// Stops the disk at each of its steps in turn, and again somewhere in the next life, recovery included.
async fn crash_at_every_step(seed: u64, prepare: fn(&mut Drive)) -> Result<u64, String> {
    for step in 0.. {
        let mut random = StdRng::seed_from_u64(seed << 32 | step);
        let (mut disk, bucket, mut promises) = (SimulatedDisk::default(), Bucket::in_memory(), Promises::default());
        prepare(&mut disk.drive());
        for (life, steps) in [Some(step), Some(random.random_range(0..60)), None].into_iter().enumerate() {
            disk.drive().steps_left = steps;
            let outcome = live(&disk, &bucket, &mut promises, seed + life as u64).await;
            outcome.map_err(|error| format!("seed {seed}, step {step}, life {life}: {error}"))?;
            if life == 0 && disk.drive().steps_taken < step {
                return Ok(step);
            }
            disk = if life == 0 && random.random_bool(0.2) {
                disk.after_kill()
            } else {
                disk.after_power_cut(&mut random)
            };
        }
    }
    unreachable!("a life has only so many steps")
}

/// Set `TARN_TEST_SEEDS` to try more.
#[tokio::test]
async fn no_power_cut_loses_an_acknowledged_commit() {
    for seed in 0..std::env::var("TARN_TEST_SEEDS").map_or(2, |count| count.parse().unwrap()) {
        let steps = crash_at_every_step(seed, |_| {}).await.unwrap();
        assert!(steps > 80, "only {steps} steps were tried");
    }
}

#[tokio::test]
async fn power_cuts_do_lose_commits_once_a_sync_is_removed() {
    let failure = crash_at_every_step(0, |drive| drive.skips_data_syncs = true).await.unwrap_err();
    assert!(failure.contains("lost") || failure.contains("damaged"), "{failure}");
    crash_at_every_step(0, |drive| drive.skips_name_syncs = true).await.unwrap_err();
}

/// A log of one block for each commit, and the file and offset of every block in it.
async fn blocks_of_a_log() -> (SimulatedDisk, Bucket, Writer, Vec<(String, usize)>) {
    let (disk, bucket) = (SimulatedDisk::default(), Bucket::in_memory());
    let (_log, writer) = written(setup(&disk, &bucket), 20).await;
    let (disk, mut blocks) = (disk.after_kill(), Vec::new());
    let names = disk.drive().names();
    for name in names.into_iter().filter(|name| name.ends_with(".log")) {
        let contents = disk.drive().contents(&name).clone();
        let used = (0..SEGMENT_BYTES).step_by(BLOCK_BYTES).filter(|offset| contents[offset + 4] != 0);
        blocks.extend(used.map(|offset| (name.clone(), offset)));
    }
    (disk, bucket, writer, blocks)
}

async fn assert_damaged(disk: &SimulatedDisk, bucket: &Bucket, expected: &str) {
    let error = start(disk, bucket).await.err().expect("damage must be reported").to_string();
    assert!(error.contains("damaged") && error.contains(expected), "{error}");
}

#[tokio::test]
async fn a_bad_last_batch_is_cut_off_and_any_earlier_one_is_reported() {
    let (disk, bucket, mut writer, mut blocks) = blocks_of_a_log().await;
    let flip = |(name, offset): &(String, usize), at: usize| {
        let damaged = disk.after_kill();
        damaged.drive().contents(name)[offset + at] ^= 1;
        damaged
    };
    let last = blocks.pop().unwrap();
    for (number, block) in blocks.iter().enumerate() {
        assert_damaged(&flip(block, number % 30), &bucket, &format!("{} is unreadable at byte {}", block.0, block.1))
            .await;
    }
    writer.records.pop();
    assert_holds(start(&flip(&last, 60), &bucket).await, &writer).await;
}

#[tokio::test]
async fn a_missing_or_short_file_is_reported() {
    let (disk, bucket, _, blocks) = blocks_of_a_log().await;
    for name in [&blocks[0].0, &blocks[10].0, "identity"] {
        let damaged = disk.after_kill();
        damaged.remove(name).await.unwrap();
        assert_damaged(&damaged, &bucket, "missing").await;
    }
    let damaged = disk.after_kill();
    damaged.drive().contents(&blocks[10].0).truncate(BLOCK_BYTES);
    assert_damaged(&damaged, &bucket, "has 4096 bytes").await;
}

#[tokio::test]
async fn a_failed_write_stops_the_log_for_good() {
    let disk = SimulatedDisk::default();
    let (log, mut writer) = written(setup(&disk, &Bucket::in_memory()), 1).await;
    disk.drive().steps_left = Some(1);
    assert!(matches!(writer.commit(&log, 10).await, Err(LogError::Unavailable(_))));
    assert!(log.halted().await.contains("disk failed"));
    disk.drive().steps_left = None;
    assert!(matches!(writer.commit(&log, 10).await, Err(LogError::Unavailable(_))));
    settle().await;
    assert!(!log.lease().is_valid());
}

#[tokio::test]
async fn a_full_disk_refuses_writes_until_archiving_frees_a_file() {
    let (disk, bucket) = (SimulatedDisk::default(), Bucket::in_memory());
    let (log, mut writer) = written(setup(&disk, &bucket), 0).await;
    disk.drive().is_full = true;
    while log.check_writable().is_ok() {
        writer.commit(&log, 100).await.unwrap();
        settle().await;
    }
    assert!(matches!(log.check_writable(), Err(LogError::DiskFull(_))));
    let append = writer.next(100);
    let mut waiting = log.append(append.clone());
    assert!(is_stuck(&mut waiting).await);
    log.archive().await.unwrap();
    waiting.await.unwrap();
    writer.records.extend(append.records);
    disk.drive().is_full = false;
    assert_holds(start(&disk.after_kill(), &bucket).await, &writer).await;
}

#[tokio::test]
async fn files_are_reused_only_once_their_entries_are_archived() {
    let (disk, bucket) = (SimulatedDisk::default(), Bucket::in_memory());
    let (log, mut writer) = written(setup(&disk, &bucket), 40).await;
    let first = disk.drive().names()[0].clone();
    assert_eq!(first, format!("{:020}.log", 1));
    for _ in 0..100 {
        writer.commit(&log, 10_000).await.unwrap();
        log.archive().await.unwrap();
    }
    settle().await;
    let names = disk.drive().names();
    assert!(names.len() < 12 && names[0] != first, "{names:?}");
    assert_holds(start(&disk.after_kill(), &bucket).await, &writer).await;
}
