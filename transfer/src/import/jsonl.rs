//! The rows of JSON Lines: one object on each line, whose keys are the columns. Numbers keep all their digits.

use std::fmt;

use anyhow::{Result, anyhow, bail, ensure};
use indexmap::IndexMap;
use indicatif::ProgressBar;
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::lines::TextFile;
use super::source::{FileColumn, Kind, MAX_COLUMNS, Place, Row, Source};
use crate::report::{Extent, shown};

pub struct JsonLines<'a> {
    file: TextFile,
    nulls: &'a [String],
    /// In the order first met, each with the last line that had it.
    keys: IndexMap<String, u64>,
}

impl<'a> JsonLines<'a> {
    pub fn new(file: TextFile, nulls: &'a [String]) -> Self {
        Self { file, nulls, keys: IndexMap::new() }
    }
}

impl Source for JsonLines<'_> {
    fn scan(&mut self, progress: &ProgressBar, visit: &mut dyn FnMut(&Row) -> Result<()>) -> Result<()> {
        self.keys.values_mut().for_each(|line| *line = 0);
        let (mut lines, mut row) = (self.file.lines(progress)?, Row::new());
        while let Some((number, line)) = lines.next()? {
            if line.trim().is_empty() {
                continue;
            }
            if line.trim_start().starts_with('[') {
                bail!("line {number} starts an array, not an object; `jq -c '.[]'` turns an array into JSON Lines");
            }
            let Members(members) = serde_json::from_str(line.trim_end()).map_err(|error| {
                let rest = line[line.floor_char_boundary(error.column().saturating_sub(1))..].trim_end();
                let (cause, rest) = (cause(&error), shown(rest));
                anyhow!("line {number} is not one whole JSON object, as each line must be: {cause} at {rest}")
            })?;
            row.reset(Place::Line(number));
            for (key, value) in members {
                let (column, last_line) = self.keys.insert_full(key, number);
                ensure!(column < MAX_COLUMNS, "line {number} brings the keys to more than {MAX_COLUMNS} columns");
                if last_line == Some(number) {
                    let (key, _) = self.keys.get_index(column).expect("it was just inserted");
                    bail!("line {number} has the key {} twice", shown(key));
                }
                let text = value.get();
                let mut set_string = |string: &str| {
                    if !self.nulls.iter().any(|null| null == string) {
                        row.set(column, Kind::String, string);
                    }
                };
                match text.as_bytes()[0] {
                    b'n' => {}
                    b't' | b'f' => row.set(column, Kind::Boolean, text),
                    b'[' | b'{' => row.set(column, Kind::Json, text),
                    b'"' if !text.contains('\\') => set_string(&text[1..text.len() - 1]),
                    b'"' => match serde_json::from_str::<String>(text) {
                        Ok(string) => set_string(&string),
                        Err(error) => bail!("line {number} has a string that is not Unicode: {}", cause(&error)),
                    },
                    _ => row.set(column, Kind::Number, text),
                }
            }
            visit(&row)?;
        }
        Ok(())
    }

    fn columns(&self) -> Vec<FileColumn> {
        self.keys.keys().map(|key| FileColumn { name: key.clone(), declared: None }).collect()
    }

    fn extent(&self) -> Extent {
        Extent::Bytes(self.file.bytes)
    }
}

/// Without the position, which counts from the start of one line.
fn cause(error: &serde_json::Error) -> String {
    let message = error.to_string();
    message.split(" at line ").next().unwrap_or_default().chars().take(100).collect()
}

/// Unlike a map, it keeps their order and any key that is repeated.
struct Members<'a>(Vec<(String, &'a RawValue)>);

impl<'a> Deserialize<'a> for Members<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Members(Vec::new()))
    }
}

impl<'a> Visitor<'a> for Members<'a> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            // One too many is enough for the caller to refuse.
            if self.0.len() <= MAX_COLUMNS {
                self.0.push(member);
            }
        }
        Ok(self)
    }
}
