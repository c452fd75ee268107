//! Collations. All that exist order by code point, so they decide only what the catalogs show and what is refused.

use arcstr::{ArcStr, literal};
use tarn_types::{Oid, Result, Type, bail, err, format_type, oid};

use crate::catalog::Name;
use crate::catalog::{Attribute, RelationKind};
use crate::expr::Expr;
use crate::{Environment, ast};

const DEFAULT: ArcStr = literal!("default");

/// Checks that a collation exists and applies to the type.
pub fn resolve_collation(env: &dyn Environment, name: &[ast::Node], ty: Type) -> Result<ArcStr> {
    let name = Name::from_nodes(env, name)?.name;
    if !matches!(name, "default" | "C" | "POSIX" | "ucs_basic" | "pg_c_utf8" | "pg_unicode_fast" | "C.utf8" | "C.UTF-8")
    {
        return Err(err!(UNDEFINED_OBJECT, "collation \"{name}\" for encoding \"UTF8\" does not exist")
            .hint("Only collations that order by code point, such as \"C\", are available."));
    }
    if type_collation(env, ty).is_none() && ty.oid != oid::UNKNOWN {
        bail!(DATATYPE_MISMATCH, "collations are not supported by type {}", format_type(Type::of(ty.oid), env));
    }
    Ok(name.into())
}

/// The collation of a type's values unless something gives them another. `None` if the type has no collations.
pub fn type_collation(env: &dyn Environment, ty: Type) -> Option<ArcStr> {
    let element = env.element_type(ty.oid).unwrap_or(ty.oid);
    let of_domain = env.catalog().find_type(element).and_then(|ty| ty.domain()?.collation.clone());
    match env.base_oid(element) {
        oid::NAME => of_domain.or(Some(literal!("C"))),
        scalar if env.type_info(scalar).ok()?.category == 'S' => of_domain.or(Some(DEFAULT)),
        _ => None,
    }
}

/// The collation of a column of a table or view, if it is not its type's.
pub fn column_collation(env: &dyn Environment, (relation, attribute): (Oid, Attribute)) -> Option<ArcStr> {
    let relation = env.catalog().find_relation(relation)?;
    let column = relation.columns.get(usize::from(attribute).checked_sub(1)?)?;
    column.collation.clone().or_else(|| (relation.kind == RelationKind::System).then_some(literal!("C")))
}

/// The collation that a value takes from its operands: a `COLLATE` clause wins, and the default gives way to any other.
///
/// `origin` finds the stored column that a column reference reads.
pub fn derive_collation(
    env: &dyn Environment,
    expr: &Expr,
    origin: &dyn Fn(&Expr) -> Option<(Oid, Attribute)>,
) -> Option<ArcStr> {
    derive(env, expr, origin).map(|(_, name)| name)
}

fn derive(
    env: &dyn Environment,
    expr: &Expr,
    origin: &dyn Fn(&Expr) -> Option<(Oid, Attribute)>,
) -> Option<(bool, ArcStr)> {
    let own = type_collation(env, expr.ty())?;
    if let Expr::Collate(_, name) = expr {
        return Some((true, name.clone()));
    }
    let mut candidates =
        Vec::from_iter(origin(expr).and_then(|of| column_collation(env, of)).map(|name| (false, name)));
    expr.each_child(&mut |operand| candidates.extend(derive(env, operand, origin)));
    let strongest = candidates.into_iter().rev().max_by_key(|(explicit, name)| (*explicit, *name != DEFAULT));
    strongest.or(Some((false, own)))
}

/// Values that are used together may not be given different collations.
pub(super) fn check_collations<'e>(values: impl IntoIterator<Item = &'e Expr>) -> Result<()> {
    let mut names =
        values.into_iter().filter_map(|value| if let Expr::Collate(_, name) = value { Some(name) } else { None });
    let Some(first) = names.next() else { return Ok(()) };
    match names.find(|name| *name != first) {
        Some(other) => {
            bail!(COLLATION_MISMATCH, "collation mismatch between explicit collations \"{first}\" and \"{other}\"")
        }
        None => Ok(()),
    }
}
