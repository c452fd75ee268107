//! What all the values of a column have shown, in constant space, and the type that holds every one of them.

use std::fmt;
use std::ops::Range;

use postgres::types::Type;

use super::source::{Kind, Place};
use super::{date, number};
use crate::options::{DateOrder, DecimalMark, ImportOptions};
use crate::report::shown;

pub const MARKS: [DecimalMark; 2] = [DecimalMark::Point, DecimalMark::Comma];
pub const ORDERS: [DateOrder; 2] = [DateOrder::Dmy, DateOrder::Mdy];

/// A spreadsheet's counts of days for the years 1990 to 2049.
const LIKELY_SERIAL_DATES: Range<u32> = 32_874..54_789;

#[derive(Clone)]
pub struct Example {
    pub place: Place,
    pub text: String,
}

impl fmt::Display for Example {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} has {}", self.place, shown(&self.text))
    }
}

fn keep_first(example: &mut Option<Example>, place: Place, text: &str) {
    example.get_or_insert_with(|| Example { place, text: text.chars().take(80).collect() });
}

/// The evidence for each of two ways to read a column: `MARKS` or `ORDERS`.
#[derive(Default)]
pub struct Readings {
    /// A value that only this way can read.
    pub only: [Option<Example>; 2],
    /// A value that both can read, with different results.
    pub either: Option<Example>,
}

impl Readings {
    fn observe(&mut self, can_read: [bool; 2], differ: bool, place: Place, text: &str) {
        match can_read {
            [true, true] if differ => keep_first(&mut self.either, place, text),
            [true, false] => keep_first(&mut self.only[0], place, text),
            [false, true] => keep_first(&mut self.only[1], place, text),
            _ => {}
        }
    }

    pub fn conflict(&self) -> Option<String> {
        let [one, other] = &self.only;
        Some(format!("{} and {}", one.as_ref()?, other.as_ref()?))
    }

    pub fn proven(&self) -> Option<usize> {
        self.only.iter().position(Option::is_some)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Class {
    Number,
    NotFinite,
    Boolean,
    Date,
    Timestamp,
    Zoned,
    Time,
    Uuid,
    Json,
    /// A number with a unit.
    Measure,
    /// A number in a JSON string.
    Quoted,
    /// Digits with a leading zero.
    Code,
    Text,
}

#[derive(Default)]
pub struct Profile {
    /// For each class, its count and its first value.
    classes: [(u64, Option<Example>); Class::Text as usize + 1],
    /// Under each of `MARKS`.
    exceeds_bigint: [bool; 2],
    /// The numbers that could be a spreadsheet's count of days.
    serial_dates: u64,
    pub numbers: Readings,
    pub dates: Readings,
    pub short_year: Option<Example>,
}

/// Whether it is a number, a date or the like, and so an unlikely name for a column.
pub fn is_value(text: &str) -> bool {
    let class = Profile::default().classify(text, Place::Row(0), None, None, &[]);
    !matches!(class, Class::Text | Class::NotFinite | Class::Measure)
}

impl Profile {
    pub fn observe(&mut self, kind: Kind, text: &str, place: Place, options: &ImportOptions) {
        let class = match kind {
            Kind::Boolean => Class::Boolean,
            Kind::Json => Class::Json,
            Kind::Number => {
                let is_bigint = text.parse::<i64>().is_ok();
                self.exceeds_bigint.iter_mut().for_each(|exceeds| *exceeds |= !is_bigint);
                Class::Number
            }
            Kind::Untyped | Kind::String => {
                match self.classify(text.trim(), place, options.decimal, options.date_order, &options.unit) {
                    _ if text.trim().len() < text.len() => Class::Text,
                    Class::Number if kind == Kind::String => Class::Quoted,
                    Class::Boolean if kind == Kind::String => Class::Text,
                    class => class,
                }
            }
        };
        if class == Class::Number && kind == Kind::Untyped {
            let whole = text.split(['.', ',']).next().and_then(|whole| whole.parse().ok());
            self.serial_dates += u64::from(whole.is_some_and(|days| LIKELY_SERIAL_DATES.contains(&days)));
        }
        let (count, first) = &mut self.classes[class as usize];
        *count += 1;
        keep_first(first, place, text);
    }

    fn classify(
        &mut self,
        text: &str,
        place: Place,
        mark: Option<DecimalMark>,
        order: Option<DateOrder>,
        units: &[String],
    ) -> Class {
        if (1..=18).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_digit()) {
            return if number::has_leading_zero(text) { Class::Code } else { Class::Number };
        }
        let bare = number::bare(text, units);
        let numbers = MARKS.map(|each| number::parse(&bare, mark.unwrap_or(each)));
        if let Some(number) = numbers.iter().flatten().next() {
            let differ = mark.is_none() && bare.contains(['.', ',']);
            self.numbers.observe(numbers.each_ref().map(Option::is_some), differ, place, text);
            for (exceeds, number) in self.exceeds_bigint.iter_mut().zip(&numbers) {
                *exceeds |= number.as_ref().is_some_and(|number| !number.is_bigint());
            }
            return match number.is_plain {
                true => Class::Number,
                false if number::has_leading_zero(text) => Class::Code,
                false => Class::Text,
            };
        }
        if let Some(moment) = date::parse(text) {
            let order = order.or(moment.is_dotted().then_some(DateOrder::Dmy));
            let dates = ORDERS.map(|each| moment.date(order.unwrap_or(each)));
            if order.is_none() && moment.has_short_year() {
                keep_first(&mut self.short_year, place, text);
            } else {
                self.dates.observe(dates.map(|date| date.is_some()), dates[0] != dates[1], place, text);
            }
            return match (moment.time, moment.offset) {
                _ if dates == [None, None] => Class::Text,
                // A timestamp would round it.
                (Some(time), _) if time.nanosecond() != 0 => Class::Text,
                (None, _) => Class::Date,
                (Some(_), None) => Class::Timestamp,
                (Some(_), Some(_)) => Class::Zoned,
            };
        }
        // Without seconds it may as well be minutes and seconds, or a score.
        let is_time = text.as_bytes().get(5) == Some(&b':')
            && date::clock(text).is_some_and(|(time, offset)| time.nanosecond() == 0 && offset.is_none());
        match text.len() {
            _ if is_time => Class::Time,
            4 | 5 if text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false") => Class::Boolean,
            3..=9 if number::non_finite(text).is_some() => Class::NotFinite,
            36 if uuid::Uuid::try_parse(text).is_ok() => Class::Uuid,
            ..32 if number::unit_of(text).is_some() => Class::Measure,
            _ => Class::Text,
        }
    }

    fn count(&self, classes: &[Class]) -> u64 {
        classes.iter().map(|class| self.classes[*class as usize].0).sum()
    }

    fn first(&self, classes: &[Class]) -> Option<&Example> {
        classes.iter().filter_map(|class| self.classes[*class as usize].1.as_ref()).min_by_key(|first| first.place)
    }

    pub fn values(&self) -> u64 {
        self.classes.iter().map(|(count, _)| count).sum()
    }

    pub fn is_bigint(&self, mark: DecimalMark) -> bool {
        !self.exceeds_bigint[usize::from(mark == MARKS[1])] && self.count(&[Class::NotFinite]) == 0
    }

    /// A time with an offset, and one without.
    pub fn mixed_zones(&self) -> Option<(&Example, &Example)> {
        self.first(&[Class::Zoned]).zip(self.first(&[Class::Date, Class::Timestamp]))
    }

    /// Numbers are `numeric` here, as whether they are whole can depend on the decimal mark. If the type may be a
    /// surprise, also gives the rest of a sentence about the column.
    pub fn inferred(&self) -> (Type, Option<String>) {
        use Class::*;
        if self.count(&[Json]) > 0 {
            return (Type::JSONB, None);
        }
        let moment = match (self.count(&[Zoned]), self.count(&[Timestamp])) {
            (0, 0) => Type::DATE,
            (0, _) => Type::TIMESTAMP,
            _ => Type::TIMESTAMPTZ,
        };
        let candidates: [(&[Class], _, _); 5] = [
            (&[Number, NotFinite], Type::NUMERIC, self.numbers.conflict()),
            (&[Date, Timestamp, Zoned], moment, self.dates.conflict()),
            (&[Boolean], Type::BOOL, None),
            (&[Time], Type::TIME, None),
            (&[Uuid], Type::UUID, None),
        ];
        let (classes, sql_type, conflict) =
            candidates.into_iter().max_by_key(|(classes, ..)| self.count(classes)).expect("there are candidates");
        let text = |cause: String| (Type::TEXT, Some(format!("is text, as {cause}")));
        let mostly = |class| self.first(&[class]).filter(|_| self.count(&[class, Number]) * 2 > self.values());
        if let Some(example) = mostly(Measure) {
            return text(format!("{example}; --unit takes a unit off numbers"));
        }
        if let Some(example) = mostly(Quoted) {
            return text(format!("{example} as a string; --type makes it a number"));
        }
        if self.count(classes) * 2 < self.values() || self.count(&[NotFinite]) == self.values() {
            return (Type::TEXT, None);
        }
        if self.count(classes) == self.values() {
            let serial = self.first(&[Number]).filter(|_| self.serial_dates == self.values());
            let doubt = serial.map(|example| {
                format!("is a number, but may be dates: {example}; --serial-dates with --type reads a count of days")
            });
            return conflict.map_or((sql_type, doubt), |conflict| text(format!("{conflict}, in different spellings")));
        }
        // Leading zeros are no surprise.
        let others = [Number, NotFinite, Boolean, Date, Timestamp, Zoned, Time, Uuid, Measure, Quoted, Text];
        let others: Vec<_> = others.into_iter().filter(|class| !classes.contains(class)).collect();
        self.first(&others).map_or((Type::TEXT, None), |example| text(format!("{example}; --null names a NULL")))
    }
}
