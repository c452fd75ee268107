//! What each object depends on, worked out from its definition.

use tarn_types::{Oid, Value, builtin_type, oid};

use super::*;
use crate::builtin::registry;
use crate::expr::{Callee, CastMethod, Expr, Slot};
use crate::query::{Body, Query, SourceKind};
use crate::walk::{Item, Walk};

/// An object, a part of one (an index, constraint, default, trigger, policy or view rule), or a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address {
    pub oid: Oid,
    /// Zero for the whole.
    pub attribute: Attribute,
}

impl Address {
    pub fn of(oid: Oid) -> Self {
        Self { oid, attribute: 0 }
    }

    pub fn column(oid: Oid, attribute: Attribute) -> Self {
        Self { oid, attribute }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Dependency {
    pub dependent: Address,
    pub on: Address,
    /// The dependent is dropped with what it depends on, even without CASCADE.
    pub automatic: bool,
}

impl Object {
    /// The dependencies of the object and its parts. Those on built-in things, and of a part on the object that
    /// holds it, are left out; those of a part on that object's columns are not.
    pub fn dependencies(&self) -> Vec<Dependency> {
        let mut found = Collector { dependent: Address::of(self.oid), subject: 0, automatic: false, list: Vec::new() };
        found.push(Address::of(self.schema), matches!(self, Self::DefaultGrants(_)));
        match self {
            Self::Relation(relation) => found.relation(relation),
            Self::Type(ty) => ty.domain().into_iter().for_each(|domain| found.domain(domain)),
            Self::Routine(routine) => found.routine(routine),
            Self::Schema(_) | Self::Extension(_) | Self::DefaultGrants(_) => {}
        }
        found.list.sort_unstable();
        found.list.dedup();
        found.list
    }
}

struct Collector {
    dependent: Address,
    /// The relation that `Expr::Attribute` refers to.
    subject: Oid,
    /// Whether dependencies on the subject's columns are automatic.
    automatic: bool,
    list: Vec<Dependency>,
}

impl Collector {
    fn part(&mut self, dependent: Address, automatic: bool) {
        (self.dependent, self.automatic) = (dependent, automatic);
    }

    fn push(&mut self, on: Address, automatic: bool) {
        let in_extension = builtin_type(on.oid).is_some_and(|info| info.extension().is_some());
        if on.oid >= FIRST_USER_OID || matches!(on.oid, PUBLIC_SCHEMA | TEMP_SCHEMA) || in_extension {
            self.list.push(Dependency { dependent: self.dependent, on, automatic });
        }
    }

    fn add(&mut self, on: Address) {
        self.push(on, false);
    }

    fn own_columns(&mut self, attributes: &[Attribute]) {
        for attribute in attributes {
            self.push(Address::column(self.subject, *attribute), self.automatic);
        }
    }

    fn relation(&mut self, relation: &Relation) {
        self.subject = relation.oid;
        if let Some((table, attribute)) = relation.sequence.and_then(|sequence| sequence.owned_by) {
            self.push(Address::column(table, attribute), true);
        }
        if let Some(partition) = &relation.partition_of {
            self.push(Address::of(partition.parent), true);
        }
        relation.partition_key.iter().flat_map(|key| &key.keys).for_each(|key| self.tree(key));
        for column in relation.live_columns() {
            self.part(Address::column(relation.oid, column.attribute), false);
            self.add(Address::of(column.ty.oid));
            if let Some(default) = &column.default {
                // A generated column goes when its expression does; any other only loses its default.
                if column.generated.is_none() {
                    self.part(Address::of(default.oid), false);
                }
                self.tree(&default.expr);
            }
        }
        for index in &relation.indexes {
            let owner = relation.constraint_of_index(index.oid).map_or(index.oid, |constraint| constraint.oid);
            self.part(Address::of(owner), true);
            index.keys.iter().map(|key| &key.expr).chain(&index.predicate).for_each(|expr| self.tree(expr));
            self.own_columns(&index.include);
            // An operator class is no object, so a function stands for it among its extension's members.
            let trigrams = index.keys.iter().any(IndexKey::has_trigrams).then_some("show_trgm");
            if let Some(name) = trigrams.or(index.method.extension().map(|_| "hamming_distance")) {
                registry().named(name).for_each(|function| self.add(Address::of(function.oid)));
            }
            index.parent.into_iter().for_each(|parent| self.push(Address::of(parent), true));
        }
        relation.constraints.iter().for_each(|constraint| self.constraint(constraint));
        for trigger in &relation.triggers {
            self.part(Address::of(trigger.oid), false);
            if registry().by_oid(trigger.routine).is_none() {
                self.add(Address::of(trigger.routine));
            }
            self.own_columns(&trigger.columns);
            trigger.condition.iter().for_each(|condition| self.tree(condition));
            trigger.parent.into_iter().for_each(|parent| self.push(Address::of(parent), true));
        }
        for policy in &relation.policies {
            self.part(Address::of(policy.oid), false);
            policy.using.iter().chain(&policy.check).for_each(|stored| self.tree(&stored.tree));
        }
        if let Some(view) = &relation.view {
            self.part(Address::of(relation.oid), false);
            self.tree(&view.query.tree);
        }
    }

    fn constraint(&mut self, constraint: &Constraint) {
        self.part(Address::of(constraint.oid), true);
        constraint.parent.into_iter().for_each(|parent| self.push(Address::of(parent), true));
        match &constraint.kind {
            ConstraintKind::NotNull(attribute) => self.own_columns(&[*attribute]),
            ConstraintKind::Check(check) => self.tree(check),
            ConstraintKind::PrimaryKey(_) | ConstraintKind::Unique(_) | ConstraintKind::Exclusion(_) => {}
            ConstraintKind::ForeignKey(key) => {
                self.own_columns(&key.columns);
                self.add(Address::of(key.index));
                key.referenced.iter().for_each(|attribute| self.add(Address::column(key.table, *attribute)));
            }
        }
    }

    fn domain(&mut self, domain: &Domain) {
        self.add(Address::of(domain.base.oid));
        domain.default.iter().for_each(|default| self.tree(default));
        for constraint in &domain.constraints {
            self.part(Address::of(constraint.oid), false);
            constraint.check.iter().for_each(|check| self.tree(check));
        }
    }

    fn routine(&mut self, routine: &Routine) {
        self.add(Address::of(routine.returns));
        if let Some(aggregate) = &routine.aggregate {
            self.add(Address::of(aggregate.state));
            for callee in [aggregate.step].into_iter().chain(aggregate.finish) {
                self.callee(callee);
            }
        }
        for parameter in &routine.parameters {
            self.add(Address::of(parameter.ty));
            parameter.default.iter().for_each(|default| self.tree(default));
        }
        routine.bound_body.iter().flat_map(|body| &body.statements).for_each(|stored| self.tree(&stored.tree));
    }

    fn tree<T: Walk + Clone>(&mut self, tree: &T) {
        let mut columns: Vec<(Slot, Address)> = Vec::new();
        let mut used = crate::plan::SlotSet::default();
        tree.clone().walk(&mut |item| match item {
            Item::Expr(Expr::Column(slot, _)) => used.insert(*slot),
            Item::Expr(expr) => self.expr(expr),
            Item::Source(source) => {
                if let SourceKind::Functions { calls, .. } = &source.kind {
                    let fields = calls.iter().flat_map(|call| {
                        (0..call.width).map(|at| Some(Address::column(call.expr.ty().oid, *call.attributes.get(at)?)))
                    });
                    columns.extend(
                        source.columns.iter().zip(fields).filter_map(|(column, field)| Some((column.slot, field?))),
                    );
                }
                if let Some(relation) = source.relation() {
                    self.add(Address::of(relation));
                    let origins = source.columns.iter().filter_map(|column| Some((column.slot, column.origin?)));
                    columns.extend(origins.map(|(slot, (oid, attribute))| (slot, Address::column(oid, attribute))));
                }
            }
            Item::Query(query) => self.grouping(query),
            Item::Slot(_) => {}
        });
        columns.into_iter().filter(|(slot, _)| used.contains(*slot)).for_each(|(_, column)| self.add(column));
    }

    fn callee(&mut self, callee: Callee) {
        if !matches!(callee, Callee::Builtin(function) if function.extension.is_none()) {
            self.add(Address::of(callee.oid()));
        }
    }

    fn grouping(&mut self, query: &Query) {
        if let Body::Select(select) = &query.body {
            select.aggregates().for_each(|aggregate| self.callee(aggregate.call.callee));
            select.grouping.iter().flat_map(|grouping| &grouping.relies_on).for_each(|key| self.add(Address::of(*key)));
        }
    }

    fn expr(&mut self, expr: &Expr) {
        match expr {
            Expr::Attribute(attribute @ 1.., _) if self.subject != 0 => self.own_columns(&[*attribute]),
            Expr::NextValue(sequence, _) => self.add(Address::of(*sequence)),
            Expr::Call(call) => self.callee(call.callee),
            Expr::Const(constant) => {
                self.add(Address::of(constant.ty.oid));
                if let (oid::REGCLASS | oid::REGTYPE | oid::REGPROC | oid::REGPROCEDURE, Value::Int(object)) =
                    (constant.ty.oid, &constant.value)
                {
                    self.add(Address::of(*object as Oid));
                }
            }
            Expr::Cast(cast) if !matches!(cast.method, CastMethod::Typmod { .. }) => self.add(Address::of(cast.ty.oid)),
            Expr::Row(row) => self.add(Address::of(row.ty.oid)),
            // A field is addressed by its row type. A trigger's OLD and NEW are the subject's own.
            Expr::Field(field) => match field.record {
                Expr::Param(..) if self.subject != 0 => self.own_columns(&[field.attribute]),
                _ => self.add(Address::column(field.record.ty().oid, field.attribute)),
            },
            _ => {}
        }
    }
}
