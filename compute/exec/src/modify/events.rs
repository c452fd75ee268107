//! What is left to do once a statement has changed all its rows.

use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;

use tarn_format::RowId;
use tarn_sql::catalog::{Constraint, Relation, Timing, TriggerEvent};
use tarn_types::{Oid, Result, Value};

use super::foreign_key;
use super::trigger::{Occasion, Transitions};
use crate::context::{Context, check};
use crate::table::{self, IndexCursor};

const LONG_QUEUE: usize = 1000;

#[derive(Clone)]
pub struct Event {
    /// The table whose rows were changed.
    pub table: Oid,
    /// The constraint or trigger.
    pub cause: Oid,
    pub timing: Timing,
    pub work: Work,
}

#[derive(Clone)]
pub enum Work {
    /// The row must have no twin under a deferrable unique constraint.
    Unique(RowId),
    /// The foreign key of each of these rows must refer to something.
    Refers(Range<u64>),
    /// A key that may be referred to is gone, or has become another.
    Referred {
        old: Box<[Value]>,
        new: Option<Box<[Value]>>,
    },
    Trigger(Rc<Firing>),
}

pub struct Firing {
    /// The trigger runs as the role that made the change, however much later.
    pub role: Oid,
    pub event: TriggerEvent,
    pub old: Option<Vec<Value>>,
    pub new: Option<Vec<Value>>,
    pub transitions: Option<Rc<Transitions>>,
}

/// The outcome of a statement's changes.
#[derive(Default)]
pub struct Changes {
    /// The rows changed by the statement itself, and not by its CTEs.
    pub rows: u64,
    pub(super) events: VecDeque<Event>,
    /// AFTER STATEMENT triggers, which come after every row's events.
    pub(super) closing: Vec<Event>,
}

impl Changes {
    /// In a long queue a row joins the event of the row before it, so that a bulk load needs no memory for its checks.
    pub(super) fn queue_reference(&mut self, table: &Relation, constraint: &Constraint, id: RowId) {
        let reach = if self.events.len() < LONG_QUEUE { 0 } else { table.constraints.len() };
        match self.events.iter_mut().rev().take(reach).find(|event| event.cause == constraint.oid) {
            Some(Event { work: Work::Refers(ids), .. }) if ids.end == id.0 => ids.end += 1,
            _ => {
                let work = Work::Refers(id.0..id.0 + 1);
                self.events.push_back(Event {
                    table: table.oid,
                    cause: constraint.oid,
                    timing: constraint.timing,
                    work,
                });
            }
        }
    }

    /// Works off the events, and those that they cause. The deferred ones are handed to the transaction.
    pub fn settle(&mut self, cx: &Context) -> Result<()> {
        while !self.events.is_empty() || !self.closing.is_empty() {
            while let Some(event) = self.events.pop_front() {
                check()?;
                if let Some(event) = cx.session.state().deferred.unless_deferred(cx, event)? {
                    self.run(cx, &event)?;
                }
            }
            self.events.extend(self.closing.drain(..));
        }
        Ok(())
    }

    /// A constraint or trigger that has been dropped since is passed over.
    pub(super) fn run(&mut self, cx: &Context, event: &Event) -> Result<()> {
        let Some(table) = cx.catalog.holder(event.cause).and_then(|holder| holder.as_relation()) else { return Ok(()) };
        let constraint = table.constraints.iter().find(|constraint| constraint.oid == event.cause);
        match (&event.work, constraint) {
            (Work::Unique(id), Some(constraint)) => {
                let (Some(index), Some(row)) =
                    (constraint.index().and_then(|index| table.index(index)), table::fetch_latest(cx, table, *id)?)
                else {
                    return Ok(());
                };
                if !index.exclusions.is_empty() {
                    return table::check_exclusion(cx, table, index, *id, &row);
                }
                for entry in table::entries(cx, index, *id, &row)? {
                    let Some(key) = entry.unique_bytes.map(|length| &entry.key[..length]) else { continue };
                    // The lock is held until the commit, so of two transactions with the same key the later sees the other.
                    cx.transaction.lock_key(Some(table.oid), key)?;
                    let (view, mut twins) = (cx.transaction.latest()?, IndexCursor::with_prefix(key.to_vec()));
                    if twins.next(&view)?.is_some() && twins.next(&view)?.is_some() {
                        return Err(table::unique_violation(cx, table, index, &row));
                    }
                }
                Ok(())
            }
            (Work::Refers(ids), Some(constraint)) => ids.clone().try_for_each(|id| {
                check()?;
                let row = table::fetch_latest(cx, table, RowId(id))?;
                row.map_or(Ok(()), |row| foreign_key::check_reference(cx, table, constraint, &row))
            }),
            (Work::Referred { old, new }, Some(constraint)) => {
                foreign_key::act(cx, table, constraint, old, new.as_deref(), self)
            }
            (Work::Trigger(firing), _) => {
                let Some(trigger) = table.triggers.iter().find(|trigger| trigger.oid == event.cause) else {
                    return Ok(());
                };
                let occasion = Occasion {
                    table,
                    event: firing.event,
                    old: firing.old.as_deref(),
                    new: firing.new.as_deref(),
                    assigned: &[],
                };
                let fire = || occasion.fire(cx, trigger, firing.transitions.clone()).map(drop);
                if firing.role == cx.session.current_role() { fire() } else { cx.session.with_role(firing.role, fire) }
            }
            (_, None) => Ok(()),
        }
    }
}
