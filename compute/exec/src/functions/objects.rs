//! The functions that report on objects: their comments, sizes and partitions.

use std::sync::Arc;

use tarn_format::StorageId;
use tarn_sql::catalog::*;
use tarn_sql::expr::Call;
use tarn_types::{Oid, Result, TypeCatalog, Value, encode_cell};

use super::Hosts;
use super::properties::result_row;
use crate::context::Context;
use crate::system::{self, class};

const DESCRIPTIONS: Oid = 2609;
const SHARED_DESCRIPTIONS: Oid = 2396;

pub fn declare(hosts: &mut Hosts) {
    hosts.scalar("obj_description(oid) -> text", |cx, _, args| {
        comment(cx, DESCRIPTIONS, &args[0], |row| row[2].as_int() == 0)
    });
    hosts.scalar("obj_description(oid, name) -> text", |cx, _, args| {
        comment(cx, DESCRIPTIONS, &args[0], |row| is_catalog(cx, &row[1], &args[1]) && row[2].as_int() == 0)
    });
    hosts.scalar("col_description(oid, int4) -> text", |cx, _, args| {
        comment(cx, DESCRIPTIONS, &args[0], |row| row[1].as_oid() == class::CLASS && row[2] == args[1])
    });
    hosts.scalar("shobj_description(oid, name) -> text", |cx, _, args| {
        comment(cx, SHARED_DESCRIPTIONS, &args[0], |row| is_catalog(cx, &row[1], &args[1]))
    });

    // Like `pg_database_size`, this would have to wake every database.
    hosts.scalar("pg_tablespace_size(oid) -> int8", |_, _, _| Ok(Value::Null));
    hosts.scalar("pg_tablespace_size(name) -> int8", |_, _, _| Ok(Value::Null));
    hosts.scalar("pg_tablespace_location(oid) -> text", |_, _, _| Ok("".into()));
    hosts.scalar("pg_relation_is_publishable(regclass) -> bool", |cx, _, args| {
        Ok(relation(cx, args)
            .map(|table| table.kind == RelationKind::Table && !table.is_temporary() && !table.unlogged)
            .into())
    });
    hosts.set("pg_options_to_table(text[]) -> setof (option_name text, option_value text)", options_to_table);

    hosts.scalar("pg_relation_size(regclass) -> int8", |cx, _, args| size(cx, args, true, false)).volatile();
    hosts
        .scalar("pg_relation_size(regclass, text) -> int8", |cx, _, args| {
            size(cx, args, args[1].as_str() == "main", false)
        })
        .volatile();
    hosts.scalar("pg_table_size(regclass) -> int8", |cx, _, args| size(cx, args, true, false)).volatile();
    hosts.scalar("pg_indexes_size(regclass) -> int8", |cx, _, args| size(cx, args, false, true)).volatile();
    hosts.scalar("pg_total_relation_size(regclass) -> int8", |cx, _, args| size(cx, args, true, true)).volatile();
    hosts.scalar("pg_column_size(any) -> int4", value_size);
    hosts.scalar("pg_database_size(name) -> int8", database_size).volatile();
    hosts.scalar("pg_database_size(oid) -> int8", database_size).volatile();

    hosts.scalar("pg_partition_root(regclass) -> regclass", |cx, _, args| {
        Ok(ancestors(cx, args[0].as_oid()).last().copied().into())
    });
    hosts.set("pg_partition_ancestors(partitionid regclass) -> setof (relid regclass)", |cx, _, args| {
        Ok(ancestors(cx, args[0].as_oid()).into_iter().map(Value::from).collect())
    });
    let columns = "relid regclass, parentrelid regclass, isleaf bool, level int4";
    hosts.set(&format!("pg_partition_tree(rootrelid regclass) -> setof ({columns})"), partition_tree);
}

fn relation<'c>(cx: &'c Context, args: &[Value]) -> Option<&'c Arc<Relation>> {
    cx.catalog.find_relation(args[0].as_oid())
}

fn is_catalog(cx: &Context, oid: &Value, name: &Value) -> bool {
    cx.catalog.find_relation(oid.as_oid()).is_some_and(|catalog| catalog.name == name.as_str())
}

fn comment(cx: &Context, catalog: Oid, object: &Value, is_wanted: impl Fn(&[Value]) -> bool) -> Result<Value> {
    let rows = system::rows(cx, cx.catalog.relation(catalog)?, Some((1, object)))?;
    Ok(rows.iter().find(|row| is_wanted(row)).and_then(|row| row.last().cloned()).into())
}

fn options_to_table(_: &Context, call: &Call, args: &[Value]) -> Result<Vec<Value>> {
    let row = |option: &str| {
        let (name, value) = option.split_once('=').map_or((option, None), |(name, value)| (name, Some(value)));
        result_row(call, vec![name.into(), value.into()])
    };
    Ok(args[0].as_array().elements.iter().filter_map(Value::non_null).map(|option| row(option.as_str())).collect())
}

/// The bytes of the keys and values, before compression. This reads them all.
fn stored_bytes(cx: &Context, storages: impl Iterator<Item = StorageId>) -> Result<Value> {
    let (view, mut bytes) = (cx.transaction.latest()?, 0);
    for storage in storages.filter(|storage| storage.0 != 0) {
        let mut entries = view.scan_all(storage);
        while let Some((key, value)) = entries.next()? {
            bytes += key.len() + value.len();
        }
    }
    Ok(bytes.into())
}

/// A type's fixed length, or else the bytes that the value takes in a row.
fn value_size(cx: &Context, call: &Call, args: &[Value]) -> Result<Value> {
    let (length, mut cell) = (cx.type_info(call.arg_types[0].oid)?.length, Vec::new());
    encode_cell(&args[0], &mut cell);
    Ok(if length > 0 { length.into() } else { (cell.len() + 1).into() })
}

fn size(cx: &Context, args: &[Value], of_rows: bool, of_indexes: bool) -> Result<Value> {
    let (own, indexes) = match cx.catalog.part(args[0].as_oid()) {
        Some(Part::Whole(Object::Relation(table))) => (table.storage, &table.indexes[..]),
        Some(Part::Index(_, index)) => (index.storage, &[][..]),
        _ => return Ok(Value::Null),
    };
    stored_bytes(cx, indexes.iter().filter(|_| of_indexes).map(|index| index.storage).chain(of_rows.then_some(own)))
}

/// NULL for any database but the session's, since asking would wake it.
fn database_size(cx: &Context, _: &Call, args: &[Value]) -> Result<Value> {
    let tenant = cx.session.tenant();
    let database = match &args[0] {
        Value::Int(oid) => tenant.databases.get(&(*oid as Oid)),
        name => Some(
            tenant
                .database_named(name.as_str())
                .ok_or_else(|| err!(INVALID_CATALOG_NAME, "database \"{}\" does not exist", name.as_str()))?,
        ),
    };
    if database.is_none_or(|database| database.oid != cx.session.database_oid()) {
        return Ok(Value::Null);
    }
    stored_bytes(cx, cx.catalog.relations().flat_map(|relation| relation.storages()).chain([StorageId::CATALOG]))
}

/// What a table or index is a partition of, and whether it is partitioned itself.
fn place(cx: &Context, oid: Oid) -> Option<(Option<Oid>, bool)> {
    match cx.catalog.part(oid)? {
        Part::Whole(Object::Relation(table)) => {
            Some((table.partition_of.as_ref().map(|of| of.parent), table.partition_key.is_some()))
        }
        Part::Index(table, index) => Some((index.parent, table.partition_key.is_some())),
        _ => None,
    }
}

/// A partition or partitioned relation and those above it, and nothing for any other.
fn ancestors(cx: &Context, oid: Oid) -> Vec<Oid> {
    let first = place(cx, oid).filter(|(parent, is_partitioned)| parent.is_some() || *is_partitioned).map(|_| oid);
    std::iter::successors(first, |oid| place(cx, *oid)?.0).collect()
}

fn partition_tree(cx: &Context, call: &Call, args: &[Value]) -> Result<Vec<Value>> {
    let root = args[0].as_oid();
    let family =
        cx.catalog.holder(root).and_then(Object::as_relation).map(|table| cx.catalog.family(table)).unwrap_or_default();
    let members = family.into_iter().flat_map(|table| table.indexes.iter().map(|index| index.oid).chain([table.oid]));
    let row = |member: Oid| {
        let (level, (parent, is_partitioned)) =
            (ancestors(cx, member).iter().position(|above| *above == root)?, place(cx, member)?);
        Some(result_row(call, vec![member.into(), parent.into(), (!is_partitioned).into(), level.into()]))
    };
    Ok(members.filter_map(row).collect())
}
