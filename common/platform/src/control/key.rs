//! API keys. A token is `tarn_TENANT_ID_SECRET`, and only its SHA-256 is kept: the secret is too long to guess, so a
//! slow hash would add nothing.

use std::sync::Arc;

use aws_lc_rs::{constant_time, digest};
use serde::{Deserialize, Serialize};

use super::{Control, Tenant};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ApiKey {
    pub id: String,
    pub name: String,
    pub scope: KeyScope,
    pub hash: Vec<u8>,
    /// Microseconds since 1970.
    pub created_us: i64,
    pub expires_us: Option<i64>,
}

/// Roles and databases are named by OID, so a key follows a rename, and does not pass to a successor of the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum KeyScope {
    /// Manages the tenant, and runs SQL as its first role.
    Admin,
    /// Looks at the tenant through the management API.
    Read,
    /// Runs SQL, perhaps in one database only.
    Sql { role: u32, database: Option<u32> },
}

impl ApiKey {
    /// A new key, and its token.
    pub fn issue(tenant: &str, name: String, scope: KeyScope, now_us: i64, expires_us: Option<i64>) -> (Self, String) {
        let id = format!("{:016x}", rand::random::<u64>());
        let token = format!("tarn_{tenant}_{id}_{:032x}{:032x}", rand::random::<u128>(), rand::random::<u128>());
        (Self { id, name, scope, hash: hash(&token), created_us: now_us, expires_us }, token)
    }

    /// The key that `token` proves, unless it is revoked or has expired.
    pub fn find(control: &dyn Control, token: &str, now_us: i64) -> Option<(Arc<Tenant>, Self)> {
        let (tenant, id) = token.strip_prefix("tarn_")?.rsplit_once('_')?.0.rsplit_once('_')?;
        let tenant = control.tenant_named(tenant)?;
        let key =
            tenant.keys.get(id).filter(|key| key.expires_us.is_none_or(|expires_us| now_us < expires_us))?.clone();
        constant_time::verify_slices_are_equal(&key.hash, &hash(token)).is_ok().then_some((tenant, key))
    }
}

fn hash(token: &str) -> Vec<u8> {
    digest::digest(&digest::SHA256, token.as_bytes()).as_ref().to_vec()
}
