//! Fields of records and subscripts of arrays and `jsonb`, for reading and for assigning.

use std::sync::Arc;

use tarn_types::{Oid, Result, Type, TypeKind, bail, err, oid};

use super::Binder;
use super::coerce::{Coercion, can_coerce, is_named_composite};
use super::scope::ScopeColumn;
use crate::ast::{self, NodeEnum, NodeExt};
use crate::expr::{CastMethod, Expr, Field, Index, Store, SubqueryKind, Subscript};

/// Makes the value for an assignment, given the type of the place that it goes to and that place's name.
pub type Assigned<'f, 'a> = &'f mut dyn FnMut(&mut Binder<'a>, Type, &str) -> Result<Expr>;

impl<'a> Binder<'a> {
    pub(super) fn indirection(&mut self, base: &NodeEnum, mut steps: &[ast::Node]) -> Result<Expr> {
        let mut value = self.expr(base)?;
        while let Some(step) = steps.first() {
            value = match step.required()? {
                NodeEnum::String(name) => {
                    steps = &steps[1..];
                    self.field(value, &name.sval)?
                }
                NodeEnum::AIndices(_) => self.subscript(value, &mut steps)?,
                _ => bail!(FEATURE_NOT_SUPPORTED, "row expansion via \"*\" is not supported here"),
            };
        }
        Ok(value)
    }

    pub(super) fn is_composite(&self, ty: Oid) -> bool {
        ty == oid::RECORD || is_named_composite(self.env, ty)
    }

    /// The fields of a record, if they can be known without running anything.
    pub fn shape(&self, expr: &Expr) -> Result<Option<Arc<[tarn_types::Field]>>> {
        let ty = self.env.base_oid(expr.ty().oid);
        if let TypeKind::Composite { fields } = &self.env.type_info(ty)?.kind {
            return Ok(Some(fields.clone()));
        }
        Ok(match expr {
            _ if ty != oid::RECORD => None,
            Expr::Column(slot, _) => self.shapes.get(slot).cloned(),
            Expr::Param(index, _) => self.variables.map(|variables| variables.fields(*index)).transpose()?.flatten(),
            Expr::Row(row) => {
                Some(tarn_types::Field::list(row.names.iter().cloned().zip(row.fields.iter().map(Expr::ty))))
            }
            Expr::Call(call) => Some(self.output_columns(call)?).filter(|columns| columns.len() > 1),
            Expr::Subquery(subquery) if subquery.kind == SubqueryKind::Single => self.shape(&subquery.test)?,
            Expr::Field(field) => match &field.record {
                Expr::Row(row) => self.shape(&row.fields[usize::from(field.attribute) - 1])?,
                _ => None,
            },
            _ => None,
        })
    }

    pub(super) fn existing_field(&self, record: &Expr, name: &str) -> Result<Option<Expr>> {
        // A field of a table's whole row is the column itself, which an index can then serve.
        if let Some(entry) =
            self.levels.iter().flat_map(|level| &level.entries).find(|e| e.row.as_ref() == Some(record))
            && let Some(column) = entry.columns.iter().find(|column| column.name == name)
            && self.is_composite(record.ty().oid)
        {
            return Ok(Some(column.expr.clone()));
        }
        let shape = self.shape(record)?.unwrap_or_default();
        Ok(shape.iter().find(|field| field.name == name).map(|field| select_field(record.clone(), field)))
    }

    pub(super) fn field(&mut self, record: Expr, name: &str) -> Result<Expr> {
        let ty = record.ty().oid;
        if let Some(field) = self.existing_field(&record, name)? {
            return Ok(field);
        }
        if let Some(call) = self.call_as_field(name, record)? {
            return Ok(call);
        }
        match ty {
            oid::RECORD => bail!(UNDEFINED_COLUMN, "could not identify column \"{name}\" in record data type"),
            _ if self.is_composite(ty) => {
                bail!(UNDEFINED_COLUMN, "column \"{name}\" not found in data type {}", self.type_name(ty))
            }
            _ => {
                let ty = self.type_name(ty);
                bail!(WRONG_OBJECT_TYPE, "column notation .{name} applied to type {ty}, which is not a composite type")
            }
        }
    }

    pub(super) fn fields_of(&mut self, mut record: Expr) -> Result<Vec<ScopeColumn>> {
        let Some(shape) = self.shape(&record)? else {
            match record.ty().oid {
                oid::RECORD => bail!(WRONG_OBJECT_TYPE, "record type has not been registered"),
                other => bail!(WRONG_OBJECT_TYPE, "type {} is not composite", self.type_name(other)),
            }
        };
        self.count_copies(&mut record, shape.len())?;
        let column = |field: &tarn_types::Field| ScopeColumn {
            name: field.name.clone(),
            expr: select_field(record.clone(), field),
            origin: None,
        };
        Ok(shape.iter().map(column).collect())
    }

    /// Takes the leading brackets from `steps`.
    fn subscript(&mut self, container: Expr, steps: &mut &[ast::Node]) -> Result<Expr> {
        let count = steps.iter().take_while(|step| matches!(step.get(), Some(NodeEnum::AIndices(_)))).count();
        let brackets: Vec<_> = nodes!(AIndices, steps[..count]).collect();
        *steps = &steps[count..];
        let base = self.env.base_type(container.ty());
        let slice = brackets.iter().any(|bracket| bracket.is_slice);
        let ty = match self.env.element_type(base.oid) {
            Some(_) if count > tarn_types::Array::MAX_DIMENSIONS => {
                bail!(PROGRAM_LIMIT_EXCEEDED, "number of array dimensions ({count}) exceeds the maximum allowed (6)")
            }
            Some(element) if slice => Type { oid: self.env.array_type(element).unwrap_or(base.oid), ..base },
            Some(element) => Type { oid: element, ..base },
            None if base.oid == oid::JSONB && slice => {
                bail!(DATATYPE_MISMATCH, "jsonb subscript does not support slices")
            }
            None if base.oid == oid::JSONB => base,
            None if base.oid == oid::NAME && !slice => Type::of(oid::CHAR),
            None => {
                let name = self.type_name(base.oid);
                bail!(DATATYPE_MISMATCH, "cannot subscript type {name} because it does not support subscripting")
            }
        };
        let mut indexes = Vec::with_capacity(count);
        for bracket in brackets {
            let mut bound =
                |node: Option<&NodeEnum>| node.map(|node| self.index(node, base.oid == oid::JSONB)).transpose();
            let lower = if slice && !bracket.is_slice { Some(Expr::integer(1)) } else { bound(bracket.lidx.get())? };
            indexes.push(Index { lower, upper: bound(bracket.uidx.get())? });
        }
        Ok(Expr::Subscript(Box::new(Subscript { container, indexes, slice, ty })))
    }

    fn index(&mut self, node: &NodeEnum, json: bool) -> Result<Expr> {
        let index = self.expr(node)?;
        if !json {
            let converted = self.coerce(index, Type::of(oid::INT4), Coercion::Assignment)?;
            return converted.ok_or_else(|| {
                err!(DATATYPE_MISMATCH, "array subscript must have type integer").at(ast::location(node))
            });
        }
        let from = index.ty().oid;
        match [oid::TEXT, oid::INT4].into_iter().find(|to| can_coerce(self.env, from, *to, Coercion::Implicit)) {
            Some(to) => self.implicit(index, to),
            None => Err(err!(DATATYPE_MISMATCH, "subscript type {} is not supported", self.type_name(from))
                .hint("jsonb subscript must be coercible to either integer or text.")),
        }
    }

    /// The new content of `container`, called `name`, after assigning to the part of it that `steps` lead to.
    pub fn store(
        &mut self,
        container: Expr,
        name: &str,
        mut steps: &[ast::Node],
        value: Assigned<'_, 'a>,
    ) -> Result<Expr> {
        let declared = container.ty();
        let Some(step) = steps.first() else { return value(self, declared, name) };
        let ty = self.env.base_type(declared);
        let (place, name) = match step.required()? {
            NodeEnum::AIndices(_) => (self.subscript(container, &mut steps)?, name),
            NodeEnum::String(field) => {
                steps = &steps[1..];
                let (field, type_name) = (field.sval.as_str(), self.type_name(declared.oid));
                let refusal = format!("cannot assign to field \"{field}\" of column \"{name}\" because");
                let Some(shape) = self.shape(&container)? else {
                    bail!(DATATYPE_MISMATCH, "{refusal} its type {type_name} is not a composite type");
                };
                match shape.iter().find(|candidate| candidate.name == field) {
                    Some(found) => (select_field(container, found), field),
                    None => bail!(UNDEFINED_COLUMN, "{refusal} there is no such column in data type {type_name}"),
                }
            }
            _ => bail!(FEATURE_NOT_SUPPORTED, "row expansion via \"*\" is not supported here"),
        };
        let value = self.store(Expr::Operand(place.ty()), name, steps, value)?;
        let stored = Expr::Store(Box::new(Store { place, value, ty }));
        Ok(if ty.oid == declared.oid { stored } else { stored.cast(declared, CastMethod::Domain) })
    }
}

fn select_field(record: Expr, field: &tarn_types::Field) -> Expr {
    Expr::Field(Box::new(Field { record, attribute: field.id, name: field.name.clone(), ty: field.ty }))
}
