//! The functions that ask what a role may do, and those that take `aclitem` values apart.

use tarn_sql::builtin::registry;
use tarn_sql::catalog::*;
use tarn_sql::expr::Call;
use tarn_types::{Oid, Result, TypeCatalog, Value, oid};

use super::properties::result_row;
use super::{Hosts, object_oid};
use crate::access::{self, Held};
use crate::context::Context;
use crate::system;

type Body = fn(&Context, &Call, &[Value]) -> Result<Value>;

pub fn declare(hosts: &mut Hosts) {
    let inquiries: [(&str, Body); 9] = [
        ("has_table_privilege", |cx, _, args| on_object(cx, args, oid::REGCLASS, Securable::Table)),
        ("has_sequence_privilege", |cx, _, args| on_object(cx, args, oid::REGCLASS, Securable::Sequence)),
        ("has_function_privilege", |cx, _, args| on_object(cx, args, oid::REGPROCEDURE, Securable::Routine)),
        ("has_type_privilege", |cx, _, args| on_object(cx, args, oid::REGTYPE, Securable::Type)),
        ("has_schema_privilege", on_schema),
        ("has_database_privilege", on_database),
        ("has_any_column_privilege", |cx, _, args| on_columns(cx, args, None)),
        ("has_language_privilege", |cx, _, args| on_fixed(cx, args, Securable::Type, Privileges::USAGE)),
        ("has_tablespace_privilege", |cx, _, args| on_fixed(cx, args, Securable::Schema, Privileges::NONE)),
    ];
    for role in ["", "name, ", "oid, "] {
        for object in ["text", "oid"] {
            for (name, body) in inquiries {
                hosts.scalar(&format!("{name}({role}{object}, text) -> bool"), body);
            }
            for column in ["text", "int2"] {
                hosts.scalar(
                    &format!("has_column_privilege({role}{object}, {column}, text) -> bool"),
                    |cx, _, args| {
                        let mut rest = args.to_vec();
                        let column = rest.remove(args.len() - 2);
                        on_columns(cx, &rest, Some(&column))
                    },
                );
            }
        }
        hosts.scalar(&format!("pg_has_role({role}name, text) -> bool"), has_role);
        hosts.scalar(&format!("pg_has_role({role}oid, text) -> bool"), has_role);
    }
    hosts.scalar("row_security_active(oid) -> bool", row_security_active);
    hosts.scalar("row_security_active(text) -> bool", row_security_active);
    hosts.scalar("makeaclitem(oid, oid, text, bool) -> aclitem", make_item);
    hosts.scalar("pg_get_acl(classid oid, objid oid, objsubid int4) -> aclitem[]", |cx, _, args| {
        let object = cx
            .catalog
            .object(args[1].as_oid())
            .filter(|object| system::class_of(cx, object.oid) == Some(args[0].as_oid()));
        let acl = object.and_then(|object| match args[2].as_int() {
            0 => Some(&object.acl),
            number => {
                Some(&object.as_relation()?.live_columns().find(|column| i64::from(column.attribute) == number)?.acl)
            }
        });
        Ok(acl.map(|acl| system::acl_value(cx, acl)).into())
    });
    hosts.scalar("acldefault(char, oid) -> aclitem[]", default_list);
    hosts.set(
        "aclexplode(acl aclitem[]) -> setof (grantor oid, grantee oid, privilege_type text, is_grantable bool)",
        explode,
    );
}

fn role_of(cx: &Context, value: &Value) -> Result<Oid> {
    match value {
        Value::Int(_) => Ok(value.as_oid()),
        name if name.as_str() == "public" => Ok(PUBLIC),
        name => access::role_named(cx, name.as_str()),
    }
}

/// The role that is asked about, the object, and the list of privileges.
fn inquiry<'v>(cx: &Context, args: &'v [Value]) -> Result<(Oid, &'v Value, &'v str)> {
    let role = if args.len() == 3 { role_of(cx, &args[0])? } else { cx.session.current_role() };
    Ok((role, &args[args.len() - 2], args[args.len() - 1].as_str()))
}

fn oid_of(cx: &Context, object: &Value, reg_type: Oid) -> Result<Oid> {
    if let Value::Int(_) = object { Ok(object.as_oid()) } else { object_oid(cx, reg_type, object.as_str()) }
}

/// Whether any privilege of a list such as `SELECT, UPDATE WITH GRANT OPTION` is held.
fn holds_any(held: Held, list: &str, kind: Securable) -> Result<bool> {
    let mut found = false;
    for written in list.split(',').map(str::trim) {
        let upper = written.to_ascii_uppercase();
        let (name, from) = upper
            .strip_suffix(" WITH GRANT OPTION")
            .map_or((upper.as_str(), held.privileges), |name| (name, held.grantable));
        match Privileges::named(name).filter(|privilege| kind.all_privileges().contains(*privilege)) {
            Some(privilege) => found |= from.contains(privilege),
            None => bail!(INVALID_PARAMETER_VALUE, "unrecognized privilege type: \"{written}\""),
        }
    }
    Ok(found)
}

fn answer(cx: &Context, role: Oid, header: Option<&Header>, list: &str, kind: Securable) -> Result<Value> {
    let held = header.map(|header| access::held(cx, role, header, kind));
    let holds = holds_any(held.unwrap_or_default(), list, kind)?;
    Ok(held.map(|_| holds).into())
}

fn on_object(cx: &Context, args: &[Value], reg_type: Oid, kind: Securable) -> Result<Value> {
    let (role, object, list) = inquiry(cx, args)?;
    let oid = oid_of(cx, object, reg_type)?;
    let built_in = Header { owner: BOOTSTRAP_ROLE, ..Header::default() };
    let header = match (kind, cx.catalog.holder(oid)) {
        (Securable::Table | Securable::Sequence, Some(Object::Relation(relation))) => {
            if kind == Securable::Sequence && relation.sequence.is_none() {
                bail!(WRONG_OBJECT_TYPE, "\"{}\" is not a sequence", relation.name);
            }
            Some(&relation.header)
        }
        (_, Some(object)) if object.securable() == Some(kind) => Some(&**object),
        (Securable::Type, _) => cx.type_info(oid).ok().map(|_| &built_in),
        (Securable::Routine, _) => {
            (registry().by_oid(oid).is_some() || system::support_function_name(oid).is_some()).then_some(&built_in)
        }
        _ => None,
    };
    answer(cx, role, header, list, kind)
}

fn on_schema(cx: &Context, _: &Call, args: &[Value]) -> Result<Value> {
    let (role, object, list) = inquiry(cx, args)?;
    let schema = match object {
        Value::Int(_) => cx.catalog.schema(object.as_oid()),
        name => Some(
            cx.catalog
                .schema_named(name.as_str())
                .ok_or_else(|| err!(INVALID_SCHEMA_NAME, "schema \"{}\" does not exist", name.as_str()))?,
        ),
    };
    answer(cx, role, schema.map(|schema| &schema.header), list, Securable::Schema)
}

fn on_database(cx: &Context, _: &Call, args: &[Value]) -> Result<Value> {
    let ((role, object, list), tenant) = (inquiry(cx, args)?, cx.session.tenant());
    let database = match object {
        Value::Int(_) => tenant.databases.get(&object.as_oid()),
        name => Some(
            tenant
                .database_named(name.as_str())
                .ok_or_else(|| err!(INVALID_CATALOG_NAME, "database \"{}\" does not exist", name.as_str()))?,
        ),
    };
    answer(cx, role, database.map(access::database_header).as_ref(), list, Securable::Database)
}

/// For languages and tablespaces, whose privileges cannot be changed.
fn on_fixed(cx: &Context, args: &[Value], kind: Securable, public: Privileges) -> Result<Value> {
    let (role, _, list) = inquiry(cx, args)?;
    let grant = Grant { grantee: PUBLIC, grantor: BOOTSTRAP_ROLE, privileges: public, grantable: Privileges::NONE };
    answer(cx, role, Some(&Header { owner: BOOTSTRAP_ROLE, acl: Some(vec![grant]), ..Header::default() }), list, kind)
}

/// One column, by name or number, or without one any of them.
fn on_columns(cx: &Context, args: &[Value], column: Option<&Value>) -> Result<Value> {
    let (role, object, list) = inquiry(cx, args)?;
    let Some(table) = cx.catalog.find_relation(oid_of(cx, object, oid::REGCLASS)?) else { return Ok(Value::Null) };
    let holds = |column: &Column| holds_any(access::held_on_column(cx, role, table, column), list, Securable::Column);
    match column {
        None => table.live_columns().try_fold(false, |found, column| Ok(found || holds(column)?)).map(Value::from),
        Some(Value::Int(..0)) => {
            holds_any(access::held(cx, role, table, Securable::Table), list, Securable::Column).map(Value::from)
        }
        Some(Value::Int(number)) => {
            table.live_columns().find(|c| i64::from(c.attribute) == *number).map(holds).transpose().map(Value::from)
        }
        Some(name) => match table.column_named(name.as_str()) {
            Some(column) => holds(column).map(Value::from),
            None => {
                bail!(UNDEFINED_COLUMN, "column \"{}\" of relation \"{}\" does not exist", name.as_str(), table.name)
            }
        },
    }
}

fn has_role(cx: &Context, _: &Call, args: &[Value]) -> Result<Value> {
    let (role, other, list) = inquiry(cx, args)?;
    let (other, mut found) = (role_of(cx, other)?, false);
    for written in list.split(',').map(str::trim) {
        let upper = written.to_ascii_uppercase();
        found |= match upper.split_once(" WITH ").unwrap_or((&upper, "")) {
            ("MEMBER" | "USAGE" | "SET", "ADMIN OPTION" | "GRANT OPTION") => {
                access::is_superuser(cx, role) || access::administrator(cx, role, other).is_some()
            }
            ("MEMBER", "") => access::is_member(cx, role, other),
            ("USAGE", "") => access::has_privileges_of(cx, role, other),
            ("SET", "") => access::can_set_role(cx, role, other),
            _ => bail!(INVALID_PARAMETER_VALUE, "unrecognized privilege type: \"{written}\""),
        };
    }
    Ok(found.into())
}

fn row_security_active(cx: &Context, _: &Call, args: &[Value]) -> Result<Value> {
    let (table, role) = (cx.catalog.find_relation(oid_of(cx, &args[0], oid::REGCLASS)?), cx.session.current_role());
    let applies = |table: &Relation| {
        table.row_security && (table.force_row_security || !access::has_privileges_of(cx, role, table.owner))
    };
    Ok((table.is_some_and(|table| applies(table)) && !access::bypasses_row_security(cx, role)).into())
}

fn default_list(cx: &Context, _: &Call, args: &[Value]) -> Result<Value> {
    let owner = args[1].as_oid();
    let only_owner =
        |privileges| vec![Grant { grantee: owner, grantor: owner, privileges, grantable: Privileges::NONE }];
    let grants = match args[0].as_int() as u8 {
        b'c' => Securable::Column.default_grants(owner),
        b'r' => Securable::Table.default_grants(owner),
        b's' => Securable::Sequence.default_grants(owner),
        b'd' => Securable::Database.default_grants(owner),
        b'f' => Securable::Routine.default_grants(owner),
        b'n' => Securable::Schema.default_grants(owner),
        b'T' | b'l' => Securable::Type.default_grants(owner),
        b't' => only_owner(Privileges::CREATE),
        b'F' | b'S' => only_owner(Privileges::USAGE),
        b'L' => only_owner(Privileges::SELECT | Privileges::UPDATE),
        other => bail!(INVALID_PARAMETER_VALUE, "unrecognized object type abbreviation: {}", char::from(other)),
    };
    Ok(system::acl_value(cx, &Some(grants)))
}

/// The grantee, the letters and the grantor of `grantee=letters/grantor`.
fn split_item(item: &str) -> Option<(&str, &str, &str)> {
    let mut quoted = false;
    let equals = item.find(|character| {
        quoted ^= character == '"';
        character == '=' && !quoted
    })?;
    let (letters, grantor) = item[equals + 1..].split_once('/').unwrap_or((&item[equals + 1..], ""));
    Some((&item[..equals], letters, grantor))
}

fn explode(cx: &Context, call: &Call, args: &[Value]) -> Result<Vec<Value>> {
    let mut rows = Vec::new();
    let role = |name: &str| match name.strip_prefix('"').and_then(|name| name.strip_suffix('"')) {
        Some(quoted) => access::role_named(cx, &quoted.replace("\"\"", "\"")),
        None if name.is_empty() => Ok(PUBLIC),
        None => access::role_named(cx, name).or_else(|missing| name.parse().map_err(|_| missing)),
    };
    for (grantee, letters, grantor) in
        args[0].as_array().elements.iter().filter_map(|item| split_item(item.non_null()?.as_str()))
    {
        for (_, keyword, letter) in Privileges::NAMES.into_iter().filter(|known| letters.contains(known.2)) {
            let values = vec![
                role(grantor)?.into(),
                role(grantee)?.into(),
                keyword.into(),
                letters.contains(&format!("{letter}*")).into(),
            ];
            rows.push(result_row(call, values));
        }
    }
    Ok(rows)
}

fn make_item(cx: &Context, _: &Call, args: &[Value]) -> Result<Value> {
    let mut privileges = Privileges::NONE;
    for written in args[2].as_str().split(',').map(str::trim) {
        let known = Privileges::named(written);
        privileges = privileges
            | known.ok_or_else(|| err!(INVALID_PARAMETER_VALUE, "unrecognized privilege type: \"{written}\""))?;
    }
    let grantable = if args[3].is_true() { privileges } else { Privileges::NONE };
    let grant = Grant { grantee: args[0].as_oid(), grantor: args[1].as_oid(), privileges, grantable };
    Ok(system::acl_value(cx, &Some(vec![grant])).as_array().elements[0].clone())
}
