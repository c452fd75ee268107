//! The credentials of a request: a role's password, an API key, a signed URL, or a pass from control.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{HeaderMap, header};
use tarn_exec::session::Login;
use tarn_format::TenantId;
use tarn_http::{ApiError, Describe, MAX_NAME_BYTES, Operation, Pass, Peer, authorization, basic_credentials};
use tarn_platform::control::{Actor, ApiKey, FIRST_ROLE_OID, KeyScope};
use tarn_types::{Oid, Result, bail, err};

use super::signature::Signature;
use super::sql_error;
use crate::Shared;
use crate::account::Account;

const DEFAULT_DATABASE: &str = "postgres";

/// A client that has proved who it is.
#[derive(Clone)]
pub struct Caller {
    pub(super) identity: Identity,
    /// The only database that its key may open.
    only_database: Option<String>,
    addresses: (SocketAddr, SocketAddr),
}

#[derive(Clone, PartialEq, Eq)]
pub(super) struct Identity {
    pub tenant: TenantId,
    pub role: Oid,
    /// The id of the API key, if it came with one.
    pub key: Option<String>,
    /// Who its pass names, if it came with one.
    actor: Option<Actor>,
}

impl Caller {
    pub(super) async fn with_password(shared: &Shared, parts: &Parts, user: &str, password: &str) -> Result<Self> {
        let account = Account::find(shared, user);
        let is_proven = account.has_password(shared, password).await;
        let (tenant, role) = account.admit(shared, addresses(parts).0.ip(), is_proven).await?;
        let identity = Identity { tenant, role, key: None, actor: None };
        Ok(Self { identity, only_database: None, addresses: addresses(parts) })
    }

    fn with_pass(parts: &Parts, Pass { tenant, actor, may_write }: Pass) -> Self {
        let role = if may_write { FIRST_ROLE_OID } else { Login::VIEWER };
        let identity = Identity { tenant, role, key: None, actor: Some(actor) };
        Self { identity, only_database: None, addresses: addresses(parts) }
    }

    pub(super) fn with_key(shared: &Shared, parts: &Parts, token: &str) -> Result<Self> {
        let Some((tenant, key)) = ApiKey::find(shared.node.control(), token, shared.node.clock().wall_us()) else {
            return Err(err!(INVALID_AUTHORIZATION_SPECIFICATION, "the API key is not valid")
                .hint("SQL needs a tenant's API key or a role's password. The operator's token does not run it."));
        };
        let (role, database) = match key.scope {
            KeyScope::Admin => (FIRST_ROLE_OID, None),
            KeyScope::Sql { role, database } => (role, database),
            KeyScope::Read => bail!(INSUFFICIENT_PRIVILEGE, "the API key's scope does not allow SQL"),
        };
        let dropped = || err!(INVALID_AUTHORIZATION_SPECIFICATION, "the API key's database was dropped");
        let only_database = database.map(|oid| tenant.databases.get(&oid).ok_or_else(dropped)).transpose()?;
        Ok(Self {
            identity: Identity { tenant: tenant.id, role, key: Some(key.id), actor: None },
            only_database: only_database.map(|database| database.name.clone()),
            addresses: addresses(parts),
        })
    }

    /// The URL has settled which database it opens.
    fn with_signature(shared: &Shared, parts: &Parts, signature: &Signature) -> Result<Self> {
        let (tenant, role, key) = signature.verify(shared, &parts.method)?;
        let identity = Identity { tenant, role, key, actor: None };
        Ok(Self { identity, only_database: None, addresses: addresses(parts) })
    }

    pub(crate) async fn of(shared: &Shared, parts: &Parts) -> Result<Self, ApiError> {
        if let Some(pass) = parts.extensions.get::<Peer>().and_then(|peer| peer.pass.clone()) {
            return Ok(Self::with_pass(parts, pass));
        }
        if let Some(signature) = Signature::of(&parts.uri) {
            return Self::with_signature(shared, parts, &signature).map_err(sql_error);
        }
        if let Some(token) = token(&parts.headers) {
            return Self::with_key(shared, parts, token).map_err(sql_error);
        }
        let Some((user, password)) = basic_credentials(&parts.headers) else {
            return Err(ApiError::unauthorized("this needs a role's password or an API key")
                .hint("Use Basic authentication as role.tenant, or send Authorization: Bearer KEY."));
        };
        Self::with_password(shared, parts, &user, &password).await.map_err(sql_error)
    }

    /// The id of its API key.
    pub fn key(&self) -> Option<&str> {
        self.identity.key.as_deref()
    }

    pub fn login(&self, database: Option<String>) -> Result<Login> {
        let database = database.or(self.only_database.clone()).unwrap_or_else(|| DEFAULT_DATABASE.to_owned());
        if database.len() > MAX_NAME_BYTES {
            bail!(NAME_TOO_LONG, "the database's name is longer than {MAX_NAME_BYTES} bytes");
        }
        if let Some(only) = self.only_database.as_ref().filter(|only| **only != database) {
            bail!(INSUFFICIENT_PRIVILEGE, "the API key is only for database \"{only}\"");
        }
        Ok(Login {
            tenant: self.identity.tenant,
            role: self.identity.role,
            actor: self.identity.actor.clone(),
            database,
            settings: Vec::new(),
            addresses: Some(self.addresses),
            cancel_key: rand::random::<[u8; 4]>().to_vec(),
        })
    }
}

/// A browser cannot give a WebSocket headers, so it offers the key as a subprotocol.
pub(super) fn token(headers: &HeaderMap) -> Option<&str> {
    let offered = || headers.get(header::SEC_WEBSOCKET_PROTOCOL)?.to_str().ok();
    let in_offer = || offered()?.split(',').map(str::trim).find(|protocol| protocol.starts_with("tarn_"));
    authorization(headers, "Bearer").or_else(in_offer)
}

fn addresses(parts: &Parts) -> (SocketAddr, SocketAddr) {
    parts.extensions.get::<Peer>().expect("the listener adds it to every request").addresses
}

impl FromRequestParts<Arc<Shared>> for Caller {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, shared: &Arc<Shared>) -> Result<Self, ApiError> {
        Self::of(shared, parts).await
    }
}

impl Describe for Caller {
    fn describe(operation: &mut Operation) {
        operation.security(&["password", "token"], "Needs a role's password, or an API key of scope `admin` or `sql`.");
    }
}
