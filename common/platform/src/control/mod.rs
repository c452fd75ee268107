//! How compute reaches the control service: tenants, with their roles and databases.

mod actor;
mod databases;
mod key;
mod password;
mod past;
mod quota;
mod tenant;

use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use tarn_format::{DatabaseId, TenantId};

pub use actor::Actor;
pub use databases::Databases;
pub use key::{ApiKey, KeyScope};
pub use password::{ScramVerifier, scram_verifier};
pub use past::{DEFAULT_RESTORE_WINDOW_SECONDS, Former, History, MAX_RESTORE_WINDOW_SECONDS, Source};
pub use quota::{Limit, Quota};
pub use tenant::{BACKGROUND, Change, Database, DatabaseGrant, Membership, Role, Setting, Tenant};

use crate::log::LogError;
use crate::usage::Report;

pub const DEFAULT_TENANT: &str = "default";
/// The OID of role `postgres`.
pub const FIRST_ROLE_OID: u32 = 10;
/// The OID of database `postgres`.
pub const FIRST_DATABASE_OID: u32 = 5;

/// A change is put in the audit log under the name of its [`Actor`], in the same record.
#[async_trait]
pub trait Control: Send + Sync {
    /// Rises with every change to any tenant; one atomic load. While it stays, earlier lookups are current.
    fn version(&self) -> u64;

    /// Answers from this node's cache.
    fn tenant(&self, id: TenantId) -> Option<Arc<Tenant>>;

    /// Answers from this node's cache.
    fn tenant_named(&self, name: &str) -> Option<Arc<Tenant>>;

    /// All that this node's cache has, in the order of their ids.
    fn tenants(&self) -> Vec<Arc<Tenant>>;

    /// An OID for a new role, never handed out again in this tenant.
    async fn allocate_oid(&self, tenant: TenantId) -> Result<u32, ControlError>;

    /// Creates an empty database, giving it its `id` and `oid`. This writes one record and nothing in the bucket.
    async fn create_database(&self, tenant: TenantId, database: Database, by: Actor) -> Result<Database, ControlError>;

    /// Like [`Control::create_database`], but it starts as `source` is. Nothing is copied.
    async fn create_branch(
        &self,
        tenant: TenantId,
        branch: Database,
        source: Source,
        by: Actor,
    ) -> Result<Database, ControlError>;

    /// Makes a database as `source` is, or brings a dropped one back as that. Returns the stream that it had until
    /// now, which takes no more commits, and whose sessions the caller ends.
    async fn restore_database(
        &self,
        tenant: TenantId,
        oid: u32,
        source: Source,
        by: Actor,
    ) -> Result<Option<DatabaseId>, ControlError>;

    /// Ends a dropped database's restore window. Once it has returned, not even the bucket alone brings it back.
    async fn purge_database(&self, tenant: TenantId, oid: u32, by: Actor) -> Result<(), ControlError>;

    /// Applies all the changes durably, or none. Lookups show them by the time it returns.
    async fn apply(&self, tenant: TenantId, changes: Vec<Change>, by: Actor) -> Result<(), ControlError>;

    /// Returns once the report is durable. One that has been counted before is not counted again.
    async fn report_usage(&self, report: Report) -> Result<(), ControlError>;
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum ControlError {
    #[error("the tenant does not exist")]
    UnknownTenant,
    #[error("tenant \"{0}\" already exists")]
    DuplicateTenant(String),
    #[error("role \"{0}\" already exists")]
    DuplicateRole(String),
    #[error("role with OID {0} does not exist")]
    UnknownRole(u32),
    #[error("role \"{role}\" cannot be dropped because some objects depend on it")]
    RoleInUse { role: String, database: String },
    #[error("database \"{0}\" already exists")]
    DuplicateDatabase(String),
    #[error("database with OID {0} does not exist")]
    UnknownDatabase(u32),
    #[error("database \"{0}\" does not exist")]
    UnknownDatabaseName(String),
    #[error("there is no dropped database \"{0}\" inside its restore window")]
    NotDropped(String),
    #[error("database \"{0}\" is not a branch, or its parent was dropped")]
    NoParent(String),
    #[error("that time is outside the restore window of database \"{0}\"")]
    OutsideWindow(String),
    /// Nothing was changed, so running the transaction again is safe.
    #[error("\"{0}\" was changed by a concurrent transaction")]
    ConcurrentChange(String),
    /// Nothing was changed.
    #[error("the log's disk is full: {0}")]
    DiskFull(String),
    /// The change may or may not have been made.
    #[error("the control service is unavailable: {0}")]
    Unavailable(String),
}

impl ControlError {
    pub fn sqlstate(&self) -> &'static str {
        match self {
            Self::UnknownTenant | Self::UnknownRole(_) => "42704",
            Self::DuplicateTenant(_) | Self::DuplicateRole(_) => "42710",
            Self::RoleInUse { .. } => "2BP01",
            Self::DuplicateDatabase(_) => "42P04",
            Self::UnknownDatabase(_) | Self::UnknownDatabaseName(_) | Self::NotDropped(_) => "3D000",
            Self::NoParent(_) => "55000",
            Self::OutsideWindow(_) => "22023",
            Self::ConcurrentChange(_) => "40001",
            Self::DiskFull(_) => "53100",
            Self::Unavailable(_) => "08007",
        }
    }
}

impl From<LogError> for ControlError {
    fn from(error: LogError) -> Self {
        match error {
            LogError::DiskFull(cause) => Self::DiskFull(cause),
            error => Self::Unavailable(error.to_string()),
        }
    }
}
