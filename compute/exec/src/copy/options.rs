//! The options of COPY, and which of them go together.

use tarn_sql::ast::{DefElem, Node, NodeEnum, NodeExt, names};
use tarn_sql::nodes;
use tarn_types::{Error, Result, bail, err};

use crate::session::settings::{parse_encoding, parse_flag};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Text,
    Csv,
    Binary,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Header {
    Absent,
    Present,
    /// It must name the columns.
    Match,
}

/// The columns that an option applies to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Columns {
    All,
    Named(Vec<String>),
}

#[derive(Clone, Debug)]
pub struct Options {
    pub format: Format,
    pub delimiter: u8,
    pub null: String,
    pub default: Option<String>,
    pub header: Header,
    pub quote: u8,
    pub escape: u8,
    pub force_quote: Option<Columns>,
    pub force_not_null: Option<Columns>,
    pub force_null: Option<Columns>,
    /// Rows with a value that its type rejects are skipped.
    pub ignores_errors: bool,
    pub reject_limit: Option<u64>,
    pub verbosity: Verbosity,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verbosity {
    Silent,
    Default,
    Verbose,
}

const TEXT_ONLY: &[&str] = &["delimiter", "null", "default"];
const CSV_ONLY: &[&str] = &["quote", "escape", "force_quote", "force_not_null", "force_null"];
const FROM_ONLY: &[&str] = &["force_not_null", "force_null", "freeze", "default", "on_error"];
const OTHERS: &[&str] = &["format", "header", "encoding", "reject_limit", "log_verbosity"];

impl Options {
    pub fn parse(list: &[Node], is_from: bool) -> Result<Self> {
        let given = Given::new(list)?;
        let format =
            given.choice("format", &[("text", Format::Text), ("csv", Format::Csv), ("binary", Format::Binary)])?;
        let format = format.unwrap_or(Format::Text);
        given.check_applicable(format, is_from)?;
        let is_csv = format == Format::Csv;
        let quote = given.byte("quote")?.unwrap_or(b'"');
        let levels = [("silent", Verbosity::Silent), ("default", Verbosity::Default), ("verbose", Verbosity::Verbose)];
        let options = Self {
            format,
            delimiter: given.byte("delimiter")?.unwrap_or(if is_csv { b',' } else { b'\t' }),
            null: given.text("null")?.unwrap_or_else(|| if is_csv { "" } else { "\\N" }.to_owned()),
            default: given.text("default")?,
            header: given.header(is_from)?,
            quote,
            escape: given.byte("escape")?.unwrap_or(quote),
            force_quote: given.columns("force_quote")?,
            force_not_null: given.columns("force_not_null")?,
            force_null: given.columns("force_null")?,
            ignores_errors: given.choice("on_error", &[("stop", false), ("ignore", true)])?.unwrap_or(false),
            reject_limit: given.reject_limit()?,
            verbosity: given.choice("log_verbosity", &levels)?.unwrap_or(Verbosity::Default),
        };
        given.text("encoding")?.map(|name| parse_encoding(&name)).transpose()?;
        options.check()?;
        Ok(options)
    }

    fn check(&self) -> Result<()> {
        let is_csv = self.format == Format::Csv;
        if matches!(self.delimiter, b'\r' | b'\n') {
            bail!(INVALID_PARAMETER_VALUE, "COPY delimiter cannot be newline or carriage return");
        }
        if !is_csv && matches!(self.delimiter, b'\\' | b'.' | b'a'..=b'z' | b'0'..=b'9') {
            bail!(INVALID_PARAMETER_VALUE, "COPY delimiter cannot be \"{}\"", char::from(self.delimiter));
        }
        if is_csv && self.delimiter == self.quote {
            bail!(INVALID_PARAMETER_VALUE, "COPY delimiter and quote must be different");
        }
        for (name, marker) in [("NULL", Some(&self.null)), ("DEFAULT", self.default.as_ref())] {
            let has = |byte| marker.is_some_and(|marker| marker.as_bytes().contains(&byte));
            if has(b'\r') || has(b'\n') {
                bail!(
                    INVALID_PARAMETER_VALUE,
                    "COPY {} representation cannot use newline or carriage return",
                    name.to_lowercase()
                );
            }
            if has(self.delimiter) {
                bail!(INVALID_PARAMETER_VALUE, "COPY delimiter character must not appear in the {name} specification");
            }
            if is_csv && has(self.quote) {
                bail!(INVALID_PARAMETER_VALUE, "CSV quote character must not appear in the {name} specification");
            }
        }
        if self.default.as_ref() == Some(&self.null) {
            bail!(FEATURE_NOT_SUPPORTED, "NULL specification and DEFAULT specification cannot be the same");
        }
        if self.format == Format::Binary && self.header != Header::Absent {
            bail!(FEATURE_NOT_SUPPORTED, "cannot specify HEADER in BINARY mode");
        }
        if self.format == Format::Binary && self.ignores_errors {
            bail!(SYNTAX_ERROR, "only ON_ERROR STOP is allowed in BINARY mode");
        }
        if self.reject_limit.is_some() && !self.ignores_errors {
            bail!(INVALID_PARAMETER_VALUE, "COPY REJECT_LIMIT requires ON_ERROR to be set to IGNORE");
        }
        Ok(())
    }
}

/// For each of the `copied` columns, whether the option called `option` names it.
pub fn select(columns: &Option<Columns>, option: &str, copied: &[&str]) -> Result<Vec<bool>> {
    let Some(Columns::Named(named)) = columns else { return Ok(vec![columns.is_some(); copied.len()]) };
    if let Some(stray) = named.iter().find(|name| !copied.contains(&name.as_str())) {
        bail!(INVALID_COLUMN_REFERENCE, "{option} column \"{stray}\" not referenced by COPY");
    }
    Ok(copied.iter().map(|column| named.iter().any(|name| name == column)).collect())
}

struct Given<'a>(Vec<&'a DefElem>);

impl<'a> Given<'a> {
    fn new(list: &'a [Node]) -> Result<Self> {
        let mut given = Self(Vec::new());
        for option in nodes!(DefElem, list) {
            let name = option.defname.as_str();
            if ![TEXT_ONLY, CSV_ONLY, FROM_ONLY, OTHERS].concat().contains(&name) {
                return Err(err!(SYNTAX_ERROR, "option \"{name}\" not recognized").at(option.location));
            }
            if given.find(name).is_some() {
                return Err(err!(SYNTAX_ERROR, "conflicting or redundant options").at(option.location));
            }
            given.0.push(option);
        }
        Ok(given)
    }

    fn check_applicable(&self, format: Format, is_from: bool) -> Result<()> {
        let first_of =
            |names: &[&str]| names.iter().find(|name| self.find(name).is_some()).map(|name| name.to_uppercase());
        if let Some(name) = first_of(TEXT_ONLY).filter(|_| format == Format::Binary) {
            bail!(SYNTAX_ERROR, "cannot specify {name} in BINARY mode");
        }
        if let Some(name) = first_of(CSV_ONLY).filter(|_| format != Format::Csv) {
            bail!(FEATURE_NOT_SUPPORTED, "COPY {name} requires CSV mode");
        }
        match (first_of(FROM_ONLY), first_of(&["force_quote"])) {
            (_, Some(name)) if is_from => bail!(FEATURE_NOT_SUPPORTED, "COPY {name} cannot be used with COPY FROM"),
            (Some(name), _) if !is_from => bail!(INVALID_PARAMETER_VALUE, "COPY {name} cannot be used with COPY TO"),
            _ => Ok(()),
        }
    }

    fn find(&self, name: &str) -> Option<&'a DefElem> {
        self.0.iter().copied().find(|option| option.defname == name)
    }

    fn text(&self, name: &str) -> Result<Option<String>> {
        let Some(option) = self.find(name) else { return Ok(None) };
        crate::session::option_text(option).map(Some).ok_or_else(|| err!(SYNTAX_ERROR, "{name} requires a parameter"))
    }

    fn byte(&self, name: &str) -> Result<Option<u8>> {
        match self.text(name)?.as_ref().map(String::as_bytes) {
            None => Ok(None),
            Some(&[byte]) => Ok(Some(byte)),
            Some(_) => Err(err!(FEATURE_NOT_SUPPORTED, "COPY {name} must be a single one-byte character")),
        }
    }

    fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let Some(word) = self.text(name)? else { return Ok(None) };
        let found = choices.iter().find(|(choice, _)| choice.eq_ignore_ascii_case(&word));
        let unknown = || self.locate(name, err!(INVALID_PARAMETER_VALUE, "COPY {name} \"{word}\" not recognized"));
        found.map(|(_, choice)| Some(*choice)).ok_or_else(unknown)
    }

    fn header(&self, is_from: bool) -> Result<Header> {
        let Some(option) = self.find("header") else { return Ok(Header::Absent) };
        let word = crate::session::option_text(option).unwrap_or_else(|| "true".to_owned());
        match parse_flag(&word) {
            Some(true) => Ok(Header::Present),
            Some(false) => Ok(Header::Absent),
            None if !word.eq_ignore_ascii_case("match") => {
                bail!(SYNTAX_ERROR, "header requires a Boolean value or \"match\"")
            }
            None if is_from => Ok(Header::Match),
            None => bail!(FEATURE_NOT_SUPPORTED, "cannot use \"{word}\" with HEADER in COPY TO"),
        }
    }

    fn columns(&self, name: &str) -> Result<Option<Columns>> {
        let Some(option) = self.find(name) else { return Ok(None) };
        match option.arg.get() {
            Some(NodeEnum::AStar(_)) => Ok(Some(Columns::All)),
            Some(NodeEnum::List(list)) => {
                Ok(Some(Columns::Named(names(&list.items).into_iter().map(str::to_owned).collect())))
            }
            _ => Err(self.locate(
                name,
                err!(INVALID_PARAMETER_VALUE, "argument to option \"{name}\" must be a list of column names"),
            )),
        }
    }

    fn reject_limit(&self) -> Result<Option<u64>> {
        let Some(text) = self.text("reject_limit")? else { return Ok(None) };
        let limit = text.parse().ok().filter(|limit| *limit > 0);
        limit.map(Some).ok_or_else(|| err!(INVALID_PARAMETER_VALUE, "REJECT_LIMIT ({text}) must be greater than zero"))
    }

    fn locate(&self, name: &str, error: Error) -> Error {
        error.at(self.find(name).map_or(-1, |option| option.location))
    }
}
