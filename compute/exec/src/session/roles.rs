//! Who the session acts as, and the tenant's roles and databases as its transaction sees them.
//!
//! Those live in the control service, so a transaction buffers its changes to them until just before it commits.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tarn_platform::control::{Actor, Change, Database, Tenant};
use tarn_platform::fiber;
use tarn_types::{Oid, Result, bail, err};

use super::{Backend, Session, control_error};
use crate::access;
use crate::context::Context;

const DEPARTURE_TIME: Duration = Duration::from_secs(5);
const DEPARTURE_POLL: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(super) struct Roles {
    /// The role that running code has borrowed, such as the owner of a `SECURITY DEFINER` function.
    pub borrowed: Cell<Option<Oid>>,
    is_restricted: Cell<bool>,
    changes: RefCell<Vec<Change>>,
    /// The tenant with `changes` applied, and the control version that it was made from.
    seen: RefCell<Option<(u64, Arc<Tenant>)>>,
}

impl Roles {
    /// For when a statement was abandoned part way.
    pub fn return_borrowed(&self) {
        self.borrowed.set(None);
        self.is_restricted.set(false);
    }

    pub fn mark(&self) -> usize {
        self.changes.borrow().len()
    }

    pub fn roll_back(&self, mark: usize) {
        if self.mark() > mark {
            self.changes.borrow_mut().truncate(mark);
            self.seen.take();
        }
    }
}

impl Session {
    pub fn current_role(&self) -> Oid {
        self.roles.borrowed.get().unwrap_or_else(|| self.settings.borrow().current_role())
    }

    pub fn session_role(&self) -> Oid {
        self.settings.borrow().session_role
    }

    pub fn with_role<T>(&self, role: Oid, run: impl FnOnce() -> T) -> T {
        let outer = self.roles.borrowed.replace(Some(role));
        let outcome = run();
        self.roles.borrowed.set(outer);
        outcome
    }

    /// Runs a table owner's code on behalf of whoever maintains the table, who may be more privileged. That code must
    /// neither depend on the caller's search path nor leave anything behind in the session.
    pub fn restricted<T>(&self, owner: Oid, run: impl FnOnce() -> Result<T>) -> Result<T> {
        let (saved, was_restricted) = (self.settings.borrow().clone(), self.roles.is_restricted.replace(true));
        let outcome = self
            .set("search_path", Some("pg_catalog, pg_temp"), super::settings::Scope::Local)
            .and_then(|()| self.with_role(owner, run));
        self.change_settings(|settings| settings.roll_back(saved));
        self.roles.is_restricted.set(was_restricted);
        outcome
    }

    pub fn refuse_if_restricted(&self, action: &str) -> Result<()> {
        if self.roles.is_restricted.get() {
            bail!(INSUFFICIENT_PRIVILEGE, "cannot {action} within security-restricted operation");
        }
        Ok(())
    }

    pub fn tenant(&self) -> Arc<Tenant> {
        let (version, mut seen) = (self.node.control().version(), self.roles.seen.borrow_mut());
        if let Some((_, tenant)) = seen.as_ref().filter(|(seen_at, _)| *seen_at == version) {
            return tenant.clone();
        }
        let mut tenant = self.node.control().tenant(self.tenant_id()).unwrap_or_default();
        for change in self.roles.changes.borrow().iter() {
            // One that a concurrent transaction has overtaken fails again at the commit, which reports it.
            Arc::make_mut(&mut tenant).apply(change).ok();
        }
        seen.insert((version, tenant)).1.clone()
    }

    pub fn change_tenant(&self, change: Change) -> Result<()> {
        Arc::unwrap_or_clone(self.tenant()).apply(&change).map_err(control_error)?;
        self.roles.changes.borrow_mut().push(change);
        self.roles.seen.take();
        Ok(())
    }

    pub(super) fn apply_tenant_changes(&self) -> Result<()> {
        if self.roles.mark() == 0 {
            return Ok(());
        }
        let (changes, control) = (self.roles.changes.take(), self.node.control());
        self.roles.seen.take();
        let before = self.tenant();
        let dropped = changes.iter().filter_map(|change| match change {
            Change::DropDatabase { oid } => Some(before.databases.get(oid)?.id),
            _ => None,
        });
        let (dropped, actor) = (dropped.collect::<Vec<_>>(), self.actor());
        fiber::wait(control.apply(self.tenant_id(), changes, actor)).map_err(control_error)?;
        dropped.into_iter().for_each(|id| self.node.forget_database(id));
        Ok(())
    }

    /// The role that logged in, so that neither `SET ROLE` nor a routine's owner hides it from the audit log.
    pub fn actor(&self) -> Actor {
        let role = self.tenant().roles.get(&self.backend.role).map(|role| role.name.clone());
        self.backend.actor.clone().unwrap_or_else(|| Actor::Role(role.unwrap_or_else(|| self.backend.role.to_string())))
    }

    pub fn allocate_role_oid(&self) -> Result<Oid> {
        fiber::wait(self.node.control().allocate_oid(self.tenant_id())).map_err(control_error)
    }

    /// Takes effect at once.
    pub fn create_database(&self, database: Database) -> Result<()> {
        fiber::wait(self.node.control().create_database(self.tenant_id(), database, self.actor()))
            .map(drop)
            .map_err(control_error)
    }

    /// How many other sessions are in a database, once those that are on their way out have had time to leave.
    pub fn other_sessions_in(&self, database: Oid) -> usize {
        let (count, began) = (|| self.others_in(database).len(), Instant::now());
        while count() > 0 && began.elapsed() < DEPARTURE_TIME {
            if fiber::wait_deferring_interrupts(tokio::time::sleep(DEPARTURE_POLL)).is_none() {
                break;
            }
        }
        count()
    }

    pub fn terminate_sessions_in(&self, database: Oid) {
        self.others_in(database).iter().for_each(|backend| backend.interrupt.terminate());
    }

    fn others_in(&self, database: Oid) -> Vec<Arc<Backend>> {
        let mut backends = self.node.backends_of(self.tenant_id());
        backends.retain(|backend| backend.database_oid == database && backend.pid != self.pid() && !backend.is_worker);
        backends
    }

    pub(super) fn is_superuser(&self, role: Oid) -> bool {
        self.tenant().roles.get(&role).is_some_and(|role| role.superuser)
    }

    pub(super) fn role_name(&self, role: Oid) -> String {
        let predefined =
            || access::PREDEFINED_ROLES.iter().find(|(oid, _)| *oid == role).map(|(_, name)| (*name).to_owned());
        self.tenant().roles.get(&role).map(|role| role.name.clone()).or_else(predefined).unwrap_or_default()
    }

    /// Checks a new value for `role` or `session_authorization`, and returns it as it is stored: by OID, so that
    /// renaming the role changes nothing.
    pub(super) fn check_identity(&self, key: &str, name: Option<&str>) -> Result<Option<String>> {
        if self.roles.borrowed.get().is_some() {
            bail!(INSUFFICIENT_PRIVILEGE, "cannot set parameter \"{key}\" within security-definer function");
        }
        let Some(name) = name.filter(|name| (key, *name) != ("role", "none")) else {
            return Ok(name.map(str::to_owned));
        };
        let cx = Context::new(self)?;
        let role = access::role_named(&cx, name)
            .map_err(|_| err!(INVALID_PARAMETER_VALUE, "role \"{name}\" does not exist"))?;
        if key == "role" && !access::can_set_role(&cx, self.session_role(), role) {
            bail!(INSUFFICIENT_PRIVILEGE, "permission denied to set role \"{name}\"");
        }
        if key != "role" && role != self.backend.role && !self.is_superuser(self.backend.role) {
            bail!(INSUFFICIENT_PRIVILEGE, "permission denied to set session authorization \"{name}\"");
        }
        Ok(Some(role.to_string()))
    }
}
