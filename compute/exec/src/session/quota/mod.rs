//! Holds a session to the quotas of its tenant and its database. Both apply, so the tighter one decides.
//!
//! Quotas are looked up again only when control has changed. Without any, a request pays one atomic load.

mod ledger;
mod memory;
mod storage;

use std::cell::{Cell, RefCell};
use std::fmt;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tarn_platform::control::{Database, Limit, Quota, Tenant};
use tarn_platform::fiber;
use tarn_platform::memory::{Allowance, Cap, Exhausted, Reservation};
use tarn_sql::ast::NodeEnum;
use tarn_types::{Error, Oid, Result, Value, sqlstate};

use self::ledger::Ledger;
pub(super) use self::ledger::Ledgers;
pub(crate) use self::memory::{exhausted, guard_size};
use super::{Backend, Node, Session};

/// A quota, and what it is a quota of.
pub(super) struct Scope {
    /// `None` for the whole tenant.
    pub database: Option<Oid>,
    name: String,
    pub quota: Quota,
    ledger: Arc<Ledger>,
}

impl Scope {
    /// The tenant's and then the database's.
    pub fn both<'a>(node: &'a Node, tenant: &'a Tenant, database: Option<&'a Database>) -> impl Iterator<Item = Self> {
        Self::listed(tenant, database).map(|(database, name, quota)| Self {
            database,
            name: name.to_owned(),
            quota,
            ledger: node.ledgers.of(tenant.id, database, node.clock().monotonic()),
        })
    }

    fn listed<'a>(
        tenant: &'a Tenant,
        database: Option<&'a Database>,
    ) -> impl Iterator<Item = (Option<Oid>, &'a str, Quota)> + Clone {
        let inner = database.map(|database| (Some(database.oid), database.name.as_str(), database.quota));
        std::iter::once((None, tenant.name.as_str(), tenant.quota())).chain(inner)
    }

    pub fn kind(&self) -> &'static str {
        if self.database.is_some() { "database" } else { "tenant" }
    }

    pub fn memory_bytes(&self) -> usize {
        self.ledger.memory.used_bytes()
    }

    pub fn holds(&self, backend: &Backend) -> bool {
        !backend.is_worker && self.database.is_none_or(|oid| oid == backend.database_oid)
    }

    #[cold]
    fn refusal(&self, limit: Limit) -> Error {
        let (state, what) = match limit {
            Limit::Connections => (sqlstate::TOO_MANY_CONNECTIONS, "too many connections"),
            Limit::Rate => (sqlstate::CONFIGURATION_LIMIT_EXCEEDED, "too many statements in a second"),
            Limit::Memory => (sqlstate::OUT_OF_MEMORY, "out of memory"),
            Limit::Storage => (sqlstate::DISK_FULL, "out of storage"),
            Limit::StatementTime => (sqlstate::QUERY_CANCELED, "canceling statement that ran too long"),
        };
        let value = self.quota.get(limit).unwrap_or_default();
        Error::new(state, format!("{what}: {self} has the quota {} = {value}", limit.name()))
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} \"{}\"", self.kind(), self.name)
    }
}

/// The scopes over one session.
struct Limits {
    scopes: Vec<Scope>,
    allowance: Arc<Allowance>,
}

impl Limits {
    /// `None` if no limit is set.
    fn find(node: &Node, tenant: &Tenant, database: Option<&Database>) -> Option<Self> {
        Scope::listed(tenant, database).find(|(.., quota)| !quota.is_empty())?;
        let scopes: Vec<_> = Scope::both(node, tenant, database).collect();
        let caps = scopes.iter().filter_map(|scope| {
            Some(Cap {
                max_bytes: scope.quota.get(Limit::Memory)? as usize,
                pool: scope.ledger.memory.clone(),
                refusal: Exhausted(scope.refusal(Limit::Memory).message.as_str().into()),
            })
        });
        Some(Self { allowance: Arc::new(Allowance(caps.collect())), scopes })
    }

    fn on(&self, limit: Limit) -> impl Iterator<Item = (&Scope, u64)> {
        self.scopes.iter().filter_map(move |scope| Some((scope, scope.quota.get(limit)?)))
    }

    fn tightest(&self, limit: Limit) -> Option<(&Scope, u64)> {
        self.on(limit).min_by_key(|(_, value)| *value)
    }
}

/// `others` are the tenant's sessions. A superuser is refused too.
pub(super) fn check_connections<'a>(
    node: &Node,
    tenant: &Tenant,
    database: &Database,
    others: impl Iterator<Item = &'a Arc<Backend>> + Clone,
) -> Result<()> {
    let Some(limits) = Limits::find(node, tenant, Some(database)) else { return Ok(()) };
    let count = |scope: &Scope| others.clone().filter(|other| scope.holds(other)).count() as u64;
    let full = limits.on(Limit::Connections).find(|(scope, most)| count(scope) >= *most);
    full.map_or(Ok(()), |(scope, _)| Err(scope.refusal(Limit::Connections)))
}

#[derive(Default)]
pub(super) struct Governor {
    /// The version of control that `limits` were read at.
    version: Cell<Option<u64>>,
    limits: RefCell<Option<Rc<Limits>>>,
    deadline: Cell<Option<Instant>>,
    /// The running statement has yet to be counted towards the rate.
    is_uncounted: Cell<bool>,
    large_values: RefCell<Vec<(Value, Reservation)>>,
    /// What the transaction adds to the database, if storage is limited.
    pub written_bytes: Cell<u64>,
}

impl Session {
    #[inline]
    fn limits(&self) -> Option<Rc<Limits>> {
        self.governor.limits.borrow().clone()
    }

    /// Puts the current quotas in force for the statement that starts, and returns how long it may take.
    #[inline]
    pub(super) fn govern(&self) -> Option<Duration> {
        let version = Some(self.node.control().version());
        if self.governor.version.replace(version) != version {
            self.read_limits();
        }
        let limits = self.limits()?;
        self.release_large_values();
        fiber::set_allowance(Some(limits.allowance.clone()));
        self.governor.is_uncounted.set(true);
        let time = limits.tightest(Limit::StatementTime).map(|(_, time_ms)| Duration::from_millis(time_ms));
        self.governor.deadline.set(time.map(|time| Instant::now() + time));
        time
    }

    /// From control, because a change of the transaction's own lifts nothing until it commits.
    #[cold]
    fn read_limits(&self) {
        let tenant = self.node.control().tenant(self.tenant_id()).unwrap_or_default();
        let limits = Limits::find(&self.node, &tenant, tenant.databases.get(&self.database_oid()));
        self.governor.limits.replace(limits.map(Rc::new));
        self.governor.deadline.set(None);
        self.governor.is_uncounted.set(false);
        fiber::set_allowance(None);
    }

    /// A commit runs deferred triggers, and may be all that its fiber does.
    #[inline]
    pub(super) fn govern_commit(&self) {
        if self.governor.limits.borrow().is_some() && fiber::allowance().is_none() {
            self.start_timer();
        }
    }

    /// Counts a client's statement towards the rate. One that begins or ends a transaction is free, so that a client
    /// can always let go of its locks.
    #[inline]
    pub(super) fn count_statement(&self, node: Option<&NodeEnum>) -> Result<()> {
        if !self.governor.is_uncounted.take() || matches!(node, None | Some(NodeEnum::TransactionStmt(_))) {
            return Ok(());
        }
        let Some(limits) = self.limits() else { return Ok(()) };
        for (passed, (scope, per_second)) in limits.on(Limit::Rate).enumerate() {
            if !scope.ledger.take_turn(per_second, self.node.clock().monotonic()) {
                limits.on(Limit::Rate).take(passed).for_each(|(scope, rate)| scope.ledger.return_turn(rate));
                return Err(scope.refusal(Limit::Rate));
            }
        }
        Ok(())
    }

    /// The error for a statement that has used up its quota of time. No routine may catch it.
    pub fn overtime(&self) -> Option<Error> {
        self.governor.deadline.get().filter(|deadline| Instant::now() >= *deadline)?;
        Some(self.limits()?.tightest(Limit::StatementTime)?.0.refusal(Limit::StatementTime))
    }
}
