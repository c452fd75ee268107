//! `/v1/tenants/{tenant}/metrics`: what a tenant is doing just now.

use axum::Json;
use schemars::JsonSchema;
use serde::Serialize;
use tarn_platform::compute::DatabaseActivity;
use tarn_platform::metrics::{BOUNDS_US, Distribution};

use super::access::InTenant;
use super::quota::Limits;
use super::{Result, State, format_time, refused};

#[derive(Serialize, JsonSchema)]
pub(super) struct Metrics {
    time: String,
    connections: u64,
    /// What running statements hold.
    memory_bytes: u64,
    /// The lower of the operator's and the tenant's own.
    limits: Limits,
    /// The upper bounds of a histogram's buckets. One more bucket has none.
    bounds_seconds: Vec<f64>,
    /// Those that are awake.
    databases: Vec<DatabaseMetrics>,
}

/// Its counts may start from zero after a sleep or a move.
#[derive(Serialize, JsonSchema)]
struct DatabaseMetrics {
    name: String,
    connections: u64,
    size_bytes: u64,
    statements: u64,
    errors: u64,
    compute_seconds: f64,
    statement_times: Histogram,
    commit_times: Histogram,
}

#[derive(Serialize, JsonSchema)]
struct Histogram {
    counts: Vec<u64>,
    sum_seconds: f64,
}

impl From<Distribution> for Histogram {
    fn from(times: Distribution) -> Self {
        Self { counts: times.buckets.into(), sum_seconds: times.sum_ns as f64 / 1e9 }
    }
}

pub(super) async fn show(InTenant(tenant): InTenant, management: State) -> Result<Json<Metrics>> {
    let activity = management.compute.activity(tenant.id).await.map_err(refused)?;
    let view = |database: DatabaseActivity| {
        Some(DatabaseMetrics {
            name: tenant.databases.get(&database.oid)?.name.clone(),
            connections: database.connections,
            size_bytes: database.stored_bytes,
            statements: database.statements,
            errors: database.errors,
            compute_seconds: database.compute_ns as f64 / 1e9,
            statement_times: database.statement_times.into(),
            commit_times: database.commit_times.into(),
        })
    };
    Ok(Json(Metrics {
        time: format_time(management.clock.wall_us()),
        connections: activity.connections,
        memory_bytes: activity.statement_memory_bytes,
        limits: Limits::of(&tenant.quota()),
        bounds_seconds: BOUNDS_US.iter().map(|bound_us| *bound_us as f64 / 1e6).collect(),
        databases: activity.databases.into_iter().filter_map(view).collect(),
    }))
}
