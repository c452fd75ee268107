//! Holds a session to the quotas of its node, its tenant and its database. All apply, so the tightest decides.
//!
//! Quotas are looked up again only when control has changed.

mod ledger;
mod memory;
mod storage;

use std::cell::{Cell, RefCell};
use std::fmt;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tarn_format::TenantId;
use tarn_platform::control::{Database, Limit, Quota, Tenant};
use tarn_platform::fiber;
use tarn_platform::memory::{Allowance, Cap, Exhausted, Reservation};
use tarn_sql::ast::NodeEnum;
use tarn_types::{Error, Oid, Result, Value, sqlstate};

use self::ledger::Ledger;
pub(super) use self::ledger::Ledgers;
pub(crate) use self::memory::{exhausted, guard_size};
use super::{Backend, Node, Session};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Owner {
    Node,
    Tenant(TenantId),
    Database(TenantId, Oid),
}

/// A quota, and what it is a quota of.
pub(super) struct Scope {
    pub owner: Owner,
    name: String,
    pub quota: Quota,
    ledger: Arc<Ledger>,
}

impl Scope {
    /// From the outermost in.
    pub fn all(node: &Node, tenant: &Tenant, database: Option<&Database>) -> Vec<Self> {
        let outer = [(Owner::Node, "", node.quota), (Owner::Tenant(tenant.id), &*tenant.name, tenant.quota())];
        let inner =
            database.map(|database| (Owner::Database(tenant.id, database.oid), &*database.name, database.quota));
        let scopes = outer.into_iter().chain(inner).map(|(owner, name, quota)| Self {
            owner,
            name: name.to_owned(),
            quota,
            ledger: node.ledgers.of(owner, node.clock().monotonic()),
        });
        scopes.collect()
    }

    pub fn kind(&self) -> &'static str {
        match self.owner {
            Owner::Node => "node",
            Owner::Tenant(_) => "tenant",
            Owner::Database(..) => "database",
        }
    }

    pub fn memory_bytes(&self) -> usize {
        self.ledger.memory.used_bytes()
    }

    pub fn holds(&self, backend: &Backend) -> bool {
        let owners =
            [Owner::Node, Owner::Tenant(backend.tenant), Owner::Database(backend.tenant, backend.database_oid)];
        !backend.is_worker && owners.contains(&self.owner)
    }

    #[cold]
    fn refusal(&self, limit: Limit) -> Error {
        let (state, what) = match limit {
            Limit::Connections => (sqlstate::TOO_MANY_CONNECTIONS, "too many connections"),
            Limit::Rate => (sqlstate::CONFIGURATION_LIMIT_EXCEEDED, "too many statements in a second"),
            Limit::Memory => (sqlstate::OUT_OF_MEMORY, "out of memory"),
            Limit::Storage => (sqlstate::DISK_FULL, "out of storage"),
            Limit::StatementTime => (sqlstate::QUERY_CANCELED, "canceling statement that ran too long"),
            Limit::VectorDimensions => (sqlstate::CONFIGURATION_LIMIT_EXCEEDED, "a vector has too many dimensions"),
            Limit::GraphDepth => (sqlstate::CONFIGURATION_LIMIT_EXCEEDED, "a walk of a graph is too deep"),
            Limit::Priority => unreachable!("a priority refuses nothing"),
        };
        let value = self.quota.get(limit).unwrap_or_default();
        Error::new(state, format!("{what}: {self} has the quota {} = {value}", limit.name()))
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.owner {
            Owner::Node => write!(formatter, "this node"),
            _ => write!(formatter, "{} \"{}\"", self.kind(), self.name),
        }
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
        let mut scopes = Scope::all(node, tenant, database);
        scopes.retain(|scope| !scope.quota.is_empty());
        // A tenant that has met its own limit hears of that one, and takes no turn from the node.
        scopes.reverse();
        let caps = scopes.iter().filter_map(|scope| {
            Some(Cap {
                max_bytes: scope.quota.get(Limit::Memory)? as usize,
                pool: scope.ledger.memory.clone(),
                refusal: Exhausted(scope.refusal(Limit::Memory).message.as_str().into()),
            })
        });
        let allowance = Arc::new(Allowance(caps.collect()));
        (!scopes.is_empty()).then_some(Self { scopes, allowance })
    }

    fn on(&self, limit: Limit) -> impl Iterator<Item = (&Scope, u64)> {
        self.scopes.iter().filter_map(move |scope| Some((scope, scope.quota.get(limit)?)))
    }

    fn tightest(&self, limit: Limit) -> Option<(&Scope, u64)> {
        self.on(limit).min_by_key(|(_, value)| *value)
    }
}

impl Node {
    /// The budget for this node's share of a job that another node leads. `None` if a quota leaves too little.
    pub fn reserve_budget(&self, tenant: &Tenant, wanted_bytes: usize) -> Option<Reservation> {
        crate::analytics::reserve_budget(Limits::find(self, tenant, None).map(|limits| limits.allowance), wanted_bytes)
    }
}

/// `others` are the node's sessions. A superuser is refused too.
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
        fiber::pause_now();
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
        self.backend.interrupt.share.set(tenant.share());
        self.backend.database.set_priority(tenant.share().priority);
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

    /// For a limit on the size of one thing, which is measured only if the limit is set.
    #[inline]
    pub(crate) fn require_within(&self, limit: Limit, size: impl FnOnce() -> u64) -> Result<()> {
        match self.limits().as_ref().and_then(|limits| limits.tightest(limit)) {
            Some((scope, most)) if size() > most => Err(scope.refusal(limit)),
            _ => Ok(()),
        }
    }

    /// The error for a statement that has used up its quota of time. No routine may catch it.
    pub fn overtime(&self) -> Option<Error> {
        self.governor.deadline.get().filter(|deadline| Instant::now() >= *deadline)?;
        Some(self.limits()?.tightest(Limit::StatementTime)?.0.refusal(Limit::StatementTime))
    }
}
