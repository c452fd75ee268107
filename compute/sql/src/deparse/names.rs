//! The names of objects, qualified only where the search path would not find them.

use tarn_types::{Oid, Type, TypeKind, builtin_type, format_type, oid, quote_identifier};

use crate::Environment;
use crate::builtin::registry;
use crate::catalog::{Namespace, Part, TEMP_SCHEMA};

pub fn schema_name(env: &dyn Environment, schema: Oid) -> String {
    if schema == TEMP_SCHEMA {
        "pg_temp".to_owned()
    } else {
        quote_identifier(env.catalog().schema_name(schema)).into_owned()
    }
}

pub fn qualified_name(env: &dyn Environment, schema: Oid, name: &str) -> String {
    format!("{}.{}", schema_name(env, schema), quote_identifier(name))
}

fn shortest_name(env: &dyn Environment, schema: Oid, name: &str, is_visible: bool) -> String {
    if is_visible { quote_identifier(name).into_owned() } else { qualified_name(env, schema, name) }
}

/// The schema and name of a relation or index.
pub fn class_identity(env: &dyn Environment, oid: Oid) -> Option<(Oid, &str)> {
    match env.catalog().part(oid)? {
        Part::Whole(object) => object.as_relation().map(|relation| (relation.schema, relation.name.as_str())),
        Part::Index(table, index) => Some((table.schema, &index.name)),
        _ => None,
    }
}

pub fn is_class_visible(env: &dyn Environment, oid: Oid) -> Option<bool> {
    let name = class_identity(env, oid)?.1;
    Some(
        env.search_path().all.iter().find_map(|schema| env.catalog().named(Namespace::Relation, *schema, name).next())
            == Some(oid),
    )
}

pub fn class_name(env: &dyn Environment, oid: Oid) -> Option<String> {
    let (schema, name) = class_identity(env, oid)?;
    Some(shortest_name(env, schema, name, is_class_visible(env, oid)?))
}

pub fn is_type_visible(env: &dyn Environment, oid: Oid) -> Option<bool> {
    let name = &env.type_info(oid).ok()?.name;
    Some(env.search_path().all.iter().find_map(|schema| env.catalog().type_in(*schema, name)) == Some(oid))
}

/// With `exact`, the lack of a modifier matters: `character` alone would mean `character(1)`.
pub fn find_type_name(env: &dyn Environment, ty: Type, exact: bool) -> Option<String> {
    let info = env.type_info(ty.oid).ok()?;
    if info.kind == TypeKind::Array && !matches!(ty.oid, oid::INT2VECTOR | oid::OIDVECTOR) {
        return Some(find_type_name(env, Type { oid: info.element, ..ty }, exact)? + "[]");
    }
    let plain = match ty.oid {
        oid::BPCHAR | oid::BIT if exact && ty.typmod < 0 => quote_identifier(&info.name).into_owned(),
        _ => format_type(ty, env),
    };
    let is_core = builtin_type(ty.oid).is_some_and(|info| info.extension().is_none());
    let is_standard = is_core && plain != quote_identifier(&info.name) || ty.oid == oid::JSON;
    match env.catalog().schema_of_type(ty.oid) {
        Some(schema) if !is_standard && !is_type_visible(env, ty.oid)? => {
            Some(format!("{}.{plain}", schema_name(env, schema)))
        }
        _ => Some(plain),
    }
}

pub fn type_name(env: &dyn Environment, ty: Type, exact: bool) -> String {
    find_type_name(env, ty, exact).unwrap_or_else(|| "???".to_owned())
}

/// The schema, name and input types of a routine, or of a built-in function or operator.
pub fn function_identity(env: &dyn Environment, oid: Oid) -> Option<(Oid, &str, Vec<Oid>)> {
    if let Some(routine) = env.catalog().find_routine(oid) {
        return Some((routine.schema, &routine.header.name, routine.inputs().map(|parameter| parameter.ty).collect()));
    }
    let function = registry().by_oid(oid)?;
    Some((env.catalog().builtin_schema(function.extension)?, &function.name, function.args.clone()))
}

pub fn is_function_visible(env: &dyn Environment, oid: Oid) -> Option<bool> {
    let (own_schema, name, inputs) = function_identity(env, oid)?;
    if registry().by_oid(oid).is_some_and(|function| function.yields) {
        let mut schemas = env.search_path().all.iter();
        return Some(schemas.all(|schema| env.catalog().named(Namespace::Routine, *schema, name).next().is_none()));
    }
    let has_one_like_it = |schema: &&Oid| {
        let builtins = registry().named(name).filter(|function| !function.yields).map(|function| function.oid);
        let mut overloads = builtins.chain(env.catalog().named(Namespace::Routine, **schema, name));
        overloads
            .any(|other| function_identity(env, other).is_some_and(|other| other.0 == **schema && other.2 == inputs))
    };
    Some(own_schema != TEMP_SCHEMA && env.search_path().all.iter().find(has_one_like_it) == Some(&own_schema))
}

pub fn function_name(env: &dyn Environment, oid: Oid) -> Option<String> {
    let (schema, name, _) = function_identity(env, oid)?;
    Some(shortest_name(env, schema, name, is_function_visible(env, oid)?))
}

/// A string constant as `standard_conforming_strings` reads it.
pub fn string_literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}
