//! Changes rows, with everything that goes with it: constraints, indexes, triggers and foreign keys.
//!
//! `operator` and `loader` decide what to change, and a `writer` does it. What must wait for the end of the statement
//! is queued as `events`, and those that wait for the commit move on to `deferred`.

mod checks;
mod conflict;
mod deferred;
mod events;
mod foreign_key;
mod loader;
mod moved;
mod operator;
mod search_trigger;
mod trigger;
mod watchers;
mod writer;

pub use deferred::{Deferred, DeferredMark, run_deferred, set_constraints};
pub use events::Changes;
pub use foreign_key::validate_foreign_key;
pub use loader::Loader;
pub use moved::MovedRows;
pub use operator::Modify;
pub use trigger::{Transitions, TriggerCall, fire_truncate_triggers};
pub use watchers::{Watchers, log_if_ended, log_truncation};
pub use writer::{RowChange, Writer};
