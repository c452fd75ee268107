//! How the management API reaches compute, for what only a database's owner knows or can do.

use async_trait::async_trait;
use tarn_format::DatabaseId;

#[async_trait]
pub trait Compute: Send + Sync {
    async fn is_active(&self, database: DatabaseId) -> bool;

    /// Returns once it is suspended.
    async fn suspend(&self, database: DatabaseId) -> Result<(), Refusal>;

    /// Ends the sessions of a database that control has dropped, and lets go of it.
    async fn forget(&self, database: DatabaseId);
}

/// Why compute did not do as it was asked.
#[derive(Clone, Debug)]
pub struct Refusal {
    pub sqlstate: String,
    pub message: String,
    pub hint: Option<String>,
}
