//! Paths through search indexes: bitmaps of rows that meet before any row is fetched, and rankings within them.

use tarn_types::oid;

use super::Planner;
use super::access::{Candidate, Wanted};
use super::restriction::{Limit, Restriction};
use crate::catalog::{Items, Structure};
use crate::expr::Expr;
use crate::plan::{Matching, Path, Ranked, Score, SlotSet};

/// The share of the rows that a search index is taken to find.
const MATCH_SELECTIVITY: f64 = 0.005;
/// An entry of an ordered index costs so much less than a row that it may read this many for each row that it could save.
const ENTRIES_PER_ROW: f64 = 10.0;
/// So many cost less than opening a search index does.
const FEW_ENTRIES: f64 = 100.0;
/// Without another bitmap, one from an ordered index is worth making for a ranking if it has no more of the rows than
/// this. A ranking has no need to pass over many rows otherwise.
const RANKED_SELECTIVITY: f64 = 0.02;

/// A column of a search index.
pub(super) struct Searchable {
    pub index: usize,
    pub column: usize,
    /// Over the table's slots.
    pub key: Expr,
    pub structure: Structure,
}

impl Searchable {
    fn matching(&self, restriction: &Restriction) -> Option<Matching> {
        let Limit::Holds(operator, operands) = &restriction.limit else { return None };
        (self.key == *restriction.key && self.structure.serves(operator)).then(|| Matching {
            index: self.index,
            column: self.column,
            operator: operator.clone(),
            operands: operands.clone(),
        })
    }
}

/// The paths with the least shares come first, since the rest are skipped once few rows are left.
fn intersection(mut parts: Vec<(Path, f64)>) -> Option<Path> {
    parts.sort_by(|a, b| a.1.total_cmp(&b.1));
    let mut paths: Vec<Path> = parts.into_iter().map(|(path, _)| path).collect();
    if paths.len() > 1 { Some(Path::Intersection(paths)) } else { paths.pop() }
}

impl Planner<'_> {
    /// `others` are the paths through other indexes, each with the share of the rows that it finds.
    pub(super) fn searches(
        &self,
        columns: &[Searchable],
        restrictions: &[Restriction],
        (mut others, table_rows): (Vec<(Path, f64)>, f64),
        wanted: Option<&Wanted>,
        own: &SlotSet,
    ) -> Vec<Candidate> {
        let served = restrictions.iter().filter_map(|limit| columns.iter().find_map(|column| column.matching(limit)));
        let mut matches: Vec<Matching> = served.collect();
        let least =
            others.iter().map(|other| other.1).fold(if matches.is_empty() { 1.0 } else { MATCH_SELECTIVITY }, f64::min);
        let most = if matches.is_empty() { RANKED_SELECTIVITY } else { 1.0 };
        others.retain(|(_, share)| *share <= most.min(least * ENTRIES_PER_ROW) || share * table_rows <= FEW_ENTRIES);
        let parts = |matches: &[Matching]| {
            let own = matches.iter().map(|path| (Path::Match(path.clone()), MATCH_SELECTIVITY));
            own.chain(others.iter().cloned()).collect::<Vec<_>>()
        };
        // Each further bitmap is taken to halve the rows, whatever it would do alone.
        let count = matches.len() + others.len();
        let fraction = if count == 0 { 1.0 } else { least * 0.5_f64.powi(count as i32 - 1) };
        let mut found = Vec::new();
        if let Some(path) = intersection(parts(&matches)).filter(|_| !matches.is_empty()) {
            found.push(Candidate { fraction, ..Candidate::new(path, Vec::new()) });
        }
        if let Some(mut ranked) =
            wanted.and_then(|wanted| columns.iter().find_map(|column| self.ranked(column, wanted, own)))
        {
            if ranked.score != Score::Distance {
                let is_own = |path: &Matching| (path.index, path.column) == (ranked.index, ranked.column);
                let Some(matching) = matches.iter().position(is_own).map(|position| matches.remove(position)) else {
                    return found;
                };
                ranked.operands.insert(0, matching.operands[0].clone());
                ranked.matching = Some(Path::Match(matching));
            }
            ranked.within = intersection(parts(&matches));
            found.push(Candidate {
                fraction,
                is_ordered: true,
                ..Candidate::new(Path::Ranked(Box::new(ranked)), Vec::new())
            });
        }
        found
    }

    fn ranked(&self, column: &Searchable, wanted: &Wanted, own: &SlotSet) -> Option<Ranked> {
        let ([sort], Some(joined)) = (&wanted.keys[..], &wanted.ranks_among) else { return None };
        let Expr::Call(call) = sort.expr.unlabelled() else { return None };
        let (function, is_text) = (call.builtin()?, column.structure == Structure::Lists(Items::Lexemes));
        let (score, key, operands) = match (function.name.as_str(), &call.args[..]) {
            (name, [left, right])
                if Some(name) == column.structure.distance() && !sort.descending && !sort.nulls_first =>
            {
                let (key, operand, _) = self.sides(left, right, own)?;
                (Score::Distance, key, std::slice::from_ref(operand))
            }
            (name @ ("ts_rank" | "bm25"), [key, rest @ ..])
                if is_text && sort.descending && function.args[0] == oid::TSVECTOR =>
            {
                (if name == "bm25" { Score::Bm25 } else { Score::TsRank }, key.unlabelled(), rest)
            }
            _ => return None,
        };
        let is_usable =
            *key == column.key && !self.reads_all(operands.iter()).intersects(joined) && !self.is_volatile(&sort.expr);
        is_usable.then(|| Ranked {
            index: column.index,
            column: column.column,
            key: sort.expr.clone(),
            score,
            operands: operands.to_vec(),
            matching: None,
            within: None,
            is_approximate: matches!(column.structure, Structure::Vectors(_)),
        })
    }
}
