//! What an oid stands for, whether that is an object or something inside one.

use std::sync::Arc;

use tarn_types::Oid;

use super::*;
use crate::expr::Expr;

#[derive(Clone, Copy, Debug)]
pub enum Part<'a> {
    Whole(&'a Object),
    Index(&'a Arc<Relation>, &'a Index),
    Constraint(&'a Arc<Relation>, &'a Constraint),
    Trigger(&'a Arc<Relation>, &'a Trigger),
    Policy(&'a Arc<Relation>, &'a Policy),
    Default(&'a Arc<Relation>, &'a Column),
    /// A view's query.
    Rule(&'a Arc<Relation>),
    /// A relation's row type, or the array type of that or of a user's type.
    ImpliedType(&'a Object),
    DomainConstraint(&'a Arc<UserType>, &'a DomainConstraint),
}

impl Catalog {
    pub fn part(&self, oid: Oid) -> Option<Part<'_>> {
        let holder = self.holder(oid)?;
        let inner = match holder {
            _ if holder.oid == oid => Some(Part::Whole(holder)),
            Object::Relation(relation) => relation_part(relation, oid),
            Object::Type(ty) => {
                let mut constraints = ty.domain().into_iter().flat_map(|domain| &domain.constraints);
                constraints.find(|constraint| constraint.oid == oid).map(|found| Part::DomainConstraint(ty, found))
            }
            _ => None,
        };
        Some(inner.unwrap_or(Part::ImpliedType(holder)))
    }

    /// A table and its partitions at every depth, parents first.
    pub fn family<'a>(&'a self, table: &'a Arc<Relation>) -> Vec<&'a Arc<Relation>> {
        let mut family = vec![table];
        let mut visited = 0;
        while let Some(member) = family.get(visited) {
            if member.partition_key.is_some() {
                family.extend(self.partitions(member.oid));
            }
            visited += 1;
        }
        family
    }

    /// False for an index of a partitioned table while some partition has none attached to it.
    pub fn is_index_valid(&self, table: &Relation, index: Oid) -> bool {
        table.partition_key.is_none()
            || self.partitions(table.oid).all(|partition| {
                let mut attached = partition.indexes.iter().filter(|child| child.parent == Some(index));
                attached.any(|child| self.is_index_valid(partition, child.oid))
            })
    }
}

fn relation_part(relation: &Arc<Relation>, oid: Oid) -> Option<Part<'_>> {
    let has_default = |column: &&Column| column.default.as_ref().is_some_and(|default| default.oid == oid);
    (relation.index(oid).map(|index| Part::Index(relation, index)))
        .or_else(|| relation.constraints.iter().find(|c| c.oid == oid).map(|c| Part::Constraint(relation, c)))
        .or_else(|| relation.triggers.iter().find(|t| t.oid == oid).map(|t| Part::Trigger(relation, t)))
        .or_else(|| relation.policies.iter().find(|p| p.oid == oid).map(|p| Part::Policy(relation, p)))
        .or_else(|| relation.columns.iter().find(has_default).map(|column| Part::Default(relation, column)))
        .or_else(|| relation.view.as_ref().filter(|view| view.rule_oid == oid).map(|_| Part::Rule(relation)))
}

impl Relation {
    /// The storage of the rows and of each index.
    pub fn storages(&self) -> impl Iterator<Item = tarn_format::StorageId> + use<'_> {
        let indexes = self.indexes.iter().map(|index| index.storage);
        [self.storage].into_iter().chain(indexes).chain(self.incremental_state()).filter(|storage| storage.0 != 0)
    }

    /// `None` unless it is an incremental materialized view.
    pub fn incremental_state(&self) -> Option<tarn_format::StorageId> {
        self.view.as_ref().map(|view| view.state).filter(|state| state.0 != 0)
    }

    /// Every expression that the relation holds outside a view's query.
    pub fn expressions_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        let defaults = self.columns.iter_mut().filter_map(|column| Some(&mut column.default.as_mut()?.expr));
        let indexed =
            self.indexes.iter_mut().flat_map(|i| i.keys.iter_mut().map(|key| &mut key.expr).chain(&mut i.predicate));
        let checks = self.constraints.iter_mut().filter_map(|constraint| match &mut constraint.kind {
            ConstraintKind::Check(check) => Some(check),
            _ => None,
        });
        let conditions = self.triggers.iter_mut().filter_map(|trigger| trigger.condition.as_mut());
        let policies = self.policies.iter_mut().flat_map(|policy| policy.using.iter_mut().chain(&mut policy.check));
        let keys = self.partition_key.iter_mut().flat_map(|key| &mut key.keys);
        defaults
            .chain(indexed)
            .chain(checks)
            .chain(conditions)
            .chain(policies.map(|stored| &mut stored.tree))
            .chain(keys)
    }

    pub fn not_null_constraint(&self, attribute: Attribute) -> Option<&Constraint> {
        self.constraints.iter().find(|c| matches!(c.kind, ConstraintKind::NotNull(column) if column == attribute))
    }
}

impl Object {
    /// `None` for the objects that have no privileges.
    pub fn securable(&self) -> Option<Securable> {
        match self {
            Self::Schema(_) => Some(Securable::Schema),
            Self::Relation(relation) if relation.kind == RelationKind::CompositeType => Some(Securable::Type),
            Self::Relation(relation) => Some(relation.securable()),
            Self::Type(_) => Some(Securable::Type),
            Self::Routine(_) => Some(Securable::Routine),
            Self::Extension(_) | Self::DefaultGrants(_) => None,
        }
    }

    /// The word for this object in messages.
    pub fn noun(&self) -> &'static str {
        match self {
            Self::Schema(_) => "schema",
            Self::Relation(relation) if relation.kind != RelationKind::CompositeType => relation.noun(),
            Self::Relation(_) | Self::Type(_) => "type",
            Self::Routine(routine) if routine.procedure => "procedure",
            Self::Routine(routine) if routine.aggregate.is_some() => "aggregate",
            Self::Routine(_) => "function",
            Self::Extension(_) => "extension",
            Self::DefaultGrants(_) => "default privileges",
        }
    }
}

impl Expr {
    /// The name of the built-in that the expression calls, such as the operator of an exclusion constraint.
    pub fn operator_name(&self) -> Option<&'static str> {
        if let Self::Call(call) = self { Some(&call.builtin()?.0.name) } else { None }
    }

    /// The columns of its subject that a stored expression uses, in order of first use. Zero is the whole row.
    pub fn attributes(&self) -> Vec<Attribute> {
        let mut found = Vec::new();
        self.each(&mut |expr| {
            if let Self::Attribute(attribute, _) = expr
                && !found.contains(attribute)
            {
                found.push(*attribute);
            }
        });
        found
    }
}
