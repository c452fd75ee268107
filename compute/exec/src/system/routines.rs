//! The catalogs of functions, operators, languages and extensions.

use tarn_sql::builtin::registry;
use tarn_sql::catalog::*;
use tarn_sql::expr::Callee;
use tarn_types::{Function, FunctionKind, Oid, TypeCatalog, Value, oid};

use super::facts::{self, INTERNAL_LANGUAGE, SUPPORT_FUNCTIONS};
use super::rows::{Rows, Source, Tree, acl_value, letter, list, option_list, vector};
use crate::context::Context;
use crate::utility::EXTENSIONS;

pub const SOURCES: &[Source] = &[
    Source::new("pg_proc").fixed(built_in).objects(routine).keys(&["oid"]),
    Source::new("pg_aggregate").fixed(aggregates).objects(user_aggregate),
    Source::new("pg_operator").fixed(operators),
    Source::new("pg_language").fixed(languages),
    Source::new("pg_extension").objects(extension),
    Source::new("pg_available_extensions").fixed(available),
    Source::new("pg_available_extension_versions").fixed(available),
];

/// The built-in functions and operators that exist in this database, each with its schema.
pub fn installed<'c>(cx: &'c Context) -> impl Iterator<Item = (&'static Function, Oid)> + 'c {
    registry().all().iter().filter_map(|function| Some((function, cx.catalog.builtin_schema(function.extension)?)))
}

/// A built-in function described as a user's would be.
pub fn as_routine(function: &Function, schema: Oid) -> Routine {
    let first_default = function.args.len() - function.defaults.len();
    let inputs = function.args.iter().zip(&function.arg_names).enumerate().map(|(position, (ty, name))| {
        let is_variadic = function.variadic.is_some() && position + 1 == function.args.len();
        let default = position
            .checked_sub(first_default)
            .map(|index| tarn_sql::expr::Expr::constant(function.defaults[index].clone(), *ty));
        Parameter {
            name: name.into(),
            ty: *ty,
            mode: if is_variadic { ParameterMode::Variadic } else { ParameterMode::In },
            default,
        }
    });
    let outputs = function.columns.iter().map(|c| Parameter {
        name: c.name.clone(),
        ty: c.ty.oid,
        mode: ParameterMode::Out,
        default: None,
    });
    Routine {
        header: Header {
            oid: function.oid,
            name: function.name.as_str().into(),
            schema,
            owner: BOOTSTRAP_ROLE,
            ..Header::default()
        },
        parameters: inputs.chain(outputs).collect(),
        returns: function.returns,
        returns_set: function.returns_set,
        source: function.name.clone(),
        volatility: function.volatility.into(),
        strict: function.strict,
        parallel: Some('s'),
        cost: Some(1.0),
        ..Routine::default()
    }
}

fn routine_row(cx: &Context, routine: &Routine, rows: &mut Rows) {
    let parameters = || routine.parameters.iter();
    let mode = |parameter: &Parameter| match parameter.mode {
        ParameterMode::In => 'i',
        ParameterMode::Out => 'o',
        ParameterMode::InOut => 'b',
        ParameterMode::Variadic => 'v',
        ParameterMode::Table => 't',
    };
    let variadic = parameters().find(|parameter| mode(parameter) == 'v').map(|parameter| match parameter.ty {
        oid::ANYARRAY => oid::ANYELEMENT,
        oid::ANYCOMPATIBLEARRAY => oid::ANYCOMPATIBLE,
        array => cx.element_type(array).unwrap_or(array),
    });
    let (defaults, has_modes) =
        (parameters().filter(|p| p.default.is_some()).count(), parameters().any(|p| mode(p) != 'i'));
    let has_names = parameters().any(|parameter| !parameter.name.is_empty());
    let volatility = match routine.volatility {
        Volatility::Immutable => 'i',
        Volatility::Stable => 's',
        Volatility::Volatile => 'v',
    };
    row!(rows,
        oid: routine.oid, proname: &routine.name, pronamespace: routine.schema, proowner: routine.owner,
        prolang: facts::language_oid(routine.language), procost: routine.cost.unwrap_or(100.0),
        prorows: routine.rows.unwrap_or(if routine.returns_set { 1000.0 } else { 0.0 }),
        provariadic: variadic.unwrap_or(0), prokind: letter(if routine.procedure { 'p' } else { 'f' }),
        prosecdef: routine.security_definer, proleakproof: routine.leakproof, proisstrict: routine.strict,
        proretset: routine.returns_set, provolatile: letter(volatility),
        proparallel: letter(routine.parallel.unwrap_or('u')), pronargs: routine.inputs().count(),
        pronargdefaults: defaults, prorettype: routine.returns,
        proargtypes: vector(routine.inputs().map(|parameter| parameter.ty)),
        proallargtypes: list(parameters().filter(|_| has_modes).map(|parameter| parameter.ty)),
        proargmodes: list(parameters().filter(|_| has_modes).map(|parameter| letter(mode(parameter)))),
        proargnames: list(parameters().filter(|_| has_names).map(|parameter| &parameter.name)),
        proargdefaults: Tree::Defaults.of(routine.oid, defaults > 0), prosrc: &routine.source,
        prosqlbody: Tree::Main.of(routine.oid, routine.bound_body.is_some()), proconfig: option_list(&routine.settings),
        proacl: acl_value(cx, &routine.acl),
    );
}

fn routine(cx: &Context, object: &Object, rows: &mut Rows) {
    if let Object::Routine(routine) = object {
        routine_row(cx, routine, rows);
        if routine.aggregate.is_some() {
            fill!(rows, prokind: letter('a'), prolang: INTERNAL_LANGUAGE, procost: 1.0f32, prosrc: "aggregate_dummy");
        }
    }
}

fn user_aggregate(_: &Context, object: &Object, rows: &mut Rows) {
    if let Object::Routine(routine) = object
        && let Some(aggregate) = &routine.aggregate
    {
        row!(rows,
            aggfnoid: routine.oid, aggkind: letter('n'), aggtransfn: aggregate.step.oid(),
            aggfinalfn: aggregate.finish.map_or(0, Callee::oid), aggfinalextra: aggregate.finish_takes_inputs,
            aggfinalmodify: letter('r'), aggmfinalmodify: letter('r'), aggtranstype: aggregate.state,
            agginitval: aggregate.initial.as_ref(),
        );
    }
}

fn built_in(cx: &Context, rows: &mut Rows) {
    for (function, schema) in installed(cx) {
        let kind = match function.kind {
            FunctionKind::Operator => continue,
            FunctionKind::Function => 'f',
            FunctionKind::Aggregate | FunctionKind::OrderedSet => 'a',
            FunctionKind::Window => 'w',
        };
        routine_row(cx, &as_routine(function, schema), rows);
        fill!(rows, prokind: letter(kind), prolang: INTERNAL_LANGUAGE);
    }
    for (&oid, &name) in SUPPORT_FUNCTIONS.iter() {
        let header = Header { oid, name: name.into(), schema: PG_CATALOG, owner: BOOTSTRAP_ROLE, ..Header::default() };
        routine_row(cx, &Routine { header, returns: oid::INTERNAL, ..Routine::default() }, rows);
        fill!(rows, prolang: INTERNAL_LANGUAGE, prosrc: name);
    }
}

fn aggregates(cx: &Context, rows: &mut Rows) {
    for (function, _) in installed(cx) {
        let kind = match function.kind {
            FunctionKind::Aggregate => 'n',
            FunctionKind::OrderedSet if function.variadic.is_some() => 'h',
            FunctionKind::OrderedSet => 'o',
            _ => continue,
        };
        row!(rows,
            aggfnoid: function.oid, aggkind: letter(kind), aggnumdirectargs: function.direct_args,
            aggtranstype: oid::INTERNAL, aggfinalmodify: letter('r'), aggmfinalmodify: letter('r'),
        );
    }
}

fn operators(cx: &Context, rows: &mut Rows) {
    for (operator, schema) in installed(cx).filter(|(function, _)| function.kind == FunctionKind::Operator) {
        let (left, right) = if let [left, right] = operator.args[..] { (left, right) } else { (0, operator.args[0]) };
        let is_equality = operator.comparison == Some(tarn_types::Comparison::Equal);
        row!(rows,
            oid: operator.oid, oprname: &operator.name, oprnamespace: schema, oprowner: BOOTSTRAP_ROLE,
            oprkind: letter(if left == 0 { 'l' } else { 'b' }), oprcanmerge: is_equality, oprcanhash: is_equality,
            oprleft: left, oprright: right, oprresult: operator.returns,
        );
    }
}

fn languages(_: &Context, rows: &mut Rows) {
    row!(rows, oid: INTERNAL_LANGUAGE, lanname: "internal", lanowner: BOOTSTRAP_ROLE);
    for language in [Language::Sql, Language::Plpgsql] {
        let (oid, is_procedural) = (facts::language_oid(language), language == Language::Plpgsql);
        row!(rows,
            oid: oid, lanname: language.name(), lanowner: BOOTSTRAP_ROLE, lanispl: is_procedural, lanpltrusted: true,
        );
    }
}

fn is_relocatable(extension: &str) -> bool {
    extension != "plpgsql" && crate::utility::script_of(extension).is_none()
}

fn extension(cx: &Context, object: &Object, rows: &mut Rows) {
    if let Object::Extension(extension) = object {
        // pg_dump keeps the rows of these.
        let stored =
            extension.members.iter().filter(|oid| cx.catalog.find_relation(**oid).is_some_and(|it| it.storage.0 != 0));
        let list = |item: fn(&Oid) -> Value| {
            let items: Vec<Value> = stored.clone().map(item).collect();
            Value::from((!items.is_empty()).then(|| tarn_types::Array::from_vec(items)))
        };
        row!(rows,
            oid: extension.oid, extname: &extension.name, extowner: extension.owner, extnamespace: extension.schema,
            extrelocatable: is_relocatable(&extension.name), extversion: &extension.version,
            extconfig: list(|oid| (*oid).into()), extcondition: list(|_| "".into()),
        );
    }
}

fn available(cx: &Context, rows: &mut Rows) {
    for (name, version, comment) in EXTENSIONS {
        let installed = cx.catalog.extension(name).map(|extension| &extension.version);
        row!(rows,
            name: name, default_version: version, version: version, installed_version: installed,
            installed: installed.is_some(), superuser: true, trusted: true, relocatable: is_relocatable(name),
            comment: comment,
        );
    }
}
