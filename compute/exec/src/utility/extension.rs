//! Extensions. Their types and functions are built in; creating one makes their names visible in a schema.

use tarn_sql::ast;
use tarn_sql::catalog::*;
use tarn_types::search::trigram;
use tarn_types::{Oid, Result, geometry, quote_identifier, vector};

use super::ddl::{Ddl, name_taken};
use super::options::Named;
use crate::session::calls::STATEMENTS_EXTENSION;
use crate::{access, parsing};

/// Name, version and description.
pub const EXTENSIONS: [(&str, &str, &str); 9] = [
    ("btree_gist", "1.8", "support for indexing common datatypes in GiST"),
    ("citext", "1.8", "data type for case-insensitive character strings"),
    (STATEMENTS_EXTENSION, "1.12", "track planning and execution statistics of all SQL statements executed"),
    (trigram::EXTENSION, "1.6", "text similarity measurement and index searching based on trigrams"),
    ("pgcrypto", "1.4", "cryptographic functions"),
    ("plpgsql", "1.0", "PL/pgSQL procedural language"),
    (geometry::EXTENSION, "3.6.3", "PostGIS geometry and geography spatial types and functions"),
    ("uuid-ossp", "1.1", "generate universally unique identifiers (UUIDs)"),
    (vector::EXTENSION, "0.8.1", "vector data type and ivfflat and hnsw access methods"),
];

fn check_version(name: &str, available: &str, options: &Named) -> Result<()> {
    match options.text("new_version").filter(|version| version != available) {
        Some(version) => {
            bail!(INVALID_PARAMETER_VALUE, "extension \"{name}\" has no version \"{version}\", only \"{available}\"")
        }
        None => Ok(()),
    }
}

impl Ddl<'_> {
    pub fn create_extension(&mut self, statement: &ast::CreateExtensionStmt) -> Result<()> {
        let (name, options) = (statement.extname.as_str(), Named::new(&statement.options)?);
        if self.catalog.extension(name).is_none() {
            self.claim_name(Namespace::Extension, 0, name)?;
        }
        if self.catalog.extension(name).is_some() {
            return self.skip_or_fail(statement.if_not_exists, name_taken(Namespace::Extension, name));
        }
        let Some(&(_, version, description)) = EXTENSIONS.iter().find(|known| known.0 == name) else {
            return Err(err!(FEATURE_NOT_SUPPORTED, "extension \"{name}\" is not available")
                .hint("See pg_available_extensions."));
        };
        check_version(name, version, &options)?;
        if name == STATEMENTS_EXTENSION && !self.is_superuser() {
            return Err(err!(INSUFFICIENT_PRIVILEGE, "permission denied to create extension \"{name}\"")
                .hint("Must be superuser to create this extension."));
        }
        access::require_on_database(self, Privileges::CREATE)?;
        let schema =
            if name == "plpgsql" { PG_CATALOG } else { self.creation_schema(options.text("schema").as_deref())? };
        if schema == TEMP_SCHEMA {
            bail!(FEATURE_NOT_SUPPORTED, "an extension cannot be created in the temporary schema");
        }
        let (oid, owner, comment) = (self.new_oid()?, self.current_role(), Some(description.to_owned()));
        let mut extension = Extension {
            header: Header { oid, name: name.into(), schema, owner, comment, ..Header::default() },
            version: version.to_owned(),
            views: Vec::new(),
        };
        self.put(extension.clone())?;
        if name == STATEMENTS_EXTENSION {
            extension.views.push(self.create_function_view(schema, "pg_stat_statements", "true")?);
            extension.views.push(self.create_function_view(schema, "pg_stat_statements_info", "")?);
            self.put(extension)?;
        }
        Ok(())
    }

    /// A view that every role may read, of the function with the same name.
    fn create_function_view(&mut self, schema: Oid, name: &str, arguments: &str) -> Result<Oid> {
        let schema_name = self.catalog.object(schema).map(|schema| schema.name.clone()).unwrap_or_default();
        let view = format!("{}.{name}", quote_identifier(&schema_name));
        let sql = format!("CREATE VIEW {view} AS SELECT * FROM {view}({arguments}); GRANT SELECT ON {view} TO PUBLIC");
        parsing::parse(&sql)?.iter().try_for_each(|statement| self.run(&statement.node))?;
        Ok(self.catalog.named(Namespace::Relation, schema, name).next().expect("it has just been made"))
    }

    /// An extension's views, and none for anything else.
    pub fn views_of_extension(&self, oid: Oid) -> Vec<Oid> {
        let Some(Object::Extension(extension)) = self.catalog.object(oid) else { return Vec::new() };
        extension.views.iter().copied().filter(|view| self.catalog.find_relation(*view).is_some()).collect()
    }

    pub fn extension_of_view(&self, view: Oid) -> Option<Oid> {
        let extension = self.catalog.extension(STATEMENTS_EXTENSION)?;
        extension.views.contains(&view).then_some(extension.oid)
    }

    pub fn update_extension(&mut self, statement: &ast::AlterExtensionStmt) -> Result<()> {
        let name = &statement.extname;
        let extension = self
            .catalog
            .extension(name)
            .ok_or_else(|| err!(UNDEFINED_OBJECT, "extension \"{name}\" does not exist"))?;
        access::require_owner(self, &Object::Extension(extension.clone()))?;
        check_version(name, &extension.version, &Named::new(&statement.options)?)?;
        self.notice(format!("version \"{}\" of extension \"{name}\" is already installed", extension.version));
        Ok(())
    }
}
