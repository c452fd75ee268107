//! Fills in the columns that a change leaves to their defaults.

use tarn_types::{Result, Type, TypeCatalog, err};

use super::Planner;
use crate::catalog::{Catalog, Column, Relation, RelationKind};
use crate::expr::{CastMethod, Expr};
use crate::query::*;

/// What a column that is not generated holds when it is given no value.
pub fn column_default(catalog: &Catalog, column: &Column) -> Expr {
    if let Some(identity) = column.identity {
        return Expr::NextValue(identity.sequence, column.ty);
    }
    if let Some(default) = &column.default {
        return default.expr.clone();
    }
    let domains =
        std::iter::successors(catalog.find_type(column.ty.oid), |ty| catalog.find_type(ty.domain()?.base.oid));
    let mut domains = domains.filter_map(|ty| ty.domain()).peekable();
    if domains.peek().is_none() {
        return Expr::null(column.ty);
    }
    let default = domains.find_map(|domain| domain.default.clone());
    default.unwrap_or(Expr::null(catalog.base_type(column.ty))).cast(Type::of(column.ty.oid), CastMethod::Domain)
}

impl Planner<'_> {
    /// With `is_last` false the relation is a view over another, whose defaults apply where it has none.
    pub(super) fn fill_defaults(&mut self, modify: &mut Modify, relation: &Relation, is_last: bool) -> Result<()> {
        let on_conflict = modify.on_conflict.iter_mut().flat_map(|conflict| &mut conflict.update);
        for action in modify.actions.iter_mut().chain(on_conflict) {
            for column in relation.live_columns().filter(|column| is_last || column.default.is_some()) {
                let given = action.assignments.iter().position(|assignment| assignment.0 == column.attribute);
                let is_insert = action.command == Command::Insert;
                if given.is_none() && !is_insert {
                    continue;
                }
                let mut default = match column.generated {
                    Some(_) => Expr::null(column.ty),
                    None => column_default(self.catalog, column),
                };
                self.note_uses(&mut default);
                let Some(given) = given else {
                    if default.as_constant().is_none_or(|value| !value.is_null()) {
                        action.assignments.push((column.attribute, default));
                    }
                    continue;
                };
                let assigned = &mut action.assignments[given].1;
                let mut cells = values_column(&mut modify.from, assigned).unwrap_or_else(|| vec![assigned]);
                let is_ignored = column.identity.is_some() && action.overriding == Overriding::User;
                if !is_ignored
                    && relation.kind == RelationKind::Table
                    && cells.iter().any(|cell| !matches!(cell, Expr::Default(_)))
                {
                    check_assignable(column, action.command, action.overriding)?;
                }
                cells
                    .iter_mut()
                    .filter(|cell| is_ignored || matches!(cell, Expr::Default(_)))
                    .for_each(|cell| **cell = default.clone());
            }
            action.assignments.sort_by_key(|assignment| assignment.0);
        }
        Ok(())
    }
}

/// If an assignment takes a column of an INSERT's VALUES list, that column's cells.
fn values_column<'a>(from: &'a mut [FromItem], assigned: &Expr) -> Option<Vec<&'a mut Expr>> {
    let ([FromItem::Source(source)], Expr::Column(slot, _)) = (from, assigned) else { return None };
    let index = source.columns.iter().position(|column| column.slot == *slot).filter(|_| source.name == "*VALUES*")?;
    let SourceKind::Subquery(query) = &mut source.kind else { return None };
    let Body::Values(rows) = &mut query.body else { return None };
    Some(rows.iter_mut().map(|row| &mut row[index]).collect())
}

fn check_assignable(column: &Column, command: Command, overriding: Overriding) -> Result<()> {
    let name = &column.name;
    let kind = match column.identity {
        _ if column.generated.is_some() => "a generated column",
        Some(identity) if identity.always && overriding == Overriding::No => {
            "an identity column defined as GENERATED ALWAYS"
        }
        _ => return Ok(()),
    };
    let error = match command {
        Command::Insert => err!(GENERATED_ALWAYS, "cannot insert a non-DEFAULT value into column \"{name}\""),
        _ => err!(GENERATED_ALWAYS, "column \"{name}\" can only be updated to DEFAULT"),
    };
    let error = error.detail(format_args!("Column \"{name}\" is {kind}."));
    Err(if command == Command::Insert && column.identity.is_some() {
        error.hint("Use OVERRIDING SYSTEM VALUE to override.")
    } else {
        error
    })
}
