//! The *items* that inverted lists are kept for: an array's elements, the keys and scalars anywhere in a `jsonb`, lexemes
//! and trigrams.
//!
//! Items lose their place in the value, and some are cut short. So a search finds a superset, and the condition is
//! checked again.

use indexmap::IndexSet;
use tarn_search::postings::{Detail, Impact, Need};
use tarn_sql::catalog::Items;
use tarn_types::search::trigram::{self, Measure, Trigram};
use tarn_types::search::{Node, Operator, Term, TsQuery};
use tarn_types::{Json, Result, Value, encode_key};

use crate::Context;

const MAX_ELEMENT_BYTES: usize = 120;
/// ANDs and ORs that alternate more often than this are left to the check.
const MAX_DEPTH: usize = 32;
/// Of the elements or trigrams that a row needs all of, so many are looked up.
const MAX_NEEDED: usize = 16;

/// What the items of each term of a query begin with.
pub type Terms = IndexSet<Vec<u8>>;

pub fn detail(kind: Items) -> Detail {
    if kind == Items::Lexemes { Detail::Impact } else { Detail::Presence }
}

/// Gives each distinct item of a value.
pub fn each(cx: &Context, kind: Items, value: &Value, visit: &mut dyn FnMut(&[u8], Impact)) -> Result<()> {
    let items = match kind {
        Items::Elements => elements(value),
        Items::Trigrams => trigrams(trigram::of_text(value.as_str(), cx)?),
        Items::Lexemes => {
            let (length, mut item) = (value.as_tsvector().words(), Vec::new());
            for (text, positions) in value.as_tsvector().entries() {
                item.clear();
                item.extend(text.bytes().chain([0]));
                visit(&item, Impact::new(positions, length));
            }
            Terms::new()
        }
    };
    items.iter().for_each(|item| visit(item, Impact::ONCE));
    Ok(())
}

/// Each has its length before it.
fn elements(value: &Value) -> Terms {
    let mut values = Vec::new();
    match value {
        Value::Array(array) => values.extend(array.elements.iter().filter_map(Value::non_null).cloned()),
        Value::Jsonb(document) => add_scalars(document, &mut values),
        _ => {}
    }
    let item = |value: &Value| {
        let mut bytes = Vec::new();
        encode_key(value, false, false, &mut bytes);
        bytes.truncate(MAX_ELEMENT_BYTES);
        [&[bytes.len() as u8], &bytes[..]].concat()
    };
    values.iter().map(item).collect()
}

/// A key and an equal string are the same item, as `?` finds either.
fn add_scalars(document: &Json, scalars: &mut Vec<Value>) {
    match document {
        Json::Array(elements) => elements.iter().for_each(|element| add_scalars(element, scalars)),
        Json::Object(members) => {
            for (name, value) in members.iter() {
                scalars.push(Json::String(name.clone()).into());
                add_scalars(value, scalars);
            }
        }
        scalar => scalars.push(scalar.clone().into()),
    }
}

/// A zero byte ends a whole lexeme, so those with a prefix lie together.
pub fn lexeme(term: &Term) -> Vec<u8> {
    term.text.bytes().chain((!term.is_prefix).then_some(0)).collect()
}

fn trigrams(found: Vec<Trigram>) -> Terms {
    found.into_iter().map(|trigram| trigram.bytes().to_vec()).collect()
}

/// What a row needs to satisfy `column operator operand`, and the terms that this is in.
pub fn need(cx: &Context, kind: Items, operator: &str, operand: &Value) -> Result<(Need, Terms)> {
    let all = |terms: Terms| {
        let terms: Terms = terms.iter().step_by(terms.len().div_ceil(MAX_NEEDED).max(1)).cloned().collect();
        (Need::All((0..terms.len()).map(Need::Term).collect()), terms)
    };
    let any = |terms: Terms| (Need::Any((0..terms.len()).map(Need::Term).collect()), terms);
    let string = |name: &Value| Value::from(Json::String(name.as_text().clone()));
    let strings = || Value::array(operand.as_array().elements.iter().filter_map(Value::non_null).map(string));
    let similar = |measure: Measure| {
        let terms = trigrams(trigram::of_text(operand.as_str(), cx)?);
        Ok((Need::AtLeast(measure.least_in_common(terms.len(), cx), (0..terms.len()).collect()), terms))
    };
    Ok(match (kind, operator) {
        _ if operand.is_null() => any(Terms::new()),
        (Items::Elements, "?") => all(elements(&string(operand))),
        (Items::Elements, "?&") => all(elements(&strings())),
        (Items::Elements, "?|") => any(elements(&strings())),
        (Items::Elements, "&&") => any(elements(operand)),
        (Items::Elements, _) => all(elements(operand)),
        (Items::Trigrams, "%") => return similar(Measure::Whole),
        (Items::Trigrams, "%>") => return similar(Measure::Word),
        (Items::Trigrams, "%>>") => return similar(Measure::StrictWord),
        (Items::Trigrams, _) => all(trigrams(trigram::of_pattern(operand.as_str(), cx)?)),
        (Items::Lexemes, _) => {
            let mut terms = Terms::new();
            (need_of_query(operand.as_tsquery(), &mut terms), terms)
        }
    })
}

/// A phrase needs both its sides, and a negation nothing. Terms that are new are added.
pub fn need_of_query(query: &TsQuery, terms: &mut Terms) -> Need {
    let sought: Terms = query.sought_terms().iter().map(lexeme).collect();
    let folded = query.fold(|node: Node<(Need, usize)>| match node {
        Node::Term(term) if sought.contains(&lexeme(term)) => (Need::Term(terms.insert_full(lexeme(term)).0), 0),
        Node::Term(_) | Node::Not(_) => (Need::NOTHING, 0),
        Node::Join(operator, left, right) => {
            let [mut left, mut right] = [left, right].map(|(need, depth)| match (need, operator) {
                (Need::Any(parts), Operator::Or) | (Need::All(parts), Operator::And | Operator::Phrase(_)) => {
                    (parts, depth)
                }
                (other, _) => (vec![other], depth + 1),
            });
            if left.0.len() < right.0.len() {
                std::mem::swap(&mut left, &mut right);
            }
            left.0.append(&mut right.0);
            match left.1.max(right.1) {
                depth if depth > MAX_DEPTH => (Need::NOTHING, 0),
                depth if operator == Operator::Or => (Need::Any(left.0), depth),
                depth => (Need::All(left.0), depth),
            }
        }
    });
    folded.map_or(Need::Any(Vec::new()), |(need, _)| need)
}
