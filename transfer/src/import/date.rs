//! Dates and times as people write them. The order of day and month is never guessed here: the caller gives it.

use jiff::SignedDuration;
use jiff::civil::{Date, DateTime, Time, date};
use jiff::tz::Offset;

use crate::options::DateOrder;

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

pub struct Moment {
    day: Day,
    pub time: Option<Time>,
    pub offset: Option<Offset>,
}

enum Day {
    Known(Date),
    /// Day and month in some order, then the year.
    YearLast {
        first: i8,
        second: i8,
        year: i16,
        is_dotted: bool,
    },
    /// Any of the three numbers could be the year.
    ShortYear {
        parts: [i8; 3],
        has_month_name: bool,
    },
}

impl Moment {
    pub fn date(&self, order: DateOrder) -> Option<Date> {
        // As in SQL, 70 is 1970 and 69 is 2069.
        let century = |year: i8| i16::from(year) + if year < 70 { 2000 } else { 1900 };
        let (year, month, day) = match (&self.day, order) {
            (Day::Known(date), _) => return Some(*date),
            (&Day::YearLast { first, second, year, .. }, DateOrder::Dmy) => (year, second, first),
            (&Day::YearLast { first, second, year, .. }, DateOrder::Mdy) => (year, first, second),
            (Day::YearLast { .. }, DateOrder::Ymd) => return None,
            (&Day::ShortYear { parts: [year, month, day], .. }, DateOrder::Ymd)
            | (&Day::ShortYear { parts: [month, day, year], has_month_name: false }, DateOrder::Mdy)
            | (&Day::ShortYear { parts: [day, month, year], .. }, _) => (century(year), month, day),
        };
        Date::new(year, month, day).ok()
    }

    /// 31.01.2024, which nobody writes with the month first.
    pub fn is_dotted(&self) -> bool {
        matches!(self.day, Day::YearLast { is_dotted: true, .. })
    }

    pub fn has_short_year(&self) -> bool {
        matches!(self.day, Day::ShortYear { .. })
    }
}

pub fn parse(text: &str) -> Option<Moment> {
    if !(6..=64).contains(&text.len()) {
        return None;
    }
    let Some((before, _)) = text.split_once(':') else {
        return Some(Moment { day: day(text)?, time: None, offset: None });
    };
    let day_text = before.trim_end_matches(|c: char| c.is_ascii_digit());
    let (time, offset) = clock(&text[day_text.len()..])?;
    let day_text = day_text.strip_suffix(['T', 't', ' '])?.trim_end_matches([' ', ',']);
    Some(Moment { day: day(day_text)?, time: Some(time), offset })
}

/// A time of day, and its offset from UTC.
pub fn clock(text: &str) -> Option<(Time, Option<Offset>)> {
    let (digits, rest) =
        text.split_at(text.find(|c: char| !matches!(c, '0'..='9' | ':' | '.' | ',')).unwrap_or(text.len()));
    let (digits, fraction) = digits.split_once(['.', ',']).unwrap_or((digits, "0"));
    let mut parts = digits.split(':');
    let (mut hour, minute) = (number(parts.next()?, 1..=2)?, number(parts.next()?, 2..=2)?);
    let second = parts.next().map_or((fraction == "0").then_some(0), |part| number(part, 2..=2))?;
    let nanos = number(fraction, 1..=9)? * 10_i32.pow(9 - fraction.len() as u32);
    let mut rest = rest.trim_start();
    if let Some(half) =
        ["am", "pm"].iter().position(|half| rest.get(..2).is_some_and(|word| word.eq_ignore_ascii_case(half)))
    {
        hour = (1..=12).contains(&hour).then_some(hour % 12 + 12 * half as i32)?;
        rest = rest[2..].trim_start();
    }
    let time = Time::new(hour as i8, minute as i8, second as i8, nanos).ok().filter(|_| parts.next().is_none())?;
    match rest {
        "" => Some((time, None)),
        "Z" | "z" | "UTC" | "GMT" => Some((time, Some(Offset::UTC))),
        _ => Some((time, Some(offset(rest)?))),
    }
}

/// A spreadsheet's days since the end of 1899. Those before March 1900 are refused, as spreadsheets disagree on them.
pub fn from_serial(days: f64) -> Option<DateTime> {
    let elapsed = SignedDuration::from_millis((days * 86_400_000.0).round() as i64);
    date(1899, 12, 30).at(0, 0, 0, 0).checked_add(elapsed).ok().filter(|_| days >= 61.0)
}

fn offset(text: &str) -> Option<Offset> {
    let digits = text.strip_prefix(['+', '-'])?;
    let (hours, rest) = digits.split_at_checked(2)?;
    let mut seconds = number(hours, 2..=2)? * 3600;
    if !rest.is_empty() {
        let rest = rest.strip_prefix(':').unwrap_or(rest);
        let (minutes, extra) = rest.split_once(':').unwrap_or((rest, "00"));
        let sixtieths = |part| number(part, 2..=2).filter(|count| *count < 60);
        seconds += sixtieths(minutes)? * 60 + sixtieths(extra)?;
    }
    Offset::from_seconds(if text.starts_with('-') { -seconds } else { seconds }).ok().filter(|_| seconds < 16 * 3600)
}

fn day(text: &str) -> Option<Day> {
    let year = |part| number(part, 4..=4).filter(|year| *year > 0).map(|year| year as i16);
    let small = |part| number(part, 1..=2).map(|number| number as i8);
    let known = |year, month, day| Date::new(year, month, day).ok().map(Day::Known);
    if text.bytes().any(|byte| byte.is_ascii_alphabetic()) {
        let [a, b, c] = exactly_three(text.split([' ', '-', '/', '.', ',']).filter(|part| !part.is_empty()))?;
        let ordinal = |part: &'_ str| {
            let suffix = ["st", "nd", "rd", "th"].into_iter().find(|suffix| part.ends_with(suffix));
            number(&part[..part.len() - suffix.map_or(0, str::len)], 1..=2).map(|day| day as i8)
        };
        return match (month(a), month(b)) {
            (Some(month), None) => known(year(c)?, month, ordinal(b)?),
            (None, Some(month)) if a.len() == 4 && c.len() <= 2 => known(year(a)?, month, small(c)?),
            (None, Some(month)) if c.len() == 2 => {
                Some(Day::ShortYear { parts: [small(a)?, month, small(c)?], has_month_name: true })
            }
            (None, Some(month)) => known(year(c)?, month, ordinal(a)?),
            _ => None,
        };
    }
    let separator = text.chars().find(|c| matches!(c, '-' | '/' | '.'))?;
    let [a, b, c] = exactly_three(text.split(separator))?;
    match (a.len(), c.len(), separator) {
        // 2024.1.5, 1.2.24 and 12-10-11 are more often versions and codes.
        (4, _, '.') if text.len() < 10 => None,
        (4, _, _) => known(year(a)?, small(b)?, small(c)?),
        (_, 4, _) => {
            Some(Day::YearLast { first: small(a)?, second: small(b)?, year: year(c)?, is_dotted: separator == '.' })
        }
        (_, 2, _) if separator == '/' || (separator == '.' && text.len() == 8) => {
            Some(Day::ShortYear { parts: [small(a)?, small(b)?, small(c)?], has_month_name: false })
        }
        _ => None,
    }
}

fn exactly_three<'a>(mut parts: impl Iterator<Item = &'a str>) -> Option<[&'a str; 3]> {
    Some([parts.next()?, parts.next()?, parts.next()?]).filter(|_| parts.next().is_none())
}

fn month(word: &str) -> Option<i8> {
    let starts = |name: &&str| name.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
    MONTHS.iter().position(starts).filter(|_| word.len() >= 3).map(|at| at as i8 + 1)
}

fn number(text: &str, digits: std::ops::RangeInclusive<usize>) -> Option<i32> {
    (digits.contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_digit())).then(|| text.parse().ok())?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_day() {
        let read = |text, order| parse(text)?.date(order);
        for text in [
            "2024-01-31",
            "2024/1/31",
            "31/01/2024",
            "31.1.2024",
            "31-01-2024",
            "31 Jan 2024",
            "31-JAN-24",
            "January 31st, 2024",
            "2024-Jan-31",
            "31.01.24",
        ] {
            assert_eq!(read(text, DateOrder::Dmy), Some(date(2024, 1, 31)), "{text}");
        }
        assert_eq!(read("1/31/24", DateOrder::Mdy), read("24/01/31", DateOrder::Ymd));
        for text in ["1/31/2024", "2023-02-29", "0000-01-01", "1.2.24", "2024-01/31", "31 Ju 2024", "2024-01-31 24:61"]
        {
            assert_eq!(read(text, DateOrder::Dmy), None, "{text}");
        }
    }

    #[test]
    fn times_and_offsets() {
        let read =
            |text| parse(text).map(|moment| (moment.time.unwrap().to_string(), moment.offset.map(Offset::seconds)));
        assert_eq!(read("2024-01-31T10:30:00.25Z"), Some(("10:30:00.25".into(), Some(0))));
        assert_eq!(read("1/31/2024, 12:05 AM"), Some(("00:05:00".into(), None)));
        assert_eq!(read("2024-01-31 1:05:09 pm -0330"), Some(("13:05:09".into(), Some(-12_600))));
        assert_eq!(read("2024-01-31 10:30 Paris"), None);
        assert_eq!(from_serial(45_306.437_5), Some(date(2024, 1, 15).at(10, 30, 0, 0)));
    }
}
