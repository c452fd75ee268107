//! Says what an address stands for: in words, and by the catalog that lists it.

use tarn_sql::builtin::registry;
use tarn_sql::catalog::{Address, Object, Part, RelationKind};
use tarn_sql::deparse;
use tarn_types::{FunctionKind, Oid, Type, builtin_type, oid};

use super::facts::class;
use crate::context::Context;
use crate::{access, functions};

/// The catalog that lists an oid.
pub fn class_of(cx: &Context, oid: Oid) -> Option<Oid> {
    Some(match cx.catalog.part(oid) {
        Some(Part::Whole(Object::Schema(_))) => class::NAMESPACE,
        Some(Part::Whole(Object::Relation(_)) | Part::Index(..)) => class::CLASS,
        Some(Part::Whole(Object::Type(_)) | Part::ImpliedType(_)) => class::TYPE,
        Some(Part::Whole(Object::Routine(_))) => class::PROC,
        Some(Part::Whole(Object::Extension(_))) => class::EXTENSION,
        Some(Part::Whole(Object::DefaultGrants(_))) => class::DEFAULT_ACL,
        Some(Part::Constraint(..) | Part::DomainConstraint(..)) => class::CONSTRAINT,
        Some(Part::Trigger(..)) => class::TRIGGER,
        Some(Part::Policy(..)) => class::POLICY,
        Some(Part::Default(..)) => class::ATTRDEF,
        Some(Part::Rule(_)) => class::REWRITE,
        None if builtin_type(oid).is_some() => class::TYPE,
        None if registry().by_oid(oid)?.kind == FunctionKind::Operator => class::OPERATOR,
        None => class::PROC,
    })
}

/// Such as "constraint c on table t".
pub fn describe(cx: &Context, address: Address) -> Option<String> {
    let whole = |oid: Oid| describe(cx, Address::of(oid));
    let type_name = |oid: Oid| Some(format!("type {}", deparse::find_type_name(cx, Type::of(oid), false)?));
    let function = || Some(format!("function {}", functions::object_name(cx, oid::REGPROCEDURE, address.oid)?));
    if address.attribute != 0 {
        let relation = cx.catalog.holder(address.oid)?.as_relation()?;
        let column = relation.columns.get(usize::from(address.attribute) - 1)?;
        return Some(format!(
            "column {} of {} {}",
            column.name,
            relation.noun(),
            deparse::class_name(cx, relation.oid)?
        ));
    }
    Some(match cx.catalog.part(address.oid) {
        Some(Part::Whole(Object::Relation(relation))) if relation.kind == RelationKind::CompositeType => {
            type_name(relation.row_type)?
        }
        Some(Part::Whole(Object::Relation(relation))) => {
            format!("{} {}", relation.noun(), deparse::class_name(cx, address.oid)?)
        }
        Some(Part::Whole(Object::Type(_)) | Part::ImpliedType(_)) => type_name(address.oid)?,
        Some(Part::Whole(Object::Routine(_))) => function()?,
        Some(Part::Whole(Object::DefaultGrants(defaults))) => {
            format!("default privileges of role {}", access::role_name(cx, defaults.owner))
        }
        Some(Part::Whole(object)) => format!("{} {}", object.noun(), object.name),
        Some(Part::Index(..)) => format!("index {}", deparse::class_name(cx, address.oid)?),
        Some(Part::Constraint(table, constraint)) => format!("constraint {} on {}", constraint.name, whole(table.oid)?),
        Some(Part::DomainConstraint(_, constraint)) => format!("constraint {}", constraint.name),
        Some(Part::Trigger(table, trigger)) => format!("trigger {} on {}", trigger.name, whole(table.oid)?),
        Some(Part::Policy(table, policy)) => format!("policy {} on {}", policy.name, whole(table.oid)?),
        Some(Part::Default(table, column)) => {
            format!("default value for {}", describe(cx, Address::column(table.oid, column.attribute))?)
        }
        Some(Part::Rule(view)) => format!("rule _RETURN on {}", whole(view.oid)?),
        None => type_name(address.oid).or_else(function)?,
    })
}
