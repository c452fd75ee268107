//! The ways to reach a table's rows.

use arcstr::ArcStr;

use crate::catalog::Attribute;
use crate::expr::Expr;

#[derive(Clone, Debug)]
pub enum Path {
    All,
    Index(IndexPath),
    Match(Matching),
    Ranked(Box<Ranked>),
    /// The rows that any of several indexes finds, each once.
    Union(Vec<Path>),
    /// At least the rows that all of several indexes find.
    Intersection(Vec<Path>),
    RowId(Probe),
    /// The rows of a system relation in which one column has a value.
    Lookup(Attribute, Probe),
}

#[derive(Clone, Debug)]
pub struct IndexPath {
    /// A position in the table's indexes.
    pub index: usize,
    /// For the leading key columns.
    pub equal: Vec<Probe>,
    /// Bounds on the next key column, and whether each is inclusive.
    pub lower: Option<(Expr, bool)>,
    pub upper: Option<(Expr, bool)>,
    pub backward: bool,
}

/// The values to look for.
#[derive(Clone, Debug)]
pub enum Probe {
    Value(Expr),
    Null,
    Array(Expr),
    /// Those of a hashed subplan.
    Subplan(u32),
}

/// The rows of a search index that may satisfy a `@>`, `@@`, `LIKE` or the like, which is checked again afterwards.
#[derive(Clone, Debug)]
pub struct Matching {
    pub index: usize,
    pub column: usize,
    pub operator: ArcStr,
    /// The right operand, and for a shape perhaps a distance from it.
    pub operands: Vec<Expr>,
}

/// The rows in the order of a key, with the help of a search index.
#[derive(Clone, Debug)]
pub struct Ranked {
    pub index: usize,
    pub column: usize,
    /// Over the row's own slots.
    pub key: Expr,
    pub score: Score,
    /// The key's arguments other than the column. For a text's score, the query that rows must match comes first.
    pub operands: Vec<Expr>,
    /// For a text's score, the path that finds the same rows in no order.
    pub matching: Option<Path>,
    /// Finds at least the rows that are wanted.
    pub within: Option<Path>,
    /// A row may come later than it should.
    pub is_approximate: bool,
}

/// A distance rises from row to row, and the others fall.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Score {
    Distance,
    TsRank,
    Bm25,
}

impl Path {
    /// Its position in the table's indexes.
    pub fn index(&self) -> Option<usize> {
        match self {
            Self::Index(IndexPath { index, .. }) | Self::Match(Matching { index, .. }) => Some(*index),
            Self::Ranked(path) => Some(path.index),
            _ => None,
        }
    }

    /// The paths that give it bitmaps of rows.
    pub fn parts(&self) -> &[Path] {
        match self {
            Self::Union(paths) | Self::Intersection(paths) => paths,
            Self::Ranked(path) => path.within.as_slice(),
            _ => &[],
        }
    }

    pub fn each_expr<'a>(&'a self, visit: &mut dyn FnMut(&'a Expr)) {
        self.parts().iter().for_each(|path| path.each_expr(visit));
        match self {
            Self::All | Self::Union(_) | Self::Intersection(_) => {}
            Self::Index(path) => {
                let bounds = path.lower.iter().chain(&path.upper).map(|bound| &bound.0);
                path.equal.iter().filter_map(Probe::expr).chain(bounds).for_each(visit);
            }
            Self::Match(path) => path.operands.iter().for_each(visit),
            Self::Ranked(path) => path.operands.iter().chain([&path.key]).for_each(visit),
            Self::RowId(probe) | Self::Lookup(_, probe) => probe.expr().into_iter().for_each(visit),
        }
    }
}

impl Probe {
    pub fn expr(&self) -> Option<&Expr> {
        if let Self::Value(expr) | Self::Array(expr) = self { Some(expr) } else { None }
    }

    pub fn is_list(&self) -> bool {
        matches!(self, Self::Array(_) | Self::Subplan(_))
    }
}
