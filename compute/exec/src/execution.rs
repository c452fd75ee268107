//! One run of a plan, from its snapshot to its last row.

use std::rc::Rc;

use arcstr::ArcStr;
use tarn_format::RowId;
use tarn_sql::catalog::Catalog;
use tarn_sql::expr::{Constant, Expr};
use tarn_sql::plan::Plan;
use tarn_sql::planner;
use tarn_sql::query::Command;
use tarn_sql::walk::Walk;
use tarn_txn::View;
use tarn_types::{Oid, Result, Type, Value};

use crate::Context;
use crate::eval::Frame;
use crate::modify::{Changes, Transitions};
use crate::operators::{self, Boxed, Meters};
use crate::session::Session;
use crate::spill::RowBuffer;

/// The whole result of a statement that is not a query.
#[derive(Default)]
pub struct Table {
    pub columns: Vec<(ArcStr, Type)>,
    pub rows: Vec<Vec<Value>>,
}

struct Running<'p> {
    frame: Frame<'p>,
    root: Boxed<'p>,
}

self_cell::self_cell!(
    struct Owned {
        owner: Rc<Plan>,
        #[not_covariant]
        dependent: Running,
    }
);

pub struct Execution {
    plan: Rc<Plan>,
    catalog: Rc<Catalog>,
    rows: Rows,
    rows_changed: u64,
}

enum Rows {
    /// Computed as they are fetched.
    Live(Owned),
    /// From a statement that changes rows, with how many have been fetched.
    Kept(Box<RowBuffer>, usize),
    Ended,
}

impl<'p> Running<'p> {
    fn new(frame: Frame<'p>) -> Self {
        Self { root: operators::build(&frame.plan().root, &frame), frame }
    }

    /// Runs everything, and returns what is left to settle.
    fn complete(mut self, cx: &Context, mut sink: impl FnMut(&Frame) -> Result<()>) -> Result<Changes> {
        self.root.start(cx, &mut self.frame)?;
        while self.root.next(cx, &mut self.frame)? {
            self.frame.changes.rows += 1;
            sink(&self.frame)?;
        }
        operators::finish_changing_ctes(cx, &mut self.frame)?;
        Ok(self.frame.changes)
    }
}

fn output(frame: &Frame, row: &mut Vec<Value>) {
    row.clear();
    row.extend(frame.plan().columns.iter().map(|column| frame[column.slot].clone()));
}

impl Execution {
    /// Takes the snapshot. A statement that changes rows runs to its end here, triggers and checks included.
    pub fn start(cx: &Context, plan: Rc<Plan>, parameters: Vec<Value>) -> Result<Self> {
        Self::start_in(cx, plan, parameters, None, None)
    }

    /// For a statement in a routine, which may have to read its caller's view.
    pub fn start_in(
        cx: &Context,
        plan: Rc<Plan>,
        parameters: Vec<Value>,
        view: Option<&View>,
        transitions: Option<Rc<Transitions>>,
    ) -> Result<Self> {
        let plan = specialize(cx, plan, &parameters)?;
        let view = view.map_or_else(|| cx.transaction.view(), |view| Ok(view.clone()))?;
        let catalog = cx.catalog.clone();
        let _in_use = cx.session.state().use_tables(plan.requirements.locks.iter().map(|lock| lock.0));
        if plan.command == Command::Select && !plan.ctes.iter().any(|cte| cte.modifies) {
            let mut live =
                Owned::new(plan.clone(), |plan| Running::new(Frame::new(plan, parameters, view, transitions)));
            live.with_dependent_mut(|_, running| running.root.start(cx, &mut running.frame))?;
            return Ok(Self { plan, catalog, rows: Rows::Live(live), rows_changed: 0 });
        }
        let (mut kept, mut row) = (plan.returns_rows.then(|| Box::new(RowBuffer::new(cx.session))), Vec::new());
        let mut changes = Running::new(Frame::new(&plan, parameters, view, transitions)).complete(cx, |frame| {
            output(frame, &mut row);
            kept.as_mut().map_or(Ok(()), |kept| kept.push(&row))
        })?;
        changes.settle(cx)?;
        Ok(Self {
            plan,
            catalog,
            rows: kept.map_or(Rows::Ended, |kept| Rows::Kept(kept, 0)),
            rows_changed: changes.rows,
        })
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    pub fn rows_changed(&self) -> u64 {
        self.rows_changed
    }

    /// Sends up to `limit` rows to the sink and returns how many. Fewer than that means the end.
    pub fn fetch(
        &mut self,
        session: &Session,
        limit: Option<u64>,
        sink: &mut dyn FnMut(&[Value], &Context) -> Result<()>,
    ) -> Result<u64> {
        let (mut count, limit) = (0, limit.unwrap_or(u64::MAX));
        let cx = Context::with_catalog(session, self.catalog.clone());
        let _in_use = session.state().use_tables(self.plan.requirements.locks.iter().map(|lock| lock.0));
        // An operator that has failed is never asked again.
        let mut rows = std::mem::replace(&mut self.rows, Rows::Ended);
        match &mut rows {
            Rows::Ended => {}
            Rows::Kept(rows, position) => {
                while count < limit && *position < rows.len() {
                    sink(rows.get(*position)?, &cx)?;
                    (count, *position) = (count + 1, *position + 1);
                }
            }
            Rows::Live(live) => live.with_dependent_mut(|_, Running { frame, root }| {
                let mut row = Vec::new();
                while count < limit && root.next(&cx, frame)? {
                    output(frame, &mut row);
                    sink(&row, &cx)?;
                    count += 1;
                }
                Ok::<_, tarn_types::Error>(())
            })?,
        }
        if count == limit {
            self.rows = rows;
        }
        Ok(count)
    }

    /// The id of the row of `table` that the last fetched row came from. `None` if it came from another partition.
    pub fn current_row(&self, table: Oid) -> Result<Option<RowId>> {
        let relation = self.catalog.relation(table)?;
        let family: Vec<Oid> = std::iter::successors(Some(relation), |member| {
            self.catalog.find_relation(member.partition_of.as_ref()?.parent)
        })
        .map(|member| member.oid)
        .collect();
        let mut positions = self.plan.positions.iter().filter(|position| family.contains(&position.table));
        let (Some(position), None) = (positions.next(), positions.next()) else {
            bail!(INVALID_CURSOR_STATE, "cursor is not a simply updatable scan of table \"{}\"", relation.name);
        };
        let Rows::Live(live) = &self.rows else { bail!(INVALID_CURSOR_STATE, "cursor is not positioned on a row") };
        let place =
            live.with_dependent(|_, running| running.frame.place(Some(position.row_id), Some(position.table_oid)));
        Ok(place.filter(|place| place.0 == table).map(|place| place.1))
    }
}

/// Plans a statement again for its parameters' values, if they could let it use an index that it otherwise cannot, or
/// the columnar engine.
pub fn specialize(cx: &Context, plan: Rc<Plan>, parameters: &[Value]) -> Result<Rc<Plan>> {
    /// A statement that has been small this many times in a row is taken to stay so.
    const MAX_SMALL_RUNS: u32 = 20;
    let is_worthwhile = plan.prefers_constants || plan.small_runs.get() < MAX_SMALL_RUNS;
    let Some(mut query) = plan.generic.as_ref().filter(|_| is_worthwhile).cloned() else { return Ok(plan) };
    query.tree.walk_exprs(|expr| {
        if let Expr::Param(index, ty) = *expr {
            *expr = Expr::Const(Constant { value: parameters[index as usize].clone(), ty });
        }
    });
    let special = planner::plan(cx, query)?;
    plan.small_runs.set(if special.is_offloaded { 0 } else { plan.small_runs.get().saturating_add(1) });
    Ok(Rc::new(special))
}

/// Runs a plan, and returns whether it gave a row, and the changes that are still to settle.
pub fn run_unsettled(cx: &Context, plan: &Plan, parameters: Vec<Value>, view: View) -> Result<(bool, Changes)> {
    let changes = Running::new(Frame::new(plan, parameters, view, None)).complete(cx, |_| Ok(()))?;
    Ok((plan.returns_rows && changes.rows > 0, changes))
}

/// Runs a plan for EXPLAIN ANALYZE.
pub fn run_metered(cx: &Context, plan: &Plan, parameters: Vec<Value>) -> Result<Meters> {
    let (meters, mut frame) = (Meters::default(), Frame::new(plan, parameters, cx.transaction.view()?, None));
    frame.meters = Some(meters.clone());
    Running::new(frame).complete(cx, |_| Ok(()))?.settle(cx)?;
    Ok(meters)
}
