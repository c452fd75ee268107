//! `tarn store`: creates a bucket, and checks that Tarn can rely on it.
//!
//! The checks go through the client that the server uses, with the same settings and credentials.

mod check;
mod create;

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use tarn_platform::Bucket;
use tokio::runtime::{Handle, Runtime};

#[derive(Subcommand)]
pub enum Command {
    /// Create a folder or an S3 bucket unless it exists, and then check it.
    Init(Location),
    /// Check that a bucket honours conditional writes and all else that Tarn relies on. It is safe while in use.
    Check(Location),
}

#[derive(Args)]
pub struct Location {
    /// A folder, or s3://bucket/prefix, gs://… or az://…
    #[arg(env = "TARN_STORE", value_name = "URL", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    store: String,
}

pub fn run(command: Command) -> Result<()> {
    let (Command::Init(Location { store }) | Command::Check(Location { store })) = &command;
    let (creates, is_folder) = (matches!(command, Command::Init(_)), !store.contains("://"));
    let is_absent = is_folder && !Path::new(store).exists();
    ensure!(creates || !is_absent, "{store} does not exist; `tarn store init` creates it");
    Runtime::new()?.block_on(async {
        let bucket = Bucket::open(store, Handle::current()).with_context(|| format!("cannot use {store}"))?;
        if is_absent {
            say(format_args!("Created folder {store}."));
        } else if creates && store.starts_with("s3://") {
            create::s3_bucket(store).await?;
        }
        let scratch = format!("store-check-{:016x}", rand::random::<u64>());
        let outcome = check::all(&bucket, scratch.as_str().into()).await;
        if is_folder {
            std::fs::remove_dir(Path::new(store).join(scratch)).ok();
        }
        outcome.with_context(|| format!("Tarn cannot use {store}"))?;
        say(format_args!("Tarn can use {store}."));
        Ok(())
    })
}

/// Unlike `println!`, it survives a closed pipe, and so lets the checks clean up.
fn say(line: std::fmt::Arguments<'_>) {
    writeln!(std::io::stdout(), "{line}").ok();
}
