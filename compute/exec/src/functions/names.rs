//! Converts between objects and the names that the `reg*` types read and print.

use tarn_sql::ast::{self, NodeEnum, NodeExt};
use tarn_sql::bind::find_written_type;
use tarn_sql::builtin::registry;
use tarn_sql::catalog::{Name, Namespace, PG_CATALOG, TEMP_SCHEMA, find_class, no_such_relation};
use tarn_sql::deparse;
use tarn_types::search::{Configuration, Dictionary};
use tarn_types::{Error, MAX_NAME_BYTES, Oid, Result, Type, oid, quote_identifier};

use crate::context::Context;
use crate::{access, prepare, system};

/// Splits a list of names as SQL would: folded to lower case unless quoted. `None` if it is malformed.
pub fn split_names(text: &str, separator: char) -> Option<Vec<String>> {
    let mut names = Vec::new();
    let mut rest = text.trim_start();
    while !rest.is_empty() {
        let mut name = String::new();
        if rest.starts_with('"') {
            while let Some(quoted) = rest.strip_prefix('"') {
                let (part, after) = quoted.split_once('"')?;
                name.push_str(part);
                name.extend(after.starts_with('"').then_some('"'));
                rest = after;
            }
        } else {
            let end = rest.find(|c: char| c == separator || c.is_ascii_whitespace()).unwrap_or(rest.len());
            name = Some(rest[..end].to_ascii_lowercase()).filter(|name| !name.is_empty())?;
            rest = &rest[end..];
        }
        name.truncate(name.floor_char_boundary(MAX_NAME_BYTES));
        names.push(name);
        rest = rest.trim_start();
        if !rest.is_empty() {
            rest = Some(rest.strip_prefix(separator)?.trim_start()).filter(|rest| !rest.is_empty())?;
        }
    }
    Some(names)
}

pub fn object_name(cx: &Context, reg_type: Oid, object: Oid) -> Option<String> {
    let quoted = |name: &str| quote_identifier(name).into_owned();
    match reg_type {
        oid::REGCLASS => deparse::class_name(cx, object),
        oid::REGTYPE => deparse::find_type_name(cx, Type::of(object), false),
        oid::REGNAMESPACE => cx.catalog.schema(object).map(|schema| quoted(&schema.name)),
        oid::REGROLE => access::find_role_name(cx, object).map(|name| quoted(&name)),
        oid::REGCOLLATION => system::COLLATIONS.iter().find(|entry| entry.0 == object).map(|entry| quoted(entry.1)),
        oid::REGCONFIG => Configuration::find(object).ok().map(|found| found.name().to_owned()),
        oid::REGDICTIONARY => Dictionary::find(object).ok().map(Dictionary::name),
        oid::REGPROC | oid::REGOPER => {
            let Some((schema, name, _)) = deparse::function_identity(cx, object) else {
                return system::support_function_name(object).map(str::to_owned);
            };
            let is_unique =
                functions_named(cx, Name::plain(name)).is_ok_and(|found| found.len() == 1 && found[0].0 == object);
            let name = if reg_type == oid::REGOPER { name.to_owned() } else { quoted(name) };
            Some(if is_unique { name } else { format!("{}.{name}", deparse::schema_name(cx, schema)) })
        }
        oid::REGPROCEDURE | oid::REGOPERATOR => {
            let (_, name, arguments) = deparse::function_identity(cx, object)?;
            let types: Vec<_> = arguments.iter().map(|ty| deparse::type_name(cx, Type::of(*ty), false)).collect();
            let name = if reg_type == oid::REGOPERATOR { name.to_owned() } else { deparse::function_name(cx, object)? };
            Some(format!("{name}({})", types.join(",")))
        }
        _ => None,
    }
}

pub fn object_oid(cx: &Context, reg_type: Oid, text: &str) -> Result<Oid> {
    let invalid = || err!(INVALID_NAME, "invalid name syntax");
    if reg_type == oid::REGTYPE {
        return Ok(parse_type(cx, text)?.oid);
    }
    let (dotted, arguments) = match reg_type {
        oid::REGPROCEDURE | oid::REGOPERATOR => split_signature(cx, text).map(|(name, types)| (name, Some(types)))?,
        _ => (text, None),
    };
    let owned = split_names(dotted, '.').filter(|parts| !parts.is_empty()).ok_or_else(invalid)?;
    let parts: Vec<&str> = owned.iter().map(String::as_str).collect();
    match (reg_type, parts.as_slice()) {
        (oid::REGNAMESPACE, [name]) => {
            let schema = cx.catalog.schema_named(name).map(|schema| schema.oid);
            schema.ok_or_else(|| err!(INVALID_SCHEMA_NAME, "schema \"{name}\" does not exist"))
        }
        (oid::REGROLE, [name]) => access::role_named(cx, name),
        (oid::REGNAMESPACE | oid::REGROLE, _) => Err(invalid()),
        (oid::REGCLASS, _) => {
            let name = Name::from_parts(cx, &parts)?;
            find_class(cx, name)?.ok_or_else(|| no_such_relation(name))
        }
        (oid::REGCOLLATION, _) => {
            let name = Name::from_parts(cx, &parts)?;
            let found = system::COLLATIONS.iter().find(|entry| entry.1 == name.name).map(|entry| entry.0);
            found.ok_or_else(|| err!(UNDEFINED_OBJECT, "collation \"{name}\" for encoding \"UTF8\" does not exist"))
        }
        (oid::REGPROC | oid::REGPROCEDURE | oid::REGOPER | oid::REGOPERATOR, _) => {
            let noun = if matches!(reg_type, oid::REGPROC | oid::REGPROCEDURE) { "function" } else { "operator" };
            let name = Name::from_parts(cx, &parts)?;
            let mut found = functions_named(cx, name)?;
            found.retain(|(_, inputs)| arguments.as_ref().is_none_or(|arguments| arguments == inputs));
            match found.as_slice() {
                [(function, _)] => Ok(*function),
                [] => system::support_function_named(name.name)
                    .ok_or_else(|| err!(UNDEFINED_FUNCTION, "{noun} \"{text}\" does not exist")),
                _ => bail!(AMBIGUOUS_FUNCTION, "more than one {noun} named \"{text}\""),
            }
        }
        _ => {
            let name = Name::from_parts(cx, &parts)?;
            let (noun, found) = match reg_type {
                oid::REGCONFIG => ("configuration", Configuration::named(name.name).map(Configuration::oid)),
                _ => ("dictionary", Dictionary::named(name.name).map(Dictionary::oid)),
            };
            let is_visible = name.schemas(cx)?.contains(&PG_CATALOG);
            found
                .filter(|_| is_visible)
                .ok_or_else(|| err!(UNDEFINED_OBJECT, "text search {noun} \"{name}\" does not exist"))
        }
    }
}

/// The visible functions, procedures or operators of this name, with the types of their inputs.
pub fn functions_named(cx: &Context, name: Name) -> Result<Vec<(Oid, Vec<Oid>)>> {
    let mut found: Vec<(Oid, Vec<Oid>)> = Vec::new();
    for schema in name.schemas(cx)?.into_iter().filter(|schema| *schema != TEMP_SCHEMA || name.schema.is_some()) {
        let builtins = registry().named(name.name).filter(|f| cx.catalog.builtin_schema(f.extension) == Some(schema));
        let is_hidden = |function| name.schema.is_none() && deparse::is_function_visible(cx, function) == Some(false);
        let builtins = builtins.filter(|function| !(function.yields && is_hidden(function.oid)));
        let routines = cx.catalog.named(Namespace::Routine, schema, name.name);
        for function in builtins.map(|function| function.oid).chain(routines) {
            let inputs = deparse::function_identity(cx, function).map(|identity| identity.2).unwrap_or_default();
            if found.iter().all(|(_, earlier)| *earlier != inputs) {
                found.push((function, inputs));
            }
        }
    }
    Ok(found)
}

/// `name(type, …)`.
fn split_signature<'t>(cx: &Context, text: &'t str) -> Result<(&'t str, Vec<Oid>)> {
    let (mut quoted, mut depth, mut cuts) = (false, 0, Vec::new());
    for (position, character) in text.char_indices() {
        quoted ^= character == '"';
        depth += i32::from(!quoted && character == '(') - i32::from(!quoted && character == ')');
        if !quoted && matches!((character, depth), ('(' | ',', 1) | (')', 0)) {
            cuts.push(position);
        }
    }
    let Some(&open) = cuts.first() else { bail!(INVALID_TEXT_REPRESENTATION, "expected a left parenthesis") };
    if depth != 0 || !text.trim_end().ends_with(')') {
        bail!(INVALID_TEXT_REPRESENTATION, "expected a right parenthesis");
    }
    let types = cuts.windows(2).map(|cut| text[cut[0] + 1..cut[1]].trim());
    let types = types.filter(|name| !name.eq_ignore_ascii_case("none") && (cuts.len() > 2 || !name.is_empty()));
    Ok((&text[..open], types.map(|name| Ok(parse_type(cx, name)?.oid)).collect::<Result<_>>()?))
}

pub fn parse_type(cx: &Context, text: &str) -> Result<Type> {
    let invalid = || err!(SYNTAX_ERROR, "invalid type name \"{text}\"");
    let without_position = |mut error: Error| {
        error.position = None;
        error
    };
    // In this statement nothing but a type's name can follow.
    let statements = prepare::parse(&format!("DROP TYPE {text}\n RESTRICT")).map_err(|error| match text.trim() {
        "" => invalid(),
        _ => without_position(error),
    })?;
    let [statement] = statements.as_slice() else { return Err(invalid()) };
    let NodeEnum::DropStmt(ast::DropStmt { objects, missing_ok: false, .. }) = &statement.node else {
        return Err(invalid());
    };
    match objects.as_slice() {
        [only]
            if let Some(NodeEnum::TypeName(name)) = only.get()
                && !name.setof =>
        {
            find_written_type(cx, name).map_err(without_position)
        }
        _ => Err(invalid()),
    }
}
