//! Runs a path on a document.
//!
//! Items flow through the steps one at a time, so a search for the first stops there, and the items found before
//! an error are kept. An error in the data makes a predicate unknown and can be silenced; any other cannot.

use std::cmp::Ordering;

use super::{Expr, Head, Predicate, Step, methods, regex_options};
use crate::regex::Regex;
use crate::{Comparison, Env, Error, Json, Numeric, Oid, Result, Value};

pub(crate) struct Query<'a> {
    pub root: &'a Json,
    pub variable: &'a dyn Fn(&str) -> Option<Item>,
    /// Values with and without a time zone may be converted to each other, through the session's.
    pub uses_zone: bool,
    pub env: &'a dyn Env,
}

pub(crate) struct Outcome {
    pub items: Vec<Item>,
    /// The error in the data that ended the search.
    pub error: Option<Error>,
}

#[derive(Clone)]
pub(crate) enum Item {
    Json(Json),
    /// A date or time of the given type, and for a `timestamptz` the offset that it is shown at.
    Moment(Value, Oid, i32),
}

impl From<Json> for Item {
    fn from(json: Json) -> Item {
        Item::Json(json)
    }
}

impl Item {
    pub fn into_json(self) -> Json {
        match self {
            Item::Json(json) => json,
            Item::Moment(value, ty, offset_seconds) => {
                Json::String(methods::moment_text(&value, ty, offset_seconds).into())
            }
        }
    }

    fn elements(&self) -> Option<&[Json]> {
        if let Item::Json(Json::Array(elements)) = self { Some(elements) } else { None }
    }
}

/// What `@` and `last` mean, and how mismatches are treated.
#[derive(Clone, Copy)]
struct Scope<'a> {
    query: &'a Query<'a>,
    current: Option<&'a Item>,
    last: i64,
    /// Arrays are unwrapped, and other values wrapped, as a step needs.
    lax: bool,
    /// A step that does not fit its item gives nothing rather than an error.
    lenient: bool,
}

struct Found {
    items: Vec<Item>,
    limit: usize,
}

/// Keeps an error in the data as `Ok(Err(…))`.
fn caught<T>(result: Result<T>) -> Result<Result<T>> {
    match result {
        Err(error) if !error.state.matches(crate::sqlstate::DATA_EXCEPTION) => Err(error),
        other => Ok(other),
    }
}

impl Query<'_> {
    pub fn run(&self, path: &str, first_only: bool) -> Result<Outcome> {
        let path = super::cached(path)?;
        let scope = Scope { query: self, current: None, last: 0, lax: !path.strict, lenient: !path.strict };
        let mut found = scope.found(first_only);
        let error = caught(scope.evaluate(&path.expr, &mut found))?.err();
        Ok(Outcome { items: found.items, error })
    }
}

impl Scope<'_> {
    /// A strict path must go on after its first item, since a later error counts.
    fn found(self, first_only: bool) -> Found {
        Found { items: Vec::new(), limit: if first_only && self.lax { 1 } else { usize::MAX } }
    }

    fn evaluate(self, expr: &Expr, found: &mut Found) -> Result<()> {
        self.query.env.check_interrupts()?;
        let item = match &expr.head {
            Head::Root => self.query.root.clone().into(),
            Head::Current => self.current.expect("the parser allows @ only in a filter").clone(),
            Head::Last => Json::Number(self.last.into()).into(),
            Head::Literal(json) => json.clone().into(),
            Head::Variable(name) => (self.query.variable)(name)
                .ok_or_else(|| err!(UNDEFINED_OBJECT, "could not find jsonpath variable \"{name}\""))?,
            Head::Predicate(predicate) => self.test(predicate)?.map_or(Json::Null, Json::Bool).into(),
            Head::Arithmetic(symbol, operands) => Json::Number(self.arithmetic(*symbol, operands)?).into(),
            Head::Sign { negative, operand } => {
                for item in self.sequence(operand, true)? {
                    match item {
                        Item::Json(Json::Number(number)) => {
                            self.follow(
                                &expr.steps,
                                Json::Number(if *negative { number.neg() } else { number }).into(),
                                found,
                            )?;
                        }
                        _ if found.limit == 1 && expr.steps.is_empty() => {}
                        _ => bail!(
                            SQL_JSON_NUMBER_NOT_FOUND,
                            "operand of unary jsonpath operator is not a numeric value"
                        ),
                    }
                }
                return Ok(());
            }
        };
        self.follow(&expr.steps, item, found)
    }

    fn sequence(self, expr: &Expr, unwrap: bool) -> Result<Vec<Item>> {
        let mut found = self.found(false);
        self.evaluate(expr, &mut found)?;
        let mut items = Vec::with_capacity(found.items.len());
        for item in found.items {
            match item.elements().filter(|_| unwrap && self.lax) {
                Some(elements) => items.extend(elements.iter().cloned().map(Item::from)),
                None => items.push(item),
            }
        }
        Ok(items)
    }

    fn arithmetic(self, symbol: char, operands: &[Expr; 2]) -> Result<Numeric> {
        let (left, right) = (self.sequence(&operands[0], true)?, self.sequence(&operands[1], true)?);
        let ([Item::Json(Json::Number(left))], [Item::Json(Json::Number(right))]) = (&left[..], &right[..]) else {
            bail!(
                SINGLETON_SQL_JSON_ITEM_REQUIRED,
                "operand of jsonpath operator {symbol} is not a single numeric value"
            );
        };
        match symbol {
            '+' => left.add(right),
            '-' => left.sub(right),
            '*' => left.mul(right),
            '/' => left.div(right),
            _ => left.rem(right),
        }
    }

    fn follow(self, steps: &[Step], item: Item, found: &mut Found) -> Result<()> {
        self.query.env.check_interrupts()?;
        let unwraps = |step: &Step| match step {
            Step::Method(name, _) => !matches!(*name, "type" | "size"),
            other => matches!(other, Step::Key(_) | Step::AnyKey | Step::Filter(_)),
        };
        match (steps, item.elements()) {
            _ if found.items.len() >= found.limit => {}
            ([], _) if found.items.len() >= crate::Array::MAX_ELEMENTS => return Err(crate::Array::too_large()),
            ([], _) => found.items.push(item),
            ([step, rest @ ..], Some(elements)) if self.lax && unwraps(step) => {
                for element in elements {
                    if found.items.len() < found.limit {
                        self.apply(step, rest, &element.clone().into(), found)?;
                    }
                }
            }
            ([step, rest @ ..], _) => self.apply(step, rest, &item, found)?,
        }
        Ok(())
    }

    fn apply(self, step: &Step, rest: &[Step], item: &Item, found: &mut Found) -> Result<()> {
        let mismatch = |error: fn() -> Error| if self.lenient { Ok(()) } else { Err(error()) };
        let mut next = |json: &Json| self.follow(rest, json.clone().into(), found);
        match (step, item) {
            (Step::Key(key), Item::Json(json)) if let Some(member) = json.get(key) => next(member),
            (Step::Key(_), _) => mismatch(|| err!(SQL_JSON_MEMBER_NOT_FOUND, "JSON value does not contain the key")),
            (Step::AnyKey, Item::Json(Json::Object(members))) => members.iter().try_for_each(|member| next(&member.1)),
            (Step::AnyKey, _) => mismatch(|| {
                err!(SQL_JSON_OBJECT_NOT_FOUND, "jsonpath wildcard member accessor can only be applied to an object")
            }),
            (Step::AnyElement, Item::Json(Json::Array(elements))) => elements.iter().try_for_each(next),
            (Step::AnyElement, _) if self.lax => self.follow(rest, item.clone(), found),
            (Step::Elements(subscripts), _) if self.lax || item.elements().is_some() => {
                self.elements(subscripts, rest, item, found)
            }
            (Step::Method("size", _), _) if self.lax || item.elements().is_some() => {
                next(&Json::Number((item.elements().map_or(1, <[Json]>::len) as i64).into()))
            }
            (Step::AnyElement | Step::Elements(_) | Step::Method("size", _), _) => {
                mismatch(|| err!(SQL_JSON_ARRAY_NOT_FOUND, "jsonpath array accessor can only be applied to an array"))
            }
            (Step::Descendants(first, last), _) => {
                Scope { lenient: true, ..self }.descend((*first, *last), 0, rest, item, found)
            }
            (Step::Filter(condition), _) => match (Scope { current: Some(item), ..self }).test(condition)? {
                Some(true) => self.follow(rest, item.clone(), found),
                _ => Ok(()),
            },
            (Step::Method("keyvalue", _), _) => methods::key_values(item, self.query.root)?.iter().try_for_each(next),
            (Step::Method(name, arguments), _) => {
                self.follow(rest, methods::apply(name, arguments, item, self.query)?, found)
            }
        }
    }

    fn elements(
        self,
        subscripts: &[(Expr, Option<Expr>)],
        rest: &[Step],
        item: &Item,
        found: &mut Found,
    ) -> Result<()> {
        let last = item.elements().map_or(1, <[Json]>::len) as i64 - 1;
        let index = |expr: &Expr| {
            let index = match &(Scope { last, ..self }).sequence(expr, false)?[..] {
                [Item::Json(Json::Number(number))] => {
                    number.round_by(0, crate::numeric::Rounding::TowardZero)?.to_i64()
                }
                _ => None,
            };
            let index = index.filter(|&index| i32::try_from(index).is_ok());
            index.ok_or_else(|| err!(INVALID_SQL_JSON_SUBSCRIPT, "jsonpath array subscript is not a single integer"))
        };
        for (from, to) in subscripts {
            let from = index(from)?;
            let to = to.as_ref().map_or(Ok(from), index)?;
            if !self.lenient && (from < 0 || from > to || to > last) {
                bail!(INVALID_SQL_JSON_SUBSCRIPT, "jsonpath array subscript is out of bounds");
            }
            for at in from.max(0)..=to.min(last) {
                self.follow(
                    rest,
                    item.elements().map_or_else(|| item.clone(), |all| all[at as usize].clone().into()),
                    found,
                )?;
            }
        }
        Ok(())
    }

    /// `{last}` alone means the leaves, at whatever depth.
    fn descend(
        self,
        (first, last): (u32, u32),
        level: u32,
        rest: &[Step],
        item: &Item,
        found: &mut Found,
    ) -> Result<()> {
        let children: Option<Vec<&Json>> = match item {
            Item::Json(Json::Object(members)) => Some(members.iter().map(|member| &member.1).collect()),
            other => other.elements().map(|elements| elements.iter().collect()),
        };
        if level >= first || (first == u32::MAX && last == first && level > 0 && children.is_none()) {
            self.follow(rest, item.clone(), found)?;
        }
        let mut deeper = children.into_iter().flatten().filter(|_| level < last);
        deeper.try_for_each(|child| self.descend((first, last), level + 1, rest, &child.clone().into(), found))
    }

    fn test(self, predicate: &Predicate) -> Result<Option<bool>> {
        self.query.env.check_interrupts()?;
        let connect = |both: &[Predicate; 2], deciding: bool| match self.test(&both[0])? {
            first if first == Some(deciding) => Ok(first),
            first => self.test(&both[1]).map(|second| if second == Some(!deciding) { first } else { second }),
        };
        fn string(item: &Item) -> Option<&str> {
            if let Item::Json(Json::String(text)) = item { Some(text) } else { None }
        }
        match predicate {
            Predicate::And(both) => connect(both, false),
            Predicate::Or(both) => connect(both, true),
            Predicate::Not(inner) => Ok(self.test(inner)?.map(|value| !value)),
            Predicate::IsUnknown(inner) => Ok(Some(self.test(inner)?.is_none())),
            Predicate::Exists(expr) => {
                let mut found = self.found(true);
                Ok(caught(self.evaluate(expr, &mut found))?.ok().map(|()| !found.items.is_empty()))
            }
            Predicate::Compare(comparison, [left, right]) => {
                self.any_pair(left, right, true, |a, b| self.compare(*comparison, a, b))
            }
            Predicate::StartsWith([whole, start]) => {
                self.any_pair(whole, start, false, |a, b| Ok(string(a).zip(string(b)).map(|(a, b)| a.starts_with(b))))
            }
            Predicate::LikeRegex { subject, pattern, flags } => {
                self.any_pair(subject, &Head::Root.into(), false, |item, _| {
                    string(item)
                        .map(|text| Regex::for_text(pattern, regex_options(flags), text)?.is_match(text))
                        .transpose()
                })
            }
        }
    }

    /// Whether any pair of items passes. A lax path stops at the first that does, and a strict one at an unknown.
    fn any_pair(
        self,
        left: &Expr,
        right: &Expr,
        unwrap_right: bool,
        test: impl Fn(&Item, &Item) -> Result<Option<bool>>,
    ) -> Result<Option<bool>> {
        let Ok(left) = caught(self.sequence(left, true))? else { return Ok(None) };
        let Ok(right) = caught(self.sequence(right, unwrap_right))? else { return Ok(None) };
        let (deciding, mut result) = (self.lax.then_some(true), Some(false));
        for a in &left {
            self.query.env.check_interrupts()?;
            for b in &right {
                match test(a, b)? {
                    outcome if outcome == deciding => return Ok(outcome),
                    Some(false) => {}
                    outcome => result = outcome,
                }
            }
        }
        Ok(result)
    }

    fn compare(self, comparison: Comparison, left: &Item, right: &Item) -> Result<Option<bool>> {
        let order = match (left, right) {
            (Item::Json(Json::Null), Item::Json(Json::Null)) => Some(Ordering::Equal),
            (Item::Json(Json::Null), _) | (_, Item::Json(Json::Null)) => {
                return Ok(Some(comparison == Comparison::NotEqual));
            }
            (Item::Json(a), Item::Json(b)) if a.is_scalar() && a.rank() == b.rank() => Some(a.cmp_documents(b)),
            (Item::Moment(a, a_type, _), Item::Moment(b, b_type, _)) => {
                methods::compare_moments((a, *a_type), (b, *b_type), self.query)?
            }
            _ => None,
        };
        Ok(order.map(|order| comparison.holds(order)))
    }
}
