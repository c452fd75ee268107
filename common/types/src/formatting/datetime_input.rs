//! Reads a date or time by a template.
//!
//! Reading is forgiving about spaces and separators unless the template says `FX`, or the SQL standard's rules are
//! asked for, as JSON paths do. As in PostgreSQL, a field that is zero counts as not given.

use super::{DATETIME_PATTERNS, Node, Pattern, parse, roman};
use crate::datetime::{
    self, Civil, HOUR, JULIAN_EPOCH, MINUTE, MONTHS, SECOND, WEEKDAYS, iso_year_start, round_micros,
};
use crate::io::is_space;
use crate::{Env, Error, Oid, Result, TimeTz, TimeZone, Value, oid};

const MAX_ABBREVIATION: usize = 10;

pub(crate) struct Reading {
    date: Civil,
    micros: i64,
    zone: Option<TimeZone>,
    has_date: bool,
    has_time: bool,
}

impl Reading {
    pub fn date(&self) -> Result<i32> {
        datetime::checked_date(self.date.days())
    }

    /// `zone` applies unless the text had its own.
    pub fn instant(&self, zone: &TimeZone) -> Result<i64> {
        self.zone.as_ref().unwrap_or(zone).instant(datetime::join(self.date.days(), self.micros))
    }

    /// As the type that the template's patterns call for, with the zone's offset.
    pub fn typed(&self) -> Result<(Value, Oid, i32)> {
        let offset =
            self.zone.as_ref().map(|zone| zone.offset_for_local(datetime::join(self.date.days(), self.micros)));
        let (value, ty) = match (self.has_date, self.has_time, offset) {
            (true, true, Some(_)) => (Value::Timestamp(self.instant(TimeZone::none())?), oid::TIMESTAMPTZ),
            (true, true, None) => (Value::Timestamp(self.instant(TimeZone::none())?), oid::TIMESTAMP),
            (true, false, None) => (Value::Date(self.date()?), oid::DATE),
            (false, true, Some(offset_seconds)) => (TimeTz { micros: self.micros, offset_seconds }.into(), oid::TIMETZ),
            (false, true, None) => (Value::Time(self.micros), oid::TIME),
            _ => return Err(malformed("datetime format must have a date or a time, and a time if it has a zone")),
        };
        Ok((value, ty, offset.unwrap_or(0)))
    }
}

fn malformed(message: impl std::fmt::Display) -> Error {
    err!(INVALID_DATETIME_FORMAT, "{message}")
}

#[derive(Clone, Copy)]
enum Slot {
    Year,
    Century,
    BeforeChrist,
    Month,
    Day,
    DayOfYear,
    /// Sunday is 1.
    Weekday,
    WeekOfMonth,
    WeekOfYear,
    Julian,
    Hour,
    Afternoon,
    Minute,
    Second,
    SecondOfDay,
    Millisecond,
    Microsecond,
    ZoneHour,
    ZoneMinute,
    Ignored,
}

struct Reader<'a> {
    rest: &'a str,
    env: &'a dyn Env,
    slots: [i64; Slot::Ignored as usize + 1],
    /// Whether the date is given by ISO weeks, once a pattern has settled that.
    by_iso_week: Option<bool>,
    year_digits: usize,
    twelve_hour: bool,
    precision: i32,
    zone_sign: i64,
    zone: Option<TimeZone>,
    /// How many characters were skipped beyond those that the template has accounted for.
    surplus: i64,
    after_minus: bool,
}

pub(crate) fn read_datetime(text: &str, template: &str, standard: bool, env: &dyn Env) -> Result<Reading> {
    let nodes = parse(template, DATETIME_PATTERNS, true);
    let mut reader = Reader {
        rest: text,
        env,
        slots: Default::default(),
        by_iso_week: None,
        year_digits: 0,
        twelve_hour: false,
        precision: 6,
        zone_sign: 0,
        zone: None,
        surplus: 0,
        after_minus: false,
    };
    let (mut exact, mut has_date, mut has_time) = (standard, false, false);
    for (index, &node) in nodes.iter().enumerate() {
        match node {
            _ if reader.rest.is_empty() && standard => {
                return Err(malformed("input string is too short for datetime format"));
            }
            _ if reader.rest.is_empty() => break,
            Node::Pattern(Pattern { name: "FX", .. }) => exact = true,
            Node::Pattern(pattern) => {
                reader.skip_spaces(exact);
                reader.field(pattern, nodes.get(index + 1))?;
                (reader.surplus, reader.after_minus) = (0, false);
                reader.skip_spaces(exact);
                let is_time = ["HH", "MI", "SS", "MS", "US", "FF", "AM", "PM", "A.M", "P.M"]
                    .iter()
                    .any(|start| pattern.name.starts_with(start));
                has_time |= is_time;
                has_date |= !is_time && !matches!(pattern.name, "OF" | "TZ" | "TZH" | "TZM");
            }
            Node::Literal { character, quoted } if standard => {
                if !quoted && !"-./,':; ".contains(character) {
                    return Err(malformed(format_args!("invalid datetime format separator: \"{character}\"")));
                }
                let rest = reader.rest.strip_prefix(character);
                reader.rest =
                    rest.ok_or_else(|| malformed(format_args!("unmatched format character \"{character}\"")))?;
            }
            Node::Literal { character, quoted } => {
                reader.skip_spaces(exact || index > 0);
                reader.literal(!quoted && is_separator(character), exact);
            }
        }
    }
    if standard && !reader.rest.chars().all(is_space) {
        return Err(malformed("trailing characters remain in input string after datetime format"));
    }
    let out_of_range = || err!(DATETIME_FIELD_OVERFLOW, "date/time field value out of range: \"{text}\"");
    let (micros, date) = (reader.time()?.ok_or_else(out_of_range)?, reader.date()?.ok_or_else(out_of_range)?);
    let zone = match (reader.zone_sign, reader.get(Slot::ZoneHour), reader.get(Slot::ZoneMinute)) {
        (0, ..) => reader.zone,
        (sign, hours @ 0..=15, minutes @ 0..60) => Some(TimeZone::fixed((sign * (hours * 3600 + minutes * 60)) as i32)),
        _ => bail!(INVALID_TIME_ZONE_DISPLACEMENT_VALUE, "time zone displacement out of range: \"{text}\""),
    };
    Ok(Reading { date, micros, zone, has_date, has_time })
}

fn is_separator(c: char) -> bool {
    c.is_ascii_punctuation() || is_space(c)
}

impl Reader<'_> {
    fn get(&self, slot: Slot) -> i64 {
        self.slots[slot as usize]
    }

    fn given(&self, slot: Slot) -> Option<i64> {
        Some(self.get(slot)).filter(|&value| value != 0)
    }

    fn set(&mut self, slot: Slot, value: i64, pattern: Pattern) -> Result<()> {
        if !matches!(slot, Slot::Ignored) && self.given(slot).is_some_and(|earlier| earlier != value) {
            return Err(malformed(format_args!(
                "conflicting values for \"{}\" field in formatting string",
                pattern.name
            )));
        }
        self.slots[slot as usize] = value;
        Ok(())
    }

    fn skip_character(&mut self) {
        self.after_minus = self.rest.starts_with('-');
        self.rest = &self.rest[self.rest.chars().next().map_or(0, char::len_utf8)..];
    }

    fn skip_spaces(&mut self, exact: bool) {
        while !exact && self.rest.starts_with(is_space) {
            self.skip_character();
            self.surplus += 1;
        }
    }

    /// A separator passes over one in the text if it is there. Any other literal passes over any character.
    fn literal(&mut self, separator: bool, exact: bool) {
        if exact || if separator { self.rest.starts_with(is_separator) } else { self.surplus <= 0 } {
            self.skip_character();
        } else {
            self.surplus -= 1;
        }
    }

    /// A number and the characters that it took. It has a fixed width if the template has digits right after it.
    fn number(&mut self, pattern: Pattern, width: usize, next: Option<&Node>) -> Result<(i64, usize)> {
        let crowded = match next {
            _ if pattern.unpadded || pattern.ordinal.is_some() => false,
            Some(Node::Pattern(next)) => !is_textual(next.name),
            Some(Node::Literal { character, .. }) => character.is_ascii_digit(),
            None => false,
        };
        let start = self.rest.trim_start_matches(is_space);
        let unsigned = start.strip_prefix(['+', '-']).unwrap_or(start);
        let available = start.len() - unsigned.trim_start_matches(|c: char| c.is_ascii_digit()).len();
        let (digits, rest) = start.split_at(if crowded { available.min(width) } else { available });
        if !digits.ends_with(|c: char| c.is_ascii_digit()) || (crowded && digits.len() < width) {
            return Err(self.invalid(pattern));
        }
        let value: i32 = digits.parse().map_err(|_| {
            err!(DATETIME_FIELD_OVERFLOW, "value for \"{}\" in source string is out of range", pattern.name)
        })?;
        let used = self.rest.len() - rest.len();
        self.rest = rest;
        Ok((value.into(), used))
    }

    fn invalid(&self, pattern: Pattern) -> Error {
        malformed(format_args!(
            "invalid value \"{}\" for \"{}\"",
            self.rest.split(is_space).next().unwrap_or(""),
            pattern.name
        ))
    }

    /// The index of the longest of the words that the text begins with.
    fn word<T: AsRef<str>>(&mut self, pattern: Pattern, words: impl IntoIterator<Item = T>) -> Result<i64> {
        let matching = |word: &str| self.rest.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
        let found =
            (0..).zip(words).filter(|(_, word)| matching(word.as_ref())).max_by_key(|(_, word)| word.as_ref().len());
        let (index, word) = found.ok_or_else(|| self.invalid(pattern))?;
        self.rest = &self.rest[word.as_ref().len()..];
        Ok(index)
    }

    fn field(&mut self, pattern: Pattern, next: Option<&Node>) -> Result<()> {
        let name = pattern.name;
        let is_gregorian =
            name.starts_with(['Y', 'W']) || matches!(name, "D" | "DD" | "DDD" | "MM" | "MON" | "MONTH" | "RM");
        if (is_gregorian || name.starts_with('I')) && *self.by_iso_week.get_or_insert(!is_gregorian) == is_gregorian {
            return Err(malformed("invalid combination of date conventions")
                .hint("Do not mix Gregorian and ISO week date conventions in a formatting template."));
        }
        self.twelve_hour |= matches!(name, "HH" | "HH12" | "AM" | "PM" | "A.M." | "P.M.");
        let (slot, value) = match name {
            "AM" | "PM" => (Slot::Afternoon, self.word(pattern, ["am", "pm"])?),
            "A.M." | "P.M." => (Slot::Afternoon, self.word(pattern, ["a.m.", "p.m."])?),
            "AD" | "BC" => (Slot::BeforeChrist, self.word(pattern, ["ad", "bc"])?),
            "A.D." | "B.C." => (Slot::BeforeChrist, self.word(pattern, ["a.d.", "b.c."])?),
            "MONTH" => (Slot::Month, self.word(pattern, MONTHS)? + 1),
            "MON" => (Slot::Month, self.word(pattern, MONTHS.map(|month| &month[..3]))? + 1),
            "RM" => (Slot::Month, self.word(pattern, (1..=12).map(roman))? + 1),
            "DAY" => (Slot::Weekday, self.word(pattern, WEEKDAYS)? + 1),
            "DY" => (Slot::Weekday, self.word(pattern, WEEKDAYS.map(|day| &day[..3]))? + 1),
            "TZ" | "OF" | "TZH" => return self.zone(pattern, next),
            _ => self.numeric_field(pattern, next)?,
        };
        if pattern.ordinal.is_some() && !is_textual(name) {
            (0..2).for_each(|_| self.skip_character());
        }
        self.set(slot, value, pattern)
    }

    fn numeric_field(&mut self, pattern: Pattern, next: Option<&Node>) -> Result<(Slot, i64)> {
        let name = pattern.name;
        let (slot, width) = match name {
            "HH" | "HH12" | "HH24" => (Slot::Hour, 2),
            "MI" => (Slot::Minute, 2),
            "SS" => (Slot::Second, 2),
            "SSSS" | "SSSSS" => (Slot::SecondOfDay, name.len()),
            "MS" => (Slot::Millisecond, 3),
            "US" => (Slot::Microsecond, 6),
            "TZM" => (Slot::ZoneMinute, 2),
            "MM" => (Slot::Month, 2),
            "DD" => (Slot::Day, 2),
            "DDD" | "IDDD" => (Slot::DayOfYear, 3),
            "D" | "ID" => (Slot::Weekday, 1),
            "W" => (Slot::WeekOfMonth, 1),
            "WW" | "IW" => (Slot::WeekOfYear, 2),
            "Q" => (Slot::Ignored, 1),
            "J" => (Slot::Julian, 1),
            "CC" => (Slot::Century, 2),
            "Y,YYY" => return self.year_with_comma(pattern),
            _ if name.starts_with("FF") => (Slot::Microsecond, usize::from(name.as_bytes()[2] - b'0')),
            _ => (Slot::Year, name.len()),
        };
        let (value, used) = self.number(pattern, width, next)?;
        let scaled = |digits: usize| value * 10_i64.pow(digits.saturating_sub(used) as u32);
        match slot {
            Slot::Year => self.year_digits = width,
            Slot::Microsecond => self.precision = width as i32,
            Slot::ZoneMinute if self.zone_sign == 0 => self.zone_sign = 1,
            _ => {}
        }
        Ok((
            slot,
            match slot {
                Slot::Millisecond => scaled(3),
                Slot::Microsecond => scaled(6),
                Slot::Weekday if name == "ID" => {
                    if value >= 7 {
                        1
                    } else {
                        value + 1
                    }
                }
                // A short year is the one nearest to 2020 that ends so.
                Slot::Year if width < 4 && used < 4 => match value {
                    ..70 | 100..520 => value + 2000,
                    70..100 => value + 1900,
                    _ => value + 1000,
                },
                _ => value,
            },
        ))
    }

    fn year_with_comma(&mut self, pattern: Pattern) -> Result<(Slot, i64)> {
        let thousands = self.number(pattern, 0, None)?.0;
        let rest = self.rest.strip_prefix(',').ok_or_else(|| self.invalid(pattern))?;
        let (digits, rest) = rest.split_at(rest.bytes().take(3).take_while(u8::is_ascii_digit).count());
        let year = thousands * 1000 + digits.parse::<i64>().map_err(|_| self.invalid(pattern))?;
        (self.rest, self.year_digits) = (rest, 4);
        Ok((Slot::Year, year))
    }

    fn zone(&mut self, pattern: Pattern, next: Option<&Node>) -> Result<()> {
        if pattern.name == "TZ" && self.rest.starts_with(|c: char| c.is_ascii_alphabetic()) {
            let session = &self.env.formats().time_zone;
            let found = (1..=MAX_ABBREVIATION)
                .rev()
                .find_map(|length| Some((length, session.abbreviation(self.rest.get(..length)?)?)));
            let (length, zone) = found.ok_or_else(|| self.invalid(pattern))?;
            (self.rest, self.zone, self.zone_sign) = (&self.rest[length..], Some(zone), 0);
            return Ok(());
        }
        // A minus that was passed over as a separator, though the template has none to spare, is the sign.
        let mut negative = self.surplus > 0 && self.after_minus;
        if self.rest.starts_with(['+', '-', ' ']) {
            self.skip_character();
            negative = self.after_minus;
        }
        self.zone_sign = if negative { -1 } else { 1 };
        let hours = self.number(pattern, 2, next)?.0;
        if let Some(rest) = self.rest.strip_prefix(':').filter(|_| pattern.name != "TZH") {
            self.rest = rest;
            let minutes = self.number(pattern, 2, next)?.0;
            self.set(Slot::ZoneMinute, minutes, pattern)?;
        }
        self.set(Slot::ZoneHour, hours, pattern)
    }

    /// `None` if a field is out of range.
    fn time(&self) -> Result<Option<i64>> {
        let of_day = self.get(Slot::SecondOfDay);
        let mut hour = self.given(Slot::Hour).unwrap_or(of_day / 3600);
        let minute = self.given(Slot::Minute).unwrap_or(of_day / 60 % 60);
        let second = self.given(Slot::Second).unwrap_or(of_day % 60);
        if self.twelve_hour {
            if !(1..=12).contains(&hour) {
                return Err(malformed(format_args!("hour \"{hour}\" is invalid for the 12-hour clock")));
            }
            hour = hour % 12 + 12 * self.get(Slot::Afternoon);
        }
        let fraction = self.get(Slot::Millisecond) * 1000 + self.get(Slot::Microsecond);
        let valid = matches!((hour, minute, second, fraction), (0..24, 0..60, 0..60, 0..SECOND));
        Ok(valid
            .then(|| round_micros(hour * HOUR + minute * MINUTE + second * SECOND + fraction, self.precision))
            .flatten())
    }

    /// Counted with a year 0.
    fn year(&self) -> Option<i64> {
        let sign = 1 - 2 * self.get(Slot::BeforeChrist);
        let signed = match (self.given(Slot::Year), self.given(Slot::Century).map(|century| century * sign)) {
            (Some(year), Some(century)) if self.year_digits <= 2 => {
                century.signum() * ((century.abs() - 1) * 100 + (year + 99) % 100 + 1)
            }
            (Some(year), _) => year * sign,
            (None, century) => century.map(|century| if century > 0 { century * 100 - 99 } else { century * 100 })?,
        };
        Some(signed + i64::from(signed < 0))
    }

    /// `None` if a field is out of range.
    fn date(&self) -> Result<Option<Civil>> {
        let mut date = match self.given(Slot::Julian) {
            Some(day) => Civil::from_days(day - JULIAN_EPOCH),
            None => Civil::new_year(self.year().unwrap_or(0)),
        };
        let (iso, mut day_of_year) = (self.by_iso_week == Some(true), self.given(Slot::DayOfYear));
        match self.given(Slot::WeekOfYear).map(|week| (week - 1) * 7) {
            Some(before) if iso => {
                let in_week = self.given(Slot::Weekday).map_or(0, |weekday| if weekday > 1 { weekday - 2 } else { 6 });
                date = Civil::from_days(iso_year_start(date.year) + before + in_week);
            }
            Some(before) => day_of_year = Some(before + 1),
            None => {}
        }
        date.day = self.given(Slot::WeekOfMonth).map(|week| week * 7 - 6).or(self.given(Slot::Day)).unwrap_or(date.day);
        date.month = self.given(Slot::Month).unwrap_or(date.month);
        if let Some(day_of_year) = day_of_year.filter(|_| date.month <= 1 || date.day <= 1) {
            if date.year == 0 && self.get(Slot::BeforeChrist) == 0 {
                return Err(malformed("cannot calculate day of year without year information"));
            }
            let start = if iso { iso_year_start(date.year) } else { Civil::new_year(date.year).days() };
            let counted = Civil::from_days(start + day_of_year - 1);
            date = match iso {
                true => counted,
                false if counted.year != date.year => return Ok(None),
                false => Civil {
                    month: if date.month <= 1 { counted.month } else { date.month },
                    day: if date.day <= 1 { counted.day } else { date.day },
                    ..date
                },
            };
        }
        Ok(Some(date).filter(|date| date.is_valid()))
    }
}

/// Whether a pattern stands for something that does not begin with a digit.
fn is_textual(name: &str) -> bool {
    name.starts_with(['A', 'B', 'P', 'O', 'R']) || matches!(name, "DAY" | "DY" | "MON" | "MONTH" | "TZ" | "TZH" | "FX")
}
