//! `tsvector`: distinct lexemes in byte order, each with its ascending positions or with none.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{MAX_LEXEME_BYTES, MAX_TOTAL_BYTES, Term, take, take_lexeme, write_quoted};
use crate::Result;

pub(super) const MAX_POSITIONS: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Weight {
    D,
    C,
    B,
    A,
}

impl Weight {
    pub const ALL: [Weight; 4] = [Weight::D, Weight::C, Weight::B, Weight::A];

    pub fn from_letter(letter: char) -> Option<Weight> {
        Weight::ALL.into_iter().find(|weight| weight.letter().eq_ignore_ascii_case(&letter))
    }

    pub fn letter(self) -> char {
        ['D', 'C', 'B', 'A'][self as usize]
    }

    /// Its place in a set of weights.
    pub fn bit(self) -> u8 {
        1 << self as u8
    }
}

/// A word's number in its document, under two bits of weight.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Position(u16);

impl Position {
    /// All later words are here too.
    pub const LAST: u16 = (1 << 14) - 1;

    pub fn new(place: usize, weight: Weight) -> Position {
        Position((weight as u16) << 14 | place.min(Position::LAST.into()) as u16)
    }

    pub fn place(self) -> u16 {
        self.0 & Position::LAST
    }

    pub fn weight(self) -> Weight {
        Weight::ALL[usize::from(self.0 >> 14)]
    }
}

/// Flat, because a scan decodes one for each row.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TsVector {
    text: String,
    positions: Vec<Position>,
    /// Where each lexeme's share of those two ends.
    ends: Vec<(u32, u32)>,
}

/// Lexemes on their way into a vector. Their positions may repeat and be in any order.
pub(crate) type Lexemes = BTreeMap<String, Vec<Position>>;

impl TsVector {
    /// Of equal positions the heaviest is kept, and of too many the first.
    pub(crate) fn new(lexemes: Lexemes) -> Result<TsVector> {
        let mut vector = TsVector::default();
        for (lexeme, mut positions) in lexemes {
            check_lexeme(&lexeme)?;
            positions.sort_by_key(|position| (position.place(), std::cmp::Reverse(position.weight())));
            positions.dedup_by_key(|position| position.place());
            vector.push(&lexeme, positions.into_iter().take(MAX_POSITIONS));
        }
        match vector.data_bytes() {
            ..=MAX_TOTAL_BYTES => Ok(vector),
            bytes => bail!(
                PROGRAM_LIMIT_EXCEEDED,
                "string is too long for tsvector ({bytes} bytes, max {MAX_TOTAL_BYTES} bytes)"
            ),
        }
    }

    fn push(&mut self, lexeme: &str, positions: impl IntoIterator<Item = Position>) {
        self.text.push_str(lexeme);
        self.positions.extend(positions);
        self.ends.push((self.text.len() as u32, self.positions.len() as u32));
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    pub(super) fn entry(&self, index: usize) -> (&str, &[Position]) {
        let (start, end) = (index.checked_sub(1).map_or((0, 0), |before| self.ends[before]), self.ends[index]);
        (&self.text[start.0 as usize..end.0 as usize], &self.positions[start.1 as usize..end.1 as usize])
    }

    pub fn entries(&self) -> impl Iterator<Item = (&str, &[Position])> {
        (0..self.len()).map(|index| self.entry(index))
    }

    /// The entries whose lexemes fit a term, whatever their weights.
    pub(super) fn find(&self, term: &Term) -> Range<usize> {
        let (mut low, mut high) = (0, self.len());
        while low < high {
            let middle = low.midpoint(high);
            (low, high) = if self.entry(middle).0 < term.text.as_str() { (middle + 1, high) } else { (low, middle) };
        }
        low..low + (low..self.len()).take_while(|index| term.fits(self.entry(*index).0)).count()
    }

    /// Keeps the lexemes for which `change` gives positions, which are some of those that it got.
    pub(crate) fn filter_map(&self, change: impl Fn(&str, &[Position]) -> Option<Vec<Position>>) -> TsVector {
        let mut changed = TsVector::default();
        for (lexeme, positions) in self.entries() {
            if let Some(positions) = change(lexeme, positions) {
                changed.push(lexeme, positions);
            }
        }
        changed
    }

    /// The other's words follow this one's last.
    pub(crate) fn concat(&self, other: &TsVector) -> Result<TsVector> {
        let shift = self.positions.iter().map(|position| usize::from(position.place())).max().unwrap_or(0);
        let mut lexemes: Lexemes = self.entries().map(|(lexeme, own)| (lexeme.to_owned(), own.to_vec())).collect();
        for (lexeme, positions) in other.entries() {
            let joined = lexemes.entry(lexeme.to_owned()).or_default();
            for position in positions {
                if joined.last().is_none_or(|last| last.place() < Position::LAST) {
                    joined.push(Position::new(usize::from(position.place()) + shift, position.weight()));
                }
            }
        }
        TsVector::new(lexemes)
    }

    /// What the lexemes and positions take in PostgreSQL, where the limit and the order depend on it.
    fn data_bytes(&self) -> usize {
        self.entries().fold(0, |bytes, (lexeme, positions)| match positions.len() {
            0 => bytes + lexeme.len(),
            count => (bytes + lexeme.len()).next_multiple_of(2) + 2 + 2 * count,
        })
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        size_of::<TsVector>() + self.text.len() + 2 * self.positions.len() + 8 * self.len()
    }

    /// Bytes that order as the vectors do: by size, and only then by content.
    pub(crate) fn sort_key(&self) -> Vec<u8> {
        let sizes = [4 * self.len() + self.data_bytes(), self.len()];
        let mut key: Vec<u8> = sizes.into_iter().flat_map(|size| (size as u32).to_be_bytes()).collect();
        for (lexeme, positions) in self.entries() {
            key.push(positions.is_empty().into());
            key.extend(lexeme.bytes().chain([0]));
            let numbers = positions.iter().map(|position| position.0.rotate_left(2));
            key.extend([positions.len() as u16].into_iter().chain(numbers).flat_map(|number| (!number).to_be_bytes()));
        }
        key
    }

    pub(crate) fn write(&self, out: &mut String) {
        for (index, (lexeme, positions)) in self.entries().enumerate() {
            out.extend((index > 0).then_some(' '));
            write_quoted(lexeme, out);
            for (index, position) in positions.iter().enumerate() {
                out.push(if index == 0 { ':' } else { ',' });
                out.push_str(itoa::Buffer::new().format(position.place()));
                out.extend((position.weight() != Weight::D).then(|| position.weight().letter()));
            }
        }
    }

    /// The protocol's binary form, which is also the stored one.
    pub(crate) fn write_binary(&self, out: &mut Vec<u8>) {
        out.extend((self.len() as u32).to_be_bytes());
        for (lexeme, positions) in self.entries() {
            out.extend(lexeme.bytes().chain([0]));
            out.extend((positions.len() as u16).to_be_bytes());
            out.extend(positions.iter().flat_map(|position| position.0.to_be_bytes()));
        }
    }

    /// A client may send the lexemes in any order.
    pub(crate) fn from_binary(mut bytes: &[u8]) -> Option<TsVector> {
        let mut vector = TsVector::default();
        for _ in 0..u32::from_be_bytes(take(&mut bytes)?) {
            let lexeme = take_lexeme(&mut bytes)?;
            let count = usize::from(u16::from_be_bytes(take(&mut bytes)?));
            let pairs = bytes.split_off(..2 * count)?.as_chunks().0;
            let positions = pairs.iter().map(|pair| Position(u16::from_be_bytes(*pair)));
            let ascends = [0].into_iter().chain(positions.clone().map(Position::place)).is_sorted_by(|a, b| a < b);
            if count > MAX_POSITIONS || !ascends || vector.text.len() + vector.positions.len() > MAX_TOTAL_BYTES {
                return None;
            }
            vector.push(lexeme, positions);
        }
        if !bytes.is_empty() {
            return None;
        }
        if vector.entries().is_sorted_by(|a, b| a.0 < b.0) {
            return (vector.data_bytes() <= MAX_TOTAL_BYTES).then_some(vector);
        }
        let mut lexemes = Lexemes::new();
        vector.entries().for_each(|(lexeme, own)| lexemes.entry(lexeme.to_owned()).or_default().extend(own));
        TsVector::new(lexemes).ok()
    }
}

fn check_lexeme(lexeme: &str) -> Result<()> {
    if lexeme.len() > MAX_LEXEME_BYTES {
        bail!(PROGRAM_LIMIT_EXCEEDED, "word is too long ({} bytes, max {MAX_LEXEME_BYTES} bytes)", lexeme.len());
    }
    Ok(())
}
