//! The differences and the latencies, by statement.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::time::Duration;

use comfy_table::{Table, presets};
use serde_json::{Value, json};
use sketches_ddsketch::{Config, DDSketch};

const MAX_STATEMENTS: usize = 1000;
const OTHERS: &str = "(other statements)";
const SLOWEST_SHOWN: usize = 10;

#[derive(Default)]
pub struct Report {
    statements: BTreeMap<String, Statement>,
    /// Of PostgreSQL and of Tarn, in milliseconds.
    all: Latencies,
    /// How many sessions were not compared, or not to their end, by the cause.
    incomplete: BTreeMap<String, u64>,
}

#[derive(Default)]
struct Statement {
    latencies: Latencies,
    differences: BTreeMap<String, u64>,
}

struct Latencies([DDSketch; 2]);

impl Default for Latencies {
    fn default() -> Self {
        Self([(); 2].map(|()| DDSketch::new(Config::defaults())))
    }
}

impl Latencies {
    fn add(&mut self, times: [Duration; 2]) {
        self.0.iter_mut().zip(times).for_each(|(sketch, time)| sketch.add(time.as_secs_f64() * 1000.0));
    }

    fn count(&self) -> usize {
        self.0[0].count()
    }

    fn quantile(&self, share: f64) -> [f64; 2] {
        self.0.each_ref().map(|sketch| (sketch.quantile(share).ok().flatten().unwrap_or(0.0) * 1000.0).round() / 1000.0)
    }

    fn to_json(&self) -> Value {
        let (median, tail) = (self.quantile(0.5), self.quantile(0.99));
        let [postgres, tarn] = [0, 1].map(|side| json!({ "p50": median[side], "p99": tail[side] }));
        json!({ "postgres": postgres, "tarn": tarn })
    }
}

impl Report {
    /// A statement that differs is listed for longer than one that does not.
    pub fn add(&mut self, shape: String, difference: Option<String>, times: [Duration; 2]) {
        let room = MAX_STATEMENTS * (1 + usize::from(difference.is_some()));
        let is_listed = self.statements.len() < room || self.statements.contains_key(&shape);
        let statement = self.statements.entry(if is_listed { shape } else { OTHERS.to_owned() }).or_default();
        statement.latencies.add(times);
        self.all.add(times);
        difference.into_iter().for_each(|kind| *statement.differences.entry(kind).or_default() += 1);
    }

    pub fn note_incomplete(&mut self, cause: &str) {
        *self.incomplete.entry(cause.to_owned()).or_default() += 1;
    }

    /// The most frequent first.
    fn differences(&self) -> Vec<(&String, &String, u64)> {
        let all = self
            .statements
            .iter()
            .flat_map(|(shape, it)| it.differences.iter().map(move |(kind, count)| (shape, kind, *count)));
        let mut differences: Vec<_> = all.collect();
        differences.sort_by_key(|(.., count)| std::cmp::Reverse(*count));
        differences
    }

    pub fn to_json(&self) -> Value {
        let differences = self.differences().into_iter();
        let statements = self.statements.iter().map(|(shape, Statement { latencies, .. })| {
            json!({ "statement": shape, "requests": latencies.count(), "latency_ms": latencies.to_json() })
        });
        json!({
            "requests": self.all.count(),
            "latency_ms": self.all.to_json(),
            "differences": differences.map(|(shape, kind, count)| json!({ "statement": shape, "kind": kind, "count": count })).collect::<Value>(),
            "incomplete_sessions": self.incomplete,
            "statements": statements.collect::<Value>(),
        })
    }
}

/// A reader never finds half of it.
pub fn save(report: &Value, path: &Path) -> std::io::Result<()> {
    let draft = path.with_added_extension("new");
    std::fs::write(&draft, format!("{report:#}\n"))?;
    std::fs::rename(draft, path)
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let table = |header: &[&str]| {
            let mut table = Table::new();
            table.load_preset(presets::NOTHING).set_header(header);
            table
        };
        let differences = self.differences();
        let total: u64 = differences.iter().map(|(.., count)| count).sum();
        writeln!(formatter, "{total} of {} requests differed.", self.all.count())?;
        self.incomplete
            .iter()
            .try_for_each(|(cause, count)| writeln!(formatter, "Sessions not compared, as {cause}: {count}"))?;
        if total > 0 {
            let rows =
                differences.into_iter().map(|(shape, kind, count)| [count.to_string(), kind.clone(), shape.clone()]);
            writeln!(formatter, "\n{}", table(&["Count", "Difference", "Statement"]).add_rows(rows).trim_fmt())?;
        }
        let mut slowest: Vec<_> = self.statements.iter().map(|(shape, it)| (shape.as_str(), &it.latencies)).collect();
        let spent = |latencies: &Latencies| latencies.0[1].sum().unwrap_or(0.0);
        slowest.sort_by(|(_, left), (_, right)| spent(right).total_cmp(&spent(left)));
        let rows = [("(all)", &self.all)].into_iter().chain(slowest.into_iter().take(SLOWEST_SHOWN)).map(
            |(shape, latencies)| {
                let times = [latencies.quantile(0.5), latencies.quantile(0.99)]
                    .concat()
                    .into_iter()
                    .map(|time| format!("{time:.3}"));
                [latencies.count().to_string()].into_iter().chain(times).chain([shape.to_owned()]).collect::<Vec<_>>()
            },
        );
        let header = ["Requests", "p50 ms, PostgreSQL", "Tarn", "p99 ms, PostgreSQL", "Tarn", "Statement"];
        write!(formatter, "\n{}", table(&header).add_rows(rows).trim_fmt())
    }
}
