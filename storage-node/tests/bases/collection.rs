//! Collection racing with branches, the window and a scan, and picking up after a crash.

use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tarn_format::{Direction, Item, KeyRange, StorageId, key};
use tarn_platform::log::LogError;
use tarn_platform::{Bucket, Log, LogUpkeep, layout};
use tarn_storage::{Delays, StorageNode};

use crate::branches::FOR_EVER;
use crate::doomed::Doomed;
use crate::{DATABASE, Deployment, SOON, TABLE, assert_holds};

#[tokio::test(flavor = "multi_thread")]
async fn a_branch_at_the_edge_of_a_closing_window_is_whole_or_refused_and_a_slow_scan_finishes() {
    let (store, mut random) = (tempfile::tempdir().unwrap(), StdRng::seed_from_u64(7));
    let mut tarn = Deployment::start(&store).await;
    let run = tarn.upload(1, TABLE, 1500).await;
    tarn.commit(&[Item::Run(run)]).await;
    let (scanned, expected) = (tarn.checkpoint().await, Vec::from_iter(tarn.model.clone()));
    let base = tarn.open(&scanned).await;
    let (mut scan, mut found) = (base.scan(KeyRange::of(TABLE), Direction::Forward).await.unwrap(), Vec::new());
    let (mut branches, mut newest) = (Vec::new(), DATABASE);
    for round in 0..16 {
        tarn.log.set_window(DATABASE, FOR_EVER).await.unwrap();
        tarn.churn(&mut random).await;
        let (moment, model) = (tarn.last, tarn.model.clone());
        tarn.churn(&mut random).await;
        tarn.pin(&[&scanned]).await;
        newest = newest.next();
        let branching = async {
            tokio::time::sleep(SOON * round / 12).await;
            tarn.log.fork(newest, DATABASE, Some(moment)).await
        };
        match tokio::join!(branching, tarn.log.set_window(DATABASE, Duration::ZERO)) {
            (Ok(()), Ok(())) => branches.push((newest, model)),
            outcomes => assert_eq!(outcomes, (Err(LogError::Expired), Ok(()))),
        }
        found.extend(scan.next_batch(random.random_range(1..80)).await.unwrap());
    }
    // Every base that nothing holds has gone.
    tarn.eventually(&[&scanned], async || tarn.objects("wake").await.len() <= branches.len() + 2).await;
    while let batch = scan.next_batch(100).await.unwrap()
        && !batch.is_empty()
    {
        found.extend(batch);
    }
    assert!(found == expected && !branches.is_empty());
    tarn.eventually(&[], async || tarn.objects("wake").await.len() <= branches.len() + 1).await;
    for (branch, model) in branches {
        tarn.switch_to(branch).await;
        assert_holds(&*tarn.open(&tarn.checkpoint().await).await, &model, &mut random).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_collection_that_a_crash_cut_short_is_finished_without_another_write() {
    let store = tempfile::tempdir().unwrap();
    let mut tarn = Deployment::start(&store).await;
    let delays = Delays { deletion: FOR_EVER, close: SOON };
    tarn.storage = None;
    tarn.storage = Some(StorageNode::start(tarn.log.clone(), tarn.bucket.clone(), delays).unwrap());
    let run = tarn.upload(1, TABLE, 20_000).await;
    tarn.commit(&[Item::Run(run)]).await;
    tarn.checkpoint().await;
    tarn.log.release(DATABASE, tarn.epoch).await.unwrap();
    tarn.log.archive().await.unwrap();
    tokio::time::sleep(10 * SOON).await;
    let with_the_run = tarn.stored_bytes(DATABASE).await;
    tarn.restart_storage();
    tarn.wait_until_smaller(DATABASE, with_the_run - 1000).await;
    assert_eq!(tarn.objects("runs").await, []);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dropped_table_whose_compaction_was_cut_short_goes_with_the_next_fold() {
    let store = tempfile::tempdir().unwrap();
    let mut tarn = Deployment::start(&store).await;
    let run = tarn.upload(1, TABLE, 20_000).await;
    tarn.commit(&[Item::Run(run)]).await;
    tarn.checkpoint().await;
    tarn.commit(&[Item::Retire(TABLE)]).await;
    tarn.checkpoint().await;
    tarn.restart_storage();
    tarn.commit(&[Item::Put { key: &key::join(StorageId::CATALOG, b"other"), value: b"" }]).await;
    assert!(tarn.checkpoint().await.size_bytes < 200_000);
    tarn.log.release(DATABASE, tarn.epoch).await.unwrap();
    tarn.wait_until_smaller(DATABASE, 200_000).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_database_dropped_during_a_compaction_leaves_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let mut tarn = Deployment::start(&folder).await;
    let (store, delay) = (Doomed::new(tarn.bucket.store()), 25 * SOON);
    let (bucket, delays) = (Bucket::over(store.clone()), Delays { deletion: SOON, close: 10 * SOON });
    tarn.storage = Some(StorageNode::start(tarn.log.clone(), bucket, delays).unwrap());
    let run = tarn.upload(1, TABLE, 20_000).await;
    tarn.commit(&[Item::Run(run)]).await;
    tarn.checkpoint().await;
    store.delay_writes(layout::base(DATABASE).join("compactions"), delay);
    tarn.commit(&[Item::Retire(TABLE)]).await;
    tarn.checkpoint().await;
    // The first three writes start the compactor, and the fourth comes from a task of its own.
    for _ in 0..4 {
        store.slowed.notified().await;
    }
    tarn.log.drop_stream(DATABASE).await.unwrap();
    tarn.wait_until_smaller(DATABASE, 1).await;
    tokio::time::sleep(2 * delay).await;
    assert_eq!(tarn.objects("").await, []);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sorted_file_that_no_manifest_came_to_list_is_deleted() {
    let (store, mut random) = (tempfile::tempdir().unwrap(), StdRng::seed_from_u64(8));
    let mut tarn = Deployment::start(&store).await;
    tarn.churn(&mut random).await;
    tarn.checkpoint().await;
    // A file's name is its time and then random letters.
    let listed = tarn.objects("base/compacted").await.remove(0).to_string();
    let orphan = format!("{}00000000.sst", &listed[..listed.len() - "00000000.sst".len()]).into();
    tarn.bucket.put(&orphan, "half a fold".into()).await.unwrap();
    for _ in 0..5 {
        tarn.churn(&mut random).await;
        tarn.pin(&[]).await;
    }
    tarn.eventually(&[], async || !tarn.objects("base/compacted").await.contains(&orphan)).await;
    assert_holds(&*tarn.open(&tarn.checkpoint().await).await, &tarn.model, &mut random).await;
}
