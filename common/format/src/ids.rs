//! The numbers that name things, each a type of its own so that none can be mistaken for another.

use std::fmt;

use serde::{Deserialize, Serialize};

macro_rules! number {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub u64);

        impl $name {
            pub const fn next(self) -> Self {
                Self(self.0 + 1)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(formatter)
            }
        }
    };
}

number! {
    /// A position in one database's log. Records are numbered 1, 2, 3, … without gaps; 0 is the empty database.
    Lsn
}
number! {
    /// Names a database, and its stream in the log, across all tenants. Never reused.
    DatabaseId
}
number! {
    /// Names a tenant. Never reused.
    TenantId
}
number! {
    /// Names one table's or index's part of a database's keyspace. Once retired it is never written again.
    StorageId
}
number! {
    /// A row's identity within its table. It survives UPDATE and is never reused.
    RowId
}
number! {
    /// Counts a database's published bases from 1. Two may share an LSN, as compaction also publishes.
    Generation
}

impl DatabaseId {
    /// The stream that holds the control service's state.
    pub const CONTROL: Self = Self(0);
}

impl StorageId {
    pub const CATALOG: Self = Self(1);
    pub const SEQUENCES: Self = Self(2);
    pub const COUNTERS: Self = Self(3);
    /// One [`TableLayout`](crate::TableLayout) for each stored table.
    pub const LAYOUTS: Self = Self(4);
    /// A commit's [changes](crate::change). They are only in the log, and in no delta or base.
    pub const CHANGES: Self = Self(5);
    /// The storage node's own notes in a base. No record writes here.
    pub const BASE_METADATA: Self = Self(1023);
    /// Everything below is reserved.
    pub const FIRST_USER: Self = Self(1024);
}

/// Rises whenever a new writer claims a database; the log refuses appends from every earlier epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Epoch {
    /// Rises whenever a deployment starts from the bucket alone.
    pub incarnation: u64,
    pub counter: u64,
}

impl fmt::Display for Epoch {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{}", self.incarnation, self.counter)
    }
}

/// Names a spilled sorted run of one database.
///
/// The epoch tells garbage collection when a run that no record names can no longer be committed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RunId {
    pub epoch: Epoch,
    /// Chosen by the writer, and unique within the epoch.
    pub sequence: u64,
}
