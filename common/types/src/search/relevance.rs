//! Scores that need to know only how often each term occurs, so that an index can bound them without the documents.

use super::{Node, Position, Term, TsQuery, TsVector, Weight};

/// What an index keeps of one lexeme in one document.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Impact {
    pub occurrences: u32,
    /// The bits of the weights that they have.
    pub weights: u8,
    /// The document's, in words.
    pub length: u32,
}

impl Impact {
    /// For an item that is merely there.
    pub const ONCE: Impact = Impact { occurrences: 1, weights: 1, length: 1 };

    pub fn new(positions: &[Position], length: u32) -> Impact {
        let weights = positions.iter().map(|position| position.weight().bit()).reduce(|a, b| a | b);
        Impact { occurrences: positions.len().max(1) as u32, weights: weights.unwrap_or(Weight::D.bit()), length }
    }

    /// One that scores as much as either.
    #[must_use]
    pub fn or(self, other: Impact) -> Impact {
        Impact { occurrences: self.occurrences.max(other.occurrences), ..self.and(other) }
    }

    /// That of both lexemes together.
    #[must_use]
    pub fn and(self, other: Impact) -> Impact {
        let (occurrences, length) = (self.occurrences + other.occurrences, self.length.min(other.length));
        Impact { occurrences, weights: self.weights | other.weights, length }
    }
}

impl TsVector {
    /// The occurrences of all its lexemes.
    pub fn words(&self) -> u32 {
        self.entries().map(|(_, positions)| positions.len().max(1) as u32).sum()
    }

    /// Whether a lexeme fits a term, whatever the weights.
    pub fn has(&self, term: &Term) -> bool {
        !self.find(term).is_empty()
    }
}

impl TsQuery {
    /// In order, each once, and without their weights.
    pub fn distinct_terms(&self) -> Vec<Term> {
        let mut terms: Vec<_> = self.terms().map(|term| Term { weights: 0, ..term.clone() }).collect();
        terms.sort_by(|a, b| (&a.text, a.is_prefix).cmp(&(&b.text, b.is_prefix)));
        terms.dedup();
        terms
    }

    /// Those of [`distinct_terms`](Self::distinct_terms) that are under no negation.
    pub fn sought_terms(&self) -> Vec<Term> {
        let mut terms = Vec::new();
        // Each result is where the part's terms begin.
        self.fold(|node: Node<usize>| match node {
            Node::Term(term) => {
                terms.push(super::query::Item::Term(term.clone()));
                terms.len() - 1
            }
            Node::Not(start) => {
                terms.truncate(start);
                start
            }
            Node::Join(_, start, _) => start,
        });
        TsQuery { items: terms }.distinct_terms()
    }
}

/// What BM25 needs to know of all the documents.
#[derive(Clone, Default)]
pub struct Corpus {
    pub documents: i64,
    pub words: i64,
    /// For each term, how many documents have it.
    pub holders: Vec<i64>,
}

/// Okapi BM25, with Lucene's inverse document frequency, which is never negative.
pub struct Bm25 {
    pub terms: Vec<Term>,
    worths: Vec<f64>,
    average_length: f64,
}

impl Bm25 {
    const K1: f64 = 1.2;
    const B: f64 = 0.75;

    pub fn new(terms: Vec<Term>, Corpus { documents, words, holders }: Corpus) -> Bm25 {
        let worth = |holders: i64| (((documents - holders) as f64 + 0.5) / (holders as f64 + 0.5)).ln_1p();
        let average_length = words.max(1) as f64 / documents.max(1) as f64;
        Bm25 { terms, worths: holders.into_iter().map(worth).collect(), average_length }
    }

    /// Takes an impact for each term.
    pub fn of_impacts(&self, impacts: impl Iterator<Item = Option<Impact>>) -> f64 {
        self.worths.iter().zip(impacts).fold(0.0, |sum, (worth, impact)| {
            let Some(Impact { occurrences, length, .. }) = impact else { return sum };
            let damping = Self::K1 * (1.0 - Self::B + Self::B * f64::from(length) / self.average_length);
            sum + worth * (Self::K1 + 1.0) / (1.0 + damping / f64::from(occurrences))
        })
    }

    pub fn of(&self, vector: &TsVector) -> f64 {
        let length = vector.words();
        let impact =
            |term| vector.find(term).map(|index| Impact::new(vector.entry(index).1, length)).reduce(Impact::and);
        self.of_impacts(self.terms.iter().map(impact))
    }
}
