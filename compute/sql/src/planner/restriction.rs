//! Reads conditions as limits on a key, which is the form that indexes and partitions can use.

use arcstr::ArcStr;
use tarn_types::{Comparison, Type, TypeCatalog, Value, oid};

use super::Planner;
use super::properties::rejects_nulls;
use crate::expr::{Call, Expr, Test};
use crate::plan::{KeyTest, Probe, RowSlots, SlotSet};
use crate::walk::Walk;

pub(super) struct Restriction<'e> {
    /// Over the table's own slots.
    pub key: &'e Expr,
    pub limit: Limit,
    /// The position of the condition, if the limit says all that it does.
    pub replaces: Option<usize>,
}

#[derive(Clone)]
pub(super) enum Limit {
    Equal(Probe),
    /// A bound, and whether it is inclusive.
    Lower(Expr, bool),
    Upper(Expr, bool),
    /// An operator that a search index may serve, and its operands as in [`Matching`](crate::plan::Matching).
    Holds(ArcStr, Vec<Expr>),
}

impl Limit {
    pub fn as_test(&self) -> Option<KeyTest> {
        let (comparison, probe) = match self {
            Self::Equal(Probe::Subplan(_)) | Self::Holds(..) => return None,
            Self::Equal(probe) => (Comparison::Equal, probe.clone()),
            Self::Lower(value, true) => (Comparison::GreaterOrEqual, Probe::Value(value.clone())),
            Self::Lower(value, false) => (Comparison::Greater, Probe::Value(value.clone())),
            Self::Upper(value, true) => (Comparison::LessOrEqual, Probe::Value(value.clone())),
            Self::Upper(value, false) => (Comparison::Less, Probe::Value(value.clone())),
        };
        Some(KeyTest { comparison, probe })
    }

    fn from_comparison(comparison: Comparison, value: &Expr, key_is_left: bool) -> Option<Self> {
        let (is_upper, inclusive) = match comparison {
            Comparison::Equal => return Some(Self::Equal(Probe::Value(value.clone()))),
            Comparison::NotEqual => return None,
            Comparison::Less => (key_is_left, false),
            Comparison::LessOrEqual => (key_is_left, true),
            Comparison::Greater => (!key_is_left, false),
            Comparison::GreaterOrEqual => (!key_is_left, true),
        };
        Some(if is_upper { Self::Upper(value.clone(), inclusive) } else { Self::Lower(value.clone(), inclusive) })
    }
}

/// An expression over a table's attributes, made to read a scan's slots.
pub(super) fn over_slots(expr: &Expr, row: &RowSlots) -> Expr {
    let mut expr = expr.clone();
    expr.walk_exprs(|part| {
        if let Expr::Attribute(attribute, ty) = *part
            && let Some((_, slot)) = row.columns.iter().find(|column| column.0 == attribute)
        {
            *part = Expr::Column(*slot, ty);
        }
    });
    expr
}

impl Planner<'_> {
    pub(super) fn restrictions<'e>(&self, conditions: &'e [Expr], own: &SlotSet) -> Vec<Restriction<'e>> {
        let mut found = Vec::new();
        for (position, condition) in conditions.iter().enumerate().filter(|(_, condition)| !self.is_volatile(condition))
        {
            match self.exact_limit(condition, own) {
                Some((key, limit)) => found.push(Restriction { key, limit, replaces: Some(position) }),
                None => found.extend(self.loose_limits(condition, own).into_iter().map(|(key, limit)| Restriction {
                    key,
                    limit,
                    replaces: None,
                })),
            }
        }
        found
    }

    /// The operand that reads the table, the one that does not, and whether the first is on the left.
    fn key_and_value<'e>(&self, call: &'e Call, own: &SlotSet) -> Option<(&'e Expr, &'e Expr, bool)> {
        let [left, right] = &call.args[..] else { return None };
        self.sides(left, right, own)
    }

    pub(super) fn sides<'e>(
        &self,
        left: &'e Expr,
        right: &'e Expr,
        own: &SlotSet,
    ) -> Option<(&'e Expr, &'e Expr, bool)> {
        match (self.reads(left).intersects(own), self.reads(right).intersects(own)) {
            (true, false) => Some((left.unlabelled(), right, true)),
            (false, true) => Some((right.unlabelled(), left, false)),
            _ => None,
        }
    }

    fn exact_limit<'e>(&self, condition: &'e Expr, own: &SlotSet) -> Option<(&'e Expr, Limit)> {
        match condition {
            Expr::Call(call) => {
                let (key, value, key_is_left) = self.key_and_value(call, own)?;
                Some((key, Limit::from_comparison(call.comparison()?, value, key_is_left)?))
            }
            Expr::Quantified { call, all: false } if call.comparison() == Some(Comparison::Equal) => {
                let (key, array, true) = self.key_and_value(call, own)? else { return None };
                Some((key, Limit::Equal(Probe::Array(array.clone()))))
            }
            Expr::Subplan { index, args, .. } if args.len() == 1 => {
                Some((args[0].unlabelled(), Limit::Equal(Probe::Subplan(*index))))
            }
            Expr::Test(inner, Test::True) => self.exact_limit(inner, own),
            Expr::Test(key, Test::Null) => Some((key.unlabelled(), Limit::Equal(Probe::Null))),
            Expr::Column(..) => Some((condition, Limit::Equal(Probe::Value(Expr::boolean(true))))),
            Expr::Not(key) if matches!(**key, Expr::Column(..)) => {
                Some((key, Limit::Equal(Probe::Value(Expr::boolean(false)))))
            }
            Expr::Or(terms) => {
                let (key, _) = self.exact_limit(&terms[0], own)?;
                let value = |term| match self.exact_limit(term, own)? {
                    (other, Limit::Equal(Probe::Value(value))) if other == key => Some(value),
                    _ => None,
                };
                let elements = terms.iter().map(value).collect::<Option<_>>()?;
                Some((
                    key,
                    Limit::Equal(Probe::Array(Expr::Array { elements, nested: false, ty: Type::of(oid::ANYARRAY) })),
                ))
            }
            _ => None,
        }
    }

    /// Limits that let through at least the rows that the condition does.
    fn loose_limits<'e>(&self, condition: &'e Expr, own: &SlotSet) -> Vec<(&'e Expr, Limit)> {
        let call = match condition {
            Expr::Call(call) => call,
            Expr::RowCompare(calls) => &calls[0],
            _ => return Vec::new(),
        };
        if let Some(limit) = self.nearness(call, own) {
            return vec![limit];
        }
        let (Some((key, value, key_is_left)), Some(function)) = (self.key_and_value(call, own), call.builtin()) else {
            return Vec::new();
        };
        let is_instant = |ty: &tarn_types::Oid| matches!(*ty, oid::DATE | oid::TIMESTAMP | oid::TIMESTAMPTZ);
        let mut limits = match (function.name.as_str(), key_is_left, value.as_constant()) {
            (symbol, ..) if function.comparison.is_none() && function.args.iter().all(is_instant) => {
                let is_whole = matches!(condition, Expr::Call(_));
                self.instant_limits(symbol, function.args[usize::from(!key_is_left)], value, key_is_left, is_whole)
            }
            ("<" | "<=", ..) if function.comparison.is_some() => {
                Limit::from_comparison(Comparison::LessOrEqual, value, key_is_left).into_iter().collect()
            }
            (">" | ">=", ..) if function.comparison.is_some() => {
                Limit::from_comparison(Comparison::GreaterOrEqual, value, key_is_left).into_iter().collect()
            }
            ("~~", true, Some(Value::Text(pattern))) if function.args[0] == oid::TEXT => {
                prefix_limits(pattern.split(['%', '_', '\\']).next().unwrap_or_default())
            }
            ("^@" | "starts_with", true, Some(Value::Text(prefix))) => prefix_limits(prefix),
            _ => Vec::new(),
        };
        let operator = if key_is_left { Some(function.name.as_str()) } else { commuted(&function.name) };
        limits.extend(operator.map(|operator| Limit::Holds(operator.into(), vec![value.clone()])));
        limits.into_iter().map(|limit| (key, limit)).collect()
    }

    /// For a relation of shapes that holds only where their boxes meet, or are within a distance.
    fn nearness<'e>(&self, call: &'e Call, own: &SlotSet) -> Option<(&'e Expr, Limit)> {
        let function =
            call.builtin().filter(|function| matches!(function.args[..], [oid::GEOMETRY | oid::GEOGRAPHY, _, ..]))?;
        let distance = match function.name.strip_prefix("st_").unwrap_or(&function.name) {
            "dwithin" if !self.reads(&call.args[2]).intersects(own) => Some(&call.args[2]),
            "&&" | "~" | "@" | "intersects" | "contains" | "within" | "covers" | "coveredby" | "touches"
            | "crosses" | "overlaps" | "equals" => None,
            _ => return None,
        };
        let (key, shape, _) = self.sides(&call.args[0], &call.args[1], own)?;
        Some((key, Limit::Holds("&&".into(), [shape].into_iter().chain(distance).cloned().collect())))
    }

    /// For a date or timestamp that is compared with one of another type. Unless that `is_whole`, the comparison is
    /// only the first of a row's.
    fn instant_limits(
        &self,
        symbol: &str,
        key: tarn_types::Oid,
        value: &Expr,
        key_is_left: bool,
        is_whole: bool,
    ) -> Vec<Limit> {
        let ends: &[bool] = match symbol {
            "=" => &[false, true],
            "<" | "<=" => &[key_is_left],
            ">" | ">=" => &[!key_is_left],
            _ => &[],
        };
        let (inclusive, mut binder) = (symbol.ends_with('=') || !is_whole, crate::bind::Binder::new(self.env));
        let limit = |is_upper: &bool| {
            let name = format!(
                "pg_{}_{}",
                if *is_upper { "latest" } else { "earliest" },
                self.catalog.type_info(key).ok()?.name
            );
            let bound = binder.builtin_call(&name, vec![value.clone()]).ok()?;
            Some(if *is_upper { Limit::Upper(bound, inclusive) } else { Limit::Lower(bound, inclusive) })
        };
        ends.iter().filter_map(limit).collect()
    }

    /// Whether every row that passes the conditions also passes the predicate.
    pub(super) fn implies(&self, conditions: &[Expr], predicate: &Expr, own: &SlotSet) -> bool {
        match predicate {
            _ if conditions.contains(predicate) => true,
            Expr::And(terms) => terms.iter().all(|term| self.implies(conditions, term, own)),
            Expr::Or(terms) => terms.iter().any(|term| self.implies(conditions, term, own)),
            Expr::Test(value, Test::NotNull) => {
                matches!(**value, Expr::Column(slot, _) if conditions.iter().any(|condition| rejects_nulls(condition, &[slot].into_iter().collect())))
            }
            _ => {
                let Some((key, needed)) = self.exact_limit(predicate, own) else { return false };
                let given = self.restrictions(conditions, own);
                given.iter().any(|given| given.key == key && is_within(&given.limit, &needed).unwrap_or(false))
            }
        }
    }
}

/// The operator that says the same with its operands swapped, among those that search indexes serve.
fn commuted(operator: &str) -> Option<&str> {
    match operator {
        "&&" | "@@" | "@@@" | "%" => Some(operator),
        "<@" => Some("@>"),
        "<%" => Some("%>"),
        "<<%" => Some("%>>"),
        _ => None,
    }
}

fn is_within(given: &Limit, needed: &Limit) -> Option<bool> {
    let (given, needed) = (given.as_test()?, needed.as_test()?);
    let (values, bounds) = (given.constants()?, needed.constants()?);
    let passes = |value: &&Value| {
        !value.is_null()
            && bounds.iter().any(|bound| !bound.is_null() && needed.comparison.holds(Ord::cmp(*value, *bound)))
    };
    let points_up = |comparison| matches!(comparison, Comparison::Greater | Comparison::GreaterOrEqual);
    let is_same_way =
        needed.comparison != Comparison::Equal && points_up(given.comparison) == points_up(needed.comparison);
    Some((given.comparison == Comparison::Equal || is_same_way) && values.iter().all(passes))
}

/// Text orders by code point, so the strings with a prefix lie together.
fn prefix_limits(prefix: &str) -> Vec<Limit> {
    let Some(last) = prefix.chars().next_back() else { return Vec::new() };
    let stem = &prefix[..prefix.len() - last.len_utf8()];
    let after = (last..=char::MAX).nth(1).map(|next| Limit::Upper(Expr::text(&format!("{stem}{next}")), false));
    [Limit::Lower(Expr::text(prefix), true)].into_iter().chain(after).collect()
}
