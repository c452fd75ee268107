//! Names of tables and columns. Every name reaches SQL through `quoted`.

use std::fmt;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use postgres::Client;
use unicode_normalization::UnicodeNormalization;

use crate::report::shown;

pub const MAX_NAME_BYTES: usize = 63;

pub fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// The name that one would type without quotes: "Unit Price ($)" gives `unit_price`.
pub fn tidied(name: &str) -> String {
    let lower: String = name.to_lowercase().nfc().collect();
    let is_gap = |c: char| c.is_whitespace() || c.is_control() || (c.is_ascii_punctuation() && c != '_');
    lower.split(is_gap).filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_")
}

/// Equal for names that differ only in case, spaces and punctuation.
pub fn loose(name: &str) -> String {
    tidied(name).replace('_', "")
}

pub fn clipped(name: &str, bytes: usize) -> &str {
    &name[..name.floor_char_boundary(bytes)]
}

/// A table as SQL would name it, and as it was spelled, which is tried second.
pub struct TableName {
    folded: Vec<String>,
    spelled: Vec<String>,
}

impl TableName {
    pub fn choose(given: Option<&str>, file: &Path) -> Result<Self> {
        if let Some(text) = given {
            return Self::parse(text);
        }
        let stem = file.file_stem().unwrap_or_default().to_string_lossy();
        let folded = tidied(&stem);
        ensure!(!folded.is_empty(), "there is no file name to take the table's from; pass --table");
        let [folded, spelled] = [&*folded, &*stem].map(|name| vec![clipped(name, MAX_NAME_BYTES).to_owned()]);
        Ok(Self { folded, spelled })
    }

    fn parse(text: &str) -> Result<Self> {
        let mut name = Self { folded: vec![String::new()], spelled: vec![String::new()] };
        let (mut characters, mut in_quotes) = (text.chars().peekable(), false);
        while let Some(character) = characters.next() {
            if character == '"' && !(in_quotes && characters.next_if_eq(&'"').is_some()) {
                in_quotes = !in_quotes;
            } else if character == '.' && !in_quotes {
                name.folded.push(String::new());
                name.spelled.push(String::new());
            } else {
                let last = name.folded.len() - 1;
                name.folded[last].push(if in_quotes { character } else { character.to_ascii_lowercase() });
                name.spelled[last].push(character);
            }
        }
        if in_quotes || name.folded.len() > 2 || name.folded.iter().any(String::is_empty) {
            bail!("--table {} must have the form TABLE or SCHEMA.TABLE, quoted as in SQL", shown(text));
        }
        let fits = name.folded.iter().all(|part| part.len() <= MAX_NAME_BYTES);
        ensure!(fits, "--table {} is longer than {MAX_NAME_BYTES} bytes", shown(text));
        Ok(name)
    }

    /// The quoted name of the table, if there is one.
    pub fn find(&self, client: &mut Client) -> Result<Option<String>> {
        for sql in [&self.folded, &self.spelled].map(|parts| joined(parts)) {
            if client.query_one("SELECT pg_catalog.to_regclass($1::text) IS NOT NULL", &[&sql])?.try_get(0)? {
                return Ok(Some(sql));
            }
        }
        Ok(None)
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&joined(&self.folded))
    }
}

fn joined(parts: &[String]) -> String {
    parts.iter().map(|part| quoted(part)).collect::<Vec<_>>().join(".")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_is_named_as_in_sql_or_after_its_file() {
        let name = |given, file: &str| TableName::choose(given, file.as_ref()).map(|name| name.to_string()).ok();
        assert_eq!(name(None, "s3://b/Sales 2024 (copy).CSV").unwrap(), r#""sales_2024_copy""#);
        assert_eq!(name(Some(r#"Shop."A.""b""#), "-").unwrap(), r#""shop"."A.""b""#);
        assert_eq!(name(Some("t; DROP TABLE t"), "-").unwrap(), r#""t; drop table t""#);
        for refused in [None, Some(""), Some("a.b.c"), Some("\"a"), Some(&*"x".repeat(64))] {
            assert_eq!(name(refused, "-"), None);
        }
    }
}
