//! Tables for people, and JSON for scripts.

use std::io::{self, IsTerminal, Write};

use anyhow::{Result, bail};
use comfy_table::{Table, presets};
use serde_json::Value;

use crate::api::Api;

impl Api {
    pub fn print(&self, reply: &Value, fields: &[&str]) -> Result<()> {
        print(reply, fields, self.prints_json)
    }
}

/// Prints an object or a list of them. The table has those of `fields` that any of them has a value for.
pub fn print(reply: &Value, fields: &[&str], is_json: bool) -> Result<()> {
    if is_json {
        return Ok(writeln!(io::stdout(), "{reply:#}")?);
    }
    let items = reply.as_array().map_or(std::slice::from_ref(reply), Vec::as_slice);
    let is_used = |field: &&&str| items.is_empty() || items.iter().any(|item| !item[**field].is_null());
    let fields: Vec<_> = fields.iter().filter(is_used).collect();
    let rows = items.iter().map(|item| fields.iter().map(|field| cell(&item[**field].to_string())).collect());
    print_table(fields.iter().map(|field| field.replace('_', " ").to_uppercase()).collect(), rows)
}

pub fn print_table(header: Vec<String>, rows: impl Iterator<Item = Vec<String>>) -> Result<()> {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header(header).add_rows(rows);
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    Ok(writeln!(io::stdout(), "{}", table.trim_fmt())?)
}

/// A JSON value's text as a cell.
pub fn cell(json: &str) -> String {
    printable(&serde_json::from_str::<Option<String>>(json).map_or(json.to_owned(), Option::unwrap_or_default))
}

/// Stored text must not be able to steer the terminal.
pub fn printable(text: &str) -> String {
    let escaped = |letter: char| if letter.is_control() { letter.escape_default().to_string() } else { letter.into() };
    text.chars().map(escaped).collect()
}

/// Asks before something that takes data away.
pub fn confirm(question: &str, is_given: bool) -> Result<()> {
    if is_given {
        return Ok(());
    }
    if !io::stdin().is_terminal() {
        bail!("there is no terminal to ask on; add --yes to go ahead");
    }
    eprint!("{question} [y/N] ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    if matches!(answer.trim(), "y" | "yes") { Ok(()) } else { bail!("nothing was changed") }
}
