//! Runs the subqueries inside expressions, reusing an answer while what it depends on stays the same.

use tarn_platform::memory::Reservation;
use tarn_sql::expr::{Expr, SubqueryKind};
use tarn_sql::plan::Subplan;
use tarn_types::{Result, Type, Value};

use super::{Frame, composite, eval, eval_all, eval_into};
use crate::Context;
use crate::operators::{self, Boxed};
use crate::session::exhausted;
use crate::spill::row_bytes;

type RowSet = hashbrown::HashSet<Box<[Value]>>;

pub struct SubplanState<'p> {
    root: Boxed<'p>,
    seen: Option<Vec<Value>>,
    answer: Value,
    runs: u64,
    /// For `IN`: the rows without a NULL, and those with one.
    rows: RowSet,
    partial_rows: RowSet,
    memory: Reservation,
}

/// Brings a subplan's answer up to date, and then reads it.
fn with_state<'p, T>(
    index: usize,
    ty: Type,
    cx: &Context,
    frame: &mut Frame<'p>,
    read: impl FnOnce(&SubplanState) -> T,
) -> Result<T> {
    let plan = &frame.plan().subplans[index];
    let mut state = frame.subplans[index].take().unwrap_or_else(|| {
        let (rows, partial_rows) = Default::default();
        Box::new(SubplanState {
            root: operators::build(&plan.root, frame),
            seen: None,
            answer: Value::Null,
            runs: 0,
            rows,
            partial_rows,
            memory: Reservation::default(),
        })
    });
    if !(plan.repeatable && frame.is_unchanged(&plan.depends_on, &mut state.seen)) {
        state.runs += 1;
        state.memory = Reservation::default();
        state.root.start(cx, frame)?;
        if plan.hashed.is_empty() {
            state.answer = state.compute(plan, ty, cx, frame)?
        } else {
            state.collect(plan, cx, frame)?
        }
    }
    Ok(read(frame.subplans[index].insert(state)))
}

pub(super) fn run(index: usize, args: &[Expr], ty: Type, cx: &Context, frame: &mut Frame) -> Result<Value> {
    let plan = &frame.plan().subplans[index];
    if let Some(alternative) = plan.alternative.filter(|_| frame.subplans[index].is_none()) {
        let searches = frame.subplans[alternative.index as usize].as_ref().map_or(0, |state| state.runs);
        if (searches + 1) as f64 * alternative.cost < plan.root.cost {
            return run(alternative.index as usize, &[], ty, cx, frame);
        }
    }
    let sought = eval_all(args, cx, frame)?;
    with_state(
        index,
        ty,
        cx,
        frame,
        |state| if args.is_empty() { state.answer.clone() } else { state.look_up(&sought) },
    )
}

/// The values of a hashed subplan of one column.
pub fn subplan_values(index: u32, cx: &Context, frame: &mut Frame) -> Result<Vec<Value>> {
    let ty = Type::of(tarn_types::oid::BOOL);
    with_state(index as usize, ty, cx, frame, |state| state.rows.iter().map(|row| row[0].clone()).collect())
}

/// The same, and NULL if that is among them.
pub fn subplan_set(index: u32, cx: &Context, frame: &mut Frame) -> Result<Vec<Value>> {
    let values =
        |state: &SubplanState| state.rows.iter().chain(&state.partial_rows).map(|row| row[0].clone()).collect();
    with_state(index as usize, Type::of(tarn_types::oid::BOOL), cx, frame, values)
}

impl<'p> SubplanState<'p> {
    fn compute(&mut self, plan: &Subplan, ty: Type, cx: &Context, frame: &mut Frame<'p>) -> Result<Value> {
        if plan.kind == SubqueryKind::Exists {
            return self.root.next(cx, frame).map(Value::Bool);
        }
        let mut values = std::iter::from_fn(|| match self.root.next(cx, frame) {
            Ok(found) => found.then(|| eval(&plan.test, cx, frame)),
            Err(error) => Some(Err(error)),
        });
        match plan.kind {
            SubqueryKind::Array => {
                let values = values.map(|value| {
                    let value = value?;
                    self.memory.grow(size_of::<Value>() + value.heap_bytes()).map_err(exhausted).map(|()| value)
                });
                let (elements, nested) = (values.collect::<Result<Vec<_>>>()?, plan.test.ty().oid == ty.oid);
                if nested && elements.iter().any(Value::is_null) {
                    bail!(NULL_VALUE_NOT_ALLOWED, "cannot accumulate null arrays");
                }
                composite::array(elements, nested)
            }
            SubqueryKind::Any | SubqueryKind::All => super::decide(plan.kind == SubqueryKind::Any, values),
            _ => {
                let Some(first) = values.next().transpose()? else { return Ok(Value::Null) };
                if values.next().transpose()?.is_some() {
                    bail!(CARDINALITY_VIOLATION, "more than one row returned by a subquery used as an expression");
                }
                Ok(first)
            }
        }
    }

    fn collect(&mut self, plan: &Subplan, cx: &Context, frame: &mut Frame<'p>) -> Result<()> {
        self.rows.clear();
        self.partial_rows.clear();
        let mut row = Vec::new();
        while self.root.next(cx, frame)? {
            eval_into(&plan.hashed, cx, frame, &mut row)?;
            let set = if row.iter().any(Value::is_null) { &mut self.partial_rows } else { &mut self.rows };
            let known = set.len();
            set.get_or_insert_with(&row[..], |row| row.into());
            if set.len() > known {
                self.memory.grow(row_bytes(&row)).map_err(exhausted)?;
            }
        }
        Ok(())
    }

    fn look_up(&self, sought: &[Value]) -> Value {
        let is_partial = sought.iter().any(Value::is_null);
        if !is_partial && self.rows.contains(sought) {
            return Value::Bool(true);
        }
        let might_match = |row: &[Value]| row.iter().zip(sought).all(|(a, b)| a.is_null() || b.is_null() || a == b);
        let any_might = |set: &RowSet| set.iter().any(|row| might_match(row));
        if any_might(&self.partial_rows) || is_partial && any_might(&self.rows) {
            Value::Null
        } else {
            Value::Bool(false)
        }
    }
}
