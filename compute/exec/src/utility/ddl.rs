//! The steps that every change to the catalog shares: locking, naming and writing an object.

use std::collections::BTreeSet;
use std::sync::Arc;

use tarn_format::StorageId;
use tarn_sql::Environment;
use tarn_sql::ast::{self, RoleSpecType};
use tarn_sql::catalog::*;
use tarn_txn::{LockMode, Wait};
use tarn_types::{Error, Oid, Result, TypeCatalog};

use crate::context::{self, Context};
use crate::session::{Session, Severity};
use crate::{access, modify, store};

/// A statement in progress. Its context always shows the changes made so far.
pub struct Ddl<'s> {
    pub cx: Context<'s>,
    /// The columns that this statement has added with one value, not NULL, for all rows.
    pub filled_columns: Vec<(Oid, Attribute)>,
}

impl<'s> std::ops::Deref for Ddl<'s> {
    type Target = Context<'s>;

    fn deref(&self) -> &Context<'s> {
        &self.cx
    }
}

/// A part of the syntax tree that the grammar always provides.
pub fn given<T>(part: &Option<T>) -> Result<&T> {
    part.as_ref().ok_or_else(ast::malformed)
}

pub fn name_taken(namespace: Namespace, name: &str) -> Error {
    match namespace {
        Namespace::Schema => err!(DUPLICATE_SCHEMA, "schema \"{name}\" already exists"),
        Namespace::Relation => err!(DUPLICATE_TABLE, "relation \"{name}\" already exists"),
        Namespace::Type => err!(DUPLICATE_OBJECT, "type \"{name}\" already exists"),
        Namespace::Constraint => err!(DUPLICATE_OBJECT, "constraint \"{name}\" already exists"),
        Namespace::DefaultGrants => err!(DUPLICATE_OBJECT, "these default privileges already exist"),
        Namespace::Extension => err!(DUPLICATE_OBJECT, "extension \"{name}\" already exists"),
        Namespace::Routine => err!(DUPLICATE_FUNCTION, "function \"{name}\" already exists with same argument types"),
    }
}

impl<'s> Ddl<'s> {
    pub fn new(session: &'s Session) -> Result<Self> {
        Ok(Self { filled_columns: Vec::new(), cx: Context::new(session)? })
    }

    pub fn refresh(&mut self) -> Result<()> {
        self.cx = Context::new(self.session)?;
        Ok(())
    }

    pub fn notice(&self, message: impl Into<String>) {
        self.session.notice(Severity::Notice, Error::new(tarn_types::sqlstate::SUCCESSFUL_COMPLETION, message));
    }

    pub fn warn(&self, warning: Error) {
        self.session.notice(Severity::Warning, warning);
    }

    /// Fails with the error, unless the statement said `IF EXISTS` or `IF NOT EXISTS`.
    pub fn skip_or_fail(&self, may_skip: bool, mut error: Error) -> Result<()> {
        if !may_skip {
            return Err(error);
        }
        error.message.push_str(", skipping");
        error.position = None;
        if error.message.contains("does not exist") {
            error.state = tarn_types::sqlstate::SUCCESSFUL_COMPLETION;
        }
        self.session.notice(Severity::Notice, error);
        Ok(())
    }

    pub fn refuse_transaction_block(&self, statement: &str) -> Result<()> {
        if self.session.in_transaction_block() {
            bail!(ACTIVE_SQL_TRANSACTION, "{statement} cannot run inside a transaction block");
        }
        Ok(())
    }

    pub fn current_role(&self) -> Oid {
        self.session.current_role()
    }

    pub fn is_superuser(&self) -> bool {
        access::is_superuser(self, self.current_role())
    }

    pub fn role_or_public(&self, role: &ast::RoleSpec) -> Result<Oid> {
        match role.roletype() {
            RoleSpecType::RolespecPublic => Ok(PUBLIC),
            RoleSpecType::RolespecSessionUser => Ok(self.session.session_role()),
            RoleSpecType::RolespecCstring => access::role_named(self, &role.rolename),
            _ => Ok(self.current_role()),
        }
    }

    pub fn role(&self, role: &ast::RoleSpec) -> Result<Oid> {
        let found = Some(self.role_or_public(role)?).filter(|role| *role != PUBLIC);
        found.ok_or_else(|| err!(UNDEFINED_OBJECT, "role \"public\" does not exist"))
    }

    pub fn new_oid(&self) -> Result<Oid> {
        Ok(self.transaction.allocate_oid()?)
    }

    pub fn new_storage(&self, relation: &Relation) -> StorageId {
        self.transaction.create_storage(relation.is_temporary())
    }

    pub fn retire(&self, storage: StorageId) {
        if storage.0 != 0 {
            self.transaction.retire_storage(storage);
        }
    }

    pub fn lock(&mut self, oid: Oid, mode: LockMode) -> Result<()> {
        self.transaction.lock_object(oid, mode, Wait::Block)?;
        self.refresh()
    }

    pub fn relation(&self, oid: Oid) -> Result<Arc<Relation>> {
        self.catalog.relation(oid).cloned()
    }

    pub fn lock_relation(&mut self, oid: Oid, mode: LockMode) -> Result<Arc<Relation>> {
        self.lock(oid, mode)?;
        self.relation(oid)
    }

    /// Locks the direct partitions of a table.
    pub fn lock_partitions(&mut self, table: Oid, mode: LockMode) -> Result<Vec<Oid>> {
        let mut partitions: Vec<Oid> = self.catalog.partitions(table).map(|partition| partition.oid).collect();
        for partition in &partitions {
            self.lock(*partition, mode)?;
        }
        partitions.retain(|partition| self.catalog.object(*partition).is_some());
        Ok(partitions)
    }

    /// Locks a table and its partitions at every depth, and lists them parents first.
    pub fn lock_family(&mut self, table: Oid, mode: LockMode) -> Result<Vec<Oid>> {
        context::check_stack()?;
        self.lock(table, mode)?;
        let mut family = vec![table];
        for partition in self.lock_partitions(table, mode)? {
            family.extend(self.lock_family(partition, mode)?);
        }
        Ok(family)
    }

    /// The newest definition of an object, which from now on no other transaction can change.
    pub fn open_object(&mut self, oid: Oid) -> Result<Object> {
        if oid != TEMP_SCHEMA {
            store::lock_definition(self, oid)?;
        }
        self.refresh()?;
        let object = self.catalog.object(oid).cloned();
        object.ok_or_else(|| err!(UNDEFINED_OBJECT, "object with OID {oid} was concurrently dropped"))
    }

    pub fn open(&mut self, relation: Oid) -> Result<Relation> {
        self.open_object(relation)?;
        Ok(Relation::clone(self.catalog.relation(relation)?))
    }

    pub fn edit<T>(&mut self, relation: Oid, change: impl FnOnce(&mut Relation) -> T) -> Result<T> {
        let mut relation = self.open(relation)?;
        let result = change(&mut relation);
        self.put(relation)?;
        Ok(result)
    }

    /// Writes a new object, or one that was opened. It takes its names, and keeps what it needs from being dropped.
    pub fn put(&mut self, object: impl Into<Object>) -> Result<()> {
        context::check()?;
        let mut object = object.into();
        let old = self.catalog.object(object.oid).cloned();
        let kept_names = old.as_ref().filter(|old| old.schema == object.schema).map(Object::names).unwrap_or_default();
        let names =
            object.names().into_iter().filter(|name| name.0 != Namespace::Constraint && !kept_names.contains(name));
        for (namespace, name, oid) in names {
            let schema = if namespace == Namespace::Extension { 0 } else { object.schema };
            self.claim_name(namespace, schema, &name)?;
            let is_taken = match namespace {
                Namespace::Routine | Namespace::Extension => false,
                Namespace::Type if name.starts_with('_') => {
                    self.catalog.named(namespace, schema, &name).next().is_some()
                }
                Namespace::Type => self.catalog.type_in(schema, &name).is_some(),
                _ => self.catalog.named(namespace, schema, &name).any(|other| other != oid),
            };
            if is_taken {
                return Err(name_taken(namespace, &name));
            }
        }
        let needs =
            |object: &Object| -> BTreeSet<Oid> { object.dependencies().iter().map(|found| found.on.oid).collect() };
        for needed in needs(&object).difference(&old.as_ref().map(needs).unwrap_or_default()) {
            if let Some(holder) = self.catalog.holder(*needed).filter(|holder| holder.oid != object.oid).cloned() {
                if store::is_temporary(&holder) && !store::is_temporary(&object) {
                    if old.is_some() || object.as_relation().is_some_and(|relation| relation.storage.0 != 0) {
                        let (noun, name) = (object.noun(), &object.name);
                        bail!(
                            FEATURE_NOT_SUPPORTED,
                            "permanent {noun} \"{name}\" cannot depend on temporary {} \"{}\"",
                            holder.noun(),
                            holder.name
                        );
                    }
                    object.header_mut().needs_temporary = true;
                }
                self.lock(holder.oid, LockMode::AccessShare)?;
                if self.catalog.holder(*needed).is_none() {
                    bail!(UNDEFINED_OBJECT, "{} \"{}\" was concurrently dropped", holder.noun(), holder.name);
                }
            }
        }
        let (before, after) = (old.as_ref().and_then(Object::as_relation), object.as_relation());
        modify::log_if_ended(&self.transaction, before, after.map(|after| &**after))?;
        store::change(self.session, object.oid, Some(object));
        self.refresh()
    }

    /// Removes an object that was opened, and on which nothing depends any longer.
    pub fn remove(&mut self, oid: Oid) -> Result<()> {
        if let Some(relation) = self.catalog.find_relation(oid) {
            modify::log_if_ended(&self.transaction, Some(relation), None)?;
            relation.storages().for_each(|storage| self.retire(storage));
        }
        store::change(self.session, oid, None);
        self.refresh()
    }

    /// Waits for whoever else is taking the name, so that looking it up afterwards settles whether it is free.
    pub fn claim_name(&mut self, namespace: Namespace, schema: Oid, name: &str) -> Result<()> {
        store::lock_name(self, namespace, schema, name)?;
        self.refresh()
    }

    /// Whether a new relation or index may have the name. If it may not, that is an error or a notice.
    pub fn claim_relation_name(&mut self, schema: Oid, name: &str, if_not_exists: bool) -> Result<bool> {
        let is_taken = |ddl: &Self| ddl.catalog.named(Namespace::Relation, schema, name).next().is_some();
        if !is_taken(self) {
            self.claim_name(Namespace::Relation, schema, name)?;
        }
        if is_taken(self) {
            self.skip_or_fail(if_not_exists, name_taken(Namespace::Relation, name))?;
        }
        Ok(!is_taken(self))
    }

    pub fn schema_named(&self, name: &str) -> Result<Oid> {
        let schema = self.catalog.schema_named(name).map(|schema| schema.oid);
        schema.ok_or_else(|| err!(INVALID_SCHEMA_NAME, "schema \"{name}\" does not exist"))
    }

    /// The schema for a new object, in which the current role may create.
    pub fn creation_schema(&mut self, written: Option<&str>) -> Result<Oid> {
        let schema = match written {
            Some("pg_temp") => TEMP_SCHEMA,
            Some(name) => self.schema_named(name)?,
            None => match self.search_path().explicit.first() {
                Some(schema) => *schema,
                None => bail!(INVALID_SCHEMA_NAME, "no schema has been selected to create in"),
            },
        };
        self.require_create(schema)?;
        if schema == TEMP_SCHEMA && self.catalog.object(schema).is_none() {
            let name = arcstr::format!("pg_temp_{}", self.session.pid());
            let header = Header { oid: schema, name, owner: BOOTSTRAP_ROLE, ..Header::default() };
            store::change(self.session, schema, Some(Schema { header }.into()));
            self.refresh()?;
        }
        Ok(schema)
    }

    pub fn require_create(&self, schema: Oid) -> Result<()> {
        match self.catalog.object(schema) {
            Some(object) if schema != TEMP_SCHEMA => access::require(self, object, Privileges::CREATE),
            _ => {
                self.session.refuse_if_restricted("create temporary objects")?;
                access::require_on_database(self, Privileges::TEMPORARY)
            }
        }
    }

    /// The schema for a new relation, which may be marked temporary or unlogged.
    pub fn relation_schema(&mut self, range: &ast::RangeVar) -> Result<Oid> {
        let name = Name::from_range(&self.cx, range)?;
        let is_temporary = range.relpersistence == "t";
        let schema = self.creation_schema(name.schema.or(is_temporary.then_some("pg_temp")));
        let schema = schema.map_err(|error| error.at(range.location))?;
        if is_temporary && schema != TEMP_SCHEMA {
            bail!(INVALID_TABLE_DEFINITION, "cannot create temporary relation in non-temporary schema");
        }
        if range.relpersistence == "u" && schema == TEMP_SCHEMA {
            bail!(INVALID_TABLE_DEFINITION, "only temporary relations may be created in temporary schemas");
        }
        if schema == PG_CATALOG {
            return Err(err!(INSUFFICIENT_PRIVILEGE, "permission denied to create \"pg_catalog.{}\"", name.name)
                .detail("System catalog modifications are currently disallowed."));
        }
        Ok(schema)
    }

    /// The header of a new object of the current role's.
    pub fn new_header(&self, name: &str, schema: Oid, kind: Securable) -> Result<Header> {
        let owner = self.current_role();
        let acl = self.initial_grants(owner, schema, kind);
        Ok(Header { oid: self.new_oid()?, name: name.into(), schema, owner, acl, ..Header::default() })
    }

    /// A relation with a row type, and as yet no columns or storage.
    pub fn new_relation(&self, name: &str, schema: Oid, kind: RelationKind) -> Result<Relation> {
        let securable = if kind == RelationKind::CompositeType { Securable::Type } else { Securable::Table };
        let header = self.new_header(name, schema, securable)?;
        Ok(Relation { header, kind, array_type: self.new_oid()?, row_type: self.new_oid()?, ..Relation::default() })
    }

    pub fn require_type_usage(&self, ty: Oid) -> Result<()> {
        let holder = self.catalog.holder(self.element_type(ty).unwrap_or(ty));
        match holder.filter(|holder| holder.securable() == Some(Securable::Type)) {
            Some(holder) => access::require(self, holder, Privileges::USAGE),
            None => Ok(()),
        }
    }

    /// Refuses to change a table under a statement that is still using it.
    pub fn require_idle(&self, table: &Relation, statement: &str) -> Result<()> {
        if self.session.state().deferred.has_pending(table.oid) {
            bail!(OBJECT_IN_USE, "cannot {statement} \"{}\" because it has pending trigger events", table.name);
        }
        let parent = |table: &&Relation| Some(&**self.catalog.find_relation(table.partition_of.as_ref()?.parent)?);
        let is_running =
            std::iter::successors(Some(table), parent).any(|table| self.session.state().is_in_use(table.oid));
        if is_running || self.session.has_open_cursor_on(table.oid) {
            let name = &table.name;
            bail!(
                OBJECT_IN_USE,
                "cannot {statement} \"{name}\" because it is being used by active queries in this session"
            );
        }
        Ok(())
    }
}
