//! Keeps the catalog: the committed one that a database's sessions share, and each session's changes to it.
//!
//! Every object is one key under [`StorageId::CATALOG`], written when its transaction commits, so DDL is exactly as
//! atomic and durable as the rows beside it. A session always sees the latest committed catalog, whatever its
//! snapshot. Whoever changes an object holds the lock on its key, so no commit overwrites another's change.

mod backup;
mod encoding;
mod layout;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use parking_lot::Mutex;
use tarn_format::{Lsn, StorageId};
use tarn_sql::catalog::{Catalog, FIRST_USER_OID, Namespace, Object, OnCommit, Relation, TEMP_SCHEMA};
use tarn_txn::{Database, Isolation, View};
use tarn_types::{Oid, Result};

pub use self::backup::Copying;
pub use self::layout::column_layout;
use crate::context::Context;
use crate::session::Session;
use crate::{expiry, system, utility};

/// The newest committed catalog that any session of the database has loaded.
#[derive(Default)]
pub struct Shared(Mutex<Option<(Lsn, Catalog)>>);

/// What a session sees beyond the committed catalog.
#[derive(Default)]
pub struct Overlay {
    pending: RefCell<OverlayMark>,
    /// The temporary objects that earlier transactions left.
    temporary: RefCell<BTreeMap<Oid, Object>>,
    /// Some temporary table may have an `ON COMMIT` action.
    acts_on_commit: Cell<bool>,
    /// Everything put together, and the commit that it started from.
    merged: RefCell<Option<(Lsn, Rc<Catalog>)>>,
    pub(crate) system_rows: system::Cache,
}

/// A transaction's changes up to some moment.
#[derive(Clone, Default)]
pub struct OverlayMark {
    /// `None` stands for a dropped object.
    changes: Option<imbl::OrdMap<Oid, Option<Object>>>,
    count: u64,
}

impl Overlay {
    /// The temporary schema does not count, as it is made again when it is needed.
    pub fn has_temporary_objects(&self) -> bool {
        self.temporary.borrow().keys().any(|oid| *oid != TEMP_SCHEMA)
    }

    pub fn mark(&self) -> OverlayMark {
        self.pending.borrow().clone()
    }

    pub fn roll_back(&self, mark: OverlayMark) {
        if mark.count != self.pending.borrow().count {
            self.merged.take();
        }
        self.pending.replace(mark);
    }
}

/// The latest committed catalog with the session's own changes and temporary objects.
#[inline]
pub fn catalog(session: &Session) -> Result<Rc<Catalog>> {
    let transaction = session.transaction();
    transaction.database().wake_replica()?;
    let overlay = &session.state().catalog;
    if let Some((lsn, catalog)) = &*overlay.merged.borrow()
        && *lsn == transaction.database().catalog_lsn()
    {
        return Ok(Rc::clone(catalog));
    }
    let (lsn, mut catalog) = session.database_state().catalog.latest(transaction.database())?;
    session.note_catalog(&catalog);
    for object in overlay.temporary.borrow().values() {
        catalog.put(object.clone());
    }
    for (oid, object) in overlay.pending.borrow().changes.iter().flatten() {
        catalog.set(*oid, object.clone());
    }
    let catalog = Rc::new(catalog);
    overlay.merged.replace(Some((lsn, Rc::clone(&catalog))));
    Ok(catalog)
}

impl Shared {
    #[cold]
    fn latest(&self, database: &Database) -> Result<(Lsn, Catalog)> {
        let known = self.0.lock().clone();
        let (changes, mut catalog) = match known {
            Some(current) if current.0 == database.catalog_lsn() => return Ok(current),
            Some((lsn, catalog)) if let Some(changes) = database.catalog_changes(lsn) => (changes, catalog),
            _ => (database.catalog_contents()?, system::initial_catalog()),
        };
        let newest: BTreeMap<_, _> = changes.writes.into_iter().collect();
        for (key, value) in newest {
            let object = value.map(|value| encoding::decode(&value)).transpose()?.flatten();
            catalog.set(encoding::oid_of(&key)?, object);
        }
        let mut shared = self.0.lock();
        if shared.as_ref().is_none_or(|(lsn, _)| *lsn < changes.lsn) {
            *shared = Some((changes.lsn, catalog.clone()));
        }
        Ok((changes.lsn, catalog))
    }
}

/// A label added to an enum that others can see must be committed before it is used, as in PostgreSQL.
pub fn check_enum_label(session: &Session, enum_type: Oid, label: Oid) -> Result<()> {
    if !session.state().catalog.pending.borrow().changes.as_ref().is_some_and(|all| all.contains_key(&enum_type)) {
        return Ok(());
    }
    let (_, committed) = session.database_state().catalog.latest(session.transaction().database())?;
    if let Some(tarn_sql::catalog::UserTypeKind::Enum(labels)) = committed.find_type(enum_type).map(|ty| &ty.kind)
        && labels.iter().all(|known| known.oid != label)
    {
        return Err(tarn_types::err!(UNSAFE_NEW_ENUM_VALUE_USAGE, "unsafe use of a new value of an enum type")
            .hint("New enum values must be committed before they can be used."));
    }
    Ok(())
}

/// Waits until no other transaction is changing the object. Read it again afterwards.
pub fn lock_definition(cx: &Context, oid: Oid) -> Result<()> {
    Ok(cx.transaction.lock_key(None, &encoding::object_key(oid))?)
}

/// Waits until no other transaction is taking the name. Look it up again afterwards.
pub fn lock_name(cx: &Context, namespace: Namespace, schema: Oid, name: &str) -> Result<()> {
    if schema != TEMP_SCHEMA {
        cx.transaction.lock_key(None, &encoding::name_key(namespace, schema, name))?;
    }
    Ok(())
}

/// Adds, replaces or removes an object for this transaction. The caller holds its lock, unless it is new.
pub fn change(session: &Session, oid: Oid, object: Option<Object>) {
    let overlay = &session.state().catalog;
    if object.as_ref().and_then(Object::as_relation).is_some_and(|table| table.on_commit != OnCommit::PreserveRows) {
        overlay.acts_on_commit.set(true);
    }
    if let Some((_, catalog)) = &mut *overlay.merged.borrow_mut() {
        Rc::make_mut(catalog).set(oid, object.clone());
    }
    let mut pending = overlay.pending.borrow_mut();
    pending.changes.get_or_insert_default().insert(oid, object);
    pending.count += 1;
}

/// Whether only this session has the object, which is never stored.
pub fn is_temporary(object: &Object) -> bool {
    object.schema == TEMP_SCHEMA || object.oid == TEMP_SCHEMA || object.needs_temporary
}

/// Runs the `ON COMMIT` actions and writes the changed objects and layouts.
pub fn before_commit(session: &Session) -> Result<()> {
    let overlay = &session.state().catalog;
    if overlay.acts_on_commit.get() {
        utility::run_commit_actions(session)?;
    }
    let Some(changes) = overlay.pending.borrow().changes.clone() else { return Ok(()) };
    let transaction = session.transaction();
    let (_, committed) = session.database_state().catalog.latest(transaction.database())?;
    for (oid, object) in &changes {
        let key = encoding::object_key(*oid);
        match object {
            Some(object) if is_temporary(object) => {}
            Some(object) => transaction.put(&key, &encoding::encode(Some(object))?)?,
            None if committed.object(*oid).is_none() => {}
            // What every database starts with would come back if its key were merely absent.
            None if *oid < FIRST_USER_OID => transaction.put(&key, &encoding::encode(None)?)?,
            None => transaction.delete(&key)?,
        }
    }
    layout::write_changed(session, &changes.keys().copied().collect::<Vec<_>>())
}

pub fn end_transaction(session: &Session, committed: bool) {
    let overlay = &session.state().catalog;
    let Some(changes) = overlay.pending.take().changes else { return };
    overlay.merged.take();
    if committed
        && changes.values().flatten().filter_map(Object::as_relation).any(|table| expiry::policy(table).is_some())
    {
        session.expire_in_background();
    }
    let mut temporary = overlay.temporary.borrow_mut();
    for (oid, object) in changes.into_iter().filter(|_| committed) {
        match object.filter(is_temporary) {
            Some(object) => temporary.insert(oid, object),
            None => temporary.remove(&oid),
        };
    }
    let mut tables = temporary.values().filter_map(Object::as_relation);
    overlay.acts_on_commit.set(tables.any(|table| table.on_commit != OnCommit::PreserveRows));
}

/// Drops the session's temporary objects, as part of the running transaction.
pub fn discard_temporary(session: &Session) -> Result<()> {
    utility::drop_temporary_objects(session)
}

#[inline]
pub fn require_readable(cx: &Context, view: &View, table: &Relation) -> Result<()> {
    if !is_readable(cx, view, table, table.storage)? {
        let name = &table.name;
        bail!(SERIALIZATION_FAILURE, "could not serialize access: table \"{name}\" was rewritten since the snapshot");
    }
    Ok(())
}

/// Whether a view may read a storage. An index that was built after the snapshot lacks the rows deleted in between,
/// and a table that was rewritten after it would look empty.
#[inline]
pub fn is_readable(cx: &Context, view: &View, holder: &Relation, storage: StorageId) -> Result<bool> {
    let database = cx.transaction.database();
    let holds = |object: &Object| object.as_relation().is_some_and(|table| table.storages().any(|own| own == storage));
    let at_the_snapshot = || -> Result<_> {
        Ok(view.get(&encoding::object_key(holder.oid))?.map(|value| encoding::decode(&value)).transpose()?.flatten())
    };
    // No lock keeps a replica's catalog from changing between a statement's plan and its snapshot.
    if database.is_replica() && catalog(cx.session)?.version() != cx.catalog.version() {
        return Ok(at_the_snapshot()?.as_ref().is_some_and(holds));
    }
    let has_changes = cx.session.state().catalog.pending.borrow().changes.is_some();
    if database.catalog_lsn() <= view.lsn() && !has_changes || holder.is_temporary() {
        return Ok(true);
    }
    let (_, committed) = cx.session.database_state().catalog.latest(database)?;
    let Some(latest) = committed.object(holder.oid) else { return Ok(true) };
    if !holds(latest) && !database.is_replica() {
        // This transaction made it, from the newest rows.
        let is_rewritten = latest.as_relation().is_some_and(|table| table.storage != holder.storage);
        return Ok(is_rewritten
            || cx.transaction.isolation() == Isolation::ReadCommitted
            || view.lsn() == database.lsn());
    }
    if database.catalog_lsn() <= view.lsn() {
        return Ok(true);
    }
    Ok(at_the_snapshot()?.as_ref().is_none_or(holds))
}
