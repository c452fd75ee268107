//! SQL from text to plan, with no I/O.
//!
//! [`parser`] gives a syntax tree, [`bind`] resolves it against a [`catalog`] into a [`query`] of typed
//! [`expr`]essions, and [`planner`] turns that into a [`plan`] for the executor.

#[macro_use]
pub mod ast;
pub mod bind;
pub mod builtin;
pub mod catalog;
pub mod deparse;
pub mod expr;
pub mod parser;
pub mod plan;
pub mod planner;
pub mod query;
pub mod walk;

use tarn_types::Oid;

use crate::catalog::Catalog;

/// What binding needs to know about the session.
pub trait Environment: tarn_types::Env {
    fn catalog(&self) -> &Catalog;

    /// The schemas searched for a name, implicit ones included.
    fn search_path(&self) -> &catalog::SearchPath;

    fn database_name(&self) -> &str;

    /// Called for each relation that a statement names.
    fn note_relation(&self, _relation: Oid) {}

    /// Fails unless the current role may look names up in the schema.
    fn check_schema_usage(&self, schema: Oid) -> tarn_types::Result<()>;
}
