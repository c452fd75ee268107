//! `ALTER TABLE`, and the statements for other relations that share its grammar.

use tarn_sql::ast::{self, AlterTableCmd, AlterTableType, ConstrType, DropBehavior, NodeEnum, NodeExt};
use tarn_sql::catalog::*;
use tarn_txn::LockMode;
use tarn_types::{Error, Oid, Result};

use super::column;
use super::constraint::no_such_constraint;
use super::ddl::{Ddl, given};
use super::index::index_mut;
use super::options::{self, Owner};
use super::target::unsupported_for;

/// The commands of this stage change no column or constraint.
const LAST_STAGE: u8 = 7;

fn added_constraint(command: &AlterTableCmd) -> Option<&ast::Constraint> {
    match (command.subtype(), command.def.get()) {
        (AlterTableType::AtAddConstraint, Some(NodeEnum::Constraint(constraint))) => Some(constraint),
        _ => None,
    }
}

fn lock_mode(command: &AlterTableCmd) -> LockMode {
    use AlterTableType::*;
    match command.subtype() {
        AtSetStatistics | AtSetOptions | AtResetOptions | AtClusterOn | AtDropCluster | AtValidateConstraint => {
            LockMode::ShareUpdateExclusive
        }
        AtEnableTrig | AtEnableAlwaysTrig | AtEnableReplicaTrig | AtDisableTrig | AtEnableTrigAll
        | AtDisableTrigAll | AtEnableTrigUser | AtDisableTrigUser => LockMode::ShareRowExclusive,
        AtAddConstraint
            if added_constraint(command).is_some_and(|added| added.contype() == ConstrType::ConstrForeign) =>
        {
            LockMode::ShareRowExclusive
        }
        _ => LockMode::AccessExclusive,
    }
}

/// Whatever order a statement's commands are written in, drops come first and then what others may rely on.
fn stage(command: &AlterTableCmd) -> u8 {
    use AlterTableType::*;
    match command.subtype() {
        AtDropColumn | AtDropConstraint | AtDropNotNull | AtDropIdentity | AtDropExpression => 0,
        AtColumnDefault if command.def.is_none() => 0,
        AtAlterColumnType => 1,
        AtAddColumn => 2,
        AtSetExpression => 3,
        AtSetNotNull => 4,
        AtAddConstraint => match added_constraint(command).map(ast::Constraint::contype) {
            Some(ConstrType::ConstrForeign | ConstrType::ConstrCheck) => 6,
            _ => 5,
        },
        AtColumnDefault | AtAddIdentity => 6,
        _ => LAST_STAGE,
    }
}

fn applies_to(command: AlterTableType, kind: RelationKind) -> bool {
    use AlterTableType::*;
    match kind {
        RelationKind::Table => true,
        RelationKind::View => matches!(command, AtChangeOwner | AtColumnDefault | AtSetRelOptions | AtResetRelOptions),
        RelationKind::MaterializedView => matches!(
            command,
            AtChangeOwner
                | AtSetRelOptions
                | AtResetRelOptions
                | AtSetStatistics
                | AtSetOptions
                | AtResetOptions
                | AtSetStorage
                | AtSetCompression
                | AtClusterOn
                | AtDropCluster
                | AtSetTableSpace
                | AtSetAccessMethod
                | AtReplicaIdentity
        ),
        RelationKind::Sequence => matches!(command, AtChangeOwner | AtSetLogged | AtSetUnLogged),
        RelationKind::CompositeType => matches!(command, AtAddColumn | AtDropColumn | AtAlterColumnType),
        RelationKind::System => false,
    }
}

impl Ddl<'_> {
    pub fn alter_table(&mut self, statement: &ast::AlterTableStmt) -> Result<()> {
        let range = given(&statement.relation)?;
        let mut commands: Vec<&AlterTableCmd> =
            nodes!(AlterTableCmd, statement.cmds).map(|command| &**command).collect();
        let mode = commands.iter().map(|command| lock_mode(command)).max().unwrap_or(LockMode::AccessExclusive);
        let Some((oid, table)) = self.lock_altered(range, statement.objtype(), mode, statement.missing_ok)? else {
            return Ok(());
        };
        if oid != table.oid {
            return commands.into_iter().try_for_each(|command| self.alter_index(table.oid, oid, command));
        }
        if !commands.iter().all(|command| applies_to(command.subtype(), table.kind)) {
            return Err(err!(WRONG_OBJECT_TYPE, "ALTER action cannot be performed on relation \"{}\"", table.name)
                .detail(unsupported_for(&table)));
        }
        let family = if range.inh { self.lock_family(oid, mode)? } else { vec![oid] };
        let originals = family.into_iter().map(|member| self.relation(member)).collect::<Result<Vec<_>>>()?;
        originals.iter().try_for_each(|member| self.require_idle(member, "ALTER TABLE"))?;
        if commands.iter().any(|command| stage(command) < LAST_STAGE) {
            self.require_owner_of_partitions(oid, range.inh)?;
        }
        let retyped = commands.iter().filter(|command| command.subtype() == AlterTableType::AtAlterColumnType);
        let mut retypings =
            retyped.map(|command| self.bind_retyping(&table, command, range.inh)).collect::<Result<Vec<_>>>()?;
        commands.sort_by_key(|command| stage(command));
        // The constraints of a new column wait until every new column is there.
        let mut waiting = Vec::new();
        for command in commands {
            if stage(command) > 2 {
                self.add_constraints(oid, std::mem::take(&mut waiting), range.inh)?;
            }
            match (command.subtype(), command.def.get()) {
                (AlterTableType::AtAddColumn, Some(NodeEnum::ColumnDef(definition))) => {
                    let clauses = column::clauses(&table.name, definition)?;
                    if self.add_column(oid, definition, clauses.fill, command.missing_ok, range.inh)? {
                        waiting.extend(clauses.constraints);
                    }
                }
                (AlterTableType::AtAlterColumnType, _) if retypings.is_empty() => {}
                (AlterTableType::AtAlterColumnType, _) => {
                    self.alter_types(&originals, &std::mem::take(&mut retypings))?
                }
                _ => self.alter(&*self.relation(oid)?, command, range.inh)?,
            }
        }
        self.add_constraints(oid, waiting, range.inh)?;
        originals.iter().filter(|member| member.storage.0 != 0).try_for_each(|member| self.settle_storage(member))
    }

    fn alter(&mut self, table: &Relation, command: &AlterTableCmd, recurse: bool) -> Result<()> {
        use AlterTableType::*;
        let (oid, name, kind) = (table.oid, command.name.as_str(), command.subtype());
        let constraint = || table.constraint_named(name).ok_or_else(|| no_such_constraint(table, name));
        match (kind, command.def.get()) {
            (AtAddConstraint, Some(NodeEnum::Constraint(added))) => self.add_constraint(oid, added, recurse),
            (AtAlterConstraint, Some(NodeEnum::AtalterConstraint(change))) => self.alter_constraint(table, change),
            (AtValidateConstraint, _) if constraint()?.index().is_some() => {
                bail!(WRONG_OBJECT_TYPE, "cannot validate constraint \"{name}\" of relation \"{}\"", table.name)
            }
            (AtValidateConstraint, _) => self.validate_constraint(oid, constraint()?.oid),
            (AtDropConstraint, _) => match constraint() {
                Ok(found) => self.drop_constraint(table, found, command.behavior() == DropBehavior::DropCascade),
                Err(missing) => self.skip_or_fail(command.missing_ok, missing),
            },
            (AtChangeOwner, _) => self.change_owner(oid, self.role(given(&command.newowner)?)?),
            (AtSetRelOptions | AtResetRelOptions, _) => self.alter_options(oid, command),
            (AtClusterOn, _) => self.mark_clustered(table, Some(name)),
            (AtDropCluster, _) => self.mark_clustered(table, None),
            (AtSetLogged | AtSetUnLogged, _) => self.set_unlogged(table, kind == AtSetUnLogged),
            (AtSetTableSpace, _) => options::check_tablespace(name),
            (AtSetAccessMethod, _) => {
                let method = self.table_method(table, name, table.partition_key.is_some())?;
                self.edit(oid, |table| table.method = method)
            }
            (AtDropOids, _) => Ok(()),
            (AtEnableTrig, _) => self.enable_triggers(table, Some(name), TriggerEnabled::Origin, recurse),
            (AtEnableAlwaysTrig, _) => self.enable_triggers(table, Some(name), TriggerEnabled::Always, recurse),
            (AtEnableReplicaTrig, _) => self.enable_triggers(table, Some(name), TriggerEnabled::Replica, recurse),
            (AtDisableTrig, _) => self.enable_triggers(table, Some(name), TriggerEnabled::Never, recurse),
            (AtEnableTrigUser, _) => self.enable_triggers(table, None, TriggerEnabled::Origin, recurse),
            (AtDisableTrigUser, _) => self.enable_triggers(table, None, TriggerEnabled::Never, recurse),
            (AtEnableTrigAll | AtDisableTrigAll, _) => {
                self.enable_all_triggers(table, kind == AtEnableTrigAll, recurse)
            }
            (AtEnableRowSecurity | AtDisableRowSecurity, _) => {
                self.edit(oid, |t| t.row_security = kind == AtEnableRowSecurity)
            }
            (AtForceRowSecurity | AtNoForceRowSecurity, _) => {
                self.edit(oid, |t| t.force_row_security = kind == AtForceRowSecurity)
            }
            (AtReplicaIdentity, Some(NodeEnum::ReplicaIdentityStmt(identity))) => {
                self.set_replica_identity(table, identity)
            }
            (AtAttachPartition, Some(NodeEnum::PartitionCmd(partition))) => self.attach_partition(table, partition),
            (AtDetachPartition, Some(NodeEnum::PartitionCmd(partition))) => self.detach_partition(table, partition),
            (AtDetachPartitionFinalize, _) => {
                bail!(OBJECT_NOT_IN_PREREQUISITE_STATE, "there is no pending concurrent detach")
            }
            (AtAddInherit | AtDropInherit, _) => Err(Error::unsupported("table inheritance")),
            (AtAddOf | AtDropOf, _) => Err(Error::unsupported("a typed table")),
            (AtEnableRule | AtEnableAlwaysRule | AtEnableReplicaRule | AtDisableRule, _) => {
                Err(Error::unsupported("a rule"))
            }
            (AtGenericOptions | AtAlterColumnGenericOptions, _) => {
                bail!(WRONG_OBJECT_TYPE, "\"{}\" is not a foreign table", table.name)
            }
            _ => self.alter_column(table, command, recurse),
        }
    }

    fn alter_index(&mut self, table: Oid, oid: Oid, command: &AlterTableCmd) -> Result<()> {
        use AlterTableType::*;
        let mut table = self.open(table)?;
        let mut index = table.index(oid).ok_or_else(ast::malformed)?.clone();
        match (command.subtype(), command.def.get()) {
            (AtSetRelOptions, _) => options::set(&mut index.options, Owner::Index(index.method), command.def.items())?,
            (AtResetRelOptions, _) => options::reset(&mut index.options, command.def.items())?,
            (AtSetTableSpace, _) => options::check_tablespace(&command.name)?,
            (AtSetStatistics, _) => return Err(Error::unsupported("a statistics target for an index")),
            (AtChangeOwner, _) if self.role(given(&command.newowner)?)? == table.owner => {}
            (AtChangeOwner, _) => self.warn(err!(WRONG_OBJECT_TYPE, "cannot change owner of index \"{}\"", index.name)),
            (AtAttachPartition, Some(NodeEnum::PartitionCmd(child)))
                if table.partition_key.is_some() && child.bound.is_none() =>
            {
                return self.attach_index(&table, &index, given(&child.name)?);
            }
            _ => {
                return Err(err!(WRONG_OBJECT_TYPE, "ALTER action cannot be performed on relation \"{}\"", index.name)
                    .detail("This operation is not supported for indexes."));
            }
        }
        *index_mut(&mut table, oid) = index;
        self.put(table)
    }

    fn alter_options(&mut self, oid: Oid, command: &AlterTableCmd) -> Result<()> {
        let mut relation = self.open(oid)?;
        let owner = if relation.kind == RelationKind::View { Owner::View } else { Owner::Table };
        if command.subtype() == AlterTableType::AtResetRelOptions {
            options::reset(&mut relation.options, command.def.items())?;
        } else if relation.partition_key.is_some() {
            bail!(WRONG_OBJECT_TYPE, "cannot specify storage parameters for a partitioned table");
        } else {
            options::set(&mut relation.options, owner, command.def.items())?;
        }
        super::view::check_view_options(&self.catalog, &relation)?;
        self.put(relation)
    }

    pub fn own_index<'t>(&self, table: &'t Relation, name: &str) -> Result<&'t Index> {
        match table.indexes.iter().find(|index| index.name == name) {
            Some(index) => Ok(index),
            None if self.catalog.named(Namespace::Relation, table.schema, name).next().is_some() => {
                bail!(WRONG_OBJECT_TYPE, "\"{name}\" is not an index for table \"{}\"", table.name)
            }
            None => bail!(UNDEFINED_OBJECT, "index \"{name}\" for table \"{}\" does not exist", table.name),
        }
    }

    pub fn mark_clustered(&mut self, table: &Relation, name: Option<&str>) -> Result<()> {
        let chosen = name.map(|name| self.own_index(table, name)).transpose()?;
        if table.partition_key.is_some() {
            bail!(FEATURE_NOT_SUPPORTED, "cannot mark index clustered in partitioned table");
        }
        if let Some(index) = chosen.filter(|index| index.method != IndexMethod::Btree || index.predicate.is_some()) {
            bail!(FEATURE_NOT_SUPPORTED, "cannot cluster on index \"{}\"", index.name);
        }
        let chosen = chosen.map(|index| index.oid);
        self.edit(table.oid, |table| {
            table.indexes.iter_mut().for_each(|index| index.clustered = Some(index.oid) == chosen)
        })
    }

    fn set_unlogged(&mut self, table: &Relation, unlogged: bool) -> Result<()> {
        let name = &table.name;
        if table.partition_key.is_some() {
            return Err(err!(WRONG_OBJECT_TYPE, "cannot change logged status of table \"{name}\"")
                .detail(unsupported_for(table)));
        }
        if table.is_temporary() {
            bail!(INVALID_TABLE_DEFINITION, "cannot change logged status of table \"{name}\" because it is temporary");
        }
        let related: Vec<Oid> = match unlogged {
            true => self.catalog.foreign_keys_to(table.oid).map(|(child, ..)| child.oid).collect(),
            false => table.foreign_keys().map(|(_, key)| key.table).collect(),
        };
        for other in related.into_iter().filter(|other| *other != table.oid) {
            let other = self.relation(other)?;
            if other.unlogged != unlogged {
                bail!(
                    INVALID_TABLE_DEFINITION,
                    "could not change logged status of table \"{name}\" because a foreign key links it to \"{}\"",
                    other.name
                );
            }
        }
        let mut changed = self.owned_sequences(table.oid).into_iter().chain([table.oid]);
        changed.try_for_each(|oid| self.edit(oid, |relation| relation.unlogged = unlogged))
    }

    fn set_replica_identity(&mut self, table: &Relation, written: &ast::ReplicaIdentityStmt) -> Result<()> {
        let identity = match written.identity_type.as_str() {
            "d" => ReplicaIdentity::Default,
            "n" => ReplicaIdentity::Nothing,
            "f" => ReplicaIdentity::Full,
            _ => {
                let (index, name) = (self.own_index(table, &written.name)?, &written.name);
                let Some(columns) = index.attributes().filter(|_| !index.deferrable && index.predicate.is_none())
                else {
                    bail!(
                        FEATURE_NOT_SUPPORTED,
                        "cannot use a deferrable, partial or expression index \"{name}\" as replica identity"
                    );
                };
                if !index.unique || columns.iter().any(|column| !table.column(*column).not_null) {
                    bail!(WRONG_OBJECT_TYPE, "cannot use non-unique or nullable index \"{name}\" as replica identity");
                }
                ReplicaIdentity::Index(index.oid)
            }
        };
        self.edit(table.oid, |table| table.replica_identity = identity)
    }
}
