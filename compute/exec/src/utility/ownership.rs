//! Gives objects to another role, and removes what a role owns or holds.

use std::sync::Arc;

use tarn_platform::control::{Change, Database};
use tarn_sql::ast::{self, DropBehavior, NodeExt, ObjectType};
use tarn_sql::catalog::*;
use tarn_txn::LockMode;
use tarn_types::{Oid, Result};

use super::ddl::{Ddl, given};
use super::grant::{default_grants_name, with_grants};
use crate::access;

fn lists_of(object: &mut Object) -> Vec<&mut Acl> {
    match object {
        Object::Relation(relation) => {
            let relation = Arc::make_mut(relation);
            relation.columns.iter_mut().map(|column| &mut column.acl).chain([&mut relation.header.acl]).collect()
        }
        other => vec![&mut other.header_mut().acl],
    }
}

/// The new owner takes the old one's place, both as grantor and as grantee.
fn transfer(acl: &mut Acl, old: Oid, new: Oid) {
    let replace = |role: Oid| if role == old { new } else { role };
    if let Some(grants) = acl {
        for grant in std::mem::take(grants) {
            Grant { grantee: replace(grant.grantee), grantor: replace(grant.grantor), ..grant }.merge_into(grants);
        }
    }
}

/// Passes every role that an object names through `replace`.
pub fn replace_roles(object: &mut Object, replace: &mut dyn FnMut(Oid) -> Oid) {
    object.header_mut().owner = replace(object.owner);
    for grant in lists_of(object).into_iter().flatten().flatten() {
        (grant.grantee, grant.grantor) = (replace(grant.grantee), replace(grant.grantor));
    }
    match object {
        Object::Relation(table) => {
            let policies = &mut Arc::make_mut(table).policies;
            policies.iter_mut().flat_map(|policy| &mut policy.roles).for_each(|role| *role = replace(*role));
        }
        Object::DefaultGrants(defaults) => {
            Arc::make_mut(defaults).header.name = default_grants_name(defaults.owner, defaults.on).into();
        }
        _ => {}
    }
}

/// Whether an object's privileges or policies name a role.
pub fn mentions(object: &Object, role: Oid) -> bool {
    let in_list = |acl: &Acl| acl.iter().flatten().any(|grant| grant.grantee == role || grant.grantor == role);
    let in_parts = |table: &Arc<Relation>| {
        table.columns.iter().any(|column| in_list(&column.acl))
            || table.policies.iter().any(|policy| policy.roles.contains(&role))
    };
    in_list(&object.acl) || object.as_relation().is_some_and(in_parts)
}

impl Ddl<'_> {
    pub fn require_can_become(&self, role: Oid) -> Result<()> {
        if !access::can_set_role(self, self.current_role(), role) {
            bail!(INSUFFICIENT_PRIVILEGE, "must be able to SET ROLE \"{}\"", access::role_name(self, role));
        }
        Ok(())
    }

    pub fn alter_owner(&mut self, statement: &ast::AlterOwnerStmt) -> Result<()> {
        let owner = self.role(given(&statement.newowner)?)?;
        if statement.object_type() != ObjectType::ObjectDatabase {
            let oid = self.lock_standalone(statement.object_type(), &statement.object)?;
            return self.change_owner(oid, owner);
        }
        let database = self.owned_database(statement.object.text().unwrap_or_default())?;
        self.require_can_become(owner)?;
        self.require_create_database("change owner of")?;
        self.give_database(database, owner)
    }

    fn give_database(&self, database: Database, owner: Oid) -> Result<()> {
        let mut acl = access::database_header(&database).acl;
        transfer(&mut acl, database.owner, owner);
        self.session.change_tenant(Change::AlterDatabase(Database { owner, ..with_grants(database, acl) }))
    }

    pub fn change_owner(&mut self, oid: Oid, owner: Oid) -> Result<()> {
        let object = self.open_object(oid)?;
        if object.owner == owner {
            return Ok(());
        }
        if object.as_relation().and_then(|relation| relation.sequence?.owned_by).is_some() {
            return Err(err!(FEATURE_NOT_SUPPORTED, "cannot change owner of sequence \"{}\"", object.name)
                .detail("It is linked to a table."));
        }
        self.require_can_become(owner)?;
        match self.catalog.object(object.schema) {
            None => access::require_on_database(self, Privileges::CREATE)?,
            Some(schema)
                if !self.is_superuser()
                    && !access::held(self, owner, schema, Securable::Schema)
                        .privileges
                        .contains(Privileges::CREATE) =>
            {
                return Err(access::denied("schema", &schema.name));
            }
            Some(_) => {}
        }
        [oid].into_iter().chain(self.owned_sequences(oid)).try_for_each(|oid| self.give(oid, owner))
    }

    fn give(&mut self, oid: Oid, owner: Oid) -> Result<()> {
        let mut object = self.open_object(oid)?;
        let old = std::mem::replace(&mut object.header_mut().owner, owner);
        lists_of(&mut object).into_iter().for_each(|acl| transfer(acl, old, owner));
        self.put(object)
    }

    fn controlled_roles(&self, written: &[ast::Node], action: &str) -> Result<Vec<Oid>> {
        let check = |role: Oid| match role {
            _ if !access::has_privileges_of(self, self.current_role(), role) => {
                bail!(INSUFFICIENT_PRIVILEGE, "permission denied to {action} objects")
            }
            BOOTSTRAP_ROLE => {
                bail!(DEPENDENT_OBJECTS_STILL_EXIST, "cannot {action} objects that are required by the database system")
            }
            _ => Ok(role),
        };
        nodes!(RoleSpec, written).map(|role| check(self.role(role)?)).collect()
    }

    pub fn reassign_owned(&mut self, statement: &ast::ReassignOwnedStmt) -> Result<()> {
        let (roles, owner) =
            (self.controlled_roles(&statement.roles, "reassign")?, self.role(given(&statement.newrole)?)?);
        if !access::has_privileges_of(self, self.current_role(), owner) {
            bail!(INSUFFICIENT_PRIVILEGE, "permission denied to reassign objects");
        }
        let is_given = |object: &&Object| roles.contains(&object.owner) && !matches!(object, Object::DefaultGrants(_));
        for oid in self.catalog.objects().filter(is_given).map(|object| object.oid).collect::<Vec<_>>() {
            self.lock(oid, LockMode::AccessExclusive)?;
            self.give(oid, owner)?;
        }
        let tenant = self.session.tenant();
        let mut databases = tenant.databases.values().filter(|database| roles.contains(&database.owner));
        databases.try_for_each(|database| self.give_database(database.clone(), owner))
    }

    pub fn drop_owned(&mut self, statement: &ast::DropOwnedStmt) -> Result<()> {
        let roles = self.controlled_roles(&statement.roles, "drop")?;
        let owned = self.catalog.objects().filter(|object| roles.contains(&object.owner));
        let owned: Vec<Address> = owned.map(|object| Address::of(object.oid)).collect();
        self.drop_objects(&owned, statement.behavior() == DropBehavior::DropCascade)?;
        let strip = |acl: &mut Acl| {
            acl.iter_mut()
                .for_each(|grants| grants.retain(|g| !roles.contains(&g.grantee) && !roles.contains(&g.grantor)))
        };
        let mentioning = self.catalog.objects().filter(|object| roles.iter().any(|role| mentions(object, *role)));
        for oid in mentioning.map(|object| object.oid).collect::<Vec<_>>() {
            let mut object = self.open_object(oid)?;
            lists_of(&mut object).into_iter().for_each(strip);
            if let Object::Relation(table) = &mut object {
                Arc::make_mut(table).policies.retain_mut(|policy| {
                    policy.roles.retain(|role| !roles.contains(role));
                    !policy.roles.is_empty()
                });
            }
            match object {
                Object::DefaultGrants(defaults) => self.store_default_grants(DefaultGrants::clone(&defaults))?,
                other => self.put(other)?,
            }
        }
        for database in self.session.tenant().databases.values().filter(|database| !roles.contains(&database.owner)) {
            let mut acl = access::database_header(database).acl;
            strip(&mut acl);
            let stripped = with_grants(database.clone(), acl);
            if stripped != *database {
                self.session.change_tenant(Change::AlterDatabase(stripped))?;
            }
        }
        Ok(())
    }
}
