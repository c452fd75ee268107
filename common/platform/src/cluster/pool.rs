//! What a compute node tells control of its load, and how control has it give tenants away.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tarn_format::TenantId;
use tarn_rpc::Method;

use super::HolderId;
use crate::compute::Refusal;

/// It serves the tenants that have no pool of their own.
pub const SHARED_POOL: &str = "shared";
/// A pool's name is part of its nodes' names, which may be host names.
const MAX_POOL_NAME_BYTES: usize = 40;

/// Moves a tenant to that holder, if its running transactions end within the time. `None` if it is seated elsewhere.
pub const MOVE: Method<(TenantId, HolderId, Duration), Option<Result<(), Refusal>>> = Method::new("compute.move.1");
/// Has a node leave its pool, and give each tenant away when that fails no transaction.
pub const DRAIN: Method<(), ()> = Method::new("compute.drain.1");

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ComputeStatus {
    pub pool: String,
    /// What its launcher calls it. A node that was started by hand has no name.
    pub name: Option<String>,
    pub pg_address: String,
    pub duty: Duty,
    pub cores: usize,
    /// Those that it relays count too.
    pub connections: u64,
    pub tenants: usize,
    pub load: Load,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Duty {
    #[default]
    Serving,
    Draining,
    Stopping,
}

/// How many cores ran statements, on average over the last second.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Load {
    pub busy_cores: f64,
    /// Only the busiest.
    pub by_tenant: Vec<(TenantId, f64)>,
}

pub fn check_pool_name(name: &str) -> Result<(), String> {
    let is_allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    let is_sound = (1..=MAX_POOL_NAME_BYTES).contains(&name.len()) && name.bytes().all(is_allowed);
    if is_sound && name.trim_matches('-') == name {
        return Ok(());
    }
    Err(format!("a pool's name has 1 to {MAX_POOL_NAME_BYTES} lower-case letters and digits, and - between them"))
}
