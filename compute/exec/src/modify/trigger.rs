//! Decides which triggers fire.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use tarn_sql::bind::TransitionTables;
use tarn_sql::builtin::registry;
use tarn_sql::catalog::{Attribute, Relation, Trigger, TriggerEnabled, TriggerEvent, TriggerMoment};
use tarn_types::{Result, Value};

use crate::eval::evaluate;
use crate::spill::RowBuffer;
use crate::{Context, routine, table};

/// One firing of a trigger.
pub struct TriggerCall<'a> {
    pub table: &'a Arc<Relation>,
    pub trigger: &'a Trigger,
    pub event: TriggerEvent,
    pub old: Option<&'a [Value]>,
    pub new: Option<&'a [Value]>,
    pub transitions: Option<Rc<Transitions>>,
}

/// The old and the new rows of one kind of change by one statement.
pub type TransitionRows = Rc<[RefCell<RowBuffer>; 2]>;

/// Those rows under the names that one trigger gives them.
pub struct Transitions {
    pub names: TransitionTables,
    pub rows: TransitionRows,
}

/// A change that may fire triggers. The rows are absent for a statement as a whole.
#[derive(Clone, Copy)]
pub struct Occasion<'a> {
    pub table: &'a Arc<Relation>,
    pub event: TriggerEvent,
    pub old: Option<&'a [Value]>,
    pub new: Option<&'a [Value]>,
    /// The names of the columns that an update assigns.
    pub assigned: &'a [arcstr::ArcStr],
}

pub fn is_replica(cx: &Context) -> bool {
    cx.session.setting("session_replication_role").is_some_and(|role| role == "replica")
}

impl<'a> Occasion<'a> {
    /// Whether a trigger is for this moment and this change, and its WHEN condition holds.
    pub fn fires(&self, cx: &Context, trigger: &Trigger, moment: TriggerMoment) -> Result<bool> {
        if trigger.moment != moment
            || trigger.for_each_row != self.old.or(self.new).is_some()
            || !trigger.events.contains(&self.event)
        {
            return Ok(false);
        }
        let is_enabled = match trigger.enabled {
            TriggerEnabled::Origin => !is_replica(cx),
            TriggerEnabled::Replica => is_replica(cx),
            other => other == TriggerEnabled::Always,
        };
        let is_assigned = |attribute: &Attribute| {
            let column = self.table.column(*attribute);
            self.assigned.contains(&column.name) || column.generated.is_some()
        };
        if !is_enabled
            || self.event == TriggerEvent::Update
                && !trigger.columns.is_empty()
                && !trigger.columns.iter().any(is_assigned)
        {
            return Ok(false);
        }
        let Some(condition) = &trigger.condition else { return Ok(true) };
        let rows = [self.old, self.new].map(|row| row.map_or(Value::Null, |row| table::to_record(self.table, row)));
        Ok(evaluate(cx, condition, &[], &rows)?.is_true())
    }

    pub fn fire(
        &self,
        cx: &Context,
        trigger: &Trigger,
        transitions: Option<Rc<Transitions>>,
    ) -> Result<Option<Vec<Value>>> {
        if let Some(function) = registry().by_oid(trigger.routine) {
            return super::search_trigger::fire(cx, function, trigger, self).map(Some);
        }
        routine::fire(
            cx,
            &TriggerCall { table: self.table, trigger, event: self.event, old: self.old, new: self.new, transitions },
        )
    }

    /// Fires triggers whose results do not matter.
    pub fn fire_all(&self, cx: &Context, moment: TriggerMoment) -> Result<()> {
        for trigger in &self.table.triggers {
            if self.fires(cx, trigger, moment)? {
                self.fire(cx, trigger, None)?;
            }
        }
        Ok(())
    }

    /// Passes a row through BEFORE or INSTEAD OF triggers: the new row, or the old one for a delete. `None` cancels.
    pub fn filter(&self, cx: &Context, moment: TriggerMoment, mut row: Vec<Value>) -> Result<Option<Vec<Value>>> {
        for trigger in &self.table.triggers {
            let is_delete = self.event == TriggerEvent::Delete;
            let occasion = Occasion { new: (!is_delete).then_some(&row), ..*self };
            if occasion.fires(cx, trigger, moment)? {
                match occasion.fire(cx, trigger, None)? {
                    None => return Ok(None),
                    Some(_) if is_delete => {}
                    Some(changed) => row = changed,
                }
            }
        }
        Ok(Some(row))
    }
}

pub fn fire_truncate_triggers(cx: &Context, table: &Arc<Relation>, moment: TriggerMoment) -> Result<()> {
    Occasion { table, event: TriggerEvent::Truncate, old: None, new: None, assigned: &[] }.fire_all(cx, moment)
}
