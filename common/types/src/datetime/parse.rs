//! Reads dates and times in all the forms of PostgreSQL's appendix on date/time input.
//!
//! Each token fills some of the fields. What a bare number means depends on which are filled already, and a field
//! may be filled only once.

use super::tokens::{self, Fault, Keyword, Parsed, Shape, Token, leading_field, require, split_digits};
use super::{
    Civil, DAY, HOUR, JULIAN_EPOCH, MINUTE, SECOND, TimeTz, TimeZone, UNIX_EPOCH_DAYS, checked_date, join, split,
};
use crate::io::trim;
use crate::{DateOrder, Env, Result};

pub(crate) fn date(text: &str, env: &dyn Env) -> Result<i32> {
    let fields = Fields::read(text, false, env).map_err(|fault| fault.into_error("date", text))?;
    match fields.special {
        Some(i64::MAX) => Ok(i32::MAX),
        Some(i64::MIN) => Ok(i32::MIN),
        Some(_) => Ok(UNIX_EPOCH_DAYS as i32),
        None => {
            checked_date(fields.date.days()).map_err(|_| err!(DATETIME_FIELD_OVERFLOW, "date out of range: \"{text}\""))
        }
    }
}

pub(crate) fn timestamp(text: &str, with_zone: bool, env: &dyn Env) -> Result<i64> {
    let type_name = if with_zone { "timestamp with time zone" } else { "timestamp" };
    let fields = Fields::read(text, false, env).map_err(|fault| fault.into_error(type_name, text))?;
    let zone = if with_zone { fields.zone() } else { TimeZone::none() };
    let instant = fields.special.map_or_else(|| zone.instant(join(fields.date.days(), fields.time())), Ok);
    instant.map_err(|_| err!(DATETIME_FIELD_OVERFLOW, "timestamp out of range: \"{text}\""))
}

pub(crate) fn time(text: &str, type_name: &str, env: &dyn Env) -> Result<TimeTz> {
    let fields = Fields::read(text, true, env).map_err(|fault| fault.into_error(type_name, text))?;
    let days = if fields.has(DATE) { fields.date.days() } else { split(fields.now()).0 };
    Ok(TimeTz { micros: fields.time(), offset_seconds: fields.zone().offset_for_local(join(days, fields.time())) })
}

/// A numeric offset such as `-08:00`, or `None` for anything else.
pub(crate) fn numeric_zone(text: &str) -> Result<Option<TimeZone>> {
    match text.strip_prefix(['+', '-']).map(|digits| tokens::offset(digits, text.starts_with('-'))) {
        Some(Ok(seconds)) => Ok(Some(TimeZone::fixed(seconds))),
        Some(Err(Fault::OffsetRange)) => bail!(INVALID_PARAMETER_VALUE, "numeric time zone \"{text}\" out of range"),
        _ if text.starts_with(|c: char| c.is_ascii_digit()) => {
            Err(err!(INVALID_PARAMETER_VALUE, "invalid input syntax for type numeric time zone: \"{text}\"")
                .hint("Numeric time zones must have \"-\" or \"+\" as first character."))
        }
        _ => Ok(None),
    }
}

type Mask = u16;
const YEAR: Mask = 1;
const MONTH: Mask = 1 << 1;
const DAY_OF_MONTH: Mask = 1 << 2;
const DATE: Mask = YEAR | MONTH | DAY_OF_MONTH;
const TIME: Mask = 1 << 3;
const ZONE: Mask = 1 << 4;
const DAY_OF_YEAR: Mask = 1 << 5;
const WEEKDAY: Mask = 1 << 6;
const MERIDIEM: Mask = 1 << 7;
const ERA: Mask = 1 << 8;
const DST: Mask = 1 << 9;

struct Fields<'a> {
    env: &'a dyn Env,
    time_only: bool,
    filled: Mask,
    date: Civil,
    day_of_year: i64,
    hour: i64,
    micros_after_hour: i64,
    zone: Option<TimeZone>,
    afternoon: bool,
    before_christ: bool,
    month_is_named: bool,
    year_is_short: bool,
    /// The date came from the clock or a Julian day, so its year needs no interpreting.
    year_is_exact: bool,
    /// `Julian` or `TimeFollows`, waiting for its number.
    label: Option<Keyword>,
    /// The epoch or an infinity.
    special: Option<i64>,
}

impl<'a> Fields<'a> {
    fn read(text: &str, time_only: bool, env: &'a dyn Env) -> Parsed<Fields<'a>> {
        let lower = trim(text).to_ascii_lowercase();
        let tokens = tokens::tokenize(&lower)?;
        let mut fields = Fields {
            env,
            time_only,
            filled: 0,
            date: Civil::default(),
            day_of_year: 0,
            hour: 0,
            micros_after_hour: 0,
            zone: None,
            afternoon: false,
            before_christ: false,
            month_is_named: false,
            year_is_short: false,
            year_is_exact: false,
            label: None,
            special: None,
        };
        // A time may begin with a date, which then decides the zone's offset.
        let leading_date = matches!(&tokens[..], [_, second, ..] if second.shape == Shape::Clock)
            || matches!(&tokens[..], [_, .., last] if last.shape == Shape::Punctuated);
        for (index, token) in tokens.iter().enumerate() {
            fields.take(token, !time_only || (index == 0 && leading_date))?;
        }
        fields.validate()?;
        Ok(fields)
    }

    fn has(&self, mask: Mask) -> bool {
        self.filled & mask == mask
    }

    fn fill(&mut self, mask: Mask) -> Parsed<()> {
        require(self.filled & mask == 0, Fault::Syntax)?;
        self.filled |= mask;
        Ok(())
    }

    fn time(&self) -> i64 {
        self.hour * HOUR + self.micros_after_hour
    }

    fn zone(&self) -> &TimeZone {
        self.zone.as_ref().unwrap_or(&self.env.formats().time_zone)
    }

    fn now(&self) -> i64 {
        self.env.formats().time_zone.local(self.env.transaction_timestamp())
    }

    fn set_zone(&mut self, zone: TimeZone) -> Parsed<()> {
        self.zone = Some(zone);
        self.fill(ZONE)
    }

    fn set_time(&mut self, hour: i64, micros_after_hour: i64) -> Parsed<()> {
        (self.hour, self.micros_after_hour) = (hour, self.micros_after_hour + micros_after_hour);
        require(hour <= 24 && self.time() <= DAY, Fault::FieldRange)?;
        self.fill(TIME)
    }

    fn set_day(&mut self, days: i64) -> Parsed<()> {
        (self.date, self.year_is_exact) = (Civil::from_days(days), true);
        self.fill(DATE)
    }

    fn take(&mut self, token: &Token, may_be_date: bool) -> Parsed<()> {
        let text = token.text;
        if token.shape == Shape::Word {
            return self.word(token);
        } else if token.shape == Shape::Signed {
            return self.set_zone(TimeZone::fixed(tokens::offset(text, token.is_negative())?));
        }
        let label = self.label.take();
        let whole_digits = split_digits(text).0.len();
        match token.shape {
            _ if label == Some(Keyword::Julian) => self.julian_day(text),
            Shape::Clock => tokens::clock(text, false).and_then(|(hour, micros)| self.set_time(hour, micros)),
            Shape::Punctuated if label.is_none() && may_be_date && !self.has(MONTH | DAY_OF_MONTH) => {
                self.punctuated_date(text)
            }
            Shape::Punctuated if whole_digits > 0 || label.is_some() => {
                let (time, offset) = text.split_once('-').ok_or(Fault::Syntax)?;
                self.set_zone(TimeZone::fixed(tokens::offset(offset, true)?))?;
                self.packed(time, !self.time_only)
            }
            Shape::Punctuated => {
                self.set_zone(TimeZone::named(text).ok_or_else(|| Fault::UnknownZone(text.to_owned()))?)
            }
            _ if label.is_some() => self.packed(text, false),
            _ if text.contains('.') && may_be_date && self.filled & DATE == 0 => self.punctuated_date(text),
            _ if self.time_only => self.packed(text, false),
            _ if text.contains('.') && whole_digits > 2 => self.packed(text, true),
            _ if text.len() >= 6 && (self.filled & DATE == 0 || !self.has(TIME)) => self.packed(text, true),
            _ => self.number(text),
        }
    }

    fn word(&mut self, token: &Token) -> Parsed<()> {
        let Some(keyword) = Keyword::find(token.text) else {
            let zone = self.env.formats().time_zone.abbreviation(token.text).or_else(|| TimeZone::named(token.text));
            return self.set_zone(zone.filter(|_| token.sign.is_none()).ok_or(Fault::Syntax)?);
        };
        require(token.sign.is_none() || keyword == Keyword::Infinity, Fault::Syntax)?;
        match keyword {
            Keyword::Filler => Ok(()),
            Keyword::Now => {
                let (days, time) = split(self.now());
                self.set_day(days)?;
                self.set_time(0, time)?;
                self.set_zone(TimeZone::fixed(self.zone().offset_at(self.env.transaction_timestamp())))
            }
            Keyword::Midnight => self.set_time(0, 0).and_then(|()| self.set_zone(TimeZone::utc())),
            Keyword::Meridiem { afternoon } => {
                self.afternoon = afternoon;
                self.fill(MERIDIEM)
            }
            Keyword::Era { before_christ } => {
                self.before_christ = before_christ;
                self.fill(ERA)
            }
            Keyword::Dst => self.fill(DST),
            Keyword::Julian => require(self.label.replace(keyword).is_none(), Fault::Syntax),
            Keyword::TimeFollows => {
                require((self.time_only || self.has(DATE)) && self.label.replace(keyword).is_none(), Fault::Syntax)
            }
            Keyword::Unit => Err(Fault::Syntax),
            _ if self.time_only => Err(Fault::Syntax),
            Keyword::Month(month) => {
                // A number taken for the month was the day after all.
                let swap = self.has(MONTH)
                    && !self.month_is_named
                    && !self.has(DAY_OF_MONTH)
                    && (1..=31).contains(&self.date.month);
                if swap {
                    self.date.day = self.date.month;
                }
                (self.date.month, self.month_is_named) = (month, true);
                self.fill(if swap { DAY_OF_MONTH } else { MONTH })
            }
            Keyword::Weekday => self.fill(WEEKDAY),
            Keyword::Today(days) => self.set_day(split(self.now()).0 + days),
            Keyword::Epoch | Keyword::Infinity => {
                let infinity = if token.is_negative() { i64::MIN } else { i64::MAX };
                self.special = Some(if keyword == Keyword::Epoch { UNIX_EPOCH_DAYS * DAY } else { infinity });
                self.fill(DATE | TIME | ZONE)
            }
        }
    }

    fn julian_day(&mut self, text: &str) -> Parsed<()> {
        let (day, rest) = leading_field(text)?;
        self.set_day(day - JULIAN_EPOCH)?;
        match rest.strip_prefix('-') {
            Some(offset) => self.set_zone(TimeZone::fixed(tokens::offset(offset, true)?)),
            None if rest.is_empty() => Ok(()),
            None => self.set_time(0, (tokens::fraction(rest)? * DAY as f64) as i64),
        }
    }

    /// A whole date such as `1999-01-08` or `08-jan-99`. A named month is taken first, as it is unambiguous.
    fn punctuated_date(&mut self, text: &str) -> Parsed<()> {
        let parts = || text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|part| !part.is_empty());
        let is_word = |part: &&str| part.starts_with(|c: char| c.is_ascii_alphabetic());
        for word in parts().filter(is_word) {
            let Some(Keyword::Month(month)) = Keyword::find(word) else { return Err(Fault::Syntax) };
            (self.date.month, self.month_is_named) = (month, true);
            self.fill(MONTH)?;
        }
        for number in parts().filter(|part| !is_word(part)) {
            self.number(number)?;
        }
        require(self.filled & !(DAY_OF_YEAR | ZONE) == DATE, Fault::Syntax)
    }

    /// A number that stands alone: the next field of the date.
    fn number(&mut self, text: &str) -> Parsed<()> {
        let (value, rest) = leading_field(text)?;
        require(rest.len() < text.len(), Fault::Syntax)?;
        let order = self.env.formats().date_style.order;
        let looks_like_year = text.len() >= 3 || order == DateOrder::Ymd;
        let field = match self.filled & DATE {
            DATE => return self.packed(text, false),
            YEAR if text.len() == 3 && (1..=366).contains(&value) => {
                self.day_of_year = value;
                return self.fill(DAY_OF_YEAR | MONTH | DAY_OF_MONTH);
            }
            0 if looks_like_year => YEAR,
            0 if order == DateOrder::Dmy => DAY_OF_MONTH,
            0 | YEAR | DAY_OF_MONTH => MONTH,
            MONTH if self.month_is_named && looks_like_year => YEAR,
            MONTH => DAY_OF_MONTH,
            filled if filled == MONTH | DAY_OF_MONTH => YEAR,
            filled if filled != YEAR | MONTH => return Err(Fault::Syntax),
            _ if self.month_is_named && text.len() >= 3 && self.year_is_short => {
                // The short number taken for the year was the day after all.
                (self.date.day, self.date.year, self.year_is_short) = (self.date.year, value, false);
                return self.fill(DAY_OF_MONTH);
            }
            _ => DAY_OF_MONTH,
        };
        self.micros_after_hour += tokens::fraction_micros(rest)?;
        match field {
            YEAR => (self.date.year, self.year_is_short) = (value, text.len() <= 2),
            MONTH => self.date.month = value,
            _ => self.date.day = value,
        }
        self.fill(field)
    }

    /// Fields run together, as in `19990108` or `040506.7`.
    fn packed(&mut self, text: &str, may_be_date: bool) -> Parsed<()> {
        let (digits, rest) = split_digits(text);
        let number = |digits: &str| leading_field(digits).map(|(value, _)| value);
        let length = digits.len();
        if may_be_date && rest.is_empty() && !self.has(DATE) && length >= 6 {
            let (year, month_and_day) = (number(&digits[..length - 4])?, number(&digits[length - 4..])?);
            self.date = Civil { year, month: month_and_day / 100, day: month_and_day % 100 };
            self.year_is_short = length == 6;
            return self.fill(DATE);
        }
        require(length == 4 || length == 6, Fault::Syntax)?;
        let (minutes, seconds) = (number(&digits[2..4])?, number(&digits[4..])?);
        require(minutes < 60 && seconds <= 60, Fault::FieldRange)?;
        self.set_time(number(&digits[..2])?, minutes * MINUTE + seconds * SECOND + tokens::fraction_micros(rest)?)
    }

    fn validate(&mut self) -> Parsed<()> {
        require(self.label.is_none(), Fault::Syntax)?;
        if self.special.is_some() {
            return Ok(());
        }
        self.validate_date()?;
        if self.has(MERIDIEM) {
            require(self.hour <= 12, Fault::FieldRange)?;
            self.hour = self.hour % 12 + if self.afternoon { 12 } else { 0 };
        }
        let needs_date = self.zone.as_ref().is_some_and(TimeZone::needs_date);
        if self.has(DST) {
            let standard = self.zone.as_ref().filter(|_| !needs_date).ok_or(Fault::Syntax)?;
            self.zone = Some(TimeZone::fixed(standard.offset_at(0) + 3600));
        }
        let without_date = self.time_only && self.filled & DATE == 0 && !needs_date;
        require((self.has(DATE) || without_date) && (self.has(TIME) || !self.time_only), Fault::Syntax)
    }

    fn validate_date(&mut self) -> Parsed<()> {
        if self.has(YEAR) && !self.year_is_exact {
            let year = self.date.year;
            self.date.year = match year {
                _ if self.year_is_short && !self.before_christ => year + if year < 70 { 2000 } else { 1900 },
                0 => return Err(Fault::FieldRange),
                _ if self.before_christ => 1 - year,
                _ => year,
            };
        }
        if self.has(DAY_OF_YEAR) {
            self.date = Civil::from_days(Civil::new_year(self.date.year).days() + self.day_of_year - 1);
        }
        require(!self.has(MONTH) || (1..=12).contains(&self.date.month), Fault::MonthOrDayRange)?;
        require(!self.has(DAY_OF_MONTH) || (1..=31).contains(&self.date.day), Fault::MonthOrDayRange)?;
        require(!self.has(DATE) || self.date.is_valid(), Fault::FieldRange)
    }
}
