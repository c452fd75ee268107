//! The rows of a CSV file. Whatever is skipped or trimmed is reported, with the flag that keeps it.

use std::collections::VecDeque;

use anyhow::{Result, bail, ensure};
use indicatif::ProgressBar;

use super::columns::TableColumn;
use super::layout::{self, Layout};
use super::lines::TextFile;
use super::profile::is_value;
use super::records::Record;
use super::source::{FileColumn, Kind, Place, Row, Source};
use crate::export::csv::{is_formula, is_total_label};
use crate::options::ImportOptions;
use crate::report::{Extent, counted, shown};

pub struct Csv<'a> {
    file: TextFile,
    layout: Layout,
    /// Up to the last that has a name.
    least_fields: usize,
    options: &'a ImportOptions,
    seen: Seen,
}

/// The first line that has each.
#[derive(Default)]
struct Seen {
    empty_row: Option<u64>,
    empty_rows: u64,
    padding: Option<u64>,
    quoted_null: Option<u64>,
    bare_null: Option<u64>,
}

impl<'a> Csv<'a> {
    pub fn open(
        file: TextFile,
        usual_delimiter: u8,
        table: &[TableColumn],
        options: &'a ImportOptions,
    ) -> Result<Self> {
        let layout = layout::detect(&file, usual_delimiter, table, options)?;
        let least_fields = layout.names.iter().rposition(|name| !name.is_empty()).map(|last| last + 1);
        let least_fields = least_fields.unwrap_or(layout.names.len());
        Ok(Self { file, layout, least_fields, options, seen: Seen::default() })
    }

    /// In a file of one column, `""` is a value. A row of several is a spreadsheet's filler only if NULL is `""` too.
    fn is_empty(&self, record: &Record) -> bool {
        let is_blank = |text: &str| if self.options.keep_spaces { text.is_empty() } else { text.trim().is_empty() };
        record.fault.is_none()
            && record.fields().all(|field| match field.is_quoted {
                true => self.layout.quotes_nulls && field.text.is_empty(),
                false => is_blank(field.text),
            })
    }

    fn check_shape(&self, record: &Record, is_last: bool) -> Result<()> {
        let (line, width) = (record.line, self.layout.names.len());
        let footer = if is_last { ", or --footer-rows 1 if it is not data" } else { "" };
        if let Some(fault) = record.fault {
            bail!("line {line} {fault}");
        }
        let mismatch = || {
            let columns = counted(self.least_fields as u64, "column");
            format!("line {line} has {} for {columns}", counted(record.width() as u64, "field"))
        };
        ensure!(
            record.fields().skip(width).all(|field| field.text.trim().is_empty()),
            "{}; put quotes around text that has {:?} in it, or pass another --delimiter, or --skip if the header is \
             further down{footer}",
            mismatch(),
            char::from(self.layout.delimiter)
        );
        let is_whole = record.width() >= self.least_fields || self.options.pad_rows || self.is_empty(record);
        ensure!(is_whole, "{}; pass --pad-rows if the rest are NULL{footer}", mismatch());
        if is_last && self.options.footer_rows.is_none() {
            let mut words = record.words();
            if let Some((column, label)) = words.next().filter(|(_, label)| is_total_label(label)) {
                // An export quotes such a word, and only such a word, to say that it is data.
                let is_marked = record.fields().nth(column).is_some_and(|field| field.is_quoted);
                let is_data = (is_marked && !self.layout.quotes_text) || !words.any(|(_, word)| is_value(word));
                ensure!(
                    is_data,
                    "line {line} starts with {}; pass --footer-rows 1 if it holds totals, or --footer-rows 0 if it is \
                     data",
                    shown(label)
                );
            }
        }
        Ok(())
    }

    fn fill(&self, record: &Record, row: &mut Row, seen: &mut Seen) -> Result<()> {
        row.reset(Place::Line(record.line));
        for (column, field) in record.fields().take(self.layout.names.len()).enumerate() {
            let mut text = if field.is_quoted || self.options.keep_spaces { field.text } else { field.text.trim() };
            if text.len() < field.text.len() {
                seen.padding.get_or_insert(record.line);
            }
            if text.is_empty() && (!field.is_quoted || self.layout.quotes_nulls) {
                if field.is_quoted { &mut seen.quoted_null } else { &mut seen.bare_null }.get_or_insert(record.line);
                continue;
            }
            let may_be_null = !field.is_quoted || (self.layout.quotes_text && !text.is_empty());
            if may_be_null && self.options.null.iter().any(|null| null == text) {
                continue;
            }
            if self.options.spreadsheet {
                text = unguarded(text);
            }
            row.set(column, Kind::Untyped, text);
        }
        if let (Some(quoted), Some(bare)) = (seen.quoted_null, seen.bare_null) {
            bail!(
                "line {quoted} has \"\" and line {bare} an empty field; pass --null '' to read only the latter as NULL"
            );
        }
        Ok(())
    }
}

fn unguarded(text: &str) -> &str {
    text.strip_prefix('\'').filter(|rest| is_formula(rest)).unwrap_or(text)
}

impl Source for Csv<'_> {
    fn scan(&mut self, progress: &ProgressBar, visit: &mut dyn FnMut(&Row) -> Result<()>) -> Result<()> {
        let mut lines = self.file.lines(progress)?;
        for _ in 0..self.layout.skipped_lines {
            lines.next()?;
        }
        let (mut record, mut row, mut seen) = (Record::default(), Row::new(), Seen::default());
        for _ in 0..self.options.header_rows.unwrap_or(1) {
            record.read(&mut lines, self.layout.delimiter)?;
        }
        // Rows wait here until it is known that they are neither the footer nor the last row.
        let (mut held, footer_rows) = (VecDeque::new(), usize::from(self.options.footer_rows.unwrap_or(0)));
        let mut emit = |record: &Record, is_last, seen: &mut Seen| {
            self.check_shape(record, is_last)?;
            self.fill(record, &mut row, seen)?;
            visit(&row)
        };
        let mut pending_empty = (None, 0);
        while record.read(&mut lines, self.layout.delimiter)? {
            if !self.options.keep_empty_rows && self.is_empty(&record) {
                pending_empty = (pending_empty.0.or(Some(record.line)), pending_empty.1 + 1);
                continue;
            }
            // Empty rows at the end are too common to be worth a warning.
            (seen.empty_row, seen.empty_rows) = pending_empty;
            held.push_back(std::mem::take(&mut record));
            if held.len() > footer_rows + 1 {
                record = held.pop_front().expect("it is not empty");
                emit(&record, false, &mut seen)?;
            }
        }
        if let Some(last) = held.front().filter(|_| held.len() > footer_rows) {
            emit(last, true, &mut seen)?;
        }
        drop(lines);
        self.seen = seen;
        Ok(())
    }

    fn columns(&self) -> Vec<FileColumn> {
        let name = |name: &str| if self.options.spreadsheet { unguarded(name) } else { name }.to_owned();
        self.layout.names.iter().map(|given| FileColumn { name: name(given), declared: None }).collect()
    }

    fn extent(&self) -> Extent {
        Extent::Bytes(self.file.bytes)
    }

    fn delimiter(&self) -> Option<u8> {
        Some(self.layout.delimiter)
    }

    fn warnings(&self) -> Vec<String> {
        let (seen, title) = (&self.seen, counted(self.layout.skipped_lines, "line"));
        let empty_rows = counted(seen.empty_rows, "empty row");
        let warnings = [
            self.layout.has_title.then(|| format!("skipped {title} above the header; --skip says how many there are")),
            seen.empty_row.map(|line| format!("skipped {empty_rows} from line {line} on; see --keep-empty-rows")),
            seen.padding.map(|line| format!("trimmed spaces around fields from line {line} on; see --keep-spaces")),
            seen.quoted_null.map(|line| format!("read \"\" as NULL from line {line} on; --null '' reads it as text")),
        ];
        warnings.into_iter().flatten().collect()
    }
}
