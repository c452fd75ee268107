//! Inserts, updates and deletes single rows of one relation, or of its partitions.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use arcstr::ArcStr;
use smallvec::SmallVec;
use tarn_format::{RowId, key};
use tarn_platform::usage::{self, Count};
use tarn_sql::bind::TransitionTables;
use tarn_sql::catalog::{Constraint, Relation, RelationKind, TriggerEvent, TriggerMoment};
use tarn_txn::{LockMode, View, Wait};
use tarn_types::{Oid, Result, Value};

use super::checks::{check_partition, compute_generated};
use super::events::{Changes, Event, Firing, Work};
use super::foreign_key;
use super::trigger::{Occasion, TransitionRows, Transitions};
use super::watchers::Watchers;
use crate::spill::RowBuffer;
use crate::{Context, incremental, search, table};

pub struct Writer {
    /// The relation that the statement names.
    pub root: Arc<Relation>,
    view: View,
    /// The kinds of change that the statement may make, each with its rows if a trigger wants them.
    events: SmallVec<[(TriggerEvent, Option<TransitionRows>); 2]>,
    assigned: Vec<ArcStr>,
    /// The foreign keys that refer to the table last updated or deleted from.
    referring: (Oid, Vec<(Arc<Relation>, Constraint)>),
    /// Tried first for the next row.
    last_partition: Option<Arc<Relation>>,
    /// Of the table last written to.
    watchers: Watchers,
    bytes: Vec<u8>,
    /// For statistics: the table last written to, and how many of its rows.
    tally: Option<(tarn_format::StorageId, u64)>,
}

/// A stored row before and after a change.
#[derive(Clone, Copy)]
pub struct RowChange<'a> {
    pub table: &'a Arc<Relation>,
    pub id: RowId,
    pub old: Option<&'a [Value]>,
    pub new: Option<&'a [Value]>,
}

impl RowChange<'_> {
    fn event(&self) -> TriggerEvent {
        match (self.old, self.new) {
            (None, _) => TriggerEvent::Insert,
            (_, None) => TriggerEvent::Delete,
            _ => TriggerEvent::Update,
        }
    }
}

impl Writer {
    /// Fires the BEFORE STATEMENT triggers.
    pub fn begin(
        cx: &Context,
        root: &Arc<Relation>,
        view: View,
        events: &[TriggerEvent],
        assigned: Vec<ArcStr>,
    ) -> Result<Self> {
        let rows = |event: &TriggerEvent| {
            let mut triggers = root.triggers.iter().filter(|trigger| trigger.events.contains(event));
            let is_wanted = triggers.any(|trigger| trigger.old_table.is_some() || trigger.new_table.is_some());
            (*event, is_wanted.then(|| Rc::new([(); 2].map(|()| RefCell::new(RowBuffer::new(cx.session))))))
        };
        let events = events.iter().map(rows).collect();
        let writer = Self {
            root: root.clone(),
            view,
            events,
            assigned,
            referring: Default::default(),
            last_partition: None,
            watchers: Watchers::default(),
            bytes: Vec::new(),
            tally: None,
        };
        for (event, _) in &writer.events {
            writer.occasion(root, *event, None, None).fire_all(cx, TriggerMoment::Before)?;
        }
        Ok(writer)
    }

    /// Queues the AFTER STATEMENT triggers.
    pub fn end(self, cx: &Context, changes: &mut Changes) -> Result<()> {
        self.tally
            .iter()
            .for_each(|(storage, rows)| cx.session.database_state().statistics.note_changes(*storage, *rows));
        for (event, _) in self.events.iter().rev() {
            self.queue_triggers(cx, self.occasion(&self.root, *event, None, None), &mut |event| {
                changes.closing.push(event)
            })?;
        }
        incremental::apply(cx.session)?;
        cx.session.state().marked.pack_many(cx)
    }

    fn occasion<'a>(
        &'a self,
        table: &'a Arc<Relation>,
        event: TriggerEvent,
        old: Option<&'a [Value]>,
        new: Option<&'a [Value]>,
    ) -> Occasion<'a> {
        Occasion { table, event, old, new, assigned: &self.assigned }
    }

    /// Passes a row through the BEFORE or INSTEAD OF triggers, and computes its generated columns.
    pub fn before(
        &self,
        cx: &Context,
        table: &Arc<Relation>,
        event: TriggerEvent,
        old: Option<&[Value]>,
        mut row: Vec<Value>,
    ) -> Result<Option<Vec<Value>>> {
        if !table.triggers.is_empty() {
            let pending =
                table.live_columns().filter(|column| column.generated.is_some() && event == TriggerEvent::Update);
            pending.for_each(|column| row[column.position()] = Value::Null);
            let moment =
                if table.kind == RelationKind::View { TriggerMoment::InsteadOf } else { TriggerMoment::Before };
            let Some(passed) = self.occasion(table, event, old, None).filter(cx, moment, row)? else { return Ok(None) };
            row = passed;
        }
        if event != TriggerEvent::Delete {
            compute_generated(cx, table, &mut row)?;
        }
        Ok(Some(row))
    }

    /// Finds the table for a new row of the root, and does what `before` does.
    pub fn place(&mut self, cx: &Context, row: Vec<Value>) -> Result<Option<(Arc<Relation>, Vec<Value>)>> {
        if self.root.partition_key.is_none() {
            return Ok(self
                .before(cx, &self.root, TriggerEvent::Insert, None, row)?
                .map(|row| (self.root.clone(), row)));
        }
        check_partition(cx, &self.root, &row)?;
        let (leaf, row) = self.route(cx, row)?;
        let Some(row) = self.before(cx, &leaf, TriggerEvent::Insert, None, row)? else { return Ok(None) };
        if !leaf.triggers.is_empty() && !table::fits_partition(cx, &leaf, &row)? {
            bail!(
                FEATURE_NOT_SUPPORTED,
                "moving row to another partition during a BEFORE FOR EACH ROW trigger is not supported"
            );
        }
        Ok(Some((leaf, row)))
    }

    fn route(&mut self, cx: &Context, row: Vec<Value>) -> Result<(Arc<Relation>, Vec<Value>)> {
        if let Some(leaf) = &self.last_partition {
            let row = table::convert_row(&self.root, leaf, &row);
            if table::fits_partition(cx, leaf, &row)? {
                return Ok((leaf.clone(), row));
            }
        }
        let (leaf, row) = table::route(cx, &self.root, row)?;
        cx.transaction.lock_object(leaf.oid, LockMode::RowExclusive, Wait::Block)?;
        // Waiting for the lock may have let the partition gain an index, or be emptied.
        let leaf = crate::store::catalog(cx.session)?.relation(leaf.oid)?.clone();
        Ok((self.last_partition.insert(leaf).clone(), row))
    }

    /// Writes a new row that has passed its checks.
    pub fn insert(
        &mut self,
        cx: &Context,
        table: &Arc<Relation>,
        row: &[Value],
        changes: &mut Changes,
    ) -> Result<RowId> {
        let change =
            RowChange { table, id: cx.transaction.allocate_row_ids(table.storage, 1)?, old: None, new: Some(row) };
        self.apply(cx, change, changes).map(|()| change.id)
    }

    /// Writes a change and queues all that follows from it. An old row is locked already.
    pub fn apply(&mut self, cx: &Context, change: RowChange, changes: &mut Changes) -> Result<()> {
        self.write(cx, change, changes)?;
        self.queue_referred(cx, change, changes);
        self.queue_row(cx, change, changes)?;
        self.capture(change)
    }

    /// Moves a row between partitions. To row triggers that is a delete and an insert, and to all else an update.
    pub fn move_row(
        &mut self,
        cx: &Context,
        from: RowChange,
        to: &Arc<Relation>,
        row: &[Value],
        changes: &mut Changes,
    ) -> Result<RowId> {
        let removal = RowChange { new: None, ..from };
        let arrival =
            RowChange { table: to, id: cx.transaction.allocate_row_ids(to.storage, 1)?, old: None, new: Some(row) };
        cx.session.database_state().moved_rows.note(from.table.storage, from.id);
        self.write(cx, removal, changes)?;
        self.write(cx, arrival, changes)?;
        self.queue_referred(cx, from, changes);
        // A key that refers to the old partition itself has lost its row.
        let own = self.referring.1.iter().filter(|key| key.0.oid == from.table.oid);
        changes.events.extend(own.filter_map(|key| foreign_key::referred_event(cx, key, from.table, from.old?, None)));
        self.queue_row(cx, removal, changes)?;
        self.queue_row(cx, arrival, changes)?;
        self.capture(RowChange { new: Some(&table::convert_row(to, from.table, row)), ..from }).map(|()| arrival.id)
    }

    fn write(
        &mut self,
        cx: &Context,
        RowChange { table, id, old, new }: RowChange,
        changes: &mut Changes,
    ) -> Result<()> {
        let row_key = key::row(table.storage, id);
        match new {
            Some(row) => {
                table::require_dimensions(cx, row)?;
                table::encode(table, row, &mut self.bytes);
                cx.session.count_write(table, row_key.len() + self.bytes.len())?;
                self.view.put(&row_key, &self.bytes)?;
            }
            None => self.view.delete(&row_key)?,
        }
        self.count(cx, table);
        if self.watchers.table != table.oid {
            self.watchers = Watchers::of(cx, table)?;
        }
        self.watchers.tell(cx, table, [old, new])?;
        for index in &table.indexes {
            let is_kept = |part: &tarn_sql::catalog::IndexKey| {
                let position = part.attribute().map(|attribute| usize::from(attribute) - 1);
                position.zip(old.zip(new)).is_some_and(|(position, (old, new))| old[position] == new[position])
            };
            if index.predicate.is_none() && index.keys.iter().all(is_kept) {
                continue;
            }
            if new.is_some() {
                table::require_index_routines(cx, index)?;
            }
            if index.is_for_search(cx) {
                search::mark(cx, table, index, id, [old, new])?;
                continue;
            }
            let entries =
                |row: Option<&[Value]>| row.map_or(Ok(SmallVec::new()), |row| table::entries(cx, index, id, row));
            let (before, after) = (entries(old)?, entries(new)?);
            for entry in before.iter().filter(|entry| after.binary_search(entry).is_err()) {
                if entry.is_exclusive() {
                    cx.transaction.lock_key(Some(table.oid), &entry.key)?;
                }
                self.view.delete(&entry.key)?;
            }
            for entry in after.iter().filter(|entry| before.binary_search(entry).is_err()) {
                if entry.is_exclusive() {
                    cx.transaction.lock_key(Some(table.oid), &entry.key)?;
                    if cx.transaction.get_latest(&entry.key)?.is_some() {
                        return Err(table::unique_violation(cx, table, index, new.unwrap_or_default()));
                    }
                } else if (entry.unique_bytes.is_some() || !index.exclusions.is_empty())
                    && let Some(constraint) = table.constraint_of_index(index.oid)
                {
                    changes.events.push_back(Event {
                        table: table.oid,
                        cause: constraint.oid,
                        timing: constraint.timing,
                        work: Work::Unique(id),
                    });
                }
                cx.session.count_write(table, entry.key.len() + size_of::<RowId>())?;
                self.view.put(&entry.key, &id.0.to_be_bytes())?;
            }
        }
        Ok(())
    }

    fn count(&mut self, cx: &Context, table: &Relation) {
        if let Some((storage, rows)) = self.tally.take_if(|tally| tally.0 != table.storage) {
            cx.session.database_state().statistics.note_changes(storage, rows);
        }
        usage::count(Count::RowsWritten, 1);
        self.tally.get_or_insert((table.storage, 0)).1 += 1;
    }

    fn queue_referred(&mut self, cx: &Context, RowChange { table, old, new, .. }: RowChange, changes: &mut Changes) {
        let Some(old) = old
            .filter(|old| new.is_none_or(|new| table.partition_of.is_some() || table::changes_keys(table, old, new)))
        else {
            return;
        };
        if self.referring.0 != table.oid {
            self.referring = (table.oid, foreign_key::keys_referring_to(cx, table));
        }
        changes
            .events
            .extend(self.referring.1.iter().filter_map(|key| foreign_key::referred_event(cx, key, table, old, new)));
    }

    fn queue_row(&self, cx: &Context, change: RowChange, changes: &mut Changes) -> Result<()> {
        let RowChange { table, id, old, new } = change;
        for (constraint, _) in table
            .foreign_keys()
            .filter(|(key, _)| new.is_some_and(|new| foreign_key::needs_check(cx, table, key, old, new)))
        {
            changes.queue_reference(table, constraint, id);
        }
        self.queue_triggers(cx, self.occasion(table, change.event(), old, new), &mut |event| {
            changes.events.push_back(event)
        })
    }

    fn transition_rows(&self, event: TriggerEvent) -> Option<&TransitionRows> {
        self.events.iter().find(|known| known.0 == event)?.1.as_ref()
    }

    fn queue_triggers(&self, cx: &Context, occasion: Occasion, queue: &mut dyn FnMut(Event)) -> Result<()> {
        let Occasion { table, event, old, new, .. } = occasion;
        for trigger in &table.triggers {
            if occasion.fires(cx, trigger, TriggerMoment::After)? {
                let names = TransitionTables {
                    table: self.root.clone(),
                    old: trigger.old_table.clone(),
                    new: trigger.new_table.clone(),
                };
                let transitions =
                    self.transition_rows(event).map(|rows| Rc::new(Transitions { names, rows: rows.clone() }));
                let work = Work::Trigger(Rc::new(Firing {
                    role: cx.session.current_role(),
                    event,
                    old: old.map(<[Value]>::to_vec),
                    new: new.map(<[Value]>::to_vec),
                    transitions,
                }));
                queue(Event {
                    table: table.oid,
                    cause: trigger.oid,
                    timing: trigger.constraint.unwrap_or_default(),
                    work,
                });
            }
        }
        Ok(())
    }

    fn capture(&self, change: RowChange) -> Result<()> {
        let Some(buffers) = self.transition_rows(change.event()) else { return Ok(()) };
        for (buffer, row) in buffers.iter().zip([change.old, change.new]) {
            row.map_or(Ok(()), |row| buffer.borrow_mut().push(&table::convert_row(change.table, &self.root, row)))?;
        }
        Ok(())
    }
}
