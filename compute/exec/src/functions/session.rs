//! Functions about the session itself: its clock, identity and settings, its advisory locks, and other sessions.

use std::sync::Arc;
use std::time::Duration;

use tarn_platform::fiber;
use tarn_sql::Environment;
use tarn_sql::expr::Call;
use tarn_txn::{AdvisoryKey, LockMode, LockScope, Wait};
use tarn_types::datetime::{DAY, SECOND};
use tarn_types::{Env, Oid, Result, TimeTz, Value, bail, err, oid};

use super::Hosts;
use crate::access;
use crate::context::{Context, interrupted};
use crate::session::settings::{Scope, unknown_setting};
use crate::session::views::address;
use crate::session::{Backend, Severity};

/// Longer than any process lives, and short enough for any clock to add.
const LONGEST_SLEEP: Duration = Duration::from_secs(10 * 365 * 86_400);
const TERMINATION_POLL: Duration = Duration::from_millis(10);

type Body = fn(&Context, &Call, &[Value]) -> Result<Value>;

pub fn declare(hosts: &mut Hosts) {
    declare_clock(hosts);
    declare_identity(hosts);
    declare_settings(hosts);
    declare_transactions(hosts);
    declare_advisory_locks(hosts);
    declare_signals(hosts);
}

fn declare_clock(hosts: &mut Hosts) {
    for name in ["now", "transaction_timestamp", "current_timestamp"] {
        hosts.scalar(&format!("{name}() -> timestamptz"), |cx, _, _| Ok(Value::Timestamp(cx.transaction_timestamp())));
    }
    hosts.scalar("statement_timestamp() -> timestamptz", |cx, _, _| {
        Ok(Value::Timestamp(cx.session.statement_timestamp()))
    });
    hosts.scalar("clock_timestamp() -> timestamptz", |cx, _, _| Ok(Value::Timestamp(cx.session.now()))).volatile();
    hosts.scalar("pg_postmaster_start_time() -> timestamptz", |cx, _, _| {
        Ok(Value::Timestamp(cx.session.node().started_at()))
    });
    hosts.scalar("localtimestamp() -> timestamp", |cx, _, _| Ok(Value::Timestamp(local_time(cx).0)));
    hosts.scalar("current_date() -> date", |cx, _, _| Ok(Value::Date(local_time(cx).0.div_euclid(DAY) as i32)));
    hosts.scalar("localtime() -> time", |cx, _, _| Ok(Value::Time(local_time(cx).0.rem_euclid(DAY))));
    hosts.scalar("current_time() -> timetz", |cx, _, _| {
        let (local, offset_seconds) = local_time(cx);
        Ok(TimeTz { micros: local.rem_euclid(DAY), offset_seconds }.into())
    });
    hosts.scalar("timeofday() -> text", time_of_day).volatile();
    hosts.scalar("pg_sleep(float8) -> void", |_, _, args| sleep(args[0].as_float())).volatile();
    hosts
        .scalar("pg_sleep_for(interval) -> void", |_, _, args| sleep(args[0].as_interval().span_micros() as f64 / 1e6))
        .volatile();
    let sleep_until: Body = |cx, _, args| sleep(args[0].as_micros().saturating_sub(cx.session.now()) as f64 / 1e6);
    hosts.scalar("pg_sleep_until(timestamptz) -> void", sleep_until).volatile();
}

/// When the transaction began by the session's wall clock, and that clock's offset in seconds.
fn local_time(cx: &Context) -> (i64, i32) {
    let offset_seconds = cx.formats().time_zone.offset_at(cx.transaction_timestamp());
    (cx.transaction_timestamp() + i64::from(offset_seconds) * SECOND, offset_seconds)
}

fn time_of_day(cx: &Context, _: &Call, _: &[Value]) -> Result<Value> {
    let mut env = tarn_types::PlainEnv { formats: cx.formats().clone(), transaction_timestamp: 0 };
    env.formats.set("DateStyle", "Postgres, MDY")?;
    Ok(tarn_types::output_string(&Value::Timestamp(cx.session.now()), oid::TIMESTAMPTZ, &env).into())
}

fn sleep(seconds: f64) -> Result<Value> {
    if seconds > 0.0 {
        fiber::sleep(Duration::from_secs_f64(seconds.min(LONGEST_SLEEP.as_secs_f64()))).map_err(interrupted)?;
    }
    Ok(Value::VOID)
}

fn declare_identity(hosts: &mut Hosts) {
    for name in ["current_user", "current_role", "user", "getpgusername"] {
        hosts.scalar(&format!("{name}() -> name"), |cx, _, _| {
            Ok(access::role_name(cx, cx.session.current_role()).into())
        });
    }
    hosts.scalar("session_user() -> name", |cx, _, _| Ok(access::role_name(cx, cx.session.session_role()).into()));
    hosts.scalar("system_user() -> text", |cx, _, _| {
        Ok(format!("scram-sha-256:{}", access::role_name(cx, cx.session.backend().role)).into())
    });
    for name in ["current_database", "current_catalog"] {
        hosts.scalar(&format!("{name}() -> name"), |cx, _, _| Ok(cx.session.database_name().into()));
    }
    hosts.scalar("current_schema() -> name", |cx, _, _| {
        Ok(cx.search_path().explicit.first().map(|schema| cx.catalog.schema_name(*schema)).into())
    });
    hosts.scalar("current_schemas(bool) -> name[]", |cx, _, args| {
        let path = cx.search_path();
        let is_in_use = |schema: &&Oid| {
            **schema != tarn_sql::catalog::TEMP_SCHEMA || cx.catalog.dependents(**schema).next().is_some()
        };
        let schemas = if args[0].as_bool() { &path.all } else { &path.explicit };
        Ok(Value::array(schemas.iter().filter(is_in_use).map(|schema| cx.catalog.schema_name(*schema))))
    });
    hosts.scalar("version() -> text", |cx, _, _| {
        let (compatible, own) = (cx.session.setting("server_version").unwrap_or_default(), env!("CARGO_PKG_VERSION"));
        let (architecture, system) = (std::env::consts::ARCH, std::env::consts::OS);
        Ok(format!("PostgreSQL {compatible} (Tarn {own}) on {architecture}-{system}, {}-bit", usize::BITS).into())
    });
    hosts.scalar("pg_backend_pid() -> int4", |cx, _, _| Ok(cx.session.pid().into()));
    hosts.scalar("current_query() -> text", |cx, _, _| Ok(cx.session.backend().query().into())).volatile();
    hosts.scalar("inet_client_addr() -> inet", |cx, _, _| {
        Ok(cx.session.backend().addresses.map(|ends| address(ends.0)).into())
    });
    hosts.scalar("inet_client_port() -> int4", |cx, _, _| {
        Ok(cx.session.backend().addresses.map(|ends| ends.0.port()).into())
    });
    hosts.scalar("inet_server_addr() -> inet", |cx, _, _| {
        Ok(cx.session.backend().addresses.map(|ends| address(ends.1)).into())
    });
    hosts.scalar("inet_server_port() -> int4", |cx, _, _| {
        Ok(cx.session.backend().addresses.map(|ends| ends.1.port()).into())
    });
}

fn declare_settings(hosts: &mut Hosts) {
    let current_setting: Body = |cx, _, args| match cx.session.setting(args[0].as_str()) {
        None if !args.get(1).is_some_and(Value::is_true) => Err(unknown_setting(args[0].as_str())),
        value => Ok(value.into()),
    };
    hosts.scalar("current_setting(text) -> text", current_setting);
    hosts.scalar("current_setting(text, bool) -> text", current_setting);
    let set_config: Body = |cx, _, args| {
        let name =
            args[0].non_null().ok_or_else(|| err!(NULL_VALUE_NOT_ALLOWED, "SET requires parameter name"))?.as_str();
        cx.session.set(
            name,
            args[1].non_null().map(Value::as_str),
            if args[2].is_true() { Scope::Local } else { Scope::Session },
        )?;
        Ok(cx.session.setting(name).into())
    };
    hosts.scalar("set_config(text, text, bool) -> text", set_config).volatile().lax();
    let set_seed: Body = |cx, _, args| {
        cx.session.set("seed", Some(&args[0].as_float().to_string()), Scope::Session).map(|()| Value::VOID)
    };
    hosts.scalar("setseed(float8) -> void", set_seed).volatile();
    hosts.scalar("pg_client_encoding() -> name", |cx, _, _| Ok(cx.session.setting("client_encoding").into()));
}

fn declare_transactions(hosts: &mut Hosts) {
    for (name, result) in [("txid_current", "int8"), ("pg_current_xact_id", "xid8")] {
        hosts.scalar(&format!("{name}() -> {result}"), |cx, _, _| Ok(cx.session.transaction_id(true).into()));
        let if_assigned: Body = |cx, _, _| Ok(cx.session.transaction_id(cx.transaction.has_written()).into());
        hosts.scalar(&format!("{name}_if_assigned() -> {result}"), if_assigned);
    }
    hosts.scalar("pg_trigger_depth() -> int4", |cx, _, _| Ok(cx.session.state().routines.trigger_depth().into()));
    let usage: Body = |cx, _, _| Ok(cx.session.notification_queue_usage().into());
    hosts.scalar("pg_notification_queue_usage() -> float8", usage).volatile();
    let notify: Body = |cx, _, args| {
        let text = |position: usize| args[position].non_null().map_or("", Value::as_str);
        cx.session.notify(text(0), text(1)).map(|()| Value::VOID)
    };
    hosts.scalar("pg_notify(text, text) -> void", notify).volatile().lax();
    hosts.set("pg_listening_channels() -> setof text", |cx, _, _| {
        Ok(cx.session.listening_channels().into_iter().map(Value::from).collect())
    });
}

fn declare_advisory_locks(hosts: &mut Hosts) {
    let functions: [(&str, &str, Body); 10] = [
        ("pg_advisory_lock", "void", lock::<false, false, false>),
        ("pg_advisory_lock_shared", "void", lock::<true, false, false>),
        ("pg_advisory_xact_lock", "void", lock::<false, true, false>),
        ("pg_advisory_xact_lock_shared", "void", lock::<true, true, false>),
        ("pg_try_advisory_lock", "bool", lock::<false, false, true>),
        ("pg_try_advisory_lock_shared", "bool", lock::<true, false, true>),
        ("pg_try_advisory_xact_lock", "bool", lock::<false, true, true>),
        ("pg_try_advisory_xact_lock_shared", "bool", lock::<true, true, true>),
        ("pg_advisory_unlock", "bool", unlock::<false>),
        ("pg_advisory_unlock_shared", "bool", unlock::<true>),
    ];
    for (name, result, body) in functions {
        hosts.scalar(&format!("{name}(int8) -> {result}"), body).volatile();
        hosts.scalar(&format!("{name}(int4, int4) -> {result}"), body).volatile();
    }
    let unlock_all: Body = |cx, _, _| {
        cx.transaction.unlock_all_advisory();
        Ok(Value::VOID)
    };
    hosts.scalar("pg_advisory_unlock_all() -> void", unlock_all).volatile();
}

fn advisory(args: &[Value], is_shared: bool) -> (AdvisoryKey, LockMode) {
    let key = match args {
        [high, low] => AdvisoryKey::Pair(high.as_int() as i32, low.as_int() as i32),
        _ => AdvisoryKey::Single(args[0].as_int()),
    };
    (key, if is_shared { LockMode::Share } else { LockMode::Exclusive })
}

fn lock<const SHARED: bool, const TRANSACTION: bool, const TRY: bool>(
    cx: &Context,
    _: &Call,
    args: &[Value],
) -> Result<Value> {
    let ((key, mode), scope) =
        (advisory(args, SHARED), if TRANSACTION { LockScope::Transaction } else { LockScope::Session });
    let is_granted = cx.transaction.lock_advisory(key, mode, scope, if TRY { Wait::Never } else { Wait::Block })?;
    Ok(if TRY { is_granted.into() } else { Value::VOID })
}

fn unlock<const SHARED: bool>(cx: &Context, _: &Call, args: &[Value]) -> Result<Value> {
    let (key, mode) = advisory(args, SHARED);
    let was_held = cx.transaction.unlock_advisory(key, mode);
    if !was_held {
        cx.session.notice(Severity::Warning, err!(WARNING, "you don't own a lock of type {}", mode.name()));
    }
    Ok(was_held.into())
}

fn declare_signals(hosts: &mut Hosts) {
    let cancel: Body = |cx, _, args| {
        let target = signal_target(cx, &args[0], "cancel query")?;
        target.iter().for_each(|backend| backend.interrupt.cancel());
        fiber::check_now().map_err(interrupted)?;
        Ok(target.is_some().into())
    };
    hosts.scalar("pg_cancel_backend(int4) -> bool", cancel).volatile();
    hosts.scalar("pg_terminate_backend(pid int4, timeout int8 = 0) -> bool", terminate).volatile();
    let blocking: Body = |cx, _, args| {
        Ok(Value::array(
            find_backend(cx, &args[0]).map(|backend| backend.database.blockers(backend.pid)).unwrap_or_default(),
        ))
    };
    hosts.scalar("pg_blocking_pids(int4) -> int4[]", blocking).volatile();
}

fn terminate(cx: &Context, _: &Call, args: &[Value]) -> Result<Value> {
    let Ok(timeout_ms) = u64::try_from(args[1].as_int()) else {
        bail!(NUMERIC_VALUE_OUT_OF_RANGE, "\"timeout\" must not be negative")
    };
    let Some(backend) = signal_target(cx, &args[0], "terminate process")? else { return Ok(false.into()) };
    backend.interrupt.terminate();
    fiber::check_now().map_err(interrupted)?;
    let mut left = Duration::from_millis(timeout_ms);
    while timeout_ms > 0 && find_backend(cx, &args[0]).is_some() {
        if left.is_zero() {
            let warning =
                err!(WARNING, "backend with PID {} did not terminate within {timeout_ms} milliseconds", backend.pid);
            cx.session.notice(Severity::Warning, warning);
            return Ok(false.into());
        }
        fiber::sleep(TERMINATION_POLL).map_err(interrupted)?;
        left = left.saturating_sub(TERMINATION_POLL);
    }
    Ok(true.into())
}

fn find_backend(cx: &Context, pid: &Value) -> Option<Arc<Backend>> {
    cx.session.node().backend_of(cx.session.tenant_id(), pid.as_int().try_into().ok()?)
}

/// The session with that process id, if there is one and the current role may signal it.
fn signal_target(cx: &Context, pid: &Value, action: &str) -> Result<Option<Arc<Backend>>> {
    let (role, Some(backend)) = (cx.session.current_role(), find_backend(cx, pid)) else {
        cx.session.notice(Severity::Warning, err!(WARNING, "PID {} is not a PostgreSQL backend process", pid.as_int()));
        return Ok(None);
    };
    let may_signal = match access::is_superuser(cx, backend.role) {
        true => access::is_superuser(cx, role),
        false => {
            access::has_privileges_of(cx, role, backend.role)
                || access::has_privileges_of(cx, role, access::SIGNAL_BACKEND)
        }
    };
    if !may_signal {
        bail!(INSUFFICIENT_PRIVILEGE, "permission denied to {action}");
    }
    Ok(Some(backend))
}
