//! Lock conflicts, queues and deadlocks, with a thread for each session that has to wait.

use std::thread::{self, JoinHandle};

use super::*;
use crate::LockMode::*;

const TABLE: u32 = 20_000;

fn session(database: &Arc<Database>, pid: u32) -> Transaction {
    begin(database, pid, Isolation::ReadCommitted)
}

/// Starts `body` in a session of its own, and returns once that session waits for a lock.
fn waiting<T: Send + 'static>(
    database: &Arc<Database>,
    pid: u32,
    body: impl FnOnce(&Transaction) -> T + Send + 'static,
) -> JoinHandle<T> {
    let shared = database.clone();
    let thread = thread::spawn(move || body(&session(&shared, pid)));
    while database.blockers(pid).is_empty() {
        assert!(!thread.is_finished(), "session {pid} did not wait");
        thread::yield_now();
    }
    thread
}

fn lock(transaction: &Transaction, oid: u32, mode: LockMode) -> Result<bool> {
    transaction.lock_object(oid, mode, Wait::Block)
}

#[test]
fn table_modes_conflict_as_the_manual_says() {
    let node = Node::new(Limits::default());
    let database = node.open();
    let conflicts = LockMode::ALL.map(|held| {
        let holder = session(&database, 1);
        lock(&holder, TABLE, held).unwrap();
        let is_free = |wanted| session(&database, 2).lock_object(TABLE, wanted, Wait::Never).unwrap();
        LockMode::ALL.map(|wanted| if is_free(wanted) { '.' } else { 'X' }).iter().collect::<String>()
    });
    assert_eq!(
        conflicts,
        [".......X", "......XX", "....XXXX", "...XXXXX", "..XX.XXX", "..XXXXXX", ".XXXXXXX", "XXXXXXXX"]
    );
    assert_eq!(database.locks(), []);
}

#[test]
fn a_row_lock_reports_what_happened_while_it_waited() {
    let node = Node::new(Limits::default());
    let database = node.open();
    let row = table_with_rows(&database, 4);
    let lock_row =
        move |view: &View, number, wait| view.lock_row(TABLE, &row(number), RowLockMode::NoKeyUpdate, wait).unwrap();
    let writer = session(&database, 1).view().unwrap();
    assert_eq!(
        [1, 2].map(|number| lock_row(&writer, number, Wait::Block)),
        [LockedRow::Unchanged, LockedRow::Unchanged]
    );
    writer.put(&row(1), b"new").unwrap();
    writer.next_command().unwrap().delete(&row(2)).unwrap();
    assert_eq!(
        lock_row(&writer, 1, Wait::Block),
        LockedRow::OwnWrite { value: Some("new".into()), by_this_command: true }
    );
    assert_eq!(lock_row(&writer, 2, Wait::Block), LockedRow::OwnWrite { value: None, by_this_command: false });
    let waiter = waiting(&database, 2, move |transaction| {
        let view = transaction.view().unwrap();
        [(1, Wait::Never), (1, Wait::Block), (2, Wait::Block), (3, Wait::Block)]
            .map(|(number, wait)| lock_row(&view, number, wait))
    });
    writer.transaction().commit().unwrap();
    assert_eq!(
        waiter.join().unwrap(),
        [LockedRow::Busy, LockedRow::Changed("new".into()), LockedRow::Deleted, LockedRow::Unchanged]
    );
}

#[test]
fn the_request_that_closes_a_cycle_fails() {
    let node = Node::new(Limits::default());
    let database = node.open();
    let first = session(&database, 1);
    lock(&first, 1, RowExclusive).unwrap();
    let others = [2, 3]
        .map(|pid| waiting(&database, pid, move |other| lock(other, pid, Share).and(lock(other, pid - 1, Exclusive))));
    assert!(matches!(lock(&first, 3, RowExclusive), Err(Error::Deadlock { pids }) if *pids == [1, 3, 2]));
    first.rollback();
    others.into_iter().for_each(|other| assert!(other.join().unwrap().unwrap()));
}

#[test]
fn queues_are_fair_unless_that_would_deadlock() {
    let node = Node::new(Limits::default());
    let database = node.open();
    let reader = session(&database, 1);
    lock(&reader, 1, AccessShare).unwrap();
    let dropper = waiting(&database, 2, |dropper| lock(dropper, 1, AccessExclusive));
    let late = waiting(&database, 3, |late| lock(late, 2, AccessExclusive).and(lock(late, 1, AccessShare)));
    assert_eq!(database.blockers(3), [2]);
    assert!(lock(&reader, 2, AccessShare).unwrap(), "the late reader goes first");
    reader.rollback();
    [dropper, late].into_iter().for_each(|other| assert!(other.join().unwrap().unwrap()));
}

#[test]
fn too_many_row_locks_become_a_table_lock_until_the_savepoint() {
    let node = Node::new(Limits { key_locks: 10, ..Limits::default() });
    let database = node.open();
    let row = table_with_rows(&database, 0);
    let bulk = session(&database, 1);
    let savepoint = bulk.savepoint().unwrap();
    (0..100).for_each(|number| bulk.lock_key(Some(TABLE), &row(number)).unwrap());
    let is_free = |mode| session(&database, 2).lock_object(TABLE, mode, Wait::Never).unwrap();
    assert_eq!([is_free(AccessShare), is_free(RowExclusive)], [true, false]);
    bulk.rollback_to(savepoint);
    assert!(is_free(RowExclusive));
}

#[test]
fn session_advisory_locks_nest_and_outlive_transactions() {
    let node = Node::new(Limits::default());
    let database = node.open();
    let (holder, key) = (Attachment::new(database.clone(), 1), AdvisoryKey::Single(5));
    let take = |transaction: Transaction, scope| transaction.lock_advisory(key, Exclusive, scope, Wait::Never).unwrap();
    (0..2).for_each(|_| assert!(take(holder.begin(Isolation::ReadCommitted), LockScope::Session)));
    for _ in 0..2 {
        assert!(!take(session(&database, 2), LockScope::Transaction));
        assert!(holder.begin(Isolation::ReadCommitted).unlock_advisory(key, Exclusive));
    }
    assert!(take(session(&database, 2), LockScope::Transaction));
}

#[test]
fn only_the_advisory_locks_that_are_held_count_toward_their_limit() {
    let node = Node::new(Limits { key_locks: 1, ..Limits::default() });
    let database = node.open();
    let (row, holder) = (table_with_rows(&database, 0), session(&database, 1));
    (0..100).for_each(|number| holder.lock_key(None, &row(number)).unwrap());
    let take = |key| holder.lock_advisory(AdvisoryKey::Single(key), Exclusive, LockScope::Transaction, Wait::Never);
    let savepoint = holder.savepoint().unwrap();
    assert_eq!((0..100).take_while(|key| take(*key).is_ok()).count(), 20);
    holder.rollback_to(savepoint);
    assert!(take(100).unwrap());
}

#[test]
fn a_waiter_reads_a_queued_commit_and_shares_its_fate() {
    for is_lost in [false, true] {
        let node = Node::new(Limits::default());
        let database = node.open();
        let row = table_with_rows(&database, 2);
        let lock_row = move |view: &View| view.lock_row(TABLE, &row(1), RowLockMode::Update, Wait::Block).unwrap();
        let writer = session(&database, 1).view().unwrap();
        lock_row(&writer);
        writer.put(&row(1), b"new").and_then(|()| writer.put(&row(2), b"new")).unwrap();
        let (delay, shared) = (node.log.delay_next_reply(), database.clone());
        if is_lost {
            node.log.lose_next_append();
        }
        let waiter = waiting(&database, 2, move |waiter| {
            let read = |transaction: &Transaction| transaction.view().unwrap().get(&row(2)).unwrap().unwrap();
            let savepoint = waiter.savepoint().unwrap();
            assert_eq!(lock_row(&waiter.view().unwrap()), LockedRow::Changed("new".into()));
            assert_eq!([read(waiter), read(&session(&shared, 3))], ["new", "old"]);
            assert_eq!(waiter.view().unwrap().folded(key::storage(&row(1))).version, None);
            // One who finds the lock free depends on the commit all the same.
            waiter.rollback_to(savepoint);
            assert_eq!(lock_row(&session(&shared, 4).view().unwrap()), LockedRow::Changed("new".into()));
            drop(delay);
            waiter.commit()
        });
        assert_eq!(writer.transaction().commit().is_err(), is_lost);
        assert_eq!(waiter.join().unwrap().is_err(), is_lost);
    }
}
