//! How the management API reaches compute, for what only a database's owner knows or can do.

mod remote;

use std::collections::BTreeMap;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use tarn_format::backup::{Content, Entries};
use tarn_format::{DatabaseId, TenantId};

pub use self::remote::{Host, RemoteCompute, add_routes};
use crate::metrics::Distribution;

#[async_trait]
pub trait Compute: Send + Sync {
    async fn is_active(&self, tenant: TenantId, database: DatabaseId) -> bool;

    /// It wakes nothing.
    async fn activity(&self, tenant: TenantId) -> Result<Activity, Refusal>;

    /// Returns once it is suspended.
    async fn suspend(&self, tenant: TenantId, database: DatabaseId) -> Result<(), Refusal>;

    /// Ends the sessions of a database that control has dropped, and lets go of it.
    async fn forget(&self, tenant: TenantId, database: DatabaseId);

    /// The roles that a database's objects name, but for the built-in ones.
    async fn roles_named_in(&self, tenant: TenantId, database: DatabaseId) -> Result<Vec<u32>, Refusal>;

    /// The next part of a database that nobody writes, and the key to go on after. The first has an empty `after`.
    async fn read_for_backup(
        &self,
        tenant: TenantId,
        database: DatabaseId,
        after: Vec<u8>,
    ) -> Result<(Content, Vec<u8>), Refusal>;

    /// Takes the next step in filling an empty database that has no name yet. After a refusal it must be dropped.
    async fn load_backup(&self, tenant: TenantId, database: DatabaseId, step: Load) -> Result<(), Refusal>;
}

/// What a tenant is doing at one moment.
#[derive(Default, Serialize, Deserialize)]
pub struct Activity {
    pub connections: u64,
    pub statement_memory_bytes: u64,
    /// Those that are awake.
    pub databases: Vec<DatabaseActivity>,
}

/// Its counts may start from zero after a sleep or a move.
#[derive(Serialize, Deserialize)]
pub struct DatabaseActivity {
    pub oid: u32,
    pub connections: u64,
    pub stored_bytes: u64,
    pub statements: u64,
    pub errors: u64,
    pub compute_ns: u64,
    pub statement_times: Distribution,
    pub commit_times: Distribution,
}

/// The steps of a restore, in their order.
#[derive(Debug, Serialize, Deserialize)]
pub enum Load {
    /// With the new OID of every role that is not built in.
    Definitions(Entries, BTreeMap<u32, u32>),
    EndOfDefinitions,
    Data(Entries),
    /// Returns once everything is in a base.
    End,
    /// With the bytes of all the backup's chunks so far.
    Chunks(Entries, u64),
}

/// Why compute did not do as it was asked.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Refusal {
    pub sqlstate: String,
    pub message: String,
    pub hint: Option<String>,
}
