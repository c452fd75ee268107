//! `RENAME` and `SET SCHEMA`. Definitions refer to each other by oid, so nothing else changes.

use arcstr::ArcStr;
use tarn_sql::ast::{self, NodeExt, ObjectType};
use tarn_sql::catalog::*;
use tarn_txn::LockMode;
use tarn_types::{Oid, Result};

use super::column::check_column_name;
use super::constraint::require_free_name;
use super::ddl::{Ddl, given, name_taken};
use super::index::index_mut;
use super::schema::check_schema_name;
use super::target::{find_part, is_system_column, unsupported_for};
use crate::access;

impl Ddl<'_> {
    pub fn rename(&mut self, statement: &ast::RenameStmt) -> Result<()> {
        use ast::ObjectType::*;
        let (kind, old, new) = (statement.rename_type(), statement.subname.as_str(), statement.newname.as_str());
        match (kind, &statement.relation) {
            (ObjectDatabase, _) => self.rename_database(old, new),
            (ObjectRole, _) => self.rename_role(old, new),
            (ObjectSchema, _) => {
                let schema = self.lock_target(kind, ast::string(old).required()?, LockMode::AccessShare)?.oid;
                access::require_on_database(self, Privileges::CREATE)?;
                check_schema_name(new)?;
                if matches!(schema, PG_CATALOG | TEMP_SCHEMA) || old == new {
                    return Err(name_taken(Namespace::Schema, old));
                }
                self.rename_object(schema, new)
            }
            (ObjectDomconstraint, _) => {
                let domain = self.lock_target(ObjectDomain, statement.object.required()?, LockMode::AccessShare)?.oid;
                let constraint = self.domain_constraint(domain, old)?;
                if self.domain_constraint(domain, new).is_ok() {
                    return Err(name_taken(Namespace::Constraint, new));
                }
                self.edit_domain_constraint(domain, constraint, |constraint| constraint.name = new.into())
            }
            (_, Some(range)) => self.rename_in_relation(range, statement),
            (_, None) => {
                let oid = self.lock_standalone(kind, &statement.object)?;
                let schema = self.open_object(oid)?.schema;
                self.require_create(schema)?;
                self.rename_object(oid, new)
            }
        }
    }

    /// A schema, type, routine or extension that an ALTER names.
    pub fn lock_standalone(&mut self, kind: ObjectType, object: &Option<Box<ast::Node>>) -> Result<Oid> {
        let oid = self.lock_target(kind, object.required()?, LockMode::AccessShare)?.oid;
        if self.catalog.object(oid).is_some() { Ok(oid) } else { Ok(self.type_definition(oid)?.oid) }
    }

    fn rename_object(&mut self, oid: Oid, name: &str) -> Result<()> {
        let mut object = self.open_object(oid)?;
        let schema = object.schema;
        if let Some((namespace, ..)) = object.names().first().filter(|_| object.name == name) {
            return Err(name_taken(*namespace, name));
        }
        self.require_free_signature(&object, schema, name)?;
        object.header_mut().name = name.into();
        self.put(object)
    }

    fn require_free_signature(&mut self, object: &Object, schema: Oid, name: &str) -> Result<()> {
        if let Object::Routine(routine) = object {
            self.claim_name(Namespace::Routine, schema, name)?;
            if self.overload_in(schema, name, routine).is_some() {
                return Err(name_taken(Namespace::Routine, name));
            }
        }
        Ok(())
    }

    fn rename_in_relation(&mut self, range: &ast::RangeVar, statement: &ast::RenameStmt) -> Result<()> {
        use ast::ObjectType::*;
        let (kind, old, new) = (statement.rename_type(), statement.subname.as_str(), ArcStr::from(&statement.newname));
        let required = match kind {
            ObjectView | ObjectMatview | ObjectSequence => kind,
            ObjectAttribute if self.class_kind(self.class_named(Name::from_range(&self.cx, range)?)?) == ObjectType => {
                ObjectType
            }
            ObjectRule | ObjectForeignTable => {
                bail!(FEATURE_NOT_SUPPORTED, "rules and foreign tables are not supported")
            }
            _ => ObjectTable,
        };
        let Some((oid, table)) = self.lock_altered(range, required, LockMode::AccessExclusive, statement.missing_ok)?
        else {
            return Ok(());
        };
        let taken =
            |noun: &str| err!(DUPLICATE_OBJECT, "{noun} \"{new}\" for relation \"{}\" already exists", table.name);
        match kind {
            ObjectColumn | ObjectAttribute if oid != table.oid => {
                bail!(FEATURE_NOT_SUPPORTED, "cannot rename a column of an index")
            }
            ObjectColumn | ObjectAttribute => self.rename_column(&table, old, &new, range.inh),
            ObjectTabconstraint => {
                let constraint = find_part(&table, kind, old)?.oid;
                match table.constraint_named(old).map(|found| (found.index(), found.parent, &found.kind)) {
                    Some((Some(index), ..)) => self.rename_index(&table, index, &new),
                    Some((_, Some(_), ConstraintKind::Check(_))) => {
                        bail!(INVALID_TABLE_DEFINITION, "cannot rename inherited constraint \"{old}\"")
                    }
                    _ => {
                        require_free_name(&table, &new)?;
                        self.edit_constraint(oid, constraint, &|constraint| constraint.name = new.clone())
                    }
                }
            }
            ObjectTrigger => {
                let trigger = find_part(&table, kind, old)?.oid;
                if table.triggers.iter().any(|own| own.oid == trigger && own.parent.is_some()) {
                    bail!(FEATURE_NOT_SUPPORTED, "cannot rename trigger \"{old}\" on partition \"{}\"", table.name);
                }
                if old != new && self.catalog.family(&table).iter().any(|member| find_part(member, kind, &new).is_ok())
                {
                    return Err(taken("trigger"));
                }
                self.edit_trigger(oid, trigger, true, &|trigger| trigger.name = new.clone())
            }
            ObjectPolicy if find_part(&table, kind, &new).is_ok() => Err(taken("policy")),
            ObjectPolicy => {
                find_part(&table, kind, old)?;
                self.edit(oid, |table| {
                    table.policies.iter_mut().filter(|p| p.name == old).for_each(|p| p.name = new.clone())
                })
            }
            _ => {
                self.require_create(table.schema)?;
                if oid == table.oid { self.rename_object(oid, &new) } else { self.rename_index(&table, oid, &new) }
            }
        }
    }

    /// An index and the constraint that owns it share their name.
    fn rename_index(&mut self, table: &Relation, index: Oid, name: &ArcStr) -> Result<()> {
        self.claim_relation_name(table.schema, name, false)?;
        if table.constraint_of_index(index).is_some() {
            require_free_name(table, name)?;
        }
        self.edit(table.oid, |table| {
            index_mut(table, index).name = name.clone();
            table.constraints.iter_mut().filter(|c| c.index() == Some(index)).for_each(|c| c.name = name.clone());
        })
    }

    fn rename_column(&mut self, table: &Relation, old: &str, new: &ArcStr, recurse: bool) -> Result<()> {
        if table.kind == RelationKind::Sequence {
            return Err(err!(WRONG_OBJECT_TYPE, "cannot rename columns of relation \"{}\"", table.name)
                .detail(unsupported_for(table)));
        }
        match table.column_named(old) {
            None if is_system_column(old) => bail!(FEATURE_NOT_SUPPORTED, "cannot rename system column \"{old}\""),
            None => bail!(UNDEFINED_COLUMN, "column \"{old}\" does not exist"),
            Some(_) => self.require_whole_family(table, "rename", recurse)?,
        }
        self.require_owner_of_partitions(table.oid, recurse)?;
        check_column_name(table, new)?;
        if table.column_named(new).is_some() {
            bail!(DUPLICATE_COLUMN, "column \"{new}\" of relation \"{}\" already exists", table.name);
        }
        self.lock_family(table.oid, LockMode::AccessExclusive)?;
        self.edit_column(table.oid, old, true, &|column| column.name = new.clone())?;
        self.rename_time_key(table.oid, old, new)
    }

    pub fn set_schema(&mut self, statement: &ast::AlterObjectSchemaStmt) -> Result<()> {
        let kind = statement.object_type();
        let oid = match &statement.relation {
            None => self.lock_standalone(kind, &statement.object)?,
            range => match self.lock_altered(given(range)?, kind, LockMode::AccessExclusive, statement.missing_ok)? {
                None => return Ok(()),
                Some((oid, table)) if oid != table.oid => bail!(WRONG_OBJECT_TYPE, "cannot change schema of an index"),
                Some((_, relation)) if relation.sequence.is_some_and(|sequence| sequence.owned_by.is_some()) => {
                    bail!(FEATURE_NOT_SUPPORTED, "cannot move an owned sequence into another schema")
                }
                Some((oid, _)) => oid,
            },
        };
        if let Some(Object::Extension(extension)) = self.catalog.object(oid)
            && super::script_of(&extension.name).is_some()
        {
            bail!(FEATURE_NOT_SUPPORTED, "extension \"{}\" does not support SET SCHEMA", extension.name);
        }
        let schema = self.creation_schema(Some(&statement.newschema))?;
        for oid in [oid].into_iter().chain(self.owned_sequences(oid)).chain(self.members_of_extension(oid)) {
            let mut object = self.open_object(oid)?;
            if [schema, object.schema].contains(&TEMP_SCHEMA) {
                bail!(FEATURE_NOT_SUPPORTED, "cannot move objects into or out of temporary schemas");
            }
            if object.schema != schema {
                self.require_free_signature(&object, schema, &object.name)?;
                object.header_mut().schema = schema;
                self.put(object)?;
            }
        }
        Ok(())
    }
}
