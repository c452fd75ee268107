//! URLs that stand in for their maker's credentials, for one `GET` and until some time.
//!
//! They are signed with the stored form of those credentials. So checking one wakes no database, and revoking the key or
//! changing the password ends them all.

use aws_lc_rs::hmac;
use axum::http::{Method, Uri};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use tarn_format::TenantId;
use tarn_types::{Oid, Result, err};

use super::caller::Caller;
use crate::{Server, Shared};

const PARAMETER: &str = "&signature=";

pub(super) struct Signature<'a> {
    pub tenant: TenantId,
    role: Oid,
    key: Option<&'a str>,
    expires_us: i64,
    /// The path and the query, up to the tag.
    signed: &'a str,
    tag: &'a str,
}

impl<'a> Signature<'a> {
    pub fn of(uri: &'a Uri) -> Option<Self> {
        uri.query().filter(|query| query.contains(PARAMETER))?;
        let (signed, tag) = uri.path_and_query()?.as_str().rsplit_once('.')?;
        let [tenant, role, key, expires_us] = signed.rsplit_once(PARAMETER)?.1.split('.').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let (tenant, key) = (TenantId(tenant.parse().ok()?), Some(key).filter(|key| !key.is_empty()));
        Some(Self { tenant, role: role.parse().ok()?, key, expires_us: expires_us.parse().ok()?, signed, tag })
    }

    pub fn verify(&self, shared: &Shared, method: &Method) -> Result<(TenantId, Oid, Option<String>)> {
        let is_in_time =
            matches!(*method, Method::GET | Method::HEAD) && shared.node.clock().wall_us() < self.expires_us;
        let secret = secret(shared, self.tenant, self.role, self.key).filter(|_| is_in_time);
        match secret.zip(BASE64.decode(self.tag).ok()) {
            Some((secret, tag)) if hmac::verify(&secret, self.signed.as_bytes(), &tag).is_ok() => {
                Ok((self.tenant, self.role, self.key.map(str::to_owned)))
            }
            _ => Err(err!(INVALID_AUTHORIZATION_SPECIFICATION, "the signed URL is not valid, or has expired")),
        }
    }
}

/// `None` once the credentials no longer work.
fn secret(shared: &Shared, tenant: TenantId, role: Oid, key: Option<&str>) -> Option<hmac::Key> {
    let tenant = shared.node.control().tenant(tenant)?;
    let (stored, until_us) = match key {
        Some(id) => tenant.keys.get(id).map(|key| (&key.hash[..], key.expires_us))?,
        None => {
            tenant.roles.get(&role).and_then(|role| Some((role.password.as_ref()?.as_bytes(), role.valid_until_us)))?
        }
    };
    let is_valid = until_us.is_none_or(|until_us| shared.node.clock().wall_us() < until_us);
    is_valid.then(|| hmac::Key::new(hmac::HMAC_SHA256, stored))
}

impl Server {
    /// `target` is a path with a query.
    pub fn sign(&self, caller: &Caller, target: &str, expires_us: i64) -> Result<String> {
        let (tenant, role, key) = (caller.identity.tenant, caller.identity.role, caller.key());
        let secret = secret(&self.0, tenant, role, key)
            .ok_or_else(|| err!(INVALID_AUTHORIZATION_SPECIFICATION, "signing takes an API key or a password"))?;
        let signed = format!("{target}{PARAMETER}{tenant}.{role}.{}.{expires_us}", key.unwrap_or_default());
        Ok(format!("{signed}.{}", BASE64.encode(hmac::sign(&secret, signed.as_bytes()))))
    }

    /// For a request that outlasts the check of its API key.
    pub fn check_still_valid(&self, caller: &Caller) -> Result<()> {
        match caller.key().is_none() || secret(&self.0, caller.identity.tenant, 0, caller.key()).is_some() {
            true => Ok(()),
            false => Err(err!(INVALID_AUTHORIZATION_SPECIFICATION, "the API key is no longer valid")),
        }
    }
}
