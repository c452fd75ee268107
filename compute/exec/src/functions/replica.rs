//! Where a database is in its log, and how far a read replica is behind.

use tarn_format::Lsn;
use tarn_sql::expr::Call;
use tarn_types::{Interval, Result, Value, bail, datetime};

use super::Hosts;
use crate::context::Context;

type Body = fn(&Context, &Call, &[Value]) -> Result<Value>;

pub fn declare(hosts: &mut Hosts) {
    hosts.scalar("pg_is_in_recovery() -> bool", |cx, _, _| Ok(cx.session.is_on_replica().into())).volatile();
    for name in ["pg_current_wal_lsn", "pg_current_wal_flush_lsn", "pg_current_wal_insert_lsn"] {
        hosts.scalar(&format!("{name}() -> pg_lsn"), |cx, _, _| Ok(position(cx))).volatile();
    }
    for name in ["pg_last_wal_receive_lsn", "pg_last_wal_replay_lsn"] {
        let replayed: Body = |cx, _, _| Ok(cx.session.is_on_replica().then(|| position(cx)).into());
        hosts.scalar(&format!("{name}() -> pg_lsn"), replayed).volatile();
    }
    let replayed_at: Body = |cx, _, _| {
        let time_us = cx.transaction.database().last_commit_time().filter(|_| cx.session.is_on_replica());
        Ok(time_us.map(|time_us| Value::Timestamp(datetime::from_unix_micros(time_us))).into())
    };
    hosts.scalar("pg_last_xact_replay_timestamp() -> timestamptz", replayed_at).volatile();
    let lag: Body = |cx, _, _| {
        let micros = cx.transaction.database().lag().map(|lag| lag.as_micros() as i64);
        Ok(micros.map(|micros| Value::Interval(Interval { micros, ..Interval::default() })).into())
    };
    hosts.scalar("tarn_replica_lag() -> interval", lag).volatile();
    hosts.scalar("tarn_wait_for_lsn(pg_lsn) -> void", wait_for_lsn).volatile();
}

fn position(cx: &Context) -> Value {
    Value::Int(cx.transaction.database().lsn().0 as i64)
}

fn wait_for_lsn(cx: &Context, _: &Call, args: &[Value]) -> Result<Value> {
    let (database, lsn) = (cx.transaction.database(), Lsn(args[0].as_int() as u64));
    if !database.is_replica() && lsn > database.lsn() {
        bail!(INVALID_PARAMETER_VALUE, "the database has no commit at that position");
    }
    database.wait_for(lsn)?;
    Ok(Value::VOID)
}
