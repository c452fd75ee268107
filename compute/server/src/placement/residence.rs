//! Counts what uses a tenant at this node, so that its seat moves only when nothing does.
//!
//! A user counts itself and then looks at the phase; a move sets the phase and then looks at the count. So one of them
//! always sees the other.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU8, AtomicUsize};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Open,
    /// No transaction begins. It can open again.
    Paused,
    /// Sessions pack up. It is final: a tenant that comes back has another residence.
    Leaving,
}

#[derive(Default)]
pub(super) struct Residence {
    phase: AtomicU8,
    stays: AtomicUsize,
    at_work: AtomicUsize,
    /// Held for a move.
    pub turn: tokio::sync::Mutex<()>,
}

/// A session or a request. It is *at work* while it may have a transaction.
pub(crate) struct Stay {
    residence: Arc<Residence>,
    is_at_work: bool,
}

impl Residence {
    pub fn phase(&self) -> Phase {
        [Phase::Open, Phase::Paused, Phase::Leaving][usize::from(self.phase.load(SeqCst))]
    }

    pub fn enter(&self, phase: Phase) {
        self.phase.store(phase as u8, SeqCst);
    }

    pub fn is_quiet(&self) -> bool {
        self.at_work.load(SeqCst) == 0
    }

    pub fn is_empty(&self) -> bool {
        self.stays.load(SeqCst) == 0
    }

    pub fn admit(self: Arc<Self>) -> Option<Stay> {
        self.stays.fetch_add(1, SeqCst);
        Some(Stay { residence: self, is_at_work: false }).filter(|stay| stay.phase() != Phase::Leaving)
    }

    /// For what takes over from a stay that is still at work, and so needs no look at the phase.
    pub fn prolong(self: Arc<Self>) -> Stay {
        self.stays.fetch_add(1, SeqCst);
        self.at_work.fetch_add(1, SeqCst);
        Stay { residence: self, is_at_work: true }
    }
}

impl Stay {
    pub fn phase(&self) -> Phase {
        self.residence.phase()
    }

    pub fn is_at_work(&self) -> bool {
        self.is_at_work
    }

    /// False if no transaction may begin. One that is at work already may always go on.
    pub fn start_work(&mut self) -> bool {
        if !std::mem::replace(&mut self.is_at_work, true) {
            self.residence.at_work.fetch_add(1, SeqCst);
            if self.phase() != Phase::Open {
                self.rest();
            }
        }
        self.is_at_work
    }

    pub fn rest(&mut self) {
        if std::mem::take(&mut self.is_at_work) {
            self.residence.at_work.fetch_sub(1, SeqCst);
        }
    }
}

impl Drop for Stay {
    fn drop(&mut self) {
        self.rest();
        self.residence.stays.fetch_sub(1, SeqCst);
    }
}
