//! Stores values in variables and in their parts, converting them as an assignment does.

use std::sync::Arc;

use tarn_sql::expr::Expr;
use tarn_types::{Array, Field, Json, Result, Type, TypeCatalog, Value, format_type, json, oid};

use super::names::unassigned;
use super::run::Run;
use super::tree::{Query, Step, Target, VariableId};
use crate::Context;
use crate::eval::{convert, evaluate};
use crate::routine::signature::composite_fields;

impl Run<'_> {
    pub fn assign_result(&mut self, target: &Target, expression: &Query) -> Result<()> {
        if target.steps.is_empty() && self.append_in_place(target.variable, expression)? {
            return Ok(());
        }
        let (cx, value, ty) = self.evaluate(expression)?;
        self.assign(&cx, target, value, ty)
    }

    /// Runs `list := list || item` without copying the list, which would make a loop that builds one quadratic.
    /// False if the expression is anything else.
    fn append_in_place(&mut self, variable: VariableId, expression: &Query) -> Result<bool> {
        let ty = self.program.variables[variable].ty;
        let next = match &self.values[variable] {
            Value::Array(list) if list.dimensions.len() == 1 && ty.typmod < 0 => {
                list.dimensions[0].upper().checked_add(1)
            }
            _ => None,
        };
        let Some(next) = next else { return Ok(false) };
        let (cx, plan) = self.ready_expression(expression)?;
        let Some(Expr::Call(call)) = self.lone_expression(&plan) else { return Ok(false) };
        let appends = call.builtin().is_some_and(|function| {
            matches!(function.name.as_str(), "||" | "array_append")
                && function.args == [oid::ANYCOMPATIBLEARRAY, oid::ANYCOMPATIBLE]
        });
        if !appends || call.ty != ty || call.args[0] != Expr::Param(variable as u32, ty) {
            return Ok(false);
        }
        let item = evaluate(&cx, &call.args[1], &[], &self.values)?;
        array_in(&mut self.values[variable]).set(&[next], item).map(|()| true)
    }

    pub fn assign(&mut self, cx: &Context, target: &Target, value: Value, from: Type) -> Result<()> {
        let variable = &self.program.variables[target.variable];
        if target.steps.is_empty() {
            let value = convert(cx, value, from, variable.ty)?;
            if variable.not_null && value.is_null() {
                bail!(
                    NULL_VALUE_NOT_ALLOWED,
                    "null value cannot be assigned to variable \"{}\" declared NOT NULL",
                    variable.name
                );
            }
            self.values[target.variable] = value;
            return Ok(());
        }
        let steps = target.steps.iter().map(|step| self.evaluate_step(step)).collect::<Result<Vec<_>>>()?;
        Assignment { cx, name: &variable.name, value, from }.store(
            &mut self.values[target.variable],
            variable.ty,
            &steps,
        )
    }

    /// One composite variable takes the whole row, and otherwise each target takes a column. What is missing is NULL.
    pub fn assign_row(&mut self, targets: &[Target], fields: &Arc<[Field]>, row: Option<&[Value]>) -> Result<()> {
        let cx = Context::new(self.session)?;
        if let [only] = targets
            && only.steps.is_empty()
            && self.program.variables[only.variable].is_composite
        {
            let values = row.map_or_else(|| vec![Value::Null; fields.len()], <[Value]>::to_vec);
            return self.assign(&cx, only, Value::record(oid::RECORD, fields.clone(), values), Type::of(oid::RECORD));
        }
        for (position, target) in targets.iter().enumerate() {
            let value = row.and_then(|row| row.get(position)).cloned().unwrap_or_default();
            self.assign(&cx, target, value, fields.get(position).map_or(Type::of(oid::TEXT), |field| field.ty))?;
        }
        Ok(())
    }

    fn evaluate_step(&self, step: &Step<Query>) -> Result<Step<(Value, Type)>> {
        let subscript = |query: &Query| match self.evaluate(query)? {
            (_, Value::Null, _) => Err(err!(NULL_VALUE_NOT_ALLOWED, "subscript in assignment must not be null")),
            (_, value, ty) => Ok((value, ty)),
        };
        let bound = |query: &Option<Query>| query.as_ref().map(subscript).transpose();
        Ok(match step {
            Step::Field(name) => Step::Field(name.clone()),
            Step::Subscripts(queries) => Step::Subscripts(queries.iter().map(subscript).collect::<Result<_>>()?),
            Step::Slices(pairs) => Step::Slices(
                pairs.iter().map(|[lower, upper]| Ok([bound(lower)?, bound(upper)?])).collect::<Result<_>>()?,
            ),
        })
    }
}

struct Assignment<'a> {
    cx: &'a Context<'a>,
    /// The variable's.
    name: &'a str,
    value: Value,
    from: Type,
}

type Steps<'a> = &'a [Step<(Value, Type)>];

impl Assignment<'_> {
    /// Changes the part of `place`, of type `ty`, that the steps lead to. A container that nothing shares is not copied.
    fn store(&self, place: &mut Value, ty: Type, steps: Steps) -> Result<()> {
        let (cx, base) = (self.cx, self.cx.base_type(ty));
        let Some((step, rest)) = steps.split_first() else {
            return convert(cx, self.value.clone(), self.from, ty).map(|value| *place = value);
        };
        if base.oid != ty.oid {
            let mut changed = place.clone();
            self.store(&mut changed, base, steps)?;
            return convert(cx, changed, base, ty).map(|value| *place = value);
        }
        let integer = |(value, from): &(Value, Type)| {
            convert(cx, value.clone(), *from, Type::of(oid::INT4)).map(|value| value.as_int() as i32)
        };
        match (step, cx.element_type(ty.oid)) {
            (Step::Field(name), _) => self.store_field(place, ty, name, rest),
            (Step::Subscripts(subscripts), Some(element)) => {
                let subscripts = subscripts.iter().map(integer).collect::<Result<Vec<_>>>()?;
                let mut item =
                    place.non_null().and_then(|array| array.as_array().get(&subscripts)).cloned().unwrap_or_default();
                self.store(&mut item, Type { oid: element, ..ty }, rest)?;
                array_in(place).set(&subscripts, item)
            }
            (Step::Slices(pairs), Some(_)) => {
                let bound = |bound: &Option<_>| bound.as_ref().map(integer).transpose();
                let bounds = pairs.iter().map(|[lower, upper]| Ok((bound(lower)?, bound(upper)?)));
                let (bounds, mut slice) = (bounds.collect::<Result<Vec<_>>>()?, Value::Null);
                self.store(&mut slice, ty, rest)?;
                slice.non_null().map_or(Ok(()), |slice| array_in(place).set_slice(&bounds, slice.as_array()))
            }
            (Step::Subscripts(keys), None) if ty.oid == oid::JSONB => {
                let key = |(value, from): &(Value, Type)| match value {
                    Value::Int(_) => Ok(value.clone()),
                    _ => convert(cx, value.clone(), *from, Type::of(oid::TEXT)),
                };
                let (path, mut item) = (keys.iter().map(key).collect::<Result<Vec<_>>>()?, Value::Null);
                self.store(&mut item, ty, rest)?;
                let item = item.non_null().map_or(Json::Null, |item| item.as_jsonb().clone());
                json::assign(place.non_null().map(Value::as_jsonb), &path, item)
                    .map(|document| *place = document.into())
            }
            _ => bail!(
                DATATYPE_MISMATCH,
                "cannot subscript type {} because it does not support subscripting",
                format_type(ty, cx)
            ),
        }
    }

    fn store_field(&self, place: &mut Value, ty: Type, name: &str, rest: Steps) -> Result<()> {
        if let Some(fields) = composite_fields(self.cx, ty)?.filter(|_| place.is_null()) {
            *place = Value::record(ty.oid, fields.clone(), vec![Value::Null; fields.len()]);
        }
        let record = match place {
            Value::Record(record) => Arc::make_mut(record),
            _ if ty.oid == oid::RECORD => return Err(unassigned(self.name)),
            _ => bail!(
                DATATYPE_MISMATCH,
                "cannot assign to field \"{name}\" because type {} is not composite",
                format_type(ty, self.cx)
            ),
        };
        let Some(position) = record.fields.iter().position(|field| field.name == name) else {
            bail!(UNDEFINED_COLUMN, "record \"{}\" has no field \"{name}\"", self.name);
        };
        self.store(&mut record.values[position], record.fields[position].ty, rest)
    }
}

/// NULL becomes an empty array.
fn array_in(place: &mut Value) -> &mut Array {
    if place.is_null() {
        *place = Array::default().into();
    }
    let Value::Array(array) = place else { unreachable!("the place has an array type") };
    Arc::make_mut(array)
}
