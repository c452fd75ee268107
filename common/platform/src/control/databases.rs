//! A tenant's databases, of which there may be many thousands: a copy, a lookup and a change each take logarithmic time.

use std::ops::Deref;

use imbl::OrdMap;

use super::Database;

/// Reads as a map by OID. Copies share all that they have in common.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Databases {
    by_oid: OrdMap<u32, Database>,
    oids_by_name: OrdMap<String, u32>,
}

impl Deref for Databases {
    type Target = OrdMap<u32, Database>;

    fn deref(&self) -> &Self::Target {
        &self.by_oid
    }
}

impl Databases {
    pub fn named(&self, name: &str) -> Option<&Database> {
        self.by_oid.get(self.oids_by_name.get(name)?)
    }

    /// Replaces the one with the same OID. No other may have the name.
    pub fn insert(&mut self, database: Database) {
        self.remove(database.oid);
        self.oids_by_name.insert(database.name.clone(), database.oid);
        self.by_oid.insert(database.oid, database);
    }

    pub fn remove(&mut self, oid: u32) -> Option<Database> {
        self.by_oid.remove(&oid).inspect(|removed| _ = self.oids_by_name.remove(&removed.name))
    }
}
