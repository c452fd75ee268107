//! `tsquery`: terms joined by operators.
//!
//! A query of many words is as deep as it is long. So it is a list in postfix order, and nothing here recurses.

use std::convert::Infallible;

use arcstr::ArcStr;
use serde::{Deserialize, Serialize};

use super::{MAX_TOTAL_BYTES, Position, Weight, checksum, take, take_lexeme, write_quoted};
use crate::Result;

pub(super) const MAX_DISTANCE: u16 = Position::LAST + 1;

/// The codes of the binary form.
const TERM: u8 = 1;
const OPERATOR: u8 = 2;
const NOT: u8 = 1;
const AND: u8 = 2;
const OR: u8 = 3;
const PHRASE: u8 = 4;

/// Equal only if identical. As SQL values, queries compare by [`TsQuery::sort_key`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TsQuery {
    pub(super) items: Vec<Item>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Item {
    Term(Term),
    Not,
    Join(Operator),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Term {
    pub text: ArcStr,
    /// The bits of the weights that it asks for. None stands for all.
    pub weights: u8,
    pub is_prefix: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Operator {
    And,
    Or,
    /// The right operand comes exactly so many words after the left.
    Phrase(u16),
}

/// A part of a query, with what has been made of its operands.
pub enum Node<'q, T> {
    Term(&'q Term),
    Not(T),
    Join(Operator, T, T),
}

impl Term {
    pub(super) fn fits(&self, lexeme: &str) -> bool {
        if self.is_prefix { lexeme.starts_with(self.text.as_str()) } else { lexeme == self.text }
    }

    pub(super) fn admits(&self, position: Position) -> bool {
        self.weights == 0 || self.weights & position.weight().bit() != 0
    }

    fn write(&self, out: &mut String) {
        write_quoted(&self.text, out);
        out.extend((self.is_prefix || self.weights != 0).then_some(':'));
        out.extend(self.is_prefix.then_some('*'));
        out.extend(Weight::ALL.into_iter().rev().filter(|weight| self.weights & weight.bit() != 0).map(Weight::letter));
    }
}

impl Operator {
    pub(crate) fn phrase(distance: i64) -> Result<Operator> {
        match u16::try_from(distance) {
            Ok(distance @ ..=MAX_DISTANCE) => Ok(Operator::Phrase(distance)),
            _ => bail!(
                INVALID_PARAMETER_VALUE,
                "distance in phrase operator must be an integer value between zero and {MAX_DISTANCE} inclusive"
            ),
        }
    }
}

impl Item {
    /// The higher binds more tightly.
    pub(super) fn precedence(&self) -> u8 {
        match self {
            Item::Join(Operator::Or) => 1,
            Item::Join(Operator::And) => 2,
            Item::Join(Operator::Phrase(_)) => 3,
            Item::Not | Item::Term(_) => 4,
        }
    }

    fn code(&self) -> u8 {
        match self {
            Item::Term(_) => 0,
            Item::Not => NOT,
            Item::Join(Operator::And) => AND,
            Item::Join(Operator::Or) => OR,
            Item::Join(Operator::Phrase(_)) => PHRASE,
        }
    }

    /// How it orders among others, before operands and distances count.
    pub(super) fn rank(&self) -> (u8, u32, &str) {
        match self {
            Item::Term(term) => (u8::MAX, checksum(term.text.as_bytes()) ^ u32::MAX >> 1, &term.text),
            operator => (!operator.code(), 0, ""),
        }
    }
}

impl TsQuery {
    pub(super) fn new(items: Vec<Item>) -> Result<TsQuery> {
        let query = TsQuery { items };
        // The last term need only begin within the limit.
        if query.terms().rev().skip(1).map(|term| term.text.len() + 1).sum::<usize>() >= MAX_TOTAL_BYTES {
            bail!(PROGRAM_LIMIT_EXCEEDED, "tsquery is too large");
        }
        crate::error::check_size(query.heap_bytes()).map(|()| query)
    }

    /// The number of terms and operators.
    pub fn len(&self) -> usize {
        self.items.len()
    }

    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    /// With each one's index among the items.
    pub(super) fn numbered_terms(&self) -> impl DoubleEndedIterator<Item = (usize, &Term)> {
        let items = self.items.iter().enumerate();
        items.filter_map(|(index, item)| if let Item::Term(term) = item { Some((index, term)) } else { None })
    }

    pub(crate) fn terms(&self) -> impl DoubleEndedIterator<Item = &Term> {
        self.numbered_terms().map(|(_, term)| term)
    }

    /// Computes a result from the terms up. An empty query has none.
    pub fn fold<'q, T>(&'q self, mut visit: impl FnMut(Node<'q, T>) -> T) -> Option<T> {
        let Ok(result) = self.try_fold(|node| Ok::<T, Infallible>(visit(node)));
        result
    }

    pub(super) fn try_fold<'q, T, E>(
        &'q self,
        mut visit: impl FnMut(Node<'q, T>) -> Result<T, E>,
    ) -> Result<Option<T>, E> {
        let mut results = Vec::new();
        for item in &self.items {
            let node = match item {
                Item::Term(term) => Node::Term(term),
                Item::Not => Node::Not(operand(&mut results)),
                Item::Join(operator) => {
                    let right = operand(&mut results);
                    Node::Join(*operator, operand(&mut results), right)
                }
            };
            results.push(visit(node)?);
        }
        Ok(results.pop())
    }

    pub(crate) fn join(&self, operator: Operator, right: &TsQuery) -> Result<TsQuery> {
        let operator = (!self.is_empty() && !right.is_empty()).then_some(Item::Join(operator));
        TsQuery::new(self.items.iter().chain(&right.items).cloned().chain(operator).collect())
    }

    pub(crate) fn negated(&self) -> Result<TsQuery> {
        TsQuery::new(self.items.iter().cloned().chain((!self.is_empty()).then_some(Item::Not)).collect())
    }

    /// What is left when every negation is taken to be true. It is empty if the whole is then true.
    pub(crate) fn without_negations(&self) -> TsQuery {
        let mut items = Vec::new();
        // Each result is where the part's items begin, if it has any.
        self.fold(|node: Node<Option<usize>>| match node {
            Node::Term(term) => {
                items.push(Item::Term(term.clone()));
                Some(items.len() - 1)
            }
            Node::Join(operator, Some(start), Some(_)) => {
                items.push(Item::Join(operator));
                Some(start)
            }
            Node::Not(start) | Node::Join(Operator::Or, start, None) | Node::Join(Operator::Or, None, start) => {
                items.truncate(start?);
                None
            }
            Node::Join(_, left, right) => left.or(right),
        });
        TsQuery { items }
    }

    /// For each item, how many items its part of the query has.
    fn sizes(&self) -> Vec<usize> {
        let mut sizes = Vec::with_capacity(self.len());
        self.fold(|node| {
            let size = match node {
                Node::Term(_) => 1,
                Node::Not(inner) => inner + 1,
                Node::Join(_, left, right) => left + right + 1,
            };
            sizes.push(size);
            size
        });
        sizes
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        self.len() * size_of::<Item>() + self.terms().map(|term| 16 + term.text.len()).sum::<usize>()
    }

    /// Bytes that order as the queries do: by size, and then from the root. Weights and prefixes do not count.
    pub(crate) fn sort_key(&self) -> Vec<u8> {
        let totals = [self.len(), self.terms().map(|term| term.text.len() + 1).sum()];
        let mut key: Vec<u8> = totals.into_iter().flat_map(|total| (total as u32).to_be_bytes()).collect();
        // A distance counts after its operands, so it waits here with the index of their first item.
        let (sizes, mut distances) = (self.sizes(), Vec::new());
        for (index, item) in self.items.iter().enumerate().rev() {
            let (kind, checksum, text) = item.rank();
            key.extend([kind].into_iter().chain(checksum.to_be_bytes()).chain(text.bytes()).chain([0]));
            if let Item::Join(Operator::Phrase(distance)) = item {
                distances.push((index + 1 - sizes[index], *distance));
            }
            while let Some((_, distance)) = distances.pop_if(|waiting| waiting.0 == index) {
                key.extend((!distance).to_be_bytes());
            }
        }
        key
    }

    pub(crate) fn write(&self, out: &mut String) {
        enum Step {
            /// An item, and the least precedence that it may have without parentheses.
            Part(usize, u8),
            Between(Operator),
            Close,
        }
        let sizes = self.sizes();
        let mut steps = Vec::from_iter(self.len().checked_sub(1).map(|root| Step::Part(root, 0)));
        while let Some(step) = steps.pop() {
            match step {
                Step::Close => out.push_str(" )"),
                Step::Between(Operator::And) => out.push_str(" & "),
                Step::Between(Operator::Or) => out.push_str(" | "),
                Step::Between(Operator::Phrase(1)) => out.push_str(" <-> "),
                Step::Between(Operator::Phrase(distance)) => out.push_str(&format!(" <{distance}> ")),
                Step::Part(index, least) => match (&self.items[index], self.items[index].precedence()) {
                    (Item::Term(term), _) => term.write(out),
                    (Item::Not, own) => {
                        out.push('!');
                        steps.push(Step::Part(index - 1, own));
                    }
                    (Item::Join(operator), own) => {
                        if own < least {
                            out.push_str("( ");
                            steps.push(Step::Close);
                        }
                        let right = Step::Part(index - 1, own + u8::from(matches!(operator, Operator::Phrase(_))));
                        steps.extend([right, Step::Between(*operator), Step::Part(index - 1 - sizes[index - 1], own)]);
                    }
                },
            }
        }
    }

    /// The protocol's binary form, which is also the stored one. It begins with the root.
    pub(crate) fn write_binary(&self, out: &mut Vec<u8>) {
        out.extend((self.len() as u32).to_be_bytes());
        for item in self.items.iter().rev() {
            match item {
                Item::Term(term) => {
                    out.extend([TERM, term.weights, term.is_prefix.into()]);
                    out.extend(term.text.bytes().chain([0]));
                }
                operator => out.extend([OPERATOR, operator.code()]),
            }
            if let Item::Join(Operator::Phrase(distance)) = item {
                out.extend(distance.to_be_bytes());
            }
        }
    }

    pub(crate) fn from_binary(mut bytes: &[u8]) -> Option<TsQuery> {
        let count = u32::from_be_bytes(take(&mut bytes)?);
        let (mut items, mut awaited) = (Vec::new(), usize::from(count > 0));
        for _ in 0..count {
            let (item, operands) = match take(&mut bytes)? {
                [TERM, weights @ ..16] => {
                    let is_prefix = take(&mut bytes)? != [0];
                    (Item::Term(Term { text: take_lexeme(&mut bytes)?.into(), weights, is_prefix }), 0)
                }
                [OPERATOR, NOT] => (Item::Not, 1),
                [OPERATOR, AND] => (Item::Join(Operator::And), 2),
                [OPERATOR, OR] => (Item::Join(Operator::Or), 2),
                [OPERATOR, PHRASE] => {
                    (Item::Join(Operator::phrase(u16::from_be_bytes(take(&mut bytes)?).into()).ok()?), 2)
                }
                _ => return None,
            };
            awaited = awaited.checked_sub(1)? + operands;
            items.push(item);
        }
        items.reverse();
        TsQuery::new(items).ok().filter(|_| awaited == 0 && bytes.is_empty())
    }
}

pub(super) fn operand<T>(results: &mut Vec<T>) -> T {
    results.pop().expect("an operator follows its operands")
}
