//! The `tarn` command: flags, and the wiring of the services.

mod data_folder;
mod flags;
mod http;
mod start;

use std::io::IsTerminal;
use std::process::ExitCode;

use clap::Parser;
use tracing_subscriber::EnvFilter;

use flags::{Cli, Command};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The libraries report their routine work as `info`, and passing faults that Tarn reports itself as `warn`.
const DEFAULT_LOG_FILTER: &str = "error,tarn=info";

fn main() -> ExitCode {
    let cli = Cli::parse();
    let filter = EnvFilter::try_from_env("TARN_LOG").unwrap_or_else(|_| DEFAULT_LOG_FILTER.into());
    tracing_subscriber::fmt()
        // It would trace a WebSocket's messages, passwords included.
        .with_env_filter(filter.add_directive("tungstenite=off".parse().expect("it is a directive")))
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        // Reporting that a full disk refused a line would panic, as the report goes to the same place.
        .log_internal_errors(false)
        .init();
    let outcome = match cli.command {
        Command::Start(flags) => start::run(flags),
        Command::Import(options) => tarn_transfer::import(&options),
        Command::Export(options) => tarn_transfer::export(&options),
        Command::Client(command) => tarn_client::run(command),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
