//! The bucket client and cache, the clock, and the messages between services.

pub mod affinity;
pub mod base;
mod bucket;
mod clock;
pub mod cluster;
pub mod compute;
pub mod control;
pub mod fair;
pub mod fiber;
pub mod history;
pub mod layout;
pub mod log;
pub mod memory;
pub mod metrics;
pub mod run;
pub mod runtime;
pub mod throttle;
pub mod usage;

pub use base::{Base, BaseReaders, BaseScan, Bases};
pub use bucket::{Bucket, BucketError, StoreError, aws_settings, count_requests};
pub use clock::Clock;
pub use control::Control;
pub use log::{Log, LogUpkeep};
pub use object_store::path::Path as ObjectPath;
