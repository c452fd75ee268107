//! The `tarn` command: flags, and the wiring of the services.

mod allocator;
mod data_folder;
mod flags;
mod http;
mod local_cluster;
mod logging;
mod process;
mod services;
mod start;

use std::process::ExitCode;

use clap::Parser;

use flags::{Cli, ClusterCommand, Command};

fn main() -> ExitCode {
    let cli = Cli::parse();
    // The workspace's build of rustls has two providers, and then it picks none by itself.
    tokio_rustls::rustls::crypto::aws_lc_rs::default_provider().install_default().ok();
    cli.log_format.install();
    let outcome = match cli.command {
        Command::Start(flags) => start::run(flags),
        Command::Control(flags) => services::control::run(flags),
        Command::Wal(flags) => services::wal::run(flags),
        Command::Storage(flags) => services::storage::run(flags),
        Command::Compute(flags) => services::compute::run(flags),
        Command::Cluster(ClusterCommand::Up(flags)) => local_cluster::up(flags),
        Command::Cluster(ClusterCommand::Status(options)) => tarn_client::show_nodes(options),
        Command::Import(options) => tarn_transfer::import(&options),
        Command::Export(options) => tarn_transfer::export(&options),
        Command::Shadow(options) => tarn_shadow::run(options),
        Command::Selfcheck(options) => return tarn_client::selfcheck(options),
        Command::Store(command) => tarn_store::run(command),
        Command::Client(command) => tarn_client::run(command),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            cli.log_format.report(&error);
            ExitCode::FAILURE
        }
    }
}
