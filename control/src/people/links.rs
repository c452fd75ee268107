//! One-time links: an invitation to a tenant or to be an operator, or leave to set a user's password.
//!
//! A link works only for as long as whoever made it could still make it, so removing someone takes their links too.

use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;
use tarn_format::TenantId;
use tarn_platform::Control;
use tarn_platform::control::Actor;

use super::{People, PeopleError, Rank, Record, Result, TokenHash, User, new_token, read_token};
use crate::ControlService;
use crate::audit::Deed;
use crate::entry::Edits;

const HOUR_US: i64 = 3_600_000_000;
/// For each tenant, and for the operators.
const MAX_LINKS: usize = 100;
const MAX_MEMBERS: usize = 1000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Link {
    pub id: u64,
    hash: TokenHash,
    pub grant: Grant,
    /// Says whom it is for.
    pub note: String,
    inviter: Inviter,
    pub created_us: i64,
    pub expires_us: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Grant {
    Member(TenantId, Rank),
    Operator,
    Password(u64),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Inviter {
    /// A start that found no operator.
    Start,
    OperatorToken,
    Key(String),
    User(u64),
}

impl Grant {
    pub fn tenant(self) -> Option<TenantId> {
        if let Self::Member(tenant, _) = self { Some(tenant) } else { None }
    }
}

impl Link {
    fn issue(grant: Grant, note: String, inviter: Inviter, now_us: i64) -> (Self, String) {
        let hours = match (&inviter, grant) {
            // It is printed, and so may be in logs.
            (Inviter::Start, _) => 1,
            (_, Grant::Password(_)) => 24,
            _ => 7 * 24,
        };
        let id = rand::random();
        let (token, hash) = new_token(id);
        (Self { id, hash, grant, note, inviter, created_us: now_us, expires_us: now_us + hours * HOUR_US }, token)
    }

    pub fn name(&self) -> String {
        format!("{:016x}", self.id)
    }
}

impl People {
    fn has_operator(&self) -> bool {
        self.users.values().any(|user| user.is_operator)
    }
}

/// A caller must not give up on a change, or the log could be left ahead of memory.
impl ControlService {
    /// The token of a link that makes the first operator, unless there is one. It is not stored, so it ends with this
    /// process.
    pub fn first_link(&self) -> Option<String> {
        let mut people = self.0.people.write();
        (!people.has_operator()).then(|| {
            let (link, token) = Link::issue(Grant::Operator, String::new(), Inviter::Start, self.0.clock.wall_us());
            people.put(Record::Link(link));
            token
        })
    }

    pub(crate) fn link(&self, token: &str) -> Result<Link> {
        let (people, (id, hash)) = (self.0.people.read(), read_token(token).ok_or(PeopleError::DeadLink)?);
        let link = people.links.get(&id).filter(|link| link.hash.ct_eq(&hash).into() && self.works(&people, link));
        link.cloned().ok_or(PeopleError::DeadLink)
    }

    /// Those of a tenant, or those of none, that still work.
    pub(crate) fn links(&self, tenant: Option<TenantId>) -> Vec<Link> {
        let people = self.0.people.read();
        let links = people.links.values().filter(|link| link.grant.tenant() == tenant && self.works(&people, link));
        links.cloned().collect()
    }

    fn works(&self, people: &People, link: &Link) -> bool {
        let (now_us, tenant) = (self.0.clock.wall_us(), link.grant.tenant());
        let may_invite = |user: &User| user.is_operator || tenant.and_then(|id| user.rank_in(id)) == Some(Rank::Owner);
        let is_backed = match &link.inviter {
            Inviter::Start => !people.has_operator(),
            Inviter::OperatorToken => true,
            Inviter::Key(id) => tenant.and_then(|tenant| self.tenant(tenant)).is_some_and(|tenant| {
                tenant.keys.get(id).is_some_and(|key| key.expires_us.is_none_or(|expires_us| now_us < expires_us))
            }),
            Inviter::User(id) => people.users.get(id).is_some_and(may_invite),
        };
        is_backed && now_us < link.expires_us
    }

    pub(crate) async fn create_link(
        &self,
        grant: Grant,
        note: String,
        (inviter, by): (Inviter, Actor),
    ) -> Result<(Link, String)> {
        let (mut writer, mut edits) = (self.0.writer.lock().await, Edits::default());
        if self.links(grant.tenant()).len() >= MAX_LINKS {
            return Err(PeopleError::Limit(format!("at most {MAX_LINKS} invitations can be open")));
        }
        let (link, token) = Link::issue(grant, note, inviter, self.0.clock.wall_us());
        let deed = {
            let people = self.0.people.read();
            let dead = people.links.values().filter(|link| !self.works(&people, link));
            dead.for_each(|link| edits.delete(Record::Link(link.clone())));
            match grant {
                Grant::Password(id) => Deed::new("user.reset", &people.user(id)?.email),
                _ => Deed::new("invitation.create", &link.name()),
            }
        };
        edits.put(Record::Link(link.clone()));
        self.write_people(&mut writer, edits, grant.tenant(), &by, Some(deed)).await.map(|()| (link, token))
    }

    /// One that is gone already, or is not that tenant's, is no error.
    pub(crate) async fn withdraw_link(&self, tenant: Option<TenantId>, id: u64, by: Actor) -> Result<()> {
        let (mut writer, mut edits) = (self.0.writer.lock().await, Edits::default());
        let link = self.0.people.read().links.get(&id).filter(|link| link.grant.tenant() == tenant).cloned();
        let Some(link) = link else { return Ok(()) };
        let deed = Deed::new("invitation.withdraw", &link.name());
        edits.delete(Record::Link(link));
        self.write_people(&mut writer, edits, tenant, &by, Some(deed)).await
    }

    /// Uses the link up, and returns the token of a session. `password` is a hash: that of an existing user who has
    /// proved it, or else a new one.
    pub(crate) async fn accept_link(&self, token: &str, email: String, password: String) -> Result<String> {
        let (mut writer, mut edits) = (self.0.writer.lock().await, Edits::default());
        let (link, now_us) = (self.link(token)?, self.0.clock.wall_us());
        let (user, deed, session) = {
            let people = self.0.people.read();
            let mut user = match (link.grant, people.with_email(&email)) {
                (Grant::Password(id), _) => User { password, ..people.user(id)? },
                (_, Some(known)) if known.password == password => known.clone(),
                (_, Some(_)) => return Err(PeopleError::Stale),
                (_, None) => {
                    let (id, ranks) = (rand::random(), Default::default());
                    User { id, email, password, is_operator: false, ranks, created_us: now_us }
                }
            };
            let deed = match link.grant {
                Grant::Member(tenant, _) if people.members(tenant).count() >= MAX_MEMBERS => {
                    return Err(PeopleError::Limit(format!("a tenant has at most {MAX_MEMBERS} members")));
                }
                Grant::Member(tenant, rank) => {
                    user.ranks.entry(tenant).and_modify(|held| *held = rank.max(*held)).or_insert(rank);
                    Some(Deed::new("member.add", &user.email))
                }
                Grant::Operator => {
                    user.is_operator = true;
                    Deed::altering("user.alter", &user.email, vec!["operator".into()])
                }
                Grant::Password(id) => {
                    people.end_sessions(id, &mut edits);
                    Deed::altering("user.alter", &user.email, vec!["password".into()])
                }
            };
            let session = people.begin_session(user.id, now_us, &mut edits);
            (user, deed, session)
        };
        let (by, tenant) = (user.actor(), link.grant.tenant());
        edits.put(Record::User(user));
        edits.delete(Record::Link(link));
        self.write_people(&mut writer, edits, tenant, &by, deed).await.map(|()| session)
    }
}
