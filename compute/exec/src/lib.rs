//! Runs SQL: sessions, the row executor, DDL and the system catalogs.
//!
//! A [`session`] decides what a statement means for its transaction. A query or a change of rows is made ready by
//! `prepare` and run by an `execution`; anything else goes to `utility`. All of it is synchronous code on a fiber.

#[macro_use]
extern crate tarn_sql;
#[macro_use]
extern crate tarn_types;

mod access;
pub mod analytics;
mod context;
mod copy;
pub mod cron;
mod eval;
mod execution;
mod expiry;
mod explain;
mod functions;
mod incremental;
mod lexer;
mod modify;
mod operators;
mod parsing;
mod prepare;
mod reading;
mod routine;
mod search;
pub mod session;
mod spill;
mod state;
mod statistics;
mod store;
mod system;
mod table;
mod utility;

pub use context::Context;
pub use copy::length_prefixed;
pub use functions::install;
pub use prepare::parse;
