//! The catalogs of types, casts, collations and what indexes are made with.

use tarn_sql::builtin::registry;
use tarn_sql::catalog::*;
use tarn_sql::deparse;
use tarn_types::{CastContext, Oid, TypeCatalog, TypeInfo, TypeKind, builtin_types};

use super::facts::{self, ARRAY_SUBSCRIPT_HANDLER, COLLATIONS, INDEX_METHODS, OPERATOR_CLASSES, TABLE_METHODS, UTF8};
use super::rows::{Rows, Source, Tree, acl_value, letter};
use crate::context::Context;

pub const SOURCES: &[Source] = &[
    Source::new("pg_type").fixed(built_in).objects(user_types).keys(&["oid", "typname", "typrelid"]),
    Source::new("pg_enum").objects(labels).keys(&["enumtypid"]),
    Source::new("pg_range").fixed(ranges),
    Source::new("pg_cast").fixed(casts),
    Source::new("pg_collation").fixed(collations),
    Source::new("pg_am").fixed(methods),
    Source::new("pg_opclass").fixed(operator_classes),
    Source::new("pg_opfamily").fixed(operator_families),
];

/// Tools take a cast with a lower oid than a user's to be built in.
const FIRST_CAST_OID: Oid = 10_000;

fn type_row(cx: &Context, rows: &mut Rows, info: &TypeInfo, schema: Oid, owner: Oid) {
    let layout = facts::layout(cx, info.oid);
    let kind = match info.kind {
        TypeKind::Array if info.category == 'P' => 'p',
        TypeKind::Base if info.category == 'R' => 'm',
        TypeKind::Base | TypeKind::Array => 'b',
        TypeKind::Pseudo => 'p',
        TypeKind::Enum { .. } => 'e',
        TypeKind::Domain { .. } => 'd',
        TypeKind::Composite { .. } => 'c',
        TypeKind::Range { .. } => 'r',
    };
    let [input, output, receive, send] = layout.functions;
    row!(rows,
        oid: info.oid, typname: &info.name, typnamespace: schema, typowner: owner, typlen: info.length,
        typbyval: layout.by_value, typtype: letter(kind), typcategory: letter(info.category),
        typispreferred: info.preferred, typisdefined: true,
        typdelim: letter(info.delimiter()),
        typsubscript: if info.element == 0 { 0 } else { ARRAY_SUBSCRIPT_HANDLER }, typelem: info.element,
        typarray: info.array, typinput: input, typoutput: output, typreceive: receive, typsend: send,
        typalign: letter(layout.alignment), typstorage: letter(layout.storage), typtypmod: -1,
        typcollation: layout.collation,
    );
}

fn built_in(cx: &Context, rows: &mut Rows) {
    for info in builtin_types() {
        if let Some(schema) = cx.catalog.builtin_schema(info.extension()) {
            type_row(cx, rows, info, schema, BOOTSTRAP_ROLE);
        }
    }
}

fn user_types(cx: &Context, object: &Object, rows: &mut Rows) {
    let own = object.as_relation().map_or(object.oid, |relation| relation.row_type);
    let Some(info) = cx.user_type(own) else { return };
    type_row(cx, rows, info, object.schema, object.owner);
    fill!(rows, typrelid: object.as_relation().map_or(0, |relation| relation.oid));
    if object.securable() == Some(Securable::Type) {
        fill!(rows, typacl: acl_value(cx, &object.acl));
    }
    if let Some(domain) = cx.catalog.find_type(own).and_then(|ty| ty.domain()) {
        fill!(rows,
            typnotnull: domain.constraints.iter().any(|constraint| constraint.check.is_none()),
            typbasetype: domain.base.oid, typtypmod: domain.base.typmod,
            typndims: i32::from(cx.type_info(domain.base.oid).is_ok_and(|base| base.element != 0)),
            typdefaultbin: Tree::Main.of(own, domain.default.is_some()),
            typdefault: domain.default.as_ref().map(|default| deparse::stored_expression(cx, default, None, false)),
        );
    }
    if let Some(array) = cx.user_type(info.array) {
        type_row(cx, rows, array, object.schema, object.owner);
    }
}

fn labels(_: &Context, object: &Object, rows: &mut Rows) {
    if let Object::Type(ty) = object
        && let UserTypeKind::Enum(labels) = &ty.kind
    {
        // Positions can lie closer together than a `real` can show.
        let crowded = labels.windows(2).any(|pair| pair[0].position as f32 == pair[1].position as f32);
        for (label, rank) in labels.iter().zip(1..) {
            let order = if crowded { f64::from(rank) } else { label.position };
            row!(rows, oid: label.oid, enumtypid: ty.oid, enumsortorder: order as f32, enumlabel: &label.label);
        }
    }
}

fn ranges(cx: &Context, rows: &mut Rows) {
    for info in builtin_types() {
        if let TypeKind::Range { subtype } = info.kind {
            let multirange =
                tarn_types::builtin_type_named(&info.name.replace("range", "multirange")).map_or(0, |found| found.oid);
            let class = facts::default_operator_class(cx, IndexMethod::Btree, subtype).map_or(0, |class| class.oid);
            row!(rows, rngtypid: info.oid, rngsubtype: subtype, rngmultitypid: multirange, rngsubopc: class);
        }
    }
}

fn casts(cx: &Context, rows: &mut Rows) {
    for (cast, oid) in registry().casts().into_iter().zip(FIRST_CAST_OID..) {
        let context = match cast.context {
            CastContext::Implicit => 'i',
            CastContext::Assignment => 'a',
            CastContext::Explicit => 'e',
        };
        if cx.catalog.schema_of_type(cast.from).and(cx.catalog.schema_of_type(cast.to)).is_some() {
            row!(rows,
                oid: oid, castsource: cast.from, casttarget: cast.to,
                castfunc: cast.function.map_or(0, |function| function.oid), castcontext: letter(context),
                castmethod: letter(if cast.function.is_some() { 'f' } else { 'b' }),
            );
        }
    }
}

fn collations(_: &Context, rows: &mut Rows) {
    for (oid, name, provider, locale) in COLLATIONS {
        let of = |wanted: char| (provider == wanted).then_some(locale);
        row!(rows,
            oid: oid, collname: name, collnamespace: PG_CATALOG, collowner: BOOTSTRAP_ROLE,
            collprovider: letter(provider), collisdeterministic: true,
            collencoding: if matches!(name, "default" | "C" | "POSIX") { -1 } else { UTF8 }, collcollate: of('c'),
            collctype: of('c'), colllocale: of('b'),
        );
    }
}

fn methods(cx: &Context, rows: &mut Rows) {
    for (_, oid, name, handler) in TABLE_METHODS {
        row!(rows, oid: oid, amname: name, amhandler: handler, amtype: letter('t'));
    }
    for (method, oid, handler) in
        INDEX_METHODS.into_iter().filter(|known| cx.catalog.builtin_schema(known.0.extension()).is_some())
    {
        row!(rows, oid: oid, amname: method.name(), amhandler: handler, amtype: letter('i'));
    }
}

fn operator_classes(cx: &Context, rows: &mut Rows) {
    for (class, schema) in OPERATOR_CLASSES.iter().filter_map(|class| Some((class, class.schema(cx)?))) {
        row!(rows,
            oid: class.oid, opcmethod: facts::method_oid(class.method), opcname: class.name, opcnamespace: schema,
            opcowner: BOOTSTRAP_ROLE, opcfamily: class.family.0, opcintype: class.input, opcdefault: class.is_default,
        );
    }
}

fn operator_families(cx: &Context, rows: &mut Rows) {
    let families: std::collections::BTreeMap<_, _> =
        OPERATOR_CLASSES.iter().filter_map(|class| Some((class.family, (class.method, class.schema(cx)?)))).collect();
    for ((oid, name), (method, schema)) in families {
        row!(rows,
            oid: oid, opfmethod: facts::method_oid(method), opfname: name, opfnamespace: schema,
            opfowner: BOOTSTRAP_ROLE,
        );
    }
}
