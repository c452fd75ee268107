//! What running code needs of its session, with the catalog held still.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;
use std::sync::{Arc, LazyLock};

use tarn_platform::fiber;
use tarn_sql::Environment;
use tarn_sql::catalog::{Catalog, Privileges, Relation, SearchPath, TEMP_SCHEMA};
use tarn_sql::expr::Expr;
use tarn_sql::planner::{Executor, Planning, TableStatistics};
use tarn_txn::Transaction;
use tarn_types::{Env, Error, Formats, Oid, Result, Type, TypeCatalog, TypeInfo, Value};

use crate::session::{Session, Severity};
use crate::{access, functions};

/// Cheap to make. After DDL, make another to see its effect.
pub struct Context<'s> {
    pub session: &'s Session,
    pub transaction: Transaction,
    pub catalog: Rc<Catalog>,
    formats: Arc<Formats>,
    search_path: OnceCell<SearchPath>,
    /// The relations that binding has looked up.
    pub(crate) named: RefCell<Vec<Oid>>,
}

impl<'s> Context<'s> {
    /// Sees the latest committed catalog and the transaction's own changes.
    pub fn new(session: &'s Session) -> Result<Self> {
        Ok(Self::with_catalog(session, crate::store::catalog(session)?))
    }

    pub fn with_catalog(session: &'s Session, catalog: Rc<Catalog>) -> Self {
        let (transaction, formats) = (session.transaction(), session.formats());
        Self { session, transaction, catalog, formats, search_path: OnceCell::new(), named: RefCell::default() }
    }

    /// For text that others will read, whatever this session's settings are.
    pub fn with_default_formats(&self) -> Self {
        static DEFAULTS: LazyLock<Arc<Formats>> = LazyLock::new(Arc::default);
        Self { formats: DEFAULTS.clone(), ..Self::with_catalog(self.session, self.catalog.clone()) }
    }

    fn resolve_search_path(&self) -> SearchPath {
        let mut explicit = Vec::new();
        for name in functions::split_names(&self.session.search_path(), ',').unwrap_or_default() {
            let schema = match name.as_str() {
                "pg_temp" => Some(TEMP_SCHEMA),
                "$user" => {
                    self.catalog.schema_named(&access::role_name(self, self.session.current_role())).map(|s| s.oid)
                }
                name => self.catalog.schema_named(name).map(|schema| schema.oid),
            };
            explicit
                .extend(schema.filter(|schema| !explicit.contains(schema) && self.check_schema_usage(*schema).is_ok()));
        }
        SearchPath::new(explicit)
    }
}

/// Notices a cancel or a timeout, and lets the core's other work run. Call it in every long loop.
#[inline]
pub fn check() -> Result<()> {
    fiber::check().map_err(interrupted)
}

/// As [`check`], for a loop whose steps may be long.
#[inline]
pub fn check_now() -> Result<()> {
    fiber::check_now().map_err(interrupted)
}

/// Call it at every level of a recursion whose depth the user decides.
#[inline]
pub fn check_stack() -> Result<()> {
    fiber::check_stack().map_err(interrupted)
}

#[cold]
pub fn interrupted(reason: fiber::Interrupted) -> Error {
    tarn_txn::Error::from(reason).into()
}

impl TypeCatalog for Context<'_> {
    fn user_type(&self, oid: Oid) -> Option<&TypeInfo> {
        self.catalog.user_type(oid)
    }
}

impl Env for Context<'_> {
    fn formats(&self) -> &Formats {
        &self.formats
    }

    fn transaction_timestamp(&self) -> i64 {
        self.session.transaction_timestamp()
    }

    fn check_interrupts(&self) -> Result<()> {
        check_stack().and_then(|()| check())
    }

    fn check_domain(&self, value: &Value, domain: Oid) -> Result<()> {
        crate::eval::check_domain(self, value, domain)
    }

    fn check_enum_label(&self, enum_type: Oid, label: Oid) -> Result<()> {
        crate::store::check_enum_label(self.session, enum_type, label)
    }

    fn object_name(&self, reg_type: Oid, object: Oid) -> Option<String> {
        functions::object_name(self, reg_type, object)
    }

    fn object_oid(&self, reg_type: Oid, name: &str) -> Result<Oid> {
        functions::object_oid(self, reg_type, name)
    }

    fn parse_type(&self, name: &str) -> Result<Type> {
        functions::parse_type(self, name)
    }

    fn notify(&self, notice: Error) {
        self.session.notice(Severity::Notice, notice);
    }

    fn random_bits(&self) -> u64 {
        self.session.state().random_bits()
    }
}

impl Environment for Context<'_> {
    fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    fn search_path(&self) -> &SearchPath {
        self.search_path.get_or_init(|| self.resolve_search_path())
    }

    fn database_name(&self) -> &str {
        self.session.database_name()
    }

    fn note_relation(&self, relation: Oid) {
        self.named.borrow_mut().push(relation);
    }

    fn check_schema_usage(&self, schema: Oid) -> Result<()> {
        match self.catalog.object(schema) {
            Some(object) if schema != TEMP_SCHEMA => access::require(self, object, Privileges::USAGE),
            _ => Ok(()),
        }
    }
}

impl Planning for Context<'_> {
    fn evaluate(&self, expr: &Expr) -> Result<Value> {
        crate::eval::evaluate(self, expr, &[], &[])
    }

    fn statistics(&self, table: &Arc<Relation>) -> Arc<TableStatistics> {
        crate::statistics::of(self, table)
    }

    fn current_role(&self) -> Oid {
        self.session.current_role()
    }

    fn has_privileges_of(&self, role: Oid, other: Oid) -> bool {
        access::has_privileges_of(self, role, other)
    }

    fn bypasses_row_security(&self, role: Oid) -> bool {
        self.session.state().deferred.is_enforcing_key() || access::bypasses_row_security(self, role)
    }

    fn is_on(&self, setting: &str) -> bool {
        self.session.is_on(setting)
    }

    fn executor(&self) -> Executor {
        if self.session.node().analytics().is_some() { self.session.executor() } else { Executor::Row }
    }
}
