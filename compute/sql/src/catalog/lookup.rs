//! Finds objects by the names that users write.

use std::sync::Arc;

use tarn_types::{Error, Oid, Result, TypeCatalog, bail, builtin_type, builtin_type_named, err};

use super::{Catalog, Namespace, PG_CATALOG, Relation, TEMP_SCHEMA};
use crate::{Environment, ast};

/// Given as the extension of the built-in functions that live in `information_schema`.
pub const STANDARD_HELPERS: &str = "information_schema";

/// The `search_path` setting, resolved against a catalog.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SearchPath {
    /// The schemas named in the setting that exist and may be used. New objects go in the first.
    pub explicit: Vec<Oid>,
    /// Those, after the temporary schema and `pg_catalog` unless the setting places them.
    pub all: Vec<Oid>,
}

impl SearchPath {
    pub fn new(explicit: Vec<Oid>) -> Self {
        let implicit = [TEMP_SCHEMA, PG_CATALOG].into_iter().filter(|schema| !explicit.contains(schema));
        Self { all: implicit.chain(explicit.iter().copied()).collect(), explicit }
    }
}

/// A name with its schema, if one was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Name<'a> {
    pub schema: Option<&'a str>,
    pub name: &'a str,
}

impl<'a> Name<'a> {
    pub fn plain(name: &'a str) -> Self {
        Self { schema: None, name }
    }

    /// From `name`, `schema.name` or `database.schema.name`.
    pub fn from_parts(env: &dyn Environment, parts: &[&'a str]) -> Result<Self> {
        match *parts {
            [name] => Ok(Self::plain(name)),
            [schema, name] => Ok(Self { schema: Some(schema), name }),
            [database, schema, name] if database == env.database_name() => Ok(Self { schema: Some(schema), name }),
            [_, _, _] => {
                bail!(FEATURE_NOT_SUPPORTED, "cross-database references are not implemented: {}", parts.join("."))
            }
            _ => bail!(SYNTAX_ERROR, "improper qualified name (too many dotted names): {}", parts.join(".")),
        }
    }

    pub fn from_nodes(env: &dyn Environment, nodes: &'a [ast::Node]) -> Result<Self> {
        Self::from_parts(env, &ast::names(nodes))
    }

    pub fn from_range(env: &dyn Environment, range: &'a ast::RangeVar) -> Result<Self> {
        let parts = [&range.catalogname, &range.schemaname, &range.relname].map(String::as_str);
        Self::from_parts(env, &parts[parts.iter().take(2).take_while(|part| part.is_empty()).count()..])
    }

    /// The schemas to look in, in order.
    pub fn schemas(&self, env: &dyn Environment) -> Result<Vec<Oid>> {
        match self.schema {
            Some(schema) => Ok(vec![lookup_schema(env, schema)?]),
            None => Ok(env.search_path().all.clone()),
        }
    }
}

impl std::fmt::Display for Name<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.schema {
            Some(schema) => write!(f, "{schema}.{}", self.name),
            None => f.write_str(self.name),
        }
    }
}

/// A schema that the current role may use.
pub fn lookup_schema(env: &dyn Environment, name: &str) -> Result<Oid> {
    if name == "pg_temp" {
        return Ok(TEMP_SCHEMA);
    }
    let schema = env.catalog().schema_named(name);
    let schema = schema.ok_or_else(|| err!(INVALID_SCHEMA_NAME, "schema \"{name}\" does not exist"))?;
    env.check_schema_usage(schema.oid)?;
    Ok(schema.oid)
}

/// The oid of a relation or index. A missing schema is the same as a missing name.
pub fn find_class(env: &dyn Environment, name: Name) -> Result<Option<Oid>> {
    if name.schema.is_some_and(|schema| schema != "pg_temp" && env.catalog().schema_named(schema).is_none()) {
        return Ok(None);
    }
    let found = |schema| env.catalog().named(Namespace::Relation, schema, name.name).next();
    Ok(name.schemas(env)?.into_iter().find_map(found))
}

pub fn no_such_relation(name: Name) -> Error {
    err!(UNDEFINED_TABLE, "relation \"{name}\" does not exist")
}

pub fn lookup_relation<'e>(env: &'e dyn Environment, range: &ast::RangeVar) -> Result<&'e Arc<Relation>> {
    let name = Name::from_range(env, range)?;
    let oid = find_class(env, name)?.ok_or_else(|| no_such_relation(name).at(range.location))?;
    env.note_relation(oid);
    env.catalog().find_relation(oid).ok_or_else(|| {
        err!(WRONG_OBJECT_TYPE, "cannot open relation \"{}\"", name.name)
            .detail("This operation is not supported for indexes.")
            .at(range.location)
    })
}

pub fn find_type(env: &dyn Environment, name: Name) -> Result<Option<Oid>> {
    Ok(name.schemas(env)?.into_iter().find_map(|schema| env.catalog().type_in(schema, name.name)))
}

impl Catalog {
    /// The type with this name in one schema: built in, a user's, or `_name` for an array of a user's.
    pub fn type_in(&self, schema: Oid, name: &str) -> Option<Oid> {
        let builtin = builtin_type_named(name).filter(|info| self.builtin_schema(info.extension()) == Some(schema));
        let own = |name| self.named(Namespace::Type, schema, name).next();
        builtin.map(|info| info.oid).or_else(|| own(name)).or_else(|| self.array_type(own(name.strip_prefix('_')?)?))
    }

    /// Where a built-in lives: in `pg_catalog`, in its extension's schema, or nowhere until that is created.
    pub fn builtin_schema(&self, extension: Option<&str>) -> Option<Oid> {
        match extension {
            Some(STANDARD_HELPERS) => Some(super::INFORMATION_SCHEMA),
            Some(extension) => Some(self.extension(extension)?.schema),
            None => Some(PG_CATALOG),
        }
    }

    pub fn schema_of_type(&self, oid: Oid) -> Option<Oid> {
        match builtin_type(oid) {
            Some(info) => self.builtin_schema(info.extension()),
            None => Some(self.holder(oid)?.schema),
        }
    }
}
