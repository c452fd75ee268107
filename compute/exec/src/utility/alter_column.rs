//! Adds, drops and changes the columns of a table that may hold rows. Its partitions follow.

use tarn_sql::ast::{self, AlterTableCmd, AlterTableType, DropBehavior, NodeEnum, NodeExt};
use tarn_sql::catalog::*;
use tarn_sql::expr::Expr;
use tarn_sql::planner::{column_default, volatility};
use tarn_types::{Oid, Result, TypeCatalog, oid};

use super::column::Fill;
use super::ddl::{Ddl, given};
use super::options::{self, Named, Owner};
use super::partition::translate;
use super::target::{column_of, is_system_column};
use crate::eval;

const MAX_STATISTICS_TARGET: i32 = 10_000;

fn in_partition_key(table: &Relation, attribute: Attribute) -> bool {
    table.partition_key.iter().flat_map(|key| &key.keys).any(|key| key.attributes().contains(&attribute))
}

impl Ddl<'_> {
    /// A table and, unless `recurse` is false, its partitions.
    pub fn members(&self, table: Oid, recurse: bool) -> Result<Vec<Oid>> {
        let family = self.catalog.family(self.catalog.relation(table)?);
        Ok(family.iter().take(if recurse { usize::MAX } else { 1 }).map(|member| member.oid).collect())
    }

    /// A change that reaches partitions needs their owner too.
    pub fn require_owner_of_partitions(&self, table: Oid, recurse: bool) -> Result<()> {
        let members = self.members(table, recurse)?;
        members
            .iter()
            .filter_map(|oid| self.catalog.object(*oid))
            .try_for_each(|member| self.require_changeable(member))
    }

    /// Refuses a change to the set of columns that would make a partition differ from its parent.
    pub fn require_whole_family(&self, table: &Relation, change: &str, recurse: bool) -> Result<()> {
        if table.partition_of.is_some() {
            bail!(INVALID_TABLE_DEFINITION, "cannot {change} an inherited column of partition \"{}\"", table.name);
        }
        if !recurse && self.catalog.partitions(table.oid).next().is_some() {
            bail!(
                INVALID_TABLE_DEFINITION,
                "cannot {change} a column of only the partitioned table when partitions exist"
            );
        }
        Ok(())
    }

    /// Changes the column of this name in a table and its partitions.
    pub fn edit_column(&mut self, table: Oid, name: &str, recurse: bool, change: &dyn Fn(&mut Column)) -> Result<()> {
        for member in self.members(table, recurse)? {
            self.edit(member, |table| table.columns.iter_mut().filter(|column| column.name == name).for_each(change))?;
        }
        Ok(())
    }

    /// False if the column exists, and that is allowed.
    pub fn add_column(
        &mut self,
        oid: Oid,
        definition: &ast::ColumnDef,
        fill: Option<Fill>,
        if_not_exists: bool,
        recurse: bool,
    ) -> Result<bool> {
        let (old, name) = (self.relation(oid)?, &definition.colname);
        if old.partition_of.is_some() {
            bail!(WRONG_OBJECT_TYPE, "cannot add column to a partition");
        }
        if old.column_named(name).is_some() {
            let error = err!(DUPLICATE_COLUMN, "column \"{name}\" of relation \"{}\" already exists", old.name);
            return self.skip_or_fail(if_not_exists, error).map(|()| false);
        }
        self.require_whole_family(&old, "add", recurse)?;
        let column = self.new_column(&old, definition)?;
        let attribute = column.attribute;
        self.edit(oid, |table| table.columns.push(column))?;
        if let Some(fill) = fill {
            self.set_fill(oid, attribute, fill)?;
            self.require_row_type_unused(&old)?;
        }
        let parent = self.relation(oid)?;
        self.fill_new_column(&old, attribute)?;
        for member in self.members(oid, true)?.into_iter().skip(1) {
            let (old, mut partition) = (self.relation(member)?, self.open(member)?);
            let copy = self.inherited_column(&parent, parent.column(attribute), &partition)?;
            let attribute = copy.attribute;
            partition.columns.push(copy);
            self.put(partition)?;
            self.fill_new_column(&old, attribute)?;
        }
        self.members(oid, true)?.into_iter().try_for_each(|member| self.reindex_row_values(member))?;
        Ok(true)
    }

    /// Gives the existing rows their value. One that is the same for all is kept in the catalog instead.
    fn fill_new_column(&mut self, old: &Relation, attribute: Attribute) -> Result<()> {
        let table = self.relation(old.oid)?;
        let column = table.column(attribute);
        let is_domain = self.base_oid(column.ty.oid) != column.ty.oid;
        if table.storage.0 == 0 {
            return Ok(());
        }
        let value = column_default(&self.catalog, column);
        if column.generated.is_none() && !is_domain && volatility(&value, &self.catalog) != Volatility::Volatile {
            let missing = eval::evaluate(self, &value, &[], &[])?;
            self.filled_columns.extend(missing.non_null().map(|_| (old.oid, attribute)));
            return self.edit(old.oid, |table| table.column_mut(attribute).missing = missing);
        }
        self.recompute(old, column.position(), &value)
    }

    fn recompute(&mut self, old: &Relation, position: usize, value: &Expr) -> Result<()> {
        self.rewrite(old, &|ddl, row| {
            row[position] = eval::evaluate(ddl, value, row, &[])?;
            Ok(())
        })
    }

    pub fn alter_column(&mut self, table: &Relation, command: &AlterTableCmd, recurse: bool) -> Result<()> {
        use AlterTableType::*;
        let (oid, name, kind) = (table.oid, command.name.as_str(), command.subtype());
        if name.is_empty() {
            bail!(FEATURE_NOT_SUPPORTED, "cannot refer to non-index column by number");
        }
        let column = match column_of(table, name, if kind == AtDropColumn { "drop" } else { "alter" }) {
            Err(missing) if kind == AtDropColumn && !is_system_column(name) => {
                return self.skip_or_fail(command.missing_ok, missing);
            }
            found => found?,
        };
        let subject = format!("column \"{name}\" of relation \"{}\"", table.name);
        let lacks = |what: &str| err!(OBJECT_NOT_IN_PREREQUISITE_STATE, "{subject} is not {what} column");
        if matches!(kind, AtAddIdentity | AtSetIdentity | AtDropIdentity | AtDropExpression) {
            self.require_whole_family(table, "alter", recurse)?;
        }
        match (kind, command.def.get()) {
            (AtDropColumn, _) => {
                self.require_changeable_column(table, name, "drop", recurse)?;
                self.drop_objects(
                    &[Address::column(oid, column.attribute)],
                    command.behavior() == DropBehavior::DropCascade,
                )
            }
            (AtColumnDefault | AtDropNotNull, _) if column.identity.is_some() => {
                bail!(SYNTAX_ERROR, "{subject} is an identity column")
            }
            (AtColumnDefault, _) if column.generated.is_some() => {
                bail!(SYNTAX_ERROR, "{subject} is a generated column")
            }
            (AtColumnDefault, node) => {
                let expr = node.map(|node| self.bind_default(node, name, column.ty)).transpose()?.flatten();
                self.set_default(table, name, expr.as_ref(), recurse)
            }
            (AtSetNotNull, _) => self.set_not_null(table, name, recurse),
            (AtDropNotNull, _) => {
                table.not_null_constraint(column.attribute).map_or(Ok(()), |c| self.drop_constraint(table, c, false))
            }

            (AtSetExpression | AtDropExpression, _) if column.generated.is_none() => {
                self.skip_or_fail(command.missing_ok, lacks("a generated"))
            }
            (AtDropExpression, _) if column.generated == Some(Generated::Virtual) => {
                bail!(FEATURE_NOT_SUPPORTED, "DROP EXPRESSION is not supported for virtual generated columns")
            }
            (AtDropExpression, _) => {
                self.edit_column(oid, name, true, &|column| (column.generated, column.default) = (None, None))
            }
            (AtSetExpression, Some(node)) => {
                let expr = self.bind_generated(table, column, node)?;
                self.set_default(table, name, Some(&expr), recurse)?;
                self.members(oid, recurse)?.into_iter().try_for_each(|member| self.regenerate(member, name))
            }
            (AtAddIdentity, Some(NodeEnum::Constraint(clause))) => {
                let obstacle = match column {
                    _ if !matches!(column.ty.oid, oid::INT2 | oid::INT4 | oid::INT8) => {
                        bail!(INVALID_PARAMETER_VALUE, "identity column type must be smallint, integer, or bigint")
                    }
                    Column { not_null: false, .. } => "must be declared NOT NULL before identity can be added",
                    Column { identity: Some(_), .. } => "is already an identity column",
                    Column { default: Some(_), .. } => "already has a default value",
                    _ => {
                        self.set_fill(oid, column.attribute, Fill::Identity(clause))?;
                        let identity = self.relation(oid)?.column(column.attribute).identity;
                        return self.edit_column(oid, name, true, &|column| column.identity = identity);
                    }
                };
                bail!(OBJECT_NOT_IN_PREREQUISITE_STATE, "{subject} {obstacle}")
            }
            (AtSetIdentity | AtDropIdentity, _) => {
                let Some(identity) = column.identity else {
                    return self.skip_or_fail(command.missing_ok, lacks("an identity"));
                };
                if kind == AtDropIdentity {
                    self.edit_column(oid, name, true, &|column| column.identity = None)?;
                    return self.drop_objects(&[Address::of(identity.sequence)], false);
                }
                let options = Named::new(command.def.items())?;
                self.change_sequence(identity.sequence, &options, None)?;
                let always = options.integer("generated")?.map_or(identity.always, |when| when == i64::from(b'a'));
                self.edit_column(oid, name, true, &|column| column.identity = Some(Identity { always, ..identity }))
            }
            _ => self.alter_hints(table, column.clone(), command, recurse),
        }
    }

    fn alter_hints(
        &mut self,
        table: &Relation,
        mut column: Column,
        command: &AlterTableCmd,
        recurse: bool,
    ) -> Result<()> {
        use AlterTableType::*;
        match (command.subtype(), command.def.get()) {
            (AtSetStorage, Some(NodeEnum::String(value))) => {
                self.set_column_hint(&mut column, "storage", &value.sval)?
            }
            (AtSetCompression, Some(NodeEnum::String(value))) => {
                self.set_column_hint(&mut column, "compression", &value.sval)?
            }
            (AtSetOptions, _) => options::set(&mut column.options, Owner::Column, command.def.items())?,
            (AtResetOptions, _) => options::reset(&mut column.options, command.def.items())?,
            (AtSetStatistics, Some(NodeEnum::Integer(target))) if target.ival < -1 => {
                bail!(INVALID_PARAMETER_VALUE, "statistics target {} is too low", target.ival)
            }
            (AtSetStatistics, target) => {
                let target = if let Some(NodeEnum::Integer(target)) = target {
                    target.ival.min(MAX_STATISTICS_TARGET)
                } else {
                    -1
                };
                options::assign(&mut column.options, "statistics", (target >= 0).then(|| target.to_string()));
            }
            _ => return Err(ast::malformed()),
        }
        self.edit_column(table.oid, &column.name, recurse, &|changed| changed.options.clone_from(&column.options))
    }

    pub fn require_changeable_column(&self, table: &Relation, name: &str, verb: &str, recurse: bool) -> Result<()> {
        self.require_whole_family(table, verb, recurse)?;
        for member in self.catalog.family(self.catalog.relation(table.oid)?) {
            if member.column_named(name).is_some_and(|column| in_partition_key(member, column.attribute)) {
                let table = &member.name;
                bail!(
                    INVALID_TABLE_DEFINITION,
                    "cannot {verb} column \"{name}\" because it is part of the partition key of relation \"{table}\""
                );
            }
        }
        Ok(())
    }

    fn set_default(&mut self, table: &Relation, name: &str, expr: Option<&Expr>, recurse: bool) -> Result<()> {
        for oid in self.members(table.oid, recurse)? {
            let member = self.relation(oid)?;
            let default = self.new_default(expr.map(|expr| translate(expr, table, &member)))?;
            self.edit_column(oid, name, false, &|column| column.default.clone_from(&default))?;
        }
        Ok(())
    }

    fn regenerate(&mut self, oid: Oid, name: &str) -> Result<()> {
        let table = self.relation(oid)?;
        let column = column_of(&table, name, "alter")?;
        self.recompute(&table, column.position(), &given(&column.default)?.expr)?;
        self.recheck_column(oid, column.attribute, true)
    }
}
