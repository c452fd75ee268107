//! The Snowball stemmers as PostgreSQL 18 has them.
//!
//! Its copy lies between two releases of Snowball, and no crate has that one. `rust-stemmers` is older and
//! `waken_snowball` newer, and they agree with it for most languages. For the others, the nearer one is corrected here.

use rust_stemmers::{Algorithm as Older, Stemmer};
use waken_snowball::Algorithm as Newer;

/// The word is in lower case.
pub(super) fn stem(language: &str, word: &str) -> String {
    match language {
        "dutch" => newer(Newer::DutchPorter, word),
        "english" => english(word),
        // Only the newer knows diaereses and elisions, and only the older lacks the later exceptions.
        "french" if !word.contains(['ë', 'ï', '\'']) => older(Older::French, word),
        "german" => german(word),
        "norwegian" => older(Older::Norwegian, word),
        "spanish" => older(Older::Spanish, word),
        "swedish" => swedish(word),
        "turkish" => newer(Newer::Turkish, word.split('\'').find(|part| !part.is_empty()).unwrap_or(word)),
        _ => newer(Newer::from_str(language).expect("Snowball has every language that is listed"), word),
    }
}

fn older(algorithm: Older, word: &str) -> String {
    Stemmer::create(algorithm).stem(word).into_owned()
}

fn newer(algorithm: Newer, word: &str) -> String {
    waken_snowball::stem(algorithm, word).into_owned()
}

/// A double letter stays after a lone a, e or o, so that "added" is "add" and not "ad".
fn english(word: &str) -> String {
    let stem = older(Older::English, word);
    match (stem.as_bytes(), word.trim_start_matches('\'').as_bytes()) {
        ([b'a' | b'e' | b'o', last], [_, _, third, b'e' | b'i', ..]) if last == third => {
            format!("{stem}{}", char::from(*last))
        }
        _ => stem,
    }
}

/// The newer stemmer also removes "et". It treats "ek" alike in every other way, so that stands in for it.
fn german(word: &str) -> String {
    const INFLECTIONS: [&str; 10] = ["", "e", "em", "en", "er", "erin", "erinnen", "ern", "es", "s"];
    let Some((start, ending)) = word.rsplit_once("et").filter(|(_, ending)| INFLECTIONS.contains(ending)) else {
        return newer(Newer::German, word);
    };
    let stem = newer(Newer::German, &format!("{start}ek{ending}"));
    stem.rsplit_once('k').map_or_else(|| stem.clone(), |(start, ending)| format!("{start}t{ending}"))
}

/// "öst" loses its t after more letters than l, if it lies past the first syllable and the third letter.
fn swedish(word: &str) -> String {
    let mut stem = older(Older::Swedish, word);
    let is_vowel = |c: char| "aeiouyäåö".contains(c);
    let has_syllable = |start: &str| start.trim_start_matches(|c| !is_vowel(c)).contains(|c| !is_vowel(c));
    let is_derived = |ending: &str| ["lig", "ig", "els"].iter().any(|suffix| ending.starts_with(suffix));
    if let Some(start) = stem.strip_suffix("öst")
        && start.ends_with(['i', 'k', 'l', 'n', 'p', 'r', 't', 'u', 'v'])
        && start.chars().count() >= 3
        && has_syllable(start)
        && !word.strip_prefix(&stem).is_some_and(is_derived)
    {
        stem.pop();
    }
    stem
}
