//! Creates, alters and drops a tenant's roles, and makes one a member of another.

use tarn_platform::control::{Change, Membership, Role, ScramVerifier, scram_verifier};
use tarn_sql::ast::{self, RoleStmtType};
use tarn_sql::catalog::{Address, BOOTSTRAP_ROLE};
use tarn_types::{Error, Oid, Result, Type, oid};

use super::database::connection_limit;
use super::ddl::{Ddl, given};
use super::options::Named;
use super::ownership::mentions;
use crate::{access, system};

/// From 1970, which the control service counts from, to 2000, which SQL values do.
pub const EPOCH_DIFFERENCE_US: i64 = 946_684_800_000_000;

fn check_role_name(name: &str) -> Result<()> {
    if name.starts_with("pg_") {
        return Err(err!(RESERVED_NAME, "role name \"{name}\" is reserved")
            .detail("Role names starting with \"pg_\" are reserved."));
    }
    Ok(())
}

fn denied(action: &str) -> Error {
    err!(INSUFFICIENT_PRIVILEGE, "permission denied to {action} role")
}

/// The options of a grant of membership. Those left out keep their value, or take their default.
#[derive(Clone, Copy, Default)]
struct Terms {
    admin: Option<bool>,
    inherit: Option<bool>,
    set: Option<bool>,
}

impl Ddl<'_> {
    fn stored_role(&self, oid: Oid) -> Result<Role> {
        let role = self.session.tenant().roles.get(&oid).cloned();
        role.ok_or_else(|| err!(RESERVED_NAME, "role name \"{}\" is reserved", access::role_name(self, oid)))
    }

    fn manages(&self, role: &Role) -> bool {
        let current = self.current_role();
        self.is_superuser()
            || !role.superuser
                && access::has_attribute(self, current, |current| current.create_role)
                && access::administrator(self, current, role.oid).is_some()
    }

    pub fn managed_role(&self, name: &str, action: &str) -> Result<Role> {
        Some(self.stored_role(access::role_named(self, name)?)?)
            .filter(|role| self.manages(role))
            .ok_or_else(|| denied(action))
    }

    fn apply_role_options(&self, role: &mut Role, options: &Named, action: &str) -> Result<()> {
        type Attribute = fn(&mut Role) -> &mut bool;
        // Only a role that has one of the first five can give it or take it away.
        let attributes: [(&str, Attribute); 7] = [
            ("superuser", |role| &mut role.superuser),
            ("createdb", |role| &mut role.create_database),
            ("createrole", |role| &mut role.create_role),
            ("isreplication", |role| &mut role.replication),
            ("bypassrls", |role| &mut role.bypass_row_security),
            ("inherit", |role| &mut role.inherit),
            ("canlogin", |role| &mut role.login),
        ];
        for (position, (name, attribute)) in attributes.into_iter().enumerate() {
            let Some(value) = options.flag(name)?.filter(|value| value != attribute(role)) else { continue };
            if position < 5
                && !access::has_attribute(self, self.current_role(), |current| *attribute(&mut current.clone()))
            {
                return Err(denied(action));
            }
            *attribute(role) = value;
        }
        role.connection_limit = connection_limit(options, "connectionlimit")?.unwrap_or(role.connection_limit);
        if let Some(until) = options.text("validUntil") {
            let until = tarn_types::input(&until, Type::of(oid::TIMESTAMPTZ), &self.cx)?.as_micros();
            role.valid_until_us = Some(until.saturating_add(EPOCH_DIFFERENCE_US));
        }
        if options.get("password").is_some() {
            role.password = match options.text("password").filter(|password| !password.is_empty()) {
                Some(hash) if hash.len() == 35 && hash.starts_with("md5") => {
                    return Err(Error::unsupported("an MD5 password hash"));
                }
                Some(verifier) if ScramVerifier::parse(&verifier).is_some() => Some(verifier),
                password => password.as_deref().map(scram_verifier),
            };
        }
        Ok(())
    }

    pub fn create_role(&mut self, statement: &ast::CreateRoleStmt) -> Result<()> {
        let (options, creator) = (Named::new(&statement.options)?, self.current_role());
        if !access::has_attribute(self, creator, |role| role.create_role) {
            return Err(denied("create"));
        }
        check_role_name(&statement.role)?;
        let login = statement.stmt_type() == RoleStmtType::RolestmtUser;
        let mut role = Role { name: statement.role.clone(), inherit: true, login, ..Role::default() };
        self.apply_role_options(&mut role, &options, "create")?;
        let oid = self.session.allocate_role_oid()?;
        self.session.change_tenant(Change::CreateRole(Role { oid, ..role }))?;
        if !self.is_superuser() {
            self.add_member(
                oid,
                creator,
                BOOTSTRAP_ROLE,
                Terms { admin: Some(true), inherit: Some(false), set: Some(false) },
            )?;
        }
        for group in nodes!(RoleSpec, options.items("addroleto")) {
            let group = self.role(group)?;
            self.add_member(group, oid, self.membership_grantor(group, "grant")?, Terms::default())?;
        }
        for (list, admin) in [("rolemembers", None), ("adminmembers", Some(true))] {
            for member in nodes!(RoleSpec, options.items(list)) {
                self.add_member(
                    oid,
                    self.role(member)?,
                    self.membership_grantor(oid, "grant")?,
                    Terms { admin, ..Terms::default() },
                )?;
            }
        }
        Ok(())
    }

    pub fn alter_role(&mut self, statement: &ast::AlterRoleStmt) -> Result<()> {
        let (mut role, options) =
            (self.stored_role(self.role(given(&statement.role)?)?)?, Named::new(&statement.options)?);
        if options.get("rolemembers").is_some() {
            let grantor = self.membership_grantor(role.oid, "alter")?;
            return nodes!(RoleSpec, options.items("rolemembers")).try_for_each(|member| match statement.action {
                1 => self.add_member(role.oid, self.role(member)?, grantor, Terms::default()),
                _ => self.remove_member(role.oid, self.role(member)?, grantor, None, false),
            });
        }
        let sets_own_password = role.oid == self.current_role() && options.names().all(|name| name == "password");
        if !sets_own_password && !self.manages(&role) {
            return Err(denied("alter"));
        }
        self.apply_role_options(&mut role, &options, "alter")?;
        if role.oid == BOOTSTRAP_ROLE && !role.superuser {
            return Err(err!(FEATURE_NOT_SUPPORTED, "permission denied to alter role")
                .detail("The first role must remain a superuser."));
        }
        self.session.change_tenant(Change::AlterRole(role))
    }

    pub fn alter_role_setting(&mut self, statement: &ast::AlterRoleSetStmt) -> Result<()> {
        let Some(role) = &statement.role else {
            if statement.database.is_empty() {
                return Err(Error::unsupported("a setting for all roles in all databases"));
            }
            return self.alter_database_setting(&ast::AlterDatabaseSetStmt {
                dbname: statement.database.clone(),
                setstmt: statement.setstmt.clone(),
            });
        };
        let mut role = self.stored_role(self.role(role)?)?;
        if role.oid != self.current_role() && !self.manages(&role) {
            return Err(denied("alter"));
        }
        let database = Some(&statement.database)
            .filter(|name| !name.is_empty())
            .map(|name| self.database_named(name))
            .transpose()?;
        self.change_setting(&mut role.settings, database.map(|database| database.oid), given(&statement.setstmt)?)?;
        self.session.change_tenant(Change::AlterRole(role))
    }

    fn is_in_use(&self, role: Oid) -> bool {
        role == self.current_role() || role == self.session.session_role()
    }

    pub fn rename_role(&mut self, name: &str, new_name: &str) -> Result<()> {
        let role = self.managed_role(name, "rename")?;
        if self.is_in_use(role.oid) {
            bail!(FEATURE_NOT_SUPPORTED, "session user cannot be renamed");
        }
        check_role_name(new_name)?;
        self.session.change_tenant(Change::AlterRole(Role { name: new_name.to_owned(), ..role }))
    }

    pub fn drop_roles(&mut self, statement: &ast::DropRoleStmt) -> Result<()> {
        if !access::has_attribute(self, self.current_role(), |role| role.create_role) {
            return Err(denied("drop"));
        }
        for written in nodes!(RoleSpec, statement.roles) {
            let name = &written.rolename;
            if written.roletype() != ast::RoleSpecType::RolespecCstring {
                bail!(INVALID_PARAMETER_VALUE, "cannot use special role specifier in DROP ROLE");
            }
            let oid = match access::role_named(self, name) {
                Ok(oid) if self.is_in_use(oid) => bail!(OBJECT_IN_USE, "current user cannot be dropped"),
                Ok(BOOTSTRAP_ROLE) => bail!(
                    DEPENDENT_OBJECTS_STILL_EXIST,
                    "cannot drop role {name} because it is required by the database system"
                ),
                Ok(_) => self.managed_role(name, "drop")?.oid,
                Err(missing) => {
                    self.skip_or_fail(statement.missing_ok, missing)?;
                    continue;
                }
            };
            let users = self.catalog.objects().filter(|object| object.owner == oid || mentions(object, oid)).take(100);
            let reasons = users.map(|object| {
                let tie = if object.owner == oid { "owner of" } else { "privileges for" };
                format!("{tie} {}", system::describe(self, Address::of(object.oid)).unwrap_or_default())
            });
            let detail = reasons.collect::<Vec<_>>().join("\n");
            if !detail.is_empty() {
                return Err(err!(
                    DEPENDENT_OBJECTS_STILL_EXIST,
                    "role \"{name}\" cannot be dropped because some objects depend on it"
                )
                .detail(detail));
            }
            self.session.change_tenant(Change::DropRole { oid })?;
        }
        Ok(())
    }

    /// The role in whose name the current one may change who is a member of `group`.
    fn membership_grantor(&self, group: Oid, action: &str) -> Result<Oid> {
        let grantor = match self.is_superuser() {
            true => Some(BOOTSTRAP_ROLE),
            false => {
                access::administrator(self, self.current_role(), group).filter(|_| !access::is_superuser(self, group))
            }
        };
        grantor.ok_or_else(|| {
            err!(INSUFFICIENT_PRIVILEGE, "permission denied to {action} role \"{}\"", access::role_name(self, group))
        })
    }

    pub fn grant_roles(&mut self, statement: &ast::GrantRoleStmt) -> Result<()> {
        let options = Named::new(&statement.opt)?.allow_only(&["admin", "inherit", "set"])?;
        let terms =
            Terms { admin: options.flag("admin")?, inherit: options.flag("inherit")?, set: options.flag("set")? };
        for granted in nodes!(AccessPriv, statement.granted_roles) {
            if !granted.cols.is_empty() {
                bail!(INVALID_GRANT_OPERATION, "column names cannot be included in GRANT/REVOKE ROLE");
            }
            let group = access::role_named(self, &granted.priv_name)?;
            let mut grantor = self.membership_grantor(group, if statement.is_grant { "grant" } else { "revoke" })?;
            if let Some(written) = &statement.grantor {
                grantor = self.role(written)?;
                let administers = !statement.is_grant
                    || grantor == BOOTSTRAP_ROLE
                    || access::administrator(self, grantor, group) == Some(grantor);
                if !administers || !access::has_privileges_of(self, self.current_role(), grantor) {
                    bail!(
                        INSUFFICIENT_PRIVILEGE,
                        "permission denied to grant privileges as role \"{}\"",
                        access::role_name(self, grantor)
                    );
                }
            }
            for member in nodes!(RoleSpec, statement.grantee_roles) {
                match statement.is_grant {
                    true => self.add_member(group, self.role(member)?, grantor, terms)?,
                    false => self.remove_member(
                        group,
                        self.role(member)?,
                        grantor,
                        (!statement.opt.is_empty()).then_some(terms),
                        statement.behavior() == ast::DropBehavior::DropCascade,
                    )?,
                }
            }
        }
        Ok(())
    }

    fn add_member(&self, group: Oid, member: Oid, grantor: Oid, terms: Terms) -> Result<()> {
        let (mut member, name) = (self.stored_role(member)?, access::role_name(self, group));
        if group == access::DATABASE_OWNER {
            bail!(FEATURE_NOT_SUPPORTED, "role \"{name}\" cannot have explicit members");
        }
        if access::reachable_roles(&self.session.tenant(), "", group, |_| true).contains(&member.oid) {
            bail!(INVALID_GRANT_OPERATION, "role \"{name}\" is a member of role \"{}\"", member.name);
        }
        let old = member.member_of.extract_if(.., |old| (old.role, old.grantor) == (group, grantor)).last();
        let base = old.clone().unwrap_or(Membership {
            role: group,
            grantor,
            admin: false,
            inherit: member.inherit,
            set: true,
        });
        let new = terms.applied_to(&base);
        if old.as_ref() == Some(&new) {
            self.notice(format!("role \"{}\" has already been granted membership in role \"{name}\"", member.name));
        }
        member.member_of.push(new);
        self.session.change_tenant(Change::AlterRole(member))
    }

    /// Ends a membership, or with `terms` takes away only those options. What the member granted goes with its right to.
    fn remove_member(&self, group: Oid, member: Oid, grantor: Oid, terms: Option<Terms>, cascade: bool) -> Result<()> {
        let mut member = self.stored_role(member)?;
        let Some(old) = member.member_of.extract_if(.., |old| (old.role, old.grantor) == (group, grantor)).last()
        else {
            self.warn(err!(
                WARNING,
                "role \"{}\" has not been granted membership in role \"{}\"",
                member.name,
                access::role_name(self, group)
            ));
            return Ok(());
        };
        member.member_of.extend(terms.map(|terms| terms.applied_to(&old)));
        let is_deposed = old.admin && !member.member_of.iter().any(|kept| kept.role == group && kept.admin);
        let deposed = member.oid;
        self.session.change_tenant(Change::AlterRole(member))?;
        while is_deposed && let Some(dependent) = self.admitted_by(deposed, group) {
            if !cascade {
                return Err(err!(DEPENDENT_OBJECTS_STILL_EXIST, "dependent privileges exist")
                    .hint("Use CASCADE to revoke them too."));
            }
            self.remove_member(group, dependent, deposed, None, true)?;
        }
        Ok(())
    }

    /// Some role whose membership in the group was granted by `grantor`.
    fn admitted_by(&self, grantor: Oid, group: Oid) -> Option<Oid> {
        let is_granted = |grant: &Membership| grant.grantor == grantor && grant.role == group;
        self.session.tenant().roles.values().find(|role| role.member_of.iter().any(is_granted)).map(|role| role.oid)
    }
}

impl Terms {
    fn applied_to(self, old: &Membership) -> Membership {
        let (admin, inherit, set) =
            (self.admin.unwrap_or(old.admin), self.inherit.unwrap_or(old.inherit), self.set.unwrap_or(old.set));
        Membership { admin, inherit, set, ..*old }
    }
}
