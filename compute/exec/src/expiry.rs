//! Deletes the rows that have outlived their table's retention.
//!
//! A row expires once its whole period lies before `now() - retention`, so files go stale whole. The rows are deleted in
//! ordinary, small transactions, which keeps indexes, snapshots and the log right. No trigger fires and no lock is waited
//! for: what another transaction holds is left for the next time.

use std::ops::Bound;
use std::sync::Arc;

use hashbrown::HashMap;
use parking_lot::Mutex;
use tarn_format::{Clustering, Direction, Lsn, StorageId};
use tarn_platform::fiber;
use tarn_sql::catalog::{Catalog, Relation};
use tarn_sql::deparse;
use tarn_txn::{LockMode, LockedRow, RowLockMode, View, Wait};
use tarn_types::datetime::DAY;
use tarn_types::{
    Interval, Oid, PlainEnv, Result, TimeZone, Type, TypeCatalog, Value, oid, quote_identifier, sqlstate,
};

use crate::context::{self, Context};
use crate::execution::Execution;
use crate::modify::Watchers;
use crate::prepare::{self, Prepared};
use crate::session::Session;
use crate::{access, search, table};

pub const RETENTION: &str = "retention";

/// One transaction deletes, and reads, at most so many rows.
const DELETED_ROWS: u64 = 10_000;
const SCANNED_ROWS: u64 = 200_000;

/// Shared by all the sessions of one database.
#[derive(Default)]
pub struct Expiry {
    /// Held through each transaction, so that no run skips rows that another is about to delete.
    pub turn: futures::lock::Mutex<()>,
    /// For each table, a commit as of which it had no rows before a cutoff.
    clean: Mutex<HashMap<Oid, (Lsn, Value)>>,
}

pub fn parse_retention(text: &str) -> Result<Interval> {
    let parsed =
        tarn_types::input(text, Type::of(oid::INTERVAL), &PlainEnv::default()).map(|value| value.as_interval());
    let is_length = |it: &Interval| it.is_finite() && it.months >= 0 && it.days >= 0 && it.micros >= 0;
    // A bare number would be read as seconds, which is seldom what was meant.
    let has_unit = text.trim().parse::<f64>().is_err();
    parsed.ok().filter(|interval| is_length(interval) && interval.span_micros() > 0 && has_unit).ok_or_else(|| {
        err!(INVALID_PARAMETER_VALUE, "invalid value for option \"retention\": {text}")
            .hint("Give a positive interval with its unit, such as '30 days'.")
    })
}

pub fn policy(table: &Relation) -> Option<(Clustering, Interval)> {
    Some((table.clustering?, parse_retention(table.option(RETENTION)?).ok()?))
}

pub fn tables_with_retention(catalog: &Catalog) -> Vec<Oid> {
    catalog.relations().filter(|table| policy(table).is_some()).map(|table| table.oid).collect()
}

/// Deletes a table's expired rows. `worker` has no transaction open, and runs several.
pub fn expire(worker: &Session, oid: Oid) -> Result<()> {
    let mut sweep = None;
    while take_turn(worker, oid, &mut sweep)? {}
    Ok(())
}

/// A walk through a table in the order of row ids, where old rows tend to come first.
struct Sweep {
    storage: StorageId,
    cutoff: Value,
    /// The commit at which it began, until it finds an expired row.
    clean_at: Option<Lsn>,
    /// How many expired rows lie ahead at most, by the count that it began with.
    remaining: u64,
    last_key: Option<Vec<u8>>,
}

/// One transaction. Tells whether there is more to do.
fn take_turn(worker: &Session, oid: Oid, sweep: &mut Option<Sweep>) -> Result<bool> {
    let shared = &worker.database_state().expiry;
    let _turn = fiber::wait_interruptibly(shared.turn.lock()).map_err(context::interrupted)?;
    worker.in_own_transaction(|| {
        for mode in [LockMode::AccessShare, LockMode::RowExclusive] {
            if !worker.transaction().lock_object(oid, mode, Wait::Never)? {
                return Ok(false);
            }
        }
        let cx = Context::new(worker)?;
        let Some(table) = cx.catalog.find_relation(oid) else { return Ok(false) };
        let Some((key, cutoff)) = cutoff(&cx, table) else { return Ok(false) };
        let lsn = cx.transaction.database().lsn();
        if shared.clean.lock().get(&oid) == Some(&(lsn, cutoff.clone())) {
            return Ok(false);
        }
        // Planning and index entries may call the owner's functions.
        worker.restricted(table.owner, || {
            let cx = Context::new(worker)?;
            // The table may have been rewritten or given another retention since the last transaction.
            let sweep = match sweep.take().filter(|old| old.storage == table.storage && old.cutoff == cutoff) {
                Some(old) => sweep.insert(old),
                None => {
                    let remaining = count_expired(&cx, table, key, &cutoff)?.unwrap_or(u64::MAX);
                    sweep.insert(Sweep {
                        storage: table.storage,
                        cutoff,
                        clean_at: Some(lsn),
                        remaining,
                        last_key: None,
                    })
                }
            };
            let has_more = sweep.remaining > 0 && sweep.advance(&cx, table, key)?;
            if let Some(lsn) = sweep.clean_at.filter(|_| !has_more) {
                let mut clean = shared.clean.lock();
                // An entry for an earlier commit will never match again.
                clean.retain(|_, known| known.0 >= lsn);
                clean.insert(oid, (lsn, sweep.cutoff.clone()));
            }
            Ok(has_more)
        })
    })
}

/// The start of the oldest period that is kept, as a value of the time key.
fn cutoff(cx: &Context, table: &Relation) -> Option<(Clustering, Value)> {
    let (key, retention) = policy(table)?;
    let oldest = retention.negate().ok()?.add_to(cx.session.now(), &TimeZone::utc()).ok()?;
    let start = oldest - oldest.rem_euclid(key.period_us);
    let is_date = cx.base_oid(table.column(key.column).ty.oid) == oid::DATE;
    Some((key, if is_date { Value::Date((start / DAY) as i32) } else { Value::Timestamp(start) }))
}

/// Asks with a query, which an index or the statistics of the table's files can answer without reading the rows. `None`
/// if the table's owner may not see them all.
fn count_expired(cx: &Context, table: &Relation, key: Clustering, cutoff: &Value) -> Result<Option<u64>> {
    if access::is_under_policies(cx, table) {
        return Ok(None);
    }
    let column = table.column(key.column);
    let sql = format!(
        "SELECT count(*) FROM {} WHERE {} < '{}'",
        deparse::qualified_name(cx, table.schema, &table.name),
        quote_identifier(&column.name),
        tarn_types::output_string(cutoff, cx.base_oid(column.ty.oid), cx),
    );
    let (cx, plan) = match Prepared::lazy(prepare::parse(&sql)?.remove(0).node.into()).ready(cx.session) {
        Err(error) if error.state == sqlstate::INSUFFICIENT_PRIVILEGE => return Ok(None),
        ready => ready?,
    };
    let mut count = None;
    Execution::start(&cx, plan, Vec::new())?.fetch(cx.session, None, &mut |row, _| {
        count = Some(row[0].as_int() as u64);
        Ok(())
    })?;
    Ok(count)
}

impl Sweep {
    fn advance(&mut self, cx: &Context, table: &Arc<Relation>, key: Clustering) -> Result<bool> {
        let (view, watchers) = (cx.transaction.view()?, Watchers::of(cx, table)?);
        let start = self.last_key.as_deref().map_or(Bound::Unbounded, Bound::Excluded);
        let mut rows = view.scan(table.storage, start, Bound::Unbounded, Direction::Forward);
        let (mut scanned, mut deleted) = (0, 0);
        self.last_key = None;
        while self.remaining > 0
            && let Some((row_key, bytes)) = rows.next()?
        {
            context::check()?;
            let mut time = Value::Null;
            table::decode_columns(cx, table, bytes, [(key.column, ())].into_iter(), |(), value| time = value)?;
            // NULL sorts last, and so never expires.
            if time < self.cutoff {
                (self.remaining, self.clean_at) = (self.remaining - 1, None);
                if delete_if_free(cx, &view, table, row_key, bytes)? {
                    deleted += 1;
                    if !watchers.is_empty() {
                        watchers.tell(cx, table, [Some(&table::decode(cx, table, bytes)?), None])?;
                    }
                }
            }
            scanned += 1;
            if deleted == DELETED_ROWS || scanned == SCANNED_ROWS {
                self.last_key = Some(row_key.to_vec());
                break;
            }
        }
        cx.session.database_state().statistics.note_changes(table.storage, deleted);
        Ok(self.last_key.is_some())
    }
}

/// Deletes a row and its index entries, unless another transaction holds or has changed any of them.
fn delete_if_free(cx: &Context, view: &View, table: &Relation, row_key: &[u8], bytes: &[u8]) -> Result<bool> {
    let lock = |key: &[u8]| view.lock_row(table.oid, key, RowLockMode::Update, Wait::Never);
    if lock(row_key)? != LockedRow::Unchanged {
        return Ok(false);
    }
    let (id, mut entries) = (table::row_id(row_key)?, Vec::new());
    let row = if table.indexes.is_empty() { Vec::new() } else { table::decode(cx, table, bytes)? };
    let (searching, ordered): (Vec<_>, Vec<_>) = table.indexes.iter().partition(|index| index.is_for_search(cx));
    for index in ordered {
        entries.extend(table::entries(cx, index, id, &row)?);
    }
    for entry in entries.iter().filter(|entry| entry.is_exclusive()) {
        if lock(&entry.key)? == LockedRow::Busy {
            return Ok(false);
        }
    }
    view.delete(row_key)?;
    searching.into_iter().try_for_each(|index| search::mark(cx, table, index, id, [Some(&row), None]))?;
    entries.iter().try_for_each(|entry| view.delete(&entry.key))?;
    Ok(true)
}
