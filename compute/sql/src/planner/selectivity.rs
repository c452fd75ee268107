//! Estimates how many rows pass a condition, from samples of the tables.

use std::sync::Arc;

use tarn_types::{Comparison, Value};

use super::Planner;
use crate::catalog::Relation;
use crate::expr::{Call, Expr, Test};

const UNKNOWN_DISTINCT: f64 = 200.0;
const INEQUALITY: f64 = 1.0 / 3.0;
/// For both ends of a range together.
const RANGE: f64 = 0.005;
const PATTERN: f64 = 0.05;
const UNKNOWN_LIST_LENGTH: f64 = 10.0;

#[derive(Clone, Debug, Default)]
pub struct TableStatistics {
    pub rows: f64,
    /// By position. Empty if only the number of rows is known.
    pub columns: Vec<ColumnStatistics>,
}

#[derive(Clone, Debug, Default)]
pub struct ColumnStatistics {
    pub distinct: f64,
    pub null_fraction: f64,
    /// Sorted, without NULLs. Empty if the values are too large to keep.
    pub sample: Vec<Value>,
}

impl ColumnStatistics {
    fn fraction(&self, comparison: Comparison, value: &Value) -> Option<f64> {
        let (below, through) =
            (self.sample.partition_point(|other| other < value), self.sample.partition_point(|other| other <= value));
        let count = match comparison {
            _ if self.sample.is_empty() => return None,
            // A value that the sample holds once or twice is there by chance.
            Comparison::Equal if through - below <= 2 => {
                return Some((1.0 / self.distinct).min(2.0 / self.sample.len() as f64));
            }
            Comparison::Equal => through - below,
            Comparison::NotEqual => self.sample.len() - (through - below),
            Comparison::Less => below,
            Comparison::LessOrEqual => through,
            Comparison::Greater => self.sample.len() - through,
            Comparison::GreaterOrEqual => self.sample.len() - below,
        };
        Some((count as f64).max(0.5) / self.sample.len() as f64 * (1.0 - self.null_fraction))
    }
}

impl Planner<'_> {
    pub(super) fn statistics(&mut self, table: &Arc<Relation>) -> Arc<TableStatistics> {
        self.state.estimated = true;
        self.state.statistics.entry(table.oid).or_insert_with(|| self.env.statistics(table)).clone()
    }

    /// Asks something of the statistics of a column, if the expression is one.
    fn column<T>(&mut self, expr: &Expr, ask: impl FnOnce(&ColumnStatistics) -> Option<T>) -> Option<T> {
        let Expr::Column(slot, _) = expr.unlabelled() else { return None };
        let (table, attribute) = self.state.origins.get(slot)?.clone();
        ask(self.statistics(&table).columns.get(usize::from(attribute) - 1)?)
    }

    fn distinct_values(&mut self, expr: &Expr) -> Option<f64> {
        self.column(expr, |column| Some(column.distinct.max(1.0)))
    }

    pub(super) fn group_count<'e>(&mut self, keys: impl Iterator<Item = &'e Expr>, rows: f64) -> f64 {
        keys.map(|key| self.distinct_values(key).unwrap_or(UNKNOWN_DISTINCT)).product::<f64>().min(rows)
    }

    /// Conditions are taken as independent, except for the two ends of a range.
    pub(super) fn selectivity_of_all<'e>(&mut self, conditions: impl Iterator<Item = &'e Expr>) -> f64 {
        let (mut product, mut open_ends) = (1.0, Vec::<(&Expr, bool, f64)>::new());
        for condition in conditions {
            let selectivity = self.selectivity(condition);
            let Some((key, is_lower)) = range_end(condition) else {
                product *= selectivity;
                continue;
            };
            match open_ends
                .iter()
                .position(|end| end.0 == key && end.1 != is_lower)
                .map(|other| open_ends.swap_remove(other).2)
            {
                Some(other) if other == INEQUALITY || selectivity == INEQUALITY => product *= RANGE,
                Some(other) => product *= (other + selectivity - 1.0).max(RANGE / 5.0),
                None => open_ends.push((key, is_lower, selectivity)),
            }
        }
        open_ends.iter().fold(product, |product, end| product * end.2)
    }

    pub(super) fn selectivity(&mut self, condition: &Expr) -> f64 {
        match condition {
            Expr::Const(constant) => f64::from(u8::from(constant.value.is_true())),
            Expr::And(terms) => self.selectivity_of_all(terms.iter()),
            Expr::Or(terms) => 1.0 - terms.iter().map(|term| 1.0 - self.selectivity(term)).product::<f64>(),
            Expr::Not(inner) => (1.0 - self.selectivity(inner)).max(RANGE),
            Expr::Test(value, test @ (Test::Null | Test::NotNull)) => {
                let nulls = self.column(value, |column| Some(column.null_fraction)).unwrap_or(PATTERN);
                (if *test == Test::Null { nulls } else { 1.0 - nulls }).max(RANGE / 5.0)
            }
            Expr::Column(..) => {
                self.column(condition, |column| column.fraction(Comparison::Equal, &Value::Bool(true))).unwrap_or(0.5)
            }
            Expr::Call(call) => self.call_selectivity(call),
            Expr::Quantified { call, all: false } if call.comparison() == Some(Comparison::Equal) => {
                let length = match &call.args[1] {
                    Expr::Array { elements, .. } => elements.len() as f64,
                    other => other
                        .as_constant()
                        .and_then(Value::non_null)
                        .map_or(UNKNOWN_LIST_LENGTH, |array| array.as_array().elements.len() as f64),
                };
                (length / self.distinct_values(&call.args[0]).unwrap_or(UNKNOWN_DISTINCT)).min(1.0)
            }
            Expr::Test(inner, Test::True) => self.selectivity(inner),
            Expr::Subplan { index, args, .. } if args.len() == 1 => {
                let rows = self.state.subplans[*index as usize].root.rows;
                (rows / self.distinct_values(&args[0]).unwrap_or(UNKNOWN_DISTINCT)).min(0.5)
            }
            Expr::RowCompare(_) => INEQUALITY,
            _ => 0.5,
        }
    }

    fn call_selectivity(&mut self, call: &Call) -> f64 {
        let (Some(comparison), [left, right]) = (call.comparison(), &call.args[..]) else {
            let is_positive_operator = call.builtin().is_some_and(|function| {
                function.name.starts_with(['~', '@', '?', '&', '^'])
                    || function.name.contains('%')
                    || function.name.starts_with("st_") && call.args.len() > 1
            });
            return if is_positive_operator { PATTERN } else { 0.5 };
        };
        if let Some(sampled) =
            right.as_constant().and_then(|value| self.column(left, |column| column.fraction(comparison, value)))
        {
            return sampled;
        }
        let distinct = self.distinct_values(left).into_iter().chain(self.distinct_values(right)).reduce(f64::max);
        match comparison {
            Comparison::Equal => 1.0 / distinct.unwrap_or(UNKNOWN_DISTINCT),
            Comparison::NotEqual => 1.0 - 1.0 / distinct.unwrap_or(UNKNOWN_DISTINCT).max(2.0),
            _ => INEQUALITY,
        }
    }
}

/// If a condition bounds its left side, that side, and whether the bound is the lower one.
fn range_end(condition: &Expr) -> Option<(&Expr, bool)> {
    let Expr::Call(call) = condition else { return None };
    match call.comparison()? {
        Comparison::Greater | Comparison::GreaterOrEqual => Some((&call.args[0], true)),
        Comparison::Less | Comparison::LessOrEqual => Some((&call.args[0], false)),
        Comparison::Equal | Comparison::NotEqual => None,
    }
}
