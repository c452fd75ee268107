//! What a search index keeps for each of its columns, which follows from its method, operator class and type.

use tarn_types::vector::Metric;
use tarn_types::{TypeCatalog, oid};

use super::{Index, IndexKey, IndexMethod};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Structure {
    /// Inverted lists.
    Lists(Items),
    Vectors(Metric),
    Boxes(Surface),
}

/// What inverted lists are kept for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Items {
    /// Those of an array, or the keys and scalars of a `jsonb`.
    Elements,
    Lexemes,
    Trigrams,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Surface {
    Plane,
    Globe,
}

impl Index {
    /// A search index has no order, and keeps nothing of a column without a structure.
    #[inline]
    pub fn is_for_search(&self, types: &dyn TypeCatalog) -> bool {
        self.method != IndexMethod::Btree && (0..self.keys.len()).any(|column| self.structure(column, types).is_some())
    }

    pub fn structure(&self, column: usize, types: &dyn TypeCatalog) -> Option<Structure> {
        let key = &self.keys[column];
        Some(match (self.method, types.base_oid(key.expr.ty().oid)) {
            (IndexMethod::Btree | IndexMethod::Hash | IndexMethod::Brin, _) => return None,
            (IndexMethod::Hnsw | IndexMethod::Ivfflat, _) => Structure::Vectors(
                key.operator_class.as_deref().and_then(Metric::of_class).unwrap_or(Metric::Euclidean),
            ),
            _ if key.has_trigrams() => Structure::Lists(Items::Trigrams),
            (_, oid::TSVECTOR) => Structure::Lists(Items::Lexemes),
            (IndexMethod::Gin, _) => Structure::Lists(Items::Elements),
            (IndexMethod::Gist, oid::GEOMETRY) => Structure::Boxes(Surface::Plane),
            (IndexMethod::Gist, oid::GEOGRAPHY) => Structure::Boxes(Surface::Globe),
            (IndexMethod::Gist, _) => return None,
        })
    }
}

impl IndexKey {
    /// Whether its operator class is one of `pg_trgm`'s.
    pub fn has_trigrams(&self) -> bool {
        matches!(self.operator_class.as_deref(), Some("gin_trgm_ops" | "gist_trgm_ops"))
    }
}

impl Structure {
    /// Whether it can narrow a search by an operator that has the column on its left.
    pub fn serves(self, operator: &str) -> bool {
        match self {
            Self::Lists(Items::Elements) => matches!(operator, "@>" | "&&" | "?" | "?|" | "?&"),
            Self::Lists(Items::Lexemes) => matches!(operator, "@@" | "@@@"),
            Self::Lists(Items::Trigrams) => matches!(operator, "~~" | "~~*" | "%" | "%>" | "%>>"),
            Self::Boxes(_) => operator == "&&",
            Self::Vectors(_) => false,
        }
    }

    /// The operator of the distance that it can order rows by.
    pub fn distance(self) -> Option<&'static str> {
        match self {
            Self::Vectors(metric) => Some(metric.operator()),
            Self::Boxes(_) => Some("<->"),
            Self::Lists(_) => None,
        }
    }
}
