//! WITH, and the scope that each query opens.

use arcstr::ArcStr;
use tarn_types::{Result, Type, bail, err, format_type, oid};

use super::Binder;
use super::scope::Level;
use super::select::Unknowns;
use crate::ast::{self, CteMaterialize, Locate, NodeEnum, NodeExt};
use crate::expr::Slot;
use crate::query::{Body, Command, Cte, Output, Query, SourceKind, Traversal};

/// The CTEs in scope, outermost first.
#[derive(Default)]
pub(super) struct Ctes {
    scope: Vec<Visible>,
    /// Constructs being bound in which a recursive reference is illegal, each with how many CTEs were in scope
    /// when it began.
    barriers: Vec<(usize, &'static str)>,
    /// A later member of a recursive WITH that must be bound before the current one can be.
    wanted: Option<usize>,
}

struct Visible {
    name: ArcStr,
    id: Slot,
    aliases: Vec<ArcStr>,
    traversal: Traversal,
    state: State,
    references: u32,
}

enum State {
    Waiting,
    /// Being bound, or put aside for another, at a point where it may not be read.
    Started {
        union: bool,
    },
    Recursing(Vec<Output>),
    Done {
        columns: Vec<Output>,
        readable: bool,
    },
}

impl Binder<'_> {
    /// Binds a query in a level of its own, after its WITH clause.
    pub(super) fn nested(
        &mut self,
        with: Option<&ast::WithClause>,
        bind: impl FnOnce(&mut Self) -> Result<Query>,
    ) -> Result<Query> {
        self.env.check_interrupts()?;
        self.levels.push(Level::default());
        let first = self.ctes.scope.len();
        let mut ctes = with.map(|with| self.with_clause(with)).transpose()?.unwrap_or_default();
        let query = bind(self)?;
        for visible in self.ctes.scope.drain(first..) {
            ctes.iter_mut().filter(|cte| cte.id == visible.id).for_each(|cte| cte.references = visible.references);
        }
        self.levels.pop();
        Ok(Query { with: ctes, recursive: with.is_some_and(|with| with.recursive), ..query })
    }

    pub(super) fn without_recursion<T>(
        &mut self,
        place: &'static str,
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.ctes.barriers.push((self.ctes.scope.len(), place));
        let result = bind(self)?;
        self.ctes.barriers.pop();
        Ok(result)
    }

    fn with_clause(&mut self, with: &ast::WithClause) -> Result<Vec<Cte>> {
        let nodes: Vec<&ast::CommonTableExpr> = nodes!(CommonTableExpr, with.ctes).map(AsRef::as_ref).collect();
        let first = self.ctes.scope.len();
        let mut ctes = Vec::with_capacity(nodes.len());
        for node in &nodes {
            if self.ctes.scope[first..].iter().any(|other| other.name == node.ctename) {
                return Err(err!(DUPLICATE_ALIAS, "WITH query name \"{}\" specified more than once", node.ctename)
                    .at(node.location));
            }
            let traversal = self.traversal(node).at(node.location)?;
            let query = (!with.recursive).then(|| self.query(node.ctequery.required()?, Unknowns::Text)).transpose()?;
            let (id, aliases) =
                (self.new_slot(), ast::names(&node.aliascolnames).into_iter().map(ArcStr::from).collect());
            self.ctes.scope.push(Visible {
                name: node.ctename.as_str().into(),
                id,
                aliases,
                traversal,
                state: State::Waiting,
                references: 0,
            });
            if let Some(query) = query {
                ctes.push(self.finish_cte(self.ctes.scope.len() - 1, node, query).at(node.location)?);
            }
        }
        for index in first..first + nodes.len() {
            self.recursive_member(index, first, &nodes, &mut ctes)?;
        }
        Ok(ctes)
    }

    /// Binds a member of WITH RECURSIVE, first binding any later member that it turns out to need.
    fn recursive_member(
        &mut self,
        index: usize,
        first: usize,
        nodes: &[&ast::CommonTableExpr],
        ctes: &mut Vec<Cte>,
    ) -> Result<()> {
        let node = nodes[index - first];
        while !matches!(self.ctes.scope[index].state, State::Done { .. }) {
            let (levels, barriers) = (self.levels.len(), self.ctes.barriers.len());
            let references: Vec<u32> = self.ctes.scope.iter().map(|visible| visible.references).collect();
            match (self.recursive_query(index, node.ctequery.required()?), self.ctes.wanted) {
                (Ok(query), _) => ctes.push(self.finish_cte(index, node, query).at(node.location)?),
                (Err(_), Some(wanted)) if (first..first + nodes.len()).contains(&wanted) => {
                    self.ctes.wanted = None;
                    self.levels.truncate(levels);
                    self.ctes.barriers.truncate(barriers);
                    self.ctes.scope.truncate(references.len());
                    self.ctes.scope.iter_mut().zip(references).for_each(|(visible, count)| visible.references = count);
                    self.ctes.scope[index].state = State::Waiting;
                    if nodes.len() <= self.ctes.barriers.iter().filter(|barrier| barrier.0 == 0).count() {
                        bail!(FEATURE_NOT_SUPPORTED, "mutual recursion between WITH items is not implemented");
                    }
                    // A barrier in front of nothing only counts how many members are waiting on one another.
                    self.ctes.barriers.push((0, ""));
                    self.recursive_member(wanted, first, nodes, ctes)?;
                    self.ctes.barriers.pop();
                }
                (Err(error), _) => return Err(error),
            }
        }
        Ok(())
    }

    fn recursive_query(&mut self, index: usize, node: &NodeEnum) -> Result<Query> {
        let union = match node {
            NodeEnum::SelectStmt(select) if select.op() == ast::SetOperation::SetopUnion => Some(select),
            _ => None,
        };
        self.ctes.scope[index].state = State::Started { union: union.is_some() };
        let Some(union) = union else { return self.query(node, Unknowns::Text) };
        self.nested(union.with_clause.as_ref(), |binder| {
            let mut query = binder.set_operation(union, Some(index))?;
            binder.limits(union, &mut query)?;
            Ok(query)
        })
    }

    /// Lets the right side of a CTE's UNION read the CTE, with the columns of the left side.
    pub(super) fn open_recursion(&mut self, index: usize, columns: &[Output]) -> Result<()> {
        let mut columns = self.ctes.scope[index].renamed(columns)?;
        columns
            .iter_mut()
            .filter(|column| column.ty.oid == oid::UNKNOWN)
            .for_each(|column| column.ty = Type::of(oid::TEXT));
        let added = self.traversal_columns(&self.ctes.scope[index].traversal.clone(), &columns)?;
        columns.extend(added);
        self.ctes.scope[index].state = State::Recursing(columns);
        Ok(())
    }

    fn finish_cte(&mut self, index: usize, node: &ast::CommonTableExpr, mut query: Query) -> Result<Cte> {
        let visible = &self.ctes.scope[index];
        let recursive = visible.references > 0;
        if let (true, State::Recursing(initial)) = (recursive, &visible.state) {
            self.check_recursive(&visible.name, initial, &query)?;
        }
        let (mut traversal, own) = (visible.traversal.clone(), visible.renamed(&query.columns)?);
        match traversal == Traversal::default() {
            true => {}
            false if recursive => self.add_traversal(&mut traversal, &mut query, &own)?,
            false => bail!(SYNTAX_ERROR, "WITH query is not recursive"),
        }
        if query.command() != Command::Select && self.depth() > 1 {
            bail!(FEATURE_NOT_SUPPORTED, "WITH clause containing a data-modifying statement must be at the top level");
        }
        let readable = !matches!(&query.body, Body::Modify(modify) if modify.returning.is_none());
        let visible = &mut self.ctes.scope[index];
        (visible.state, visible.references) = (State::Done { columns: visible.renamed(&query.columns)?, readable }, 0);
        let materialized = match node.ctematerialized() {
            CteMaterialize::Always => Some(true),
            CteMaterialize::Never => Some(false),
            _ => None,
        };
        let (name, aliases) = (visible.name.clone(), visible.aliases.clone());
        Ok(Cte { id: visible.id, name, aliases, query, recursive, materialized, references: 0, traversal })
    }

    fn check_recursive(&self, name: &str, initial: &[Output], query: &Query) -> Result<()> {
        let clauses = [
            (!query.order_by.is_empty(), "ORDER BY"),
            (query.offset.is_some(), "OFFSET"),
            (query.limit.is_some(), "LIMIT"),
        ];
        if let Some((_, clause)) = clauses.iter().find(|clause| clause.0) {
            bail!(FEATURE_NOT_SUPPORTED, "{clause} in a recursive query is not implemented");
        }
        if let Body::SetOperation(union) = &query.body
            && union
                .right
                .query
                .select()
                .and_then(|select| select.grouping.as_ref())
                .is_some_and(|g| !g.aggregates.is_empty())
        {
            bail!(INVALID_RECURSION, "aggregate functions are not allowed in a recursive query's recursive term");
        }
        let differs = |(initial, overall): &(&Output, &Output)| initial.ty != overall.ty;
        if let Some((index, (initial, overall))) =
            initial.iter().zip(&query.columns).enumerate().find(|(_, pair)| differs(pair))
        {
            let (number, initial, overall) =
                (index + 1, format_type(initial.ty, self.env), format_type(overall.ty, self.env));
            return Err(err!(
                DATATYPE_MISMATCH,
                "recursive query \"{name}\" column {number} has type {initial} in non-recursive term but type {overall} overall"
            )
            .hint("Cast the output of the non-recursive term to the correct type."));
        }
        Ok(())
    }

    /// A reference to the CTE with this name, if there is one, and the columns that it offers.
    pub(super) fn cte_reference(&mut self, name: &str) -> Result<Option<(SourceKind, Vec<Output>)>> {
        let Some(index) = self.ctes.scope.iter().rposition(|visible| visible.name == name) else { return Ok(None) };
        let barrier = self.ctes.barriers.iter().rfind(|barrier| barrier.0 > index).map(|barrier| barrier.1);
        let visible = &mut self.ctes.scope[index];
        let misplaced =
            |place: &str| err!(INVALID_RECURSION, "recursive reference to query \"{name}\" must not appear {place}");
        let (columns, working) = match (&visible.state, barrier) {
            (State::Waiting, _) => {
                self.ctes.wanted = Some(index);
                bail!(FEATURE_NOT_SUPPORTED, "mutual recursion between WITH items is not implemented");
            }
            (State::Started { union: true }, _) => return Err(misplaced("within its non-recursive term")),
            (State::Started { union: false }, _) => bail!(
                INVALID_RECURSION,
                "recursive query \"{name}\" does not have the form non-recursive-term UNION [ALL] recursive-term"
            ),
            (State::Recursing(_), Some(place)) => return Err(misplaced(&format!("within {place}"))),
            (State::Recursing(_), _) if visible.references > 0 => return Err(misplaced("more than once")),
            (State::Recursing(columns), _) => (columns.clone(), true),
            (State::Done { readable: false, .. }, _) => {
                bail!(FEATURE_NOT_SUPPORTED, "WITH query \"{name}\" does not have a RETURNING clause")
            }
            (State::Done { columns, .. }, _) => (columns.clone(), false),
        };
        visible.references += 1;
        Ok(Some((SourceKind::Cte { id: visible.id, name: visible.name.clone(), working }, columns)))
    }
}

impl Ctes {
    /// How many of the last columns of a CTE come from SEARCH and CYCLE.
    pub(super) fn added_columns(&self, id: Slot) -> usize {
        let traversals = self.scope.iter().filter(|visible| visible.id == id).map(|visible| &visible.traversal);
        traversals
            .map(|traversal| usize::from(traversal.search.is_some()) + 2 * usize::from(traversal.cycle.is_some()))
            .sum()
    }
}

impl Visible {
    fn renamed(&self, columns: &[Output]) -> Result<Vec<Output>> {
        if self.aliases.len() > columns.len() {
            let (name, available, specified) = (&self.name, columns.len(), self.aliases.len());
            bail!(
                INVALID_COLUMN_REFERENCE,
                "WITH query \"{name}\" has {available} columns available but {specified} columns specified"
            );
        }
        let mut columns = columns.to_vec();
        columns.iter_mut().zip(&self.aliases).for_each(|(column, alias)| column.name = alias.clone());
        Ok(columns)
    }
}
