//! Tests that run the real `tarn` binary, all in one test program so that it is linked once.

mod analytics;
mod apps;
mod audit;
mod backups;
mod branches;
#[cfg(target_os = "linux")]
mod cluster;
mod columnar;
mod commands;
mod concurrency;
mod console;
mod definitions;
mod formats;
mod harness;
mod http_sql;
mod iceberg;
mod logins;
mod management;
mod monitoring;
mod mutations;
mod outages;
#[cfg(target_os = "linux")]
mod processors;
mod programs;
mod protocol;
mod quotas;
mod random_sql;
mod replicas;
mod restarts;
mod scripts;
mod search;
mod sessions;
mod sleep;
mod startup;
mod stores;
mod tenancy;
mod terraform;
mod time_series;
mod transfer;
mod usage;
mod users;
mod wake;
mod web;
mod wire;
