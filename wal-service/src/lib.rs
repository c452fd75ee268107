//! The commit log: files, raft, fencing and the archive.
