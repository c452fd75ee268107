//! Tests that run the real `tarn` binary, all in one test program so that it is linked once.

mod analytics;
mod audit;
mod backups;
mod branches;
#[cfg(target_os = "linux")]
mod cluster;
mod columnar;
mod commands;
mod concurrency;
mod definitions;
mod harness;
mod http_sql;
mod iceberg;
mod logins;
mod management;
mod monitoring;
mod outages;
mod programs;
mod protocol;
mod quotas;
mod random_sql;
mod replicas;
mod restarts;
mod scripts;
mod sessions;
mod sleep;
mod startup;
mod stores;
mod tenancy;
mod time_series;
mod transfer;
mod usage;
mod wake;
mod web;
mod wire;
