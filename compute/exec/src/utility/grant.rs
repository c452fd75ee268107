//! `GRANT`, `REVOKE` and `ALTER DEFAULT PRIVILEGES` on objects.

use std::sync::Arc;

use tarn_platform::control::{Change, Database, DatabaseGrant};
use tarn_sql::ast::{self, DropBehavior, GrantTargetType, NodeEnum, NodeExt, ObjectType};
use tarn_sql::catalog::*;
use tarn_types::{Error, Oid, Result};

use super::ddl::{Ddl, given};
use super::options::Named;
use super::tag;
use super::target::no_such_column;
use crate::access;

pub fn with_grants(database: Database, acl: Acl) -> Database {
    let convert = |g: Grant| DatabaseGrant {
        grantee: g.grantee,
        grantor: g.grantor,
        privileges: g.privileges.0,
        grantable: g.grantable.0,
    };
    Database { grants: acl.map(|grants| grants.into_iter().map(convert).collect()), ..database }
}

/// What a statement does to each list of grants.
struct Request {
    is_grant: bool,
    grant_option: bool,
    cascade: bool,
    grantees: Vec<Oid>,
}

impl Request {
    fn apply(&self, grants: &mut Vec<Grant>, owner: Oid, grantor: Oid, privileges: Privileges) -> Result<()> {
        for &grantee in &self.grantees {
            let grantable = if self.grant_option || !self.is_grant { privileges } else { Privileges::NONE };
            if !self.is_grant {
                let privileges = if self.grant_option { Privileges::NONE } else { privileges };
                self.revoke(grants, owner, Grant { grantee, grantor, privileges, grantable })?;
            } else if self.grant_option && grantee == PUBLIC {
                bail!(INVALID_GRANT_OPERATION, "grant options can only be granted to roles");
            } else {
                Grant { grantee, grantor, privileges, grantable }.merge_into(grants);
            }
        }
        Ok(())
    }

    /// Takes a grant back, and with it what the grantee passed on and now has no right to.
    fn revoke(&self, grants: &mut Vec<Grant>, owner: Oid, taken: Grant) -> Result<()> {
        let options = |grants: &[Grant]| {
            grants.iter().filter(|g| g.grantee == taken.grantee).fold(Privileges::NONE, |all, g| all | g.grantable)
        };
        let before = options(grants);
        for grant in grants.iter_mut().filter(|grant| (grant.grantee, grant.grantor) == (taken.grantee, taken.grantor))
        {
            (grant.privileges, grant.grantable) =
                (grant.privileges.without(taken.privileges), grant.grantable.without(taken.grantable));
        }
        grants.retain(|grant| grant.privileges != Privileges::NONE);
        let lost = if taken.grantee == owner { Privileges::NONE } else { before.without(options(grants)) };
        while let Some(passed) =
            grants.iter().find(|grant| grant.grantor == taken.grantee && grant.privileges.intersects(lost))
        {
            if !self.cascade {
                return Err(err!(DEPENDENT_OBJECTS_STILL_EXIST, "dependent privileges exist")
                    .hint("Use CASCADE to revoke them too."));
            }
            let passed = Grant { privileges: lost, grantable: lost, ..*passed };
            self.revoke(grants, owner, passed)?;
        }
        Ok(())
    }
}

/// The privileges that a statement names for one kind of object, each with the columns that it is for, if any.
fn requested(statement: &ast::GrantStmt, kind: Securable) -> Result<Vec<(Privileges, Vec<&str>)>> {
    let mut list = Vec::new();
    for written in nodes!(AccessPriv, statement.privileges) {
        let kind = if written.cols.is_empty() { kind } else { Securable::Column };
        let name = written.priv_name.to_uppercase();
        let privilege = match Privileges::named(&name) {
            Some(known) => known,
            None if name.is_empty() => kind.all_privileges(),
            None => bail!(SYNTAX_ERROR, "unrecognized privilege type \"{}\"", written.priv_name),
        };
        if !kind.all_privileges().contains(privilege) {
            if kind == Securable::Sequence && statement.objtype() == ObjectType::ObjectTable {
                continue;
            }
            bail!(INVALID_GRANT_OPERATION, "invalid privilege type {name} for {}", format!("{kind:?}").to_lowercase());
        }
        list.push((privilege, ast::names(&written.cols)));
    }
    if statement.privileges.is_empty() {
        list.push((kind.all_privileges(), Vec::new()));
    }
    Ok(list)
}

fn on_whole(requested: &[(Privileges, Vec<&str>)]) -> Privileges {
    requested
        .iter()
        .filter(|(_, columns)| columns.is_empty())
        .fold(Privileges::NONE, |all, (privilege, _)| all | *privilege)
}

impl Ddl<'_> {
    fn request(&self, statement: &ast::GrantStmt) -> Result<Request> {
        if statement
            .grantor
            .as_ref()
            .map(|role| self.role(role))
            .transpose()?
            .is_some_and(|role| role != self.current_role())
        {
            bail!(FEATURE_NOT_SUPPORTED, "grantor must be current user");
        }
        Ok(Request {
            is_grant: statement.is_grant,
            grant_option: statement.grant_option,
            cascade: statement.behavior() == DropBehavior::DropCascade,
            grantees: nodes!(RoleSpec, statement.grantees)
                .map(|role| self.role_or_public(role))
                .collect::<Result<_>>()?,
        })
    }

    pub fn grant(&mut self, statement: &ast::GrantStmt) -> Result<()> {
        let request = self.request(statement)?;
        for named in &statement.objects {
            if statement.objtype() == ObjectType::ObjectDatabase {
                let database = self.database_named(named.text().unwrap_or_default())?;
                let mut header = access::database_header(&database);
                let privileges = on_whole(&requested(statement, Securable::Database)?);
                self.change_grants(&request, &mut header, Securable::Database, "database", privileges)?;
                self.session.change_tenant(Change::AlterDatabase(with_grants(database, header.acl)))?;
                continue;
            }
            if self.is_open_to_all(statement, named.required()?)?
                && (request.is_grant || !request.grantees.contains(&PUBLIC))
            {
                continue;
            }
            for oid in self.grant_targets(statement, named.required()?)? {
                self.grant_on(oid, statement, &request)?;
            }
        }
        Ok(())
    }

    /// Whether a statement names a built-in function, type or language. Every role has the one privilege on those and
    /// cannot lose it, so a grant asks for what is already so, and revoking from one role leaves PUBLIC's.
    fn is_open_to_all(&self, statement: &ast::GrantStmt, named: &NodeEnum) -> Result<bool> {
        use ast::ObjectType::*;
        let (is_built_in, kind) = match statement.objtype() {
            _ if statement.targtype() == GrantTargetType::AclTargetAllInSchema || statement.grant_option => {
                return Ok(false);
            }
            ObjectLanguage => {
                (matches!(named, NodeEnum::String(name) if matches!(&*name.sval, "sql" | "plpgsql")), Securable::Type)
            }
            ObjectType => (self.catalog.holder(self.find_target(ObjectType, named)?.oid).is_none(), Securable::Type),
            kind @ (ObjectFunction | ObjectRoutine) => {
                (self.catalog.holder(self.find_target(kind, named)?.oid).is_none(), Securable::Routine)
            }
            _ => return Ok(false),
        };
        requested(statement, kind).map(|_| is_built_in)
    }

    fn grant_targets(&self, statement: &ast::GrantStmt, named: &NodeEnum) -> Result<Vec<Oid>> {
        use ast::ObjectType::*;
        let kind = statement.objtype();
        if statement.targtype() == GrantTargetType::AclTargetAllInSchema {
            let schema = self.find_target(ObjectSchema, named)?.oid;
            let is_wanted = |object: &&Object| match (object, kind) {
                (Object::Relation(relation), ObjectSequence) => relation.sequence.is_some(),
                (Object::Relation(_), ObjectTable) => object.securable() == Some(Securable::Table),
                (Object::Routine(routine), ObjectFunction | ObjectProcedure) => {
                    routine.procedure == (kind == ObjectProcedure)
                }
                (Object::Routine(_), ObjectRoutine) => true,
                _ => false,
            };
            return Ok(self
                .catalog
                .objects()
                .filter(|object| object.schema == schema)
                .filter(is_wanted)
                .map(|object| object.oid)
                .collect());
        }
        let oid = match (kind, named) {
            (ObjectTable | ObjectSequence, NodeEnum::RangeVar(range)) => {
                let relation = lookup_relation(&self.cx, range)?;
                if kind == ObjectSequence || relation.kind == RelationKind::CompositeType {
                    self.require_class_kind(relation.oid, &relation.name, kind)?;
                }
                relation.oid
            }
            _ => self.find_target(kind, named)?.oid,
        };
        match self.catalog.object(oid) {
            Some(_) => Ok(vec![oid]),
            None => Err(Error::unsupported(format_args!(
                "changing the privileges of a built-in or implied {}",
                tag::keyword(kind).to_lowercase()
            ))),
        }
    }

    fn grant_on(&mut self, oid: Oid, statement: &ast::GrantStmt, request: &Request) -> Result<()> {
        let mut object = self.open_object(oid)?;
        let (kind, noun) = (object.securable().ok_or_else(ast::malformed)?, object.noun());
        let requested = requested(statement, kind)?;
        let whole = on_whole(&requested);
        if whole != Privileges::NONE {
            self.change_grants(request, object.header_mut(), kind, noun, whole)?;
        }
        let (Object::Relation(table), Securable::Table) = (&mut object, kind) else {
            if requested.iter().any(|(_, columns)| !columns.is_empty()) {
                bail!(INVALID_GRANT_OPERATION, "column privileges are only valid for relations");
            }
            return self.put(object);
        };
        let table = Arc::make_mut(table);
        let mut changes = Vec::new();
        for (privilege, names) in &requested {
            for name in names {
                changes
                    .push((table.column_named(name).ok_or_else(|| no_such_column(table, name))?.attribute, *privilege));
            }
        }
        // Revoking a privilege on a table revokes it on each column too.
        let implied = if request.is_grant { Privileges::NONE } else { whole & Securable::Column.all_privileges() };
        changes.extend(
            table.columns.iter().filter(|column| column.acl.is_some()).map(|column| (column.attribute, implied)),
        );
        for (attribute, privileges) in changes.into_iter().filter(|change| change.1 != Privileges::NONE) {
            let mut grants = table.column_mut(attribute).acl.take().unwrap_or_default();
            let known = [&access::grants(table, kind), &grants[..]].concat();
            let (grantor, allowed) = self.grantor(request, &known, table, noun, privileges)?;
            request.apply(&mut grants, table.owner, grantor, allowed)?;
            table.column_mut(attribute).acl = Some(grants).filter(|grants| !grants.is_empty());
        }
        self.put(object)
    }

    fn change_grants(
        &self,
        request: &Request,
        header: &mut Header,
        kind: Securable,
        noun: &str,
        privileges: Privileges,
    ) -> Result<()> {
        let mut grants = access::grants(header, kind).into_owned();
        let (grantor, allowed) = self.grantor(request, &grants, header, noun, privileges)?;
        request.apply(&mut grants, header.owner, grantor, allowed)?;
        header.acl = Some(grants);
        Ok(())
    }

    /// The role in whose name the current one acts, and those of the privileges that it may pass on.
    fn grantor(
        &self,
        request: &Request,
        grants: &[Grant],
        header: &Header,
        noun: &str,
        wanted: Privileges,
    ) -> Result<(Oid, Privileges)> {
        let role = self.current_role();
        if access::has_privileges_of(self, role, header.owner) {
            return Ok((header.owner, wanted));
        }
        let usable: Vec<&Grant> =
            grants.iter().filter(|grant| access::has_privileges_of(self, role, grant.grantee)).collect();
        let options = |grantee: Oid| {
            usable.iter().filter(|g| g.grantee == grantee).fold(Privileges::NONE, |all, g| all | g.grantable) & wanted
        };
        let best = usable
            .iter()
            .map(|grant| (grant.grantee, options(grant.grantee)))
            .max_by_key(|(_, options)| options.0.count_ones());
        let (grantor, allowed) = best.ok_or_else(|| access::denied(noun, &header.name))?;
        if request.is_grant && request.grant_option {
            // Options that roles hold only from one another could never be revoked.
            let grantees = request.grantees.iter().copied().filter(|grantee| *grantee != header.owner).collect();
            let undo = Request { is_grant: false, grant_option: true, cascade: true, grantees };
            let mut without = grants.to_vec();
            for source in grants {
                undo.apply(&mut without, header.owner, source.grantor, allowed)?;
            }
            let kept =
                without.iter().filter(|g| g.grantee == grantor).fold(Privileges::NONE, |all, g| all | g.grantable);
            if !kept.contains(allowed) {
                bail!(INVALID_GRANT_OPERATION, "grant options cannot be granted back to your own grantor");
            }
        }
        if allowed != wanted {
            let amount = if allowed == Privileges::NONE { "no" } else { "not all" };
            self.warn(match request.is_grant {
                true => err!(PRIVILEGE_NOT_GRANTED, "{amount} privileges were granted for \"{}\"", header.name),
                false => err!(PRIVILEGE_NOT_REVOKED, "{amount} privileges could be revoked for \"{}\"", header.name),
            });
        }
        Ok((grantor, allowed))
    }

    fn default_grants(&self, owner: Oid, schema: Oid, kind: Securable) -> Option<&Arc<DefaultGrants>> {
        let oid = self.catalog.named(Namespace::DefaultGrants, schema, &default_grants_name(owner, kind)).next()?;
        if let Object::DefaultGrants(defaults) = self.catalog.object(oid)? { Some(defaults) } else { None }
    }

    /// The grants that a new object starts with.
    pub fn initial_grants(&self, owner: Oid, schema: Oid, kind: Securable) -> Acl {
        let (global, local) = (self.default_grants(owner, 0, kind), self.default_grants(owner, schema, kind));
        global.or(local)?;
        let mut grants = global.and_then(|defaults| defaults.acl.clone()).unwrap_or_else(|| kind.default_grants(owner));
        local.iter().flat_map(|defaults| defaults.acl.iter().flatten()).for_each(|grant| grant.merge_into(&mut grants));
        grants.sort_by_key(|grant| grant.grantee);
        Some(grants).filter(|grants| *grants != kind.default_grants(owner))
    }

    pub fn alter_default_privileges(&mut self, statement: &ast::AlterDefaultPrivilegesStmt) -> Result<()> {
        let (options, action) = (Named::new(&statement.options)?, given(&statement.action)?);
        let kind = match action.objtype() {
            ObjectType::ObjectTable => Securable::Table,
            ObjectType::ObjectSequence => Securable::Sequence,
            ObjectType::ObjectFunction | ObjectType::ObjectRoutine => Securable::Routine,
            ObjectType::ObjectType => Securable::Type,
            ObjectType::ObjectSchema if options.get("schemas").is_none() => Securable::Schema,
            ObjectType::ObjectSchema => {
                bail!(INVALID_GRANT_OPERATION, "cannot use IN SCHEMA clause when using GRANT/REVOKE ON SCHEMAS")
            }
            _ => return Err(Error::unsupported("a large object")),
        };
        let (request, requested) = (self.request(action)?, requested(action, kind)?);
        if requested.iter().any(|(_, columns)| !columns.is_empty()) {
            bail!(INVALID_GRANT_OPERATION, "default privileges cannot be set for columns");
        }
        let mut owners =
            nodes!(RoleSpec, options.items("roles")).map(|role| self.role(role)).collect::<Result<Vec<_>>>()?;
        let mut schemas = ast::names(options.items("schemas"))
            .into_iter()
            .map(|name| self.schema_named(name))
            .collect::<Result<Vec<_>>>()?;
        owners.extend(owners.is_empty().then(|| self.current_role()));
        schemas.extend(schemas.is_empty().then_some(0));
        for (owner, schema) in owners.into_iter().flat_map(|owner| schemas.iter().map(move |schema| (owner, *schema))) {
            if !access::has_privileges_of(self, self.current_role(), owner) {
                bail!(INSUFFICIENT_PRIVILEGE, "permission denied to change default privileges");
            }
            let name = default_grants_name(owner, kind);
            self.claim_name(Namespace::DefaultGrants, schema, &name)?;
            let mut header = match self.default_grants(owner, schema, kind).map(|existing| existing.oid) {
                Some(existing) => Header::clone(&*self.open_object(existing)?),
                None => Header { oid: self.new_oid()?, name: name.into(), schema, owner, ..Header::default() },
            };
            let grants = header.acl.get_or_insert_with(|| unchanged_defaults(owner, schema, kind));
            request.apply(grants, owner, owner, on_whole(&requested))?;
            grants.sort_by_key(|grant| grant.grantee);
            self.store_default_grants(DefaultGrants { header, on: kind })?;
        }
        Ok(())
    }

    /// Defaults that change nothing are not kept.
    pub fn store_default_grants(&mut self, defaults: DefaultGrants) -> Result<()> {
        let is_void = defaults.acl == Some(unchanged_defaults(defaults.owner, defaults.schema, defaults.on));
        if is_void { self.remove(defaults.oid) } else { self.put(defaults) }
    }
}

pub(super) fn default_grants_name(owner: Oid, kind: Securable) -> String {
    format!("{kind:?} {owner}")
}

/// Those for one schema add to the general ones, which replace the built-in ones.
fn unchanged_defaults(owner: Oid, schema: Oid, kind: Securable) -> Vec<Grant> {
    if schema == 0 { kind.default_grants(owner) } else { Vec::new() }
}
