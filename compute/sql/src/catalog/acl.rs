//! Who may do what with an object.

use serde::{Deserialize, Serialize};
use tarn_types::Oid;

use super::Header;

/// The grantee that stands for every role.
pub const PUBLIC: Oid = 0;

/// `None` until the first GRANT or REVOKE, which means the defaults for the kind of object.
pub type Acl = Option<Vec<Grant>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub grantee: Oid,
    pub grantor: Oid,
    pub privileges: Privileges,
    /// Those of `privileges` that the grantee may pass on.
    pub grantable: Privileges,
}

impl Grant {
    /// A list has one entry for each grantee and grantor.
    pub fn merge_into(self, grants: &mut Vec<Grant>) {
        match grants.iter_mut().find(|old| (old.grantee, old.grantor) == (self.grantee, self.grantor)) {
            Some(old) => {
                (old.privileges, old.grantable) = (old.privileges | self.privileges, old.grantable | self.grantable)
            }
            None if self.privileges != Privileges::NONE => grants.push(self),
            None => {}
        }
    }
}

/// A set of privileges.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Privileges(pub u32);

impl Privileges {
    pub const NONE: Self = Self(0);
    pub const INSERT: Self = Self(1);
    pub const SELECT: Self = Self(1 << 1);
    pub const UPDATE: Self = Self(1 << 2);
    pub const DELETE: Self = Self(1 << 3);
    pub const TRUNCATE: Self = Self(1 << 4);
    pub const REFERENCES: Self = Self(1 << 5);
    pub const TRIGGER: Self = Self(1 << 6);
    pub const EXECUTE: Self = Self(1 << 7);
    pub const USAGE: Self = Self(1 << 8);
    pub const CREATE: Self = Self(1 << 9);
    pub const TEMPORARY: Self = Self(1 << 10);
    pub const CONNECT: Self = Self(1 << 11);
    pub const MAINTAIN: Self = Self(1 << 14);

    /// Each privilege with its keyword and its letter in an `aclitem`, in the order that the letters print.
    pub const NAMES: [(Self, &str, char); 13] = [
        (Self::INSERT, "INSERT", 'a'),
        (Self::SELECT, "SELECT", 'r'),
        (Self::UPDATE, "UPDATE", 'w'),
        (Self::DELETE, "DELETE", 'd'),
        (Self::TRUNCATE, "TRUNCATE", 'D'),
        (Self::REFERENCES, "REFERENCES", 'x'),
        (Self::TRIGGER, "TRIGGER", 't'),
        (Self::EXECUTE, "EXECUTE", 'X'),
        (Self::USAGE, "USAGE", 'U'),
        (Self::CREATE, "CREATE", 'C'),
        (Self::TEMPORARY, "TEMPORARY", 'T'),
        (Self::CONNECT, "CONNECT", 'c'),
        (Self::MAINTAIN, "MAINTAIN", 'm'),
    ];

    pub fn named(keyword: &str) -> Option<Self> {
        let keyword = if keyword.eq_ignore_ascii_case("TEMP") { "TEMPORARY" } else { keyword };
        Self::NAMES.iter().find(|known| known.1.eq_ignore_ascii_case(keyword)).map(|known| known.0)
    }

    pub fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    pub fn intersects(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    #[must_use]
    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

impl std::ops::BitOr for Privileges {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl std::ops::BitAnd for Privileges {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

/// The kinds of object that differ in which privileges they have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Securable {
    Table,
    Column,
    Sequence,
    Routine,
    Type,
    Schema,
    Database,
}

impl Securable {
    pub fn all_privileges(self) -> Privileges {
        use Privileges as P;
        let column = P::INSERT | P::SELECT | P::UPDATE | P::REFERENCES;
        match self {
            Self::Table => column | P::DELETE | P::TRUNCATE | P::TRIGGER | P::MAINTAIN,
            Self::Column => column,
            Self::Sequence => P::SELECT | P::UPDATE | P::USAGE,
            Self::Routine => P::EXECUTE,
            Self::Type => P::USAGE,
            Self::Schema => P::USAGE | P::CREATE,
            Self::Database => P::CREATE | P::TEMPORARY | P::CONNECT,
        }
    }

    /// The grants that an object has before anyone changes them.
    pub fn default_grants(self, owner: Oid) -> Vec<Grant> {
        let public = match self {
            Self::Column => return Vec::new(),
            Self::Routine | Self::Type => self.all_privileges(),
            Self::Database => Privileges::TEMPORARY | Privileges::CONNECT,
            Self::Table | Self::Sequence | Self::Schema => Privileges::NONE,
        };
        [(PUBLIC, public), (owner, self.all_privileges())]
            .into_iter()
            .filter(|(_, privileges)| *privileges != Privileges::NONE)
            .map(|(grantee, privileges)| Grant { grantee, grantor: owner, privileges, grantable: Privileges::NONE })
            .collect()
    }
}

/// `ALTER DEFAULT PRIVILEGES` for what the header's owner creates in its schema, or anywhere if that is zero.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DefaultGrants {
    pub header: Header,
    pub on: Securable,
}
