//! What the user sees. It goes to standard error, as standard output may carry the data. Only an import prints JSON there.

use std::fmt::Display;
use std::io::Write;
use std::time::Duration;

use indicatif::{HumanCount, ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use serde_json::{Value, json};

const TICK: Duration = Duration::from_millis(200);

#[derive(Clone, Copy)]
pub struct Report {
    pub is_quiet: bool,
    pub is_json: bool,
}

pub enum Extent {
    Bytes(u64),
    Rows(u64),
    UnknownBytes,
    UnknownRows,
}

impl Report {
    /// Shown only on a terminal, and gone when it is dropped.
    pub fn progress(self, doing: &'static str, extent: Extent) -> ProgressBar {
        if self.is_quiet {
            return ProgressBar::hidden();
        }
        let (bar, template) = match extent {
            Extent::Bytes(total) => (ProgressBar::new(total), "{msg} {wide_bar} {bytes}/{total_bytes}, {eta} left"),
            Extent::Rows(total) => (ProgressBar::new(total), "{msg} {wide_bar} {human_pos} rows, {eta} left"),
            Extent::UnknownBytes => (ProgressBar::no_length(), "{msg} {spinner} {bytes}"),
            Extent::UnknownRows => (ProgressBar::no_length(), "{msg} {spinner} {human_pos} rows"),
        };
        if self.is_json {
            bar.set_draw_target(ProgressDrawTarget::hidden());
            let watched = bar.downgrade();
            std::thread::spawn(move || {
                while let Some((done, total)) = watched.upgrade().map(|bar| (bar.position(), bar.length())) {
                    print(&json!({ "progress": doing, "done": done, "total": total }));
                    std::thread::sleep(TICK);
                }
            });
            return bar;
        }
        let style = ProgressStyle::with_template(template).expect("the templates are valid");
        let bar = bar.with_style(style).with_message(doing).with_finish(ProgressFinish::AndClear);
        bar.enable_steady_tick(TICK);
        bar
    }

    pub fn say(self, line: impl Display) {
        if self.is_json {
            print(&json!({ "message": line.to_string() }));
        } else if !self.is_quiet {
            writeln!(std::io::stderr(), "{line}").ok();
        }
    }

    pub fn warn(self, line: impl Display) {
        if self.is_json {
            print(&json!({ "warning": line.to_string() }));
        } else {
            writeln!(std::io::stderr(), "warning: {line}").ok();
        }
    }
}

fn print(line: &Value) {
    writeln!(std::io::stdout(), "{line}").ok();
}

/// "1 row", "2,000 rows".
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(count), if count == 1 { "" } else { "s" })
}

/// A file's text as a message shows it: quoted, short, and with nothing that a terminal would act on.
pub fn shown(text: &str) -> String {
    match text.char_indices().nth(70) {
        Some((end, _)) => format!("{:?}…", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// For text that is already a message, but may repeat some of a file.
pub fn without_controls(message: &str) -> String {
    message.replace(char::is_control, "\u{fffd}")
}
