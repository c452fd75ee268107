//! What is known about a type, whether it is built in or defined by a user.

use std::sync::{Arc, LazyLock};

use arcstr::ArcStr;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::oid::*;

pub type Oid = u32;

/// A type with its modifier, such as `varchar(10)`. The modifier is encoded as in PostgreSQL; -1 is none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Type {
    pub oid: Oid,
    pub typmod: i32,
}

impl Type {
    pub const fn of(oid: Oid) -> Type {
        Type { oid, typmod: -1 }
    }
}

/// A row of `pg_type`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TypeInfo {
    pub oid: Oid,
    pub name: ArcStr,
    /// Bytes in PostgreSQL's representation, or negative if that varies. Clients are told this.
    pub length: i16,
    pub category: char,
    pub preferred: bool,
    /// The element type of an array type, else `INVALID`.
    pub element: Oid,
    /// The type of arrays of this type, else `INVALID`.
    pub array: Oid,
    pub kind: TypeKind,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum TypeKind {
    Base,
    Pseudo,
    Array,
    /// The labels are in sort order.
    Enum {
        labels: Vec<Arc<EnumLabel>>,
    },
    Domain {
        base: Type,
    },
    /// Dropped fields are absent.
    Composite {
        fields: Arc<[Field]>,
    },
    Range {
        subtype: Oid,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EnumLabel {
    pub oid: Oid,
    pub label: ArcStr,
    /// Index keys hold this, so it is never renumbered.
    pub position: f64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Field {
    pub name: ArcStr,
    pub ty: Type,
    /// Names the field in stored values, so it is never reused.
    pub id: u16,
}

impl Field {
    /// The fields of an anonymous record, numbered from 1.
    pub fn list<N: Into<ArcStr>>(fields: impl IntoIterator<Item = (N, Type)>) -> Arc<[Field]> {
        fields.into_iter().zip(1..=u16::MAX).map(|((name, ty), id)| Field { name: name.into(), ty, id }).collect()
    }
}

impl TypeInfo {
    /// A user's type. A domain should then take the `length` and `category` of its base.
    pub fn new(oid: Oid, name: impl Into<ArcStr>, array: Oid, kind: TypeKind) -> TypeInfo {
        let (length, category) = match kind {
            TypeKind::Enum { .. } => (4, 'E'),
            TypeKind::Composite { .. } => (-1, 'C'),
            TypeKind::Range { .. } => (-1, 'R'),
            TypeKind::Array => (-1, 'A'),
            TypeKind::Base | TypeKind::Pseudo | TypeKind::Domain { .. } => (-1, 'U'),
        };
        TypeInfo { oid, name: name.into(), length, category, preferred: false, element: INVALID, array, kind }
    }

    /// The type of arrays of this type.
    pub fn array_info(&self) -> TypeInfo {
        TypeInfo { element: self.oid, ..TypeInfo::new(self.array, format!("_{}", self.name), INVALID, TypeKind::Array) }
    }

    /// The extension that must be created before this type's name is visible.
    pub fn extension(&self) -> Option<&'static str> {
        match self.oid {
            CITEXT | CITEXT_ARRAY => Some("citext"),
            VECTOR..=SPARSEVEC_ARRAY => Some(crate::vector::EXTENSION),
            GEOMETRY..=GEOGRAPHY_ARRAY => Some(crate::geometry::EXTENSION),
            _ => None,
        }
    }

    /// What separates the elements in the text of an array of this type, or of this array type.
    pub fn delimiter(&self) -> char {
        match self.oid {
            BOX | BOX_ARRAY => ';',
            GEOMETRY..=GEOGRAPHY_ARRAY => ':',
            _ => ',',
        }
    }

    /// False for the types that `pg_type` lists but that can hold no value.
    pub fn is_supported(&self) -> bool {
        let oid = if self.element == INVALID { self.oid } else { self.element };
        !matches!(oid, XML | POINT..=POLYGON | LINE | CIRCLE | TXID_SNAPSHOT | PG_SNAPSHOT | SPARSEVEC)
    }
}

/// Finds types by id. Implementors give their users' types; the rest follows.
pub trait TypeCatalog {
    fn user_type(&self, oid: Oid) -> Option<&TypeInfo>;

    fn type_info(&self, oid: Oid) -> Result<&TypeInfo> {
        match builtin_type(oid).or_else(|| self.user_type(oid)) {
            Some(info) => Ok(info),
            None => bail!(UNDEFINED_OBJECT, "type with OID {oid} does not exist"),
        }
    }

    /// The type under any domains, with the modifier that they give it.
    fn base_type(&self, mut ty: Type) -> Type {
        while builtin_type(ty.oid).is_none()
            && let Some(TypeInfo { kind: TypeKind::Domain { base }, .. }) = self.user_type(ty.oid)
        {
            ty = *base;
        }
        ty
    }

    fn base_oid(&self, oid: Oid) -> Oid {
        self.base_type(Type::of(oid)).oid
    }

    /// The element type of an array type, or of a domain over one.
    fn element_type(&self, oid: Oid) -> Option<Oid> {
        self.type_info(self.base_oid(oid)).ok().map(|info| info.element).filter(|&element| element != INVALID)
    }

    fn array_type(&self, oid: Oid) -> Option<Oid> {
        self.type_info(oid).ok().map(|info| info.array).filter(|&array| array != INVALID)
    }

    /// Whether values can be grouped and made distinct.
    fn has_equality(&self, oid: Oid) -> bool {
        !contains_type(self, oid, &[JSON, JSONPATH, XML, POINT, VOID, REFCURSOR])
    }

    /// Whether values can be sorted and indexed.
    fn has_ordering(&self, oid: Oid) -> bool {
        self.has_equality(oid) && !contains_type(self, oid, &[XID, CID, ACLITEM])
    }
}

fn contains_type<C: TypeCatalog + ?Sized>(catalog: &C, oid: Oid, wanted: &[Oid]) -> bool {
    let Ok(info) = catalog.type_info(catalog.base_oid(oid)) else { return false };
    match &info.kind {
        TypeKind::Array => contains_type(catalog, info.element, wanted),
        TypeKind::Composite { fields } => fields.iter().any(|field| contains_type(catalog, field.ty.oid, wanted)),
        _ => wanted.contains(&info.oid),
    }
}

pub fn builtin_types() -> &'static [TypeInfo] {
    &BUILTINS.types
}

pub fn builtin_type(oid: Oid) -> Option<&'static TypeInfo> {
    match BUILTINS.index_by_oid.get(oid as usize) {
        Some(&index) => BUILTINS.types.get(usize::from(index)),
        None => BUILTINS.types.iter().rev().take_while(|info| info.oid >= oid).find(|info| info.oid == oid),
    }
}

/// Finds a type by its name in `pg_type`, such as `int4` or `_text`.
pub fn builtin_type_named(name: &str) -> Option<&'static TypeInfo> {
    BUILTINS.index_by_name.get(name).map(|&index| &BUILTINS.types[index])
}

struct Builtins {
    types: Vec<TypeInfo>,
    /// Without the types of extensions, whose ids are far higher.
    index_by_oid: Vec<u16>,
    index_by_name: foldhash::HashMap<ArcStr, usize>,
}

static BUILTINS: LazyLock<Builtins> = LazyLock::new(|| {
    let mut types = Vec::new();
    for &(oid, name, length, category, array) in TABLE {
        let (kind, element) = match oid {
            INT2VECTOR => (TypeKind::Array, INT2),
            OIDVECTOR => (TypeKind::Array, OID),
            INT4RANGE => (TypeKind::Range { subtype: INT4 }, INVALID),
            INT8RANGE => (TypeKind::Range { subtype: INT8 }, INVALID),
            NUMRANGE => (TypeKind::Range { subtype: NUMERIC }, INVALID),
            DATERANGE => (TypeKind::Range { subtype: DATE }, INVALID),
            TSRANGE => (TypeKind::Range { subtype: TIMESTAMP }, INVALID),
            TSTZRANGE => (TypeKind::Range { subtype: TIMESTAMPTZ }, INVALID),
            _ if matches!(category, 'P' | 'X') => (TypeKind::Pseudo, INVALID),
            _ => (TypeKind::Base, INVALID),
        };
        let preferred = matches!(oid, BOOL | TEXT | OID | FLOAT8 | INET | TIMESTAMPTZ | INTERVAL | VARBIT);
        let info = TypeInfo { oid, name: name.into(), length, category, preferred, element, array, kind };
        if array != INVALID {
            types.push(TypeInfo { category: if oid == RECORD { 'P' } else { 'A' }, ..info.array_info() });
        }
        types.push(info);
    }
    types.sort_by_key(|info| info.oid);
    let mut index_by_oid = vec![u16::MAX; INT8MULTIRANGE_ARRAY as usize + 1];
    for (index, info) in types.iter().enumerate().filter(|(_, info)| info.extension().is_none()) {
        index_by_oid[info.oid as usize] = index as u16;
    }
    let index_by_name = types.iter().enumerate().map(|(index, info)| (info.name.clone(), index)).collect();
    Builtins { types, index_by_oid, index_by_name }
});

/// Id, name, length, category and array type.
const TABLE: &[(Oid, &str, i16, char, Oid)] = &[
    (BOOL, "bool", 1, 'B', BOOL_ARRAY),
    (BYTEA, "bytea", -1, 'U', BYTEA_ARRAY),
    (CHAR, "char", 1, 'Z', CHAR_ARRAY),
    (NAME, "name", 64, 'S', NAME_ARRAY),
    (INT8, "int8", 8, 'N', INT8_ARRAY),
    (INT2, "int2", 2, 'N', INT2_ARRAY),
    (INT2VECTOR, "int2vector", -1, 'A', INT2VECTOR_ARRAY),
    (INT4, "int4", 4, 'N', INT4_ARRAY),
    (REGPROC, "regproc", 4, 'N', REGPROC_ARRAY),
    (TEXT, "text", -1, 'S', TEXT_ARRAY),
    (OID, "oid", 4, 'N', OID_ARRAY),
    (TID, "tid", 6, 'U', TID_ARRAY),
    (XID, "xid", 4, 'U', XID_ARRAY),
    (CID, "cid", 4, 'U', CID_ARRAY),
    (OIDVECTOR, "oidvector", -1, 'A', OIDVECTOR_ARRAY),
    (JSON, "json", -1, 'U', JSON_ARRAY),
    (XML, "xml", -1, 'U', XML_ARRAY),
    (PG_NODE_TREE, "pg_node_tree", -1, 'Z', INVALID),
    (POINT, "point", 16, 'G', POINT_ARRAY),
    (LSEG, "lseg", 32, 'G', LSEG_ARRAY),
    (PATH, "path", -1, 'G', PATH_ARRAY),
    (BOX, "box", 32, 'G', BOX_ARRAY),
    (POLYGON, "polygon", -1, 'G', POLYGON_ARRAY),
    (LINE, "line", 24, 'G', LINE_ARRAY),
    (CIDR, "cidr", -1, 'I', CIDR_ARRAY),
    (FLOAT4, "float4", 4, 'N', FLOAT4_ARRAY),
    (FLOAT8, "float8", 8, 'N', FLOAT8_ARRAY),
    (UNKNOWN, "unknown", -2, 'X', INVALID),
    (CIRCLE, "circle", 24, 'G', CIRCLE_ARRAY),
    (MACADDR8, "macaddr8", 8, 'U', MACADDR8_ARRAY),
    (MONEY, "money", 8, 'N', MONEY_ARRAY),
    (MACADDR, "macaddr", 6, 'U', MACADDR_ARRAY),
    (INET, "inet", -1, 'I', INET_ARRAY),
    (ACLITEM, "aclitem", 16, 'U', ACLITEM_ARRAY),
    (BPCHAR, "bpchar", -1, 'S', BPCHAR_ARRAY),
    (VARCHAR, "varchar", -1, 'S', VARCHAR_ARRAY),
    (DATE, "date", 4, 'D', DATE_ARRAY),
    (TIME, "time", 8, 'D', TIME_ARRAY),
    (TIMESTAMP, "timestamp", 8, 'D', TIMESTAMP_ARRAY),
    (TIMESTAMPTZ, "timestamptz", 8, 'D', TIMESTAMPTZ_ARRAY),
    (INTERVAL, "interval", 16, 'T', INTERVAL_ARRAY),
    (TIMETZ, "timetz", 12, 'D', TIMETZ_ARRAY),
    (BIT, "bit", -1, 'V', BIT_ARRAY),
    (VARBIT, "varbit", -1, 'V', VARBIT_ARRAY),
    (NUMERIC, "numeric", -1, 'N', NUMERIC_ARRAY),
    (REFCURSOR, "refcursor", -1, 'U', REFCURSOR_ARRAY),
    (REGPROCEDURE, "regprocedure", 4, 'N', REGPROCEDURE_ARRAY),
    (REGOPER, "regoper", 4, 'N', REGOPER_ARRAY),
    (REGOPERATOR, "regoperator", 4, 'N', REGOPERATOR_ARRAY),
    (REGCLASS, "regclass", 4, 'N', REGCLASS_ARRAY),
    (REGTYPE, "regtype", 4, 'N', REGTYPE_ARRAY),
    (RECORD, "record", -1, 'P', RECORD_ARRAY),
    (CSTRING, "cstring", -2, 'P', CSTRING_ARRAY),
    (ANY, "any", 4, 'P', INVALID),
    (ANYARRAY, "anyarray", -1, 'P', INVALID),
    (VOID, "void", 4, 'P', INVALID),
    (TRIGGER, "trigger", 4, 'P', INVALID),
    (INTERNAL, "internal", 8, 'P', INVALID),
    (ANYELEMENT, "anyelement", 4, 'P', INVALID),
    (ANYNONARRAY, "anynonarray", 4, 'P', INVALID),
    (UUID, "uuid", 16, 'U', UUID_ARRAY),
    (TXID_SNAPSHOT, "txid_snapshot", -1, 'U', TXID_SNAPSHOT_ARRAY),
    (PG_LSN, "pg_lsn", 8, 'U', PG_LSN_ARRAY),
    (PG_NDISTINCT, "pg_ndistinct", -1, 'Z', INVALID),
    (PG_DEPENDENCIES, "pg_dependencies", -1, 'Z', INVALID),
    (ANYENUM, "anyenum", 4, 'P', INVALID),
    (TSVECTOR, "tsvector", -1, 'U', TSVECTOR_ARRAY),
    (TSQUERY, "tsquery", -1, 'U', TSQUERY_ARRAY),
    (REGCONFIG, "regconfig", 4, 'N', REGCONFIG_ARRAY),
    (REGDICTIONARY, "regdictionary", 4, 'N', REGDICTIONARY_ARRAY),
    (JSONB, "jsonb", -1, 'U', JSONB_ARRAY),
    (ANYRANGE, "anyrange", -1, 'P', INVALID),
    (EVENT_TRIGGER, "event_trigger", 4, 'P', INVALID),
    (INT4RANGE, "int4range", -1, 'R', INT4RANGE_ARRAY),
    (NUMRANGE, "numrange", -1, 'R', NUMRANGE_ARRAY),
    (TSRANGE, "tsrange", -1, 'R', TSRANGE_ARRAY),
    (TSTZRANGE, "tstzrange", -1, 'R', TSTZRANGE_ARRAY),
    (DATERANGE, "daterange", -1, 'R', DATERANGE_ARRAY),
    (INT8RANGE, "int8range", -1, 'R', INT8RANGE_ARRAY),
    (JSONPATH, "jsonpath", -1, 'U', JSONPATH_ARRAY),
    (REGNAMESPACE, "regnamespace", 4, 'N', REGNAMESPACE_ARRAY),
    (REGROLE, "regrole", 4, 'N', REGROLE_ARRAY),
    (REGCOLLATION, "regcollation", 4, 'N', REGCOLLATION_ARRAY),
    (INT4MULTIRANGE, "int4multirange", -1, 'R', INT4MULTIRANGE_ARRAY),
    (NUMMULTIRANGE, "nummultirange", -1, 'R', NUMMULTIRANGE_ARRAY),
    (TSMULTIRANGE, "tsmultirange", -1, 'R', TSMULTIRANGE_ARRAY),
    (TSTZMULTIRANGE, "tstzmultirange", -1, 'R', TSTZMULTIRANGE_ARRAY),
    (DATEMULTIRANGE, "datemultirange", -1, 'R', DATEMULTIRANGE_ARRAY),
    (INT8MULTIRANGE, "int8multirange", -1, 'R', INT8MULTIRANGE_ARRAY),
    (ANYMULTIRANGE, "anymultirange", -1, 'P', INVALID),
    (ANYCOMPATIBLEMULTIRANGE, "anycompatiblemultirange", -1, 'P', INVALID),
    (PG_MCV_LIST, "pg_mcv_list", -1, 'Z', INVALID),
    (PG_SNAPSHOT, "pg_snapshot", -1, 'U', PG_SNAPSHOT_ARRAY),
    (XID8, "xid8", 8, 'U', XID8_ARRAY),
    (ANYCOMPATIBLE, "anycompatible", 4, 'P', INVALID),
    (ANYCOMPATIBLEARRAY, "anycompatiblearray", -1, 'P', INVALID),
    (ANYCOMPATIBLENONARRAY, "anycompatiblenonarray", 4, 'P', INVALID),
    (ANYCOMPATIBLERANGE, "anycompatiblerange", -1, 'P', INVALID),
    (CITEXT, "citext", -1, 'S', CITEXT_ARRAY),
    (VECTOR, "vector", -1, 'U', VECTOR_ARRAY),
    (HALFVEC, "halfvec", -1, 'U', HALFVEC_ARRAY),
    (SPARSEVEC, "sparsevec", -1, 'U', SPARSEVEC_ARRAY),
    (GEOMETRY, "geometry", -1, 'U', GEOMETRY_ARRAY),
    (GEOGRAPHY, "geography", -1, 'U', GEOGRAPHY_ARRAY),
];
