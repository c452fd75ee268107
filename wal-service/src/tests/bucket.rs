//! The archive, outages of the bucket, and one deployment following another.

use std::sync::atomic::Ordering;

use tarn_platform::{LogUpkeep, layout};
use uuid::Uuid;

use super::faulty_store::{Fault, FaultyStore};
use super::streams::publication;
use super::*;

async fn start_elsewhere(bucket: &Bucket, limits: Limits) -> Result<WalService, StartError> {
    WalService::start(Setup { limits, ..setup(&SimulatedDisk::default(), bucket) }).await
}

async fn eventually(is_done: impl AsyncFn() -> bool) {
    while !is_done().await {
        tokio::time::sleep(OFTEN).await;
    }
}

#[tokio::test]
async fn after_a_clean_stop_the_bucket_is_enough_at_once() {
    let bucket = Bucket::in_memory();
    let (log, writer) = written(setup(&SimulatedDisk::default(), &bucket), 30).await;
    log.shutdown().await.unwrap();
    let next = start_elsewhere(&bucket, Limits { takeover_after: NEVER, ..limits() }).await.unwrap();
    assert_eq!(Writer::claim(&next).await.unwrap().epoch, Epoch { incarnation: 2, counter: 2 });
    assert_holds(Ok(next), &writer).await;
}

#[tokio::test]
async fn an_idle_log_writes_nothing() {
    let (store, bucket) = FaultyStore::with_bucket();
    let (log, _) = written(setup(&SimulatedDisk::default(), &bucket), 3).await;
    log.archive().await.unwrap();
    let writes = store.writes.load(Ordering::SeqCst);
    log.node.archive_wanted.notify_one();
    settle().await;
    assert_eq!(store.writes.load(Ordering::SeqCst), writes);
}

#[tokio::test]
async fn with_the_bucket_down_commits_go_on_up_to_a_size_and_then_wait() {
    let (store, bucket) = FaultyStore::with_bucket();
    let limits = Limits { max_unarchived_bytes: 50_000, archive_interval: OFTEN, ..limits() };
    let (log, mut writer) = written(Setup { limits, ..setup(&SimulatedDisk::default(), &bucket) }, 0).await;
    *store.fault.lock() = Fault::RefusesWrites;
    for _ in 0..5 {
        writer.commit(&log, 10_000).await.unwrap();
    }
    let mut waiting = log.append(writer.next(1));
    assert!(is_stuck(&mut waiting).await);
    assert!(log.trouble().unwrap().contains("not yet in the bucket"));
    *store.fault.lock() = Fault::None;
    waiting.await.unwrap();
}

#[tokio::test]
async fn a_deployment_that_is_cut_off_stops_before_it_is_replaced_and_then_halts() {
    let (store, bucket) = FaultyStore::with_bucket();
    let limits = Limits { heartbeat_interval: OFTEN, ..limits() };
    let setup = Setup { limits: limits.clone(), ..setup(&SimulatedDisk::default(), &bucket) };
    let clock = setup.clock.clone();
    let (old, writer) = written(setup, 3).await;
    old.archive().await.unwrap();
    *store.fault.lock() = Fault::RefusesWrites;
    clock.advance(limits.tenure);
    let mut late = old.append(writer.next(1));
    assert!(is_stuck(&mut late).await);
    assert!(old.progress(DATABASE).await.is_err(), "it may not collect garbage either");

    let new = start_elsewhere(&store.without_faults(), limits).await;
    *store.fault.lock() = Fault::None;
    assert!(old.halted().await.contains("taken over"));
    assert!(late.await.is_err());
    assert_holds(new, &writer).await;
}

#[tokio::test]
async fn the_archive_fences_a_deployment_that_has_not_noticed() {
    let (disk, bucket) = (SimulatedDisk::default(), Bucket::in_memory());
    let (old, mut stale) = written(setup(&disk, &bucket), 3).await;
    old.archive().await.unwrap();
    let (new, writer) = written(setup(&SimulatedDisk::default(), &bucket), 2).await;
    new.shutdown().await.unwrap();
    stale.commit(&old, 1).await.unwrap();
    assert!(old.archive().await.unwrap_err().to_string().contains("taken over"));
    assert!(matches!(start(&disk.after_kill(), &bucket).await, Err(StartError::Replaced)));
    assert_holds(start_elsewhere(&bucket, limits()).await, &writer).await;
}

#[tokio::test]
async fn a_bucket_with_a_heartbeat_is_refused() {
    let bucket = Bucket::in_memory();
    let limits = Limits { heartbeat_interval: OFTEN, takeover_after: NEVER, ..limits() };
    let (log, mut writer) =
        written(Setup { limits: limits.clone(), ..setup(&SimulatedDisk::default(), &bucket) }, 1).await;
    assert!(matches!(start_elsewhere(&bucket, limits).await, Err(StartError::BucketInUse)));
    writer.commit(&log, 1).await.unwrap();
    log.archive().await.unwrap();
}

#[tokio::test]
async fn a_writer_from_before_a_start_from_the_bucket_cannot_commit() {
    let bucket = Bucket::in_memory();
    let (old, mut writer) = written(setup(&SimulatedDisk::default(), &bucket), 1).await;
    old.shutdown().await.unwrap();
    let new = start_elsewhere(&bucket, limits()).await.unwrap();
    assert_eq!(writer.commit(&new, 1).await, Err(LogError::Evicted));
}

#[tokio::test(start_paused = true)]
async fn a_dead_deployments_late_heartbeat_only_delays_the_next() {
    let bucket = Bucket::in_memory();
    let limits = Limits { takeover_after: Duration::from_secs(60), ..limits() };
    crate::tenure::claim(&bucket, Uuid::new_v4(), &limits).await.unwrap();
    let began = tokio::time::Instant::now();
    let late = async {
        tokio::time::sleep(Duration::from_secs(30)).await;
        crate::tenure::put_heartbeat(&bucket, 1, false).await.unwrap();
    };
    let (claimed, ()) = tokio::join!(crate::tenure::claim(&bucket, Uuid::new_v4(), &limits), late);
    assert_eq!(claimed.unwrap(), 2);
    assert!(began.elapsed() >= Duration::from_secs(90));
}

#[tokio::test]
async fn an_upload_whose_reply_was_lost_is_adopted() {
    for restarts in [false, true] {
        let (disk, (store, bucket)) = (SimulatedDisk::default(), FaultyStore::with_bucket());
        let (mut log, mut writer) = written(setup(&disk, &bucket), 3).await;
        *store.fault.lock() = Fault::LosesReplies;
        log.node.archive_wanted.notify_one();
        settle().await;
        assert_eq!(bucket.list_series(layout::ARCHIVE).await.unwrap(), [1, 2]);
        writer.commit(&log, 1).await.unwrap();
        *store.fault.lock() = Fault::None;
        if restarts {
            drop(log);
            log = start(&disk.after_kill(), &bucket).await.unwrap();
        }
        log.shutdown().await.unwrap();
        assert_holds(start_elsewhere(&bucket, limits()).await, &writer).await;
    }
}

#[tokio::test]
async fn a_disk_that_does_not_match_the_bucket_is_refused() {
    let (disk, bucket, other) = (SimulatedDisk::default(), Bucket::in_memory(), Bucket::in_memory());
    drop(written(setup(&disk, &bucket), 1).await);
    assert!(matches!(start(&disk.after_kill(), &other).await, Err(StartError::OtherBucket)));
    assert_eq!(other.list(&Default::default()).await.unwrap(), [], "nothing is written to the wrong bucket");
    drop(written(setup(&SimulatedDisk::default(), &other), 1).await);
    assert!(matches!(start(&disk.after_kill(), &other).await, Err(StartError::OtherBucket)));

    let newer = disk.after_kill();
    let (log, _) = written(setup(&newer, &bucket), 1).await;
    log.shutdown().await.unwrap();
    assert!(matches!(start(&disk.after_kill(), &bucket).await, Err(StartError::StaleData)));
    bucket.delete(&layout::ARCHIVE.object(2)).await.unwrap();
    assert!(matches!(start(&newer.after_kill(), &bucket).await, Err(StartError::ArchiveLost { sequence: 2 })));
}

#[tokio::test]
async fn a_hole_in_the_archive_is_reported() {
    let bucket = Bucket::in_memory();
    let (log, mut writer) = written(setup(&SimulatedDisk::default(), &bucket), 0).await;
    for _ in 0..3 {
        writer.commit(&log, 1).await.unwrap();
        log.archive().await.unwrap();
    }
    bucket.delete(&layout::ARCHIVE.object(3)).await.unwrap();
    assert!(matches!(start_elsewhere(&bucket, limits()).await, Err(StartError::ArchiveLost { sequence: 3 })));
}

#[tokio::test]
async fn folded_objects_are_swept_but_for_the_fence() {
    let bucket = Bucket::in_memory();
    let limits = Limits { archive_interval: OFTEN, ..limits() };
    let (log, _) = written(Setup { limits: limits.clone(), ..setup(&SimulatedDisk::default(), &bucket) }, 5).await;
    log.archive().await.unwrap();
    log.publish(DATABASE, publication(1, 5)).await.unwrap();
    eventually(async || bucket.list_series(layout::ARCHIVE).await.unwrap() == [1]).await;
    assert_eq!(log.read(DATABASE, Lsn(0), 1).await, Err(LogError::Trimmed { folded: Lsn(5) }));
    log.shutdown().await.unwrap();
    let claim = start_elsewhere(&bucket, limits).await.unwrap().claim(DATABASE, Seat::Control).await.unwrap();
    assert_eq!((claim.publication, claim.last_lsn), (Some(publication(1, 5)), Lsn(5)));
}
