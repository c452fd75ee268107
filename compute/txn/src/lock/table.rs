//! The shared lock table: who holds what, and who waits.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use hashbrown::HashMap;
use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;
use tarn_format::Lsn;
use tarn_platform::fiber;
use tokio::sync::oneshot;

use super::{LockInfo, LockMode, LockScope, LockTarget, Modes, Wait};
use crate::{Error, Result};

const STRONG_PARTITIONS: usize = 64;
/// Bounds how long another core waits for the table, which it cannot spend on other tenants.
pub(super) const LOCKS_PER_RELEASE: usize = 32;

/// The weak table locks that one session took without telling the table.
pub(super) type WeakLocks = Mutex<Vec<(u32, LockMode)>>;

pub(crate) struct LockTable {
    state: Mutex<State>,
    /// How many strong table locks are held or awaited, by OID modulo the length.
    strong: [AtomicU32; STRONG_PARTITIONS],
}

#[derive(Default)]
pub(super) struct State {
    /// A hash table of many rows' locks would hold up the core each time that it grew.
    pub locks: BTreeMap<LockTarget, Lock>,
    /// What each waiting session waits for.
    pub waiting: HashMap<u32, LockTarget>,
    sessions: HashMap<u32, Arc<WeakLocks>>,
}

#[derive(Default)]
pub(super) struct Lock {
    pub holders: SmallVec<[(u32, Modes); 1]>,
    pub queue: VecDeque<Waiter>,
    /// The last commit that gave it up before being durable. Whoever gets it depends on that commit.
    handed_over_by: Lsn,
    /// How many such commits still wait for the log. The lock is remembered for as long.
    unconfirmed: u32,
}

#[derive(Clone, Copy)]
pub(super) struct Request {
    pub pid: u32,
    pub mode: LockMode,
    pub scope: LockScope,
}

pub(super) struct Waiter {
    pub request: Request,
    /// It waits only for holders, because taking its turn would deadlock.
    pub jumps_queue: bool,
    granted: oneshot::Sender<Lsn>,
}

#[derive(PartialEq)]
pub(super) enum Acquired {
    /// After this commit, which may not be durable yet.
    Newly(Lsn),
    Already,
    Busy,
}

impl Default for LockTable {
    fn default() -> Self {
        Self { state: Mutex::default(), strong: [const { AtomicU32::new(0) }; STRONG_PARTITIONS] }
    }
}

impl LockTable {
    pub(super) fn register(&self, pid: u32) -> Arc<WeakLocks> {
        self.state.lock().sessions.entry(pid).or_default().clone()
    }

    pub(super) fn unregister(&self, pid: u32) {
        self.state.lock().sessions.remove(&pid);
    }

    /// Whether a weak lock may bypass the table. The caller holds its [`WeakLocks`], which a strong request visits
    /// after raising the count, so one of the two always notices the other.
    pub(super) fn allows_bypass(&self, oid: u32) -> bool {
        self.strong[oid as usize % STRONG_PARTITIONS].load(Ordering::SeqCst) == 0
    }

    pub(super) fn acquire(&self, target: &LockTarget, request: Request, wait: Wait) -> Result<Acquired> {
        let Some((oid, count)) = self.strong_count(target, request.mode) else {
            return self.acquire_in_table(target, request, wait);
        };
        count.fetch_add(1, Ordering::SeqCst);
        self.state.lock().adopt_weak_locks(oid);
        let outcome = self.acquire_in_table(target, request, wait);
        if !matches!(outcome, Ok(Acquired::Newly(_))) {
            count.fetch_sub(1, Ordering::SeqCst);
        }
        outcome
    }

    fn acquire_in_table(&self, target: &LockTarget, request: Request, wait: Wait) -> Result<Acquired> {
        let mut state = self.state.lock();
        let lock = state.locks.entry(target.clone()).or_default();
        let held = lock.modes_of(request.pid);
        if held & request.bit() != 0 {
            return Ok(Acquired::Already);
        }
        // Whoever is in the queue may be waiting for this very holder.
        let jumps_queue = held != 0;
        if lock.can_grant(request, if jumps_queue { 0 } else { lock.queue.len() }) {
            lock.grant(request);
            return Ok(Acquired::Newly(lock.handed_over_by));
        }
        if wait == Wait::Never {
            return Ok(Acquired::Busy);
        }
        let (granted, grant) = oneshot::channel();
        let position = if jumps_queue { 0 } else { lock.queue.len() };
        lock.queue.insert(position, Waiter { request, jumps_queue, granted });
        state.waiting.insert(request.pid, target.clone());
        if let Some(pids) = state.find_deadlock(request.pid) {
            state.withdraw(target.clone(), request);
            return Err(Error::Deadlock { pids: pids.into() });
        }
        drop(state);
        let granted =
            fiber::wait_for_lock(grant).inspect_err(|_| self.state.lock().withdraw(target.clone(), request))?;
        Ok(Acquired::Newly(granted.expect("only its own session takes a waiter from the queue")))
    }

    /// Moves from `held` to `given` the key locks that someone waits for, and lets those go on after commit `lsn`.
    pub(super) fn hand_over(
        &self,
        pid: u32,
        lsn: Lsn,
        held: &mut Vec<(LockTarget, LockMode)>,
        given: &mut Vec<LockTarget>,
    ) {
        let mut state = self.state.lock();
        if state.waiting.is_empty() {
            return;
        }
        held.retain(|(target, mode)| {
            let awaited = |lock: &&mut Lock| matches!(target, LockTarget::Key(_)) && !lock.queue.is_empty();
            let Some(lock) = state.locks.get_mut(target).filter(awaited) else { return true };
            lock.handed_over_by = lock.handed_over_by.max(lsn);
            lock.unconfirmed += 1;
            state.withdraw(target.clone(), Request { pid, mode: *mode, scope: LockScope::Transaction });
            given.push(target.clone());
            false
        });
    }

    /// The commit that handed these over is visible, or has closed the database.
    pub(super) fn confirm(&self, given: impl Iterator<Item = LockTarget>) {
        let mut state = self.state.lock();
        for target in given {
            let Entry::Occupied(mut entry) = state.locks.entry(target) else { panic!("an unknown lock is confirmed") };
            entry.get_mut().unconfirmed -= 1;
            if entry.get().is_unused() {
                entry.remove();
            }
        }
    }

    pub(super) fn release(&self, locks: impl IntoIterator<Item = (LockTarget, Request)>) {
        let mut state = None;
        for ((target, request), released) in locks.into_iter().zip(1..) {
            let strong = self.strong_count(&target, request.mode);
            state.get_or_insert_with(|| self.state.lock()).withdraw(target, request);
            if let Some((_, count)) = strong {
                count.fetch_sub(1, Ordering::SeqCst);
            }
            if released % LOCKS_PER_RELEASE == 0 {
                state.take().into_iter().for_each(MutexGuard::unlock_fair);
            }
        }
    }

    fn strong_count(&self, target: &LockTarget, mode: LockMode) -> Option<(u32, &AtomicU32)> {
        match *target {
            LockTarget::Object(oid) if mode.is_strong() => Some((oid, &self.strong[oid as usize % STRONG_PARTITIONS])),
            _ => None,
        }
    }

    /// Every lock, except the row and key locks that nobody waits for.
    pub fn list(&self) -> Vec<LockInfo> {
        let state = self.state.lock();
        let mut list = Vec::new();
        for (target, lock) in &state.locks {
            if matches!(target, LockTarget::Key(_)) && lock.queue.is_empty() {
                continue;
            }
            let info = |pid, mode, granted| LockInfo { target: target.clone(), pid, mode, granted };
            for &(pid, modes) in &lock.holders {
                let is_held = |mode: &LockMode| (modes | modes >> 8) & mode.bit(LockScope::Transaction) != 0;
                list.extend(LockMode::ALL.into_iter().filter(is_held).map(|mode| info(pid, mode, true)));
            }
            list.extend(lock.queue.iter().map(|waiter| info(waiter.request.pid, waiter.request.mode, false)));
        }
        for (&pid, weak) in &state.sessions {
            let info = |&(oid, mode): &_| LockInfo { target: LockTarget::Object(oid), pid, mode, granted: true };
            list.extend(weak.lock().iter().map(info));
        }
        list
    }

    /// The sessions that keep `pid` waiting.
    pub fn blockers(&self, pid: u32) -> Vec<u32> {
        self.state.lock().blockers(pid).into_iter().map(|blocker| blocker.pid).collect()
    }
}

impl State {
    fn adopt_weak_locks(&mut self, oid: u32) {
        for (&pid, weak) in &self.sessions {
            for (_, mode) in weak.lock().extract_if(.., |(held, _)| *held == oid) {
                let lock = self.locks.entry(LockTarget::Object(oid)).or_default();
                lock.grant(Request { pid, mode, scope: LockScope::Transaction });
            }
        }
    }

    /// Takes back a request, whether it was granted or still waits.
    fn withdraw(&mut self, target: LockTarget, request: Request) {
        let Entry::Occupied(mut entry) = self.locks.entry(target) else { panic!("an unknown lock is released") };
        let lock = entry.get_mut();
        lock.holders.retain(|(pid, modes)| {
            *modes &= if *pid == request.pid { !request.bit() } else { Modes::MAX };
            *modes != 0
        });
        if !lock.queue.is_empty() {
            if self.waiting.remove(&request.pid).is_some() {
                lock.queue.retain(|waiter| waiter.request.pid != request.pid);
            }
            lock.grant_waiters(&mut self.waiting);
        }
        if lock.is_unused() {
            entry.remove();
        }
    }
}

impl Request {
    pub fn bit(self) -> Modes {
        self.mode.bit(self.scope)
    }

    pub fn conflicts_with(self, pid: u32, modes: Modes) -> bool {
        pid != self.pid && modes & self.mode.conflicts() != 0
    }
}

impl Lock {
    fn is_unused(&self) -> bool {
        self.holders.is_empty() && self.unconfirmed == 0
    }

    fn modes_of(&self, pid: u32) -> Modes {
        self.holders.iter().find(|(holder, _)| *holder == pid).map_or(0, |(_, modes)| *modes)
    }

    /// Whether neither a holder nor one of the first `ahead` waiters conflicts with the request.
    fn can_grant(&self, request: Request, ahead: usize) -> bool {
        let waiters = self.queue.iter().take(ahead).map(|waiter| (waiter.request.pid, waiter.request.bit()));
        !self.holders.iter().copied().chain(waiters).any(|(pid, modes)| request.conflicts_with(pid, modes))
    }

    fn grant(&mut self, request: Request) {
        match self.holders.iter_mut().find(|(holder, _)| *holder == request.pid) {
            Some((_, modes)) => *modes |= request.bit(),
            None => self.holders.push((request.pid, request.bit())),
        }
    }

    pub fn grant_waiters(&mut self, waiting: &mut HashMap<u32, LockTarget>) {
        let mut position = 0;
        while let Some(waiter) = self.queue.get(position) {
            if !self.can_grant(waiter.request, if waiter.jumps_queue { 0 } else { position }) {
                position += 1;
                continue;
            }
            let waiter = self.queue.remove(position).expect("the waiter was just seen");
            self.grant(waiter.request);
            waiting.remove(&waiter.request.pid);
            // A waiter that was interrupted meanwhile withdraws the lock again itself.
            let _ = waiter.granted.send(self.handed_over_by);
        }
    }
}
