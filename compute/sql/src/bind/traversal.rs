//! SEARCH and CYCLE: columns that a recursive CTE gains, computed from each row and the one it came from.

use arcstr::ArcStr;
use tarn_types::{Error, Result, Type, bail, oid};

use super::expr::anonymous_row;
use super::{Binder, Clause};
use crate::ast::{self, NodeExt};
use crate::expr::{Case, Expr, Field, Row};
use crate::query::*;

impl Binder<'_> {
    /// Binds the clauses, before the CTE's columns are known.
    pub(super) fn traversal(&mut self, node: &ast::CommonTableExpr) -> Result<Traversal> {
        let list = |nodes: &[ast::Node]| ast::names(nodes).into_iter().map(ArcStr::from).collect();
        let search = node.search_clause.as_ref().map(|clause| Search {
            breadth_first: clause.search_breadth_first,
            by: list(&clause.search_col_list),
            sequence: clause.search_seq_column.as_str().into(),
        });
        let Some(clause) = &node.cycle_clause else { return Ok(Traversal { search, cycle: None }) };
        let mut seen = self.expression(clause.cycle_mark_value.required()?, Clause::Default)?;
        let mut unseen = self.expression(clause.cycle_mark_default.required()?, Clause::Default)?;
        self.unify("CYCLE", &mut [&mut seen, &mut unseen])?;
        let (mark, path) = (clause.cycle_mark_column.as_str().into(), clause.cycle_path_column.as_str().into());
        let cycle = Cycle { by: list(&clause.cycle_col_list), mark, seen, unseen, path, goes_on: Expr::boolean(true) };
        Ok(Traversal { search, cycle: Some(cycle) })
    }

    /// The added columns.
    pub(super) fn traversal_columns(&mut self, traversal: &Traversal, own: &[Output]) -> Result<Vec<Output>> {
        let mut added = Vec::new();
        if let Some(search) = &traversal.search {
            positions("search", &search.by, own)?;
            added.push((
                search.sequence.clone(),
                Type::of(if search.breadth_first { oid::RECORD } else { oid::RECORD_ARRAY }),
            ));
        }
        if let Some(cycle) = &traversal.cycle {
            positions("cycle", &cycle.by, own)?;
            added.extend([(cycle.mark.clone(), cycle.seen.ty()), (cycle.path.clone(), Type::of(oid::RECORD_ARRAY))]);
        }
        for (index, (name, _)) in added.iter().enumerate() {
            if own.iter().any(|column| column.name == *name) || added[..index].iter().any(|other| other.0 == *name) {
                bail!(SYNTAX_ERROR, "column name \"{name}\" of SEARCH or CYCLE is already used in the WITH query");
            }
        }
        Ok(added.into_iter().map(|(name, ty)| Output { slot: self.new_slot(), name, ty, origin: None }).collect())
    }

    /// Makes both sides of the CTE's UNION compute the added columns. `own` are its other columns, under their aliases.
    pub(super) fn add_traversal(&mut self, traversal: &mut Traversal, query: &mut Query, own: &[Output]) -> Result<()> {
        let Body::SetOperation(union) = &mut query.body else { return Err(ast::malformed()) };
        let SetOperation { left, right, .. } = &mut **union;
        let (Body::Select(_) | Body::Values(_), Some(step)) = (&left.query.body, right.query.select()) else {
            bail!(SYNTAX_ERROR, "with a SEARCH or CYCLE clause, each side of the UNION must be a SELECT");
        };
        let mut previous = None;
        for item in &step.from {
            item.each_source(&mut |source| {
                if matches!(source.kind, SourceKind::Cte { working: true, .. }) {
                    previous =
                        Some(source.columns[own.len()..].iter().map(Output::expr).collect::<Vec<_>>().into_iter());
                }
            });
        }
        let mut previous =
            previous.filter(|_| step.grouping.is_none() && step.distinct != Distinct::All).ok_or_else(|| {
                Error::unsupported(
                    "SEARCH or CYCLE where the recursive reference is in a subquery, grouped or made distinct",
                )
            })?;
        let mut previous = || previous.next().ok_or_else(ast::malformed);
        let pick = |input: &SetInput, by: &[ArcStr]| {
            positions("", by, own)
                .map(|positions| positions.into_iter().map(|index| input.values[index].clone()).collect::<Vec<_>>())
        };
        let path_of = |row: Vec<Expr>| Expr::Array {
            elements: vec![anonymous_row(row)],
            nested: false,
            ty: Type::of(oid::RECORD_ARRAY),
        };
        if let Some(search) = &traversal.search {
            let (first, next, before) = (pick(left, &search.by)?, pick(right, &search.by)?, previous()?);
            let (first, next) = if search.breadth_first {
                let depth = Expr::Field(Box::new(Field {
                    record: before,
                    attribute: 1,
                    name: "*DEPTH*".into(),
                    ty: Type::of(oid::INT8),
                }));
                (
                    at_depth(Expr::constant(0i64, oid::INT8), first, &search.by),
                    at_depth(self.binary("+", depth, Expr::integer(1))?, next, &search.by),
                )
            } else {
                (path_of(first), self.binary("||", before, path_of(next))?)
            };
            left.values.push(first);
            right.values.push(next);
        }
        if let Some(cycle) = &mut traversal.cycle {
            let (first, next, mark, path) = (pick(left, &cycle.by)?, pick(right, &cycle.by)?, previous()?, previous()?);
            let is_repeat = self.quantified("=", anonymous_row(next.clone()), path.clone(), false)?;
            let marked = Case {
                operand: None,
                arms: vec![(is_repeat, cycle.seen.clone())],
                otherwise: cycle.unseen.clone(),
                ty: mark.ty(),
            };
            left.values.extend([cycle.unseen.clone(), path_of(first)]);
            right.values.extend([Expr::Case(Box::new(marked)), self.binary("||", path, path_of(next))?]);
            cycle.goes_on = self.binary("<>", mark, cycle.seen.clone())?;
        }
        query.columns.extend(self.traversal_columns(traversal, own)?);
        Ok(())
    }
}

fn at_depth(depth: Expr, values: Vec<Expr>, names: &[ArcStr]) -> Expr {
    let (fields, names) = ([vec![depth], values].concat(), [&["*DEPTH*".into()], names].concat());
    Expr::Row(Box::new(Row { fields, attributes: Vec::new(), names, ty: Type::of(oid::RECORD) }))
}

fn positions(clause: &str, names: &[ArcStr], columns: &[Output]) -> Result<Vec<usize>> {
    let mut found = Vec::new();
    for name in names {
        match columns.iter().position(|column| column.name == *name) {
            None => bail!(SYNTAX_ERROR, "{clause} column \"{name}\" not in WITH query column list"),
            Some(index) if found.contains(&index) => {
                bail!(DUPLICATE_COLUMN, "{clause} column \"{name}\" specified more than once")
            }
            Some(index) => found.push(index),
        }
    }
    Ok(found)
}
