//! `nextval` and its relatives.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use tarn_sql::catalog::{Object, Privileges, Relation, Sequence};
use tarn_txn::{LockMode, SequenceOptions, SequenceState, Wait};
use tarn_types::{Oid, Result, Value};

use super::Hosts;
use crate::{Context, access, store};

/// What `currval` and `lastval` return in one session.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SequenceValues {
    current: RefCell<HashMap<Oid, i64>>,
    last_used: Cell<Option<Oid>>,
}

impl SequenceValues {
    pub fn clear(&self) {
        self.current.take();
        self.last_used.take();
    }

    pub fn adopt(&self, other: Self) {
        self.current.swap(&other.current);
        self.last_used.swap(&other.last_used);
    }
}

pub fn declare(hosts: &mut Hosts) {
    hosts
        .scalar("nextval(regclass) -> int8", |cx, _, args| {
            next_value(cx, &*permitted(cx, args[0].as_oid(), Privileges::USAGE | Privileges::UPDATE)?).map(Value::Int)
        })
        .volatile();
    hosts.scalar("currval(regclass) -> int8", |cx, _, args| current_value(cx, args[0].as_oid())).volatile();
    hosts
        .scalar("lastval() -> int8", |cx, _, _| {
            let last = cx.session.state().sequences.last_used.get().filter(|last| cx.catalog.object(*last).is_some());
            current_value(
                cx,
                last.ok_or_else(|| {
                    err!(OBJECT_NOT_IN_PREREQUISITE_STATE, "lastval is not yet defined in this session")
                })?,
            )
        })
        .volatile();
    for declaration in ["setval(regclass, int8) -> int8", "setval(regclass, int8, bool) -> int8"] {
        hosts
            .scalar(declaration, |cx, _, args| {
                set_value(cx, args[0].as_oid(), args[1].as_int(), args.get(2).is_none_or(Value::is_true))
            })
            .volatile();
    }
}

/// Locks a sequence against ALTER and DROP, and gives its definition as it then stands.
fn locked(cx: &Context, oid: Oid) -> Result<(Arc<Relation>, Sequence)> {
    cx.transaction.lock_object(oid, LockMode::RowExclusive, Wait::Block)?;
    let relation = store::catalog(cx.session)?.relation(oid)?.clone();
    let definition =
        relation.sequence.ok_or_else(|| err!(WRONG_OBJECT_TYPE, "\"{}\" is not a sequence", relation.name))?;
    Ok((relation, definition))
}

fn permitted(cx: &Context, oid: Oid, any_of: Privileges) -> Result<Arc<Relation>> {
    let relation = cx.catalog.relation(oid).cloned().or_else(|_| locked(cx, oid).map(|found| found.0))?;
    if relation.sequence.is_none() {
        bail!(WRONG_OBJECT_TYPE, "\"{}\" is not a sequence", relation.name);
    }
    access::require(cx, &Object::Relation(relation.clone()), any_of)?;
    Ok(relation)
}

fn check_writable(cx: &Context, sequence: &Relation, function: &str) -> Result<()> {
    if cx.session.is_read_only() && !sequence.is_temporary() {
        bail!(READ_ONLY_SQL_TRANSACTION, "cannot execute {function}() in a read-only transaction");
    }
    Ok(())
}

/// Needs no privilege.
pub fn next_value(cx: &Context, sequence: &Relation) -> Result<i64> {
    check_writable(cx, sequence, "nextval")?;
    let (sequence, Sequence { start, increment, min, max, cycle, .. }) = locked(cx, sequence.oid)?;
    let Some(value) =
        cx.transaction.next_sequence_value(sequence.storage, &SequenceOptions { start, increment, min, max, cycle })?
    else {
        let (end, limit) = if increment > 0 { ("maximum", max) } else { ("minimum", min) };
        bail!(
            SEQUENCE_GENERATOR_LIMIT_EXCEEDED,
            "nextval: reached {end} value of sequence \"{}\" ({limit})",
            sequence.name
        );
    };
    let values = &cx.session.state().sequences;
    values.current.borrow_mut().insert(sequence.oid, value);
    values.last_used.set(Some(sequence.oid));
    Ok(value)
}

fn current_value(cx: &Context, oid: Oid) -> Result<Value> {
    let sequence = permitted(cx, oid, Privileges::USAGE | Privileges::SELECT)?;
    let value = cx.session.state().sequences.current.borrow().get(&oid).copied();
    value.map(Value::Int).ok_or_else(|| {
        err!(
            OBJECT_NOT_IN_PREREQUISITE_STATE,
            "currval of sequence \"{}\" is not yet defined in this session",
            sequence.name
        )
    })
}

fn set_value(cx: &Context, oid: Oid, last_value: i64, is_called: bool) -> Result<Value> {
    check_writable(cx, &*permitted(cx, oid, Privileges::UPDATE)?, "setval")?;
    let (sequence, Sequence { min, max, .. }) = locked(cx, oid)?;
    if !(min..=max).contains(&last_value) {
        bail!(
            NUMERIC_VALUE_OUT_OF_RANGE,
            "setval: value {last_value} is out of bounds for sequence \"{}\" ({min}..{max})",
            sequence.name
        );
    }
    cx.transaction.set_sequence(sequence.storage, SequenceState { last_value, is_called })?;
    if is_called {
        cx.session.state().sequences.current.borrow_mut().insert(oid, last_value);
    }
    Ok(last_value.into())
}

/// What selecting from a sequence shows: `last_value`, `log_cnt` and `is_called`.
pub fn sequence_row(cx: &Context, sequence: &Relation) -> Result<Vec<Value>> {
    let unused =
        SequenceState { last_value: sequence.sequence.map_or(1, |definition| definition.start), is_called: false };
    let state = cx.transaction.sequence_state(sequence.storage)?.unwrap_or(unused);
    let reserve = cx.transaction.sequence_reserve(sequence.storage)?;
    Ok(vec![state.last_value.into(), Value::Int(reserve.into()), state.is_called.into()])
}
