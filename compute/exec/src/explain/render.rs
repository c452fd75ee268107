//! Lays out a described plan.

use std::time::Duration;

use serde_json::{Map, Value, json};

use super::Options;
use super::describe::Step;

fn milliseconds(time: Duration, loops: u64) -> f64 {
    (time.as_micros() as f64 / loops.max(1) as f64).round() / 1000.0
}

pub fn text(root: &Step, options: &Options, times: &[(&str, Duration)]) -> Vec<String> {
    let mut lines = Vec::new();
    add_lines(root, None, options, &mut lines);
    lines.extend(times.iter().map(|(name, time)| format!("{name}: {:.3} ms", milliseconds(*time, 1))));
    lines
}

/// `arrow` is the column of the step's arrow. The root has none.
fn add_lines(step: &Step, mut arrow: Option<usize>, options: &Options, lines: &mut Vec<String>) {
    if let (Some(label), Some(column)) = (&step.label, &mut arrow) {
        lines.push(format!("{:column$}{label}", "", column = *column));
        *column += 2;
    }
    let mut line = arrow.map_or(String::new(), |column| format!("{:column$}->  ", ""));
    let indent = line.len() + 2;
    line += &step.heading;
    if options.costs {
        line += &format!("  (cost=0.00..{:.2} rows={:.0} width=0)", step.cost, step.rows);
    }
    match step.reading {
        Some(reading) if reading.loops == 0 => line += " (never executed)",
        Some(reading) => {
            let [first, total] = [reading.first_row, reading.total].map(|time| milliseconds(time, reading.loops));
            let time = if options.timing && !reading.is_untimed {
                format!("time={first:.3}..{total:.3} ")
            } else {
                String::new()
            };
            line += &format!(
                " (actual {time}rows={:.2} loops={})",
                reading.rows as f64 / reading.loops as f64,
                reading.loops
            );
        }
        None => {}
    }
    lines.push(line);
    lines.extend(step.details.iter().map(|(name, text)| format!("{:indent$}{name}: {text}", "")));
    step.inputs.iter().for_each(|input| add_lines(input, Some(indent), options, lines));
}

pub fn json(root: &Step, options: &Options, times: &[(&str, Duration)]) -> String {
    let mut document = Map::from_iter([("Plan".to_owned(), object(root, options))]);
    document.extend(times.iter().map(|(name, time)| ((*name).to_owned(), json!(milliseconds(*time, 1)))));
    format!("{:#}", json!([document]))
}

fn object(step: &Step, options: &Options) -> Value {
    let mut members = vec![("Node Type", json!(step.kind))];
    members.extend(step.label.iter().map(|label| ("Subplan Name", json!(label))));
    members.extend(
        step.names
            .iter()
            .chain(&step.details)
            .map(|(name, text)| (*name, if name.ends_with(" Key") { json!([text]) } else { json!(text) })),
    );
    if options.costs {
        members.extend([
            ("Startup Cost", json!(0.0)),
            ("Total Cost", json!((step.cost * 100.0).round() / 100.0)),
            ("Plan Rows", json!(step.rows.round() as u64)),
        ]);
    }
    if let Some(reading) = step.reading {
        members.extend([
            ("Actual Rows", json!(reading.rows as f64 / reading.loops.max(1) as f64)),
            ("Actual Loops", json!(reading.loops)),
        ]);
        let times = [("Actual Startup Time", reading.first_row), ("Actual Total Time", reading.total)];
        members.extend(
            times
                .into_iter()
                .filter(|_| options.timing && !reading.is_untimed)
                .map(|(name, time)| (name, json!(milliseconds(time, reading.loops)))),
        );
    }
    if !step.inputs.is_empty() {
        members.push(("Plans", step.inputs.iter().map(|input| object(input, options)).collect()));
    }
    members.into_iter().collect()
}
