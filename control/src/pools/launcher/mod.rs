//! Starts and stops compute nodes. They outlive the control service that launched them, and the next one finds them.

mod kubernetes;
mod local;

use anyhow::Result;
use async_trait::async_trait;

pub use self::kubernetes::KubernetesLauncher;
pub use self::local::LocalLauncher;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Launched {
    pub name: String,
    pub pool: String,
}

#[async_trait]
pub trait Launcher: Send + Sync {
    /// The nodes that run or are about to, and have not been told to stop. It clears away those that have ended.
    async fn list(&self) -> Result<Vec<Launched>>;

    /// Returns once it is listed, which is before it is ready.
    async fn start(&self, node: &Launched, template: Option<&str>) -> Result<()>;

    /// Has it sent SIGTERM, and does not wait for it. One that has ended is no error.
    async fn stop(&self, name: &str) -> Result<()>;
}

impl Launched {
    /// What tells `tarn compute` which node it is.
    fn variables(&self) -> [(&'static str, &str); 2] {
        [("TARN_POOL", &self.pool), ("TARN_NODE_NAME", &self.name)]
    }
}
