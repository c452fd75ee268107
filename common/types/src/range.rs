//! Ranges over any ordered type. A multirange is an array of them, in order and apart from each other.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

use crate::io::number::fit_integer;
use crate::{Oid, Result, Value, datetime, oid};

/// The empty range has no bounds, and sorts first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Range {
    pub bounds: Option<(Bound, Bound)>,
}

/// Lower and upper bounds compare with each other by where they cut the line.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Bound {
    /// NULL where the range is unbounded.
    pub value: Value,
    pub inclusive: bool,
    pub is_lower: bool,
}

impl Bound {
    pub fn lower(value: Value, inclusive: bool) -> Bound {
        Bound { inclusive: inclusive && !value.is_null(), value, is_lower: true }
    }

    pub fn upper(value: Value, inclusive: bool) -> Bound {
        Bound { is_lower: false, ..Bound::lower(value, inclusive) }
    }

    /// The bound of the range that would lie right beyond this one.
    pub(crate) fn complement(&self) -> Bound {
        Bound { value: self.value.clone(), inclusive: !self.inclusive, is_lower: !self.is_lower }
    }

    /// Whether this upper bound ends exactly where a lower bound begins.
    pub(crate) fn touches(&self, lower: &Bound) -> bool {
        !self.value.is_null() && self.complement() == *lower
    }

    /// Whether the bound is below, among or above all values; its value; and whether it cuts below, at or above it.
    pub(crate) fn position(&self) -> (u8, &Value, u8) {
        let (outward, inward) = if self.is_lower { (0, 2) } else { (2, 0) };
        (if self.value.is_null() { outward } else { 1 }, &self.value, if self.inclusive { 1 } else { inward })
    }

    /// A range of integers or dates includes its lower bound and excludes its upper.
    fn canonical(self, range_type: Oid) -> Result<Bound> {
        let next = match (range_type, &self.value) {
            _ if self.inclusive == self.is_lower => return Ok(self),
            (oid::INT4RANGE, Value::Int(value)) => fit_integer(value.checked_add(1), oid::INT4)?,
            (oid::INT8RANGE, Value::Int(value)) => fit_integer(value.checked_add(1), oid::INT8)?,
            (oid::DATERANGE, &Value::Date(days)) if datetime::is_finite_date(days) => {
                Value::Date(datetime::checked_date(i64::from(days) + 1)?)
            }
            _ => return Ok(self),
        };
        Ok(Bound { value: next, inclusive: self.is_lower, ..self })
    }
}

impl Ord for Bound {
    fn cmp(&self, other: &Bound) -> Ordering {
        self.position().cmp(&other.position())
    }
}

ordered_by_cmp!(Bound);

impl Range {
    pub const EMPTY: Range = Range { bounds: None };

    pub fn new(lower: Bound, upper: Bound, range_type: Oid) -> Result<Range> {
        if !lower.value.is_null() && lower.value > upper.value {
            bail!(DATA_EXCEPTION, "range lower bound must be less than or equal to range upper bound");
        } else if lower > upper {
            return Ok(Range::EMPTY);
        }
        Ok(Range::between(lower.canonical(range_type)?, upper.canonical(range_type)?))
    }

    /// From bounds that are canonical already. It is empty if they cross.
    pub(crate) fn between(lower: Bound, upper: Bound) -> Range {
        Range { bounds: (lower <= upper).then_some((lower, upper)) }
    }

    pub(crate) fn bound_values(&self) -> impl Iterator<Item = &Value> {
        self.bounds.iter().flat_map(|(lower, upper)| [&lower.value, &upper.value])
    }
}

/// Each multirange type with its range type.
pub const MULTIRANGES: [(Oid, Oid); 6] = [
    (oid::INT4MULTIRANGE, oid::INT4RANGE),
    (oid::INT8MULTIRANGE, oid::INT8RANGE),
    (oid::NUMMULTIRANGE, oid::NUMRANGE),
    (oid::TSMULTIRANGE, oid::TSRANGE),
    (oid::TSTZMULTIRANGE, oid::TSTZRANGE),
    (oid::DATEMULTIRANGE, oid::DATERANGE),
];

/// The type of the ranges in a multirange type.
pub fn range_of_multirange(multirange: Oid) -> Option<Oid> {
    MULTIRANGES.iter().find(|pair| pair.0 == multirange).map(|pair| pair.1)
}

/// Sorts the bounds of ranges that are not empty, and joins those that overlap or touch.
pub(crate) fn merge(mut spans: Vec<(Bound, Bound)>) -> Vec<(Bound, Bound)> {
    spans.sort();
    spans.dedup_by(|later, kept| {
        let joins = later.0 <= kept.1 || kept.1.touches(&later.0);
        if joins && later.1 > kept.1 {
            kept.1 = later.1.clone();
        }
        joins
    });
    spans
}

pub(crate) fn multirange_of(spans: Vec<(Bound, Bound)>) -> Value {
    Value::array(merge(spans).into_iter().map(|span| Range { bounds: Some(span) }))
}
