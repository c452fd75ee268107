//! Creates and alters functions and procedures.

use std::sync::Arc;

use tarn_sql::ast::{self, DefElem, FunctionParameterMode, NodeEnum, NodeExt, ObjectType, VariableSetKind};
use tarn_sql::bind::{Binder, Clause, NameConflict, Variables, is_polymorphic, resolve_type};
use tarn_sql::catalog::*;
use tarn_sql::deparse;
use tarn_sql::expr::Expr;
use tarn_txn::LockMode;
use tarn_types::{Error, Oid, Result, Type, TypeCatalog, oid};

use super::ddl::{Ddl, given, name_taken};
use super::options::{self, Named};
use crate::functions::functions_named;
use crate::{access, routine};

const MAX_PARAMETERS: usize = 100;

fn input_types(routine: &Routine) -> Vec<Oid> {
    routine.inputs().map(|parameter| parameter.ty).collect()
}

/// The parameters, as a body in the standard's syntax sees them.
struct Inputs<'a>(&'a Routine);

impl Variables for Inputs<'_> {
    fn resolve(&self, parts: &[&str]) -> Result<Option<(Expr, usize)>> {
        let named = |name: &str| {
            self.positional(self.0.inputs().position(|parameter| parameter.name == name)? as u32 + 1).ok()?
        };
        let qualified = parts.get(1).filter(|_| self.0.name == parts[0]).and_then(|name| Some((named(name)?, 2)));
        Ok(qualified.or_else(|| Some((named(parts.first()?)?, 1))))
    }

    fn positional(&self, number: u32) -> Result<Option<Expr>> {
        Ok(self.0.inputs().nth(number as usize - 1).map(|parameter| Expr::Param(number - 1, Type::of(parameter.ty))))
    }

    fn on_conflict(&self) -> NameConflict {
        NameConflict::Column
    }
}

impl Ddl<'_> {
    pub fn create_routine(&mut self, statement: &ast::CreateFunctionStmt) -> Result<()> {
        let name = Name::from_nodes(&self.cx, &statement.funcname)?;
        let schema = self.creation_schema(name.schema)?;
        let header = self.new_header(name.name, schema, Securable::Routine)?;
        let mut routine = Routine { header, procedure: statement.is_procedure, ..Routine::default() };
        for written in nodes!(FunctionParameter, statement.parameters) {
            routine.parameters.push(self.parameter(&routine, written).map_err(|error| error.at(written.location))?);
        }
        self.set_result(&mut routine, statement.return_type.as_ref())?;
        let options = self.apply_routine_options(&mut routine, &statement.options)?;
        routine.language = match options.text("language").as_deref() {
            Some("sql") => Language::Sql,
            Some("plpgsql") => Language::Plpgsql,
            Some(name @ ("c" | "internal")) => return Err(Error::unsupported(format_args!("language \"{name}\""))),
            Some(name) => bail!(UNDEFINED_OBJECT, "language \"{name}\" does not exist"),
            None if statement.sql_body.is_some() => Language::Sql,
            None => bail!(INVALID_FUNCTION_DEFINITION, "no language specified"),
        };
        match (ast::names(options.items("as")).as_slice(), statement.sql_body.get()) {
            ([source], None) => routine.source = (*source).to_owned(),
            ([], Some(body)) => routine.bound_body = Some(self.bind_body(&routine, body)?),
            ([], None) => bail!(INVALID_FUNCTION_DEFINITION, "no function body specified"),
            _ => bail!(INVALID_FUNCTION_DEFINITION, "duplicate function body specified"),
        }
        let (routine, session) = (self.add_routine(routine, statement.replace)?, self.session);
        session.with_settings(&routine.settings, || routine::validate(&Ddl::new(session)?.cx, &routine))
    }

    /// Returns the routine as stored: one that replaces another takes its identity.
    pub(super) fn add_routine(&mut self, mut routine: Routine, may_replace: bool) -> Result<Routine> {
        self.claim_name(Namespace::Routine, routine.schema, &routine.name)?;
        if let Some(existing) = self.overload_in(routine.schema, &routine.name, &routine) {
            if !may_replace {
                return Err(name_taken(Namespace::Routine, &routine.name));
            }
            self.open_object(existing)?;
            let old = Arc::clone(self.catalog.routine(existing)?);
            access::require_owner(self, &Object::Routine(Arc::clone(&old)))?;
            check_replacement(&old, &routine)?;
            routine.header = old.header.clone();
        }
        self.put(routine.clone())?;
        Ok(routine)
    }

    /// The routine in a schema that has this name and the same inputs.
    pub fn overload_in(&self, schema: Oid, name: &str, routine: &Routine) -> Option<Oid> {
        let mut overloads = self.catalog.named(Namespace::Routine, schema, name);
        overloads.find(|other| {
            self.catalog.find_routine(*other).is_some_and(|other| input_types(other) == input_types(routine))
        })
    }

    pub(super) fn parameter(&self, routine: &Routine, written: &ast::FunctionParameter) -> Result<Parameter> {
        let type_name = given(&written.arg_type)?;
        let ty = resolve_type(&self.cx, type_name)?.oid;
        self.require_type_usage(ty)?;
        let mode = match written.mode() {
            FunctionParameterMode::FuncParamOut => ParameterMode::Out,
            FunctionParameterMode::FuncParamInout => ParameterMode::InOut,
            FunctionParameterMode::FuncParamVariadic => ParameterMode::Variadic,
            FunctionParameterMode::FuncParamTable => ParameterMode::Table,
            _ => ParameterMode::In,
        };
        let mut parameter = Parameter { name: written.name.as_str().into(), ty, mode, default: None };
        let (is_passed, earlier) = (parameter.is_input() || routine.procedure, &routine.parameters);
        let shares_name = |other: &Parameter| {
            other.name == parameter.name
                && (other.is_input() && parameter.is_input() || other.is_output() && parameter.is_output())
        };
        if earlier.len() >= MAX_PARAMETERS {
            bail!(TOO_MANY_ARGUMENTS, "functions cannot have more than {MAX_PARAMETERS} arguments");
        }
        let fault = match written.defexpr {
            _ if type_name.setof => "functions cannot accept set arguments",
            _ if is_passed && earlier.iter().any(|other| other.mode == ParameterMode::Variadic) => {
                "VARIADIC parameter must be the last input parameter"
            }
            _ if mode == ParameterMode::Variadic
                && !matches!(ty, oid::ANYARRAY | oid::ANYCOMPATIBLEARRAY | oid::ANY)
                && self.element_type(ty).is_none() =>
            {
                "VARIADIC parameter must be an array"
            }
            _ if !parameter.name.is_empty() && earlier.iter().any(shares_name) => {
                "a parameter name is used more than once"
            }
            Some(_) if !parameter.is_input() => "only input parameters can have default values",
            None if is_passed && earlier.iter().any(|other| other.default.is_some()) => {
                "input parameters after one with a default value must also have defaults"
            }
            _ => "",
        };
        if !fault.is_empty() {
            bail!(INVALID_FUNCTION_DEFINITION, "{fault}");
        }
        if let Some(node) = written.defexpr.get() {
            let mut binder = Binder::new(&self.cx);
            let default = binder.expression(node, Clause::Default)?;
            parameter.default =
                Some(if is_polymorphic(ty) { default } else { binder.argument_of("DEFAULT", default, ty)? });
        }
        Ok(parameter)
    }

    fn set_result(&self, routine: &mut Routine, written: Option<&ast::TypeName>) -> Result<()> {
        let implied = match &*routine.outputs() {
            [] => routine.procedure.then_some(oid::VOID),
            [only] if !routine.procedure => Some(only.ty.oid),
            _ => Some(oid::RECORD),
        };
        routine.returns_set = written.is_some_and(|name| name.setof);
        routine.returns = match (written.map(|name| resolve_type(&self.cx, name)).transpose()?, implied) {
            (Some(declared), Some(implied)) if declared.oid != implied => {
                bail!(
                    INVALID_FUNCTION_DEFINITION,
                    "function result type must be {} because of OUT parameters",
                    self.type_name(implied)
                )
            }
            (Some(declared), _) => declared.oid,
            (None, Some(implied)) => implied,
            (None, None) => bail!(INVALID_FUNCTION_DEFINITION, "function result type must be specified"),
        };
        self.require_type_usage(routine.returns)?;
        let name = |ty: Oid| self.type_name(ty);
        let family = |ty: Oid| is_polymorphic(ty).then(|| name(ty).starts_with("anycompatible"));
        for result in
            routine.outputs().iter().map(|field| field.ty.oid).chain([routine.returns]).filter(|ty| is_polymorphic(*ty))
        {
            let determines = |ty: Oid| {
                family(ty) == family(result) && (name(ty).ends_with("range") || !name(result).ends_with("range"))
            };
            if !routine.inputs().any(|input| determines(input.ty)) {
                return Err(err!(INVALID_FUNCTION_DEFINITION, "cannot determine result data type")
                    .detail(format_args!("A result of type {} requires an input that determines it.", name(result))));
            }
        }
        Ok(())
    }

    fn apply_routine_options<'o>(&self, routine: &mut Routine, list: &'o [ast::Node]) -> Result<Named<'o>> {
        let (settings, others): (Vec<&DefElem>, Vec<&DefElem>) =
            nodes!(DefElem, list).map(|o| &**o).partition(|o| o.defname == "set");
        let options = Named::from_elements(others.into_iter())?;
        if routine.procedure && options.names().any(|name| !matches!(name, "as" | "language" | "security")) {
            bail!(INVALID_FUNCTION_DEFINITION, "invalid attribute in procedure definition");
        }
        if let Some(name) = options.names().find(|name| matches!(*name, "window" | "support" | "transform")) {
            return Err(Error::unsupported(format_args!("a function with {}", name.to_uppercase())));
        }
        routine.volatility = match options.text("volatility").as_deref() {
            Some("immutable") => Volatility::Immutable,
            Some("stable") => Volatility::Stable,
            Some(_) => Volatility::Volatile,
            None => routine.volatility,
        };
        routine.strict = options.flag("strict")?.unwrap_or(routine.strict);
        routine.security_definer = options.flag("security")?.unwrap_or(routine.security_definer);
        routine.leakproof = options.flag("leakproof")?.unwrap_or(routine.leakproof);
        if options.flag("leakproof")? == Some(true) && !self.is_superuser() {
            bail!(INSUFFICIENT_PRIVILEGE, "only superuser can define a leakproof function");
        }
        match options.text("parallel").as_deref() {
            Some(safety @ ("safe" | "restricted" | "unsafe")) => routine.parallel = safety.chars().next(),
            Some(_) => bail!(SYNTAX_ERROR, "parameter \"parallel\" must be SAFE, RESTRICTED, or UNSAFE"),
            None => {}
        }
        for (name, estimate) in [("cost", &mut routine.cost), ("rows", &mut routine.rows)] {
            if let Some(written) = options.text(name) {
                let value = written.parse().ok().filter(|value: &f32| value.is_finite() && *value > 0.0);
                *estimate = Some(
                    value.ok_or_else(|| err!(INVALID_PARAMETER_VALUE, "{} must be positive", name.to_uppercase()))?,
                );
            }
        }
        if routine.rows.is_some() && !routine.returns_set {
            bail!(INVALID_PARAMETER_VALUE, "ROWS is not applicable when function does not return a set");
        }
        for setting in settings {
            match setting.arg.required()? {
                NodeEnum::VariableSetStmt(change) if change.kind() == VariableSetKind::VarResetAll => {
                    routine.settings.clear()
                }
                NodeEnum::VariableSetStmt(change) => {
                    let (name, value) = self.session.stored_setting(change)?;
                    options::assign(&mut routine.settings, &name, value);
                }
                _ => return Err(ast::malformed()),
            }
        }
        Ok(options)
    }

    fn bind_body(&self, routine: &Routine, body: &NodeEnum) -> Result<BoundBody> {
        if routine.language != Language::Sql {
            bail!(INVALID_FUNCTION_DEFINITION, "inline SQL function body only valid for language SQL");
        }
        if routine.inputs().any(|input| is_polymorphic(input.ty)) {
            bail!(
                INVALID_FUNCTION_DEFINITION,
                "SQL function with unquoted function body cannot have polymorphic arguments"
            );
        }
        let inputs = Inputs(routine);
        let bind = |node: &NodeEnum| {
            let binder = Binder::new(&self.cx).with_variables(Some(&inputs));
            let NodeEnum::ReturnStmt(returned) = node else { return Ok(binder.statement(node)?.query) };
            let target = ast::ResTarget { val: returned.returnval.clone(), location: -1, ..Default::default() };
            let target_list = vec![ast::node(NodeEnum::ResTarget(Box::new(target)))];
            let select = ast::SelectStmt { target_list, op: ast::SetOperation::SetopNone as i32, ..Default::default() };
            Ok(binder.statement(&NodeEnum::SelectStmt(Box::new(select)))?.query)
        };
        Ok(match body {
            NodeEnum::List(block) => {
                let statements = block.items.iter().flat_map(NodeExt::items).filter_map(NodeExt::get);
                BoundBody { atomic: true, statements: statements.map(bind).collect::<Result<_>>()? }
            }
            returned => BoundBody { atomic: false, statements: vec![bind(returned)?] },
        })
    }

    pub fn alter_routine(&mut self, statement: &ast::AlterFunctionStmt) -> Result<()> {
        let named = NodeEnum::ObjectWithArgs(given(&statement.func)?.clone());
        let oid = self.lock_target(statement.objtype(), &named, LockMode::AccessShare)?.oid;
        self.open_object(oid)?;
        let mut routine = Routine::clone(self.catalog.routine(oid)?);
        if routine.aggregate.is_some() {
            bail!(WRONG_OBJECT_TYPE, "\"{}\" is an aggregate function", routine.name);
        }
        self.apply_routine_options(&mut routine, &statement.actions)?;
        self.put(routine)
    }

    /// A routine or built-in function, by its name and unless that is unique its arguments.
    pub fn find_routine(&self, kind: ObjectType, written: &ast::ObjectWithArgs) -> Result<Oid> {
        let noun = match kind {
            ObjectType::ObjectProcedure => "procedure",
            ObjectType::ObjectAggregate => "aggregate",
            _ => "function",
        };
        let name = Name::from_nodes(&self.cx, &written.objname)?;
        let types = nodes!(TypeName, written.objargs)
            .map(|ty| Ok(resolve_type(&self.cx, ty)?.oid))
            .collect::<Result<Vec<Oid>>>()?;
        let noun_of = |oid: Oid| match tarn_sql::builtin::registry().by_oid(oid) {
            Some(function) if function.kind == tarn_types::FunctionKind::Aggregate => "aggregate",
            _ => self.catalog.object(oid).map_or("function", Object::noun),
        };
        let fits = |oid: Oid| {
            kind == ObjectType::ObjectRoutine
                || noun_of(oid) == noun
                || (noun_of(oid), noun) == ("aggregate", "function")
        };
        let passes = |oid: Oid| {
            self.catalog.find_routine(oid).is_some_and(|r| r.arguments().map(|p| p.ty).eq(types.iter().copied()))
        };
        let has_modes =
            nodes!(FunctionParameter, written.objfuncargs).any(|p| p.mode() != FunctionParameterMode::FuncParamDefault);
        let mut found = functions_named(self, name)?;
        // A script that drops its own `time_bucket` if it exists does not mean the built-in one.
        let yields = |oid| tarn_sql::builtin::registry().by_oid(oid).is_some_and(|function| function.yields);
        found.retain(|(oid, _)| name.schema.is_some() || !yields(*oid));
        found.retain(|(oid, inputs)| {
            if written.args_unspecified { fits(*oid) } else { *inputs == types || !has_modes && passes(*oid) }
        });
        let listed: Vec<String> = types.iter().map(|ty| deparse::type_name(&self.cx, Type::of(*ty), false)).collect();
        match found[..] {
            [(oid, _)] if fits(oid) => Ok(oid),
            [_] => bail!(WRONG_OBJECT_TYPE, "{name}({}) is not a {noun}", listed.join(", ")),
            [] if written.args_unspecified => bail!(UNDEFINED_FUNCTION, "could not find a {noun} named \"{name}\""),
            [] => bail!(UNDEFINED_FUNCTION, "{noun} {name}({}) does not exist", listed.join(", ")),
            _ => Err(err!(AMBIGUOUS_FUNCTION, "{noun} name \"{name}\" is not unique")
                .hint(format_args!("Specify the argument list to select the {noun} unambiguously."))),
        }
    }
}

/// Whatever calls the old routine must be able to call the new one.
fn check_replacement(old: &Routine, new: &Routine) -> Result<()> {
    if (old.procedure, old.aggregate.is_some()) != (new.procedure, new.aggregate.is_some()) {
        bail!(WRONG_OBJECT_TYPE, "cannot change routine kind");
    }
    let renamed = old.inputs().zip(new.inputs()).find(|(old, new)| !old.name.is_empty() && old.name != new.name);
    let changes_columns = old.returns == oid::RECORD && old.outputs() != new.outputs();
    let fault = if (old.returns, old.returns_set) != (new.returns, new.returns_set) || changes_columns {
        "cannot change return type of existing function".to_owned()
    } else if let Some((old, _)) = renamed {
        format!("cannot change name of input parameter \"{}\"", old.name)
    } else if old.inputs().zip(new.inputs()).any(|(old, new)| old.default.is_some() && new.default.is_none()) {
        "cannot remove parameter defaults from existing function".to_owned()
    } else {
        return Ok(());
    };
    Err(err!(INVALID_FUNCTION_DEFINITION, "{fault}").hint(format_args!("Drop {} first.", old.name)))
}
