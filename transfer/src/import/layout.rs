//! Finds the delimiter and the header of a CSV file from its first lines.
//!
//! A line is passed over only on evidence that it is a title. Without evidence, the error names the flag to give.

use std::cmp::Reverse;
use std::collections::HashSet;

use anyhow::{Context, Result, bail, ensure};
use indicatif::ProgressBar;

use super::columns::TableColumn;
use super::lines::{Lines, TextFile};
use super::profile::is_value;
use super::records::{Field, Record};
use super::source::MAX_COLUMNS;
use crate::export::csv::{DELIMITERS, needs_quotes};
use crate::names::loose;
use crate::options::ImportOptions;
use crate::report::shown;

const SAMPLE_LINES: usize = 500;
const SAMPLE_BYTES: usize = 1 << 20;

pub struct Layout {
    pub delimiter: u8,
    /// All before the header, or before the data if there is none.
    pub skipped_lines: u64,
    pub has_title: bool,
    /// One for each column. A name may be empty.
    pub names: Vec<String>,
    /// Whatever wrote the file quotes all text, so quotes say nothing about one field.
    pub quotes_text: bool,
    /// It also seems to have no other way to write NULL than `""`.
    pub quotes_nulls: bool,
}

pub fn detect(file: &TextFile, usual_delimiter: u8, table: &[TableColumn], options: &ImportOptions) -> Result<Layout> {
    let sample = Sample::take(file, options.skip.unwrap_or(0).into())?;
    let (delimiter, records) = match options.delimiter.or(sample.declared_delimiter) {
        Some(delimiter) => (delimiter, sample.records(delimiter)?),
        None => sample.best_split(usual_delimiter)?,
    };
    ensure!(!records.is_empty(), "it has no header and no rows");
    let known: HashSet<_> = table.iter().map(|column| loose(&column.name)).collect();
    let has_header = options.header_rows != Some(0);
    let named = (has_header && options.skip.is_none()).then(|| by_names(&records, &known)).flatten();
    let at = match named {
        Some(at) => at,
        None if has_header && options.skip.is_none() => by_shape(&records, options)?,
        None => 0,
    };
    let (first, below) = (&records[at], &records[at + 1..]);
    if let Some(fault) = first.fault {
        bail!("line {} {fault}", first.line);
    }
    ensure!(first.words().count() <= MAX_COLUMNS, "line {} has more than {MAX_COLUMNS} columns", first.line);
    if options.header_rows.is_none() && named.is_none() {
        check_header(first, below, options)?;
    }
    let name = |column| if has_header { first.word(column).to_owned() } else { String::new() };
    let is_needless = |field: Field| field.is_quoted && !needs_quotes(field.text, delimiter);
    let quotes_text =
        first.fields().all(|field| field.is_quoted || field.text.is_empty()) && first.fields().any(is_needless);
    let has_bare_null = |record: &Record| record.fields().any(|field| !field.is_quoted && field.text.is_empty());
    Ok(Layout {
        delimiter,
        skipped_lines: if has_header { first.line - 1 } else { sample.lines_before },
        has_title: at > 0,
        names: (0..first.width()).map(name).collect(),
        quotes_text,
        quotes_nulls: quotes_text && options.null.is_empty() && !below.iter().any(has_bare_null),
    })
}

struct Sample {
    text: String,
    lines_before: u64,
    is_whole_file: bool,
    /// By a first line such as `sep=;`, which Excel reads.
    declared_delimiter: Option<u8>,
}

impl Sample {
    fn take(file: &TextFile, skip: u64) -> Result<Self> {
        let mut sample = Self { text: String::new(), lines_before: 0, is_whole_file: true, declared_delimiter: None };
        let (mut lines, mut count) = (file.lines(&ProgressBar::hidden())?, 0);
        while let Some((number, line)) = lines.next()? {
            if count >= SAMPLE_LINES || sample.text.len() >= SAMPLE_BYTES {
                sample.is_whole_file = false;
                break;
            }
            match line.trim_end_matches(['\r', '\n']).as_bytes() {
                &[b's', b'e', b'p', b'=', delimiter] if number == 1 => {
                    (sample.declared_delimiter, sample.lines_before) = (Some(delimiter), 1);
                }
                _ if number <= skip => sample.lines_before = number,
                _ => {
                    sample.text.push_str(line);
                    count += usize::from(!line.trim().is_empty());
                }
            }
        }
        Ok(sample)
    }

    /// Those that are not empty.
    fn records(&self, delimiter: u8) -> Result<Vec<Record>> {
        let (mut lines, mut records, mut record) = (Lines::new(self.text.as_bytes()), Vec::new(), Record::default());
        while record.read(&mut lines, delimiter)? {
            record.line += self.lines_before;
            if record.words().next().is_some() {
                records.push(std::mem::take(&mut record));
            }
        }
        // The sample may end inside quotes.
        records.pop_if(|last| !self.is_whole_file && last.fault.is_some() && last.line > self.lines_before + 1);
        Ok(records)
    }

    fn best_split(&self, usual: u8) -> Result<(u8, Vec<Record>)> {
        let unsplit = self.records(usual)?;
        let is_whole = |field: Field| field.is_quoted || !field.text.bytes().any(|byte| DELIMITERS.contains(&byte));
        if unsplit.iter().all(|record| record.width() == 1 && record.fault.is_none() && record.fields().all(is_whole)) {
            return Ok((usual, unsplit));
        }
        drop(unsplit);
        // Counting the records that fit would favour a delimiter that is common in quoted text of many lines.
        let mut scores = Vec::new();
        for delimiter in DELIMITERS {
            let records = self.records(delimiter)?;
            scores.extend(regular_rows(&records).map(|(rows, _)| (records.len() - rows, delimiter)));
        }
        scores.sort_by_key(|&(misfits, delimiter)| (misfits, delimiter != usual));
        let delimiter = match scores[..] {
            // A name that ends in .tsv settles it.
            [(fewest, one), (misfits, other), ..] if fewest == misfits && !(one == usual && usual == b'\t') => bail!(
                "from line {} on, fields could be separated by {:?} or by {:?}; say which with --delimiter",
                self.lines_before + 1,
                char::from(one),
                char::from(other)
            ),
            [(_, delimiter), ..] => delimiter,
            [] => usual,
        };
        Ok((delimiter, self.records(delimiter)?))
    }
}

/// How many records have the most common width above one, and that width. `None` if they are too few for a table.
fn regular_rows(records: &[Record]) -> Option<(usize, usize)> {
    let widths: Vec<_> = records.iter().map(|record| if record.fault.is_some() { 0 } else { record.width() }).collect();
    let count = |width| widths.iter().filter(|other| **other == width).count();
    let width = widths.iter().copied().filter(|width| *width > 1).min_by_key(|width| Reverse(count(*width)))?;
    let start = widths.iter().position(|other| *other >= width)?;
    let split = widths[start..].iter().filter(|width| **width > 1).count();
    (split * 2 >= widths.len() - start && (start == 0 || split > 1)).then(|| (count(width), width))
}

fn filled(record: &Record) -> usize {
    record.words().count()
}

/// The record that names the most columns of the table, if all above it are narrower.
fn by_names(records: &[Record], known: &HashSet<String>) -> Option<usize> {
    let matches = |record: &Record| record.words().filter(|(_, word)| known.contains(&loose(word))).count();
    let (at, header) = records.iter().enumerate().min_by_key(|(_, record)| Reverse(matches(record)))?;
    let is_set_apart = at > 0 && header.line > records[at - 1].line + 1;
    let is_below_title = is_set_apart || records[..at].iter().all(|above| filled(above) < filled(header));
    (matches(header) * 2 > filled(header) && is_below_title).then_some(at)
}

fn by_shape(records: &[Record], options: &ImportOptions) -> Result<usize> {
    let is_set_apart = |at: usize| records[at].line > records[at - 1].line + 1;
    let unsure = |at: usize| {
        let (first, other) = (records[0].line, records[at].line);
        format!(
            "the header could be line {first} or line {other}; pass --skip {} or --skip {} to say how many lines are \
             above it, or --delimiter if the fields are split wrongly",
            first - 1,
            other - 1
        )
    };
    let Some((_, width)) = regular_rows(records) else {
        let may_have_title = records.len() > 2 && is_set_apart(1) && !is_set_apart(2) && is_words(&records[1]);
        ensure!(!may_have_title || options.keep_empty_rows, unsure(1));
        return Ok(0);
    };
    let most = records.iter().filter(|record| record.width() == width).map(filled).max().unwrap_or(0);
    // A column of row labels often has no name.
    let is_full = |record: &Record| filled(record) + usize::from(record.word(0).is_empty()) >= most;
    let at = records.iter().position(is_full).context("it has no header")?;
    let is_title = |record: &Record| record.width() < width || filled(record) * 2 <= most;
    if at == 0 || (!is_title(&records[0]) && !is_words(&records[at])) {
        return Ok(0);
    }
    let is_short = |record: &Record| filled(record) * 2 <= most;
    let is_evident = records[..at].iter().all(is_short) && heads_values(&records[at], &records[at + 1..], 1).is_some();
    let follows_title = is_set_apart(at) && records[..at].iter().all(is_title);
    ensure!(is_words(&records[at]) && (is_evident || follows_title), unsure(at));
    Ok(at)
}

/// Refuses a header that looks like data, and data that looks like more of the header.
fn check_header(header: &Record, below: &[Record], options: &ImportOptions) -> Result<()> {
    if let Some((_, value)) = header.words().find(|(_, word)| is_value(word)) {
        ensure!(
            heads_values(header, below, 1).is_some(),
            "line {} has {}, which looks like data and not a column's name; pass --header-rows 0 if there is no \
             header, --header-rows 1 if this is it, or --skip if it is further down",
            header.line,
            shown(value)
        );
    }
    if let [second, rest @ ..] = below
        && header.width() > 1
        && is_words(second)
        && let Some(word) = heads_values(second, rest, 2).filter(|word| !options.null.iter().any(|null| null == word))
    {
        bail!(
            "line {} has {} above numbers or dates; pass --header-rows 2 if it holds units, --skip {} if it is the \
             header, or --header-rows 1 if it is data",
            second.line,
            shown(word),
            second.line - 1
        );
    }
    Ok(())
}

fn is_words(record: &Record) -> bool {
    !record.words().any(|(_, word)| is_value(word))
}

/// A word of the record that has at least so many values below it, and hardly anything else.
fn heads_values<'a>(record: &'a Record, below: &[Record], least: usize) -> Option<&'a str> {
    let heads = |&(column, word): &(usize, &str)| {
        let cells = || below.iter().map(|row| row.word(column)).filter(|cell| !cell.is_empty());
        let values = cells().filter(|cell| is_value(cell)).count();
        !is_value(word) && values >= least && values * 10 >= cells().count() * 9 && !cells().any(|cell| cell == word)
    };
    record.words().find(heads).map(|(_, word)| word)
}
