//! What tells clients that something has happened.

pub mod cron;
pub mod delivery;
mod feed;
pub mod live;
pub mod streams;
pub mod topics;
pub mod webhooks;
