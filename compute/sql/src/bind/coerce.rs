//! Converts expressions between types, and finds the type that several have in common.

use arcstr::ArcStr;
use tarn_types::{CastContext, Oid, Result, Type, TypeCatalog, TypeKind, Value, bail, err, input, oid};

use super::Binder;
use crate::builtin::{Builtin, registry};
use crate::expr::{CastMethod, Constant, Expr, Row};

/// How willing a conversion is, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Coercion {
    Implicit,
    Assignment,
    /// A PL/pgSQL assignment, which falls back on going through text.
    Procedural,
    Explicit,
}

pub(super) enum Path {
    Direct(CastMethod),
    Elements,
}

pub(super) fn category(types: &dyn TypeCatalog, oid: Oid) -> (char, bool) {
    types.type_info(oid).map_or(('X', false), |info| (info.category, info.preferred))
}

pub(super) fn is_named_composite(types: &dyn TypeCatalog, oid: Oid) -> bool {
    types.type_info(types.base_oid(oid)).is_ok_and(|info| matches!(info.kind, TypeKind::Composite { .. }))
}

/// How to get from one type to another, looking through domains.
pub(super) fn path(types: &dyn TypeCatalog, from: Oid, to: Oid, coercion: Coercion) -> Option<Path> {
    let (from, to) = (types.base_oid(from), types.base_oid(to));
    if from == to {
        return Some(Path::Direct(CastMethod::Relabel));
    }
    let through_text = |allowed: bool| allowed.then_some(Path::Direct(CastMethod::Text));
    if let Some(cast) = registry().cast(from, to) {
        let needed = match cast.context {
            CastContext::Implicit => Coercion::Implicit,
            CastContext::Assignment => Coercion::Assignment,
            CastContext::Explicit => Coercion::Explicit,
        };
        if coercion < needed {
            return through_text(coercion == Coercion::Procedural);
        }
        return Some(Path::Direct(cast.function.map_or(CastMethod::Relabel, |f| CastMethod::Function(Builtin(f)))));
    }
    if let (Some(from_element), Some(to_element)) = (types.element_type(from), types.element_type(to))
        && !matches!(to, oid::INT2VECTOR | oid::OIDVECTOR)
        && path(types, from_element, to_element, coercion).is_some()
    {
        return Some(Path::Elements);
    }
    through_text(match coercion {
        Coercion::Implicit => false,
        Coercion::Assignment => category(types, to).0 == 'S',
        Coercion::Procedural => true,
        Coercion::Explicit => category(types, to).0 == 'S' || category(types, from).0 == 'S',
    })
}

pub fn can_coerce(types: &dyn TypeCatalog, from: Oid, to: Oid, coercion: Coercion) -> bool {
    from == to
        || from == oid::UNKNOWN
        || accepts_as_is(types, from, to)
        || from == oid::RECORD && is_named_composite(types, to)
        || path(types, from, to, coercion).is_some()
}

/// Pseudo-types that take a value of another type without changing it.
fn accepts_as_is(types: &dyn TypeCatalog, from: Oid, to: Oid) -> bool {
    match to {
        oid::ANY => true,
        oid::RECORD => is_named_composite(types, from),
        oid::RECORD_ARRAY => types.element_type(from).is_some_and(|element| is_named_composite(types, element)),
        _ => false,
    }
}

/// The type for a CASE, UNION and the like, or the first two types that are of different categories.
pub(super) fn common_type(types: &dyn TypeCatalog, all: &[Oid]) -> Result<Oid, (Oid, Oid)> {
    if let [first, rest @ ..] = all
        && *first != oid::UNKNOWN
        && rest.iter().all(|other| other == first)
    {
        return Ok(*first);
    }
    let mut known = all.iter().map(|ty| types.base_oid(*ty)).filter(|ty| *ty != oid::UNKNOWN);
    let mut best = known.next().unwrap_or(oid::TEXT);
    for next in known {
        let (best_category, preferred) = category(types, best);
        if category(types, next).0 != best_category {
            return Err((best, next));
        }
        let implicit = |from, to| can_coerce(types, from, to, Coercion::Implicit);
        if !preferred && implicit(best, next) && !implicit(next, best) {
            best = next;
        }
    }
    Ok(best)
}

impl Binder<'_> {
    /// Converts an expression, or gives `None` if there is no such conversion.
    pub fn coerce(&mut self, expr: Expr, to: Type, coercion: Coercion) -> Result<Option<Expr>> {
        let from = expr.ty();
        if from.oid == to.oid {
            return Ok(Some(fit(expr, to, coercion)));
        }
        if accepts_as_is(self.env, from.oid, to.oid) {
            return Ok(Some(expr));
        }
        let base = self.env.base_type(to);
        let converted = match expr {
            Expr::Collate(inner, name) => {
                let converted = self.coerce(*inner, to, coercion)?;
                let collatable = category(self.env, to.oid).0 == 'S';
                return Ok(converted.map(|inner| if collatable { Expr::Collate(Box::new(inner), name) } else { inner }));
            }
            Expr::Const(Constant { value, .. }) if from.oid == oid::UNKNOWN => self.read_literal(&value, base)?,
            Expr::Param(index, _) if from.oid == oid::UNKNOWN && self.infer_parameters => {
                return Ok(Some(fit(self.infer_parameter(index, to.oid)?, to, coercion)));
            }
            _ if from.oid == oid::UNKNOWN => expr.cast(Type::of(base.oid), CastMethod::Text),
            Expr::Row(row) if from.oid == oid::RECORD && is_named_composite(self.env, base.oid) => {
                self.row_as(*row, base.oid, coercion)?
            }
            _ if from.oid == oid::RECORD && is_named_composite(self.env, base.oid) => match self.shape(&expr)? {
                Some(_) if matches!(expr, Expr::Column(..)) => {
                    let fields = self.fields_of(expr)?.into_iter().map(|column| column.expr).collect();
                    self.row_as(
                        Row { fields, attributes: Vec::new(), names: Vec::new(), ty: from },
                        base.oid,
                        coercion,
                    )?
                }
                _ if coercion == Coercion::Procedural || matches!(expr, Expr::Param(..)) => {
                    expr.cast(base, CastMethod::Record)
                }
                _ => bail!(CANNOT_COERCE, "cannot cast type record to {}", self.type_name(to.oid)),
            },
            _ if coercion == Coercion::Procedural && self.is_composite(from.oid) && self.is_composite(base.oid) => {
                expr.cast(base, CastMethod::Record)
            }
            _ => match path(self.env, from.oid, base.oid, coercion) {
                Some(Path::Direct(CastMethod::Relabel)) if base != to && self.env.base_oid(from.oid) == base.oid => {
                    let current = self.env.base_type(from);
                    if current == from { expr } else { expr.cast(current, CastMethod::Relabel) }
                }
                // A function may need the modifier, as when a number becomes `bit(n)`.
                Some(Path::Direct(method @ CastMethod::Function(_))) if base.oid == oid::BIT => expr.cast(base, method),
                Some(Path::Direct(method)) => expr.cast(Type::of(base.oid), method),
                Some(Path::Elements) => {
                    let element = |array| self.env.element_type(array).expect("the path is between arrays");
                    let (operand, target) = (Expr::Operand(Type::of(element(from.oid))), element(base.oid));
                    let Some(each) = self.coerce(operand, Type { oid: target, ..base }, coercion)? else {
                        return Ok(None);
                    };
                    expr.cast(base, CastMethod::Elements(Box::new(each)))
                }
                None => return Ok(None),
            },
        };
        let fitted = fit(converted, base, coercion);
        Ok(Some(if base.oid == to.oid { fitted } else { fitted.cast(Type::of(to.oid), CastMethod::Domain) }))
    }

    fn read_literal(&mut self, value: &Value, base: Type) -> Result<Expr> {
        // An interval's modifier says how to read it. Any other is applied afterwards, by the cast's own rules.
        let ty = if base.oid == oid::INTERVAL { base } else { Type::of(base.oid) };
        let Some(text) = value.non_null().map(Value::as_text) else { return Ok(Expr::null(ty)) };
        let scalar = self.env.element_type(ty.oid).unwrap_or(ty.oid);
        self.momentary |= matches!(category(self.env, scalar).0, 'D' | 'T' | 'R' | 'C') || scalar == oid::REGROLE;
        let value = input(text, ty, self.env).map_err(|error| {
            let literal = self.literals.iter().rfind(|(literal, _)| ArcStr::ptr_eq(literal, text));
            error.at(literal.map_or(-1, |literal| literal.1))
        })?;
        Ok(Expr::Const(Constant { value, ty }))
    }

    fn infer_parameter(&mut self, index: u32, to: Oid) -> Result<Expr> {
        let known = std::mem::replace(&mut self.parameters[index as usize], Type::of(to)).oid;
        if known != oid::UNKNOWN && known != to {
            return Err(err!(AMBIGUOUS_PARAMETER, "inconsistent types deduced for parameter ${}", index + 1)
                .detail(format_args!("{} versus {}", self.type_name(known), self.type_name(to))));
        }
        Ok(Expr::Param(index, Type::of(to)))
    }

    fn row_as(&mut self, row: Row, composite: Oid, coercion: Coercion) -> Result<Expr> {
        let shape = self.shape(&Expr::null(Type::of(composite)))?.unwrap_or_default();
        let name = self.type_name(composite);
        let refusal = |detail: String| err!(CANNOT_COERCE, "cannot cast type record to {name}").detail(detail);
        if row.fields.len() != shape.len() {
            let amount = if row.fields.len() < shape.len() { "few" } else { "many" };
            return Err(refusal(format!("Input has too {amount} columns.")));
        }
        let mut fields = Vec::with_capacity(shape.len());
        for (value, field) in row.fields.into_iter().zip(shape.iter()) {
            let from = value.ty().oid;
            let Some(converted) = self.coerce(value, field.ty, coercion)? else {
                let (from, to, number) = (self.type_name(from), self.type_name(field.ty.oid), fields.len() + 1);
                return Err(refusal(format!("Cannot cast type {from} to {to} in column {number}.")));
            };
            fields.push(converted);
        }
        let attributes = shape.iter().map(|field| field.id).collect();
        Ok(Expr::Row(Box::new(Row { fields, attributes, names: Vec::new(), ty: Type::of(composite) })))
    }

    /// A cast that the user wrote.
    pub(super) fn explicit_cast(&mut self, expr: Expr, to: Type) -> Result<Expr> {
        let from = expr.ty();
        let Some(mut cast) = self.coerce(expr, to, Coercion::Explicit)? else {
            bail!(CANNOT_COERCE, "cannot cast type {} to {}", self.type_name(from.oid), self.type_name(to.oid));
        };
        if from.oid == to.oid && from.typmod >= 0 && to.typmod < 0 {
            cast = cast.cast(to, CastMethod::Relabel);
        }
        if let Expr::Cast(cast) = &mut cast {
            cast.written |= from != to;
        }
        Ok(cast)
    }

    /// Converts a value for storing in a column. `what` is how messages name the value: "expression",
    /// "default expression".
    pub fn assign(&mut self, expr: Expr, column: &str, ty: Type, what: &str) -> Result<Expr> {
        let from = expr.ty().oid;
        self.coerce(expr, ty, Coercion::Assignment)?.ok_or_else(|| {
            let (to, from) = (self.type_name(ty.oid), self.type_name(from));
            err!(DATATYPE_MISMATCH, "column \"{column}\" is of type {to} but {what} is of type {from}")
                .hint("You will need to rewrite or cast the expression.")
        })
    }

    /// Converts the argument of a construct that wants one type, as WHERE wants a boolean.
    pub fn argument_of(&mut self, construct: &str, expr: Expr, to: Oid) -> Result<Expr> {
        let from = expr.ty().oid;
        let Some(converted) = self.coerce(expr, Type::of(to), Coercion::Assignment)? else {
            let (to, from) = (self.type_name(to), self.type_name(from));
            bail!(DATATYPE_MISMATCH, "argument of {construct} must be type {to}, not type {from}");
        };
        if converted.returns_set() {
            bail!(DATATYPE_MISMATCH, "argument of {construct} must not return a set");
        }
        Ok(converted)
    }

    /// Gives the type `text` to a literal or parameter that nothing else has typed.
    pub fn settle(&mut self, expr: Expr) -> Result<Expr> {
        if expr.ty().oid == oid::UNKNOWN { self.implicit(expr, oid::TEXT) } else { Ok(expr) }
    }

    /// A conversion that overload resolution has already found possible.
    pub(super) fn implicit(&mut self, expr: Expr, to: Oid) -> Result<Expr> {
        let from = expr.ty().oid;
        self.coerce(expr, Type::of(to), Coercion::Implicit)?.ok_or_else(|| {
            err!(CANNOT_COERCE, "could not convert type {} to {}", self.type_name(from), self.type_name(to))
        })
    }

    pub(super) fn choose_type(&self, construct: &str, types: &[Oid]) -> Result<Oid> {
        common_type(self.env, types).map_err(|(first, second)| {
            let (first, second) = (self.type_name(first), self.type_name(second));
            err!(DATATYPE_MISMATCH, "{construct} types {first} and {second} cannot be matched")
        })
    }

    /// Converts expressions to their common type, and returns it.
    pub(super) fn unify(&mut self, construct: &str, exprs: &mut [&mut Expr]) -> Result<Type> {
        let common = self.choose_type(construct, &exprs.iter().map(|expr| expr.ty().oid).collect::<Vec<_>>())?;
        for expr in exprs.iter_mut() {
            **expr = self.implicit(expr.take(), common).map_err(|mut error| {
                if error.message.starts_with("could not convert") {
                    error.message.insert_str(0, &format!("{construct} "));
                }
                error
            })?;
        }
        super::collation::check_collations(exprs.iter().map(|expr| &**expr))?;
        let typmod = exprs.first().map_or(-1, |first| first.ty().typmod);
        Ok(Type { oid: common, typmod: if exprs.iter().all(|expr| expr.ty().typmod == typmod) { typmod } else { -1 } })
    }
}

/// Applies the target's length or precision, unless the expression already has it.
fn fit(expr: Expr, to: Type, coercion: Coercion) -> Expr {
    if to.typmod < 0 || expr.ty().typmod == to.typmod {
        return expr;
    }
    expr.cast(to, CastMethod::Typmod { explicit: coercion == Coercion::Explicit })
}
