//! The templates of `to_char`, `to_timestamp`, `to_date` and `to_number`, in the C locale.

mod datetime_input;
mod datetime_output;
mod number;
mod number_input;

pub(crate) use datetime_input::read_datetime;
pub(crate) use datetime_output::{Clock, write_datetime};
pub(crate) use number::NumberTemplate;

/// The patterns of dates and times. Longer ones come before those that they begin with.
const DATETIME_PATTERNS: &str = "A.D. A.M. AD AM B.C. BC CC DAY DDD DD DY D FF1 FF2 FF3 FF4 FF5 FF6 FX HH24 HH12 HH IDDD ID \
    IW IYYY IYY IY I J MI MM MONTH MON MS OF P.M. PM Q RM SSSSS SSSS SS TZH TZM TZ US WW W Y,YYY YYYY YYY YY Y";

const ROMAN_DIGITS: [(i64, &str); 13] = [
    (1000, "M"),
    (900, "CM"),
    (500, "D"),
    (400, "CD"),
    (100, "C"),
    (90, "XC"),
    (50, "L"),
    (40, "XL"),
    (10, "X"),
    (9, "IX"),
    (5, "V"),
    (4, "IV"),
    (1, "I"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Case {
    Upper,
    Lower,
    Capitalized,
}

impl Case {
    /// The text must be capitalized, if that is a possible case for it.
    fn apply(self, text: &str) -> String {
        match self {
            Case::Upper => text.to_ascii_uppercase(),
            Case::Lower => text.to_ascii_lowercase(),
            Case::Capitalized => text.to_owned(),
        }
    }
}

#[derive(Clone, Copy, Debug)]
enum Node {
    Pattern(Pattern),
    Literal { character: char, quoted: bool },
}

#[derive(Clone, Copy, Debug)]
struct Pattern {
    /// In upper case.
    name: &'static str,
    case: Case,
    /// `FM` or `TM` came before it.
    unpadded: bool,
    /// `TH` or `th` follows it.
    ordinal: Option<Case>,
}

/// Splits a template into patterns and literal characters. Only those of dates have modifiers of their own.
fn parse(mut template: &str, patterns: &'static str, has_modifiers: bool) -> Vec<Node> {
    let mut nodes = Vec::new();
    while !template.is_empty() {
        let unpadded = has_modifiers && (take(&mut template, "FM").is_some() || take(&mut template, "TM").is_some());
        if let Some((name, case)) = patterns.split(' ').find_map(|name| Some((name, take(&mut template, name)?))) {
            let ordinal = if has_modifiers { take(&mut template, "TH") } else { None };
            nodes.push(Node::Pattern(Pattern { name, case, unpadded, ordinal }));
            continue;
        }
        let mut chars = template.strip_prefix('\\').filter(|rest| rest.starts_with('"')).unwrap_or(template).chars();
        match chars.next() {
            Some('"') if template.starts_with('"') => {
                while let Some(c) = chars.next().filter(|&c| c != '"') {
                    nodes.push(Node::Literal {
                        character: if c == '\\' { chars.next().unwrap_or(c) } else { c },
                        quoted: true,
                    });
                }
            }
            other => nodes.extend(other.map(|character| Node::Literal { character, quoted: false })),
        }
        template = chars.as_str();
    }
    nodes
}

/// Removes a word from the start of the template, if it is there in one of its cases.
fn take(template: &mut &str, word: &str) -> Option<Case> {
    let (written, rest) =
        template.split_at_checked(word.len()).filter(|(written, _)| written.eq_ignore_ascii_case(word))?;
    let case = match written {
        _ if written == word => Case::Upper,
        "Day" | "Dy" | "Month" | "Mon" => Case::Capitalized,
        _ if !written.contains(|c: char| c.is_ascii_uppercase()) => Case::Lower,
        _ => return None,
    };
    *template = rest;
    Some(case)
}

fn ordinal_suffix(digits: &str, case: Case) -> String {
    case.apply(match digits.as_bytes() {
        [.., b'1', _] => "th",
        [.., b'1'] => "st",
        [.., b'2'] => "nd",
        [.., b'3'] => "rd",
        _ => "th",
    })
}

fn roman(mut number: i64) -> String {
    let mut text = String::new();
    for (value, digits) in ROMAN_DIGITS {
        text += &digits.repeat((number / value) as usize);
        number %= value;
    }
    text
}
