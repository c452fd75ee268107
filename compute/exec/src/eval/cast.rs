//! Conversions between types, and the constraints of domains.

use tarn_sql::bind::{Binder, Coercion};
use tarn_sql::expr::{Cast, CastMethod, Expr};
use tarn_types::{
    Body, Oid, Record, Result, Type, TypeCatalog, TypeKind, Value, apply_typmod, format_type, input, output_string,
};

use super::{Frame, call_builtin, eval, eval_with, evaluate};
use crate::Context;

pub(super) fn cast(cast: &Cast, cx: &Context, frame: &mut Frame) -> Result<Value> {
    let value = eval(&cast.input, cx, frame)?;
    match &cast.method {
        CastMethod::Domain => {
            check_domains(cx, &value, cast.ty.oid)?;
            Ok(value)
        }
        CastMethod::Relabel => Ok(value),
        _ if value.is_null() => Ok(value),
        CastMethod::Function(function) => match function.body {
            Body::Host(number) => {
                let call = tarn_sql::expr::Call::new(
                    tarn_sql::expr::Callee::Builtin(*function),
                    vec![cast.input.clone()],
                    cast.ty,
                );
                crate::functions::call_host(number, cx, &call, &[value], frame)
            }
            _ => call_builtin(function, &[cast.input.ty()], cast.ty, &[value], cx),
        },
        CastMethod::Text => input(&output_string(&value, cast.input.ty().oid, cx), cast.ty, cx),
        CastMethod::Typmod { explicit } => apply_typmod(value, cast.ty, *explicit),
        CastMethod::Elements(each) => {
            Ok(value.as_array().try_map(|element| eval_with(each, element.clone(), cx, frame))?.into())
        }
        CastMethod::Record => record_as(cx, value.as_record(), cast.ty),
    }
}

/// Converts a value whose type is known only at run time, as a PL/pgSQL assignment does.
pub fn convert(cx: &Context, value: Value, from: Type, to: Type) -> Result<Value> {
    if from.oid == to.oid && (to.typmod < 0 || from == to) {
        return Ok(value);
    }
    let Some(conversion) = Binder::new(cx).coerce(Expr::Param(0, from), to, Coercion::Procedural)? else {
        bail!(CANNOT_COERCE, "cannot cast type {} to {}", format_type(from, cx), format_type(to, cx));
    };
    evaluate(cx, &conversion, &[], &[value])
}

/// Gives a record a named type, field by field. Fields that it lacks are NULL.
pub fn record_as(cx: &Context, record: &Record, ty: Type) -> Result<Value> {
    let TypeKind::Composite { fields } = &cx.type_info(ty.oid)?.kind else { return Ok(record.clone().into()) };
    let mut given = record.values.iter().zip(record.fields.iter());
    let value = |field: &tarn_types::Field| {
        given.next().map_or(Ok(Value::Null), |(value, own)| convert(cx, value.clone(), own.ty, field.ty))
    };
    Ok(Value::record(ty.oid, fields.clone(), fields.iter().map(value).collect::<Result<_>>()?))
}

/// Checks a domain and those under it, the innermost first.
fn check_domains(cx: &Context, value: &Value, domain: Oid) -> Result<()> {
    fn check(cx: &Context, value: &Value, domain: Oid, shown: Oid) -> Result<()> {
        let Some(own) = cx.catalog.find_type(domain).and_then(|ty| ty.domain()) else { return Ok(()) };
        check(cx, value, own.base.oid, shown)?;
        check_constraints(cx, value, domain, shown)
    }
    check(cx, value, domain, domain)
}

/// Checks a value against the constraints of one domain.
pub fn check_domain(cx: &Context, value: &Value, domain: Oid) -> Result<()> {
    check_constraints(cx, value, domain, domain)
}

fn check_constraints(cx: &Context, value: &Value, domain: Oid, shown: Oid) -> Result<()> {
    let (Some(domain), Some(shown)) =
        (cx.catalog.find_type(domain).and_then(|ty| ty.domain()), cx.catalog.find_type(shown))
    else {
        return Ok(());
    };
    let about =
        |error: tarn_types::Error| Err(error.schema(cx.catalog.schema_name(shown.schema)).datatype(&shown.name));
    let within = |error: tarn_types::Error| match error.context {
        Some(_) => error,
        None => error.context(format_args!("check constraint of domain {}", shown.name)),
    };
    if value.is_null() && domain.constraints.iter().any(|constraint| constraint.check.is_none()) {
        return about(err!(NOT_NULL_VIOLATION, "domain {} does not allow null values", shown.name));
    }
    for constraint in &domain.constraints {
        if let Some(check) = &constraint.check
            && matches!(evaluate(cx, check, std::slice::from_ref(value), &[]).map_err(within)?, Value::Bool(false))
        {
            let name = &constraint.name;
            return about(
                err!(CHECK_VIOLATION, "value for domain {} violates check constraint \"{name}\"", shown.name)
                    .constraint(name),
            );
        }
    }
    Ok(())
}
