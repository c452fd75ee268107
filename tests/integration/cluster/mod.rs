//! The services as separate processes.

mod bank;
mod failover;
mod membership;
mod network;
mod nodes;
mod partitions;
mod serving;
