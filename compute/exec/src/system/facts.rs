//! The oids and properties that PostgreSQL gives its built-in things, which clients know by heart.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use tarn_sql::catalog::{IndexMethod, Language, TableMethod};
use tarn_types::{Oid, TypeCatalog, TypeKind, oid};

use crate::context::Context;

/// The catalogs that list each kind of object.
pub mod class {
    use tarn_types::Oid;

    pub const DEFAULT_ACL: Oid = 826;
    pub const TYPE: Oid = 1247;
    pub const PROC: Oid = 1255;
    pub const CLASS: Oid = 1259;
    pub const AUTHID: Oid = 1260;
    pub const DATABASE: Oid = 1262;
    pub const ATTRDEF: Oid = 2604;
    pub const CONSTRAINT: Oid = 2606;
    pub const LANGUAGE: Oid = 2612;
    pub const NAMESPACE: Oid = 2615;
    pub const OPERATOR: Oid = 2617;
    pub const OPERATOR_CLASS: Oid = 2616;
    pub const REWRITE: Oid = 2618;
    pub const TRIGGER: Oid = 2620;
    pub const OPERATOR_FAMILY: Oid = 2753;
    pub const EXTENSION: Oid = 3079;
    pub const POLICY: Oid = 3256;
}

/// Set in the oid of a row that stands for no stored object. The catalog allocates none so large.
pub const UNSTORED: Oid = 1 << 31;
pub const DEFAULT_TABLESPACE: Oid = 1663;
pub const UTF8: i32 = 6;
pub const INTERNAL_LANGUAGE: Oid = 12;
pub const PLPGSQL_EXTENSION: Oid = 13678;
pub const DEFAULT_COLLATION: Oid = 100;
pub const C_COLLATION: Oid = 950;

/// With each one's oid, name and handler.
pub const TABLE_METHODS: [(TableMethod, Oid, &str, Oid); 2] =
    [(TableMethod::Heap, 2, "heap", 3), (TableMethod::Columnar, 9000, "columnar", 9001)];

pub fn table_method_oid(method: TableMethod) -> Oid {
    TABLE_METHODS.iter().find(|known| known.0 == method).map_or(0, |known| known.1)
}

/// Oid, name, provider and locale. All of them order by code point.
pub const COLLATIONS: [(Oid, &str, char, &str); 8] = [
    (DEFAULT_COLLATION, "default", 'd', ""),
    (811, "pg_c_utf8", 'b', "C.UTF-8"),
    (C_COLLATION, "C", 'c', "C"),
    (951, "POSIX", 'c', "POSIX"),
    (962, "ucs_basic", 'b', "C"),
    (6411, "pg_unicode_fast", 'b', "PG_UNICODE_FAST"),
    (12359, "C.utf8", 'c', "C.utf8"),
    (12360, "C.UTF-8", 'c', "C.UTF-8"),
];

/// Each with its oid and its handler's.
pub const INDEX_METHODS: [(IndexMethod, Oid, Oid); 7] = [
    (IndexMethod::Btree, 403, 330),
    (IndexMethod::Hash, 405, 331),
    (IndexMethod::Gist, 783, 332),
    (IndexMethod::Gin, 2742, 333),
    (IndexMethod::Brin, 3580, 335),
    (IndexMethod::Hnsw, 9002, 9003),
    (IndexMethod::Ivfflat, 9004, 9005),
];

pub fn method_oid(method: IndexMethod) -> Oid {
    INDEX_METHODS.iter().find(|known| known.0 == method).map_or(0, |known| known.1)
}

pub fn language_oid(language: Language) -> Oid {
    match language {
        Language::Sql => 14,
        Language::Plpgsql => 13682,
    }
}

/// The fields of each line of a table of facts.
pub(super) fn records(text: &'static str) -> impl Iterator<Item = Vec<&'static str>> {
    text.lines().filter(|line| !line.starts_with('#')).map(|line| line.split(' ').collect())
}

pub(super) fn number(text: &str) -> Oid {
    text.parse().expect("the table of facts is well formed")
}

/// How PostgreSQL would lay out and convert the values of a type.
#[derive(Clone, Copy)]
pub struct Layout {
    pub by_value: bool,
    pub alignment: char,
    pub storage: char,
    pub collation: Oid,
    /// Input, output, receive and send.
    pub functions: [Oid; 4],
}

pub const ARRAY_SUBSCRIPT_HANDLER: Oid = 6179;
const ARRAY_FUNCTIONS: [Oid; 4] = [750, 751, 2400, 2401];
const ENUM_FUNCTIONS: [Oid; 4] = [3506, 3507, 3532, 3533];
const DOMAIN_INPUT: Oid = 2597;
const DOMAIN_RECEIVE: Oid = 2598;

static LAYOUTS: LazyLock<BTreeMap<Oid, Layout>> = LazyLock::new(|| {
    let first = |text: &str| text.chars().next().unwrap_or_default();
    let layout = |fields: Vec<&str>| {
        let (alignment, storage, functions) =
            (first(fields[2]), first(fields[3]), [5, 7, 9, 11].map(|at| number(fields[at])));
        (
            number(fields[0]),
            Layout { by_value: fields[1] == "t", alignment, storage, collation: number(fields[4]), functions },
        )
    };
    records(include_str!("types.txt")).map(layout).collect()
});

pub fn layout(cx: &Context, ty: Oid) -> Layout {
    if let Some(layout) = LAYOUTS.get(&ty) {
        return *layout;
    }
    match cx.type_info(ty).map(|info| (&info.kind, info.element)) {
        Ok((TypeKind::Array, element)) => {
            let element = layout(cx, element);
            let alignment = if element.alignment == 'd' { 'd' } else { 'i' };
            Layout { by_value: false, alignment, storage: 'x', functions: ARRAY_FUNCTIONS, ..element }
        }
        Ok((TypeKind::Enum { .. }, _)) => Layout { functions: ENUM_FUNCTIONS, ..LAYOUTS[&oid::OID] },
        Ok((TypeKind::Domain { base }, _)) => {
            let base = layout(cx, base.oid);
            let written = cx.catalog.find_type(ty).and_then(|ty| ty.domain()?.collation.as_deref());
            let functions = [DOMAIN_INPUT, base.functions[1], DOMAIN_RECEIVE, base.functions[3]];
            Layout { functions, collation: written.map_or(base.collation, collation_oid), ..base }
        }
        Ok((TypeKind::Composite { .. }, _)) => LAYOUTS[&oid::RECORD],
        _ if ty == oid::CITEXT => LAYOUTS[&oid::TEXT],
        _ => LAYOUTS[&oid::BYTEA],
    }
}

pub fn collation_oid(name: &str) -> Oid {
    COLLATIONS.iter().find(|known| known.1 == name).map_or(DEFAULT_COLLATION, |known| known.0)
}

/// The functions that the catalogs name as parts of types and index methods. SQL cannot call them.
pub(super) static SUPPORT_FUNCTIONS: LazyLock<BTreeMap<Oid, &str>> = LazyLock::new(|| {
    let of_types = records(include_str!("types.txt"))
        .flat_map(|fields| [5, 7, 9, 11].map(|at| (number(fields[at]), fields[at + 1])));
    let arrays = ARRAY_FUNCTIONS.into_iter().zip(["array_in", "array_out", "array_recv", "array_send"]);
    let enums = ENUM_FUNCTIONS.into_iter().zip(["enum_in", "enum_out", "enum_recv", "enum_send"]);
    let methods = INDEX_METHODS.into_iter().map(|method| method.2).zip([
        "bthandler",
        "hashhandler",
        "gisthandler",
        "ginhandler",
        "brinhandler",
        "hnswhandler",
        "ivfflathandler",
    ]);
    let others = [
        (TABLE_METHODS[0].3, "heap_tableam_handler"),
        (TABLE_METHODS[1].3, "columnar_tableam_handler"),
        (DOMAIN_INPUT, "domain_in"),
        (DOMAIN_RECEIVE, "domain_recv"),
        (ARRAY_SUBSCRIPT_HANDLER, "array_subscript_handler"),
    ];
    let all = of_types.chain(arrays).chain(enums).chain(methods).chain(others).chain(super::search::FUNCTIONS);
    all.filter(|(oid, _)| *oid != 0).map(|(oid, name)| (oid, name.trim_start_matches("pg_catalog."))).collect()
});

pub fn support_function_name(oid: Oid) -> Option<&'static str> {
    SUPPORT_FUNCTIONS.get(&oid).copied()
}

pub fn support_function_named(name: &str) -> Option<Oid> {
    SUPPORT_FUNCTIONS.iter().find(|known| *known.1 == name).map(|known| *known.0)
}

pub struct OperatorClass {
    pub oid: Oid,
    pub method: IndexMethod,
    pub name: &'static str,
    pub input: Oid,
    pub is_default: bool,
    pub family: (Oid, &'static str),
    pub extension: Option<&'static str>,
}

pub(super) static OPERATOR_CLASSES: LazyLock<Vec<OperatorClass>> = LazyLock::new(|| {
    let class = |fields: Vec<&'static str>| OperatorClass {
        oid: number(fields[0]),
        method: INDEX_METHODS.iter().map(|known| known.0).find(|method| method.name() == fields[1]).unwrap_or_default(),
        name: fields[2],
        input: number(fields[3]),
        is_default: fields[4] == "t",
        family: (number(fields[5]), fields[6]),
        extension: fields.get(7).copied(),
    };
    records(include_str!("operator_classes.txt")).map(class).collect()
});

impl OperatorClass {
    /// `None` until its extension is created.
    pub fn schema(&self, cx: &Context) -> Option<Oid> {
        cx.catalog.builtin_schema(self.extension)
    }

    pub fn accepts(&self, cx: &Context, ty: Oid) -> bool {
        let Ok(info) = cx.type_info(cx.base_oid(ty)) else { return false };
        match (self.input, &info.kind) {
            (input, _) if input == info.oid => true,
            (oid::ANYARRAY, TypeKind::Array) | (oid::RECORD, TypeKind::Composite { .. }) => cx.has_equality(ty),
            (oid::ANYENUM, TypeKind::Enum { .. }) | (oid::ANYRANGE, TypeKind::Range { .. }) => true,
            (oid::TEXT | oid::BPCHAR, _) => matches!(info.oid, oid::TEXT | oid::VARCHAR | oid::CITEXT),
            (oid::OID, _) => info.name.starts_with("reg") && info.category == 'N',
            (oid::ANYMULTIRANGE, _) => tarn_types::range_of_multirange(info.oid).is_some(),
            (oid::INET, _) => info.oid == oid::CIDR,
            _ => false,
        }
    }
}

pub fn operator_class(method: IndexMethod, name: &str) -> Option<&'static OperatorClass> {
    OPERATOR_CLASSES.iter().find(|class| class.method == method && class.name == name)
}

pub fn is_operator_class_or_family(name: &str) -> bool {
    OPERATOR_CLASSES.iter().any(|class| class.name == name || class.family.1 == name)
}

pub fn default_operator_class(cx: &Context, method: IndexMethod, ty: Oid) -> Option<&'static OperatorClass> {
    let fitting =
        OPERATOR_CLASSES.iter().filter(|class| class.method == method && class.is_default && class.accepts(cx, ty));
    let best = fitting.max_by_key(|class| (class.input == cx.base_oid(ty), class.input == oid::TEXT));
    let borrows = method == IndexMethod::Gist && cx.catalog.extension("btree_gist").is_some();
    best.or_else(|| default_operator_class(cx, borrows.then_some(IndexMethod::Btree)?, ty))
}

/// Each keyword of the grammar, the letter of its category, and whether it can be a column label without `AS`.
pub fn keywords() -> impl Iterator<Item = (&'static str, u8, bool)> {
    records(include_str!("keywords.txt")).map(|fields| (fields[0], fields[1].as_bytes()[0], fields[2] == "t"))
}
