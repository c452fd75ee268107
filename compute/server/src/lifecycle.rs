//! What can be done to a database without a session. The caller has checked that whoever asks is allowed to.

use tarn_format::DatabaseId;
use tarn_types::Result;

use crate::Server;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DatabaseState {
    Active,
    Suspended,
}

impl Server {
    pub async fn database_state(&self, database: DatabaseId) -> DatabaseState {
        if self.0.node.is_suspended(database) { DatabaseState::Suspended } else { DatabaseState::Active }
    }

    /// Returns once it is suspended, with every commit in its base. Fails with 55006 if a transaction stays open.
    pub async fn suspend_database(&self, database: DatabaseId) -> Result<()> {
        self.0.node.suspend(database).await
    }
}
