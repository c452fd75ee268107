//! One session's side of locking: what it holds, in the order it took it, so that a savepoint can give some back.

use std::sync::Arc;

use hashbrown::HashMap;
use tarn_format::Lsn;

use super::table::{Acquired, LOCKS_PER_RELEASE, Request, WeakLocks};
use super::{AdvisoryKey, LockMode, LockScope, LockTable, LockTarget, Modes, Wait};
use crate::span::Key;
use crate::{Error, Result};

const MAX_WEAK_LOCKS: usize = 64;
/// From the budget on, a transaction takes the whole table if that is free. At this multiple it waits for it.
const BUDGETS_BEFORE_WAITING: usize = 8;
const KEYS_BETWEEN_ESCALATIONS: usize = 1024;
/// Advisory locks cannot escalate, so they are refused at this multiple.
const BUDGETS_OF_ADVISORY_LOCKS: usize = 20;
const RETAINED_ENTRIES: usize = 256;

pub(crate) struct Locker {
    table: Arc<LockTable>,
    pid: u32,
    key_budget: usize,
    weak: Arc<WeakLocks>,
    /// The transaction's locks.
    held: Vec<(LockTarget, LockMode)>,
    /// Those that its commit has passed on before it was durable.
    given: Vec<LockTarget>,
    /// The last commit that passed one on to this session.
    pub follows: Lsn,
    objects: HashMap<u32, Object>,
    /// The session's advisory locks, with how often each was taken.
    advisory: HashMap<(AdvisoryKey, LockMode), u64>,
    /// How many of the transaction's locks are advisory.
    advisory_held: usize,
}

#[derive(Default)]
struct Object {
    modes: Modes,
    keys_locked: usize,
}

impl Locker {
    pub fn new(table: Arc<LockTable>, pid: u32, key_budget: usize) -> Self {
        let weak = table.register(pid);
        let (held, given, follows, objects, advisory) = Default::default();
        Self { table, pid, key_budget, weak, held, given, follows, objects, advisory, advisory_held: 0 }
    }

    pub fn lock_object(&mut self, oid: u32, mode: LockMode, wait: Wait) -> Result<bool> {
        let bit = mode.bit(LockScope::Transaction);
        if self.objects.get(&oid).is_some_and(|object| object.modes & bit != 0) {
            return Ok(true);
        }
        let is_granted = self.lock_weakly(oid, mode) || self.lock(LockTarget::Object(oid), mode, wait)?;
        if is_granted {
            self.objects.entry(oid).or_default().modes |= bit;
        }
        Ok(is_granted)
    }

    fn lock_weakly(&mut self, oid: u32, mode: LockMode) -> bool {
        let mut weak = self.weak.lock();
        let bypasses = mode.is_weak() && weak.len() < MAX_WEAK_LOCKS && self.table.allows_bypass(oid);
        if bypasses {
            weak.push((oid, mode));
            self.held.push((LockTarget::Object(oid), mode));
        }
        bypasses
    }

    /// Whoever locks a key of a table holds at least ROW SHARE on it, so EXCLUSIVE on the table covers every key.
    pub fn lock_key(&mut self, table: Option<u32>, key: &[u8], mode: LockMode, wait: Wait) -> Result<bool> {
        if let Some(oid) = table {
            let object = self.objects.entry(oid).or_default();
            if object.modes & LockMode::RowShare.conflicts() != 0 {
                return Ok(true);
            }
            let count = object.keys_locked;
            let must_escalate = count >= BUDGETS_BEFORE_WAITING * self.key_budget && wait == Wait::Block;
            let may_escalate =
                count.checked_sub(self.key_budget).is_some_and(|over| over % KEYS_BETWEEN_ESCALATIONS == 0);
            let escalation_wait = if must_escalate { Wait::Block } else { Wait::Never };
            if (must_escalate || may_escalate) && self.lock_object(oid, LockMode::Exclusive, escalation_wait)? {
                return Ok(true);
            }
        }
        let before = self.held.len();
        let is_granted = self.lock(LockTarget::Key(Key::from_slice(key)), mode, wait)?;
        if let Some(object) = table.and_then(|oid| self.objects.get_mut(&oid)) {
            object.keys_locked += self.held.len() - before;
        }
        Ok(is_granted)
    }

    pub fn lock_advisory(&mut self, key: AdvisoryKey, mode: LockMode, scope: LockScope, wait: Wait) -> Result<bool> {
        if self.advisory.len() + self.advisory_held >= BUDGETS_OF_ADVISORY_LOCKS * self.key_budget {
            return Err(Error::LimitExceeded("too many advisory locks"));
        }
        let target = LockTarget::Advisory(key);
        if scope == LockScope::Transaction {
            return self.lock(target, mode, wait);
        }
        let is_granted = self.table.acquire(&target, self.request(mode, scope), wait)? != Acquired::Busy;
        if is_granted {
            *self.advisory.entry((key, mode)).or_default() += 1;
        }
        Ok(is_granted)
    }

    pub fn unlock_advisory(&mut self, key: AdvisoryKey, mode: LockMode) -> bool {
        let Some(count) = self.advisory.get_mut(&(key, mode)) else { return false };
        *count -= 1;
        if *count == 0 {
            self.advisory.remove(&(key, mode));
            self.table.release([(LockTarget::Advisory(key), self.request(mode, LockScope::Session))]);
        }
        true
    }

    pub fn has_session_locks(&self) -> bool {
        !self.advisory.is_empty()
    }

    pub fn unlock_all_advisory(&mut self) {
        let locks = std::mem::take(&mut self.advisory).into_keys();
        self.table
            .release(locks.map(|(key, mode)| (LockTarget::Advisory(key), self.request(mode, LockScope::Session))));
    }

    fn lock(&mut self, target: LockTarget, mode: LockMode, wait: Wait) -> Result<bool> {
        let acquired = self.table.acquire(&target, self.request(mode, LockScope::Transaction), wait)?;
        if let Acquired::Newly(after) = acquired {
            self.follows = self.follows.max(after);
            self.advisory_held += usize::from(matches!(target, LockTarget::Advisory(_)));
            self.held.push((target, mode));
        }
        Ok(acquired != Acquired::Busy)
    }

    fn request(&self, mode: LockMode, scope: LockScope) -> Request {
        Request { pid: self.pid, mode, scope }
    }

    pub fn mark(&self) -> usize {
        self.held.len()
    }

    /// Lets those who wait for the keys of a small transaction go on, now that it is queued as commit `lsn`.
    pub fn hand_over(&mut self, lsn: Lsn) {
        if self.held.len() <= LOCKS_PER_RELEASE {
            self.table.hand_over(self.pid, lsn, &mut self.held, &mut self.given);
        }
    }

    /// Releases the transaction's locks that were taken after `mark`.
    pub fn release_after(&mut self, mark: usize) {
        if !self.given.is_empty() {
            self.table.confirm(self.given.drain(..));
        }
        if self.held.len() > mark {
            let (mut weak, objects) = (self.weak.lock(), &mut self.objects);
            let bypassed = self.held.extract_if(mark.., |(target, mode)| {
                let LockTarget::Object(oid) = *target else { return false };
                objects.entry(oid).or_default().modes &= !mode.bit(LockScope::Transaction);
                weak.iter().position(|held| *held == (oid, *mode)).map(|position| weak.swap_remove(position)).is_some()
            });
            bypassed.for_each(drop);
            drop(weak);
            let request = |mode| Request { pid: self.pid, mode, scope: LockScope::Transaction };
            while self.held.len() > mark {
                let step = self.held.drain(mark.max(self.held.len().saturating_sub(LOCKS_PER_RELEASE))..);
                let advisory = step.as_slice().iter().filter(|(target, _)| matches!(target, LockTarget::Advisory(_)));
                self.advisory_held -= advisory.count();
                self.table.release(step.map(|(target, mode)| (target, request(mode))));
                if self.held.len() > mark {
                    tarn_platform::fiber::pause_briefly();
                }
            }
        }
        if mark == 0 {
            self.objects.clear();
            self.objects.shrink_to(RETAINED_ENTRIES);
            self.held.shrink_to(RETAINED_ENTRIES);
        }
    }
}

impl Drop for Locker {
    fn drop(&mut self) {
        self.release_after(0);
        self.unlock_all_advisory();
        self.table.unregister(self.pid);
    }
}
