//! Control over the real log and storage node.

use std::sync::Arc;
use std::time::Duration;

use tarn_control::ControlService;
use tarn_format::DatabaseId;
use tarn_platform::cluster::Seat;
use tarn_platform::control::{Actor, Change, ControlError, Database, FIRST_ROLE_OID, Membership, Role, ScramVerifier};
use tarn_platform::log::LogError;
use tarn_platform::{BaseReaders, Bucket, Clock, Control, Log, LogUpkeep};
use tarn_storage::{Delays, StorageNode};
use tarn_wal::{Limits, LocalDisk, Setup, WalService};

struct Below {
    log: Arc<WalService>,
    bucket: Bucket,
    _rest: (StorageNode, tempfile::TempDir),
}

impl Below {
    async fn start() -> Self {
        let (data, bucket, background) =
            (tempfile::tempdir().unwrap(), Bucket::in_memory(), tokio::runtime::Handle::current());
        let (disk, limits) = (Arc::new(LocalDisk::new(data.path()).unwrap()), Limits::default());
        let setup = Setup { background, limits, disk, bucket: bucket.clone(), clock: Clock::manual() };
        let log = Arc::new(WalService::start(setup).await.unwrap());
        let storage = StorageNode::start(log.clone(), bucket.clone(), Delays::default()).unwrap();
        Self { log, bucket, _rest: (storage, data) }
    }

    async fn control(&self) -> ControlService {
        let bases = BaseReaders::new(self.bucket.clone(), 1 << 20);
        ControlService::open(self.log.clone(), &bases, Clock::manual()).await.unwrap()
    }
}

fn role(oid: u32, name: &str) -> Role {
    Role { oid, name: name.into(), ..Role::default() }
}

#[tokio::test]
async fn everything_comes_back_from_the_base_and_the_log() {
    let below = Below::start().await;
    let control = below.control().await;
    let id = control.create_tenant("acme", "secret").await.unwrap();
    let oid = control.allocate_oid(id).await.unwrap();
    let dropped = control.create_database(id, Database::new("scratch", FIRST_ROLE_OID), Actor::Operator).await.unwrap();
    below.log.checkpoint(DatabaseId::CONTROL, tarn_format::Lsn(3)).await.unwrap();
    control
        .apply(
            id,
            vec![Change::CreateRole(role(oid, "ann")), Change::DropDatabase { oid: dropped.oid }],
            Actor::Operator,
        )
        .await
        .unwrap();
    assert_eq!(below.log.claim(dropped.id, Seat::Control).await, Err(LogError::Dropped));

    let reopened = below.control().await;
    let tenant = reopened.tenant_named("acme").unwrap();
    assert_eq!(Some(&tenant), control.tenant(id).as_ref());
    let verifier = ScramVerifier::parse(tenant.role_named("postgres").unwrap().password.as_ref().unwrap()).unwrap();
    assert_eq!(ScramVerifier::derive("secret", &verifier.salt, verifier.iterations), verifier);
    let again = reopened.create_database(id, Database::new("scratch", oid), Actor::Operator).await.unwrap();
    assert!(again.id > dropped.id && again.oid > dropped.oid, "ids are never reused");
    assert!(matches!(control.allocate_oid(id).await, Err(ControlError::Unavailable(_))), "the first control is fenced");
}

#[tokio::test]
async fn a_batch_applies_whole_or_not_at_all() {
    let below = Below::start().await;
    let control = below.control().await;
    let id = control.create_tenant("acme", "secret").await.unwrap();
    let member_of = vec![Membership { role: 20, grantor: FIRST_ROLE_OID, admin: false, inherit: true, set: true }];
    let member = Role { member_of, ..role(21, "bob") };
    control
        .apply(id, vec![Change::CreateRole(role(20, "staff")), Change::CreateRole(member.clone())], Actor::Operator)
        .await
        .unwrap();
    let (version, before) = (control.version(), control.tenant(id).unwrap());

    let refusals = [
        (Change::CreateRole(role(22, "bob")), "42710"),
        (Change::AlterRole(member), "40001"),
        (Change::DropRole { oid: FIRST_ROLE_OID }, "2BP01"),
        (Change::AlterDatabase(Database { name: "template1".into(), ..before.databases[&5].clone() }), "42P04"),
        (Change::DropDatabase { oid: 99 }, "3D000"),
    ];
    for (change, sqlstate) in refusals {
        let outcome = control.apply(id, vec![Change::DropRole { oid: 20 }, change], Actor::Operator).await;
        assert_eq!(outcome.unwrap_err().sqlstate(), sqlstate);
    }
    assert_eq!((control.version(), control.tenant(id).unwrap()), (version, before));

    control.apply(id, vec![Change::DropRole { oid: 20 }], Actor::Operator).await.unwrap();
    assert!(control.version() > version && control.tenant(id).unwrap().roles[&21].member_of.is_empty());
}

#[tokio::test]
async fn replaced_and_dropped_streams_end_with_their_window_and_no_sooner() {
    const DAY: Duration = Duration::from_secs(86_400);
    let (below, clock) = (Below::start().await, Clock::manual());
    let bases = BaseReaders::new(below.bucket.clone(), 1 << 20);
    let control = ControlService::open(below.log.clone(), &bases, clock.clone()).await.unwrap();
    let id = control.create_tenant("acme", "secret").await.unwrap();
    let first = control.create_database(id, Database::new("shop", FIRST_ROLE_OID), Actor::Operator).await.unwrap();
    let source = |day: u32| {
        let at_us = Some((DAY * day).as_micros() as i64);
        control.tenant(id).unwrap().source("shop", at_us, clock.wall_us())
    };
    clock.advance(2 * DAY);
    assert_eq!(control.restore_database(id, first.oid, source(1).unwrap(), Actor::Operator).await, Ok(Some(first.id)));
    assert_eq!(below.log.claim(first.id, Seat::Control).await, Err(LogError::Dropped));
    clock.advance(2 * DAY);
    control.apply(id, vec![Change::DropDatabase { oid: first.oid }], Actor::Operator).await.unwrap();
    clock.advance(2 * DAY);
    assert_eq!([1, 3].map(|day| source(day).unwrap().stream), [first.id, first.id.next()]);
    assert_eq!(source(5).unwrap_err().sqlstate(), "22023");

    let stale = source(1).unwrap();
    clock.advance(3 * DAY);
    while control.tenant(id).unwrap().formers.len() > 1 {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    assert_eq!(control.restore_database(id, first.oid, stale, Actor::Operator).await.unwrap_err().sqlstate(), "3D000");
    assert_eq!(below.log.fork(DatabaseId(99), first.id, None).await, Err(LogError::Dropped));
    assert_eq!(control.restore_database(id, first.oid, source(3).unwrap(), Actor::Operator).await, Ok(None));
    assert_eq!(below.control().await.tenant(id), control.tenant(id));
}

#[tokio::test]
async fn once_a_purge_has_returned_neither_a_lost_disk_nor_a_racing_restore_undoes_it() {
    let bucket = Bucket::in_memory();
    // Nothing is archived unless somebody asks, and a crashed deployment is replaced at once.
    let limits =
        || Limits { archive_interval: Duration::from_secs(3600), takeover_after: Duration::ZERO, ..Limits::default() };
    let start = async || {
        let (data, background) = (tempfile::tempdir().unwrap(), tokio::runtime::Handle::current());
        let disk = Arc::new(LocalDisk::new(data.path()).unwrap());
        let setup = Setup { background, limits: limits(), disk, bucket: bucket.clone(), clock: Clock::system() };
        let log = Arc::new(WalService::start(setup).await.unwrap());
        let bases = BaseReaders::new(bucket.clone(), 1 << 20);
        (ControlService::open(log.clone(), &bases, Clock::system()).await.unwrap(), log, data)
    };
    let (control, log, _data) = start().await;
    let id = control.create_tenant("acme", "secret").await.unwrap();
    let mut purged = Vec::new();
    for (name, purges_first) in [("kept", false), ("gone", true)] {
        let database = control.create_database(id, Database::new(name, FIRST_ROLE_OID), Actor::Operator).await.unwrap();
        control.apply(id, vec![Change::DropDatabase { oid: database.oid }], Actor::Operator).await.unwrap();
        log.archive().await.unwrap();
        let source = control.tenant(id).unwrap().dropped_sources(name, Clock::system().wall_us()).remove(0);
        let purge = control.purge_database(id, database.oid, Actor::Operator);
        let undrop = control.restore_database(id, database.oid, source, Actor::Operator);
        let (is_purged, is_back) = match purges_first {
            true => tokio::join!(async { purge.await.is_ok() }, async { undrop.await.is_ok() }),
            false => {
                let (undropping, purging) = tokio::join!(undrop, purge);
                (purging.is_ok(), undropping.is_ok())
            }
        };
        assert_eq!((is_purged, is_back), (purges_first, !purges_first));
        purged.extend(is_purged.then_some(database));
    }
    drop((control, log));

    let (control, log, _data) = start().await;
    let tenant = control.tenant(id).unwrap();
    assert!(tenant.database_named("kept").is_some());
    for database in purged {
        assert!(!tenant.has_stream(database.oid, database.id) && tenant.database_named(&database.name).is_none());
        assert_eq!(log.fork(DatabaseId(99), database.id, None).await, Err(LogError::Dropped));
        assert_eq!(log.claim(database.id, Seat::Control).await, Err(LogError::Dropped));
    }
}
