//! Type names.

use tarn_types::{Error, Result, Type, bail, err, format_type, parse_typmod};

use crate::Environment;
use crate::ast::{self, Locate, NodeEnum, NodeExt, Val};
use crate::catalog::{Name, find_class, find_type, no_such_relation};

pub fn resolve_type(env: &dyn Environment, name: &ast::TypeName) -> Result<Type> {
    let parts = ast::names(&name.names);
    let element =
        if name.pct_type { column_type(env, &parts) } else { named_type(env, &parts, name) }.at(name.location)?;
    if !env.type_info(element.oid)?.is_supported() {
        return Err(Error::unsupported(format_args!("type {}", format_type(element, env))).at(name.location));
    }
    if name.array_bounds.is_empty() || env.type_info(element.oid)?.element != 0 && env.array_type(element.oid).is_none()
    {
        return Ok(element);
    }
    let missing = || err!(UNDEFINED_OBJECT, "type \"{}[]\" does not exist", parts.join(".")).at(name.location);
    Ok(Type { oid: env.array_type(element.oid).ok_or_else(missing)?, ..element })
}

fn named_type(env: &dyn Environment, parts: &[&str], name: &ast::TypeName) -> Result<Type> {
    let qualified = Name::from_parts(env, parts)?;
    let brackets = if name.array_bounds.is_empty() { "" } else { "[]" };
    let missing = || err!(UNDEFINED_OBJECT, "type \"{qualified}{brackets}\" does not exist");
    let oid = find_type(env, qualified)?.ok_or_else(missing)?;
    if name.typmods.is_empty() {
        return Ok(Type::of(oid));
    }
    if tarn_types::builtin_type(oid).is_none() {
        bail!(SYNTAX_ERROR, "type modifier is not allowed for type \"{qualified}\"");
    }
    let modifiers = name.typmods.iter().map(modifier).collect::<Result<Vec<_>>>()?;
    Ok(Type { oid, typmod: parse_typmod(oid, &modifiers)? })
}

fn modifier(node: &ast::Node) -> Result<i32> {
    let text = match node.required()? {
        NodeEnum::AConst(ast::AConst { val: Some(Val::Ival(value)), .. }) => return Ok(value.ival),
        NodeEnum::AConst(ast::AConst { val: Some(Val::Sval(value)), .. }) => &value.sval,
        NodeEnum::AConst(ast::AConst { val: Some(Val::Fval(value)), .. }) => &value.fval,
        NodeEnum::ColumnRef(name) if name.fields.len() == 1 => name.fields[0].text().unwrap_or("*"),
        _ => bail!(SYNTAX_ERROR, "type modifiers must be simple constants or identifiers"),
    };
    text.parse().map_err(|_| err!(INVALID_TEXT_REPRESENTATION, "invalid input syntax for type integer: \"{text}\""))
}

/// `table.column%TYPE`.
fn column_type(env: &dyn Environment, parts: &[&str]) -> Result<Type> {
    let Some((column, table @ [_, ..])) = parts.split_last() else {
        bail!(SYNTAX_ERROR, "improper %TYPE reference (too few dotted names): {}", parts.join("."));
    };
    let name = Name::from_parts(env, table)?;
    let relation = env.catalog().relation(find_class(env, name)?.ok_or_else(|| no_such_relation(name))?)?;
    match relation.column_named(column) {
        Some(column) => Ok(column.ty),
        None => bail!(UNDEFINED_COLUMN, "column \"{column}\" of relation \"{}\" does not exist", relation.name),
    }
}
