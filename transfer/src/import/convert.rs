//! Turns a row into a line of `COPY`, spelling each value so that the server has nothing to guess.

use std::fmt::Write;

use anyhow::{Result, anyhow};
use jiff::civil::{DateTime, Time};
use jiff::tz::Offset;
use serde_json::value::RawValue;
use tarn_types::push_array_element;

use super::source::{Kind, Place, Row};
use super::{date, number};
use crate::copy_text;
use crate::family::Family;
use crate::options::{DateOrder, DecimalMark, ImportOptions};
use crate::report::shown;

/// The most that SQL allows.
const MAX_DIMENSIONS: usize = 6;

pub struct Target {
    /// The column of the file.
    pub source: usize,
    pub name: String,
    pub family: Family,
    pub mark: DecimalMark,
    pub order: DateOrder,
}

pub struct Converter<'a> {
    targets: Vec<Target>,
    options: &'a ImportOptions,
    /// The first time that was finer than a microsecond.
    rounded: Option<(Place, String)>,
}

/// What is wrong with a value, as the rest of a sentence that starts with it.
type Fault = &'static str;

impl<'a> Converter<'a> {
    pub fn new(targets: Vec<Target>, options: &'a ImportOptions) -> Self {
        Self { targets, options, rounded: None }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.targets.iter().map(|target| &*target.name)
    }

    pub fn warning(&self) -> Option<String> {
        let (place, column) = self.rounded.as_ref()?;
        Some(format!(
            "rounded times to microseconds, first in {place}, column {column}; a text column keeps them whole"
        ))
    }

    pub fn convert(&mut self, row: &Row, line: &mut String) -> Result<()> {
        for target in &self.targets {
            let is_blank = |kind, text: &str| match target.family {
                Family::Text => false,
                Family::Json if kind == Kind::String => false,
                _ => text.trim().is_empty(),
            };
            if let Some((kind, text)) = row.get(target.source).filter(|(kind, text)| !is_blank(*kind, text)) {
                let outcome = match &target.family {
                    _ if text.contains('\0') => Err("has a NUL character, which SQL text cannot hold"),
                    Family::Integer | Family::Decimal => {
                        write_number(target, kind, &number::bare(text.trim(), &self.options.unit), line)
                    }
                    family if family.is_moment() => write_moment(target, text.trim(), self.options, line).map(|time| {
                        if time.nanosecond() != 0 {
                            self.rounded.get_or_insert_with(|| (row.place, shown(&target.name)));
                        }
                    }),
                    Family::Array(element) if kind == Kind::Json || is_json_array(text) => {
                        let mut literal = String::new();
                        write_array(text, element, 1, &mut literal).map(|()| copy_text::escape(&literal, line))
                    }
                    family => {
                        match (family, kind) {
                            (Family::Json, Kind::String) => copy_text::escape(&serde_json::to_string(text)?, line),
                            (Family::Token | Family::Boolean, _) => copy_text::escape(text.trim(), line),
                            _ => copy_text::escape(text, line),
                        }
                        Ok(())
                    }
                };
                outcome.map_err(|fault| {
                    anyhow!("{}, column {}: {} {fault}", row.place, shown(&target.name), shown(text))
                })?;
            } else {
                line.push_str(copy_text::NULL);
            }
            line.push('\t');
        }
        line.pop();
        line.push('\n');
        Ok(())
    }
}

fn write_number(target: &Target, kind: Kind, text: &str, out: &mut String) -> Result<(), Fault> {
    let mark = if kind == Kind::Number { DecimalMark::Point } else { target.mark };
    match (number::parse(text, mark), &target.family) {
        (Some(number), Family::Integer) => return number.write_integer(out).then_some(()).ok_or("is not an integer"),
        (Some(number), _) => number.write(out),
        (None, family) => match number::non_finite(text).filter(|_| *family == Family::Decimal) {
            Some(spelling) => out.push_str(spelling),
            None if kind == Kind::Number => return Err("is not a number that the column can hold"),
            None if number::unit_of(text).is_some() => return Err("has a unit; name it with --unit to take it off"),
            None => return Err("is not a number; correct it, or see --null, --decimal and --header-rows"),
        },
    }
    Ok(())
}

/// Returns the time of day.
fn write_moment(target: &Target, text: &str, options: &ImportOptions, out: &mut String) -> Result<Time, Fault> {
    let (mut civil, offset) = if let Some(moment) = date::parse(text) {
        let order = if moment.is_dotted() && options.date_order.is_none() { DateOrder::Dmy } else { target.order };
        let date = moment.date(order).ok_or("is not a date in the column's order; correct it, or see --date-order")?;
        (DateTime::from_parts(date, moment.time.unwrap_or_default()), moment.offset)
    } else if is_unmistakable(text, &target.family) {
        copy_text::escape(text, out);
        return Ok(Time::midnight());
    } else if let Some(number) = number::parse(&text.replace(',', "."), DecimalMark::Point) {
        if !options.serial_dates {
            return Err("is a number, not a date; pass --serial-dates if it is a spreadsheet's count of days");
        }
        let mut days = String::new();
        number.write(&mut days);
        (days.parse().ok().and_then(date::from_serial).ok_or("is not a spreadsheet's count of days")?, None)
    } else {
        return Err("is not a date; correct it, or see --null and --header-rows");
    };
    // The server would drop the offset, or the time, without a word.
    match (offset, &options.time_zone) {
        _ if target.family == Family::Zoned => {}
        (Some(offset), Some(zone)) => {
            civil = zone.to_datetime(offset.to_timestamp(civil).map_err(|_| "is out of range")?)
        }
        (Some(offset), None) if offset != Offset::UTC && target.family == Family::Timestamp => {
            return Err("has an offset, which the column cannot hold; pass --time-zone to convert it to one zone");
        }
        _ => {}
    }
    match (&target.family, offset) {
        (Family::Date, _) if civil.time() != Time::midnight() => return Err("has a time, which a date cannot hold"),
        (Family::Date, _) => write!(out, "{}", civil.date()),
        (Family::Zoned, Some(offset)) => write!(out, "{civil}{offset}"),
        _ => write!(out, "{civil}"),
    }
    .ok();
    Ok(civil.time())
}

/// What starts with its year can be left to the server, which also knows eras, long years and names of zones.
fn is_unmistakable(text: &str, family: &Family) -> bool {
    let rest = text.trim_start_matches(|c: char| c.is_ascii_digit());
    match text.len() - rest.len() {
        0 => text.trim_start_matches('-').eq_ignore_ascii_case("infinity"),
        8 => rest.is_empty() || rest.starts_with('T'),
        digits => {
            let may_name_zone = rest.trim_end_matches(" BC").contains(|c: char| c.is_alphabetic() && c != 'T');
            digits >= 4 && rest.starts_with('-') && (*family == Family::Zoned || !may_name_zone)
        }
    }
}

/// SQL's own spelling can start with a bracket too, as in `[0:1]={a,b}`.
fn is_json_array(text: &str) -> bool {
    text.starts_with('[') && text.ends_with(']')
}

fn write_array(json: &str, element: &Family, depth: usize, out: &mut String) -> Result<(), Fault> {
    const FAULT: Fault = "is not an array that the column can hold";
    let elements: Vec<&RawValue> = serde_json::from_str(json).map_err(|_| FAULT)?;
    out.push('{');
    for (at, text) in elements.iter().map(|raw| raw.get()).enumerate() {
        out.push_str(if at > 0 { "," } else { "" });
        match text.as_bytes()[0] {
            b'n' => out.push_str("NULL"),
            _ if *element == Family::Json => push_array_element(text, out),
            b'[' if depth == MAX_DIMENSIONS => return Err(FAULT),
            b'[' => write_array(text, element, depth + 1, out)?,
            b'"' => push_array_element(&serde_json::from_str::<String>(text).map_err(|_| FAULT)?, out),
            _ => push_array_element(text, out),
        }
    }
    out.push('}');
    Ok(())
}
