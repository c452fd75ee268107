//! The default parser, which cuts text into words, numbers, addresses, markup and blanks.
//!
//! A hyphenated word and a URL are each given whole, and then again in parts.

mod addresses;
mod markup;

use unicode_properties::{GeneralCategory, UnicodeGeneralCategory};

use self::addresses::{Address, PathState};
use self::markup::Tag;

/// Numbered as `ts_token_type` numbers them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    AsciiWord = 1,
    Word,
    MixedWord,
    Email,
    Url,
    Host,
    Scientific,
    Version,
    MixedPart,
    Part,
    AsciiPart,
    Blank,
    Tag,
    Protocol,
    MixedCompound,
    AsciiCompound,
    Compound,
    UrlPath,
    File,
    Decimal,
    Signed,
    Unsigned,
    Entity,
}

/// Each with its alias and description.
pub const KINDS: [(Kind, &str, &str); 23] = [
    (Kind::AsciiWord, "asciiword", "Word, all ASCII"),
    (Kind::Word, "word", "Word, all letters"),
    (Kind::MixedWord, "numword", "Word, letters and digits"),
    (Kind::Email, "email", "Email address"),
    (Kind::Url, "url", "URL"),
    (Kind::Host, "host", "Host"),
    (Kind::Scientific, "sfloat", "Scientific notation"),
    (Kind::Version, "version", "Version number"),
    (Kind::MixedPart, "hword_numpart", "Hyphenated word part, letters and digits"),
    (Kind::Part, "hword_part", "Hyphenated word part, all letters"),
    (Kind::AsciiPart, "hword_asciipart", "Hyphenated word part, all ASCII"),
    (Kind::Blank, "blank", "Space symbols"),
    (Kind::Tag, "tag", "XML tag"),
    (Kind::Protocol, "protocol", "Protocol head"),
    (Kind::MixedCompound, "numhword", "Hyphenated word, letters and digits"),
    (Kind::AsciiCompound, "asciihword", "Hyphenated word, all ASCII"),
    (Kind::Compound, "hword", "Hyphenated word, all letters"),
    (Kind::UrlPath, "url_path", "URL path"),
    (Kind::File, "file", "File or path name"),
    (Kind::Decimal, "float", "Decimal notation"),
    (Kind::Signed, "int", "Signed integer"),
    (Kind::Unsigned, "uint", "Unsigned integer"),
    (Kind::Entity, "entity", "XML entity"),
];

#[derive(Clone, Copy, Debug)]
pub(crate) struct Token<'a> {
    pub kind: Kind,
    pub text: &'a str,
}

/// A token's kind, and the text after it. Every recogniser here returns what it leaves.
type Found<'a> = (Kind, &'a str);

pub(crate) struct Tokens<'a> {
    rest: &'a str,
    /// The parts of a URL that are still to come, last first.
    queued: Vec<Token<'a>>,
    is_in_compound: bool,
    /// Inside `<script>` or `<style>`, all but tags is blank.
    is_in_code: bool,
    /// No address begins while more than this many bytes are left. Looking again would take quadratic time.
    address_limit: usize,
}

impl<'a> Iterator for Tokens<'a> {
    type Item = Token<'a>;

    fn next(&mut self) -> Option<Token<'a>> {
        if let Some(token) = self.queued.pop() {
            return Some(token);
        }
        let start = self.rest;
        let part = self.is_in_compound.then(|| compound_part(start)).flatten();
        self.is_in_compound = part.is_some();
        let found = part.or_else(|| self.recognise(start));
        self.rest = found.map_or("", |found| found.1);
        let (kind, rest) = found?;
        if matches!(kind, Kind::AsciiCompound | Kind::Compound | Kind::MixedCompound) {
            (self.rest, self.is_in_compound) = (start, true);
        }
        Some(Token { kind, text: before(start, rest) })
    }
}

impl<'a> Tokens<'a> {
    pub fn new(text: &'a str) -> Tokens<'a> {
        Tokens { rest: text, queued: Vec::new(), is_in_compound: false, is_in_code: false, address_limit: usize::MAX }
    }

    fn recognise(&mut self, text: &'a str) -> Option<Found<'a>> {
        let first = text.chars().next()?;
        let after = &text[first.len_utf8()..];
        let file = |state| addresses::path(after, state).map(|rest| (Kind::File, rest));
        let found = match first {
            '<' => match markup::tag(after, &mut self.is_in_code) {
                Tag::Ends(rest) => Some((Kind::Tag, rest)),
                Tag::Absent => None,
                Tag::CutOff => return None,
            },
            _ if self.is_in_code => None,
            _ if is_alphanumeric(first) => self.address(text).or_else(|| Some(word_or_number(text))),
            '-' | '+' => signed(after),
            '&' => markup::entity(after).map(|rest| (Kind::Entity, rest)),
            '~' => file(PathState::Tilde),
            '/' => file(PathState::Slash),
            '.' => file(PathState::LeadingDot),
            _ => None,
        };
        let is_blank = |c| c != '<' && (self.is_in_code || !is_alphanumeric(c) && !"-+&/".contains(c));
        found.or_else(|| Some((Kind::Blank, after.trim_start_matches(is_blank))))
    }

    fn address(&mut self, text: &'a str) -> Option<Found<'a>> {
        if text.len() > self.address_limit {
            return None;
        }
        match addresses::address(text) {
            Address::Email(rest) => Some((Kind::Email, rest)),
            Address::Host(rest) => Some((Kind::Host, rest)),
            Address::Url { path, rest } => {
                self.queued.push(Token { kind: Kind::UrlPath, text: before(path, rest) });
                self.queued.push(Token { kind: Kind::Host, text: before(text, path) });
                Some((Kind::Url, rest))
            }
            Address::NoneBefore(rest) => {
                self.address_limit = rest.len();
                None
            }
        }
    }
}

/// The start of a text, up to one of its suffixes.
fn before<'a>(text: &'a str, rest: &str) -> &'a str {
    &text[..text.len() - rest.len()]
}

fn word_or_number(text: &str) -> Found<'_> {
    let file = |rest, mark, state| Some((Kind::File, addresses::path(str::strip_prefix(rest, mark)?, state)?));
    if let Some(rest) = digits(text) {
        match (fraction(rest), exponent(fraction(rest).unwrap_or(rest))) {
            (_, Some(rest)) => return (Kind::Scientific, rest),
            (Some(rest), _) => {
                let end = std::iter::successors(fraction(rest), |rest| fraction(rest)).last();
                return end.map_or((Kind::Decimal, rest), |rest| (Kind::Version, rest));
            }
            _ if !rest.starts_with(is_in_word) => {
                return file(rest, '/', PathState::Slash).unwrap_or((Kind::Unsigned, rest));
            }
            _ => {}
        }
    }
    let rest = text.trim_start_matches(is_in_word);
    if let Some(rest) = std::iter::successors(hyphenated(rest), |rest| hyphenated(rest)).last() {
        return (by_letters(before(text, rest), [Kind::AsciiCompound, Kind::Compound, Kind::MixedCompound]), rest);
    }
    let kind = by_letters(before(text, rest), [Kind::AsciiWord, Kind::Word, Kind::MixedWord]);
    let longer = match kind {
        Kind::Word => None,
        Kind::AsciiWord if let Some(rest) = rest.strip_prefix("://") => Some((Kind::Protocol, rest)),
        Kind::MixedWord if let Some(rest) = addresses::mail_domain(rest) => Some((Kind::Email, rest)),
        _ => file(rest, '/', PathState::Slash).or_else(|| file(rest, '.', PathState::Extension)),
    };
    longer.unwrap_or((kind, rest))
}

/// Chooses among the kinds for ASCII letters, for any letters, and for letters with digits.
fn by_letters(word: &str, [ascii, letters, mixed]: [Kind; 3]) -> Kind {
    match word.contains(|c: char| c.is_ascii_digit()) {
        true => mixed,
        false if word.is_ascii() => ascii,
        false => letters,
    }
}

/// A word that can be part of a hyphenated one, which a number cannot.
fn part(text: &str) -> Option<&str> {
    let is_word = digits(text).map_or_else(|| text.starts_with(is_alphanumeric), |rest| rest.starts_with(is_in_word));
    is_word.then(|| text.trim_start_matches(is_in_word))
}

fn hyphenated(text: &str) -> Option<&str> {
    part(text.strip_prefix('-')?)
}

fn compound_part(text: &str) -> Option<Found<'_>> {
    match text.strip_prefix('-') {
        Some(rest) => rest.starts_with(is_in_word).then_some((Kind::Blank, rest)),
        None => part(text)
            .map(|rest| (by_letters(before(text, rest), [Kind::AsciiPart, Kind::Part, Kind::MixedPart]), rest)),
    }
}

/// What follows a sign. A version number has none, so before one it is a blank.
fn signed(text: &str) -> Option<Found<'_>> {
    let whole = digits(text)?;
    let (kind, rest) = fraction(whole).map_or((Kind::Signed, whole), |rest| (Kind::Decimal, rest));
    Some(match exponent(rest) {
        Some(rest) => (Kind::Scientific, rest),
        None if fraction(rest).is_some() => (Kind::Blank, text),
        None => (kind, rest),
    })
}

fn one_or_more(text: &str, test: impl Fn(char) -> bool) -> Option<&str> {
    Some(text.trim_start_matches(test)).filter(|rest| rest.len() < text.len())
}

fn digits(text: &str) -> Option<&str> {
    one_or_more(text, |c| c.is_ascii_digit())
}

fn fraction(text: &str) -> Option<&str> {
    digits(text.strip_prefix('.')?)
}

fn exponent(text: &str) -> Option<&str> {
    let rest = text.strip_prefix(['e', 'E'])?;
    digits(rest.strip_prefix(['+', '-']).unwrap_or(rest))
}

/// As `C.UTF-8` has it, where the digits of other scripts are letters.
pub(super) fn is_alphanumeric(c: char) -> bool {
    match c.is_ascii() {
        true => c.is_ascii_alphanumeric(),
        false => c.is_alphabetic() || c.general_category() == GeneralCategory::DecimalNumber,
    }
}

/// Marks and invisible characters continue a word, though they cannot begin one.
fn is_in_word(c: char) -> bool {
    use GeneralCategory::{EnclosingMark, Format, NonspacingMark};
    const SPACING_MARKS: [char; 5] = ['\u{f3e}', '\u{f3f}', '\u{1b44}', '\u{1baa}', '\u{a953}'];
    let is_mark =
        || matches!(c.general_category(), NonspacingMark | EnclosingMark | Format) || SPACING_MARKS.contains(&c);
    is_alphanumeric(c) || !c.is_ascii() && is_mark()
}

/// Spaces that do not break are left out.
fn is_space(c: char) -> bool {
    c.is_whitespace() && !matches!(c, '\u{85}' | '\u{a0}' | '\u{2007}' | '\u{202f}')
}
