//! Who makes a change, for the audit log.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Actor {
    /// Tarn itself, as when a restore window ends. Its changes are not in the audit log.
    System,
    Operator,
    /// An API key, by its id.
    Key(String),
    /// A statement in SQL, by the name of the role that logged in.
    Role(String),
    /// A user of the console, by their email address.
    User(String),
}

impl fmt::Display for Actor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::System => formatter.write_str("system"),
            Self::Operator => formatter.write_str("operator"),
            Self::Key(id) => write!(formatter, "key:{id}"),
            Self::Role(name) => write!(formatter, "role:{name}"),
            Self::User(email) => write!(formatter, "user:{email}"),
        }
    }
}
