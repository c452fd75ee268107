//! Writes rows to a search index as new segments, each as large as memory allows.

use std::borrow::Cow;

use roaring::RoaringTreemap;
use tarn_geometry::{Figure, globe, plane};
use tarn_platform::memory::Reservation;
use tarn_search::boxes::{self, Bounds};
use tarn_search::{Pace, postings, vectors};
use tarn_sql::catalog::{Index, Items, Relation, Structure, Surface};
use tarn_txn::View;
use tarn_types::{Result, TypeCatalog, Value};

use super::layout::{Keys, Manifest, RowSet, Segment, encode_rows};
use super::{items, marks};
use crate::eval::evaluate_permitted;
use crate::session::exhausted;
use crate::{Context, table};

/// These also bound how long a merge takes.
const MAX_BYTES: usize = 128 << 20;
const MAX_ROWS: u64 = 1 << 20;

enum Builder {
    Lists(Items, postings::Builder),
    Vectors(vectors::Builder),
    Boxes(Surface, boxes::Builder),
}

pub(super) fn bounds(figure: &Figure, surface: Surface) -> Option<Bounds> {
    let flat = || plane::bounds(figure).map(|corners| corners.map(|corner| [corner.x, corner.y, 0.0]));
    if surface == Surface::Globe { globe::bounds(figure) } else { flat() }.map(Bounds::around)
}

pub(super) fn elements(value: &Value) -> Cow<'_, [f32]> {
    match value {
        Value::Bits(bits) => bits.iter().map(|bit| f32::from(u8::from(bit))).collect(),
        vector => vector.as_vector().into(),
    }
}

pub(super) struct Writer<'a> {
    cx: &'a Context<'a>,
    view: &'a View,
    table: &'a Relation,
    index: &'a Index,
    manifest: &'a mut Manifest,
    pace: Pace<'a>,
    rows: RoaringTreemap,
    /// With its column, for each that has a structure. Empty until the segment's first row.
    builders: Vec<(usize, Builder)>,
    memory: Reservation,
}

impl<'a> Writer<'a> {
    pub fn new(
        cx: &'a Context,
        view: &'a View,
        (table, index): (&'a Relation, &'a Index),
        manifest: &'a mut Manifest,
        pace: Pace<'a>,
    ) -> Self {
        let (rows, builders, memory) = Default::default();
        Self { cx, view, table, index, manifest, pace, rows, builders, memory }
    }

    fn builder(&self, column: usize) -> Option<(usize, Builder)> {
        let builder = match self.index.structure(column, self.cx)? {
            Structure::Lists(kind) => Builder::Lists(kind, postings::Builder::new(items::detail(kind))),
            Structure::Boxes(surface) => Builder::Boxes(surface, boxes::Builder::default()),
            Structure::Vectors(metric) => {
                let dimensions = self.cx.base_type(self.index.keys[column].expr.ty()).typmod;
                Builder::Vectors(vectors::Builder::new(metric, dimensions.max(1) as usize))
            }
        };
        Some((column, builder))
    }

    /// Rows come in order. Returns the values that the index has of it.
    pub fn add(&mut self, id: u64, row: &[Value]) -> Result<Vec<Value>> {
        (self.pace)()?;
        let Some(values) = marks::indexed(self.cx, self.index, row)? else { return Ok(Vec::new()) };
        if self.builders.is_empty() {
            self.builders = (0..values.len()).filter_map(|column| self.builder(column)).collect();
        }
        self.rows.insert(id);
        let mut bytes = 0;
        for (column, builder) in &mut self.builders {
            match (&mut *builder, &values[*column]) {
                (_, Value::Null) => {}
                (Builder::Lists(kind, lists), value) => {
                    items::each(self.cx, *kind, value, &mut |item, impact| lists.add(id, item, impact))?;
                }
                (Builder::Vectors(lists), value) => lists.add(id, &elements(value)),
                (Builder::Boxes(surface, tree), value) => {
                    bounds(&value.as_shape().figure, *surface).into_iter().for_each(|bounds| tree.add(id, bounds));
                }
            }
            bytes += match builder {
                Builder::Lists(_, lists) => lists.memory_bytes(),
                Builder::Vectors(lists) => lists.memory_bytes(),
                Builder::Boxes(_, tree) => tree.memory_bytes(),
            };
        }
        self.memory.grow(bytes.saturating_sub(self.memory.bytes())).map_err(exhausted)?;
        if self.memory.should_spill() || bytes >= MAX_BYTES || self.rows.len() >= MAX_ROWS {
            self.write(true)?;
        }
        Ok(values)
    }

    pub fn finish(mut self) -> Result<()> {
        if self.rows.is_empty() { Ok(()) } else { self.write(false) }
    }

    fn write(&mut self, is_full: bool) -> Result<()> {
        let Self { cx, view, table, index, pace, .. } = *self;
        let (keys, number, rows) = (Keys(index.storage), self.manifest.next_number, std::mem::take(&mut self.rows));
        let put = |key: &[u8], value: &[u8]| {
            pace()?;
            cx.session.count_write(table, key.len() + value.len())?;
            Ok(cx.transaction.put(key, value)?)
        };
        self.manifest.next_number += 1;
        self.manifest.segments.push(Segment { number, live_rows: rows.len(), dead_rows: 0, is_full });
        put(&keys.row_set(number, RowSet::Members), &encode_rows(rows))?;
        for (column, builder) in self.builders.drain(..) {
            let sink = &mut |block: &[u8], bytes: &[u8]| put(&keys.block(number, column, block), bytes);
            let read: vectors::Rows = &|ids, visit| {
                table::each_of(cx, view, table, &mut ids.iter().copied(), &mut |id, row| {
                    let value = evaluate_permitted(cx, &index.keys[column].expr, row, &[])?;
                    value.non_null().map_or(Ok(()), |value| visit(id.0, &elements(value)))
                })
            };
            match builder {
                Builder::Lists(_, lists) => lists.finish(sink)?,
                Builder::Vectors(lists) => lists.finish(read, pace, sink)?,
                Builder::Boxes(_, tree) => tree.finish(pace, sink)?,
            }
        }
        self.memory = Reservation::default();
        Ok(())
    }
}
