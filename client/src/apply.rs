//! `tarn apply`: sends a file's collections to the server, which plans the changes and makes them in one transaction.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use serde_json::{Value, json};

use crate::output::printable;
use crate::sql::Login;

const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Args)]
pub struct Options {
    #[arg(value_name = "FILE", default_value = "collections.toml")]
    file: PathBuf,

    /// Show what would change, and change nothing.
    #[arg(long)]
    dry_run: bool,

    /// Go ahead even if fields or collections are dropped, or values converted.
    #[arg(long)]
    allow_drop: bool,

    #[command(flatten)]
    login: Login,
}

impl Options {
    pub fn run(self) -> Result<()> {
        let collections = read(&self.file).with_context(|| format!("cannot use {}", self.file.display()))?;
        let (database, api) = (self.login.database.clone(), self.login.connect()?);
        let mut route = api.route(&["collections", "_meta"])?;
        route.query_pairs_mut().extend_pairs(database.map(|name| ("database", name)));
        let send = |dry_run| {
            api.post(
                route.clone(),
                &json!({ "collections": collections, "dry_run": dry_run, "allow_drop": self.allow_drop }),
            )
        };
        let steps_of = |plan: &Value| plan["steps"].as_array().cloned().unwrap_or_default();
        let mut plan = send(true)?;
        let is_refused = !self.allow_drop && steps_of(&plan).iter().any(|step| step["drops"] == true);
        let goes_ahead = !self.dry_run && !is_refused;
        if goes_ahead {
            plan = send(false)?;
        }
        if api.prints_json {
            api.print(&plan, &[])?;
        } else {
            for step in steps_of(&plan) {
                let [name, change] =
                    ["collection", "change"].map(|field| printable(step[field].as_str().unwrap_or_default()));
                writeln!(io::stdout(), "{} {name}: {change}", if step["drops"] == true { '-' } else { '+' })?;
            }
        }
        match steps_of(&plan).len() {
            0 => eprintln!("Nothing to change."),
            _ if goes_ahead => eprintln!("Done."),
            _ if self.dry_run => eprintln!("Nothing was changed."),
            _ => bail!("nothing was changed, as the steps marked with - may lose data; --allow-drop allows them"),
        }
        Ok(())
    }
}

fn read(path: &Path) -> Result<Value> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "it is larger than 1 MiB");
    let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0')).context("it is not saved as UTF-8")?;
    let mut file: serde_json::Map<String, Value> = toml::from_str(&text)?;
    let collections = file.remove("collections").context("it has no [collections]")?;
    file.keys().next().map_or(Ok(collections), |stray| bail!("{stray:?} is not under [collections]"))
}
