//! Puts a plan's operators into words.

use std::sync::atomic::{AtomicU64, Ordering};

use foldhash::HashMap;
use tarn_sql::catalog::{IndexKey, Relation};
use tarn_sql::deparse;
use tarn_sql::expr::{Expr, Slot};
use tarn_sql::plan::{IndexPath, JoinOutput, Node, Op, Path, Plan, Probe, RowSlots, Scan};
use tarn_sql::query::{Command, SetOperator, SortKey};
use tarn_types::{Result, quote_identifier};

use crate::analytics::{ScanReport, SpreadReport};
use crate::context::{Context, check_stack};
use crate::operators::{Meters, Reading};

#[derive(Default)]
pub struct Step {
    pub kind: &'static str,
    /// The first line of the text form.
    pub heading: String,
    /// What the heading says, for JSON.
    pub names: Vec<(&'static str, String)>,
    pub details: Vec<(&'static str, String)>,
    /// For a subplan or a CTE.
    pub label: Option<String>,
    pub rows: f64,
    pub cost: f64,
    pub reading: Option<Reading>,
    pub inputs: Vec<Step>,
}

struct Describer<'a> {
    cx: &'a Context<'a>,
    plan: &'a Plan,
    meters: Option<&'a Meters>,
    /// Filled from the leaves up.
    slot_names: HashMap<Slot, String>,
    is_qualified: bool,
}

pub fn plan(cx: &Context, plan: &Plan, meters: Option<&Meters>) -> Result<Step> {
    fn leaves(node: &Node) -> usize {
        node.inputs().into_iter().map(leaves).sum::<usize>().max(1)
    }
    let is_qualified = leaves(&plan.root) + plan.subplans.len() > 1;
    let mut describer = Describer { cx, plan, meters, slot_names: HashMap::default(), is_qualified };
    let mut root = describer.step(&plan.root)?;
    let ctes = plan.ctes.iter().map(|cte| (format!("CTE {}", cte.name), &cte.root));
    let subplans = plan.subplans.iter().zip(1..).map(|(subplan, number)| (format!("SubPlan {number}"), &subplan.root));
    for (label, node) in ctes.chain(subplans) {
        root.inputs.push(Step { label: Some(label), ..describer.step(node)? });
    }
    Ok(root)
}

impl Describer<'_> {
    fn show(&self, expr: &Expr) -> String {
        deparse::expression(self.cx, expr, None, &|slot| {
            self.slot_names.get(&slot).cloned().unwrap_or_else(|| "?column?".into())
        })
    }

    fn list<'e>(&self, exprs: impl Iterator<Item = &'e Expr>) -> String {
        exprs.map(|expr| self.show(expr)).collect::<Vec<_>>().join(", ")
    }

    fn sort_keys(&self, keys: &[SortKey]) -> String {
        let order = |key: &SortKey| {
            ["", " NULLS FIRST", " DESC NULLS LAST", " DESC"]
                [2 * usize::from(key.descending) + usize::from(key.nulls_first)]
        };
        keys.iter().map(|key| self.show(&key.expr) + order(key)).collect::<Vec<_>>().join(", ")
    }

    fn name(&mut self, slot: Slot, source: &str, column: &str) {
        let qualifier = if self.is_qualified { format!("{}.", quote_identifier(source)) } else { String::new() };
        self.slot_names.insert(slot, format!("{qualifier}{}", quote_identifier(column)));
    }

    fn name_row(&mut self, alias: &str, row: &RowSlots) {
        row.columns.iter().for_each(|(attribute, slot)| self.name(*slot, alias, &row.table.column(*attribute).name));
        for (slot, name) in [(row.row_id, "ctid"), (row.table_oid, "tableoid")] {
            slot.into_iter().for_each(|slot| self.name(slot, alias, name));
        }
    }

    fn step(&mut self, node: &Node) -> Result<Step> {
        check_stack()?;
        let mut inputs = node.inputs().into_iter().map(|input| self.step(input)).collect::<Result<Vec<_>>>()?;
        if let Op::Project { items, .. } | Op::Expand { items, .. } = &*node.op {
            items.iter().for_each(|item| drop(self.slot_names.insert(item.slot, self.show(&item.expr))));
        }
        let mut step = match &*node.op {
            Op::Project { .. } | Op::Prune { .. } => return Ok(inputs.remove(0)),
            Op::Filter { condition, .. } => {
                // Among the engine's details, it would seem to be the engine's work.
                if inputs[0].kind == "Columnar" {
                    inputs = vec![Step { kind: "Result", heading: "Result".into(), inputs, ..Step::default() }];
                }
                inputs[0].details.push(("Filter", self.show(condition)));
                inputs.remove(0)
            }
            Op::Scan(scan) => self.scan(scan),
            op => Step { inputs, ..self.operator(op) },
        };
        let fetches = self.meters.map(|meters| meters.fetches(node).get()).filter(|rows| *rows > 0);
        step.details.extend(fetches.map(|rows| ("Rows Fetched", rows.to_string())));
        step.details
            .extend(self.meters.and_then(|meters| meters.scan(node)).iter().flat_map(|report| scan_details(report)));
        Ok(Step { rows: node.rows, cost: node.cost, reading: self.meters.map(|meters| meters.reading(node)), ..step })
    }

    fn operator(&mut self, op: &Op) -> Step {
        let plain = |kind: &'static str| Step { kind, heading: kind.into(), ..Step::default() };
        let on = |kind: &'static str, what, name: &str| Step {
            heading: format!("{kind} on {}", quote_identifier(name)),
            names: vec![(what, name.into())],
            ..plain(kind)
        };
        let join = |kind, method: &str, side: &str, details| {
            let heading = if side == "Inner" { String::from(kind) } else { format!("{method} {side} Join") };
            Step { heading, names: vec![("Join Type", side.into())], details, ..plain(kind) }
        };
        match op {
            Op::Values { slots, .. } if slots.is_empty() => plain("Result"),
            Op::Values { slots, .. } => {
                slots
                    .iter()
                    .zip(1..)
                    .for_each(|(slot, number)| self.name(*slot, "*VALUES*", &format!("column{number}")));
                on("Values Scan", "Alias", "*VALUES*")
            }
            Op::Functions { name, columns, .. } => {
                columns.iter().for_each(|column| self.name(column.slot, name, &column.name));
                on("Function Scan", "Alias", name)
            }
            Op::Cte { index, .. } => on("CTE Scan", "CTE Name", &self.plan.ctes[*index].name),
            Op::Working { .. } => plain("WorkTable Scan"),
            Op::Transition { .. } => plain("Named Tuplestore Scan"),
            Op::Expand { .. } => plain("ProjectSet"),
            Op::NestedLoop { condition, keep_outer, .. } => {
                let details = condition.iter().map(|condition| ("Join Filter", self.show(condition))).collect();
                join("Nested Loop", "Nested Loop", if *keep_outer { "Left" } else { "Inner" }, details)
            }
            Op::HashJoin(plan) => {
                let kept = usize::from(plan.probe.keep) + 2 * usize::from(plan.build.keep);
                let side = match plan.output {
                    JoinOutput::Pairs => ["Inner", "Left", "Right", "Full"][kept],
                    JoinOutput::Matched => "Semi",
                    JoinOutput::Unmatched => "Anti",
                };
                let keys = plan
                    .probe
                    .keys
                    .iter()
                    .zip(&plan.build.keys)
                    .map(|(left, right)| format!("({} = {})", self.show(left), self.show(right)));
                let keys = conjunction(keys.collect()).map(|keys| ("Hash Cond", keys));
                let details = keys
                    .into_iter()
                    .chain(plan.condition.iter().map(|condition| ("Join Filter", self.show(condition))))
                    .collect();
                if plan.probe.keys.is_empty() {
                    join("Nested Loop", "Nested Loop", side, details)
                } else {
                    join("Hash Join", "Hash", side, details)
                }
            }
            Op::Sort { keys, presorted, .. } => Step {
                details: vec![("Sort Key", self.sort_keys(keys))],
                ..plain(if *presorted > 0 { "Incremental Sort" } else { "Sort" })
            },
            Op::Unique { .. } => plain("Unique"),
            Op::Aggregate { grouping, .. } => {
                grouping.keys.iter().for_each(|key| drop(self.slot_names.insert(key.slot, self.show(&key.expr))));
                self.name_calls(&grouping.aggregates);
                let sets = grouping.sets.iter().filter(|set| !set.is_empty());
                let details: Vec<_> =
                    sets.map(|set| ("Group Key", self.list(set.iter().map(|key| &grouping.keys[*key].expr)))).collect();
                Step {
                    heading: if details.is_empty() { "Aggregate" } else { "HashAggregate" }.into(),
                    details,
                    ..plain("Aggregate")
                }
            }
            Op::Window { window, .. } => {
                self.name_calls(&window.calls);
                plain("WindowAgg")
            }
            Op::Limit { .. } => plain("Limit"),
            Op::Append { .. } => plain("Append"),
            Op::SetOperation { operator, all, .. } => {
                let command = if *operator == SetOperator::Intersect { "Intersect" } else { "Except" }.to_owned()
                    + if *all { " All" } else { "" };
                Step { heading: format!("SetOp {command}"), names: vec![("Command", command)], ..plain("SetOp") }
            }
            Op::Recursive { .. } => plain("Recursive Union"),
            Op::Lock { .. } => plain("LockRows"),
            Op::Modify(plan) => {
                let verb = match plan.command {
                    Command::Insert => "Insert",
                    Command::Update => "Update",
                    Command::Delete => "Delete",
                    Command::Merge | Command::Select => "Merge",
                };
                let mut step = on(verb, "Relation Name", &plan.target.table.name);
                step.names.push(("Operation", verb.into()));
                Step { kind: "ModifyTable", ..step }
            }
            Op::Columnar { input, .. } => {
                let was_declined = self.meters.is_some_and(|meters| meters.was_declined(input));
                let engine = if was_declined { "row executor, as DataFusion declined" } else { "DataFusion" };
                let mut details = vec![("Engine", engine.into())];
                details
                    .extend(self.meters.iter().flat_map(|meters| spread_details(&meters.spread_report(input).lock())));
                Step { details, ..plain("Columnar") }
            }
            Op::Feed { .. } => Step { details: vec![("Engine", "row executor".into())], ..plain("Rows") },
            Op::Scan(_) | Op::Filter { .. } | Op::Project { .. } | Op::Prune { .. } => {
                unreachable!("`step` describes these")
            }
        }
    }

    fn name_calls(&mut self, calls: &[tarn_sql::query::Aggregate]) {
        for call in calls {
            let (name, arguments) =
                (call.call.builtin().map_or("", |function| &function.0.name), self.list(call.call.args.iter()));
            self.slot_names.insert(
                call.slot,
                format!("{name}({})", if arguments.is_empty() && name == "count" { "*" } else { &arguments }),
            );
        }
    }

    fn scan(&mut self, scan: &Scan) -> Step {
        self.name_row(&scan.alias, &scan.row);
        self.path(scan, &scan.path, false)
    }

    fn path(&self, scan: &Scan, path: &Path, is_part: bool) -> Step {
        let (table, inputs) = (&*scan.row.table, path.parts().iter().map(|part| self.path(scan, part, true)).collect());
        let (kind, condition) = match path {
            Path::Union(_) => (if is_part { "BitmapOr" } else { "Bitmap Heap Scan" }, None),
            Path::Intersection(_) => ("BitmapAnd", None),
            Path::Ranked(path) => ("Index Scan", Some(("Order By", self.show(&path.key)))),
            Path::All => ("Seq Scan", None),
            Path::RowId(probe) => ("Tid Scan", Some(("TID Cond", self.probe("ctid", probe)))),
            Path::Lookup(attribute, probe) => {
                ("Catalog Lookup", Some(("Index Cond", self.probe(&table.column(*attribute).name, probe))))
            }
            Path::Index(path) => (
                if is_part { "Bitmap Index Scan" } else { "Index Scan" },
                self.index_condition(table, path).map(|text| ("Index Cond", text)),
            ),
            Path::Match(path) => {
                let key = self.key(table, &table.indexes[path.index].keys[path.column]);
                let operands: Vec<_> = path.operands.iter().map(|operand| self.show(operand)).collect();
                (
                    "Bitmap Index Scan",
                    Some(("Index Cond", format!("({key} {} {})", path.operator, operands.join(" within ")))),
                )
            }
        };
        let mut step =
            Step { kind, heading: kind.into(), details: condition.into_iter().collect(), inputs, ..Step::default() };
        if let Path::Ranked(ranked) = path {
            step.details.extend(ranked.matching.iter().flat_map(|matching| self.path(scan, matching, true).details));
        }
        if matches!(path, Path::Index(path) if path.backward) {
            step.heading += " Backward";
        }
        if let Some(name) = path.index().map(|index| &table.indexes[index].name) {
            step.heading += &format!(" using {}", quote_identifier(name));
            step.names.push(("Index Name", name.to_string()));
        }
        step.heading += &format!(" on {}", quote_identifier(&table.name));
        if scan.alias != table.name {
            step.heading += &format!(" {}", quote_identifier(&scan.alias));
        }
        step.names.extend([("Relation Name", table.name.to_string()), ("Alias", scan.alias.to_string())]);
        step
    }

    fn key(&self, table: &Relation, key: &IndexKey) -> String {
        deparse::expression(self.cx, &key.expr, Some(table), &|_| String::new())
    }

    fn probe(&self, key: &str, probe: &Probe) -> String {
        match probe {
            Probe::Value(value) => format!("({key} = {})", self.show(value)),
            Probe::Null => format!("({key} IS NULL)"),
            Probe::Array(array) => format!("({key} = ANY ({}))", self.show(array)),
            Probe::Subplan(index) => format!("({key} = ANY (SubPlan {}))", index + 1),
        }
    }

    fn index_condition(&self, table: &Relation, path: &IndexPath) -> Option<String> {
        let keys = &table.indexes[path.index].keys;
        let mut terms: Vec<String> =
            keys.iter().zip(&path.equal).map(|(key, probe)| self.probe(&self.key(table, key), probe)).collect();
        for (operator, bound) in [(">", &path.lower), ("<", &path.upper)] {
            terms.extend(bound.iter().map(|(value, inclusive)| {
                format!(
                    "({} {operator}{} {})",
                    self.key(table, &keys[path.equal.len()]),
                    if *inclusive { "=" } else { "" },
                    self.show(value)
                )
            }));
        }
        conjunction(terms)
    }
}

fn scan_details(report: &ScanReport) -> [(&'static str, String); 5] {
    let read = |counter: &AtomicU64| counter.load(Ordering::Relaxed);
    let pruning = |all, pruned| format!("read={} pruned={}", read(all) - read(pruned), read(pruned));
    [
        ("Parquet Files", pruning(&report.files, &report.files_pruned)),
        ("Row Groups", pruning(&report.groups, &report.groups_pruned)),
        ("Fresh Rows", read(&report.fresh_rows).to_string()),
        ("Column Cache", format!("hits={} misses={}", read(&report.cache_hits), read(&report.cache_misses))),
        ("Bucket Requests", read(&report.bucket_requests).to_string()),
    ]
}

fn spread_details(report: &SpreadReport) -> Vec<(&'static str, String)> {
    let SpreadReport { nodes, broadcasts, shuffles, sent_bytes, retries } = report;
    let scanned: Vec<_> = nodes.iter().map(|(address, rows)| format!("{address}={rows}")).collect();
    let shared = [
        ("Nodes", nodes.len().to_string()),
        ("Rows Scanned", scanned.join(" ")),
        ("Exchanges", format!("broadcasts={broadcasts} shuffles={shuffles} bytes={sent_bytes}")),
    ];
    let retried = (*retries > 0).then(|| ("Retries", retries.to_string()));
    shared.into_iter().filter(|_| !nodes.is_empty()).chain(retried).collect()
}

fn conjunction(mut terms: Vec<String>) -> Option<String> {
    if terms.len() > 1 { Some(format!("({})", terms.join(" AND "))) } else { terms.pop() }
}
