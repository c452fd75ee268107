//! What a change to a row writes to a search index.

use std::cell::RefCell;

use foldhash::HashMap;
use tarn_format::RowId;
use tarn_sql::catalog::{Index, Relation};
use tarn_types::{Oid, Result, Value};

use super::layout::{Keys, Totals, add_totals};
use super::{FEW_MARKS, Merging, pack_table};
use crate::eval::evaluate_permitted;
use crate::session::Session;
use crate::{Context, table};

/// A transaction that has made so many marks packs them itself, so that it pays for its load and its own searches are
/// fast.
const MANY_MARKS: u64 = 1024;

/// The values that an index has of a row. `None` if it leaves the row out.
pub(super) fn indexed(cx: &Context, index: &Index, row: &[Value]) -> Result<Option<Vec<Value>>> {
    if let Some(predicate) = &index.predicate
        && !evaluate_permitted(cx, predicate, row, &[])?.is_true()
    {
        return Ok(None);
    }
    Ok(Some(table::key_values(cx, index, row)?).filter(|values| !values.iter().all(Value::is_null)))
}

/// Adds a row's values to the totals, or with a `sign` of -1 takes them out.
pub(super) fn count(totals: &mut Vec<Totals>, values: &[Value], sign: i64) {
    for (column, value) in values.iter().enumerate() {
        if let Value::TsVector(vector) = value {
            add_totals(totals, column, Totals { documents: sign, words: sign * i64::from(vector.words()) });
        }
    }
}

/// Takes the row before the change and after it. Computing its values here makes their errors the writer's.
pub fn mark(cx: &Context, table: &Relation, index: &Index, id: RowId, rows: [Option<&[Value]>; 2]) -> Result<()> {
    let [old, new] = rows.map(|row| row.map_or(Ok(None), |row| indexed(cx, index, row)));
    let (old, new, mut changes) = (old?.unwrap_or_default(), new?.unwrap_or_default(), Vec::new());
    if old.len() == new.len() && old.iter().zip(&new).all(|(old, new)| old.identical(new)) {
        return Ok(());
    }
    count(&mut changes, &old, -1);
    count(&mut changes, &new, 1);
    let (key, changes) = (Keys(index.storage).new_mark(id), postcard::to_stdvec(&changes).expect("numbers serialise"));
    if !new.is_empty() {
        cx.session.count_write(table, key.len() + changes.len())?;
    }
    *cx.session.state().marked.0.borrow_mut().entry(table.oid).or_default() += 1;
    Ok(cx.transaction.put(&key, &changes)?)
}

/// For each table, how many marks a transaction has made and not packed.
#[derive(Default)]
pub struct Marked(RefCell<HashMap<Oid, u64>>);

impl Marked {
    /// For the end of a statement.
    #[inline]
    pub fn pack_many(&self, cx: &Context) -> Result<()> {
        if self.0.borrow().is_empty() {
            return Ok(());
        }
        // Nobody else can pack a temporary table.
        let is_due = |table: &Relation, marks: u64| marks >= if table.is_temporary() { FEW_MARKS } else { MANY_MARKS };
        let counts: Vec<_> = self.0.borrow().iter().map(|(table, marks)| (*table, *marks)).collect();
        for (oid, marks) in counts {
            let Some(table) = cx.catalog.find_relation(oid).filter(|table| is_due(table, marks)) else { continue };
            self.0.borrow_mut().insert(oid, 0);
            let merging = if table.is_temporary() { Merging::All } else { Merging::Little };
            cx.session.restricted(table.owner, || pack_table(cx, table, merging, &crate::context::check_now))?;
        }
        Ok(())
    }

    #[inline]
    pub fn end_transaction(&self, session: &Session, is_committed: bool) {
        if !self.0.borrow().is_empty() {
            session.pack_in_background(self.0.take().into_keys().filter(|_| is_committed));
        }
    }
}
