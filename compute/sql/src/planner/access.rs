//! Chooses how to read one table: all of it, or through an index.

use tarn_types::Result;

use super::offload::COLUMNAR_SHARE;
use super::properties::{conjuncts, provided_by};
use super::query::{project, sort_cost};
use super::restriction::{Limit, Restriction, over_slots};
use super::search::Searchable;
use super::source::Scanned;
use super::{Executor, Planner};
use crate::catalog::{Index, RelationKind};
use crate::expr::Expr;
use crate::plan::{IndexPath, Node, Op, Path, Probe, RowSlots, Scan, SlotSet};
use crate::query::{Computed, SortKey, Source};

/// Finding a place in an index, and fetching a row by its id, against 1 for the next row of a scan.
const SEEK_COST: f64 = 4.0;
const FETCH_COST: f64 = 3.0;
/// A small table may grow before its plans are renewed, and a full scan conflicts with every serializable writer.
const LEAST_SCAN_COST: f64 = 50.0;
const DISCOURAGED_COST: f64 = 1e10;

/// An order that would save a sort.
#[derive(Clone)]
pub(super) struct Wanted {
    pub keys: Vec<SortKey>,
    /// How many of the first rows will be read.
    pub rows: f64,
    /// There are no NULLs, so it does not matter where they go.
    pub any_nulls: bool,
    /// A LIMIT that applies directly to the sorted rows of one table.
    pub limit: Option<Expr>,
    /// If only the first rows are wanted, so that a search index may rank them: the slots of all that is being joined.
    pub ranks_among: Option<SlotSet>,
}

impl Wanted {
    /// The cost of getting the wanted rows in order.
    pub fn cost(&self, rows: f64, cost: f64, is_ordered: bool) -> f64 {
        if is_ordered { cost * (self.rows / rows).min(1.0) } else { cost + rows * sort_cost(rows) }
    }
}

pub(super) struct Candidate {
    pub path: Path,
    /// The positions of the conditions that need no further check.
    pub replaces: Vec<usize>,
    /// It finds at most one row.
    pub is_single: bool,
    pub is_ordered: bool,
    /// The share of the rows that it finds, as far as no replaced condition tells.
    pub fraction: f64,
}

impl Candidate {
    pub fn new(path: Path, replaces: Vec<usize>) -> Self {
        Self { path, replaces, is_single: false, is_ordered: false, fraction: 1.0 }
    }
}

impl Planner<'_> {
    /// `whole` computes the source's whole row, if something reads it.
    pub(super) fn scan(
        &mut self,
        source: &Source,
        row: RowSlots,
        whole: Vec<Computed>,
        conditions: &[Expr],
        wanted: Option<&Wanted>,
    ) -> Result<Scanned> {
        let is_forced = self.state.for_columns && self.state.executor == Executor::Columnar && wanted.is_none();
        let mut candidates = match row.table.kind {
            RelationKind::Table if is_forced => Vec::new(),
            _ => self.candidates(source, &row, conditions, wanted)?,
        };
        let (chosen, rows, cost) = match candidates.iter().position(|candidate| candidate.is_single) {
            Some(single) => {
                // One row is in order by anything of its own, though not by what it is joined to.
                let (own, keys) = (provided_by(source), wanted.iter().flat_map(|wanted| &wanted.keys));
                let is_ordered =
                    keys.map(|key| &key.expr).all(|key| self.reads(key).is_subset(&own) && !self.is_volatile(key));
                (Candidate { is_ordered, ..candidates.swap_remove(single) }, 1.0, SEEK_COST + FETCH_COST)
            }
            None => self.cheapest(candidates, &row, conditions, wanted),
        };
        let mut probes = SlotSet::default();
        self.add_path_reads(&chosen.path, &mut probes);
        let is_selective = !chosen.replaces.is_empty() || is_bitmap(&chosen.path);
        let node = Node::new(Op::Scan(Scan { alias: source.name.clone(), row, path: chosen.path }), rows, cost);
        let rest = conditions.iter().enumerate().filter(|(position, _)| !chosen.replaces.contains(position));
        let node = self.filter(project(node, whole), rest.map(|(_, condition)| condition.clone()).collect());
        Ok(Scanned { node, is_ordered: chosen.is_ordered && wanted.is_some(), probes, is_selective })
    }

    fn candidates(
        &mut self,
        source: &Source,
        row: &RowSlots,
        conditions: &[Expr],
        wanted: Option<&Wanted>,
    ) -> Result<Vec<Candidate>> {
        let own = provided_by(source);
        let restrictions = self.restrictions(conditions, &own);
        let mut candidates = Vec::new();
        for restriction in &restrictions {
            let (Expr::Column(slot, _), Limit::Equal(probe)) = (restriction.key, &restriction.limit) else { continue };
            let path = match (row.table.kind, row.columns.iter().find(|column| column.1 == *slot)) {
                (RelationKind::System, Some(column)) if !matches!(probe, Probe::Null) => {
                    Path::Lookup(column.0, probe.clone())
                }
                (RelationKind::Table, _) if *slot == source.row_id() => Path::RowId(probe.clone()),
                _ => continue,
            };
            let is_single = matches!(path, Path::RowId(Probe::Value(_)));
            candidates
                .push(Candidate { is_single, ..Candidate::new(path, restriction.replaces.into_iter().collect()) });
        }
        let mut searchable = Vec::new();
        for (position, index) in row.table.indexes.iter().enumerate() {
            if let Some(predicate) = &index.predicate
                && !self.implies(conditions, &self.comparable(predicate, row)?, &own)
            {
                continue;
            }
            let keys = index.keys.iter().map(|key| self.comparable(&key.expr, row)).collect::<Result<Vec<_>>>()?;
            if index.is_for_search(self.catalog) {
                let structure = |(column, key)| {
                    Some(Searchable { index: position, column, key, structure: index.structure(column, self.catalog)? })
                };
                searchable.extend(keys.into_iter().enumerate().filter_map(structure));
            } else {
                candidates.extend(ordered(position, index, &keys, &restrictions, wanted));
            }
        }
        if !candidates.iter().any(|candidate| candidate.is_single) {
            for (position, condition) in conditions.iter().enumerate() {
                if let Expr::Or(branches) = condition
                    && !candidates.iter().any(|candidate| candidate.replaces.contains(&position))
                {
                    candidates.extend(self.union(source, row, branches)?);
                }
            }
            if !searchable.is_empty() {
                let share = |found: &Candidate| (found.path.clone(), self.fraction_read(found, row, conditions));
                let others = candidates
                    .iter()
                    .filter(|found| matches!(found.path, Path::Index(_) | Path::Union(_)))
                    .map(share)
                    .collect();
                let others = (others, self.statistics(&row.table).rows);
                candidates.extend(self.searches(&searchable, &restrictions, others, wanted, &own));
            }
        }
        Ok(candidates)
    }

    /// For an OR, an index for each branch, if each has one.
    fn union(&mut self, source: &Source, row: &RowSlots, branches: &[Expr]) -> Result<Option<Candidate>> {
        let (mut paths, mut fraction) = (Vec::new(), 0.0);
        for branch in branches {
            let mut terms = conjuncts(Some(branch.clone()));
            terms.retain(|term| !matches!(term, Expr::Or(_)));
            let candidates = self.candidates(source, row, &terms, None)?;
            let indexed = candidates
                .into_iter()
                .filter(|candidate| matches!(candidate.path, Path::Index(_)) || is_bitmap(&candidate.path));
            let ranked = indexed.map(|candidate| (self.fraction_read(&candidate, row, &terms), candidate.path));
            let Some((own_fraction, path)) = ranked.min_by(|a, b| a.0.total_cmp(&b.0)) else { return Ok(None) };
            fraction += own_fraction;
            paths.push(path);
        }
        Ok(Some(Candidate { fraction, ..Candidate::new(Path::Union(paths), Vec::new()) }))
    }

    /// The share of the table that a candidate reads.
    fn fraction_read(&mut self, candidate: &Candidate, row: &RowSlots, conditions: &[Expr]) -> f64 {
        let stated = self.selectivity_of_all(candidate.replaces.iter().map(|position| &conditions[*position]));
        let Path::Index(path) = &candidate.path else { return stated * candidate.fraction };
        // Bounds that replace no condition save something too, as does a predicate.
        let limits = path.equal.len() + path.lower.iter().chain(&path.upper).count();
        let predicate = row.table.indexes[path.index].predicate.as_ref();
        stated
            * 0.1f64.powi(limits.saturating_sub(candidate.replaces.len()) as i32)
            * predicate.map_or(1.0, |predicate| self.selectivity(&over_slots(predicate, row)))
    }

    /// What a condition costs for some rows, or for driving the scan.
    fn condition_cost(&self, condition: &Expr, rows: f64, drives_scan: bool) -> f64 {
        let mut cost = if drives_scan { 0.0 } else { 0.2 * rows };
        condition.each(&mut |part| {
            if let Expr::Subplan { index, .. } = part
                && let subplan = &self.state.subplans[*index as usize]
                && let Some(alternative) = subplan.alternative
            {
                cost += if drives_scan { subplan.root.cost } else { subplan.root.cost.min(rows * alternative.cost) };
            }
        });
        cost
    }

    /// An index's expression in the form that conditions have by now.
    pub(super) fn comparable(&self, expr: &Expr, row: &RowSlots) -> Result<Expr> {
        let mut expr = over_slots(expr, row);
        self.fold(&mut expr)?;
        Ok(expr.unlabelled().clone())
    }

    /// Returns the best way to read the table, how many rows it gives, and its cost.
    fn cheapest(
        &mut self,
        mut candidates: Vec<Candidate>,
        row: &RowSlots,
        conditions: &[Expr],
        wanted: Option<&Wanted>,
    ) -> (Candidate, f64, f64) {
        let needs_constants = |index: &Index| index.predicate.is_some() || index.attributes().is_none();
        self.state.prefers_constants |= !conditions.is_empty() && row.table.indexes.iter().any(needs_constants);
        let total = self.statistics(&row.table).rows.max(1.0);
        let result_rows = (total * self.selectivity_of_all(conditions.iter())).max(1.0);
        let penalty = |setting| if self.env.is_on(setting) { 0.0 } else { DISCOURAGED_COST };
        let (scan_penalty, rank_penalty) = (penalty("enable_seqscan"), penalty("enable_indexscan"));
        let index_penalty = rank_penalty.min(penalty("enable_bitmapscan"));
        candidates.insert(0, Candidate::new(Path::All, Vec::new()));
        let costed = candidates.into_iter().map(|candidate| {
            let rows = total * self.fraction_read(&candidate, row, conditions);
            let cost = match &candidate.path {
                Path::All => total.max(LEAST_SCAN_COST) + scan_penalty,
                Path::Lookup(..) => rows,
                Path::Ranked(_) => SEEK_COST + FETCH_COST * rows + rank_penalty,
                _ => SEEK_COST + FETCH_COST * rows + index_penalty,
            };
            let checks = conditions.iter().enumerate();
            let checks: f64 = checks
                .map(|(position, condition)| {
                    self.condition_cost(condition, rows, candidate.replaces.contains(&position))
                })
                .sum();
            let rank =
                wanted.map_or(cost + checks, |wanted| wanted.cost(result_rows, cost + checks, candidate.is_ordered));
            let is_columnar = self.state.for_columns && wanted.is_none() && matches!(candidate.path, Path::All);
            let share = if is_columnar && row.table.kind != RelationKind::System { COLUMNAR_SHARE } else { 1.0 };
            (rank * share, (candidate, rows, cost))
        });
        costed.min_by(|a, b| a.0.total_cmp(&b.0)).expect("a full scan is always possible").1
    }

    pub(super) fn add_path_reads(&self, path: &Path, slots: &mut SlotSet) {
        path.each_expr(&mut |expr| self.add_reads(expr, slots));
    }
}

fn is_bitmap(path: &Path) -> bool {
    matches!(path, Path::Match(_) | Path::Union(_) | Path::Intersection(_))
}

fn ordered(
    position: usize,
    index: &Index,
    keys: &[Expr],
    restrictions: &[Restriction],
    wanted: Option<&Wanted>,
) -> Option<Candidate> {
    let mut path = IndexPath { index: position, equal: Vec::new(), lower: None, upper: None, backward: false };
    let mut replaces = Vec::new();
    for key in keys {
        let on_key = || restrictions.iter().filter(|restriction| restriction.key == key);
        // Several lists would multiply, so only the first is used.
        let has_list = path.equal.iter().any(Probe::is_list);
        let probes = on_key().filter_map(|found| {
            if let Limit::Equal(probe) = &found.limit { Some((probe, found.replaces)) } else { None }
        });
        if let Some((probe, replaced)) =
            probes.filter(|(probe, _)| !(has_list && probe.is_list())).min_by_key(|(probe, _)| probe.is_list())
        {
            path.equal.push(probe.clone());
            replaces.extend(replaced);
            continue;
        }
        for restriction in on_key() {
            let (side, value, inclusive) = match &restriction.limit {
                Limit::Lower(value, inclusive) => (&mut path.lower, value, inclusive),
                Limit::Upper(value, inclusive) => (&mut path.upper, value, inclusive),
                _ => continue,
            };
            if side.is_none() {
                *side = Some((value.clone(), *inclusive));
                replaces.extend(restriction.replaces);
            }
        }
        break;
    }
    let direction = wanted.and_then(|wanted| direction(index, keys, &path.equal, wanted));
    path.backward = direction == Some(true);
    let is_limited =
        !path.equal.is_empty() || path.lower.is_some() || path.upper.is_some() || index.predicate.is_some();
    let is_single = index.unique
        && !index.deferrable
        && path.equal.len() == keys.len()
        && path.equal.iter().all(|probe| matches!(probe, Probe::Value(_)));
    let is_ordered = direction.is_some();
    (is_limited || is_ordered).then(|| Candidate {
        is_single,
        is_ordered,
        ..Candidate::new(Path::Index(path), replaces)
    })
}

/// Whether the index gives the wanted order when read backward (true) or forward (false).
fn direction(index: &Index, keys: &[Expr], equal: &[Probe], wanted: &Wanted) -> Option<bool> {
    let is_fixed = |position: usize| equal.get(position).is_some_and(|probe| !probe.is_list());
    let mut varying = (0..keys.len()).filter(|position| !is_fixed(*position));
    let mut backward = None;
    for sort in &wanted.keys {
        let expr = sort.expr.unlabelled();
        if (0..keys.len()).any(|position| is_fixed(position) && keys[position] == *expr) {
            continue;
        }
        let key = &index.keys[varying.next().filter(|position| keys[*position] == *expr)?];
        let reversed = key.descending != sort.descending;
        if *backward.get_or_insert(reversed) != reversed
            || !wanted.any_nulls && (key.nulls_first != sort.nulls_first) != reversed
        {
            return None;
        }
    }
    Some(backward.unwrap_or(false))
}
