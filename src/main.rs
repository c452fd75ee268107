//! The `tarn` command: flags, and the wiring of the services.

mod data_folder;
mod flags;
mod http;
mod logging;
mod start;

use std::process::ExitCode;

use clap::Parser;

use flags::{Cli, Command};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let cli = Cli::parse();
    cli.log_format.install();
    let outcome = match cli.command {
        Command::Start(flags) => start::run(flags),
        Command::Import(options) => tarn_transfer::import(&options),
        Command::Export(options) => tarn_transfer::export(&options),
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
