//! Makes branches, and takes databases back to their past. Each takes effect at once, outside any transaction.

use tarn_platform::control::{ControlError, Database, MAX_RESTORE_WINDOW_SECONDS, Source};
use tarn_platform::fiber;
use tarn_types::{Result, Type, oid};

use super::EPOCH_DIFFERENCE_US;
use super::ddl::Ddl;
use crate::access;
use crate::session::{Session, control_error};

/// Times are as they were written.
pub enum BranchCommand {
    Create { name: String, parent: String, as_of: Option<String> },
    Restore { name: String, to: String },
    Reset { name: String },
    Undrop { name: String },
    Purge { name: String },
}

impl BranchCommand {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Create { .. } => "CREATE BRANCH",
            Self::Restore { .. } => "RESTORE DATABASE",
            Self::Reset { .. } => "RESET BRANCH",
            Self::Undrop { .. } => "UNDROP DATABASE",
            Self::Purge { .. } => "PURGE DATABASE",
        }
    }

    pub fn execute(&self, session: &Session) -> Result<()> {
        if session.is_read_only() {
            bail!(READ_ONLY_SQL_TRANSACTION, "cannot execute {} in a read-only transaction", self.name());
        }
        let (ddl, tenant) = (Ddl::new(session)?, session.tenant());
        ddl.refuse_transaction_block(self.name())?;
        match self {
            Self::Create { name, parent, as_of } => {
                ddl.require_create_database("create")?;
                let source = ddl.source(parent, as_of.as_deref())?;
                ddl.create_branch(source.database.branch(name, ddl.current_role()), source)
            }
            Self::Restore { name, to } => {
                let source = ddl.source(name, Some(to))?;
                match tenant.database_named(name) {
                    Some(_) => ddl.restore(&ddl.owned_database(name)?, source),
                    None => ddl.undrop(source),
                }
            }
            Self::Reset { name } => {
                let branch = ddl.owned_database(name)?;
                let source = tenant.parent_source(&branch).map_err(control_error)?;
                ddl.require_may_copy(&source)?;
                ddl.restore(&branch, source)
            }
            Self::Undrop { name } => ddl.undrop(ddl.dropped(name)?.pop().expect("there is at least one")),
            Self::Purge { name } => ddl.dropped(name)?.iter().try_for_each(|source| {
                let purging = session.node().control().purge_database(tenant.id, source.database.oid, session.actor());
                fiber::wait(purging).map_err(control_error)
            }),
        }
    }
}

impl Ddl<'_> {
    /// What a branch would start from, if the current role may copy it.
    pub fn source(&self, name: &str, time: Option<&str>) -> Result<Source> {
        let time = time.map(|text| tarn_types::input(text, Type::of(oid::TIMESTAMPTZ), &self.cx)).transpose()?;
        let at_us = time.map(|time| time.as_micros().saturating_add(EPOCH_DIFFERENCE_US));
        let source = self.session.tenant().source(name, at_us, self.now_us()).map_err(control_error)?;
        self.require_may_copy(&source).map(|()| source)
    }

    pub fn create_branch(&self, database: Database, source: Source) -> Result<()> {
        let session = self.session;
        let creating = session.node().control().create_branch(session.tenant_id(), database, source, session.actor());
        fiber::wait(creating).map(drop).map_err(control_error)
    }

    pub fn restore_window_seconds(&self, text: &str) -> Result<u32> {
        let window = tarn_types::input(text, Type::of(oid::INTERVAL), &self.cx)?.as_interval();
        let seconds = (i64::from(window.months) * 30 + i64::from(window.days)) * 86_400 + window.micros / 1_000_000;
        let seconds = u32::try_from(seconds).ok().filter(|seconds| *seconds <= MAX_RESTORE_WINDOW_SECONDS);
        seconds.ok_or_else(|| err!(INVALID_PARAMETER_VALUE, "restore_window must be between 0 and 366 days"))
    }

    fn now_us(&self) -> i64 {
        self.session.node().clock().wall_us()
    }

    fn owns(&self, database: &Database) -> bool {
        access::has_privileges_of(self, self.current_role(), database.owner)
    }

    /// Anybody may copy a template, but its past is its owner's.
    fn require_may_copy(&self, Source { database, at_us, .. }: &Source) -> Result<()> {
        if !(self.owns(database) || database.is_template && at_us.is_none()) {
            bail!(INSUFFICIENT_PRIVILEGE, "permission denied to copy database \"{}\"", database.name);
        }
        Ok(())
    }

    /// The current role's dropped databases of this name: at least one, and the last to be dropped last.
    fn dropped(&self, name: &str) -> Result<Vec<Source>> {
        let mut sources = self.session.tenant().dropped_sources(name, self.now_us());
        if sources.is_empty() {
            return Err(control_error(ControlError::NotDropped(name.to_owned())));
        }
        sources.retain(|source| self.owns(&source.database));
        if sources.is_empty() {
            bail!(INSUFFICIENT_PRIVILEGE, "must be owner of database {name}");
        }
        Ok(sources)
    }

    fn undrop(&self, source: Source) -> Result<()> {
        self.require_create_database("create")?;
        self.restore(&source.database.clone(), source)
    }

    fn restore(&self, database: &Database, source: Source) -> Result<()> {
        if database.oid == self.session.database_oid() {
            return Err(err!(OBJECT_IN_USE, "cannot replace the currently open database")
                .hint("Connect to another database first."));
        }
        let node = self.session.node();
        let restoring =
            node.control().restore_database(self.session.tenant_id(), database.oid, source, self.session.actor());
        fiber::wait(restoring).map_err(control_error)?.into_iter().for_each(|replaced| node.forget_database(replaced));
        Ok(())
    }
}
