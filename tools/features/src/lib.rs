//! Depends on every third-party crate, so that building one crate beside it reuses the workspace's builds.
