//! `/v1/nodes`, and which of the log's groups takes a database's commits.

use async_trait::async_trait;
use axum::Json;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tarn_format::TenantId;
use tarn_http::{ApiError, Body, Path};
use tarn_platform::cluster::group::{GroupNumber, Placement};

use super::access::{By, InTenant, Operator};
use super::databases::{self, Database};
use super::{Result, State, failed};
use crate::audit::Deed;
use crate::pools::Fleet;

/// Where the services run.
#[async_trait]
pub trait Topology: Send + Sync {
    fn nodes(&self) -> Vec<Node>;

    /// The compute node that serves a tenant's databases, if one does just now.
    async fn owner(&self, tenant: TenantId) -> Option<String>;

    /// Only a cluster has one.
    fn fleet(&self) -> Option<&Fleet>;

    /// Only a cluster has one.
    fn placement(&self) -> Option<&dyn Placement>;
}

#[derive(Serialize, JsonSchema)]
pub struct Node {
    pub service: Service,
    /// The address of its process.
    pub listen: String,
    pub state: NodeState,
    pub role: NodeRole,
    pub zone: Option<String>,
    /// The numbers of the log's groups in which it has a voter.
    pub votes_in: Option<Vec<GroupNumber>>,
    /// Those that it leads.
    pub leads: Option<Vec<GroupNumber>>,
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

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Move {
    /// Null leaves the choice to Tarn again.
    log_group: Option<GroupNumber>,
}

pub(super) async fn move_database(
    _: Operator,
    InTenant(tenant): InTenant,
    By(by): By,
    management: State,
    Path(name): Path,
    Body(Move { log_group }): Body<Move>,
) -> Result<Json<Database>> {
    let (database, alone) = (databases::named(&tenant, &name)?, "this server is one process, and its log is one group");
    let placement = management.topology.placement().ok_or_else(|| ApiError::invalid(alone))?;
    if !placement.place(database.id, log_group).await.map_err(|error| failed(error.into()))? {
        return Err(ApiError::invalid("the log has no group of that number").hint("GET /v1/nodes shows the groups."));
    }
    management.control.record(&tenant, &by, Deed::new("database.move", &name)).await.map_err(failed)?;
    Ok(Json(databases::view(&management, &tenant, database).await))
}

pub(super) async fn list(_: Operator, management: State) -> Result<Json<Vec<Node>>> {
    Ok(Json(management.topology.nodes()))
}
