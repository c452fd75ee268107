//! Drops objects together with what depends on them.
//!
//! Everything that would go is first listed and locked, so `RESTRICT` refuses before anything has changed.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexMap;
use tarn_sql::ast::{self, DropBehavior, NodeEnum, NodeExt, ObjectType};
use tarn_sql::builtin::registry;
use tarn_sql::catalog::*;
use tarn_txn::LockMode;
use tarn_types::{Oid, Result, Value, builtin_types, sqlstate};

use super::ddl::Ddl;
use super::tag;
use super::target::is_missing;
use crate::session::Severity;
use crate::system::describe;
use crate::{access, context};

/// The most objects that a message lists.
const MAX_LISTED: usize = 100;

/// Each thing to drop. One that goes only because of `CASCADE` has the thing that it depends on.
type Doomed = IndexMap<Address, Option<Address>>;

impl Ddl<'_> {
    pub fn drop_statement(&mut self, statement: &ast::DropStmt) -> Result<()> {
        let cascade = statement.behavior() == DropBehavior::DropCascade;
        if statement.concurrent {
            self.refuse_transaction_block("DROP INDEX CONCURRENTLY")?;
            if cascade || statement.objects.len() > 1 {
                bail!(FEATURE_NOT_SUPPORTED, "DROP INDEX CONCURRENTLY does not support CASCADE or multiple objects");
            }
            let named =
                statement.objects.iter().filter_map(|name| self.find_target(statement.remove_type(), name.get()?).ok());
            for (table, _) in named.filter_map(|index| self.catalog.find_index(index.oid)) {
                if table.partition_key.is_some() {
                    bail!(
                        FEATURE_NOT_SUPPORTED,
                        "cannot drop an index of partitioned table \"{}\" concurrently",
                        table.name
                    );
                }
                self.outwait(table.oid, LockMode::AccessExclusive)?;
            }
        }
        let mut targets = Vec::new();
        for object in &statement.objects {
            match self.lock_dropped(statement.remove_type(), object.required()?) {
                Ok(target) => targets.push(target),
                Err(error) if is_missing(&error) => self.skip_or_fail(statement.missing_ok, error)?,
                Err(error) => return Err(error),
            }
        }
        targets.iter().try_for_each(|target| self.require_independent(*target, &targets))?;
        // A foreign key to a partitioned table relies on each of its partitions.
        let parent = |table: &&Relation| Some(&**self.catalog.find_relation(table.partition_of.as_ref()?.parent)?);
        let tables = targets.iter().filter_map(|target| self.catalog.find_relation(target.oid));
        let ancestors = tables.flat_map(|table| std::iter::successors(Some(&**table), parent).skip(1));
        let ancestors = ancestors.filter(|ancestor| !targets.contains(&Address::of(ancestor.oid)));
        let keys = ancestors.flat_map(|ancestor| self.catalog.foreign_keys_to(ancestor.oid));
        let keys: Vec<Address> = keys.map(|(_, constraint, _)| Address::of(constraint.oid)).collect();
        if let Some(key) = keys.first().filter(|_| !cascade) {
            return Err(err!(
                DEPENDENT_OBJECTS_STILL_EXIST,
                "cannot drop a partition because other objects depend on it"
            )
            .detail(format_args!("{} depends on its table", describe(self, *key).unwrap_or_default())));
        }
        targets.extend(keys);
        self.drop_objects(&targets, cascade)
    }

    fn lock_dropped(&mut self, kind: ObjectType, node: &NodeEnum) -> Result<Address> {
        use ast::ObjectType::*;
        let mut locked = None;
        loop {
            let target = self.find_target(kind, node).map_err(|mut error| {
                let is_class = matches!(kind, ObjectTable | ObjectView | ObjectMatview | ObjectSequence | ObjectIndex);
                if is_class && error.state == sqlstate::UNDEFINED_TABLE {
                    let name = if let NodeEnum::List(name) = node { ast::names(&name.items).pop() } else { None };
                    error.message = format!(
                        "{} \"{}\" does not exist",
                        tag::keyword(kind).to_lowercase(),
                        name.unwrap_or_default()
                    );
                    if kind == ObjectIndex {
                        error.state = sqlstate::UNDEFINED_OBJECT;
                    }
                }
                error
            })?;
            let is_removable = |holder: &&Object| !matches!(holder.oid, PG_CATALOG | INFORMATION_SCHEMA | TEMP_SCHEMA);
            let Some(holder) = self.catalog.holder(target.oid).filter(is_removable) else {
                let description = describe(self, target).unwrap_or_default();
                bail!(
                    DEPENDENT_OBJECTS_STILL_EXIST,
                    "cannot drop {description} because it is required by the database system"
                );
            };
            if kind == ObjectFunction && matches!(holder, Object::Routine(routine) if routine.aggregate.is_some()) {
                return Err(err!(WRONG_OBJECT_TYPE, "\"{}\" is an aggregate function", holder.name)
                    .hint("Use DROP AGGREGATE to drop aggregate functions."));
            }
            let owns_schema =
                self.catalog.object(holder.schema).is_some_and(|schema| access::require_owner(self, schema).is_ok());
            if !owns_schema || holder.oid < FIRST_USER_OID {
                self.require_changeable(holder)?;
            }
            if locked.replace(target) == Some(target) {
                return Ok(target);
            }
            // A query locks a parent before its partitions, and so must this.
            let (holder, parent) =
                (holder.oid, holder.as_relation().and_then(|table| table.partition_of.as_ref()).map(|of| of.parent));
            for oid in parent.filter(|_| holder == target.oid).into_iter().chain([holder]) {
                self.lock(oid, LockMode::AccessExclusive)?;
            }
        }
    }

    /// Refuses to drop by itself something that exists only as a part of another.
    fn require_independent(&self, target: Address, targets: &[Address]) -> Result<()> {
        let whole = match self.catalog.part(target.oid) {
            Some(Part::Index(table, index)) => {
                index.parent.or(table.constraint_of_index(index.oid).map(|c| c.oid)).map(Address::of)
            }
            Some(Part::Trigger(_, trigger)) => trigger.parent.map(Address::of),
            Some(Part::ImpliedType(holder)) => Some(Address::of(holder.oid)),
            Some(Part::Whole(Object::Relation(relation))) => {
                self.identity_of(relation).or_else(|| self.extension_of(relation.oid).map(Address::of))
            }
            Some(Part::Whole(object)) => self.extension_of(object.oid).map(Address::of),
            _ => None,
        };
        if let Some(whole) = whole.filter(|whole| !targets.contains(whole)) {
            let [target, whole] = [target, whole].map(|address| describe(self, address).unwrap_or_default());
            return Err(err!(DEPENDENT_OBJECTS_STILL_EXIST, "cannot drop {target} because {whole} requires it")
                .hint(format_args!("You can drop {whole} instead.")));
        }
        Ok(())
    }

    pub fn drop_objects(&mut self, targets: &[Address], cascade: bool) -> Result<()> {
        let doomed = self.lock_doomed(targets)?;
        let cascaded: Vec<(Address, Address)> =
            doomed.iter().filter_map(|(address, cause)| Some((*address, (*cause)?))).collect();
        let name = |address: Address| describe(self, address).unwrap_or_default();
        let listed = |line: &dyn Fn(&(Address, Address)) -> String| {
            cascaded.iter().take(MAX_LISTED).map(line).collect::<Vec<_>>().join("\n")
        };
        if !cascaded.is_empty() && !cascade {
            let error = match targets {
                [only] => err!(
                    DEPENDENT_OBJECTS_STILL_EXIST,
                    "cannot drop {} because other objects depend on it",
                    name(*only)
                ),
                _ => err!(
                    DEPENDENT_OBJECTS_STILL_EXIST,
                    "cannot drop desired object(s) because other objects depend on them"
                ),
            };
            let detail = listed(&|(address, cause)| format!("{} depends on {}", name(*address), name(*cause)));
            return Err(error.detail(detail).hint("Use DROP ... CASCADE to drop the dependent objects too."));
        }
        let lines = listed(&|(address, _)| format!("drop cascades to {}", name(*address)));
        match cascaded.len() {
            0 => {}
            1 => self.notice(lines),
            count => self.session.notice(
                Severity::Notice,
                err!(SUCCESSFUL_COMPLETION, "drop cascades to {count} other objects").detail(lines),
            ),
        }
        self.remove_doomed(&doomed)
    }

    /// Drops with `CASCADE`, and says nothing.
    pub fn drop_quietly(&mut self, targets: &[Address]) -> Result<()> {
        let doomed = self.lock_doomed(targets)?;
        self.remove_doomed(&doomed)
    }

    fn holders(&self, doomed: &Doomed) -> BTreeMap<Oid, BTreeSet<Address>> {
        let mut holders: BTreeMap<Oid, BTreeSet<Address>> = BTreeMap::new();
        for address in doomed.keys() {
            if let Some(holder) = self.catalog.holder(address.oid) {
                holders.entry(holder.oid).or_default().insert(*address);
            }
        }
        holders
    }

    fn lock_doomed(&mut self, targets: &[Address]) -> Result<Doomed> {
        let mut locked = BTreeSet::new();
        loop {
            let (doomed, version) = (self.list_doomed(targets)?, self.catalog.version());
            let unlocked: Vec<Oid> =
                self.holders(&doomed).into_keys().filter(|holder| locked.insert(*holder)).collect();
            for holder in &unlocked {
                self.lock(*holder, LockMode::AccessExclusive)?;
            }
            if unlocked.is_empty() || self.catalog.version() == version {
                return Ok(doomed);
            }
        }
    }

    fn list_doomed(&self, targets: &[Address]) -> Result<Doomed> {
        let mut doomed: Doomed = targets.iter().map(|target| (*target, None)).collect();
        let mut known: foldhash::HashMap<Oid, Vec<Dependency>> = Default::default();
        let mut visited = 0;
        while let Some((&address, _)) = doomed.get_index(visited) {
            context::check()?;
            visited += 1;
            doomed.extend(self.parts_of(address).into_iter().map(|part| (part, None)));
            let mut keys = self
                .catalog
                .find_relation(address.oid)
                .into_iter()
                .flat_map(|table| &table.partition_key)
                .flat_map(|key| &key.keys);
            if keys.any(|key| key.attributes().contains(&address.attribute)) {
                doomed.entry(Address::of(address.oid)).or_insert(Some(address));
            }
            for object in self.catalog.dependents(address.oid) {
                let applies =
                    |found: &&Dependency| found.on == address || found.on.oid == address.oid && address.attribute == 0;
                for dependency in
                    known.entry(object.oid).or_insert_with(|| object.dependencies()).iter().filter(applies)
                {
                    let cause = doomed.entry(dependency.dependent).or_insert(Some(address));
                    if dependency.automatic {
                        *cause = None;
                    }
                }
            }
        }
        let goes_with_its_table =
            |address: &Address| address.attribute != 0 && doomed.contains_key(&Address::of(address.oid));
        let implied: Vec<Address> = doomed.keys().copied().filter(goes_with_its_table).collect();
        doomed.extend(implied.into_iter().map(|column| (column, None)));
        Ok(doomed)
    }

    /// What goes with something although no dependency says so.
    fn parts_of(&self, address: Address) -> Vec<Address> {
        match self.catalog.part(address.oid) {
            Some(Part::Whole(Object::Relation(table))) if address.attribute != 0 => {
                let column = table.column(address.attribute);
                let copy = |partition: &Relation| {
                    Some(Address::column(partition.oid, partition.column_named(&column.name)?.attribute))
                };
                let copies = self.catalog.partitions(table.oid).filter_map(|partition| copy(partition));
                let default = column.default.as_ref().map(|default| Address::of(default.oid));
                copies.chain(default).chain([Address::column(table.row_type, address.attribute)]).collect()
            }
            Some(Part::Whole(Object::Extension(extension))) => {
                let name = Some(extension.name.as_str());
                let functions =
                    registry().all().iter().filter(|function| function.extension == name).map(|function| function.oid);
                let types = builtin_types().iter().filter(|ty| ty.extension() == name).map(|ty| ty.oid);
                functions.chain(types).chain(self.members_of_extension(extension.oid)).map(Address::of).collect()
            }
            Some(Part::Whole(object)) => object.parts().into_iter().map(Address::of).collect(),
            Some(Part::Constraint(_, constraint)) => constraint.index().map(Address::of).into_iter().collect(),
            Some(Part::Index(table, index)) => {
                table.constraint_of_index(index.oid).map(|c| Address::of(c.oid)).into_iter().collect()
            }
            _ => Vec::new(),
        }
    }

    fn remove_doomed(&mut self, doomed: &Doomed) -> Result<()> {
        let whole = doomed.keys().filter(|address| address.attribute == 0);
        whole.filter_map(|it| self.catalog.find_relation(it.oid)).try_for_each(|table| self.require_no_blobs(table))?;
        for (holder, parts) in self.holders(doomed) {
            let is_doomed = |oid: Oid| parts.contains(&Address::of(oid));
            match self.open_object(holder)? {
                object if is_doomed(holder) => {
                    if let Some(relation) = object.as_relation() {
                        self.require_idle(relation, "DROP TABLE")?;
                    }
                    self.remove(holder)?;
                }
                Object::Relation(before) => {
                    let mut table = Relation::clone(&before);
                    table
                        .indexes
                        .extract_if(.., |index| is_doomed(index.oid))
                        .for_each(|index| self.retire(index.storage));
                    remove_parts(&mut table, &parts);
                    super::columnar::require_time_key_kept(&before, &table)?;
                    self.put(table)?;
                }
                Object::Type(ty) => {
                    let mut ty = UserType::clone(&ty);
                    if let UserTypeKind::Domain(domain) = &mut ty.kind {
                        domain.constraints.retain(|constraint| !is_doomed(constraint.oid));
                    }
                    self.put(ty)?;
                }
                _ => {}
            }
        }
        let narrowed: BTreeSet<Oid> =
            doomed.keys().filter(|address| address.attribute != 0).map(|address| address.oid).collect();
        for oid in narrowed {
            if self.catalog.find_relation(oid).is_some() {
                self.reindex_row_values(oid)?;
            }
        }
        Ok(())
    }
}

fn remove_parts(table: &mut Relation, parts: &BTreeSet<Address>) {
    let is_doomed = |oid: Oid| parts.contains(&Address::of(oid));
    for constraint in table.constraints.extract_if(.., |constraint| is_doomed(constraint.oid)) {
        if let ConstraintKind::NotNull(attribute) = constraint.kind {
            table.columns[usize::from(attribute) - 1].not_null = false;
        }
    }
    table.triggers.retain(|trigger| !is_doomed(trigger.oid));
    table.policies.retain(|policy| !is_doomed(policy.oid));
    for column in &mut table.columns {
        column.default.take_if(|default| is_doomed(default.oid));
        if parts.contains(&Address::column(table.header.oid, column.attribute)) {
            let name = format!("........pg.dropped.{}........", column.attribute);
            *column = Column { dropped: true, missing: Value::Null, ..Column::new(column.attribute, name, column.ty) };
        }
    }
}
