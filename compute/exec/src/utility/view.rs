//! Relations that are defined by a query: views, materialized views and `CREATE TABLE AS`.

use std::rc::Rc;

use tarn_format::StorageId;
use tarn_sql::ast::{self, NodeEnum, NodeExt, ObjectType, ViewCheckOption};
use tarn_sql::bind::{Binder, column_collation, derive_collation, type_collation};
use tarn_sql::catalog::*;
use tarn_sql::expr::Expr;
use tarn_sql::plan::Plan;
use tarn_sql::query::{Body, Command, Output, Query, Select, Stored};
use tarn_sql::walk::{Item, Walk};
use tarn_txn::LockMode;
use tarn_types::{Oid, Result, Type, Value};

use super::ddl::{Ddl, given};
use super::options::{self, Owner};
use crate::context::Context;
use crate::execution::Execution;
use crate::incremental::{self, Definition, INCREMENTAL};
use crate::modify::Loader;
use crate::{access, prepare};

/// `WITH CHECK OPTION` means something only for a view that passes changes on to one relation.
pub fn check_view_options(catalog: &Catalog, relation: &Relation) -> Result<()> {
    if relation.incremental_state().is_some() && !relation.flag(INCREMENTAL) {
        bail!(FEATURE_NOT_SUPPORTED, "a materialized view cannot stop being incremental; create it anew");
    }
    let Some(view) = relation.view.as_ref().filter(|_| relation.option("check_option").is_some()) else {
        return Ok(());
    };
    let has_column = view
        .query
        .tree
        .select()
        .is_some_and(|select| select.targets.iter().any(|target| matches!(target.expr, Expr::Column(..))));
    if catalog.update_obstacle(&view.query.tree).is_some() || !has_column {
        bail!(FEATURE_NOT_SUPPORTED, "WITH CHECK OPTION is supported only on automatically updatable views");
    }
    Ok(())
}

impl Ddl<'_> {
    /// Binds a query that is to be kept, and says whether it reads anything temporary.
    fn bind_view(&mut self, node: &NodeEnum, noun: &str) -> Result<(Stored<Query>, bool)> {
        if matches!(node, NodeEnum::SelectStmt(select) if select.into_clause.is_some()) {
            bail!(FEATURE_NOT_SUPPORTED, "{noun} must not contain SELECT INTO");
        }
        loop {
            let (mut query, version) = (Binder::new(&self.cx).statement(node)?.query, self.catalog.version());
            if query.tree.with.iter().any(|cte| matches!(cte.query.body, Body::Modify(_))) {
                bail!(FEATURE_NOT_SUPPORTED, "{noun} must not contain data-modifying statements in WITH");
            }
            let mut read = Vec::new();
            query.tree.walk(&mut |item| {
                if let Item::Source(source) = item {
                    read.extend(source.relation());
                }
            });
            read.iter().try_for_each(|oid| self.lock(*oid, LockMode::AccessShare))?;
            if self.catalog.version() == version {
                return Ok((query, read.iter().any(|oid| self.relation(*oid).is_ok_and(|read| read.is_temporary()))));
            }
        }
    }

    fn add_query_columns(
        &self,
        relation: &mut Relation,
        outputs: &[Output],
        select: Option<&Select>,
        aliases: &[ast::Node],
    ) -> Result<()> {
        if aliases.len() > outputs.len() {
            bail!(SYNTAX_ERROR, "too many column names were specified");
        }
        let mut inputs = Vec::new();
        for item in select.iter().flat_map(|select| &select.from) {
            item.each_source(&mut |source| inputs.extend(&source.columns));
        }
        let origin = |expr: &Expr| inputs.iter().find(|input| input.expr() == *expr)?.origin;
        for (position, output) in outputs.iter().enumerate() {
            let name = aliases.get(position).and_then(NodeExt::text).unwrap_or(&output.name);
            let collation = match select.and_then(|select| select.targets.get(position)) {
                Some(target) if output.origin.is_none() => derive_collation(&self.cx, &target.expr, &origin),
                _ => output.origin.and_then(|origin| column_collation(&self.cx, origin)),
            };
            let collation =
                collation.filter(|name| type_collation(&self.cx, output.ty).is_some_and(|own| own != *name));
            relation.columns.push(Column { collation, ..self.typed_column(relation, name, output.ty)? });
        }
        Ok(())
    }

    pub fn create_view(&mut self, statement: &ast::ViewStmt) -> Result<()> {
        let mut range = given(&statement.view)?.clone();
        let (query, reads_temporary) = self.bind_view(statement.query.required()?, "views")?;
        if range.relpersistence == "u" {
            bail!(SYNTAX_ERROR, "views cannot be unlogged because they do not have storage");
        }
        if reads_temporary && range.relpersistence != "t" {
            self.notice(format!("view \"{}\" will be a temporary view", range.relname));
            "t".clone_into(&mut range.relpersistence);
        }
        let schema = self.relation_schema(&range)?;
        let mut view = self.new_relation(&range.relname, schema, RelationKind::View)?;
        self.add_query_columns(&mut view, &query.tree.columns, query.tree.select(), &statement.aliases)?;
        options::set(&mut view.options, Owner::View, &statement.options)?;
        match statement.with_check_option() {
            ViewCheckOption::LocalCheckOption => {
                options::assign(&mut view.options, "check_option", Some("local".into()))
            }
            ViewCheckOption::CascadedCheckOption => {
                options::assign(&mut view.options, "check_option", Some("cascaded".into()))
            }
            _ => {}
        }
        view.view = Some(View { rule_oid: self.new_oid()?, query, populated: true, state: StorageId(0) });
        check_view_options(&self.catalog, &view)?;
        let existing = self.catalog.named(Namespace::Relation, schema, &range.relname).next();
        match existing.filter(|_| statement.replace) {
            Some(existing) => self.replace_view(existing, view),
            None => self.put(view),
        }
    }

    fn replace_view(&mut self, oid: Oid, new: Relation) -> Result<()> {
        self.require_class_kind(oid, &new.name, ObjectType::ObjectView)?;
        access::require_owner(self, &Object::Relation(self.relation(oid)?))?;
        self.lock(oid, LockMode::AccessExclusive)?;
        let mut view = self.open(oid)?;
        self.require_idle(&view, "CREATE OR REPLACE VIEW")?;
        if new.columns.len() < view.columns.len() {
            bail!(INVALID_TABLE_DEFINITION, "cannot drop columns from view");
        }
        for (old, new) in view.columns.iter().zip(&new.columns) {
            if old.name != new.name {
                return Err(err!(
                    INVALID_TABLE_DEFINITION,
                    "cannot change name of view column \"{}\" to \"{}\"",
                    old.name,
                    new.name
                )
                .hint("Use ALTER VIEW ... RENAME COLUMN ... to change name of view column instead."));
            }
            if old.collation != new.collation {
                bail!(INVALID_TABLE_DEFINITION, "cannot change collation of view column \"{}\"", old.name);
            }
            if old.ty != new.ty {
                let [from, to] = [old.ty, new.ty].map(|ty| tarn_sql::deparse::type_name(&self.cx, ty, true));
                bail!(
                    INVALID_TABLE_DEFINITION,
                    "cannot change data type of view column \"{}\" from {from} to {to}",
                    old.name
                );
            }
        }
        view.columns.extend_from_slice(&new.columns[view.columns.len()..]);
        (view.view, view.options) = (new.view, new.options);
        self.put(view)
    }

    pub fn select_into(&mut self, select: &ast::SelectStmt, parameters: &[(Oid, Value)]) -> Result<Option<u64>> {
        let mut query = select.clone();
        let mut leftmost = &mut query;
        while leftmost.into_clause.is_none() {
            leftmost = leftmost.larg.as_deref_mut().ok_or_else(ast::malformed)?;
        }
        let into = leftmost.into_clause.take();
        let query = Some(Box::new(ast::node(NodeEnum::SelectStmt(Box::new(query)))));
        self.create_table_as(&ast::CreateTableAsStmt { query, into, ..Default::default() }, parameters)
    }

    /// Returns how many rows were stored, if the query ran.
    pub fn create_table_as(
        &mut self,
        statement: &ast::CreateTableAsStmt,
        parameters: &[(Oid, Value)],
    ) -> Result<Option<u64>> {
        let (into, node) = (given(&statement.into)?, statement.query.required()?);
        let is_view = statement.objtype() == ObjectType::ObjectMatview;
        let kind = if is_view { RelationKind::MaterializedView } else { RelationKind::Table };
        let Some(mut table) = self.start_table(given(&into.rel)?, kind, into.on_commit(), statement.if_not_exists)?
        else {
            return Ok(None);
        };
        options::check_tablespace(&into.table_space_name)?;
        table.method = self.table_method(&table, &into.access_method, false)?;
        options::set(&mut table.options, if is_view { Owner::MaterializedView } else { Owner::Table }, &into.options)?;
        table.storage = self.new_storage(&table);
        let oid = table.oid;
        if is_view {
            let (query, reads_temporary) = self.bind_view(node, "materialized views")?;
            if reads_temporary || table.unlogged {
                bail!(
                    FEATURE_NOT_SUPPORTED,
                    "materialized views must not be unlogged or use temporary tables or views"
                );
            }
            self.add_query_columns(&mut table, &query.tree.columns, query.tree.select(), &into.col_names)?;
            let state = if table.flag(INCREMENTAL) { self.new_storage(&table) } else { StorageId(0) };
            table.view = Some(View { rule_oid: self.new_oid()?, query, populated: !into.skip_data, state });
            self.choose_clustering(&mut table)?;
            if table.flag(INCREMENTAL) {
                self.follow_table(&table)?;
            }
            self.put(table)?;
            return (!into.skip_data).then(|| self.populate(oid)).transpose();
        }
        let mut select = None;
        let (cx, plan, values) = match node {
            NodeEnum::ExecuteStmt(execute) => {
                let (prepared, values) = self.session.prepared_statement(execute, parameters)?;
                prepared.ready(self.session).map(|(cx, plan)| (cx, plan, values))?
            }
            _ => {
                let types: Vec<Type> = parameters.iter().map(|parameter| Type::of(parameter.0)).collect();
                let query = Binder::new(&self.cx).with_parameters(&types, false).statement(node)?.query;
                let values = parameters.iter().map(|parameter| parameter.1.clone()).collect();
                select = query.tree.select().cloned();
                prepare::ready_query(self.session, query.tree, query.slots).map(|(cx, plan)| (cx, plan, values))?
            }
        };
        if plan.command != Command::Select {
            bail!(WRONG_OBJECT_TYPE, "prepared statement is not a SELECT");
        }
        self.add_query_columns(&mut table, &plan.columns, select.as_ref(), &into.col_names)?;
        self.choose_clustering(&mut table)?;
        self.put(table)?;
        if into.skip_data {
            // `EXECUTE` reports a count even if it is not run.
            return Ok(matches!(node, NodeEnum::ExecuteStmt(_)).then_some(0));
        }
        self.load(oid, &cx, plan, values).map(Some)
    }

    fn load(&self, oid: Oid, query_context: &Context, plan: Rc<Plan>, parameters: Vec<Value>) -> Result<u64> {
        let table = self.relation(oid)?;
        let columns: Vec<Attribute> = table.columns.iter().map(|column| column.attribute).collect();
        let mut execution = Execution::start(query_context, plan, parameters)?;
        let mut loader = Loader::new(self, &table, &columns)?;
        let count =
            execution.fetch(self.session, None, &mut |row, _| loader.insert(self, &mut row.to_vec()).map(drop))?;
        loader.finish(self).map(|()| count)
    }

    /// Checks a new incremental view, and waits for the writers that do not know of it.
    fn follow_table(&mut self, view: &Relation) -> Result<()> {
        let table = self.lock_relation(Definition::of(self, view)?.table, LockMode::Share)?;
        self.require_idle(&table, "CREATE MATERIALIZED VIEW")?;
        // Its upkeep can hold up or fail the table's writers, as a trigger can.
        access::require(self, &Object::Relation(table), Privileges::TRIGGER)
    }

    /// After a table has been emptied.
    pub fn rebuild_views_of(&mut self, table: Oid) -> Result<()> {
        for oid in incremental::views_of(&self.catalog, table).map(|view| view.oid).collect::<Vec<_>>() {
            self.lock(oid, LockMode::AccessExclusive)?;
            if let Some(view) = self.catalog.find_relation(oid).filter(|view| incremental::is_populated(view)).cloned()
            {
                self.require_idle(&view, "TRUNCATE the table of")?;
                self.renew_storage(oid)?;
                self.populate(oid)?;
            }
        }
        Ok(())
    }

    fn populate(&self, oid: Oid) -> Result<u64> {
        let relation = self.relation(oid)?;
        if relation.incremental_state().is_some() {
            return incremental::populate(self, &relation);
        }
        let query = given(&relation.view)?.query.clone();
        self.as_owner(&relation, || {
            let (cx, plan) = prepare::ready_query(self.session, query.tree, query.slots)?;
            self.load(oid, &cx, plan, Vec::new())
        })
    }

    pub fn refresh_view(&mut self, statement: &ast::RefreshMatViewStmt) -> Result<()> {
        let maintainable = |ddl: &Self, object: &Object| access::require(ddl, object, Privileges::MAINTAIN);
        let mode = if statement.concurrent { LockMode::Exclusive } else { LockMode::AccessExclusive };
        let relation = self.lock_checked(given(&statement.relation)?, mode, &maintainable)?;
        let Some(view) = relation.view.as_ref().filter(|_| relation.kind == RelationKind::MaterializedView) else {
            bail!(FEATURE_NOT_SUPPORTED, "\"{}\" is not a materialized view", relation.name);
        };
        self.require_idle(&relation, "REFRESH MATERIALIZED VIEW")?;
        incremental::apply(self.session)?;
        if statement.concurrent {
            if !view.populated {
                bail!(FEATURE_NOT_SUPPORTED, "CONCURRENTLY cannot be used when the materialized view is not populated");
            }
            if statement.skip_data {
                bail!(SYNTAX_ERROR, "CONCURRENTLY and WITH NO DATA options cannot be used together");
            }
            if !relation
                .indexes
                .iter()
                .any(|index| index.unique && index.predicate.is_none() && index.attributes().is_some())
            {
                return Err(err!(
                    OBJECT_NOT_IN_PREREQUISITE_STATE,
                    "cannot refresh materialized view \"{}\" concurrently",
                    relation.name
                )
                .hint("Create a unique index with no WHERE clause on one or more columns of the materialized view."));
            }
            // Readers go on using this storage, so its keys are deleted rather than retired.
            let rows = self.transaction.latest()?;
            for storage in relation.storages() {
                let mut keys = rows.scan_all(storage);
                while keys.advance()? {
                    self.transaction.delete(keys.key())?;
                }
            }
        } else {
            self.renew_storage(relation.oid)?;
            self.edit(relation.oid, |relation| {
                relation.view.iter_mut().for_each(|view| view.populated = !statement.skip_data)
            })?;
        }
        if statement.skip_data { Ok(()) } else { self.populate(relation.oid).map(drop) }
    }
}
