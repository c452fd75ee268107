//! `CREATE TABLE … (LIKE other)`.

use std::sync::Arc;

use tarn_sql::ast;
use tarn_sql::catalog::*;
use tarn_txn::LockMode;
use tarn_types::{Oid, Result};

use super::ddl::{Ddl, given};
use super::partition::{translate, translate_constraint, translate_index};
use super::target::unsupported_for;
use crate::access;

/// The parser's bits for `INCLUDING …`.
const COMMENTS: u32 = 1;
const COMPRESSION: u32 = 1 << 1;
const CONSTRAINTS: u32 = 1 << 2;
const DEFAULTS: u32 = 1 << 3;
const GENERATED: u32 = 1 << 4;
const IDENTITY: u32 = 1 << 5;
const INDEXES: u32 = 1 << 6;
const STORAGE: u32 = 1 << 8;

pub struct Model {
    relation: Arc<Relation>,
    including: u32,
}

impl Model {
    fn includes(&self, option: u32) -> bool {
        self.including & option != 0
    }

    fn comment(&self, comment: &Option<String>) -> Option<String> {
        comment.clone().filter(|_| self.includes(COMMENTS))
    }
}

impl Ddl<'_> {
    pub fn copy_columns(&mut self, table: &mut Relation, like: &ast::TableLikeClause) -> Result<Model> {
        let readable =
            |ddl: &Self, object: &Object| access::require(ddl, object, Privileges::SELECT | Privileges::USAGE);
        let relation = self.lock_checked(given(&like.relation)?, LockMode::AccessShare, &readable)?;
        if relation.kind == RelationKind::Sequence {
            return Err(err!(WRONG_OBJECT_TYPE, "relation \"{}\" is invalid in LIKE clause", relation.name)
                .detail(unsupported_for(&relation)));
        }
        let model = Model { relation, including: like.options };
        for original in model.relation.live_columns() {
            let is_copied = |(hint, _): &&(String, String)| {
                hint == "storage" && model.includes(STORAGE) || hint == "compression" && model.includes(COMPRESSION)
            };
            table.columns.push(Column {
                collation: original.collation.clone(),
                comment: model.comment(&original.comment),
                options: original.options.iter().filter(is_copied).cloned().collect(),
                ..self.typed_column(table, &original.name, original.ty)?
            });
        }
        Ok(model)
    }

    /// Copies what can be added only once the table is in the catalog.
    pub fn copy_properties(&mut self, oid: Oid, model: &Model) -> Result<()> {
        let (from, mut table) = (&model.relation, self.open(oid)?);
        for original in from.live_columns() {
            let mut column = table.column_named(&original.name).ok_or_else(ast::malformed)?.clone();
            let wanted = if original.generated.is_some() { GENERATED } else { DEFAULTS };
            if let Some(default) = original.default.as_ref().filter(|_| model.includes(wanted)) {
                column.default = self.new_default(Some(translate(&default.expr, from, &table)))?;
                column.generated = original.generated;
            }
            if let Some(identity) = original.identity.filter(|_| model.includes(IDENTITY)) {
                let sequence = self.copy_sequence(&table, &column, identity.sequence)?;
                column.identity = Some(Identity { sequence, ..identity });
            }
            let position = column.position();
            table.columns[position] = column;
        }
        self.put(table)?;
        for original in &from.constraints {
            match &original.kind {
                ConstraintKind::Check(check) if model.includes(CONSTRAINTS) && check.attributes().contains(&0) => {
                    bail!(FEATURE_NOT_SUPPORTED, "cannot convert whole-row table reference")
                }
                ConstraintKind::Check(_) if model.includes(CONSTRAINTS) => {}
                ConstraintKind::NotNull(_) => {}
                _ => continue,
            }
            let table = self.relation(oid)?;
            let copy = translate_constraint(original, from, &table, self.new_oid()?);
            if !matches!(copy.kind, ConstraintKind::NotNull(column) if table.column(column).not_null) {
                let (comment, validated) = (model.comment(&original.comment), original.enforced);
                self.install_constraint(oid, Constraint { parent: None, comment, validated, ..copy }, true)?;
            }
        }
        for original in from.indexes.iter().filter(|_| model.includes(INDEXES)) {
            let index = translate_index(original, from, &*self.relation(oid)?);
            let index = Index { parent: None, comment: model.comment(&original.comment), ..index };
            self.install_index(oid, index, from.constraint_of_index(original.oid).map(Into::into), true)?;
        }
        Ok(())
    }
}
