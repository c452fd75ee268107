//! What a setting accepts, and how its values are written.

use std::sync::LazyLock;

use hashbrown::HashMap;
use tarn_types::{Error, Result, bail, err};

use super::table::{DEFAULT_ONLY, EFFECTIVE, FIXED, HINTS};

/// Units, largest first, with their size in the smallest.
const MEMORY_UNITS: &[(&str, f64)] =
    &[("TB", 1099511627776.0), ("GB", 1073741824.0), ("MB", 1048576.0), ("kB", 1024.0), ("B", 1.0)];
const TIME_UNITS: &[(&str, f64)] = &[("d", 864e8), ("h", 36e8), ("min", 6e7), ("s", 1e6), ("ms", 1e3), ("us", 1.0)];

#[derive(Debug)]
pub struct Definition {
    pub name: &'static str,
    /// As `pg_settings.setting` shows it: numbers are in `unit`.
    pub default: &'static str,
    pub kind: Kind,
    /// Empty if there is none.
    pub unit: &'static str,
    pub access: Access,
    /// The client is told of every change.
    pub is_reported: bool,
    pub list: List,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Flag,
    Integer { min: i32, max: i32 },
    Real { min: f64, max: f64 },
    Choice(&'static [&'static str]),
    Text,
}

/// Who may change a setting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    User,
    Superuser,
    Server,
    Internal,
}

/// How `SET name = a, b` is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum List {
    Refused,
    Plain,
    /// The items are quoted as identifiers.
    Names,
}

const fn define(name: &'static str, default: &'static str, kind: Kind) -> Definition {
    Definition { name, default, kind, unit: "", access: Access::User, is_reported: false, list: List::Refused }
}

pub(super) const fn flag(name: &'static str, default: &'static str) -> Definition {
    define(name, default, Kind::Flag)
}

pub(super) const fn text(name: &'static str, default: &'static str) -> Definition {
    define(name, default, Kind::Text)
}

pub(super) const fn integer(name: &'static str, default: &'static str, min: i32, max: i32) -> Definition {
    define(name, default, Kind::Integer { min, max })
}

pub(super) const fn real(name: &'static str, default: &'static str, min: f64, max: f64) -> Definition {
    define(name, default, Kind::Real { min, max })
}

pub(super) const fn choice(name: &'static str, default: &'static str, choices: &'static [&'static str]) -> Definition {
    define(name, default, Kind::Choice(choices))
}

impl Definition {
    pub(super) const fn unit(self, unit: &'static str) -> Self {
        Self { unit, ..self }
    }

    pub(super) const fn access(self, access: Access) -> Self {
        Self { access, ..self }
    }

    pub(super) const fn reported(self) -> Self {
        Self { is_reported: true, ..self }
    }

    pub(super) const fn list(self) -> Self {
        Self { list: List::Plain, ..self }
    }

    pub(super) const fn names(self) -> Self {
        Self { list: List::Names, ..self }
    }

    pub fn all() -> impl Iterator<Item = &'static Self> {
        [EFFECTIVE, DEFAULT_ONLY, FIXED, HINTS].into_iter().flatten()
    }

    /// Those that `SHOW ALL` and `pg_settings` list.
    pub fn listed() -> impl Iterator<Item = &'static Self> {
        let is_hidden =
            |name| matches!(name, "role" | "session_authorization" | "is_superuser" | "seed" | "default_with_oids");
        Self::all().filter(move |definition| !is_hidden(definition.name))
    }

    pub fn all_reported() -> &'static [&'static Self] {
        static REPORTED: LazyLock<Vec<&Definition>> =
            LazyLock::new(|| Definition::all().filter(|definition| definition.is_reported).collect());
        &REPORTED
    }

    /// `key` is a name in lower case.
    pub fn find(key: &str) -> Option<&'static Self> {
        static BY_KEY: LazyLock<HashMap<String, &Definition>> = LazyLock::new(|| {
            Definition::all().map(|definition| (definition.name.to_ascii_lowercase(), definition)).collect()
        });
        BY_KEY.get(key).copied()
    }

    /// Checks a value as a user wrote it, and returns it in the form of `default`.
    pub(super) fn parse(&self, value: &str) -> Result<String> {
        let name = self.name;
        let parsed = match self.kind {
            Kind::Flag => match parse_flag(value) {
                Some(flag) => show_flag(flag).to_owned(),
                None => bail!(INVALID_PARAMETER_VALUE, "parameter \"{name}\" requires a Boolean value"),
            },
            Kind::Integer { min, max } => self.parse_number(value, min.into(), max.into())?.to_string(),
            Kind::Real { min, max } => self.parse_number(value, min, max)?.to_string(),
            Kind::Choice(choices) => {
                let spelled =
                    parse_flag(value).filter(|_| choices.contains(&"on")).map_or(value, |flag| show_flag(flag));
                let found = choices.iter().find(|choice| choice.eq_ignore_ascii_case(spelled)).copied();
                let found = found.or_else(|| message_level_alias(value).filter(|_| choices.contains(&"debug2")));
                found
                    .ok_or_else(|| self.invalid(value).hint(format!("Available values: {}.", choices.join(", "))))?
                    .to_owned()
            }
            Kind::Text if name == "client_encoding" => parse_encoding(value)?.to_owned(),
            Kind::Text => value.to_owned(),
        };
        let is_plain_locale =
            name.starts_with("lc_") && matches!(value, "" | "C" | "POSIX" | "C.utf8" | "en_US.UTF-8" | "en_US.utf8");
        let is_default = parsed.eq_ignore_ascii_case(self.default) || parsed == "\"\"" || is_plain_locale;
        if !is_default && DEFAULT_ONLY.iter().any(|definition| definition.name == name) {
            return Err(Error::unsupported(format_args!("setting \"{name}\" to \"{value}\"")));
        }
        Ok(parsed)
    }

    fn parse_number(&self, value: &str, min: f64, max: f64) -> Result<f64> {
        let digits = value.trim().trim_end_matches(|letter: char| letter.is_ascii_alphabetic());
        let number = digits.trim_end().parse::<f64>().ok().filter(|number| number.is_finite());
        let mut number = number.ok_or_else(|| self.invalid(value))?;
        let written_unit = &value.trim()[digits.len()..];
        if !written_unit.is_empty() {
            let (units, own_size) = self.units().ok_or_else(|| self.invalid(value))?;
            let (_, size) = units.iter().find(|(unit, _)| *unit == written_unit).ok_or_else(|| self.invalid(value))?;
            number *= size / own_size;
        }
        if matches!(self.kind, Kind::Integer { .. }) {
            number = number.round_ties_even() + 0.0;
        }
        if !(min..=max).contains(&number) {
            let name = self.name;
            bail!(
                INVALID_PARAMETER_VALUE,
                "{value} is outside the valid range for parameter \"{name}\" ({min} .. {max})"
            );
        }
        Ok(number)
    }

    /// A stored value as `SHOW` prints it: in the largest unit that divides it.
    pub fn show(&self, stored: &str) -> String {
        let amount = self.units().zip(stored.parse::<f64>().ok().filter(|number| *number > 0.0));
        let exact = amount.and_then(|((units, own_size), number)| {
            units.iter().map(|(unit, size)| (number * own_size / size, unit)).find(|(count, _)| count.fract() == 0.0)
        });
        exact.map_or_else(|| stored.to_owned(), |(count, unit)| format!("{count}{unit}"))
    }

    fn units(&self) -> Option<(&'static [(&'static str, f64)], f64)> {
        if self.unit == "8kB" {
            return Some((MEMORY_UNITS, 8192.0));
        }
        let own_size = |units: &[(&str, f64)]| units.iter().find(|(unit, _)| *unit == self.unit).map(|(_, size)| *size);
        [MEMORY_UNITS, TIME_UNITS].into_iter().find_map(|units| Some((units, own_size(units)?)))
    }

    pub(super) fn invalid(&self, value: &str) -> Error {
        err!(INVALID_PARAMETER_VALUE, "invalid value for parameter \"{}\": \"{value}\"", self.name)
    }
}

/// Accepts any unambiguous start of a word for true or false.
pub fn parse_flag(text: &str) -> Option<bool> {
    let text = text.to_ascii_lowercase();
    let words = [
        ("true", true),
        ("yes", true),
        ("on", true),
        ("1", true),
        ("false", false),
        ("no", false),
        ("off", false),
        ("0", false),
    ];
    let mut matching = words.into_iter().filter(|(word, _)| word.starts_with(&text));
    matching.next().filter(|_| matching.next().is_none()).map(|(_, flag)| flag)
}

pub fn show_flag(flag: bool) -> &'static str {
    if flag { "on" } else { "off" }
}

/// The levels that are accepted and not listed.
fn message_level_alias(value: &str) -> Option<&'static str> {
    let aliases = [("debug", "debug2"), ("info", "info"), ("fatal", "error"), ("panic", "error")];
    aliases.into_iter().find(|(alias, _)| alias.eq_ignore_ascii_case(value)).map(|(_, level)| level)
}

/// Text is always UTF-8. `SQL_ASCII` is how a client asks for no conversion.
pub fn parse_encoding(name: &str) -> Result<&'static str> {
    let letters: String =
        name.chars().filter(char::is_ascii_alphanumeric).map(|letter| letter.to_ascii_uppercase()).collect();
    let is_known = ["LATIN", "WIN", "ISO8859", "EUC", "KOI8", "SJIS", "SHIFTJIS", "GB", "BIG5", "UHC", "JOHAB", "MULE"];
    match letters.as_str() {
        "UTF8" | "UNICODE" => Ok("UTF8"),
        "SQLASCII" => Ok("SQL_ASCII"),
        _ if is_known.iter().any(|family| letters.starts_with(family)) => {
            Err(Error::unsupported(format_args!("encoding \"{name}\"")).hint("Use UTF8."))
        }
        _ => Err(err!(INVALID_PARAMETER_VALUE, "invalid value for parameter \"client_encoding\": \"{name}\"")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn round_trip(name: &str, value: &str) -> Option<String> {
        let definition = Definition::find(name).unwrap();
        definition.parse(value).ok().map(|stored| definition.show(&stored))
    }

    #[test]
    fn every_default_is_its_own_canonical_form() {
        for definition in Definition::all() {
            assert_eq!(definition.parse(definition.default).unwrap(), definition.default, "{}", definition.name);
        }
    }

    #[test]
    fn numbers_take_and_show_units() {
        assert_eq!(round_trip("statement_timeout", "120000").unwrap(), "2min");
        assert_eq!(round_trip("statement_timeout", "1.5 s").unwrap(), "1500ms");
        assert_eq!(round_trip("effective_cache_size", "1GB").unwrap(), "1GB");
        assert_eq!(round_trip("work_mem", "5s"), None);
        assert_eq!(round_trip("lock_timeout", "-1"), None);
    }
}
