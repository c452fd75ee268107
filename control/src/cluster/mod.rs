//! The processes of a cluster, and the members of its log.
//!
//! Every process reports to every control service, and none of that is stored. So control knows the log's replicas
//! before there is a log to keep anything in, and a standby knows as much as the active one.

mod forming;
mod plan;
mod reconcile;
mod registry;
mod reporter;

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tarn_platform::cluster::Service;
use tarn_platform::cluster::group::{ReplicaStatus, Verdict};
use tarn_platform::cluster::pool::ComputeStatus;
use tarn_rpc::Method;

pub use reconcile::{Policy, reconcile_forever};
pub use registry::Registry;
pub use reporter::Reporter;

const REPORT_INTERVAL: Duration = Duration::from_millis(400);

/// With the control services that the process knows of, which is how they learn of each other.
const REPORT: Method<(Report, Vec<String>), View> = Method::new("control.report.1");
const GOODBYE: Method<String, ()> = Method::new("control.goodbye.1");

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub service: Service,
    pub listen: String,
    pub zone: Option<String>,
    /// Why it is not ready.
    pub trouble: Option<String>,
    /// Only a process of the log has any.
    pub replicas: Vec<ReplicaStatus>,
    pub compute: Option<ComputeStatus>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct View {
    replicas: Vec<String>,
    /// Of the process that asks.
    verdict: Option<Verdict>,
}
