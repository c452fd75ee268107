//! Means, variances and regressions of floats.
//!
//! Deviations from the running mean are summed rather than squares, which would cancel and lose digits.

use crate::functions::{FLOATS, float};
use crate::{Accumulator, Body, Call, Registry, Result, Value};

macro_rules! statistics {
    ($registry:ident, $types:expr; $($declarations:literal => $result:expr,)*) => {$(
        let start = |_: &Call| Box::new(Statistic { moments: Moments::default(), result: $result }) as Box<dyn Accumulator>;
        $registry.declare_for($types, $declarations, Body::Aggregate(start));
    )*};
}

pub(super) fn declare(registry: &mut Registry) {
    statistics! { registry, FLOATS;
        "avg($) -> float8" => |all| Some(all.y.sum / all.count),
        "var_pop($) -> float8" => |all| Some(all.y.squares / all.count),
        "stddev_pop($) -> float8" => |all| Some((all.y.squares / all.count).sqrt()),
        "var_samp($) -> float8; variance($) -> float8" => |all| Some(all.y.squares / all.freedom()?),
        "stddev_samp($) -> float8; stddev($) -> float8" => |all| Some((all.y.squares / all.freedom()?).sqrt()),
    }
    statistics! { registry, &["float8, float8"];
        "regr_avgx($) -> float8" => |all| Some(all.x.sum / all.count),
        "regr_avgy($) -> float8" => |all| Some(all.y.sum / all.count),
        "regr_sxx($) -> float8" => |all| Some(all.x.squares),
        "regr_syy($) -> float8" => |all| Some(all.y.squares),
        "regr_sxy($) -> float8" => |all| Some(all.products),
        "covar_pop($) -> float8" => |all| Some(all.products / all.count),
        "covar_samp($) -> float8" => |all| Some(all.products / all.freedom()?),
        "corr($) -> float8" => |all| Some(all.products / (all.x.varying()? * all.y.varying()?).sqrt()),
        "regr_slope($) -> float8" => |all| Some(all.products / all.x.varying()?),
        "regr_intercept($) -> float8" => |all| Some((all.y.sum - all.x.sum * all.products / all.x.varying()?) / all.count),
        "regr_r2($) -> float8" => |all| {
            let x = all.x.varying()?;
            Some(all.y.varying().map_or(1.0, |y| all.products * all.products / (x * y)))
        },
    }
}

#[derive(Default)]
struct Variable {
    sum: f64,
    /// Of the deviations from the mean.
    squares: f64,
}

impl Variable {
    /// Adds the `count`th value, and returns `count` times its deviation from the new mean.
    fn add(&mut self, value: f64, count: f64) -> Result<f64> {
        self.sum = float::add(self.sum, value)?;
        let deviation = if value.is_finite() { value * count - self.sum } else { f64::NAN };
        self.squares += deviation * deviation * weight(count);
        match self.squares {
            f64::INFINITY if self.sum.is_finite() => return Err(float::overflow()),
            f64::INFINITY => self.squares = f64::NAN,
            _ => {}
        }
        Ok(deviation)
    }

    fn varying(&self) -> Option<f64> {
        (self.squares != 0.0).then_some(self.squares)
    }
}

fn weight(count: f64) -> f64 {
    if count > 1.0 { 1.0 / (count * (count - 1.0)) } else { 0.0 }
}

/// `y` is the first argument, and `x` the second if there is one.
#[derive(Default)]
struct Moments {
    count: f64,
    y: Variable,
    x: Variable,
    products: f64,
}

impl Moments {
    fn freedom(&self) -> Option<f64> {
        (self.count > 1.0).then_some(self.count - 1.0)
    }
}

struct Statistic {
    moments: Moments,
    result: fn(&Moments) -> Option<f64>,
}

impl Accumulator for Statistic {
    fn update(&mut self, _: &Call, args: &[Value]) -> Result<()> {
        let all = &mut self.moments;
        all.count += 1.0;
        let deviation = all.y.add(args[0].as_float(), all.count)?;
        if let Some(x) = args.get(1) {
            all.products += deviation * all.x.add(x.as_float(), all.count)? * weight(all.count);
        }
        Ok(())
    }

    fn finish(&self, _: &Call) -> Result<Value> {
        Ok((self.result)(&self.moments).filter(|_| self.moments.count > 0.0).into())
    }
}
