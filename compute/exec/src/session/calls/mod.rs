//! Counts each statement that a client has run: in its database's meter, and in `pg_stat_statements` if that is installed.
//!
//! A prepared or cached statement remembers its entry, so running it again reads no text and takes only its own core's
//! lock.

mod shape;
mod table;

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use tarn_platform::usage::{self, Count, Meter};
use tarn_sql::ast::NodeEnum;
use tarn_sql::catalog::Catalog;
use tarn_types::{ArcStr, Error};

use self::shape::Shape;
pub(crate) use self::table::{Entry, Key, Tables};
use super::Session;
use super::statement::Statement;

pub(crate) const STATEMENTS_EXTENSION: &str = "pg_stat_statements";

/// Where one statement's calls are counted.
#[derive(Default)]
pub(super) struct Tracking {
    entry: RefCell<Option<Arc<Entry>>>,
    /// For one that `PREPARE` made: that statement alone, out of its request.
    text: OnceCell<ArcStr>,
}

/// A call that the extended protocol spreads over a Bind and any number of Executes.
#[derive(Default)]
pub(super) struct PortalCall {
    statement: OnceCell<Rc<Statement>>,
    time: Cell<Duration>,
    is_counted: Cell<bool>,
    /// Those of the running Execute.
    pub rows: Cell<u64>,
}

impl Session {
    pub fn meter(&self) -> &Arc<Meter> {
        &self.database.meter
    }

    /// Takes the committed catalog.
    pub(super) fn note_extensions(&self, catalog: &Catalog) {
        self.database.tracks_statements.store(catalog.extension(STATEMENTS_EXTENSION).is_some(), Ordering::Relaxed);
    }

    #[inline]
    pub(super) fn start_call(&self) {
        self.call_began.set(Instant::now());
    }

    /// A statement of a simple query has succeeded.
    #[inline]
    pub(super) fn end_call(&self, node: Option<&NodeEnum>, tracking: &Tracking, sql: &str, rows: Option<u64>) {
        self.count_call(node, tracking, sql, self.call_began.get().elapsed(), rows.unwrap_or(0));
    }

    #[inline]
    pub(super) fn end_bind(&self, call: &PortalCall, statement: Rc<Statement>) {
        call.time.set(self.call_began.get().elapsed());
        call.statement.get_or_init(|| statement);
    }

    /// The call counts at its first Execute, since a client may never ask for the rest of the rows.
    #[inline]
    pub(super) fn end_execute(&self, call: &PortalCall) {
        let Some(Statement { node: Some(node), tracking, sql, .. }) = call.statement.get().map(Rc::as_ref) else {
            return;
        };
        let (earlier, rows) = (call.time.get(), call.rows.take());
        call.time.set(earlier + self.call_began.get().elapsed());
        if call.is_counted.replace(true) {
            self.with_entry(Some(node), tracking, sql, |entry| entry.prolong_call(earlier, call.time.get(), rows));
        } else {
            self.count_call(Some(node), tracking, sql, call.time.get(), rows);
        }
    }

    #[inline]
    fn count_call(&self, node: Option<&NodeEnum>, tracking: &Tracking, sql: &str, time: Duration, rows: u64) {
        usage::count(Count::Statements, 1);
        self.meter().note_statement(time);
        if let Some(NodeEnum::PrepareStmt(prepare)) = node {
            self.statements.get(&prepare.name).map(|named| _ = named.tracking.text.set(sql.into())).ok();
        } else {
            self.with_entry(node, tracking, sql, |entry| entry.add_call(time, rows));
        }
    }

    /// As in PostgreSQL, `EXECUTE` counts towards the statement that it names.
    #[inline]
    fn with_entry(&self, node: Option<&NodeEnum>, tracking: &Tracking, sql: &str, update: impl FnOnce(&Entry)) {
        if !self.database.tracks_statements.load(Ordering::Relaxed) {
            return;
        }
        let named = if let Some(NodeEnum::ExecuteStmt(it)) = node { self.statements.get(&it.name).ok() } else { None };
        let (tracking, sql) = named.as_ref().map_or((tracking, sql), |named| (&named.tracking, &named.sql));
        let (mut entry, role) = (tracking.entry.borrow_mut(), self.current_role());
        entry.take_if(|entry| entry.key.role != role || entry.is_removed());
        update(entry.get_or_insert_with(|| {
            let Shape { id, text } = Shape::of(tracking.text.get().map_or(sql, ArcStr::as_str));
            let key = Key { role, database: self.database_oid(), id };
            self.node.statement_tables.find_or_add(self.tenant_id(), key, text, self.now())
        }));
    }

    pub(crate) fn statement_tables(&self) -> &Tables {
        &self.node.statement_tables
    }

    /// Only a fault of Tarn's own is logged. Any other error is the client's business, and may quote its data.
    pub fn log_failure(&self, error: &Error) {
        if error.state.as_str().starts_with("XX") {
            let (tenant, database, pid) = (self.tenant(), self.database_name(), self.pid());
            tracing::error!(tenant = tenant.name, database, pid, %error, "a statement failed");
        }
    }
}
