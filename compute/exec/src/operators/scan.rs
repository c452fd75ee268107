//! Reads a relation's rows into their slots.

use std::rc::Rc;

use smallvec::{SmallVec, smallvec};
use tarn_format::{RowId, key};
use tarn_platform::usage::{self, Count};
use tarn_sql::catalog::{Relation, RelationKind};
use tarn_sql::expr::Expr;
use tarn_sql::plan::{IndexPath, Path, Probe, RowSlots, Scan};
use tarn_txn::Cursor;
use tarn_types::{Result, Value};

use super::{Boxed, Operator};
use crate::context::{Context, check};
use crate::eval::{Frame, eval, eval_into, subplan_values};
use crate::search::{self, Candidates, Contents};
use crate::table::{self, Fetcher, IndexCursor, Search};
use crate::{functions, store, system};

pub fn build(scan: &Scan) -> Boxed<'_> {
    match scan.row.table.kind {
        RelationKind::System | RelationKind::Sequence => Box::new(Computed { scan, batches: Vec::new(), position: 0 }),
        _ => Box::new(Stored { scan, source: None, are_indexes_readable: None }),
    }
}

/// The values to look for. NULL is among them only if it is itself what is sought.
#[inline]
pub fn probe_values(probe: &Probe, cx: &Context, frame: &mut Frame) -> Result<SmallVec<[Value; 1]>> {
    let mut values: SmallVec<[Value; 1]> = match probe {
        Probe::Null => return Ok(smallvec![Value::Null]),
        Probe::Value(value) => smallvec![eval(value, cx, frame)?],
        Probe::Array(array) => {
            eval(array, cx, frame)?.non_null().iter().flat_map(|array| &array.as_array().elements).cloned().collect()
        }
        Probe::Subplan(index) => subplan_values(*index, cx, frame)?.into(),
    };
    values.retain(|value| !value.is_null());
    values.sort_unstable();
    values.dedup();
    Ok(values)
}

#[expect(clippy::large_enum_variant, reason = "a point query should not allocate for its cursor")]
enum Source {
    All(Cursor),
    Index(IndexCursor),
    Ids(std::vec::IntoIter<RowId>),
    Bitmap(Box<Fetcher<roaring::treemap::IntoIter>>),
}

struct Stored<'p> {
    scan: &'p Scan,
    /// Opened by the first `next`, so that a scan that is never read evaluates nothing.
    source: Option<Source>,
    are_indexes_readable: Option<bool>,
}

impl Stored<'_> {
    fn open(&mut self, cx: &Context, frame: &mut Frame) -> Result<Source> {
        let table = &*self.scan.row.table;
        if self.are_indexes_readable.is_none() {
            store::require_readable(cx, frame.view(), table)?;
            self.are_indexes_readable = Some(is_readable(&self.scan.path, table, cx, frame)?);
        }
        self.follow(&self.scan.path, cx, frame)
    }

    fn follow(&self, path: &Path, cx: &Context, frame: &mut Frame) -> Result<Source> {
        let (table, is_readable) = (&*self.scan.row.table, self.are_indexes_readable == Some(true));
        let ids = match path {
            Path::Index(path) => {
                let index = &table.indexes[path.index];
                let ranges = search(path, cx, frame)?.ranges(index, path.backward);
                if is_readable {
                    return Ok(Source::Index(IndexCursor::new(index.storage, ranges, path.backward)));
                }
                Some(table::search_without_index(cx, frame.view(), table, index, &ranges, path.backward)?)
            }
            Path::Match(_) | Path::Union(_) | Path::Intersection(_)
                if is_readable && let Some(ids) = candidates(path, table, cx, frame)? =>
            {
                return Ok(Source::Bitmap(Box::new(Fetcher::new(table.storage, ids.into_iter()))));
            }
            Path::RowId(probe) => Some(
                probe_values(probe, cx, frame)?
                    .iter()
                    .filter_map(Value::non_null)
                    .map(|id| RowId(id.as_int() as u64))
                    .collect(),
            ),
            _ => None,
        };
        Ok(ids.map_or_else(|| Source::All(frame.view().scan_all(table.storage)), |ids| Source::Ids(ids.into_iter())))
    }
}

/// Combines what the indexes of a path find, before any row is fetched.
pub(super) fn candidates(path: &Path, table: &Relation, cx: &Context, frame: &mut Frame) -> Result<Candidates> {
    match path {
        Path::Index(path) => {
            let index = &table.indexes[path.index];
            let ranges = search(path, cx, frame)?.ranges(index, false);
            IndexCursor::new(index.storage, ranges, false).into_bitmap(frame.view()).map(Some)
        }
        Path::Match(path) => {
            let (index, mut operands) = (&table.indexes[path.index], Vec::new());
            eval_into(&path.operands, cx, frame, &mut operands)?;
            let contents = Contents::of(cx, frame.view(), &frame.memo, table, index)?;
            search::matching(cx, frame.view(), &contents, (index, path.column), &path.operator, &operands)
        }
        Path::Union(paths) => search::union(paths.iter().map(|path| candidates(path, table, cx, frame))),
        Path::Intersection(paths) => search::intersection(paths.iter().map(|path| candidates(path, table, cx, frame))),
        Path::All | Path::RowId(_) | Path::Lookup(..) | Path::Ranked(_) => Ok(None),
    }
}

/// False if the path uses an index that is newer than the snapshot.
pub(super) fn is_readable(path: &Path, table: &Relation, cx: &Context, frame: &Frame) -> Result<bool> {
    let own = path
        .index()
        .map_or(Ok(true), |index| store::is_readable(cx, frame.view(), table, table.indexes[index].storage));
    path.parts().iter().try_fold(own?, |all, part| Ok(all && is_readable(part, table, cx, frame)?))
}

fn search(path: &IndexPath, cx: &Context, frame: &mut Frame) -> Result<Search> {
    let mut equal = SmallVec::new();
    for probe in &path.equal {
        equal.push(probe_values(probe, cx, frame)?);
    }
    let mut bound = |bound: &Option<(Expr, bool)>| {
        bound.as_ref().map(|(value, inclusive)| eval(value, cx, frame).map(|value| (value, *inclusive))).transpose()
    };
    Ok(Search { equal, lower: bound(&path.lower)?, upper: bound(&path.upper)? })
}

#[inline]
pub(super) fn load(row: &RowSlots, id: RowId, bytes: &[u8], cx: &Context, frame: &mut Frame) -> Result<bool> {
    usage::count(Count::RowsRead, 1);
    table::decode_columns(cx, &row.table, bytes, row.columns.iter().copied(), |slot, value| frame[slot] = value)?;
    frame.put_place(row, Some((row.table.oid, id)));
    Ok(true)
}

impl<'p> Operator<'p> for Stored<'p> {
    fn start(&mut self, _: &Context, _: &mut Frame<'p>) -> Result<()> {
        self.source = None;
        Ok(())
    }

    fn next(&mut self, cx: &Context, frame: &mut Frame<'p>) -> Result<bool> {
        if self.source.is_none() {
            self.source = Some(self.open(cx, frame)?);
        }
        let row = &self.scan.row;
        loop {
            let id = match &mut self.source {
                Some(Source::All(cursor)) => {
                    return cursor
                        .next()?
                        .map_or(Ok(false), |(key, bytes)| load(row, table::row_id(key)?, bytes, cx, frame));
                }
                Some(Source::Index(cursor)) => cursor.next(frame.view())?,
                Some(Source::Ids(ids)) => check().map(|()| ids.next())?,
                Some(Source::Bitmap(rows)) => {
                    let found = rows.next(frame.view())?;
                    return found.map_or(Ok(false), |(id, bytes)| load(row, id, bytes, cx, frame));
                }
                None => None,
            };
            let Some(id) = id else { return Ok(false) };
            if let Some(bytes) = frame.view().get(&key::row(row.table.storage, id))? {
                return load(row, id, &bytes, cx, frame);
            }
        }
    }
}

/// A system relation or a sequence.
struct Computed<'p> {
    scan: &'p Scan,
    /// The last is being read.
    batches: Vec<Rc<Vec<Vec<Value>>>>,
    position: usize,
}

impl<'p> Operator<'p> for Computed<'p> {
    fn start(&mut self, cx: &Context, frame: &mut Frame<'p>) -> Result<()> {
        let table = &self.scan.row.table;
        self.position = 0;
        self.batches = match &self.scan.path {
            _ if table.kind == RelationKind::Sequence => vec![Rc::new(vec![functions::sequence_row(cx, table)?])],
            Path::Lookup(attribute, probe) => probe_values(probe, cx, frame)?
                .iter()
                .rev()
                .map(|value| system::rows(cx, table, Some((*attribute, value))))
                .collect::<Result<_>>()?,
            _ => vec![system::rows(cx, table, None)?],
        };
        Ok(())
    }

    fn next(&mut self, _: &Context, frame: &mut Frame<'p>) -> Result<bool> {
        check()?;
        while let Some(batch) = self.batches.last() {
            if let Some(row) = batch.get(self.position) {
                self.position += 1;
                frame.put_row(&self.scan.row, Some(row));
                frame.put_place(&self.scan.row, Some((self.scan.row.table.oid, RowId(self.position as u64))));
                return Ok(true);
            }
            self.position = 0;
            self.batches.pop();
        }
        Ok(false)
    }
}
