//! `/v1/nodes`.

use async_trait::async_trait;
use axum::Json;
use schemars::JsonSchema;
use serde::Serialize;
use tarn_format::TenantId;

use super::access::Operator;
use super::{Result, State};
use crate::pools::Fleet;

/// Where the services run.
#[async_trait]
pub trait Topology: Send + Sync {
    fn nodes(&self) -> Vec<Node>;

    /// The compute node that serves a tenant's databases, if one does just now.
    async fn owner(&self, tenant: TenantId) -> Option<String>;

    /// Only a cluster has one.
    fn fleet(&self) -> Option<&Fleet>;
}

#[derive(Serialize, JsonSchema)]
pub struct Node {
    pub service: Service,
    /// The address of its process.
    pub listen: String,
    pub state: NodeState,
    pub role: NodeRole,
    pub zone: Option<String>,
    /// Why it is not ready.
    pub trouble: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Service {
    Control,
    Wal,
    Storage,
    Compute,
}

#[derive(Clone, Copy, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum NodeState {
    Ready,
    NotReady,
    Down,
}

#[derive(Clone, Copy, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum NodeRole {
    Active,
    Standby,
    Leader,
    Follower,
}

pub(super) async fn list(_: Operator, management: State) -> Result<Json<Vec<Node>>> {
    Ok(Json(management.topology.nodes()))
}
