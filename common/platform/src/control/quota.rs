//! Limits on what a node, a tenant or a database may use.

use serde::{Deserialize, Serialize};

use super::Tenant;
use crate::fair::{Priority, Share};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Limit {
    Connections,
    Rate,
    Memory,
    Storage,
    StatementTime,
    VectorDimensions,
    GraphDepth,
    /// Only a tenant has one. Its value is the weight of a [`Priority`].
    Priority,
}

impl Limit {
    /// Those that refuse something, which a priority never does.
    pub const ALL: [Self; 7] = [
        Self::Connections,
        Self::Rate,
        Self::Memory,
        Self::Storage,
        Self::StatementTime,
        Self::VectorDimensions,
        Self::GraphDepth,
    ];
    /// The largest number that every JSON reader keeps exactly.
    pub const MAX_VALUE: u64 = (1 << 53) - 1;

    pub fn name(self) -> &'static str {
        match self {
            Self::Connections => "max_connections",
            Self::Rate => "max_qps",
            Self::Memory => "max_memory_bytes",
            Self::Storage => "max_storage_bytes",
            Self::StatementTime => "max_statement_ms",
            Self::VectorDimensions => "max_vector_dimensions",
            Self::GraphDepth => "max_graph_depth",
            Self::Priority => "priority",
        }
    }
}

/// A value for each limit that is set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quota([Option<u64>; Limit::ALL.len() + 1]);

impl Quota {
    pub fn get(&self, limit: Limit) -> Option<u64> {
        self.0[limit as usize]
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn priority(&self) -> Priority {
        self.get(Limit::Priority).map(Priority::of_weight).unwrap_or_default()
    }

    /// `None` lifts a limit.
    pub fn edit(&mut self, edits: &[(Limit, Option<u64>)]) {
        edits.iter().for_each(|(limit, value)| self.0[*limit as usize] = *value);
    }
}

impl Tenant {
    /// For each limit, the lower of the operator's and the tenant's own. The priority is in its [`Share`].
    pub fn quota(&self) -> Quota {
        let (operator, own) = (self.operator_quota.0, self.own_quota.0);
        let mut quota = Quota(std::array::from_fn(|limit| operator[limit].into_iter().chain(own[limit]).min()));
        quota.edit(&[(Limit::Priority, None)]);
        quota
    }

    /// At the lower of the operator's priority and the tenant's own.
    pub fn share(&self) -> Share {
        let weight =
            self.operator_quota.priority().weight().min(self.own_quota.get(Limit::Priority).unwrap_or(u64::MAX));
        Share { tenant: self.id, priority: Priority::of_weight(weight) }
    }
}
