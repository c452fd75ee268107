//! Tests of the whole crate, on plain threads over a log and bases that live in memory.

mod locks;
mod memory_log;
mod model;
mod sleep;

use std::sync::{Arc, Mutex};

use tarn_format::{RowId, StorageId, key};
use tarn_platform::{Bucket, Clock, fiber};
use tokio::runtime::Runtime;

use self::memory_log::MemoryLog;
use crate::*;

struct Node {
    log: Arc<MemoryLog>,
    environment: Arc<Environment>,
    notifications: Arc<Mutex<Vec<Notification>>>,
    _runtime: Runtime,
}

impl Node {
    fn new(limits: Limits) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_time().build().unwrap();
        let bucket = Bucket::in_memory();
        let log = Arc::new(MemoryLog::new(bucket.clone()));
        let environment =
            Environment::new(log.clone(), log.clone(), bucket, Clock::manual(), limits, runtime.handle().clone());
        Self { log, environment: Arc::new(environment), notifications: Arc::default(), _runtime: runtime }
    }

    /// Opening again without closing is recovery from a crash.
    fn open(&self) -> Arc<Database> {
        let notifications = self.notifications.clone();
        let listener = move |notification| notifications.lock().unwrap().push(notification);
        Database::open(&self.environment, memory_log::DATABASE, Default::default(), Access::Primary, listener).unwrap()
    }
}

fn begin(database: &Arc<Database>, pid: u32, isolation: Isolation) -> Transaction {
    Attachment::new(database.clone(), pid).begin(isolation)
}

/// Runs `body` in a transaction of its own and commits it.
fn commit<T>(database: &Arc<Database>, body: impl FnOnce(&Transaction) -> T) -> T {
    let transaction = begin(database, 0, Isolation::ReadCommitted);
    let outcome = body(&transaction);
    transaction.commit().unwrap();
    outcome
}

fn table_with_rows(database: &Arc<Database>, rows: u64) -> impl Fn(u64) -> [u8; 16] + Copy + Send + use<> {
    let table = commit(database, |transaction| transaction.create_storage(false));
    let row = move |number| key::row(table, RowId(number));
    commit(database, |transaction| (1..=rows).for_each(|number| transaction.put(&row(number), b"old").unwrap()));
    row
}

const COUNTING: SequenceOptions = SequenceOptions { start: 1, increment: 1, min: 1, max: i64::MAX, cycle: false };

#[test]
fn numbers_are_not_reissued_after_a_crash() {
    let node = Node::new(Limits::default());
    let (table, sequence) = commit(&node.open(), |setup| (setup.create_storage(false), setup.create_storage(false)));
    let draw = |transaction: &Transaction| {
        let row = transaction.allocate_row_ids(table, 1000).unwrap();
        transaction.put(&key::row(table, row), b"").unwrap();
        let values = (0..100).map(|_| transaction.next_sequence_value(sequence, &COUNTING).unwrap().unwrap() as u64);
        let values: Vec<_> = values.collect();
        let (storage, oid) = (transaction.create_storage(false).0, transaction.allocate_oid().unwrap().into());
        ([row.0, values[0], storage, oid], [row.0 + 999, values[99], storage, oid])
    };
    let mut highest = [0, 0, sequence.0, 16383];
    for _ in 0..3 {
        let (first, last) = commit(&node.open(), draw);
        assert!(first.iter().zip(highest).all(|(first, highest)| *first > highest), "{first:?} after {highest:?}");
        highest = last;
    }
}

#[test]
fn a_sequence_survives_rollback_and_skips_nothing_over_a_clean_close() {
    let node = Node::new(Limits::default());
    let database = node.open();
    let next = |transaction: &Transaction, id| transaction.next_sequence_value(id, &COUNTING).unwrap();
    let sequence = commit(&database, |creator| {
        Some(creator.create_storage(false)).inspect(|id| assert_eq!(next(creator, *id), Some(1)))
    });
    let sequence = sequence.unwrap();
    assert_eq!(next(&begin(&database, 1, Isolation::ReadCommitted), sequence), Some(2));
    fiber::wait(database.close()).unwrap();
    commit(&node.open(), |transaction| {
        assert_eq!(next(transaction, sequence), Some(3));
        transaction.set_sequence(sequence, SequenceState { last_value: i64::MAX, is_called: false }).unwrap();
        assert_eq!([next(transaction, sequence), next(transaction, sequence)], [Some(i64::MAX), None]);
        assert_eq!(
            transaction.next_sequence_value(sequence, &SequenceOptions { cycle: true, ..COUNTING }).unwrap(),
            Some(1)
        );
    });
}

#[test]
fn serializable_stops_write_skew_through_a_scanned_range_but_never_a_reader() {
    let node = Node::new(Limits::default());
    let database = node.open();
    let row = table_with_rows(&database, 3);
    let [first, second, reader] = [1, 2, 3].map(|pid| begin(&database, pid, Isolation::Serializable));
    for transaction in [&first, &second, &reader] {
        let mut cursor = transaction.view().unwrap().scan_all(key::storage(&row(1)));
        while cursor.advance().unwrap() {}
    }
    first.put(&row(4), b"new").unwrap();
    second.put(&row(5), b"new").unwrap();
    first.commit().unwrap();
    assert!(matches!(second.commit(), Err(Error::SerializationFailure)));
    reader.commit().unwrap();
}

#[test]
fn a_scan_that_skips_deleted_keys_still_sees_those_of_its_snapshot() {
    let node = Node::new(Limits::default());
    let database = node.open();
    let row = table_with_rows(&database, 1000);
    let view = || begin(&database, 1, Isolation::RepeatableRead).view().unwrap();
    let first = |view: &View| view.scan_all(key::storage(&row(1))).next().unwrap().unwrap().0.to_vec();
    let whole = view();
    commit(&database, |transaction| (1..900).for_each(|number| transaction.delete(&row(number)).unwrap()));
    let drained = view();
    commit(&database, |transaction| transaction.put(&row(700), b"new").unwrap());
    assert_eq!(first(&drained), row(900));
    let refilled = view();
    assert_eq!(first(&refilled), row(700));
    commit(&database, |transaction| transaction.put(&row(30), b"new").unwrap());
    for _ in 0..2 {
        assert_eq!([&view(), &refilled, &drained, &whole].map(first), [30, 700, 900, 1].map(row));
    }
}

#[test]
fn a_snapshot_that_holds_back_too_much_delta_expires() {
    let node =
        Node::new(Limits { delta_bytes: 64 << 10, snapshot_grace: std::time::Duration::ZERO, ..Limits::default() });
    let database = node.open();
    let row = table_with_rows(&database, 1);
    let old = begin(&database, 1, Isolation::RepeatableRead).view().unwrap();
    commit(&database, |transaction| transaction.put(&row(1), b"new").unwrap());
    database.checkpoint().unwrap();
    assert_eq!(old.get(&row(1)).unwrap().unwrap(), &b"old"[..]);
    for _ in 0..200 {
        commit(&database, |transaction| transaction.put(&row(1), &[7; 1000]).unwrap());
    }
    assert!(matches!(old.get(&row(1)), Err(Error::SnapshotTooOld)));
}

#[test]
fn writers_wait_for_a_young_snapshot() {
    let snapshot_grace = std::time::Duration::MAX;
    let node = Node::new(Limits { delta_bytes: 64 << 10, snapshot_grace, ..Limits::default() });
    let database = node.open();
    let row = table_with_rows(&database, 1);
    std::thread::scope(|scope| {
        let young = begin(&database, 1, Isolation::RepeatableRead).view().unwrap();
        let write = || commit(&database, |transaction| transaction.put(&row(1), &[7; 1000]).unwrap());
        let writer = scope.spawn(move || (0..200).for_each(|_| write()));
        while database.delta_bytes() <= 64 << 10 {
            std::thread::yield_now();
        }
        database.checkpoint().unwrap();
        assert_eq!(young.get(&row(1)).unwrap().unwrap(), &b"old"[..]);
        assert!(!writer.is_finished());
    });
}

#[test]
fn catalog_changes_and_notifications_follow_commits() {
    let node = Node::new(Limits::default());
    let database = node.open();
    let (name, before) = (key::join(StorageId::CATALOG, b"t"), database.catalog_lsn());
    commit(&database, |transaction| {
        transaction.put(&name, b"table").unwrap();
        (0..2).for_each(|_| transaction.notify("jobs", "kept"));
        let savepoint = transaction.savepoint().unwrap();
        transaction.notify("jobs", "undone");
        transaction.rollback_to(savepoint);
    });
    let expected = vec![(name.into(), Some("table".into()))];
    let changes = database.catalog_changes(before).unwrap();
    assert_eq!((changes.lsn, &changes.writes), (database.lsn(), &expected));
    let sent = Notification { channel: "jobs".into(), payload: "kept".into(), sender_pid: 0 };
    assert_eq!(*node.notifications.lock().unwrap(), [sent]);
    let reopened = node.open();
    assert!(reopened.catalog_changes(before).is_none());
    assert_eq!(reopened.catalog_contents().unwrap().writes, expected);
}

#[test]
fn a_commit_that_the_log_does_not_confirm_is_never_shown() {
    let node = Node::new(Limits::default());
    let database = node.open();
    let row = table_with_rows(&database, 1);
    let (writer, shown) = (begin(&database, 1, Isolation::ReadCommitted), database.lsn());
    writer.put(&row(1), b"new").unwrap();
    node.log.lose_next_append();
    assert_eq!(writer.commit().unwrap_err().sqlstate(), "08007");
    assert_eq!(database.lsn(), shown);
    assert!(matches!(begin(&database, 2, Isolation::ReadCommitted).view(), Err(Error::Closed(_))));
    assert_eq!(commit(&node.open(), |reader| reader.get_latest(&row(1)).unwrap().unwrap()), &b"old"[..]);
}

#[test]
fn a_large_commit_lets_its_core_go_on_and_the_next_commit_waits_for_it() {
    let node = Node::new(Limits::default());
    let database = node.open();
    let (row, before) = (table_with_rows(&database, 1), database.lsn());
    let (large, small, delta_bytes) = (database.clone(), database.clone(), database.delta_bytes());
    let large = fiber::run(Arc::default(), move || {
        commit(&large, |transaction| (2..50_000).for_each(|number| transaction.put(&row(number), b"new").unwrap()));
    });
    let small = fiber::run(Arc::default(), move || {
        while small.committed.last_written(key::storage(&row(1))) == before {
            fiber::pause_now();
        }
        assert_eq!((small.delta_bytes(), small.lsn()), (delta_bytes, before), "it is half installed");
        let transaction = begin(&small, 1, Isolation::ReadCommitted);
        assert_eq!(transaction.get_latest(&row(2)).unwrap(), None);
        transaction.put(&row(1), b"new").unwrap();
        assert_eq!(transaction.commit().unwrap(), Some(before.next().next()));
        assert!(commit(&small, |transaction| transaction.get_latest(&row(49_999)).unwrap().is_some()));
    });
    let core = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    core.block_on(futures::future::try_join(large.unwrap(), small.unwrap())).unwrap();
}
