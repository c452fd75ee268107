//! Runs the scripts under `tests/sql` through psql, and compares what it prints with what it printed for PostgreSQL.
//!
//! `tools/record-answers` writes the `.out` files. Errors and notices are compared by SQLSTATE.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use similar::TextDiff;

use crate::harness::Tarn;

fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

#[test]
fn scripts_give_postgresqls_answers() {
    run_scripts("auto", str::to_owned);
}

#[test]
fn scripts_give_the_same_answers_row_by_row() {
    run_scripts("row", str::to_owned);
}

/// The columnar engine gives rows that have no stated order in an order of its own.
#[test]
fn scripts_give_the_same_answers_in_columns() {
    run_scripts("columnar", |printed| {
        let mut lines: Vec<&str> = printed.split_inclusive('\n').collect();
        let is_statement = |line: &&str| line.trim_end().ends_with(';');
        for answer in lines.split_inclusive_mut(is_statement) {
            let rows = answer.len() - 1;
            answer[..rows].sort_unstable();
        }
        lines.concat()
    });
}

fn run_scripts(executor: &str, normalise: fn(&str) -> String) {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/sql");
    let tarn = Tarn::unstarted().with("TARN_PARQUET_MIN_ROWS", 0).started();
    let files = entries(&root).into_iter().filter(|path| path.is_dir()).flat_map(|folder| entries(&folder));
    let scripts: Vec<PathBuf> =
        files.filter(|path| path.extension().is_some_and(|extension| extension == "sql")).collect();
    assert!(!scripts.is_empty());
    let mut differences = String::new();
    for (number, script) in scripts.iter().enumerate() {
        let (database, printed) = (format!("script_{number}"), tarn.scratch().join("printed"));
        tarn.connect().batch_execute(&format!("CREATE DATABASE {database}")).unwrap();
        let (mut psql, output) = (tarn.program("psql"), File::create(&printed).unwrap());
        psql.args(["-q", "-d", &database]).env("PSQLRC", root.join("psqlrc")).env("PGCLIENTENCODING", "UTF8");
        psql.env("PGOPTIONS", format!("-c tarn.executor={executor}"));
        psql.stdin(File::open(script).unwrap()).stderr(output.try_clone().unwrap()).stdout(output).status().unwrap();
        let [expected, actual] =
            [script.with_extension("out"), printed].map(|path| normalise(&fs::read_to_string(path).unwrap()));
        differences += &TextDiff::from_lines(&expected, &actual)
            .unified_diff()
            .header(&script.to_string_lossy(), "Tarn")
            .to_string();
    }
    assert!(differences.is_empty(), "\n{differences}");
}
