//! Snapshots, locks, write sets and commit.
