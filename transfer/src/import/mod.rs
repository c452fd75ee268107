//! `tarn import`: survey the whole file, decide how to read each column, then load it with one `COPY`.
//!
//! Types and spellings are decided from every row, so a late row cannot contradict them. The table is created and
//! filled in one transaction.

mod columns;
mod convert;
mod csv;
mod date;
mod jsonl;
mod layout;
mod lines;
mod number;
mod parquet;
mod parquet_values;
mod profile;
mod records;
mod source;
#[cfg(test)]
mod tests;

use std::io::Write;

use anyhow::{Context, Result, anyhow, bail, ensure};
use indicatif::ProgressBar;
use postgres::{Client, Transaction};

use self::columns::TableColumn;
use self::convert::Converter;
use self::source::Source;
use crate::connection::{connect, explained};
use crate::family::Family;
use crate::location::{self, is_standard_stream};
use crate::names::{TableName, quoted};
use crate::options::{Format, ImportOptions};
use crate::report::{Report, counted, shown, without_controls};

const MESSAGE_BYTES: usize = 1 << 16;

pub fn import(options: &ImportOptions) -> Result<()> {
    let name = if is_standard_stream(&options.file) { "standard input".into() } else { options.file.to_string_lossy() };
    run(options).map_err(|error| explained(error).context(format!("cannot import {name}")))
}

fn run(options: &ImportOptions) -> Result<()> {
    let report = Report { is_quiet: options.common.quiet, is_json: options.json };
    let format = options.common.format_of(&options.file)?;
    format.check_csv_flags(&[
        ("--delimiter", options.delimiter.is_some()),
        ("--skip", options.skip.is_some()),
        ("--header-rows", options.header_rows.is_some()),
        ("--footer-rows", options.footer_rows.is_some()),
        ("--pad-rows", options.pad_rows),
        ("--keep-empty-rows", options.keep_empty_rows),
        ("--keep-spaces", options.keep_spaces),
        ("--spreadsheet", options.spreadsheet),
    ])?;
    ensure!(format != Format::Parquet || options.encoding.is_none(), "--encoding does not apply to Parquet");
    let name = TableName::choose(options.table.as_deref(), &options.file)?;
    let file = location::open(&options.file, report)?;
    let mut client = connect(options.common.url.as_deref())?;
    let found = name.find(&mut client)?;
    let table = found.clone().unwrap_or_else(|| name.to_string());
    ensure!(found.is_none() || options.types.is_empty(), "--type is for a new table, and {table} exists");
    let existing = found.map(|table| describe(&mut client, &table)).transpose()?;
    let given_types = given_types(&mut client, options)?;

    let mut source = source::open(file, format, existing.as_deref().unwrap_or_default(), options)?;
    let progress = report.progress("Checking", source.extent());
    let plan = columns::plan(&mut *source, existing.as_deref(), &given_types, options, &progress)?;
    drop(progress);

    let mut transaction = client.transaction()?;
    if let Some(zone) = options.time_zone.as_ref().and_then(|zone| zone.iana_name()) {
        transaction.execute("SELECT pg_catalog.set_config('TimeZone', $1, true)", &[&zone])?;
    }
    let definitions = plan.new_columns.iter().map(|(name, sql_type)| format!("{} {sql_type}", quoted(name)));
    let definitions: Vec<_> = definitions.collect();
    if existing.is_none() {
        // The line ends keep a comment in a given type from hiding what follows it.
        transaction.execute(&format!("CREATE TABLE {table} ({}\n)", definitions.join("\n, ")), &[])?;
    }
    let mut converter = Converter::new(plan.targets, options);
    let rows = load(&mut transaction, &table, &mut *source, &mut converter, report)?;
    transaction.commit().map_err(|error| match error.code().map(|state| &state.code()[..2]) {
        None | Some("08" | "57") => {
            explained(error.into()).context("the commit was not confirmed, so look at the table before importing again")
        }
        Some(_) => error.into(),
    })?;

    source.warnings().into_iter().chain(plan.warnings).chain(converter.warning()).for_each(|line| report.warn(line));
    if existing.is_none() {
        report.say(without_controls(&format!("Created table {table} ({}).", definitions.join(", "))));
    }
    report.say(format_args!("Imported {} into {table}.", counted(rows, "row")));
    Ok(())
}

fn describe(client: &mut Client, table: &str) -> Result<Vec<TableColumn>> {
    let generated = "SELECT attname::text FROM pg_catalog.pg_attribute
        WHERE attrelid = $1::text::pg_catalog.regclass AND attgenerated <> ''";
    let generated: Vec<String> = client.query(generated, &[&table])?.iter().map(|row| row.get(0)).collect();
    let statement = client.prepare(&format!("SELECT * FROM {table}"))?;
    let column = |column: &postgres::Column| TableColumn {
        name: column.name().to_owned(),
        family: Family::of(column.type_()),
        is_generated: generated.iter().any(|name| name == column.name()),
    };
    Ok(statement.columns().iter().map(column).collect())
}

/// The server confirms that each `--type` is a type's name and nothing more.
fn given_types<'a>(client: &mut Client, options: &'a ImportOptions) -> Result<Vec<columns::GivenType<'a>>> {
    let check = |(column, sql_type): &'a (String, String)| {
        let mut family = || {
            client.query_one("SELECT $1::text::pg_catalog.regtype IS NULL", &[sql_type])?;
            Ok(Family::of(client.prepare(&format!("SELECT NULL::{sql_type}"))?.columns()[0].type_()))
        };
        let family = family().map_err(explained).with_context(|| format!("{} is not a type", shown(sql_type)))?;
        Ok(columns::GivenType { column, sql_type, family })
    };
    options.types.iter().map(check).collect()
}

fn load(
    transaction: &mut Transaction,
    table: &str,
    source: &mut dyn Source,
    converter: &mut Converter,
    report: Report,
) -> Result<u64> {
    let names: Vec<_> = converter.names().map(quoted).collect();
    let mut writer = transaction.copy_in(&format!("COPY {table} ({}) FROM STDIN", names.join(", ")))?;
    let progress = report.progress("Importing", source.extent());
    let mut message = String::new();
    source.scan(&progress, &mut |row| {
        converter.convert(row, &mut message)?;
        if message.len() >= MESSAGE_BYTES {
            writer.write_all(message.as_bytes())?;
            message.clear();
        }
        Ok(())
    })?;
    writer.write_all(message.as_bytes())?;
    writer.finish().map_err(|error| located(error, source))
}

/// The server counts the rows that it was sent. Reading the file again finds the one that it refused.
fn located(error: postgres::Error, source: &mut dyn Source) -> anyhow::Error {
    let context = error.as_db_error().and_then(|refusal| refusal.where_()).unwrap_or_default().to_owned();
    let error = explained(error.into());
    let Some((_, rest)) = context.split_once("COPY ").and_then(|(_, rest)| rest.split_once(", line ")) else {
        return error;
    };
    let (number, rest) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len()));
    let column = rest.strip_prefix(", column ").and_then(|rest| rest.split(':').next());
    let (mut remaining, mut place) = (number.parse::<u64>().unwrap_or(0), None);
    let search = source.scan(&ProgressBar::hidden(), &mut |row| {
        if remaining == 1 {
            place = Some(row.place);
            bail!("found");
        }
        remaining = remaining.saturating_sub(1);
        Ok(())
    });
    match (search, place, column) {
        (Err(_), Some(place), Some(column)) => anyhow!("{place}, column {}: {error}", shown(column)),
        (Err(_), Some(place), None) => anyhow!("{place}: {error}"),
        _ => error,
    }
}
