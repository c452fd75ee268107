//! Records, values and blobs over HTTP.

pub mod blobs;
pub mod buckets;
pub mod collections;
pub mod values;
