//! Limits on what a tenant or a database may use.

use serde::{Deserialize, Serialize};

use super::Tenant;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Limit {
    Connections,
    Rate,
    Memory,
    Storage,
    StatementTime,
}

impl Limit {
    pub const ALL: [Self; 5] = [Self::Connections, Self::Rate, Self::Memory, Self::Storage, Self::StatementTime];
    /// The largest number that every JSON reader keeps exactly.
    pub const MAX_VALUE: u64 = (1 << 53) - 1;

    pub fn name(self) -> &'static str {
        match self {
            Self::Connections => "max_connections",
            Self::Rate => "max_qps",
            Self::Memory => "max_memory_bytes",
            Self::Storage => "max_storage_bytes",
            Self::StatementTime => "max_statement_ms",
        }
    }
}

/// A value for each limit that is set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quota([Option<u64>; Limit::ALL.len()]);

impl Quota {
    pub fn get(&self, limit: Limit) -> Option<u64> {
        self.0[limit as usize]
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// `None` lifts a limit.
    pub fn edit(&mut self, edits: &[(Limit, Option<u64>)]) {
        edits.iter().for_each(|(limit, value)| self.0[*limit as usize] = *value);
    }
}

impl Tenant {
    /// For each limit, the lower of the operator's and the tenant's own.
    pub fn quota(&self) -> Quota {
        Quota(Limit::ALL.map(|limit| self.operator_quota.get(limit).into_iter().chain(self.own_quota.get(limit)).min()))
    }
}
