//! CREATE AGGREGATE: a state, a function that moves it on by one row, and perhaps one that makes the result of it.

use tarn_sql::ast::{self, NodeEnum, NodeExt};
use tarn_sql::bind::{Binder, is_polymorphic, resolve_type};
use tarn_sql::catalog::*;
use tarn_sql::expr::Callee;
use tarn_types::{Error, Oid, Result, Type, TypeCatalog, TypeKind, input};

use super::ddl::Ddl;
use super::options::Named;
use crate::access;
use crate::functions::functions_named;

/// These allow faster ways to the same result, which Tarn does not take.
const HINTS: &[&str] = &[
    "sspace",
    "finalfunc_modify",
    "combinefunc",
    "serialfunc",
    "deserialfunc",
    "msfunc",
    "minvfunc",
    "mstype",
    "msspace",
    "mfinalfunc",
    "mfinalfunc_extra",
    "mfinalfunc_modify",
    "minitcond",
    "sortop",
];
const OPTIONS: &[&str] = &["sfunc", "stype", "initcond", "finalfunc", "finalfunc_extra", "parallel"];

impl Ddl<'_> {
    pub fn create_aggregate(&mut self, statement: &ast::DefineStmt) -> Result<()> {
        let [parameters, direct_count] = &statement.args[..] else {
            return Err(Error::unsupported("the old syntax of CREATE AGGREGATE"));
        };
        if !matches!(direct_count.get(), Some(NodeEnum::Integer(count)) if count.ival < 0) {
            return Err(Error::unsupported("creating an ordered-set aggregate"));
        }
        let name = Name::from_nodes(&self.cx, &statement.defnames)?;
        let schema = self.creation_schema(name.schema)?;
        let header = self.new_header(name.name, schema, Securable::Routine)?;
        let mut routine = Routine { header, volatility: Volatility::Immutable, ..Routine::default() };
        for written in nodes!(FunctionParameter, parameters.items()) {
            routine.parameters.push(self.parameter(&routine, written)?);
        }
        let options = Named::new(&statement.definition)?.allow_only(&[OPTIONS, HINTS].concat())?;
        let missing = |option| err!(INVALID_FUNCTION_DEFINITION, "aggregate {option} must be specified");
        let Some(NodeEnum::TypeName(state)) = options.node("stype") else { return Err(missing("stype")) };
        let (state, inputs): (Oid, Vec<Oid>) =
            (resolve_type(&self.cx, state)?.oid, routine.inputs().map(|input| input.ty).collect());
        if is_polymorphic(state) && !inputs.iter().copied().any(is_polymorphic) {
            bail!(INVALID_FUNCTION_DEFINITION, "cannot determine transition data type");
        } else if !is_polymorphic(state) && self.type_info(state)?.kind == TypeKind::Pseudo {
            return Err(Error::unsupported(format_args!(
                "an aggregate with a state of type {}",
                self.type_name(state)
            )));
        }
        let (step, returned) = self.support_function(
            options.node("sfunc").ok_or_else(|| missing("sfunc"))?,
            &[&[state], &inputs[..]].concat(),
        )?;
        if returned != state && !is_polymorphic(returned) {
            bail!(DATATYPE_MISMATCH, "return type of transition function is not {}", self.type_name(state));
        }
        let initial = options.text("initcond");
        match &initial {
            Some(text) if !is_polymorphic(state) => drop(input(text, Type::of(state), &self.cx)?),
            None if self.catalog.is_strict(step) && inputs.first() != Some(&state) => {
                bail!(
                    INVALID_FUNCTION_DEFINITION,
                    "must not omit initial value when transition function is strict and transition type is not compatible with input type"
                )
            }
            _ => {}
        }
        let finish_takes_inputs = options.flag("finalfunc_extra")?.unwrap_or(false);
        let finish_inputs: Vec<Oid> =
            [state].into_iter().chain(inputs.into_iter().filter(|_| finish_takes_inputs)).collect();
        let finish = options.node("finalfunc").map(|name| self.support_function(name, &finish_inputs)).transpose()?;
        (routine.returns, routine.parallel) = (
            finish.map_or(state, |finish| finish.1),
            options.text("parallel").and_then(|safety| safety.chars().next()),
        );
        routine.aggregate =
            Some(UserAggregate { state, initial, step, finish: finish.map(|finish| finish.0), finish_takes_inputs });
        self.add_routine(routine, statement.replace).map(drop)
    }

    /// The function with this name that takes these types, and what it then returns.
    fn support_function(&self, name: &NodeEnum, types: &[Oid]) -> Result<(Callee, Oid)> {
        let parts = match name {
            NodeEnum::TypeName(name) => name.names.clone(),
            NodeEnum::String(name) => vec![ast::string(&name.sval)],
            _ => bail!(SYNTAX_ERROR, "the argument of a function option must be a name"),
        };
        let name = Name::from_nodes(&self.cx, &parts)?;
        // The binder resolves calls, and a call has no polymorphic arguments. So those are matched by their spelling.
        let (callee, returns) = if types.iter().copied().any(is_polymorphic) {
            let found = functions_named(self, name)?.into_iter().find(|(_, inputs)| inputs == types);
            let (oid, _) = found
                .ok_or_else(|| err!(UNDEFINED_FUNCTION, "function {name} does not exist for the aggregate's types"))?;
            match tarn_sql::builtin::registry().by_oid(oid) {
                Some(function) => (Callee::Builtin(tarn_sql::builtin::Builtin(function)), function.returns),
                None => (Callee::Routine(oid), self.catalog.routine(oid)?.returns),
            }
        } else {
            let call = Binder::new(&self.cx).call_on_parameters(name, types)?;
            (call.callee, call.ty.oid)
        };
        let is_plain = match callee {
            Callee::Builtin(function) => function.kind == tarn_types::FunctionKind::Function && !function.returns_set,
            Callee::Routine(oid) => {
                let routine = self.catalog.routine(oid)?;
                access::require(self, &Object::Routine(routine.clone()), Privileges::EXECUTE)?;
                !routine.procedure && !routine.returns_set && routine.aggregate.is_none()
            }
        };
        if !is_plain {
            bail!(DATATYPE_MISMATCH, "function {name} must be a plain function that returns one value");
        }
        Ok((callee, returns))
    }
}
