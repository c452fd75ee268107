//! Adds, validates and drops a table's constraints. Those of a partitioned table are copied to every partition.

use tarn_sql::ast::{self, ConstrType, NodeExt};
use tarn_sql::bind::{Binder, Clause};
use tarn_sql::catalog::*;
use tarn_sql::expr::{Expr, Test};
use tarn_txn::LockMode;
use tarn_types::{Error, Oid, Result, Value};

use super::column;
use super::ddl::Ddl;
use super::partition::translate_constraint;
use super::target::column_of;
use crate::{eval, modify, table};

pub fn timing(constraint: &ast::Constraint) -> Timing {
    Timing { deferrable: constraint.deferrable, initially_deferred: constraint.initdeferred }
}

pub fn no_such_constraint(table: &Relation, name: &str) -> Error {
    err!(UNDEFINED_OBJECT, "constraint \"{name}\" of relation \"{}\" does not exist", table.name)
}

pub fn require_free_name(table: &Relation, name: &str) -> Result<()> {
    let names_trigger = table.triggers.iter().any(|trigger| trigger.constraint.is_some() && trigger.name == name);
    if table.constraint_named(name).is_some() || names_trigger {
        bail!(DUPLICATE_OBJECT, "constraint \"{name}\" for relation \"{}\" already exists", table.name);
    }
    Ok(())
}

pub fn constraint_mut(table: &mut Relation, oid: Oid) -> &mut Constraint {
    table.constraints.iter_mut().find(|constraint| constraint.oid == oid).expect("the table is locked")
}

/// Whether a partition's own constraint can serve as the copy of its parent's.
fn is_equivalent(own: &Constraint, copy: &Constraint) -> bool {
    match (&own.kind, &copy.kind) {
        (ConstraintKind::NotNull(own), ConstraintKind::NotNull(copy)) => own == copy,
        (ConstraintKind::Check(left), ConstraintKind::Check(right)) => own.name == copy.name && left == right,
        (ConstraintKind::ForeignKey(left), ConstraintKind::ForeignKey(right)) => {
            let shape = |key: &ForeignKey| (key.table, key.match_full, key.on_update, key.on_delete);
            (&left.columns, &left.referenced, shape(left), own.timing)
                == (&right.columns, &right.referenced, shape(right), copy.timing)
                && own.parent.is_none()
        }
        _ => false,
    }
}

impl Ddl<'_> {
    /// `recurse` is false after `ONLY`.
    pub fn add_constraint(&mut self, oid: Oid, written: &ast::Constraint, recurse: bool) -> Result<()> {
        let table = self.relation(oid)?;
        let (kind, columns, label) = match written.contype() {
            ConstrType::ConstrPrimary | ConstrType::ConstrUnique => return self.add_key(&table, written, recurse),
            ConstrType::ConstrNotnull => {
                let column =
                    column_of(&table, written.keys.first().and_then(NodeExt::text).unwrap_or_default(), "alter")?;
                if let Some(existing) = table.not_null_constraint(column.attribute) {
                    return self.repeat_not_null(&table, existing, written);
                }
                (ConstraintKind::NotNull(column.attribute), vec![column.attribute], "not_null")
            }
            ConstrType::ConstrCheck => {
                let check = Binder::new(&self.cx).with_table(&table).condition(
                    written.raw_expr.required()?,
                    Clause::Check,
                    "CHECK",
                )?;
                let named_after = Some(check.attributes()).filter(|columns| matches!(columns[..], [only] if only != 0));
                (ConstraintKind::Check(check), named_after.unwrap_or_default(), "check")
            }
            ConstrType::ConstrForeign => {
                let key = self.foreign_key(&table, written)?;
                (ConstraintKind::ForeignKey(key.clone()), key.columns, "fkey")
            }
            _ => return self.add_exclusion(&table, written, recurse),
        };
        let name = match written.conname.as_str() {
            "" => {
                self.constraint_name(&table, &columns.iter().map(|c| &table.column(*c).name).collect::<Vec<_>>(), label)
            }
            name => name.into(),
        };
        let enforced = written.is_enforced || label == "not_null";
        let constraint = Constraint {
            timing: timing(written),
            validated: enforced && !written.skip_validation,
            enforced,
            no_inherit: written.is_no_inherit,
            ..Constraint::new(self.new_oid()?, name, kind)
        };
        if table.constraints.iter().any(|own| own.parent.is_some() && is_equivalent(own, &constraint)) {
            self.notice(format!("merging constraint \"{}\" with inherited definition", constraint.name));
            return Ok(());
        }
        self.install_constraint(oid, constraint, recurse)
    }

    /// A column has at most one NOT NULL constraint.
    fn repeat_not_null(&mut self, table: &Relation, existing: &Constraint, written: &ast::Constraint) -> Result<()> {
        let is_renamed = !written.conname.is_empty() && existing.name != written.conname && existing.parent.is_none();
        if is_renamed || existing.no_inherit != written.is_no_inherit {
            return Err(err!(
                OBJECT_NOT_IN_PREREQUISITE_STATE,
                "cannot create a second not-null constraint on a column of \"{}\"",
                table.name
            )
            .detail(format_args!(
                "A not-null constraint named \"{}\" already exists for this column.",
                existing.name
            )));
        }
        if !written.conname.is_empty() && existing.name != written.conname {
            require_free_name(table, &written.conname)?;
            self.edit(table.oid, |table| constraint_mut(table, existing.oid).name = written.conname.as_str().into())?;
        }
        if written.skip_validation { Ok(()) } else { self.validate_constraint(table.oid, existing.oid) }
    }

    pub fn set_not_null(&mut self, table: &Relation, name: &str, recurse: bool) -> Result<()> {
        match table.not_null_constraint(column_of(table, name, "alter")?.attribute) {
            Some(existing) => self.validate_constraint(table.oid, existing.oid),
            None => self.add_constraint(table.oid, &column::not_null(name), recurse),
        }
    }

    /// Adds a constraint that needs no index, and checks the rows unless it is `NOT VALID`.
    pub fn install_constraint(&mut self, oid: Oid, constraint: Constraint, recurse: bool) -> Result<()> {
        let mut table = self.open(oid)?;
        require_free_name(&table, &constraint.name)?;
        if table.partition_key.is_some() && constraint.no_inherit {
            bail!(INVALID_TABLE_DEFINITION, "cannot add NO INHERIT constraint to partitioned table \"{}\"", table.name);
        }
        if let ConstraintKind::NotNull(attribute) = constraint.kind {
            table.column_mut(attribute).not_null = true;
        }
        table.constraints.push(constraint.clone());
        self.put(table)?;
        let table = self.relation(oid)?;
        if constraint.validated {
            self.check_rows(&table, &constraint)?;
        }
        let is_foreign = matches!(constraint.kind, ConstraintKind::ForeignKey(_));
        let mode = if is_foreign { LockMode::ShareRowExclusive } else { LockMode::AccessExclusive };
        for partition in self.lock_partitions(oid, mode)? {
            if !recurse && is_foreign {
                bail!(WRONG_OBJECT_TYPE, "cannot use ONLY for foreign key on partitioned table \"{}\"", table.name);
            }
            if !recurse && !self.has_equivalent(&table, &constraint, &*self.relation(partition)?) {
                bail!(INVALID_TABLE_DEFINITION, "constraint must be added to child tables too");
            }
            self.inherit_constraint(&table, &constraint, partition)?;
        }
        Ok(())
    }

    pub fn has_equivalent(&self, parent: &Relation, constraint: &Constraint, partition: &Relation) -> bool {
        let copy = translate_constraint(constraint, parent, partition, 0);
        partition.constraints.iter().any(|own| is_equivalent(own, &copy))
    }

    /// Gives a partition a copy of its parent's constraint, or adopts one that it has.
    pub fn inherit_constraint(&mut self, parent: &Relation, constraint: &Constraint, oid: Oid) -> Result<()> {
        let partition = self.relation(oid)?;
        let mut copy = translate_constraint(constraint, parent, &partition, self.new_oid()?);
        if let Some(own) = partition.constraints.iter().find(|own| is_equivalent(own, &copy)) {
            self.edit(oid, |partition| constraint_mut(partition, own.oid).parent = Some(constraint.oid))?;
            return if constraint.validated { self.validate_constraint(oid, own.oid) } else { Ok(()) };
        }
        if partition.constraint_named(&copy.name).is_some() && !matches!(copy.kind, ConstraintKind::Check(_)) {
            copy.name =
                super::naming::choose(&copy.name, &[""; 0], "1", |name| partition.constraint_named(name).is_some());
        }
        self.install_constraint(oid, copy, true)
    }

    /// Changes a constraint and its copies in the partitions.
    pub fn edit_constraint(&mut self, table: Oid, constraint: Oid, change: &dyn Fn(&mut Constraint)) -> Result<()> {
        self.edit(table, |table| change(constraint_mut(table, constraint)))?;
        self.copies_of(table, constraint)
            .into_iter()
            .try_for_each(|(table, copy)| self.edit_constraint(table, copy, change))
    }

    fn copies_of(&self, table: Oid, constraint: Oid) -> Vec<(Oid, Oid)> {
        let copy = |partition: &Relation| {
            Some((partition.oid, partition.constraints.iter().find(|c| c.parent == Some(constraint))?.oid))
        };
        self.catalog.partitions(table).filter_map(|partition| copy(partition)).collect()
    }

    pub fn validate_constraint(&mut self, table: Oid, oid: Oid) -> Result<()> {
        let relation = self.lock_relation(table, LockMode::ShareUpdateExclusive)?;
        let Some(constraint) = relation.constraints.iter().find(|c| c.oid == oid && !c.validated) else {
            return Ok(());
        };
        if !constraint.enforced {
            bail!(OBJECT_NOT_IN_PREREQUISITE_STATE, "cannot validate NOT ENFORCED constraint");
        }
        self.check_rows(&relation, constraint)?;
        self.edit(table, |table| constraint_mut(table, oid).validated = true)?;
        self.copies_of(table, oid).into_iter().try_for_each(|(table, copy)| self.validate_constraint(table, copy))
    }

    /// Visits the newest rows that a table itself holds.
    pub fn scan(&self, table: &Relation, visit: &mut dyn FnMut(&mut Vec<Value>) -> Result<()>) -> Result<()> {
        if table.storage.0 == 0 || table.kind == RelationKind::Sequence {
            return Ok(());
        }
        table::each_row(self, &self.transaction.latest()?, table, &mut |_, row| visit(row))
    }

    /// Migrations count on both cases to avoid reading a large table under an exclusive lock.
    fn is_known_not_null(&self, table: &Relation, attribute: Attribute) -> bool {
        let column = Expr::Attribute(attribute, table.column(attribute).ty);
        let proves = |term: &Expr| matches!(term, Expr::Test(tested, Test::NotNull) if **tested == column);
        self.filled_columns.contains(&(table.oid, attribute))
            || table.constraints.iter().filter(|check| check.validated && check.enforced).any(|check| {
                match &check.kind {
                    ConstraintKind::Check(Expr::And(terms)) => terms.iter().any(proves),
                    ConstraintKind::Check(term) => proves(term),
                    _ => false,
                }
            })
    }

    pub fn check_rows(&self, table: &Relation, constraint: &Constraint) -> Result<()> {
        let about = |error: Error| error.schema(self.catalog.schema_name(table.schema)).table(&table.name);
        match &constraint.kind {
            ConstraintKind::NotNull(attribute) if self.is_known_not_null(table, *attribute) => Ok(()),
            ConstraintKind::NotNull(attribute) => self.scan(table, &mut |row| {
                let column = table.column(*attribute);
                if row[column.position()].is_null() {
                    let error = err!(
                        NOT_NULL_VIOLATION,
                        "column \"{}\" of relation \"{}\" contains null values",
                        column.name,
                        table.name
                    );
                    return Err(about(error).column(&column.name));
                }
                Ok(())
            }),
            ConstraintKind::Check(check) => self.scan(table, &mut |row| {
                if matches!(eval::evaluate(self, check, row, &[])?, Value::Bool(false)) {
                    let (name, table) = (&constraint.name, &table.name);
                    let error = err!(
                        CHECK_VIOLATION,
                        "check constraint \"{name}\" of relation \"{table}\" is violated by some row"
                    );
                    return Err(about(error).constraint(name));
                }
                Ok(())
            }),
            ConstraintKind::ForeignKey(_) if table.storage.0 != 0 => {
                modify::validate_foreign_key(self, table, constraint)
            }
            _ => Ok(()),
        }
    }

    pub fn drop_constraint(&mut self, table: &Relation, constraint: &Constraint, cascade: bool) -> Result<()> {
        if constraint.parent.is_some() {
            bail!(
                INVALID_TABLE_DEFINITION,
                "cannot drop inherited constraint \"{}\" of relation \"{}\"",
                constraint.name,
                table.name
            );
        }
        if let ConstraintKind::NotNull(attribute) = constraint.kind {
            let column = table.column(attribute);
            let is_key = |index: &Index| index.keys.iter().any(|key| key.attribute() == Some(attribute));
            if table.primary_key().is_some_and(|(_, index)| is_key(index)) {
                bail!(INVALID_TABLE_DEFINITION, "column \"{}\" is in a primary key", column.name);
            }
            if matches!(table.replica_identity, ReplicaIdentity::Index(index) if table.index(index).is_some_and(is_key))
            {
                bail!(INVALID_TABLE_DEFINITION, "column \"{}\" is in index used as replica identity", column.name);
            }
            if column.identity.is_some() {
                bail!(
                    OBJECT_NOT_IN_PREREQUISITE_STATE,
                    "column \"{}\" of relation \"{}\" is an identity column",
                    column.name,
                    table.name
                );
            }
        }
        if let ConstraintKind::ForeignKey(key) = &constraint.kind {
            let referenced = self.lock_relation(key.table, LockMode::AccessExclusive)?;
            self.require_idle(&referenced, "ALTER TABLE")?;
        }
        self.drop_objects(&[Address::of(constraint.oid)], cascade)
    }

    pub fn alter_constraint(&mut self, table: &Relation, change: &ast::AtAlterConstraint) -> Result<()> {
        let name = &change.conname;
        let constraint = table.constraint_named(name).ok_or_else(|| no_such_constraint(table, name))?;
        let (applies, kind) = match constraint.kind {
            ConstraintKind::NotNull(_) if change.alter_inheritability => (true, ""),
            _ if change.alter_inheritability => (false, "not-null"),
            ref kind => (matches!(kind, ConstraintKind::ForeignKey(_)), "foreign key"),
        };
        if !applies {
            bail!(WRONG_OBJECT_TYPE, "constraint \"{name}\" of relation \"{}\" is not a {kind} constraint", table.name);
        }
        if constraint.parent.is_some() || change.noinherit && table.partition_key.is_some() {
            bail!(
                OBJECT_NOT_IN_PREREQUISITE_STATE,
                "cannot alter constraint \"{name}\" on relation \"{}\"",
                table.name
            );
        }
        self.edit_constraint(table.oid, constraint.oid, &|constraint| {
            if change.alter_deferrability {
                constraint.timing = Timing { deferrable: change.deferrable, initially_deferred: change.initdeferred };
            }
            if change.alter_enforceability {
                constraint.enforced = change.is_enforced;
                constraint.validated &= change.is_enforced;
            }
            if change.alter_inheritability {
                constraint.no_inherit = change.noinherit;
            }
        })?;
        if change.alter_enforceability && change.is_enforced && !constraint.enforced {
            self.validate_constraint(table.oid, constraint.oid)?;
        }
        Ok(())
    }
}
