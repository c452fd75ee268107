//! The role that a user name means, and the check of a password that arrives in clear.
//!
//! Such a check costs a key derivation. It runs on a thread of its own, a few at a time, and a success is remembered
//! together with the verifier, so that changing the password forgets it.

use std::net::IpAddr;
use std::sync::Arc;

use aws_lc_rs::hmac;
use subtle::ConstantTimeEq;
use tarn_format::TenantId;
use tarn_platform::control::{DEFAULT_TENANT, ScramVerifier};
use tarn_types::{Oid, Result, err};
use tokio::sync::Semaphore;

use crate::Shared;
use crate::pgwire::{mock_verifier, truncate};

const REMEMBERED_PASSWORDS: usize = 20_000;
/// A tenant can store a verifier of any cost, and here it is the server that would pay.
const MAX_ITERATIONS: u32 = 100_000;

pub(crate) struct Account<'a> {
    user: &'a str,
    pub role_name: &'a str,
    tenant_name: &'a str,
    role: Option<(TenantId, Oid)>,
    /// One that no password matches, if the role cannot log in with any.
    pub verifier: ScramVerifier,
}

pub(crate) struct Passwords {
    key: hmac::Key,
    proven: quick_cache::sync::Cache<Vec<u8>, ()>,
    turns: Arc<Semaphore>,
}

impl Passwords {
    pub fn new(cores: usize) -> Self {
        Self {
            key: hmac::Key::new(hmac::HMAC_SHA256, &rand::random::<[u8; 32]>()),
            proven: quick_cache::sync::Cache::new(REMEMBERED_PASSWORDS),
            turns: Arc::new(Semaphore::new((cores / 2).max(1))),
        }
    }

    async fn matches(&self, verifier: &ScramVerifier, password: &str) -> bool {
        let fingerprint = hmac::sign(&self.key, format!("{verifier}\0{password}").as_bytes()).as_ref().to_vec();
        let is_remembered = || self.proven.get(&fingerprint).is_some();
        if is_remembered() {
            return true;
        }
        let turn = self.turns.clone().acquire_owned().await;
        // A pool's first requests come together, and the first to get a turn answers for all.
        if is_remembered() {
            return true;
        }
        let (stored, password) = (verifier.clone(), password.to_owned());
        let derivation = tokio::task::spawn_blocking(move || {
            let iterations = stored.iterations.min(MAX_ITERATIONS.try_into().expect("it is not zero"));
            let derived = ScramVerifier::derive(&password, &stored.salt, iterations);
            (bool::from(derived.stored_key.ct_eq(&stored.stored_key)), turn)
        });
        let Ok((true, _turn)) = derivation.await else { return false };
        self.proven.insert(fingerprint, ());
        true
    }
}

/// The last dot parts the role from the tenant.
pub(crate) fn split_user(user: &str) -> (&str, &str) {
    user.rsplit_once('.').unwrap_or((user, DEFAULT_TENANT))
}

impl<'a> Account<'a> {
    pub fn find(shared: &Shared, user: &'a str) -> Self {
        let (role_name, tenant_name) = split_user(user);
        let (role_name, tenant) = (truncate(role_name), shared.node.control().tenant_named(tenant_name));
        let role = tenant.as_ref().and_then(|tenant| tenant.role_named(role_name));
        let role =
            role.filter(|role| role.valid_until_us.is_none_or(|until_us| shared.node.clock().wall_us() < until_us));
        let verifier = role.and_then(|role| ScramVerifier::parse(role.password.as_deref()?));
        Self {
            user,
            role_name,
            tenant_name,
            role: tenant.as_ref().zip(role).map(|(tenant, role)| (tenant.id, role.oid)),
            verifier: verifier.unwrap_or_else(|| mock_verifier(user, &shared.mock_salt_secret)),
        }
    }

    pub async fn has_password(&self, shared: &Shared, password: &str) -> bool {
        shared.passwords.matches(&self.verifier, password).await
    }

    /// The tenant and the role. A role that does not exist is refused in the same words as a wrong password.
    pub async fn admit(&self, shared: &Shared, from: IpAddr, is_proven: bool) -> Result<(TenantId, Oid)> {
        // However the client spelled it.
        let user = format!("{}.{}", self.role_name, truncate(self.tenant_name));
        let delay = shared.throttle.delay(from, user, is_proven, shared.node.clock().monotonic());
        let delay = delay.ok_or_else(|| {
            err!(CONFIGURATION_LIMIT_EXCEEDED, "too many failed logins for this user from this address")
                .hint("Try again in a few seconds.")
        })?;
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        let refusal = || err!(INVALID_PASSWORD, "password authentication failed for user \"{}\"", self.user);
        self.role.filter(|_| is_proven).ok_or_else(refusal)
    }
}
