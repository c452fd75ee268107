//! Resolves the definition of a foreign key.

use tarn_sql::ast;
use tarn_sql::bind::{Coercion, can_coerce};
use tarn_sql::catalog::*;
use tarn_sql::plan::Access;
use tarn_txn::LockMode;
use tarn_types::{Error, Oid, Result, TypeCatalog, oid};

use super::ddl::{Ddl, given};
use super::target::is_system_column;
use crate::access;

fn action(code: &str) -> KeyAction {
    match code {
        "r" => KeyAction::Restrict,
        "c" => KeyAction::Cascade,
        "n" => KeyAction::SetNull,
        "d" => KeyAction::SetDefault,
        _ => KeyAction::NoAction,
    }
}

fn attributes(table: &Relation, names: &[ast::Node]) -> Result<Vec<Attribute>> {
    let attribute = |name: &str| match table.column_named(name) {
        Some(column) => Ok(column.attribute),
        None if is_system_column(name) => bail!(FEATURE_NOT_SUPPORTED, "system columns cannot be used in foreign keys"),
        None => bail!(UNDEFINED_COLUMN, "column \"{name}\" referenced in foreign key constraint does not exist"),
    };
    ast::names(names).into_iter().map(attribute).collect()
}

/// The unique index that identifies the referenced row, and the referenced columns in the order written.
fn referenced_key(catalog: &Catalog, table: &Relation, names: &[ast::Node]) -> Result<(Oid, Vec<Attribute>)> {
    let (name, is_valid) = (&table.name, |index: &Index| catalog.is_index_valid(table, index.oid));
    if names.is_empty() {
        return match table.primary_key().filter(|(_, index)| is_valid(index)) {
            None => bail!(UNDEFINED_OBJECT, "there is no primary key for referenced table \"{name}\""),
            Some((_, index)) if index.deferrable => {
                bail!(
                    OBJECT_NOT_IN_PREREQUISITE_STATE,
                    "cannot use a deferrable primary key for referenced table \"{name}\""
                )
            }
            Some((_, index)) => Ok((index.oid, index.attributes().unwrap_or_default())),
        };
    }
    let columns = attributes(table, names)?;
    if (1..columns.len()).any(|position| columns[..position].contains(&columns[position])) {
        bail!(INVALID_FOREIGN_KEY, "foreign key referenced-columns list must not contain duplicates");
    }
    let covers =
        |keys: Vec<Attribute>| keys.len() == columns.len() && columns.iter().all(|column| keys.contains(column));
    let fits = |index: &&Index| index.unique && index.predicate.is_none() && index.attributes().is_some_and(covers);
    match table.indexes.iter().filter(fits).filter(|index| is_valid(index)).min_by_key(|index| index.deferrable) {
        Some(index) if index.deferrable => {
            bail!(
                OBJECT_NOT_IN_PREREQUISITE_STATE,
                "cannot use a deferrable unique constraint for referenced table \"{name}\""
            )
        }
        Some(index) => Ok((index.oid, columns)),
        None => bail!(
            INVALID_FOREIGN_KEY,
            "there is no unique constraint matching given keys for referenced table \"{name}\""
        ),
    }
}

fn persistence(table: &Relation) -> &'static str {
    match table.unlogged {
        _ if table.is_temporary() => "temporary",
        true => "unlogged",
        false => "permanent",
    }
}

impl Ddl<'_> {
    pub fn foreign_key(&mut self, table: &Relation, written: &ast::Constraint) -> Result<ForeignKey> {
        if written.fk_with_period || written.pk_with_period {
            return Err(Error::unsupported("a foreign key with PERIOD"));
        }
        let target = self.lock_checked(given(&written.pktable)?, LockMode::ShareRowExclusive, &|_, _| Ok(()))?;
        match target.kind {
            RelationKind::Table => {}
            RelationKind::System => {
                bail!(INSUFFICIENT_PRIVILEGE, "permission denied: \"{}\" is a system catalog", target.name)
            }
            _ => bail!(WRONG_OBJECT_TYPE, "referenced relation \"{}\" is not a table", target.name),
        }
        self.lock_family(target.oid, LockMode::ShareRowExclusive)?;
        self.refuse_retention_under(self.catalog.relation(target.oid)?, table)?;
        let own = persistence(table);
        if own != persistence(&target) && (own, persistence(&target)) != ("unlogged", "permanent") {
            bail!(INVALID_TABLE_DEFINITION, "constraints on {own} tables may reference only {own} tables");
        }
        let (columns, set_on_delete) =
            (attributes(table, &written.fk_attrs)?, attributes(table, &written.fk_del_set_cols)?);
        if let Some(stray) = set_on_delete.iter().find(|column| !columns.contains(column)) {
            let name = &table.column(*stray).name;
            bail!(
                INVALID_COLUMN_REFERENCE,
                "column \"{name}\" referenced in ON DELETE SET action must be part of foreign key"
            );
        }
        let (index, referenced) = referenced_key(&self.catalog, &target, &written.pk_attrs)?;
        let privilege = Privileges::REFERENCES;
        access::check(self, &Access { relation: target.oid, role: None, privilege, columns: referenced.clone() })?;
        if columns.len() != referenced.len() {
            bail!(INVALID_FOREIGN_KEY, "number of referencing and referenced columns for foreign key disagree");
        }
        let (on_update, on_delete) = (action(&written.fk_upd_action), action(&written.fk_del_action));
        let overwrites = |action| matches!(action, KeyAction::SetNull | KeyAction::SetDefault);
        for generated in columns.iter().filter_map(|column| table.column(*column).generated) {
            if overwrites(on_update) || on_update == KeyAction::Cascade || overwrites(on_delete) {
                bail!(SYNTAX_ERROR, "invalid action for foreign key constraint containing generated column");
            }
            if generated == Generated::Virtual {
                return Err(Error::unsupported("a foreign key on a virtual generated column"));
            }
        }
        let match_full = written.fk_matchtype == "f";
        let key = ForeignKey {
            columns,
            table: target.oid,
            referenced,
            index,
            match_full,
            on_update,
            on_delete,
            set_on_delete,
        };
        let name = match written.conname.as_str() {
            "" => self.constraint_name(table, &ast::names(&written.fk_attrs), "fkey"),
            name => name.into(),
        };
        self.check_key_types(table, &name, &key)?;
        Ok(key)
    }

    /// Each referencing column must be comparable in the referenced column's index.
    pub fn check_key_types(&self, table: &Relation, name: &str, key: &ForeignKey) -> Result<()> {
        const FAMILIES: [&[Oid]; 3] = [
            &[oid::INT2, oid::INT4, oid::INT8],
            &[oid::FLOAT4, oid::FLOAT8],
            &[oid::DATE, oid::TIMESTAMP, oid::TIMESTAMPTZ],
        ];
        let target = self.catalog.relation(key.table)?;
        for (own, other) in key.columns.iter().zip(&key.referenced) {
            let (own, other) = (table.column(*own), target.column(*other));
            let (from, to) = (self.base_oid(own.ty.oid), self.base_oid(other.ty.oid));
            let are_related = FAMILIES.iter().any(|family| family.contains(&from) && family.contains(&to));
            if !are_related
                && (self.element_type(to).is_some() && from != to
                    || !can_coerce(&self.cx, from, to, Coercion::Implicit))
            {
                return Err(err!(DATATYPE_MISMATCH, "foreign key constraint \"{name}\" cannot be implemented").detail(
                    format_args!(
                        "Key columns \"{}\" and \"{}\" are of incompatible types: {} and {}.",
                        own.name,
                        other.name,
                        self.type_name(own.ty.oid),
                        self.type_name(other.ty.oid)
                    ),
                ));
            }
        }
        Ok(())
    }
}
