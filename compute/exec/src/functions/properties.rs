//! The functions that give single facts about sequences, indexes, views and the grammar.

use tarn_sql::catalog::*;
use tarn_sql::deparse;
use tarn_sql::expr::Call;
use tarn_txn::SequenceState;
use tarn_types::{Oid, Result, Type, Value, oid};

use super::Hosts;
use crate::context::Context;
use crate::{access, system};

/// The bits of `pg_relation_is_updatable`.
const EVENT_BITS: [(TriggerEvent, i32); 3] =
    [(TriggerEvent::Update, 4), (TriggerEvent::Insert, 8), (TriggerEvent::Delete, 16)];

pub fn declare(hosts: &mut Hosts) {
    hosts
        .scalar("pg_get_sequence_data(sequence_oid regclass) -> (last_value int8, is_called bool)", |cx, call, args| {
            let state = sequence_state(cx, args[0].as_oid(), Privileges::SELECT)?;
            Ok(result_row(
                call,
                vec![state.map(|state| state.last_value).into(), state.map(|state| state.is_called).into()],
            ))
        })
        .volatile();
    hosts
        .scalar("pg_sequence_last_value(regclass) -> int8", |cx, _, args| {
            let state = sequence_state(cx, args[0].as_oid(), Privileges::SELECT | Privileges::USAGE)?;
            Ok(state.filter(|state| state.is_called).map(|state| state.last_value).into())
        })
        .volatile();
    hosts.scalar(
        "pg_sequence_parameters(sequence_oid oid) -> (start_value int8, minimum_value int8, maximum_value int8, \
         increment int8, cycle_option bool, cache_size int8, data_type oid)",
        sequence_parameters,
    );

    hosts.scalar("pg_index_has_property(regclass, text) -> bool", index_property);
    hosts.scalar("pg_index_column_has_property(regclass, int4, text) -> bool", index_column_property);
    hosts.scalar("pg_indexam_has_property(oid, text) -> bool", index_method_property);
    hosts.scalar("pg_get_replica_identity_index(regclass) -> regclass", |cx, _, args| {
        Ok(Value::from(cx.catalog.find_relation(args[0].as_oid()).and_then(|table| match table.replica_identity {
            ReplicaIdentity::Default => table.primary_key().map(|(_, index)| index.oid),
            ReplicaIdentity::Index(index) => table.index(index).map(|index| index.oid),
            _ => None,
        })))
    });
    hosts.scalar("pg_relation_filenode(regclass) -> oid", |cx, _, args| {
        let of_index = cx.catalog.find_index(args[0].as_oid()).map(|(_, index)| index.storage);
        let storage = of_index.or(cx.catalog.find_relation(args[0].as_oid()).map(|relation| relation.storage));
        Ok(storage.map(|storage| storage.0 as Oid).filter(|number| *number != 0).into())
    });

    hosts.scalar("pg_relation_is_updatable(regclass, bool) -> int4", |cx, _, args| {
        let Some(relation) = cx.catalog.find_relation(args[0].as_oid()) else { return Ok(0.into()) };
        let allows = |event| {
            system::is_updatable(cx, relation) || args[1].is_true() && system::has_instead_trigger(relation, event)
        };
        Ok(EVENT_BITS.into_iter().filter(|(event, _)| allows(*event)).map(|(_, bit)| bit).sum::<i32>().into())
    });
    hosts.scalar("pg_column_is_updatable(regclass, int2, bool) -> bool", |cx, _, args| {
        let Some(relation) = cx.catalog.find_relation(args[0].as_oid()) else { return Ok(false.into()) };
        let by_triggers = [TriggerEvent::Update, TriggerEvent::Delete]
            .into_iter()
            .all(|event| system::has_instead_trigger(relation, event));
        let column = relation.live_columns().find(|column| i64::from(column.attribute) == args[1].as_int());
        Ok(column
            .is_some_and(|column| system::is_column_updatable(cx, relation, column) || args[2].is_true() && by_triggers)
            .into())
    });

    hosts.scalar(
        "pg_identify_object(classid oid, objid oid, objsubid int4) \
         -> (type text, schema text, name text, identity text)",
        identify,
    );
    hosts.set(
        "pg_get_keywords() -> setof (word text, catcode char, barelabel bool, catdesc text, baredesc text)",
        keywords,
    );
    hosts.set(
        "pg_show_all_settings() -> setof (name text, setting text, unit text, category text, short_desc text, \
         extra_desc text, context text, vartype text, source text, min_val text, max_val text, enumvals text[], \
         boot_val text, reset_val text, sourcefile text, sourceline int4, pending_restart bool)",
        |cx, call, _| rows_of(cx, call, "pg_settings"),
    );
    hosts.set("pg_available_extensions() -> setof (name name, default_version text, comment text)", |cx, call, _| {
        rows_of(cx, call, "pg_available_extensions")
    });
}

/// The rows of a view of `pg_catalog`, in the columns that a function declares.
fn rows_of(cx: &Context, call: &Call, view: &str) -> Result<Vec<Value>> {
    let view =
        cx.catalog.relation(cx.catalog.named(Namespace::Relation, PG_CATALOG, view).next().unwrap_or_default())?;
    let declared = call.builtin().into_iter().flat_map(|function| function.0.columns.iter());
    let positions: Vec<usize> = declared.filter_map(|field| Some(view.column_named(&field.name)?.position())).collect();
    let project =
        |row: &Vec<Value>| result_row(call, positions.iter().map(|position| row[*position].clone()).collect());
    Ok(system::rows(cx, view, None)?.iter().map(project).collect())
}

/// A result of a function that declares several output columns.
pub fn result_row(call: &Call, values: Vec<Value>) -> Value {
    let fields = call.builtin().map(|function| function.columns.clone()).unwrap_or_default();
    Value::record(oid::RECORD, fields, values)
}

/// `None` if there is no such sequence, or the current role has none of the privileges.
fn sequence_state(cx: &Context, oid: Oid, privileges: Privileges) -> Result<Option<SequenceState>> {
    let may_read = |relation: &&std::sync::Arc<Relation>| {
        access::held(cx, cx.session.current_role(), relation, Securable::Sequence).privileges.intersects(privileges)
    };
    let Some((storage, sequence)) = cx
        .catalog
        .find_relation(oid)
        .filter(may_read)
        .and_then(|relation| Some((relation.storage, relation.sequence?)))
    else {
        return Ok(None);
    };
    Ok(cx.transaction.sequence_state(storage)?.or(Some(SequenceState { last_value: sequence.start, is_called: false })))
}

fn sequence_parameters(cx: &Context, call: &Call, args: &[Value]) -> Result<Value> {
    let relation = cx.catalog.relation(args[0].as_oid())?;
    access::require(cx, &Object::Relation(relation.clone()), Securable::Sequence.all_privileges())?;
    let Some(Sequence { ty, start, increment, min, max, cache, cycle, .. }) = relation.sequence else {
        bail!(WRONG_OBJECT_TYPE, "\"{}\" is not a sequence", relation.name);
    };
    Ok(result_row(
        call,
        vec![start.into(), min.into(), max.into(), increment.into(), cycle.into(), cache.into(), ty.into()],
    ))
}

fn index_property(cx: &Context, _: &Call, args: &[Value]) -> Result<Value> {
    let method = cx.catalog.find_index(args[0].as_oid()).map(|(_, index)| index.method);
    Ok(Value::from(method.and_then(|method| match args[1].as_str().to_ascii_lowercase().as_str() {
        "clusterable" => Some(method == IndexMethod::Btree),
        "index_scan" | "backward_scan" => Some(matches!(method, IndexMethod::Btree | IndexMethod::Hash)),
        "bitmap_scan" => Some(true),
        _ => None,
    })))
}

fn identify(cx: &Context, call: &Call, args: &[Value]) -> Result<Value> {
    let (oid, attribute) = (args[1].as_oid(), args[2].as_int());
    let part = cx.catalog.part(oid).filter(|_| system::class_of(cx, oid) == Some(args[0].as_oid()));
    let (Some(part), Some(holder)) = (part, cx.catalog.holder(oid)) else {
        return Ok(result_row(call, vec![Value::Null; 4]));
    };
    let quoted = |name: &str| tarn_types::quote_identifier(name).into_owned();
    let qualified =
        |name: &str| if holder.schema == 0 { quoted(name) } else { deparse::qualified_name(cx, holder.schema, name) };
    let whole = qualified(&holder.name);
    let on_holder = |name: &str| format!("{} on {whole}", quoted(name));
    let (kind, name, identity) = match part {
        Part::Whole(Object::Relation(table))
            if let Some(column) = table.live_columns().find(|c| i64::from(c.attribute) == attribute) =>
        {
            (format!("{} column", table.noun()), Some(quoted(&table.name)), format!("{whole}.{}", quoted(&column.name)))
        }
        Part::Whole(Object::Routine(routine)) => {
            let types: Vec<String> =
                routine.inputs().map(|input| deparse::type_name(cx, Type::of(input.ty), false)).collect();
            (holder.noun().to_owned(), None, format!("{whole}({})", types.join(",")))
        }
        Part::Whole(Object::Extension(extension)) => {
            ("extension".to_owned(), Some(quoted(&extension.name)), quoted(&extension.name))
        }
        Part::Whole(_) => (holder.noun().to_owned(), Some(quoted(&holder.name)), whole.clone()),
        Part::ImpliedType(_) => ("type".to_owned(), Some(quoted(&holder.name)), whole.clone()),
        Part::Index(_, index) => ("index".to_owned(), Some(quoted(&index.name)), qualified(&index.name)),
        Part::Constraint(_, constraint) => ("table constraint".to_owned(), None, on_holder(&constraint.name)),
        Part::DomainConstraint(_, constraint) => ("domain constraint".to_owned(), None, on_holder(&constraint.name)),
        Part::Trigger(_, trigger) => ("trigger".to_owned(), None, on_holder(&trigger.name)),
        Part::Policy(_, policy) => ("policy".to_owned(), None, on_holder(&policy.name)),
        Part::Rule(_) => ("rule".to_owned(), None, on_holder("_RETURN")),
        Part::Default(_, column) => ("default value".to_owned(), None, format!("for {whole}.{}", quoted(&column.name))),
    };
    let has_schema = holder.schema != 0 && !matches!(kind.as_str(), "trigger" | "policy" | "rule" | "default value");
    Ok(result_row(
        call,
        vec![
            kind.into(),
            has_schema.then(|| deparse::schema_name(cx, holder.schema)).into(),
            name.into(),
            identity.into(),
        ],
    ))
}

fn keywords(_: &Context, call: &Call, _: &[Value]) -> Result<Vec<Value>> {
    let row = |(word, category, is_bare): (&str, u8, bool)| {
        let description = match category {
            b'U' => "unreserved",
            b'C' => "unreserved (cannot be function or type name)",
            b'T' => "reserved (can be function or type name)",
            _ => "reserved",
        };
        let use_as_label = if is_bare { "can be bare label" } else { "requires AS" };
        result_row(
            call,
            vec![word.into(), i32::from(category).into(), is_bare.into(), description.into(), use_as_label.into()],
        )
    };
    Ok(system::keywords().map(row).collect())
}

fn index_column_property(cx: &Context, _: &Call, args: &[Value]) -> Result<Value> {
    let answer = cx.catalog.find_index(args[0].as_oid()).and_then(|(_, index)| {
        let (key, is_ordered) =
            (index.keys.get(usize::try_from(args[1].as_int() - 1).ok()?)?, index.method == IndexMethod::Btree);
        let holds = match args[2].as_str().to_ascii_lowercase().as_str() {
            "asc" => !key.descending,
            "desc" => key.descending,
            "nulls_first" => key.nulls_first,
            "nulls_last" => !key.nulls_first,
            "orderable" | "returnable" | "search_array" | "search_nulls" => true,
            "distance_orderable" => false,
            _ => return None,
        };
        Some(is_ordered && holds)
    });
    Ok(answer.into())
}

fn index_method_property(_: &Context, _: &Call, args: &[Value]) -> Result<Value> {
    let method = system::INDEX_METHODS.iter().find(|known| known.1 == args[0].as_oid()).map(|known| known.0);
    Ok(Value::from(method.and_then(|method| match args[1].as_str().to_ascii_lowercase().as_str() {
        "can_order" | "can_unique" | "can_include" => Some(method == IndexMethod::Btree),
        "can_multi_col" => Some(method != IndexMethod::Hash),
        "can_exclude" => Some(!matches!(method, IndexMethod::Gin | IndexMethod::Brin)),
        _ => None,
    })))
}
