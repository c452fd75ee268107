//! PL/pgSQL: a parser that leaves SQL and expressions to the SQL layer, and an interpreter of its tree.
//!
//! A routine's variables are numbered, and reach each query as its parameters.

mod assign;
mod cursors;
mod declarations;
mod names;
mod parse;
mod parse_loops;
mod parse_sql;
mod query;
mod raise;
mod run;
mod tree;

pub(super) use declarations::compile;
pub(super) use tree::Program;
