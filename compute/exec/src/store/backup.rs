//! Reads a database as keys and values, and fills an empty one with them.
//!
//! Anybody can write a backup, so what is loaded is checked as far as others rely on it. Keys go only where the catalog
//! owns them, and never among the storage node's own. Layouts are made here and not taken. Definitions may not nest or
//! refer to each other without end, and a cell that a fold will take apart must be of its column's type.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use hashbrown::HashMap;
use tarn_format::backup::{Content, Entries, PART_BYTES};
use tarn_format::row::RowReader;
use tarn_format::{CellKind, Direction, StorageId, TableLayout, Versioned, key};
use tarn_sql::catalog::{Catalog, FIRST_USER_OID, Object, Relation};
use tarn_txn::Transaction;
use tarn_types::{Error, Oid, Result, TypeCatalog, TypeKind, decode_cell};

use super::{Shared, encoding, is_temporary, layout};
use crate::context::check;
use crate::utility::replace_roles;

/// The reserved storages that a backup holds besides the catalog.
const BOOKKEEPING: [StorageId; 2] = [StorageId::SEQUENCES, StorageId::COUNTERS];
/// Leaves the counter far from the temporary storages.
const STORAGE_LIMIT: StorageId = StorageId(1 << 62);
/// Of types within types, and partitions of partitions.
const MAX_NESTING: usize = 1000;

/// One transaction on a database that has no session.
pub struct Copying<'a> {
    pub transaction: Transaction,
    pub shared: &'a Shared,
}

fn invalid(cause: impl std::fmt::Display) -> Error {
    err!(INVALID_BINARY_REPRESENTATION, "the backup is not valid: {cause}")
}

/// Each with the relation that has it.
fn storages(catalog: &Catalog) -> impl Iterator<Item = (StorageId, &Relation)> {
    catalog.relations().flat_map(|relation| relation.storages().map(move |storage| (storage, &**relation)))
}

impl Copying<'_> {
    fn catalog(&self) -> Result<Catalog> {
        Ok(self.shared.latest(self.transaction.database())?.1)
    }

    /// The roles that objects name, but for the built-in ones.
    pub fn roles(&self) -> Result<Vec<Oid>> {
        let mut roles = BTreeSet::new();
        for object in self.catalog()?.objects() {
            check()?;
            replace_roles(&mut object.clone(), &mut |role| {
                roles.insert(role);
                role
            });
        }
        Ok(roles.split_off(&FIRST_USER_OID).into_iter().collect())
    }

    /// The SHA-256 of each chunk of a blob that the database has, or had within its restore window. Each comes
    /// after the key of its row, and they go on from the key `after`, if that is not empty.
    pub fn blob_chunks(&self, after: &[u8], max_chunks: usize) -> Result<Vec<(Vec<u8>, [u8; 32])>> {
        let (catalog, (schema, name), mut chunks) = (self.catalog()?, crate::utility::BLOB_CHUNKS, Vec::new());
        let is_list = |table: &&Arc<Relation>| (catalog.schema_name(table.schema), &*table.name) == (schema, name);
        let Some(table) = catalog.relations().find(is_list).filter(|table| table.storage.0 != 0) else {
            return Ok(chunks);
        };
        let start = if after.is_empty() { Bound::Unbounded } else { Bound::Excluded(after) };
        let mut rows = self.transaction.view()?.scan(table.storage, start, Bound::Unbounded, Direction::Forward);
        while chunks.len() < max_chunks
            && let Some((key, row)) = rows.next()?
        {
            check()?;
            let cell = RowReader::new(row).ok().and_then(|mut cells| cells.next()?.ok()?.1);
            let digest = cell.map(|cell| decode_cell(cell, tarn_types::oid::BYTEA, &catalog)).transpose()?;
            let digest = digest.and_then(|digest| digest.as_bytes().try_into().ok());
            let digest = digest.ok_or_else(|| err!(DATA_CORRUPTED, "{schema}.{name} has a row that is no digest"))?;
            chunks.push((key.to_vec(), digest));
        }
        Ok(chunks)
    }

    /// The next part's worth of keys after `after`, which is empty at first and is moved along.
    pub fn read(&self, after: &mut Vec<u8>) -> Result<Content> {
        let (view, catalog, mut entries) = (self.transaction.view()?, self.catalog()?, Entries::default());
        let first = if after.is_empty() { StorageId::CATALOG } else { key::storage(after) };
        let all = storages(&catalog).map(|(storage, _)| storage).chain(BOOKKEEPING).chain([StorageId::CATALOG]);
        for storage in all.filter(|storage| *storage >= first).collect::<BTreeSet<_>>() {
            let is_begun = storage == first && !after.is_empty();
            let start = if is_begun { Bound::Excluded(&after[..]) } else { Bound::Unbounded };
            let mut cursor = view.scan(storage, start, Bound::Unbounded, Direction::Forward);
            while entries.size_bytes() < PART_BYTES
                && let Some((key, value)) = cursor.next()?
            {
                entries.push(key, value);
                key.clone_into(after);
            }
            match entries.size_bytes() {
                1.. if storage == StorageId::CATALOG => return Ok(Content::Definitions(entries)),
                PART_BYTES.. => break,
                _ => {}
            }
        }
        Ok(if entries.size_bytes() == 0 { Content::End } else { Content::Data(entries) })
    }

    /// `roles` gives the new OID of every role that is not built in.
    pub fn load_definitions(&self, entries: &Entries, roles: &BTreeMap<Oid, Oid>) -> Result<()> {
        for entry in entries.iter() {
            check()?;
            let (key, value) = entry.map_err(invalid)?;
            let oid = encoding::oid_of(key).map_err(|error| invalid(&error.message))?;
            let mut object = encoding::decode_foreign(value).map_err(|error| invalid(&error.message))?;
            if let Some(object) = &mut object {
                let mut is_sound = object.oid == oid && !is_temporary(object);
                replace_roles(object, &mut |role| {
                    is_sound &= role < FIRST_USER_OID || roles.contains_key(&role);
                    roles.get(&role).copied().unwrap_or(role)
                });
                if !is_sound {
                    return Err(invalid(format_args!("the definition of \"{}\" does not belong in it", object.name)));
                }
            }
            self.transaction.put(&encoding::object_key(oid), &encoding::encode(object.as_ref())?)?;
        }
        Ok(())
    }

    /// Checks the definitions as a whole, and writes the layouts that they imply. It comes before any data.
    pub fn settle_definitions(&self) -> Result<()> {
        let (catalog, mut seen) = (self.catalog()?, BTreeSet::new());
        check_nesting(&catalog)?;
        for (storage, relation) in storages(&catalog) {
            if !(StorageId::FIRST_USER..STORAGE_LIMIT).contains(&storage) || !seen.insert(storage) {
                return Err(invalid(format_args!("\"{}\" cannot have storage {storage}", relation.name)));
            }
        }
        for relation in catalog.relations() {
            check()?;
            if !relation.columns.iter().zip(1_usize..).all(|(column, number)| usize::from(column.attribute) == number) {
                return Err(invalid(format_args!("the columns of \"{}\" are out of order", relation.name)));
            }
            if let Some((storage, layout)) = layout::table_layout(&catalog, relation.oid) {
                check_layout(&catalog, relation, &layout)?;
                self.transaction.put(&TableLayout::key(storage), &layout.seal())?;
            }
        }
        Ok(())
    }

    pub fn load_data(&self, entries: &Entries) -> Result<()> {
        let catalog = self.catalog()?;
        let (holders, mut cell_types) = (storages(&catalog).collect::<HashMap<_, _>>(), HashMap::new());
        for entry in entries.iter() {
            check()?;
            let (key, value) = entry.map_err(invalid)?;
            let storage = key::storage(key);
            // It names commits of the original's log.
            if storage == StorageId::COUNTERS && key == tarn_format::change::Link::key() {
                continue;
            }
            match holders.get(&storage) {
                Some(table) if table.storage == storage => {
                    let types = cell_types.entry(storage).or_insert_with(|| folded_types(&catalog, table));
                    if key::row_id(key).is_none() || !is_row(&catalog, types, value) {
                        return Err(invalid(format_args!("a row of \"{}\" does not fit its table", table.name)));
                    }
                }
                None if !BOOKKEEPING.contains(&storage) => {
                    return Err(invalid(format_args!("no table or index has storage {storage}")));
                }
                _ => {}
            }
            self.transaction.put(key, value)?;
        }
        Ok(())
    }

    /// For a database that was opened after its counters were loaded. What it allocates next must be free.
    pub fn check_counters(&self) -> Result<()> {
        let (catalog, next) = (self.catalog()?, self.transaction.create_storage(false));
        let is_free = storages(&catalog).all(|(storage, _)| storage < next);
        let has_oids = self.transaction.allocate_oid().is_ok_and(|oid| oid >= FIRST_USER_OID);
        if is_free && has_oids && (StorageId::FIRST_USER..STORAGE_LIMIT).contains(&next) {
            return Ok(());
        }
        Err(invalid("its counters do not match its definitions"))
    }
}

/// By position, the type of each column whose cells a fold decodes.
fn folded_types(catalog: &Catalog, table: &Relation) -> Vec<Option<Oid>> {
    let is_decoded = |column| layout::column_layout(catalog, column).kind != CellKind::Opaque;
    table.columns.iter().map(|column| (!column.dropped && is_decoded(column)).then_some(column.ty.oid)).collect()
}

fn is_row(catalog: &Catalog, types: &[Option<Oid>], row: &[u8]) -> bool {
    let fits = |(attribute, cell): (u16, Option<&[u8]>)| {
        let ty = types.get(usize::from(attribute).wrapping_sub(1)).copied().flatten();
        cell.zip(ty).is_none_or(|(cell, ty)| decode_cell(cell, ty, catalog).is_ok())
    };
    RowReader::new(row).is_ok_and(|mut cells| cells.all(|cell| cell.is_ok_and(fits)))
}

fn check_layout(catalog: &Catalog, table: &Relation, layout: &TableLayout) -> Result<()> {
    let has_sound_columns = layout.columns.iter().all(|column| {
        let fits = |cell: &Vec<u8>| decode_cell(cell, table.column(column.id).ty.oid, catalog).is_ok();
        match column.kind {
            CellKind::Opaque => true,
            CellKind::Decimal { precision: 0, .. } => false,
            _ => column.missing.iter().all(fits),
        }
    });
    let has_sound_periods = layout.clustering.is_none_or(|clustering| {
        let kind = layout.columns.iter().find(|column| column.id == clustering.column).map(|column| &column.kind);
        clustering.period_us > 0 && matches!(kind, Some(CellKind::Date | CellKind::Timestamp | CellKind::Timestamptz))
    });
    if has_sound_columns && has_sound_periods {
        return Ok(());
    }
    Err(invalid(format_args!("\"{}\" cannot be stored as it is defined", table.name)))
}

/// Other code follows these links without counting its steps.
fn check_nesting(catalog: &Catalog) -> Result<()> {
    let mut links = HashMap::<Oid, Vec<Oid>>::new();
    let mut link = |from, to: Option<Oid>| links.entry(from).or_default().extend(to);
    for object in catalog.objects() {
        for info in object.parts().into_iter().chain([object.oid]).filter_map(|oid| catalog.user_type(oid)) {
            match &info.kind {
                TypeKind::Domain { base } => link(info.oid, Some(base.oid)),
                TypeKind::Composite { fields } => fields.iter().for_each(|field| link(info.oid, Some(field.ty.oid))),
                TypeKind::Array => link(info.oid, Some(info.element)),
                _ => {}
            }
        }
        if let Object::Relation(table) = object {
            link(table.oid, table.partition_of.as_ref().map(|of| of.parent));
            table.indexes.iter().for_each(|index| link(index.oid, index.parent));
            table.constraints.iter().for_each(|constraint| link(constraint.oid, constraint.parent));
            table.triggers.iter().for_each(|trigger| link(trigger.oid, trigger.parent));
        }
    }
    // Each round takes away the ends of the chains. A loop has none.
    for _ in 0..MAX_NESTING {
        check()?;
        let is_end = |targets: &Vec<Oid>| targets.iter().all(|target| !links.contains_key(target));
        let ends: Vec<Oid> = links.iter().filter(|(_, targets)| is_end(targets)).map(|(oid, _)| *oid).collect();
        if ends.is_empty() {
            break;
        }
        ends.iter().for_each(|oid| _ = links.remove(oid));
    }
    if links.is_empty() { Ok(()) } else { Err(invalid("a type or a partition contains itself, or nests too deeply")) }
}
