//! `tarn backup`, `tarn restore` and `tarn verify`.
//!
//! The server only streams a database out or in. This side reads and writes the backup's bucket, with the credentials
//! of whoever runs the command.

mod manifest;
mod shelf;

use std::io::{self, Write};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use clap::Args;
use futures::channel::mpsc;
use futures::{SinkExt, Stream, TryStreamExt, stream};
use reqwest::{Body, Method, Response};
use serde_json::{Value, json};
use tarn_format::Versioned;
use tarn_format::backup::{self, Content, Description, Frames, MAX_PART_BYTES, Part};
use tokio::runtime::Runtime;

use self::manifest::Manifest;
use self::shelf::Shelf;
use crate::api::{Api, ApiOptions};
use crate::databases::route;
use crate::output::{print, printable};

const FIELDS: &[&str] = &["tenant", "database", "taken_at", "parts", "bytes"];

#[derive(Args)]
pub struct Backup {
    database: String,
    /// A folder, or s3://bucket/prefix, gs://… or az://…, that holds nothing yet.
    #[arg(value_name = "TO", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    location: String,
    /// A moment inside the restore window, such as 2030-01-31T12:00:00Z [default: now]
    #[arg(long, value_name = "TIME")]
    as_of: Option<String>,
    #[command(flatten)]
    api: ApiOptions,
}

#[derive(Args)]
pub struct Restore {
    /// Where `tarn backup` wrote it.
    #[arg(value_name = "FROM")]
    location: String,
    /// The new database's name, which must be free [default: the name that it had]
    #[arg(long)]
    name: Option<String>,
    #[command(flatten)]
    api: ApiOptions,
}

#[derive(Args)]
pub struct Verify {
    /// Where `tarn backup` wrote it.
    #[arg(value_name = "BACKUP")]
    location: String,
    /// Print JSON, for scripts.
    #[arg(long)]
    json: bool,
}

impl Backup {
    pub fn run(self) -> Result<()> {
        let api = Api::managing(self.api)?;
        let manifest = api.runtime.block_on(async {
            let (shelf, body) = (Shelf::empty(&self.location).await?, json!({ "as_of": self.as_of }).to_string());
            let mut download = Download {
                response: api.send(Method::POST, route(&api, &[&self.database, "backup"])?, body.into()).await?,
                frames: Frames::default(),
            };
            let first = download.next().await?;
            let description =
                Description::unseal(&first).map_err(|error| failure_in(&first).unwrap_or(error.into()))?;
            let taken_at = SystemTime::UNIX_EPOCH + Duration::from_micros(description.taken_at_us.try_into()?);
            let manifest = Manifest {
                tenant: api.tenant.clone(),
                database: self.database,
                taken_at: humantime::format_rfc3339_micros(taken_at).to_string(),
                parts: Vec::new(),
            };
            shelf.write(manifest, first, download.parts()).await
        })?;
        api.print(&manifest.summary(), FIELDS)
    }
}

struct Download {
    response: Response,
    frames: Frames,
}

impl Download {
    async fn next(&mut self) -> Result<Bytes> {
        const BROKEN: &str = "the server broke off the backup";
        loop {
            match self.frames.take(MAX_PART_BYTES)? {
                Some(sealed) => return Ok(sealed),
                None => self.frames.push(&self.response.chunk().await.context(BROKEN)?.context(BROKEN)?),
            }
        }
    }

    /// It ends without an error only after the last part.
    fn parts(self) -> impl Stream<Item = Result<Bytes>> {
        stream::try_unfold((self, Some(1)), async |(mut download, expected)| {
            let Some(expected) = expected else { return Ok(None) };
            let sealed = download.next().await?;
            let following = match Part::unseal(&sealed)? {
                Part { content: Content::Failure(cause), .. } => return Err(gave_up(&cause)),
                Part { number, .. } if number != expected => bail!("the server left out part {expected}"),
                Part { content: Content::End, .. } => None,
                _ => Some(expected + 1),
            };
            Ok(Some((sealed, (download, following))))
        })
    }
}

fn failure_in(sealed: &[u8]) -> Option<anyhow::Error> {
    if let Content::Failure(cause) = Part::unseal(sealed).ok()?.content { Some(gave_up(&cause)) } else { None }
}

fn gave_up(cause: &str) -> anyhow::Error {
    anyhow!("the server could not finish the backup: {}", printable(cause))
}

impl Restore {
    pub fn run(self) -> Result<()> {
        let api = Api::managing(self.api)?;
        let (manifest, reply) = api.runtime.block_on(async {
            let (shelf, manifest) = Shelf::holding(&self.location).await?;
            let route = route(&api, &[self.name.as_ref().unwrap_or(&manifest.database), "from-backup"])?;
            let (mut sender, chunks) = mpsc::channel::<io::Result<Bytes>>(1);
            // The last part goes only after all the others have passed, and the server keeps nothing without it.
            let feed = async {
                let mut parts = std::pin::pin!(shelf.read(&manifest));
                while let Some(sealed) = parts.try_next().await? {
                    let mut chunks = stream::iter(backup::frame(sealed).map(|bytes| Ok(Ok(bytes))));
                    if sender.send_all(&mut chunks).await.is_err() {
                        // The server has answered already.
                        break;
                    }
                }
                sender.close_channel();
                anyhow::Ok(())
            };
            let reply = tokio::select! {
                Err(error) = feed => return Err(error),
                response = api.send(Method::POST, route, Body::wrap_stream(chunks)) => response?.bytes().await?,
            };
            Ok((manifest, serde_json::from_slice::<Value>(&reply).context("the server did not answer in JSON")?))
        })?;
        let new_roles: Vec<_> = reply["new_roles"].as_array().into_iter().flatten().filter_map(Value::as_str).collect();
        if !new_roles.is_empty() {
            let names = printable(&new_roles.join(", "));
            writeln!(io::stderr(), "These roles were created with no login, password or memberships: {names}")?;
        }
        let (name, new_roles) = (&reply["name"], &reply["new_roles"]);
        let restored =
            json!({ "tenant": api.tenant, "database": name, "taken_at": manifest.taken_at, "new_roles": new_roles });
        api.print(&restored, FIELDS)
    }
}

impl Verify {
    pub fn run(self) -> Result<()> {
        let summary = Runtime::new()?.block_on(async {
            let (shelf, manifest) = Shelf::holding(&self.location).await?;
            let (mut parts, mut number, mut has_ended) = (Box::pin(shelf.read(&manifest)), 0, false);
            Description::unseal(&parts.try_next().await?.unwrap_or_default())?;
            while let Some(sealed) = parts.try_next().await? {
                let part = Part::unseal(&sealed)?;
                number += 1;
                ensure!(part.number == number && !has_ended, "the backup is damaged: part {number} is out of place");
                has_ended = part.content == Content::End;
            }
            ensure!(has_ended, "the backup is damaged: it has no last part");
            Ok(manifest.summary())
        })?;
        print(&summary, FIELDS, self.json)
    }
}
