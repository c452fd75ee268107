//! Ids, log records, and key and row encodings.
