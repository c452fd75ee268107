//! A live query's result at one moment, and the messages that lead from one such result to another.

use std::sync::OnceLock;
use std::time::Duration;

use axum::extract::ws::Utf8Bytes;
use indexmap::IndexMap;
use tarn_exec::session::ResultColumn;
use tarn_types::Result;

use crate::sql::{Sql, Table, object};

const MAX_ROWS: usize = 10_000;
const MAX_BYTES: usize = 8 << 20;

/// A role's settings.
#[derive(Clone, Copy)]
pub(super) struct Rules {
    /// The least time between two messages.
    pub interval: Duration,
    pub max_lag: Duration,
}

impl Rules {
    pub fn of(sql: &Sql) -> Result<Self> {
        let select = "SELECT extract(epoch FROM current_setting($1)::interval)::float8";
        let time =
            |name: &str| sql.value(select, &[name.into()]).map(|seconds| Duration::from_secs_f64(seconds.as_float()));
        let max_lag = Some(time("tarn.live_max_lag")?).filter(|lag| !lag.is_zero());
        Ok(Self { interval: time("tarn.live_interval")?, max_lag: max_lag.unwrap_or(Duration::MAX) })
    }
}

/// Each row's key and the row, both as JSON objects, in the query's order.
pub(super) type Rows = IndexMap<String, String>;

pub(super) struct Version {
    pub number: u64,
    pub rules: Rules,
    pub rows: Rows,
    /// From the version before, for all the clients that keep up.
    step: OnceLock<Option<Utf8Bytes>>,
}

impl Version {
    pub fn new(number: u64, rules: Rules, rows: Rows) -> Self {
        Self { number, rules, rows, step: OnceLock::new() }
    }

    /// `None` if a client that has `known` has nothing to learn.
    pub fn message_after(&self, known: Option<&Self>) -> Option<Utf8Bytes> {
        match known {
            None => Some(format!(r#"{{"rows":[{}]}}"#, list(self.rows.values())).into()),
            Some(known) if known.number + 1 == self.number => self.step.get_or_init(|| self.changes(known)).clone(),
            Some(known) => self.changes(known),
        }
    }

    fn changes(&self, known: &Self) -> Option<Utf8Bytes> {
        let put = list(self.rows.iter().filter(|(key, row)| known.rows.get(*key) != Some(row)).map(|(_, row)| row));
        let deleted = list(known.rows.keys().filter(|key| !self.rows.contains_key(*key)));
        (put.len() + deleted.len() > 0).then(|| format!(r#"{{"put":[{put}],"deleted":[{deleted}]}}"#).into())
    }
}

fn list<'a>(items: impl Iterator<Item = &'a String>) -> String {
    items.map(String::as_str).collect::<Vec<_>>().join(",")
}

pub(super) fn rows_by_key(sql: &Sql, Table { columns, rows }: Table, key: Option<&[String]>) -> Result<Rows> {
    let (cx, key) = (sql.context()?, key_positions(sql, &columns, key)?);
    let (mut keyed, mut bytes) = (Rows::new(), 0);
    for row in &rows {
        let key = object(&cx, key.iter().map(|&position| (&columns[position], &row[position])))?;
        let row = object(&cx, columns.iter().zip(row))?;
        bytes += key.len() + row.len();
        if keyed.len() == MAX_ROWS || bytes > MAX_BYTES {
            bail!(PROGRAM_LIMIT_EXCEEDED, "a live query has at most {MAX_ROWS} rows and {} MiB", MAX_BYTES >> 20);
        }
        if keyed.insert(key, row).is_some() {
            bail!(CARDINALITY_VIOLATION, "two rows of the live query have the same key");
        }
    }
    Ok(keyed)
}

/// By default it is the primary key of the first table that has all of its own in the result.
fn key_positions(sql: &Sql, columns: &[ResultColumn], key: Option<&[String]>) -> Result<Vec<usize>> {
    if columns.is_empty() {
        bail!(WRONG_OBJECT_TYPE, "a live query must return columns");
    }
    if let Some(names) = key {
        let position = |name: &String| {
            let found = columns.iter().position(|column| column.name == *name);
            found.ok_or_else(|| err!(UNDEFINED_COLUMN, "the result has no column \"{name}\" for its key"))
        };
        return names.iter().map(position).collect();
    }
    let cx = sql.context()?;
    let primary = columns.iter().find_map(|column| {
        let table = cx.catalog.find_relation(column.origin.0)?;
        let position = |attribute| columns.iter().position(|other| other.origin == (table.oid, attribute as i16));
        table.primary_key()?.1.attributes()?.into_iter().map(position).collect()
    });
    primary.ok_or_else(|| {
        err!(INVALID_PARAMETER_VALUE, "the result has no primary key")
            .hint("Name the columns that tell its rows apart in \"key\". For a single row that is [].")
    })
}
