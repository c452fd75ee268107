//! The functions of the extension `pg_stat_statements`.

use tarn_sql::expr::Call;
use tarn_types::{Result, Value};

use super::Hosts;
use super::properties::result_row;
use crate::access;
use crate::context::Context;
use crate::session::calls::STATEMENTS_EXTENSION;

/// PostgreSQL 18's.
const COLUMNS: &str = "userid oid, dbid oid, toplevel bool, queryid int8, query text, plans int8, \
    total_plan_time float8, min_plan_time float8, max_plan_time float8, mean_plan_time float8, \
    stddev_plan_time float8, calls int8, total_exec_time float8, min_exec_time float8, max_exec_time float8, \
    mean_exec_time float8, stddev_exec_time float8, rows int8, shared_blks_hit int8, shared_blks_read int8, \
    shared_blks_dirtied int8, shared_blks_written int8, local_blks_hit int8, local_blks_read int8, \
    local_blks_dirtied int8, local_blks_written int8, temp_blks_read int8, temp_blks_written int8, \
    shared_blk_read_time float8, shared_blk_write_time float8, local_blk_read_time float8, \
    local_blk_write_time float8, temp_blk_read_time float8, temp_blk_write_time float8, wal_records int8, \
    wal_fpi int8, wal_bytes numeric, wal_buffers_full int8, jit_functions int8, jit_generation_time float8, \
    jit_inlining_count int8, jit_inlining_time float8, jit_optimization_count int8, jit_optimization_time float8, \
    jit_emission_count int8, jit_emission_time float8, jit_deform_count int8, jit_deform_time float8, \
    parallel_workers_to_launch int8, parallel_workers_launched int8, stats_since timestamptz, \
    minmax_stats_since timestamptz";

pub fn declare(hosts: &mut Hosts) {
    let rows = hosts.set(&format!("pg_stat_statements(showtext bool) -> setof ({COLUMNS})"), statements);
    rows.volatile().in_extension(STATEMENTS_EXTENSION);
    let info = hosts.scalar("pg_stat_statements_info() -> (dealloc int8, stats_reset timestamptz)", |cx, call, _| {
        let (evictions, reset_at) = cx.session.statement_tables().history(cx.session.tenant_id());
        let reset_at = Value::Timestamp(reset_at.unwrap_or(cx.session.node().started_at()));
        Ok(result_row(call, vec![Value::Int(evictions as i64), reset_at]))
    });
    info.volatile().in_extension(STATEMENTS_EXTENSION);
    let arguments = "userid oid = 0, dbid oid = 0, queryid int8 = 0, minmax_only bool = false";
    let reset = hosts.scalar(&format!("pg_stat_statements_reset({arguments}) -> timestamptz"), reset);
    reset.volatile().in_extension(STATEMENTS_EXTENSION);
}

fn statements(cx: &Context, call: &Call, args: &[Value]) -> Result<Vec<Value>> {
    let (role, shows_text) = (cx.session.current_role(), args[0].as_bool());
    let sees_all = access::has_privileges_of(cx, role, access::READ_ALL_STATS);
    let columns = call.builtin().map(|function| function.columns.clone()).unwrap_or_default();
    let mut rows = Vec::new();
    for entry in cx.session.statement_tables().entries(cx.session.tenant_id()) {
        crate::context::check()?;
        let (counts, is_visible) = (entry.counts(), sees_all || entry.key.role == role);
        let (min_ms, max_ms) = counts.extremes.unwrap_or_default();
        let value = |column: &str| match column {
            "userid" => entry.key.role.into(),
            "dbid" => entry.key.database.into(),
            "toplevel" => true.into(),
            "queryid" => is_visible.then_some(entry.key.id).into(),
            "query" => shows_text.then_some(if is_visible { &*entry.text } else { "<insufficient privilege>" }).into(),
            "calls" => Value::Int(counts.calls as i64),
            "total_exec_time" => counts.total_ms.into(),
            "min_exec_time" => min_ms.into(),
            "max_exec_time" => max_ms.into(),
            "mean_exec_time" => counts.mean_ms().into(),
            "stddev_exec_time" => counts.deviation_ms().into(),
            "rows" => Value::Int(counts.rows as i64),
            "stats_since" => Value::Timestamp(entry.since),
            "minmax_stats_since" => Value::Timestamp(entry.extremes_since()),
            // As in PostgreSQL with `track_planning` and `jit` off.
            zero if zero.contains("plan") || zero.starts_with("jit_") => {
                if zero.ends_with("_time") {
                    Value::Float8(0.0)
                } else {
                    Value::Int(0)
                }
            }
            _ => Value::Null,
        };
        if counts.calls > 0 {
            rows.push(result_row(call, columns.iter().map(|column| value(&column.name)).collect()));
        }
    }
    Ok(rows)
}

/// A zero matches every role, database or statement.
fn reset(cx: &Context, _: &Call, args: &[Value]) -> Result<Value> {
    if !access::is_superuser(cx, cx.session.current_role()) {
        return Err(access::denied("function", "pg_stat_statements_reset"));
    }
    let (tables, tenant, now) = (cx.session.statement_tables(), cx.session.tenant_id(), cx.session.now());
    let matches = |key: &crate::session::calls::Key| {
        let mut parts = [key.role.into(), key.database.into(), key.id].into_iter().zip(args);
        parts.all(|(part, wanted)| [0, part].contains(&wanted.as_int()))
    };
    if args[3].as_bool() {
        tables.entries(tenant).iter().filter(|entry| matches(&entry.key)).for_each(|entry| entry.reset_extremes(now));
    } else {
        tables.remove(tenant, matches, now);
    }
    Ok(Value::Timestamp(now))
}
