//! The services as separate processes.

mod api_server;
mod bank;
mod failover;
mod formats;
mod groups;
mod handover;
mod kubernetes;
mod membership;
mod network;
mod nodes;
mod partitions;
mod pools;
mod serving;
mod spread;
mod steady;
