//! Reads a statement's named options, and checks the storage parameters of `WITH (…)`.
//!
//! Storage parameters tune PostgreSQL's heap and its vacuum. They change no answer, so they are only kept and shown.
//! Those of a columnar table are checked against the table itself.

use tarn_sql::ast::{self, DefElem, NodeEnum, NodeExt};
use tarn_sql::catalog::{IndexMethod, Options};
use tarn_types::{Error, Result};

use super::columnar::TIME_KEY;
use crate::expiry::RETENTION;
use crate::incremental::INCREMENTAL;

/// A statement's options, each given at most once.
pub struct Named<'a>(Vec<&'a DefElem>);

impl<'a> Named<'a> {
    pub fn new(options: &'a [ast::Node]) -> Result<Self> {
        Self::from_elements(nodes!(DefElem, options).map(|option| &**option))
    }

    pub fn from_elements(options: impl Iterator<Item = &'a DefElem>) -> Result<Self> {
        let mut named = Self(Vec::new());
        for option in options {
            if named.get(&option.defname).is_some() {
                return Err(err!(SYNTAX_ERROR, "conflicting or redundant options").at(option.location));
            }
            named.0.push(option);
        }
        Ok(named)
    }

    pub fn allow_only(self, known: &[&str]) -> Result<Self> {
        match self.0.iter().find(|option| !known.contains(&option.defname.as_str())) {
            Some(option) => Err(err!(SYNTAX_ERROR, "option \"{}\" not recognized", option.defname).at(option.location)),
            None => Ok(self),
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|option| option.defname.as_str())
    }

    pub fn get(&self, name: &str) -> Option<&'a DefElem> {
        self.0.iter().find(|option| option.defname == name).copied()
    }

    pub fn node(&self, name: &str) -> Option<&'a NodeEnum> {
        self.get(name)?.arg.get()
    }

    pub fn items(&self, name: &str) -> &'a [ast::Node] {
        self.get(name).map_or(&[], |option| option.arg.items())
    }

    pub fn text(&self, name: &str) -> Option<String> {
        text(self.get(name)?)
    }

    pub fn flag(&self, name: &str) -> Result<Option<bool>> {
        let read = |option| text(option).map_or(Some(true), |value| parse_flag(&value));
        let invalid = || err!(SYNTAX_ERROR, "{name} requires a Boolean value");
        self.get(name).map(|option| read(option).ok_or_else(invalid)).transpose()
    }

    pub fn integer(&self, name: &str) -> Result<Option<i64>> {
        let bigint = tarn_types::Type::of(tarn_types::oid::INT8);
        let read = |text: String| Ok(tarn_types::input(&text, bigint, &tarn_types::PlainEnv::default())?.as_int());
        self.text(name).map(read).transpose()
    }
}

pub fn text(option: &DefElem) -> Option<String> {
    Some(match option.arg.get()? {
        NodeEnum::String(string) => string.sval.clone(),
        NodeEnum::Integer(integer) => integer.ival.to_string(),
        NodeEnum::Float(float) => float.fval.clone(),
        NodeEnum::Boolean(boolean) => boolean.boolval.to_string(),
        NodeEnum::TypeName(name) => ast::names(&name.names).join("."),
        _ => ast::names(option.arg.items()).join("."),
    })
}

pub fn parse_flag(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "t" | "on" | "yes" | "y" | "1" => Some(true),
        "false" | "f" | "off" | "no" | "n" | "0" => Some(false),
        _ => None,
    }
}

/// What a list of parameters belongs to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    Table,
    /// A new one. Later it has a table's parameters.
    MaterializedView,
    View,
    Column,
    Index(IndexMethod),
    /// An operator class of GiST for text.
    Signatures,
}

enum Allowed {
    Flag,
    Number(f64, f64),
    Word(&'static [&'static str]),
    Text,
}

fn allowed(owner: Owner, name: &str) -> Option<Allowed> {
    use Allowed::*;
    const ANY: f64 = i32::MAX as f64;
    let vacuum_setting = name.strip_prefix("autovacuum_").unwrap_or_default();
    Some(match (owner, name) {
        (Owner::MaterializedView, INCREMENTAL) => Flag,
        (Owner::MaterializedView, _) => return allowed(Owner::Table, name),
        (Owner::Table | Owner::Index(IndexMethod::Btree | IndexMethod::Hash | IndexMethod::Gist), "fillfactor") => {
            Number(10.0, 100.0)
        }
        (Owner::Table, "autovacuum_enabled" | "vacuum_truncate" | "user_catalog_table") => Flag,
        (Owner::Table, TIME_KEY | RETENTION) => Text,
        (Owner::Table, "toast_tuple_target") => Number(128.0, 8160.0),
        (Owner::Table, "parallel_workers") => Number(0.0, 1024.0),
        (Owner::Table, "log_autovacuum_min_duration") => Number(-1.0, ANY),
        (Owner::Table, "vacuum_max_eager_freeze_failure_rate") => Number(0.0, 1.0),
        (Owner::Table, "vacuum_index_cleanup") => Word(&["auto", "on", "off", "true", "false"]),
        (Owner::Table, _) if vacuum_setting.ends_with("_scale_factor") => Number(0.0, 100.0),
        (Owner::Table, _)
            if ["_threshold", "_age", "_delay", "_limit"].iter().any(|end| vacuum_setting.ends_with(end)) =>
        {
            Number(-1.0, ANY)
        }
        (Owner::View, "security_barrier" | "security_invoker") => Flag,
        (Owner::View, "check_option") => Word(&["local", "cascaded"]),
        (Owner::Column, "n_distinct" | "n_distinct_inherited") => Number(-1.0, f64::MAX),
        (Owner::Index(IndexMethod::Btree), "deduplicate_items")
        | (Owner::Index(IndexMethod::Gin), "fastupdate")
        | (Owner::Index(IndexMethod::Brin), "autosummarize") => Flag,
        (Owner::Index(IndexMethod::Hnsw), "m") => Number(2.0, 100.0),
        (Owner::Index(IndexMethod::Hnsw), "ef_construction") => Number(4.0, 1000.0),
        (Owner::Index(IndexMethod::Ivfflat), "lists") => Number(1.0, 32_768.0),
        (Owner::Index(IndexMethod::Gist), "buffering") => Word(&["auto", "on", "off"]),
        (Owner::Signatures, "siglen") => Number(1.0, 2024.0),
        (Owner::Index(IndexMethod::Gin), "gin_pending_list_limit") => Number(64.0, ANY),
        (Owner::Index(IndexMethod::Brin), "pages_per_range") => Number(1.0, 131_072.0),
        _ => return None,
    })
}

fn check(owner: Owner, name: &str, value: &str) -> Result<()> {
    let is_valid = match allowed(owner, name) {
        None => bail!(INVALID_PARAMETER_VALUE, "unrecognized parameter \"{name}\""),
        Some(Allowed::Flag) => parse_flag(value).is_some(),
        Some(Allowed::Number(least, most)) => value.parse().is_ok_and(|number| (least..=most).contains(&number)),
        Some(Allowed::Word(words)) => words.contains(&value),
        Some(Allowed::Text) => true,
    };
    if is_valid { Ok(()) } else { bail!(INVALID_PARAMETER_VALUE, "invalid value for option \"{name}\": {value}") }
}

pub fn set(parameters: &mut Options, owner: Owner, list: &[ast::Node]) -> Result<()> {
    let mut seen = Vec::new();
    for option in nodes!(DefElem, list) {
        let (name, mut value) = (option.defname.as_str(), text(option).unwrap_or_else(|| "true".to_owned()));
        if owner == Owner::View || name == INCREMENTAL {
            value.make_ascii_lowercase();
        }
        // The grammar takes a bare `time` or `timestamp` for the type.
        if let (TIME_KEY, Some(NodeEnum::TypeName(_))) = (name, option.arg.get()) {
            value = value.trim_start_matches("pg_catalog.").to_owned();
        }
        match (option.defnamespace.as_str(), owner, name) {
            ("", Owner::Table | Owner::MaterializedView, "oids") if parse_flag(&value) == Some(false) => continue,
            ("", Owner::Table | Owner::MaterializedView, "oids") => {
                return Err(Error::unsupported("a table declared WITH OIDS"));
            }
            ("", ..) => check(owner, name, &value)?,
            ("toast", Owner::Table | Owner::MaterializedView, _)
                if !matches!(name, TIME_KEY | RETENTION | INCREMENTAL) =>
            {
                check(owner, name, &value)?;
                continue;
            }
            (other, ..) => bail!(INVALID_PARAMETER_VALUE, "unrecognized parameter namespace \"{other}\""),
        }
        if seen.contains(&name) {
            bail!(INVALID_PARAMETER_VALUE, "parameter \"{name}\" specified more than once");
        }
        seen.push(name);
        assign(parameters, name, Some(value));
    }
    Ok(())
}

pub fn reset(parameters: &mut Options, list: &[ast::Node]) -> Result<()> {
    for option in nodes!(DefElem, list).filter(|option| option.defnamespace.is_empty()) {
        if option.arg.is_some() {
            bail!(SYNTAX_ERROR, "RESET must not include values for parameters");
        }
        assign(parameters, &option.defname, None);
    }
    Ok(())
}

pub fn assign(parameters: &mut Options, name: &str, value: Option<String>) {
    parameters.retain(|(other, _)| other != name);
    parameters.extend(value.map(|value| (name.to_owned(), value)));
}

pub fn check_tablespace(name: &str) -> Result<()> {
    match name {
        "" | "pg_default" => Ok(()),
        "pg_global" => bail!(INVALID_PARAMETER_VALUE, "only shared relations can be placed in pg_global tablespace"),
        _ => bail!(UNDEFINED_OBJECT, "tablespace \"{name}\" does not exist"),
    }
}
