//! Which items a row must have.

/// Over the *terms* of a query, by number. A term stands for all the items that begin with some bytes.
pub enum Need {
    Term(usize),
    /// With no parts, every row has it.
    All(Vec<Need>),
    Any(Vec<Need>),
    AtLeast(usize, Vec<usize>),
}

impl Need {
    pub const NOTHING: Need = Need::All(Vec::new());

    /// Whether a row would do that has just the terms that pass a test.
    pub fn is_met(&self, has: &impl Fn(usize) -> bool) -> bool {
        match self {
            Need::Term(term) => has(*term),
            Need::All(parts) => parts.iter().all(|part| part.is_met(has)),
            Need::Any(parts) => parts.iter().any(|part| part.is_met(has)),
            Need::AtLeast(least, terms) => terms.iter().filter(|term| has(**term)).count() >= *least,
        }
    }

    /// Whether lists can tell all the rows that have it.
    pub fn is_selective(&self) -> bool {
        !self.is_met(&|_| false)
    }
}
