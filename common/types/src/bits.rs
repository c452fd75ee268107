//! Bit strings.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Result;

/// The first bit is the highest of the first byte, and the bits after the last are zero.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Bits {
    bytes: Vec<u8>,
    length: usize,
}

impl Bits {
    /// The first `length` bits of `bytes`, followed by zeros if there are too few.
    pub fn new(mut bytes: Vec<u8>, length: usize) -> Bits {
        bytes.resize(length.div_ceil(8), 0);
        if let Some(last) = bytes.last_mut() {
            *last &= 0xff << (length.wrapping_neg() % 8);
        }
        Bits { bytes, length }
    }

    /// Binary digits, with or without a `b` before them, or `x` and hexadecimal digits.
    pub(crate) fn parse(text: &str) -> Result<Bits> {
        let (digits, width, base) = match text.strip_prefix(['x', 'X']) {
            Some(digits) => (digits, 4, "hexadecimal"),
            None => (text.strip_prefix(['b', 'B']).unwrap_or(text), 1, "binary"),
        };
        if let Some(bad) = digits.chars().find(|c| !c.is_digit(1 << width)) {
            bail!(INVALID_TEXT_REPRESENTATION, "\"{bad}\" is not a valid {base} digit");
        }
        let values = digits.chars().filter_map(|c| c.to_digit(1 << width));
        Ok(values.flat_map(|value| (0..width).rev().map(move |bit| value >> bit & 1 == 1)).collect())
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn length(&self) -> usize {
        self.length
    }

    /// Applies the bitwise operation with this name to two strings of one length.
    pub(crate) fn combine(&self, other: &Bits, name: &str, operation: impl Fn(u8, u8) -> u8) -> Result<Bits> {
        if self.length != other.length {
            bail!(STRING_DATA_LENGTH_MISMATCH, "cannot {name} bit strings of different sizes");
        }
        Ok(Bits::new(self.bytes.iter().zip(&other.bytes).map(|(&a, &b)| operation(a, b)).collect(), self.length))
    }

    pub fn iter(&self) -> impl Iterator<Item = bool> {
        (0..self.length).map(|index| self.bytes[index / 8] & 0x80 >> (index % 8) != 0)
    }
}

impl FromIterator<bool> for Bits {
    fn from_iter<I: IntoIterator<Item = bool>>(bits: I) -> Bits {
        let mut result = Bits::default();
        for bit in bits {
            result.bytes.resize(result.length / 8 + 1, 0);
            result.bytes[result.length / 8] |= u8::from(bit) << (7 - result.length % 8);
            result.length += 1;
        }
        result
    }
}

impl fmt::Display for Bits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.iter().try_for_each(|bit| f.write_str(if bit { "1" } else { "0" }))
    }
}
