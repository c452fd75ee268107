//! The catalogs of what a tenant's databases share: roles, memberships, databases and their settings.

use tarn_platform::control::{Role, Setting};
use tarn_sql::catalog::{BOOTSTRAP_ROLE, Object, Securable};
use tarn_types::{Oid, Value};

use super::facts::{DEFAULT_TABLESPACE, UNSTORED, UTF8, class};
use super::rows::{Rows, Source, acl_value, letter, list};
use crate::access::{self, PREDEFINED_ROLES};
use crate::context::Context;
use crate::utility::EPOCH_DIFFERENCE_US;

pub const SOURCES: &[Source] = &[
    Source::new("pg_authid").fixed(|cx, rows| roles(cx, rows, true)),
    Source::new("pg_roles").fixed(|cx, rows| roles(cx, rows, false)),
    Source::new("pg_shadow").fixed(|cx, rows| users(cx, rows, true)),
    Source::new("pg_user").fixed(|cx, rows| users(cx, rows, false)),
    Source::new("pg_group").fixed(groups),
    Source::new("pg_auth_members").fixed(members),
    Source::new("pg_database").fixed(databases),
    Source::new("pg_db_role_setting").fixed(settings),
    Source::new("pg_shdescription").fixed(comments),
    Source::new("pg_tablespace").fixed(tablespaces),
    Source::new("pg_default_acl").objects(default_grants),
];

fn all_roles(cx: &Context) -> Vec<Role> {
    let predefined =
        PREDEFINED_ROLES.map(|(oid, name)| Role { oid, name: name.to_owned(), inherit: true, ..Role::default() });
    cx.session.tenant().roles.values().cloned().chain(predefined).collect()
}

fn configuration(settings: &[Setting], database: Option<Oid>) -> Value {
    list(
        settings
            .iter()
            .filter(|setting| setting.in_database == database)
            .map(|setting| format!("{}={}", setting.name, setting.value)),
    )
}

fn password(role: &Role, reveals: bool) -> Value {
    if reveals { role.password.as_ref().into() } else { "********".into() }
}

fn valid_until(role: &Role) -> Option<Value> {
    let shifted = |until: i64| if until == i64::MAX { until } else { until.saturating_sub(EPOCH_DIFFERENCE_US) };
    role.valid_until_us.map(|until| Value::Timestamp(shifted(until)))
}

fn limit(limit: Option<u32>) -> i64 {
    limit.map_or(-1, i64::from)
}

fn roles(cx: &Context, rows: &mut Rows, reveals_passwords: bool) {
    for role in all_roles(cx) {
        row!(rows,
            oid: role.oid, rolname: &role.name, rolsuper: role.superuser, rolinherit: role.inherit,
            rolcreaterole: role.create_role, rolcreatedb: role.create_database, rolcanlogin: role.login,
            rolreplication: role.replication, rolbypassrls: role.bypass_row_security,
            rolconnlimit: limit(role.connection_limit), rolpassword: password(&role, reveals_passwords),
            rolvaliduntil: valid_until(&role), rolconfig: configuration(&role.settings, None),
        );
    }
}

fn users(cx: &Context, rows: &mut Rows, reveals_passwords: bool) {
    for role in cx.session.tenant().roles.values().filter(|role| role.login) {
        row!(rows,
            usename: &role.name, usesysid: role.oid, usecreatedb: role.create_database, usesuper: role.superuser,
            userepl: role.replication, usebypassrls: role.bypass_row_security,
            passwd: password(role, reveals_passwords), valuntil: valid_until(role),
            useconfig: configuration(&role.settings, None),
        );
    }
}

fn groups(cx: &Context, rows: &mut Rows) {
    let roles = all_roles(cx);
    for group in roles.iter().filter(|role| !role.login) {
        let members = roles.iter().filter(|role| role.member_of.iter().any(|membership| membership.role == group.oid));
        row!(rows, groname: &group.name, grosysid: group.oid, grolist: Value::array(members.map(|member| member.oid)));
    }
}

fn members(cx: &Context, rows: &mut Rows) {
    let tenant = cx.session.tenant();
    let memberships =
        tenant.roles.values().flat_map(|role| role.member_of.iter().map(|membership| (role.oid, membership)));
    for ((member, membership), oid) in memberships.zip(UNSTORED..) {
        row!(rows,
            oid: oid, roleid: membership.role, member: member, grantor: membership.grantor,
            admin_option: membership.admin, inherit_option: membership.inherit, set_option: membership.set,
        );
    }
}

fn databases(cx: &Context, rows: &mut Rows) {
    for database in cx.session.tenant().databases.values() {
        row!(rows,
            oid: database.oid, datname: &database.name, datdba: database.owner, encoding: UTF8,
            datlocprovider: letter('c'), datistemplate: database.is_template, datallowconn: database.allow_connections,
            datconnlimit: limit(database.connection_limit), dattablespace: DEFAULT_TABLESPACE, datcollate: "C.UTF-8",
            datctype: "C.UTF-8", datacl: acl_value(cx, &access::database_header(database).acl),
        );
    }
}

fn settings(cx: &Context, rows: &mut Rows) {
    let tenant = cx.session.tenant();
    let scopes = || tenant.databases.keys().copied().map(Some).chain([None]);
    let of_databases =
        tenant.databases.values().map(|database| (database.oid, 0, configuration(&database.settings, None)));
    let of_roles = tenant.roles.values().filter(|role| !role.settings.is_empty());
    let of_roles = of_roles
        .flat_map(|role| scopes().map(|scope| (scope.unwrap_or(0), role.oid, configuration(&role.settings, scope))));
    for (database, role, configuration) in of_databases.chain(of_roles).filter(|entry| !entry.2.is_null()) {
        row!(rows, setdatabase: database, setrole: role, setconfig: configuration);
    }
}

fn comments(cx: &Context, rows: &mut Rows) {
    let tenant = cx.session.tenant();
    let databases = tenant.databases.values().map(|database| (database.oid, class::DATABASE, &database.comment));
    let roles = tenant.roles.values().map(|role| (role.oid, class::AUTHID, &role.comment));
    for (oid, class, comment) in databases.chain(roles).filter(|entry| entry.2.is_some()) {
        row!(rows, objoid: oid, classoid: class, description: comment.as_ref());
    }
}

fn tablespaces(_: &Context, rows: &mut Rows) {
    for (name, oid) in ["pg_default", "pg_global"].into_iter().zip(DEFAULT_TABLESPACE..) {
        row!(rows, oid: oid, spcname: name, spcowner: BOOTSTRAP_ROLE);
    }
}

fn default_grants(cx: &Context, object: &Object, rows: &mut Rows) {
    let Object::DefaultGrants(defaults) = object else { return };
    let kind = match defaults.on {
        Securable::Sequence => 'S',
        Securable::Routine => 'f',
        Securable::Type => 'T',
        Securable::Schema => 'n',
        _ => 'r',
    };
    row!(rows,
        oid: defaults.oid, defaclrole: defaults.owner, defaclnamespace: defaults.schema, defaclobjtype: letter(kind),
        defaclacl: acl_value(cx, &defaults.acl),
    );
}
