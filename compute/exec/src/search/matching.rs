//! Finds the rows that may satisfy a condition, as a bitmap of their ids.

use roaring::RoaringTreemap;
use tarn_geometry::globe;
use tarn_platform::memory::Reservation;
use tarn_search::{DIRECTORY, block_key, boxes};
use tarn_sql::catalog::{Index, Items, Structure, Surface};
use tarn_txn::View;
use tarn_types::{Result, Value};

use super::layout::read_block;
use super::{Contents, items, segment};
use crate::context::{Context, check};

/// Once this few rows are left, checking them is cheaper than reading another index.
const FEW_ROWS: u64 = 16;

/// The ids of the rows that may match, or `None` if any row may.
pub type Candidates = Option<RoaringTreemap>;

/// A superset of the rows that all the parts have. It stops asking for parts once few rows are left.
pub fn intersection(parts: impl Iterator<Item = Result<Candidates>>) -> Result<Candidates> {
    let mut found: Candidates = None;
    for part in parts {
        found = part?.into_iter().chain(found).reduce(|a, b| a & b);
        if found.as_ref().is_some_and(|found| found.len() <= FEW_ROWS) {
            break;
        }
    }
    Ok(found)
}

pub fn union(parts: impl Iterator<Item = Result<Candidates>>) -> Result<Candidates> {
    let mut found = RoaringTreemap::new();
    for part in parts {
        let Some(rows) = part? else { return Ok(None) };
        found |= rows;
    }
    Ok(Some(found))
}

/// For `column operator operands`.
pub fn matching(
    cx: &Context,
    view: &View,
    contents: &Contents,
    (index, column): (&Index, usize),
    operator: &str,
    operands: &[Value],
) -> Result<Candidates> {
    let by_segment = match index.structure(column, cx) {
        _ if operands.iter().any(Value::is_null) => return Ok(Some(RoaringTreemap::new())),
        Some(Structure::Lists(kind)) => with_items(cx, view, contents, (column, kind), operator, &operands[0])?,
        Some(Structure::Boxes(surface)) => near(view, contents, (column, surface), operands)?,
        Some(Structure::Vectors(_)) | None => None,
    };
    let live = |rows: Vec<RoaringTreemap>| {
        rows.into_iter().zip(&contents.dead).fold(contents.marked.clone(), |all, (rows, dead)| all | (rows - dead))
    };
    Ok(by_segment.map(live))
}

fn with_items(
    cx: &Context,
    view: &View,
    contents: &Contents,
    (column, kind): (usize, Items),
    operator: &str,
    operand: &Value,
) -> Result<Option<Vec<RoaringTreemap>>> {
    let ((need, terms), mut memory) = (items::need(cx, kind, operator, operand)?, Reservation::default());
    if !need.is_selective() {
        return Ok(None);
    }
    let segments = contents.lists(view, (column, items::detail(kind)), &terms, &mut memory)?.into_iter();
    let rows = segments.map(|mut lists| {
        let mut rows = RoaringTreemap::new();
        for window in 0..lists.select(&need) {
            check()?;
            rows.append(lists.rows(window, &need)).map_err(|_| tarn_search::damaged())?;
        }
        Ok(rows)
    });
    rows.collect::<Result<_>>().map(Some)
}

/// The operands are a shape, and perhaps a distance from it.
fn near(
    view: &View,
    contents: &Contents,
    (column, surface): (usize, Surface),
    operands: &[Value],
) -> Result<Option<Vec<RoaringTreemap>>> {
    let unit = if surface == Surface::Globe { globe::RADIUS * globe::LEAST_SPHEROID_SHARE } else { 1.0 };
    let reach = operands.get(1).map_or(0.0, Value::as_float) / unit;
    // An empty shape equals another, and a negative distance is the check's to refuse.
    let Some(from) = segment::bounds(&operands[0].as_shape().figure, surface).filter(|_| reach >= 0.0) else {
        return Ok(None);
    };
    view.prefetch(contents.segments().map(|segment| contents.block_key(segment, column, DIRECTORY)))?;
    let mut keys = Vec::new();
    for segment in contents.segments() {
        let distances = boxes::blocks(&read_block(view, &contents.block_key(segment, column, DIRECTORY))?, &from);
        let numbers = (0..distances.len()).filter(|number| distances[*number] <= reach);
        keys.extend(numbers.map(|number| (segment, contents.block_key(segment, column, &block_key(number)))));
    }
    let mut rows = vec![RoaringTreemap::new(); contents.segments().len()];
    for keys in keys.chunks(tarn_txn::PREFETCH_KEYS) {
        view.prefetch(keys.iter().map(|(_, key)| key))?;
        for (segment, key) in keys {
            check()?;
            boxes::rows(&read_block(view, key)?, &from, &mut |distance, row| {
                rows[*segment].extend((distance <= reach).then_some(row));
            });
        }
    }
    Ok(Some(rows))
}
