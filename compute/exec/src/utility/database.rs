//! Creates, alters and drops a tenant's databases, which the control service keeps.

use tarn_platform::control::{Change, Database, Setting};
use tarn_sql::ast::{self, VariableSetKind};
use tarn_types::{Error, Oid, Result};

use super::ddl::{Ddl, given};
use super::options::{self, Named};
use crate::access;

/// `CONNECTION LIMIT`, if it is given.
pub fn connection_limit(options: &Named, name: &str) -> Result<Option<Option<u32>>> {
    match options.integer(name)? {
        Some(limit) if limit < -1 => bail!(INVALID_PARAMETER_VALUE, "invalid connection limit: {limit}"),
        limit => Ok(limit.map(|limit| u32::try_from(limit).ok())),
    }
}

fn apply_options(ddl: &Ddl, database: &mut Database, options: &Named) -> Result<()> {
    if let Some(window) = options.text("restore_window") {
        database.restore_window_seconds = ddl.restore_window_seconds(&window)?;
    }
    database.allow_connections = options.flag("allow_connections")?.unwrap_or(database.allow_connections);
    database.is_template = options.flag("is_template")?.unwrap_or(database.is_template);
    database.connection_limit = connection_limit(options, "connection_limit")?.unwrap_or(database.connection_limit);
    options::check_tablespace(&options.text("tablespace").unwrap_or_default())
}

/// Every database is in UTF-8 and orders text by code point.
fn check_locale(options: &Named) -> Result<()> {
    let simplified = |name| options.text(name).map(|value| value.to_lowercase().replace(['-', '_'], ""));
    if let Some(encoding) =
        simplified("encoding").filter(|encoding| !matches!(encoding.as_str(), "utf8" | "unicode" | "6"))
    {
        return Err(Error::unsupported(format_args!("encoding \"{encoding}\"")));
    }
    for name in ["locale", "lc_collate", "lc_ctype", "builtin_locale", "icu_locale", "icu_rules", "locale_provider"] {
        if simplified(name)
            .is_some_and(|value| !matches!(value.as_str(), "c" | "posix" | "c.utf8" | "libc" | "builtin"))
        {
            return Err(Error::unsupported(format_args!("{name} \"{}\"", options.text(name).unwrap_or_default()))
                .hint("Every database has the locale C.UTF-8."));
        }
    }
    Ok(())
}

impl Ddl<'_> {
    pub fn database_named(&self, name: &str) -> Result<Database> {
        let database = self.session.tenant().database_named(name).cloned();
        database.ok_or_else(|| err!(INVALID_CATALOG_NAME, "database \"{name}\" does not exist"))
    }

    pub fn owned_database(&self, name: &str) -> Result<Database> {
        let database = self.database_named(name)?;
        if !access::has_privileges_of(self, self.current_role(), database.owner) {
            bail!(INSUFFICIENT_PRIVILEGE, "must be owner of database {name}");
        }
        Ok(database)
    }

    pub fn require_create_database(&self, action: &str) -> Result<()> {
        if !access::has_attribute(self, self.current_role(), |role| role.create_database) {
            bail!(INSUFFICIENT_PRIVILEGE, "permission denied to {action} database");
        }
        Ok(())
    }

    pub fn create_database(&mut self, statement: &ast::CreatedbStmt) -> Result<()> {
        self.refuse_transaction_block("CREATE DATABASE")?;
        let options = Named::new(&statement.options)?.allow_only(&[
            "owner",
            "template",
            "encoding",
            "strategy",
            "locale",
            "lc_collate",
            "lc_ctype",
            "builtin_locale",
            "icu_locale",
            "icu_rules",
            "locale_provider",
            "tablespace",
            "allow_connections",
            "connection_limit",
            "is_template",
            "restore_window",
        ])?;
        let owner = options.text("owner").map_or(Ok(self.current_role()), |name| access::role_named(self, &name))?;
        self.require_create_database("create")?;
        self.require_can_become(owner)?;
        check_locale(&options)?;
        let mut database = Database::new(&statement.dbname, owner);
        apply_options(self, &mut database, &options)?;
        match options.text("template").filter(|name| !matches!(name.as_str(), "template0" | "template1")) {
            Some(template) if self.database_named(&template).is_err() => {
                bail!(INVALID_CATALOG_NAME, "template database \"{template}\" does not exist")
            }
            Some(template) => self.create_branch(database, self.source(&template, None)?),
            None => self.session.create_database(database),
        }
    }

    fn require_unused(&self, database: &Database) -> Result<()> {
        match self.session.other_sessions_in(database.oid) {
            0 => Ok(()),
            count => Err(err!(OBJECT_IN_USE, "database \"{}\" is being accessed by other users", database.name)
                .detail(format_args!("Other sessions using the database: {count}."))),
        }
    }

    pub fn drop_database(&mut self, statement: &ast::DropdbStmt) -> Result<()> {
        self.refuse_transaction_block("DROP DATABASE")?;
        if let Err(missing) = self.database_named(&statement.dbname) {
            return self.skip_or_fail(statement.missing_ok, missing);
        }
        let database = self.owned_database(&statement.dbname)?;
        if database.is_template {
            bail!(WRONG_OBJECT_TYPE, "cannot drop a template database");
        }
        if database.name == self.session.database_name() {
            bail!(OBJECT_IN_USE, "cannot drop the currently open database");
        }
        if Named::new(&statement.options)?.get("force").is_some() {
            self.session.terminate_sessions_in(database.oid);
        }
        self.require_unused(&database)?;
        self.session.change_tenant(Change::DropDatabase { oid: database.oid })
    }

    pub fn alter_database(&mut self, statement: &ast::AlterDatabaseStmt) -> Result<()> {
        let known = ["allow_connections", "connection_limit", "is_template", "restore_window", "tablespace"];
        let mut database = self.owned_database(&statement.dbname)?;
        apply_options(self, &mut database, &Named::new(&statement.options)?.allow_only(&known)?)?;
        if !database.allow_connections && database.name == self.session.database_name() {
            bail!(INVALID_PARAMETER_VALUE, "cannot disallow connections for current database");
        }
        self.session.change_tenant(Change::AlterDatabase(database))
    }

    pub fn rename_database(&mut self, name: &str, new_name: &str) -> Result<()> {
        let database = self.owned_database(name)?;
        self.require_create_database("rename")?;
        if name == self.session.database_name() {
            bail!(FEATURE_NOT_SUPPORTED, "current database cannot be renamed");
        }
        self.require_unused(&database)?;
        self.session.change_tenant(Change::AlterDatabase(Database { name: new_name.to_owned(), ..database }))
    }

    pub fn alter_database_setting(&mut self, statement: &ast::AlterDatabaseSetStmt) -> Result<()> {
        let mut database = self.owned_database(&statement.dbname)?;
        self.change_setting(&mut database.settings, None, given(&statement.setstmt)?)?;
        self.session.change_tenant(Change::AlterDatabase(database))
    }

    pub fn change_setting(
        &self,
        settings: &mut Vec<Setting>,
        in_database: Option<Oid>,
        change: &ast::VariableSetStmt,
    ) -> Result<()> {
        if change.kind() == VariableSetKind::VarResetAll {
            settings.retain(|setting| setting.in_database != in_database);
            return Ok(());
        }
        let (name, value) = self.session.stored_setting(change)?;
        settings.retain(|setting| setting.in_database != in_database || setting.name != name);
        settings.extend(value.map(|value| Setting { in_database, name, value }));
        Ok(())
    }
}
