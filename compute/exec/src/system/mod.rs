//! `pg_catalog` and `information_schema`: relations with PostgreSQL's oids and columns, computed from our catalog.
//!
//! `relations.txt` lists them all. One that has no entry in [`sources`] describes a feature that Tarn lacks, and is
//! empty. Rows are made object by object, so a lookup by oid or table name costs the same however large the catalog
//! is, and they are kept until something that they depend on changes.

#[macro_use]
mod rows;

mod classes;
mod constraints;
mod dependencies;
mod describe;
mod facts;
mod initial;
mod roles;
mod routines;
mod search;
mod standard;
mod standard_keys;
mod standard_privileges;
mod standard_types;
mod types;
mod views;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::{Arc, LazyLock};

pub use describe::{class_of, describe};
pub use facts::*;
use foldhash::HashMap;
pub use initial::initial_catalog;
pub use routines::as_routine;
use rows::{Rows, Source};
pub use rows::{Tree, acl_value};
pub use standard::{has_instead_trigger, is_column_updatable, is_updatable};
pub use standard_types::{TypeFacts, specific_name};
use tarn_platform::control::Tenant;
use tarn_sql::catalog::{Attribute, Catalog, INFORMATION_SCHEMA, Namespace, Object, Relation};
use tarn_types::{Oid, Result, Value};

use crate::context::{self, Context};
use crate::session;

type Table = Rc<Vec<Vec<Value>>>;

/// The rows that a session has computed, and what they were computed from.
#[derive(Default)]
pub struct Cache(RefCell<Cached>);

#[derive(Default)]
struct Cached {
    /// The versions of the catalog and the settings, and the role.
    stamp: (u64, u64, Oid),
    tenant: Option<Arc<Tenant>>,
    statement: i64,
    relations: HashMap<Oid, CachedRelation>,
}

#[derive(Default)]
struct CachedRelation {
    is_momentary: bool,
    fixed: Option<Table>,
    all: Option<Table>,
    /// For a column, whether every value has an entry, and the rows with each value.
    indexes: HashMap<Attribute, (bool, HashMap<Value, Table>)>,
}

impl Cache {
    pub fn clear(&self) {
        self.0.borrow_mut().relations.clear();
    }

    fn with<T>(&self, cx: &Context, relation: Oid, visit: impl FnOnce(&mut CachedRelation) -> T) -> T {
        let (session, mut cached) = (cx.session, self.0.borrow_mut());
        let (stamp, tenant) =
            ((cx.catalog.version(), session.settings_version(), session.current_role()), session.tenant());
        if cached.stamp != stamp || !cached.tenant.as_ref().is_some_and(|known| Arc::ptr_eq(known, &tenant)) {
            *cached = Cached { stamp, tenant: Some(tenant), ..Cached::default() };
        }
        if std::mem::replace(&mut cached.statement, session.statement_timestamp()) != session.statement_timestamp() {
            cached.relations.retain(|_, relation| !relation.is_momentary);
        }
        visit(cached.relations.entry(relation).or_default())
    }
}

fn sources() -> impl Iterator<Item = &'static Source> {
    let catalog = [
        classes::SOURCES,
        constraints::SOURCES,
        dependencies::SOURCES,
        roles::SOURCES,
        routines::SOURCES,
        search::SOURCES,
        types::SOURCES,
    ];
    let standard = [standard::SOURCES, standard_keys::SOURCES, standard_privileges::SOURCES, standard_types::SOURCES];
    catalog.into_iter().chain([views::SOURCES]).chain(standard).flatten()
}

fn source_of(relation: &Relation) -> Option<&'static Source> {
    static BY_NAME: LazyLock<HashMap<&str, &Source>> =
        LazyLock::new(|| sources().map(|source| (source.name, source)).collect());
    BY_NAME.get(relation.name.as_str()).copied()
}

/// All the rows of a system relation, or those whose column equals a value.
pub fn rows(cx: &Context, relation: &Relation, lookup: Option<(Attribute, &Value)>) -> Result<Table> {
    let Some(source) = source_of(relation) else {
        let mut rows = session::views::rows(cx, relation).unwrap_or_default();
        rows.retain(|row| lookup.is_none_or(|(attribute, value)| row[usize::from(attribute) - 1] == *value));
        return Ok(Rc::new(rows));
    };
    let reader = Reader { cx, relation, source };
    lookup.map_or_else(|| reader.all(), |(attribute, value)| reader.lookup(attribute, value))
}

struct Reader<'a> {
    cx: &'a Context<'a>,
    relation: &'a Relation,
    source: &'static Source,
}

impl Reader<'_> {
    fn cached<T>(&self, visit: impl FnOnce(&mut CachedRelation) -> T) -> T {
        self.cx.session.state().catalog.system_rows.with(self.cx, self.relation.oid, |cached| {
            cached.is_momentary = self.source.is_momentary;
            visit(cached)
        })
    }

    /// The rows that come from no object.
    fn fixed(&self) -> Table {
        self.cached(|cached| cached.fixed.clone()).unwrap_or_else(|| {
            let mut rows = Rows::new(self.relation);
            (self.source.fixed)(self.cx, &mut rows);
            let table = Rc::new(rows.finish());
            self.cached(|cached| Rc::clone(cached.fixed.insert(table)))
        })
    }

    fn all(&self) -> Result<Table> {
        if let Some(table) = self.cached(|cached| cached.all.clone()) {
            return Ok(table);
        }
        let mut rows = Rows::new(self.relation);
        (self.source.fixed)(self.cx, &mut rows);
        for object in self.cx.catalog.objects() {
            context::check()?;
            self.source.add(self.cx, object, &mut rows);
        }
        Ok(self.cached(|cached| Rc::clone(cached.all.insert(Rc::new(rows.finish())))))
    }

    fn lookup(&self, attribute: Attribute, value: &Value) -> Result<Table> {
        let known = |cached: &mut CachedRelation| {
            let (is_complete, index) = cached.indexes.get(&attribute)?;
            index.get(value).cloned().or_else(|| is_complete.then(Table::default))
        };
        if let Some(table) = self.cached(known) {
            return Ok(table);
        }
        let (column, catalog) = (self.relation.column(attribute), &self.cx.catalog);
        // Zero stands for no object, and so can be in a row of any.
        if !self.source.keys.contains(&column.name.as_str()) || *value == Value::Int(0) {
            let mut groups: HashMap<Value, Vec<Vec<Value>>> = HashMap::default();
            self.all()?
                .iter()
                .for_each(|row| groups.entry(row[column.position()].clone()).or_default().push(row.clone()));
            let index: HashMap<Value, Table> = groups.into_iter().map(|(value, rows)| (value, Rc::new(rows))).collect();
            let table = index.get(value).cloned().unwrap_or_default();
            self.cached(|cached| cached.indexes.insert(attribute, (true, index)));
            return Ok(table);
        }
        let mut rows = Rows::new(self.relation);
        for object in origins(catalog, &column.name, value).into_values() {
            self.source.add(self.cx, object, &mut rows);
        }
        let matches = |row: &Vec<Value>| row[column.position()] == *value;
        let mut rows = rows.finish();
        rows.retain(matches);
        rows.extend(self.fixed().iter().filter(|row| matches(row)).cloned());
        let table = Rc::new(rows);
        self.cached(|cached| cached.indexes.entry(attribute).or_default().1.insert(value.clone(), Rc::clone(&table)));
        Ok(table)
    }
}

/// The objects that could give a row with this value in a key column. There may be others among them.
fn origins<'c>(catalog: &'c Catalog, column: &str, value: &Value) -> BTreeMap<Oid, &'c Object> {
    let oids: Vec<Oid> = match value {
        Value::Int(oid) => vec![*oid as Oid & !UNSTORED],
        Value::Text(name) if column == "typname" => [name, name.strip_prefix('_').unwrap_or(name)]
            .into_iter()
            .flat_map(|name| catalog.named_anywhere(Namespace::Type, name))
            .collect(),
        Value::Text(name) if column == "constraint_name" => {
            catalog.named_anywhere(Namespace::Constraint, name).collect()
        }
        Value::Text(name) => catalog.named_anywhere(Namespace::Relation, name).collect(),
        _ => Vec::new(),
    };
    let holders = oids.iter().filter_map(|oid| catalog.holder(*oid));
    let row_types = holders.clone().filter_map(|holder| Some(holder.as_relation()?.row_type));
    let referred =
        oids.iter().copied().chain(row_types).filter(|_| matches!(column, "refobjid" | "confrelid" | "inhparent"));
    holders.chain(referred.flat_map(|oid| catalog.dependents(oid))).map(|object| (object.oid, object)).collect()
}

pub fn row_estimate(cx: &Context, relation: &Relation) -> f64 {
    let objects = cx.catalog.object_count() as f64;
    match relation.name.as_str() {
        "pg_attribute" | "pg_depend" | "columns" => objects * 15.0,
        "pg_proc" | "pg_operator" => objects + 1000.0,
        "pg_namespace" | "pg_am" | "pg_collation" | "pg_language" | "pg_roles" | "pg_authid" | "pg_database" => 10.0,
        _ if relation.schema == INFORMATION_SCHEMA || source_of(relation).is_some() => objects * 2.0,
        _ => 10.0,
    }
}
