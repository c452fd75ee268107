//! Makes a table a partition, and a table of its own again.
//!
//! A partition has its own attribute numbers, so whatever it takes from its parent is translated by column name.

use tarn_sql::ast::{self, NodeExt};
use tarn_sql::bind::{Binder, Clause, resolve_collation};
use tarn_sql::catalog::*;
use tarn_sql::expr::Expr;
use tarn_sql::planner::volatility;
use tarn_sql::walk::Walk;
use tarn_txn::LockMode;
use tarn_types::{Oid, Result, TypeCatalog, TypeKind};

use super::ddl::{Ddl, given};
use super::target::is_system_column;
use crate::table;

const MAX_KEY_COLUMNS: usize = 32;

pub fn translate_attribute(attribute: Attribute, from: &Relation, to: &Relation) -> Attribute {
    to.column_named(&from.column(attribute).name).expect("both tables have the column").attribute
}

pub fn translate_attributes(attributes: &[Attribute], from: &Relation, to: &Relation) -> Vec<Attribute> {
    attributes.iter().map(|attribute| translate_attribute(*attribute, from, to)).collect()
}

/// An expression about one table's row, as one about the same columns of another.
pub fn translate(expr: &Expr, from: &Relation, to: &Relation) -> Expr {
    let mut expr = expr.clone();
    expr.walk_exprs(|expr| match expr {
        Expr::Attribute(0, ty) | Expr::Param(_, ty) => ty.oid = to.row_type,
        Expr::Attribute(attribute, _) => *attribute = translate_attribute(*attribute, from, to),
        Expr::Field(field) if matches!(field.record, Expr::Param(..) | Expr::Attribute(0, _)) => {
            field.attribute = translate_attribute(field.attribute, from, to);
        }
        _ => {}
    });
    expr
}

pub fn translate_constraint(original: &Constraint, from: &Relation, to: &Relation, oid: Oid) -> Constraint {
    let kind = match &original.kind {
        ConstraintKind::NotNull(attribute) => ConstraintKind::NotNull(translate_attribute(*attribute, from, to)),
        ConstraintKind::Check(check) => ConstraintKind::Check(translate(check, from, to)),
        ConstraintKind::ForeignKey(key) => ConstraintKind::ForeignKey(ForeignKey {
            columns: translate_attributes(&key.columns, from, to),
            set_on_delete: translate_attributes(&key.set_on_delete, from, to),
            ..key.clone()
        }),
        other => other.clone(),
    };
    Constraint { oid, kind, parent: Some(original.oid), comment: None, ..original.clone() }
}

/// The copy has as yet no oid, name or storage.
pub fn translate_index(original: &Index, from: &Relation, to: &Relation) -> Index {
    Index {
        keys: original
            .keys
            .iter()
            .map(|key| IndexKey { expr: translate(&key.expr, from, to), ..key.clone() })
            .collect(),
        include: translate_attributes(&original.include, from, to),
        predicate: original.predicate.as_ref().map(|predicate| translate(predicate, from, to)),
        parent: Some(original.oid),
        method: original.method,
        unique: original.unique,
        nulls_not_distinct: original.nulls_not_distinct,
        exclusions: original.exclusions.clone(),
        deferrable: original.deferrable,
        options: original.options.clone(),
        ..Index::default()
    }
}

fn require_partitioned(table: &Relation) -> Result<()> {
    if table.partition_key.is_none() {
        bail!(WRONG_OBJECT_TYPE, "table \"{}\" is not partitioned", table.name);
    }
    Ok(())
}

fn require_same_persistence(parent: &Relation, table: &Relation) -> Result<()> {
    if parent.is_temporary() != table.is_temporary() {
        bail!(WRONG_OBJECT_TYPE, "a partition of \"{}\" must be temporary exactly if that table is", parent.name);
    }
    Ok(())
}

impl Ddl<'_> {
    pub fn partition_key(&self, table: &Relation, written: &ast::PartitionSpec) -> Result<PartitionKey> {
        let strategy = match written.strategy() {
            ast::PartitionStrategy::List => PartitionStrategy::List,
            ast::PartitionStrategy::Hash => PartitionStrategy::Hash,
            _ => PartitionStrategy::Range,
        };
        if table.unlogged {
            bail!(FEATURE_NOT_SUPPORTED, "partitioned tables cannot be unlogged");
        }
        if !table.options.is_empty() {
            bail!(WRONG_OBJECT_TYPE, "cannot specify storage parameters for a partitioned table");
        }
        if written.part_params.len() > MAX_KEY_COLUMNS {
            bail!(TOO_MANY_COLUMNS, "cannot partition using more than {MAX_KEY_COLUMNS} columns");
        }
        if strategy == PartitionStrategy::List && written.part_params.len() > 1 {
            bail!(INVALID_OBJECT_DEFINITION, "cannot use \"list\" partition strategy with more than one column");
        }
        let keys = nodes!(PartitionElem, written.part_params).map(|part| self.key_part(table, strategy, part));
        Ok(PartitionKey { strategy, keys: keys.collect::<Result<_>>()? })
    }

    fn key_part(&self, table: &Relation, strategy: PartitionStrategy, part: &ast::PartitionElem) -> Result<Expr> {
        let name = &part.name;
        let mut expr = match (part.expr.get(), table.column_named(name)) {
            (Some(node), _) => Binder::new(&self.cx).with_table(table).expression(node, Clause::PartitionKey)?,
            (None, Some(column)) => column.expr(),
            _ if is_system_column(name) => {
                bail!(INVALID_OBJECT_DEFINITION, "cannot use system column \"{name}\" in partition key")
            }
            _ => {
                return Err(
                    err!(UNDEFINED_COLUMN, "column \"{name}\" named in partition key does not exist").at(part.location)
                );
            }
        };
        while let Expr::Collate(inner, _) = expr {
            expr = *inner;
        }
        if !part.collation.is_empty() {
            resolve_collation(&self.cx, &part.collation, expr.ty())?;
        }
        if self.type_info(expr.ty().oid)?.kind == TypeKind::Pseudo {
            bail!(INVALID_TABLE_DEFINITION, "partition key column has pseudo-type {}", self.type_name(expr.ty().oid));
        }
        let used = expr.attributes();
        if table
            .live_columns()
            .any(|column| column.generated.is_some() && (used.contains(&column.attribute) || used.contains(&0)))
        {
            bail!(INVALID_OBJECT_DEFINITION, "cannot use generated column in partition key");
        }
        if volatility(&expr, &self.catalog) != Volatility::Immutable {
            bail!(INVALID_OBJECT_DEFINITION, "functions in partition key expression must be marked IMMUTABLE");
        }
        if used.is_empty() {
            bail!(INVALID_OBJECT_DEFINITION, "cannot use constant expression as partition key");
        }
        let method = if strategy == PartitionStrategy::Hash { IndexMethod::Hash } else { IndexMethod::Btree };
        self.operator_class(method, expr.ty().oid, ast::names(&part.opclass).pop())?;
        Ok(expr)
    }

    /// A parent's column as the next column of its partition. Its NOT NULL comes with the constraint.
    pub fn inherited_column(&self, parent: &Relation, column: &Column, partition: &Relation) -> Result<Column> {
        Ok(Column {
            default: self
                .new_default(column.default.as_ref().map(|default| translate(&default.expr, parent, partition)))?,
            generated: column.generated,
            identity: column.identity,
            collation: column.collation.clone(),
            options: column.options.clone(),
            ..self.typed_column(partition, &column.name, column.ty)?
        })
    }

    pub fn inherit_columns(&self, table: &mut Relation, parent: &Relation) -> Result<()> {
        if parent.kind != RelationKind::Table {
            bail!(WRONG_OBJECT_TYPE, "inherited relation \"{}\" is not a table", parent.name);
        }
        if parent.partition_key.is_none() {
            bail!(INVALID_OBJECT_DEFINITION, "\"{}\" is not partitioned", parent.name);
        }
        self.require_idle(parent, "CREATE TABLE .. PARTITION OF")?;
        require_same_persistence(parent, table)?;
        // A generation expression may use a later column, so the names must all be there first.
        let mut named = table.clone();
        named.columns =
            parent.live_columns().zip(1..).map(|(c, attribute)| Column::new(attribute, &c.name, c.ty)).collect();
        for column in parent.live_columns() {
            let default =
                self.new_default(column.default.as_ref().map(|default| translate(&default.expr, parent, &named)))?;
            table.columns.push(Column {
                default,
                ..self.inherited_column(parent, &Column { default: None, ..column.clone() }, table)?
            });
        }
        Ok(())
    }

    pub fn attach_partition(&mut self, parent: &Relation, command: &ast::PartitionCmd) -> Result<()> {
        require_partitioned(parent)?;
        let table = self.lock_owned(given(&command.name)?, LockMode::AccessExclusive)?;
        let name = &table.name;
        if table.kind != RelationKind::Table {
            bail!(WRONG_OBJECT_TYPE, "ALTER action ATTACH PARTITION cannot be performed on relation \"{name}\"");
        }
        if table.partition_of.is_some() {
            bail!(WRONG_OBJECT_TYPE, "\"{name}\" is already a partition");
        }
        if self.lock_family(table.oid, LockMode::AccessExclusive)?.contains(&parent.oid) {
            bail!(DUPLICATE_TABLE, "circular inheritance not allowed");
        }
        require_same_persistence(parent, &table)?;
        for column in table.live_columns() {
            if column.identity.is_some() {
                bail!(
                    OBJECT_NOT_IN_PREREQUISITE_STATE,
                    "table \"{name}\" being attached contains an identity column \"{}\"",
                    column.name
                );
            }
            if parent.column_named(&column.name).is_none() {
                bail!(
                    DATATYPE_MISMATCH,
                    "table \"{name}\" contains column \"{}\" not found in parent \"{}\"",
                    column.name,
                    parent.name
                );
            }
        }
        for wanted in parent.live_columns() {
            let column = &wanted.name;
            match table.column_named(column) {
                None => bail!(DATATYPE_MISMATCH, "child table is missing column \"{column}\""),
                Some(own) if own.ty != wanted.ty => {
                    bail!(DATATYPE_MISMATCH, "child table \"{name}\" has different type for column \"{column}\"")
                }
                Some(own) if own.collation != wanted.collation => {
                    bail!(COLLATION_MISMATCH, "child table \"{name}\" has different collation for column \"{column}\"")
                }
                Some(own) if own.generated != wanted.generated => {
                    bail!(
                        DATATYPE_MISMATCH,
                        "column \"{column}\" in child table must be generated exactly as in its parent"
                    )
                }
                Some(_) => {}
            }
        }
        let is_required = |c: &&Constraint| matches!(c.kind, ConstraintKind::NotNull(_) | ConstraintKind::Check(_));
        if let Some(missing) =
            parent.constraints.iter().filter(is_required).find(|c| !self.has_equivalent(parent, c, &table))
        {
            bail!(DATATYPE_MISMATCH, "child table is missing constraint \"{}\"", missing.name);
        }
        for column in parent.live_columns().filter(|column| column.identity.is_some()) {
            self.edit_column(table.oid, &column.name, true, &|own| own.identity = column.identity)?;
        }
        let bound = command
            .bound
            .as_ref()
            .ok_or_else(|| err!(INVALID_OBJECT_DEFINITION, "\"{}\" is not an index", parent.name))?;
        self.make_partition(parent.oid, table.oid, bound)
    }

    /// Links a table that has its parent's columns, checks its rows, and gives it what partitions share.
    pub fn make_partition(&mut self, parent: Oid, oid: Oid, written: &ast::PartitionBoundSpec) -> Result<()> {
        let parent = self.relation(parent)?;
        let bound = self.partition_bound(&parent, &self.relation(oid)?.name, written)?;
        let is_default = |table: &&std::sync::Arc<Relation>| {
            table.partition_of.as_ref().is_some_and(|of| of.bound == PartitionBound::Default)
        };
        let default = self.catalog.partitions(parent.oid).find(is_default).map(|default| default.oid);
        self.edit(oid, |table| table.partition_of = Some(PartitionOf { parent: parent.oid, bound }))?;
        self.require_expirable(oid)?;
        for changed in [oid].into_iter().chain(default) {
            for member in self.lock_family(changed, LockMode::AccessExclusive)? {
                let member = self.relation(member)?;
                let violation = match changed == oid {
                    true => format!("partition constraint of relation \"{}\" is", member.name),
                    false => format!("updated partition constraint for default partition \"{}\" would be", member.name),
                };
                self.scan(&member, &mut |row| match table::fits_partition(self, &member, row)? {
                    true => Ok(()),
                    false => bail!(CHECK_VIOLATION, "{violation} violated by some row"),
                })?;
            }
        }
        let (foreign, local): (Vec<_>, Vec<_>) =
            parent.constraints.iter().partition(|c| matches!(c.kind, ConstraintKind::ForeignKey(_)));
        local
            .iter()
            .filter(|c| c.index().is_none())
            .try_for_each(|constraint| self.inherit_constraint(&parent, constraint, oid))?;
        parent.indexes.iter().try_for_each(|index| self.inherit_index(&parent, index, oid))?;
        foreign.iter().try_for_each(|constraint| self.inherit_constraint(&parent, constraint, oid))?;
        parent
            .triggers
            .iter()
            .filter(|trigger| trigger.for_each_row)
            .try_for_each(|trigger| self.inherit_trigger(&parent, trigger, oid))
    }

    pub fn detach_partition(&mut self, parent: &Relation, command: &ast::PartitionCmd) -> Result<()> {
        if command.concurrent {
            self.refuse_transaction_block("ALTER TABLE ... DETACH CONCURRENTLY")?;
        }
        require_partitioned(parent)?;
        let is_partition =
            |ddl: &Self, object: &Object| match object.as_relation().and_then(|table| table.partition_of.as_ref()) {
                Some(of) if of.parent == parent.oid => Ok(()),
                _ => ddl.require_changeable(object),
            };
        let table = self.lock_checked(given(&command.name)?, LockMode::AccessExclusive, &is_partition)?;
        if table.partition_of.as_ref().is_none_or(|of| of.parent != parent.oid) {
            bail!(UNDEFINED_TABLE, "relation \"{}\" is not a partition of relation \"{}\"", table.name, parent.name);
        }
        let is_default =
            |table: &Relation| table.partition_of.as_ref().is_some_and(|of| of.bound == PartitionBound::Default);
        if command.concurrent && self.catalog.partitions(parent.oid).any(|sibling| is_default(sibling)) {
            bail!(
                OBJECT_NOT_IN_PREREQUISITE_STATE,
                "cannot detach partitions concurrently when a default partition exists"
            );
        }
        let inherited = table.triggers.iter().filter(|trigger| trigger.parent.is_some());
        self.drop_quietly(&inherited.map(|trigger| Address::of(trigger.oid)).collect::<Vec<_>>())?;
        for column in table.live_columns().filter(|column| column.identity.is_some()) {
            self.edit_column(table.oid, &column.name, true, &|column| column.identity = None)?;
        }
        self.edit(table.oid, |table| {
            table.partition_of = None;
            table.constraints.iter_mut().for_each(|constraint| constraint.parent = None);
            table.indexes.iter_mut().for_each(|index| index.parent = None);
        })?;
        self.recheck_references(parent.oid)
    }

    /// After a table has lost a partition, checks that no row referred to one of its rows.
    pub fn recheck_references(&mut self, table: Oid) -> Result<()> {
        let mut ancestor = Some(table);
        while let Some(oid) = ancestor {
            let keys: Vec<_> = self
                .catalog
                .foreign_keys_to(oid)
                .map(|(child, constraint, _)| (child.oid, constraint.clone()))
                .collect();
            for (child, constraint) in keys.into_iter().filter(|(_, constraint)| constraint.validated) {
                let child = self.lock_relation(child, LockMode::Share)?;
                self.check_rows(&child, &constraint)?;
            }
            ancestor = self.relation(oid)?.partition_of.as_ref().map(|of| of.parent);
        }
        Ok(())
    }
}
