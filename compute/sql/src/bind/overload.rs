//! Chooses among the overloads of a function or operator, as "Type Conversion" in PostgreSQL's manual describes.

use tarn_types::{Oid, TypeCatalog, oid};

use super::coerce::{Coercion, can_coerce, category};
use super::polymorphic::{Polymorphic, is_polymorphic};

pub(super) enum Choice {
    One(usize),
    None,
    Ambiguous,
}

/// Each candidate lists the type that it declares for each actual argument.
pub(super) fn choose(types: &dyn TypeCatalog, actual: &[Oid], candidates: &[&[Oid]]) -> Choice {
    if let Some(exact) = candidates.iter().position(|declared| *declared == actual) {
        return Choice::One(exact);
    }
    let mut left: Vec<usize> = (0..candidates.len()).filter(|&i| accepts(types, actual, candidates[i])).collect();
    if left.is_empty() {
        return Choice::None;
    }
    let bases: Vec<Oid> = actual.iter().map(|ty| types.base_oid(*ty)).collect();
    let known = |index: usize| bases.iter().zip(candidates[index]).filter(|(actual, _)| **actual != oid::UNKNOWN);
    keep_best(&mut left, |index| known(index).filter(|(actual, declared)| actual == declared).count());
    keep_best(&mut left, |index| {
        let preferred = |actual, declared| category(types, declared) == (category(types, actual).0, true);
        known(index).filter(|(actual, declared)| actual == declared || preferred(**actual, **declared)).count()
    });
    if left.len() > 1 && bases.contains(&oid::UNKNOWN) {
        narrow_by_unknowns(types, &bases, candidates, &mut left);
    }
    if let [only] = left[..] { Choice::One(only) } else { Choice::Ambiguous }
}

fn accepts(types: &dyn TypeCatalog, actual: &[Oid], declared: &[Oid]) -> bool {
    let pairs = || actual.iter().copied().zip(declared.iter().copied());
    pairs()
        .all(|(actual, declared)| is_polymorphic(declared) || can_coerce(types, actual, declared, Coercion::Implicit))
        && Polymorphic::infer(types, pairs()).is_some()
}

fn keep_best(left: &mut Vec<usize>, score: impl Fn(usize) -> usize) {
    let best = left.iter().map(|index| score(*index)).max();
    left.retain(|index| Some(score(*index)) == best);
}

/// An untyped literal leans towards strings, and then towards the type of the other arguments.
fn narrow_by_unknowns(types: &dyn TypeCatalog, actual: &[Oid], candidates: &[&[Oid]], left: &mut Vec<usize>) {
    let wanted = |position: usize| {
        let offered: Vec<_> = left.iter().map(|index| category(types, candidates[*index][position])).collect();
        let chosen = if offered.iter().any(|offer| offer.0 == 'S') { 'S' } else { offered[0].0 };
        let agreed = chosen == 'S' || offered.iter().all(|offer| offer.0 == chosen);
        agreed.then(|| (position, chosen, offered.contains(&(chosen, true))))
    };
    let unknowns = (0..actual.len()).filter(|position| actual[*position] == oid::UNKNOWN);
    if let Some(wishes) = unknowns.map(wanted).collect::<Option<Vec<_>>>() {
        let suits = |index: &usize| {
            wishes.iter().all(|&(position, chosen, preferred)| {
                let offer = category(types, candidates[*index][position]);
                offer.0 == chosen && (offer.1 || !preferred)
            })
        };
        if left.iter().any(suits) {
            left.retain(suits);
        }
    }
    let mut known = actual.iter().filter(|ty| **ty != oid::UNKNOWN);
    if let Some(first) = known.next().filter(|_| left.len() > 1)
        && known.all(|other| other == first)
    {
        left.retain(|index| accepts(types, &vec![*first; actual.len()], candidates[*index]));
    }
}
