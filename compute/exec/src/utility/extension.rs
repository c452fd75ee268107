//! Extensions. Most have built-in types and functions, whose names creating one makes visible in a schema. Two are
//! scripts, which make a schema of ordinary tables and functions that belongs to the tenant's first role.

use tarn_sql::ast;
use tarn_sql::catalog::*;
use tarn_types::search::trigram;
use tarn_types::{Oid, Result, geometry, quote_identifier, vector};

use super::ddl::{Ddl, name_taken};
use super::options::Named;
use crate::session::calls::STATEMENTS_EXTENSION;
use crate::{access, parsing};

const CRON: &str = "pg_cron";
const OWN: &str = "tarn";
/// The table of that extension which lists the chunks of blobs that a database may need.
pub const BLOB_CHUNKS: (&str, &str) = ("tarn", "blob_chunk");

/// The schema that an extension makes, and the statements that fill it.
pub fn script_of(extension: &str) -> Option<(&'static str, &'static [&'static str])> {
    const OF_OWN: [&str; 5] = [
        include_str!("extensions/streams.sql"),
        include_str!("extensions/topics.sql"),
        include_str!("extensions/collections.sql"),
        include_str!("extensions/buckets.sql"),
        include_str!("extensions/grants.sql"),
    ];
    match extension {
        CRON => Some(("cron", &[include_str!("extensions/cron.sql")])),
        OWN => Some(("tarn", &OF_OWN)),
        _ => None,
    }
}

/// Name, version and description.
pub const EXTENSIONS: [(&str, &str, &str); 11] = [
    ("btree_gist", "1.8", "support for indexing common datatypes in GiST"),
    ("citext", "1.8", "data type for case-insensitive character strings"),
    (CRON, "1.6", "job scheduler"),
    (STATEMENTS_EXTENSION, "1.12", "track planning and execution statistics of all SQL statements executed"),
    (trigram::EXTENSION, "1.6", "text similarity measurement and index searching based on trigrams"),
    ("pgcrypto", "1.4", "cryptographic functions"),
    ("plpgsql", "1.0", "PL/pgSQL procedural language"),
    (geometry::EXTENSION, "3.6.3", "PostGIS geometry and geography spatial types and functions"),
    (OWN, "1.0", "consumers of change streams, webhooks, topics, collections, key-value and blobs"),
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
        if matches!(name, STATEMENTS_EXTENSION | CRON) && !self.is_superuser() {
            return Err(err!(INSUFFICIENT_PRIVILEGE, "permission denied to create extension \"{name}\"")
                .hint("Must be superuser to create this extension."));
        }
        access::require_on_database(self, Privileges::CREATE)?;
        let script = script_of(name);
        if script.is_some() && options.text("schema").is_some_and(|schema| schema != "pg_catalog") {
            bail!(FEATURE_NOT_SUPPORTED, "extension \"{name}\" must be installed in schema \"pg_catalog\"");
        }
        let is_fixed = name == "plpgsql" || script.is_some();
        let schema = if is_fixed { PG_CATALOG } else { self.creation_schema(options.text("schema").as_deref())? };
        if schema == TEMP_SCHEMA {
            bail!(FEATURE_NOT_SUPPORTED, "an extension cannot be created in the temporary schema");
        }
        let (oid, owner, comment) = (self.new_oid()?, self.current_role(), Some(description.to_owned()));
        let mut extension = Extension {
            header: Header { oid, name: name.into(), schema, owner, comment, ..Header::default() },
            version: version.to_owned(),
            members: Vec::new(),
        };
        self.put(extension.clone())?;
        if name == STATEMENTS_EXTENSION {
            extension.members.push(self.create_function_view(schema, "pg_stat_statements", "true")?);
            extension.members.push(self.create_function_view(schema, "pg_stat_statements_info", "")?);
            self.put(extension)?;
        } else if let Some((schema, script)) = script {
            extension.members = self.run_script(schema, script)?;
            self.put(extension)?;
        }
        Ok(())
    }

    /// Returns the schema and all that is in it.
    fn run_script(&mut self, schema: &str, script: &[&str]) -> Result<Vec<Oid>> {
        let session = self.session;
        session.restricted(BOOTSTRAP_ROLE, || {
            for statement in parsing::parse(&format!("CREATE SCHEMA {schema}; {}", script.concat()))? {
                Ddl::new(session)?.run(&statement.node).map_err(crate::session::unlocated)?;
            }
            Ok(())
        })?;
        self.refresh()?;
        let schema = self.schema_named(schema)?;
        let contents = self.catalog.dependents(schema).filter(|object| object.schema == schema);
        Ok([schema].into_iter().chain(contents.map(|object| object.oid)).collect())
    }

    /// Without that table's rows, blobs would be collected that a restore could still need.
    pub fn require_no_blobs(&self, table: &Relation) -> Result<()> {
        let is_list = (self.catalog.schema_name(table.schema), &*table.name) == BLOB_CHUNKS;
        if is_list && table.storage.0 != 0 && self.transaction.latest()?.scan_all(table.storage).advance()? {
            return Err(err!(OBJECT_IN_USE, "cannot drop extension \"{OWN}\" while the database may need blobs")
                .hint("Delete them, and wait until they have left the restore window."));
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

    /// What an extension has made, and nothing for any other object.
    pub fn members_of_extension(&self, oid: Oid) -> Vec<Oid> {
        let Some(Object::Extension(extension)) = self.catalog.object(oid) else { return Vec::new() };
        extension.members.iter().copied().filter(|member| self.catalog.object(*member).is_some()).collect()
    }

    pub fn extension_of(&self, member: Oid) -> Option<Oid> {
        let mut installed = EXTENSIONS.iter().filter_map(|known| self.catalog.extension(known.0));
        installed.find(|extension| extension.members.contains(&member)).map(|extension| extension.oid)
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
