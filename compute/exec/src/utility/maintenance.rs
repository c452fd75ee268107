//! `TRUNCATE`, `LOCK`, and the statements that tidy tables.
//!
//! Storage compacts itself, so `VACUUM` only expires old rows and packs search indexes, and rows have
//! no physical order for `CLUSTER` to set.

use std::sync::Arc;

use tarn_sql::ast::{self, DropBehavior, ReindexObjectType};
use tarn_sql::catalog::*;
use tarn_txn::{LockMode, Wait};
use tarn_types::{Oid, Result};

use super::ddl::{Ddl, given};
use super::options::Named;
use super::target::{no_such_column, unsupported_for};
use crate::context::check_now;
use crate::search::{self, Merging};
use crate::session::Session;
use crate::{access, expiry, modify, statistics};

const VACUUM_OPTIONS: [&str; 14] = [
    "verbose",
    "skip_locked",
    "buffer_usage_limit",
    "analyze",
    "freeze",
    "full",
    "disable_page_skipping",
    "index_cleanup",
    "process_main",
    "process_toast",
    "truncate",
    "parallel",
    "skip_database_stats",
    "only_database_stats",
];

fn temporary_objects(ddl: &Ddl) -> Vec<Object> {
    ddl.catalog.dependents(TEMP_SCHEMA).filter(|object| object.schema == TEMP_SCHEMA).cloned().collect()
}

pub fn drop_temporary_objects(session: &Session) -> Result<()> {
    let mut ddl = Ddl::new(session)?;
    ddl.drop_quietly(&temporary_objects(&ddl).iter().map(|object| Address::of(object.oid)).collect::<Vec<_>>())
}

/// `ON COMMIT DELETE ROWS` and `ON COMMIT DROP`.
pub fn run_commit_actions(session: &Session) -> Result<()> {
    let mut ddl = Ddl::new(session)?;
    let objects = temporary_objects(&ddl);
    let with = |action| objects.iter().filter_map(Object::as_relation).filter(move |table| table.on_commit == action);
    for table in with(OnCommit::DeleteRows).filter(|table| table.storage.0 != 0) {
        if let Some((child, ..)) =
            ddl.catalog.foreign_keys_to(table.oid).find(|(child, ..)| child.on_commit != table.on_commit)
        {
            return Err(err!(FEATURE_NOT_SUPPORTED, "unsupported ON COMMIT and foreign key combination").detail(
                format_args!(
                    "Table \"{}\" references \"{}\", but their ON COMMIT settings differ.",
                    child.name, table.name
                ),
            ));
        }
        if ddl.transaction.latest()?.scan_all(table.storage).advance()? {
            ddl.renew_storage(table.oid)?;
        }
    }
    ddl.drop_quietly(&with(OnCommit::Drop).map(|table| Address::of(table.oid)).collect::<Vec<_>>())
}

impl Ddl<'_> {
    fn require_truncatable(&self, object: &Object) -> Result<()> {
        match object.as_relation().map(|relation| relation.kind) {
            Some(RelationKind::Table) => access::require(self, object, Privileges::TRUNCATE),
            Some(RelationKind::System) => self.require_changeable(object),
            _ => bail!(WRONG_OBJECT_TYPE, "\"{}\" is not a table", object.name),
        }
    }

    pub fn truncate(&mut self, statement: &ast::TruncateStmt) -> Result<()> {
        let mut tables = indexmap::IndexSet::new();
        for range in nodes!(RangeVar, statement.relations) {
            let table = self.lock_checked(range, LockMode::AccessExclusive, &Self::require_truncatable)?;
            if !range.inh && table.partition_key.is_some() {
                bail!(WRONG_OBJECT_TYPE, "cannot truncate only a partitioned table");
            }
            tables.extend(self.lock_family(table.oid, LockMode::AccessExclusive)?);
        }
        let mut visited = 0;
        while let Some(&oid) = tables.get_index(visited) {
            visited += 1;
            let table = self.relation(oid)?;
            self.require_idle(&table, "TRUNCATE")?;
            for child in self.referring_tables(&table) {
                if tables.contains(&child.oid) {
                    continue;
                }
                if statement.behavior() != DropBehavior::DropCascade {
                    return Err(err!(
                        FEATURE_NOT_SUPPORTED,
                        "cannot truncate a table referenced in a foreign key constraint"
                    )
                    .detail(format_args!("Table \"{}\" references \"{}\".", child.name, table.name))
                    .hint(format_args!(
                        "Truncate table \"{}\" at the same time, or use TRUNCATE ... CASCADE.",
                        child.name
                    )));
                }
                self.require_truncatable(&Object::Relation(Arc::clone(&child)))?;
                self.notice(format!("truncate cascades to table \"{}\"", child.name));
                tables.extend(self.lock_family(child.oid, LockMode::AccessExclusive)?);
            }
        }
        let fire = |ddl: &mut Self, moment| {
            tables.iter().try_for_each(|oid| modify::fire_truncate_triggers(ddl, &ddl.relation(*oid)?, moment))?;
            ddl.refresh()
        };
        fire(self, TriggerMoment::Before)?;
        for oid in &tables {
            modify::log_truncation(self, &self.relation(*oid)?, |table| tables.contains(&table))?;
            self.renew_storage(*oid)?;
            self.rebuild_views_of(*oid)?;
            for sequence in self.owned_sequences(*oid).into_iter().filter(|_| statement.restart_seqs) {
                access::require_owner(self, &Object::Relation(self.relation(sequence)?))?;
                self.restart_sequence(sequence)?;
            }
        }
        fire(self, TriggerMoment::After)
    }

    /// The tables with a foreign key to this one, or to a table that it is a partition of.
    fn referring_tables(&self, table: &Arc<Relation>) -> Vec<Arc<Relation>> {
        let parent = |table: &&Arc<Relation>| self.catalog.find_relation(table.partition_of.as_ref()?.parent);
        let keys = std::iter::successors(Some(table), parent).flat_map(|table| self.catalog.foreign_keys_to(table.oid));
        keys.map(|(child, ..)| Arc::clone(child)).collect()
    }

    pub fn lock_tables(&mut self, statement: &ast::LockStmt) -> Result<()> {
        if !self.session.in_transaction_block() {
            bail!(NO_ACTIVE_SQL_TRANSACTION, "LOCK TABLE can only be used in transaction blocks");
        }
        let mode = *LockMode::ALL.get((statement.mode - 1) as usize).ok_or_else(ast::malformed)?;
        let wait = if statement.nowait { Wait::Never } else { Wait::Block };
        let mut needed = Privileges::MAINTAIN | Privileges::UPDATE | Privileges::DELETE | Privileges::TRUNCATE;
        for (weakest, privilege) in
            [(LockMode::AccessShare, Privileges::SELECT), (LockMode::RowExclusive, Privileges::INSERT)]
        {
            needed = if mode <= weakest { needed | privilege } else { needed };
        }
        for range in nodes!(RangeVar, statement.relations) {
            let mut locked = None;
            // The name may pass to another table while this waits.
            loop {
                let relation = Arc::clone(lookup_relation(&self.cx, range)?);
                if !matches!(relation.kind, RelationKind::Table | RelationKind::View | RelationKind::System) {
                    return Err(err!(WRONG_OBJECT_TYPE, "cannot lock relation \"{}\"", relation.name)
                        .detail(unsupported_for(&relation)));
                }
                if locked.replace(relation.oid) == Some(relation.oid) {
                    break;
                }
                access::require(self, &Object::Relation(Arc::clone(&relation)), needed)?;
                self.lock_with_contents(relation.oid, mode, wait, range.inh, needed)?;
            }
        }
        Ok(())
    }

    /// Locks a table with its partitions, or a view with the relations that it reads, on which its owner must have one
    /// of the `needed` privileges.
    fn lock_with_contents(
        &mut self,
        first: Oid,
        mode: LockMode,
        wait: Wait,
        recurse: bool,
        needed: Privileges,
    ) -> Result<()> {
        let mut relations = indexmap::IndexSet::from([first]);
        let mut visited = 0;
        while let Some(&oid) = relations.get_index(visited) {
            visited += 1;
            if !self.transaction.lock_object(oid, mode, wait)? {
                bail!(LOCK_NOT_AVAILABLE, "could not obtain lock on relation \"{}\"", self.relation(oid)?.name);
            }
            self.refresh()?;
            if let Some(view) = self
                .catalog
                .object(oid)
                .filter(|object| object.as_relation().is_some_and(|r| r.kind == RelationKind::View))
            {
                let read = view.dependencies().into_iter().filter_map(|found| self.catalog.find_relation(found.on.oid));
                let is_invoker = view.as_relation().is_some_and(|view| view.flag("security_invoker"));
                let role = if is_invoker { self.current_role() } else { view.owner };
                for read in read.filter(|read| matches!(read.kind, RelationKind::Table | RelationKind::View)) {
                    if !access::held(self, role, read, Securable::Table).privileges.intersects(needed) {
                        return Err(access::denied(read.noun(), &read.name));
                    }
                    relations.insert(read.oid);
                }
            } else if recurse {
                relations.extend(self.catalog.partitions(oid).map(|partition| partition.oid));
            }
        }
        Ok(())
    }

    fn may_maintain(&self, table: &Relation) -> bool {
        let role = self.current_role();
        access::has_privileges_of(self, role, access::DATABASE_OWNER)
            || access::held(self, role, table, Securable::Table).privileges.contains(Privileges::MAINTAIN)
    }

    fn maintainable_tables(&self, schema: Option<Oid>) -> Vec<Oid> {
        let tables = self
            .catalog
            .relations()
            .filter(|table| matches!(table.kind, RelationKind::Table | RelationKind::MaterializedView));
        tables
            .filter(|table| schema.is_none_or(|schema| table.schema == schema) && self.may_maintain(table))
            .map(|table| table.oid)
            .collect()
    }

    pub fn vacuum(&mut self, statement: &ast::VacuumStmt) -> Result<()> {
        let known = if statement.is_vacuumcmd { &VACUUM_OPTIONS[..] } else { &VACUUM_OPTIONS[..3] };
        let options = Named::new(&statement.options)?.allow_only(known)?;
        let analyzes = !statement.is_vacuumcmd || options.flag("analyze")? == Some(true);
        if statement.is_vacuumcmd {
            self.refuse_transaction_block("VACUUM")?;
        }
        let mut tables = if statement.rels.is_empty() { self.maintainable_tables(None) } else { Vec::new() };
        for named in nodes!(VacuumRelation, statement.rels) {
            let oid = self.class_named(Name::from_range(&self.cx, given(&named.relation)?)?)?;
            let table =
                self.catalog.find_relation(oid).filter(|table| table.storage.0 != 0 || table.partition_key.is_some());
            let Some(table) = table.filter(|table| table.sequence.is_none() && self.may_maintain(table)) else {
                self.warn(err!(
                    WARNING,
                    "skipping \"{}\", which cannot be vacuumed or analyzed",
                    given(&named.relation)?.relname
                ));
                continue;
            };
            if !analyzes && !named.va_cols.is_empty() {
                bail!(FEATURE_NOT_SUPPORTED, "ANALYZE option must be specified when a column list is provided");
            }
            if let Some(missing) =
                ast::names(&named.va_cols).into_iter().find(|name| table.column_named(name).is_none())
            {
                return Err(no_such_column(table, missing));
            }
            tables.extend(self.members(oid, true)?);
        }
        if statement.is_vacuumcmd {
            let mut expiring = expiry::tables_with_retention(&self.catalog);
            expiring.retain(|table| tables.contains(table));
            self.session.expire(&expiring)?;
            for table in tables.iter().filter_map(|oid| self.catalog.find_relation(*oid)) {
                if table.indexes.iter().any(|index| index.is_for_search(&self.cx)) && !self.session.is_read_only() {
                    self.as_owner(table, || search::pack_table(self, table, Merging::Thorough, &check_now))?;
                }
            }
        }
        for oid in tables.into_iter().filter(|_| analyzes) {
            self.lock(oid, LockMode::AccessShare)?;
            if let Some(table) = self.catalog.find_relation(oid).filter(|table| table.storage.0 != 0) {
                statistics::analyze(self, table)?;
                self.session.state().catalog.system_rows.clear();
            }
        }
        Ok(())
    }

    fn require_maintainable(&self, object: &Object) -> Result<()> {
        access::require(self, object, Privileges::MAINTAIN)
    }

    pub fn reindex(&mut self, statement: &ast::ReindexStmt) -> Result<()> {
        let options = Named::new(&statement.params)?.allow_only(&["verbose", "concurrently", "tablespace"])?;
        super::options::check_tablespace(&options.text("tablespace").unwrap_or_default())?;
        let concurrently = options.flag("concurrently")? == Some(true);
        let mode = if concurrently { LockMode::ShareUpdateExclusive } else { LockMode::AccessExclusive };
        if concurrently {
            self.refuse_transaction_block("REINDEX CONCURRENTLY")?;
        }
        let tables = match (statement.kind(), &statement.relation) {
            (kind, Some(range)) => {
                let name = Name::from_range(&self.cx, range)?;
                let (oid, table) = self.lock_class(name, mode, &|ddl, _, holder| ddl.require_maintainable(holder))?;
                if kind == ReindexObjectType::ReindexObjectIndex {
                    self.require_class_kind(oid, name.name, ast::ObjectType::ObjectIndex)?;
                    return self.reindex_with_partitions(table.oid, oid, mode);
                }
                if oid != table.oid
                    || !matches!(
                        table.kind,
                        RelationKind::Table | RelationKind::MaterializedView | RelationKind::System
                    )
                {
                    bail!(WRONG_OBJECT_TYPE, "\"{}\" is not a table or materialized view", name.name);
                }
                self.members(oid, true)?
            }
            (ReindexObjectType::ReindexObjectSchema, _) => {
                self.refuse_transaction_block("REINDEX SCHEMA")?;
                let schema = self.schema_named(&statement.name)?;
                if !access::has_privileges_of(self, self.current_role(), access::MAINTAIN) {
                    self.catalog.object(schema).map_or(Ok(()), |schema| access::require_owner(self, schema))?;
                }
                self.maintainable_tables(Some(schema))
            }
            (kind, _) => {
                self.refuse_transaction_block("REINDEX DATABASE")?;
                if !statement.name.is_empty() && statement.name != self.session.database_name() {
                    bail!(FEATURE_NOT_SUPPORTED, "can only reindex the currently open database");
                }
                self.maintainable_tables((kind == ReindexObjectType::ReindexObjectSystem).then_some(PG_CATALOG))
            }
        };
        tables.into_iter().try_for_each(|oid| self.reindex_table(oid, None, mode))
    }

    /// One index or all. Under a mode that lets others use the table, they are built concurrently.
    fn reindex_table(&mut self, oid: Oid, only: Option<Oid>, mode: LockMode) -> Result<()> {
        let table = self.lock_relation(oid, mode)?;
        // An exclusion constraint is checked against the newest rows, which must hold still.
        let is_exclusive = table.indexes.iter().any(|index| !index.exclusions.is_empty());
        if mode != LockMode::AccessExclusive && table.storage.0 != 0 && !is_exclusive {
            return self.reindex_concurrently(oid, only);
        }
        for index in
            table.indexes.iter().filter(|index| index.storage.0 != 0 && only.is_none_or(|only| only == index.oid))
        {
            self.lock(oid, LockMode::AccessExclusive)?;
            self.rebuild_index(oid, index.oid)?;
        }
        Ok(())
    }

    fn reindex_with_partitions(&mut self, table: Oid, index: Oid, mode: LockMode) -> Result<()> {
        self.reindex_table(table, Some(index), mode)?;
        for partition in self.lock_partitions(table, mode)? {
            for child in self.relation(partition)?.indexes.iter().filter(|child| child.parent == Some(index)) {
                self.reindex_with_partitions(partition, child.oid, mode)?;
            }
        }
        Ok(())
    }

    pub fn cluster(&mut self, statement: &ast::ClusterStmt) -> Result<()> {
        let Some(range) = &statement.relation else { return self.refuse_transaction_block("CLUSTER") };
        let table = self.lock_checked(range, LockMode::AccessExclusive, &Self::require_maintainable)?;
        match statement.indexname.as_str() {
            "" if table.indexes.iter().any(|index| index.clustered) => Ok(()),
            "" => bail!(UNDEFINED_OBJECT, "there is no previously clustered index for table \"{}\"", table.name),
            name if table.partition_key.is_some() => self.own_index(&table, name).map(drop),
            name => self.mark_clustered(&table, Some(name)),
        }
    }
}
