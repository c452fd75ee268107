//! pgvector's `vector` and `halfvec`: lists of finite floats.
//!
//! In memory both hold `f32`. Those of a `halfvec` are rounded to what half of that can keep.

use std::sync::Arc;

use half::f16;
use serde::{Deserialize, Serialize};

use crate::io::number::{parse_float, write_float};
use crate::io::trim;
use crate::{Error, Oid, Result, Value, oid};

pub const EXTENSION: &str = "vector";
pub const MAX_DIMENSIONS: usize = 16_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Metric {
    Euclidean,
    /// Negated, so that less is nearer.
    InnerProduct,
    Cosine,
    Manhattan,
    /// Between strings of bits.
    Hamming,
}

impl Metric {
    pub const ALL: [Metric; 5] = [Self::Euclidean, Self::InnerProduct, Self::Cosine, Self::Manhattan, Self::Hamming];

    pub fn operator(self) -> &'static str {
        ["<->", "<#>", "<=>", "<+>", "<~>"][self as usize]
    }

    /// That of an operator class, such as `vector_l2_ops`.
    pub fn of_class(class: &str) -> Option<Metric> {
        let word = |metric: &Metric| ["l2", "ip", "cosine", "l1", "hamming"][*metric as usize];
        Metric::ALL.into_iter().find(|metric| class.split('_').nth(1) == Some(word(metric)))
    }

    pub fn distance(self, a: &[f32], b: &[f32]) -> f64 {
        let dot = |a, b| f64::from(tarn_simd::dot(a, b));
        match self {
            Metric::Euclidean => f64::from(tarn_simd::squared_distance(a, b)).sqrt(),
            Metric::InnerProduct => -dot(a, b),
            Metric::Cosine => 1.0 - (dot(a, b) / (dot(a, a) * dot(b, b)).sqrt()).clamp(-1.0, 1.0),
            Metric::Manhattan | Metric::Hamming => tarn_simd::manhattan_distance(a, b).into(),
        }
    }
}

fn type_name(ty: Oid) -> &'static str {
    if ty == oid::HALFVEC { "halfvec" } else { "vector" }
}

pub(crate) fn check_dimensions(count: usize, ty: Oid) -> Result<()> {
    match count {
        0 => bail!(DATA_EXCEPTION, "{} must have at least 1 dimension", type_name(ty)),
        1..=MAX_DIMENSIONS => Ok(()),
        _ => bail!(PROGRAM_LIMIT_EXCEEDED, "{} cannot have more than {MAX_DIMENSIONS} dimensions", type_name(ty)),
    }
}

pub(crate) fn round(element: f32, ty: Oid) -> f32 {
    if ty == oid::HALFVEC { f16::from_f32(element).to_f32() } else { element }
}

pub(crate) fn new(mut elements: Vec<f32>, ty: Oid) -> Result<Value> {
    check_dimensions(elements.len(), ty)?;
    for element in &mut elements {
        match round(*element, ty) {
            rounded if rounded.is_finite() => *element = rounded,
            _ if element.is_nan() => bail!(DATA_EXCEPTION, "NaN not allowed in {}", type_name(ty)),
            _ if element.is_infinite() => bail!(DATA_EXCEPTION, "infinite value not allowed in {}", type_name(ty)),
            _ => bail!(NUMERIC_VALUE_OUT_OF_RANGE, "\"{element}\" is out of range for type halfvec"),
        }
    }
    Ok(if ty == oid::HALFVEC { Value::HalfVector(elements.into()) } else { Value::Vector(elements.into()) })
}

pub(crate) fn parse(text: &str, ty: Oid) -> Result<Value> {
    let malformed = || Error::syntax(type_name(ty), text);
    let inside = trim(text).strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
    let inside =
        inside.ok_or_else(|| malformed().detail("Vector contents must start with \"[\" and end with \"]\"."))?;
    let element = |word| match trim(word).parse::<f32>() {
        Ok(huge) if huge.is_infinite() => parse_float(word, type_name(ty)),
        parsed => parsed.map_err(|_| malformed()),
    };
    let words = inside.split(',').take(if trim(inside).is_empty() { 0 } else { MAX_DIMENSIONS + 1 });
    new(words.map(element).collect::<Result<_>>()?, ty)
}

pub(crate) fn write(elements: &[f32], out: &mut String) {
    for (position, element) in elements.iter().enumerate() {
        out.push(if position == 0 { '[' } else { ',' });
        write_float(*element, 1, out);
    }
    out.push(']');
}

/// The protocol's binary form: the count, two bytes of zero, and the elements.
pub(crate) fn receive(bytes: &[u8], ty: Oid) -> Result<Value> {
    let width = if ty == oid::HALFVEC { 2 } else { 4 };
    let elements = match bytes {
        [high, low, 0, 0, rest @ ..] if rest.len() == width * usize::from(u16::from_be_bytes([*high, *low])) => rest,
        _ => bail!(INVALID_BINARY_REPRESENTATION, "incorrect binary data format for type {}", type_name(ty)),
    };
    match ty {
        oid::HALFVEC => new(elements.as_chunks().0.iter().map(|half| f16::from_be_bytes(*half).into()).collect(), ty),
        _ => new(elements.as_chunks().0.iter().copied().map(f32::from_be_bytes).collect(), ty),
    }
}

pub(crate) fn send(value: &Value, out: &mut Vec<u8>) {
    out.extend(((value.as_vector().len() as u32) << 16).to_be_bytes());
    match value {
        Value::HalfVector(elements) => out.extend(elements.iter().flat_map(|half| f16::from_f32(*half).to_be_bytes())),
        _ => out.extend(value.as_vector().iter().flat_map(|element| element.to_be_bytes())),
    }
}

/// A cell is the elements alone, little-endian.
pub(crate) fn encode(value: &Value, out: &mut Vec<u8>) {
    match value {
        Value::HalfVector(elements) => out.extend(elements.iter().flat_map(|half| f16::from_f32(*half).to_le_bytes())),
        _ => out.extend(value.as_vector().iter().flat_map(|element| element.to_le_bytes())),
    }
}

pub(crate) fn decode(cell: &[u8], ty: Oid) -> Option<Value> {
    fn elements<const N: usize>(cell: &[u8], read: impl Fn([u8; N]) -> f32) -> Option<Arc<[f32]>> {
        (!cell.is_empty() && cell.len().is_multiple_of(N))
            .then(|| cell.as_chunks().0.iter().copied().map(read).collect())
    }
    match ty {
        oid::HALFVEC => elements(cell, |half| f16::from_le_bytes(half).into()).map(Value::HalfVector),
        _ => elements(cell, f32::from_le_bytes).map(Value::Vector),
    }
}
