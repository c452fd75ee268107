//! The calls that a user's aggregate makes, for the types that it is called with.

use tarn_types::{Oid, Result, Type, bail, input};

use super::call::{Arguments, Resolved};
use super::{Binder, Polymorphic};
use crate::catalog::{Name, Routine, UserAggregate};
use crate::expr::{Call, Callee, Constant, Expr};
use crate::query::Folding;

fn parameters(types: impl IntoIterator<Item = Type>) -> Vec<Expr> {
    types.into_iter().zip(0..).map(|(ty, index)| Expr::Param(index, ty)).collect()
}

impl Binder<'_> {
    /// The call of a function that takes values of these types as they are.
    pub fn call_on_parameters(&mut self, name: Name, types: &[Oid]) -> Result<Call> {
        let values = parameters(types.iter().copied().map(Type::of));
        match self.resolve_function(name, Arguments { values, ..Arguments::default() })? {
            Resolved::Call(call)
                if call.args.iter().all(|argument| matches!(argument.unlabelled(), Expr::Param(..))) =>
            {
                Ok(call)
            }
            Resolved::Call(_) => bail!(DATATYPE_MISMATCH, "function {name} requires run-time type coercion"),
            _ => Err(self.no_such_function("function", name, types, &[])),
        }
    }

    pub(crate) fn folding(&self, routine: &Routine, aggregate: &UserAggregate, call: &Call) -> Result<Folding> {
        let pairs = call.arg_types.iter().zip(routine.inputs()).map(|(actual, declared)| (actual.oid, declared.ty));
        let state =
            Type::of(Polymorphic::infer(self.env, pairs).unwrap_or_default().resolve(self.env, aggregate.state)?);
        let on_state = |callee: Callee, rest: Vec<Expr>, result| {
            Expr::call(callee, [vec![Expr::Param(0, state)], rest].concat(), result)
        };
        let inputs = parameters([state].into_iter().chain(call.arg_types.iter().copied())).split_off(1);
        let extra = call.arg_types.iter().filter(|_| aggregate.finish_takes_inputs).map(|ty| Expr::null(*ty)).collect();
        let initial = aggregate.initial.as_ref().map(|text| input(text, state, self.env)).transpose()?;
        Ok(Folding {
            initial: Constant { value: initial.into(), ty: state },
            step: on_state(aggregate.step, inputs, state),
            is_strict: self.env.catalog().is_strict(aggregate.step),
            finish: aggregate.finish.map_or(Expr::Param(0, state), |finish| on_state(finish, extra, call.ty)),
        })
    }
}
