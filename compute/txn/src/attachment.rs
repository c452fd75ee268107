//! What a session keeps in a database between transactions.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use tarn_format::Lsn;

use crate::lock::Locker;
use crate::snapshot::Snapshot;
use crate::writes::Temporary;
use crate::{Database, Isolation, Result, Transaction};

/// A session's temporary tables and session-level locks, which end with it and its last transaction.
pub struct Attachment(Rc<Session>);

pub(crate) struct Session {
    pub database: Arc<Database>,
    pub pid: u32,
    pub locker: RefCell<Locker>,
    pub temporary: RefCell<Temporary>,
    pub in_transaction: Cell<bool>,
    /// The last commit that passed it a lock while waiting for the log. The session reads that commit at once.
    pub depends_on: Cell<Lsn>,
}

impl Session {
    /// The newest commit that this session may read.
    pub fn horizon(&self) -> Lsn {
        self.database.lsn().max(self.depends_on.get())
    }

    pub fn snapshot(&self) -> Result<Snapshot> {
        let mut snapshot = self.database.snapshot()?;
        snapshot.lsn = snapshot.lsn.max(self.depends_on.get());
        Ok(snapshot)
    }

    #[inline]
    pub fn confirm_reads(&self) -> Result<()> {
        let needed = self.depends_on.get();
        if needed > self.database.lsn() { self.database.wait_for_queued(needed) } else { Ok(()) }
    }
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
            depends_on: Cell::default(),
        }))
    }

    pub fn database(&self) -> &Arc<Database> {
        &self.0.database
    }

    /// Whether it holds an advisory lock that outlasts its transaction.
    pub fn has_session_locks(&self) -> bool {
        self.0.locker.borrow().has_session_locks()
    }

    /// Waits until all that the session has read is durable. Call it before anything of that reaches the client.
    #[inline]
    pub fn confirm_reads(&self) -> Result<()> {
        self.0.confirm_reads()
    }

    /// Keeps the database from being suspended, but does not yet wake it. The previous transaction must have ended.
    pub fn begin(&self, isolation: Isolation) -> Transaction {
        Transaction::begin(self.0.clone(), isolation)
    }
}
