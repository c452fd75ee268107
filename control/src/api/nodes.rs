//! `/v1/nodes`.

use axum::Json;
use schemars::JsonSchema;
use serde::Serialize;

use super::access::Operator;
use super::{Result, State};

#[derive(Serialize, JsonSchema)]
pub struct Node {
    pub service: Service,
    /// The address of its process.
    pub listen: String,
    pub state: NodeState,
    pub role: NodeRole,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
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
}

#[derive(Clone, Copy, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum NodeRole {
    Active,
    Leader,
}

pub(super) async fn list(_: Operator, management: State) -> Result<Json<Vec<Node>>> {
    Ok(Json((management.nodes)()))
}
