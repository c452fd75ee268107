//! Decides what a role may do: its memberships, what it owns and what it has been granted.

use std::borrow::Cow;

use tarn_platform::control::{Database, Membership, Role, Tenant};
use tarn_sql::catalog::{
    Column, Grant, Header, Object, PG_CATALOG, PUBLIC, Privileges, Relation, RelationKind, Securable,
};
use tarn_sql::plan::Access;
use tarn_types::{Error, Oid, Result};

use crate::context::Context;

pub const DATABASE_OWNER: Oid = 6171;
pub const READ_ALL_DATA: Oid = 6181;
pub const WRITE_ALL_DATA: Oid = 6182;
pub const MAINTAIN: Oid = 6337;
pub const MONITOR: Oid = 3373;
pub const READ_ALL_SETTINGS: Oid = 3374;
pub const READ_ALL_STATS: Oid = 3375;
pub const SIGNAL_BACKEND: Oid = 4200;
pub const CHECKPOINT: Oid = 4544;

/// The roles that every tenant has and none can change.
pub const PREDEFINED_ROLES: [(Oid, &str); 9] = [
    (DATABASE_OWNER, "pg_database_owner"),
    (READ_ALL_DATA, "pg_read_all_data"),
    (WRITE_ALL_DATA, "pg_write_all_data"),
    (MONITOR, "pg_monitor"),
    (READ_ALL_SETTINGS, "pg_read_all_settings"),
    (READ_ALL_STATS, "pg_read_all_stats"),
    (SIGNAL_BACKEND, "pg_signal_backend"),
    (CHECKPOINT, "pg_checkpoint"),
    (MAINTAIN, "pg_maintain"),
];

pub fn find_role_name(cx: &Context, role: Oid) -> Option<String> {
    let predefined = || PREDEFINED_ROLES.iter().find(|entry| entry.0 == role).map(|entry| entry.1.to_owned());
    cx.session.tenant().roles.get(&role).map(|role| role.name.clone()).or_else(predefined)
}

pub fn role_name(cx: &Context, role: Oid) -> String {
    find_role_name(cx, role).unwrap_or_else(|| format!("unknown (OID={role})"))
}

pub fn role_named(cx: &Context, name: &str) -> Result<Oid> {
    let predefined = || PREDEFINED_ROLES.iter().find(|entry| entry.1 == name).map(|entry| entry.0);
    let found = cx.session.tenant().role_named(name).map(|role| role.oid).or_else(predefined);
    found.ok_or_else(|| err!(UNDEFINED_OBJECT, "role \"{name}\" does not exist"))
}

/// Whether a role is a superuser or passes the test.
pub fn has_attribute(cx: &Context, role: Oid, test: impl FnOnce(&Role) -> bool) -> bool {
    cx.session.tenant().roles.get(&role).is_some_and(|role| role.superuser || test(role))
}

pub fn is_superuser(cx: &Context, role: Oid) -> bool {
    has_attribute(cx, role, |_| false)
}

pub fn bypasses_row_security(cx: &Context, role: Oid) -> bool {
    has_attribute(cx, role, |role| role.bypass_row_security)
}

/// Whether a table's policies apply to the current role.
pub fn is_under_policies(cx: &Context, table: &Relation) -> bool {
    let role = cx.session.current_role();
    table.row_security
        && !bypasses_row_security(cx, role)
        && (table.force_row_security || !has_privileges_of(cx, role, table.owner))
}

/// A role and those that it reaches through the memberships that pass the test.
pub fn reachable_roles(tenant: &Tenant, database: &str, role: Oid, follows: fn(&Membership) -> bool) -> Vec<Oid> {
    let database_owner = tenant.database_named(database).map(|database| database.owner);
    let mut found = vec![role];
    let mut visited = 0;
    while let Some(&member) = found.get(visited) {
        let granted = tenant.roles.get(&member).into_iter().flat_map(|role| &role.member_of);
        let implied: &[Oid] = match member {
            MONITOR => &[READ_ALL_SETTINGS, READ_ALL_STATS],
            _ if Some(member) == database_owner => &[DATABASE_OWNER],
            _ => &[],
        };
        for next in granted.filter(|grant| follows(grant)).map(|grant| grant.role).chain(implied.iter().copied()) {
            if !found.contains(&next) {
                found.push(next);
            }
        }
        visited += 1;
    }
    found
}

fn reaches(cx: &Context, role: Oid, other: Oid, follows: fn(&Membership) -> bool) -> bool {
    role == other
        || is_superuser(cx, role)
        || reachable_roles(&cx.session.tenant(), cx.session.database_name(), role, follows).contains(&other)
}

pub fn has_privileges_of(cx: &Context, role: Oid, other: Oid) -> bool {
    other == PUBLIC || reaches(cx, role, other, |membership| membership.inherit)
}

pub fn can_set_role(cx: &Context, role: Oid, other: Oid) -> bool {
    reaches(cx, role, other, |membership| membership.set)
}

pub fn is_member(cx: &Context, role: Oid, other: Oid) -> bool {
    reaches(cx, role, other, |_| true)
}

/// The role, among those whose privileges `role` has, that may grant membership in `other`.
pub fn administrator(cx: &Context, role: Oid, other: Oid) -> Option<Oid> {
    let tenant = cx.session.tenant();
    let administers = |member: &Oid| {
        let mut memberships = tenant.roles.get(member).into_iter().flat_map(|role| &role.member_of);
        memberships.any(|membership| membership.role == other && membership.admin)
    };
    reachable_roles(&tenant, cx.session.database_name(), role, |grant| grant.inherit).into_iter().find(administers)
}

/// What a role may do with something, and what it may pass on.
#[derive(Clone, Copy, Default)]
pub struct Held {
    pub privileges: Privileges,
    pub grantable: Privileges,
}

pub fn grants(header: &Header, kind: Securable) -> Cow<'_, [Grant]> {
    header.acl.as_deref().map_or_else(|| kind.default_grants(header.owner).into(), Cow::Borrowed)
}

fn held_in(tenant: &Tenant, database: &str, role: Oid, grants: &[Grant], on: &Header, kind: Securable) -> Held {
    use Privileges as P;
    let all = kind.all_privileges();
    if tenant.roles.get(&role).is_some_and(|role| role.superuser) {
        return Held { privileges: all, grantable: all };
    }
    let roles = reachable_roles(tenant, database, role, |membership| membership.inherit);
    let mut held = Held { privileges: P::NONE, grantable: if roles.contains(&on.owner) { all } else { P::NONE } };
    for grant in grants.iter().filter(|grant| grant.grantee == PUBLIC || roles.contains(&grant.grantee)) {
        held = Held { privileges: held.privileges | grant.privileges, grantable: held.grantable | grant.grantable };
    }
    for member_of in roles {
        let implied = match (member_of, kind) {
            (READ_ALL_DATA | WRITE_ALL_DATA, Securable::Schema) => P::USAGE,
            // Only a tenant's viewer is that role itself, and must not see the passwords' verifiers.
            (READ_ALL_DATA, _) if role == READ_ALL_DATA && on.schema == PG_CATALOG => P::NONE,
            (READ_ALL_DATA, _) => P::SELECT,
            (WRITE_ALL_DATA, _) => P::INSERT | P::UPDATE | P::DELETE,
            (MAINTAIN, _) => P::MAINTAIN,
            _ => P::NONE,
        };
        held.privileges = held.privileges | implied & all;
    }
    held
}

pub fn held(cx: &Context, role: Oid, header: &Header, kind: Securable) -> Held {
    held_in(&cx.session.tenant(), cx.session.database_name(), role, &grants(header, kind), header, kind)
}

/// What a role holds on a column, through the column or its table.
pub fn held_on_column(cx: &Context, role: Oid, table: &Relation, column: &Column) -> Held {
    let mut all = grants(table, table.securable()).into_owned();
    all.extend(column.acl.iter().flatten());
    held_in(&cx.session.tenant(), cx.session.database_name(), role, &all, table, table.securable())
}

/// A database in the form that the catalog gives other objects.
pub fn database_header(database: &Database) -> Header {
    let grants = database.grants.as_ref().map(|grants| {
        let converted = grants.iter().map(|grant| Grant {
            grantee: grant.grantee,
            grantor: grant.grantor,
            privileges: Privileges(grant.privileges),
            grantable: Privileges(grant.grantable),
        });
        converted.collect()
    });
    let (name, comment) = (database.name.as_str().into(), database.comment.clone());
    Header { oid: database.oid, name, owner: database.owner, acl: grants, comment, ..Header::default() }
}

fn held_on_database(tenant: &Tenant, role: Oid, database: &Database) -> Privileges {
    let (header, kind) = (database_header(database), Securable::Database);
    held_in(tenant, &database.name, role, &grants(&header, kind), &header, kind).privileges
}

pub fn may_connect(tenant: &Tenant, role: Oid, database: &Database) -> bool {
    held_on_database(tenant, role, database).contains(Privileges::CONNECT)
}

/// Fails unless the current role has the privilege on the session's database.
pub fn require_on_database(cx: &Context, privilege: Privileges) -> Result<()> {
    let (tenant, name) = (cx.session.tenant(), cx.session.database_name());
    let held =
        tenant.database_named(name).map(|database| held_on_database(&tenant, cx.session.current_role(), database));
    match held.unwrap_or_default().contains(privilege) {
        true => Ok(()),
        false if privilege == Privileges::TEMPORARY => {
            bail!(INSUFFICIENT_PRIVILEGE, "permission denied to create temporary tables in database \"{name}\"")
        }
        false => Err(denied("database", name)),
    }
}

pub fn denied(noun: &str, name: &str) -> Error {
    err!(INSUFFICIENT_PRIVILEGE, "permission denied for {noun} {name}")
}

/// Fails unless the current role has one of the privileges.
pub fn require(cx: &Context, object: &Object, privileges: Privileges) -> Result<()> {
    let role = cx.session.current_role();
    match object.securable() {
        _ if object.owner == role && object.acl.is_none() || is_superuser(cx, role) => Ok(()),
        Some(kind) if !held(cx, role, object, kind).privileges.intersects(privileges) => {
            Err(denied(object.noun(), &object.name))
        }
        _ => Ok(()),
    }
}

pub fn require_execute(cx: &Context, routine: Oid) -> Result<()> {
    // Until its privileges are changed, anyone may call a routine.
    let restricted = cx.catalog.object(routine).filter(|routine| routine.acl.is_some());
    restricted.map_or(Ok(()), |routine| require(cx, routine, Privileges::EXECUTE))
}

pub fn require_owner(cx: &Context, object: &Object) -> Result<()> {
    if !has_privileges_of(cx, cx.session.current_role(), object.owner) {
        bail!(INSUFFICIENT_PRIVILEGE, "must be owner of {} {}", object.noun(), object.name);
    }
    Ok(())
}

/// Fails unless the role has the privilege on the relation, or on all the columns that the statement uses.
pub fn check(cx: &Context, access: &Access) -> Result<()> {
    let role = access.role.unwrap_or_else(|| cx.session.current_role());
    let relation = cx.catalog.relation(access.relation)?;
    if relation.kind == RelationKind::System && access.privilege != Privileges::SELECT {
        return Err(denied("table", &relation.name).detail("The system catalogs are computed, and cannot be changed."));
    }
    if relation.owner == role && relation.acl.is_none()
        || is_superuser(cx, role)
        || held(cx, role, relation, relation.securable()).privileges.contains(access.privilege)
    {
        return Ok(());
    }
    let allows = |column: &Column| held_on_column(cx, role, relation, column).privileges.contains(access.privilege);
    let allowed = match access.columns.as_slice() {
        [] => relation.live_columns().any(allows),
        columns if columns.contains(&0) => relation.live_columns().all(allows),
        columns => columns.iter().all(|attribute| allows(relation.column(*attribute))),
    };
    if allowed { Ok(()) } else { Err(denied(relation.noun(), &relation.name)) }
}
