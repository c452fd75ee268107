//! Files as people save them, taken as far as the table's definition and the lines that the server would get.

use std::io::Write;

use clap::Parser;
use indicatif::ProgressBar;

use super::columns::{self, TableColumn};
use super::convert::Converter;
use super::source;
use crate::family::Family;
use crate::options::ImportOptions;

#[derive(Parser)]
struct Command {
    #[command(flatten)]
    options: ImportOptions,
}

/// The columns and then the rows with `|` between values, and the warnings. Or else the error.
fn attempt(arguments: &str, table: &[(&str, Family)], contents: &[u8]) -> anyhow::Result<(String, String)> {
    let options = Command::parse_from(["import"].into_iter().chain(arguments.split(' '))).options;
    let mut file = tempfile::tempfile()?;
    file.write_all(contents)?;
    let column = |(name, family): &(&str, Family)| TableColumn {
        name: name.to_string(),
        family: family.clone(),
        is_generated: false,
    };
    let table: Vec<_> = table.iter().map(column).collect();
    let mut source = source::open(file, options.common.format_of(&options.file)?, &table, &options)?;
    let hidden = ProgressBar::hidden();
    let plan = columns::plan(&mut *source, (!table.is_empty()).then_some(&table[..]), &[], &options, &hidden)?;
    let mut converter = Converter::new(plan.targets, &options);
    let types =
        plan.new_columns.iter().map(|(_, sql_type)| format!(" {sql_type}")).chain(std::iter::repeat(String::new()));
    let names: Vec<_> = converter.names().zip(types).map(|(name, sql_type)| format!("{name}{sql_type}")).collect();
    let mut out = names.join(", ") + "\n";
    source.scan(&hidden, &mut |row| converter.convert(row, &mut out))?;
    Ok((out.replace('\t', "|"), [source.warnings(), plan.warnings].concat().join("\n")))
}

#[track_caller]
fn read(arguments: &str, contents: impl AsRef<[u8]>) -> String {
    attempt(arguments, &[], contents.as_ref()).unwrap().0
}

#[track_caller]
fn assert_refused(arguments: &str, table: &[(&str, Family)], contents: impl AsRef<[u8]>, phrases: &[&str]) {
    let message = format!("{:#}", attempt(arguments, table, contents.as_ref()).unwrap_err());
    assert!(phrases.iter().all(|phrase| message.contains(phrase)), "{message}");
}

const CLEAN: &str = "id,full_name,day,price\n1,\"Lee, Zoë\",2024-01-31,1234.50\n2,,2023-11-02,-0.25\n";
const ROWS: &str = "id bigint, full_name text, day date, price numeric\n\
                    1|Lee, Zoë|2024-01-31|1234.50\n2|\\N|2023-11-02|-0.25\n";

#[test]
fn a_file_as_people_save_it_gives_the_same_rows() {
    for saved in [
        CLEAN.to_owned(),
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")),
        CLEAN.replace('\n', "\r"),
        CLEAN.trim_end().to_owned(),
        CLEAN.replace('\n', "\n\n  \n,,,\n"),
        CLEAN.replace('\n', ",\n"),
        CLEAN.replace(',', ", ").replace(",  Z", ", Z"),
        format!("Prices\n{CLEAN}"),
        format!("\"Best\" prices, 2024\n\n{CLEAN}"),
        format!("Prices,,,\nExported,2024-02-01,,\n,,,\n{CLEAN}"),
        format!("sep=,\n{CLEAN}"),
        CLEAN.replace("id,full_name,day", "ID,Full Name , Day"),
        CLEAN.replace("2024-01-31", "1/31/2024").replace("2023-11-02", "11/2/2023"),
        CLEAN.replace("2024-01-31", "31 Jan 2024").replace("2023-11-02", "02.11.2023"),
        CLEAN.replace("1234.50", "\"1,234.50\"").replace("-0.25", "(0.25)"),
        "id;full_name;day;price\n1;Lee, Zoë;31/01/2024;1.234,50\n2;;02/11/2023;-0,25\n".to_owned(),
        "id\tfull_name\tday\tprice\n1\tLee, Zoë\t2024/01/31\t1234.50\n2\t\t2023/11/02\t−0.25\n".to_owned(),
        r#""id","full_name","day","price"
           "1","Lee, Zoë","2024-01-31","1234.50"
           "2","","2023-11-02","-0.25""#
            .to_owned(),
    ] {
        assert_eq!(read("f.CSV", &saved), ROWS, "{saved}");
    }
}

#[test]
fn an_encoding_comes_from_the_mark_or_the_flag() {
    let utf16: Vec<_> = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let (latin, ..) = encoding_rs::WINDOWS_1252.encode(CLEAN);
    assert_eq!(read("f.csv", &utf16), ROWS);
    assert_eq!(read("f.csv --encoding latin1", &latin), ROWS);
    assert_refused("f.csv", &[], &latin, &["line 2 is not UTF-8", "--encoding"]);
    assert_refused("f.csv --encoding utf-8", &[], &latin, &["line 2 is not UTF-8"]);
    assert_refused("f.csv --encoding shift_jis", &[], &latin, &["line 2 is not Shift_JIS"]);
    assert_refused("f.csv", &[], &utf16[2..], &["line 1", "--encoding utf-16le"]);
}

#[test]
fn what_is_ambiguous_names_the_line_and_a_flag_that_settles_it() {
    for (contents, line, flag, setting, last_row) in [
        ("a,b\nx,01/02/2024\n", "line 2", "--date-order", "mdy", "x|2024-01-02"),
        ("a,b\nx,13/02/24\n", "line 2", "--date-order", "dmy", "x|2024-02-13"),
        ("a;b\nx;7\ny;1.234\n", "line 3", "--decimal", "comma", "y|1234"),
        ("a,b\nx,\"1,234\"\n", "line 2", "--decimal", "point", "x|1234"),
        ("a,b\nx,\"1,5\"\n", "line 2", "--decimal", "comma", "x|1.5"),
        ("a;b,c\nx;y,z\n", "line 1", "--delimiter", ";", "x|y,z"),
        ("Names\na,b\nx,y\n", "line 2", "--skip", "1", "x|y"),
        ("name\nLee, Ann\nRoy, Bo\n", "line 2", "--delimiter", ";", "Roy, Bo"),
        ("1,x\n2,y\n", "line 1", "--header-rows", "0", "2|y"),
        ("a,b\n,kg\nx,1\ny,2\n", "line 2", "--header-rows", "2", "y|2"),
        ("a,b\nx,1\nTotal,1\n\n", "line 3", "--footer-rows", "1", "x|1"),
        ("a,b\nx,1\ny,2\nSource: us\n", "line 4", "--footer-rows", "1", "y|2"),
        ("a\n2024-01-01 10:00Z\n2024-01-01 10:00\n", "line 3", "--time-zone", "UTC", "2024-01-01T10:00:00"),
    ] {
        assert_refused("f.csv", &[], contents, &[line, flag]);
        assert_eq!(read(&format!("f.csv {flag} {setting}"), contents).lines().last(), Some(last_row), "{contents}");
    }
}

#[test]
fn a_late_row_or_another_column_settles_a_spelling() {
    let early = "01/02/2024;1.234\n".repeat(2000);
    assert!(read("f.csv", format!("a;b\n{early}01/13/2024;0,5\n")).contains("\n2024-01-02|1234\n"));
    assert!(read("f.csv", "a;b;c;d\n01/02/2024;13/02/2024;1,234;0,5\n").ends_with("2024-02-01|2024-02-13|1.234|0.5\n"));
}

#[test]
fn inference_loses_nothing() {
    for (values, sql_type) in [
        ("-9223372036854775808 9223372036854775807", "bigint"),
        ("1 9223372036854775808", "numeric"),
        ("1 0.10000000000000000000001 1e-7 NaN", "numeric"),
        ("10001 02134", "text"),
        ("+4930123456", "text"),
        ("12E3", "text"),
        ("192.168.100.200", "text"),
        ("1.5e99999", "text"),
        ("Nan", "text"),
        ("TRUE false", "boolean"),
        ("2024-01-01 2024-01-01T10:00", "timestamp"),
        ("2024-01-01T10:00:00.123456789", "text"),
        ("13/01/2024 01/13/2024", "text"),
        ("10:30:00", "time"),
        ("a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", "uuid"),
    ] {
        let found = read("f.csv", format!("a\n{}\n", values.replace(' ', "\n")));
        assert_eq!(found.lines().next().unwrap(), format!("a {sql_type}"), "{values}");
    }
    let late = format!("a,b\n{}n/a,x\n", "1,x\n".repeat(2000));
    let (rows, warnings) = attempt("f.csv", &[], late.as_bytes()).unwrap();
    assert!(rows.starts_with("a text") && warnings.contains("line 2002 has \"n/a\""), "{warnings}");
    assert!(read("f.csv --null n/a", late).starts_with("a bigint"));
}

#[test]
fn quotes_keep_empty_strings_padding_and_line_ends() {
    let contents = "a,b\n\"\",\n\" x \", y \n\"1\r\n\n\"\"2\",\\N\n";
    assert_eq!(read("f.csv", contents), "a text, b text\n|\\N\n x |y\n1\\r\\n\\n\"2|\\\\N\n");
    assert!(read("f.csv --keep-spaces", contents).contains("| y \n"));
    assert_eq!(read("f.csv --keep-empty-rows", "a\n\nx\n\"\"\n"), "a text\n\\N\nx\n\n");
}

#[test]
fn delimiters_within_quotes_do_not_count() {
    let code = "a;b\n".repeat(1000);
    assert!(read("f.csv", format!("id,code\n1,\"{code}\"\n")).starts_with("id bigint, code text\n1|a;b\\na;b"));
    assert!(read("f.csv", format!("code\n\"{code}\"\n")).starts_with("code text\na;b\\na;b"));
}

#[test]
fn a_type_that_may_surprise_comes_with_a_warning() {
    for (file, contents, advice, flags, expected) in [
        ("f.csv", "a\n$1.50\n-$2\n", "--unit", "--unit $", "a numeric\n1.50\n-2\n"),
        ("f.csv", "a\n45306\n", "--serial-dates", "--quiet", "a bigint\n45306\n"),
        ("f.jsonl", "{\"a\":\"1\"}", "--type", "--quiet", "a text\n1\n"),
        ("f.jsonl", "{\"a\":1}\n{\"a\":\"n/a\"}", "--null", "--null n/a", "a bigint\n1\n\\N\n"),
    ] {
        let (_, warnings) = attempt(file, &[], contents.as_bytes()).unwrap();
        assert!(warnings.contains("line ") && warnings.contains(advice), "{warnings}");
        assert_eq!(read(&format!("{file} {flags}"), contents), expected);
    }
}

#[test]
fn broken_rows_are_refused_by_their_line() {
    assert_refused("f.csv", &[], "a,b\n\"x\ny\",1\nz,\"2\nw,3\n", &["line 4", "never closed"]);
    assert_refused("f.csv", &[], "a,b\nx,1\n\"y\"z,2\n", &["line 3", "closing quote"]);
    assert_refused("f.csv", &[], "a,b\rx,1\ry,2,3\r", &["line 3 has 3 fields for 2 columns"]);
    assert_refused("f.csv", &[], "a,b\nx\ny,2\n", &["line 2", "--pad-rows"]);
    assert_refused("f.csv", &[], "a,".repeat(2000), &["1600"]);
    assert_refused("f.csv", &[], "\n \n", &["no header"]);
    assert_refused("f.jsonl", &[], "{\"a\":1}\n\n{\"a\":1,}\n", &["line 3", "trailing comma"]);
    assert_refused("f.jsonl", &[], "{\"a\":1,\"a\":2}", &["line 1", "twice"]);
    assert_refused("f.jsonl", &[], "{\"a\":\"\\u0000\"}", &["line 1", "NUL"]);
    assert_refused("f.jsonl", &[], "[{\"a\":1}]", &["line 1", "array"]);
    assert_refused("f.parquet", &[], CLEAN, &["not Parquet"]);
}

#[test]
fn a_new_tables_names_are_distinct_and_allowed() {
    let found = read("f.csv", ",Price ($),price (%),xmin\nw,x,y,z\n");
    assert!(found.starts_with("column_1 text, price text, price_2 text, xmin_2 text\n"), "{found}");
    assert!(read("f.csv --keep-names", "A b\nx\n").starts_with("A b text"));
}

#[test]
fn a_table_decides_types_and_takes_columns_by_name() {
    let table = [("firstName", Family::Text), ("n", Family::Integer), ("at", Family::Timestamp), ("on", Family::Date)];
    let read = |arguments, contents: &str| attempt(arguments, &table, contents.as_bytes()).unwrap().0;
    assert_eq!(read("f.csv", "People\nN,First Name\n12.0,007\n"), "n, firstName\n12|007\n");
    assert_eq!(read("f.csv --header-rows 0", "x,1\n"), "firstName, n\nx|1\n");
    assert_eq!(read("f.csv --ignore-extra-columns", "n,z\n1,2\n"), "n\n1\n");
    assert_eq!(read("f.csv --serial-dates", "on\n45306\n"), "on\n2024-01-15\n");
    assert_eq!(read("f.csv --time-zone UTC", "at\n2024-01-01 10:00+02\n"), "at\n2024-01-01T08:00:00\n");
    assert_refused("f.csv", &table, "n,z\n1,2\n", &["no column \"z\"", "--ignore-extra-columns"]);
    assert_refused("f.csv", &table, "n,N\n1,2\n", &["both"]);
    assert_refused("f.csv", &table, "n\n1.5\n", &["line 2", "not an integer"]);
    assert_refused("f.csv", &table, "on\n45306\n", &["line 2", "--serial-dates"]);
    assert_refused("f.csv", &table, "on\n2024-01-01 10:00\n", &["line 2", "has a time"]);
    assert_refused("f.csv", &table, "at\n2024-01-01 10:00+02\n", &["line 2", "--time-zone"]);
}

#[test]
fn json_lines_keep_digits_strings_and_nesting() {
    let contents = r#"{"n": 12345678901234567890.10, "s": "12", "d": "2024-01-31", "j": "x"}

        {"j": {"k": [1]}, "late": true, "s": "", "n": null}"#;
    let expected = "n numeric, s text, d date, j jsonb, late boolean\n\
                    12345678901234567890.10|12|2024-01-31|\"x\"|\\N\n\\N||\\N|{\"k\": [1]}|true\n";
    assert_eq!(read("f.ndjson", contents), expected);
}
