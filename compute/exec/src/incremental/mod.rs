//! Keeps incremental materialized views equal to their queries, inside the transactions that change their tables.
//!
//! A statement's changes are added up by *group*, and applied at its end in the order of the groups' digests, so that two
//! statements cannot deadlock over them. A group is locked until the commit. In a view without aggregates, the rows that
//! are identical are a group, and only removing one locks it.
//!
//! The view's second storage holds, after each digest, the group's [state](group::State) and the values of its `min` and
//! `max`. Without aggregates it lists the group's row ids.

mod definition;
mod group;
mod sum;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

pub use definition::Definition;
use sha2::{Digest, Sha256};
use tarn_format::{RowId, StorageId, key};
use tarn_platform::memory::Reservation;
use tarn_sql::catalog::{Catalog, Object, Privileges, Relation};
use tarn_sql::plan::Access;
use tarn_txn::{LockMode, Wait};
use tarn_types::{Oid, Result, Value, encode_cell, encode_key};

use self::group::Delta;
use crate::access;
use crate::context::{Context, check};
use crate::modify::{Changes, RowChange, Writer};
use crate::session::{Session, exhausted};
use crate::spill::row_bytes;
use crate::table::{self, IndexCursor};

pub const INCREMENTAL: &str = "incremental";
/// Beyond this much, a statement's changes are applied as it goes.
const PENDING_BYTES: usize = 8 << 20;
const GROUP_BYTES: usize = 256;

type Groups = BTreeMap<[u8; 20], Delta>;

/// A session's changes that are not in their views yet. There are none at a savepoint, so a rollback forgets them all.
#[derive(Default)]
pub struct Pending {
    views: RefCell<BTreeMap<Oid, (Rc<Definition>, Groups)>>,
    memory: RefCell<Reservation>,
}

impl Pending {
    #[inline]
    pub fn clear(&self) {
        if !self.views.borrow().is_empty() {
            self.views.take();
            self.memory.take();
        }
    }
}

pub fn views_of(catalog: &Catalog, table: Oid) -> impl Iterator<Item = &Arc<Relation>> {
    let incremental = catalog.dependents(table).filter_map(Object::as_relation);
    incremental.filter(move |view| view.incremental_state().is_some() && definition::table_of(view) == Some(table))
}

pub fn is_populated(view: &Relation) -> bool {
    view.view.as_ref().is_some_and(|view| view.populated)
}

/// Takes a row before and after a change.
pub fn note(cx: &Context, view: &Rc<Definition>, rows: [Option<&[Value]>; 2]) -> Result<()> {
    let pending = &cx.session.state().incremental;
    for (row, sign) in rows.into_iter().zip([-1, 1]) {
        let Some(row) = row else { continue };
        let Some((keys, arguments)) = view.share_of(cx, row)? else { continue };
        let (digest, mut views) = (digest(view, &keys), pending.views.borrow_mut());
        let mut added_bytes = 0;
        let delta = views.entry(view.oid).or_insert_with(|| (view.clone(), Groups::new())).1.entry(digest);
        let delta = delta.or_insert_with(|| {
            added_bytes = GROUP_BYTES + row_bytes(&keys);
            Delta::new(view, keys)
        });
        added_bytes += delta.add(view, arguments, sign)?;
        drop(views);
        pending.memory.borrow_mut().grow(added_bytes).map_err(exhausted)?;
    }
    let is_full = pending.memory.borrow().bytes() >= PENDING_BYTES;
    if is_full { apply(cx.session) } else { Ok(()) }
}

/// Keys count as the same if they are equal, and whole rows only if they are identical.
fn digest(view: &Definition, keys: &[Value]) -> [u8; 20] {
    let (mut hash, mut bytes) = (Sha256::new(), Vec::new());
    for value in keys {
        bytes.clear();
        bytes.push(value.is_null().into());
        match value {
            Value::Null => {}
            _ if view.grouping.is_some() => encode_key(value, false, false, &mut bytes),
            _ => encode_cell(value, &mut bytes),
        }
        hash.update((bytes.len() as u64).to_le_bytes());
        hash.update(&bytes);
    }
    *hash.finalize().first_chunk().expect("it has 32 bytes")
}

#[inline]
pub fn apply(session: &Session) -> Result<()> {
    let pending = &session.state().incremental;
    if pending.views.borrow().is_empty() {
        return Ok(());
    }
    let (views, _memory) = (pending.views.take(), pending.memory.take());
    for (definition, groups) in views.into_values() {
        session.transaction().lock_object(definition.oid, LockMode::RowExclusive, Wait::Block)?;
        // It may have been refreshed or dropped during the wait.
        let cx = Context::new(session)?;
        if let Some(view) = cx.catalog.find_relation(definition.oid).filter(|view| is_populated(view)) {
            session.restricted(view.owner, || apply_to(&Context::new(session)?, view, &definition, groups))?;
        }
    }
    Ok(())
}

/// Fills a view that is empty, and returns how many rows it got.
pub fn populate(cx: &Context, view: &Relation) -> Result<u64> {
    let definition = Rc::new(Definition::of(cx, view)?);
    cx.transaction.lock_object(definition.table, LockMode::AccessShare, Wait::Block)?;
    let cx = Context::new(cx.session)?;
    let columns = definition.columns_read.clone();
    access::check(
        &cx,
        &Access { relation: definition.table, role: Some(view.owner), privilege: Privileges::SELECT, columns },
    )?;
    // Aggregates without GROUP BY have a row even of nothing.
    let only_group = definition.is_one_group().then(|| (digest(&definition, &[]), Delta::new(&definition, Vec::new())));
    let groups = only_group.into_iter().collect();
    cx.session.state().incremental.views.borrow_mut().insert(view.oid, (definition.clone(), groups));
    let add = &mut |_, row: &mut Vec<Value>| note(&cx, &definition, [None, Some(row)]);
    table::each_row(&cx, &cx.transaction.latest()?, cx.catalog.relation(definition.table)?, add)?;
    apply(cx.session)?;
    let (mut rows, mut count) = (cx.transaction.latest()?.scan_all(view.storage), 0);
    while rows.advance()? {
        count += 1;
    }
    Ok(count)
}

/// What happens to one row of a view. Without values it goes.
struct Edit {
    id: RowId,
    is_new: bool,
    row: Option<Vec<Value>>,
}

fn apply_to(cx: &Context, view: &Arc<Relation>, definition: &Definition, groups: Groups) -> Result<()> {
    let followed = cx.catalog.relation(definition.table)?;
    if access::is_under_policies(cx, followed) {
        let (view, table) = (&view.name, &followed.name);
        bail!(FEATURE_NOT_SUPPORTED, "incremental view \"{view}\" cannot follow \"{table}\" under row-level security");
    }
    let (state, mut edits) = (view.incremental_state().unwrap_or(StorageId(0)), Vec::new());
    for (digest, delta) in groups {
        check()?;
        let prefix = key::join(state, &digest);
        match &definition.grouping {
            Some(grouping) => edits.extend(delta.merge(cx, view, grouping, &prefix)?),
            None => edit_copies(cx, view, delta, &prefix, &mut edits)?,
        }
    }
    // Removals come first, as the view may have a unique index.
    edits.sort_by_key(|edit| (edit.row.is_some(), edit.is_new));
    let (mut writer, mut changes) =
        (Writer::begin(cx, view, cx.transaction.latest()?, &[], Vec::new())?, Changes::default());
    for Edit { id, is_new, row } in edits {
        check()?;
        let old = if is_new { None } else { Some(table::fetch_latest(cx, view, id)?.ok_or_else(|| damaged(view))?) };
        writer.apply(cx, RowChange { table: view, id, old: old.as_deref(), new: row.as_deref() }, &mut changes)?;
    }
    writer.end(cx, &mut changes)
}

fn edit_copies(cx: &Context, view: &Relation, delta: Delta, prefix: &[u8], edits: &mut Vec<Edit>) -> Result<()> {
    let entry = |id: RowId| [prefix, &id.0.to_be_bytes()].concat();
    for _ in 0..delta.rows {
        check()?;
        let id = cx.transaction.allocate_row_ids(view.storage, 1)?;
        cx.transaction.put(&entry(id), &id.0.to_be_bytes())?;
        edits.push(Edit { id, is_new: true, row: Some(delta.keys.clone()) });
    }
    if delta.rows < 0 {
        cx.transaction.lock_key(Some(view.oid), prefix)?;
        let (latest, mut copies) = (cx.transaction.latest()?, IndexCursor::with_prefix(prefix.to_vec()));
        for _ in delta.rows..0 {
            let id = copies.next(&latest)?.ok_or_else(|| damaged(view))?;
            cx.transaction.delete(&entry(id))?;
            edits.push(Edit { id, is_new: false, row: None });
        }
    }
    Ok(())
}

fn damaged(view: &Relation) -> tarn_types::Error {
    err!(DATA_CORRUPTED, "incremental view \"{}\" does not match its table", view.name)
        .hint("A function that it uses may have changed. REFRESH MATERIALIZED VIEW builds it anew.")
}
