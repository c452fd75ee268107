//! `ts_rewrite`: replaces parts of a query, whatever the order and grouping of their ANDs and ORs.

use std::cmp::Ordering;

use super::query::Item;
use super::{Node, Operator, TsQuery};
use crate::{Env, Error, Result};

/// No tree is deeper, so walking one by recursion is safe.
const MAX_DEPTH: usize = 500;

impl TsQuery {
    /// An empty substitute removes the target.
    pub(crate) fn rewrite(&self, target: &TsQuery, substitute: &TsQuery, env: &dyn Env) -> Result<TsQuery> {
        match Tree::canonical(self)? {
            Some(tree) if !target.is_empty() => Tree::into_query(tree.rewrite(target, substitute, env)?),
            _ => Ok(self.clone()),
        }
    }

    /// Applies each target and substitute to what the earlier ones have left.
    pub fn rewrite_all(&self, rules: &[(&TsQuery, &TsQuery)], env: &dyn Env) -> Result<TsQuery> {
        let mut query = self.clone();
        for (target, substitute) in rules {
            query = query.rewrite(target, substitute, env)?;
        }
        Tree::into_query(Tree::canonical(&query)?)
    }
}

#[derive(Clone)]
struct Tree {
    item: Item,
    /// The right one first.
    operands: Vec<Tree>,
    /// It is a substitute, and is not searched.
    is_final: bool,
}

struct Rule<'a> {
    target: Tree,
    substitute: Option<Tree>,
    substitute_bytes: usize,
    added_bytes: usize,
    env: &'a dyn Env,
}

impl Tree {
    /// With `merges`, a run of ANDs or of ORs becomes one node, whose operands are in no order.
    fn new(query: &TsQuery, merges: bool) -> Result<Option<Tree>> {
        let built = query.try_fold(|node: Node<(Tree, usize)>| {
            let (item, parts) = match node {
                Node::Term(term) => (Item::Term(term.clone()), Vec::new()),
                Node::Not(inner) => (Item::Not, vec![inner]),
                Node::Join(operator, left, right) => (Item::Join(operator), vec![right, left]),
            };
            let (mut tree, mut depth) = (Tree { item, operands: Vec::new(), is_final: false }, 1);
            for (mut part, part_depth) in parts {
                if merges && tree.commutes() && part.item == tree.item {
                    if part.operands.len() > tree.operands.len() {
                        std::mem::swap(&mut part.operands, &mut tree.operands);
                    }
                    tree.operands.append(&mut part.operands);
                    depth = depth.max(part_depth);
                } else {
                    tree.operands.push(part);
                    depth = depth.max(part_depth + 1);
                }
            }
            if depth > MAX_DEPTH { Err(Error::too_deep()) } else { Ok((tree, depth)) }
        });
        Ok(built?.map(|(tree, _)| tree))
    }

    fn canonical(query: &TsQuery) -> Result<Option<Tree>> {
        let mut tree = Tree::new(query, true)?;
        tree.iter_mut().for_each(Tree::sort);
        Ok(tree)
    }

    fn commutes(&self) -> bool {
        matches!(self.item, Item::Join(Operator::And | Operator::Or))
    }

    fn sort(&mut self) {
        self.operands.iter_mut().for_each(Tree::sort);
        if self.commutes() {
            self.operands.sort_by(Tree::compare);
        }
    }

    fn compare(&self, other: &Tree) -> Ordering {
        let distance = |tree: &Tree| if let Item::Join(Operator::Phrase(distance)) = tree.item { distance } else { 0 };
        let mut operands = self.operands.iter().zip(&other.operands).map(|(own, other)| own.compare(other));
        (self.item.rank().cmp(&other.item.rank()))
            .then(other.operands.len().cmp(&self.operands.len()))
            .then_with(|| operands.find(|order| order.is_ne()).unwrap_or(Ordering::Equal))
            .then(distance(other).cmp(&distance(self)))
    }

    fn rewrite(self, target: &TsQuery, substitute: &TsQuery, env: &dyn Env) -> Result<Option<Tree>> {
        let Some(target) = Tree::canonical(target)? else { return Ok(Some(self)) };
        let substitute_bytes = substitute.len() * size_of::<Tree>();
        let substitute = Tree::new(substitute, false)?.map(|tree| Tree { is_final: true, ..tree });
        Rule { target, substitute, substitute_bytes, added_bytes: 0, env }.apply(self)
    }

    fn into_query(tree: Option<Tree>) -> Result<TsQuery> {
        let mut items = Vec::new();
        tree.into_iter().for_each(|tree| tree.flatten(&mut items));
        TsQuery::new(items)
    }

    /// Operands past the second are written before those two, and all are grouped from the right.
    fn flatten(mut self, items: &mut Vec<Item>) {
        let joins = self.operands.len().saturating_sub(1).max(1);
        let first_two = self.operands.len().min(2);
        self.operands[..first_two].reverse();
        self.operands.rotate_left(first_two);
        self.operands.into_iter().for_each(|operand| operand.flatten(items));
        items.extend(std::iter::repeat_n(self.item, joins));
    }
}

impl Rule<'_> {
    fn apply(&mut self, mut tree: Tree) -> Result<Option<Tree>> {
        self.env.check_interrupts()?;
        if tree.is_final {
            return Ok(Some(tree));
        } else if tree.compare(&self.target).is_eq() {
            return self.substitute();
        } else if let Some(is_matched) = self.among_operands(&tree) {
            let mut is_matched = is_matched.into_iter();
            tree.operands.retain(|_| is_matched.next() == Some(false));
            tree.operands.extend(self.substitute()?);
            tree.sort();
        }
        if matches!(tree.item, Item::Term(_)) {
            return Ok(Some(tree));
        }
        for operand in std::mem::take(&mut tree.operands) {
            tree.operands.extend(self.apply(operand)?);
        }
        let least_operands = if tree.item == Item::Not { 1 } else { 2 };
        Ok(if tree.operands.len() < least_operands { tree.operands.pop() } else { Some(tree) })
    }

    /// Which of the tree's operands are the target's, if it has them all.
    fn among_operands(&self, tree: &Tree) -> Option<Vec<bool>> {
        if !tree.commutes() || tree.item != self.target.item {
            return None;
        }
        let mut wanted = self.target.operands.iter().peekable();
        let is_next = |operand: &Tree| wanted.next_if(|wanted| wanted.compare(operand).is_eq()).is_some();
        let is_matched = tree.operands.iter().map(is_next).collect();
        wanted.peek().is_none().then_some(is_matched)
    }

    fn substitute(&mut self) -> Result<Option<Tree>> {
        self.added_bytes += self.substitute_bytes;
        crate::error::check_size(self.added_bytes).map(|()| self.substitute.clone())
    }
}
