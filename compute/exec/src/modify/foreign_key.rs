//! Enforces foreign keys.
//!
//! A referring row locks the row it refers to FOR KEY SHARE until the commit. Whoever deletes that row or changes its
//! key waits for the lock, and then looks for referring rows among the newest commits, so it cannot miss one.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;
use tarn_sql::catalog::{Attribute, Constraint, ConstraintKind, ForeignKey, KeyAction, Relation, Timing};
use tarn_sql::query::{LockStrength, LockWait};
use tarn_txn::{Isolation, LockMode, View, Wait};
use tarn_types::{Oid, Result, Type, TypeCatalog, Value, oid, quote_identifier, sqlstate};

use super::events::{Changes, Event, Work};
use super::trigger::is_replica;
use crate::execution::run_unsettled;
use crate::operators::{Locked, lock_row};
use crate::prepare::{self, Prepared};
use crate::table::{self, IndexCursor, Search};
use crate::{Context, eval};

const MAX_CACHED_STATEMENTS: usize = 256;

/// A statement's text and the types of its parameters.
type Signature = (String, Vec<Oid>);

/// The statements that act on referring rows.
#[derive(Default)]
pub(super) struct Statements {
    cache: RefCell<HashMap<Signature, Rc<Prepared>>>,
    pub is_planning: Cell<bool>,
}

fn values_at<'r>(attributes: &'r [Attribute], row: &'r [Value]) -> impl Iterator<Item = &'r Value> + Clone {
    attributes.iter().map(|attribute| &row[usize::from(*attribute) - 1])
}

fn key_of(constraint: &Constraint) -> &ForeignKey {
    let ConstraintKind::ForeignKey(key) = &constraint.kind else {
        unreachable!("{} is not a foreign key", constraint.name)
    };
    key
}

/// The enforced foreign keys that refer to a table or to one that it is a partition of.
pub(super) fn keys_referring_to(cx: &Context, table: &Arc<Relation>) -> Vec<(Arc<Relation>, Constraint)> {
    let family =
        std::iter::successors(Some(table), |table| cx.catalog.find_relation(table.partition_of.as_ref()?.parent));
    let keys = family
        .flat_map(|member| cx.catalog.foreign_keys_to(member.oid).map(move |(_, constraint, _)| (member, constraint)));
    let mut keys: Vec<_> = keys
        .filter(|(_, key)| key.enforced && key.parent.is_none())
        .map(|(member, key)| (member.clone(), key.clone()))
        .collect();
    keys.sort_by_key(|(_, constraint)| constraint.oid);
    keys
}

/// The event, if any, that a change of a row of `table` means for a key that refers to `parent`.
pub(super) fn referred_event(
    cx: &Context,
    (parent, constraint): &(Arc<Relation>, Constraint),
    table: &Relation,
    old: &[Value],
    new: Option<&[Value]>,
) -> Option<Event> {
    let key = key_of(constraint);
    let position = |attribute: &Attribute| {
        table.column_named(&parent.column(*attribute).name).map_or(0, |column| column.position())
    };
    let values = |row: &[Value]| {
        key.referenced.iter().map(|attribute| row[position(attribute)].clone()).collect::<Box<[Value]>>()
    };
    let (old, new) = (values(old), new.map(values));
    let is_same = new.as_ref().is_some_and(|new| new.iter().zip(&old).all(|(new, old)| new.identical(old)));
    if is_same || old.iter().any(Value::is_null) || table.foreign_keys_disabled || is_replica(cx) {
        return None;
    }
    let action = if new.is_some() { key.on_update } else { key.on_delete };
    let timing = if action == KeyAction::NoAction { constraint.timing } else { Timing::default() };
    Some(Event { table: table.oid, cause: constraint.oid, timing, work: Work::Referred { old, new } })
}

/// Whether a row's reference needs checking after it is written.
pub(super) fn needs_check(
    cx: &Context,
    table: &Relation,
    constraint: &Constraint,
    old: Option<&[Value]>,
    new: &[Value],
) -> bool {
    let columns = &key_of(constraint).columns;
    constraint.enforced
        && !values_at(columns, new).all(Value::is_null)
        && old.is_none_or(|old| values_at(columns, old).ne(values_at(columns, new)))
        && !table.foreign_keys_disabled
        && !is_replica(cx)
}

pub fn validate_foreign_key(cx: &Context, table: &Relation, constraint: &Constraint) -> Result<()> {
    let view = cx.transaction.latest()?;
    table::each_row(cx, &view, table, &mut |_, row| check_in(cx, Some(&view), table, constraint, row))
}

pub(super) fn check_reference(cx: &Context, table: &Relation, constraint: &Constraint, row: &[Value]) -> Result<()> {
    check_in(cx, None, table, constraint, row)
}

/// With `settled`, reads that view and locks nothing: the caller has locked the tables.
fn check_in(
    cx: &Context,
    settled: Option<&View>,
    table: &Relation,
    constraint: &Constraint,
    row: &[Value],
) -> Result<()> {
    let key = key_of(constraint);
    let (parent, values) = (cx.catalog.relation(key.table)?, values_at(&key.columns, row));
    let violation = || {
        let error = err!(
            FOREIGN_KEY_VIOLATION,
            "insert or update on table \"{}\" violates foreign key constraint \"{}\"",
            table.name,
            constraint.name
        );
        error.constraint(&constraint.name).schema(cx.catalog.schema_name(table.schema)).table(&table.name)
    };
    if values.clone().any(Value::is_null) {
        if key.match_full && !values.clone().all(Value::is_null) {
            return Err(violation().detail("MATCH FULL does not allow mixing of null and nonnull key values."));
        }
        return Ok(());
    }
    let mut sought = Vec::with_capacity(key.columns.len());
    for (value, (own, referenced)) in values.clone().zip(key.columns.iter().zip(&key.referenced)) {
        let (from, to) = (cx.base_oid(table.column(*own).ty.oid), cx.base_oid(parent.column(*referenced).ty.oid));
        // Integers of any width compare as they are, as do floats, and narrowing could fail or round.
        let is_comparable =
            matches!(to, oid::INT2 | oid::INT4 | oid::INT8) || matches!(value, Value::Float4(_) | Value::Float8(_));
        sought.push(if is_comparable {
            value.clone()
        } else {
            eval::convert(cx, value.clone(), Type::of(from), Type::of(to))?
        });
    }
    if exists(cx, settled, key, &sought)? {
        return Ok(());
    }
    let detail = format!("{} is not present in table \"{}\".", describe(cx, table, &key.columns, values), parent.name);
    Err(violation().detail(detail))
}

/// `Key (a)=(1)`, or only `Key` if the role may not read it.
fn describe<'v>(
    cx: &Context,
    table: &Relation,
    columns: &[Attribute],
    values: impl Iterator<Item = &'v Value>,
) -> String {
    if !table::may_show(cx, table, columns) {
        return "Key".into();
    }
    let names: Vec<&str> = columns.iter().map(|attribute| table.column(*attribute).name.as_str()).collect();
    format!(
        "Key ({})=({})",
        names.join(", "),
        table::show_values(cx, values.zip(columns.iter().map(|attribute| table.column(*attribute).ty.oid)))
    )
}

/// Finds the referenced row with these key values, and locks it unless the view is `settled`.
fn exists(cx: &Context, settled: Option<&View>, key: &ForeignKey, values: &[Value]) -> Result<bool> {
    cx.transaction.lock_object(key.table, LockMode::RowShare, Wait::Block)?;
    // Waiting for the lock may have let the table be rewritten.
    let current = Context::new(cx.session)?;
    let cx = if settled.is_some() { cx } else { &current };
    let parent = cx.catalog.relation(key.table)?;
    let mut row = vec![Value::Null; parent.columns.len()];
    key.referenced.iter().zip(values).for_each(|(attribute, value)| row[usize::from(*attribute) - 1] = value.clone());
    let (holder, row) = match table::route(cx, parent, row) {
        Err(error) if error.state == sqlstate::CHECK_VIOLATION => return Ok(false),
        other => other?,
    };
    cx.transaction.lock_object(holder.oid, LockMode::RowShare, Wait::Block)?;
    let Some(index) = super::conflict::index_in(cx, holder, key.index) else { return Ok(false) };
    let equal = table::key_values(cx, index, &row)?.into_iter().map(|value| [value].into()).collect();
    let search = Search { equal, ..Search::default() };
    loop {
        let mut view = settled.map_or_else(|| cx.transaction.view(), |view| Ok(view.clone()))?;
        if !crate::store::is_readable(cx, &view, holder, index.storage)? {
            view = cx.transaction.latest()?;
        }
        let Some(id) = IndexCursor::new(index.storage, search.ranges(index, false), false).next(&view)? else {
            return Ok(false);
        };
        if settled.is_some()
            || matches!(lock_row(cx, &view, holder, id, LockStrength::KeyShare, LockWait::Block)?, Locked::Unchanged)
        {
            return Ok(true);
        }
    }
}

/// Does what the constraint of `child` says about the rows that refer to a key which is gone or changed.
pub(super) fn act(
    cx: &Context,
    child: &Relation,
    constraint: &Constraint,
    old: &[Value],
    new: Option<&[Value]>,
    changes: &mut Changes,
) -> Result<()> {
    let key = key_of(constraint);
    let action = if new.is_some() { key.on_update } else { key.on_delete };
    let name = |attribute: &Attribute| quote_identifier(&child.column(*attribute).name).to_string();
    let list = |columns: &[Attribute], separator, item: &dyn Fn(usize, String) -> String| {
        columns
            .iter()
            .map(name)
            .enumerate()
            .map(|(position, name)| item(position + 1, name))
            .collect::<Vec<_>>()
            .join(separator)
    };
    let schema = if child.is_temporary() { "pg_temp" } else { cx.catalog.schema_name(child.schema) };
    let target = format!("{}.{}", quote_identifier(schema), quote_identifier(&child.name));
    let referring = list(&key.columns, " AND ", &|number, name| format!("{name} = ${number}"));
    let reset = if new.is_none() && !key.set_on_delete.is_empty() { &key.set_on_delete } else { &key.columns };
    let assignments = match (action, new) {
        (KeyAction::Cascade, Some(_)) => {
            Some(list(&key.columns, ", ", &|number, name| format!("{name} = ${}", old.len() + number)))
        }
        (KeyAction::SetNull, _) => Some(list(reset, ", ", &|_, name| format!("{name} = NULL"))),
        (KeyAction::SetDefault, _) => Some(list(reset, ", ", &|_, name| format!("{name} = DEFAULT"))),
        _ => None,
    };
    let both = [old, new.unwrap_or(old)].concat();
    let mut run = |sql: String| run_statement(cx, child, key, sql, &both, changes);
    match assignments {
        Some(assignments) => run(format!("UPDATE {target} SET {assignments} WHERE {referring}"))?,
        None if action == KeyAction::Cascade => run(format!("DELETE FROM {target} WHERE {referring}"))?,
        None => false,
    };
    // A default may be the very key that is gone.
    let is_satisfied = match action {
        KeyAction::Cascade | KeyAction::SetNull => true,
        KeyAction::NoAction | KeyAction::SetDefault => exists(cx, None, key, old)?,
        KeyAction::Restrict => false,
    };
    if is_satisfied || !run(format!("SELECT FROM {target} WHERE {referring} LIMIT 1 FOR KEY SHARE"))? {
        return Ok(());
    }
    let parent = cx.catalog.relation(key.table)?;
    let (state, rule, still) = match action {
        KeyAction::Restrict => (sqlstate::RESTRICT_VIOLATION, "RESTRICT setting of foreign key", ""),
        _ => (sqlstate::FOREIGN_KEY_VIOLATION, "foreign key", "still "),
    };
    let message = format!(
        "update or delete on table \"{}\" violates {rule} constraint \"{}\" on table \"{}\"",
        parent.name, constraint.name, child.name
    );
    let shown = describe(cx, parent, &key.referenced, old.iter());
    let detail = format!("{shown} is {still}referenced from table \"{}\".", child.name);
    let error = tarn_types::Error::new(state, message).constraint(&constraint.name).detail(detail);
    Err(error.schema(cx.catalog.schema_name(child.schema)).table(&child.name))
}

/// Runs a statement on the referring table as its owner, and tells whether it returned a row. Its events join the
/// caller's, so that a long chain of cascades does not nest.
fn run_statement(
    cx: &Context,
    child: &Relation,
    key: &ForeignKey,
    sql: String,
    values: &[Value],
    changes: &mut Changes,
) -> Result<bool> {
    let (session, parent) = (cx.session, cx.catalog.relation(key.table)?);
    let statements = &session.state().deferred.statements;
    let name =
        (sql, key.referenced.iter().chain(&key.referenced).map(|attribute| parent.column(*attribute).ty.oid).collect());
    session.with_role(child.owner, || {
        let known = statements.cache.borrow().get(&name).cloned();
        statements.is_planning.set(true);
        let ready = known.map_or_else(
            || Prepared::new(session, Rc::new(prepare::parse(&name.0)?.remove(0).node), &name.1).map(Rc::new),
            Ok,
        );
        let ready = ready.and_then(|prepared| Ok((prepared.ready(session)?, prepared)));
        statements.is_planning.set(false);
        let ((cx, plan), prepared) = ready?;
        if statements.cache.borrow().len() == MAX_CACHED_STATEMENTS {
            statements.cache.take();
        }
        statements.cache.borrow_mut().insert(name, prepared);
        let is_query = plan.returns_rows;
        let view = if is_query { cx.transaction.latest()? } else { cx.transaction.view()? };
        let (mut found, mut caused) = run_unsettled(&cx, &plan, values.to_vec(), view)?;
        // A row that the snapshot does not show cannot be changed, and must not be left behind.
        if !is_query && cx.transaction.isolation() != Isolation::ReadCommitted {
            let missed;
            (found, missed) = run_unsettled(&cx, &plan, values.to_vec(), cx.transaction.latest()?)?;
            if missed.rows > 0 && key.on_delete != KeyAction::SetDefault && key.on_update != KeyAction::SetDefault {
                bail!(SERIALIZATION_FAILURE, "could not serialize access due to concurrent update");
            }
            caused.events.extend(missed.events);
        }
        changes.events.extend(caused.events);
        changes.closing.extend(caused.closing);
        Ok(found)
    })
}
