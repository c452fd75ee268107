//! The catalogs that say something about objects of every kind: dependencies, comments and first privileges.
//!
//! `pg_dump` orders its output by `pg_depend`, so the rows hang on the same parts of an object as in PostgreSQL.

use tarn_sql::catalog::*;
use tarn_types::{Oid, builtin_types};

use super::describe::class_of;
use super::facts::{self, PLPGSQL_EXTENSION, class};
use super::initial::initial_catalog;
use super::routines::installed;
use super::rows::{Rows, Source, acl_value, letter};
use crate::context::Context;
use crate::utility::EXTENSIONS;

pub const SOURCES: &[Source] = &[
    Source::new("pg_depend").fixed(extension_members).objects(dependencies).keys(&["objid", "refobjid"]),
    Source::new("pg_shdepend").objects(owners),
    Source::new("pg_description").objects(comments).keys(&["objoid"]),
    Source::new("pg_init_privs").fixed(initial_privileges),
];

const NORMAL: char = 'n';
const AUTOMATIC: char = 'a';
const INTERNAL: char = 'i';

fn depend(cx: &Context, rows: &mut Rows, dependent: Address, on: Address, kind: char) {
    // Our catalog addresses a field by its row type, and PostgreSQL's by its relation.
    let on = Address {
        oid: cx.catalog.relation_of_type(on.oid).filter(|_| on.attribute != 0).map_or(on.oid, |of| of.oid),
        ..on
    };
    if let Some((class, referenced_class)) = class_of(cx, dependent.oid).zip(class_of(cx, on.oid)) {
        row!(rows,
            classid: class, objid: dependent.oid, objsubid: dependent.attribute, refclassid: referenced_class,
            refobjid: on.oid, refobjsubid: on.attribute, deptype: letter(kind),
        );
    }
}

fn extension_members(cx: &Context, rows: &mut Rows) {
    let functions = installed(cx).filter_map(|(function, _)| Some((function.oid, function.extension?)));
    let types = builtin_types().iter().filter_map(|info| Some((info.oid, info.extension()?)));
    let installed = EXTENSIONS.iter().filter_map(|known| cx.catalog.extension(known.0));
    let made = installed.flat_map(|extension| extension.members.iter().map(|member| (*member, &*extension.name)));
    for (member, extension) in
        functions.chain(types).chain(made).filter_map(|(member, name)| Some((member, cx.catalog.extension(name)?.oid)))
    {
        depend(cx, rows, Address::of(member), Address::of(extension), 'e');
    }
    for member in facts::OPERATOR_CLASSES.iter() {
        let Some(extension) = member.extension.and_then(|name| cx.catalog.extension(name)) else { continue };
        for (catalog, oid) in [(class::OPERATOR_CLASS, member.oid), (class::OPERATOR_FAMILY, member.family.0)] {
            row!(rows,
                classid: catalog, objid: oid, refclassid: class::EXTENSION, refobjid: extension.oid,
                deptype: letter('e'),
            );
        }
    }
    row!(rows,
        classid: class::LANGUAGE, objid: facts::language_oid(Language::Plpgsql), refclassid: class::EXTENSION,
        refobjid: cx.catalog.extension("plpgsql").map_or(PLPGSQL_EXTENSION, |extension| extension.oid),
        deptype: letter('e'),
    );
}

fn dependencies(cx: &Context, object: &Object, rows: &mut Rows) {
    if object.oid < FIRST_USER_OID {
        return;
    }
    let relation = object.as_relation();
    let found = object.dependencies();
    for Dependency { dependent, on, automatic } in found.iter().copied() {
        let kind = if automatic { AUTOMATIC } else { NORMAL };
        let has_columns = || {
            found.iter().any(|other| other.dependent == dependent && other.on.oid == on.oid && other.on.attribute != 0)
        };
        let (dependent, kind) = match (cx.catalog.part(dependent.oid), relation) {
            _ if on.attribute == 0 && has_columns() => continue,
            (Some(Part::Whole(_)), Some(relation)) => match (&relation.view, dependent.attribute) {
                _ if on.oid == relation.schema && relation.kind == RelationKind::CompositeType => {
                    (Address::of(relation.row_type), kind)
                }
                (Some(view), 0) if on.oid != relation.schema => (Address::of(view.rule_oid), kind),
                (_, 1..) if on.oid != relation.column(dependent.attribute).ty.oid => (
                    relation
                        .column(dependent.attribute)
                        .default
                        .as_ref()
                        .map_or(dependent, |default| Address::of(default.oid)),
                    kind,
                ),
                _ if is_identity(cx, relation, on) => (dependent, INTERNAL),
                _ => (dependent, kind),
            },
            // What a partition takes from its parent is linked below.
            (Some(Part::Index(..) | Part::Constraint(..) | Part::Trigger(..)), _) if automatic && on.attribute == 0 => {
                continue;
            }
            _ => (dependent, kind),
        };
        depend(cx, rows, dependent, on, kind);
    }
    match object {
        Object::Relation(relation) => parts(cx, relation, rows),
        Object::Type(ty) => {
            depend(cx, rows, Address::of(ty.array_type), Address::of(ty.oid), INTERNAL);
            for constraint in ty.domain().into_iter().flat_map(|domain| &domain.constraints) {
                depend(cx, rows, Address::of(constraint.oid), Address::of(ty.oid), AUTOMATIC);
            }
        }
        _ => {}
    }
}

fn is_identity(cx: &Context, sequence: &Relation, owner: Address) -> bool {
    let identity =
        || cx.catalog.find_relation(owner.oid).filter(|_| owner.attribute != 0)?.column(owner.attribute).identity;
    identity().is_some_and(|identity| identity.sequence == sequence.oid)
}

/// How a relation's parts depend on it, which our catalog has no need to record.
fn parts(cx: &Context, relation: &Relation, rows: &mut Rows) {
    let mut link =
        |dependent: Oid, on: Oid, kind: char| depend(cx, rows, Address::of(dependent), Address::of(on), kind);
    let whole = relation.oid;
    match relation.kind {
        RelationKind::CompositeType => link(whole, relation.row_type, INTERNAL),
        _ => link(relation.row_type, whole, INTERNAL),
    }
    link(relation.array_type, relation.row_type, INTERNAL);
    relation.view.iter().for_each(|view| link(view.rule_oid, whole, INTERNAL));
    relation.policies.iter().for_each(|policy| link(policy.oid, whole, AUTOMATIC));
    relation.triggers.iter().for_each(|trigger| link(trigger.oid, whole, AUTOMATIC));
    for index in &relation.indexes {
        match relation.constraint_of_index(index.oid) {
            Some(constraint) => link(index.oid, constraint.oid, INTERNAL),
            None if index.keys.iter().all(|key| key.attribute().is_none()) => link(index.oid, whole, AUTOMATIC),
            None => {}
        }
    }
    let is_key =
        |constraint: &&Constraint| !matches!(constraint.kind, ConstraintKind::Check(_) | ConstraintKind::NotNull(_));
    let copies = (relation.indexes.iter().map(|index| (index.oid, index.parent)))
        .chain(relation.constraints.iter().filter(is_key).map(|constraint| (constraint.oid, constraint.parent)))
        .chain(relation.triggers.iter().map(|trigger| (trigger.oid, trigger.parent)));
    for (copy, original) in copies.filter_map(|(copy, original)| Some((copy, original?))) {
        link(copy, original, 'P');
        link(copy, whole, 'S');
    }
    for (column, default) in relation.columns.iter().filter_map(|column| Some((column, column.default.as_ref()?))) {
        let kind = if column.generated.is_some() { INTERNAL } else { AUTOMATIC };
        depend(cx, rows, Address::of(default.oid), Address::column(whole, column.attribute), kind);
    }
}

fn owners(cx: &Context, object: &Object, rows: &mut Rows) {
    let grantees =
        object.acl.iter().flatten().map(|grant| (grant.grantee, 'a')).filter(|(role, _)| *role != object.owner);
    for (role, kind) in grantees
        .chain([(object.owner, 'o')])
        .filter(|(role, _)| cx.session.tenant().roles.contains_key(role) && *role != BOOTSTRAP_ROLE)
    {
        row!(rows,
            dbid: cx.session.database_oid(), classid: class_of(cx, object.oid), objid: object.oid,
            refclassid: class::AUTHID, refobjid: role, deptype: letter(kind),
        );
    }
}

fn comments(cx: &Context, object: &Object, rows: &mut Rows) {
    let mut add = |oid: Oid, attribute: Attribute, comment: &Option<String>| {
        if let Some(comment) = comment {
            row!(rows, objoid: oid, classoid: class_of(cx, oid), objsubid: attribute, description: comment);
        }
    };
    let composite = object.as_relation().filter(|relation| relation.kind == RelationKind::CompositeType);
    add(composite.map_or(object.oid, |relation| relation.row_type), 0, &object.comment);
    match object {
        Object::Relation(table) => {
            table.columns.iter().for_each(|column| add(table.oid, column.attribute, &column.comment));
            table.indexes.iter().for_each(|index| add(index.oid, 0, &index.comment));
            table.constraints.iter().for_each(|constraint| add(constraint.oid, 0, &constraint.comment));
            table.triggers.iter().for_each(|trigger| add(trigger.oid, 0, &trigger.comment));
            table.policies.iter().for_each(|policy| add(policy.oid, 0, &policy.comment));
        }
        Object::Type(ty) => {
            ty.domain().into_iter().flat_map(|domain| &domain.constraints).for_each(|c| add(c.oid, 0, &c.comment))
        }
        _ => {}
    }
}

/// A dump leaves out the grants that every database starts with.
fn initial_privileges(cx: &Context, rows: &mut Rows) {
    for object in
        initial_catalog().objects().filter(|object| object.acl.is_some() && cx.catalog.object(object.oid).is_some())
    {
        row!(rows,
            objoid: object.oid, classoid: class_of(cx, object.oid), privtype: letter('i'),
            initprivs: acl_value(cx, &object.acl),
        );
    }
}
