//! What a session keeps in a database between transactions.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use crate::lock::Locker;
use crate::writes::Temporary;
use crate::{Database, Isolation, Transaction};

/// A session's temporary tables and session-level locks, which end with it and its last transaction.
pub struct Attachment(Rc<Session>);

pub(crate) struct Session {
    pub database: Arc<Database>,
    pub pid: u32,
    pub locker: RefCell<Locker>,
    pub temporary: RefCell<Temporary>,
    pub in_transaction: Cell<bool>,
}

impl Attachment {
    /// `pid` names the session in locks and notifications, and is unique among those attached.
    pub fn new(database: Arc<Database>, pid: u32) -> Self {
        let locker = Locker::new(database.locks.clone(), pid, database.environment.limits.key_locks);
        Self(Rc::new(Session {
            database,
            pid,
            locker: RefCell::new(locker),
            temporary: RefCell::default(),
            in_transaction: Cell::new(false),
        }))
    }

    pub fn database(&self) -> &Arc<Database> {
        &self.0.database
    }

    /// Whether it holds an advisory lock that outlasts its transaction.
    pub fn has_session_locks(&self) -> bool {
        self.0.locker.borrow().has_session_locks()
    }

    /// Keeps the database from being suspended, but does not yet wake it. The previous transaction must have ended.
    pub fn begin(&self, isolation: Isolation) -> Transaction {
        Transaction::begin(self.0.clone(), isolation)
    }
}
