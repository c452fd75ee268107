//! The options of `ts_headline`, which are one string of `name = value` pairs.

use crate::io::is_space;
use crate::io::number::parse_integer;
use crate::{Result, oid};

pub(crate) struct Options {
    pub(super) min_words: i64,
    pub(super) max_words: i64,
    /// A passage should not begin or end with a word of at most so many bytes.
    pub(super) short_word: i64,
    pub(super) max_fragments: i64,
    pub(super) highlights_all: bool,
    pub(super) start: String,
    pub(super) stop: String,
    pub(super) delimiter: String,
}

impl Options {
    pub fn parse(text: &str) -> Result<Options> {
        let mut options = Options {
            min_words: 15,
            max_words: 35,
            short_word: 3,
            max_fragments: 0,
            highlights_all: false,
            start: "<b>".to_owned(),
            stop: "</b>".to_owned(),
            delimiter: " ... ".to_owned(),
        };
        let pairs = pairs(text).ok_or_else(|| err!(SYNTAX_ERROR, "invalid parameter list format: \"{text}\""))?;
        for (name, value) in pairs {
            match name.to_ascii_lowercase().as_str() {
                "minwords" => options.min_words = parse_integer(&value, oid::INT4)?,
                "maxwords" => options.max_words = parse_integer(&value, oid::INT4)?,
                "shortword" => options.short_word = parse_integer(&value, oid::INT4)?,
                "maxfragments" => options.max_fragments = parse_integer(&value, oid::INT4)?,
                "highlightall" => {
                    let words = ["1", "on", "true", "t", "y", "yes"];
                    options.highlights_all = words.iter().any(|word| word.eq_ignore_ascii_case(&value));
                }
                "startsel" => options.start = value,
                "stopsel" => options.stop = value,
                "fragmentdelimiter" => options.delimiter = value,
                _ => bail!(INVALID_PARAMETER_VALUE, "unrecognized headline parameter: \"{name}\""),
            }
        }
        options.check().map(|()| options)
    }

    fn check(&self) -> Result<()> {
        for (is_wrong, rule) in [
            (self.min_words >= self.max_words, "MinWords must be less than MaxWords"),
            (self.min_words <= 0, "MinWords must be positive"),
            (self.short_word < 0, "ShortWord must be >= 0"),
            (self.max_fragments < 0, "MaxFragments must be >= 0"),
        ] {
            if is_wrong && !self.highlights_all {
                bail!(INVALID_PARAMETER_VALUE, "{rule}");
            }
        }
        for (name, value) in
            [("StartSel", &self.start), ("StopSel", &self.stop), ("FragmentDelimiter", &self.delimiter)]
        {
            if value.len() > i16::MAX as usize {
                bail!(INVALID_PARAMETER_VALUE, "value for \"{name}\" is too long");
            }
        }
        Ok(())
    }
}

fn pairs(mut text: &str) -> Option<Vec<(String, String)>> {
    let is_separator = |c| is_space(c) || c == ',';
    let mut pairs = Vec::new();
    loop {
        text = text.trim_start_matches(is_separator);
        let (name, rest) = match text.strip_prefix('"') {
            _ if text.is_empty() => return Some(pairs),
            Some(rest) => quoted(rest, '"')?,
            None => bare(text, |c| is_space(c) || c == '=')?,
        };
        let rest = rest.trim_start_matches(is_space).strip_prefix('=')?.trim_start_matches(is_space);
        let (value, rest) = match rest.strip_prefix('\'').or(rest.strip_prefix("E'")) {
            Some(rest) => quoted(rest, '\'')?,
            None if let Some(rest) = rest.strip_prefix('"') => quoted(rest, '"')?,
            None => bare(rest, is_separator)?,
        };
        pairs.push((name, value));
        text = rest;
    }
}

/// At least one character, and the text after it.
fn bare(text: &str, is_end: impl Fn(char) -> bool) -> Option<(String, &str)> {
    let end = text.char_indices().skip(1).find(|(_, c)| is_end(*c)).map_or(text.len(), |(index, _)| index);
    (end > 0).then(|| (text[..end].to_owned(), &text[end..]))
}

/// A doubled quote stands for one, as does a doubled backslash between single quotes.
fn quoted(text: &str, quote: char) -> Option<(String, &str)> {
    let (mut chars, mut content) = (text.chars(), String::new());
    loop {
        let c = chars.next()?;
        if (c == quote || c == '\\' && quote == '\'') && chars.as_str().starts_with(c) {
            chars.next();
        } else if c == quote {
            return Some((content, chars.as_str()));
        }
        content.push(c);
    }
}
