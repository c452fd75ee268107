//! `first`, `last`, and the approximate aggregates.
//!
//! Each result depends only on which rows there are, and not on their order, so any plan gives the same answer.

use std::cmp::Ordering;

use cardinality_estimator::CardinalityEstimator;
use sketches_ddsketch::{Config, DDSketch};

use super::starting;
use crate::{Accumulator, Call, Registry, Result, Value, encode_cell};

pub(super) fn declare(registry: &mut Registry) {
    let first = registry.all().len();
    registry.declare("first(anyelement, any) -> anyelement", starting::<Bookend<false>>()).lax();
    registry.declare("last(anyelement, any) -> anyelement", starting::<Bookend<true>>()).lax();
    registry.declare("approx_count_distinct(any) -> int8", starting::<DistinctCount>());
    registry.declare_for(&["float8", "float8[]"], "approx_percentile(float8, $) -> $", starting::<Percentile>());
    registry.since(first).yielding();
}

/// The least or the greatest pair of a time and a value.
#[derive(Default)]
struct Bookend<const LAST: bool> {
    time: Value,
    value: Value,
}

impl<const LAST: bool> Accumulator for Bookend<LAST> {
    fn update(&mut self, _: &Call, args: &[Value]) -> Result<()> {
        let (value, time) = (&args[0], &args[1]);
        let order = || time.cmp(&self.time).then_with(|| exact_order(value, &self.value));
        let wanted = if LAST { Ordering::Greater } else { Ordering::Less };
        if !time.is_null() && (self.time.is_null() || order() == wanted) {
            *self = Self { time: time.clone(), value: value.clone() };
        }
        Ok(())
    }

    fn finish(&self, _: &Call) -> Result<Value> {
        Ok(self.value.clone())
    }

    fn heap_bytes(&self) -> usize {
        self.time.heap_bytes() + self.value.heap_bytes()
    }
}

/// The values' own order, which also separates equal ones that print differently, such as 1.0 and 1.00.
fn exact_order(a: &Value, b: &Value) -> Ordering {
    let cell = |value| {
        let mut cell = Vec::new();
        encode_cell(value, &mut cell);
        cell
    };
    a.cmp(b).then_with(|| if a.identical(b) { Ordering::Equal } else { cell(a).cmp(&cell(b)) })
}

/// Up to [`LISTED_HASHES`] hashes, and beyond that a HyperLogLog of 4096 registers. The hash has a fixed seed.
#[derive(Default)]
struct DistinctCount(CardinalityEstimator<Value>);

const LISTED_HASHES: usize = 128;

impl Accumulator for DistinctCount {
    fn update(&mut self, _: &Call, args: &[Value]) -> Result<()> {
        self.0.insert(&args[0]);
        Ok(())
    }

    fn finish(&self, _: &Call) -> Result<Value> {
        if self.0.size_of() <= 2 * LISTED_HASHES * size_of::<u32>() {
            return Ok(self.0.estimate().into());
        }
        // The estimator keeps a running sum of its registers, whose rounding depends on the order of the input. Merging
        // into empty registers adds them up in their own order. The nearest to empty that can be had is one register
        // at its lowest rank, which these hashes all choose.
        let mut ordered = CardinalityEstimator::<Value>::new();
        (0..=LISTED_HASHES as u64).for_each(|number| ordered.insert_hash(number << 13));
        ordered.merge(&self.0);
        Ok(ordered.estimate().into())
    }

    fn heap_bytes(&self) -> usize {
        self.0.size_of()
    }
}

const RELATIVE_ERROR: f64 = 0.01;
/// Enough for every finite number, so bins are never merged. Only those between the extremes seen are allocated.
const MAX_BINS: u32 = 1 << 17;

/// Estimates `percentile_disc` with a DDSketch.
struct Percentile {
    fractions: Value,
    finite: DDSketch,
    /// How many values were minus infinity, infinity and NaN.
    others: [usize; 3],
}

impl Default for Percentile {
    fn default() -> Self {
        let finite = DDSketch::new(Config::new(RELATIVE_ERROR, MAX_BINS, f64::MIN_POSITIVE));
        Self { fractions: Value::Null, finite, others: [0; 3] }
    }
}

impl Percentile {
    fn at(&self, fraction: &Value) -> Result<Value> {
        let Some(fraction) = fraction.non_null().map(Value::as_float) else { return Ok(Value::Null) };
        if !(0.0..=1.0).contains(&fraction) {
            bail!(NUMERIC_VALUE_OUT_OF_RANGE, "percentile value {fraction} is not between 0 and 1");
        }
        let ([below, above, unordered], finite) = (self.others, self.finite.count());
        let rank = ((fraction * (below + finite + above + unordered) as f64).ceil() as usize).saturating_sub(1);
        Ok(Value::Float8(match rank.checked_sub(below) {
            None => f64::NEG_INFINITY,
            Some(rank) if rank < finite => self.finite_at(rank),
            Some(rank) if rank < finite + above => f64::INFINITY,
            Some(_) => f64::NAN,
        }))
    }

    fn finite_at(&self, rank: usize) -> f64 {
        let quantile = |fraction| self.finite.quantile(fraction).ok().flatten().expect("the sketch has this rank");
        let (least, greatest, last_rank) = (quantile(0.0), quantile(1.0), self.finite.count() - 1);
        match rank {
            0 => least,
            _ if rank == last_rank => greatest,
            // The sketch rounds a fraction down to a rank.
            _ => quantile((rank as f64 + 0.5) / last_rank as f64).clamp(least, greatest),
        }
    }
}

impl Accumulator for Percentile {
    fn update(&mut self, _: &Call, args: &[Value]) -> Result<()> {
        if self.fractions.is_null() {
            self.fractions = args[1].clone();
        } else if self.fractions != args[1] {
            bail!(
                INVALID_PARAMETER_VALUE,
                "the fraction of approx_percentile must be the same for all rows of a group"
            );
        }
        match args[0].as_float() {
            f64::NEG_INFINITY => self.others[0] += 1,
            f64::INFINITY => self.others[1] += 1,
            value if value.is_nan() => self.others[2] += 1,
            // Adding zero makes the two zeros one.
            value => self.finite.add(value + 0.0),
        }
        Ok(())
    }

    fn finish(&self, _: &Call) -> Result<Value> {
        match &self.fractions {
            Value::Array(fractions) => fractions.try_map(|fraction| self.at(fraction)).map(Value::from),
            fraction => self.at(fraction),
        }
    }

    fn heap_bytes(&self) -> usize {
        size_of::<DDSketch>() + self.finite.length() * size_of::<u64>() + self.fractions.heap_bytes()
    }
}
