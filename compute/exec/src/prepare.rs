//! Takes a statement from its syntax tree to a plan that may run now.
//!
//! A plan is made from the catalog as it stands, and then its tables are locked. If the catalog changed meanwhile, which
//! waiting for a lock makes likely, it is made again.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use tarn_platform::control::Tenant;
use tarn_sql::ast::NodeEnum;
use tarn_sql::bind::{Binder, Bound, TransitionTables, Variables};
use tarn_sql::catalog::FIRST_USER_OID;
use tarn_sql::plan::{Plan, TableUse};
use tarn_sql::planner;
use tarn_sql::query::{Body, Output, Query, Stored};
use tarn_txn::{LockMode, Wait};
use tarn_types::{Oid, Result, Type};

pub use crate::parsing::parse;
use crate::session::Session;
use crate::{Context, access, store};

/// Whether a statement is a query or a change of rows.
pub fn is_plannable(node: &NodeEnum) -> bool {
    match node {
        NodeEnum::SelectStmt(select) => {
            let leftmost = std::iter::successors(Some(select), |select| select.larg.as_ref()).last();
            leftmost.is_some_and(|select| select.into_clause.is_none())
        }
        other => matches!(
            other,
            NodeEnum::InsertStmt(_) | NodeEnum::UpdateStmt(_) | NodeEnum::DeleteStmt(_) | NodeEnum::MergeStmt(_)
        ),
    }
}

enum Source {
    Tree(Rc<NodeEnum>),
    Bound(Box<Stored<Query>>),
}

pub struct Prepared {
    source: Source,
    pub parameter_types: Vec<Oid>,
    cached: RefCell<Option<Cached>>,
}

struct Cached {
    basis: Basis,
    stage: Stage,
}

enum Stage {
    Bound(Box<Bound>),
    /// With the statistics' epoch when it was made.
    Planned(Rc<Plan>, u64),
}

/// Everything outside a statement that its plan depends on.
struct Basis {
    catalog: u64,
    settings: u64,
    role: Oid,
    tenant: Arc<Tenant>,
    /// For a statement with a literal such as `'now'`, the transaction that it was read in.
    moment: Option<i64>,
}

impl Basis {
    fn of(cx: &Context, is_momentary: bool) -> Self {
        let (session, moment) = (cx.session, is_momentary.then(|| cx.session.transaction_timestamp()));
        Self {
            catalog: cx.catalog.version(),
            settings: session.settings_version(),
            role: session.current_role(),
            tenant: session.tenant(),
            moment,
        }
    }

    fn holds(&self, cx: &Context) -> bool {
        let session = cx.session;
        (self.catalog, self.settings, self.role)
            == (cx.catalog.version(), session.settings_version(), session.current_role())
            && self.moment.is_none_or(|moment| moment == session.transaction_timestamp())
            && Arc::ptr_eq(&self.tenant, &session.tenant())
    }
}

/// What the statements of a routine can name beyond the catalog.
#[derive(Clone, Copy, Default)]
struct Scope<'a> {
    variables: Option<&'a dyn Variables>,
    transitions: Option<&'a TransitionTables>,
}

impl Prepared {
    /// Binds at once, inferring the types of the parameters that `declared` leaves open.
    pub fn new(session: &Session, node: Rc<NodeEnum>, declared: &[Oid]) -> Result<Self> {
        Self::bound_now(session, Self { parameter_types: declared.to_vec(), ..Self::lazy(node) }, true)
    }

    pub fn without_parameters(session: &Session, node: Rc<NodeEnum>) -> Result<Self> {
        Self::bound_now(session, Self::lazy(node), false)
    }

    /// Binds when it is first made ready.
    pub fn lazy(node: Rc<NodeEnum>) -> Self {
        Self { source: Source::Tree(node), parameter_types: Vec::new(), cached: RefCell::default() }
    }

    pub fn from_bound(query: Stored<Query>) -> Self {
        Self { source: Source::Bound(Box::new(query)), parameter_types: Vec::new(), cached: RefCell::default() }
    }

    fn bound_now(session: &Session, mut prepared: Self, infer: bool) -> Result<Self> {
        let (cx, bound) = prepared.bind(session, Scope::default(), infer)?;
        prepared.parameter_types = bound.parameters.iter().map(|ty| ty.oid).collect();
        prepared.cached =
            RefCell::new(Some(Cached { basis: Basis::of(&cx, bound.momentary), stage: Stage::Bound(Box::new(bound)) }));
        Ok(prepared)
    }

    /// Makes the next use bind the statement again.
    pub fn forget(&self) {
        self.cached.take();
    }

    fn bind<'s>(&self, session: &'s Session, scope: Scope, infer: bool) -> Result<(Context<'s>, Bound)> {
        let types: Vec<Type> = self.parameter_types.iter().copied().map(Type::of).collect();
        loop {
            let cx = Context::new(session)?;
            let bound = match &self.source {
                Source::Bound(query) => {
                    Ok(Bound { query: (**query).clone(), parameters: Vec::new(), momentary: false })
                }
                Source::Tree(node) => Binder::new(&cx)
                    .with_parameters(&types, infer)
                    .with_variables(scope.variables)
                    .with_transitions(scope.transitions)
                    .statement(node),
            };
            // A change to one of the tables that is about to commit may make the statement valid.
            if bound.is_ok() || lock(&cx, cx.named.take().into_iter().map(|table| (table, TableUse::Read)))? {
                return bound.map(|bound| (cx, bound));
            }
        }
    }

    /// The result's columns as things stand, or `None` if the statement returns no rows.
    pub fn columns(&self, session: &Session) -> Result<Option<Vec<Output>>> {
        let of_query = |query: &Query| {
            (!matches!(&query.body, Body::Modify(modify) if modify.returning.is_none())).then(|| query.columns.clone())
        };
        let cx = Context::new(session)?;
        match self.cached.borrow().as_ref().filter(|cached| cached.basis.holds(&cx)).map(|cached| &cached.stage) {
            Some(Stage::Bound(bound)) => return Ok(of_query(&bound.query.tree)),
            Some(Stage::Planned(plan, _)) => return Ok(plan.returns_rows.then(|| plan.columns.clone())),
            None => {}
        }
        Ok(of_query(&self.bind(session, Scope::default(), false)?.1.query.tree))
    }

    /// Gives a plan whose tables are locked and which the role may run.
    pub fn ready<'s>(&self, session: &'s Session) -> Result<(Context<'s>, Rc<Plan>)> {
        self.ready_in(session, None, None)
    }

    pub fn ready_in<'s>(
        &self,
        session: &'s Session,
        variables: Option<&dyn Variables>,
        transitions: Option<&TransitionTables>,
    ) -> Result<(Context<'s>, Rc<Plan>)> {
        let (cx, plan) = self.locked(session, Scope { variables, transitions })?;
        if let Some(command) = plan.requirements.writes.filter(|_| session.is_read_only()) {
            bail!(READ_ONLY_SQL_TRANSACTION, "cannot execute {command} in a read-only transaction");
        }
        Ok((cx, plan))
    }

    /// As `ready`, for a plan that will only be shown.
    pub fn ready_to_explain<'s>(&self, session: &'s Session) -> Result<(Context<'s>, Rc<Plan>)> {
        self.locked(session, Scope::default())
    }

    fn locked<'s>(&self, session: &'s Session, scope: Scope) -> Result<(Context<'s>, Rc<Plan>)> {
        loop {
            let (cx, plan) = self.plan(session, scope)?;
            if lock(&cx, plan.requirements.locks.iter().copied())? {
                plan.requirements.accesses.iter().try_for_each(|wanted| access::check(&cx, wanted))?;
                plan.requirements.routines.iter().try_for_each(|routine| access::require_execute(&cx, *routine))?;
                return Ok((cx, plan));
            }
        }
    }

    fn plan<'s>(&self, session: &'s Session, scope: Scope) -> Result<(Context<'s>, Rc<Plan>)> {
        let (cx, statistics) = (Context::new(session)?, &session.database_state().statistics);
        if let Some(Cached { basis, stage: Stage::Planned(plan, epoch) }) = &*self.cached.borrow()
            && basis.holds(&cx)
            && (!plan.estimated || *epoch == statistics.epoch())
        {
            return Ok((cx, plan.clone()));
        }
        let (cx, bound) = match self.cached.take() {
            Some(Cached { basis, stage: Stage::Bound(bound) }) if basis.holds(&cx) => (cx, *bound),
            _ => self.bind(session, scope, false)?,
        };
        let (basis, epoch) = (Basis::of(&cx, bound.momentary), statistics.epoch());
        let generic = (!bound.parameters.is_empty() || scope.variables.is_some()).then(|| bound.query.clone());
        let mut plan = planner::plan(&cx, bound.query)?;
        plan.generic = generic.filter(|_| plan.prefers_constants || plan.may_be_large);
        let plan = Rc::new(plan);
        self.cached.replace(Some(Cached { basis, stage: Stage::Planned(plan.clone(), epoch) }));
        Ok((cx, plan))
    }
}

/// Takes table locks, and tells whether the context's catalog is still the newest.
fn lock(cx: &Context, tables: impl Iterator<Item = (Oid, TableUse)>) -> Result<bool> {
    for (table, usage) in tables.filter(|lock| lock.0 >= FIRST_USER_OID) {
        let mode = match usage {
            TableUse::Read => LockMode::AccessShare,
            TableUse::LockRows => LockMode::RowShare,
            TableUse::Write => LockMode::RowExclusive,
        };
        cx.transaction.lock_object(table, mode, Wait::Block)?;
    }
    Ok(store::catalog(cx.session)?.version() == cx.catalog.version())
}

/// Makes ready a query that is already bound and uses this many slots.
pub fn ready_query(session: &Session, query: Query, slots: u32) -> Result<(Context<'_>, Rc<Plan>)> {
    Prepared::from_bound(Stored { tree: query, slots }).ready(session)
}
