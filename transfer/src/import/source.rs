//! What the three formats have in common: rows of text, which can be read more than once.

use std::fmt;
use std::fs::File;
use std::ops::Range;

use anyhow::{Result, ensure};
use indicatif::ProgressBar;

use super::columns::TableColumn;
use super::csv::Csv;
use super::jsonl::JsonLines;
use super::lines::TextFile;
use super::parquet::Parquet;
use crate::family::Family;
use crate::options::{Format, ImportOptions};
use crate::report::Extent;

/// The most that a table can have.
pub const MAX_COLUMNS: usize = 1600;

pub trait Source {
    /// Every scan gives the same rows.
    fn scan(&mut self, progress: &ProgressBar, visit: &mut dyn FnMut(&Row) -> Result<()>) -> Result<()>;

    /// Complete after a scan, or at once if the format declares their types.
    fn columns(&self) -> Vec<FileColumn>;

    fn extent(&self) -> Extent;

    /// It hints at the decimal mark.
    fn delimiter(&self) -> Option<u8> {
        None
    }

    /// What the last scan left out or changed.
    fn warnings(&self) -> Vec<String> {
        Vec::new()
    }
}

pub fn open<'a>(
    file: File,
    format: Format,
    table: &[TableColumn],
    options: &'a ImportOptions,
) -> Result<Box<dyn Source + 'a>> {
    let bytes = file.metadata()?.len();
    ensure!(bytes > 0, "it is empty");
    let text = |file| TextFile { file, bytes, encoding: options.encoding };
    Ok(match format {
        Format::Csv => Box::new(Csv::open(text(file), b',', table, options)?),
        Format::Tsv => Box::new(Csv::open(text(file), b'\t', table, options)?),
        Format::Jsonl => Box::new(JsonLines::new(text(file), &options.null)),
        Format::Parquet => Box::new(Parquet::open(file, &options.null)?),
    })
}

#[derive(Clone, Default)]
pub struct FileColumn {
    /// Empty if it has none.
    pub name: String,
    /// The SQL type for what the format declares.
    pub declared: Option<(String, Family)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    Line(u64),
    Row(u64),
}

impl fmt::Display for Place {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Line(number) => write!(formatter, "line {number}"),
            Self::Row(number) => write!(formatter, "row {number}"),
        }
    }
}

/// What the file says that a value is.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// Text that may spell anything.
    Untyped,
    /// A JSON string. It may spell a date, but would not be in quotes if it were meant as a number.
    String,
    /// With a decimal point, and no grouping.
    Number,
    Boolean,
    /// An array or an object.
    Json,
}

pub struct Row {
    pub place: Place,
    text: String,
    cells: Vec<Option<(Kind, Range<usize>)>>,
}

impl Row {
    pub fn new() -> Self {
        Self { place: Place::Row(0), text: String::new(), cells: Vec::new() }
    }

    /// Makes every cell NULL.
    pub fn reset(&mut self, place: Place) {
        self.place = place;
        self.text.clear();
        self.cells.clear();
    }

    pub fn set(&mut self, column: usize, kind: Kind, text: &str) {
        if self.cells.len() <= column {
            self.cells.resize(column + 1, None);
        }
        self.cells[column] = Some((kind, self.text.len()..self.text.len() + text.len()));
        self.text.push_str(text);
    }

    pub fn get(&self, column: usize) -> Option<(Kind, &str)> {
        self.cells.get(column)?.as_ref().map(|(kind, span)| (*kind, &self.text[span.clone()]))
    }

    /// Cells from here on are NULL.
    pub fn width(&self) -> usize {
        self.cells.len()
    }
}
