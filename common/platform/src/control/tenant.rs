//! A tenant's roles and databases, and the rules for changing them.

use imbl::OrdMap;
use serde::{Deserialize, Serialize};
use tarn_format::{DatabaseId, TenantId};

use super::{ApiKey, ControlError, DEFAULT_RESTORE_WINDOW_SECONDS, Databases, Former, Limit, Quota};
use crate::cluster::pool::SHARED_POOL;

/// The setting of a database that has its jobs, webhooks and embeddings attended to, also while it sleeps.
pub const BACKGROUND: &str = "tarn.background";

/// What PostgreSQL calls a cluster. It holds no `template0` or `template1`: every new database starts empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tenant {
    pub id: TenantId,
    pub name: String,
    /// By OID.
    pub roles: OrdMap<u32, Role>,
    pub databases: Databases,
    /// By stream, so each database's are in order of time.
    pub formers: OrdMap<DatabaseId, Former>,
    /// By id.
    pub keys: OrdMap<String, ApiKey>,
    pub operator_quota: Quota,
    /// What its superusers have set, which can only tighten the operator's.
    pub own_quota: Quota,
    /// The name of its own pool of compute nodes, if it has one.
    pub pool: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Role {
    pub oid: u32,
    /// Counts the changes to this role, so that one made from a stale copy is refused.
    pub revision: u64,
    pub name: String,
    /// A SCRAM verifier, as `pg_authid.rolpassword` shows it.
    pub password: Option<String>,
    pub superuser: bool,
    pub inherit: bool,
    pub create_role: bool,
    pub create_database: bool,
    pub login: bool,
    pub replication: bool,
    pub bypass_row_security: bool,
    pub connection_limit: Option<u32>,
    /// Microseconds since 1970.
    pub valid_until_us: Option<i64>,
    pub member_of: Vec<Membership>,
    pub settings: Vec<Setting>,
    pub comment: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Membership {
    pub role: u32,
    pub grantor: u32,
    pub admin: bool,
    pub inherit: bool,
    pub set: bool,
}

/// A default for sessions, from `ALTER ROLE … SET` or `ALTER DATABASE … SET`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Setting {
    /// The database's OID, for a role's setting `IN DATABASE`.
    pub in_database: Option<u32>,
    pub name: String,
    pub value: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Database {
    /// Its stream. A restore gives it another, and keeps its `oid`.
    pub id: DatabaseId,
    /// When it got that stream, in microseconds since 1970.
    pub since_us: i64,
    /// The OID of the database that it was branched from, which may be gone.
    pub parent: Option<u32>,
    pub restore_window_seconds: u32,
    pub oid: u32,
    /// Counts the changes to this entry, so that one made from a stale copy is refused.
    pub revision: u64,
    pub name: String,
    pub owner: u32,
    pub allow_connections: bool,
    pub is_template: bool,
    pub connection_limit: Option<u32>,
    pub settings: Vec<Setting>,
    /// `None` means PostgreSQL's default privileges.
    pub grants: Option<Vec<DatabaseGrant>>,
    pub quota: Quota,
    pub comment: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DatabaseGrant {
    /// 0 is PUBLIC.
    pub grantee: u32,
    pub grantor: u32,
    /// The SQL layer's bit sets.
    pub privileges: u32,
    pub grantable: u32,
}

/// An `Alter…` carries an edited copy of the entry, with the `revision` it was read at. Renaming is one such edit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Change {
    CreateRole(Role),
    AlterRole(Role),
    DropRole {
        oid: u32,
    },
    CreateKey(ApiKey),
    /// Revoking a key that is not there changes nothing.
    RevokeKey {
        id: String,
    },
    SetOperatorQuota(Vec<(Limit, Option<u64>)>),
    SetOwnQuota(Vec<(Limit, Option<u64>)>),
    AlterDatabase(Database),
    /// Its data is deleted once its restore window has passed.
    DropDatabase {
        oid: u32,
    },
}

impl Database {
    pub fn new(name: impl Into<String>, owner: u32) -> Self {
        let restore_window_seconds = DEFAULT_RESTORE_WINDOW_SECONDS;
        Self { name: name.into(), owner, restore_window_seconds, allow_connections: true, ..Self::default() }
    }

    /// `None` until it has had such work.
    pub fn runs_background(&self) -> Option<bool> {
        self.settings.iter().find(|setting| setting.name == BACKGROUND).map(|setting| setting.value == "on")
    }

    /// For a copy, which must not repeat what its original does to the outside.
    #[must_use]
    pub fn paused(mut self) -> Self {
        let switches = self.settings.iter_mut().filter(|setting| setting.name == BACKGROUND);
        switches.for_each(|setting| "off".clone_into(&mut setting.value));
        self
    }
}

impl Tenant {
    /// The pool that serves it.
    pub fn pool_name(&self) -> &str {
        self.pool.as_deref().unwrap_or(SHARED_POOL)
    }

    pub fn role_named(&self, name: &str) -> Option<&Role> {
        self.roles.values().find(|role| role.name == name)
    }

    pub fn database_named(&self, name: &str) -> Option<&Database> {
        self.databases.named(name)
    }

    /// Makes one change, or none if it fails. A transaction applies its buffered changes to a copy to see them.
    pub fn apply(&mut self, change: &Change) -> Result<(), ControlError> {
        match change {
            Change::CreateRole(role) => {
                if self.roles.contains_key(&role.oid) {
                    return Err(ControlError::DuplicateRole(role.name.clone()));
                }
                self.put_role(role.clone())
            }
            Change::AlterRole(role) => {
                let current = self.roles.get(&role.oid).ok_or(ControlError::UnknownRole(role.oid))?;
                let revision = next_revision(current.revision, role.revision, &current.name)?;
                self.put_role(Role { revision, ..role.clone() })
            }
            Change::DropRole { oid } => self.drop_role(*oid),
            Change::CreateKey(key) => {
                self.keys.insert(key.id.clone(), key.clone());
                Ok(())
            }
            Change::RevokeKey { id } => {
                self.keys.remove(id);
                Ok(())
            }
            Change::SetOperatorQuota(edits) => {
                self.operator_quota.edit(edits);
                Ok(())
            }
            Change::SetOwnQuota(edits) => {
                self.own_quota.edit(edits);
                Ok(())
            }
            Change::AlterDatabase(database) => {
                let current = self.databases.get(&database.oid).ok_or(ControlError::UnknownDatabase(database.oid))?;
                let revision = next_revision(current.revision, database.revision, &current.name)?;
                let is_window_new = current.restore_window_seconds != database.restore_window_seconds;
                self.put_database(Database { id: current.id, revision, ..database.clone() })?;
                if is_window_new {
                    self.set_formers_window(database.oid, database.restore_window_seconds);
                }
                Ok(())
            }
            Change::DropDatabase { oid } => {
                let dropped = self.databases.remove(*oid).ok_or(ControlError::UnknownDatabase(*oid))?;
                self.retire(dropped);
                self.edit_roles(|role| role.settings.extract_if(.., |set| set.in_database == Some(*oid)).count());
                Ok(())
            }
        }
    }

    /// Adds or replaces a database, if its name is free and its owner exists.
    pub fn put_database(&mut self, database: Database) -> Result<(), ControlError> {
        let is_taken = self.database_named(&database.name).is_some_and(|other| other.oid != database.oid);
        if is_taken || matches!(database.name.as_str(), "template0" | "template1") {
            return Err(ControlError::DuplicateDatabase(database.name));
        }
        if !self.roles.contains_key(&database.owner) {
            return Err(ControlError::UnknownRole(database.owner));
        }
        self.databases.insert(database);
        Ok(())
    }

    fn put_role(&mut self, role: Role) -> Result<(), ControlError> {
        if self.role_named(&role.name).is_some_and(|other| other.oid != role.oid) {
            return Err(ControlError::DuplicateRole(role.name));
        }
        self.roles.insert(role.oid, role);
        Ok(())
    }

    fn drop_role(&mut self, oid: u32) -> Result<(), ControlError> {
        let role = self.roles.get(&oid).ok_or(ControlError::UnknownRole(oid))?;
        let depends = |database: &&Database| {
            database.owner == oid || database.grants.iter().flatten().any(|grant| grant.grantee == oid)
        };
        if let Some(database) = self.databases.values().find(depends) {
            return Err(ControlError::RoleInUse { role: role.name.clone(), database: database.name.clone() });
        }
        self.roles.remove(&oid);
        self.edit_roles(|role| role.member_of.extract_if(.., |membership| membership.role == oid).count());
        Ok(())
    }

    /// `edit` returns how many things it changed.
    fn edit_roles(&mut self, edit: impl Fn(&mut Role) -> usize) {
        for mut role in self.roles.clone().values().cloned() {
            if edit(&mut role) > 0 {
                role.revision += 1;
                self.roles.insert(role.oid, role);
            }
        }
    }
}

fn next_revision(current: u64, read_at: u64, name: &str) -> Result<u64, ControlError> {
    if current == read_at { Ok(current + 1) } else { Err(ControlError::ConcurrentChange(name.to_owned())) }
}
