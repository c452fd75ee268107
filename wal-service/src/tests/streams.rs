//! Fencing, retries, group commit and publications.

use futures::future::try_join_all;
use tarn_format::{Generation, Publication};
use tarn_platform::LogUpkeep;
use tarn_platform::log::Chore;

use super::*;

pub fn publication(generation: u64, lsn: u64) -> Publication {
    let (generation, lsn, checkpoint) = (Generation(generation), Lsn(lsn), Default::default());
    Publication {
        database: DATABASE,
        generation,
        lsn,
        commit_time_us: 0,
        incarnation: 1,
        checkpoint,
        size_bytes: 0,
        unmerged_from: None,
    }
}

async fn three_records() -> (WalService, Writer) {
    written(setup(&SimulatedDisk::default(), &Bucket::in_memory()), 3).await
}

#[tokio::test]
async fn a_replaced_writer_cannot_commit_or_pin() {
    let (log, mut old) = three_records().await;
    let status = log.watch(DATABASE);
    let mut new = Writer::claim(&log).await.unwrap();
    let fenced = Err(LogError::Fenced { current: new.epoch });
    assert_eq!(old.commit(&log, 1).await, fenced);
    assert_eq!(log.pin(DATABASE, old.epoch, Vec::new()).await, fenced);
    assert_eq!(status.borrow().epoch, new.epoch);
    new.commit(&log, 2).await.unwrap();
    assert_holds(Ok(log), &new).await;
}

#[tokio::test]
async fn a_retry_succeeds_once_and_a_gap_is_refused() {
    let (log, mut writer) = three_records().await;
    let mut append = writer.next(1);
    log.append(append.clone()).await.unwrap();
    log.append(append.clone()).await.unwrap();
    append.records.push(record(5, 1));
    log.append(append.clone()).await.unwrap();
    writer.records.extend(append.records);
    let gap = Append { previous: Lsn(6), ..writer.next(1) };
    assert_eq!(log.append(gap).await, Err(LogError::OutOfOrder { last: Lsn(5) }));
    assert_holds(Ok(log), &writer).await;
}

#[tokio::test]
async fn appends_that_queue_together_share_one_sync() {
    let disk = SimulatedDisk::default();
    let (log, mut writer) = written(setup(&disk, &Bucket::in_memory()), 0).await;
    let (mut waiting, index_before) = (Vec::new(), log.node.streams.lock().state.applied_index);
    for _ in 0..50 {
        let append = writer.next(10);
        writer.records.extend(append.records.clone());
        waiting.push(log.append(append));
    }
    try_join_all(waiting).await.unwrap();
    assert_eq!(log.node.streams.lock().state.applied_index, index_before + 1);
    assert_holds(Ok(log), &writer).await;
}

#[tokio::test]
async fn a_base_cannot_pass_the_archive() {
    let (log, _) = three_records().await;
    assert_eq!(log.publish(DATABASE, publication(1, 3)).await, Err(LogError::OutOfOrder { last: Lsn(0) }));
    let fold = async {
        assert_eq!(log.next_chore().await, Ok((DATABASE, Chore::Fold)));
        log.publish(DATABASE, publication(1, 3)).await
    };
    assert_eq!(tokio::try_join!(log.checkpoint(DATABASE, Lsn(3)), fold), Ok((Some(publication(1, 3)), ())));
}

#[tokio::test]
async fn retention_covers_the_pins_and_the_base_that_the_bucket_knows() {
    let (log, writer) = three_records().await;
    let kept = async || {
        let retention = log.progress(DATABASE).await.unwrap().retention;
        (1..=4).filter(|generation| retention.keeps(Generation(*generation))).collect::<Vec<_>>()
    };
    for generation in 1..=4 {
        log.archive().await.unwrap();
        log.publish(DATABASE, publication(generation, 3)).await.unwrap();
    }
    assert_eq!(kept().await, [1, 2, 3, 4], "a claim pins every later base");
    log.pin(DATABASE, writer.epoch, vec![Generation(1), Generation(4)]).await.unwrap();
    assert_eq!(kept().await, [1, 3, 4], "the archive still names base 3");
    log.archive().await.unwrap();
    assert_eq!(kept().await, [1, 4]);
    log.release(DATABASE, writer.epoch).await.unwrap();
    assert_eq!(kept().await, [4]);
}

#[tokio::test]
async fn the_writer_is_told_while_folding_lags() {
    let setup = setup(&SimulatedDisk::default(), &Bucket::in_memory());
    let (log, _) = written(Setup { limits: Limits { max_unfolded_bytes: 500, ..limits() }, ..setup }, 10).await;
    let status = log.watch(DATABASE);
    log.archive().await.unwrap();
    assert!(status.borrow().folding_lags);
    log.publish(DATABASE, publication(1, 10)).await.unwrap();
    assert!(!status.borrow().folding_lags);
}

#[tokio::test]
async fn a_dropped_database_takes_nothing_more() {
    let (log, mut writer) = three_records().await;
    log.drop_stream(DATABASE).await.unwrap();
    assert_eq!(writer.commit(&log, 1).await, Err(LogError::Dropped));
    assert_eq!(log.claim(DATABASE, Seat::Control).await, Err(LogError::Dropped));
    assert_eq!(log.checkpoint(DATABASE, Lsn(3)).await, Err(LogError::Dropped));
}
