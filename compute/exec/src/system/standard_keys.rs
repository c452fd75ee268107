//! The views of `information_schema` about constraints.

use arcstr::ArcStr;
use tarn_sql::catalog::*;
use tarn_sql::deparse;

use super::constraints::constrained_columns;
use super::rows::{Rows, Source, yes_or_no};
use super::standard::{can_use, can_use_column, owns, table_row};
use crate::access;
use crate::context::Context;

pub const SOURCES: &[Source] = &[
    Source::new("table_constraints").relations(table_constraints).keys(&["table_name", "constraint_name"]),
    Source::new("key_column_usage").relations(key_columns).keys(&["table_name", "constraint_name"]),
    Source::new("referential_constraints").relations(foreign_keys).keys(&["constraint_name"]),
    Source::new("constraint_column_usage")
        .relations(|cx, table, rows| usage(cx, table, rows, true))
        .keys(&["constraint_name"]),
    Source::new("constraint_table_usage").relations(|cx, table, rows| usage(cx, table, rows, false)),
    Source::new("check_constraints")
        .relations(checks)
        .objects(|cx, object, rows| domain_constraints(cx, object, rows, true)),
    Source::new("domain_constraints").objects(|cx, object, rows| domain_constraints(cx, object, rows, false)),
];

fn fill_name(cx: &Context, holder: &Header, name: &ArcStr, rows: &mut Rows) {
    fill!(rows,
        constraint_catalog: cx.session.database_name(), constraint_schema: cx.catalog.schema_name(holder.schema),
        constraint_name: name,
    );
}

/// A table's constraints are hidden from a role that may only read it.
fn visible_constraints<'t>(cx: &Context, table: &'t Relation) -> &'t [Constraint] {
    let changes = |column: &Column| {
        access::held_on_column(cx, cx.session.current_role(), table, column).privileges.without(Privileges::SELECT)
    };
    if owns(cx, table) || table.live_columns().any(|column| changes(column) != Privileges::NONE) {
        &table.constraints
    } else {
        &[]
    }
}

fn table_constraints(cx: &Context, table: &Relation, rows: &mut Rows) {
    for constraint in visible_constraints(cx, table) {
        let (kind, nulls_distinct) = match constraint.kind {
            ConstraintKind::NotNull(_) | ConstraintKind::Check(_) => ("CHECK", None),
            ConstraintKind::PrimaryKey(_) => ("PRIMARY KEY", None),
            ConstraintKind::Unique(index) => {
                ("UNIQUE", table.index(index).map(|index| yes_or_no(!index.nulls_not_distinct)))
            }
            ConstraintKind::ForeignKey(_) => ("FOREIGN KEY", None),
            ConstraintKind::Exclusion(_) => continue,
        };
        table_row(cx, table, rows);
        fill_name(cx, table, &constraint.name, rows);
        fill!(rows,
            constraint_type: kind, is_deferrable: yes_or_no(constraint.timing.deferrable),
            initially_deferred: yes_or_no(constraint.timing.initially_deferred),
            enforced: yes_or_no(constraint.enforced), nulls_distinct: nulls_distinct,
        );
    }
}

fn key_columns(cx: &Context, table: &Relation, rows: &mut Rows) {
    for constraint in &table.constraints {
        let key = match &constraint.kind {
            ConstraintKind::NotNull(_) | ConstraintKind::Check(_) | ConstraintKind::Exclusion(_) => continue,
            ConstraintKind::ForeignKey(key) => Some(key),
            _ => None,
        };
        for (position, column) in
            constrained_columns(table, constraint).into_iter().map(|attribute| table.column(attribute)).enumerate()
        {
            let in_index = |key: &ForeignKey| {
                cx.catalog
                    .find_index(key.index)?
                    .1
                    .keys
                    .iter()
                    .position(|k| k.attribute() == Some(key.referenced[position]))
            };
            if can_use_column(cx, table, column) {
                table_row(cx, table, rows);
                fill_name(cx, table, &constraint.name, rows);
                fill!(rows,
                    column_name: &column.name, ordinal_position: position + 1,
                    position_in_unique_constraint: key.and_then(in_index).map(|at| at + 1),
                );
            }
        }
    }
}

fn foreign_keys(cx: &Context, table: &Relation, rows: &mut Rows) {
    for constraint in visible_constraints(cx, table) {
        let ConstraintKind::ForeignKey(key) = &constraint.kind else { continue };
        row!(rows,
            match_option: if key.match_full { "FULL" } else { "NONE" }, update_rule: key.on_update.keywords(),
            delete_rule: key.on_delete.keywords(),
        );
        fill_name(cx, table, &constraint.name, rows);
        if let Some(target) = cx.catalog.find_relation(key.table)
            && let Some(unique) = target.constraint_of_index(key.index)
        {
            let (database, schema) = (cx.session.database_name(), cx.catalog.schema_name(target.schema));
            fill!(rows,
                unique_constraint_catalog: database, unique_constraint_schema: schema,
                unique_constraint_name: &unique.name,
            );
        }
    }
}

/// What each constraint uses, which for a foreign key is in the referenced table.
fn usage(cx: &Context, table: &Relation, rows: &mut Rows, of_columns: bool) {
    for constraint in &table.constraints {
        let (used, columns) = match &constraint.kind {
            ConstraintKind::NotNull(_) | ConstraintKind::Check(_) if !of_columns => continue,
            ConstraintKind::Exclusion(_) => continue,
            ConstraintKind::ForeignKey(key) if let Some(target) = cx.catalog.find_relation(key.table) => {
                (&**target, key.referenced.clone())
            }
            _ => (table, constrained_columns(table, constraint)),
        };
        for attribute in columns.into_iter().filter(|attribute| *attribute != 0 && owns(cx, used)).take(if of_columns {
            usize::MAX
        } else {
            1
        }) {
            table_row(cx, used, rows);
            fill_name(cx, table, &constraint.name, rows);
            fill!(rows, column_name: &used.column(attribute).name);
        }
    }
}

fn checks(cx: &Context, table: &Relation, rows: &mut Rows) {
    for constraint in table.constraints.iter().filter(|_| owns(cx, table)) {
        match &constraint.kind {
            ConstraintKind::Check(check) => {
                row!(rows, check_clause: deparse::stored_expression(cx, check, Some(table), false))
            }
            ConstraintKind::NotNull(attribute) => {
                row!(rows, check_clause: format!("{} IS NOT NULL", table.column(*attribute).name))
            }
            _ => continue,
        }
        fill_name(cx, table, &constraint.name, rows);
    }
}

fn domain_constraints(cx: &Context, object: &Object, rows: &mut Rows, needs_ownership: bool) {
    let Object::Type(ty) = object else { return };
    let is_visible = if needs_ownership { owns(cx, ty) } else { can_use(cx, ty, Securable::Type) };
    for constraint in ty.domain().filter(|_| is_visible).into_iter().flat_map(|domain| &domain.constraints) {
        let clause = constraint.check.as_ref().map(|check| deparse::stored_expression(cx, check, None, false));
        row!(rows,
            check_clause: clause.as_deref().unwrap_or("VALUE IS NOT NULL"), domain_catalog: cx.session.database_name(),
            domain_schema: cx.catalog.schema_name(ty.schema), domain_name: &ty.name, is_deferrable: "NO",
            initially_deferred: "NO",
        );
        fill_name(cx, ty, &constraint.name, rows);
    }
}
