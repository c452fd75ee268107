//! A database's schema at one moment: an immutable value that is cheap to copy and change.
//!
//! Each [`Object`] is stored under its oid. Everything else here (names, types, who depends on whom) is an
//! index derived from the objects, so it cannot disagree with them. Stored structures may gain fields with
//! defaults, but none is renamed.

mod acl;
mod directory;
mod lookup;
mod part;
mod references;
mod relation;
mod routine;
mod structure;
mod types;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

pub use acl::*;
use arcstr::ArcStr;
pub use lookup::*;
pub use part::Part;
pub use references::*;
pub use relation::*;
pub use routine::*;
use serde::{Deserialize, Serialize};
pub use structure::*;
use tarn_types::{Oid, Result, TypeCatalog, TypeInfo, err};
pub use types::*;

pub const PG_CATALOG: Oid = 11;
pub const PUBLIC_SCHEMA: Oid = 2200;
pub const INFORMATION_SCHEMA: Oid = 13000;
/// A session's temporary objects are visible only to it, so all sessions can use one oid for their schema.
pub const TEMP_SCHEMA: Oid = 12999;
/// The role that a tenant starts with.
pub const BOOTSTRAP_ROLE: Oid = 10;
pub const FIRST_USER_OID: Oid = 16384;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Object {
    Schema(Arc<Schema>),
    Relation(Arc<Relation>),
    Type(Arc<UserType>),
    Routine(Arc<Routine>),
    Extension(Arc<Extension>),
    DefaultGrants(Arc<DefaultGrants>),
}

/// What every named object has.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Header {
    pub oid: Oid,
    pub name: ArcStr,
    /// Zero for a schema itself.
    pub schema: Oid,
    pub owner: Oid,
    pub acl: Acl,
    pub comment: Option<String>,
    /// It depends on a temporary object, and so lasts no longer than the session.
    #[serde(skip)]
    pub needs_temporary: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Schema {
    pub header: Header,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Extension {
    pub header: Header,
    pub version: String,
    /// The objects that it has made, beyond its built-in types and functions.
    #[serde(default, rename = "views")]
    pub members: Vec<Oid>,
}

/// Gives each kind of object its header's fields directly, and a conversion to [`Object`].
macro_rules! with_header {
    ($($variant:ident($ty:ty)),*) => {
        $(
            impl std::ops::Deref for $ty {
                type Target = Header;

                fn deref(&self) -> &Header {
                    &self.header
                }
            }

            impl std::ops::DerefMut for $ty {
                fn deref_mut(&mut self) -> &mut Header {
                    &mut self.header
                }
            }

            impl From<$ty> for Object {
                fn from(object: $ty) -> Self {
                    Self::$variant(Arc::new(object))
                }
            }
        )*

        impl std::ops::Deref for Object {
            type Target = Header;

            fn deref(&self) -> &Header {
                match self {
                    $(Self::$variant(object) => &object.header,)*
                }
            }
        }

        impl Object {
            pub fn header_mut(&mut self) -> &mut Header {
                match self {
                    $(Self::$variant(object) => &mut Arc::make_mut(object).header,)*
                }
            }
        }
    };
}

with_header!(
    Schema(Schema),
    Relation(Relation),
    Type(UserType),
    Routine(Routine),
    Extension(Extension),
    DefaultGrants(DefaultGrants)
);

/// Names are unique within one of these and one schema, except that routines can be overloaded and
/// constraints need differ only within their table or domain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Namespace {
    Schema,
    /// Indexes too.
    Relation,
    Type,
    Routine,
    Extension,
    Constraint,
    DefaultGrants,
}

type Map<K, V> = imbl::GenericHashMap<K, V, foldhash::fast::RandomState, imbl::shared_ptr::DefaultSharedPtr>;

#[derive(Clone, Default)]
pub struct Catalog {
    version: u64,
    objects: imbl::OrdMap<Oid, Object>,
    names: Map<ArcStr, Vec<(Namespace, Oid, Oid)>>,
    /// For the oid of an index, constraint, trigger, row type and so on: the object that holds it.
    holders: Map<Oid, Oid>,
    types: Map<Oid, Arc<TypeInfo>>,
    /// For any oid: the objects that mention it.
    dependents: Map<Oid, imbl::OrdSet<Oid>>,
    /// For each table that has had a partition.
    directories: Map<Oid, directory::LazyDirectory>,
}

impl Catalog {
    /// Differs between any two catalogs in this process whose content may differ.
    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn user_types(&self) -> Vec<Arc<TypeInfo>> {
        self.types.values().cloned().collect()
    }

    /// All that computing values needs of a catalog in another process. `origin` differs wherever the types may.
    pub fn of_types(types: Vec<Arc<TypeInfo>>, origin: u64) -> Self {
        let types = types.into_iter().map(|info| (info.oid, info)).collect();
        Self { version: origin | 1 << 63, types, ..Self::default() }
    }

    /// Adds or replaces an object, or with `None` removes it.
    pub fn set(&mut self, oid: Oid, object: Option<Object>) {
        static VERSIONS: AtomicU64 = AtomicU64::new(1);
        self.version = VERSIONS.fetch_add(1, Ordering::Relaxed);
        let versions = [self.objects.get(&oid), object.as_ref()];
        for of in versions.into_iter().filter_map(|version| version?.as_relation()?.partition_of.as_ref()) {
            self.directories.insert(of.parent, Arc::default());
        }
        if let Some(old) = self.objects.remove(&oid) {
            self.unindex(&old);
        }
        if let Some(object) = object {
            self.index(&object);
            self.objects.insert(oid, object);
        }
    }

    pub fn put(&mut self, object: impl Into<Object>) {
        let object = object.into();
        self.set(object.oid, Some(object));
    }

    fn index(&mut self, object: &Object) {
        for (namespace, name, oid) in object.names() {
            self.names.entry(name).or_default().push((namespace, object.schema, oid));
        }
        self.holders.extend(object.parts().into_iter().map(|part| (part, object.oid)));
        self.types.extend(object.types().into_iter().map(|info| (info.oid, Arc::new(info))));
        for dependency in object.dependencies() {
            self.dependents.entry(dependency.on.oid).or_default().insert(object.oid);
        }
    }

    fn unindex(&mut self, object: &Object) {
        for (_, name, oid) in object.names() {
            if let Some(entries) = self.names.get_mut(&name) {
                entries.retain(|entry| entry.2 != oid);
                if entries.is_empty() {
                    self.names.remove(&name);
                }
            }
        }
        for part in object.parts() {
            self.holders.remove(&part);
            self.types.remove(&part);
        }
        self.types.remove(&object.oid);
        for dependency in object.dependencies() {
            if let Some(dependents) = self.dependents.get_mut(&dependency.on.oid) {
                dependents.remove(&object.oid);
                if dependents.is_empty() {
                    self.dependents.remove(&dependency.on.oid);
                }
            }
        }
    }

    /// Every object, by oid.
    pub fn objects(&self) -> impl Iterator<Item = &Object> {
        self.objects.values()
    }

    pub fn object_count(&self) -> usize {
        self.objects.len()
    }

    pub fn object(&self, oid: Oid) -> Option<&Object> {
        self.objects.get(&oid)
    }

    /// The object with this oid, or the one that holds the part with this oid.
    pub fn holder(&self, oid: Oid) -> Option<&Object> {
        self.object(oid).or_else(|| self.object(*self.holders.get(&oid)?))
    }

    /// The objects that mention this oid anywhere. [`Object::dependencies`] says where.
    pub fn dependents(&self, oid: Oid) -> impl Iterator<Item = &Object> {
        self.dependents.get(&oid).into_iter().flatten().filter_map(|dependent| self.object(*dependent))
    }

    /// The oids with this name in one schema. Schemas and extensions are found with [`Self::named_anywhere`].
    pub fn named(&self, namespace: Namespace, schema: Oid, name: &str) -> impl Iterator<Item = Oid> + use<'_> {
        let entries = self.names.get(name).into_iter().flatten();
        entries.filter(move |entry| entry.0 == namespace && entry.1 == schema).map(|entry| entry.2)
    }

    pub fn named_anywhere(&self, namespace: Namespace, name: &str) -> impl Iterator<Item = Oid> + use<'_> {
        self.names.get(name).into_iter().flatten().filter(move |entry| entry.0 == namespace).map(|entry| entry.2)
    }

    pub fn schema(&self, oid: Oid) -> Option<&Arc<Schema>> {
        if let Object::Schema(schema) = self.object(oid)? { Some(schema) } else { None }
    }

    pub fn schema_named(&self, name: &str) -> Option<&Arc<Schema>> {
        self.schema(self.named_anywhere(Namespace::Schema, name).next()?)
    }

    /// The name of a schema that is known to exist.
    pub fn schema_name(&self, oid: Oid) -> &str {
        self.schema(oid).map_or("", |schema| &schema.header.name)
    }

    pub fn extension(&self, name: &str) -> Option<&Arc<Extension>> {
        let oid = self.named_anywhere(Namespace::Extension, name).next()?;
        if let Object::Extension(extension) = self.object(oid)? { Some(extension) } else { None }
    }

    pub fn find_relation(&self, oid: Oid) -> Option<&Arc<Relation>> {
        self.object(oid)?.as_relation()
    }

    pub fn relation(&self, oid: Oid) -> Result<&Arc<Relation>> {
        self.find_relation(oid).ok_or_else(|| err!(UNDEFINED_TABLE, "relation with OID {oid} does not exist"))
    }

    pub fn relations(&self) -> impl Iterator<Item = &Arc<Relation>> {
        self.objects().filter_map(Object::as_relation)
    }

    /// An index and its table.
    pub fn find_index(&self, oid: Oid) -> Option<(&Arc<Relation>, &Index)> {
        let table = self.holder(oid)?.as_relation()?;
        Some((table, table.indexes.iter().find(|index| index.oid == oid)?))
    }

    /// The relation whose rows have this type.
    pub fn relation_of_type(&self, row_type: Oid) -> Option<&Arc<Relation>> {
        self.holder(row_type)?.as_relation().filter(|relation| relation.row_type == row_type)
    }

    /// An enum or a domain.
    pub fn find_type(&self, oid: Oid) -> Option<&Arc<UserType>> {
        if let Object::Type(ty) = self.object(oid)? { Some(ty) } else { None }
    }

    pub fn find_routine(&self, oid: Oid) -> Option<&Arc<Routine>> {
        if let Object::Routine(routine) = self.object(oid)? { Some(routine) } else { None }
    }

    pub fn routine(&self, oid: Oid) -> Result<&Arc<Routine>> {
        self.find_routine(oid).ok_or_else(|| err!(UNDEFINED_FUNCTION, "function with OID {oid} does not exist"))
    }

    /// The foreign keys that point at a table, each with the table that has it.
    pub fn foreign_keys_to(&self, table: Oid) -> impl Iterator<Item = (&Arc<Relation>, &Constraint, &ForeignKey)> {
        self.dependents(table).filter_map(Object::as_relation).flat_map(move |child| {
            child.foreign_keys().filter(move |(_, key)| key.table == table).map(move |(c, key)| (child, c, key))
        })
    }

    /// The direct partitions of a table.
    pub fn partitions(&self, table: Oid) -> impl Iterator<Item = &Arc<Relation>> {
        let is_child = move |child: &&Arc<Relation>| child.partition_of.as_ref().is_some_and(|of| of.parent == table);
        self.dependents(table).filter_map(Object::as_relation).filter(is_child)
    }

    /// The tables that hold a table's rows: itself, unless it is partitioned.
    pub fn leaves<'a>(&'a self, table: &'a Arc<Relation>) -> Vec<&'a Arc<Relation>> {
        match table.partition_key {
            Some(_) => self.partitions(table.oid).flat_map(|partition| self.leaves(partition)).collect(),
            None => vec![table],
        }
    }
}

impl TypeCatalog for Catalog {
    fn user_type(&self, oid: Oid) -> Option<&TypeInfo> {
        self.types.get(&oid).map(|info| &**info)
    }
}

impl Object {
    pub fn as_relation(&self) -> Option<&Arc<Relation>> {
        if let Self::Relation(relation) = self { Some(relation) } else { None }
    }

    /// Every name that the object takes, with the oid that the name stands for.
    pub fn names(&self) -> Vec<(Namespace, ArcStr, Oid)> {
        let own = |namespace| (namespace, self.name.clone(), self.oid);
        match self {
            Self::Schema(_) => vec![own(Namespace::Schema)],
            Self::Type(ty) => {
                let constraints = ty.domain().into_iter().flat_map(|domain| &domain.constraints);
                let constraints = constraints.map(|c| (Namespace::Constraint, c.name.clone(), c.oid));
                [own(Namespace::Type)].into_iter().chain(constraints).collect()
            }
            Self::Routine(_) => vec![own(Namespace::Routine)],
            Self::Extension(_) => vec![own(Namespace::Extension)],
            Self::DefaultGrants(_) => vec![own(Namespace::DefaultGrants)],
            Self::Relation(relation) => {
                let row_type =
                    (relation.row_type != 0).then(|| (Namespace::Type, self.name.clone(), relation.row_type));
                let indexes = relation.indexes.iter().map(|index| (Namespace::Relation, index.name.clone(), index.oid));
                let constraints = relation.constraints.iter().map(|c| (Namespace::Constraint, c.name.clone(), c.oid));
                [own(Namespace::Relation)].into_iter().chain(row_type).chain(indexes).chain(constraints).collect()
            }
        }
    }

    /// The oids of the things that the object holds.
    pub fn parts(&self) -> Vec<Oid> {
        let mut parts = Vec::new();
        match self {
            Self::Relation(relation) => {
                parts.extend([relation.row_type, relation.array_type]);
                parts.extend(relation.indexes.iter().map(|index| index.oid));
                parts.extend(relation.constraints.iter().map(|constraint| constraint.oid));
                parts.extend(relation.triggers.iter().map(|trigger| trigger.oid));
                parts.extend(relation.policies.iter().map(|policy| policy.oid));
                parts.extend(relation.columns.iter().filter_map(|column| Some(column.default.as_ref()?.oid)));
                parts.extend(relation.view.iter().map(|view| view.rule_oid));
            }
            Self::Type(ty) => {
                parts.push(ty.array_type);
                parts.extend(ty.domain().into_iter().flat_map(|domain| &domain.constraints).map(|check| check.oid));
            }
            _ => {}
        }
        parts.retain(|part| *part != 0);
        parts
    }

    fn types(&self) -> Vec<TypeInfo> {
        let info = match self {
            Self::Relation(relation) if relation.row_type != 0 => relation.type_info(),
            Self::Type(ty) => ty.type_info(),
            _ => return Vec::new(),
        };
        if info.array == 0 { vec![info] } else { vec![info.array_info(), info] }
    }
}
