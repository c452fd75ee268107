//! The row executor, DDL and sessions.
