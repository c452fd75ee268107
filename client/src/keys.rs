//! `tarn key`.

use anyhow::Result;
use clap::Subcommand;
use serde_json::json;

use crate::api::Api;

#[derive(Subcommand)]
pub enum Action {
    /// Create an API key, and show its token, which cannot be shown again.
    Create {
        /// A label.
        name: String,
        /// admin manages the tenant and runs SQL, read only looks at it, and sql only runs SQL.
        #[arg(long, value_parser = ["admin", "read", "sql"])]
        scope: String,
        /// The role that a key of scope sql acts as.
        #[arg(long)]
        role: Option<String>,
        /// The only database that a key of scope sql may open.
        #[arg(long, short)]
        database: Option<String>,
        /// Such as 2030-01-31T12:00:00Z.
        #[arg(long, value_name = "TIME")]
        expires_at: Option<String>,
    },
    /// List the keys.
    List,
    /// Revoke a key.
    Revoke { id: String },
}

impl Action {
    pub fn run(self, api: &Api) -> Result<()> {
        match self {
            Self::Create { name, scope, role, database, expires_at } => {
                let new = json!({ "name": name, "scope": scope, "role": role, "database": database, "expires_at": expires_at });
                api.print(&api.post(api.tenant_route(&["keys"])?, &new)?, &["id", "token"])
            }
            Self::List => {
                let fields = ["id", "name", "scope", "role", "database", "created_at", "expires_at"];
                api.print(&api.list(api.tenant_route(&["keys"])?)?, &fields)
            }
            Self::Revoke { id } => api.delete(api.tenant_route(&["keys", &id])?),
        }
    }
}
