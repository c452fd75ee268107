//! A routine's types, with the polymorphic ones settled for one call.

use std::sync::Arc;

use tarn_sql::bind::{Polymorphic, is_polymorphic};
use tarn_sql::catalog::{Parameter, Routine};
use tarn_sql::query::Output;
use tarn_types::{Field, Oid, Result, Type, TypeCatalog, TypeKind, format_type, oid};

use crate::Context;

pub(super) struct Signature {
    pub routine: Arc<Routine>,
    /// One for each parameter, whatever its mode.
    pub types: Vec<Type>,
    pub result: Type,
    /// The fields of a result that is a row, if they are known.
    pub fields: Option<Arc<[Field]>>,
}

impl Signature {
    /// Without the types of actual arguments, integers stand in for whatever is polymorphic.
    pub fn new(cx: &Context, routine: Arc<Routine>, arguments: Option<&[Type]>) -> Result<Self> {
        let pairs = arguments
            .unwrap_or_default()
            .iter()
            .zip(routine.arguments())
            .map(|(actual, declared)| (actual.oid, declared.ty));
        let polymorphic = Polymorphic::infer(cx, pairs).unwrap_or_default();
        let resolve = |declared: Oid| match declared {
            _ if arguments.is_some() || !is_polymorphic(declared) => polymorphic.resolve(cx, declared).map(Type::of),
            oid::ANYARRAY | oid::ANYCOMPATIBLEARRAY => Ok(Type::of(oid::INT4_ARRAY)),
            oid::ANYRANGE | oid::ANYCOMPATIBLERANGE => Ok(Type::of(oid::INT4RANGE)),
            _ => Ok(Type::of(oid::INT4)),
        };
        let types = routine.parameters.iter().map(|parameter| resolve(parameter.ty)).collect::<Result<_>>()?;
        let (result, outputs) = (resolve(routine.returns)?, routine.outputs());
        let fields = if outputs.len() > 1 || routine.procedure && outputs.len() == 1 {
            Some(
                outputs
                    .iter()
                    .map(|field| Ok(Field { ty: resolve(field.ty.oid)?, ..field.clone() }))
                    .collect::<Result<_>>()?,
            )
        } else {
            composite_fields(cx, result)?
        };
        Ok(Self { routine, types, result, fields })
    }

    pub fn parameters(&self) -> impl Iterator<Item = (&Parameter, Type)> {
        self.routine.parameters.iter().zip(self.types.iter().copied())
    }

    pub fn returns_row(&self) -> bool {
        self.fields.is_some() || self.result.oid == oid::RECORD
    }

    /// As messages name it: `f(integer,text)`.
    pub fn describe(&self, cx: &Context) -> String {
        let types: Vec<_> = self.routine.inputs().map(|parameter| format_type(Type::of(parameter.ty), cx)).collect();
        format!("{}({})", self.routine.name, types.join(","))
    }
}

/// The fields of a composite type, or of a domain over one.
pub(super) fn composite_fields(cx: &Context, ty: Type) -> Result<Option<Arc<[Field]>>> {
    Ok(match &cx.type_info(cx.base_oid(ty.oid))?.kind {
        TypeKind::Composite { fields } => Some(fields.clone()),
        _ => None,
    })
}

pub(super) fn fields_of(columns: &[Output]) -> Arc<[Field]> {
    Field::list(columns.iter().map(|column| (column.name.clone(), column.ty)))
}
