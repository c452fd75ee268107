//! Waking, and opening a branch.

use super::*;

fn value(database: &Arc<Database>, key: &[u8]) -> Result<Option<bytes::Bytes>> {
    begin(database, 1, Isolation::ReadCommitted).get_latest(key)
}

#[test]
fn a_database_sleeps_only_between_transactions_and_wakes_only_if_nobody_else_wrote() {
    let node = Node::new(Limits::default());
    let database = node.open();
    let row = table_with_rows(&database, 1);
    let open = begin(&database, 2, Isolation::ReadCommitted);
    assert!(!fiber::wait(database.suspend()).unwrap());
    drop(open);
    assert!(fiber::wait(database.suspend()).unwrap() && database.delta_bytes() == 0);
    assert_eq!(value(&database, &row(1)).unwrap().unwrap(), "old");

    assert!(fiber::wait(database.suspend()).unwrap());
    commit(&node.open(), |transaction| transaction.put(&row(1), b"new").unwrap());
    assert!(matches!(value(&database, &row(1)), Err(Error::Closed(_))));
}

#[test]
fn a_branch_that_inherits_more_log_than_fits_in_memory_starts_from_a_fold() {
    let node = Node::new(Limits { delta_bytes: 1 << 20, ..Limits::default() });
    let row = |number| key::row(StorageId::FIRST_USER, RowId(number));
    node.log.inherit((0..100).map(|number| {
        let mut record = tarn_format::RecordBuilder::default();
        record.push(tarn_format::Item::Put { key: &row(number), value: &[number as u8; 20_000] });
        record.finish(number as i64)
    }));
    let database = node.open();
    assert_eq!(database.delta_bytes(), 0);
    assert!((0..100).all(|number| value(&database, &row(number)).unwrap().unwrap()[0] == number as u8));
}
