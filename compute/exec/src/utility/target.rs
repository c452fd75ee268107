//! Finds the object that a statement names, checks that the current role owns it, and locks it.

use std::sync::Arc;

use tarn_sql::ast::{self, NodeEnum, NodeExt, ObjectType};
use tarn_sql::bind::resolve_type;
use tarn_sql::catalog::*;
use tarn_sql::deparse;
use tarn_txn::LockMode;
use tarn_types::search::{Configuration, Dictionary};
use tarn_types::{Error, Oid, Result, Type, TypeCatalog, sqlstate};

use super::ddl::Ddl;
use super::tag;
use crate::{access, system};

/// Whether an error says no more than that a name stands for nothing.
pub fn is_missing(error: &Error) -> bool {
    use sqlstate::*;
    [UNDEFINED_TABLE, UNDEFINED_OBJECT, UNDEFINED_FUNCTION, INVALID_SCHEMA_NAME].contains(&error.state)
}

pub fn no_such_column(table: &Relation, name: &str) -> Error {
    err!(UNDEFINED_COLUMN, "column \"{name}\" of relation \"{}\" does not exist", table.name)
}

pub fn is_system_column(name: &str) -> bool {
    matches!(name, "ctid" | "tableoid" | "xmin" | "xmax" | "cmin" | "cmax")
}

/// The column that a statement is about to change.
pub fn column_of<'r>(table: &'r Relation, name: &str, verb: &str) -> Result<&'r Column> {
    match table.column_named(name) {
        Some(column) => Ok(column),
        None if is_system_column(name) => bail!(FEATURE_NOT_SUPPORTED, "cannot {verb} system column \"{name}\""),
        None => Err(no_such_column(table, name)),
    }
}

/// The plural of a relation's kind, for "This operation is not supported for …".
pub fn unsupported_for(relation: &Relation) -> String {
    let partitioned = if relation.partition_key.is_some() { "partitioned " } else { "" };
    format!("This operation is not supported for {partitioned}{}s.", relation.noun())
}

impl Ddl<'_> {
    /// Finds a relation or index, lets `check` refuse it, and locks the relation. Since the name may pass to another
    /// while this waits, it looks again until the answer holds.
    pub fn lock_class(
        &mut self,
        name: Name,
        mode: LockMode,
        check: &dyn Fn(&Self, Oid, &Object) -> Result<()>,
    ) -> Result<(Oid, Arc<Relation>)> {
        let mut locked = None;
        loop {
            if let Some(schema) = name.schema {
                lookup_schema(&self.cx, schema)?;
            }
            let oid = find_class(&self.cx, name)?.ok_or_else(|| no_such_relation(name))?;
            let holder = self.catalog.holder(oid).ok_or_else(|| no_such_relation(name))?;
            check(self, oid, holder)?;
            let holder = holder.oid;
            if locked.replace(oid) == Some(oid) {
                return Ok((oid, self.relation(holder)?));
            }
            self.lock(holder, mode)?;
        }
    }

    pub fn lock_owned_class(&mut self, name: Name, mode: LockMode) -> Result<(Oid, Arc<Relation>)> {
        self.lock_class(name, mode, &|ddl, _, holder| ddl.require_changeable(holder))
    }

    pub fn require_changeable(&self, object: &Object) -> Result<()> {
        access::require_owner(self, object)?;
        if object.as_relation().is_some_and(|relation| relation.kind == RelationKind::System) {
            bail!(INSUFFICIENT_PRIVILEGE, "permission denied: \"{}\" is a system catalog", object.name);
        }
        Ok(())
    }

    /// A relation that is not an index.
    pub fn lock_checked(
        &mut self,
        range: &ast::RangeVar,
        mode: LockMode,
        check: &dyn Fn(&Self, &Object) -> Result<()>,
    ) -> Result<Arc<Relation>> {
        let name = Name::from_range(&self.cx, range)?;
        let (oid, relation) = self.lock_class(name, mode, &|ddl, _, holder| check(ddl, holder))?;
        if oid != relation.oid {
            return Err(err!(WRONG_OBJECT_TYPE, "cannot open relation \"{}\"", name.name)
                .detail("This operation is not supported for indexes."));
        }
        Ok(relation)
    }

    pub fn lock_owned(&mut self, range: &ast::RangeVar, mode: LockMode) -> Result<Arc<Relation>> {
        self.lock_checked(range, mode, &Self::require_changeable)
    }

    /// The kind of a relation or index, as statements name it.
    pub fn class_kind(&self, oid: Oid) -> ObjectType {
        match self.catalog.find_relation(oid).map(|relation| relation.kind) {
            None => ObjectType::ObjectIndex,
            Some(RelationKind::Table | RelationKind::System) => ObjectType::ObjectTable,
            Some(RelationKind::View) => ObjectType::ObjectView,
            Some(RelationKind::MaterializedView) => ObjectType::ObjectMatview,
            Some(RelationKind::Sequence) => ObjectType::ObjectSequence,
            Some(RelationKind::CompositeType) => ObjectType::ObjectType,
        }
    }

    pub fn require_class_kind(&self, oid: Oid, name: &str, wanted: ObjectType) -> Result<()> {
        if self.class_kind(oid) == wanted {
            return Ok(());
        }
        let noun = match wanted {
            ObjectType::ObjectIndex => "an index".to_owned(),
            ObjectType::ObjectType => "a composite type".to_owned(),
            other => format!("a {}", tag::keyword(other).to_lowercase()),
        };
        bail!(WRONG_OBJECT_TYPE, "\"{name}\" is not {noun}")
    }

    /// The subject of an ALTER, or `None` if it may be missing and is. `ALTER TABLE` serves most kinds.
    pub fn lock_altered(
        &mut self,
        range: &ast::RangeVar,
        kind: ObjectType,
        mode: LockMode,
        missing_ok: bool,
    ) -> Result<Option<(Oid, Arc<Relation>)>> {
        let name = Name::from_range(&self.cx, range)?;
        let (oid, relation) = match self.lock_owned_class(name, mode) {
            Err(error) if missing_ok && is_missing(&error) => {
                return self.skip_or_fail(true, no_such_relation(Name::plain(name.name))).map(|()| None);
            }
            found => found?,
        };
        if kind != ObjectType::ObjectTable {
            self.require_class_kind(oid, name.name, kind)?;
        } else if relation.kind == RelationKind::CompositeType {
            return Err(
                err!(WRONG_OBJECT_TYPE, "\"{}\" is a composite type", name.name).hint("Use ALTER TYPE instead.")
            );
        }
        Ok(Some((oid, relation)))
    }

    pub fn type_named(&self, name: &[ast::Node]) -> Result<Oid> {
        let name = ast::TypeName { names: name.to_vec(), location: -1, ..ast::TypeName::default() };
        Ok(resolve_type(&self.cx, &name)?.oid)
    }

    pub fn type_name(&self, ty: Oid) -> String {
        deparse::type_name(&self.cx, Type::of(ty), false)
    }

    /// The object that defines a type, which must not be an array or a table's row type.
    pub fn type_definition(&self, ty: Oid) -> Result<&Object> {
        let name = self.type_name(ty);
        match self.catalog.holder(ty) {
            _ if self.type_info(ty)?.element != 0 => bail!(WRONG_OBJECT_TYPE, "cannot alter array type {name}"),
            Some(holder) if holder.securable() == Some(Securable::Type) => Ok(holder),
            Some(_) => Err(err!(WRONG_OBJECT_TYPE, "{name} is a table's row type").hint("Use ALTER TABLE instead.")),
            None => bail!(INSUFFICIENT_PRIVILEGE, "permission denied: {name} is a built-in type"),
        }
    }

    /// The oid of whatever DROP, COMMENT and the like name. Nothing is locked, and no privilege checked.
    pub fn find_target(&self, kind: ObjectType, node: &NodeEnum) -> Result<Address> {
        use ast::ObjectType::*;
        let (items, word) = match node {
            NodeEnum::List(list) => (list.items.as_slice(), ""),
            NodeEnum::String(name) => (&[][..], name.sval.as_str()),
            _ => (&[][..], ""),
        };
        Ok(Address::of(match (kind, node) {
            (ObjectSchema, _) => self.schema_named(word)?,
            (ObjectExtension, _) => match self.catalog.extension(word) {
                Some(extension) => extension.oid,
                None => bail!(UNDEFINED_OBJECT, "extension \"{word}\" does not exist"),
            },
            (ObjectTable | ObjectView | ObjectMatview | ObjectSequence | ObjectIndex, _) => {
                let name = Name::from_nodes(&self.cx, items)?;
                let oid = self.class_named(name)?;
                self.require_class_kind(oid, name.name, kind)?;
                oid
            }
            (ObjectType | ObjectDomain, _) => {
                let ty = match node {
                    NodeEnum::TypeName(name) => resolve_type(&self.cx, name)?.oid,
                    _ => self.type_named(items)?,
                };
                if kind == ObjectDomain && self.catalog.find_type(ty).is_none_or(|ty| ty.domain().is_none()) {
                    bail!(WRONG_OBJECT_TYPE, "\"{}\" is not a domain", self.type_name(ty));
                }
                let composite = self.catalog.relation_of_type(ty).filter(|of| of.kind == RelationKind::CompositeType);
                composite.map_or(ty, |relation| relation.oid)
            }
            (ObjectFunction | ObjectProcedure | ObjectRoutine | ObjectAggregate, NodeEnum::ObjectWithArgs(routine)) => {
                self.find_routine(kind, routine)?
            }
            (ObjectColumn | ObjectTrigger | ObjectPolicy | ObjectTabconstraint, _) => {
                let (part, table) = items
                    .split_last()
                    .filter(|split| !split.1.is_empty())
                    .ok_or_else(|| err!(SYNTAX_ERROR, "column name must be qualified"))?;
                let table = self.class_named(Name::from_nodes(&self.cx, table)?)?;
                let table = self
                    .catalog
                    .find_relation(table)
                    .ok_or_else(|| err!(WRONG_OBJECT_TYPE, "cannot name a part of an index"))?;
                return find_part(table, kind, part.text().unwrap_or_default());
            }
            (ObjectDomconstraint, _) => {
                let [domain, name] = items else { return Err(ast::malformed()) };
                let domain = self.find_target(ObjectDomain, domain.required()?)?.oid;
                self.domain_constraint(domain, name.text().unwrap_or_default())?
            }
            _ => return Err(absent(kind, node)),
        }))
    }

    pub fn class_named(&self, name: Name) -> Result<Oid> {
        name.schemas(&self.cx)?;
        find_class(&self.cx, name)?.ok_or_else(|| no_such_relation(name))
    }

    /// [`Self::find_target`] for a change, which locks the object that holds the target.
    pub fn lock_target(&mut self, kind: ObjectType, node: &NodeEnum, mode: LockMode) -> Result<Address> {
        let mut locked = None;
        loop {
            let target = self.find_target(kind, node)?;
            let Some(holder) = self.catalog.holder(target.oid) else {
                bail!(
                    INSUFFICIENT_PRIVILEGE,
                    "permission denied: a built-in {} cannot be changed",
                    tag::keyword(kind).to_lowercase()
                );
            };
            self.require_changeable(holder)?;
            if locked.replace(target) == Some(target) {
                return Ok(target);
            }
            self.lock(holder.oid, mode)?;
        }
    }
}

/// A relation's column, trigger, policy or constraint.
pub fn find_part(table: &Relation, kind: ObjectType, name: &str) -> Result<Address> {
    let (noun, found) = match kind {
        ObjectType::ObjectTrigger => ("trigger", table.triggers.iter().find(|t| t.name == name).map(|t| t.oid)),
        ObjectType::ObjectPolicy => ("policy", table.policies.iter().find(|p| p.name == name).map(|p| p.oid)),
        ObjectType::ObjectTabconstraint => ("constraint", table.constraint_named(name).map(|c| c.oid)),
        _ => {
            let column = table.column_named(name).ok_or_else(|| no_such_column(table, name))?;
            return Ok(Address::column(table.oid, column.attribute));
        }
    };
    found
        .map(Address::of)
        .ok_or_else(|| err!(UNDEFINED_OBJECT, "{noun} \"{name}\" for table \"{}\" does not exist", table.name))
}

/// The error for naming an object of a kind that users cannot create, and that therefore is built in or absent.
fn absent(kind: ObjectType, node: &NodeEnum) -> Error {
    use ast::ObjectType::*;
    let name = match node {
        NodeEnum::String(name) => Some(name.sval.as_str()),
        NodeEnum::List(parts) => ast::names(&parts.items).pop(),
        NodeEnum::ObjectWithArgs(signature) => ast::names(&signature.objname).pop(),
        _ => None,
    };
    let (name, noun) = (name.unwrap_or_default(), tag::keyword(kind).to_lowercase());
    let may_be_built_in = match kind {
        ObjectOperator => tarn_sql::builtin::registry().named(name).next().is_some(),
        ObjectCollation => system::COLLATIONS.iter().any(|known| known.1 == name),
        ObjectOpclass | ObjectOpfamily => system::is_operator_class_or_family(name),
        ObjectAccessMethod => {
            system::TABLE_METHODS.iter().any(|known| known.2 == name)
                || system::INDEX_METHODS.iter().any(|known| known.0.name() == name)
        }
        ObjectLanguage => matches!(name, "sql" | "plpgsql" | "internal"),
        ObjectTablespace => name.starts_with("pg_"),
        ObjectTsconfiguration => Configuration::named(name).is_some(),
        ObjectTsdictionary => Dictionary::named(name).is_some(),
        ObjectTsparser => name == "default",
        ObjectTstemplate => matches!(name, "simple" | "snowball"),
        ObjectRule => name == "_RETURN",
        ObjectCast | ObjectParameterAcl | ObjectLargeobject => true,
        _ => false,
    };
    match kind {
        _ if may_be_built_in => Error::unsupported(format_args!("changing a {noun}")),
        ObjectOperator => err!(UNDEFINED_FUNCTION, "{noun} {name} does not exist"),
        _ => err!(UNDEFINED_OBJECT, "{noun} \"{name}\" does not exist"),
    }
}
