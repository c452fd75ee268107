//! What reading, printing and computing values needs from the session.

use serde::{Deserialize, Serialize};

use crate::search::trigram::Measure;
use crate::search::{Configuration, SearchSettings};
use crate::{Error, Oid, Result, TimeZone, Type, TypeCatalog, TypeInfo, Value, builtin_type, builtin_type_named, oid};

pub trait Env: TypeCatalog {
    fn formats(&self) -> &Formats;

    /// When the transaction began, in microseconds since 2000-01-01 UTC. See [`crate::datetime::from_unix_micros`].
    fn transaction_timestamp(&self) -> i64;

    /// Fails if the statement was cancelled or its stack is nearly full. Long loops and recursions call this.
    fn check_interrupts(&self) -> Result<()>;

    /// Checks a value, NULL included, against the constraints of one domain. Domains under it were checked before.
    fn check_domain(&self, value: &Value, domain: Oid) -> Result<()>;

    /// Fails for a label that the running transaction has added to an enum that it did not create.
    fn check_enum_label(&self, _enum_type: Oid, _label: Oid) -> Result<()> {
        Ok(())
    }

    /// How a `reg_type` such as `regclass` prints `object`, or `None` if there is no such object.
    fn object_name(&self, reg_type: Oid, object: Oid) -> Option<String>;

    /// The object that a `reg_type` such as `regclass` means by `name`, which is not a number.
    fn object_oid(&self, reg_type: Oid, name: &str) -> Result<Oid>;

    /// Resolves a type as written in SQL, such as `character varying(3)[]`.
    fn parse_type(&self, name: &str) -> Result<Type>;

    /// Sends a notice to the client, if there is one.
    fn notify(&self, _notice: Error) {}

    /// The source of `random()`. A session overrides it after `setseed`.
    fn random_bits(&self) -> u64 {
        rand::random()
    }
}

/// The settings that change how values are read, printed and searched.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Formats {
    pub time_zone: TimeZone,
    pub date_style: DateStyle,
    pub interval_style: IntervalStyle,
    pub extra_float_digits: i32,
    pub bytea_output: ByteaOutput,
    pub search: SearchSettings,
}

impl Default for Formats {
    fn default() -> Formats {
        Formats {
            time_zone: TimeZone::utc(),
            date_style: DateStyle::default(),
            interval_style: IntervalStyle::Postgres,
            extra_float_digits: 1,
            bytea_output: ByteaOutput::Hex,
            search: SearchSettings::default(),
        }
    }
}

impl Formats {
    /// Applies the setting with this name, in any case, and returns its value as `SHOW` prints it. Returns `None`
    /// for a setting that is not a format.
    pub fn set(&mut self, name: &str, value: &str) -> Result<Option<String>> {
        let invalid = |name: &str| err!(INVALID_PARAMETER_VALUE, "invalid value for parameter \"{name}\": \"{value}\"");
        let lower = value.trim().to_ascii_lowercase();
        Ok(Some(match name.to_ascii_lowercase().as_str() {
            "timezone" => {
                self.time_zone = TimeZone::from_setting(value).ok_or_else(|| invalid("TimeZone"))?;
                self.time_zone.name().to_owned()
            }
            "datestyle" => {
                self.date_style = self.date_style.changed_by(&lower).ok_or_else(|| invalid("DateStyle"))?;
                self.date_style.to_string()
            }
            "intervalstyle" => {
                self.interval_style = match lower.as_str() {
                    "postgres" => IntervalStyle::Postgres,
                    "postgres_verbose" => IntervalStyle::Verbose,
                    "sql_standard" => IntervalStyle::SqlStandard,
                    "iso_8601" => IntervalStyle::Iso8601,
                    _ => return Err(invalid("IntervalStyle")),
                };
                lower
            }
            "extra_float_digits" => {
                let digits = lower.parse().ok().filter(|digits| (-15..=3).contains(digits));
                self.extra_float_digits = digits.ok_or_else(|| invalid("extra_float_digits"))?;
                self.extra_float_digits.to_string()
            }
            "bytea_output" => {
                self.bytea_output = match lower.as_str() {
                    "hex" => ByteaOutput::Hex,
                    "escape" => ByteaOutput::Escape,
                    _ => return Err(invalid("bytea_output")),
                };
                lower
            }
            "default_text_search_config" => {
                let found = Configuration::from_setting(value).ok_or_else(|| invalid("default_text_search_config"))?;
                self.search.configuration = found.oid();
                format!("pg_catalog.{}", found.name())
            }
            key if let Some(measure) = Measure::ALL.into_iter().find(|measure| measure.setting() == key) => {
                self.search.thresholds[measure as usize] = lower.parse().map_err(|_| invalid(key))?;
                lower
            }
            _ => return Ok(None),
        }))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DateStyle {
    pub output: DateOutput,
    pub order: DateOrder,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum DateOutput {
    #[default]
    Iso,
    Sql,
    Postgres,
    German,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum DateOrder {
    #[default]
    Mdy,
    Dmy,
    Ymd,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum IntervalStyle {
    Postgres,
    Verbose,
    SqlStandard,
    Iso8601,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ByteaOutput {
    Hex,
    Escape,
}

impl DateStyle {
    /// A setting may name only the output or only the order, and keeps the other.
    fn changed_by(self, setting: &str) -> Option<DateStyle> {
        fn choose<T: PartialEq + Copy>(slot: &mut Option<T>, choice: T) -> Option<()> {
            (*slot.get_or_insert(choice) == choice).then_some(())
        }
        let (mut output, mut order, mut rest) = (None, None, self);
        for word in setting.split(',').map(|word| word.trim().trim_matches('"')) {
            match word {
                "iso" => choose(&mut output, DateOutput::Iso)?,
                "sql" => choose(&mut output, DateOutput::Sql)?,
                "postgres" | "postgresql" => choose(&mut output, DateOutput::Postgres)?,
                "german" => {
                    rest.order = DateOrder::Dmy;
                    choose(&mut output, DateOutput::German)?;
                }
                "ymd" => choose(&mut order, DateOrder::Ymd)?,
                "dmy" | "euro" | "european" => choose(&mut order, DateOrder::Dmy)?,
                "mdy" | "us" | "noneuro" | "noneuropean" => choose(&mut order, DateOrder::Mdy)?,
                "default" => rest = DateStyle::default(),
                _ => return None,
            }
        }
        Some(DateStyle { output: output.unwrap_or(rest.output), order: order.unwrap_or(rest.order) })
    }
}

impl std::fmt::Display for DateStyle {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let output = ["ISO", "SQL", "Postgres", "German"][self.output as usize];
        write!(f, "{output}, {}", ["MDY", "DMY", "YMD"][self.order as usize])
    }
}

/// An environment without a session or a catalog: it knows only the built-in types.
#[derive(Clone, Debug, Default)]
pub struct PlainEnv {
    pub formats: Formats,
    pub transaction_timestamp: i64,
}

impl TypeCatalog for PlainEnv {
    fn user_type(&self, _: Oid) -> Option<&TypeInfo> {
        None
    }
}

impl Env for PlainEnv {
    fn formats(&self) -> &Formats {
        &self.formats
    }

    fn transaction_timestamp(&self) -> i64 {
        self.transaction_timestamp
    }

    fn check_interrupts(&self) -> Result<()> {
        Ok(())
    }

    fn check_domain(&self, _: &Value, domain: Oid) -> Result<()> {
        self.type_info(domain).map(drop)
    }

    fn object_name(&self, reg_type: Oid, object: Oid) -> Option<String> {
        builtin_type(object).filter(|_| reg_type == oid::REGTYPE).map(|_| crate::format_type(Type::of(object), self))
    }

    fn object_oid(&self, reg_type: Oid, name: &str) -> Result<Oid> {
        match reg_type {
            oid::REGTYPE => self.parse_type(name).map(|ty| ty.oid),
            _ => Err(Error::unsupported("looking up a name without a catalog")),
        }
    }

    fn parse_type(&self, name: &str) -> Result<Type> {
        let info = builtin_type_named(name).ok_or_else(|| err!(UNDEFINED_OBJECT, "type \"{name}\" does not exist"))?;
        Ok(Type::of(info.oid))
    }
}
