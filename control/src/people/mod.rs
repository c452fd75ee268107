//! The people who sign in: users, their sessions, and the one-time links that make or admit them.
//!
//! They are entries of control's stream that no other service is told of. Tarn sends no mail, so an address is only a
//! name: a link admits whoever holds it, and having an address proves nothing. Of a session's or a link's token only the
//! SHA-256 is kept.

mod links;
mod password;
mod sessions;
mod users;

use std::collections::{BTreeMap, HashMap};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tarn_format::TenantId;
use tarn_platform::control::{Actor, ControlError, Tenant};

pub(crate) use self::links::{Grant, Inviter, Link};
pub(crate) use self::password::Passwords;
pub(crate) use self::sessions::{SESSION_SECONDS, Session};
use crate::audit::Deed;
use crate::entry::{Edits, Entry};
use crate::{ControlService, Writer};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct User {
    pub id: u64,
    /// In lower case.
    pub email: String,
    /// An Argon2id hash in the PHC format.
    pub password: String,
    pub is_operator: bool,
    pub ranks: BTreeMap<TenantId, Rank>,
    pub created_us: i64,
}

/// A `viewer` only reads. A `developer` also changes data, databases and roles. An `owner` also manages members and API
/// keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Rank {
    Viewer,
    Developer,
    Owner,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Record {
    User(User),
    Session(Session),
    Link(Link),
}

type TokenHash = [u8; 32];

#[derive(Default)]
pub(crate) struct People {
    pub users: HashMap<u64, User>,
    ids_by_email: HashMap<String, u64>,
    /// By user.
    sessions: BTreeMap<(u64, TokenHash), Session>,
    pub links: HashMap<u64, Link>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum PeopleError {
    #[error("there is no such user")]
    UnknownUser,
    #[error("the link has been used, has been withdrawn or has expired")]
    DeadLink,
    /// Between the check of a password and the change that relied on it.
    #[error("the user has just been changed, so try again")]
    Stale,
    #[error("a tenant's last owner cannot leave it or step down")]
    LastOwner,
    #[error("{0}")]
    Limit(String),
    #[error(transparent)]
    Control(#[from] ControlError),
}

type Result<T> = std::result::Result<T, PeopleError>;

impl User {
    /// An operator owns every tenant.
    pub fn rank_in(&self, tenant: TenantId) -> Option<Rank> {
        if self.is_operator { Some(Rank::Owner) } else { self.ranks.get(&tenant).copied() }
    }

    pub fn actor(&self) -> Actor {
        Actor::User(self.email.clone())
    }
}

impl Record {
    /// Its place among the entries: a kind, an id and what follows them.
    pub fn key(&self) -> (u8, u64, &[u8]) {
        match self {
            Self::User(user) => (b'w', user.id, &[]),
            Self::Session(session) => (b's', session.user, &session.hash),
            Self::Link(link) => (b'l', link.id, &[]),
        }
    }
}

impl People {
    pub fn with_email(&self, email: &str) -> Option<&User> {
        self.users.get(self.ids_by_email.get(email)?)
    }

    pub fn members(&self, tenant: TenantId) -> impl Iterator<Item = &User> {
        self.users.values().filter(move |user| user.ranks.contains_key(&tenant))
    }

    pub fn put(&mut self, record: Record) {
        match record {
            Record::User(user) => {
                self.ids_by_email.insert(user.email.clone(), user.id);
                self.users.insert(user.id, user);
            }
            Record::Session(session) => drop(self.sessions.insert((session.user, session.hash), session)),
            Record::Link(link) => drop(self.links.insert(link.id, link)),
        }
    }

    pub fn delete(&mut self, record: Record) {
        match record {
            Record::User(user) => drop((self.ids_by_email.remove(&user.email), self.users.remove(&user.id))),
            Record::Session(session) => drop(self.sessions.remove(&(session.user, session.hash))),
            Record::Link(link) => drop(self.links.remove(&link.id)),
        }
    }

    fn user(&self, id: u64) -> Result<User> {
        self.users.get(&id).cloned().ok_or(PeopleError::UnknownUser)
    }
}

impl Edits {
    fn put(&mut self, record: Record) {
        self.puts.push(Entry::People(record));
    }

    fn delete(&mut self, record: Record) {
        self.deletes.push(Entry::People(record));
    }
}

impl ControlService {
    /// What is in no tenant is audited as of one with no name. The caller must not give up on it.
    async fn write_people(
        &self,
        writer: &mut Writer,
        edits: Edits,
        tenant: Option<TenantId>,
        by: &Actor,
        deed: Option<Deed>,
    ) -> Result<()> {
        let tenant = tenant.map_or_else(|| Ok(Tenant::default()), |id| self.0.tenants.read().copy(id))?;
        Ok(self.0.write_audited(writer, edits, &tenant, by, deed.into_iter().collect()).await?)
    }
}

/// A token that says where to look for its hash.
fn new_token(id: u64) -> (String, TokenHash) {
    let token = format!("{id:016x}{:032x}{:032x}", rand::random::<u128>(), rand::random::<u128>());
    let hash = Sha256::digest(&token).into();
    (token, hash)
}

fn read_token(token: &str) -> Option<(u64, TokenHash)> {
    Some((u64::from_str_radix(token.get(..16)?, 16).ok()?, Sha256::digest(token).into()))
}
