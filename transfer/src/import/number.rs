//! Numbers as people write them. They stay digits from the file to the server, so nothing is rounded on the way.

use std::borrow::Cow;

use crate::options::DecimalMark;

/// A longer number is more likely a code, and may not fit `numeric`.
const MAX_PLAIN_DIGITS: usize = 1000;

pub struct Number<'a> {
    is_negative: bool,
    /// With the marks between its groups.
    whole: &'a str,
    fraction: &'a str,
    exponent: Option<i32>,
    /// Whether it could hardly be anything else, such as a postcode, a telephone number or a footnote.
    pub is_plain: bool,
}

/// The server's spelling of NaN or an infinity.
pub fn non_finite(text: &str) -> Option<&'static str> {
    let is = |words: &[&str]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    let spellings: [(_, &[_]); 3] = [
        ("NaN", &["nan"]),
        ("Infinity", &["inf", "+inf", "infinity", "+infinity"]),
        ("-Infinity", &["-inf", "-infinity"]),
    ];
    spellings.into_iter().find(|(_, words)| is(words)).map(|(spelling, _)| spelling)
}

/// Without any of these units at either end, and with full-width characters as ASCII.
pub fn bare<'a>(text: &'a str, units: &[String]) -> Cow<'a, str> {
    let narrow = |c: char| if ('！'..='～').contains(&c) { char::from((c as u32 - 0xfee0) as u8) } else { c };
    let unsigned = text.trim_matches(['-', '−', '+', '(', ')']);
    let rest = units.iter().filter_map(|unit| unsigned.strip_prefix(unit).or(unsigned.strip_suffix(unit)));
    let text: Cow<_> = match rest.min_by_key(|rest| rest.len()) {
        Some(rest) => text.replacen(unsigned, rest.trim(), 1).into(),
        None => text.into(),
    };
    if text.is_ascii() { text } else { text.chars().map(narrow).collect() }
}

/// The unit of what looks like a price, a percentage or a measurement.
pub fn unit_of(text: &str) -> Option<&str> {
    const SYMBOLS: [char; 8] = ['$', '€', '£', '¥', '₹', '₩', '%', '°'];
    let unsigned = text.trim_matches(['-', '−', '+', '(', ')']);
    let is_numeric = |c: char| c.is_ascii_digit() || matches!(c, '.' | ',' | '-');
    let affix = unsigned.trim_matches(is_numeric);
    let is_word = affix.starts_with(char::is_whitespace) && affix.trim().len() <= 3 && unsigned.ends_with(affix);
    let is_unit = (is_word || affix.trim().chars().all(|c| SYMBOLS.contains(&c))) && !affix.contains(is_numeric);
    Some(affix.trim()).filter(|unit| is_unit && !unit.is_empty() && text.contains(|c: char| c.is_ascii_digit()))
}

pub fn parse(text: &str, mark: DecimalMark) -> Option<Number<'_>> {
    let leading = text.strip_prefix(['-', '−']);
    let accounting = text.strip_suffix('-').or_else(|| text.strip_prefix('(')?.strip_suffix(')'));
    let unsigned = leading.or(accounting).or(text.strip_prefix('+')).unwrap_or(text);
    let (point, other) = if mark == DecimalMark::Point { ('.', ',') } else { (',', '.') };
    if !unsigned.starts_with(|c: char| c.is_ascii_digit() || c == point) {
        return None;
    }
    let (mantissa, power) =
        unsigned.split_once(['e', 'E']).map_or((unsigned, None), |(left, right)| (left, Some(right)));
    let exponent = power.map(str::parse::<i32>).transpose().ok()?;
    let (whole, fraction) = mantissa.split_once(point).unwrap_or((mantissa, ""));
    if !is_digits(fraction) || whole.len() + fraction.len() == 0 {
        return None;
    }
    let grouping = whole.chars().find(|c| !c.is_ascii_digit());
    if grouping
        .is_some_and(|gap| !(gap == other || "'’ \u{a0}\u{202f}\u{2009}".contains(gap)) || !is_grouped(whole, gap))
    {
        return None;
    }
    let may_be_code = grouping == Some(' ')
        || (leading.is_none() && unsigned.len() < text.len())
        || (exponent.is_some() && power.is_some_and(is_digits))
        || mantissa.ends_with(point)
        || (grouping == Some('.') && text.parse::<std::net::Ipv4Addr>().is_ok());
    let is_plain = !has_leading_zero(whole)
        && (!may_be_code || !fraction.is_empty())
        && mantissa.len() + exponent.unwrap_or(0).unsigned_abs() as usize <= MAX_PLAIN_DIGITS;
    Some(Number { is_negative: leading.or(accounting).is_some(), whole, fraction, exponent, is_plain })
}

pub fn has_leading_zero(text: &str) -> bool {
    matches!(text.as_bytes(), [b'0', b'0'..=b'9', ..])
}

fn is_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

/// In threes, or in twos before a last three as in India.
fn is_grouped(whole: &str, gap: char) -> bool {
    let Some(((first, middle), last)) =
        whole.rsplit_once(gap).map(|(rest, last)| (rest.split_once(gap).unwrap_or((rest, "")), last))
    else {
        return false;
    };
    let all_of = |size| middle.split(gap).all(|group| group.len() == size);
    whole.split(gap).all(|group| !group.is_empty() && is_digits(group))
        && !first.starts_with('0')
        && last.len() == 3
        && ((first.len() <= 3 && (middle.is_empty() || all_of(3))) || (gap == ',' && first.len() <= 2 && all_of(2)))
}

impl Number<'_> {
    fn whole_digits(&self) -> impl Iterator<Item = char> {
        self.whole.chars().filter(char::is_ascii_digit)
    }

    /// Whether it is written as an integer, and fits `bigint`.
    pub fn is_bigint(&self) -> bool {
        let add = |sum: u64, digit: char| sum.checked_mul(10)?.checked_add(digit.to_digit(10)?.into());
        let most = i64::MAX as u64 + u64::from(self.is_negative);
        self.fraction.is_empty()
            && self.exponent.is_none()
            && self.whole_digits().try_fold(0, add).is_some_and(|size| size <= most)
    }

    pub fn write(&self, out: &mut String) {
        out.push_str(if self.is_negative { "-" } else { "" });
        out.extend(self.whole_digits());
        if !self.fraction.is_empty() {
            out.extend([".", self.fraction]);
        }
        if let Some(exponent) = self.exponent {
            out.extend(["e", &exponent.to_string()]);
        }
    }

    /// Writes 12.0 and 1.2e1 as 12. Returns false if it is not whole, or has far more digits than any integer type.
    pub fn write_integer(&self, out: &mut String) -> bool {
        if self.fraction.is_empty() && self.exponent.is_none() {
            self.write(out);
            return true;
        }
        let digits: String = self.whole_digits().chain(self.fraction.chars()).collect();
        let significant = digits.trim_end_matches('0');
        let zeros = i64::from(self.exponent.unwrap_or(0)) + (digits.len() - significant.len()) as i64
            - self.fraction.len() as i64;
        match (significant, zeros) {
            ("", _) => out.push('0'),
            (_, 0..=40) => {
                out.extend([if self.is_negative { "-" } else { "" }, significant, &"0".repeat(zeros as usize)]);
            }
            _ => return false,
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use DecimalMark::{Comma, Point};

    #[test]
    fn spellings_become_the_servers() {
        let read = |text, mark| {
            let (number, mut out) = (parse(text, mark)?, String::new());
            number.write(&mut out);
            Some(out)
        };
        for (text, mark, expected) in [
            ("1,234.50", Point, "1234.50"),
            ("12,34,567", Point, "1234567"),
            ("1.234,5", Comma, "1234.5"),
            ("1\u{202f}234,5", Comma, "1234.5"),
            ("1'234.5", Point, "1234.5"),
            ("(20.25)", Point, "-20.25"),
            ("20.25-", Point, "-20.25"),
            ("−,5E+03", Comma, "-.5e3"),
        ] {
            assert_eq!(read(text, mark).as_deref(), Some(expected), "{text}");
        }
        for text in ["", ".", "-", "1,23", "0,123", "1,,234", "1234,567", "1.2.3", "--1", "-1-", "1e", "1 kg", "１"] {
            assert_eq!(read(text, Point), None, "{text}");
        }
    }

    #[test]
    fn only_a_named_unit_is_taken_off() {
        let units = ["$", "g", "kg"].map(String::from);
        let found = ["-$1.5", "($1.5)", "$-1", "2 kg", "2 lb", "1$2", "－１．５"].map(|text| bare(text, &units));
        assert_eq!(found, ["-1.5", "(1.5)", "-1", "2", "2 lb", "1$2", "-1.5"]);
        let found = ["-$1.5", "1,5 €", "2 kg", "12A", "1 Main Street", "$"].map(unit_of);
        assert_eq!(found, [Some("$"), Some("€"), Some("kg"), None, None, None]);
    }

    #[test]
    fn only_a_whole_number_is_an_integer() {
        let read = |text| {
            let mut out = String::new();
            parse(text, Point).unwrap().write_integer(&mut out).then_some(out)
        };
        let expected = [Some("120"), Some("-1200"), Some("0"), Some("12"), None, None].map(|text| text.map(Into::into));
        assert_eq!(["120.0", "-1.2E+3", "0.00", "1200e-2", "12.5", "1e999999999"].map(read), expected);
    }
}
