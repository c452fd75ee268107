//! The built-in configurations and dictionaries: `simple`, and one of each for every language.

use std::sync::LazyLock;

use foldhash::HashSet;

use super::stem::stem;
use super::tokens::Kind;
use crate::value::lower_char;
use crate::{Oid, Result};

/// Stored expressions hold oids, which follow from this order.
#[rustfmt::skip]
const LANGUAGES: [&str; 29] = [
    "arabic", "armenian", "basque", "catalan", "danish", "dutch", "english", "estonian", "finnish", "french", "german",
    "greek", "hindi", "hungarian", "indonesian", "irish", "italian", "lithuanian", "nepali", "norwegian", "portuguese",
    "romanian", "russian", "serbian", "spanish", "swedish", "tamil", "turkish", "yiddish",
];
const ENGLISH: usize = 6;
const SIMPLE_CONFIGURATION: Oid = 3748;
const SIMPLE_DICTIONARY: Oid = 3765;
/// From here on, each language has a dictionary and then a configuration.
const FIRST_LANGUAGE: Oid = 13270;
const MAX_STEMMED_BYTES: usize = 1000;

static STOP_WORDS: LazyLock<Vec<HashSet<&str>>> = LazyLock::new(|| {
    let lines = || include_str!("stop_words.txt").lines().filter_map(|line| line.split_once(' '));
    let words =
        |language: &&str| lines().filter(|line| line.0 == *language).flat_map(|line| line.1.split(' ')).collect();
    LANGUAGES.iter().map(words).collect()
});

/// Says which dictionary reads each kind of token. It holds the number of its language.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Configuration(Option<usize>);

/// Turns a word into a lexeme. It holds the number of its language.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dictionary(Option<usize>);

impl Configuration {
    pub(super) const ENGLISH: Configuration = Configuration(Some(ENGLISH));

    pub fn all() -> impl Iterator<Item = Configuration> {
        Dictionary::all().map(|dictionary| Configuration(dictionary.0))
    }

    pub fn find(oid: Oid) -> Result<Configuration> {
        let found = Configuration::all().find(|known| known.oid() == oid);
        found.ok_or_else(|| err!(UNDEFINED_OBJECT, "text search configuration with OID {oid} does not exist"))
    }

    pub fn named(name: &str) -> Option<Configuration> {
        Configuration::all().find(|known| known.name() == name)
    }

    /// From a name as SQL would write it, with or without its schema.
    pub(crate) fn from_setting(setting: &str) -> Option<Configuration> {
        let unquoted = |part: &str| match part.trim().strip_prefix('"').and_then(|part| part.strip_suffix('"')) {
            Some(quoted) => quoted.to_owned(),
            None => part.trim().to_ascii_lowercase(),
        };
        let (schema, name) = setting.split_once('.').unwrap_or(("pg_catalog", setting));
        Configuration::named(&unquoted(name)).filter(|_| unquoted(schema) == "pg_catalog")
    }

    pub fn oid(self) -> Oid {
        self.0.map_or(SIMPLE_CONFIGURATION, |_| Dictionary(self.0).oid() + 1)
    }

    pub fn name(self) -> &'static str {
        Dictionary(self.0).language().unwrap_or("simple")
    }

    /// `None` for the kinds that are not searched.
    pub fn dictionary(self, kind: Kind) -> Option<Dictionary> {
        Some(Dictionary(match kind {
            Kind::Blank | Kind::Tag | Kind::Protocol | Kind::Entity => return None,
            Kind::AsciiWord | Kind::AsciiCompound | Kind::AsciiPart if matches!(self.name(), "hindi" | "russian") => {
                Some(ENGLISH)
            }
            Kind::AsciiWord | Kind::AsciiCompound | Kind::AsciiPart | Kind::Word | Kind::Compound | Kind::Part => {
                self.0
            }
            _ => None,
        }))
    }
}

impl Dictionary {
    pub fn all() -> impl Iterator<Item = Dictionary> {
        [None].into_iter().chain((0..LANGUAGES.len()).map(Some)).map(Dictionary)
    }

    pub fn find(oid: Oid) -> Result<Dictionary> {
        let found = Dictionary::all().find(|known| known.oid() == oid);
        found.ok_or_else(|| err!(UNDEFINED_OBJECT, "text search dictionary with OID {oid} does not exist"))
    }

    pub fn named(name: &str) -> Option<Dictionary> {
        Dictionary::all().find(|known| known.name() == name)
    }

    pub fn oid(self) -> Oid {
        self.0.map_or(SIMPLE_DICTIONARY, |language| FIRST_LANGUAGE + 2 * language as Oid)
    }

    pub fn name(self) -> String {
        self.language().map_or_else(|| "simple".to_owned(), |language| format!("{language}_stem"))
    }

    pub fn language(self) -> Option<&'static str> {
        self.0.map(|language| LANGUAGES[language])
    }

    pub fn has_stop_words(self) -> bool {
        self.0.is_some_and(|language| !STOP_WORDS[language].is_empty())
    }

    /// `None` for a stop word.
    pub(crate) fn lexeme(self, word: &str) -> Option<String> {
        let lower: String = word.chars().map(lower_char).collect();
        match self.0.filter(|_| word.len() <= MAX_STEMMED_BYTES) {
            _ if word.is_empty() => None,
            None => Some(lower),
            Some(language) if STOP_WORDS[language].contains(lower.as_str()) => None,
            Some(language) => Some(stem(LANGUAGES[language], &lower)).filter(|stem| !stem.is_empty()).or(Some(lower)),
        }
    }
}
