//! `pg_trgm`: texts as the sets of three successive characters in their words.
//!
//! A word is in lower case, with two spaces before it and one after.

use foldhash::HashMap;

use super::checksum;
use super::tokens::is_alphanumeric;
use crate::value::lower_char;
use crate::{Env, Result};

pub const EXTENSION: &str = "pg_trgm";

/// Three ASCII characters, or part of the checksum of any others. They order as signed bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Trigram([i8; 3]);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    /// The share of their trigrams that two texts have in common.
    Whole,
    /// That of the first with the best stretch of the second.
    Word,
    /// That of the first with the best run of whole words in the second.
    StrictWord,
}

impl Trigram {
    fn new(chars: [char; 3]) -> Trigram {
        if chars.iter().all(char::is_ascii) {
            return Trigram(chars.map(|c| c as i8));
        }
        let [a, b, c, _] = checksum(String::from_iter(chars).as_bytes()).to_le_bytes();
        Trigram([a, b, c].map(u8::cast_signed))
    }

    pub fn bytes(self) -> [u8; 3] {
        self.0.map(i8::cast_unsigned)
    }

    pub(crate) fn text(self) -> String {
        match self.bytes() {
            bytes if bytes.iter().all(|byte| byte.is_ascii_alphanumeric() || *byte == b' ') => {
                bytes.into_iter().map(char::from).collect()
            }
            bytes => format!("0x{}", hex::encode(bytes)),
        }
    }
}

/// Visits each trigram in order, and says whether it ends a word. `None` stands for characters that are not known.
fn scan(chars: impl Iterator<Item = Option<char>>, env: &dyn Env, mut visit: impl FnMut(Trigram, bool)) -> Result<()> {
    const CHARS_BETWEEN_CHECKS: usize = 4096;
    let mut window = [Some(' '); 3];
    for (c, count) in chars.chain([Some(' ')]).zip(1_usize..) {
        if count.is_multiple_of(CHARS_BETWEEN_CHECKS) {
            env.check_interrupts()?;
        }
        window = [window[1], window[2], c.map(|c| if is_alphanumeric(c) { lower_char(c) } else { ' ' })];
        if let [Some(a), Some(b), Some(c)] = window
            && (b, c) != (' ', ' ')
        {
            visit(Trigram::new([a, b, c]), c == ' ');
        }
        if window[2] == Some(' ') {
            window = [Some(' '); 3];
        }
    }
    Ok(())
}

fn distinct(chars: impl Iterator<Item = Option<char>>, env: &dyn Env) -> Result<Vec<Trigram>> {
    let mut found = Vec::new();
    scan(chars, env, |trigram, _| found.push(trigram))?;
    found.sort_unstable();
    found.dedup();
    Ok(found)
}

/// Ascending and distinct.
pub fn of_text(text: &str, env: &dyn Env) -> Result<Vec<Trigram>> {
    distinct(text.chars().map(Some), env)
}

/// Trigrams that every text has which a pattern of `LIKE` or `ILIKE` matches.
pub fn of_pattern(pattern: &str, env: &dyn Env) -> Result<Vec<Trigram>> {
    let mut chars = pattern.chars();
    let next = || {
        chars.next().map(|c| match c {
            '%' | '_' => None,
            '\\' => chars.next(),
            literal => Some(literal),
        })
    };
    distinct(std::iter::from_fn(next), env)
}

fn share(common: usize, own: usize, other: usize) -> f32 {
    if common == 0 { 0.0 } else { common as f32 / (own + other - common) as f32 }
}

impl Measure {
    pub const ALL: [Measure; 3] = [Measure::Whole, Measure::Word, Measure::StrictWord];

    /// The name of its threshold.
    pub const fn setting(self) -> &'static str {
        match self {
            Measure::Whole => "pg_trgm.similarity_threshold",
            Measure::Word => "pg_trgm.word_similarity_threshold",
            Measure::StrictWord => "pg_trgm.strict_word_similarity_threshold",
        }
    }

    pub fn threshold(self, env: &dyn Env) -> f64 {
        env.formats().search.thresholds[self as usize]
    }

    /// How many of a text's trigrams another must have to reach the threshold. More than all, if none can.
    pub fn least_in_common(self, trigrams: usize, env: &dyn Env) -> usize {
        (0..=trigrams).take_while(|&common| f64::from(share(common, trigrams, common)) < self.threshold(env)).count()
    }

    pub(crate) fn similarity(self, sought: &str, text: &str, env: &dyn Env) -> Result<f32> {
        let sought = of_text(sought, env)?;
        if self != Measure::Whole {
            return best_stretch(&sought, text, self == Measure::StrictWord, env);
        }
        let other = of_text(text, env)?;
        let common = other.iter().filter(|trigram| sought.binary_search(trigram).is_ok()).count();
        Ok(share(common, sought.len(), other.len()))
    }
}

/// Moves a window over the text. Wherever it may end, it drops as much of its start as helps most, and for good. That
/// can miss the very best stretch, as it does in PostgreSQL.
fn best_stretch(sought: &[Trigram], text: &str, is_strict: bool, env: &dyn Env) -> Result<f32> {
    let mut sequence = Vec::new();
    scan(text.chars().map(Some), env, |trigram, ends_word| {
        sequence.push((trigram, sought.binary_search(&trigram).is_ok(), ends_word));
    })?;
    let mut start = if is_strict { 0 } else { sequence.iter().take_while(|(_, is_sought, _)| !is_sought).count() };
    // Where each distinct trigram of the window last occurs, and how many of them are sought.
    let (mut latest, mut common, mut best) = (HashMap::<Trigram, usize>::default(), 0, 0.0_f32);
    for (end, &(trigram, is_sought, ends_word)) in sequence.iter().enumerate().skip(start) {
        common += usize::from(latest.insert(trigram, end).is_none() && is_sought);
        if !(if is_strict { ends_word } else { is_sought }) {
            continue;
        }
        env.check_interrupts()?;
        let (mut distinct, mut shared) = (latest.len(), common);
        let mut chosen = (share(shared, sought.len(), distinct), start, shared);
        for (dropped, &(trigram, is_sought, ends_word)) in (start..).zip(&sequence[start..end]) {
            if latest.get(&trigram) == Some(&dropped) {
                (distinct, shared) = (distinct - 1, shared - usize::from(is_sought));
            }
            let similarity = share(shared, sought.len(), distinct);
            if similarity > chosen.0 && (ends_word || !is_strict) {
                chosen = (similarity, dropped + 1, shared);
            }
        }
        if chosen.1 > start {
            latest.retain(|_, index| *index >= chosen.1);
        }
        (best, start, common) = (best.max(chosen.0), chosen.1, chosen.2);
    }
    Ok(best)
}
