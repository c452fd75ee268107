//! Writes CSV. Text is quoted wherever an import would otherwise take it for NULL, padding, a delimiter or a total.

use std::io::Write;

use anyhow::{Result, ensure};
use postgres::Column;

use super::Lines;
use crate::copy_text;
use crate::family::Family;
use crate::options::ExportOptions;
use crate::report::counted;

/// Those that an import tries.
pub const DELIMITERS: [u8; 4] = *b",;\t|";

/// Whether a spreadsheet would run it. Apostrophes before it do not count, so that adding one can be undone.
pub fn is_formula(text: &str) -> bool {
    let text = text.trim_start_matches('\'');
    text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
}

pub fn is_total_label(text: &str) -> bool {
    const LABELS: [&str; 9] =
        ["total", "totals", "grand total", "subtotal", "sum", "summe", "gesamt", "totale", "totaal"];
    LABELS.iter().any(|label| label.eq_ignore_ascii_case(text.trim_end_matches(':')))
}

pub fn needs_quotes(text: &str, delimiter: u8) -> bool {
    text.is_empty()
        || text.trim().len() != text.len()
        || text.bytes().any(|byte| byte == delimiter || DELIMITERS.contains(&byte) || b"\"\r\n".contains(&byte))
        || text.starts_with('\u{feff}')
        || text == "\\."
}

/// Returns warnings.
pub(super) fn write(
    columns: &[Column],
    lines: &mut Lines,
    usual_delimiter: u8,
    options: &ExportOptions,
    out: &mut impl Write,
) -> Result<Vec<String>> {
    let (delimiter, null) = (options.delimiter.unwrap_or(usual_delimiter), options.null.as_deref().unwrap_or(""));
    ensure!(null.is_empty() || !needs_quotes(null, delimiter), "--null cannot have a delimiter, a quote or padding");
    let mut formulas = 0;
    let mut push = |text: &str, family: Option<&Family>, record: &mut String| {
        let is_risky = !family.is_some_and(Family::is_number) && is_formula(text);
        formulas += u64::from(is_risky && !text.starts_with('\''));
        let guard = if is_risky && options.spreadsheet { "'" } else { "" };
        if needs_quotes(text, delimiter) || text == null || (family.is_some() && is_total_label(text)) {
            record.extend(["\"", guard, &text.replace('"', "\"\""), "\""]);
        } else {
            record.extend([guard, text]);
        }
    };
    let mut finish = |record: &mut String| {
        record.pop();
        record.push('\n');
        out.write_all(record.as_bytes()).map(|()| record.clear())
    };

    let mut record = String::from(if options.spreadsheet { "\u{feff}" } else { "" });
    for column in columns {
        push(column.name(), None, &mut record);
        record.push(delimiter.into());
    }
    finish(&mut record)?;
    let families: Vec<_> = columns.iter().map(|column| Family::of(column.type_())).collect();
    let mut empty_rows = 0;
    while let Some(line) = lines.next()? {
        for (value, family) in copy_text::values(line).zip(&families) {
            match (value.as_deref(), family) {
                (None, _) => record.push_str(null),
                (Some("t"), Family::Boolean) => push("true", Some(family), &mut record),
                (Some("f"), Family::Boolean) => push("false", Some(family), &mut record),
                (Some(text), _) => push(text, Some(family), &mut record),
            }
            record.push(delimiter.into());
        }
        empty_rows += u64::from(record.len() == families.len());
        finish(&mut record)?;
    }

    let mut warnings = Vec::new();
    if formulas > 0 && !options.spreadsheet {
        let cells = counted(formulas, "cell");
        warnings.push(format!("a spreadsheet would take {cells} for a formula; --spreadsheet writes a file for one"));
    }
    if empty_rows > 0 {
        let rows = counted(empty_rows, "row");
        warnings.push(format!("wrote {rows} of only NULLs, which an import skips without --keep-empty-rows"));
    }
    Ok(warnings)
}
