//! Exact sums, averages and variances, of integers, numerics and intervals.

use super::starting;
use crate::functions::INTEGERS;
use crate::{Accumulator, Call, Interval, Numeric, Registry, Result, Value};

pub(super) fn declare(registry: &mut Registry) {
    let exact = [INTEGERS, &["numeric"]].concat();
    registry.declare_for(&["int8", "numeric"], "sum($) -> numeric", starting::<Total<false>>());
    registry.declare_for(
        &[""],
        "sum(int2) -> int8; sum(int4) -> int8; sum(money) -> money",
        starting::<IntegerTotal>(),
    );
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
    others: Numeric,
    has_others: bool,
}

impl Sum {
    #[inline]
    fn add(&mut self, term: &Numeric) -> Result<()> {
        match term.as_small() {
            Some((coefficient, scale)) if scale == self.scale || self.count == 0 => {
                (self.coefficient, self.scale) = (self.coefficient + i128::from(coefficient), scale);
            }
            _ => (self.others, self.has_others) = (term.add(&self.others)?, true),
        }
        self.count += 1;
        Ok(())
    }

    fn total(&self) -> Result<Numeric> {
        Numeric::scaled_wide(self.coefficient, self.scale).add(&self.others)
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

    fn retract(&mut self, args: &[Value]) -> bool {
        let Some((coefficient, _)) = with_numeric(&args[0], Numeric::as_small).filter(|_| !self.0.has_others) else {
            return false;
        };
        self.0.coefficient -= i128::from(coefficient);
        self.0.count -= 1;
        true
    }

    fn finish(&self, _: &Call) -> Result<Value> {
        match self.0.count {
            0 => Ok(Value::Null),
            count if AVERAGE => self.0.total()?.div(&count.into()).map(Value::from),
            _ => self.0.total().map(Value::from),
        }
    }
}

#[derive(Default)]
struct IntegerTotal {
    count: i64,
    sum: i128,
}

impl Accumulator for IntegerTotal {
    fn update(&mut self, _: &Call, args: &[Value]) -> Result<()> {
        (self.count, self.sum) = (self.count + 1, self.sum + i128::from(args[0].as_int()));
        Ok(())
    }

    fn retract(&mut self, args: &[Value]) -> bool {
        (self.count, self.sum) = (self.count - 1, self.sum - i128::from(args[0].as_int()));
        true
    }

    fn finish(&self, _: &Call) -> Result<Value> {
        let sum = i64::try_from(self.sum).map_err(|_| err!(NUMERIC_VALUE_OUT_OF_RANGE, "bigint out of range"))?;
        Ok((self.count > 0).then_some(sum).into())
    }
}

/// The variance of a sample or of the population, or its root.
#[derive(Default)]
struct Spread<const SAMPLE: bool, const ROOT: bool> {
    count: i64,
    sum: Numeric,
    squares: Numeric,
    any_not_finite: bool,
}

impl<const SAMPLE: bool, const ROOT: bool> Accumulator for Spread<SAMPLE, ROOT> {
    fn update(&mut self, _: &Call, args: &[Value]) -> Result<()> {
        self.count += 1;
        with_numeric(&args[0], |term| {
            self.any_not_finite |= !term.is_finite();
            self.sum = self.sum.plus_product(term, &Numeric::ONE);
            self.squares = self.squares.plus_product(term, term);
        });
        Ok(())
    }

    fn finish(&self, _: &Call) -> Result<Value> {
        let (count, freedom) = (Numeric::from(self.count), self.count - i64::from(SAMPLE));
        if freedom <= 0 {
            return Ok(Value::Null);
        } else if self.any_not_finite {
            return Ok(Numeric::NAN.into());
        }
        let deviation = Numeric::ZERO.plus_product(&count, &self.squares).plus_product(&self.sum, &self.sum.neg());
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
