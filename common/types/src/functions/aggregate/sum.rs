//! Exact sums, averages and variances, of integers, numerics and intervals.

use super::starting;
use crate::functions::INTEGERS;
use crate::{Accumulator, Call, Interval, Numeric, Registry, Result, Value};

pub(super) fn declare(registry: &mut Registry) {
    let exact = [INTEGERS, &["numeric"]].concat();
    registry.declare_for(&["int8", "numeric"], "sum($) -> numeric", starting::<Total<false>>());
    registry.declare_for(&exact, "avg($) -> numeric", starting::<Total<true>>());
    registry.declare("sum(interval) -> interval", starting::<IntervalTotal<false>>());
    registry.declare("avg(interval) -> interval", starting::<IntervalTotal<true>>());
    registry.declare_for(&exact, "var_pop($) -> numeric", starting::<Spread<false, false>>());
    registry.declare_for(&exact, "var_samp($) -> numeric; variance($) -> numeric", starting::<Spread<true, false>>());
    registry.declare_for(&exact, "stddev_pop($) -> numeric", starting::<Spread<false, true>>());
    registry.declare_for(&exact, "stddev_samp($) -> numeric; stddev($) -> numeric", starting::<Spread<true, true>>());
}

/// A sum that allocates nothing while its terms are small and share a scale, as those of one column do.
#[derive(Default)]
struct Sum {
    count: i64,
    /// Fewer than 2^63 terms of 64 bits cannot overflow this.
    coefficient: i128,
    scale: u16,
    others: Option<Numeric>,
}

impl Sum {
    #[inline]
    fn add(&mut self, term: &Numeric) -> Result<()> {
        match term.as_small() {
            Some((coefficient, scale)) if scale == self.scale || self.count == 0 => {
                (self.coefficient, self.scale) = (self.coefficient + i128::from(coefficient), scale);
            }
            _ => self.others = Some(term.add(self.others.as_ref().unwrap_or(&Numeric::ZERO))?),
        }
        self.count += 1;
        Ok(())
    }

    fn total(&self) -> Result<Numeric> {
        Numeric::scaled_wide(self.coefficient, self.scale).add(self.others.as_ref().unwrap_or(&Numeric::ZERO))
    }
}

#[inline]
fn with_numeric<T>(value: &Value, then: impl FnOnce(&Numeric) -> T) -> T {
    if let Value::Int(integer) = *value { then(&integer.into()) } else { then(value.as_numeric()) }
}

#[derive(Default)]
struct Total<const AVERAGE: bool>(Sum);

impl<const AVERAGE: bool> Accumulator for Total<AVERAGE> {
    fn update(&mut self, _: &Call, args: &[Value]) -> Result<()> {
        with_numeric(&args[0], |term| self.0.add(term))
    }

    fn finish(&self, _: &Call) -> Result<Value> {
        match self.0.count {
            0 => Ok(Value::Null),
            count if AVERAGE => self.0.total()?.div(&count.into()).map(Value::from),
            _ => self.0.total().map(Value::from),
        }
    }
}

/// The variance of a sample or of the population, or its root.
#[derive(Default)]
struct Spread<const SAMPLE: bool, const ROOT: bool> {
    values: Sum,
    squares: Sum,
}

impl<const SAMPLE: bool, const ROOT: bool> Accumulator for Spread<SAMPLE, ROOT> {
    fn update(&mut self, _: &Call, args: &[Value]) -> Result<()> {
        with_numeric(&args[0], |term| self.values.add(term).and_then(|()| self.squares.add(&term.mul(term)?)))
    }

    fn finish(&self, _: &Call) -> Result<Value> {
        let (count, sum) = (Numeric::from(self.values.count), self.values.total()?);
        let freedom = self.values.count - i64::from(SAMPLE);
        if freedom <= 0 {
            return Ok(Value::Null);
        } else if !sum.is_finite() {
            return Ok(Numeric::NAN.into());
        }
        let deviation = count.mul(&self.squares.total()?)?.sub(&sum.mul(&sum)?)?;
        if deviation <= Numeric::ZERO {
            return Ok(Numeric::ZERO.into());
        }
        let variance = deviation.div(&count.mul(&freedom.into())?)?;
        Ok(if ROOT { variance.sqrt_to_scale(variance.scale())? } else { variance }.into())
    }
}

#[derive(Default)]
struct IntervalTotal<const AVERAGE: bool> {
    count: i64,
    sum: Interval,
}

impl<const AVERAGE: bool> Accumulator for IntervalTotal<AVERAGE> {
    fn update(&mut self, _: &Call, args: &[Value]) -> Result<()> {
        (self.count, self.sum) = (self.count + 1, self.sum.combine(1, args[0].as_interval())?);
        Ok(())
    }

    fn finish(&self, _: &Call) -> Result<Value> {
        match self.count {
            0 => Ok(Value::Null),
            count if AVERAGE => self.sum.divided_by(count as f64).map(Value::from),
            _ => Ok(self.sum.into()),
        }
    }
}
