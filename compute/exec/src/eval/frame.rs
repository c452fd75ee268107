//! The state of one running statement, which its operators and expressions share.

use std::borrow::Cow;
use std::ops::{Index, IndexMut};
use std::rc::Rc;

use tarn_sql::expr::Slot;
use tarn_sql::plan::{Plan, RowSlots};
use tarn_txn::View;
use tarn_types::Value;

use super::SubplanState;
use crate::modify::{Changes, Transitions};
use crate::operators::{CteState, Meters};
use crate::spill::RowBuffer;
use crate::table;

#[derive(Default)]
pub struct Frame<'p> {
    slots: Vec<Value>,
    pub parameters: Cow<'p, [Value]>,
    /// What `Expr::Attribute` reads.
    pub row: &'p [Value],
    pub operand: Value,
    pub plan: Option<&'p Plan>,
    /// The privilege to call routines has been checked already, or is not needed.
    pub is_permitted: bool,
    pub view: Option<View>,
    /// Each is made when first used, and is taken out while it runs.
    pub subplans: Vec<Option<Box<SubplanState<'p>>>>,
    pub ctes: Vec<Option<Box<CteState<'p>>>>,
    /// For each recursive CTE, by id: the rows of its previous round.
    pub working: Vec<(Slot, RowBuffer)>,
    pub transitions: Option<Rc<Transitions>>,
    pub changes: Changes,
    pub(super) lists: super::lists::Lists,
    pub memo: crate::search::Memo,
    /// Present under EXPLAIN ANALYZE.
    pub meters: Option<Meters>,
}

impl<'p> Frame<'p> {
    pub fn new(plan: &'p Plan, parameters: Vec<Value>, view: View, transitions: Option<Rc<Transitions>>) -> Self {
        Self {
            slots: vec![Value::Null; plan.slots as usize],
            parameters: parameters.into(),
            plan: Some(plan),
            is_permitted: true,
            view: Some(view),
            transitions,
            subplans: plan.subplans.iter().map(|_| None).collect(),
            ctes: plan.ctes.iter().map(|_| None).collect(),
            ..Self::default()
        }
    }

    pub fn standalone(row: &'p [Value], parameters: &'p [Value]) -> Self {
        Self { row, parameters: parameters.into(), ..Self::default() }
    }

    pub fn plan(&self) -> &'p Plan {
        self.plan.expect("operators run within a plan")
    }

    pub fn view(&self) -> &View {
        self.view.as_ref().expect("operators run within a snapshot")
    }

    /// Appends the slots' values.
    #[inline]
    pub fn save(&self, slots: &[Slot], values: &mut Vec<Value>) {
        values.extend(slots.iter().map(|slot| self[*slot].clone()));
    }

    #[inline]
    pub fn restore(&mut self, slots: &[Slot], values: &[Value]) {
        slots.iter().zip(values).for_each(|(slot, value)| self[*slot] = value.clone());
    }

    pub fn clear(&mut self, slots: &[Slot]) {
        slots.iter().for_each(|slot| self[*slot] = Value::Null);
    }

    /// Whether the slots still hold what `seen` remembers. If not, it remembers the new values.
    pub fn is_unchanged(&self, slots: &[Slot], seen: &mut Option<Vec<Value>>) -> bool {
        let is_same =
            seen.as_ref().is_some_and(|seen| slots.iter().zip(seen).all(|(slot, value)| self[*slot].identical(value)));
        if !is_same {
            let values = seen.get_or_insert_default();
            values.clear();
            self.save(slots, values);
        }
        is_same
    }

    /// Puts a row of `to.table` in its slots, or NULL in all of them. The row's id and table are set apart.
    pub fn put_row(&mut self, to: &RowSlots, row: Option<&[Value]>) {
        for (attribute, slot) in &to.columns {
            self[*slot] = row.map_or(Value::Null, |row| row[usize::from(*attribute) - 1].clone());
        }
        if let Some(slot) = to.whole {
            self[slot] = row.map_or(Value::Null, |row| table::to_record(&to.table, row));
        }
    }

    #[inline]
    pub fn put_place(&mut self, to: &RowSlots, place: Option<(tarn_types::Oid, tarn_format::RowId)>) {
        if let Some(slot) = to.row_id {
            self[slot] = place.map_or(Value::Null, |place| Value::Int(place.1.0 as i64));
        }
        if let Some(slot) = to.table_oid {
            self[slot] = place.map(|place| place.0).into();
        }
    }

    /// The table and the id of the row in these slots, unless an outer join has left them NULL.
    pub fn place(
        &self,
        row_id: Option<Slot>,
        table_oid: Option<Slot>,
    ) -> Option<(tarn_types::Oid, tarn_format::RowId)> {
        Some((self[table_oid?].non_null()?.as_oid(), tarn_format::RowId(self[row_id?].non_null()?.as_int() as u64)))
    }
}

impl Index<Slot> for Frame<'_> {
    type Output = Value;

    #[inline]
    fn index(&self, slot: Slot) -> &Value {
        &self.slots[slot.index()]
    }
}

impl IndexMut<Slot> for Frame<'_> {
    #[inline]
    fn index_mut(&mut self, slot: Slot) -> &mut Value {
        &mut self.slots[slot.index()]
    }
}
