//! What a stream keeps of its past: older bases for its restore window, and what its branches started from.
//!
//! A branch takes a base only from those that its parent's head lists at that moment, and borrows it in the same
//! command. A base that has left the head never returns. So whatever a head does not list can be deleted, however many
//! branches are being made meanwhile.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tarn_format::{DatabaseId, Generation, Lsn, Publication};
use tarn_platform::log::{Loan, LogError};

use crate::state::{Head, Life};

/// Bases are kept at least this often in a window. It bounds how far beyond the window the oldest reaches.
const BASES_PER_WINDOW: i64 = 8;

/// `None` is the empty base.
type Base = Option<Publication>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Past {
    pub window_us: i64,
    /// Replaced bases, oldest first. The log is kept from the first of them on.
    earlier: Vec<Base>,
    /// Present until the stream needs nothing of its parent's any more.
    pub origin: Option<Origin>,
    /// With how many branches have each.
    loans: BTreeMap<Generation, (Loan, u64)>,
    /// How often something was let go with no fold to follow, and how many of those a collection has seen.
    pub releases: u64,
    pub collected: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Origin {
    pub parent: DatabaseId,
    /// The parent's base that it borrowed.
    pub generation: Generation,
    /// The last record that it shares with the parent.
    pub lsn: Lsn,
}

fn generation(base: &Base) -> Generation {
    base.as_ref().map_or(Generation(0), |base| base.generation)
}

fn lsn(base: &Base) -> Lsn {
    base.as_ref().map_or(Lsn(0), |base| base.lsn)
}

fn time_us(base: &Base) -> i64 {
    base.as_ref().map_or(i64::MIN, |base| base.commit_time_us)
}

impl Past {
    pub(crate) fn earlier(&self) -> impl Iterator<Item = Generation> {
        self.earlier.iter().map(generation)
    }

    pub(crate) fn loans(&self) -> impl Iterator<Item = Loan> {
        self.loans.values().map(|(loan, _)| *loan)
    }

    pub(crate) fn awaits_collection(&self, release: u64) -> bool {
        (self.collected + 1..=self.releases).contains(&release)
    }

    /// The gap between two kept bases is at most about their age, so there are a few dozen, and the recent moments
    /// that are asked for most have the least log to replay.
    fn thin(&mut self, newest_us: i64) {
        for middle in (1..self.earlier.len()).rev() {
            let after_us = self.earlier.get(middle + 1).map_or(newest_us, time_us);
            let gap_us = after_us.saturating_sub(time_us(&self.earlier[middle - 1]));
            if gap_us <= newest_us.saturating_sub(after_us).min(self.window_us / BASES_PER_WINDOW) {
                self.earlier.remove(middle);
            }
        }
    }
}

impl Head {
    /// Oldest first.
    fn bases(&self) -> impl DoubleEndedIterator<Item = &Base> {
        self.past.earlier.iter().chain([&self.publication])
    }

    fn first_own_lsn(&self) -> Lsn {
        self.past.origin.map_or(Lsn(0), |origin| origin.lsn)
    }

    pub(crate) fn replace_base(&mut self, new: Publication) {
        let (new_lsn, newest_us) = (new.lsn, new.commit_time_us);
        // With no window to pass later, only this brings back a collection that failed or that a restart cut short.
        let is_last_chance = self.past.window_us == 0 && new.database != DatabaseId::CONTROL;
        let old = self.publication.replace(new);
        if self.past.window_us > 0 && lsn(&old) < new_lsn {
            self.past.earlier.push(old);
            self.past.thin(newest_us);
        }
        self.past.releases += u64::from(is_last_chance);
    }

    /// How many of the oldest bases serve only moments before the window.
    pub(crate) fn expired_bases(&self, now_us: i64) -> usize {
        let horizon_us = if self.past.window_us > 0 { now_us - self.past.window_us } else { i64::MAX };
        self.bases().skip(1).take_while(|next| time_us(next) <= horizon_us).count()
    }

    pub(crate) fn expire(&mut self, now_us: i64) {
        let count = self.expired_bases(now_us);
        self.past.earlier.drain(..count);
        self.past.releases += u64::from(count > 0);
    }

    /// The last commit at or before `at_us` is between these two, inclusive.
    pub(crate) fn bracket(&self, at_us: i64) -> Result<(Lsn, Lsn), LogError> {
        self.check_branchable()?;
        let before = self.bases().rfind(|base| time_us(base) <= at_us).ok_or(LogError::Expired)?;
        let after = self.bases().find(|base| time_us(base) > at_us);
        let low = lsn(before).max(self.first_own_lsn());
        Ok((low, after.map_or(self.last, lsn).max(low)))
    }

    /// The head of a branch that shares the records up to `through`.
    pub(crate) fn branch(&self, parent: DatabaseId, through: Lsn) -> Result<Self, LogError> {
        self.check_branchable()?;
        if !(self.first_own_lsn()..=self.last).contains(&through) {
            return Err(LogError::OutOfOrder { last: self.last });
        }
        let base = self.bases().rfind(|base| lsn(base) <= through).ok_or(LogError::Expired)?;
        let origin = Origin { parent, generation: generation(base), lsn: through };
        Ok(Self {
            last: through,
            publication: base.clone().map(|base| Publication { generation: Generation(0), ..base }),
            past: Past { origin: Some(origin), ..Past::default() },
            ..Self::default()
        })
    }

    pub(crate) fn lend(&mut self, origin: Origin, base_lsn: Lsn) {
        let first = Loan { generation: origin.generation, after: base_lsn, through: origin.lsn };
        let (loan, branches) = self.past.loans.entry(origin.generation).or_insert((first, 0));
        (loan.through, *branches) = (loan.through.max(origin.lsn), *branches + 1);
    }

    pub(crate) fn take_back(&mut self, generation: Generation) {
        let (_, branches) = self.past.loans.get_mut(&generation).expect("a branch's origin is among the loans");
        *branches -= 1;
        if *branches == 0 {
            self.past.loans.remove(&generation);
            self.past.releases += 1;
        }
        if self.life == Life::Lent && self.past.loans.is_empty() {
            self.life = Life::Dropped;
        }
    }

    /// Gives up all that no branch has borrowed.
    pub(crate) fn abandon(&mut self) {
        self.life = if self.past.loans.is_empty() { Life::Dropped } else { Life::Lent };
        (self.past.window_us, self.past.earlier) = (0, Vec::new());
        self.past.releases += 1;
    }

    pub(crate) fn check_branchable(&self) -> Result<(), LogError> {
        if self.life <= Life::Sealed { Ok(()) } else { Err(LogError::Dropped) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_few_dozen_bases_cover_every_moment_of_the_window() {
        const WINDOW_US: i64 = 7 * 86_400_000_000;
        let mut head = Head { past: Past { window_us: WINDOW_US, ..Past::default() }, ..Head::default() };
        for number in 1..=60_000 {
            let now_us = number as i64 * 30_000_000;
            head.last = Lsn(number);
            head.replace_base(Publication {
                unmerged_from: None,
                database: DatabaseId(1),
                generation: Generation(number),
                lsn: head.last,
                commit_time_us: now_us,
                incarnation: 1,
                checkpoint: Default::default(),
                size_bytes: 0,
            });
            head.expire(now_us);
            assert!(head.bracket(now_us - WINDOW_US).is_ok() && head.past.earlier.len() <= 48);
            if now_us > 2 * WINDOW_US {
                assert_eq!(head.bracket(now_us - WINDOW_US * 5 / 4), Err(LogError::Expired));
            }
        }
    }
}
