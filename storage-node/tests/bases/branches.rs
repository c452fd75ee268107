//! Families of branches, while folds die and garbage is collected within milliseconds of being let go.

use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tarn_format::{DatabaseId, Item, Lsn, StorageId};
use tarn_platform::log::LogError;
use tarn_platform::{Log, LogUpkeep, layout};

use crate::parquet::{Simulation, Table};
use crate::{DATABASE, Deployment, SOON, TABLE, assert_holds};

/// The tests' commits are dated 1970.
pub const FOR_EVER: Duration = Duration::from_secs(1000 * 366 * 86_400);

struct Member {
    database: DatabaseId,
    /// What it held at each commit that is in its window. The last is the present.
    moments: Vec<(Lsn, Vec<Table>)>,
    has_window: bool,
}

impl Deployment {
    pub async fn stored_bytes(&self, database: DatabaseId) -> u64 {
        let mut total = 0;
        for path in self.bucket.list(&layout::database(database)).await.unwrap() {
            total += self.bucket.size(&path).await.unwrap_or(0);
        }
        total
    }

    pub async fn wait_until_smaller(&self, database: DatabaseId, bytes: u64) {
        for _ in 0..1500 {
            if self.stored_bytes(database).await < bytes {
                return;
            }
            tokio::time::sleep(SOON).await;
        }
        panic!("the bucket still holds {:?}", self.bucket.list(&layout::database(database)).await);
    }
}

async fn enter(simulation: &mut Simulation, member: &Member) {
    let (last, tables) = member.moments.last().unwrap().clone();
    simulation.tarn.switch_to(member.database).await;
    assert_eq!(simulation.tarn.last, last);
    simulation.tables = tables;
}

async fn check(simulation: &mut Simulation) {
    let (base, tables) = (simulation.tarn.checkpoint().await, simulation.tables.clone());
    simulation.assert_holds(&base, &tables).await;
}

async fn raise_a_family(seed: u64) {
    let mut simulation = Simulation::start(seed).await;
    let log = simulation.tarn.log.clone();
    log.set_window(DATABASE, FOR_EVER).await.unwrap();
    simulation.tables = vec![simulation.new_table(false, None), simulation.new_table(true, None)];
    for table in 0..2 {
        simulation.commit(table, 300, 10, None).await;
    }
    let moments = vec![(simulation.tarn.last, simulation.tables.clone())];
    let (mut family, mut newest) = (vec![Member { database: DATABASE, moments, has_window: true }], DATABASE);
    for _ in 0..50 {
        let (at, size) = (simulation.random.random_range(0..family.len()), family.len());
        let member = &mut family[at];
        enter(&mut simulation, member).await;
        match simulation.random.random_range(0..12) {
            0..3 => {
                let (lsn, tables) = member.moments[simulation.random.random_range(0..member.moments.len())].clone();
                assert_eq!(log.find_commit(member.database, lsn.0 as i64 - 1).await, Ok(lsn));
                newest = newest.next();
                log.fork(newest, member.database, Some(lsn)).await.unwrap();
                log.set_window(newest, FOR_EVER).await.unwrap();
                family.push(Member { database: newest, moments: vec![(lsn, tables)], has_window: true });
            }
            3..5 if size > 2 => log.drop_stream(family.remove(at).database).await.unwrap(),
            5 => {
                log.set_window(member.database, Duration::ZERO).await.unwrap();
                member.has_window = false;
                member.moments.drain(..member.moments.len() - 1);
            }
            action => {
                for _ in 0..3 {
                    simulation.step().await;
                    member.moments.retain(|_| member.has_window);
                    member.moments.push((simulation.tarn.last, simulation.tables.clone()));
                }
                match action % 3 {
                    0 => check(&mut simulation).await,
                    1 => simulation.interrupt().await,
                    _ => {}
                }
            }
        }
    }
    for member in &family {
        enter(&mut simulation, member).await;
        check(&mut simulation).await;
        log.drop_stream(member.database).await.unwrap();
    }
    for database in DATABASE.0..=newest.0 {
        simulation.tarn.wait_until_smaller(DatabaseId(database), 1).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_branch_of_every_moment_survives_its_ancestors_and_all_go_in_the_end() {
    for seed in 0..std::env::var("TARN_TEST_SEEDS").map_or(1, |count| count.parse().unwrap()) {
        raise_a_family(seed).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dropped_parent_shrinks_to_what_its_branch_needs_and_goes_once_that_is_rewritten() {
    let (store, mut random) = (tempfile::tempdir().unwrap(), StdRng::seed_from_u64(6));
    let (mut tarn, branch) = (Deployment::start(&store).await, DATABASE.next());
    tarn.log.set_window(DATABASE, FOR_EVER).await.unwrap();
    tarn.churn(&mut random).await;
    tarn.checkpoint().await;
    let shared = tarn.upload(1, TABLE, 100).await;
    tarn.commit(&[Item::Run(shared)]).await;
    tarn.log.fork(branch, DATABASE, None).await.unwrap();
    let model = tarn.model.clone();
    tarn.checkpoint().await;
    let later = tarn.upload(2, StorageId(2000), 20_000).await;
    tarn.commit(&[Item::Run(later)]).await;
    tarn.checkpoint().await;
    assert!(tarn.stored_bytes(DATABASE).await > 2_000_000 && tarn.stored_bytes(branch).await == 0);

    tarn.log.drop_stream(DATABASE).await.unwrap();
    assert_eq!(tarn.log.fork(branch.next(), DATABASE, None).await, Err(LogError::Dropped));
    tarn.wait_until_smaller(DATABASE, 200_000).await;
    tarn.log.shutdown().await.unwrap();
    drop(tarn);

    let mut tarn = Deployment { model, ..Deployment::start_on(&store, branch).await };
    for _ in 0..200 {
        tarn.churn(&mut random).await;
        tarn.pin(&[]).await;
        assert_holds(&*tarn.open(&tarn.checkpoint().await).await, &tarn.model, &mut random).await;
        if tarn.stored_bytes(DATABASE).await == 0 {
            return assert_holds(&*tarn.open(&tarn.checkpoint().await).await, &tarn.model, &mut random).await;
        }
    }
    panic!("the branch never let go of its parent");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_window_that_passes_frees_a_database_that_nobody_writes() {
    let store = tempfile::tempdir().unwrap();
    let mut tarn = Deployment::start(&store).await;
    tarn.log.set_window(DATABASE, FOR_EVER).await.unwrap();
    let run = tarn.upload(1, TABLE, 20_000).await;
    tarn.commit(&[Item::Run(run)]).await;
    tarn.checkpoint().await;
    tarn.commit(&[Item::Retire(TABLE)]).await;
    tarn.checkpoint().await;
    tarn.log.release(DATABASE, tarn.epoch).await.unwrap();
    tokio::time::sleep(50 * SOON).await;
    assert!(tarn.stored_bytes(DATABASE).await > 2_000_000);
    assert_eq!(tarn.log.find_commit(DATABASE, 0).await, Ok(Lsn(1)));

    tarn.log.set_window(DATABASE, Duration::from_secs(1)).await.unwrap();
    tarn.wait_until_smaller(DATABASE, 200_000).await;
    assert_eq!(tarn.log.fork(DATABASE.next(), DATABASE, Some(Lsn(1))).await, Err(LogError::Expired));
}
