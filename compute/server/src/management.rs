//! What the management API may ask of this node.

use async_trait::async_trait;
use tarn_format::DatabaseId;
use tarn_platform::compute::{Compute, Refusal};
use tarn_types::Error;

use crate::{DatabaseState, Server};

#[async_trait]
impl Compute for Server {
    async fn is_active(&self, database: DatabaseId) -> bool {
        self.database_state(database).await == DatabaseState::Active
    }

    async fn suspend(&self, database: DatabaseId) -> Result<(), Refusal> {
        self.suspend_database(database).await.map_err(refusal)
    }

    async fn forget(&self, database: DatabaseId) {
        self.0.node.forget_database(database);
    }
}

fn refusal(error: Error) -> Refusal {
    Refusal { sqlstate: error.state.as_str().to_owned(), message: error.message.clone(), hint: error.hint.clone() }
}
