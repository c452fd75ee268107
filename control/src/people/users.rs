//! Changes what users may do. One who is left with no tenant, and is no operator, is deleted.

use tarn_format::TenantId;
use tarn_platform::control::Actor;

use super::{People, PeopleError, Rank, Record, Result, User};
use crate::ControlService;
use crate::audit::Deed;
use crate::entry::Edits;

impl People {
    /// For a tenant that is being deleted.
    pub fn dismiss_all(&self, tenant: TenantId, edits: &mut Edits) {
        for mut user in self.members(tenant).cloned() {
            user.ranks.remove(&tenant);
            self.store(user, edits);
        }
        let links = self.links.values().filter(|link| link.grant.tenant() == Some(tenant));
        links.for_each(|link| edits.delete(Record::Link(link.clone())));
    }

    fn store(&self, user: User, edits: &mut Edits) {
        if user.is_operator || !user.ranks.is_empty() {
            return edits.put(Record::User(user));
        }
        self.end_sessions(user.id, edits);
        edits.delete(Record::User(user));
    }
}

/// A caller must not give up on a change, or the log could be left ahead of memory.
impl ControlService {
    /// `None` removes the member.
    pub(crate) async fn set_rank(&self, tenant: TenantId, id: u64, rank: Option<Rank>, by: Actor) -> Result<()> {
        let (mut writer, mut edits) = (self.0.writer.lock().await, Edits::default());
        let deed = {
            let people = self.0.people.read();
            let mut user = people.user(id)?;
            let before = user.ranks.remove(&tenant).ok_or(PeopleError::UnknownUser)?;
            let owners = people.members(tenant).filter(|member| member.ranks[&tenant] == Rank::Owner).count();
            if before == Rank::Owner && rank != Some(Rank::Owner) && owners == 1 && by == user.actor() {
                return Err(PeopleError::LastOwner);
            }
            user.ranks.extend(rank.map(|rank| (tenant, rank)));
            let deed = match rank {
                Some(_) => Deed::altering("member.alter", &user.email, vec!["role".into()]),
                None => Some(Deed::new("member.remove", &user.email)),
            };
            people.store(user, &mut edits);
            deed
        };
        self.write_people(&mut writer, edits, Some(tenant), &by, deed).await
    }

    pub(crate) async fn set_operator(&self, id: u64, is_operator: bool, by: Actor) -> Result<User> {
        let (mut writer, mut edits) = (self.0.writer.lock().await, Edits::default());
        let user = User { is_operator, ..self.0.people.read().user(id)? };
        self.0.people.read().store(user.clone(), &mut edits);
        let deed = Deed::altering("user.alter", &user.email, vec!["operator".into()]);
        self.write_people(&mut writer, edits, None, &by, deed).await.map(|()| user)
    }

    /// One who is gone already is no error.
    pub(crate) async fn delete_user(&self, id: u64, by: Actor) -> Result<()> {
        let (mut writer, mut edits) = (self.0.writer.lock().await, Edits::default());
        let Ok(user) = self.0.people.read().user(id) else { return Ok(()) };
        let deed = Deed::new("user.delete", &user.email);
        self.0.people.read().store(User { is_operator: false, ranks: Default::default(), ..user }, &mut edits);
        self.write_people(&mut writer, edits, None, &by, Some(deed)).await
    }
}
