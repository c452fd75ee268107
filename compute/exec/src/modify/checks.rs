//! What a row must satisfy by itself before it is written.

use tarn_sql::catalog::{ConstraintKind, Relation};
use tarn_types::{Error, Result, Value};

use crate::eval::evaluate;
use crate::{Context, table};

pub fn compute_generated(cx: &Context, table: &Relation, row: &mut [Value]) -> Result<()> {
    for column in table.live_columns().filter(|column| column.generated.is_some()) {
        row[column.position()] =
            column.default.as_ref().map_or(Ok(Value::Null), |generation| evaluate(cx, &generation.expr, row, &[]))?;
    }
    Ok(())
}

/// `root` is the table that the statement names.
pub fn check_constraints(cx: &Context, root: &Relation, table: &Relation, row: &[Value]) -> Result<()> {
    if let Some(column) = table.live_columns().find(|column| column.not_null && row[column.position()].is_null()) {
        let (column, name) = (&column.name, &table.name);
        let error = err!(
            NOT_NULL_VIOLATION,
            "null value in column \"{column}\" of relation \"{name}\" violates not-null constraint"
        );
        return Err(failing_row(cx, root, table, row, error.column(column)));
    }
    // Of several that fail, the first by name is reported.
    let mut failed: Option<&str> = None;
    for constraint in table.constraints.iter().filter(|constraint| constraint.enforced) {
        if let ConstraintKind::Check(check) = &constraint.kind
            && failed.is_none_or(|failed| *constraint.name < *failed)
        {
            match evaluate(cx, check, row, &[]) {
                Ok(Value::Bool(false)) => failed = Some(&constraint.name),
                Err(error) if failed.is_none() => return Err(error),
                _ => {}
            }
        }
    }
    let Some(name) = failed else { return Ok(()) };
    let error = err!(CHECK_VIOLATION, "new row for relation \"{}\" violates check constraint \"{name}\"", table.name);
    Err(failing_row(cx, root, table, row, error.constraint(name)))
}

pub fn check_partition(cx: &Context, table: &Relation, row: &[Value]) -> Result<()> {
    if table::fits_partition(cx, table, row)? {
        return Ok(());
    }
    Err(failing_row(
        cx,
        table,
        table,
        row,
        err!(CHECK_VIOLATION, "new row for relation \"{}\" violates partition constraint", table.name),
    ))
}

/// Shows a row of `table` as a row of `root`, as far as the role may read that.
pub fn failing_row(cx: &Context, root: &Relation, table: &Relation, row: &[Value], error: Error) -> Error {
    let error = error.schema(cx.catalog.schema_name(table.schema)).table(&table.name);
    let row = table::convert_row(table, root, row);
    let shown: Vec<_> = root.live_columns().filter(|column| table::may_show(cx, root, &[column.attribute])).collect();
    let values = table::show_values(cx, shown.iter().map(|column| (&row[column.position()], column.ty.oid)));
    let names: Vec<&str> = shown.iter().map(|column| column.name.as_str()).collect();
    match names.len() {
        0 => error,
        all if all == root.live_columns().count() => error.detail(format_args!("Failing row contains ({values}).")),
        _ => error.detail(format_args!("Failing row contains ({}) = ({values}).", names.join(", "))),
    }
}
