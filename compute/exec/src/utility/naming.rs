//! Chooses names for indexes, constraints and sequences as PostgreSQL does, since migrations go on to use them.

use arcstr::ArcStr;
use tarn_sql::catalog::{Namespace, Relation};
use tarn_types::{MAX_NAME_BYTES, Oid};

use super::ddl::Ddl;

/// `table_columns_label`, made to fit by shortening whichever of the first two is longer.
fn compose(table: &str, columns: &str, label: &str) -> String {
    let room = MAX_NAME_BYTES - label.len() - 1 - usize::from(!columns.is_empty());
    let columns_bytes = columns.len().min(room.saturating_sub(table.len()).max(room / 2));
    let table = &table[..table.floor_char_boundary(room - columns_bytes)];
    match &columns[..columns.floor_char_boundary(columns_bytes)] {
        "" => format!("{table}_{label}"),
        columns => format!("{table}_{columns}_{label}"),
    }
}

/// The first such name that is free, numbering the label if need be.
pub fn choose(table: &str, columns: &[impl AsRef<str>], label: &str, is_taken: impl Fn(&str) -> bool) -> ArcStr {
    let columns = columns.iter().map(AsRef::as_ref).collect::<Vec<_>>().join("_");
    let mut name = compose(table, &columns, label);
    let mut number = 0;
    while is_taken(&name) {
        number += 1;
        name = compose(table, &columns, &format!("{label}{number}"));
    }
    name.into()
}

impl Ddl<'_> {
    fn has_relation(&self, schema: Oid, name: &str) -> bool {
        self.catalog.named(Namespace::Relation, schema, name).next().is_some()
    }

    /// A generated constraint's name avoids all others in the schema.
    pub fn has_constraint(&self, schema: Oid, name: &str) -> bool {
        self.catalog.named(Namespace::Constraint, schema, name).next().is_some()
    }

    pub fn relation_name(&self, table: &Relation, columns: &[impl AsRef<str>], label: &str) -> ArcStr {
        let is_constraint = matches!(label, "pkey" | "key" | "excl");
        choose(&table.name, columns, label, |name| {
            self.has_relation(table.schema, name) || is_constraint && self.has_constraint(table.schema, name)
        })
    }

    pub fn constraint_name(&self, table: &Relation, columns: &[impl AsRef<str>], label: &str) -> ArcStr {
        choose(&table.name, columns, label, |name| {
            table.constraint_named(name).is_some() || self.has_constraint(table.schema, name)
        })
    }
}
