//! Makes a job from part of a plan, computing on the statement's own fiber whatever needs its session.

use tarn_sql::expr::{Call, Callee, Constant, Expr, Slot};
use tarn_sql::plan::{HashJoin, JoinSide, Node, Op, Scan, is_fixed};
use tarn_sql::query::{Aggregate, Computed, Grouping, SortKey};
use tarn_types::{Comparison, Result, Type, TypeCatalog, Value, oid};

use super::{Feed, Job, Join, JoinInput, Rows, Step, Table, TableColumn, Work};
use crate::context::{Context, check};
use crate::eval::{Frame, eval, subplan_set};
use crate::spill::row_bytes;
use crate::{operators, store};

/// The share of a query's memory that the rows fed to it may take.
const FED_SHARE: usize = 4;

/// `None` if the rows to feed it turn out too many.
pub(super) fn job<'p>(
    root: &'p Node,
    outputs: &[Slot],
    memory_bytes: usize,
    cx: &Context,
    frame: &mut Frame<'p>,
) -> Result<Option<Job>> {
    let report = frame.meters.as_ref().map(|meters| meters.spread_report(root));
    let room_bytes = Some(memory_bytes / FED_SHARE);
    let mut preparer = Preparer { cx, frame, tables: Vec::new(), feeds: Vec::new(), room_bytes };
    let root = preparer.step(root)?;
    Ok(preparer.room_bytes.map(|_| Job {
        share: cx.transaction.database().share(),
        database: cx.transaction.database().id(),
        root,
        outputs: outputs.to_vec(),
        tables: preparer.tables,
        feeds: preparer.feeds,
        catalog: (*cx.catalog).clone(),
        formats: cx.session.formats(),
        transaction_timestamp: cx.session.transaction_timestamp(),
        memory_bytes,
        temp_dir: cx.session.node().temp_dir().to_owned(),
        spreading: cx.session.spreading(),
        report,
    }))
}

struct Preparer<'a, 'p> {
    cx: &'a Context<'a>,
    frame: &'a mut Frame<'p>,
    tables: Vec<Table>,
    feeds: Vec<Feed>,
    /// `None` once it has run out.
    room_bytes: Option<usize>,
}

impl<'p> Preparer<'_, 'p> {
    fn step(&mut self, node: &'p Node) -> Result<Step> {
        let work = match &*node.op {
            Op::Scan(scan) => self.scan(scan, node, &[])?,
            Op::Filter { input, condition } => match &*input.op {
                Op::Scan(scan) => {
                    let mut conditions = Vec::new();
                    self.expr(condition)?.into_conjuncts(&mut conditions);
                    self.scan(scan, node, &conditions)?
                }
                _ => Work::Filter { input: self.step(input)?, condition: self.expr(condition)? },
            },
            Op::Prune { input, partition, tests } => {
                match operators::may_pass(partition, tests, self.cx, self.frame)? {
                    true => return self.step(input),
                    false => Work::Append(Vec::new()),
                }
            }
            Op::Project { input, items } => Work::Project { input: self.step(input)?, items: self.items(items)? },
            Op::HashJoin(join) => Work::Join(self.join(join)?),
            Op::Aggregate { input, grouping, .. } => {
                let rows = node.rows / grouping.sets.len() as f64;
                let sets = grouping.sets.iter().map(|set| self.grouping_set(input, grouping, set, rows));
                Work::Append(sets.collect::<Result<_>>()?)
            }
            Op::Sort { input, keys, bound, .. } => {
                let counts = bound.iter().map(|count| self.count(Some(count))).collect::<Result<Vec<_>>>()?;
                let keys = self.sort_keys(keys)?;
                let first = counts.into_iter().reduce(|a, b| a?.checked_add(b?)).flatten();
                Work::Sort { input: self.step(input)?, keys, first }
            }
            Op::Limit { input, offset, limit, .. } => Work::Limit {
                skip: self.count(offset.as_ref())?.unwrap_or(0),
                count: self.count(limit.as_ref())?,
                input: self.step(input)?,
            },
            Op::Append { inputs } => Work::Append(inputs.iter().map(|input| self.step(input)).collect::<Result<_>>()?),
            Op::Feed { input, slots } => {
                let rows = self.feed(input, slots)?;
                self.feeds.push(Feed { slots: slots.clone(), rows });
                Work::Feed(self.feeds.len() - 1)
            }
            _ => unreachable!("the planner offloads only what the engine has"),
        };
        let meter = self.frame.meters.as_ref().map(|meters| meters.row_counter(node));
        Ok(Step { work: Box::new(work), rows: node.rows, meter })
    }

    /// `shown` is the node that stands for the scan in EXPLAIN.
    fn scan(&mut self, scan: &Scan, shown: &Node, conditions: &[Expr]) -> Result<Work> {
        let table = &*scan.row.table;
        store::require_readable(self.cx, self.frame.view(), table)?;
        let columns = scan.row.columns.iter().map(|&(attribute, slot)| {
            let (catalog, column) = (&*self.cx.catalog, table.column(attribute));
            TableColumn { slot, ty: catalog.base_type(column.ty), layout: store::column_layout(catalog, column) }
        });
        let report = self.frame.meters.as_ref().map(|meters| meters.scan_report(shown)).unwrap_or_default();
        self.tables.push(Table { storage: table.storage, columns: columns.collect(), row_id: scan.row.row_id, report });
        let mut conditions = conditions.to_vec();
        let Some(slot) = scan.row.table_oid else { return Ok(Work::Scan { table: self.tables.len() - 1, conditions }) };
        let own = Expr::constant(table.oid, oid::OID);
        conditions.iter_mut().for_each(|condition| replace_column(condition, slot, &own));
        let work = Box::new(Work::Scan { table: self.tables.len() - 1, conditions });
        Ok(Work::Project {
            input: Step { work, rows: shown.rows, meter: None },
            items: vec![Computed { slot, expr: own }],
        })
    }

    fn join(&mut self, join: &'p HashJoin) -> Result<Join> {
        let mut input = |side: &'p JoinSide| -> Result<JoinInput> {
            Ok(JoinInput { step: self.step(&side.input)?, keys: self.exprs(&side.keys)?, keep: side.keep })
        };
        let (left, right) = (input(&join.probe)?, input(&join.build)?);
        let condition = join.condition.as_ref().map(|condition| self.expr(condition)).transpose()?;
        Ok(Join { left, right, condition, output: join.output })
    }

    /// Each set reads the input again. The keys that it omits are missing from its rows, and so NULL.
    fn grouping_set(&mut self, input: &'p Node, grouping: &Grouping, set: &[usize], rows: f64) -> Result<Step> {
        let keys = grouping.keys.iter().enumerate().filter(|(number, _)| set.contains(number));
        let keys = self.items(&keys.map(|(_, key)| key.clone()).collect::<Vec<_>>())?;
        let aggregates =
            grouping.aggregates.iter().map(|aggregate| self.aggregate(aggregate)).collect::<Result<_>>()?;
        let input =
            Step { work: Box::new(Work::Aggregate { input: self.step(input)?, keys, aggregates }), rows, meter: None };
        let mask = |(slot, asked): &(Slot, Vec<usize>)| Computed {
            slot: *slot,
            expr: Expr::integer(asked.iter().fold(0, |mask, key| mask << 1 | i32::from(!set.contains(key)))),
        };
        let work = Box::new(Work::Project { input, items: grouping.masks.iter().map(mask).collect() });
        Ok(Step { work, rows, meter: None })
    }

    fn sort_keys(&mut self, keys: &[SortKey]) -> Result<Vec<SortKey>> {
        keys.iter().map(|key| Ok(SortKey { expr: self.expr(&key.expr)?, ..*key })).collect()
    }

    fn aggregate(&mut self, aggregate: &Aggregate) -> Result<Aggregate> {
        Ok(Aggregate {
            call: Call { args: self.exprs(&aggregate.call.args)?, ..aggregate.call.clone() },
            filter: aggregate.filter.as_ref().map(|filter| self.expr(filter)).transpose()?,
            order_by: self.sort_keys(&aggregate.order_by)?,
            ..aggregate.clone()
        })
    }

    fn feed(&mut self, input: &'p Node, slots: &[Slot]) -> Result<Rows> {
        let (mut operator, mut rows) = (operators::build(input, self.frame), Rows::default());
        operator.start(self.cx, self.frame)?;
        while let Some(room_bytes) = self.room_bytes
            && operator.next(self.cx, self.frame)?
        {
            check()?;
            self.frame.save(slots, &mut rows.values);
            self.room_bytes = room_bytes.checked_sub(row_bytes(&rows.values[rows.count * slots.len()..]));
            rows.count += 1;
        }
        Ok(rows)
    }

    fn count(&mut self, expr: Option<&Expr>) -> Result<Option<usize>> {
        let value = expr.map_or(Ok(Value::Null), |expr| eval(expr, self.cx, self.frame))?;
        let count = value.non_null().map(|count| usize::try_from(count.as_int())).transpose();
        // The row executor then takes over, and says which count it is.
        count.map_err(|_| err!(DATA_EXCEPTION, "a count of rows must not be negative"))
    }

    fn items(&mut self, items: &[Computed]) -> Result<Vec<Computed>> {
        items.iter().map(|item| Ok(Computed { slot: item.slot, expr: self.expr(&item.expr)? })).collect()
    }

    fn exprs(&mut self, exprs: &[Expr]) -> Result<Vec<Expr>> {
        exprs.iter().map(|expr| self.expr(expr)).collect()
    }

    fn expr(&mut self, expr: &Expr) -> Result<Expr> {
        let mut expr = expr.clone();
        self.settle(&mut expr).map(|()| expr)
    }

    /// Replaces whatever is the same for every row by its value.
    fn settle(&mut self, expr: &mut Expr) -> Result<()> {
        if is_fixed(expr, &self.frame.plan().subplans) {
            *expr = Expr::Const(Constant { value: eval(expr, self.cx, self.frame)?, ty: expr.ty() });
            return Ok(());
        }
        expr.try_each_child(|child| self.settle(child))?;
        if let Expr::Subplan { index, args, .. } = expr {
            let sought = args.remove(0);
            let values = Value::array(subplan_set(*index, self.cx, self.frame)?);
            let values = Expr::constant(values, self.cx.array_type(sought.ty().oid).unwrap_or(oid::ANYARRAY));
            // Any equality of values will do, as a subplan is hashed only by one.
            let is_equality = |function: &&tarn_types::Function| function.comparison == Some(Comparison::Equal);
            let equal = tarn_sql::builtin::registry().named("=").find(is_equality).expect("there is an equality");
            let call = Call::new(
                Callee::Builtin(tarn_sql::builtin::Builtin(equal)),
                vec![sought, values],
                Type::of(oid::BOOL),
            );
            *expr = Expr::Quantified { call: Box::new(call), all: false };
        }
        Ok(())
    }
}

fn replace_column(expr: &mut Expr, slot: Slot, value: &Expr) {
    match expr {
        Expr::Column(found, _) if *found == slot => *expr = value.clone(),
        _ => expr.each_child_mut(&mut |child| replace_column(child, slot, value)),
    }
}
