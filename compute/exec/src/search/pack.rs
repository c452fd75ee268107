//! Builds a search index, and packs its marks into a segment.
//!
//! A pack works from one view: it indexes the marked rows as that view shows them, and deletes the marks that it shows.
//! A change that the view does not show has a mark that stays. Segments are merged by indexing their rows again.

use tarn_format::Versioned;
use tarn_search::Pace;
use tarn_sql::catalog::{Index, Relation};
use tarn_txn::{Isolation, LockMode, LockedRow, RowLockMode, View, Wait};
use tarn_types::Result;

use super::Contents;
use super::layout::{Keys, Manifest, RowSet, encode_rows, read_rows};
use super::segment::Writer;
use crate::context::{Context, check_now};
use crate::{store, table};

/// Fewer marks than this cost a search less than one more segment would.
pub const FEW_MARKS: u64 = 32;
/// With [`Merging::Little`], the most rows that are indexed for each that was marked.
const LITTLE_WORK: u64 = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Merging {
    /// Only as much as keeps the work in proportion to the marks.
    Little,
    All,
    /// As `All`, and it waits for another that is packing, and leaves no mark.
    Thorough,
}

/// Fills an empty index.
pub fn build(cx: &Context, view: &View, table: &Relation, index: &Index) -> Result<()> {
    let (mut manifest, mut totals) = (Manifest::default(), Vec::new());
    let mut writer = Writer::new(cx, view, (table, index), &mut manifest, &check_now);
    table::each_row(cx, view, table, &mut |id, row| {
        writer.add(id.0, row).map(|values| super::marks::count(&mut totals, &values, 1))
    })?;
    writer.finish()?;
    Ok(cx.transaction.put(&Keys(index.storage).manifest(), &Manifest { totals, ..manifest }.seal())?)
}

/// Does nothing that would have to wait for a lock, unless it is to be thorough.
pub fn pack_table(cx: &Context, table: &Relation, merging: Merging, pace: Pace) -> Result<()> {
    // What it reads would make a serializable transaction conflict with every writer of the table.
    let is_serializable = cx.transaction.isolation() == Isolation::Serializable && !table.is_temporary();
    if is_serializable || !cx.transaction.lock_object(table.oid, LockMode::RowExclusive, Wait::Never)? {
        return Ok(());
    }
    let catalog = store::catalog(cx.session)?;
    let cx = &Context::with_catalog(cx.session, catalog.clone());
    let Some(table) = catalog.find_relation(table.oid).filter(|table| table.storage.0 != 0) else { return Ok(()) };
    for index in table.indexes.iter().filter(|index| index.is_for_search(cx)) {
        let keys = Keys(index.storage);
        if merging == Merging::Thorough {
            cx.transaction.lock_key(None, &keys.manifest())?;
        }
        let view = cx.transaction.view()?;
        if store::is_readable(cx, &view, table, index.storage)?
            && view.lock_row(table.oid, &keys.manifest(), RowLockMode::Update, Wait::Never)? == LockedRow::Unchanged
        {
            pack(cx, &view, (table, index), merging, pace)?;
        }
    }
    Ok(())
}

fn pack(cx: &Context, view: &View, (table, index): (&Relation, &Index), merging: Merging, pace: Pace) -> Result<()> {
    let Contents { keys, mut manifest, dead, mut marked, marks } = Contents::read(view, Keys(index.storage))?;
    let mut segments: Vec<_> = std::mem::take(&mut manifest.segments).into_iter().zip(dead).collect();
    segments.sort_by_key(|(segment, _)| segment.live_rows);
    // A load that packed its own marks may have left segments to merge.
    let are_alike = segments.array_windows().any(|[(a, _), (b, _)]| !b.is_full && b.live_rows <= a.live_rows * 3 / 2);
    let has_waste = segments.iter().any(|(segment, _)| segment.dead_rows * 2 > segment.live_rows);
    if marks < if merging == Merging::Thorough { 1 } else { FEW_MARKS }
        && (merging == Merging::Little || !are_alike && !has_waste)
    {
        return Ok(());
    }
    let most_rows = if merging == Merging::Little { LITTLE_WORK * marked.len() } else { u64::MAX };
    let (changed, mut sizes) = (marked.clone(), Vec::new());
    let mut lives = Vec::new();
    for (segment, dead) in &mut segments {
        let members = read_rows(view, &keys.row_set(segment.number, RowSet::Members))?;
        *dead |= &members & &changed;
        lives.push(members - &*dead);
        sizes.push((!segment.is_full).then(|| lives[lives.len() - 1].len()));
    }
    let joining = count_joining(changed.len(), &sizes);
    for (position, ((mut segment, dead), live)) in segments.into_iter().zip(lives).enumerate() {
        let is_due = position < joining && !segment.is_full || dead.len() * 2 > live.len();
        if live.is_empty() || is_due && marked.len() + live.len() <= most_rows {
            marked |= live;
            delete_all(cx, keys.between(view, &keys.segment(segment.number), &keys.segment(segment.number + 1)))?;
            continue;
        }
        if dead.len() != segment.dead_rows {
            (segment.live_rows, segment.dead_rows) = (live.len(), dead.len());
            cx.transaction.put(&keys.row_set(segment.number, RowSet::Dead), &encode_rows(dead))?;
        }
        manifest.segments.push(segment);
    }
    delete_all(cx, keys.marks(view))?;
    let mut writer = Writer::new(cx, view, (table, index), &mut manifest, pace);
    table::each_of(cx, view, table, &mut marked.iter(), &mut |id, row| writer.add(id.0, row).map(drop))?;
    writer.finish()?;
    Ok(cx.transaction.put(&keys.manifest(), &manifest.seal())?)
}

/// How many of the smallest segments join the new rows: up to the last that is not much larger than all before it. So
/// sizes grow geometrically, and a row is indexed again only a logarithmic number of times. A full one has no size.
fn count_joining(new_rows: u64, sizes: &[Option<u64>]) -> usize {
    let (mut before, mut joining) = (new_rows, 0);
    for (size, count) in sizes.iter().zip(1..).filter_map(|(size, count)| Some(((*size)?, count))) {
        if size <= before * 3 / 2 {
            joining = count;
        }
        before += size;
    }
    joining
}

fn delete_all(cx: &Context, mut cursor: tarn_txn::Cursor) -> Result<()> {
    while let Some((key, _)) = cursor.next()? {
        cx.transaction.delete(key)?;
    }
    Ok(())
}
