//! Moves a table to new storage, either empty or with each row converted.

use std::sync::Arc;

use tarn_sql::catalog::*;
use tarn_types::{Oid, Result, Value};

use super::ddl::Ddl;
use crate::table;

impl Ddl<'_> {
    /// Empties a relation and its indexes. The old storage stays readable until the commit.
    pub fn renew_storage(&mut self, oid: Oid) -> Result<()> {
        let mut relation = self.open(oid)?;
        if relation.storage.0 == 0 {
            return Ok(());
        }
        let temporary = relation.is_temporary();
        let state = relation.view.iter_mut().map(|view| &mut view.state).filter(|state| state.0 != 0);
        let indexes = relation.indexes.iter_mut().map(|index| &mut index.storage);
        for storage in indexes.chain([&mut relation.storage]).chain(state) {
            self.retire(std::mem::replace(storage, self.transaction.create_storage(temporary)));
        }
        relation.columns.iter_mut().for_each(|column| column.missing = Value::Null);
        self.put(relation)
    }

    /// Copies the rows as `old` describes them into the table as the catalog now does, and builds its indexes.
    pub fn rewrite(&mut self, old: &Relation, convert: &dyn Fn(&Self, &mut Vec<Value>) -> Result<()>) -> Result<()> {
        if old.storage.0 == 0 {
            return Ok(());
        }
        if old.incremental_state().is_some() {
            bail!(FEATURE_NOT_SUPPORTED, "incremental view \"{}\" cannot be rewritten; create it anew", old.name);
        }
        self.renew_storage(old.oid)?;
        let new = self.relation(old.oid)?;
        self.scan(old, &mut |row| {
            let mut converted = row.clone();
            converted.resize(new.columns.len(), Value::Null);
            convert(self, &mut converted)?;
            table::put_row(self, &new, self.transaction.allocate_row_ids(new.storage, 1)?, &converted)
        })?;
        self.as_owner(&new, || new.indexes.iter().try_for_each(|index| table::build_index(self, &new, index)))
    }

    /// The stored columns whose values are of a type or contain it, and whether each is of just that type.
    pub fn columns_holding(&self, ty: Oid) -> Vec<(Arc<Relation>, Attribute, bool)> {
        let (mut types, mut found) = (vec![(ty, true)], Vec::new());
        while let Some((ty, is_direct)) = types.pop() {
            types.extend(tarn_types::TypeCatalog::array_type(&self.cx, ty).map(|array| (array, false)));
            for dependent in self.catalog.dependents(ty) {
                match dependent {
                    Object::Type(user) if user.domain().is_some_and(|domain| domain.base.oid == ty) => {
                        types.push((user.oid, is_direct))
                    }
                    Object::Relation(relation) => {
                        for column in relation.live_columns().filter(|column| column.ty.oid == ty) {
                            types.push((relation.row_type, false));
                            if matches!(relation.kind, RelationKind::Table | RelationKind::MaterializedView) {
                                found.push((Arc::clone(relation), column.attribute, is_direct));
                            }
                        }
                    }
                    _ => {}
                }
            }
        }
        found
    }

    /// An index key holds each field of a row value, so it changes when the row's type gains or loses one.
    pub fn reindex_row_values(&mut self, oid: Oid) -> Result<()> {
        let relation = self.relation(oid)?;
        let holders =
            self.columns_holding(relation.row_type).into_iter().map(|(table, attribute, _)| (table, attribute));
        for (table, attribute) in holders.chain([(Arc::clone(&relation), 0)]) {
            for index in table
                .indexes
                .iter()
                .filter(|index| index.keys.iter().any(|key| key.expr.attributes().contains(&attribute)))
            {
                self.lock(table.oid, tarn_txn::LockMode::AccessExclusive)?;
                self.rebuild_index(table.oid, index.oid)?;
            }
        }
        Ok(())
    }

    /// Rows of a relation that are stored as values in other tables cannot be converted.
    pub fn require_row_type_unused(&self, relation: &Relation) -> Result<()> {
        match self.columns_holding(relation.row_type).first() {
            Some((table, attribute, _)) => {
                let (name, user, column) = (&relation.name, &table.name, &table.column(*attribute).name);
                if relation.kind == RelationKind::CompositeType {
                    bail!(
                        FEATURE_NOT_SUPPORTED,
                        "cannot alter type \"{name}\" because column \"{user}.{column}\" uses it"
                    );
                }
                bail!(
                    FEATURE_NOT_SUPPORTED,
                    "cannot alter table \"{name}\" because column \"{user}.{column}\" uses its row type"
                )
            }
            None => Ok(()),
        }
    }
}
