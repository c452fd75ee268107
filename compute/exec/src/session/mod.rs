//! One client's conversation with one database.
//!
//! A protocol server opens a [`Session`] and calls it with the client's requests; the replies go to its [`Client`].
//! After any error the server calls [`Session::abort`]. Running code calls back into the session, so every method takes
//! `&self`, and none holds a borrow of the session's state while it calls out.

mod backend;
mod backup;
pub(crate) mod calls;
mod client;
mod commands;
mod cursor;
mod departure;
mod extended;
mod footprint;
mod idle;
mod listen;
mod literals;
mod login;
mod node;
mod output;
mod own_statements;
mod packing;
mod parcel;
mod portal;
mod quota;
mod readings;
mod roles;
mod rows;
mod set;
pub(crate) mod settings;
mod simple;
mod statement;
mod suspension;
mod transaction;
mod transaction_commands;
pub(crate) mod views;
mod worker;

use std::cell::{Cell, RefCell};
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

pub use backend::Backend;
pub use client::{Client, CopyDirection, ResultColumn, RowLayout, Severity, WireFormat};
pub(crate) use extended::read_value;
pub use extended::{Binding, Description, Progress};
pub use idle::TransactionStatus;
pub use login::Login;
pub use node::{Node, Usage};
pub(crate) use quota::{exhausted, guard_size};
pub use readings::DatabaseReading;
pub use statement::RESULT_TYPE_CHANGED;
use tarn_format::TenantId;
use tarn_platform::control::ControlError;
use tarn_sql::ast::{self, DefElem, NodeEnum, NodeExt, Val};
use tarn_txn::Attachment;
use tarn_types::{ArcStr, Error, Formats, Oid, Result, SqlState, datetime};

use self::settings::Settings;
use crate::state::{DatabaseState, SessionState};

pub struct Session {
    node: Arc<Node>,
    database: Arc<node::OpenDatabase>,
    backend: Arc<Backend>,
    client: Rc<dyn Client>,
    settings: RefCell<Rc<Settings>>,
    /// The client may not know the values of some reported settings.
    has_unreported_settings: Cell<bool>,
    /// What it was last told, in the order of the definitions.
    reported: RefCell<Vec<Option<String>>>,
    roles: roles::Roles,
    governor: quota::Governor,
    transactions: transaction::Transactions,
    statements: statement::Statements,
    portals: portal::Portals,
    channels: RefCell<listen::Channels>,
    statement_timestamp: Cell<i64>,
    call_began: Cell<Instant>,
    /// An error has ended the session.
    is_doomed: Cell<bool>,
    state: SessionState,
    attachment: Attachment,
}

impl Session {
    pub fn node(&self) -> &Node {
        &self.node
    }

    pub fn backend(&self) -> &Backend {
        &self.backend
    }

    /// Once all that the session has read is durable, which it may not be just after a wait for a row.
    #[inline]
    pub fn client(&self) -> Result<&dyn Client> {
        self.attachment.confirm_reads()?;
        Ok(&*self.client)
    }

    /// A count of changed rows does not wait, so that the client's next statement overlaps the sync.
    fn complete(&self, tag: &str, rows: Option<u64>) -> Result<()> {
        let is_change = ["INSERT", "UPDATE", "DELETE", "MERGE"].iter().any(|keyword| tag.starts_with(keyword));
        if is_change { &*self.client } else { self.client()? }.complete(tag, rows);
        Ok(())
    }

    pub fn pid(&self) -> u32 {
        self.backend.pid
    }

    pub fn cancel_key(&self) -> &[u8] {
        &self.backend.cancel_key
    }

    pub fn tenant_id(&self) -> TenantId {
        self.backend.tenant
    }

    pub fn database_oid(&self) -> Oid {
        self.backend.database_oid
    }

    pub fn database_name(&self) -> &str {
        &self.backend.database_name
    }

    pub fn state(&self) -> &SessionState {
        &self.state
    }

    pub fn database_state(&self) -> &DatabaseState {
        &self.database.state
    }

    pub fn temp_dir(&self) -> &Path {
        &self.node.temp_dir
    }

    /// The time, as a `timestamptz` holds it.
    pub fn now(&self) -> i64 {
        datetime::from_unix_micros(self.node.clock().wall_us())
    }

    /// When the client's latest request arrived.
    pub fn statement_timestamp(&self) -> i64 {
        self.statement_timestamp.get()
    }

    pub fn formats(&self) -> Arc<Formats> {
        self.settings.borrow().formats.clone()
    }

    pub fn search_path(&self) -> ArcStr {
        self.settings.borrow().search_path.clone()
    }

    pub fn work_memory_bytes(&self) -> usize {
        self.settings.borrow().work_mem_bytes
    }

    pub fn query_memory_bytes(&self) -> usize {
        self.settings.borrow().query_memory_bytes
    }

    pub fn spreading(&self) -> crate::analytics::Spreading {
        self.settings.borrow().spreading
    }

    pub fn executor(&self) -> tarn_sql::planner::Executor {
        self.settings.borrow().executor
    }

    /// Differs whenever a setting that a plan may depend on does, and returns to its old value with that setting.
    pub fn settings_version(&self) -> u64 {
        self.settings.borrow().fingerprint
    }

    /// Sends a message that does not end the statement, unless `client_min_messages` hides it.
    pub fn notice(&self, severity: Severity, mut notice: Error) {
        let is_wanted = severity >= self.settings.borrow().least_severity_sent;
        if is_wanted && let Ok(client) = self.client() {
            // It could be in any of the texts that are running.
            notice.position = None;
            client.notice(severity, &notice);
        }
    }
}

pub fn control_error(error: ControlError) -> Error {
    Error::new(SqlState::from_code(error.sqlstate()).expect("every error has a well-formed code"), error.to_string())
}

/// An option's value as text, whichever way it was written. `None` if it has none, or a list.
pub fn option_text(option: &DefElem) -> Option<String> {
    constant_text(option.arg.get()?)
}

fn constant_text(node: &NodeEnum) -> Option<String> {
    Some(match node {
        NodeEnum::String(text) => text.sval.clone(),
        NodeEnum::Integer(number) => number.ival.to_string(),
        NodeEnum::Float(number) => number.fval.clone(),
        NodeEnum::Boolean(flag) => flag.boolval.to_string(),
        NodeEnum::TypeName(name) => ast::names(&name.names).join("."),
        NodeEnum::AConst(constant) => match constant.val.as_ref()? {
            Val::Sval(text) => text.sval.clone(),
            Val::Ival(number) => number.ival.to_string(),
            Val::Fval(number) => number.fval.clone(),
            Val::Boolval(flag) => flag.boolval.to_string(),
            Val::Bsval(bits) => bits.bsval.clone(),
        },
        _ => return None,
    })
}

/// Turns an error's byte offset in `sql` into the count of characters that clients expect.
#[cold]
fn locate(mut error: Error, sql: &str) -> Error {
    error.position = error.position.and_then(|offset| Some(sql.get(..offset)?.chars().count()));
    error
}

/// For an error that points into some other text than the client's request.
#[cold]
pub(crate) fn unlocated(mut error: Error) -> Error {
    error.position = None;
    error
}
