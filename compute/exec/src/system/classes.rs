//! The catalogs of schemas, relations, columns and indexes.

use tarn_sql::catalog::*;
use tarn_sql::expr::Expr;
use tarn_types::{Oid, Type, TypeCatalog, Value, oid};

use super::facts::{self, C_COLLATION};
use super::initial::system_kind;
use super::rows::{Rows, Source, Tree, acl_value, letter, option_list, vector};
use crate::context::Context;
use crate::statistics;

pub const SOURCES: &[Source] = &[
    Source::new("pg_namespace").objects(namespace).keys(&["oid"]),
    Source::new("pg_class").relations(class).keys(&["oid", "relname", "reltype"]).momentary(),
    Source::new("pg_attribute").relations(attributes).keys(&["attrelid"]),
    Source::new("pg_attrdef").relations(defaults).keys(&["oid", "adrelid"]),
    Source::new("pg_index").relations(indexes).keys(&["indexrelid", "indrelid"]),
    Source::new("pg_inherits").relations(inherits).keys(&["inhrelid", "inhparent"]),
    Source::new("pg_partitioned_table").relations(partitioned).keys(&["partrelid"]),
    Source::new("pg_sequence").relations(sequence).keys(&["seqrelid"]),
    Source::new("pg_rewrite").relations(rule).keys(&["oid", "ev_class"]),
];

const SYSTEM_COLUMNS: [(&str, Oid); 2] = [("ctid", oid::TID), ("tableoid", oid::OID)];

fn namespace(cx: &Context, object: &Object, rows: &mut Rows) {
    if let Object::Schema(schema) = object {
        row!(rows, oid: schema.oid, nspname: &schema.name, nspowner: schema.owner, nspacl: acl_value(cx, &schema.acl));
    }
}

/// `relkind`.
pub fn kind_letter(relation: &Relation) -> char {
    match relation.kind {
        RelationKind::Table if relation.partition_key.is_some() => 'p',
        RelationKind::System if system_kind(relation.oid) == "v" => 'v',
        RelationKind::Table | RelationKind::System => 'r',
        RelationKind::View => 'v',
        RelationKind::MaterializedView => 'm',
        RelationKind::Sequence => 'S',
        RelationKind::CompositeType => 'c',
    }
}

/// In PostgreSQL a foreign key is enforced by triggers on both its tables, and clients look for keys only there.
pub fn has_triggers(cx: &Context, table: &Relation) -> bool {
    !table.triggers.is_empty()
        || table.foreign_keys().next().is_some()
        || cx.catalog.foreign_keys_to(table.oid).next().is_some()
}

fn class(cx: &Context, relation: &Relation, rows: &mut Rows) {
    let kind = kind_letter(relation);
    let persistence = if relation.is_temporary() {
        't'
    } else if relation.unlogged {
        'u'
    } else {
        'p'
    };
    let tuples = if relation.storage.0 == 0 { None } else { statistics::row_estimate(cx, relation) };
    let has_partitions = relation.partition_key.is_some() && cx.catalog.partitions(relation.oid).next().is_some();
    let is_partition = |other: &Object| other.as_relation().is_some_and(|table| table.partition_of.is_some());
    let shared = |rows: &mut Rows| {
        fill!(rows, relnamespace: relation.schema, relowner: relation.owner, relpersistence: letter(persistence));
    };
    let method = relation.method.or(matches!(kind, 'r' | 'm').then_some(TableMethod::Heap));
    let replica_identity = match relation.replica_identity {
        _ if !matches!(kind, 'r' | 'p' | 'm') || relation.kind == RelationKind::System => 'n',
        ReplicaIdentity::Default => 'd',
        ReplicaIdentity::Nothing => 'n',
        ReplicaIdentity::Full => 'f',
        ReplicaIdentity::Index(_) => 'i',
    };
    row!(rows,
        oid: relation.oid, relname: &relation.name, reltype: relation.row_type, relkind: letter(kind),
        relam: method.map_or(0, facts::table_method_oid), relfilenode: relation.storage.0 as Oid,
        reltuples: if kind == 'S' { 1.0 } else { tuples.unwrap_or(-1.0) as f32 },
        relhasindex: !relation.indexes.is_empty(),
        relisshared: relation.kind == RelationKind::System && system_kind(relation.oid) == "s",
        relnatts: relation.columns.len(),
        relchecks: relation.constraints.iter().filter(|c| matches!(c.kind, ConstraintKind::Check(_))).count(),
        relhasrules: relation.view.is_some(), relhastriggers: has_triggers(cx, relation),
        relrowsecurity: relation.row_security, relforcerowsecurity: relation.force_row_security,
        relispopulated: relation.view.as_ref().is_none_or(|view| view.populated),
        relreplident: letter(replica_identity), relispartition: relation.partition_of.is_some(),
        relhassubclass: has_partitions, relacl: if kind == 'c' { Value::Null } else { acl_value(cx, &relation.acl) },
        reloptions: option_list(&relation.options),
        relpartbound: Tree::Bound.of(relation.oid, relation.partition_of.is_some()),
    );
    shared(rows);
    for index in &relation.indexes {
        row!(rows,
            oid: index.oid, relname: &index.name, relkind: letter(if kind == 'p' { 'I' } else { 'i' }),
            relam: facts::method_oid(index.method), relfilenode: index.storage.0 as Oid,
            reltuples: tuples.unwrap_or(0.0) as f32, relnatts: index.keys.len() + index.include.len(),
            relispopulated: true, relreplident: letter('n'), relispartition: index.parent.is_some(),
            relhassubclass: kind == 'p' && cx.catalog.dependents(index.oid).any(is_partition),
            reloptions: option_list(&index.options),
        );
        shared(rows);
    }
}

pub fn column_collation(cx: &Context, relation: &Relation, column: &Column) -> Oid {
    match (&column.collation, facts::layout(cx, column.ty.oid).collation) {
        (Some(written), _) => facts::collation_oid(written),
        (None, 1..) if relation.kind == RelationKind::System => C_COLLATION,
        (None, implied) => implied,
    }
}

fn key_collation(cx: &Context, table: &Relation, key: &Expr) -> Oid {
    let implied = facts::layout(cx, key.ty().oid).collation;
    let used = key.attributes().into_iter().filter(|attribute| implied != 0 && *attribute != 0);
    used.map(|attribute| column_collation(cx, table, table.column(attribute))).fold(implied, Oid::max)
}

fn index_collation(cx: &Context, table: &Relation, key: &IndexKey) -> Oid {
    key.collation.as_deref().map_or_else(|| key_collation(cx, table, &key.expr), facts::collation_oid)
}

fn attribute(cx: &Context, rows: &mut Rows, relation: Oid, number: i32, name: Value, ty: Type) {
    let (layout, info) = (facts::layout(cx, ty.oid), cx.type_info(ty.oid).ok());
    row!(rows,
        attrelid: relation, attname: name, attnum: number, atttypid: ty.oid, atttypmod: ty.typmod, attislocal: true,
        attlen: info.map_or(-1, |info| info.length), attndims: i32::from(info.is_some_and(|info| info.element != 0)),
        attbyval: layout.by_value, attalign: letter(layout.alignment), attstorage: letter(layout.storage),
    );
}

fn attributes(cx: &Context, relation: &Relation, rows: &mut Rows) {
    if !matches!(kind_letter(relation), 'v' | 'c') {
        for ((name, ty), number) in SYSTEM_COLUMNS.into_iter().zip([-1, -6]) {
            attribute(cx, rows, relation.oid, number, name.into(), Type::of(ty));
            fill!(rows, attnotnull: true);
        }
    }
    for column in &relation.columns {
        attribute(cx, rows, relation.oid, column.attribute.into(), Value::from(&column.name), column.ty);
        if column.dropped {
            fill!(rows, attisdropped: true, atttypid: 0);
            continue;
        }
        let hint = |name: &str| column.options.iter().find(|option| option.0 == name).map(|option| option.1.as_str());
        let generated = column.generated.map_or('\0', |kind| if kind == Generated::Stored { 's' } else { 'v' });
        let is_inherited = relation.partition_of.is_some();
        fill!(rows,
            attnotnull: column.not_null, atthasdef: column.default.is_some(), atthasmissing: !column.missing.is_null(),
            attidentity: letter(column.identity.map_or('\0', |identity| if identity.always { 'a' } else { 'd' })),
            attgenerated: letter(generated),
            attislocal: !is_inherited, attinhcount: i32::from(is_inherited),
            attcollation: column_collation(cx, relation, column),
            attstattarget: hint("statistics").and_then(|target| target.parse::<i32>().ok()),
            attacl: acl_value(cx, &column.acl),
            attoptions: option_list(column.options.iter().filter(|option| option.0.starts_with("n_distinct"))),
            attcompression: letter(hint("compression").and_then(|method| method.chars().next()).unwrap_or('\0')),
        );
        if let Some(storage) = hint("storage") {
            fill!(rows,
                attstorage: letter(if storage == "extended" { 'x' } else { storage.chars().next().unwrap_or('x') }),
            );
        }
    }
    for index in &relation.indexes {
        let keys =
            index.keys.iter().map(|key| (&key.name, stored_type(cx, index, key), index_collation(cx, relation, key)));
        let included =
            index.include.iter().map(|included| relation.column(*included)).map(|column| (&column.name, column.ty, 0));
        for ((name, ty, collation), number) in keys.chain(included).zip(1..) {
            attribute(cx, rows, index.oid, number, name.into(), ty);
            fill!(rows, attcollation: collation);
        }
    }
}

/// The type of an index's column, which for some methods is not that of what they index.
fn stored_type(cx: &Context, index: &Index, key: &IndexKey) -> Type {
    match (index.method, key.operator_class.as_deref()) {
        (IndexMethod::Hash, _) | (IndexMethod::Gin, Some("jsonb_path_ops" | "gin_trgm_ops")) => Type::of(oid::INT4),
        (IndexMethod::Gin, _) => Type::of(cx.element_type(key.expr.ty().oid).unwrap_or(oid::TEXT)),
        _ => key.expr.ty(),
    }
}

fn defaults(_: &Context, relation: &Relation, rows: &mut Rows) {
    for (column, default) in relation.columns.iter().filter_map(|column| Some((column, column.default.as_ref()?))) {
        row!(rows,
            oid: default.oid, adrelid: relation.oid, adnum: column.attribute, adbin: Tree::Main.of(default.oid, true),
        );
    }
}

fn class_oid(cx: &Context, method: IndexMethod, key: &Expr, written: Option<&str>) -> Oid {
    let class = written.map_or_else(
        || facts::default_operator_class(cx, method, key.ty().oid),
        |name| facts::operator_class(method, name),
    );
    class.map_or(0, |class| class.oid)
}

fn indexes(cx: &Context, table: &Relation, rows: &mut Rows) {
    for index in &table.indexes {
        let keys = || index.keys.iter();
        row!(rows,
            indexrelid: index.oid, indrelid: table.oid, indnatts: index.keys.len() + index.include.len(),
            indnkeyatts: index.keys.len(), indisunique: index.unique, indisexclusion: !index.exclusions.is_empty(),
            indnullsnotdistinct: index.nulls_not_distinct, indimmediate: !index.deferrable,
            indisprimary: table.primary_key().is_some_and(|(_, primary)| primary.oid == index.oid),
            indisclustered: index.clustered, indisvalid: cx.catalog.is_index_valid(table, index.oid), indisready: true,
            indislive: true, indisreplident: table.replica_identity == ReplicaIdentity::Index(index.oid),
            indkey: vector(keys().map(|key| key.attribute().unwrap_or(0)).chain(index.include.iter().copied())),
            indcollation: vector(keys().map(|key| index_collation(cx, table, key))),
            indclass: vector(keys().map(|key| class_oid(cx, index.method, &key.expr, key.operator_class.as_deref()))),
            indoption: vector(keys().map(|key| i32::from(key.descending) + 2 * i32::from(key.nulls_first))),
            indexprs: Tree::Keys.of(index.oid, index.attributes().is_none()),
            indpred: Tree::Filter.of(index.oid, index.predicate.is_some()),
        );
    }
}

fn inherits(_: &Context, table: &Relation, rows: &mut Rows) {
    let indexes = table.indexes.iter().filter_map(|index| Some((index.oid, index.parent?)));
    for (child, parent) in table.partition_of.iter().map(|of| (table.oid, of.parent)).chain(indexes) {
        row!(rows, inhrelid: child, inhparent: parent, inhseqno: 1);
    }
}

fn partitioned(cx: &Context, table: &Relation, rows: &mut Rows) {
    let Some(PartitionKey { strategy, keys }) = &table.partition_key else { return };
    let (code, method) = match strategy {
        PartitionStrategy::Range => ('r', IndexMethod::Btree),
        PartitionStrategy::List => ('l', IndexMethod::Btree),
        PartitionStrategy::Hash => ('h', IndexMethod::Hash),
    };
    let attribute = |key: &Expr| if let Expr::Attribute(attribute, _) = key { *attribute } else { 0 };
    let mut partitions = cx.catalog.partitions(table.oid);
    let default = partitions
        .find(|partition| partition.partition_of.as_ref().is_some_and(|of| of.bound == PartitionBound::Default));
    row!(rows,
        partrelid: table.oid, partstrat: letter(code), partnatts: keys.len(),
        partdefid: default.map_or(0, |default| default.oid), partattrs: vector(keys.iter().map(attribute)),
        partclass: vector(keys.iter().map(|key| class_oid(cx, method, key, None))),
        partcollation: vector(keys.iter().map(|key| key_collation(cx, table, key))),
        partexprs: Tree::Keys.of(table.oid, keys.iter().any(|key| attribute(key) == 0)),
    );
}

fn sequence(_: &Context, relation: &Relation, rows: &mut Rows) {
    if let Some(Sequence { ty, start, increment, min, max, cache, cycle, .. }) = relation.sequence {
        row!(rows,
            seqrelid: relation.oid, seqtypid: ty, seqstart: start, seqincrement: increment, seqmax: max, seqmin: min,
            seqcache: cache, seqcycle: cycle,
        );
    }
}

fn rule(_: &Context, relation: &Relation, rows: &mut Rows) {
    if let Some(View { rule_oid, .. }) = relation.view {
        row!(rows,
            oid: rule_oid, rulename: "_RETURN", ev_class: relation.oid, ev_type: letter('1'), ev_enabled: letter('O'),
            is_instead: true, ev_qual: "<>", ev_action: Tree::Main.of(rule_oid, true),
        );
    }
}
