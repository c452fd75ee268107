//! Locks rows, and says what to do with one that has changed since the snapshot.

use tarn_format::{RowId, key};
use tarn_sql::catalog::Relation;
use tarn_sql::expr::Expr;
use tarn_sql::plan::RowSlots;
use tarn_sql::query::{LockStrength, LockWait, RowLock};
use tarn_txn::{Isolation, LockedRow, RowLockMode, View, Wait};
use tarn_types::{Result, Value};

use super::{Boxed, Operator};
use crate::eval::{Frame, passes};
use crate::{Context, table};

pub enum Locked {
    Unchanged,
    /// Under READ COMMITTED, the version that another transaction has committed.
    Newer(Vec<Value>),
    /// Deleted by another transaction under READ COMMITTED, or busy and to be skipped.
    Gone,
    /// This transaction has changed or deleted it since the statement began.
    Own {
        row: Option<Vec<Value>>,
        by_this_command: bool,
    },
}

pub fn lock_row(
    cx: &Context,
    view: &View,
    table: &Relation,
    id: RowId,
    strength: LockStrength,
    wait: LockWait,
) -> Result<Locked> {
    let mode = match strength {
        LockStrength::KeyShare => RowLockMode::KeyShare,
        LockStrength::Share => RowLockMode::Share,
        LockStrength::NoKeyUpdate => RowLockMode::NoKeyUpdate,
        LockStrength::Update => RowLockMode::Update,
    };
    let patience = if wait == LockWait::Block { Wait::Block } else { Wait::Never };
    let is_read_committed = cx.transaction.isolation() == Isolation::ReadCommitted;
    Ok(match view.lock_row(table.oid, &key::row(table.storage, id), mode, patience)? {
        LockedRow::Unchanged => Locked::Unchanged,
        LockedRow::Busy if wait == LockWait::Skip => Locked::Gone,
        LockedRow::Busy => bail!(LOCK_NOT_AVAILABLE, "could not obtain lock on row in relation \"{}\"", table.name),
        LockedRow::OwnWrite { value, by_this_command } => {
            Locked::Own { row: value.map(|bytes| table::decode(cx, table, &bytes)).transpose()?, by_this_command }
        }
        LockedRow::Changed(bytes) if is_read_committed => Locked::Newer(table::decode(cx, table, &bytes)?),
        LockedRow::Deleted if cx.session.database_state().moved_rows.may_include(table.storage, id) => {
            bail!(
                SERIALIZATION_FAILURE,
                "tuple to be locked was already moved to another partition due to concurrent update"
            )
        }
        LockedRow::Deleted if is_read_committed => Locked::Gone,
        LockedRow::Changed(bytes) => {
            // FOR KEY SHARE does not mind a change that leaves the keys alone.
            let keeps_keys = |old: Vec<Value>| {
                Ok::<_, tarn_types::Error>(!table::changes_keys(table, &old, &table::decode(cx, table, &bytes)?))
            };
            if mode == RowLockMode::KeyShare && table::fetch(cx, view, table, id)?.map_or(Ok(false), keeps_keys)? {
                return Ok(Locked::Unchanged);
            }
            bail!(SERIALIZATION_FAILURE, "could not serialize access due to concurrent update")
        }
        LockedRow::Deleted => bail!(SERIALIZATION_FAILURE, "could not serialize access due to concurrent delete"),
    })
}

pub struct Lock<'p> {
    pub input: Boxed<'p>,
    pub rows: &'p [(RowLock, RowSlots)],
    pub recheck: &'p Option<Expr>,
}

impl Lock<'_> {
    /// Whether the frame's row is still to be returned.
    fn lock(&self, cx: &Context, frame: &mut Frame) -> Result<bool> {
        let mut has_changed = false;
        for (lock, slots) in self.rows {
            let Some((holder, id)) = frame.place(slots.row_id, slots.table_oid) else { continue };
            let holder = cx.catalog.relation(holder)?;
            match lock_row(cx, frame.view(), holder, id, lock.strength, lock.wait)? {
                Locked::Unchanged => {}
                Locked::Gone | Locked::Own { .. } => return Ok(false),
                Locked::Newer(row) => {
                    frame.put_row(slots, Some(&table::convert_row(holder, &slots.table, &row)));
                    has_changed = true;
                }
            }
        }
        Ok(!has_changed || passes(self.recheck, cx, frame)?)
    }
}

impl<'p> Operator<'p> for Lock<'p> {
    fn start(&mut self, cx: &Context, frame: &mut Frame<'p>) -> Result<()> {
        self.input.start(cx, frame)
    }

    fn next(&mut self, cx: &Context, frame: &mut Frame<'p>) -> Result<bool> {
        while self.input.next(cx, frame)? {
            if self.lock(cx, frame)? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
