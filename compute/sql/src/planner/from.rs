//! A FROM clause as a set of members that may be joined in many orders.
//!
//! Inner joins commute with one another and with the left joins beside them, so all of these make one flat group.
//! The nullable side of an outer join stays together as a single member.

use super::properties::{conjuncts, provided_by, rejects_nulls};
use super::pull_up::is_unit;
use crate::expr::{Expr, Slot};
use crate::plan::SlotSet;
use crate::query::{FromItem, JoinKind, Source};

#[derive(Clone, Default)]
pub(super) struct Group {
    pub members: Vec<Member>,
    /// Each applies once its slots are there, after any left join that fills them.
    pub conditions: Vec<Expr>,
    /// Set to true in each row, so that an outer join's padding can be told from a row of NULLs.
    pub marker: Option<Slot>,
}

#[derive(Clone)]
pub(super) struct Member {
    pub part: Part,
    pub provides: SlotSet,
    /// For the nullable side of a left join, its ON conditions.
    pub optional: Option<Vec<Expr>>,
}

#[derive(Clone)]
pub(super) enum Part {
    Source(Box<Source>),
    Group(Group),
    Full { left: Group, right: Group, on: Vec<Expr> },
}

impl Group {
    pub fn new(from: Vec<FromItem>, conditions: Vec<Expr>) -> Self {
        let mut group = Self::default();
        from.into_iter().for_each(|item| group.add(item));
        group.conditions.extend(conditions);
        group.reduce_outer_joins();
        group
    }

    fn of(item: FromItem) -> Self {
        Self::new(vec![item], Vec::new())
    }

    fn add(&mut self, item: FromItem) {
        match item {
            FromItem::Source(source) if is_unit(&source) => {}
            FromItem::Source(source) => {
                self.members.push(Member {
                    provides: provided_by(&source),
                    part: Part::Source(source),
                    optional: None,
                });
            }
            FromItem::Join(join) if join.kind == JoinKind::Inner => {
                self.add(join.left);
                self.add(join.right);
                self.conditions.extend(conjuncts(join.on));
            }
            FromItem::Join(join) => {
                self.add_join(join.kind, Self::of(join.left), Self::of(join.right), conjuncts(join.on))
            }
        }
    }

    pub fn add_join(&mut self, kind: JoinKind, left: Self, right: Self, on: Vec<Expr>) {
        match kind {
            JoinKind::Right => self.add_join(JoinKind::Left, right, left, on),
            JoinKind::Full => {
                let provides = left.provides().union(&right.provides());
                self.members.push(Member { part: Part::Full { left, right, on }, provides, optional: None });
            }
            JoinKind::Left => {
                self.absorb(left);
                self.members.push(right.into_optional(on));
            }
            JoinKind::Inner => {
                self.absorb(left);
                self.absorb(right);
                self.conditions.extend(on);
            }
        }
    }

    fn absorb(&mut self, other: Self) {
        self.members.extend(other.members);
        self.conditions.extend(other.conditions);
        self.marker = self.marker.or(other.marker);
    }

    fn into_optional(mut self, on: Vec<Expr>) -> Member {
        if let ([Member { optional: None, .. }], None) = (&self.members[..], self.marker) {
            self.conditions.extend(on);
            return Member { optional: Some(self.conditions), ..self.members.remove(0) };
        }
        Member { provides: self.provides(), part: Part::Group(self), optional: Some(on) }
    }

    /// A left join is an inner one if a condition would reject its padding anyway.
    fn reduce_outer_joins(&mut self) {
        let is_reducible = |member: &Member, conditions: &[Expr]| {
            member.optional.is_some() && conditions.iter().any(|condition| rejects_nulls(condition, &member.provides))
        };
        while let Some(index) = self.members.iter().position(|member| is_reducible(member, &self.conditions)) {
            let member = self.members.remove(index);
            self.conditions.extend(member.optional.into_iter().flatten());
            match member.part {
                Part::Group(inner) => self.absorb(inner),
                part => self.members.insert(index, Member { part, provides: member.provides, optional: None }),
            }
        }
    }

    pub fn provides(&self) -> SlotSet {
        self.members.iter().fold(self.marker.into_iter().collect(), |all: SlotSet, member| all.union(&member.provides))
    }

    /// Every source, and whether an outer join can make it NULL.
    pub fn sources(&self) -> Vec<(&Source, bool)> {
        let mut sources = Vec::new();
        for member in &self.members {
            let inner = match &member.part {
                Part::Source(source) => {
                    sources.push((&**source, member.optional.is_some()));
                    continue;
                }
                Part::Group(group) => group.sources(),
                Part::Full { left, right, .. } => [left.sources(), right.sources()].concat(),
            };
            sources.extend(inner.into_iter().map(|(source, _)| (source, true)));
        }
        sources
    }
}
