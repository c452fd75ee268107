//! Splits the text of a date, time or interval into fields, and knows the words that may appear there.

use super::{MINUTE, MONTHS, SECOND, WEEKDAYS};
use crate::Error;

const MAX_TOKENS: usize = 25;

/// Why text could not be read. It becomes an error once the type and the whole text are at hand.
#[derive(Debug)]
pub(super) enum Fault {
    Syntax,
    FieldRange,
    /// Possibly the month and the day were swapped.
    MonthOrDayRange,
    OffsetRange,
    UnknownZone(String),
}

pub(super) type Parsed<T> = Result<T, Fault>;

impl Fault {
    pub(super) fn into_error(self, type_name: &str, text: &str) -> Error {
        match self {
            Fault::Syntax => err!(INVALID_DATETIME_FORMAT, "invalid input syntax for type {type_name}: \"{text}\""),
            Fault::FieldRange if type_name == "interval" => {
                err!(INTERVAL_FIELD_OVERFLOW, "interval field value out of range: \"{text}\"")
            }
            Fault::FieldRange => err!(DATETIME_FIELD_OVERFLOW, "date/time field value out of range: \"{text}\""),
            Fault::MonthOrDayRange => Fault::FieldRange
                .into_error(type_name, text)
                .hint("Perhaps you need a different \"DateStyle\" setting."),
            Fault::OffsetRange => {
                err!(INVALID_TIME_ZONE_DISPLACEMENT_VALUE, "time zone displacement out of range: \"{text}\"")
            }
            Fault::UnknownZone(name) => err!(INVALID_PARAMETER_VALUE, "time zone \"{name}\" not recognized"),
        }
    }
}

pub(super) fn require(condition: bool, fault: Fault) -> Parsed<()> {
    if condition { Ok(()) } else { Err(fault) }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Shape {
    /// `19990108`, `1.5`
    Number,
    /// `1999-01-08`, `jan-08-1999`, `america/new_york`
    Punctuated,
    /// `04:05:06.7`
    Clock,
    /// `-08:00`, `+3`
    Signed,
    /// `jan`, `-infinity`
    Word,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Token<'a> {
    pub shape: Shape,
    /// `+` or `-`, which is not part of the text.
    pub sign: Option<u8>,
    pub text: &'a str,
}

impl Token<'_> {
    pub(super) fn is_negative(&self) -> bool {
        self.sign == Some(b'-')
    }
}

/// The text must be in lower case.
pub(super) fn tokenize(text: &str) -> Parsed<Vec<Token<'_>>> {
    let bytes = text.as_bytes();
    let at = |index: usize| bytes.get(index).copied().unwrap_or(0);
    let skip = |from: usize, class: fn(&u8) -> bool, also: &[u8]| {
        from + bytes[from..].iter().take_while(|byte| class(byte) || also.contains(byte)).count()
    };
    let (digit, letter, either) = (u8::is_ascii_digit, u8::is_ascii_alphabetic, u8::is_ascii_alphanumeric);
    let mut tokens = Vec::with_capacity(4);
    let mut start = 0;
    while start < bytes.len() {
        let mut sign = None;
        let (shape, end) = match bytes[start] {
            b'0'..=b'9' => {
                let end = skip(start, digit, b"");
                match at(end) {
                    b':' => (Shape::Clock, skip(end, digit, b":.")),
                    mark @ (b'-' | b'/' | b'.') if digit(&at(end + 1)) => match skip(end + 1, digit, b"") {
                        end if at(end) == mark => (Shape::Punctuated, skip(end, digit, &[mark])),
                        end => (if mark == b'.' { Shape::Number } else { Shape::Punctuated }, end),
                    },
                    mark @ (b'-' | b'/' | b'.') => (Shape::Punctuated, skip(end, either, &[mark])),
                    _ => (Shape::Number, end),
                }
            }
            b'.' => (Shape::Number, skip(start + 1, digit, b"")),
            b'a'..=b'z' => {
                let end = skip(start, letter, b"");
                let continues = match at(end) {
                    b'-' | b'/' | b'.' => true,
                    b'+' | b'0'..=b'9' => Keyword::find(&text[start..end]).is_none(),
                    _ => false,
                };
                if continues { (Shape::Punctuated, skip(end, either, b"+-/_.:")) } else { (Shape::Word, end) }
            }
            mark @ (b'+' | b'-') => {
                sign = Some(mark);
                start = skip(start + 1, u8::is_ascii_whitespace, b"");
                match at(start) {
                    b'0'..=b'9' => (Shape::Signed, skip(start, digit, b":.-")),
                    b'a'..=b'z' => (Shape::Word, skip(start, letter, b"")),
                    _ => return Err(Fault::Syntax),
                }
            }
            byte if byte.is_ascii_whitespace() || byte.is_ascii_punctuation() => {
                start += 1;
                continue;
            }
            _ => return Err(Fault::Syntax),
        };
        require(tokens.len() < MAX_TOKENS, Fault::Syntax)?;
        tokens.push(Token { shape, sign, text: &text[start..end] });
        start = end;
    }
    Ok(tokens)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Keyword {
    Month(i64),
    Weekday,
    Meridiem {
        afternoon: bool,
    },
    Era {
        before_christ: bool,
    },
    /// Today, or so many days from it.
    Today(i64),
    Now,
    Midnight,
    Epoch,
    Infinity,
    Dst,
    Julian,
    TimeFollows,
    /// A one- or two-letter unit, which may touch the next number.
    Unit,
    Filler,
}

impl Keyword {
    pub(super) fn find(word: &str) -> Option<Keyword> {
        let names = |name: &&str| name.eq_ignore_ascii_case(word) || name[..3].eq_ignore_ascii_case(word);
        Some(match word {
            "t" => Keyword::TimeFollows,
            "am" | "pm" => Keyword::Meridiem { afternoon: word == "pm" },
            "ad" | "bc" => Keyword::Era { before_christ: word == "bc" },
            "yesterday" => Keyword::Today(-1),
            "today" => Keyword::Today(0),
            "tomorrow" => Keyword::Today(1),
            "now" => Keyword::Now,
            "allballs" => Keyword::Midnight,
            "epoch" => Keyword::Epoch,
            "infinity" => Keyword::Infinity,
            "dst" => Keyword::Dst,
            "j" | "jd" | "julian" => Keyword::Julian,
            "y" | "m" | "d" | "h" | "mm" | "s" => Keyword::Unit,
            "at" | "on" => Keyword::Filler,
            "sept" => Keyword::Month(9),
            "tues" | "weds" | "thur" | "thurs" => Keyword::Weekday,
            _ if WEEKDAYS.iter().any(names) => Keyword::Weekday,
            _ => Keyword::Month(MONTHS.iter().position(names)? as i64 + 1),
        })
    }
}

/// A unit of an interval, or a field for `extract` and `date_trunc`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Unit {
    Microsecond,
    Millisecond,
    Second,
    Minute,
    Hour,
    Day,
    Week,
    Month,
    Quarter,
    Year,
    Decade,
    Century,
    Millennium,
    Zone,
    ZoneHour,
    ZoneMinute,
    Epoch,
    DayOfWeek,
    IsoDayOfWeek,
    DayOfYear,
    IsoYear,
    Julian,
}

impl Unit {
    /// Only the first ten letters count.
    pub(crate) fn find(word: &str) -> Option<Unit> {
        Some(match word.get(..10).unwrap_or(word) {
            "us" | "usec" | "usecs" | "usecond" | "useconds" | "microsecon" => Unit::Microsecond,
            "ms" | "msec" | "msecs" | "msecond" | "mseconds" | "millisecon" => Unit::Millisecond,
            "s" | "sec" | "secs" | "second" | "seconds" => Unit::Second,
            "m" | "min" | "mins" | "minute" | "minutes" => Unit::Minute,
            "h" | "hr" | "hrs" | "hour" | "hours" => Unit::Hour,
            "d" | "day" | "days" => Unit::Day,
            "w" | "week" | "weeks" => Unit::Week,
            "mon" | "mons" | "month" | "months" => Unit::Month,
            "qtr" | "quarter" => Unit::Quarter,
            "y" | "yr" | "yrs" | "year" | "years" => Unit::Year,
            "dec" | "decs" | "decade" | "decades" => Unit::Decade,
            "c" | "cent" | "century" | "centuries" => Unit::Century,
            "mil" | "mils" | "millennia" | "millennium" => Unit::Millennium,
            "timezone" => Unit::Zone,
            "timezone_h" => Unit::ZoneHour,
            "timezone_m" => Unit::ZoneMinute,
            "epoch" => Unit::Epoch,
            "dow" => Unit::DayOfWeek,
            "isodow" => Unit::IsoDayOfWeek,
            "doy" => Unit::DayOfYear,
            "isoyear" => Unit::IsoYear,
            "j" | "jd" | "julian" => Unit::Julian,
            _ => return None,
        })
    }

    /// The length of a unit of the clock.
    pub(crate) fn micros(self) -> Option<i64> {
        [1, 1000, SECOND, MINUTE, super::HOUR].get(self as usize).copied()
    }

    /// The length of a unit of whole years.
    pub(crate) fn years(self) -> Option<i64> {
        (Unit::Year..=Unit::Millennium).contains(&self).then(|| 10_i64.pow(self as u32 - Unit::Year as u32))
    }
}

/// The leading digits, which may be none, and the rest.
pub(super) fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

/// The leading digits as a field of a date or time, 0 if there are none, and the rest.
pub(super) fn leading_field(text: &str) -> Parsed<(i64, &str)> {
    let (digits, rest) = split_digits(text);
    Ok((if digits.is_empty() { 0 } else { digits.parse::<i32>().map_err(|_| Fault::FieldRange)?.into() }, rest))
}

/// Nothing, or a point and digits.
pub(super) fn fraction(text: &str) -> Parsed<f64> {
    match text {
        "" | "." => Ok(0.0),
        _ if text.strip_prefix('.').is_some_and(|digits| split_digits(digits).1.is_empty()) => {
            text.parse().map_err(|_| Fault::Syntax)
        }
        _ => Err(Fault::Syntax),
    }
}

pub(super) fn fraction_micros(text: &str) -> Parsed<i64> {
    Ok((fraction(text)? * 1e6).round_ties_even() as i64)
}

/// `h:m`, `h:m:s.f` or `m:s.f`, as hours and the microseconds after them.
pub(super) fn clock(text: &str, minutes_first: bool) -> Parsed<(i64, i64)> {
    let (first, rest) = text.split_once(':').ok_or(Fault::Syntax)?;
    require(split_digits(first).1.is_empty(), Fault::Syntax)?;
    let first: i64 = first.parse().map_err(|_| Fault::FieldRange)?;
    let (second, rest) = leading_field(rest)?;
    let (hours, minutes, (seconds, rest)) = match rest.strip_prefix(':') {
        Some(seconds) => (first, second, leading_field(seconds)?),
        None if rest.is_empty() && !minutes_first => (first, second, (0, "")),
        None => (0, first, (second, rest)),
    };
    let micros = fraction_micros(rest)?;
    require(minutes < 60 && seconds <= 60, Fault::FieldRange)?;
    Ok((hours, minutes * MINUTE + seconds * SECOND + micros))
}

/// `hh`, `hhmm`, `hh:mm` or `hh:mm:ss` as seconds east of Greenwich.
pub(super) fn offset(text: &str, negative: bool) -> Parsed<i32> {
    let field = |text| leading_field(text).map_err(|_| Fault::OffsetRange);
    let (mut hours, mut rest) = field(text)?;
    let (mut minutes, mut seconds) = (0, 0);
    if let Some(after) = rest.strip_prefix(':') {
        (minutes, rest) = field(after)?;
        if let Some(after) = rest.strip_prefix(':') {
            (seconds, rest) = field(after)?;
        }
    } else if rest.is_empty() && text.len() > 2 {
        (hours, minutes) = (hours / 100, hours % 100);
    }
    require(hours <= 15 && minutes < 60 && seconds < 60, Fault::OffsetRange)?;
    require(rest.is_empty(), Fault::Syntax)?;
    let seconds = (hours * 3600 + minutes * 60 + seconds) as i32;
    Ok(if negative { -seconds } else { seconds })
}
