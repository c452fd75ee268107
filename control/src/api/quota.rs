//! `/v1/tenants/{tenant}/quota`.

use axum::Json;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use tarn_http::{ApiError, Body};
use tarn_platform::Control;
use tarn_platform::control::{self, Change, ControlError, Limit, Tenant};
use tarn_platform::fair::Priority;

use super::access::{By, InTenant, Operator};
use super::{Result, State, failed};

/// A limit that is left out stays as it is, and `null` is no limit.
#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Limits {
    #[serde(default, deserialize_with = "given")]
    max_connections: Option<Option<u64>>,
    /// Statements in a second.
    #[serde(default, deserialize_with = "given")]
    max_qps: Option<Option<u64>>,
    /// For all running statements together.
    #[serde(default, deserialize_with = "given")]
    max_memory_bytes: Option<Option<u64>>,
    /// For all databases together.
    #[serde(default, deserialize_with = "given")]
    max_storage_bytes: Option<Option<u64>>,
    #[serde(default, deserialize_with = "given")]
    max_statement_ms: Option<Option<u64>>,
    /// For each vector that is stored.
    #[serde(default, deserialize_with = "given")]
    max_vector_dimensions: Option<Option<u64>>,
    /// The edges of a traversal or a path.
    #[serde(default, deserialize_with = "given")]
    max_graph_depth: Option<Option<u64>>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Quota {
    #[serde(flatten)]
    limits: Limits,
    /// `critical`, `standard` or `bulk`: the tenant's weight where cores, the log and caches are shared.
    #[serde(default, deserialize_with = "given")]
    priority: Option<Option<String>>,
}

/// Tells `null` from a field that is left out.
pub(super) fn given<'de, D: Deserializer<'de>, T: Deserialize<'de>>(field: D) -> Result<Option<Option<T>>, D::Error> {
    Option::deserialize(field).map(Some)
}

impl Limits {
    pub fn of(quota: &control::Quota) -> Self {
        let value = |limit| Some(quota.get(limit));
        Self {
            max_connections: value(Limit::Connections),
            max_qps: value(Limit::Rate),
            max_memory_bytes: value(Limit::Memory),
            max_storage_bytes: value(Limit::Storage),
            max_statement_ms: value(Limit::StatementTime),
            max_vector_dimensions: value(Limit::VectorDimensions),
            max_graph_depth: value(Limit::GraphDepth),
        }
    }

    pub fn edits(&self) -> Result<Vec<(Limit, Option<u64>)>> {
        let fields = [
            (Limit::Connections, self.max_connections),
            (Limit::Rate, self.max_qps),
            (Limit::Memory, self.max_memory_bytes),
            (Limit::Storage, self.max_storage_bytes),
            (Limit::StatementTime, self.max_statement_ms),
            (Limit::VectorDimensions, self.max_vector_dimensions),
            (Limit::GraphDepth, self.max_graph_depth),
        ];
        let edits: Vec<_> = fields.into_iter().filter_map(|(limit, value)| Some((limit, value?))).collect();
        let is_invalid = |value: u64| !(1..=Limit::MAX_VALUE).contains(&value);
        if let Some((limit, _)) = edits.iter().find(|(_, value)| value.is_some_and(is_invalid)) {
            return Err(ApiError::invalid(format!("{} is from 1 to {}, or null", limit.name(), Limit::MAX_VALUE)));
        }
        Ok(edits)
    }
}

fn view(tenant: &Tenant) -> Json<Quota> {
    let priority = Some(Some(tenant.operator_quota.priority().name().to_owned()));
    Json(Quota { limits: Limits::of(&tenant.operator_quota), priority })
}

pub(super) async fn show(InTenant(tenant): InTenant) -> Result<Json<Quota>> {
    Ok(view(&tenant))
}

pub(super) async fn change(
    _: Operator,
    InTenant(tenant): InTenant,
    By(by): By,
    management: State,
    Body(quota): Body<Quota>,
) -> Result<Json<Quota>> {
    let mut edits = quota.limits.edits()?;
    if let Some(name) = quota.priority {
        let unknown =
            || ApiError::invalid(format!("priority is one of {}", Priority::ALL.map(Priority::name).join(", ")));
        let priority = name.map(|name| Priority::named(&name).ok_or_else(unknown)).transpose()?;
        edits.push((Limit::Priority, priority.map(Priority::weight)));
    }
    management.control.apply(tenant.id, vec![Change::SetOperatorQuota(edits)], by).await.map_err(failed)?;
    management.control.tenant(tenant.id).map(|tenant| view(&tenant)).ok_or_else(|| failed(ControlError::UnknownTenant))
}
