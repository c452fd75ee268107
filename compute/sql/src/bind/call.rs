//! Function calls: finding the overload, and arranging the arguments for it.

use std::sync::Arc;

use tarn_types::{Error, Field, FunctionKind, Oid, Result, Type, bail, err, oid};

use super::Binder;
use super::coerce::{Coercion, Path, category, is_named_composite, path};
use super::overload::{Choice, choose};
use super::polymorphic::{Polymorphic, is_polymorphic};
use crate::ast::{self, CoercionForm, NodeEnum, NodeExt};
use crate::builtin::{Builtin, registry};
use crate::catalog::{Name, Namespace, ParameterMode, TEMP_SCHEMA, find_type};
use crate::expr::{Call, Callee, CastMethod, Constant, Expr};

const MAX_ARGUMENTS: usize = 100;

/// The arguments as written.
#[derive(Default)]
pub(super) struct Arguments<'n> {
    pub values: Vec<Expr>,
    /// The names of the last ones, if they were passed by name.
    pub names: Vec<&'n str>,
    /// The last one was marked `VARIADIC`.
    pub variadic: bool,
}

/// What a built-in and a user's routine have in common.
struct Signature<'a> {
    callee: Callee,
    parameters: Vec<(&'a str, Oid)>,
    defaults: usize,
    /// The type of each variadic argument.
    variadic: Option<Oid>,
    returns: Oid,
    returns_set: bool,
}

/// A signature, matched to the number and names of the arguments.
struct Candidate<'a> {
    signature: Signature<'a>,
    /// For each argument, its parameter and the type that it must have.
    positions: Vec<usize>,
    declared: Vec<Oid>,
    spread: bool,
    /// Its schema's place in the search path.
    rank: usize,
    ambiguous: bool,
}

pub(super) enum Resolved {
    Call(Call),
    /// `type(value)` or `field(row)`.
    Other(Expr),
    Missing(Vec<Oid>),
}

impl<'a> Binder<'a> {
    pub(super) fn function_call(&mut self, node: &ast::FuncCall) -> Result<Expr> {
        let name = Name::from_nodes(self.env, &node.funcname)?;
        let mut arguments = self.arguments(node)?;
        if node.agg_within_group {
            for key in nodes!(SortBy, node.agg_order) {
                arguments.values.push(self.expr(key.node.required()?)?);
            }
        }
        let names = arguments.names.clone();
        let is_literal = arguments.values.iter().all(|value| value.ty().oid == oid::UNKNOWN);
        let mut call = match self.resolve_function(name, arguments)? {
            Resolved::Call(call) => call,
            Resolved::Other(expr) => return self.refuse_decorations(node, name).map(|()| expr),
            Resolved::Missing(types) => return Err(self.no_such_function("function", name, &types, &names)),
        };
        call.sql_syntax = node.funcformat() == CoercionForm::CoerceSqlSyntax;
        if call.builtin().is_some_and(|function| function.name == "pg_collation_for") {
            return self.collation_for(&call.args[0], is_literal);
        }
        match call.callee {
            Callee::Builtin(function) if function.kind != FunctionKind::Function => self.aggregate_call(call, node),
            Callee::Routine(routine) if self.env.catalog().routine(routine)?.aggregate.is_some() => {
                self.aggregate_call(call, node)
            }
            Callee::Routine(routine) if self.env.catalog().routine(routine)?.procedure => {
                let shown = self.show_call(name, &call.arg_types.iter().map(|ty| ty.oid).collect::<Vec<_>>(), &[]);
                Err(err!(WRONG_OBJECT_TYPE, "{shown} is a procedure").hint("To call a procedure, use CALL."))
            }
            _ => {
                self.refuse_decorations(node, name)?;
                self.plain_call(call)
            }
        }
    }

    /// The result of `pg_collation_for`. Only the binder knows where a value's collation comes from.
    fn collation_for(&self, argument: &Expr, is_literal: bool) -> Result<Expr> {
        // An aggregate's result, or a subquery's, is a column that no longer shows what it was computed from.
        let mut is_computed = |part: &Expr| {
            matches!(part, Expr::Column(_, ty) if super::type_collation(self.env, *ty).is_some())
                && self.origin(part).is_none()
        };
        if argument.contains(&mut is_computed) && !matches!(argument, Expr::Collate(..)) {
            return Err(tarn_types::Error::unsupported("pg_collation_for of a computed column"));
        }
        match super::derive_collation(self.env, argument, &|expr| self.origin(expr)) {
            _ if is_literal => Ok(Expr::null(tarn_types::Type::of(oid::TEXT))),
            Some(name) => Ok(Expr::text(&tarn_types::quote_identifier(&name))),
            None => {
                let ty = tarn_types::format_type(argument.ty(), self.env);
                bail!(DATATYPE_MISMATCH, "collations are not supported by type {ty}")
            }
        }
    }

    /// The call in a CALL statement. OUT parameters take arguments too.
    pub fn procedure_call(&mut self, node: &ast::FuncCall) -> Result<Call> {
        let name = Name::from_nodes(self.env, &node.funcname)?;
        let arguments = self.within(super::Clause::Call, |binder| binder.arguments(node))?;
        let (names, types) =
            (arguments.names.clone(), arguments.values.iter().map(|value| value.ty().oid).collect::<Vec<_>>());
        self.refuse_decorations(node, name)?;
        let catalog = self.env.catalog();
        match self.resolve_function(name, arguments)? {
            Resolved::Call(call) if matches!(call.callee, Callee::Routine(oid) if catalog.routine(oid)?.procedure) => {
                Ok(call)
            }
            Resolved::Missing(_) => Err(self.no_such_function("procedure", name, &types, &names).at(node.location)),
            _ => Err(err!(WRONG_OBJECT_TYPE, "{} is not a procedure", self.show_call(name, &types, &names))
                .hint("To call a function, use SELECT.")
                .at(node.location)),
        }
    }

    /// A call of a function in `pg_catalog`, for syntax that stands for one.
    pub fn builtin_call(&mut self, name: &str, values: Vec<Expr>) -> Result<Expr> {
        let name = Name { schema: Some("pg_catalog"), name };
        match self.resolve_function(name, Arguments { values, ..Arguments::default() })? {
            Resolved::Call(call) => self.plain_call(call),
            Resolved::Other(expr) => Ok(expr),
            Resolved::Missing(types) => Err(self.no_such_function("function", name, &types, &[])),
        }
    }

    /// `row.name` where the row has no such field means `name(row)`.
    pub(super) fn call_as_field(&mut self, name: &str, row: Expr) -> Result<Option<Expr>> {
        match self.resolve_function(Name::plain(name), Arguments { values: vec![row], ..Arguments::default() })? {
            Resolved::Call(call) if call.builtin().is_none_or(|function| function.kind == FunctionKind::Function) => {
                self.plain_call(call).map(Some)
            }
            _ => Ok(None),
        }
    }

    fn plain_call(&self, call: Call) -> Result<Expr> {
        if call.returns_set && !self.clause().allows_sets() {
            bail!(FEATURE_NOT_SUPPORTED, "set-returning functions are not allowed in {}", self.clause().describe());
        }
        Ok(Expr::Call(Box::new(call)))
    }

    fn arguments<'n>(&mut self, node: &'n ast::FuncCall) -> Result<Arguments<'n>> {
        if node.args.len() > MAX_ARGUMENTS {
            bail!(TOO_MANY_ARGUMENTS, "cannot pass more than {MAX_ARGUMENTS} arguments to a function");
        }
        let mut arguments = Arguments { variadic: node.func_variadic, ..Arguments::default() };
        for argument in &node.args {
            let value = match argument.required()? {
                NodeEnum::NamedArgExpr(named) => {
                    if arguments.names.contains(&named.name.as_str()) {
                        bail!(SYNTAX_ERROR, "argument name \"{}\" used more than once", named.name);
                    }
                    arguments.names.push(&named.name);
                    named.arg.required()?
                }
                _ if !arguments.names.is_empty() => {
                    bail!(SYNTAX_ERROR, "positional argument cannot follow named argument")
                }
                positional => positional,
            };
            arguments.values.push(self.expr(value)?);
        }
        Ok(arguments)
    }

    fn refuse_decorations(&self, node: &ast::FuncCall, name: Name) -> Result<()> {
        let decoration = match node {
            _ if node.agg_star => format!("{name}(*)"),
            _ if node.agg_distinct => "DISTINCT".to_owned(),
            _ if node.agg_within_group => "WITHIN GROUP".to_owned(),
            _ if !node.agg_order.is_empty() => "ORDER BY".to_owned(),
            _ if node.agg_filter.is_some() => "FILTER".to_owned(),
            _ if node.over.is_some() => {
                bail!(
                    WRONG_OBJECT_TYPE,
                    "OVER specified, but {name} is not a window function nor an aggregate function"
                )
            }
            _ => return Ok(()),
        };
        bail!(WRONG_OBJECT_TYPE, "{decoration} specified, but {name} is not an aggregate function")
    }

    pub(super) fn resolve_function(&mut self, name: Name, mut arguments: Arguments) -> Result<Resolved> {
        let actual: Vec<Oid> = arguments.values.iter().map(|value| value.ty().oid).collect();
        let mut candidates = self.candidates(name, &arguments, false)?;
        let best = |env, candidates: &[Candidate]| {
            choose(env, &actual, &candidates.iter().map(|candidate| &candidate.declared[..]).collect::<Vec<_>>())
        };
        if registry().named(name.name).any(|f| f.yields) && matches!(best(self.env, &candidates), Choice::None) {
            candidates = self.candidates(name, &arguments, true)?;
        }
        let lone = actual.len() == 1 && arguments.names.is_empty();
        if lone
            && !candidates.iter().any(|candidate| candidate.declared == actual)
            && let Some(target) = self.cast_named(name, &arguments.values[0])?
        {
            return self.explicit_cast(arguments.values.remove(0), Type::of(target)).map(Resolved::Other);
        }
        match best(self.env, &candidates) {
            Choice::One(index) if !candidates[index].ambiguous => {
                self.arrange(candidates.swap_remove(index), arguments).map(Resolved::Call)
            }
            Choice::One(_) | Choice::Ambiguous => Err(err!(
                AMBIGUOUS_FUNCTION,
                "function {} is not unique",
                self.show_call(name, &actual, &arguments.names)
            )
            .hint("Could not choose a best candidate function. You might need to add explicit type casts.")),
            Choice::None if lone && name.schema.is_none() => {
                let field = self.existing_field(&arguments.values[0], name.name)?;
                Ok(field.map_or(Resolved::Missing(actual), Resolved::Other))
            }
            Choice::None => Ok(Resolved::Missing(actual)),
        }
    }

    /// The type that `name(value)` converts to, if it is a conversion that needs no function.
    fn cast_named(&self, name: Name, value: &Expr) -> Result<Option<Oid>> {
        let Some(target) = find_type(self.env, name)?.filter(|ty| !is_named_composite(self.env, *ty)) else {
            return Ok(None);
        };
        let from = value.ty().oid;
        let converts = from == oid::UNKNOWN
            || match path(self.env, from, target, Coercion::Explicit) {
                Some(Path::Direct(CastMethod::Relabel)) => true,
                Some(Path::Direct(CastMethod::Text)) => {
                    !(self.is_composite(from) && category(self.env, target).0 == 'S')
                }
                _ => false,
            };
        Ok((converts && self.env.type_info(target)?.is_supported()).then_some(target))
    }

    fn candidates(&self, name: Name, arguments: &Arguments, with_yielding: bool) -> Result<Vec<Candidate<'a>>> {
        let catalog = self.env.catalog();
        let mut found: Vec<Candidate> = Vec::new();
        let schemas =
            name.schemas(self.env)?.into_iter().filter(|schema| *schema != TEMP_SCHEMA || name.schema.is_some());
        for (rank, schema) in schemas.enumerate() {
            let builtins = registry().named(name.name).filter(|f| catalog.builtin_schema(f.extension) == Some(schema));
            let builtins = builtins.filter(|function| with_yielding || !function.yields);
            let routines = catalog.named(Namespace::Routine, schema, name.name).map(Callee::Routine);
            for callee in builtins.map(|function| Callee::Builtin(Builtin(function))).chain(routines) {
                let Some(candidate) = self.signature(callee)?.fit(arguments, rank) else { continue };
                // Of two that take the same types, the earlier schema wins, and then the one that is not variadic.
                match found.iter_mut().find(|other| other.declared == candidate.declared) {
                    None => found.push(candidate),
                    Some(other) if (other.rank, other.spread) == (rank, candidate.spread) => other.ambiguous = true,
                    Some(other) if other.rank == rank && other.spread => *other = candidate,
                    Some(_) => {}
                }
            }
        }
        Ok(found)
    }

    fn signature(&self, callee: Callee) -> Result<Signature<'a>> {
        Ok(match callee {
            Callee::Builtin(Builtin(function)) => Signature {
                callee,
                parameters: function.arg_names.iter().map(String::as_str).zip(function.args.iter().copied()).collect(),
                defaults: function.defaults.len(),
                variadic: function.variadic,
                returns: function.returns,
                returns_set: function.returns_set,
            },
            Callee::Routine(oid) => {
                let routine = self.env.catalog().routine(oid)?;
                let variadic = routine.arguments().find(|parameter| parameter.mode == ParameterMode::Variadic);
                Signature {
                    callee,
                    parameters: routine.arguments().map(|parameter| (parameter.name.as_str(), parameter.ty)).collect(),
                    defaults: routine.arguments().filter(|parameter| parameter.default.is_some()).count(),
                    variadic: variadic.map(|parameter| match parameter.ty {
                        oid::ANYARRAY => oid::ANYELEMENT,
                        oid::ANYCOMPATIBLEARRAY => oid::ANYCOMPATIBLE,
                        array => self.env.element_type(array).unwrap_or(oid::ANY),
                    }),
                    returns: routine.returns,
                    returns_set: routine.returns_set,
                }
            }
        })
    }

    fn default_argument(&self, signature: &Signature, position: usize) -> Result<Expr> {
        let default = match signature.callee {
            Callee::Builtin(function) => {
                let value = function.defaults[position + signature.defaults - signature.parameters.len()].clone();
                let ty = signature.parameters[position].1;
                Some(Expr::Const(Constant { value, ty: Type::of(if is_polymorphic(ty) { oid::UNKNOWN } else { ty }) }))
            }
            Callee::Routine(oid) => {
                self.env.catalog().routine(oid)?.arguments().nth(position).and_then(|p| p.default.clone())
            }
        };
        default.ok_or_else(ast::malformed)
    }

    /// Puts the arguments in the parameters' order, adds defaults, and converts each to its type.
    fn arrange(&mut self, candidate: Candidate, arguments: Arguments) -> Result<Call> {
        let Candidate { signature, positions, declared, spread, .. } = candidate;
        let mut given: Vec<(usize, Expr, Oid)> =
            positions.iter().zip(arguments.values).zip(declared).map(|((at, value), ty)| (*at, value, ty)).collect();
        for position in (0..signature.parameters.len()).filter(|position| !positions.contains(position)) {
            given.push((position, self.default_argument(&signature, position)?, signature.parameters[position].1));
        }
        given.sort_by_key(|argument| argument.0);
        let defaulted = given.iter().rev().take_while(|argument| !positions.contains(&argument.0)).count() as u16;
        let (mut args, polymorphic) =
            self.convert_arguments(given.into_iter().map(|(_, value, ty)| (value, ty)).collect())?;
        let mut variadic = signature.variadic.is_some() && !spread;
        if variadic && args.last().is_some_and(|last| self.env.element_type(last.ty().oid).is_none()) {
            bail!(DATATYPE_MISMATCH, "VARIADIC argument must be an array");
        }
        if spread && matches!(signature.callee, Callee::Routine(_)) {
            let last = signature.parameters.len() - 1;
            let ty = Type::of(polymorphic.resolve(self.env, signature.parameters[last].1)?);
            let elements = args.split_off(last);
            args.push(Expr::Array { elements, nested: false, ty });
            variadic = true;
        }
        let ty = Type::of(polymorphic.resolve(self.env, signature.returns)?);
        Ok(Call { returns_set: signature.returns_set, variadic, defaulted, ..Call::new(signature.callee, args, ty) })
    }

    pub(super) fn convert_arguments(&mut self, given: Vec<(Expr, Oid)>) -> Result<(Vec<Expr>, Polymorphic)> {
        let polymorphic =
            Polymorphic::infer(self.env, given.iter().map(|(value, declared)| (value.ty().oid, *declared)))
                .ok_or_else(|| err!(DATATYPE_MISMATCH, "arguments of a polymorphic function are not all alike"))?;
        let mut args = Vec::with_capacity(given.len());
        for (value, declared) in given {
            args.push(match (declared, &value) {
                (oid::ANY, Expr::Param(..)) => self.settle(value)?,
                _ => self.implicit(value, polymorphic.resolve(self.env, declared)?)?,
            });
        }
        super::collation::check_collations(&args)?;
        Ok((args, polymorphic))
    }

    /// The output columns that a function declares, with polymorphic types resolved for this call.
    pub(super) fn output_columns(&self, call: &Call) -> Result<Arc<[Field]>> {
        let declared = match call.callee {
            Callee::Builtin(function) => function.columns.clone(),
            Callee::Routine(oid) => self.env.catalog().routine(oid)?.outputs(),
        };
        let parameters = self.signature(call.callee)?.parameters;
        let pairs = call.arg_types.iter().zip(parameters).map(|(actual, declared)| (actual.oid, declared.1));
        let polymorphic = Polymorphic::infer(self.env, pairs).unwrap_or_default();
        let resolve =
            |field: &Field| Ok(Field { ty: Type::of(polymorphic.resolve(self.env, field.ty.oid)?), ..field.clone() });
        declared.iter().map(resolve).collect()
    }

    fn show_call(&self, name: Name, types: &[Oid], names: &[&str]) -> String {
        let positional = types.len() - names.len();
        let shown = types.iter().enumerate().map(|(index, ty)| match index.checked_sub(positional) {
            Some(named) => format!("{} => {}", names[named], self.type_name(*ty)),
            None => self.type_name(*ty),
        });
        format!("{name}({})", shown.collect::<Vec<_>>().join(", "))
    }

    pub(super) fn no_such_function(&self, kind: &str, name: Name, types: &[Oid], names: &[&str]) -> Error {
        if let Some(feature) =
            tarn_types::missing_feature(name.name).filter(|_| registry().named(name.name).next().is_none())
        {
            return err!(FEATURE_NOT_SUPPORTED, "function {name} is not supported, as Tarn lacks {feature}");
        }
        err!(UNDEFINED_FUNCTION, "{kind} {} does not exist", self.show_call(name, types, names)).hint(format_args!(
            "No {kind} matches the given name and argument types. You might need to add explicit type casts."
        ))
    }
}

impl<'a> Signature<'a> {
    fn fit(self, arguments: &Arguments, rank: usize) -> Option<Candidate<'a>> {
        let (given, count) = (arguments.values.len(), self.parameters.len());
        let spread = self.variadic.is_some() && !arguments.variadic && given >= count;
        if spread && !arguments.names.is_empty() || !spread && given > count {
            return None;
        }
        let mut positions: Vec<usize> = (0..given - arguments.names.len()).collect();
        for name in &arguments.names {
            let position = self.parameters.iter().position(|parameter| parameter.0 == *name);
            positions.push(position.filter(|position| !positions.contains(position))?);
        }
        if !(0..count - self.defaults).all(|required| positions.contains(&required)) {
            return None;
        }
        let declared_at = |position: &usize| match self.variadic {
            Some(element) if spread && *position >= count - 1 => element,
            _ => self.parameters[*position].1,
        };
        let declared = positions.iter().map(declared_at).collect();
        Some(Candidate { signature: self, positions, declared, spread, rank, ambiguous: false })
    }
}
