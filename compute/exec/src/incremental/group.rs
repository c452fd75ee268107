//! One group of an incremental view: what a statement does to it, and what is stored of it.

use std::collections::BTreeMap;
use std::ops::Bound;

use serde::{Deserialize, Serialize};
use tarn_format::{Direction, RowId, Versioned, key};
use tarn_sql::catalog::Relation;
use tarn_txn::Isolation;
use tarn_types::{Result, Value, decode_cell, encode_cell, encode_key};

use super::definition::{Definition, Grouping, Kind, Measure};
use super::sum::Sum;
use super::{Edit, damaged};
use crate::context::{Context, check};
use crate::eval::evaluate;

const VALUE_BYTES: usize = 96;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct State {
    rows: i64,
    /// Absent while `HAVING` hides the group.
    row_in_view: Option<RowId>,
    tallies: Vec<Tally>,
}

impl Versioned for State {
    const MAGIC: [u8; 4] = *b"TAGG";
    const VERSION: u8 = 1;
    const WHAT: &'static str = "a group of an incremental view";
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Tally {
    count: i64,
    sum: Sum,
}

pub(super) struct Delta {
    pub keys: Vec<Value>,
    pub rows: i64,
    /// For each measure. `min` and `max` count every value, so that the next one is known when theirs is deleted.
    tallies: Vec<(Tally, BTreeMap<Value, i64>)>,
}

impl Delta {
    pub fn new(view: &Definition, keys: Vec<Value>) -> Self {
        Self { keys, rows: 0, tallies: view.measures().iter().map(|_| Default::default()).collect() }
    }

    /// Returns about how much more memory it holds.
    pub fn add(&mut self, view: &Definition, arguments: Vec<Value>, sign: i64) -> Result<usize> {
        self.rows += sign;
        let mut added_bytes = if view.grouping.is_none() { crate::spill::row_bytes(&self.keys) } else { 0 };
        for ((measure, (tally, values)), value) in view.measures().iter().zip(&mut self.tallies).zip(arguments) {
            match measure.kind {
                _ if value.is_null() => continue,
                Kind::Count => {}
                Kind::Sum | Kind::Average => tally.sum.add(&value, sign)?,
                Kind::Least | Kind::Greatest => {
                    added_bytes += VALUE_BYTES + value.heap_bytes();
                    *values.entry(value).or_default() += sign;
                }
            }
            tally.count += sign;
        }
        Ok(added_bytes)
    }

    fn is_nothing(&self) -> bool {
        let is_even = |(tally, values): &(Tally, BTreeMap<Value, i64>)| {
            *tally == Tally::default() && values.values().all(|count| *count == 0)
        };
        self.rows == 0 && self.tallies.iter().all(is_even)
    }

    /// Adds it to the state that is stored at `place`.
    pub fn merge(self, cx: &Context, view: &Relation, grouping: &Grouping, place: &[u8]) -> Result<Option<Edit>> {
        let (transaction, is_only_group) = (&cx.transaction, self.keys.is_empty());
        if self.is_nothing() && (!is_only_group || transaction.get_latest(place)?.is_some()) {
            return Ok(None);
        }
        transaction.lock_key(Some(view.oid), place)?;
        let stored = transaction.get_latest(place)?;
        if transaction.isolation() != Isolation::ReadCommitted && transaction.view()?.get(place)? != stored {
            bail!(SERIALIZATION_FAILURE, "could not serialize access due to concurrent update of \"{}\"", view.name);
        }
        let mut state =
            stored.map_or(Ok(State::default()), |stored| State::unseal(&stored)).map_err(|_| damaged(view))?;
        state.rows += self.rows;
        state.tallies.resize_with(grouping.measures.len(), Tally::default);
        let (mut parameters, measures) = (self.keys, grouping.measures.iter().zip(0_u16..));
        for (((measure, number), tally), (more, values)) in measures.zip(&mut state.tallies).zip(self.tallies) {
            tally.count += more.count;
            tally.sum.merge(more.sum)?;
            let prefix = [place, &number.to_be_bytes()].concat();
            count_values(cx, view, &prefix, values)?;
            parameters.push(match measure.kind {
                _ if tally.count < 0 => return Err(damaged(view)),
                Kind::Count => Value::Int(tally.count),
                _ if tally.count == 0 => Value::Null,
                Kind::Sum => tally.sum.value(measure.ty.oid, None)?,
                Kind::Average => tally.sum.value(measure.ty.oid, Some(tally.count))?,
                Kind::Least | Kind::Greatest => extreme(cx, measure, &prefix)?.ok_or_else(|| damaged(view))?,
            });
        }
        let (value, exists) = (|expr| evaluate(cx, expr, &[], &parameters), state.rows > 0 || is_only_group);
        let is_shown = exists && grouping.having.as_ref().map(value).transpose()?.is_none_or(|it| it.is_true());
        let row = is_shown.then(|| grouping.columns.iter().map(value).collect::<Result<Vec<_>>>()).transpose()?;
        let edit = match (state.row_in_view, row) {
            (None, None) => None,
            (Some(id), row) => Some(Edit { id, is_new: false, row }),
            (None, row) => Some(Edit { id: transaction.allocate_row_ids(view.storage, 1)?, is_new: true, row }),
        };
        state.row_in_view = edit.as_ref().filter(|_| is_shown).map(|edit| edit.id);
        if exists { transaction.put(place, &state.seal()) } else { transaction.delete(place) }?;
        Ok(edit)
    }
}

/// Each value is a key after the prefix, and holds its count and its cell.
fn count_values(cx: &Context, view: &Relation, prefix: &[u8], values: BTreeMap<Value, i64>) -> Result<()> {
    for (value, more) in values.into_iter().filter(|(_, more)| *more != 0) {
        check()?;
        let mut key = prefix.to_vec();
        encode_key(&value, false, false, &mut key);
        let stored = cx.transaction.get_latest(&key)?;
        match stored.and_then(|stored| stored.first_chunk().copied()).map_or(0, i64::from_le_bytes) + more {
            ..0 => return Err(damaged(view)),
            0 => cx.transaction.delete(&key)?,
            count => {
                let mut entry = count.to_le_bytes().to_vec();
                encode_cell(&value, &mut entry);
                cx.session.count_write(view, key.len() + entry.len())?;
                cx.transaction.put(&key, &entry)?;
            }
        }
    }
    Ok(())
}

fn extreme(cx: &Context, measure: &Measure, prefix: &[u8]) -> Result<Option<Value>> {
    let direction = if measure.kind == Kind::Least { Direction::Forward } else { Direction::Backward };
    // A key's first byte tells a value from NULL, and is never the highest.
    let (end, latest) = ([prefix, &[u8::MAX]].concat(), cx.transaction.latest()?);
    let mut values = latest.scan(key::storage(prefix), Bound::Included(prefix), Bound::Excluded(&end), direction);
    let cell = values.next()?.and_then(|(_, entry)| entry.get(size_of::<i64>()..));
    cell.map(|cell| decode_cell(cell, measure.argument.ty().oid, cx)).transpose()
}
