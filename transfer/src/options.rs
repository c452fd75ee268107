//! The flags of both commands.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use clap::builder::NonEmptyStringValueParser;
use clap::{Args, ValueEnum};
use encoding_rs::Encoding;
use jiff::tz::TimeZone;

#[derive(Args)]
pub struct ImportOptions {
    /// A file, an s3://, gs:// or az:// URL, or - for standard input.
    pub(crate) file: PathBuf,

    /// The table, which is created if it is absent [default: the file's name]
    #[arg(long, value_name = "NAME")]
    pub(crate) table: Option<String>,

    #[command(flatten)]
    pub(crate) common: Common,

    /// Print progress, warnings and the outcome on standard output, as lines of JSON.
    #[arg(long, conflicts_with = "quiet")]
    pub(crate) json: bool,

    /// The type of a new table's column, in place of the inferred one. May be repeated.
    #[arg(long = "type", value_name = "COLUMN=TYPE", value_parser = column_type, help_heading = "Columns")]
    pub(crate) types: Vec<(String, String)>,

    /// Name a new table's columns exactly as the file does, rather than in lower case with underscores.
    #[arg(long, help_heading = "Columns")]
    pub(crate) keep_names: bool,

    /// Leave out the file's columns that the table lacks.
    #[arg(long, help_heading = "Columns")]
    pub(crate) ignore_extra_columns: bool,

    /// The encoding of text without a byte-order mark, such as windows-1252 [default: utf-8]
    #[arg(long, value_name = "NAME", value_parser = encoding, help_heading = "Values")]
    pub(crate) encoding: Option<&'static Encoding>,

    /// The decimal mark [default: what the values show]
    #[arg(long, value_name = "MARK", help_heading = "Values")]
    pub(crate) decimal: Option<DecimalMark>,

    /// A symbol or unit to take off numbers, such as $ or kg. May be repeated.
    #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new(), help_heading = "Values")]
    pub(crate) unit: Vec<String>,

    /// Text that stands for NULL, such as NA. May be repeated.
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, help_heading = "Values")]
    pub(crate) null: Vec<String>,

    /// The order of day, month and year [default: what the values show]
    #[arg(long, value_name = "ORDER", help_heading = "Values")]
    pub(crate) date_order: Option<DateOrder>,

    /// Read a number in a date or timestamp column as a spreadsheet's count of days.
    #[arg(long, help_heading = "Values")]
    pub(crate) serial_dates: bool,

    /// The zone of times that have no offset, such as Europe/Paris [default: the server's]
    #[arg(long, value_name = "ZONE", value_parser = time_zone, help_heading = "Values")]
    pub(crate) time_zone: Option<TimeZone>,

    /// The character between fields, or "tab" [default: whichever of , ; tab | fits]
    #[arg(long, value_name = "CHAR", value_parser = delimiter, help_heading = "CSV")]
    pub(crate) delimiter: Option<u8>,

    /// The number of lines above the header [default: those of a title]
    #[arg(long, value_name = "LINES", help_heading = "CSV")]
    pub(crate) skip: Option<u32>,

    /// The number of rows in the header. The first has the names; with 0, columns go by position [default: 1]
    #[arg(long, value_name = "ROWS", help_heading = "CSV")]
    pub(crate) header_rows: Option<u8>,

    /// The number of rows below the data, such as totals [default: 0]
    #[arg(long, value_name = "ROWS", help_heading = "CSV")]
    pub(crate) footer_rows: Option<u8>,

    /// Fill rows that have too few fields with NULL.
    #[arg(long, help_heading = "CSV")]
    pub(crate) pad_rows: bool,

    /// Import empty rows as rows of NULL.
    #[arg(long, help_heading = "CSV")]
    pub(crate) keep_empty_rows: bool,

    /// Keep the spaces around unquoted text.
    #[arg(long, help_heading = "CSV")]
    pub(crate) keep_spaces: bool,

    /// Remove the apostrophes that `tarn export --spreadsheet` puts before formulas.
    #[arg(long, help_heading = "CSV")]
    pub(crate) spreadsheet: bool,
}

#[derive(Args)]
pub struct ExportOptions {
    /// A file, an s3://, gs:// or az:// URL, or - for standard output.
    #[arg(default_value = "-")]
    pub(crate) file: PathBuf,

    /// The table or view [default: the file's name]
    #[arg(long, value_name = "NAME", conflicts_with = "query")]
    pub(crate) table: Option<String>,

    /// A query to export in place of a table. It runs in a read-only transaction.
    #[arg(long, value_name = "SQL", allow_hyphen_values = true)]
    pub(crate) query: Option<String>,

    /// Replace the file if it exists, once the new one is complete.
    #[arg(long)]
    pub(crate) overwrite: bool,

    #[command(flatten)]
    pub(crate) common: Common,

    /// The character between fields, or "tab" [default: a comma, or a tab in .tsv]
    #[arg(long, value_name = "CHAR", value_parser = delimiter, help_heading = "CSV")]
    pub(crate) delimiter: Option<u8>,

    /// What to write for NULL [default: nothing]
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, help_heading = "CSV")]
    pub(crate) null: Option<String>,

    /// Write a byte-order mark, and an apostrophe before text that a spreadsheet would run as a formula.
    #[arg(long, help_heading = "CSV")]
    pub(crate) spreadsheet: bool,
}

#[derive(Args)]
pub(crate) struct Common {
    /// The file's format [default: by its extension]
    #[arg(long, ignore_case = true)]
    pub format: Option<Format>,

    /// The server, as postgresql://user:password@host:port/database [default: the PG* variables, then 127.0.0.1:5433]
    #[arg(long, env = "TARN_DATABASE_URL", hide_env_values = true)]
    pub url: Option<String>,

    /// Print only warnings and errors.
    #[arg(long, short)]
    pub quiet: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Format {
    #[value(alias = "txt")]
    Csv,
    #[value(alias = "tab")]
    Tsv,
    #[value(alias = "ndjson")]
    Jsonl,
    #[value(alias = "pq")]
    Parquet,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(crate) enum DecimalMark {
    #[value(alias = ".")]
    Point,
    #[value(alias = ",")]
    Comma,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(crate) enum DateOrder {
    Dmy,
    Mdy,
    Ymd,
}

impl Common {
    pub fn format_of(&self, file: &Path) -> Result<Format> {
        let extension = file.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        match (self.format.or(Format::from_str(&extension, true).ok()), &*extension) {
            (Some(format), _) => Ok(format),
            (None, "gz" | "zst" | "bz2" | "xz" | "zip") => {
                bail!("compressed files are not supported; give - as the file, and use a pipe and --format")
            }
            (None, "xlsx" | "xls" | "ods" | "numbers") => bail!("workbooks are not supported; use CSV"),
            (None, _) => bail!("the name does not tell the format; pass --format csv, tsv, jsonl or parquet"),
        }
    }
}

impl Format {
    /// Refuses the first flag that was given, unless this is CSV.
    pub fn check_csv_flags(self, flags: &[(&str, bool)]) -> Result<()> {
        match flags.iter().find(|(_, is_given)| *is_given) {
            Some((flag, _)) if !matches!(self, Self::Csv | Self::Tsv) => bail!("{flag} applies only to CSV"),
            _ => Ok(()),
        }
    }
}

fn delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        &[byte] if !byte.is_ascii_alphanumeric() && !b"\"\r\n".contains(&byte) => Ok(byte),
        _ => Err("it must be \"tab\", or one ASCII character other than a letter, digit, quote or line end"),
    }
}

fn encoding(label: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(label.as_bytes())
        .ok_or("it must be an encoding such as utf-8, utf-16le, windows-1252, macintosh, shift_jis or gbk")
}

fn time_zone(name: &str) -> Result<TimeZone, &'static str> {
    let zone = TimeZone::get(name).ok().filter(|zone| zone.iana_name().is_some());
    zone.ok_or("it must be a zone such as UTC or Europe/Paris")
}

fn column_type(text: &str) -> Result<(String, String), &'static str> {
    let (column, sql_type) = text.rsplit_once('=').ok_or("it must have the form COLUMN=TYPE")?;
    Ok((column.to_owned(), sql_type.to_owned()))
}
