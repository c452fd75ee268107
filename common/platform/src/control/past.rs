//! Which stream held a database at a given moment.
//!
//! Nothing is ever rolled back in place. A restore gives the database a new stream that branches from the past, and a
//! drop takes away only its name. Either way the old stream stays, sealed, until the restore window has passed it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tarn_format::DatabaseId;

use super::{ControlError, Database, Tenant};

pub const DEFAULT_RESTORE_WINDOW_SECONDS: u32 = 7 * 86_400;
pub const MAX_RESTORE_WINDOW_SECONDS: u32 = 366 * 86_400;

/// A stream that was a database until that was restored or dropped.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Former {
    /// As it was then, but for its window, which follows the database's.
    pub database: Database,
    /// In microseconds since 1970. The control service sets it.
    pub until_us: i64,
}

/// What a branch or a restore starts from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Source {
    /// As it is now, or was when it was dropped. Its owner decides who may copy it.
    pub database: Database,
    pub stream: DatabaseId,
    /// In microseconds since 1970. `None` is the stream's last commit.
    pub at_us: Option<i64>,
}

/// How far back a database reaches.
pub struct History<'a> {
    pub database: &'a Database,
    pub from_us: i64,
    pub dropped_us: Option<i64>,
}

impl Former {
    pub fn has_expired(&self, now_us: i64) -> bool {
        self.until_us <= self.database.window_start_us(now_us)
    }
}

impl Source {
    fn latest(database: &Database) -> Self {
        Self { database: database.clone(), stream: database.id, at_us: None }
    }
}

impl Database {
    /// The entry for a branch, which is no more open to other roles than its parent.
    pub fn branch(&self, name: &str, owner: u32) -> Self {
        let (settings, grants) = (self.settings.clone(), self.grants.clone());
        let Self { quota, restore_window_seconds, .. } = *self;
        let mut branch = Self { settings, quota, grants, restore_window_seconds, ..Self::new(name, self.owner) };
        branch.hand_over(owner);
        branch.paused()
    }

    /// The new owner also gets the old one's grants.
    pub fn hand_over(&mut self, owner: u32) {
        let roles = self.grants.iter_mut().flatten().flat_map(|grant| [&mut grant.grantee, &mut grant.grantor]);
        roles.filter(|role| **role == self.owner).for_each(|role| *role = owner);
        self.owner = owner;
    }

    fn window_start_us(&self, now_us: i64) -> i64 {
        now_us - i64::from(self.restore_window_seconds) * 1_000_000
    }
}

impl Tenant {
    /// The database that has a name, as it is now. With a time, it may also be one that was dropped under that name.
    pub fn source(&self, name: &str, at_us: Option<i64>, now_us: i64) -> Result<Source, ControlError> {
        let (live, unknown) = (self.database_named(name), || ControlError::UnknownDatabaseName(name.to_owned()));
        let Some(at) = at_us else { return live.map(Source::latest).ok_or_else(unknown) };
        let dropped = self.dropped_sources(name, now_us);
        let mut candidates = live.into_iter().chain(dropped.iter().map(|source| &source.database)).peekable();
        candidates.peek().ok_or_else(unknown)?;
        let found = candidates.find_map(|database| {
            let mut formers = self.formers.values().filter(|former| former.database.oid == database.oid);
            let former = formers.find(|former| (former.database.since_us..=former.until_us).contains(&at));
            let current = live.filter(|live| live.oid == database.oid && at >= live.since_us);
            let stream = former.map(|former| &former.database).or(current)?.id;
            let is_in_window = (database.window_start_us(now_us)..=now_us).contains(&at);
            is_in_window.then(|| Source { database: database.clone(), stream, at_us })
        });
        found.ok_or_else(|| ControlError::OutsideWindow(name.to_owned()))
    }

    /// Whether a source's stream has been neither purged nor passed by its window since.
    pub fn has_stream(&self, oid: u32, stream: DatabaseId) -> bool {
        self.databases.get(&oid).is_some_and(|database| database.id == stream) || self.formers.contains_key(&stream)
    }

    /// What resetting a branch starts from.
    pub fn parent_source(&self, branch: &Database) -> Result<Source, ControlError> {
        let parent = branch.parent.and_then(|oid| self.databases.get(&oid));
        parent.map(Source::latest).ok_or_else(|| ControlError::NoParent(branch.name.clone()))
    }

    /// The databases that were dropped under a name and can be brought back, in the order in which they were dropped.
    pub fn dropped_sources(&self, name: &str, now_us: i64) -> Vec<Source> {
        let mut dropped = self.dropped(now_us);
        dropped.retain(|former| former.database.name == name);
        dropped.into_iter().map(|former| Source::latest(&former.database)).collect()
    }

    /// How far back one live database reaches.
    pub fn restorable_from_us(&self, database: &Database, now_us: i64) -> i64 {
        let first = self.formers.values().map(|former| &former.database).find(|former| former.oid == database.oid);
        first.unwrap_or(database).since_us.max(database.window_start_us(now_us))
    }

    /// The live databases, and then the dropped ones.
    pub fn histories(&self, now_us: i64) -> Vec<History<'_>> {
        let mut first_us = BTreeMap::new();
        for Former { database, .. } in self.formers.values() {
            first_us.entry(database.oid).or_insert(database.since_us);
        }
        let dropped = self.dropped(now_us).into_iter().map(|former| (&former.database, Some(former.until_us)));
        let all = self.databases.values().map(|database| (database, None)).chain(dropped);
        let histories = all.map(|(database, dropped_us)| {
            let since_us = first_us.get(&database.oid).copied().unwrap_or(database.since_us);
            History { database, from_us: since_us.max(database.window_start_us(now_us)), dropped_us }
        });
        histories.collect()
    }

    /// The last stream of each.
    fn dropped(&self, now_us: i64) -> Vec<&Former> {
        let last: BTreeMap<_, _> = self.formers.values().map(|former| (former.database.oid, former)).collect();
        let is_dropped = |former: &&Former| !self.databases.contains_key(&former.database.oid);
        let mut dropped: Vec<_> = last.into_values().filter(is_dropped).filter(|it| !it.has_expired(now_us)).collect();
        dropped.sort_by_key(|former| former.until_us);
        dropped
    }

    /// Keeps the stream of a database that is being dropped, or is getting another.
    pub fn retire(&mut self, database: Database) {
        self.formers.insert(database.id, Former { database, until_us: 0 });
    }

    pub(super) fn set_formers_window(&mut self, oid: u32, seconds: u32) {
        for mut former in self.formers.clone().values().filter(|former| former.database.oid == oid).cloned() {
            former.database.restore_window_seconds = seconds;
            self.formers.insert(former.database.id, former);
        }
    }
}
