//! Tells the storage node how to take each table's rows apart.
//!
//! After every commit, the stored layouts are exactly those that the committed catalog implies. A columnar table's
//! rows are kept by its layout alone, so one that lacked a column would lose that column's values.

use std::collections::BTreeSet;

use tarn_format::{CellKind, ColumnLayout, StorageId, TableLayout, Versioned};
use tarn_sql::catalog::{Catalog, Column, IndexKey, Object, Relation, RelationKind, UserTypeKind};
use tarn_txn::{LockMode, Wait};
use tarn_types::{Oid, Result, Type, TypeCatalog, TypeKind, builtin_type, encode_cell, oid};

use crate::session::Session;

/// The lock that orders commits which write layouts. No object has this oid.
const LAYOUTS_LOCK: Oid = 0;
const MAX_DECIMAL_DIGITS: u8 = 38;

/// Writes the layouts that change with these objects. The transaction must wait for no lock after this.
///
/// A table's own changes are ordered by the lock on its definition. Whoever renames a schema or changes an enum holds
/// no such locks, and so commits alone: otherwise it and a table's owner could each overlook the other's change.
pub(super) fn write_changed(session: &Session, changed: &[Oid]) -> Result<()> {
    let transaction = session.transaction();
    let catalogs = || -> Result<_> {
        Ok((session.database_state().catalog.latest(transaction.database())?.1, super::catalog(session)?))
    };
    let (before, after) = catalogs()?;
    let shared: Vec<Oid> =
        changed.iter().copied().filter(|oid| changes_tables(before.object(*oid), after.object(*oid))).collect();
    let is_stored = |oid: &Oid| stored_table(&before, *oid).or(stored_table(&after, *oid)).is_some();
    let mut tables: BTreeSet<Oid> = changed.iter().copied().filter(is_stored).collect();
    if tables.is_empty() && shared.is_empty() {
        return Ok(());
    }
    let mode = if shared.is_empty() { LockMode::AccessShare } else { LockMode::AccessExclusive };
    transaction.lock_object(LAYOUTS_LOCK, mode, Wait::Block)?;

    let (before, after) = catalogs()?;
    shared.into_iter().for_each(|oid| add_users(&after, oid, &mut tables));
    for oid in tables {
        let [old, new] = [&before, &*after].map(|catalog| table_layout(catalog, oid));
        if old == new {
            continue;
        }
        if let Some((storage, _)) = old.filter(|old| new.as_ref().is_none_or(|new| new.0 != old.0)) {
            transaction.delete(&TableLayout::key(storage))?;
        }
        if let Some((storage, layout)) = new {
            transaction.put(&TableLayout::key(storage), &layout.seal())?;
        }
    }
    Ok(())
}

/// Whether a change to something other than a table shows in tables' layouts.
fn changes_tables(before: Option<&Object>, after: Option<&Object>) -> bool {
    match (before, after) {
        (Some(Object::Schema(before)), Some(Object::Schema(after))) => before.name != after.name,
        (Some(Object::Type(before)), Some(Object::Type(after))) => match (&before.kind, &after.kind) {
            (UserTypeKind::Enum(before), UserTypeKind::Enum(after)) => before != after,
            _ => false,
        },
        _ => false,
    }
}

/// Adds the objects that use a schema or a type, directly or through domains.
fn add_users(catalog: &Catalog, used: Oid, users: &mut BTreeSet<Oid>) {
    let mut pending = vec![used];
    while let Some(used) = pending.pop() {
        for user in catalog.dependents(used) {
            if users.insert(user.oid) && matches!(user, Object::Type(_)) {
                pending.push(user.oid);
            }
        }
    }
}

fn stored_table(catalog: &Catalog, oid: Oid) -> Option<&Relation> {
    let table = catalog.find_relation(oid)?;
    let has_rows = matches!(table.kind, RelationKind::Table | RelationKind::MaterializedView) && table.storage.0 != 0;
    (has_rows && !table.is_temporary()).then_some(table)
}

pub(super) fn table_layout(catalog: &Catalog, oid: Oid) -> Option<(StorageId, TableLayout)> {
    let table = stored_table(catalog, oid)?;
    let ordered = table.indexes.iter().filter(|index| !index.is_for_search(catalog));
    let indexed: Vec<_> = ordered.flat_map(|index| &index.keys).filter_map(IndexKey::attribute).collect();
    let columns = table.live_columns().map(|column| ColumnLayout {
        wants_bloom_filter: indexed.contains(&column.attribute),
        ..column_layout(catalog, column)
    });
    let layout = TableLayout {
        table: oid,
        schema: catalog.schema_name(table.schema).to_owned(),
        name: table.name.to_string(),
        columns: columns.collect(),
        is_columnar: table.is_columnar(),
        clustering: table.clustering,
    };
    Some((table.storage, layout))
}

/// A column as its table's layout has it, but for the bloom filter, which depends on the table's indexes.
pub fn column_layout(catalog: &Catalog, column: &Column) -> ColumnLayout {
    let missing = column.missing.non_null().map(|value| {
        let mut cell = Vec::new();
        encode_cell(value, &mut cell);
        cell
    });
    let kind = cell_kind(catalog, catalog.base_type(column.ty));
    ColumnLayout { id: column.attribute, name: column.name.to_string(), kind, missing, wants_bloom_filter: false }
}

fn cell_kind(catalog: &Catalog, ty: Type) -> CellKind {
    match ty.oid {
        oid::BOOL => CellKind::Bool,
        oid::INT2 | oid::INT4 => CellKind::Int32,
        oid::INT8 => CellKind::Int64,
        oid::FLOAT4 => CellKind::Float32,
        oid::FLOAT8 => CellKind::Float64,
        oid::NUMERIC if let Some(decimal) = decimal(ty.typmod) => decimal,
        oid::DATE => CellKind::Date,
        oid::TIME => CellKind::Time,
        oid::TIMESTAMP => CellKind::Timestamp,
        oid::TIMESTAMPTZ => CellKind::Timestamptz,
        oid::UUID => CellKind::Uuid,
        oid::TEXT | oid::VARCHAR | oid::BPCHAR | oid::NAME | oid::CITEXT | oid::JSON => CellKind::Text,
        oid::BYTEA => CellKind::Bytes,
        other if survives_printing(other) => CellKind::Printed(other),
        other => match catalog.find_type(other).map(|ty| &ty.kind) {
            Some(UserTypeKind::Enum(labels)) => {
                CellKind::Label(labels.iter().map(|label| (label.oid, label.label.to_string())).collect())
            }
            _ => CellKind::Opaque,
        },
    }
}

fn decimal(typmod: i32) -> Option<CellKind> {
    let (precision, scale) = (typmod >= 0).then(|| tarn_types::precision_and_scale(typmod))?;
    let (precision, scale) = (u8::try_from(precision).ok()?, u8::try_from(scale).ok()?);
    (precision <= MAX_DECIMAL_DIGITS && scale <= precision).then_some(CellKind::Decimal { precision, scale })
}

/// Whether every value of a type is read back from its text as it was, with no catalog at hand.
fn survives_printing(ty: Oid) -> bool {
    use oid::*;
    match ty {
        BOOL | INT2 | INT4 | INT8 | OID | FLOAT4 | FLOAT8 | NUMERIC | MONEY | DATE | TIME | TIMETZ | TIMESTAMP
        | TIMESTAMPTZ | INTERVAL | UUID | TEXT | VARCHAR | BPCHAR | NAME | CITEXT | JSON | JSONB | BYTEA | INET
        | CIDR | MACADDR | MACADDR8 | BIT | VARBIT => true,
        INT2VECTOR | OIDVECTOR => false,
        _ => builtin_type(ty).is_some_and(|info| match info.kind {
            TypeKind::Array => survives_printing(info.element),
            TypeKind::Range { .. } => true,
            _ => tarn_types::range_of_multirange(ty).is_some(),
        }),
    }
}
