//! `tarn export`: one `COPY … TO STDOUT` in a read-only transaction, rewritten row by row.

mod array;
pub(crate) mod csv;
mod jsonl;
mod parquet;

use std::collections::HashSet;
use std::io::{BufRead, BufWriter, ErrorKind, IsTerminal, Write};

use ::parquet::errors::ParquetError;
use anyhow::{Context, Result, ensure};
use indicatif::ProgressBar;

use crate::connection::{connect, explained};
use crate::location::{Output, is_standard_stream};
use crate::names::TableName;
use crate::options::{ExportOptions, Format};
use crate::report::{Extent, Report, counted, shown};

const BUFFER_BYTES: usize = 1 << 16;

pub fn export(options: &ExportOptions) -> Result<()> {
    let is_stream = is_standard_stream(&options.file);
    let name = if is_stream { "standard output".into() } else { options.file.to_string_lossy() };
    let report = Report { is_quiet: options.common.quiet, is_json: false };
    match run(options, report) {
        Ok(rows) => {
            report.say(format_args!("Exported {} to {name}.", counted(rows, "row")));
            Ok(())
        }
        // The reader has had enough, as `head` does.
        Err(error) if is_closed_output(&error) => Ok(()),
        Err(error) => Err(explained(error).context(format!("cannot export to {name}"))),
    }
}

/// Looks no deeper than the writer, as a broken connection to the server must stay an error.
fn is_closed_output(error: &anyhow::Error) -> bool {
    let cause: Option<&std::io::Error> = match error.downcast_ref() {
        Some(ParquetError::External(cause)) => cause.downcast_ref(),
        _ => error.downcast_ref(),
    };
    cause.is_some_and(|cause| cause.kind() == ErrorKind::BrokenPipe)
}

fn run(options: &ExportOptions, report: Report) -> Result<u64> {
    let format = match options.common.format {
        None if is_standard_stream(&options.file) => Format::Csv,
        _ => options.common.format_of(&options.file)?,
    };
    format.check_csv_flags(&[
        ("--delimiter", options.delimiter.is_some()),
        ("--null", options.null.is_some()),
        ("--spreadsheet", options.spreadsheet),
    ])?;
    let has_subject = options.table.is_some() || options.query.is_some() || !is_standard_stream(&options.file);
    ensure!(has_subject, "say what to export with --table or --query");
    let output = Output::create(&options.file, options.overwrite)?;
    let is_terminal = output.file().is_terminal();
    ensure!(!is_terminal || format != Format::Parquet, "Parquet is not for a terminal; name a file, or use a pipe");

    let mut client = connect(options.common.url.as_deref())?;
    let query = match &options.query {
        Some(query) => query.trim_end_matches(|c: char| c == ';' || c.is_whitespace()).to_owned(),
        None => {
            let name = TableName::choose(options.table.as_deref(), &options.file)?;
            let absent = || format!("there is no table {name}; say what to export with --table or --query");
            format!("SELECT * FROM {}", name.find(&mut client)?.with_context(absent)?)
        }
    };
    // The time zone is left alone, as it can change a query's answer.
    client.batch_execute(
        "BEGIN READ ONLY; SET LOCAL DateStyle = 'ISO'; SET LOCAL IntervalStyle = 'postgres';
         SET LOCAL extra_float_digits = 3; SET LOCAL bytea_output = 'hex'",
    )?;
    // Preparing it alone also proves that it is one whole statement, which cannot reach outside the parentheses below.
    let statement = client.prepare(&query)?;
    let (columns, mut names) = (statement.columns(), HashSet::new());
    ensure!(!columns.is_empty(), "there are no columns to export");
    for name in columns.iter().map(postgres::Column::name) {
        ensure!(names.insert(name), "two columns are named {}; rename one with AS", shown(name));
    }

    let progress =
        Report { is_quiet: report.is_quiet || is_terminal, ..report }.progress("Exporting", Extent::UnknownRows);
    let mut lines = Lines::new(client.copy_out(&format!("COPY ({query}\n) TO STDOUT"))?, progress);
    let mut out = BufWriter::with_capacity(BUFFER_BYTES, output.file());
    let warnings = match format {
        Format::Csv => csv::write(columns, &mut lines, b',', options, &mut out)?,
        Format::Tsv => csv::write(columns, &mut lines, b'\t', options, &mut out)?,
        Format::Jsonl => jsonl::write(columns, &mut lines, &mut out).map(|()| Vec::new())?,
        Format::Parquet => parquet::write(columns, &mut lines, &mut out, report)?,
    };
    out.flush()?;
    let rows = lines.count;
    drop((out, lines));
    output.publish(report)?;
    warnings.iter().for_each(|warning| report.warn(warning));
    Ok(rows)
}

/// The lines of a `COPY`, counted.
struct Lines<'a> {
    reader: Box<dyn BufRead + 'a>,
    line: String,
    count: u64,
    progress: ProgressBar,
}

impl<'a> Lines<'a> {
    fn new(reader: impl BufRead + 'a, progress: ProgressBar) -> Self {
        Self { reader: Box::new(reader), line: String::new(), count: 0, progress }
    }

    fn next(&mut self) -> Result<Option<&str>> {
        self.line.clear();
        if self.reader.read_line(&mut self.line)? == 0 {
            self.progress.finish_and_clear();
            return Ok(None);
        }
        self.count += 1;
        if self.count.is_multiple_of(256) {
            self.progress.set_position(self.count);
        }
        Ok(Some(&self.line))
    }
}
