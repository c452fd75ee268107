//! The start and the end of a session.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tarn_format::TenantId;
use tarn_platform::control::{Actor, Database, Role, Tenant};
use tarn_platform::fiber::Interrupt;
use tarn_txn::{Access, Attachment};
use tarn_types::{Oid, Result, bail, datetime, err};

use super::node::OpenDatabase;
use super::settings::{REPLICA, Scope, Settings, parse_flag};
use super::{Backend, Client, Node, Session, Severity};
use crate::access;

/// As `max_connections` says.
const MAX_SESSIONS: usize = 10_000;

/// A client that has proved who it is.
#[derive(Clone, Serialize, Deserialize)]
pub struct Login {
    pub tenant: TenantId,
    pub role: Oid,
    /// Who the audit log names, if not the role.
    pub actor: Option<Actor>,
    pub database: String,
    /// In the order in which they apply.
    pub settings: Vec<(String, String)>,
    /// The client's address, and ours.
    pub addresses: Option<(SocketAddr, SocketAddr)>,
    /// What a cancel request must present.
    pub cancel_key: Vec<u8>,
}

impl Login {
    /// The role of somebody who may only look. No password or key logs in as it, and its transactions are all read-only.
    pub const VIEWER: Oid = access::READ_ALL_DATA;

    /// Whether it has asked for a read replica.
    pub fn wants_replica(&self) -> Result<bool> {
        let asked = self.settings.iter().rfind(|(name, _)| name.eq_ignore_ascii_case(REPLICA));
        let wish = asked.map_or(Some(false), |(_, value)| parse_flag(value));
        wish.ok_or_else(|| err!(INVALID_PARAMETER_VALUE, "parameter \"{REPLICA}\" requires a Boolean value"))
    }
}

impl Session {
    /// Opens the database too, if this is its first session.
    pub fn open(node: Arc<Node>, login: Login, interrupt: Arc<Interrupt>, client: Rc<dyn Client>) -> Result<Rc<Self>> {
        let tenant = node.control().tenant(login.tenant);
        let found = tenant.as_ref().and_then(|tenant| Some((tenant, role_of(tenant, &login)?)));
        let (tenant, role) = found.ok_or_else(|| err!(INVALID_AUTHORIZATION_SPECIFICATION, "the role was dropped"))?;
        if !role.login {
            bail!(INVALID_AUTHORIZATION_SPECIFICATION, "role \"{}\" is not permitted to log in", role.name);
        }
        let name = &login.database;
        let entry = tenant
            .database_named(name)
            .ok_or_else(|| err!(INVALID_CATALOG_NAME, "database \"{name}\" does not exist"))?;
        if !entry.allow_connections {
            bail!(OBJECT_NOT_IN_PREREQUISITE_STATE, "database \"{name}\" is not currently accepting connections");
        }
        if !access::may_connect(tenant, role.oid, entry) {
            return Err(
                access::denied("database", &format!("\"{name}\"")).detail("User does not have CONNECT privilege.")
            );
        }
        let session = Self::enter(node, tenant, entry, &login, None, interrupt, client)?;
        session.apply_login_settings(&role, entry, &login.settings)?;
        session.commit()?;
        Ok(session)
    }

    /// A session that comes from another node, with its process id, has passed the limits on connections before.
    pub(super) fn enter(
        node: Arc<Node>,
        tenant: &Tenant,
        entry: &Database,
        login: &Login,
        former_pid: Option<u32>,
        interrupt: Arc<Interrupt>,
        client: Rc<dyn Client>,
    ) -> Result<Rc<Self>> {
        interrupt.share.set(tenant.share());
        let access = if login.wants_replica()? { Access::Replica } else { Access::Primary };
        let database = node.open_database(entry.id, tenant.share(), access)?;
        let now = datetime::from_unix_micros(node.clock().wall_us());
        let backend = node.register(former_pid, |pid, others| {
            if node.is_draining() {
                bail!(CANNOT_CONNECT_NOW, "the database system is shutting down");
            }
            if others.len() >= MAX_SESSIONS {
                bail!(TOO_MANY_CONNECTIONS, "sorry, too many clients already");
            }
            if let Some(role) = role_of(tenant, login).filter(|_| former_pid.is_none()) {
                let clients = others.values().filter(|other| other.tenant == login.tenant && !other.is_worker);
                check_connection_limits(&role, entry, clients)?;
                super::quota::check_connections(&node, tenant, entry, others.values())?;
            }
            Ok(Backend {
                pid,
                interrupt,
                role: login.role,
                actor: login.actor.clone(),
                addresses: login.addresses,
                is_worker: false,
                database: database.database.clone(),
                tenant: login.tenant,
                database_oid: entry.oid,
                database_name: entry.name.as_str().into(),
                cancel_key: login.cancel_key.clone(),
                started_at: now,
                activity: Mutex::default(),
                inbox: Default::default(),
            })
        })?;
        Ok(Self::assemble(node, database, backend, client))
    }

    pub(super) fn assemble(
        node: Arc<Node>,
        database: Arc<OpenDatabase>,
        backend: Arc<Backend>,
        client: Rc<dyn Client>,
    ) -> Rc<Self> {
        database.owner.get_or_init(|| (backend.tenant, backend.database_oid));
        Rc::new(Self {
            attachment: Attachment::new(database.database.clone(), backend.pid),
            settings: RefCell::new(Settings::new(backend.role, database.database.is_replica())),
            statement_timestamp: Cell::new(backend.started_at),
            call_began: Cell::new(Instant::now()),
            node,
            database,
            backend,
            client,
            has_unreported_settings: Cell::new(true),
            reported: RefCell::default(),
            roles: Default::default(),
            governor: Default::default(),
            transactions: Default::default(),
            statements: Default::default(),
            portals: Default::default(),
            channels: RefCell::default(),
            is_doomed: Cell::new(false),
            state: Default::default(),
        })
    }

    /// The more specific source wins, and the client wins over all.
    fn apply_login_settings(&self, role: &Role, database: &Database, from_client: &[(String, String)]) -> Result<()> {
        let of_role = |place| role.settings.iter().filter(move |setting| setting.in_database == place);
        for setting in database.settings.iter().chain(of_role(None)).chain(of_role(Some(database.oid))) {
            // Whoever stored it was allowed to. One that no longer works must not lock the role out.
            if let Err(error) = self.assign(&setting.name, Some(&setting.value), Scope::Login, true) {
                self.notice(Severity::Warning, error);
            }
        }
        let mut from_client = from_client.iter().filter(|(name, _)| !name.eq_ignore_ascii_case(REPLICA));
        from_client.try_for_each(|(name, value)| self.assign(name, Some(value), Scope::Login, role.superuser))
    }

    /// Rolls back whatever is open. The rest goes when the session is dropped.
    pub fn close(&self) {
        self.roll_back();
        self.portals.clear();
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.stop_listening();
        self.node.unregister(self.pid());
    }
}

fn role_of<'a>(tenant: &'a Tenant, login: &Login) -> Option<Cow<'a, Role>> {
    match login.role {
        Login::VIEWER => Some(Cow::Owned(Role { oid: Login::VIEWER, login: true, ..Role::default() })),
        oid => tenant.roles.get(&oid).map(Cow::Borrowed),
    }
}

fn check_connection_limits<'a>(
    role: &Role,
    database: &Database,
    others: impl Iterator<Item = &'a Arc<Backend>> + Clone,
) -> Result<()> {
    let is_reached = |limit: Option<u32>, counts: &dyn Fn(&Backend) -> bool| {
        !role.superuser
            && limit.is_some_and(|limit| others.clone().filter(|other| counts(other)).count() >= limit as usize)
    };
    if is_reached(role.connection_limit, &|other| other.role == role.oid) {
        bail!(TOO_MANY_CONNECTIONS, "too many connections for role \"{}\"", role.name);
    }
    if is_reached(database.connection_limit, &|other| other.database_oid == database.oid) {
        bail!(TOO_MANY_CONNECTIONS, "too many connections for database \"{}\"", database.name);
    }
    Ok(())
}
