//! `CREATE TABLE`. The table is made bare and then given each default and constraint as `ALTER TABLE` would.

use tarn_sql::ast::{self, ConstrType, NodeEnum, NodeExt, OnCommitAction};
use tarn_sql::catalog::*;
use tarn_txn::LockMode;
use tarn_types::{Error, Oid, Result};

use super::column::{self, Fill};
use super::ddl::{Ddl, given};
use super::options::{self, Owner};

impl Ddl<'_> {
    /// A table that is not in the catalog yet, or `None` if the name is taken and that is allowed.
    pub fn start_table(
        &mut self,
        range: &ast::RangeVar,
        kind: RelationKind,
        on_commit: OnCommitAction,
        if_not_exists: bool,
    ) -> Result<Option<Relation>> {
        let schema = self.relation_schema(range)?;
        if !self.claim_relation_name(schema, &range.relname, if_not_exists)? {
            return Ok(None);
        }
        let mut table = self.new_relation(&range.relname, schema, kind)?;
        table.unlogged = range.relpersistence == "u";
        table.on_commit = match on_commit {
            OnCommitAction::OncommitNoop | OnCommitAction::Undefined => OnCommit::PreserveRows,
            _ if schema != TEMP_SCHEMA => {
                bail!(INVALID_TABLE_DEFINITION, "ON COMMIT can only be used on temporary tables")
            }
            OnCommitAction::OncommitPreserveRows => OnCommit::PreserveRows,
            OnCommitAction::OncommitDeleteRows => OnCommit::DeleteRows,
            OnCommitAction::OncommitDrop => OnCommit::Drop,
        };
        Ok(Some(table))
    }

    pub fn create_table(&mut self, statement: &ast::CreateStmt) -> Result<()> {
        if statement.of_typename.is_some() {
            return Err(Error::unsupported("a typed table"));
        }
        if statement.partbound.is_none() && !statement.inh_relations.is_empty() {
            return Err(Error::unsupported("table inheritance"));
        }
        let (range, kind) = (given(&statement.relation)?, RelationKind::Table);
        let Some(mut table) = self.start_table(range, kind, statement.oncommit(), statement.if_not_exists)? else {
            return Ok(());
        };
        options::check_tablespace(&statement.tablespacename)?;
        table.method = self.table_method(&table, &statement.access_method, statement.partspec.is_some())?;
        options::set(&mut table.options, Owner::Table, &statement.options)?;
        let parent = nodes!(RangeVar, statement.inh_relations).next();
        let parent = parent.map(|parent| self.lock_owned(parent, LockMode::AccessExclusive)).transpose()?;
        if let Some(parent) = &parent {
            self.inherit_columns(&mut table, parent)?;
            table.method = parent.method.filter(|_| statement.access_method.is_empty()).or(table.method);
        }

        let (mut fills, mut constraints, mut models) = (Vec::new(), Vec::new(), Vec::new());
        let mut described = Vec::new();
        for element in &statement.table_elts {
            match element.required()? {
                NodeEnum::ColumnDef(definition) => {
                    let name = &definition.colname;
                    if definition.type_name.is_some() {
                        table.columns.push(self.new_column(&table, definition)?);
                    } else if described.contains(&name) {
                        bail!(DUPLICATE_COLUMN, "column \"{name}\" specified more than once");
                    }
                    described.push(name);
                    let column = table.column_named(name);
                    let attribute =
                        column.ok_or_else(|| err!(UNDEFINED_COLUMN, "column \"{name}\" does not exist"))?.attribute;
                    let clauses = column::clauses(&table.name, definition)?;
                    if let Some(Fill::Generated(_)) = clauses.fill {
                        table.column_mut(attribute).generated = Some(Generated::Stored);
                    }
                    fills.extend(clauses.fill.map(|fill| (attribute, fill)));
                    constraints.extend(clauses.constraints);
                }
                NodeEnum::Constraint(constraint) => constraints.push((**constraint).clone()),
                NodeEnum::TableLikeClause(like) => models.push(self.copy_columns(&mut table, like)?),
                _ => return Err(ast::malformed()),
            }
        }
        if statement.partspec.is_none() {
            table.storage = self.new_storage(&table);
            self.choose_clustering(&mut table)?;
        }

        let oid = table.oid;
        self.put(table)?;
        if let Some(written) = &statement.partspec {
            let key = self.partition_key(&*self.relation(oid)?, written)?;
            self.edit(oid, |table| table.partition_key = Some(key))?;
        }
        if let Some(parent) = &parent {
            self.make_partition(parent.oid, oid, given(&statement.partbound)?)?;
        }
        for (attribute, fill) in fills {
            if parent.is_some() && matches!(fill, Fill::Identity(_)) {
                return Err(Error::unsupported("an identity column on a partition"));
            }
            self.set_fill(oid, attribute, fill)?;
        }
        // A new table has no rows for `NOT VALID` to excuse.
        constraints.iter_mut().for_each(|constraint| constraint.skip_validation = false);
        let foreign_keys =
            constraints.extract_if(.., |constraint| constraint.contype() == ConstrType::ConstrForeign).collect();
        self.add_constraints(oid, constraints, true)?;
        models.into_iter().try_for_each(|model| self.copy_properties(oid, &model))?;
        self.add_constraints(oid, foreign_keys, true)
    }

    /// Adds constraints that were written together, each kind before those that may rely on it.
    pub fn add_constraints(&mut self, table: Oid, mut constraints: Vec<ast::Constraint>, recurse: bool) -> Result<()> {
        constraints.sort_by_key(|constraint| match constraint.contype() {
            ConstrType::ConstrCheck => 0,
            ConstrType::ConstrNotnull => 1,
            ConstrType::ConstrPrimary => 2,
            ConstrType::ConstrForeign => 4,
            _ => 3,
        });
        let mut distinct: Vec<ast::Constraint> = Vec::new();
        for constraint in constraints {
            match distinct.iter_mut().find(|earlier| repeats_key(earlier, &constraint)) {
                Some(earlier) if earlier.conname.is_empty() => earlier.conname = constraint.conname,
                Some(_) => {}
                None => distinct.push(constraint),
            }
        }
        distinct.iter().try_for_each(|constraint| self.add_constraint(table, constraint, recurse))
    }
}

/// A unique constraint that repeats a key of the same statement shares its index.
fn repeats_key(earlier: &ast::Constraint, later: &ast::Constraint) -> bool {
    let shape = |c: &ast::Constraint| (c.deferrable, c.initdeferred, c.nulls_not_distinct, c.indexname.is_empty());
    later.contype() == ConstrType::ConstrUnique
        && matches!(earlier.contype(), ConstrType::ConstrPrimary | ConstrType::ConstrUnique)
        && (&earlier.keys, &earlier.including, shape(earlier)) == (&later.keys, &later.including, shape(later))
}
