//! Everything that was written and promised, and the rules that it must keep. A broken rule panics.
//!
//! Commits form a tree, as an owner may write some that the log never accepts. Every record sets row 0 to its commit's
//! number, so any record or base says where in the tree it belongs. Promises hold within an incarnation. Across the
//! loss of all the log's disks, they hold for what was in the bucket.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tarn_format::{DatabaseId, Epoch, Lsn, Record};
use tarn_platform::log::Lease;

use crate::agenda::Host;
use crate::kernel::{self, HostClock};

pub type CommitId = usize;
pub type Rows = imbl::OrdMap<u64, Bytes>;

/// The empty database.
pub const ROOT: CommitId = 0;
pub const FIRST_DATABASES: [DatabaseId; 2] = [DatabaseId(1), DatabaseId(2)];

pub struct Ledger {
    pub commits: Vec<Commit>,
    streams: BTreeMap<DatabaseId, Stream>,
    /// By host, to tell whether its lease is valid.
    pub clocks: Vec<HostClock>,
    pub last_owner: Option<Host>,
    pub tally: Tally,
}

#[derive(Clone, Default)]
pub struct Commit {
    pub parent: CommitId,
    pub lsn: Lsn,
    pub writer: Option<(DatabaseId, Epoch)>,
    pub record: Option<Record>,
    /// The whole database after it.
    pub rows: Rows,
    pub made_at: Duration,
    /// The log said that nothing was written.
    pub is_refused: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub commits: u64,
    pub refusals: u64,
    pub claims: u64,
    pub bases_read: u64,
    pub branches: u64,
    pub seen_in_lanes: u64,
}

#[derive(Default)]
struct Stream {
    reigns: BTreeMap<Epoch, Reign>,
    /// By incarnation, the last commit that anybody was shown.
    newest: BTreeMap<u64, CommitId>,
    /// The last that is known to be in the bucket, and the last that was read from a base.
    archived: CommitId,
    folded: CommitId,
}

struct Reign {
    host: Host,
    lease: Arc<Lease>,
    began_after: Lsn,
    /// The last commit that its owner found, or had acknowledged.
    shown: Lsn,
}

impl Default for Ledger {
    fn default() -> Self {
        let streams = FIRST_DATABASES.into_iter().map(|database| (database, Stream::default())).collect();
        let (commits, clocks) = (vec![Commit::default()], Vec::new());
        Self { commits, streams, clocks, last_owner: None, tally: Tally::default() }
    }
}

impl Ledger {
    pub fn databases(&self) -> Vec<DatabaseId> {
        self.streams.keys().copied().collect()
    }

    pub fn archived(&self, database: DatabaseId) -> CommitId {
        self.streams[&database].archived
    }

    /// The databases that have no base with a commit made after that time.
    pub fn unfolded_since(&self, time: Duration) -> Vec<DatabaseId> {
        let streams = self.streams.iter().filter(|(_, stream)| self.commits[stream.folded].made_at <= time);
        streams.map(|(database, _)| *database).collect()
    }

    pub fn ancestor(&self, mut commit: CommitId, lsn: Lsn) -> CommitId {
        while self.commits[commit].lsn > lsn {
            commit = self.commits[commit].parent;
        }
        commit
    }

    pub fn note_branch(&mut self, branch: DatabaseId, archived: CommitId) {
        self.tally.branches += 1;
        self.streams.insert(branch, Stream { archived, ..Stream::default() });
    }

    pub fn note_claim(&mut self, database: DatabaseId, epoch: Epoch, last: Lsn, host: Host, lease: Arc<Lease>) {
        (self.tally.claims, self.last_owner) = (self.tally.claims + 1, Some(host));
        let reigns = &mut self.streams.get_mut(&database).unwrap().reigns;
        for (earlier, reign) in reigns.range(..epoch) {
            let is_valid = self.clocks[reign.host].apply(|| reign.lease.is_valid());
            assert!(
                !is_valid || Arc::ptr_eq(&reign.lease, &lease),
                "two owners overlap: database {database} was claimed at {epoch} during the lease of {earlier}"
            );
            assert!(
                earlier.incarnation < epoch.incarnation || reign.shown <= last,
                "a commit is lost: database {database} had {} at {earlier}, and ends at {last} at {epoch}",
                reign.shown
            );
        }
        let twin = reigns.insert(epoch, Reign { host, lease, began_after: last, shown: last });
        assert!(twin.is_none(), "two owners overlap: both have epoch {epoch} of database {database}");
    }

    /// A new owner has loaded the database. `archived` was in the bucket before it asked.
    pub fn note_opened(&mut self, database: DatabaseId, epoch: Epoch, commit: CommitId, archived: CommitId) {
        let lsn = self.commits[archived].lsn;
        assert!(
            self.ancestor(commit, lsn) == archived,
            "a commit is lost: database {database} had {lsn} in the bucket"
        );
        self.note_shown(database, epoch, commit);
    }

    /// The owner's lease is valid, so it would answer a query.
    pub fn note_read(&self, database: DatabaseId, epoch: Epoch) {
        let reigns = &self.streams[&database].reigns;
        let successor = reigns.range(epoch..).find(|(_, reign)| !Arc::ptr_eq(&reign.lease, &reigns[&epoch].lease));
        assert!(successor.is_none(), "a stale read: the lease of {epoch} is valid, but database {database} has moved");
    }

    pub fn note_acknowledged(&mut self, commit: CommitId) {
        let Commit { writer: Some((database, epoch)), lsn, .. } = self.commits[commit] else { unreachable!() };
        self.tally.commits += 1;
        let reigns = &mut self.streams.get_mut(&database).unwrap().reigns;
        let successor = reigns.range(epoch..).nth(1).filter(|(later, _)| later.incarnation == epoch.incarnation);
        if let Some((later, Reign { began_after, .. })) = successor {
            assert!(
                lsn <= *began_after,
                "a fenced epoch committed: {epoch} wrote {lsn} of database {database}, and {later} began at {began_after}"
            );
        }
        let reign = reigns.get_mut(&epoch).unwrap();
        reign.shown = reign.shown.max(lsn);
        self.note_shown(database, epoch, commit);
    }

    pub fn note_refused(&mut self, commit: CommitId) {
        let Commit { writer: Some((database, epoch)), lsn, .. } = self.commits[commit] else { unreachable!() };
        let newest = self.streams[&database].newest[&epoch.incarnation];
        assert!(self.ancestor(newest, lsn) != commit, "a refused commit exists: {lsn} of database {database}");
        (self.commits[commit].is_refused, self.tally.refusals) = (true, self.tally.refusals + 1);
    }

    /// Returns the commit that a base holds.
    pub fn note_base(&mut self, database: DatabaseId, lsn: Lsn, rows: &Rows) -> CommitId {
        let commit = rows.get(&0).map_or(ROOT, |number| usize::from_be_bytes(number[..].try_into().unwrap()));
        let expected = &self.commits[commit];
        assert!(expected.lsn == lsn && expected.rows == *rows, "a base is wrong: that of database {database} at {lsn}");
        let Stream { archived, folded, .. } = self.streams[&database];
        let (archived, folded) = (self.later(database, archived, commit), self.later(database, folded, commit));
        let stream = self.streams.get_mut(&database).unwrap();
        (stream.archived, stream.folded) = (archived, folded);
        self.tally.bases_read += 1;
        commit
    }

    /// The log has said that it is in the bucket.
    pub fn note_archived(&mut self, database: DatabaseId, commit: CommitId) {
        self.streams.get_mut(&database).unwrap().archived = self.later(database, self.archived(database), commit);
    }

    /// The commit that follows `parent` with this record.
    pub fn child(&self, parent: CommitId, record: &Record) -> Option<CommitId> {
        let is_it = |commit: &Commit| commit.parent == parent && commit.record.as_ref() == Some(record);
        self.commits[parent..].iter().position(is_it).map(|offset| parent + offset)
    }

    pub fn propose(&mut self, commit: Commit) -> CommitId {
        self.commits.push(Commit { made_at: kernel::now(), ..commit });
        self.commits.len() - 1
    }

    fn note_shown(&mut self, database: DatabaseId, epoch: Epoch, commit: CommitId) {
        let before = self.streams[&database].newest.get(&epoch.incarnation).copied().unwrap_or(ROOT);
        let newest = self.later(database, before, commit);
        self.streams.get_mut(&database).unwrap().newest.insert(epoch.incarnation, newest);
    }

    /// Both are said to have been committed, so one must lead to the other.
    fn later(&self, database: DatabaseId, known: CommitId, new: CommitId) -> CommitId {
        let (earlier, later) =
            if self.commits[known].lsn < self.commits[new].lsn { (known, new) } else { (new, known) };
        let (lsn, mut step) = (self.commits[earlier].lsn, later);
        while let commit = &self.commits[step]
            && commit.lsn > lsn
        {
            assert!(!commit.is_refused, "a refused commit exists: {} of database {database}", commit.lsn);
            step = commit.parent;
        }
        assert!(step == earlier, "a commit is lost: database {database} has two histories at {lsn}");
        later
    }
}
