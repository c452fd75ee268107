//! The rows of the system views that show sessions and their state.

use std::net::{IpAddr, SocketAddr};

use tarn_sql::catalog::Relation;
use tarn_txn::{AdvisoryKey, LockInfo, LockTarget};
use tarn_types::{Inet, Oid, Value};

use super::backend::Activity;
use super::settings::{Access, Definition, Kind};
use super::{Backend, Session};
use crate::access;
use crate::context::Context;

/// Values by column name. The columns that it leaves out are NULL.
type Row = Vec<(&'static str, Value)>;

/// `None` if the relation is not one of these views.
pub fn rows(cx: &Context, relation: &Relation) -> Option<Vec<Vec<Value>>> {
    let session = cx.session;
    let rows: Vec<Row> = match relation.name.as_str() {
        "pg_stat_activity" => {
            session.node.backends_of(session.tenant_id()).iter().map(|backend| activity(cx, backend)).collect()
        }
        "pg_locks" => locks(session),
        "pg_settings" => settings(session),
        "pg_cursors" => cursors(session),
        "pg_prepared_statements" => prepared_statements(session),
        _ => return None,
    };
    let arrange = |row: Row| {
        let value = |name: &str| row.iter().find(|(known, _)| *known == name).map(|(_, value)| value.clone());
        relation.columns.iter().map(|column| value(&column.name).unwrap_or_default()).collect()
    };
    Some(rows.into_iter().map(arrange).collect())
}

fn activity(cx: &Context, backend: &Backend) -> Row {
    let activity = backend.activity.lock().clone();
    let mut row: Row = vec![
        ("datid", backend.database_oid.into()),
        ("datname", (&backend.database_name).into()),
        ("pid", backend.pid.into()),
        ("usesysid", backend.role.into()),
        ("usename", cx.session.role_name(backend.role).into()),
        ("application_name", activity.application_name.into()),
    ];
    let may_see = |role| access::has_privileges_of(cx, cx.session.current_role(), role);
    if !may_see(backend.role) && !may_see(access::READ_ALL_STATS) {
        row.push(("query", "<insufficient privilege>".into()));
        return row;
    }
    let client = backend.addresses.map(|(client, _)| client);
    let (wait_type, wait) = match activity.state {
        Activity::ACTIVE => awaited_lock(backend).map(|kind| ("Lock", kind)).unzip(),
        _ => (Some("Client"), Some("ClientRead")),
    };
    row.extend([
        ("client_addr", client.map(address).into()),
        ("client_port", client.map(|client| client.port()).into()),
        ("backend_start", Value::Timestamp(backend.started_at)),
        ("xact_start", activity.transaction_started_at.map(Value::Timestamp).into()),
        ("query_start", activity.query_started_at.map(Value::Timestamp).into()),
        ("state_change", Value::Timestamp(activity.changed_at)),
        ("wait_event_type", wait_type.into()),
        ("wait_event", wait.into()),
        ("state", activity.state.into()),
        ("query", activity.query.into()),
        ("backend_type", if backend.is_worker { "retention worker" } else { "client backend" }.into()),
    ]);
    row
}

fn awaited_lock(backend: &Backend) -> Option<&'static str> {
    backend.database.blockers(backend.pid).first()?;
    let locks = backend.database.locks();
    locks.iter().find(|lock| lock.pid == backend.pid && !lock.granted).map(|lock| lock_type(&lock.target))
}

pub fn address(socket: SocketAddr) -> Value {
    match socket.ip().to_canonical() {
        IpAddr::V4(address) => Inet::new(&address.octets(), 32).into(),
        IpAddr::V6(address) => Inet::new(&address.octets(), 128).into(),
    }
}

fn locks(session: &Session) -> Vec<Row> {
    let mut backends = session.node.backends_of(session.tenant_id());
    backends.sort_by_key(|backend| backend.database_oid);
    backends.dedup_by_key(|backend| backend.database_oid);
    let of_database = |backend: &Backend| {
        backend.database.locks().iter().map(|lock| lock_row(backend.database_oid, lock)).collect::<Vec<_>>()
    };
    backends.iter().flat_map(|backend| of_database(backend)).collect()
}

fn lock_type(target: &LockTarget) -> &'static str {
    match target {
        LockTarget::Object(_) => "relation",
        LockTarget::Key(_) => "tuple",
        LockTarget::Advisory(_) => "advisory",
    }
}

fn lock_row(database: Oid, lock: &LockInfo) -> Row {
    let mut row: Row = vec![
        ("locktype", lock_type(&lock.target).into()),
        ("database", database.into()),
        ("virtualtransaction", format!("{}/0", lock.pid).into()),
        ("pid", lock.pid.into()),
        ("mode", lock.mode.name().into()),
        ("granted", lock.granted.into()),
        ("fastpath", false.into()),
    ];
    let advisory =
        |high: u32, low: u32, parts: i16| [("classid", high.into()), ("objid", low.into()), ("objsubid", parts.into())];
    match lock.target {
        LockTarget::Object(oid) => row.push(("relation", oid.into())),
        LockTarget::Advisory(AdvisoryKey::Single(key)) => row.extend(advisory((key >> 32) as u32, key as u32, 1)),
        LockTarget::Advisory(AdvisoryKey::Pair(high, low)) => row.extend(advisory(high as u32, low as u32, 2)),
        LockTarget::Key(_) => {}
    }
    row
}

fn settings(session: &Session) -> Vec<Row> {
    let mut definitions: Vec<_> = Definition::listed().collect();
    definitions.sort_by_key(|definition| definition.name.to_ascii_lowercase());
    definitions.into_iter().map(|definition| setting(session, definition)).collect()
}

fn setting(session: &Session, definition: &Definition) -> Row {
    let (key, settings) = (definition.name.to_ascii_lowercase(), session.settings.borrow().clone());
    let (kind, range, choices) = match definition.kind {
        Kind::Flag => ("bool", None, None),
        Kind::Integer { min, max } => ("integer", Some((min.to_string(), max.to_string())), None),
        Kind::Real { min, max } => {
            ("real", Some((min.to_string(), if max > 1e9 { format!("{max:.5e}") } else { max.to_string() })), None)
        }
        Kind::Choice(choices) => ("enum", None, Some(Value::array(choices.iter().copied()))),
        Kind::Text => ("string", None, None),
    };
    let context = match definition.access {
        Access::User => "user",
        Access::Superuser => "superuser",
        Access::Server => "postmaster",
        Access::Internal => "internal",
    };
    let (min, max) = range.unzip();
    vec![
        ("name", definition.name.into()),
        ("setting", session.computed_setting(&key).as_deref().or(settings.get(&key)).into()),
        ("unit", Some(definition.unit).filter(|unit| !unit.is_empty()).into()),
        ("context", context.into()),
        ("vartype", kind.into()),
        ("source", settings.source(&key).into()),
        ("min_val", min.into()),
        ("max_val", max.into()),
        ("enumvals", choices.into()),
        ("boot_val", definition.default.into()),
        ("reset_val", settings.reset_value(&key).into()),
        ("pending_restart", false.into()),
    ]
}

fn cursors(session: &Session) -> Vec<Row> {
    let portals = session.portals.named().into_iter();
    let rows = portals.map(|portal| {
        vec![
            ("name", (&portal.name).into()),
            ("statement", (&portal.sql).into()),
            ("is_holdable", portal.options.is_holdable.into()),
            ("is_binary", portal.options.is_binary.into()),
            ("is_scrollable", portal.options.is_scrollable.into()),
            ("creation_time", Value::Timestamp(portal.created_at)),
        ]
    });
    rows.collect()
}

fn prepared_statements(session: &Session) -> Vec<Row> {
    let statements = session.statements.named.borrow();
    let rows = statements.iter().map(|(name, statement)| {
        let columns = statement.planned.as_ref().and_then(|planned| planned.columns.as_ref());
        vec![
            ("name", name.into()),
            ("statement", (&statement.sql).into()),
            ("prepare_time", Value::Timestamp(statement.prepared_at)),
            ("parameter_types", Value::array(statement.parameter_types.iter().copied())),
            ("result_types", columns.map(|columns| Value::array(columns.iter().map(|column| column.ty.oid))).into()),
            ("from_sql", statement.is_from_sql.into()),
            ("generic_plans", statement.executions.get().into()),
            ("custom_plans", Value::Int(0)),
        ]
    });
    rows.collect()
}
