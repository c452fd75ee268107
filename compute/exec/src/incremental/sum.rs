//! A sum from which any value can be taken back, leaving just what it would be had that never been added.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tarn_types::{Numeric, Oid, Result, Value, oid};

/// A count and a total for each scale, and for each value that is not finite. Floats are added without rounding.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Sum(BTreeMap<i64, (i64, Numeric)>);

const ZERO: Numeric = Numeric::scaled(0, 0);

impl Sum {
    pub fn add(&mut self, value: &Value, sign: i64) -> Result<()> {
        let (class, number) = match value {
            Value::Int(number) => (0, Numeric::scaled(*number, 0)),
            Value::Numeric(number) => (number.scale(), number.clone()),
            float => (0, exactly(float.as_float())?),
        };
        match number.is_finite() {
            true => self.add_class(class, sign, if sign < 0 { number.neg() } else { number }),
            false => {
                self.add_class(if number.is_nan() { -1 } else { -2 - i64::from(number.is_negative()) }, sign, number)
            }
        }
    }

    pub fn merge(&mut self, other: Self) -> Result<()> {
        other.0.into_iter().try_for_each(|(class, (count, total))| self.add_class(class, count, total))
    }

    fn add_class(&mut self, class: i64, count: i64, total: Numeric) -> Result<()> {
        let (known_count, known) = self.0.remove(&class).unwrap_or((0, ZERO));
        let (count, total) = (known_count + count, if class < 0 { total } else { known.add(&total)? });
        if count != 0 || class >= 0 && !total.is_zero() {
            self.0.insert(class, (count, total));
        }
        Ok(())
    }

    /// Divided by `divisor`, if there is one.
    pub fn value(&self, ty: Oid, divisor: Option<i64>) -> Result<Value> {
        let total = self.0.values().try_fold(ZERO, |total, (_, more)| total.add(more))?;
        let float = || total.to_f64() / divisor.unwrap_or(1) as f64;
        let value = match (ty, divisor) {
            (oid::INT8, _) => total.to_i64().map(Value::Int),
            (oid::NUMERIC, Some(count)) => Some(total.div(&Numeric::scaled(count, 0))?.into()),
            (oid::NUMERIC, None) => Some(total.clone().into()),
            (oid::FLOAT4, _) => {
                Some(float() as f32).filter(|it| it.is_finite() == total.is_finite()).map(Value::Float4)
            }
            _ => Some(float()).filter(|it| it.is_finite() == total.is_finite()).map(Value::Float8),
        };
        value.ok_or_else(|| err!(NUMERIC_VALUE_OUT_OF_RANGE, "a sum is out of range for its type"))
    }
}

/// A float has no more decimal places than binary ones.
fn exactly(float: f64) -> Result<Numeric> {
    let (exponent, fraction) = ((float.to_bits() >> 52 & 0x7ff) as i64, float.to_bits() | 1 << 52);
    let places = if float == 0.0 { 0 } else { (1075 - exponent - i64::from(fraction.trailing_zeros())).max(0) };
    Numeric::parse(&format!("{float:.*}", places as usize))
}
