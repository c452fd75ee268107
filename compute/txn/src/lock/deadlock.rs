//! Finds cycles among waiting sessions.
//!
//! A session that is granted a lock is running, so a cycle can only form when a session starts to wait, and then
//! passes through that session. A cycle that exists only because of a queue's order is undone by letting a waiter
//! go first.

use hashbrown::HashSet;
use smallvec::{SmallVec, smallvec};

use super::table::State;

#[derive(Clone, Copy)]
pub(super) struct Blocker {
    pub pid: u32,
    /// It is only ahead in the queue.
    is_waiter: bool,
}

impl State {
    /// The sessions of a cycle through `pid`, which has just started to wait, if no reordering avoids one.
    pub(super) fn find_deadlock(&mut self, pid: u32) -> Option<Vec<u32>> {
        if !self.may_wait_for_itself(pid) {
            return None;
        }
        loop {
            let cycle = self.find_cycle(pid)?;
            let waiters = std::iter::once(pid).chain(cycle.iter().map(|blocker| blocker.pid));
            let Some((queued, _)) = waiters.clone().zip(&cycle).find(|(_, blocker)| blocker.is_waiter) else {
                return Some(waiters.take(cycle.len()).collect());
            };
            let lock = self.locks.get_mut(&self.waiting[&queued]).expect("a waiter's lock exists");
            for waiter in &mut lock.queue {
                waiter.jumps_queue |= waiter.request.pid == queued;
            }
            lock.grant_waiters(&mut self.waiting);
        }
    }

    /// Follows holders alone, whatever their modes. This rules out most waits without walking long queues.
    fn may_wait_for_itself(&self, pid: u32) -> bool {
        let mut reached: SmallVec<[_; 8]> = smallvec![&self.waiting[&pid]];
        let mut next = 0;
        while let Some(&target) = reached.get(next) {
            next += 1;
            for (holder, _) in &self.locks[target].holders {
                if *holder == pid {
                    return true;
                }
                if let Some(awaited) = self.waiting.get(holder).filter(|awaited| !reached.contains(awaited)) {
                    reached.push(awaited);
                }
            }
        }
        false
    }

    /// A path of blockers from `pid` back to itself.
    fn find_cycle(&self, pid: u32) -> Option<Vec<Blocker>> {
        let mut visited = HashSet::new();
        let mut path = Vec::new();
        let mut untried = vec![self.blockers(pid)];
        while let Some(options) = untried.last_mut() {
            match options.pop() {
                Some(blocker) if blocker.pid == pid => {
                    path.push(blocker);
                    return Some(path);
                }
                Some(blocker) if visited.insert(blocker.pid) => {
                    path.push(blocker);
                    untried.push(self.blockers(blocker.pid));
                }
                Some(_) => {}
                None => {
                    untried.pop();
                    path.pop();
                }
            }
        }
        None
    }

    /// Waiters ahead in the queue, then holders.
    pub(super) fn blockers(&self, pid: u32) -> Vec<Blocker> {
        let Some(lock) = self.waiting.get(&pid).map(|target| &self.locks[target]) else { return Vec::new() };
        let position = lock.queue.iter().position(|waiter| waiter.request.pid == pid).expect("a waiter is queued");
        let waiter = &lock.queue[position];
        let ahead = lock.queue.iter().take(if waiter.jumps_queue { 0 } else { position });
        let ahead = ahead.map(|other| (other.request.pid, other.request.bit(), true));
        let holders = lock.holders.iter().map(|&(pid, modes)| (pid, modes, false));
        let conflicting = ahead.chain(holders).filter(|&(pid, modes, _)| waiter.request.conflicts_with(pid, modes));
        conflicting.map(|(pid, _, is_waiter)| Blocker { pid, is_waiter }).collect()
    }
}
