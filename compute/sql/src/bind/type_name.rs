//! Type names.

use tarn_types::{Error, Result, Type, bail, err, format_type, modifier_number, parse_typmod};

use crate::Environment;
use crate::ast::{self, Locate, NodeEnum, NodeExt, Val};
use crate::catalog::{Name, find_class, find_type, no_such_relation};

pub fn resolve_type(env: &dyn Environment, name: &ast::TypeName) -> Result<Type> {
    let ty = find_written_type(env, name)?;
    if !env.type_info(ty.oid)?.is_supported() {
        return Err(Error::unsupported(format_args!("type {}", format_type(ty, env))).at(name.location));
    }
    Ok(ty)
}

/// Also finds a type that can hold no value.
pub fn find_written_type(env: &dyn Environment, name: &ast::TypeName) -> Result<Type> {
    let parts = ast::names(&name.names);
    let element =
        if name.pct_type { column_type(env, &parts) } else { named_type(env, &parts, name) }.at(name.location)?;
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
    let modifiers =
        name.typmods.iter().enumerate().map(|(position, node)| modifier_number(oid, position, &word(node)?));
    let modifiers = modifiers.collect::<Result<Vec<_>>>()?;
    Ok(Type { oid, typmod: parse_typmod(oid, &modifiers)? })
}

fn word(node: &ast::Node) -> Result<String> {
    let text = match node.required()? {
        NodeEnum::AConst(ast::AConst { val: Some(Val::Ival(value)), .. }) => return Ok(value.ival.to_string()),
        NodeEnum::AConst(ast::AConst { val: Some(Val::Sval(value)), .. }) => &value.sval,
        NodeEnum::AConst(ast::AConst { val: Some(Val::Fval(value)), .. }) => &value.fval,
        NodeEnum::ColumnRef(name) if name.fields.len() == 1 => name.fields[0].text().unwrap_or("*"),
        _ => bail!(SYNTAX_ERROR, "type modifiers must be simple constants or identifiers"),
    };
    Ok(text.to_owned())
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
