//! Works out what `anyelement`, `anycompatible` and their relatives stand for in one call.

use tarn_types::{
    MULTIRANGES, Oid, Result, Type, TypeCatalog, TypeKind, bail, builtin_types, err, format_type, oid::*,
    range_of_multirange,
};

use super::coerce::{Coercion, can_coerce, common_type};

pub fn is_polymorphic(ty: Oid) -> bool {
    matches!(ty, ANYELEMENT | ANYARRAY | ANYNONARRAY | ANYENUM | ANYRANGE | ANYMULTIRANGE)
        || matches!(ty, ANYCOMPATIBLE..=ANYCOMPATIBLERANGE | ANYCOMPATIBLEMULTIRANGE)
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Polymorphic {
    element: Option<Oid>,
    array: Option<Oid>,
    range: Option<Oid>,
    compatible: Option<Oid>,
    compatible_range: Option<Oid>,
}

impl Polymorphic {
    /// Matches pairs of an actual and a declared type. `None` if they contradict each other.
    pub fn infer(types: &dyn TypeCatalog, pairs: impl IntoIterator<Item = (Oid, Oid)>) -> Option<Self> {
        fn agree(slot: &mut Option<Oid>, ty: Oid) -> Option<()> {
            (*slot.get_or_insert(ty) == ty).then_some(())
        }
        let kind = |ty| types.type_info(ty).ok().map(|info| &info.kind);
        let subtype = |range| if let TypeKind::Range { subtype } = kind(range)? { Some(*subtype) } else { None };
        let (mut found, mut compatibles, mut declared_types) = (Self::default(), Vec::new(), Vec::new());
        for (actual, declared) in pairs.into_iter().filter(|pair| is_polymorphic(pair.1)) {
            declared_types.push(declared);
            let base = types.base_oid(actual);
            match declared {
                _ if actual == UNKNOWN => {}
                ANYELEMENT | ANYNONARRAY | ANYENUM => agree(&mut found.element, actual)?,
                // The statistics views have columns that really are of this type.
                ANYARRAY if actual == ANYARRAY => agree(&mut found.array, actual)?,
                ANYARRAY => {
                    agree(&mut found.array, base)?;
                    agree(&mut found.element, types.element_type(base)?)?;
                }
                ANYRANGE => {
                    agree(&mut found.range, base)?;
                    agree(&mut found.element, subtype(base)?)?;
                }
                ANYMULTIRANGE => {
                    agree(&mut found.range, range_of_multirange(base)?)?;
                    agree(&mut found.element, subtype(range_of_multirange(base)?)?)?;
                }
                ANYCOMPATIBLEMULTIRANGE => {
                    agree(&mut found.compatible_range, range_of_multirange(base)?)?;
                    compatibles.push(subtype(range_of_multirange(base)?)?);
                }
                ANYCOMPATIBLE | ANYCOMPATIBLENONARRAY => compatibles.push(actual),
                ANYCOMPATIBLEARRAY => compatibles.push(types.element_type(base)?),
                ANYCOMPATIBLERANGE => {
                    agree(&mut found.compatible_range, base)?;
                    compatibles.push(subtype(base)?);
                }
                _ => return None,
            }
        }
        if declared_types
            .iter()
            .any(|declared| matches!(*declared, ANYCOMPATIBLE..=ANYCOMPATIBLERANGE | ANYCOMPATIBLEMULTIRANGE))
        {
            let common = common_type(types, &compatibles).ok()?;
            let all_convert = compatibles.iter().all(|ty| can_coerce(types, *ty, common, Coercion::Implicit));
            if !all_convert || found.compatible_range.is_some_and(|range| subtype(range) != Some(common)) {
                return None;
            }
            found.compatible = Some(common);
        }
        let is_array = |ty: Option<Oid>| ty.is_some_and(|ty| types.element_type(ty).is_some());
        let is_enum = found.element.is_some_and(|ty| matches!(kind(ty), Some(TypeKind::Enum { .. })));
        let violated = |declared: &Oid| match *declared {
            ANYNONARRAY => is_array(found.element),
            ANYCOMPATIBLENONARRAY => is_array(found.compatible),
            ANYENUM => !is_enum,
            _ => false,
        };
        (!declared_types.iter().any(violated)).then_some(found)
    }

    /// The type that a declared type stands for, which is itself unless it is polymorphic.
    pub fn resolve(&self, types: &dyn TypeCatalog, declared: Oid) -> Result<Oid> {
        let array_of = |element: Option<Oid>| match element {
            Some(element) => types.array_type(element).map(Some).ok_or_else(|| {
                let name = format_type(Type::of(element), types);
                err!(UNDEFINED_OBJECT, "could not find array type for data type {name}")
            }),
            None => Ok(None),
        };
        let multirange_of = |range| MULTIRANGES.iter().find(|pair| Some(pair.1) == range).map(|pair| pair.0);
        let resolved = match declared {
            ANYMULTIRANGE => multirange_of(self.range),
            ANYCOMPATIBLEMULTIRANGE => multirange_of(self.compatible_range),
            ANYELEMENT | ANYNONARRAY | ANYENUM => self.element,
            ANYARRAY if self.array.is_some() => self.array,
            ANYARRAY => array_of(self.element)?,
            ANYRANGE => self.range,
            ANYCOMPATIBLE | ANYCOMPATIBLENONARRAY => self.compatible,
            ANYCOMPATIBLEARRAY => array_of(self.compatible)?,
            ANYCOMPATIBLERANGE => self.compatible_range,
            _ if is_polymorphic(declared) => None,
            _ => Some(declared),
        };
        if let Some(resolved) = resolved {
            return Ok(resolved);
        }
        match builtin_types().iter().find(|info| info.oid == declared && self.element.or(self.compatible).is_some()) {
            Some(info) => {
                bail!(
                    DATATYPE_MISMATCH,
                    "could not determine polymorphic type {} because input has type unknown",
                    info.name
                )
            }
            None => bail!(DATATYPE_MISMATCH, "could not determine polymorphic type because input has type unknown"),
        }
    }
}
