//! Which variable a name means at each place in a routine.

use std::sync::Arc;

use tarn_sql::bind::{NameConflict, Variables};
use tarn_sql::expr::Expr;
use tarn_types::{Field, Result, Value, oid};

use super::tree::{Program, Query, Variable, VariableId};

/// A place in a routine: the latest entry of [`Names`] that is visible there.
pub(super) type Scope = Option<usize>;

/// Every name and every start of a block, each linked to the entry that was visible before it.
#[derive(Default)]
pub(super) struct Names(Vec<(Entry, Scope)>);

enum Entry {
    Block(Option<String>),
    Variable(String, VariableId),
}

impl Names {
    pub fn open_block(&mut self, scope: &mut Scope, label: Option<String>) {
        self.0.push((Entry::Block(label), scope.replace(self.0.len())));
    }

    pub fn add(&mut self, scope: &mut Scope, name: &str, variable: VariableId) {
        self.0.push((Entry::Variable(name.to_owned(), variable), scope.replace(self.0.len())));
    }

    fn visible(&self, scope: Scope) -> impl Iterator<Item = &Entry> {
        std::iter::successors(scope, |at| self.0[*at].1).map(|at| &self.0[at].0)
    }

    pub fn is_in_innermost_block(&self, scope: Scope, name: &str) -> bool {
        let mut own = self.visible(scope).take_while(|entry| matches!(entry, Entry::Variable(..)));
        own.any(|entry| matches!(entry, Entry::Variable(known, _) if known == name))
    }

    /// The variable that a dotted name starts with, and how many parts name it: two if a label qualifies it.
    pub fn find(&self, scope: Scope, parts: &[&str], variables: &[Variable]) -> Option<(VariableId, usize)> {
        let mut qualified = None;
        for entry in self.visible(scope) {
            match entry {
                Entry::Variable(name, id) => {
                    let fits = |used: usize| {
                        parts.get(used - 1) == Some(&name.as_str())
                            && (parts.len() == used || variables[*id].is_composite)
                    };
                    if fits(1) {
                        return Some((*id, 1));
                    }
                    qualified = qualified.or(fits(2).then_some(*id));
                }
                Entry::Block(label) => {
                    if let Some(id) = qualified.take().filter(|_| label.as_deref() == parts.first().copied()) {
                        return Some((id, 2));
                    }
                }
            }
        }
        None
    }
}

/// The variables as one query sees them, with their present values.
pub(super) struct Visible<'a> {
    pub program: &'a Program,
    pub query: &'a Query,
    pub values: &'a [Value],
}

impl Visible<'_> {
    /// Whether a `record` variable no longer has the fields that the query was bound to.
    pub fn has_changed_shape(&self) -> bool {
        self.query.shapes.borrow().iter().any(|(variable, then)| self.shape(*variable) != then.as_ref())
    }

    fn shape(&self, variable: VariableId) -> Option<&Arc<[Field]>> {
        self.values[variable].non_null().map(|record| &record.as_record().fields)
    }
}

impl Variables for Visible<'_> {
    fn resolve(&self, parts: &[&str]) -> Result<Option<(Expr, usize)>> {
        let Some((id, used)) = self.program.names.find(self.query.scope, parts, &self.program.variables) else {
            return Ok(None);
        };
        let variable = &self.program.variables[id];
        if used < parts.len() && variable.ty.oid == oid::RECORD && self.values[id].is_null() {
            return Err(unassigned(&variable.name));
        }
        Ok(Some((Expr::Param(id as u32, variable.ty), used)))
    }

    fn positional(&self, number: u32) -> Result<Option<Expr>> {
        Ok(self.resolve(&[&format!("${number}")])?.map(|(expr, _)| expr))
    }

    fn fields(&self, parameter: u32) -> Result<Option<Arc<[Field]>>> {
        let (id, mut shapes) = (parameter as usize, self.query.shapes.borrow_mut());
        shapes.retain(|(known, _)| *known != id);
        shapes.push((id, self.shape(id).cloned()));
        Ok(self.shape(id).cloned())
    }

    fn on_conflict(&self) -> NameConflict {
        self.program.on_conflict
    }
}

pub(super) fn unassigned(record: &str) -> tarn_types::Error {
    err!(OBJECT_NOT_IN_PREREQUISITE_STATE, "record \"{record}\" is not assigned yet")
}
