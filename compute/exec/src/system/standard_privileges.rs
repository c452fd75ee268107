//! The views of `information_schema` about roles and what they have been granted.

use tarn_sql::catalog::*;
use tarn_types::Oid;

use super::rows::{Rows, Source, yes_or_no};
use super::standard::{is_table_or_view, table_row};
use super::standard_types::routine_row;
use crate::access::{self, PREDEFINED_ROLES};
use crate::context::Context;

/// Each `role_…` view is its namesake without the grants that reach the current role only through PUBLIC.
pub const SOURCES: &[Source] = &[
    Source::new("enabled_roles").fixed(enabled_roles),
    Source::new("applicable_roles").fixed(applicable_roles),
    Source::new("table_privileges").relations(|cx, table, rows| tables(cx, table, rows, true)).keys(&["table_name"]),
    Source::new("role_table_grants").relations(|cx, table, rows| tables(cx, table, rows, false)).keys(&["table_name"]),
    Source::new("column_privileges").relations(|cx, table, rows| columns(cx, table, rows, true)).keys(&["table_name"]),
    Source::new("role_column_grants")
        .relations(|cx, table, rows| columns(cx, table, rows, false))
        .keys(&["table_name"]),
    Source::new("routine_privileges").objects(|cx, object, rows| routines(cx, object, rows, true)),
    Source::new("role_routine_grants").objects(|cx, object, rows| routines(cx, object, rows, false)),
    Source::new("usage_privileges").objects(|cx, object, rows| usage(cx, object, rows, true)),
    Source::new("role_usage_grants").objects(|cx, object, rows| usage(cx, object, rows, false)),
];

fn is_enabled(cx: &Context, role: Oid) -> bool {
    role != PUBLIC && access::has_privileges_of(cx, cx.session.current_role(), role)
}

fn enabled_roles(cx: &Context, rows: &mut Rows) {
    for role in cx
        .session
        .tenant()
        .roles
        .keys()
        .copied()
        .chain(PREDEFINED_ROLES.map(|role| role.0))
        .filter(|role| is_enabled(cx, *role))
    {
        row!(rows, role_name: access::role_name(cx, role));
    }
}

fn applicable_roles(cx: &Context, rows: &mut Rows) {
    for member in cx.session.tenant().roles.values().filter(|member| is_enabled(cx, member.oid)) {
        for membership in &member.member_of {
            row!(rows,
                grantee: &member.name, role_name: access::role_name(cx, membership.role),
                is_grantable: yes_or_no(membership.admin),
            );
        }
    }
}

/// Adds a row, begun by `start`, for each of the `shown` privileges in each grant that concerns the current role.
fn each_privilege(
    cx: &Context,
    rows: &mut Rows,
    grants: &[Grant],
    owner: Oid,
    shown: Privileges,
    with_public: bool,
    start: impl Fn(&mut Rows),
) {
    let concerns = |grant: &&Grant| {
        is_enabled(cx, grant.grantor) || is_enabled(cx, grant.grantee) || with_public && grant.grantee == PUBLIC
    };
    for grant in grants.iter().filter(concerns) {
        let grantee = if grant.grantee == PUBLIC { "PUBLIC".to_owned() } else { access::role_name(cx, grant.grantee) };
        let owns = grant.grantee != PUBLIC && access::has_privileges_of(cx, grant.grantee, owner);
        for (privilege, keyword, _) in
            Privileges::NAMES.into_iter().filter(|known| (grant.privileges & shown).contains(known.0))
        {
            start(rows);
            fill!(rows,
                grantor: access::role_name(cx, grant.grantor), privilege_type: keyword,
                grantee: &grantee,
                is_grantable: yes_or_no(owns || grant.grantable.contains(privilege)),
                with_hierarchy: yes_or_no(privilege == Privileges::SELECT),
            );
        }
    }
}

fn tables(cx: &Context, table: &Relation, rows: &mut Rows, with_public: bool) {
    if is_table_or_view(table) {
        let (grants, shown) =
            (access::grants(table, Securable::Table), Securable::Table.all_privileges().without(Privileges::MAINTAIN));
        each_privilege(cx, rows, &grants, table.owner, shown, with_public, |rows| table_row(cx, table, rows));
    }
}

fn columns(cx: &Context, table: &Relation, rows: &mut Rows, with_public: bool) {
    for column in table.live_columns().filter(|_| is_table_or_view(table)) {
        let mut grants = access::grants(table, Securable::Table).into_owned();
        column.acl.iter().flatten().for_each(|grant| grant.merge_into(&mut grants));
        each_privilege(cx, rows, &grants, table.owner, Securable::Column.all_privileges(), with_public, |rows| {
            table_row(cx, table, rows);
            fill!(rows, column_name: &column.name);
        });
    }
}

fn routines(cx: &Context, object: &Object, rows: &mut Rows, with_public: bool) {
    if let Object::Routine(routine) = object {
        let grants = access::grants(routine, Securable::Routine);
        each_privilege(cx, rows, &grants, routine.owner, Privileges::EXECUTE, with_public, |rows| {
            routine_row(cx, routine, rows)
        });
    }
}

fn usage(cx: &Context, object: &Object, rows: &mut Rows, with_public: bool) {
    let (kind, keyword) = match object {
        Object::Type(ty) if ty.domain().is_some() => (Securable::Type, "DOMAIN"),
        Object::Relation(relation) if relation.sequence.is_some() => (Securable::Sequence, "SEQUENCE"),
        _ => return,
    };
    each_privilege(cx, rows, &access::grants(object, kind), object.owner, Privileges::USAGE, with_public, |rows| {
        let (database, schema) = (cx.session.database_name(), cx.catalog.schema_name(object.schema));
        row!(rows, object_catalog: database, object_schema: schema, object_name: &object.name, object_type: keyword);
    });
}
