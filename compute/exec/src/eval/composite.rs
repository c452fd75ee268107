//! Builds arrays and records, and reads and replaces their parts.

use std::sync::Arc;

use tarn_sql::expr::{Expr, Field, Row, Store, Subscript};
use tarn_types::{Array, Json, Oid, Record, Result, SliceBounds, TypeCatalog, TypeKind, Value, json, oid};

use super::{Frame, eval, eval_with};
use crate::Context;

pub(super) fn array(elements: Vec<Value>, nested: bool) -> Result<Value> {
    Ok(if nested { Array::stack(&elements)? } else { Array::from_vec(elements) }.into())
}

fn fields_of<'c>(ty: Oid, cx: &'c Context) -> Result<&'c Arc<[tarn_types::Field]>> {
    match &cx.type_info(cx.base_oid(ty))?.kind {
        TypeKind::Composite { fields } => Ok(fields),
        _ => bail!(WRONG_OBJECT_TYPE, "record type has not been registered"),
    }
}

pub(super) fn row(row: &Row, mut values: Vec<Value>, cx: &Context) -> Result<Value> {
    if row.ty.oid == oid::RECORD {
        let fields = tarn_types::Field::list(row.names.iter().cloned().zip(row.fields.iter().map(Expr::ty)));
        return Ok(Value::record(oid::RECORD, fields, values));
    }
    let fields = fields_of(row.ty.oid, cx)?;
    // The type may have gained or lost fields since the expression was stored.
    if !row.attributes.is_empty() && !fields.iter().map(|field| &field.id).eq(&row.attributes) {
        let position = |field: &tarn_types::Field| row.attributes.iter().position(|attribute| *attribute == field.id);
        values = fields
            .iter()
            .map(|field| position(field).map_or(Value::Null, |position| values[position].clone()))
            .collect();
    }
    values.resize(fields.len(), Value::Null);
    Ok(Value::record(row.ty.oid, fields.clone(), values))
}

pub(super) fn whole_row(ty: Oid, row: &[Value], cx: &Context) -> Result<Value> {
    let fields = fields_of(ty, cx)?;
    Ok(Value::record(ty, fields.clone(), fields.iter().map(|field| row[usize::from(field.id) - 1].clone()).collect()))
}

fn position_in(record: &Record, field: &Field) -> Option<usize> {
    record.fields.iter().position(|own| own.id == field.attribute)
}

pub(super) fn field(field: &Field, record: &Value, cx: &Context) -> Result<Value> {
    let Some(record) = record.non_null().map(Value::as_record) else { return Ok(Value::Null) };
    let Some(position) = position_in(record, field) else { return Ok(Value::Null) };
    super::convert(cx, record.values[position].clone(), record.fields[position].ty, tarn_types::Type::of(field.ty.oid))
}

/// The subscripts as values, or `None` if one is NULL.
fn path(subscript: &Subscript, cx: &Context, frame: &mut Frame) -> Result<Option<Vec<Value>>> {
    let steps = subscript.indexes.iter().flat_map(|index| &index.upper).map(|step| eval(step, cx, frame));
    Ok(Some(steps.collect::<Result<Vec<_>>>()?).filter(|steps| !steps.iter().any(Value::is_null)))
}

fn integers(path: &[Value]) -> Vec<i32> {
    path.iter().map(|step| step.as_int() as i32).collect()
}

fn slice_bounds(subscript: &Subscript, cx: &Context, frame: &mut Frame) -> Result<Option<Vec<SliceBounds>>> {
    let mut bounds = Vec::new();
    for index in &subscript.indexes {
        let mut pair = [None, None];
        for (bound, expr) in pair.iter_mut().zip([&index.lower, &index.upper]) {
            match expr.as_ref().map(|expr| eval(expr, cx, frame)).transpose()? {
                Some(Value::Null) => return Ok(None),
                value => *bound = value.map(|value| value.as_int() as i32),
            }
        }
        bounds.push((pair[0], pair[1]));
    }
    Ok(Some(bounds))
}

pub(super) fn subscript(subscript: &Subscript, cx: &Context, frame: &mut Frame) -> Result<Value> {
    Ok(match eval(&subscript.container, cx, frame)? {
        Value::Jsonb(document) => path(subscript, cx, frame)?.map(|path| json::subscript(&document, &path)).into(),
        Value::Array(array) if subscript.slice => {
            slice_bounds(subscript, cx, frame)?.map(|bounds| array.slice(&bounds)).into()
        }
        Value::Array(array) => path(subscript, cx, frame)?.and_then(|path| array.get(&integers(&path)).cloned()).into(),
        // A `name` is 64 bytes, counted from zero.
        Value::Text(name) => match path(subscript, cx, frame)?.as_deref() {
            Some(&[Value::Int(position @ 0..64)]) => {
                Value::Int(name.as_bytes().get(position as usize).map_or(0, |byte| (*byte).into()))
            }
            _ => Value::Null,
        },
        _ => Value::Null,
    })
}

pub(super) fn store(store: &Store, cx: &Context, frame: &mut Frame) -> Result<Value> {
    match &store.place {
        Expr::Field(field) => {
            let mut record = match eval(&field.record, cx, frame)? {
                Value::Record(record) => Arc::unwrap_or_clone(record),
                _ => {
                    let fields = fields_of(store.ty.oid, cx)?.clone();
                    Record { type_oid: store.ty.oid, values: vec![Value::Null; fields.len()], fields }
                }
            };
            let missing = || err!(UNDEFINED_COLUMN, "record has no field \"{}\"", field.name);
            let position = position_in(&record, field).ok_or_else(missing)?;
            record.values[position] = eval_with(&store.value, std::mem::take(&mut record.values[position]), cx, frame)?;
            Ok(record.into())
        }
        Expr::Subscript(subscript) => store_subscript(store, subscript, cx, frame),
        _ => unreachable!("the binder stores only into fields and subscripts"),
    }
}

fn store_subscript(store: &Store, subscript: &Subscript, cx: &Context, frame: &mut Frame) -> Result<Value> {
    let container = eval(&subscript.container, cx, frame)?;
    let null_subscript = |what| err!(NULL_VALUE_NOT_ALLOWED, "{what} subscript in assignment must not be null");
    if store.ty.oid == oid::JSONB {
        let (path, document) = (
            path(subscript, cx, frame)?.ok_or_else(|| null_subscript("jsonb"))?,
            container.non_null().map(Value::as_jsonb),
        );
        let value =
            eval_with(&store.value, document.map(|document| json::subscript(document, &path)).into(), cx, frame)?;
        return Ok(json::assign(
            document,
            &path,
            value.non_null().map_or(Json::Null, |value| value.as_jsonb().clone()),
        )?
        .into());
    }
    let mut array = container.non_null().map(|array| array.as_array().clone()).unwrap_or_default();
    if subscript.slice {
        let bounds = slice_bounds(subscript, cx, frame)?.ok_or_else(|| null_subscript("array"))?;
        match eval_with(&store.value, array.slice(&bounds).into(), cx, frame)? {
            Value::Array(source) => array.set_slice(&bounds, &source)?,
            _ => return Ok(container),
        }
    } else {
        let path = integers(&path(subscript, cx, frame)?.ok_or_else(|| null_subscript("array"))?);
        let value = eval_with(&store.value, array.get(&path).cloned().into(), cx, frame)?;
        array.set(&path, value)?;
    }
    Ok(array.into())
}
