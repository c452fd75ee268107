//! Fills rows from JSON objects.
//!
//! Where the row type comes from a column definition list, the binder appends a row of NULLs that has those columns.

use std::sync::Arc;

use super::{BOTH, Part};
use crate::functions::rows;
use crate::{
    Array, Body, Call, Dimension, Env, Field, Record, Registry, Result, Rows, Type, TypeKind, Value, input, oid,
};

pub(super) fn declare(registry: &mut Registry) {
    let first = registry.all().len();
    registry.define("jsonb_populate_record(anyelement, jsonb) -> anyelement", populate_record).lax();
    registry.set("jsonb_populate_recordset(anyelement, jsonb) -> setof anyelement", populate_set).lax();
    let arguments = "base anyelement, from_json json, use_json_as_text bool = false";
    registry.define(&format!("json_populate_record({arguments}) -> anyelement"), populate_record).lax();
    registry.set(&format!("json_populate_recordset({arguments}) -> setof anyelement"), populate_set).lax();
    registry.define_for(BOTH, "$_to_record($) -> record", |call, args| {
        Template::new(call, args, &Value::Null)?.fill(Part::of(&args[0]))
    });
    let to_set = Body::Set(|call, args| Template::new(call, args, &Value::Null)?.fill_each(&args[0]));
    registry.declare_for(BOTH, "$_to_recordset($) -> setof record", to_set);
    for function in registry.since(first).stable().0 {
        function.takes_columns = true;
    }
    registry
        .define("jsonb_populate_record_valid(anyelement, jsonb) -> bool", |call, args| {
            match populate_record(&Call { result: call.arg_types[0], ..*call }, args) {
                Err(error) if !matches!(&error.state.as_str()[..2], "22" | "23") => Err(error),
                outcome => Ok(outcome.is_ok().into()),
            }
        })
        .lax()
        .stable();
}

fn populate_record(call: &Call, args: &[Value]) -> Result<Value> {
    let template = Template::new(call, args, &args[0])?;
    if args[1].is_null() { Ok(args[0].clone()) } else { template.fill(Part::of(&args[1])) }
}

fn populate_set(call: &Call, args: &[Value]) -> Result<Rows> {
    let template = Template::new(call, args, &args[0])?;
    if args[1].is_null() { Ok(rows(None::<Value>)) } else { template.fill_each(&args[1]) }
}

/// A row type, with the row that gives the values that an object leaves out.
struct Template<'a> {
    ty: Type,
    base: Option<&'a Record>,
    /// For a `record`, which has none of its own.
    fields: Option<&'a Arc<[Field]>>,
    env: &'a dyn Env,
}

impl<'a> Template<'a> {
    fn new(call: &Call<'a>, args: &'a [Value], base: &'a Value) -> Result<Template<'a>> {
        let record = |value: &'a Value| if let Value::Record(record) = value { Some(&**record) } else { None };
        let fields = record(base).or(args.last().and_then(record)).map(|record| &record.fields);
        let info = call.env.type_info(call.env.base_oid(call.result.oid))?;
        if info.oid == oid::RECORD && fields.is_none() {
            return Err(err!(FEATURE_NOT_SUPPORTED, "could not determine row type for the result").hint(
                "Provide a non-null record argument, or call the function in FROM with a column definition list.",
            ));
        } else if info.oid != oid::RECORD && !matches!(info.kind, TypeKind::Composite { .. }) {
            bail!(DATATYPE_MISMATCH, "first argument must be a row type");
        }
        Ok(Template { ty: call.result, base: record(base), fields, env: call.env })
    }

    fn fill(&self, object: Part) -> Result<Value> {
        match self.fields.filter(|_| self.ty.oid == oid::RECORD) {
            Some(fields) => row(object, oid::RECORD, fields, self.base, self.env),
            None if object.kind() == "object" => convert(object, self.ty, self.base, self.env),
            None => object.members().map(|_| Value::Null),
        }
    }

    fn fill_each(&self, array: &Value) -> Result<Rows> {
        Part::of(array).elements()?.into_iter().map(|object| self.fill(object)).collect::<Result<Vec<_>>>().map(rows)
    }
}

fn row(object: Part, ty: crate::Oid, fields: &Arc<[Field]>, base: Option<&Record>, env: &dyn Env) -> Result<Value> {
    env.check_interrupts()?;
    let members = object.members()?;
    let value = |(index, field): (usize, &Field)| {
        let old = base.and_then(|base| base.values.get(index)).and_then(Value::non_null);
        match (members.iter().rfind(|member| member.0 == field.name.as_str()), old) {
            (Some(member), Some(Value::Record(inner))) => convert(member.1, field.ty, Some(inner), env),
            (Some(member), _) => convert(member.1, field.ty, None, env),
            (None, Some(old)) => Ok(old.clone()),
            (None, None) => crate::io::null(field.ty, env),
        }
    };
    Ok(Value::record(ty, fields.clone(), fields.iter().enumerate().map(value).collect::<Result<_>>()?))
}

/// A JSON value as an SQL value of any type. A string is read as that type's text.
pub(super) fn convert(part: Part, ty: Type, base: Option<&Record>, env: &dyn Env) -> Result<Value> {
    let info = env.type_info(ty.oid)?;
    match (&info.kind, part.kind()) {
        (_, "null") => crate::io::null(ty, env),
        (TypeKind::Domain { base: under }, _) => {
            let value = convert(part, *under, base, env)?;
            env.check_domain(&value, ty.oid).map(|()| value)
        }
        _ if matches!(ty.oid, oid::JSON | oid::JSONB) => input(&part.source(), ty, env),
        (TypeKind::Array, kind) if kind != "string" => array(part, Type { oid: info.element, ..ty }, env),
        (TypeKind::Composite { fields }, kind) if kind != "string" => row(part, ty.oid, fields, base, env),
        (_, kind) if let Some(base) = base.filter(|_| ty.oid == oid::RECORD && kind != "string") => {
            row(part, ty.oid, &base.fields, Some(base), env)
        }
        _ => input(part.to_text()?.as_str(), ty, env),
    }
}

/// The first element's nesting decides how many dimensions there are.
fn array(part: Part, element: Type, env: &dyn Env) -> Result<Value> {
    let (mut level, mut dimensions) = (vec![part], Vec::new());
    while dimensions.is_empty() || level.first().is_some_and(|first| first.kind() == "array") {
        if level.iter().any(|part| part.kind() != "array") {
            bail!(INVALID_TEXT_REPRESENTATION, "expected JSON array");
        }
        let lists = level.iter().map(|part| part.elements()).collect::<Result<Vec<_>>>()?;
        if lists.iter().any(|list| list.len() != lists[0].len()) {
            return Err(err!(INVALID_TEXT_REPRESENTATION, "malformed JSON array")
                .detail("Multidimensional arrays must have sub-arrays with matching dimensions."));
        }
        dimensions.push(Dimension::between(1, lists[0].len() as i64)?);
        level = lists.concat();
    }
    let elements = level.into_iter().map(|part| convert(part, element, None, env)).collect::<Result<_>>()?;
    Array::new(dimensions, elements).map(Value::from)
}
