//! The log on standard error: lines of text for people, or of JSON for a collector.

use std::io::IsTerminal;

use clap::ValueEnum;
use tracing_subscriber::EnvFilter;

/// The libraries report their routine work as `info`, and passing faults that Tarn reports itself as `warn`.
const DEFAULT_FILTER: &str = "error,tarn=info";
/// Whatever the filter says: these would trace a WebSocket's messages and what requests are signed with.
const SILENCED: [&str; 3] = ["tungstenite=off", "aws_sigv4=off", "aws_smithy_runtime=off"];

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

impl LogFormat {
    pub fn install(self) {
        let filter = EnvFilter::try_from_env("TARN_LOG").unwrap_or_else(|_| DEFAULT_FILTER.into());
        let silence = |filter: EnvFilter, library: &str| filter.add_directive(library.parse().expect("a directive"));
        let log = tracing_subscriber::fmt()
            .with_env_filter(SILENCED.into_iter().fold(filter, silence))
            .with_writer(std::io::stderr)
            // Reporting that a full disk refused a line would panic, as the report goes to the same place.
            .log_internal_errors(false);
        if self == Self::Text {
            return log.with_ansi(std::io::stderr().is_terminal()).init();
        }
        log.json().flatten_event(true).with_span_list(false).init();
        std::panic::set_hook(Box::new(|panic| {
            let location = panic.location().map(ToString::to_string);
            tracing::error!(location, error = panic.payload_as_str(), "a thread panicked");
        }));
    }

    /// The error that ends the command.
    pub fn report(self, error: &anyhow::Error) {
        match self {
            Self::Text => eprintln!("error: {error:#}"),
            Self::Json => tracing::error!("{error:#}"),
        }
    }
}
