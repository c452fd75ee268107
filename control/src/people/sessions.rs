//! Signing in and out.

use serde::{Deserialize, Serialize};
use tarn_platform::control::Actor;

use super::{People, PeopleError, Record, Result, TokenHash, User, new_token, read_token};
use crate::ControlService;
use crate::audit::Deed;
use crate::entry::Edits;

pub(crate) const SESSION_SECONDS: i64 = 14 * 86_400;
/// One more ends the oldest.
const MAX_SESSIONS: usize = 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Session {
    pub(super) user: u64,
    pub(super) hash: TokenHash,
    expires_us: i64,
}

impl People {
    pub fn signed_in(&self, token: &str, now_us: i64) -> Option<&User> {
        let session = self.sessions.get(&read_token(token)?).filter(|session| now_us < session.expires_us)?;
        self.users.get(&session.user)
    }

    /// Returns its token.
    pub(super) fn begin_session(&self, user: u64, now_us: i64, edits: &mut Edits) -> String {
        let mut others: Vec<_> = self.sessions_of(user).collect();
        others.sort_by_key(|session| -session.expires_us);
        others.into_iter().skip(MAX_SESSIONS - 1).for_each(|session| edits.delete(Record::Session(session.clone())));
        let (token, hash) = new_token(user);
        edits.put(Record::Session(Session { user, hash, expires_us: now_us + SESSION_SECONDS * 1_000_000 }));
        token
    }

    /// And withdraws the links that would set their password.
    pub(super) fn end_sessions(&self, user: u64, edits: &mut Edits) {
        self.sessions_of(user).for_each(|session| edits.delete(Record::Session(session.clone())));
        let resets = self.links.values().filter(|link| link.grant == super::Grant::Password(user));
        resets.for_each(|link| edits.delete(Record::Link(link.clone())));
    }

    /// The user as they are now, if their password is still the one that was checked.
    pub(super) fn still(&self, checked: &User) -> Result<User> {
        self.user(checked.id).ok().filter(|user| user.password == checked.password).ok_or(PeopleError::Stale)
    }

    fn sessions_of(&self, user: u64) -> impl Iterator<Item = &Session> {
        self.sessions.range((user, [0; 32])..=(user, [u8::MAX; 32])).map(|(_, session)| session)
    }
}

impl ControlService {
    /// For a user whose password has been checked. Returns the session's token.
    pub(crate) async fn sign_in(&self, checked: &User) -> Result<String> {
        let (mut writer, mut edits) = (self.0.writer.lock().await, Edits::default());
        let user = self.0.people.read().still(checked)?;
        let token = self.0.people.read().begin_session(user.id, self.0.clock.wall_us(), &mut edits);
        self.write_people(&mut writer, edits, None, &Actor::System, None).await.map(|()| token)
    }

    pub(crate) async fn sign_out(&self, token: &str) -> Result<()> {
        let (mut writer, mut edits) = (self.0.writer.lock().await, Edits::default());
        let session = read_token(token).and_then(|key| self.0.people.read().sessions.get(&key).cloned());
        let Some(session) = session else { return Ok(()) };
        edits.delete(Record::Session(session));
        self.write_people(&mut writer, edits, None, &Actor::System, None).await
    }

    /// Ends all the user's sessions, and returns the token of a new one.
    pub(crate) async fn change_password(&self, checked: &User, password: String) -> Result<String> {
        let (mut writer, mut edits) = (self.0.writer.lock().await, Edits::default());
        let user = self.0.people.read().still(checked)?;
        self.0.people.read().end_sessions(user.id, &mut edits);
        let token = self.0.people.read().begin_session(user.id, self.0.clock.wall_us(), &mut edits);
        let (by, deed) = (user.actor(), Deed::altering("user.alter", &user.email, vec!["password".into()]));
        edits.put(Record::User(User { password, ..user }));
        self.write_people(&mut writer, edits, None, &by, deed).await.map(|()| token)
    }
}
