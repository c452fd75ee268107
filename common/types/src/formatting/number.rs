//! The templates of numbers, and writing a number by one.

use super::{Node, Pattern, ordinal_suffix, parse, roman};
use crate::{Numeric, Result, Value};

/// Longer patterns come before those that they begin with.
const PATTERNS: &str = ", . 0 9 B C D EEEE FM G L MI PL PR RN SG SP S TH V";
pub(super) const ROMAN_RANGE: std::ops::RangeInclusive<i64> = 1..=3999;
const ROMAN_WIDTH: usize = 15;

#[derive(Default)]
pub(crate) struct NumberTemplate {
    pub(super) nodes: Vec<Node>,
    /// How many digits stand before the point, after it, and after a `V`.
    pub(super) whole: usize,
    pub(super) fraction: usize,
    pub(super) shifted: usize,
    /// The index among the digits of the first `0` before the point, and the one after the last `0` of all.
    zeros_from: Option<usize>,
    zeros_end: usize,
    /// How many digits come before an `S` that stands before the point.
    sign_after: Option<usize>,
    seen: Vec<&'static str>,
}

/// What stands at the place of one digit or of the point.
#[derive(Clone, Copy, PartialEq)]
enum Cell {
    Blank,
    Shown(char),
}

impl NumberTemplate {
    pub fn parse(text: &str) -> Result<NumberTemplate> {
        let mut template = NumberTemplate::default();
        for node in parse(text, PATTERNS, false) {
            if let Node::Pattern(pattern) = node {
                template.add(match pattern.name {
                    "D" => ".",
                    name => name,
                })?;
            }
            template.nodes.push(node);
        }
        Ok(template)
    }

    pub(super) fn has(&self, names: &[&str]) -> bool {
        self.seen.iter().any(|seen| names.contains(seen))
    }

    fn add(&mut self, name: &'static str) -> Result<()> {
        let conflicts: &[&str] = match name {
            "9" | "0" => &["PR"],
            "." => &[".", "V"],
            "V" => &["."],
            "S" => &["S", "MI", "PL", "SG", "PR"],
            "MI" | "PL" | "SG" => &["S"],
            "PR" => &["S", "MI", "PL", "SG"],
            "RN" => &["RN"],
            "EEEE" => &["B", "FM", "S", "MI", "PL", "SG", "PR", "RN", "V"],
            _ => &[],
        };
        let after_roman = |seen: &str| (seen == "RN") != (name == "RN") && seen != "FM" && name != "FM";
        if let Some(earlier) =
            self.seen.iter().find(|&&seen| conflicts.contains(&seen) || seen == "EEEE" || after_roman(seen))
        {
            bail!(SYNTAX_ERROR, "cannot use \"{name}\" after \"{earlier}\"");
        }
        let after_point = self.has(&["."]);
        match name {
            "9" if self.has(&["V"]) => self.shifted += 1,
            "9" | "0" if after_point => self.fraction += 1,
            "9" | "0" => self.whole += 1,
            "S" if !after_point => self.sign_after = Some(self.whole),
            _ => {}
        }
        if name == "0" {
            self.zeros_from = self.zeros_from.or((!after_point).then(|| self.whole - 1));
            self.zeros_end = self.whole + self.fraction;
        }
        if !self.seen.contains(&name) {
            self.seen.push(name);
        }
        Ok(())
    }

    /// Whether an `S` stands for a sign before the number, rather than after it.
    pub(super) fn sign_leads(&self) -> bool {
        self.sign_after.is_some_and(|digits| digits < self.whole + self.shifted)
    }

    pub fn write(&self, value: &Value) -> Result<String> {
        if self.has(&["EEEE"]) {
            return self.scientific(value);
        }
        let shift = if self.has(&["RN"]) { 0 } else { self.shifted };
        let (text, fraction) = match value {
            Value::Float4(_) | Value::Float8(_) => self.float_digits(value, shift),
            _ => (
                exact(value).mul(&Numeric::parse(&format!("1e{shift}"))?)?.round(self.fraction as i64)?.to_string(),
                self.fraction,
            ),
        };
        if let Some(pattern) = self.patterns().find(|pattern| pattern.name == "RN") {
            let numeral =
                text.parse().ok().filter(|number| ROMAN_RANGE.contains(number)).map_or("#".repeat(ROMAN_WIDTH), roman);
            let numeral =
                format!("{:>1$}", pattern.case.apply(&numeral), if self.has(&["FM"]) { 0 } else { ROMAN_WIDTH });
            let shown = |node: &Node| match node {
                Node::Literal { character, .. } => character.to_string(),
                Node::Pattern(pattern) => {
                    if pattern.name == "RN" {
                        numeral.clone()
                    } else {
                        String::new()
                    }
                }
            };
            return Ok(self.nodes.iter().map(shown).collect());
        }
        Ok(self.lay_out(text.starts_with('-'), text.trim_start_matches('-'), fraction))
    }

    fn patterns(&self) -> impl Iterator<Item = &Pattern> {
        self.nodes.iter().filter_map(|node| if let Node::Pattern(pattern) = node { Some(pattern) } else { None })
    }

    /// A float shows no more digits than its type holds. Also returns how many follow the point.
    fn float_digits(&self, value: &Value, shift: usize) -> (String, usize) {
        let factor = 10_f64.powi(shift as i32);
        let (number, precision) = match *value {
            Value::Float4(real) => (f64::from(real * factor as f32), 6_usize),
            _ => (value.as_float() * factor, 15),
        };
        let whole = if number.is_infinite() { "Infinity".len() } else { format!("{:.0}", number.abs()).len() };
        let fraction = self.fraction.min(precision.saturating_sub(whole));
        (
            if number.is_finite() {
                format!("{number:.fraction$}")
            } else {
                Numeric::from_float(number, 1).to_string()
            },
            fraction,
        )
    }

    fn scientific(&self, value: &Value) -> Result<String> {
        let digits = self.fraction;
        let (mantissa, exponent) = match value {
            Value::Float4(_) | Value::Float8(_) if value.as_float().is_finite() => {
                let text = format!("{:.digits$e}", value.as_float());
                let (mantissa, exponent) = text.split_once('e').expect("scientific notation");
                (mantissa.to_owned(), exponent.parse().expect("scientific notation"))
            }
            Value::Int(_) | Value::Numeric(_) if exact(value).is_finite() => {
                let exponent = exact(value).exponent();
                let power = Numeric::parse(&format!("1e{exponent}"))?;
                (
                    exact(value).div_to_scale(&power, digits as i64, crate::numeric::Rounding::HalfAway)?.to_string(),
                    exponent,
                )
            }
            _ => return Ok(format!(" {}.{}", "#".repeat(self.whole), "#".repeat(digits + 4))),
        };
        Ok(format!("{}{mantissa}e{exponent:+03}", if mantissa.starts_with('-') { "" } else { " " }))
    }

    /// The cells from the first digit to the last that is shown. Too wide a number gives `#` for each.
    fn cells(&self, digits: &str, fraction_length: usize) -> Vec<Cell> {
        let width = self.whole + self.shifted;
        let overflow = ["#".repeat(width), "#".repeat(fraction_length)];
        let (whole, mut fraction) = match digits.split_once('.').unwrap_or((digits, "")) {
            (whole, _) if whole.len() > width => (overflow[0].as_str(), overflow[1].as_str()),
            parts => parts,
        };
        let has_point = self.has(&["."]) && (!fraction.is_empty() || whole.starts_with('#'));
        let lone_zero = whole == "0" && !fraction.is_empty() && self.zeros_from.is_none();
        if self.has(&["FM"]) {
            fraction = &fraction
                [..fraction.trim_end_matches('0').len().max(self.zeros_end.saturating_sub(width)).min(fraction.len())];
        }
        let whole = if lone_zero && !fraction.is_empty() { "" } else { whole };
        let padding = (0..width - whole.len()).map(|place| match self.zeros_from {
            Some(first) if first <= place => Cell::Shown('0'),
            _ => Cell::Blank,
        });
        padding.chain(whole.chars().chain(has_point.then_some('.')).chain(fraction.chars()).map(Cell::Shown)).collect()
    }

    /// What goes right before the first cell that is shown, and right after the last.
    fn signs(&self, negative: bool) -> [&'static str; 2] {
        let (sign, blank) = (if negative { "-" } else { "+" }, if self.has(&["FM"]) { "" } else { " " });
        match () {
            () if self.has(&["MI", "SG"]) => ["", ""],
            () if self.sign_leads() => [sign, ""],
            () if self.has(&["S"]) => ["", sign],
            () if self.has(&["PR"]) => {
                if negative {
                    ["<", ">"]
                } else {
                    [blank, blank]
                }
            }
            () => [if negative { sign } else { blank }, ""],
        }
    }

    fn lay_out(&self, negative: bool, digits: &str, fraction_length: usize) -> String {
        let (cells, [before, after]) = (self.cells(digits, fraction_length), self.signs(negative));
        let first_shown = cells.iter().position(|cell| *cell != Cell::Blank);
        let blank = if self.has(&["FM"]) { "" } else { " " };
        // Where the value has fewer digits than the template, as a float or NaN may, the text ends with them.
        let ends_early = fraction_length < self.fraction || !digits.ends_with(|c: char| c.is_ascii_digit());
        let (mut text, mut place, mut in_number) = (String::new(), 0, false);
        for node in &self.nodes {
            let pattern = match node {
                Node::Pattern(pattern) => pattern,
                Node::Literal { character, .. } => {
                    text.push(*character);
                    continue;
                }
            };
            match pattern.name {
                "9" | "0" | "." | "D" => {
                    text.push_str(if Some(place) == first_shown { before } else { "" });
                    match cells.get(place) {
                        Some(Cell::Blank) => text.push_str(blank),
                        Some(Cell::Shown(c)) => text.push(*c),
                        None if ends_early && !self.has(&["FM"]) => break,
                        None => {}
                    }
                    in_number = matches!(cells.get(place), Some(Cell::Shown(c)) if *c != '.');
                    place += 1;
                    text.push_str(if place == cells.len() { after } else { "" });
                }
                "," | "G" => text.push_str(if in_number { "," } else { blank }),
                "L" => text.push(' '),
                "MI" => text.push_str(if negative { "-" } else { blank }),
                "PL" => text.push_str(if negative { blank } else { "+" }),
                "SG" => text.push(if negative { '-' } else { '+' }),
                "TH" if !negative && !self.has(&["."]) && !cells.contains(&Cell::Shown('#')) => {
                    text += &ordinal_suffix(digits, pattern.case);
                }
                _ => {}
            }
        }
        text
    }
}

fn exact(value: &Value) -> Numeric {
    if let Value::Int(integer) = *value { integer.into() } else { value.as_numeric().clone() }
}
