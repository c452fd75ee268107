//! Locks on tables, rows, keys and advisory numbers.
//!
//! One table per database holds them all, with fair queues. A deadlock is found at the moment a request would close
//! the cycle, and that request fails. The three weak table modes, which every query takes and which never conflict
//! with each other, bypass the table while nobody asks for a strong mode.

mod deadlock;
mod locker;
mod table;

pub(crate) use locker::Locker;
pub(crate) use table::LockTable;

use crate::span::Key;

/// PostgreSQL's table lock modes, weakest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum LockMode {
    AccessShare,
    RowShare,
    RowExclusive,
    ShareUpdateExclusive,
    Share,
    ShareRowExclusive,
    Exclusive,
    AccessExclusive,
}

impl LockMode {
    pub const ALL: [Self; 8] = [
        Self::AccessShare,
        Self::RowShare,
        Self::RowExclusive,
        Self::ShareUpdateExclusive,
        Self::Share,
        Self::ShareRowExclusive,
        Self::Exclusive,
        Self::AccessExclusive,
    ];

    /// As `pg_locks.mode` shows it.
    pub fn name(self) -> &'static str {
        match self {
            Self::AccessShare => "AccessShareLock",
            Self::RowShare => "RowShareLock",
            Self::RowExclusive => "RowExclusiveLock",
            Self::ShareUpdateExclusive => "ShareUpdateExclusiveLock",
            Self::Share => "ShareLock",
            Self::ShareRowExclusive => "ShareRowExclusiveLock",
            Self::Exclusive => "ExclusiveLock",
            Self::AccessExclusive => "AccessExclusiveLock",
        }
    }

    fn bit(self, scope: LockScope) -> Modes {
        1 << (self as u8 + 8 * scope as u8)
    }

    /// The modes, in either scope, that keep this one waiting.
    fn conflicts(self) -> Modes {
        const TABLE: [Modes; 8] =
            [0b1000_0000, 0b1100_0000, 0b1111_0000, 0b1111_1000, 0b1110_1100, 0b1111_1100, 0b1111_1110, 0b1111_1111];
        TABLE[self as usize] * 0x101
    }

    fn is_weak(self) -> bool {
        self <= Self::RowExclusive
    }

    /// Whether it conflicts with a weak mode.
    fn is_strong(self) -> bool {
        self >= Self::Share
    }
}

/// A bit per mode: the low byte for the transaction's locks, the high byte for the session's.
type Modes = u16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum RowLockMode {
    KeyShare,
    Share,
    NoKeyUpdate,
    Update,
}

impl From<RowLockMode> for LockMode {
    /// These four table modes conflict exactly as the row modes do.
    fn from(mode: RowLockMode) -> Self {
        match mode {
            RowLockMode::KeyShare => Self::AccessShare,
            RowLockMode::Share => Self::RowShare,
            RowLockMode::NoKeyUpdate => Self::Exclusive,
            RowLockMode::Update => Self::AccessExclusive,
        }
    }
}

/// What to do when another session is in the way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    Block,
    /// Report that the lock is busy, as NOWAIT, SKIP LOCKED and the `try` functions need.
    Never,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockScope {
    Transaction,
    Session,
}

/// The two key spaces of advisory locks, which do not overlap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum AdvisoryKey {
    Single(i64),
    Pair(i32, i32),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LockTarget {
    /// A table or any other object, by OID.
    Object(u32),
    /// A row, a unique index entry or a catalog name.
    Key(Key),
    Advisory(AdvisoryKey),
}

/// One row of `pg_locks`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LockInfo {
    pub target: LockTarget,
    pub pid: u32,
    pub mode: LockMode,
    pub granted: bool,
}
